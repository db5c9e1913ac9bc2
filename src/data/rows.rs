//! Row-by-row access to a data set, for models that have no vector kernels.

use std::ops::{ControlFlow, Range};

use super::{Dataset, Observations, OutsideRows, Support};
use crate::Result;
use crate::numeric::Real;

/// One row of a [`Dataset`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DataRow<'a> {
    /// Its index in the data set.
    pub index: usize,
    /// Its values, of which a missing one is NaN.
    pub values: &'a [f64],
    /// Its inputs, from [`Series::with_inputs`](super::Series::with_inputs).
    pub inputs: &'a [f64],
    /// Its weight, which is positive. The weights of a data set average 1.
    pub weight: f64,
}

impl<'a, T: Real> Dataset<'a, T> {
    /// Binds `data` to columns with these `supports`. A value outside its support is an error that names its
    /// row and column, and so is a row that is missing in part.
    pub fn bind(data: &'a (impl Observations + ?Sized), supports: &[Support]) -> Result<Self> {
        Self::new(data, supports.len(), |column| supports[column], OutsideRows::Reject)
    }

    /// [`bind`](Self::bind) for a model that handles rows that are missing in part.
    pub fn bind_with_missing(
        data: &'a (impl Observations + ?Sized),
        supports: &[Support],
    ) -> Result<Self> {
        let groups = data.declares_missing().then(|| vec![1; supports.len()]);
        let get_support = |column: usize| supports[column];
        Self::with_missing_groups(data, supports.len(), get_support, OutsideRows::Reject, groups)
    }

    /// The number of inputs in each row.
    pub fn input_count(&self) -> usize {
        self.sequence_layout.map_or(0, |layout| layout.input_width)
    }

    /// The rows of each sequence that has any. A plain table is one sequence.
    pub fn list_sequences(&self) -> Vec<Range<usize>> {
        match self.sequence_layout {
            Some(layout) => layout.sequences().filter(|rows| !rows.is_empty()).collect(),
            None => std::iter::once(0..self.rows()).collect(),
        }
    }

    pub(crate) fn get_inputs(&self, row: usize) -> &[f64] {
        self.sequence_layout.map_or(&[], |layout| layout.input(row))
    }

    /// Visits the rows in order, except those that have weight zero or are wholly missing.
    pub fn for_each_row(&self, mut visit: impl FnMut(DataRow<'_>)) -> Result<()> {
        self.scan_rows(|index, values, weight| {
            visit(DataRow { index, values, inputs: self.get_inputs(index), weight });
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Calls `add_row` in parallel on each row of positive weight, to accumulate `sum_count` sums.
    pub(crate) fn sum_rows(
        &self,
        sum_count: usize,
        add_row: &(dyn Fn(DataRow<'_>, &mut [f64]) -> Result<()> + Sync),
    ) -> Result<Vec<f64>> {
        self.sweep::<T>(16 * sum_count, sum_count, Vec::new(), &|| {
            let mut values = vec![0.0; self.width()];
            Ok(Box::new(move |batch, sums, _| {
                let weights = batch.weights.column(0).iter().map(|weight| weight.f64());
                for (i, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
                    batch.x.read_row(i, 0, &mut values);
                    let index = batch.first + i;
                    let inputs = self.get_inputs(index);
                    add_row(DataRow { index, values: &values, inputs, weight }, sums)?;
                }
                Ok(())
            }))
        })
    }
}

//! The layout of the blocks that the kernels read, and their computation from the rows of a table.

use std::ops::Range;
use std::sync::Arc;

use super::columns::{DesignColumn, SourceBlock};
use super::data::{RowSummary, RowUse};
use super::{Basis, DesignRole};
use crate::data::{Batch, Schema, Support};
use crate::regression::response::{Density, ResponseKind};
use crate::simd::Block;
use crate::simd::elementwise::{add_times, fill, replace_missing};
use crate::{Error, ErrorKind, Result};

/// The first columns of an encoded block. The responses follow, and then the bases of the designs.
#[derive(Clone, Copy)]
pub enum FixedColumn {
    Ones,
    /// The part of the log-density that has no parameter.
    BaseMeasure,
    /// The factor on the log-probability of the component: zero except in the first row of a group or a sequence.
    GateWeight,
    /// The known component, or NaN. It is 0 if the model has no labels.
    Label,
    Offset,
    Trials,
}

impl FixedColumn {
    pub const COUNT: usize = 6;

    pub fn get(self, block: &Block<f64>) -> &[f64] {
        block.column(self as usize)
    }

    fn get_mut(self, block: &mut Block<f64>) -> &mut [f64] {
        block.column_mut(self as usize)
    }
}

#[derive(Clone, Debug)]
pub struct Design {
    pub role: DesignRole,
    pub columns: Vec<DesignColumn>,
    pub basis: Basis,
    /// The coefficients of the constant 1, for a start. A saved model has none.
    pub unit_coefficients: Vec<f64>,
}

impl Design {
    pub(super) fn new(role: DesignRole, columns: Vec<DesignColumn>) -> Self {
        Self { role, columns, basis: Basis::default(), unit_coefficients: Vec::new() }
    }

    pub fn width(&self) -> usize {
        self.basis.columns.len()
    }

    /// The design's column behind column `index` of its basis.
    pub fn get_column(&self, index: usize) -> &DesignColumn {
        &self.columns[self.basis.columns[index].source]
    }

    /// The names of the columns that are not in the basis.
    pub fn list_aliased(&self) -> impl Iterator<Item = &str> {
        let mut is_kept = vec![false; self.columns.len()];
        self.basis.columns.iter().for_each(|column| is_kept[column.source] = true);
        self.columns.iter().zip(is_kept).filter(|pair| !pair.1).map(|pair| &*pair.0.name)
    }
}

/// How a model reads a table. Every index is a column of `schema`.
#[derive(Clone, Debug)]
pub struct Encoding {
    pub schema: Schema,
    pub supports: Vec<Support>,
    /// As in a `TableSummary`.
    pub(super) unscored_level_counts: Vec<usize>,
    /// In the order of their knots in a `TableSummary`.
    pub(super) splines: Vec<super::formula::Variable>,
    pub missing_groups: Vec<usize>,
    pub responses: Vec<usize>,
    /// The family of each response, unless the components have no inputs.
    pub kinds: Arc<[ResponseKind]>,
    pub offsets: Vec<usize>,
    pub exposures: Vec<usize>,
    pub trials: Option<usize>,
    pub group: Option<usize>,
    pub label: Option<usize>,
    pub designs: Vec<Design>,
    pub is_series: bool,
}

impl Encoding {
    /// The encoding of a table that is a well-conditioned design already, and has no responses.
    pub fn of_matrix(terms: &nalgebra::DMatrix<f64>) -> Self {
        let width = terms.ncols();
        let mut design =
            Design::new(DesignRole::Mean, (0..width).map(DesignColumn::of_table_column).collect());
        design.basis.columns = (0..width)
            .map(|j| super::BasisColumn::create_identity(j, terms.column(j).as_slice()))
            .collect();
        Self {
            schema: Schema::new(
                (0..width).map(|j| (j.to_string(), crate::data::ColumnKind::Numeric)),
            ),
            supports: vec![Support::REALS; width],
            unscored_level_counts: Vec::new(),
            splines: Vec::new(),
            missing_groups: vec![1; width],
            responses: Vec::new(),
            kinds: Arc::default(),
            offsets: Vec::new(),
            exposures: Vec::new(),
            trials: None,
            group: None,
            label: None,
            designs: vec![design],
            is_series: false,
        }
    }

    /// The number of columns in an encoded block.
    pub fn width(&self) -> usize {
        FixedColumn::COUNT
            + self.responses.len()
            + self.designs.iter().map(Design::width).sum::<usize>()
    }

    /// The design with this `role`, and its columns in an encoded block.
    pub fn find_design(&self, role: DesignRole) -> Option<(&Design, Range<usize>)> {
        let index = self.designs.iter().position(|design| design.role == role)?;
        let first = self.width() - self.designs[index..].iter().map(Design::width).sum::<usize>();
        Some((&self.designs[index], first..first + self.designs[index].width()))
    }

    /// Each column that some design lags, with the lags.
    pub(super) fn list_lags(&self) -> Vec<(usize, Range<usize>)> {
        let columns = self.designs.iter().flat_map(|design| &design.columns);
        let mut lags: Vec<_> = columns
            .flat_map(DesignColumn::list_sources)
            .filter(|source| source.1.start > 0)
            .collect();
        lags.dedup();
        lags
    }

    /// The number of rows at the start of each sequence that the likelihood conditions on.
    pub fn get_max_lag(&self) -> usize {
        self.list_lags().iter().map(|source| source.1.end - 1).max().unwrap_or(0)
    }

    /// The rows in which a design with this `role` needs its inputs.
    pub(super) fn get_row_use(&self, role: DesignRole) -> RowUse {
        match role {
            DesignRole::Transitions => RowUse::Transition,
            DesignRole::Weights if self.is_series || self.group.is_some() => RowUse::First,
            _ => RowUse::Scored,
        }
    }

    /// Encodes a validated block of the table. The weights of `out` are the caller's, or in a series, 1.
    pub(super) fn encode_block(
        &self,
        rows: &RowSummary,
        batch: &Batch<f64>,
        out: &mut Batch<f64>,
    ) -> Result<()> {
        let presample_rows = rows.list_presample_rows(batch);
        let source =
            SourceBlock { batch, histories: &rows.histories, presample_rows: &presample_rows };
        let (x, mut first) = (&mut out.x, FixedColumn::COUNT + self.responses.len());
        for design in &self.designs {
            for (j, column) in design.basis.columns.iter().enumerate() {
                column.write_values(
                    (&design.columns, source),
                    rows.has_missing,
                    x,
                    (first, first + j),
                );
            }
            first += design.width();
        }
        for (j, &column) in (FixedColumn::COUNT..).zip(&self.responses) {
            x.column_mut(j).copy_from_slice(batch.x.column(column));
        }
        self.write_fixed_columns(batch, x);
        let weights = out.weights.column_mut(0);
        weights.fill(0.0);
        match rows.weights.get(batch.first..batch.first + x.rows()) {
            Some(given) => weights[..given.len()].copy_from_slice(given),
            None => weights[..x.rows()].fill(1.0),
        }
        for (i, flags) in rows.flags.iter().skip(batch.first).take(x.rows()).enumerate() {
            let is_first = flags.has(self.get_row_use(DesignRole::Weights));
            FixedColumn::GateWeight.get_mut(x)[i] = match self.group {
                Some(_) if is_first => weights[i].recip(),
                _ => f64::from(is_first),
            };
            if !flags.has(RowUse::Scored) {
                (0..self.responses.len())
                    .for_each(|j| x.column_mut(FixedColumn::COUNT + j)[i] = f64::NAN);
                weights[i] = f64::from(self.is_series);
            }
        }
        self.write_base_measure(x, weights).map_err(|error| error.map_row(|i| batch.first + i))?;
        Ok(())
    }

    fn write_fixed_columns(&self, batch: &Batch<f64>, x: &mut Block<f64>) {
        fill(FixedColumn::Ones.get_mut(x), 1.0);
        fill(FixedColumn::GateWeight.get_mut(x), 1.0);
        match self.label {
            Some(column) => FixedColumn::Label.get_mut(x).copy_from_slice(batch.x.column(column)),
            None => fill(FixedColumn::Label.get_mut(x), 0.0),
        }
        let fixed_trials = self.kinds.iter().map(ResponseKind::get_fixed_trials);
        match self.trials {
            Some(column) => {
                replace_missing(batch.x.column(column), 0.0, 0.0, FixedColumn::Trials.get_mut(x))
            }
            None => fill(FixedColumn::Trials.get_mut(x), fixed_trials.fold(1.0, f64::max)),
        }
        let offset = FixedColumn::Offset.get_mut(x);
        fill(offset, 0.0);
        self.offsets.iter().for_each(|&column| add_times(1.0, batch.x.column(column), offset));
        for &column in &self.exposures {
            offset
                .iter_mut()
                .zip(batch.x.column(column))
                .for_each(|(offset, exposure)| *offset += exposure.ln());
        }
        offset.iter_mut().for_each(|offset| *offset = if offset.is_nan() { 0.0 } else { *offset });
    }

    /// Also rejects a row of positive weight that has more successes than trials.
    fn write_base_measure(&self, x: &mut Block<f64>, weights: &[f64]) -> Result<()> {
        crate::numeric::with_scratch([x.padded_rows()], |[total]| {
            total.fill(0.0);
            for (index, kind) in self.kinds.iter().enumerate() {
                let (y, trials) =
                    (x.column(FixedColumn::COUNT + index), kind.density.get_trials(x));
                if let Density::Binomial { trials: None } = kind.density
                    && let Some(i) = (0..x.rows()).find(|&i| y[i] > trials[i] && weights[i] > 0.0)
                {
                    let reason = format!("there are {} successes in {} trials", y[i], trials[i]);
                    return Err(Error::new(ErrorKind::OutsideSupport, reason)
                        .at_row(i)
                        .at_column(self.responses[index]));
                }
                kind.density.add_base_measure(y, trials, total);
            }
            FixedColumn::BaseMeasure.get_mut(x).copy_from_slice(total);
            Ok(())
        })
    }
}

//! Inputs and targets, checked once and laid out for a network.

use std::any::Any;

use super::{Features, Layers, Network, Output};
use crate::data::{Dataset, Observations, OutsideRows, reject_degrees, reject_row_weights};
use crate::error::require_count;
use crate::family::ExponentialFamily;
use crate::numeric::{Real, require_size};
use crate::simd::elementwise::all_finite;
use crate::{Error, ErrorKind, Result};

/// A checked copy of some inputs and their targets, from [`Network::examples`].
#[derive(Clone, Debug)]
pub struct Examples<In, Out, T = f64> {
    pub(super) families: (In, Out),
    /// The inputs' statistics, row after row.
    pub(super) inputs: Vec<T>,
    pub(super) targets: Vec<f64>,
    pub(super) weights: Vec<f64>,
}

/// The statistics of the rows of `x`, row after row.
pub(super) fn read_inputs<T: Real>(
    family: &impl ExponentialFamily,
    x: &(impl Observations + ?Sized),
) -> Result<Vec<T>> {
    reject_row_weights(x, "inputs cannot be weighted: put the weights on the targets")?;
    let read = || {
        let (width, dim, support) = (family.width(), family.dim(), |j| family.support(j));
        let values = if (family as &dyn Any).is::<Features>() {
            Dataset::<T>::with_missing_groups(x, width, support, OutsideRows::Reject, None)?
                .to_rows()?
        } else {
            let rows =
                Dataset::<f64>::with_missing_groups(x, width, support, OutsideRows::Reject, None)?
                    .to_rows()?;
            require_size(
                "the size of the inputs' statistics",
                (rows.len() / width).saturating_mul(dim),
            )?;
            let mut values = vec![T::of(0.0); rows.len() / width * dim];
            let row_pairs = rows.chunks_exact(width).zip(values.chunks_exact_mut(dim));
            row_pairs.for_each(|(x, out)| T::written(out, |out| family.statistic(x, out)));
            values
        };
        match all_finite(&values) {
            true => Ok(values),
            false => Err(Error::overflow("a statistic")
                .at_row(values.chunks_exact(dim).take_while(|row| all_finite(row)).count())),
        }
    };
    read().map_err(|error: Error| match error.kind() {
        ErrorKind::NonFiniteInput => {
            error.with_reason("an input is not finite, and none can be missing".into(), true)
        }
        _ => error.within("the inputs"),
    })
}

impl<In: ExponentialFamily, Out: Output, H: Layers> Network<In, Out, H> {
    /// Checks and copies some inputs and their targets, for many calls of a
    /// [`Backpropagation`](super::Backpropagation).
    ///
    /// The targets may be `weighted`. After `with_missing()`, a row whose whole target is NaN is left out.
    pub fn examples<T: Real>(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
    ) -> Result<Examples<In, Out, T>> {
        crate::geometry::Point::<crate::geometry::Map<_, _>, _>::count_validated_coordinates(self)?;
        let (rows, supports) = (x.table_shape()?.0, self.output.supports());
        require_count("targets, one for each row of inputs", rows, y.table_shape()?.0)?;
        let inputs = read_inputs(&self.input, x)?;
        let targets = Dataset::<f64>::new(y, supports.len(), |j| supports[j], OutsideRows::Reject);
        let targets =
            targets.and_then(|y| y.to_rows()).map_err(|error| error.within("the targets"))?;
        let weights = y.row_weights().map_or_else(|| vec![1.0; rows], <[f64]>::to_vec);
        let all = Examples {
            families: (self.input.clone(), self.output.clone()),
            inputs,
            targets,
            weights,
        };
        let usable_rows: Vec<_> = (0..rows)
            .filter(|&row| all.weights[row] > 0.0 && !all.targets[row * supports.len()].is_nan())
            .collect();
        match usable_rows.len() {
            0 => Err(Error::degenerate("every target is missing")),
            count if count == rows => Ok(all),
            _ => Ok(all.select(&usable_rows)),
        }
    }

    /// The same for a fit, which also rejects angles in degrees.
    pub(super) fn read_training_examples<T: Real>(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
    ) -> Result<Examples<In, Out, T>> {
        let examples = self.examples(x, y)?;
        let supports: Vec<_> = (0..self.input.width()).map(|j| self.input.support(j)).collect();
        reject_degrees(x, &supports).map_err(|error| error.within("the inputs"))?;
        reject_degrees(y, &self.output.supports()).map_err(|error| error.within("the targets"))?;
        Ok(examples)
    }
}

impl<In: Clone, Out: Clone, T: Real> Examples<In, Out, T> {
    pub(super) fn len(&self) -> usize {
        self.weights.len()
    }

    pub(super) fn to_double_precision(&self) -> Examples<In, Out, f64> {
        Examples {
            families: self.families.clone(),
            inputs: self.inputs.iter().map(|x| x.f64()).collect(),
            targets: self.targets.clone(),
            weights: self.weights.clone(),
        }
    }

    /// Each input with its own target and, at a lower weight, with those of the two nearest other inputs.
    /// A fitted scale then cannot fall far below the differences between neighbouring targets.
    pub(super) fn share_targets_with_neighbours(&self) -> Self {
        const NEIGHBOUR_WEIGHT: f64 = 0.125;
        let inputs: Vec<&[T]> = self.inputs.chunks_exact(self.inputs.len() / self.len()).collect();
        let (mut input_rows, mut target_rows, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for (row, x) in inputs.iter().enumerate() {
            let get_distance = |other: usize| {
                x.iter().zip(inputs[other]).map(|(a, b)| (a.f64() - b.f64()).powi(2)).sum::<f64>()
            };
            let mut others: Vec<usize> =
                (0..self.len()).filter(|&other| get_distance(other) > 0.0).collect();
            others.sort_by(|&a, &b| get_distance(a).total_cmp(&get_distance(b)));
            for target_row in std::iter::once(row).chain(others.into_iter().take(2)) {
                input_rows.push(row);
                target_rows.push(target_row);
                weights.push(
                    self.weights[row] * if target_row == row { 1.0 } else { NEIGHBOUR_WEIGHT },
                );
            }
        }
        Self { targets: self.select(&target_rows).targets, weights, ..self.select(&input_rows) }
    }

    /// A copy of the examples at the indices `rows`.
    pub(super) fn select(&self, rows: &[usize]) -> Self {
        let mut selected = Self {
            families: self.families.clone(),
            inputs: Vec::new(),
            targets: Vec::new(),
            weights: Vec::new(),
        };
        self.gather(rows, &mut selected);
        selected
    }

    /// Overwrites `out` with the examples at the indices `rows`, reusing its memory.
    pub(super) fn gather(&self, rows: &[usize], out: &mut Self) {
        fn gather<X: Copy>(values: &[X], width: usize, rows: &[usize], out: &mut Vec<X>) {
            out.clear();
            rows.iter().for_each(|row| out.extend_from_slice(&values[row * width..][..width]));
        }
        gather(&self.inputs, self.inputs.len() / self.len(), rows, &mut out.inputs);
        gather(&self.targets, self.targets.len() / self.len(), rows, &mut out.targets);
        gather(&self.weights, 1, rows, &mut out.weights);
    }
}

//! Validated copies of recorded trials, and sums over them.

use std::collections::HashMap;

use nalgebra::DMatrix;

use super::responses::{Responses, validate_counts};
use crate::data::Split;
use crate::data::{
    Dataset, Observations, OutsideRows, SequenceLayout, Support, compute_effective_size,
    reject_degrees, reject_row_weights,
};
use crate::error::require_count;
use crate::family::ExponentialFamily;
use crate::numeric::linalg::add_scaled;
use crate::{Error, Result};

/// A validated copy of some stimuli, in row-major order.
pub(super) struct Stimuli {
    values: Vec<f64>,
    width: usize,
}

impl Stimuli {
    pub fn read(
        table: &(impl Observations + ?Sized),
        width: usize,
        support: impl Fn(usize) -> Support,
    ) -> Result<Self> {
        reject_row_weights(table, "stimuli cannot be weighted: put the weights on the counts")?;
        let data = Dataset::new(table, width, support, OutsideRows::Reject);
        let values = data.and_then(|data| data.to_rows());
        Ok(Self { values: values.map_err(|error| error.within("the stimuli"))?, width })
    }

    pub fn of(
        family: &impl ExponentialFamily,
        table: &(impl Observations + ?Sized),
    ) -> Result<Self> {
        family.validate()?;
        Self::read(table, family.width(), |j| family.support(j))
    }

    /// Each row, unless it is missing.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Option<&[f64]>> {
        self.values.chunks_exact(self.width).map(|row| Some(row).filter(|row| !row[0].is_nan()))
    }

    /// The distinct stimuli among the rows that satisfy `is_selected`, and each such row's index among them.
    pub fn find_distinct(
        &self,
        is_selected: impl Fn(usize) -> bool,
    ) -> (Vec<&[f64]>, Vec<Option<usize>>) {
        let (mut distinct, mut index_by_key) = (Vec::new(), HashMap::new());
        let groups = self.rows().enumerate().map(|(row, x)| {
            let x = x.filter(|_| is_selected(row))?;
            let key: smallvec::SmallVec<u64, 2> = x.iter().map(|x| x.to_bits()).collect();
            Some(*index_by_key.entry(key).or_insert_with(|| {
                distinct.push(x);
                distinct.len() - 1
            }))
        });
        let groups = groups.collect();
        (distinct, groups)
    }
}

/// A validated copy of some counts, with their stimuli.
pub(super) struct Trials {
    pub stimuli: Stimuli,
    /// With a column for each trial. A missing row of counts is zeros.
    pub counts: DMatrix<f64>,
    pub durations: Vec<f64>,
    /// Numbers of observations, and zero where the stimulus or the counts are missing.
    pub weights: Vec<f64>,
    /// The given weight that is worth one observation.
    pub weight_unit: f64,
    /// Whether each row of counts is missing.
    pub is_missing: Vec<bool>,
    /// The sequences, if the rows are known to be in order of time.
    pub sequence_layout: Option<SequenceLayout>,
}

impl Trials {
    /// Validates and copies the trials, and rescales the weights to sum to the effective sample size.
    /// `neurons` is the expected number of columns, or `None` in a fit.
    pub fn read(
        family: &impl ExponentialFamily,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
        (neurons, support): (Option<usize>, Support),
    ) -> Result<Self> {
        let (data, table) = (validate_counts(counts, neurons, support)?, counts.count_table());
        let (rows, sequence_layout) =
            (data.rows(), table.sequence_layout().or(stimuli.sequence_layout()).cloned());
        require_count("stimuli, one for each row of counts", rows, stimuli.table_shape()?.0)?;
        let copy_or_ones =
            |given: Option<&[f64]>| given.map_or_else(|| vec![1.0; rows], <[f64]>::to_vec);
        let mut trials = Self {
            stimuli: Stimuli::of(family, stimuli)?,
            counts: DMatrix::from_vec(data.width(), rows, data.to_rows()?),
            durations: copy_or_ones(counts.exposure()),
            weights: copy_or_ones(table.row_weights()),
            weight_unit: 1.0,
            is_missing: vec![false; rows],
            sequence_layout,
        };
        for (row, stimulus) in trials.stimuli.rows().enumerate() {
            trials.is_missing[row] = trials.response(row)[0].is_nan();
            if trials.is_missing[row] {
                trials.counts.column_mut(row).fill(0.0);
            }
            if trials.is_missing[row] || stimulus.is_none() {
                trials.weights[row] = 0.0;
            }
        }
        if trials.weights.iter().all(|&weight| weight == 0.0) {
            return Err(Error::degenerate("no row has both a stimulus and counts"));
        }
        // `neurons` is `None` only in a fit, so only training stimuli are checked for degrees.
        if neurons.is_none() {
            let supports: Vec<_> = (0..family.width()).map(|j| family.support(j)).collect();
            reject_degrees(stimuli, &supports).map_err(|error| error.within("the stimuli"))?;
        }
        trials.weight_unit =
            trials.weights.iter().sum::<f64>() / compute_effective_size(&trials.weights);
        trials.weights.iter_mut().for_each(|weight| *weight /= trials.weight_unit);
        let total = trials.weights.iter().zip(&trials.durations).map(|(w, t)| w * t).sum();
        crate::error::in_range("the total exposure", total).map(|_| trials)
    }

    pub fn neurons(&self) -> usize {
        self.counts.nrows()
    }

    pub fn len(&self) -> usize {
        self.counts.ncols()
    }

    pub fn response(&self, row: usize) -> &[f64] {
        &self.counts.as_slice()[row * self.neurons()..][..self.neurons()]
    }

    /// The weighted sums of the counts in `rows`, by group. `groups` holds the group index of every trial.
    pub fn sum_by_group(
        &self,
        rows: &[usize],
        groups: &[Option<usize>],
        group_count: usize,
    ) -> GroupSums {
        let mut totals = GroupSums::empty(self.neurons(), group_count);
        for (row, group) in rows.iter().filter_map(|&row| Some((row, groups[row]?))) {
            totals.rows += self.weights[row];
            totals.exposure[group] += self.weights[row] * self.durations[row];
            let sums = &mut totals.sums.as_mut_slice()[group * self.neurons()..];
            add_scaled(sums, self.weights[row], self.response(row));
        }
        totals
    }

    /// `sum_by_group` for `√(duration × count)`, with the sum of the outer products of `√count`. The sums
    /// are incomplete if `is_cancelled` returns true.
    pub fn sum_square_roots(
        &self,
        rows: &[usize],
        groups: &[Option<usize>],
        group_count: usize,
        is_cancelled: impl Fn() -> bool,
    ) -> (GroupSums, DMatrix<f64>) {
        let (neurons, mut totals) = (self.neurons(), GroupSums::empty(self.neurons(), group_count));
        let mut products = DMatrix::zeros(neurons, neurons);
        for rows in rows.chunks(512).take_while(|_| !is_cancelled()) {
            let mut roots = DMatrix::zeros(neurons, rows.len());
            for (&row, roots) in rows.iter().zip(roots.as_mut_slice().chunks_exact_mut(neurons)) {
                let Some(group) = groups[row] else { continue };
                let (weight, duration) = (self.weights[row], self.durations[row]);
                roots
                    .iter_mut()
                    .zip(self.response(row))
                    .for_each(|(r, y)| *r = (weight * y).sqrt());
                totals.rows += weight;
                totals.exposure[group] += weight * duration;
                let sums = &mut totals.sums.as_mut_slice()[group * neurons..];
                add_scaled(sums, (weight * duration).sqrt(), roots);
            }
            products.gemm(1.0, &roots, &roots.transpose(), 1.0);
        }
        (totals, products)
    }

    /// Assigns `rows` to up to five folds: contiguous blocks if `in_blocks`, and otherwise cyclically within
    /// each group.
    pub fn split_into_folds(
        &self,
        rows: &[usize],
        groups: &[Option<usize>],
        in_blocks: bool,
    ) -> Vec<Vec<usize>> {
        const FOLD_COUNT: usize = 5;
        let mut order = rows.to_vec();
        if !in_blocks {
            order.sort_by_key(|&row| groups[row]);
        }
        let split = if in_blocks { Split::Blocks } else { Split::Cyclic };
        split.list_folds(&order, FOLD_COUNT.min(rows.len()))
    }

    /// The indices of the rows with a positive weight.
    pub fn list_usable_rows(&self) -> Vec<usize> {
        (0..self.len()).filter(|&row| self.weights[row] > 0.0).collect()
    }
}

/// Weighted sums over trials, for each group of stimuli.
#[derive(Clone)]
pub(super) struct GroupSums {
    /// With a row for each neuron and a column for each group.
    pub sums: DMatrix<f64>,
    /// One row of the groups' total durations.
    pub exposure: DMatrix<f64>,
    /// The total weight.
    pub rows: f64,
}

impl GroupSums {
    fn empty(neurons: usize, groups: usize) -> Self {
        Self {
            sums: DMatrix::zeros(neurons, groups),
            exposure: DMatrix::zeros(1, groups),
            rows: 0.0,
        }
    }

    /// The sum of `parts`, without the one at `excluded_index` if that is given.
    pub fn total<'a>(
        parts: impl IntoIterator<Item = &'a Self>,
        excluded_index: Option<usize>,
    ) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let mut total = Self::empty(parts[0].sums.nrows(), parts[0].sums.ncols());
        for (_, part) in
            parts.iter().enumerate().filter(|(index, _)| Some(*index) != excluded_index)
        {
            total.sums += &part.sums;
            total.exposure += &part.exposure;
            total.rows += part.rows;
        }
        total
    }
}

//! The moments of two-valued units on a dense graph, from a table of all the states.
//!
//! A partial Walsh or zeta transform of the table gives the mean of every product of up to four units in a few
//! passes. Those are all the entries of the Fisher metric, so a Newton step costs little more than a gradient.

use super::family::{Boltzmann, InferenceMode, UnitValues};
use crate::numeric::parallel;
use crate::simd::dispatch::*;
use crate::simd::softmax::exponentiate_from_maximum;

/// The maximum number of units.
pub(super) const MAX_UNIT_COUNT: usize = 24;

/// The states of this many leading units form one block, which stays in the cache.
const BLOCK_UNIT_COUNT: usize = 14;

/// The means of the products of small sets of units. A set is a bit mask.
pub(super) struct ProductMoments {
    pub log_partition: f64,
    /// A row for each set of the trailing units, and a column for each small set of the leading ones.
    sums: Vec<f64>,
    /// The column of each set of the leading units.
    columns: Vec<u16>,
    column_count: usize,
    is_spins: bool,
    /// The set of units in each statistic.
    statistic_sets: Vec<usize>,
}

impl ProductMoments {
    /// The moments of the products of up to `order` units under `theta`.
    pub fn new<K: InferenceMode>(family: &Boltzmann<K>, theta: &[f64], order: u32) -> Self {
        let (unit_count, is_spins) = (family.graph.units(), family.alphabet == UnitValues::Spins);
        let leading_count = unit_count.min(BLOCK_UNIT_COUNT);
        let (constant, matrix) = convert_to_binary_form(family, theta);
        let sets =
            Vec::from_iter((0..1_usize << leading_count).filter(|s| s.count_ones() <= order));
        let mut columns = vec![0; 1 << leading_count];
        sets.iter().zip(0..).for_each(|(&set, column)| columns[set] = column);

        let mut sums = vec![0.0; sets.len() << (unit_count - leading_count)];
        let log_scales = parallel::map_with(
            sums.chunks_mut(sets.len()).enumerate(),
            || vec![0.0; 1 << leading_count],
            |block, (trailing_state, row)| {
                fill_block(&matrix, unit_count, trailing_state, block);
                let [log_scale, _] = exponentiate_from_maximum(block);
                transform_table(block, 1, order, is_spins);
                row.iter_mut().zip(&sets).for_each(|(sum, &set)| *sum = block[set]);
                log_scale
            },
        );
        let max_log_scale = log_scales.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        for (row, log_scale) in sums.chunks_mut(sets.len()).zip(log_scales) {
            let scale = (log_scale - max_log_scale).exp();
            row.iter_mut().for_each(|sum| *sum *= scale);
        }
        transform_table(&mut sums, sets.len(), order, is_spins);
        let edge_sets = family.graph.edges().map(|(i, j)| 1 << i | 1 << j);
        Self {
            log_partition: constant + max_log_scale + sums[0].ln(),
            sums,
            columns,
            column_count: sets.len(),
            is_spins,
            statistic_sets: (0..unit_count).map(|i| 1 << i).chain(edge_sets).collect(),
        }
    }

    fn get_moment(&self, set: usize) -> f64 {
        let (row, column) = (set >> BLOCK_UNIT_COUNT, self.columns[set % (1 << BLOCK_UNIT_COUNT)]);
        self.sums[row * self.column_count + usize::from(column)] / self.sums[0]
    }

    /// The mean parameters. They need an order of 2.
    pub fn compute_means(&self) -> Vec<f64> {
        self.statistic_sets.iter().map(|&set| self.get_moment(set)).collect()
    }

    /// The covariance matrix of the statistic. It needs an order of 4.
    pub fn compute_metric(&self) -> Vec<f64> {
        let means = self.compute_means();
        let statistics = || self.statistic_sets.iter().zip(&means);
        let pairs = statistics().flat_map(|a| statistics().map(move |b| (a, b)));
        // The square of a unit is itself, or for a spin, 1.
        let multiply = |a: usize, b: usize| if self.is_spins { a ^ b } else { a | b };
        pairs.map(|((&a, x), (&b, y))| self.get_moment(multiply(a, b)) - x * y).collect()
    }
}

/// `θ·s` as a constant and a quadratic form in units of 0 and 1: a symmetric matrix of couplings, with the
/// biases on its diagonal.
fn convert_to_binary_form<K: InferenceMode>(
    family: &Boltzmann<K>,
    theta: &[f64],
) -> (f64, Vec<f64>) {
    let (size, (biases, couplings)) = (family.graph.units(), family.split(theta));
    let off = family.alphabet.value(0);
    let (range, mut matrix) = (1.0 - off, vec![0.0; size * size]);
    biases.iter().enumerate().for_each(|(i, bias)| matrix[i * (size + 1)] = range * bias);
    for ((i, j), coupling) in family.graph.edges().zip(couplings) {
        for (unit, neighbour) in [(i, j), (j, i)] {
            matrix[unit * size + neighbour] = range * range * coupling;
            matrix[unit * (size + 1)] += range * off * coupling;
        }
    }
    (off * (biases.iter().sum::<f64>() + off * couplings.iter().sum::<f64>()), matrix)
}

plain_kernel!(
    /// Fills `block` with the log-weight of each state of the leading units, with the others at `trailing_state`.
    fn fill_block(
        _simd: S,
        matrix: &[f64],
        unit_count: usize,
        trailing_state: usize,
        block: &mut [f64],
    ) {
        let leading_count = block.len().ilog2() as usize;
        let active_units =
            (leading_count..unit_count).filter(|j| trailing_state >> (j - leading_count) & 1 == 1);
        let compute_field = |i: usize, first: usize| {
            active_units.clone().filter(|&j| j >= first).map(|j| matrix[i * unit_count + j]).sum()
        };
        block[0] = active_units.clone().map(|i| -> f64 { compute_field(i, i) }).sum();
        for i in 0..leading_count {
            let (off, on) = block[..2 << i].split_at_mut(1 << i);
            on[0] = matrix[i * (unit_count + 1)] + compute_field(i, 0);
            for (j, coupling) in matrix[i * unit_count..][..i].iter().enumerate() {
                let (source, target) = on.split_at_mut(1 << j);
                for (target, source) in target.iter_mut().zip(&*source) {
                    *target = source + coupling;
                }
            }
            for (on, off) in on.iter_mut().zip(&*off) {
                *on += off;
            }
        }
    }
);

/// `table` has a row of `width` weights for each state. For each set of up to `order` units, this replaces the
/// row with that index by the sum over the states of their rows times the product of those units.
fn transform_table(mut table: &mut [f64], width: usize, order: u32, is_spins: bool) {
    while table.len() > width {
        let (off, on) = table.split_at_mut(table.len() / 2);
        let pairs = off.iter_mut().zip(&mut *on);
        match is_spins && order > 0 {
            true => pairs.for_each(|(off, on)| (*off, *on) = (*on + *off, *on - *off)),
            false => pairs.for_each(|(off, on)| *off += *on),
        }
        if order > 0 {
            transform_table(on, width, order - 1, is_spins);
        }
        table = off;
    }
}

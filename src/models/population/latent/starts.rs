//! Starting points from the principal components of the counts.

use std::f64::consts::{PI, TAU};

use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::StandardNormal;

use super::curves::Curves;
use super::space::Quadrature;
use super::spikes::Spikes;
use super::step::PSEUDO_COUNT;
use super::{multiply, multiply_transposed};
use crate::Result;
use crate::numeric::SeededRng;
use crate::numeric::linalg::{sort_descending, sorted_symmetric_eigen};
use crate::numeric::special::{arg_max, logit};

/// A start may mix this many components beyond those that it needs.
const EXTRA_COMPONENT_COUNT: usize = 2;

/// The concentration of a step in time at the start.
const INITIAL_CONCENTRATION: f64 = 4.0;

pub(super) struct StartFactory<'a> {
    quadrature: &'a Quadrature,
    spikes: &'a Spikes,
    /// The counts less their means, with a column for each row.
    deviations: DMatrix<f64>,
    /// For each set of features, the leading components' scores, with a column for each row.
    scores: Vec<DMatrix<f64>>,
}

fn draw_orthonormal_columns(shape: (usize, usize), rng: &mut SeededRng) -> DMatrix<f64> {
    DMatrix::<f64>::from_fn(shape.0, shape.1, |_, _| rng.sample(StandardNormal)).qr().q()
}

/// Centres each row of `values`, and scales it to a mean square of 1 unless it is constant.
fn standardize_rows(mut values: DMatrix<f64>) -> DMatrix<f64> {
    let means = values.column_mean();
    values.column_iter_mut().for_each(|mut column| column -= &means);
    let variances = values.map(|x| x * x).column_mean();
    let scales = variances.zip_map(&means, |variance, mean| {
        if variance > 1e-20 * mean * mean { variance.sqrt().recip() } else { 0.0 }
    });
    values.column_iter_mut().for_each(|mut column| column.component_mul_assign(&scales));
    values
}

/// The standardized scores of the leading principal components of the rows of `features`, by subspace iteration.
fn compute_principal_scores(
    features: &DMatrix<f64>,
    count: usize,
    rng: &mut SeededRng,
) -> DMatrix<f64> {
    let mut basis =
        draw_orthonormal_columns((features.nrows(), features.nrows().min(2 * count)), rng);
    for _ in 0..12 {
        basis = multiply_transposed(features, &multiply(&basis.transpose(), features)).qr().q();
    }
    let scores = multiply(&basis.transpose(), features);
    let (_, rotation) = sorted_symmetric_eigen(multiply_transposed(&scores, &scores));
    standardize_rows(multiply(&rotation.columns(0, count.min(basis.ncols())).transpose(), &scores))
}

/// Rotates the rows of `scores` so that each of the first `plane_count` pairs is near a circle. For a fixed mean
/// square, that maximizes the sum of the radii.
fn rotate_to_circles(scores: &mut DMatrix<f64>, plane_count: usize) {
    const ANGLE_COUNT: usize = 16;
    let row_count = scores.nrows();
    let pairs = (0..2 * plane_count).flat_map(|i| ((i | 1) + 1..row_count).map(move |j| (i, j)));
    for (i, j) in std::iter::repeat_n(pairs, 4).flatten() {
        let rotate =
            |z: &[f64], (sin, cos): (f64, f64)| [cos * z[i] + sin * z[j], cos * z[j] - sin * z[i]];
        let sum_radii = |rotation: (f64, f64)| {
            let radii = super::iterate_columns(scores).map(|z| {
                let [a, b] = rotate(z, rotation);
                let second =
                    if j < 2 * plane_count { (b * b + z[j ^ 1].powi(2)).sqrt() } else { 0.0 };
                (a * a + z[i ^ 1].powi(2)).sqrt() + second
            });
            radii.sum::<f64>()
        };
        let get_rotation = |index: usize| (PI * index as f64 / ANGLE_COUNT as f64).sin_cos();
        let best = arg_max((0..ANGLE_COUNT).map(get_rotation).map(sum_radii));
        let rotation = get_rotation(best);
        super::iterate_columns_mut(scores).for_each(|z| [z[i], z[j]] = rotate(z, rotation));
    }
}

/// Smooths the columns of `values` exponentially, forwards and then backwards. The few that cross from one sequence to
/// the next do no harm in a start.
fn smooth_columns(mut values: DMatrix<f64>) -> DMatrix<f64> {
    let neighbours = (1..values.ncols()).map(|index| (index, index - 1));
    for (index, neighbour) in neighbours.clone().chain(neighbours.rev().map(|(a, b)| (b, a))) {
        let (mut column, neighbour) = values.columns_range_pair_mut(index, neighbour);
        column.axpy(0.6, &neighbour, 0.4);
    }
    values
}

/// The residuals of `counts` from the product of their margins, scaled as in correspondence analysis. Their principal
/// components are a spectral embedding, which orders narrow tuning curves better than correlations do.
fn compute_correspondence_residuals(counts: &DMatrix<f64>) -> DMatrix<f64> {
    let (neuron_totals, row_totals, total) =
        (counts.column_sum(), counts.row_sum(), counts.sum().max(1.0));
    // The offsets keep a few nearly silent neurons or rows from forming a component.
    let neuron_scales = neuron_totals.map(|x| (x + 0.1 * total / counts.nrows() as f64).sqrt());
    let row_scales = row_totals.map(|x| (x + 0.1 * total / counts.ncols() as f64).sqrt());
    DMatrix::from_fn(counts.nrows(), counts.ncols(), |i, row| {
        (counts[(i, row)] - neuron_totals[i] * row_totals[row] / total)
            / neuron_scales[i]
            / row_scales[row]
    })
}

/// The rank of each of `values`, as a fraction between 0 and 1. Equal values share the mean of their ranks.
fn compute_ranks(values: &[f64]) -> Vec<f64> {
    let (order, mut ranks, mut first) = (sort_descending(values), vec![0.0; values.len()], 0);
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let rank = 1.0 - (first as f64 + 0.5 * tied.len() as f64) / values.len() as f64;
        tied.iter().for_each(|&index| ranks[index] = rank);
        first += tied.len();
    }
    ranks
}

/// `angles` measured from the middle of the widest arc that holds 2% of them.
fn cut_at_gap(angles: Vec<f64>) -> Vec<f64> {
    let mut sorted = angles.clone();
    sorted.sort_unstable_by(f64::total_cmp);
    let get_width = |index: usize| {
        (sorted[(index + 1 + sorted.len() / 50) % sorted.len()] - sorted[index]).rem_euclid(TAU)
    };
    let widest = arg_max((0..sorted.len()).map(get_width));
    let cut = sorted[widest] + 0.5 * get_width(widest);
    angles.into_iter().map(|angle| (angle - cut).rem_euclid(TAU)).collect()
}

impl<'a> StartFactory<'a> {
    pub fn new(quadrature: &'a Quadrature, spikes: &'a Spikes, rng: &mut SeededRng) -> Self {
        let (neuron_count, row_count) = (spikes.totals.len(), spikes.count_rows());
        let mean_counts = &spikes.totals / spikes.observed_count;
        let [mut deviations, mut rates] = [(); 2].map(|()| DMatrix::zeros(neuron_count, row_count));
        let rows =
            spikes.blocks.iter().flat_map(|block| block.counts.column_iter().zip(&block.durations));
        for (row, (counts, duration)) in rows.enumerate() {
            let exposure = duration / spikes.mean_duration;
            deviations.set_column(row, &(counts - &mean_counts * exposure));
            rates.set_column(
                row,
                &if exposure > 0.0 { counts / exposure } else { mean_counts.clone() },
            );
        }
        let (count, mut scores) =
            (2 * quadrature.space.axis_count + EXTRA_COMPONENT_COUNT, Vec::new());
        let smoothed = spikes.is_series.then(|| smooth_columns(rates.clone()));
        for rates in smoothed.iter().chain([&rates]) {
            for features in
                [standardize_rows(rates.map(f64::sqrt)), compute_correspondence_residuals(rates)]
            {
                scores.push(compute_principal_scores(&features, count, rng));
            }
        }
        Self { quadrature, spikes, deviations, scores }
    }

    /// The coefficients and the logarithms of `concentration_count` concentrations of the start with this `index`.
    /// The first starts use the leading components, and the others random mixtures of a few more.
    pub fn create_start(
        &self,
        index: usize,
        concentration_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let (space, spikes) = (self.quadrature.space, self.spikes);
        let (all_scores, round) =
            (&self.scores[index % self.scores.len()], index / self.scores.len());
        let plane_count = space.axis_count;
        let count = if round == 0 { 2 * plane_count } else { all_scores.nrows() };
        let mut scores = multiply(
            &draw_orthonormal_columns((count, count), rng),
            &all_scores.rows(0, count).into(),
        );
        if round < 2 || plane_count > 1 {
            rotate_to_circles(&mut scores, plane_count);
        }
        // The latent variable has the prior's distribution, and the order of the angles in a plane of the scores.
        for first in (0..2 * plane_count).step_by(2) {
            let angles = super::iterate_columns(&scores).map(|z| z[first + 1].atan2(z[first]));
            let order = match (space.is_line(), round) {
                (false, _) => angles.collect(),
                // Broad tuning to a line gives a straight embedding, and narrow tuning gives an arc.
                (true, 1) => all_scores.row(0).iter().copied().collect(),
                (true, _) => cut_at_gap(angles.collect()),
            };
            for (z, rank) in super::iterate_columns_mut(&mut scores).zip(compute_ranks(&order)) {
                (z[first + 1], z[first]) =
                    if space.is_line() { (0.0, logit(rank) / 1.8) } else { (TAU * rank).sin_cos() };
            }
        }
        // Weak tuning has coefficients near these spike-triggered averages.
        let averages = multiply_transposed(&scores, &self.deviations);
        let mut coefficients =
            DMatrix::zeros(1 + space.axis_count * space.get_axis_dim(), spikes.totals.len());
        for (neuron, mut column) in coefficients.column_iter_mut().enumerate() {
            for j in 0..2 * plane_count {
                let average = 2.0 * averages[(j, neuron)] / (spikes.totals[neuron] + 1.0);
                column[1 + j / 2 * space.get_axis_dim() + j % 2] = average.clamp(-4.0, 4.0);
            }
            if space.is_line() {
                column[2] = -0.5;
            }
        }
        let exposure = spikes.mean_duration * (spikes.observed_count + 1.0);
        let rates: DVector<f64> = Curves::new(self.quadrature, &coefficients)?.mean_rates;
        let biases = spikes
            .totals
            .zip_map(&rates, |total, rate| ((total + PSEUDO_COUNT) / rate).ln() - exposure.ln());
        coefficients.set_row(0, &biases.transpose());
        Ok([coefficients.as_slice(), &vec![INITIAL_CONCENTRATION.ln(); concentration_count]]
            .concat())
    }
}

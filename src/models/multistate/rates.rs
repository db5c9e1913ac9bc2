//! The sums and the M step of the log-rates.
//!
//! Given the paths, a transition's count `N` in an interval is a Poisson regression whose mean `μ` is the rate times the
//! time in the source state. The gradient is `Σ (N - μ) x` over the design rows `x`. The Newton step takes the
//! information to be `Σ w x xᵀ` with `w = (N + μ) / 2`, but at most 1, since two visits tell little about many jumps between
//! them; and at least `|N - μ| / 2`, which keeps each working residual within ±2. The sums of a transition are that
//! gradient, and then that matrix.

use super::structure::Structure;
use crate::family::Quantity;
use crate::fitting::Diagnostics;
use crate::numeric::linalg::{add_scaled, dot, solve_semidefinite};
use crate::simd::dispatch::*;
use crate::simd::states::MAX_LANE_COUNT;

/// A direction of the coefficients that fewer expected transitions than this inform has no finite estimate.
const MIN_EXPECTED_COUNT: f64 = 1e-3;

plain_kernel!(
    /// Adds one step to `sums`. `expected` has each transition's `N` and then each `μ`. Value `j` of lane `l` is at
    /// `j * lanes + l` in each list. Only the lower triangle of the information is summed.
    pub(super) fn add_step(
        _simd: S,
        expected: &[f64],
        design: &[f64],
        lanes: usize,
        sums: &mut [f64],
    ) {
        let (counts, means) = expected.split_at(expected.len() / 2);
        let (width, weights) = (design.len() / lanes, &mut [0.0; MAX_LANE_COUNT][..lanes]);
        let transitions = counts.chunks_exact(lanes).zip(means.chunks_exact(lanes));
        for ((counts, means), sums) in
            transitions.zip(sums.chunks_exact_mut(width * (width + 1) * lanes))
        {
            let (gradient, information) = sums.split_at_mut(width * lanes);
            for l in 0..lanes {
                weights[l] =
                    0.5 * (counts[l] + means[l]).min(2.0).max((counts[l] - means[l]).abs());
            }
            for (j, x) in design.chunks_exact(lanes).enumerate() {
                let gradient = &mut gradient[j * lanes..][..lanes];
                for l in 0..lanes {
                    gradient[l] += (counts[l] - means[l]) * x[l];
                }
                for (i, y) in design.chunks_exact(lanes).enumerate().skip(j) {
                    let entry = &mut information[(j * width + i) * lanes..][..lanes];
                    for l in 0..lanes {
                        entry[l] += weights[l] * x[l] * y[l];
                    }
                }
            }
        }
    }
);

/// The quadratic approximation of one log-rate's expected log-likelihood about some coefficients.
pub(super) struct Quadratic<'a> {
    gradient: &'a [f64],
    /// The lower triangle, by column.
    information: &'a [f64],
}

impl<'a> Quadratic<'a> {
    /// That of each transition in `sums`.
    pub fn list(sums: &'a [f64], width: usize) -> impl Iterator<Item = Self> {
        sums.chunks_exact(width * (width + 1))
            .map(move |sums| Self { gradient: &sums[..width], information: &sums[width..] })
    }

    fn get_information(&self, i: usize, j: usize) -> f64 {
        self.information[i.min(j) * self.gradient.len() + i.max(j)]
    }

    /// The gradient at `point`, if the approximation is about `centre`.
    pub fn compute_gradient(&self, centre: &[f64], point: &[f64]) -> Vec<f64> {
        let compute_change = |i: usize| {
            (0..point.len())
                .map(|j| self.get_information(i, j) * (point[j] - centre[j]))
                .sum::<f64>()
        };
        self.gradient.iter().enumerate().map(|(i, gradient)| gradient - compute_change(i)).collect()
    }

    /// The value at `point` minus that at `centre`.
    pub fn evaluate(&self, centre: &[f64], point: &[f64]) -> f64 {
        let gradients = self.compute_gradient(centre, point).into_iter().zip(self.gradient);
        gradients
            .enumerate()
            .map(|(j, (end, start))| 0.5 * (start + end) * (point[j] - centre[j]))
            .sum()
    }

    /// The Cholesky factor of the information, with a zero column for each pivot up to `min_pivot`.
    fn factorize(&self, min_pivot: f64) -> Vec<f64> {
        let (width, mut lower) = (self.gradient.len(), self.information.to_vec());
        for j in 0..width {
            let (earlier, later) = lower.split_at_mut(j * width);
            let column = &mut later[j..width];
            earlier
                .chunks_exact(width)
                .for_each(|other| add_scaled(column, -other[j], &other[j..]));
            let is_informed = column[0] > min_pivot.max(1e-12 * self.get_information(j, j));
            let scale = if is_informed { column[0].sqrt().recip() } else { 0.0 };
            column.iter_mut().for_each(|entry| *entry *= scale);
        }
        lower
    }

    /// The Newton step from the centre.
    pub fn compute_step(&self) -> Vec<f64> {
        solve(&self.factorize(1e-200), self.gradient.to_vec())
    }
}

/// `(L Lᵀ)⁻¹ x` over the non-zero columns of `lower`, and zero elsewhere.
fn solve(lower: &[f64], mut x: Vec<f64>) -> Vec<f64> {
    solve_semidefinite(lower, &mut x);
    for (j, column) in
        lower.chunks_exact(x.len()).enumerate().rev().filter(|(j, column)| column[*j] > 0.0)
    {
        x[j] = (x[j] - dot(&column[j + 1..], &x[j + 1..])) / column[j];
    }
    x
}

impl Structure {
    /// One named parameter for each of the `coefficients`.
    pub fn describe_rates(&self, coefficients: &[f64]) -> Vec<Quantity> {
        let mut quantities = Vec::new();
        for (transition, coefficients) in
            self.transitions.iter().zip(coefficients.chunks_exact(self.width()))
        {
            let name = self.name_transition(transition);
            for (j, value) in self.convert_to_inputs(coefficients).into_iter().enumerate() {
                quantities.push(
                    match self.predictor.as_ref().filter(|_| j != self.get_intercept_index()) {
                        Some(predictor) => Quantity::real("coefficient", value).with_text(Some(
                            format!("{name},{}", predictor.get_column_name(j)).into(),
                        )),
                        None => {
                            // The logarithm stays finite where the rate at inputs of zero underflows.
                            let mut rate = Quantity::positive("rate", 1.0)
                                .with_text(Some(name.as_str().into()));
                            (rate.value, rate.free) = (value.exp(), value);
                            rate
                        }
                    },
                );
            }
        }
        quantities
    }

    /// Finds the coefficients that tend to infinity, as when a rate is zero in some group. `sums` are in units of
    /// observations.
    pub fn diagnose_rates(&self, sums: &[f64]) -> Diagnostics {
        let (width, quantities) =
            (self.width(), self.describe_rates(&vec![0.0; self.coefficient_count()]));
        let create_axis = |j: usize| Vec::from_iter((0..width).map(|i| f64::from(i == j)));
        let scales =
            Vec::from_iter((0..width).map(|j| self.convert_to_inputs(&create_axis(j))[j].abs()));
        let (mut is_separated, mut uninformed_indices) =
            (vec![false; quantities.len()], Vec::new());
        for (index, quadratic) in Quadratic::list(sums, width).enumerate() {
            let lower = quadratic.factorize(MIN_EXPECTED_COUNT);
            for j in (0..width).filter(|j| lower[j * width + j] == 0.0) {
                let mut direction = create_axis(j);
                add_scaled(
                    &mut direction,
                    -1.0,
                    &solve(&lower, (0..width).map(|i| quadratic.get_information(i, j)).collect()),
                );
                for (i, change) in self.convert_to_inputs(&direction).into_iter().enumerate() {
                    is_separated[index * width + i] |= change.abs() > 0.01 * scales[i];
                }
                uninformed_indices.push(index * width + j);
            }
        }
        let separated = quantities
            .iter()
            .zip(is_separated)
            .filter(|entry| entry.1)
            .map(|entry| entry.0.full_name());
        let aliased =
            self.predictor.as_ref().map_or_else(Vec::new, |predictor| predictor.list_aliased());
        Diagnostics {
            aliased,
            separated: separated.collect(),
            uninformed_indices,
            parameter_count: None,
        }
    }
}

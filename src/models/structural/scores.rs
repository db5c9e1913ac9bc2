//! The gradient of the log-likelihood in the parts' coordinates, from the backward pass.

use nalgebra::DMatrix;

use super::adjoint::Adjoint;
use super::forward::ForwardPass;
use super::system::System;
use super::terms::{Term, iter_offsets};
use crate::linalg::sum_congruences;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::logistic;
use crate::numeric::{Dual, gradient};
use crate::simd::elementwise::add_product_of;
use crate::simd::rows::{SparseVector, add_row_products, combine_rows, combine_sparse};

/// A sum of the form `Σ (r rᵀ - N)`, as its term from the data and the expectation of that term.
#[derive(Clone, Copy, Default)]
struct ScoreTerms {
    observed: f64,
    expected: f64,
}

impl ScoreTerms {
    /// The terms from the sums `products` over the columns of `r`, and the sum of `N`.
    fn new(products: &[f64], information: f64) -> Self {
        Self { observed: products[0], expected: information - products[1..].iter().sum::<f64>() }
    }

    fn add_scaled(&mut self, scale: f64, other: Self) {
        self.observed += scale * other.observed;
        self.expected += scale * other.expected;
    }

    fn get_difference(self) -> f64 {
        self.observed - self.expected
    }
}

/// Sums over the transitions of one sequence. Each *block* has a row for each state: first the diagonal of
/// `r rᵀ - N`, then its product with the ARMA noise vector, and then the gradient in each free column.
pub(super) struct ScoreSums {
    size: usize,
    width: usize,
    /// The parts from `r`, for each of its columns.
    products: Vec<f64>,
    /// The parts from `N`.
    information: Vec<f64>,
    noise: ScoreTerms,
    /// `r` and `N` at the first state.
    first_gradients: Vec<f64>,
    first_information: Vec<f64>,
}

impl ScoreSums {
    /// The probes that the forward pass must record.
    pub fn list_probes(system: &System) -> Vec<SparseVector> {
        system.free_columns.iter().map(|(column, _)| vec![(*column, 1.0)]).collect()
    }

    pub fn new(system: &System, pass: &ForwardPass) -> Self {
        let (size, stride, width) = (system.size, system.stride, pass.width);
        let block_count = 2 + system.free_columns.len();
        let mut products = vec![0.0; block_count * size * width];
        let [mut information, mut increments] = [(); 2].map(|()| vec![0.0; block_count * stride]);
        // For each free column, the covariance of the predicted state with that entry of the filtered one before it.
        let mut covariances = vec![0.0; system.free_columns.len() * stride];
        let (mut factors, mut noise_products, mut noise_information) =
            (vec![0.0; width], vec![0.0; width], 0.0);
        let (mut adjoint, mut repeat_count) = (Adjoint::new(system, pass, width), 0.0);
        for step in (0..pass.scores.len()).rev() {
            adjoint.project(step);
            pass.write_scores(step, &mut adjoint.scores);
            adjoint.undo_update(step);
            add_row_products(&adjoint.scores, &adjoint.scores, &mut noise_products);
            noise_information += adjoint.compute_information(step);
            if !adjoint.is_steady {
                add_scaled(&mut information, std::mem::take(&mut repeat_count), &increments);
            }
            if step == 0 {
                break;
            } else if !adjoint.is_steady {
                increments[..size]
                    .iter_mut()
                    .zip(adjoint.predicted.iter().step_by(stride + 1))
                    .for_each(|(out, x)| *out = *x);
                if let Some(arma) = &system.arma {
                    combine_sparse(
                        &arma.noise_vector,
                        &adjoint.predicted,
                        &mut increments[stride..2 * stride],
                    );
                }
                let pairs = covariances
                    .chunks_exact_mut(stride)
                    .zip(increments.chunks_exact_mut(stride).skip(2));
                for (probe, (covariance, increment)) in (1..).zip(pairs) {
                    system
                        .transition
                        .multiply_vector(pass.get_covariance(step - 1, probe), covariance);
                    combine_rows(&covariance[..size], &adjoint.predicted, increment);
                }
            }
            repeat_count += 1.0;
            let (gradients, (squares, others)) =
                (&adjoint.gradients, products.split_at_mut(size * width));
            add_product_of(gradients, gradients, squares);
            let mut add_block = |block: usize, states: &std::ops::Range<usize>, factors: &[f64]| {
                let rows = &gradients[states.start * width..states.end * width];
                add_row_products(
                    rows,
                    factors,
                    &mut others[(block * size + states.start) * width..],
                );
            };
            if let Some(arma) = &system.arma {
                combine_sparse(&arma.noise_vector, gradients, &mut factors);
                add_block(0, &arma.states, &factors);
            }
            for (probe, ((_, states), covariance)) in
                (1..).zip(system.free_columns.iter().zip(covariances.chunks_exact(stride)))
            {
                combine_rows(&covariance[..size], gradients, &mut factors);
                factors
                    .iter_mut()
                    .zip(pass.get_mean(step - 1, probe))
                    .for_each(|(factor, mean)| *factor += mean);
                add_block(probe, states, &factors);
            }
            adjoint.undo_prediction(step);
        }
        Self {
            size,
            width,
            products,
            information,
            noise: ScoreTerms::new(&noise_products, noise_information),
            first_gradients: adjoint.gradients,
            first_information: adjoint.predicted,
        }
    }

    fn get_terms(&self, block: usize, state: usize) -> ScoreTerms {
        let products = &self.products[(block * self.size + state) * self.width..][..self.width];
        ScoreTerms::new(
            products,
            self.information[block * self.first_information.len().isqrt() + state],
        )
    }

    /// Entry `(i, j)` at the first state.
    fn get_first_terms(&self, i: usize, j: usize) -> ScoreTerms {
        let [left, right] =
            [i, j].map(|state| &self.first_gradients[state * self.width..][..self.width]);
        let information = self.first_information[i * self.first_information.len().isqrt() + j];
        ScoreTerms {
            observed: left[0] * right[0],
            expected: information - dot(&left[1..], &right[1..]),
        }
    }

    fn sum_diagonal(&self, states: std::ops::Range<usize>) -> ScoreTerms {
        let mut total = ScoreTerms::default();
        states.for_each(|state| total.add_scaled(1.0, self.get_terms(0, state)));
        total
    }

    /// Adds the gradient in each of `coordinates` to `gradients`. For a variance it adds the expected part of twice
    /// its gradient to `curvatures`, and for any other coordinate an estimate of its information.
    pub fn add_gradient(
        &self,
        terms: &[Term],
        system: &System,
        coordinates: &[f64],
        [gradients, curvatures]: [&mut [f64]; 2],
    ) {
        for (term, index, first) in iter_offsets(terms) {
            let range = index..index + term.count_coordinates();
            let (coordinates, states) =
                (&coordinates[range.clone()], first..first + term.count_states());
            let (variances, others) = match *term {
                Term::Noise => (vec![self.noise], Vec::new()),
                Term::Trend { .. } => {
                    (states.map(|state| self.get_terms(0, state)).collect(), Vec::new())
                }
                Term::Dummies { .. } => (vec![self.get_terms(0, first)], Vec::new()),
                Term::Harmonics { .. } => (vec![self.sum_diagonal(states)], Vec::new()),
                Term::Cycle { periods } => {
                    self.differentiate_cycle(system, periods, coordinates, first)
                }
                Term::Arima(order) => self.differentiate_arma(system, order, coordinates),
            };
            let entries = variances
                .iter()
                .map(|terms| [0.5 * terms.get_difference(), terms.expected])
                .chain(others);
            for (index, [gradient, curvature]) in range.zip(entries) {
                gradients[index] += gradient;
                curvatures[index] += curvature;
            }
        }
    }

    /// The gradient in entry `(row, column)` of the transition, where the first state's distribution is fixed.
    fn get_transition_gradient(&self, system: &System, row: usize, column: usize) -> f64 {
        let position = system.free_columns.iter().position(|free| free.0 == column);
        position.map_or(0.0, |position| self.get_terms(2 + position, row).get_difference())
    }

    fn differentiate_cycle(
        &self,
        system: &System,
        periods: [f64; 2],
        coordinates: &[f64],
        first: usize,
    ) -> (Vec<ScoreTerms>, Vec<[f64; 2]>) {
        let ([damping, frequency], variance) =
            (Term::get_rotation(periods, coordinates), coordinates[0]);
        let (noise, mut total) = (self.sum_diagonal(first..first + 2), ScoreTerms::default());
        total.add_scaled(1.0 - damping * damping, noise);
        (first..first + 2)
            .for_each(|state| total.add_scaled(1.0, self.get_first_terms(state, state)));
        let get = |i: usize, j: usize| self.get_transition_gradient(system, first + i, first + j);
        let (by_cosine, by_sine, (sine, cosine)) =
            (get(0, 0) + get(1, 1), get(0, 1) - get(1, 0), frequency.sin_cos());
        let by_damping =
            by_cosine * cosine + by_sine * sine - damping * variance * noise.get_difference();
        let by_frequency = damping * (by_sine * cosine - by_cosine * sine);
        let frequency_range = std::f64::consts::TAU * (periods[0].recip() - periods[1].recip());
        let frequency_derivative =
            frequency_range * logistic(coordinates[2]) * logistic(-coordinates[2]);
        let damping_derivative = damping * (1.0 - damping);
        let information = variance * noise.expected;
        let others = vec![
            [by_damping * damping_derivative, 2.0 * information * damping_derivative.powi(2)],
            [
                by_frequency * frequency_derivative,
                information * (damping * frequency_derivative).powi(2),
            ],
        ];
        (vec![total], others)
    }

    fn differentiate_arma(
        &self,
        system: &System,
        order: super::ArimaOrder,
        coordinates: &[f64],
    ) -> (Vec<ScoreTerms>, Vec<[f64; 2]>) {
        let Some(arma) = &system.arma else { return Default::default() };
        let (first, size, variance) = (arma.states.start, arma.states.len(), coordinates[0]);
        let mut total = ScoreTerms::default();
        arma.noise_vector
            .iter()
            .for_each(|&(state, x)| total.add_scaled(x, self.get_terms(1, state)));
        let first_gradient = DMatrix::from_fn(size, size, |i, j| {
            let terms = self.get_first_terms(first + i, first + j);
            total.add_scaled(arma.unit_covariance[(i, j)], terms);
            terms.get_difference()
        });
        // The first covariance solves a Lyapunov equation, whose adjoint carries its gradient to `φ` and `θ`.
        let adjoint = sum_congruences(&arma.transition.transpose(), first_gradient)
            .unwrap_or_else(|| DMatrix::zeros(size, size));
        let by_first_column = &adjoint * (&arma.transition * arma.unit_covariance.column(0));
        let by_phi = |i: usize| {
            self.get_transition_gradient(system, first + i, first) + variance * by_first_column[i]
        };
        let by_theta = |i: usize| {
            let initial: f64 = arma
                .noise_vector
                .iter()
                .map(|&(state, x)| adjoint[(i + 1, state - first)] * x)
                .sum();
            variance * (self.get_terms(1, first + i + 1).get_difference() + initial)
        };
        let weights: [Vec<f64>; 2] = [
            (0..order.get_autoregressive_lag()).map(by_phi).collect(),
            (0..order.get_moving_average_lag()).map(by_theta).collect(),
        ];
        let linearization = |coordinates: &[Dual]| {
            let coefficients = order.expand(coordinates).concat();
            coefficients.iter().zip(weights.iter().flatten()).map(|(&x, &weight)| x * weight).sum()
        };
        let mut gradients = vec![0.0; coordinates.len() - 1];
        gradient(linearization, &coordinates[1..], &mut gradients);
        let compute_information =
            |coordinate: &f64| variance * total.expected / coordinate.cosh().powi(2);
        let others = gradients
            .into_iter()
            .zip(&coordinates[1..])
            .map(|(gradient, x)| [gradient, compute_information(x)]);
        (vec![total], others.collect())
    }
}

//! The M step of a linear system.

use nalgebra::{DMatrix, DVector};

use super::expectation::SystemMoments;
use super::presample::{add_presample_steps, count_presample_steps};
use super::regression::{ExtraResiduals, compute_cholesky_factor};
use super::structure::{InitialMode, LinearStructure, StartStrategy, SystemParameters};
use crate::bayes::NoisePrior;
use crate::family::{EstimateStatus, FlooredVariance, VarianceFloor};
use crate::fitting::ExpectedStatistics;
use crate::{Error, Result};

/// The sums are recomputed about a new centre if a squared mean exceeds `RECENTRING_RATIO` times its
/// variance. If that is not possible, a ratio above `MAX_CANCELLATION_RATIO` is an error.
const RECENTRING_RATIO: f64 = 1e4;
const MAX_CANCELLATION_RATIO: f64 = 1e11;

impl LinearStructure {
    pub fn run_m_step(
        &self,
        ExpectedStatistics { p, centre, sums }: ExpectedStatistics<'_>,
        prior: Option<&NoisePrior>,
        out: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mut next = self.unpack(centre);
        let moments = self.read_moments(&next, sums.values, sums.unit);
        let ratio = self.measure_cancellation(&moments, &next);
        if sums.can_recentre && ratio > RECENTRING_RATIO {
            moments.dynamics.write_regressor_mean(&mut next.dynamics);
            moments.emission.write_regressor_mean(&mut next.emission);
            self.update_initial_mean(&moments, &mut next);
            out.copy_from_slice(&next.pack());
            return Ok(EstimateStatus::Recentre);
        } else if ratio > MAX_CANCELLATION_RATIO {
            return Err(Error::degenerate("a state or an input varies too little beside its mean"));
        }
        let m = self.given.emission.shape().0;
        let (totals, counts) = moments.column_sums.split_at(m);
        let mean_magnitudes: Vec<f64> =
            totals.iter().zip(counts).map(|(sum, count)| sum / count).collect();
        let mut current = self.unpack(p);
        for (next, current) in next.maps_mut().into_iter().zip(current.maps_mut()) {
            next.lower.copy_from(&current.lower);
        }
        self.estimate(moments, &current, prior, &mut next);
        self.raise_emission_noise(sums.floor, &mut next.emission.lower);
        let was_exact_initially = || {
            self.start_strategy == StartStrategy::Given
                && find_exact_column(&self.given_parameters, &mean_magnitudes).is_some()
        };
        if let Some(column) =
            find_exact_column(&next, &mean_magnitudes).filter(|_| !was_exact_initially())
        {
            let reason =
                "the model predicts the values exactly, so the likelihood has no finite maximum";
            return Err(Error::degenerate(reason).at_column(column));
        }
        // Only rounding makes a noise zero in one step, and later steps would then treat it as fixed.
        for (next, current) in next.maps_mut().into_iter().zip(current.maps_mut()).skip(1) {
            for j in 0..next.lower.nrows() {
                if next.lower[(j, j)] == 0.0 {
                    next.lower[(j, j)] = current.lower[(j, j)];
                }
            }
        }
        out.copy_from_slice(&next.pack());
        Ok(EstimateStatus::Done)
    }

    /// The largest ratio of a squared mean about `centre` to its variance, over the moments that the M step uses.
    fn measure_cancellation(&self, moments: &SystemMoments, centre: &SystemParameters) -> f64 {
        let n = self.given.dynamics.shape().0;
        let needs_scatter = matches!(self.initial_mode, InitialMode::Tied | InitialMode::Free);
        let initial = (0..n)
            .filter(|_| needs_scatter)
            .map(|i| moments.initial.compute_offset_ratio(i, centre.initial.coefficients[i]));
        let maps =
            [(&moments.dynamics, &self.free_dynamics), (&moments.emission, &self.free_emission)];
        maps.map(|(moments, free)| moments.measure_cancellation(free))
            .into_iter()
            .chain(initial)
            .fold(0.0, f64::max)
    }

    /// Sets the initial mean in `next` to its estimate, unless it is fixed. Returns the scatter about the estimate.
    fn update_initial_mean(
        &self,
        moments: &SystemMoments,
        next: &mut SystemParameters,
    ) -> DMatrix<f64> {
        let (n, count) = (next.initial.lower.nrows(), moments.initial.count);
        let shift: DVector<f64> = moments.initial.sums.column(n).rows(0, n) / count;
        if self.initial_mode != InitialMode::Held {
            next.initial.coefficients += &shift;
        }
        moments.initial.sums.view((0, 0), (n, n)) - &shift * shift.transpose() * count
    }

    /// Updates `next`, the centre of `moments`, to the maximizer. `moments` are expectations under `current`.
    pub fn estimate(
        &self,
        mut moments: SystemMoments,
        current: &SystemParameters,
        prior: Option<&NoisePrior>,
        next: &mut SystemParameters,
    ) {
        let (m, n) = self.given.emission.shape();
        let sequence_count = moments.initial.count;
        let scatter = self.update_initial_mean(&moments, next);
        let mut state_residuals = ExtraResiduals::new(n);
        let mut column_residuals = ExtraResiduals::new(m);
        if self.initial_mode == InitialMode::Tied {
            let matrix = next.dynamics.coefficients.columns(0, n).into_owned();
            state_residuals.scatter = add_presample_steps(
                &current.dynamics,
                &matrix,
                &scatter,
                sequence_count,
                &mut moments.dynamics,
            );
            state_residuals.count = sequence_count;
        }
        if let Some(prior) = prior {
            column_residuals.add_independent(prior.strength, &prior.column_variances);
            if let Some(variances) = &prior.state_variances {
                state_residuals.add_independent(prior.strength, variances);
            }
        }
        moments.dynamics.maximize(&mut next.dynamics, &self.free_dynamics, &state_residuals);
        moments.emission.maximize(&mut next.emission, &self.free_emission, &column_residuals);
        self.tie_initial_factor(next);
        if self.initial_mode == InitialMode::Free {
            next.initial.lower = compute_cholesky_factor(&(scatter / sequence_count));
        }
    }

    /// EM's Q function at `q` minus its value at `maximum`: a negated, weighted sum of relative entropies.
    pub fn compute_expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let (mut maximum, q) = (self.unpack(maximum), self.unpack(q));
        let moments = self.read_moments(&maximum, statistics.sums.values, 1.0);
        let mut transition_count = moments.dynamics.count;
        if self.initial_mode == InitialMode::Tied {
            transition_count += moments.initial.count * count_presample_steps(&q.dynamics) as f64;
            maximum.initial.lower.copy_from(&q.initial.lower);
        }
        -moments.initial.count * maximum.initial.divergence(&q.initial)
            - transition_count * maximum.dynamics.divergence(&q.dynamics)
            - moments.emission.count * maximum.emission.divergence(&q.emission)
    }

    /// Raises the diagonal of the noise's Cholesky factor `lower` to `floor`. Returns the columns at the floor.
    pub fn raise_emission_noise(
        &self,
        floor: VarianceFloor<'_>,
        lower: &mut DMatrix<f64>,
    ) -> Vec<FlooredVariance> {
        let floor = floor.without_point_masses();
        let is_bounded = |&j: &usize| {
            self.free_emission.noise
                && self.given_parameters.emission.lower[(j, j)] > 0.0
                && (floor.bounds_noise() || floor.is_constant(j))
        };
        let columns = (0..lower.nrows()).filter(is_bounded);
        columns
            .filter(|&j| {
                FlooredVariance::raise(&mut lower[(j, j)], floor.min_variance(j, 0.0).sqrt())
            })
            .map(FlooredVariance::in_column)
            .collect()
    }
}

/// The first column whose noise, given the earlier columns, is numerically zero, including the state noise of
/// `min(n, 8)` steps. `mean_magnitudes` are the mean absolute values of the columns.
fn find_exact_column(parameters: &SystemParameters, mean_magnitudes: &[f64]) -> Option<usize> {
    let SystemParameters { dynamics, emission, .. } = parameters;
    let n = dynamics.lower.nrows();
    let mut state_factor = dynamics.lower.clone();
    let mut covariance = &emission.lower * emission.lower.transpose();
    for _ in 0..n.min(8) {
        let emitted = emission.coefficients.columns(0, n) * &state_factor;
        covariance += &emitted * emitted.transpose();
        state_factor = dynamics.coefficients.columns(0, n) * state_factor;
    }
    let lower = compute_cholesky_factor(&covariance);
    (0..mean_magnitudes.len()).find(|&j| {
        lower[(j, j)]
            <= (4e-13 * mean_magnitudes[j]).max(1e-6 * covariance[(j, j)].sqrt()).max(1e-140)
    })
}

//! The M step of latent dynamics, and the gradient of its bound.

use nalgebra::{DMatrix, DVector};

use super::expectation::Sums;
use super::parameters::{
    GaussianMap, INITIAL_NOISE_RATIO, Parameters, Structure, count_triangle, unpack_symmetric,
};
use crate::emission::get_shape_bounds;
use crate::numeric::linalg::{cholesky, solve_factored};
use crate::regression::LinkFunction;

/// The pseudo-counts of each first regime and of each transition, which keep every probability positive.
const INITIAL_PSEUDO_COUNT: f64 = 1.0;
const TRANSITION_PSEUDO_COUNT: f64 = 0.01;

/// A shape with less information than this takes a shorter step.
const MIN_SHAPE_INFORMATION: f64 = 1e-2;

/// The pseudo-counts, in the layout of `Parameters::chain`.
fn list_pseudo_counts(regime_count: usize) -> DMatrix<f64> {
    DMatrix::from_fn(regime_count, 1 + regime_count, |_, j| {
        if j == 0 { INITIAL_PSEUDO_COUNT } else { TRANSITION_PSEUDO_COUNT }
    })
}

/// Replaces each column `x` of `columns` by `gram⁻¹ x`. A slight ridge leaves no step in a dependent regressor.
fn solve_gram(mut gram: DMatrix<f64>, columns: &mut [f64]) {
    let size = gram.nrows();
    gram.set_diagonal(&gram.diagonal().map(|x| x * (1.0 + 1e-10) + 1e-200));
    match cholesky(gram.as_mut_slice(), size, 0.0) {
        Ok(()) => columns
            .chunks_exact_mut(size)
            .for_each(|column| solve_factored(gram.as_slice(), column)),
        Err(_) => columns.fill(0.0),
    }
}

impl GaussianMap {
    /// The sums of the residual times the regressors and times itself, from the `moments` of the regressors and state.
    fn sum_residuals(&self, moments: &DMatrix<f64>) -> [DMatrix<f64>; 2] {
        let residual_map = self.get_residual_map();
        let product = &residual_map * moments;
        [product.columns(0, self.coefficients.ncols()).into(), product * residual_map.transpose()]
    }

    /// Moves to the maximum for `count` steps with these `moments`, unless they are too few to determine it.
    /// `extra_noise` has the scatter and the number of other draws of its noise.
    fn maximize(
        &mut self,
        moments: &DMatrix<f64>,
        count: f64,
        extra_noise: Option<(DMatrix<f64>, f64)>,
    ) {
        let (size, regressor_count) = self.coefficients.shape();
        if count < (size + regressor_count) as f64 {
            return;
        }
        let (mut next, mut step) = (self.clone(), self.sum_residuals(moments)[0].transpose());
        solve_gram(
            moments.view((0, 0), (regressor_count, regressor_count)).into(),
            step.as_mut_slice(),
        );
        next.coefficients += step.transpose();
        let (extra_scatter, extra_count) = extra_noise.unwrap_or((DMatrix::zeros(size, size), 0.0));
        next.covariance = (&next.sum_residuals(moments)[1] + extra_scatter).symmetric_part()
            / (count + extra_count);
        // A smaller noise is lost to rounding beside the state's second moment.
        (0..size).for_each(|i| {
            next.covariance[(i, i)] +=
                1e-11 * moments[(regressor_count + i, regressor_count + i)] / count
        });
        if next.invert_covariance().is_ok() {
            *self = next;
        }
    }

    /// The gradient in its coordinates, in which an entry off the diagonal stands for two.
    fn compute_gradient(&self, moments: &DMatrix<f64>, count: f64) -> Option<Self> {
        let ((precision, _), [products, squares]) =
            (self.invert_covariance().ok()?, self.sum_residuals(moments));
        let mut covariance = &precision * (squares - &self.covariance * count) * &precision;
        covariance.set_diagonal(&(covariance.diagonal() * 0.5));
        Some(Self { coefficients: precision * products, covariance })
    }
}

impl Structure {
    /// The number of steps behind the moments of map `index`.
    fn count_steps(&self, sums: &Sums, index: usize) -> f64 {
        let constant = if index == 0 { 0 } else { self.size };
        sums.moments[index][(constant, constant)]
    }

    /// Unless the first state is free, its mean has a prior: it is regime 0's prediction from itself, plus that regime's
    /// noise. So it stays finite if the first steps are missing. This is that transition's regressors and state.
    fn get_prior_transition(&self, parameters: &Parameters) -> DVector<f64> {
        let mean = parameters.initial.coefficients.iter();
        let values = mean.clone().chain(&[1.0]).chain(&self.mean_inputs).chain(mean);
        DVector::from_iterator(
            self.regressor_count() + self.size,
            values.map(|x| x * f64::from(!self.is_initial_free)),
        )
    }

    /// The moments of map `index`, with the prior's transition.
    fn add_prior_moments(
        &self,
        parameters: &Parameters,
        sums: &Sums,
        index: usize,
    ) -> DMatrix<f64> {
        let (mut moments, transition) =
            (sums.moments[index].clone(), self.get_prior_transition(parameters));
        if index == 1 {
            moments.ger(1.0, &transition, &transition, 1.0);
        }
        moments
    }

    /// The gradient of the log-prior in the first state's mean, and minus its Hessian.
    fn differentiate_prior(&self, parameters: &Parameters) -> Option<(DVector<f64>, DMatrix<f64>)> {
        let (regime, n) = (&parameters.regimes[0], self.size);
        let derivative = DMatrix::identity(n, n) - regime.coefficients.columns(0, n);
        let weighted = derivative.tr_mul(&regime.invert_covariance().ok()?.0);
        Some((
            -&weighted * regime.get_residual_map() * self.get_prior_transition(parameters),
            weighted * derivative,
        ))
    }

    /// The log-density of the pseudo-counts and of the prior on the first state's mean, up to a constant.
    pub fn compute_log_prior(&self, parameters: &Parameters) -> f64 {
        let (regime, transition) = (&parameters.regimes[0], self.get_prior_transition(parameters));
        let residual = regime.get_residual_map() * transition;
        let distance = regime
            .invert_covariance()
            .map_or(f64::INFINITY, |(precision, _)| residual.dot(&(precision * &residual)));
        list_pseudo_counts(self.regime_count).dot(&parameters.chain) - 0.5 * distance
    }

    /// The gradient in the coefficients of response `column`, and an estimate of their information.
    fn differentiate_response(
        &self,
        parameters: &Parameters,
        sums: &Sums,
        column: usize,
    ) -> (DVector<f64>, DMatrix<f64>) {
        let (n, packed) = (self.size, sums.responses.information.column(column));
        let (covariance, products) = packed.as_slice().split_at(count_triangle(n));
        let (covariance, mut information) =
            (unpack_symmetric(n, covariance), unpack_symmetric(self.regressor_count(), products));
        let mut gradient = sums.responses.scores.column(column).into_owned();
        gradient.rows_mut(0, n).gemv(
            -1.0,
            &covariance,
            &parameters.coefficients.column(column).rows(0, n),
            1.0,
        );
        information.view_mut((0, 0), (n, n)).zip_apply(&covariance, |entry, x| *entry += x);
        (gradient, information)
    }

    /// The M step of the dynamics and the chain.
    pub fn maximize_dynamics(&self, parameters: &mut Parameters, sums: &Sums) {
        let (moments, count) = (&sums.moments[0], self.count_steps(sums, 0));
        let mut extra_noise = None;
        if self.is_initial_free {
            parameters.initial.maximize(moments, count, None);
        } else if count > 0.0
            && let Some((prior_gradient, prior_information)) = self.differentiate_prior(parameters)
            && let Ok((precision, _)) = parameters.initial.invert_covariance()
        {
            let mut step =
                &precision * &parameters.initial.sum_residuals(moments)[0] + prior_gradient;
            solve_gram(precision * count + prior_information, step.as_mut_slice());
            parameters.initial.coefficients += step;
            extra_noise =
                Some((&parameters.initial.sum_residuals(moments)[1] / INITIAL_NOISE_RATIO, count));
        }
        for index in 1..=self.regime_count {
            let moments = self.add_prior_moments(parameters, sums, index);
            parameters.regimes[index - 1].maximize(
                &moments,
                self.count_steps(sums, index),
                extra_noise.take(),
            );
        }
        parameters.chain =
            (&sums.chain_counts + list_pseudo_counts(self.regime_count)).map(f64::ln);
        self.project_to_constraints(parameters);
    }

    /// The M step, which is a Newton step for the responses.
    pub fn maximize(&self, current: &Parameters, sums: &Sums) -> Parameters {
        let (mut next, bounds) = (current.clone(), get_shape_bounds(&self.kind));
        self.maximize_dynamics(&mut next, sums);
        for column in 0..self.column_count {
            let (gradient, information) = self.differentiate_response(current, sums, column);
            let (mut step, total_information) =
                (gradient.clone(), information[(self.size, self.size)]);
            solve_gram(information, step.as_mut_slice());
            // Under a nonlinear link, the root mean square change of the predictor is at most 1.
            let mean_square = if self.kind.link == LinkFunction::Identity {
                0.0
            } else {
                step.dot(&gradient) / total_information
            };
            if step.dot(&gradient) > 1e-14 {
                next.coefficients.column_mut(column).axpy(
                    (1.0 + mean_square).sqrt().recip(),
                    &step,
                    1.0,
                );
            }
            for (index, (shape, [min, max])) in
                next.shapes.column_mut(column).iter_mut().zip(&bounds).enumerate()
            {
                let [score, information] =
                    [0, 1].map(|offset| sums.responses.shapes[(2 * index + offset, column)]);
                let step = score / (information + MIN_SHAPE_INFORMATION);
                *shape = (*shape + step / (1.0 + step * step).sqrt()).clamp(*min, *max);
            }
        }
        next
    }

    /// The gradient of the bound plus the log-prior.
    pub fn compute_gradient(&self, parameters: &Parameters, sums: &Sums) -> Option<Parameters> {
        let mut gradient = parameters.clone();
        for column in 0..self.column_count {
            gradient
                .coefficients
                .set_column(column, &self.differentiate_response(parameters, sums, column).0);
        }
        gradient.shapes =
            gradient.shapes.map_with_location(|i, j, _| sums.responses.shapes[(2 * i, j)]);
        for (index, map) in
            [&mut gradient.initial].into_iter().chain(&mut gradient.regimes).enumerate()
        {
            *map = map.compute_gradient(
                &self.add_prior_moments(parameters, sums, index),
                self.count_steps(sums, index),
            )?;
        }
        if !self.is_initial_free {
            gradient.regimes[0].covariance += &gradient.initial.covariance * INITIAL_NOISE_RATIO;
            gradient.initial.covariance.fill(0.0);
            gradient.initial.coefficients += self.differentiate_prior(parameters)?.0;
        }
        let counts = &sums.chain_counts + list_pseudo_counts(self.regime_count);
        gradient.chain = counts.map_with_location(|i, j, count| {
            count - counts.column(j).sum() * parameters.chain[(i, j)].exp()
        });
        Some(Parameters { start_index: 0.0, ..gradient })
    }

    /// The expected log-likelihood at `other`, where that of the responses is quadratic about `current`.
    pub fn compute_expected_log_likelihood(
        &self,
        current: &Parameters,
        sums: &Sums,
        other: &Parameters,
    ) -> Option<f64> {
        let pairs = sums.chain_counts.iter().zip(&other.chain);
        let mut total: f64 =
            pairs.map(|(&count, &log)| crate::numeric::special::times(count, log)).sum();
        total += self.compute_log_prior(other);
        for (index, map) in [&other.initial].into_iter().chain(&other.regimes).enumerate() {
            total += map
                .to_potential()
                .ok()?
                .compute_expectation(&sums.moments[index], self.count_steps(sums, index));
        }
        for column in 0..self.column_count {
            let step = other.coefficients.column(column) - current.coefficients.column(column);
            if step.iter().any(|&x| x != 0.0) {
                let (gradient, information) = self.differentiate_response(current, sums, column);
                total += step.dot(&(gradient - information * &step * 0.5));
            }
        }
        for (step, terms) in (&other.shapes - &current.shapes)
            .iter()
            .zip(sums.responses.shapes.as_slice().as_chunks::<2>().0)
        {
            total += step * (terms[0] - 0.5 * step * (terms[1] + MIN_SHAPE_INFORMATION));
        }
        Some(total)
    }
}

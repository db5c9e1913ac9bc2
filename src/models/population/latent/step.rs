//! One step of variational EM: the bound's gradient, scaled by the information of the complete data.

use nalgebra::{DMatrix, DVector};

use super::bound::{AxisSums, Bound};
use super::code::MAX_CONCENTRATION;
use super::curves::Curves;
use super::space::Quadrature;
use super::spikes::Spikes;
use crate::fitting::{EmProblem, EmStep, StepOutputs};
use crate::{Error, Result};

/// Each neuron has one more row, with this many spikes spread over the prior. That keeps its coefficients finite.
pub(super) const PSEUDO_COUNT: f64 = 0.5;

/// The coordinates are each neuron's coefficients; then the logarithms of any concentrations; and then, with several
/// axes, the rectification's correction to the sum of the curves along each axis. With one axis the best correction is 0.
pub(super) struct LatentProblem<'a> {
    pub quadrature: &'a Quadrature,
    pub spikes: &'a Spikes,
    /// The number of axes if the prior is over time, and otherwise 0.
    pub concentration_count: usize,
}

impl LatentProblem<'_> {
    fn count_coefficients(&self) -> usize {
        let space = self.quadrature.space;
        self.spikes.totals.len() * (1 + space.axis_count * space.get_axis_dim())
    }

    /// The coordinates with the coefficients and concentrations at the start of `p`, and no correction.
    pub fn reset_correction(&self, mut p: Vec<f64>) -> Vec<f64> {
        let axis_count = self.quadrature.space.axis_count;
        let correction_count =
            if axis_count > 1 { axis_count * self.quadrature.nodes.len() } else { 0 };
        p.truncate(self.count_coefficients() + self.concentration_count);
        p.resize(p.len() + correction_count, 0.0);
        p
    }

    /// The coefficients, with a column for each neuron, the concentrations and the correction.
    pub fn unpack<'p>(&self, p: &'p [f64]) -> (DMatrix<f64>, Vec<f64>, &'p [f64]) {
        let (coefficients, remainder) = p.split_at(self.count_coefficients());
        let (log_concentrations, correction) = remainder.split_at(self.concentration_count);
        let neuron_count = self.spikes.totals.len();
        (
            DMatrix::from_column_slice(
                coefficients.len() / neuron_count,
                neuron_count,
                coefficients,
            ),
            log_concentrations.iter().map(|log| log.exp().min(MAX_CONCENTRATION)).collect(),
            correction,
        )
    }

    pub fn create_bound(&self, p: &[f64]) -> Result<Bound<'_>> {
        let (coefficients, concentrations, correction) = self.unpack(p);
        let curves = Curves::new(self.quadrature, &coefficients)?;
        let rectification = (!correction.is_empty()).then(|| {
            let sums = curves.sum_along_axes();
            DMatrix::from_column_slice(sums.nrows(), sums.ncols(), correction) + sums
        });
        Bound::new(self.quadrature, curves, rectification, &concentrations)
    }

    /// The log-likelihood of the pseudo-row, without its base measure.
    pub fn compute_log_prior(&self, curves: &Curves) -> f64 {
        let mean_statistic = self.quadrature.statistics.tr_mul(&self.quadrature.prior);
        let weight_terms =
            curves.weights.iter().map(|weights| weights.tr_mul(&mean_statistic).sum());
        PSEUDO_COUNT * (curves.biases.sum() + weight_terms.sum::<f64>())
            - self.spikes.mean_duration * curves.mean_rates.sum()
    }

    fn add_pseudo_row(&self, curves: &Curves, sums: &mut [AxisSums]) {
        let Quadrature { statistics, prior, .. } = self.quadrature;
        let mean_statistic = statistics.tr_mul(prior) * PSEUDO_COUNT;
        let exposure = prior * curves.mean_rates.transpose() * self.spikes.mean_duration;
        for (sums, shape) in sums.iter_mut().zip(&curves.shapes) {
            sums.expected_counts += exposure.component_mul(shape);
            sums.spike_statistics
                .column_iter_mut()
                .for_each(|mut column| column += &mean_statistic);
        }
    }

    /// Adds to `gradient` the coefficients' effect through the rectification, which moves with the sum of the curves.
    fn add_rectification_terms(
        &self,
        curves: &Curves,
        sums: &[AxisSums],
        gradient: &mut DMatrix<f64>,
    ) {
        let Quadrature { statistics, prior, .. } = self.quadrature;
        // For each axis, the derivative by each neuron's bias.
        let bias_terms: Vec<DVector<f64>> = (curves.shapes.iter().zip(sums))
            .map(|(shape, sums)| {
                shape.tr_mul(&sums.rectification_gradient).component_mul(&curves.mean_rates)
            })
            .collect();
        let total: DVector<f64> = bias_terms.iter().sum();
        let mut bias_gradient = gradient.row_mut(0);
        bias_gradient += total.transpose();
        for (axis, shape) in curves.shapes.iter().enumerate() {
            let scales = &sums[axis].rectification_gradient * curves.mean_rates.transpose()
                + prior * (&total - &bias_terms[axis]).transpose();
            let mut weight_gradient =
                gradient.rows_mut(1 + axis * statistics.ncols(), statistics.ncols());
            weight_gradient += statistics.tr_mul(&scales.component_mul(shape));
        }
    }

    /// The Newton step of one neuron's Poisson regression, with the axes taken as independent. It is shortened
    /// to change the log-rate by a root mean square of at most 1.
    fn compute_newton_step(
        &self,
        sums: &[AxisSums],
        neuron: usize,
        gradient: &[f64],
    ) -> Result<DVector<f64>> {
        let statistics = &self.quadrature.statistics;
        let (axis_dim, total) = (statistics.ncols(), sums[0].expected_counts.column(neuron).sum());
        let gradient = DVector::from_column_slice(gradient) / total;
        let mut step = gradient.clone();
        for (axis, sums) in sums.iter().enumerate() {
            let mut weighted = statistics / total;
            (weighted.column_iter_mut()).for_each(|mut column| {
                column.component_mul_assign(&sums.expected_counts.column(neuron))
            });
            let mean = weighted.row_sum_tr();
            let mut covariance =
                weighted.tr_mul(statistics) + DMatrix::identity(axis_dim, axis_dim) * 1e-9;
            covariance.ger(-1.0, &mean, &mean, 1.0);
            let factor = covariance.cholesky().filter(|_| total > 0.0);
            let factor =
                factor.ok_or_else(|| Error::overflow("a firing rate").at_column(neuron))?;
            let weight_step =
                factor.solve(&(gradient.rows(1 + axis * axis_dim, axis_dim) - &mean * gradient[0]));
            step[0] -= mean.dot(&weight_step);
            step.rows_mut(1 + axis * axis_dim, axis_dim).copy_from(&weight_step);
        }
        step /= step.dot(&gradient).max(1.0).sqrt();
        // That bound is on an average over the spikes, so the rate could still explode at a node that has few.
        let compute_growth = |step: &DVector<f64>| {
            let factors = sums.iter().enumerate().map(|(axis, sums)| {
                let changes = statistics * step.rows(1 + axis * axis_dim, axis_dim);
                changes.map(f64::exp).dot(&sums.expected_counts.column(neuron)) / total
            });
            step[0].exp() * factors.product::<f64>()
        };
        let mut halved = (0..40).map(|halving_count| &step * 0.5_f64.powi(halving_count));
        Ok(halved.find(|step| compute_growth(step) < 8.0).unwrap_or_else(|| &step * 0.0))
    }

    /// The gradient of the total objective at `p`, and the step, given the `sums` there.
    fn compute_step(
        &self,
        p: &[f64],
        bound: &Bound<'_>,
        sums: &[AxisSums],
    ) -> Result<[Vec<f64>; 2]> {
        let (spikes, (_, concentrations, correction)) = (self.spikes, self.unpack(p));
        let mut coefficient_gradient =
            bound.compute_coefficient_gradient(&spikes.totals.add_scalar(PSEUDO_COUNT), sums);
        if !correction.is_empty() {
            self.add_rectification_terms(&bound.curves, sums, &mut coefficient_gradient);
        }
        let (mut gradient, mut step) = (coefficient_gradient.as_slice().to_vec(), Vec::new());
        for (neuron, gradient) in super::iterate_columns(&coefficient_gradient).enumerate() {
            step.extend(&self.compute_newton_step(sums, neuron, gradient)?);
        }
        for (chain, sums) in bound.chains.iter().zip(sums) {
            let information = chain.information * spikes.observed_count + 1e-9;
            gradient.push(sums.concentration_gradient);
            step.push((sums.concentration_gradient / information).clamp(-1.0, 1.0));
        }
        for (axis, sums) in sums.iter().enumerate().filter(|_| !correction.is_empty()) {
            // The rows of a chain covary over about this many steps, which adds to the curvature.
            let correlation_time = 1.0 + concentrations.get(axis).map_or(0.0, |kappa| kappa.sqrt());
            let curvatures = sums.occupancy.add_scalar(spikes.mean_duration) * correlation_time;
            gradient.extend(&sums.rectification_gradient);
            step.extend(
                &(sums.rectification_gradient.component_div(&curvatures) / spikes.mean_duration),
            );
        }
        Ok([gradient, step])
    }
}

impl EmProblem for LatentProblem<'_> {
    fn step(&self, p: &[f64], _: StepOutputs) -> Result<EmStep> {
        let evaluate = || {
            let bound = self.create_bound(p)?;
            let (value, mut sums) = bound.evaluate(self.spikes)?;
            self.add_pseudo_row(&bound.curves, &mut sums);
            Ok((
                value + self.compute_log_prior(&bound.curves),
                self.compute_step(p, &bound, &sums)?,
            ))
        };
        // EM shortens a step to a point at which the data are impossible.
        let (objective, [mut gradient, mut next]) =
            evaluate().map_err(|error: Error| match error.kind() {
                crate::ErrorKind::Overflow => {
                    Error::new(crate::ErrorKind::ImpossibleObservation, error.reason())
                }
                _ => error,
            })?;
        crate::numeric::linalg::add_scaled(&mut next, 1.0, p);
        self.project_to_constraints(&mut next);
        gradient.iter_mut().for_each(|derivative| *derivative /= self.spikes.observed_count);
        Ok(EmStep {
            next,
            objective: objective / self.spikes.observed_count,
            gradient: Some(gradient),
        })
    }

    fn get_overshoot_tolerance(&self) -> Option<f64> {
        Some(1e-13)
    }

    /// It has no closed form, so convergence is judged by the objective and its gradient.
    fn divergence(&self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let limit = MAX_CONCENTRATION.ln();
        let log_concentrations = &mut p[self.count_coefficients()..][..self.concentration_count];
        log_concentrations.iter_mut().for_each(|log| *log = log.clamp(-limit, limit));
        p.iter().all(|x| x.is_finite())
    }
}

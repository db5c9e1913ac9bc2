//! A first guess of the regimes, by the interacting multiple model filter (Blom and Bar-Shalom, 1988).
//!
//! Variational updates cannot move far between regimes whose noises differ much, because the posterior of the states
//! adapts to the current guess. This filter integrates the state out under each regime instead.

use nalgebra::{DMatrix, DVector};

use super::data::Batch;
use super::parameters::{Parameters, Structure, count_triangle, unpack_symmetric};
use crate::filtering::{BatchedBelief, Dynamics, Step, filter_steps};
use crate::numeric::special::normalize_logs;
use crate::{Error, Result};

/// The probability of each regime, and the mean and the covariance of the state given it.
#[derive(Clone)]
struct RegimeBelief {
    log_probabilities: Vec<f64>,
    moments: Vec<(DVector<f64>, DMatrix<f64>)>,
}

impl BatchedBelief for RegimeBelief {}

impl Dynamics<RegimeBelief> for Parameters {
    fn predict(&self, step: Step<'_>, belief: &mut RegimeBelief) -> Result<()> {
        let (previous, size) = (belief.clone(), self.initial.covariance.nrows());
        for (to, regime) in self.regimes.iter().enumerate() {
            let mut logs = Vec::from_iter(
                previous
                    .log_probabilities
                    .iter()
                    .enumerate()
                    .map(|(from, log)| log + self.chain[(to, 1 + from)]),
            );
            // A regime that cannot be reached keeps any finite moments.
            logs.iter_mut().for_each(|log| *log = log.max(-700.0));
            belief.log_probabilities[to] = normalize_logs(&mut logs);
            let (mut mean, mut covariance) = (DVector::zeros(size), DMatrix::zeros(size, size));
            previous
                .moments
                .iter()
                .zip(&logs)
                .for_each(|(moments, log)| mean.axpy(log.exp(), &moments.0, 1.0));
            for ((own_mean, own_covariance), log) in previous.moments.iter().zip(&logs) {
                let deviation = own_mean - &mean;
                covariance += own_covariance * log.exp();
                covariance.ger(log.exp(), &deviation, &deviation, 1.0);
            }
            let regressors = mean.iter().chain(&[1.0]).chain(step.input).copied();
            let matrix = regime.coefficients.columns(0, size);
            belief.moments[to] = (
                &regime.coefficients
                    * DVector::from_iterator(regime.coefficients.ncols(), regressors),
                matrix * covariance * matrix.transpose() + &regime.covariance,
            );
        }
        Ok(())
    }
}

/// For each step of `batch`, the logarithm of the expectation of its site under each regime, given the earlier steps.
pub(super) fn score_regimes(
    structure: &Structure,
    parameters: &Parameters,
    batch: &Batch,
    sites: &[f64],
) -> Result<Vec<f64>> {
    let (size, mut scores) =
        (structure.size, Vec::with_capacity(batch.step_count() * structure.regime_count));
    let initial = RegimeBelief {
        log_probabilities: parameters.chain.column(0).as_slice().to_vec(),
        moments: vec![
            (parameters.get_initial_mean(), parameters.initial.covariance.clone());
            structure.regime_count
        ],
    };
    filter_steps(&initial, parameters, (&batch.sequences, &batch.layout), |step, _, belief| {
        let site = &sites[step * structure.site_length()..];
        let (precision, linear_term) = (
            unpack_symmetric(size, site),
            DVector::from_column_slice(&site[count_triangle(size)..][..size]),
        );
        for ((mean, covariance), log_probability) in
            belief.moments.iter_mut().zip(&mut belief.log_probabilities)
        {
            let factors = (&*covariance * &precision + DMatrix::identity(size, size)).lu();
            *covariance = factors.solve(covariance).ok_or_else(Error::impossible)?.symmetric_part();
            let gradient = &linear_term - &precision * &*mean;
            let shift = &*covariance * &gradient;
            let score = 0.5
                * (mean.dot(&linear_term) + mean.dot(&gradient) + shift.dot(&gradient)
                    - factors.determinant().ln());
            scores.push(score);
            *log_probability += score;
            *mean += shift;
        }
        Ok(normalize_logs(&mut belief.log_probabilities))
    })?;
    Ok(scores)
}

//! Residuals and the deviance.

use nalgebra::DMatrix;

use super::prediction::RowView;
use super::response::{Density, RowParameters, Zeros};
use super::{GlmFamily, GlmModel};
use crate::data::Observations;
use crate::numeric::special::{deviance, log_probabilities, log_sum_exp, scale_divergence};
use crate::{Error, ErrorKind, Result};

/// A kind of residual. As in R, none is divided by the dispersion. None includes the row's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResidualKind {
    /// `y - μ`.
    Response,
    /// `(y - μ) / √V(μ)`, for the family's variance function `V`. With a model of zeros, `V` is the variance.
    Pearson,
    /// The root of the row's deviance, with the sign of `y - μ`. For a categorical response it is positive.
    Deviance,
}

impl RowView<'_> {
    fn compute_deviance(&self) -> Result<f64> {
        let (RowParameters { mean, theta, trials, shapes, logits, .. }, y) =
            (&self.parameters, self.y);
        Ok(match self.kind.density {
            _ if self.kind.zeros != Zeros::Plain => return Err(create_no_deviance_error()),
            Density::Custom(_) => return Err(create_no_deviance_error()),
            Density::Normal => (y - mean).powi(2),
            Density::StudentT { .. } => {
                shapes[0].powi(2)
                    * (shapes[1] + 1.0)
                    * (((y - mean) / shapes[0]).powi(2) / shapes[1]).ln_1p()
            }
            Density::Poisson => 2.0 * deviance(y, *mean),
            Density::NegativeBinomial => {
                2.0 * (deviance(y, *mean) - deviance(y + shapes[0], mean + shapes[0])).max(0.0)
            }
            Density::Gamma => 2.0 * scale_divergence(y, *mean),
            Density::InverseGaussian => (y / mean - 1.0).powi(2) / y,
            Density::Binomial { .. } => {
                let [failure, success] = log_probabilities(*theta).map(|log| trials * log.exp());
                2.0 * (deviance(y, success) + deviance(trials - y, failure))
            }
            Density::Categorical { .. } => {
                let (largest, correction) = log_sum_exp(logits.iter().copied());
                2.0 * (largest - logits[y as usize] + correction)
            }
        })
    }

    fn compute_variance(&self) -> Result<f64> {
        let (row, density) = (&self.parameters, &self.kind.density);
        let unit_variance = density.compute_unit_variance(row)?;
        if self.kind.zeros == Zeros::Plain {
            return Ok(unit_variance);
        }
        let dispersion =
            if density.get_support().is_discrete() { 1.0 } else { row.shapes[0].recip() };
        let second_moment = dispersion * unit_variance + (row.trials * row.mean).powi(2);
        Ok((1.0 - row.zero_probability) * second_moment / self.compute_positive_probability()
            - self.compute_mean()?.powi(2))
    }

    fn compute_residual(&self, kind: ResidualKind) -> Result<f64> {
        if kind == ResidualKind::Deviance && self.kind.is_categorical() {
            return Ok(self.compute_deviance()?.sqrt());
        }
        let difference = self.y - self.compute_mean()?;
        Ok(match kind {
            ResidualKind::Deviance => self.compute_deviance()?.sqrt().copysign(difference),
            ResidualKind::Pearson if difference != 0.0 => {
                difference / self.compute_variance()?.sqrt()
            }
            _ => difference,
        })
    }
}

fn create_no_deviance_error() -> Error {
    Error::new(ErrorKind::Unsupported, "the family has no deviance: compare log-likelihoods")
}

impl<F: GlmFamily> GlmModel<F> {
    /// The residuals, with a column for each response. One is missing (NaN) if its response or one of its lags is.
    pub fn residuals(
        &self,
        data: &(impl Observations + ?Sized),
        kind: ResidualKind,
    ) -> Result<DMatrix<f64>> {
        self.with_table(data, false, &|data| {
            let mut residuals =
                DMatrix::repeat(data.table.rows(), self.response_names().len(), f64::NAN);
            self.system.visit_rows(data, &self.p, 0..residuals.ncols(), &mut |view| {
                if !view.y.is_nan() && view.weight > 0.0 {
                    residuals[(view.row, view.parameters.response)] =
                        view.compute_residual(kind)?;
                }
                Ok(())
            })?;
            Ok(residuals)
        })
    }

    /// Twice the log-likelihood that a perfect fit of the means would gain, times the dispersion, as in R. For a
    /// normal response it is the residual sum of squares.
    pub fn deviance(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.with_table(data, false, &|data| {
            let mut total = 0.0;
            self.system.visit_rows(data, &self.p, 0..self.response_names().len(), &mut |view| {
                if !view.y.is_nan() && view.weight > 0.0 {
                    total += view.weight * view.compute_deviance()?;
                }
                Ok(())
            })?;
            Ok(total)
        })
    }
}

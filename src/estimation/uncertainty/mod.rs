//! The uncertainty of estimates: standard errors from the observed information, and the bootstrap.
//!
//! `docs/findings.md` is the guide, and gives the method.

mod bootstrap;
mod information;
mod likelihood;
mod propagation;
mod size_test;
mod size_test_result;
mod table;

pub use bootstrap::Bootstrap;
pub(crate) use bootstrap::simulate_series;
use likelihood::{LikelihoodFunction, Surrogate, with_problem};
pub use size_test::{SizeTestOptions, SizeTestSettings, test_size, test_sizes};
pub use size_test_result::{SizeTest, SizeTestSequence};
pub use table::{Parameter, Uncertainty};

pub use crate::family::Standing;

use crate::data::Observations;
use crate::fitting::{Fit, LatentModel, SharedPrior};
use crate::{Error, ErrorKind, Result};

/// The standard errors of `model`, which is a maximum on `data` under `prior`.
pub(crate) fn compute_standard_errors<M: LatentModel>(
    model: &M,
    prior: Option<&SharedPrior<M>>,
    data: &(impl Observations + ?Sized),
) -> Result<Uncertainty> {
    with_problem(model, prior, data, &|problem, p| propagation::standard_errors(problem, p, None))
}

/// The sandwich standard errors of `model`. `score_covariance` is that of its mean score on `data`.
pub(crate) fn compute_sandwich_errors<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
    score_covariance: nalgebra::DMatrix<f64>,
) -> Result<Uncertainty> {
    let scales = score_covariance.diagonal().map(|variance| variance.sqrt().max(1e-150));
    let correlations = score_covariance.map_with_location(|i, j, x| x / scales[i] / scales[j]);
    let eigen = correlations.symmetric_eigen();
    let factor = (eigen.eigenvectors)
        .map_with_location(|i, j, x| scales[i] * x * eigen.eigenvalues[j].max(0.0).sqrt());
    with_problem(model, None, data, &|problem, p| {
        propagation::standard_errors(problem, p, Some(&factor))
    })
}

/// Fails unless `model` is a maximum of the likelihood of `data`, as a likelihood-ratio test requires.
pub(crate) fn require_maximum<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
) -> Result<()> {
    fn create_error(evidence: String) -> Error {
        let reason = format!(
            "a likelihood-ratio test needs a maximum of the likelihood, but {evidence}: pass the data that the \
             model was fitted to, with their weights, and `refit` it if it had not converged or had a prior"
        );
        Error::new(ErrorKind::InvalidParameter, reason)
    }
    with_problem(model, None, data, &|problem, p| {
        propagation::refine_maximum(problem, &p, create_error).map(drop)
    })
}

impl<M: LatentModel> Fit<M> {
    /// The [`standard_errors`](crate::FittedModel::standard_errors) of its model. After a fit with a prior
    /// they are from the curvature of the posterior at its mode.
    pub fn standard_errors(&self, data: &(impl Observations + ?Sized)) -> Result<Uncertainty> {
        compute_standard_errors(&self.model, self.prior.as_ref(), data)
    }

    /// The fit's report above the table of its [`standard_errors`](Self::standard_errors).
    pub fn summary(&self, data: &(impl Observations + ?Sized)) -> Result<String> {
        Ok(format!("{self}\n\n{}", self.standard_errors(data)?))
    }
}

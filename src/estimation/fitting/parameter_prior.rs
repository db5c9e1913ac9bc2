//! Independent priors on a model's named parameters.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{LatentModel, ModelPrior};
use crate::error::require_count;
use crate::family::{Estimable, Quantity, Standard, log_density_or_minus_infinity, observed_width};
use crate::geometry::Point;
use crate::{Error, ErrorKind, Result};

/// Independent priors on parameters, by the names in a model's table of standard errors. It applies to every
/// model, and the other parameters have flat priors.
///
/// ```
/// use goal::prelude::*;
///
/// let prior = ParameterPrior::new().with("rate", &Gamma::with(3.0, 1.0)?)?;
/// let fit = Poisson.fit_with_prior(&[4, 6], &prior, FitOptions::new())?;
/// assert_relative_eq!(fit.model.rate(), 12.0 / 3.0, epsilon = 1e-4);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct ParameterPrior {
    terms: Vec<PriorTerm>,
}

#[derive(Clone)]
struct PriorTerm {
    name: String,
    log_density: Arc<dyn Fn(f64) -> f64 + Send + Sync>,
}

impl PriorTerm {
    fn applies_to(&self, parameter: &Quantity) -> bool {
        match self.name.contains('[') {
            true => parameter.full_name() == self.name,
            false => parameter.name == self.name,
        }
    }
}

impl ParameterPrior {
    /// The flat prior.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a `distribution` on one column, for every parameter that has this `name`, such as `"mean"`, or
    /// for one alone, such as `"component[1].mean[0]"`. The fit then labels the components to suit the prior,
    /// and not in their sorted order.
    pub fn with<F: Estimable>(
        mut self,
        name: &str,
        distribution: &Point<Standard, F>,
    ) -> Result<Self> {
        require_count("columns in the prior", 1, observed_width(distribution.manifold()))?;
        let distribution = distribution.clone();
        let log_density = Arc::new(move |x| {
            log_density_or_minus_infinity(distribution.manifold(), distribution.coords(), &[x])
        });
        self.terms.push(PriorTerm { name: name.to_owned(), log_density });
        Ok(self)
    }
}

impl<M: LatentModel> ModelPrior<M> for ParameterPrior {
    fn validate(&self, model: &M) -> Result<()> {
        let parameters = model.describe(&model.coordinates());
        let is_unused = |term: &&PriorTerm| !parameters.iter().any(|each| term.applies_to(each));
        let Some(PriorTerm { name, .. }) = self.terms.iter().find(is_unused) else { return Ok(()) };
        let last_labels: BTreeMap<&str, String> =
            parameters.iter().map(|parameter| (parameter.name, parameter.full_name())).collect();
        let (names, labels): (Vec<_>, Vec<_>) = last_labels.into_iter().unzip();
        let reason = format!(
            "the prior names {name:?}, but the model's parameters are {names:?}, whose last labels are {labels:?}"
        );
        Err(Error::new(ErrorKind::InvalidParameter, reason))
    }

    fn log_density_at(&self, model: &M, p: &[f64]) -> f64 {
        // Factors have no scale until they are put in their standard form.
        let mut aligned = p.to_vec();
        model.align(p, &mut aligned);
        let parameters = model.describe(&aligned);
        let evaluate = |term: &PriorTerm| -> f64 {
            let matches = parameters.iter().filter(|parameter| term.applies_to(parameter));
            matches.map(|parameter| (term.log_density)(parameter.value)).sum()
        };
        self.terms.iter().map(evaluate).sum()
    }
}

impl fmt::Debug for ParameterPrior {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.terms.iter().map(|term| &term.name)).finish()
    }
}

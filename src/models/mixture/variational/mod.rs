//! Variational Bayes for mixtures and hidden Markov models, as an update rule for EM and its search.

mod model;
mod posterior;
mod problem;
mod search;
mod summary;

use std::borrow::Borrow;
use std::fmt;

use nalgebra::{DMatrix, Dim};

use self::model::BoundModel;
pub(crate) use self::model::StateModel;
use self::problem::VariationalProblem;
use super::{Mixture, MixturePrior};
use crate::bayes::{ColumnSummary, ConjugateFamily};
use crate::data::Observations;
use crate::error::require_positive;
use crate::family::Standard;
use crate::fitting::{DataUsage, FitOptions, Initializer, Restarts, bind_for_fit, locate_error};
use crate::geometry::Point;
use crate::optimize::{Report, Stop};
use crate::{Error, ErrorKind, Result};

/// Each pruning step compares every pair of components.
const MAX_COMPONENT_COUNT: usize = 256;

/// The result of [`Mixture::fit_variational`] or [`Hmm::fit_variational`](crate::hmm::Hmm::fit_variational).
/// `P` is the conjugate prior of one component. Printing it gives a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VariationalFit<M, P> {
    /// The pruned model, whose weights, rates, probabilities, means and precisions are their posterior means.
    pub model: M,
    /// The evidence lower bound, with every constant. It bounds the log marginal likelihood of the model that has
    /// only the kept components, so it does not depend on the number that were pruned.
    pub elbo: f64,
    /// The posterior over the parameters of `model`.
    pub posterior: MixturePosterior<P>,
    /// The caller's prior, or the default for these data.
    pub prior: MixturePrior<P>,
    /// The ELBO of the best run after each iteration, and why it stopped.
    pub report: Report,
    /// The outcomes of the restarts.
    pub restarts: Restarts,
}

/// Independent posteriors over the parameters of a mixture or a hidden Markov model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MixturePosterior<P> {
    /// The posterior of each component or state.
    pub components: Vec<P>,
    /// The Dirichlet concentrations of the weights, or of the distribution of the first state.
    pub concentrations: Vec<f64>,
    /// For a hidden Markov model, the Dirichlet concentrations of each row of transitions.
    pub transition_concentrations: Option<DMatrix<f64>>,
}

impl<M, P> VariationalFit<M, P> {
    /// The number of components or states that were kept.
    pub fn component_count(&self) -> usize {
        self.posterior.components.len()
    }
}

impl<M, P> fmt::Display for VariationalFit<M, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Restarts { started, agreed, .. } = self.restarts;
        writeln!(f, "ELBO {:.3}, components kept: {}", self.elbo, self.component_count())?;
        write!(f, "{}\n{agreed} of {started} restarts agreed", self.report)
    }
}

type MixtureFit<F> = VariationalFit<Point<Standard, Mixture<F>>, <F as ConjugateFamily>::Prior>;

impl<F: ConjugateFamily, K: Dim> Mixture<F, K> {
    /// Variational Bayes under a weak prior that is scaled to `data`. It keeps the number of components with the
    /// highest ELBO that it finds, up to the number in `self`. The model is in `f64` for data of any type.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let truth = Mixture::with([0.3, 0.7], &[Normal::with(0.0, 1.0)?, Normal::with(6.0, 2.0)?])?;
    /// let data = truth.sample(500, &mut seeded(1))?;
    ///
    /// let fit = Mixture::of(Normal, 10).fit_variational(&data)?;
    /// assert_eq!(fit.component_count(), 2);
    /// assert_eq!(fit.model.classify(&[-1.0, 7.0])?, [0, 1]);
    /// assert_relative_eq!(fit.posterior.components[1].mean()[0], 6.0, epsilon = 0.3);
    /// # Ok::<(), goal::Error>(())
    /// ```
    ///
    /// A family with no conjugate prior does not compile:
    ///
    /// ```compile_fail,E0599
    /// use goal::prelude::*;
    ///
    /// Mixture::of(VonMises, 10).fit_variational(&[0.1, 0.2]);
    /// ```
    #[doc(alias = "BayesianGaussianMixture")]
    pub fn fit_variational(&self, data: &(impl Observations + ?Sized)) -> Result<MixtureFit<F>> {
        self.fit_variational_with(data, FitOptions::new())
    }

    /// [`fit_variational`](Self::fit_variational) with other settings.
    pub fn fit_variational_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: FitOptions<'_>,
    ) -> Result<MixtureFit<F>> {
        fit_variational(&self.create_dynamic_template()?, data, None, options)
    }

    /// [`fit_variational`](Self::fit_variational) under a given `prior`.
    pub fn fit_variational_with_prior(
        &self,
        data: &(impl Observations + ?Sized),
        prior: &MixturePrior<F::Prior>,
        options: FitOptions<'_>,
    ) -> Result<MixtureFit<F>> {
        fit_variational(&self.create_dynamic_template()?, data, Some(prior), options)
    }

    fn create_dynamic_template(&self) -> Result<Point<Standard, Mixture<F>>> {
        Mixture::of(self.observable().clone(), self.k()).create_template(0)
    }
}

/// Fits a model with at most the states of `template`, under `prior` or else the default prior.
pub(crate) fn fit_variational<F: ConjugateFamily, M: StateModel<Family = F>>(
    template: &M,
    data: &(impl Observations + ?Sized),
    prior: Option<&MixturePrior<F::Prior>>,
    options: FitOptions<'_>,
) -> Result<VariationalFit<M, F::Prior>> {
    let max_count = template.count_states();
    Error::require(
        max_count <= MAX_COMPONENT_COUNT,
        "the number of components",
        max_count,
        format_args!("at most {MAX_COMPONENT_COUNT} for variational Bayes"),
    )?;
    options.check_for(template.coordinates().len())?;
    if let Some(prior) = prior {
        require_positive("`concentration`", prior.concentration)?;
        template.get_family().validate_prior(&prior.components)?;
    }
    // The starts and the default prior need the variance floor, whether or not the M step applies it.
    let binding_options = options.duplicate().variance_floor(true);
    let bound = bind_for_fit(template, data, DataUsage::ManyPasses, &binding_options)?;
    fit_bound_data(template, &bound, prior, options)
        .map_err(|error| locate_error(template, data, error))
}

/// The part of a fit that is not generic over the table type.
fn fit_bound_data<F: ConjugateFamily, M: StateModel<Family = F>>(
    template: &M,
    data: &M::Data<'_>,
    prior: Option<&MixturePrior<F::Prior>>,
    mut options: FitOptions<'_>,
) -> Result<VariationalFit<M, F::Prior>> {
    /// The default prior's variances shrink by this factor at most this often, while the ELBO rises by this much.
    const NARROWING_FACTOR: f64 = 30.0;
    const MAX_NARROWING_COUNT: usize = 4;
    const MIN_ELBO_GAIN: f64 = 5.0;
    if let Some(prior) = prior {
        return fit_under_prior(template, data, prior.clone(), false, &mut options);
    }
    let (family, has_floor) = (template.get_family(), options.method.has_variance_floor);
    let summarize = || summary::summarize_columns(family, data.borrow());
    let mut columns = options.monitor.run_task(4 * template.step_cost(data), summarize)?;
    let mut fit_columns = |columns: &[ColumnSummary]| {
        let prior =
            MixturePrior { components: family.create_default_prior(columns)?, concentration: 1.0 };
        fit_under_prior(template, data, prior, has_floor, &mut options)
    };
    let mut best = fit_columns(&columns)?;
    // The widest clusters dominate the pooled variance, and a prior at that scale would merge narrow ones.
    for _ in 0..MAX_NARROWING_COUNT {
        if best.report.stop == Stop::Cancelled
            || !summary::narrow_columns(&mut columns, NARROWING_FACTOR, data.borrow())
        {
            break;
        }
        match fit_columns(&columns) {
            Ok(fit) if fit.elbo > best.elbo + MIN_ELBO_GAIN => best = fit,
            Ok(fit) if fit.report.stop != Stop::Cancelled => break,
            Err(error) if error.kind() != ErrorKind::Cancelled => break,
            _ => best.report.stop = Stop::Cancelled,
        }
    }
    Ok(best)
}

fn fit_under_prior<F: ConjugateFamily, M: StateModel<Family = F>>(
    template: &M,
    data: &M::Data<'_>,
    prior: MixturePrior<F::Prior>,
    has_floor: bool,
    options: &mut FitOptions<'_>,
) -> Result<VariationalFit<M, F::Prior>> {
    let family = template.get_family();
    let model = BoundModel::new(template, data, &prior.components);
    let problem = VariationalProblem::new(&model, prior.concentration, has_floor);
    let (posterior, fit) = problem.solve(options)?;
    let components = (posterior.means.iter().zip(&posterior.counts))
        .map(|(mean, &count)| family.create_posterior(&prior.components, mean, count))
        .collect::<Result<Vec<_>>>()?;
    let k = components.len();
    let mut concentrations: Vec<f64> =
        posterior.get_label_counts().iter().map(|count| count + prior.concentration).collect();
    let transitions = concentrations.split_off(k);
    let transition_concentrations =
        M::IS_SERIES.then(|| DMatrix::from_row_slice(k, k, &transitions));
    let coordinates = posterior.compute_mean_model(prior.concentration);
    Ok(VariationalFit {
        model: template.resize(k, data).with_coordinates(&coordinates)?,
        elbo: fit.log_likelihood,
        posterior: MixturePosterior { components, concentrations, transition_concentrations },
        prior,
        report: fit.report,
        restarts: fit.restarts,
    })
}

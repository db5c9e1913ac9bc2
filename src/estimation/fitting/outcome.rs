//! The result of a fit.

use std::fmt;

use super::{LatentModel, SearchProblem, SharedPrior};
use crate::data::quote_list;
use crate::error::in_range;
use crate::family::{FlooredVariance, Narrow};
use crate::numeric::Real;
use crate::optimize::{Report, Stop};
use crate::{Error, ErrorKind, Result};

/// A fitted model with its diagnostics. Printing it gives a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit<M> {
    /// The model of greatest likelihood that was found.
    pub model: M,
    /// Its log-likelihood: the total over the rows, with every constant.
    pub log_likelihood: f64,
    /// The Monte Carlo standard error of `log_likelihood`, if that is estimated by importance sampling. The report's
    /// trace then has the lower bound that the fit maximized.
    pub log_likelihood_error: Option<f64>,
    /// The log-density of the prior at the model, if the fit had one. The report's trace includes
    /// it, and `log_likelihood` does not.
    pub log_prior: Option<f64>,
    /// The number of rows that are not wholly missing, or the sum of their weights.
    pub observations: f64,
    /// The sample size in the criteria: `observations`, or Kish's effective size if some weight is not whole.
    pub effective_observations: f64,
    /// The log-likelihoods of the best restart on the whole data, and why it stopped.
    pub report: Report,
    /// The outcomes of the restarts.
    pub restarts: Restarts,
    /// The model's spurious components: far narrower than the others, with few rows. The model is chosen
    /// only if it is the best even without their likelihood gain. Their variances are unreliable.
    pub narrow: Vec<Narrow>,
    /// A factor analysis's Heywood cases: the columns whose best noise variance is zero. The model
    /// leaves each 1e-7 of its variance, or 1e-5 in `f32`.
    #[doc(alias = "heywood")]
    pub noiseless_columns: Vec<usize>,
    /// The variances that are held at the floor, which is the resolution of their column. Their
    /// unconstrained estimates are smaller, so the log-likelihood depends on that floor.
    pub floored_variances: Vec<FlooredVariance>,
    /// The columns of a regression's design that were dropped, because they are linear combinations of others.
    pub aliased: Vec<String>,
    /// The coefficients of a regression that have no finite estimate, because the inputs separate the outcomes.
    /// Their values are arbitrarily large, and they have no standard errors.
    pub separated: Vec<String>,
    pub(crate) prior: Option<SharedPrior<M>>,
    pub(crate) parameter_count: usize,
    /// The fraction of the observed values that the likelihood scores.
    pub(crate) scored_fraction: f64,
    /// The mean of `-ln` of each row's largest posterior probability, for a mixture fitted in memory.
    pub(crate) classification_loss: Option<f64>,
}

/// The outcomes of the restarts. Those not counted here ended at lower optima.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Restarts {
    /// The number of restarts.
    pub started: usize,
    /// How many led to the result. If few did, a better optimum may exist: try more restarts, or
    /// another seed.
    pub agreed: usize,
    /// How many were stopped early because their objective was far below the best.
    pub pruned_count: usize,
    /// How often the best of them was improved by a move: splitting one component and merging two
    /// others, or taking a noise variance to zero.
    pub moves: usize,
    /// For each that collapsed: which component, onto which row, and how.
    pub collapsed: Vec<Error>,
    /// The log-likelihood of a higher optimum than the result, which was rejected because it
    /// is higher only through a [narrow](Fit::narrow) component.
    pub spurious_log_likelihood: Option<f64>,
    /// Whether another start could have ended at another optimum.
    pub(super) is_multimodal: bool,
}

impl Fit<Vec<f64>> {
    /// The fit of a single run that ended at `p`. The last entry of the report's trace is its objective.
    pub(super) fn at<T: Real>(
        problem: &dyn SearchProblem<T>,
        p: Vec<f64>,
        report: Report,
    ) -> Result<Self> {
        let objective =
            in_range("the log-likelihood", report.trace.last().copied().unwrap_or(f64::NAN))?;
        let floored_variances = problem.apply_floor(&mut p.clone());
        let mut noiseless_columns =
            problem.strategy().map_or(Vec::new(), |strategy| strategy.find_heywood_columns(&p));
        noiseless_columns
            .retain(|&column| floored_variances.iter().all(|floored| floored.column != column));
        Ok(Self {
            noiseless_columns,
            floored_variances,
            effective_observations: problem.data().compute_effective_size()?,
            ..Self::from_single_start(p, objective, problem.data().total_weight(), report)
        })
    }

    /// The same fit, with `model` in place of its coordinates, and no prior.
    pub(crate) fn of<M>(self, model: M, parameter_count: usize) -> Fit<M> {
        let Self {
            log_likelihood,
            log_prior,
            observations,
            effective_observations,
            scored_fraction,
            classification_loss,
            ..
        } = self;
        let Self { report, restarts, narrow, noiseless_columns, floored_variances, .. } = self;
        Fit {
            model,
            log_likelihood,
            log_prior,
            observations,
            effective_observations,
            scored_fraction,
            classification_loss,
            report,
            restarts,
            narrow,
            noiseless_columns,
            floored_variances,
            log_likelihood_error: self.log_likelihood_error,
            aliased: self.aliased,
            separated: self.separated,
            prior: None,
            parameter_count,
        }
    }

    /// The same fit, as a model with the structure of `template`, under `prior`.
    pub(crate) fn with_model<M: LatentModel>(
        self,
        template: &M,
        prior: Option<SharedPrior<M>>,
    ) -> Result<Fit<M>> {
        let model = template.with_coordinates(&self.model)?;
        let parameter_count = self.parameter_count;
        Ok(Fit { prior, ..self.of(model, parameter_count) })
    }
}

impl<M> Fit<M> {
    /// The fit of a single start, with no prior, diagnostics or parameter count.
    pub(crate) fn from_single_start(
        model: M,
        log_likelihood: f64,
        observations: f64,
        report: Report,
    ) -> Self {
        let restarts = Restarts {
            started: 1,
            agreed: 1,
            pruned_count: 0,
            moves: 0,
            collapsed: Vec::new(),
            spurious_log_likelihood: None,
            is_multimodal: false,
        };
        let (narrow, noiseless_columns) = (Vec::new(), Vec::new());
        Self {
            model,
            log_likelihood,
            log_likelihood_error: None,
            log_prior: None,
            observations,
            effective_observations: observations,
            scored_fraction: 1.0,
            classification_loss: None,
            report,
            restarts,
            narrow,
            noiseless_columns,
            floored_variances: Vec::new(),
            aliased: Vec::new(),
            separated: Vec::new(),
            prior: None,
            parameter_count: 0,
        }
    }

    /// The number of parameters that data can identify. Rotations of factors are not among them, nor
    /// is the first state of a single sequence.
    pub fn parameters(&self) -> usize {
        self.parameter_count
    }

    /// Rescales the totals for row weights that are multiplied by `unit`.
    pub(crate) fn scale_weights(mut self, unit: f64) -> Self {
        let totals = [&mut self.log_likelihood, &mut self.observations].into_iter();
        totals
            .chain(&mut self.log_prior)
            .chain(&mut self.report.trace)
            .for_each(|total| *total *= unit);
        self
    }

    /// The log-likelihood in the criteria: its mean over the scored values, times the effective sample size.
    /// Differences between models then depend neither on the scale of the weights nor on the data's units.
    pub(crate) fn comparable_log_likelihood(&self) -> f64 {
        self.log_likelihood
            * (self.effective_observations / self.observations / self.scored_fraction)
    }

    /// Akaike's information criterion, `2 parameters - 2 log_likelihood`. Lower is better.
    ///
    /// With relative weights or a diffuse start, the log-likelihood is first scaled to
    /// [`effective_observations`](Self::effective_observations) rows.
    pub fn aic(&self) -> f64 {
        2.0 * (self.parameters() as f64 - self.comparable_log_likelihood())
    }

    /// The Bayesian information criterion, `parameters log(effective_observations) - 2 log_likelihood`,
    /// with the log-likelihood of [`aic`](Self::aic). Lower is better.
    pub fn bic(&self) -> f64 {
        bic(self.comparable_log_likelihood(), self.parameters(), self.effective_observations)
    }

    /// The integrated completed likelihood of a mixture: [`bic`](Self::bic) minus twice the sum over the rows of
    /// the logarithm of the largest posterior probability of a component. Lower is better, so it is minus
    /// the value of mclust's `icl`. It penalizes components that overlap.
    ///
    /// It fails with `Unsupported` for a model that is not a mixture, and for a fit to chunks.
    pub fn icl(&self) -> Result<f64> {
        let loss = self.classification_loss.ok_or_else(create_no_icl_error)?;
        Ok(self.bic() + 2.0 * self.effective_observations * loss)
    }

    /// The log-likelihood in the criteria that the [`narrow`](Self::narrow) components gain by being narrow.
    pub(crate) fn compute_spurious_gain(&self) -> f64 {
        self.narrow.iter().map(|narrow| narrow.log_likelihood_gain).sum::<f64>()
            * self.effective_observations
    }
}

pub(crate) fn create_no_icl_error() -> Error {
    let reason = "ICL is defined only for a mixture, with one latent class for each independent row, \
                  on data in memory: use BIC";
    Error::new(ErrorKind::Unsupported, reason)
}

pub(crate) fn bic(log_likelihood: f64, parameters: usize, observations: f64) -> f64 {
    parameters as f64 * observations.ln() - 2.0 * log_likelihood
}

impl<M> fmt::Display for Fit<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Restarts {
            started,
            agreed,
            pruned_count,
            moves,
            collapsed,
            spurious_log_likelihood,
            ..
        } = &self.restarts;
        write!(f, "log-likelihood {:.3}", self.log_likelihood)?;
        if let Some(error) = self.log_likelihood_error {
            write!(f, " ± {error:.3}")?;
        }
        if self.report.stop != Stop::EarlyStopped {
            write!(f, ", AIC {:.3}, BIC {:.3}", self.aic(), self.bic())?;
        }
        let qualifier =
            if self.effective_observations == self.observations { "" } else { " effective" };
        writeln!(
            f,
            " ({} parameters, {}{qualifier} observations)",
            self.parameters(),
            self.effective_observations as f32
        )?;
        write!(f, "{}", self.report)?;
        if *started > 1 {
            write!(
                f,
                "\n{agreed} of {started} restarts agreed; {} collapsed, {pruned_count} were pruned",
                collapsed.len()
            )?;
        } else if self.restarts.is_multimodal {
            write!(
                f,
                "\nonly 1 start was run, so there may be better optima; `restarts` sets the number of starts"
            )?;
        }
        if *moves > 0 {
            write!(f, "\n{moves} moves improved on the best restart")?;
        }
        if let Some(higher_log_likelihood) = spurious_log_likelihood {
            write!(
                f,
                "\na higher optimum, at {higher_log_likelihood:.3}, was passed over because it has a spurious component"
            )?;
        }
        let mut floored = self.floored_variances.clone();
        floored.sort_unstable();
        for group in floored.chunk_by(|a, b| a.component == b.component) {
            let columns: Vec<usize> = group.iter().map(|variance| variance.column).collect();
            let owner =
                group[0].component.map_or(String::new(), |index| format!(" of component {index}"));
            write!(
                f,
                "\nthe variance{owner} is at its floor in columns {columns:?}, counting from 0"
            )?;
        }
        if !self.aliased.is_empty() {
            let names = quote_list(&self.aliased);
            write!(f, "\ndropped, as linear combinations of other columns: {names}")?;
        }
        if !self.separated.is_empty() {
            let names = quote_list(&self.separated);
            write!(
                f,
                "\nthere is no finite estimate of {names}: the inputs separate the outcomes, or an event never occurs"
            )?;
        }
        if let Some(log_prior) = self.log_prior {
            write!(f, "\nthe prior's log-density is {log_prior:.3}")?;
        }
        if !self.noiseless_columns.is_empty() {
            write!(
                f,
                "\nthe best noise variance is zero in columns {:?}, counting from 0",
                self.noiseless_columns
            )?;
        }
        self.narrow.iter().try_for_each(|Narrow { component, rows, .. }| {
            write!(
                f,
                "\ncomponent {component} is narrow, and rests on {} distinct rows",
                rows.len()
            )
        })
    }
}

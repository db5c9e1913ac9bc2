//! Variational Bayes for a hidden Markov model, which shares the update and the search of a mixture.

use super::{HiddenMarkov, Hmm};
use crate::bayes::ConjugateFamily;
use crate::data::Observations;
use crate::family::Estimable;
use crate::filtering::SequenceDataset;
use crate::fitting::{EStepResult, FitOptions, Initializer, LatentModel};
use crate::mixture::{MixturePrior, StateModel, VariationalFit, fit_variational};
use crate::numeric::special::normalize_logs;
use crate::{Error, ErrorKind, Result};

type HmmFit<F> = VariationalFit<HiddenMarkov<F>, <F as ConjugateFamily>::Prior>;

impl<F: ConjugateFamily> Hmm<F> {
    /// Variational Bayes under a weak prior that is scaled to `data`. It keeps the number of states with the
    /// highest ELBO that it finds, up to the number in `self`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let rates = [Poisson::with(2.0)?, Poisson::with(15.0)?];
    /// let truth = Hmm::with([1.0, 0.0], &matrix![0.95, 0.05; 0.1, 0.9], &rates)?;
    /// let counts = truth.sample(1000, &mut seeded(1))?;
    ///
    /// let fit = Hmm::of(Poisson, 6).fit_variational(&counts)?;
    /// assert_eq!(fit.component_count(), 2);
    /// assert_relative_eq!(fit.model.transition(), truth.transition(), epsilon = 0.06);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn fit_variational(&self, data: &(impl Observations + ?Sized)) -> Result<HmmFit<F>> {
        self.fit_variational_with(data, FitOptions::new())
    }

    /// [`fit_variational`](Self::fit_variational) with other settings.
    pub fn fit_variational_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: FitOptions<'_>,
    ) -> Result<HmmFit<F>> {
        fit_variational(&self.create_variational_template()?, data, None, options)
    }

    /// [`fit_variational`](Self::fit_variational) under a given `prior`, whose concentration applies to the
    /// distribution of the first state and to each row of transitions.
    pub fn fit_variational_with_prior(
        &self,
        data: &(impl Observations + ?Sized),
        prior: &MixturePrior<F::Prior>,
        options: FitOptions<'_>,
    ) -> Result<HmmFit<F>> {
        fit_variational(&self.create_variational_template()?, data, Some(prior), options)
    }

    fn create_variational_template(&self) -> Result<HiddenMarkov<F>> {
        if self.is_stationary {
            let reason = "a chain with a stationary start has no conjugate prior: \
                          omit `stationary` for variational Bayes";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        self.create_template::<f64>(0)
    }
}

impl<F: Estimable> StateModel for HiddenMarkov<F> {
    type Family = F;

    fn get_family(&self) -> &F {
        &self.emission.family
    }

    fn count_states(&self) -> usize {
        self.dynamics.states()
    }

    fn resize(&self, state_count: usize, series: &SequenceDataset<'_>) -> Self {
        let mut model = Self::create_template(self.emission.family.clone(), state_count, false);
        model.constraints.fit.data_size = series.data.get_size();
        model
    }

    /// The passes accept transitions whose rows sum to less than 1. The initial distribution must be normalized,
    /// because each padding step restarts from it.
    fn run_unnormalized_e_step(
        &self,
        series: &SequenceDataset<'_>,
        p: &[f64],
        log_offsets: &[f64],
    ) -> Result<EStepResult> {
        let mut p = p.to_vec();
        let (k, length) = (self.count_states(), p.len());
        let log_initial_total = normalize_logs(&mut p[length - k * (k + 1)..][..k]);
        let mut model = self.with_coordinates(&p)?;
        model.emission.log_offsets = log_offsets.to_vec();
        let mut result = model.run_e_step(series, &p)?;
        result.mean_log_likelihood +=
            log_initial_total * series.sequences() as f64 / series.data.total_weight();
        Ok(result)
    }
}

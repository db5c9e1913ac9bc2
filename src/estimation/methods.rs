//! The fitting methods common to all models, as blanket implementations.

use crate::Result;
use crate::data::Observations;
use crate::fitting::{
    Fit, FitOptions, FitSettings, Initializer, LatentModel, ModelPrior, Origin, SharedPrior,
    Starts, fit_from_scratch, fit_in_memory, run_em_steps,
};
use crate::selection::{compute_bic, compute_icl, score};
use crate::shards::{Chunk, OnlineEm, Shards, Statistics, fit_in_chunks, fit_stream};
use crate::uncertainty::{Uncertainty, compute_standard_errors};

/// The model that the class `I` gives on tables of type `D`. Data of type `f32` give an `f32`
/// distribution, and any other type an `f64` one.
type ModelOf<I, D> = <I as Initializer>::Model<<D as Observations>::Real>;

/// Fits from scratch, for every [`Initializer`]: a family such as `Poisson` or `Mixture::of(Normal, 2)`,
/// an [`Hmm`](crate::hmm::Hmm), a [`LinearSystem`](crate::linear::LinearSystem), or a class of your own.
pub trait Fittable: Initializer + Sized {
    /// The model of greatest likelihood on `data`, which has one observation or step in each row.
    ///
    /// A plain family is fitted in closed form. A model with latent variables is fitted by EM from
    /// several starts, with a floor on its variances, and the best optimum is returned.
    fn fit<D: Observations + ?Sized>(&self, data: &D) -> Result<Fit<ModelOf<Self, D>>> {
        self.fit_with(data, FitOptions::new())
    }

    /// [`fit`](Self::fit) with other settings.
    fn fit_with<D: Observations + ?Sized>(
        &self,
        data: &D,
        options: FitOptions<'_>,
    ) -> Result<Fit<ModelOf<Self, D>>> {
        fit_from_scratch(self, data, None, options.into())
    }

    /// The mode of the posterior under a `prior`, which keeps small samples off the boundary.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let fit = Bernoulli.fit_with_prior(&[true; 3], &Beta::with(2.0, 2.0)?, FitOptions::new())?;
    /// assert_relative_eq!(fit.model.probability(), 0.8, epsilon = 1e-12);
    /// assert_relative_eq!(fit.log_likelihood, 3.0 * 0.8_f64.ln(), epsilon = 1e-12);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "MAP")]
    fn fit_with_prior<D: Observations + ?Sized, Kind>(
        &self,
        data: &D,
        prior: &impl ModelPrior<ModelOf<Self, D>, Kind>,
        options: FitOptions<'_>,
    ) -> Result<Fit<ModelOf<Self, D>>> {
        let prior = Some(SharedPrior::new(prior));
        fit_from_scratch(self, data, None, FitSettings { prior, options })
    }

    /// [`fit`](Self::fit) for more rows than memory holds.
    ///
    /// `chunks` is a closure that starts an iterator over them, once for each pass. The search for the
    /// optimum runs on an even sample of about a million values, and EM then finishes on all the rows.
    /// Each chunk of a series holds whole sequences.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let truth = Mixture::with([0.3, 0.7], &[Normal::with(0.0, 1.0)?, Normal::with(5.0, 1.0)?])?;
    /// // Each chunk could as well be read from a file.
    /// let chunks = || (0..10).map(|chunk| truth.sample(1000, &mut seeded(chunk)));
    ///
    /// let fit = Mixture::of(Normal, 2).fit_chunks(chunks, FitOptions::new())?;
    /// assert_relative_eq!(fit.model.weights()[0], 0.3, epsilon = 0.02);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "out_of_core")]
    fn fit_chunks<S: Shards>(
        &self,
        chunks: S,
        options: FitOptions<'_>,
    ) -> Result<Fit<ModelOf<Self, S::Table>>> {
        fit_chunks_from_scratch(self, chunks, options.into())
    }

    /// [`fit_with_prior`](Self::fit_with_prior) for data in chunks.
    fn fit_chunks_with_prior<S: Shards, Kind>(
        &self,
        chunks: S,
        prior: &impl ModelPrior<ModelOf<Self, S::Table>, Kind>,
        options: FitOptions<'_>,
    ) -> Result<Fit<ModelOf<Self, S::Table>>> {
        let prior = Some(SharedPrior::new(prior));
        fit_chunks_from_scratch(self, chunks, FitSettings { prior, options })
    }

    /// A model from one pass over a stream, by [online EM](OnlineEm) from a fit to its first rows.
    ///
    /// A sample of the whole stream is kept as well. If a fit to that is clearly better on it, as
    /// when the stream was sorted, then that fit is the result.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let truth = Mixture::with([0.3, 0.7], &[Normal::with(0.0, 1.0)?, Normal::with(5.0, 1.0)?])?;
    /// let mut rng = seeded(0);
    /// let stream = (0..100).map(|_| truth.sample(5000, &mut rng));
    ///
    /// let model = Mixture::of(Normal, 2).fit_stream(stream, FitOptions::new())?;
    /// assert_relative_eq!(model.weights()[0], 0.3, epsilon = 0.005);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn fit_stream<C: Chunk>(
        &self,
        stream: impl IntoIterator<Item = C>,
        options: FitOptions<'_>,
    ) -> Result<ModelOf<Self, C::Table>> {
        fit_stream(self, stream, &options)
    }
}

impl<I: Initializer> Fittable for I {}

fn fit_chunks_from_scratch<I: Initializer, S: Shards>(
    initializer: &I,
    mut chunks: S,
    settings: FitSettings<'_, ModelOf<I, S::Table>>,
) -> Result<Fit<ModelOf<I, S::Table>>> {
    let input_count = if I::MAY_HAVE_INPUTS { chunks.count_inputs()? } else { 0 };
    let sample = if I::TEMPLATE_NEEDS_DATA {
        chunks.sample_for_template(initializer.get_group_column())?
    } else {
        None
    };
    let template = match sample {
        Some(sample) => initializer.create_template_for(&sample)?,
        None => initializer.create_template(input_count)?,
    };
    fit_in_chunks(&template, Some(&Starts::new(initializer)), chunks, settings)
}

/// The methods of every [`LatentModel`]: a distribution, a mixture, a factor model, a hidden Markov
/// model, a linear system, or a model of your own.
pub trait FittedModel: LatentModel {
    /// Fits by EM from this model alone. Components and states keep their order, and probabilities of zero
    /// stay zero. A series model keeps what it is [`holding`](crate::filtering::StateSpace::holding).
    fn refit(&self, data: &(impl Observations + ?Sized)) -> Result<Fit<Self>> {
        self.refit_with(data, FitOptions::new())
    }

    /// [`refit`](Self::refit) with other settings.
    fn refit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: FitOptions<'_>,
    ) -> Result<Fit<Self>> {
        fit_in_memory(self, Origin::Given, data, options.into())
    }

    /// [`refit`](Self::refit) for the mode of the posterior under `prior`.
    fn refit_with_prior<Kind>(
        &self,
        data: &(impl Observations + ?Sized),
        prior: &impl ModelPrior<Self, Kind>,
        options: FitOptions<'_>,
    ) -> Result<Fit<Self>> {
        let prior = Some(SharedPrior::new(prior));
        fit_in_memory(self, Origin::Given, data, FitSettings { prior, options })
    }

    /// [`refit`](Self::refit) for data in chunks, with the same steps and the same result.
    ///
    /// `chunks` is a closure that starts an iterator over them, once for each pass. A chunk is any
    /// table, or a `Result` of one. A few are in memory at a time.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let start = Mixture::with([0.5, 0.5], &[Poisson::with(1.0)?, Poisson::with(9.0)?])?;
    /// let counts = [0, 2, 1, 3, 12, 15, 1, 17, 2, 14];
    /// let fit = start.refit_chunks(|| counts.chunks(4), FitOptions::new())?;
    /// assert_relative_eq!(fit.model, start.refit(&counts)?.model, epsilon = 1e-9);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn refit_chunks(&self, chunks: impl Shards, options: FitOptions<'_>) -> Result<Fit<Self>> {
        fit_in_chunks(self, None, chunks, options.into())
    }

    /// [`refit_with_prior`](Self::refit_with_prior) for data in chunks.
    fn refit_chunks_with_prior<Kind>(
        &self,
        chunks: impl Shards,
        prior: &impl ModelPrior<Self, Kind>,
        options: FitOptions<'_>,
    ) -> Result<Fit<Self>> {
        let prior = Some(SharedPrior::new(prior));
        fit_in_chunks(self, None, chunks, FitSettings { prior, options })
    }

    /// One plain step of expectation-maximization, which never lowers the likelihood.
    ///
    /// A component or state that no row belongs to keeps its parameters. One that collapses is an error.
    #[doc(alias = "baum_welch")]
    fn em_step(&self, data: &(impl Observations + ?Sized)) -> Result<Self> {
        self.em_steps(data, 1)
    }

    /// Applies [`em_step`](Self::em_step) `count` times. The data are checked only once.
    fn em_steps(&self, data: &(impl Observations + ?Sized), count: usize) -> Result<Self> {
        run_em_steps(self, data, count)
    }

    /// The expected sufficient statistics of one shard under this model.
    fn statistics(&self, shard: &(impl Observations + ?Sized)) -> Result<Statistics<Self>> {
        Statistics::new(self, shard)
    }

    /// Starts online EM on a stream, from this model.
    fn online_em(&self) -> OnlineEm<Self> {
        OnlineEm::new(self, true)
    }

    /// The standard error and the 95% interval of each parameter, from the curvature of the
    /// likelihood. `data` must be those that the model was fitted to. After a fit with a prior, call
    /// [`Fit::standard_errors`].
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let counts = [3, 5, 2, 6];
    /// let errors = Poisson.fit(&counts)?.model.standard_errors(&counts)?;
    /// println!("{errors}");
    /// let rate = errors.get("rate")?;
    /// assert_relative_eq!(rate.standard_error.unwrap(), (4.0_f64 / 4.0).sqrt(), epsilon = 1e-6);
    /// assert!(rate.interval.is_some_and(|[low, high]| 0.0 < low && high > 6.0));
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "bse", alias = "conf_int")]
    fn standard_errors(&self, data: &(impl Observations + ?Sized)) -> Result<Uncertainty> {
        compute_standard_errors(self, None, data)
    }

    /// The log-likelihood per observation, which can be compared between data sets of any size.
    #[doc(alias = "score")]
    fn mean_log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        score(self, data)?.get_mean()
    }

    /// This model's Bayesian information criterion on `data`, as [`Fit::bic`] gives it for a fit.
    fn bic(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        compute_bic(self, data)
    }

    /// This mixture's integrated completed likelihood on `data`, as [`Fit::icl`] gives it for a fit.
    fn icl(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        compute_icl(self, data)
    }
}

impl<M: LatentModel> FittedModel for M {}

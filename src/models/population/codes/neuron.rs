//! The families that one neuron's count can come from.

use crate::data::Observations;
use crate::distributions::{Bernoulli, Binomial, ConwayMaxwellPoisson, Poisson};
use crate::family::{Estimable, ExponentialFamily, Generative};
use crate::population::Responses;
use crate::population::trials::Trials;
use crate::{Error, ErrorKind, Result};

/// `ψ`, the mean of the statistic, and its covariance `[xx, xy, yy]`.
pub type Cumulants = (f64, [f64; 2], [f64; 3]);

/// A family of counts whose first statistic is the count. Its natural parameter depends on the stimulus.
/// A second natural parameter, such as a dispersion, is constant for each neuron.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model of a neuron",
    note = "use `Poisson`, `Bernoulli`, `Binomial` or `ConwayMaxwellPoisson`"
)]
pub trait Neuron: Estimable + Generative + Copy {
    /// Whether `ψ = e^θ`, so that a longer window only scales the rate.
    const IS_POISSON: bool = false;

    /// The cumulants at `theta`. A family with one natural parameter ignores `theta[1]`.
    #[doc(hidden)]
    fn cumulants(&self, theta: [f64; 2]) -> Cumulants {
        let (mut mean, mut variance) = ([0.0], [0.0]);
        self.forward(&theta[..1], &mut mean);
        self.fisher_mul(&theta[..1], &[1.0], &mut variance);
        (self.log_partition(&theta[..1]), [mean[0], 0.0], [variance[0], 0.0, 0.0])
    }
}

impl Neuron for Poisson {
    const IS_POISSON: bool = true;
}

impl Neuron for Bernoulli {}

impl Neuron for Binomial {}

impl Neuron for ConwayMaxwellPoisson {
    fn cumulants(&self, theta: [f64; 2]) -> Cumulants {
        Self::compute_cumulants(theta)
    }
}

/// Returns an error if `counts` has an exposure and `is_allowed` is false.
pub(super) fn reject_exposure(counts: &(impl Responses + ?Sized), is_allowed: bool) -> Result<()> {
    let error = || Error::new(ErrorKind::Unsupported, "only Poisson neurons take an exposure");
    (is_allowed || counts.exposure().is_none()).then_some(()).ok_or_else(error)
}

/// Validates and copies trials whose counts are from the family `neuron`. `neurons` is the expected
/// number of columns, if it is known.
pub(in crate::models::population) fn read_trials<N: Neuron>(
    (family, neuron, neurons): (&impl ExponentialFamily, N, Option<usize>),
    stimuli: &(impl Observations + ?Sized),
    counts: &(impl Responses + ?Sized),
) -> Result<Trials> {
    neuron.validate()?;
    reject_exposure(counts, N::IS_POISSON)?;
    Trials::read(family, stimuli, counts, (neurons, neuron.support(0)))
}

/// For each trial, the terms of its log-probability that do not depend on the parameters.
pub(in crate::models::population) fn compute_log_base_measures(
    neuron: impl Neuron,
    trials: &Trials,
) -> Vec<f64> {
    let mut x = crate::simd::Block::default();
    let (mut scorer, mut scratch) = (neuron.base_measure_scorer::<f64>(), Vec::new());
    let mut log_measures = Vec::with_capacity(trials.len());
    for count_block in trials.counts.as_slice().chunks(256 * trials.neurons()) {
        let row_count = count_block.len() / trials.neurons();
        x.reshape(row_count, trials.neurons());
        crate::data::RowMajor::new(count_block, trials.neurons()).read_rows(
            0,
            &mut x,
            &mut scratch,
        );
        let mut out = vec![0.0; x.padded_rows()];
        (0..trials.neurons()).for_each(|column| scorer(&x, column, &mut out));
        log_measures.extend(&out[..row_count]);
    }
    for (row, log_measure) in
        log_measures.iter_mut().enumerate().filter(|(row, _)| trials.durations[*row] != 1.0)
    {
        *log_measure += trials.response(row).iter().sum::<f64>() * trials.durations[row].ln();
    }
    log_measures
}

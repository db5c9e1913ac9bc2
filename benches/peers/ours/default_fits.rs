//! The timed calls of the `default-*` workloads, which use none of the true parameters.

use goal::prelude::*;

use crate::case::{Case, Result};

/// Reads `x` as `sequences` sequences of `t` rows each.
pub fn read_series(case: &Case) -> Result<Series> {
    let (values, sequence_count, t) = (case.array("x")?, case.size("sequences")?, case.size("t")?);
    let rows = RowMajor::new(&values, values.len() / (sequence_count * t));
    Ok(Series::new(&rows)?.split(&vec![t; sequence_count])?)
}

/// Returns the duration in seconds and the log-likelihood of the default fit of `model`.
pub fn time_model(case: &Case, model: &str) -> Result<(f64, f64)> {
    if case.size("sequences").is_ok() {
        time_series_model(case, model)
    } else {
        time_mixture(case, model)
    }
}

/// Returns the duration in seconds and the log-likelihood.
pub fn time_fit<M>(case: &Case, fit: impl Fn() -> goal::Result<Fit<M>>) -> Result<(f64, f64)> {
    let (seconds, fit) = case.time(fit)?;
    Ok((seconds, fit?.log_likelihood))
}

fn time_mixture(case: &Case, model: &str) -> Result<(f64, f64)> {
    let (values, d, k) = (case.array("x")?, case.size("d")?, case.size("k")?);
    let data = RowMajor::new(&values, d);
    let fit_full = |count: usize| Mixture::of(MultivariateNormal::new(d), count).fit(&data);
    match model {
        "full" => time_fit(case, || fit_full(k)),
        "diag" => time_fit(case, || Mixture::of(MultivariateNormal::diagonal(d), k).fit(&data)),
        "tied" => time_fit(case, || TiedMixture::of(MultivariateNormal::new(d), k).fit(&data)),
        "select" => {
            let max_components = case.hyper("max_components")? as usize;
            time_fit(case, || Ok(select(1..=max_components, fit_full)?.fit))
        }
        "factor-mixture" => {
            let q = case.size("q")?;
            time_fit(case, || Mixture::of(FactorAnalysis::of(d, q), k).fit(&data))
        }
        "hierarchical" => {
            let q = case.size("q")?;
            time_fit(case, || HierarchicalMixture::of(ProbabilisticPca::of(d, q), k).fit(&data))
        }
        "bernoulli" => time_fit(case, || Mixture::of(Replicated::new(Bernoulli, d), k).fit(&data)),
        "multinomial" => {
            let trial_count = case.hyper("trials")? as u64;
            time_fit(case, || Mixture::of(Multinomial::new(trial_count, d), k).fit(&data))
        }
        _ => Err(format!("the crate has no default-{model} workload").into()),
    }
}

fn time_series_model(case: &Case, model: &str) -> Result<(f64, f64)> {
    let data = read_series(case)?;
    match model {
        "hmm" => {
            let (d, k) = (case.size("d")?, case.size("k")?);
            time_fit(case, || Hmm::of(MultivariateNormal::diagonal(d), k).fit(&data))
        }
        "categorical-hmm" => {
            let (symbol_count, k) = (case.size("symbols")?, case.size("k")?);
            time_fit(case, || Hmm::of(Categorical::new(symbol_count), k).fit(&data))
        }
        "gmm-hmm" => {
            let (d, m, k) = (case.size("d")?, case.size("m")?, case.size("k")?);
            time_fit(case, || {
                Hmm::of(Mixture::of(MultivariateNormal::diagonal(d), m), k).fit(&data)
            })
        }
        "linear" => {
            let (d, q) = (case.size("d")?, case.size("q")?);
            time_fit(case, || LinearSystem::of(d, q).diagonal().fit(&data))
        }
        _ => Err(format!("the crate has no default-{model} workload").into()),
    }
}

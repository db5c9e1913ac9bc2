//! Default fits of regressions, alone and as the states of a chain.

use goal::prelude::*;

use crate::case::{Case, Result};
use crate::default_fits::time_fit;

/// Returns the duration in seconds and the log-likelihood.
pub fn fit(case: &Case) -> Result<(f64, f64)> {
    let values = case.array("table")?;
    let table = RowMajor::new(&values, case.size("d")? + 1);
    let family = match (case.hyper("poisson"), case.hyper("bernoulli")) {
        (Ok(1.0), _) => ResponseFamily::Poisson,
        (_, Ok(0.0)) => ResponseFamily::Normal,
        _ => ResponseFamily::Bernoulli,
    };
    let glm = Glm::of(family, "x0 ~ .");
    let class = match case.workload() {
        "glm" => return time_fit(case, || glm.fit(&table)),
        "glm-hmm" => GlmHmm::of(glm, case.size("k")?),
        _ => GlmHmm::of(glm.with_shared_dispersion(), case.size("k")?).stationary(),
    };
    time_fit(case, || class.fit_with(&table, FitOptions::new().initial_prior(false)))
}

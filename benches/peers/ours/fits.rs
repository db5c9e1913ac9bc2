//! Default fits, restarts and all.

use goal::prelude::*;

use crate::case::{Case, Result};

pub fn default(case: &Case, model: &str) -> Result<(f64, f64)> {
    let (values, d) = (case.array("x")?, case.size("d").unwrap_or(1));
    let (data, k) = (RowMajor::new(&values, d), case.size("k").or(case.size("q")).unwrap_or(1));
    let (seconds, log_likelihood) = case.time(|| match model {
        "mixture" => {
            Mixture::of(MultivariateNormal::new(d), k).fit(&data).map(|fit| fit.log_likelihood)
        }
        "factor" => FactorAnalysis::of(d, k).fit(&data).map(|fit| fit.log_likelihood),
        "hmm" => {
            // The peer's optimum has a free first state.
            let options = FitOptions::new().initial_prior(false);
            Hmm::of(MultivariateNormal::diagonal(d), k)
                .fit_with(&data, options)
                .map(|fit| fit.log_likelihood)
        }
        _ => LocalLevel.fit(&data).map(|fit| fit.log_likelihood),
    })?;
    Ok((seconds, log_likelihood?))
}

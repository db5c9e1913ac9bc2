//! Default fits of seasonal ARIMA and structural models, and of a Poisson linear dynamical system.

use goal::prelude::*;
use serde_json::{Value, json};

use crate::case::{Case, Result};
use crate::default_fits::time_fit;

const PERIOD: usize = 12;

/// Returns the duration in seconds and the log-likelihood.
pub fn fit(case: &Case, model: &str) -> Result<(f64, f64)> {
    let y = case.array("y")?;
    if model == "structural" {
        return time_fit(case, || Structural::new().slope().seasonal(PERIOD).fit(&y));
    }
    let class = Arima::new(case.hyper("p")? as usize, 1, 1).seasonal(0, 1, 1, PERIOD);
    time_fit(case, || class.fit(&y))
}

/// The whole report. Its reference is the generating model's log-likelihood, and `smoother_passes` is the fit's duration
/// over that of the Kalman smoother with the same matrices.
pub fn fit_poisson_system(case: &Case) -> Result<Value> {
    let (values, m, n) = (case.array("y")?, case.size("m")?, case.size("n")?);
    let counts = RowMajor::new(&values, m);
    let (seconds, value) = time_fit(case, || LatentDynamics::of(Poisson, n).fit(&counts))?;

    let read_matrix = |name: &str, rows: usize| {
        case.array(name).map(|values| DMatrix::from_row_slice(rows, n, &values))
    };
    let (dynamics, loadings) =
        (Linear::new(&read_matrix("a", n)?, &read_matrix("q", n)?)?, read_matrix("c", m)?);
    let neurons = GlmEmission::new(Poisson, &loadings)?
        .with_offset(&DVector::from_vec(case.array("offsets")?))?;
    let initial = dynamics.stationary()?;
    let truth = LatentDynamicsModel::new(
        &initial,
        std::slice::from_ref(&dynamics),
        &MarkovChain::new(&matrix![1.0])?,
        &neurons,
    )?;
    let kalman =
        StateSpace::new(initial, dynamics, Linear::new(&loadings, &DMatrix::identity(m, m))?)?;
    let (smoother_seconds, _) = case.time(|| kalman.smooth(&counts))?;
    Ok(json!({
        "seconds": seconds, "value": value, "reference": truth.log_likelihood(&counts)?,
        "smoother_passes": seconds / smoother_seconds, "instructions": goal::instruction_set(),
    }))
}

//! Plain EM steps from given parameters.

use goal::prelude::*;

use crate::case::{Case, Result};

fn em<F: Estimable>(
    case: &Case,
    component: impl Fn(usize) -> goal::Result<Point<Standard, F>>,
) -> Result<(f64, f64)> {
    let (values, weights) = (case.array("x")?, case.array("weights")?);
    let (data, iterations) =
        (RowMajor::new(&values, case.size("d")?), case.number("/iterations")? as usize);
    // Building the start factorizes its covariances, so that is timed too.
    let (seconds, model) = case.time(|| {
        let components = (0..weights.len()).map(&component).collect::<goal::Result<Vec<_>>>()?;
        Mixture::with(&weights, &components)?.em_steps(&data, iterations)
    })?;
    Ok((seconds, model?.log_likelihood(&data)? / case.size("n")? as f64))
}

/// An input with one row for each component, as a matrix with one column for each.
pub fn by_component(case: &Case, name: &str) -> Result<DMatrix<f64>> {
    let (values, k) = (case.array(name)?, case.size("k")?);
    Ok(DMatrix::from_vec(values.len() / k, k, values))
}

pub fn full(case: &Case) -> Result<(f64, f64)> {
    let (means, covariances) = (by_component(case, "means")?, by_component(case, "covariances")?);
    let d = means.nrows();
    em(case, |k| {
        let covariance = DMatrix::from_column_slice(d, d, covariances.column(k).as_slice());
        MultivariateNormal::with(&means.column(k), &covariance)
    })
}

pub fn diagonal(case: &Case) -> Result<(f64, f64)> {
    let (means, variances) = (by_component(case, "means")?, by_component(case, "variances")?);
    em(case, |k| MultivariateNormal::with_variances(&means.column(k), &variances.column(k)))
}

pub fn poisson(case: &Case) -> Result<(f64, f64)> {
    let rates = by_component(case, "rates")?;
    em(case, |k| Point::new(Replicated::new(Poisson, rates.nrows()), rates.column(k).as_slice()))
}

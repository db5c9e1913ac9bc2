//! Log-densities and samples in bulk.

use goal::prelude::*;

use crate::case::{Case, Result};

/// `moment` is the statistic of a sample that the protocol checks, of the sum of a row.
fn run<F: Estimable + Generative>(
    case: &Case,
    moment: fn(f64) -> f64,
    build: impl Fn() -> Result<Point<Standard, F>>,
) -> Result<(f64, f64)> {
    // Building the distribution factorizes a covariance, so that is timed too.
    let (n, width) = (case.size("n")?, build()?.manifold().width());
    if case.workload().starts_with("sample") {
        let seed = case.number("/seed")? as u64;
        let (seconds, sample) = case.time(|| Result::Ok(build()?.sample(n, &mut seeded(seed))?))?;
        return Ok((seconds, sample?.column_sum().map(moment).mean()));
    }
    let (values, mut logs) = (case.array("x")?, vec![0.0; n]);
    let data = RowMajor::new(&values, width);
    let (seconds, done) =
        case.time(|| Result::Ok(build()?.log_densities_into(&data, &mut logs)?))?;
    let weighted = logs.iter().enumerate().map(|(i, log)| (1 + i % 7) as f64 * log);
    done.map(|()| (seconds, weighted.sum::<f64>() / n as f64))
}

pub fn family(case: &Case, name: &str) -> Result<(f64, f64)> {
    let (square, hyper) = (|x: f64| x * x, |name| case.hyper(name));
    match name {
        "normal" => run(case, square, || Ok(Normal::with(hyper("mean")?, hyper("sd")?.powi(2))?)),
        "poisson" => run(case, square, || Ok(Poisson::with(hyper("rate")?)?)),
        "gamma" => run(case, square, || Ok(Gamma::with(hyper("shape")?, hyper("rate")?)?)),
        "vonmises" => {
            run(case, f64::cos, || Ok(VonMises::with(hyper("mean")?, hyper("concentration")?)?))
        }
        "mvn" => {
            let mean = DVector::from_vec(case.array("mean")?);
            let covariance = DMatrix::from_vec(mean.len(), mean.len(), case.array("covariance")?);
            run(case, square, || Ok(MultivariateNormal::with(&mean, &covariance)?))
        }
        other => Err(format!("the crate has no {other} family").into()),
    }
}

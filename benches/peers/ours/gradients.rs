//! Reverse-mode gradients of compiled losses.

use goal::prelude::*;

use crate::case::{Case, Result};
use crate::manifolds::read_matrix;

pub fn evaluate(case: &Case, name: &str) -> Result<(f64, f64)> {
    let d = case.size("d")?;
    let coordinates = match name {
        "elbo" => [&case.array("mean")?, read_matrix(case, "factor", d)?.as_slice()].concat(),
        _ => case.array("w")?,
    };
    let point = Euclidean::new(coordinates.len()).cartesian(coordinates)?;
    let loss = if name == "rosenbrock" {
        Loss::new(&point, |w| {
            let (current, next) = (w.rows(0, d - 1), w.rows(1, d - 1));
            100.0 * (next - current.square()).norm_squared() + (1.0 - current).norm_squared()
        })?
    } else if name == "logistic" {
        let (x, y) = (read_matrix(case, "x", d)?, case.array("y")?);
        Loss::new(&point, |w| {
            -symbolic::Bernoulli::new((&x * w).logistic()).log_density(&y) / y.len() as f64
        })?
    } else {
        let (x, y, prior_sd) =
            (read_matrix(case, "x", d)?, case.array("y")?, case.hyper("prior_sd")?);
        let noise = read_matrix(case, "noise", d)?.transpose();
        let draws = noise.ncols();
        Loss::new(&point, |parameters| {
            let factor = parameters.rows(d, d * d).reshape(d, d).lower_triangle();
            let w = parameters.rows(0, d).repeat_columns(draws) + factor * &noise;
            let outcomes = Var::from(&y).repeat_columns(draws);
            let log_likelihood =
                symbolic::Bernoulli::new((&x * w).logistic()).log_density(outcomes);
            let log_joint = log_likelihood - w.norm_squared() / (2.0 * prior_sd * prior_sd);
            -log_joint / draws as f64 - (factor.diagonal() / prior_sd).ln().sum() - 0.5 * d as f64
        })?
    };
    let (iterations, mut df) = (case.number("/iterations")? as usize, loss.evaluate(&point)?.1);
    let (seconds, value) =
        case.time(|| (0..iterations).try_fold(0.0, |_, _| loss.evaluate_into(&point, &mut df)))?;
    Ok((seconds, value? + DVector::from_column_slice(df.coords()).norm()))
}

//! Optimization on curved manifolds, with automatic gradients. Compiling the loss is timed.

use goal::autodiff::Differentiable;
use goal::geometry::Smooth;
use goal::prelude::*;

use crate::case::{Case, Result};

/// The input `name`, as a matrix with `columns` columns.
pub fn read_matrix(case: &Case, name: &str, columns: usize) -> Result<DMatrix<f64>> {
    let values = case.array(name)?;
    Ok(DMatrix::from_row_slice(values.len() / columns, columns, &values))
}

/// The input `name`, as a list of `size × size` matrices.
fn read_matrices(case: &Case, name: &str, size: usize) -> Result<Vec<DMatrix<f64>>> {
    let values = case.array(name)?;
    Ok(values.chunks(size * size).map(|rows| DMatrix::from_row_slice(size, size, rows)).collect())
}

fn read_indices(case: &Case, name: &str) -> Result<Vec<usize>> {
    Ok(case.array(name)?.into_iter().map(|index| index as usize).collect())
}

fn time_minimization<M: Smooth<Cartesian> + Differentiable<Cartesian, Parts = Var>>(
    case: &Case,
    start: Point<Cartesian, M>,
    function: impl Fn(Var) -> Var,
) -> Result<(f64, f64)> {
    let tolerance = case.hyper("gradient_norm")?;
    let (seconds, found) = case.time(|| {
        let loss = Loss::new(&start, &function)?;
        let options = MinimizeOptions::new().gradient_tolerance(tolerance);
        minimize_with(start.clone(), Lbfgs::new(), |point| loss.evaluate(point), options)
    })?;
    let found = found?;
    match found.report.converged() {
        true => Ok((seconds, found.loss)),
        false => Err(found.to_string().into()),
    }
}

pub fn solve(case: &Case, problem: &str) -> Result<(f64, f64)> {
    match problem {
        "eigenvector" => {
            let n = case.size("n")?;
            let (a, start) = (read_matrix(case, "a", n)?, read_matrix(case, "start", 1)?);
            time_minimization(case, Sphere::new(n).point(&start)?, |x| -x.dot(&a * x))
        }
        "pca" => {
            let (n, p) = (case.size("n")?, case.size("p")?);
            let (a, start) = (read_matrix(case, "a", n)?, read_matrix(case, "start", p)?);
            time_minimization(case, Grassmann::new(n, p).point(&start)?, |x| {
                -(x.transpose() * &a * x).trace()
            })
        }
        "karcher" => {
            let d = case.size("d")?;
            let matrices = read_matrices(case, "matrices", d)?;
            let start = PositiveDefinite::new(d).point(&read_matrix(case, "start", d)?)?;
            time_minimization(case, start, |x| {
                let whitening = x.cholesky().inverse();
                let whitened = whitening * Var::stack(&matrices) * whitening.transpose();
                whitened.symmetric_ln().norm_squared() / (2.0 * matrices.len() as f64)
            })
        }
        "rotations" => {
            let (edges, measurements) =
                (read_indices(case, "edges")?, read_matrices(case, "measurements", 3)?);
            let (sources, targets): (Vec<_>, Vec<_>) =
                edges.chunks(2).map(|edge| (edge[0], edge[1])).unzip();
            let rotations = read_matrices(case, "start", 3)?;
            let start = rotations.iter().map(|matrix| Rotations::new(Const::<3>).point(matrix));
            time_minimization(
                case,
                Replicated::join(&start.collect::<goal::Result<Vec<_>>>()?)?,
                |r| {
                    let predicted = r.select_matrices(&sources) * Var::stack(&measurements);
                    (r.select_matrices(&targets) - predicted).norm_squared() / sources.len() as f64
                },
            )
        }
        "completion" => {
            let (m, n, rank) = (case.size("m")?, case.size("n")?, case.size("r")?);
            let positions = Vec::from_iter(
                read_indices(case, "rows")?.into_iter().zip(read_indices(case, "columns")?),
            );
            let values = case.array("values")?;
            let (left, right) =
                (read_matrix(case, "left", rank)?, read_matrix(case, "right", rank)?);
            time_minimization(
                case,
                FixedRank::new(m, n, rank).point_from_factors(&left, &right)?,
                |x| (x.select_elements(&positions) - &values).square().mean() * (m * n) as f64,
            )
        }
        _ => Err(format!("the crate has no manifold-{problem} workload").into()),
    }
}

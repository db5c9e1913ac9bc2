//! The reference log-likelihoods of the `default-*` workloads: EM from the true parameters.

use goal::prelude::*;

use crate::case::{Case, Result};
use crate::default_fits::read_series;

const MAX_ITERATIONS: usize = 20;

type Components<F> = Vec<Point<Standard, F>>;

/// The log-likelihood of the true model of `case` after `MAX_ITERATIONS` iterations of `refit`.
/// If `refit` fails, as when a component collapses, it is that of the true model itself.
pub fn compute_reference(case: &Case, model: &str) -> Result<f64> {
    match model {
        "full" | "select" => refit_mixture(case, &read_full_normals(case, case.size("d")?)?),
        "diag" => refit_mixture(case, &read_diagonal_normals(case)?),
        "tied" => {
            let components = read_full_normals(case, case.size("d")?)?;
            refit_point(case, &TiedMixture::with(case.array("weights")?, &components)?)
        }
        "factor-mixture" => refit_mixture(case, &read_factor_models(case)?),
        "hierarchical" => refit_hierarchical_mixture(case),
        "bernoulli" => {
            let components = read_discrete_components(case, |row| {
                let columns = row.iter().map(|&probability| Bernoulli::with(probability));
                Replicated::join(&columns.collect::<goal::Result<Vec<_>>>()?)
            })?;
            refit_mixture(case, &components)
        }
        "multinomial" => {
            let trial_count = case.hyper("trials")? as u64;
            let components =
                read_discrete_components(case, |row| Multinomial::with(trial_count, row))?;
            refit_mixture(case, &components)
        }
        "hmm" => refit_hmm(case, &read_diagonal_normals(case)?),
        "categorical-hmm" => {
            refit_hmm(case, &read_discrete_components(case, |row| Categorical::with(row))?)
        }
        "gmm-hmm" => {
            let (weights, normals) = (case.array("weights")?, read_diagonal_normals(case)?);
            let states = normals.chunks(weights.len()).map(|state| Mixture::with(&weights, state));
            refit_hmm(case, &states.collect::<goal::Result<Vec<_>>>()?)
        }
        "linear" => refit_linear_system(case),
        _ => Err(format!("the crate has no default-{model} workload").into()),
    }
}

fn create_options() -> FitOptions<'static> {
    FitOptions::new().max_iterations(MAX_ITERATIONS)
}

fn refit_point<F: Estimable>(case: &Case, model: &Point<Standard, F>) -> Result<f64> {
    let values = case.array("x")?;
    let data = RowMajor::new(&values, case.size("d")?);
    let fit = model.refit_with(&data, create_options());
    Ok(fit.map_or_else(|_| model.log_likelihood(&data), |fit| Ok(fit.log_likelihood))?)
}

fn refit_mixture<F: Estimable>(case: &Case, components: &[Point<Standard, F>]) -> Result<f64> {
    refit_point(case, &Mixture::with(case.array("weights")?, components)?)
}

fn refit_hierarchical_mixture(case: &Case) -> Result<f64> {
    let q = case.size("q")?;
    let clusters = Mixture::with(case.array("weights")?, &read_full_normals(case, q)?)?;
    let (offset, loadings) = (case.array("offset")?, read_matrix(case, "loadings", q)?);
    refit_point(case, &ProbabilisticPca::with(&offset, &loadings, 1.0)?.with_clusters(&clusters)?)
}

fn refit_hmm<F: Estimable>(case: &Case, states: &[Point<Standard, F>]) -> Result<f64> {
    let transitions = read_matrix(case, "transitions", states.len())?;
    let model = Hmm::with(case.array("start")?, &transitions, states)?;
    let data = read_series(case)?;
    let fit = model.refit_with(&data, create_options());
    Ok(fit.map_or_else(|_| model.log_likelihood(&data), |fit| Ok(fit.log_likelihood))?)
}

fn refit_linear_system(case: &Case) -> Result<f64> {
    let (d, q) = (case.size("d")?, case.size("q")?);
    let dynamics = Linear::new(&read_matrix(case, "a", q)?, &read_matrix(case, "q", q)?)?;
    // `LinearSystem::diagonal` estimates an offset and no noise correlations, so `model` does too.
    let emission = Linear::new(&read_matrix(case, "c", q)?, &read_matrix(case, "r", d)?)?
        .with_offset(&DVector::zeros(d))?;
    let model = StateSpace::new(dynamics.stationary()?, dynamics, emission)?
        .holding(&[Part::EmissionCorrelations]);
    let data = read_series(case)?;
    let fit = model.refit_with(&data, create_options());
    Ok(fit.map_or_else(|_| model.log_likelihood(&data), |fit| Ok(fit.log_likelihood))?)
}

fn read_matrix(case: &Case, name: &str, column_count: usize) -> Result<DMatrix<f64>> {
    let values = case.array(name)?;
    Ok(DMatrix::from_row_slice(values.len() / column_count, column_count, &values))
}

/// Reads `means[k,dimension]` and `covariances[k,dimension,dimension]`.
fn read_full_normals(case: &Case, dimension: usize) -> Result<Components<MultivariateNormal>> {
    let means = read_matrix(case, "means", dimension)?;
    let covariances = read_matrix(case, "covariances", dimension)?;
    let components = means.row_iter().enumerate().map(|(index, mean)| {
        MultivariateNormal::with(&mean.transpose(), &covariances.rows(index * dimension, dimension))
    });
    Ok(components.collect::<goal::Result<_>>()?)
}

/// Reads `means` and `variances`, with one component for every `d` consecutive elements.
fn read_diagonal_normals(case: &Case) -> Result<Components<MultivariateNormal<Dyn, Diagonal>>> {
    let d = case.size("d")?;
    let (means, variances) = (read_matrix(case, "means", d)?, read_matrix(case, "variances", d)?);
    let components = means.row_iter().zip(variances.row_iter()).map(|(mean, variances)| {
        MultivariateNormal::with_variances(&mean.transpose(), &variances.transpose())
    });
    Ok(components.collect::<goal::Result<_>>()?)
}

/// Reads `means[k,d]`, `loadings[k,d,q]` and `variances[k,d]`.
fn read_factor_models(case: &Case) -> Result<Components<FactorAnalysis>> {
    let (d, q) = (case.size("d")?, case.size("q")?);
    let (means, variances) = (case.array("means")?, case.array("variances")?);
    let loadings = read_matrix(case, "loadings", q)?;
    let components = (0..means.len()).step_by(d).map(|first| {
        let loadings = loadings.rows(first, d).into_owned();
        FactorAnalysis::with(&means[first..first + d], &loadings, &variances[first..first + d])
    });
    Ok(components.collect::<goal::Result<_>>()?)
}

/// Applies `create_component` to each of the `k` rows of `probabilities`.
fn read_discrete_components<C>(
    case: &Case,
    create_component: impl Fn(&[f64]) -> goal::Result<C>,
) -> Result<Vec<C>> {
    let probabilities = case.array("probabilities")?;
    let rows = probabilities.chunks(probabilities.len() / case.size("k")?);
    Ok(rows.map(create_component).collect::<goal::Result<_>>()?)
}

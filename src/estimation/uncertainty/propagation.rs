//! The delta method: from the information matrix of the coordinates to the standard errors of parameters.

use nalgebra::DMatrix;

use super::information::{InformationAxis, ObservedInformation, sort_axes};
use super::{LikelihoodFunction, Uncertainty};
use crate::family::{Range, Standing};
use crate::fitting::{Diagnostics, FitOptions, run_em};
use crate::numeric::parallel;
use crate::{Error, ErrorKind, Result};

/// The work grows with the cube of the number of coordinates.
const MAX_COORDINATE_COUNT: usize = 2048;

fn create_no_maximum_error(evidence: impl std::fmt::Display) -> Error {
    let reason = format!(
        "standard errors need a maximum of the likelihood, but {evidence}: pass the data that the model \
         was fitted to, with their weights; `refit` it if it had not converged; and after a fit with a prior, call `Fit::standard_errors`"
    );
    Error::new(ErrorKind::InvalidParameter, reason)
}

/// Refines `fitted` by EM with a tight tolerance. If the objective rises too much for it to be a maximum, fails with
/// `create_error` of the evidence.
pub(super) fn refine_maximum(
    likelihood: &dyn LikelihoodFunction,
    fitted: &[f64],
    create_error: fn(String) -> Error,
) -> Result<Vec<f64>> {
    let (sample_size, options) = (
        likelihood.compute_effective_size()?,
        &mut FitOptions::new().tolerance(1e-15).max_iterations(50),
    );
    let (p, report) = run_em(likelihood.problem(), fitted.to_vec(), sample_size, options)?;
    match report.trace[report.iterations()] - report.trace[0] {
        improvement if improvement > 0.05 + 1e-6 * sample_size => {
            Err(create_error(format!("EM raises this model's by {improvement:.3}")))
        }
        _ => Ok(p),
    }
}

/// Removes from `indices` the coordinates that determine a parameter at its floor, and returns their number.
/// It also scales them up in `p` if the objective barely changes, which reduces rounding error in the others.
fn fix_at_floor(
    likelihood: &dyn LikelihoodFunction,
    p: &mut Vec<f64>,
    indices: &mut Vec<usize>,
) -> Result<usize> {
    let estimates = likelihood.describe_with_floor(p, p);
    let floored: Vec<usize> = (0..estimates.len())
        .filter(|&i| estimates[i].standing == Standing::Boundary && estimates[i].free.is_finite())
        .collect();
    if floored.is_empty() {
        return Ok(0);
    }
    let is_fixed = |index: &mut usize| {
        let displaced = likelihood
            .displace_checked(p, *index, 0.1 * p[*index])
            .map(|q| likelihood.describe(p, &q));
        displaced.is_some_and(|displaced| {
            floored.iter().any(|&i| displaced[i].free != estimates[i].free)
        })
    };
    let (fixed_indices, objective): (Vec<_>, _) =
        (indices.extract_if(.., is_fixed).collect(), likelihood.mean_objective(p)?);
    let scale_up = |factor: f64| {
        fixed_indices.iter().try_fold(p.clone(), |q, &index| {
            likelihood.displace_checked(&q, index, factor * q[index])
        })
    };
    // Scaling up a shape narrows the distribution below the floor, which raises the objective.
    let preserves_objective = |q: &Vec<f64>| {
        likelihood.mean_objective(q).is_ok_and(|value| (value - objective).abs() < 1e-4)
    };
    if let Some(scaled) =
        [1000.0, 100.0, 10.0].into_iter().filter_map(scale_up).find(preserves_objective)
    {
        *p = scaled;
    }
    Ok(fixed_indices.len())
}

/// The standard errors at the coordinates `fitted`, by the delta method on the inverse observed information.
/// Parameters on the boundary, or that vary along a null direction of the information, get none.
///
/// With `score_factor`, a factor `L` of the covariance `L Lᵀ` of the mean score, they are sandwich estimates.
pub(super) fn standard_errors(
    likelihood: &dyn LikelihoodFunction,
    fitted: Vec<f64>,
    score_factor: Option<&DMatrix<f64>>,
) -> Result<Uncertainty> {
    let mut indices = likelihood.list_free_indices();
    let limit = format_args!("at most {MAX_COORDINATE_COUNT} for standard errors");
    Error::require(
        indices.len() <= MAX_COORDINATE_COUNT,
        "the number of coordinates",
        indices.len(),
        limit,
    )?;
    let mut p = refine_maximum(likelihood, &fitted, create_no_maximum_error)?;
    let mut standings: Vec<_> =
        likelihood.describe_with_floor(&fitted, &p).iter().map(|x| x.standing).collect();
    let Diagnostics { separated, uninformed_indices, .. } = likelihood.diagnose(&p)?;
    indices.retain(|index| !uninformed_indices.contains(index));
    let fixed_count = fix_at_floor(likelihood, &mut p, &mut indices)?;
    let (information, estimates) =
        (ObservedInformation::new(likelihood, &p)?, likelihood.describe(&fitted, &p));
    // The change of each parameter, on its unconstrained scale, when coordinate `index` changes by `change`.
    let compute_changes = |index: usize, change: f64| -> Vec<f64> {
        let displaced = likelihood
            .displace_checked(&p, index, change)
            .map(|q| likelihood.describe(&fitted, &q));
        let pairs = estimates.iter().zip(displaced.as_ref().unwrap_or(&estimates));
        pairs.map(|(a, b)| a.range.change(a.free, b.free)).collect()
    };

    let outcomes: Vec<_> = parallel::map(indices.iter(), |&index| information.find_axis(index));
    let mut axes = Vec::new();
    for (&index, axis) in indices.iter().zip(outcomes) {
        let (standing, change, min_change) = match axis? {
            Ok(axis) => {
                axes.push(axis);
                continue;
            }
            Err(Standing::Boundary) => (Standing::Boundary, 0.5 * p[index], 0.1),
            Err(standing) => (standing, 0.1 * (1.0 + p[index].abs()), 1e-6),
        };
        for ((current, quantity), change) in
            standings.iter_mut().zip(&estimates).zip(compute_changes(index, change))
        {
            let is_bounded = !matches!(quantity.range, Range::Real | Range::Angle);
            if *current == Standing::Identified
                && change.abs() > min_change
                && (is_bounded || standing != Standing::Boundary)
            {
                *current = standing;
            }
        }
    }
    sort_axes(&mut axes);

    let (matrix, gradient_norm) = information.compute_correlations(&axes)?;
    if fixed_count == 0 && !standings.contains(&Standing::Boundary) {
        validate_interior_maximum(&information, &axes, gradient_norm)?;
    }
    let (eigenvalues, eigenvectors, null_threshold) = decompose_information(
        &information,
        matrix,
        gradient_norm,
        (axes.len() + fixed_count).saturating_sub(likelihood.identifiable_count()),
    )?;
    let gradients = |axis: &InformationAxis| {
        let (below, above) =
            (compute_changes(axis.index, -axis.step), compute_changes(axis.index, axis.step));
        let scale = 2.0 * axis.curvature.abs().sqrt();
        above.into_iter().zip(below).map(move |(above, below)| (above - below) / scale)
    };
    let gradients = DMatrix::from_vec(
        estimates.len(),
        axes.len(),
        parallel::map(&axes, |axis| gradients(axis).collect::<Vec<_>>()).concat(),
    );
    let projected_scores = score_factor.map(|factor| {
        let get_entry = |i: usize, j: usize| {
            factor[(axes[i].index, j)] * axes[i].step / axes[i].curvature.abs().sqrt()
        };
        eigenvectors.tr_mul(&DMatrix::from_fn(axes.len(), factor.ncols(), get_entry))
    });
    let (projections, sample_size) =
        (gradients * eigenvectors, likelihood.compute_effective_size()?);
    let mut quantities = likelihood.describe(&fitted, &fitted);
    let mut variance_factors = Vec::new();
    for ((quantity, standing), projections) in
        quantities.iter_mut().zip(standings).zip(projections.row_iter())
    {
        let (max_projection, is_null) =
            (projections.amax(), |k: &usize| eigenvalues[*k] <= null_threshold);
        let null_square_norm: f64 = (0..axes.len())
            .filter(is_null)
            .map(|k| (projections[k] / max_projection).powi(2))
            .sum();
        let identified_directions = || (0..axes.len()).filter(|k| !is_null(k));
        let variance: f64 = identified_directions()
            .map(|k| (projections[k] / max_projection).powi(2) / eigenvalues[k])
            .sum();
        // Even a small projection onto a null direction can contribute most of the variance.
        let is_unidentified = !(max_projection > 0.0 && max_projection.is_finite())
            || null_square_norm > 1e-4_f64.min(0.05 * null_threshold * variance);
        let is_on_boundary = quantity.range == Range::Positive
            && max_projection * (variance / sample_size.max(likelihood.row_count() as f64)).sqrt()
                > 30.0;
        quantity.standing = match standing {
            _ if !separated.is_empty() && separated.contains(&quantity.full_name()) => {
                Standing::Boundary
            }
            Standing::Identified if is_unidentified => Standing::NotIdentified,
            Standing::Identified if is_on_boundary => Standing::Boundary,
            standing => standing,
        };
        variance_factors.push(match &projected_scores {
            None => identified_directions()
                .map(|k| projections[k] / (eigenvalues[k] * sample_size).sqrt())
                .collect(),
            Some(scores) => (scores.column_iter())
                .map(|column| {
                    let compute_term = |k: usize| projections[k] / eigenvalues[k] * column[k];
                    identified_directions().map(compute_term).sum()
                })
                .collect(),
        });
    }
    Ok(Uncertainty::new(quantities, variance_factors, None))
}

/// Rejects a fixed point of EM at which the gradient is not zero, and an expected log-likelihood whose
/// curvature contradicts the log-likelihood. Both are mistakes in a model's implementation.
fn validate_interior_maximum(
    information: &ObservedInformation<'_>,
    axes: &[InformationAxis],
    gradient_norm: f64,
) -> Result<()> {
    let sample_size = information.likelihood.compute_effective_size()?;
    let improvement = 0.5 * sample_size * gradient_norm.powi(2);
    if improvement > 5.0 + 1e-4 * sample_size {
        return Err(create_no_maximum_error(format_args!(
            "its gradient implies that it can rise by {improvement:.0}, which `m_step` does not achieve"
        )));
    }
    match axes.last().and_then(|axis| information.compute_curvature_ratio(axis)) {
        Some(ratio) if !(0.1..10.0).contains(&ratio) => {
            let reason = format!(
                "`expected_log_likelihood` implies {ratio:.2e} times the curvature of the log-likelihood: \
                 it must be the weighted sum over the rows that `m_step` maximizes"
            );
            Err(Error::new(ErrorKind::InvalidParameter, reason))
        }
        _ => Ok(()),
    }
}

/// The eigenvalues and eigenvectors of the scaled information, and the threshold up to which an eigenvalue
/// counts as zero. At least `redundant` eigenvalues do. Fails at a saddle point.
fn decompose_information(
    information: &ObservedInformation<'_>,
    matrix: DMatrix<f64>,
    gradient_norm: f64,
    redundant_count: usize,
) -> Result<(Vec<f64>, DMatrix<f64>, f64)> {
    if matrix.is_empty() {
        return Ok((Vec::new(), matrix, 0.0));
    }
    crate::error::in_range("the information", matrix.norm())?;
    let eigen = matrix.symmetric_eigen();
    let mut sorted_eigenvalues = eigen.eigenvalues.as_slice().to_vec();
    sorted_eigenvalues.sort_by(f64::total_cmp);
    if sorted_eigenvalues[0] < -0.05 {
        return Err(create_no_maximum_error("this model is at a saddle"));
    }
    // Along a curved ridge, the spurious curvature is of the order of the residual gradient.
    let noise =
        (10.0 * gradient_norm).min(1e-3).max(if information.is_direct { 1e-5 } else { 1e-8 });
    let null_threshold = sorted_eigenvalues[..redundant_count.min(sorted_eigenvalues.len())]
        .last()
        .map_or(noise, |&value| value.max(noise));
    Ok((eigen.eigenvalues.as_slice().to_vec(), eigen.eigenvectors, null_threshold))
}

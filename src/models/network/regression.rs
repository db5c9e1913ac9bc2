//! The exact fit of a network with no hidden layer, which is a generalized linear model.

use std::ops::ControlFlow;

use nalgebra::{DMatrix, DMatrixView};

use super::scaling::{NetworkTrainer, Standardization};
use super::{Examples, Layers, Network, NetworkOptions, Output};
use crate::Result;
use crate::family::ExponentialFamily;
use crate::geometry::{Cartesian, Cotangent, Euclidean, Manifold, Point};
use crate::numeric::substream;
use crate::optimize::{
    DEFAULT_TOLERANCE, Lbfgs, MinimizeOptions, Progress, Report, Stop, UNKNOWN_COST,
    estimate_step_cost, minimize_with,
};

/// With more inputs than this, factoring their Gram matrix costs more time than whitening saves.
const MAX_WHITENED_INPUT_COUNT: usize = 2048;

/// Discrete targets with a smaller loss per row are separated, so the likelihood has no maximum.
const SEPARATION_LOSS: f64 = 1e-7;

/// A continuous output with a greater weight on a whitened input has collapsed onto some rows.
const MAX_WHITENED_WEIGHT: f64 = 10.0;

/// The maximum-likelihood weights on the standardized inputs, or `None` if the likelihood has no maximum.
/// The search starts from `initial_weights` if they have a lower loss than a random initialization.
pub(super) fn maximize_likelihood<In: ExponentialFamily, Out: Output, H: Layers>(
    network: &Network<In, Out, H>,
    examples: &Examples<In, Out, f64>,
    (standardization, initial_weights): (&Standardization, Option<&[f64]>),
    options: &NetworkOptions<'_>,
) -> Result<Option<(Vec<f64>, Report)>> {
    let (monitor, rng) = (&options.monitor, &mut substream(options.seed, 1));
    let is_discrete = network.output.supports().iter().all(|support| support.is_discrete());
    let (output_count, term_count) = (network.output.sizes().driven, network.input.dim() + 1);
    let mut trainer = NetworkTrainer::new(network, standardization, None, rng)?;
    if let Some(initial_weights) = initial_weights {
        let mut warm_start =
            NetworkTrainer::new(network, standardization, Some((initial_weights, true)), rng)?;
        let random_start_loss = trainer.loss(None, examples, false)?;
        if warm_start.loss(None, examples, false).is_ok_and(|loss| loss < random_start_loss) {
            trainer = warm_start;
        }
    }
    // L-BFGS works on the weights of whitened inputs, so that correlations do not slow it.
    let factors = monitor.run_task(UNKNOWN_COST, || factor_gram_matrix(examples, term_count));
    let multiply = |coordinates: &[f64], select: fn(&[DMatrix<f64>; 3]) -> &DMatrix<f64>| {
        let mut product = coordinates.to_vec();
        if let Some(factors) = &factors {
            let matrix =
                DMatrixView::from_slice(coordinates, output_count, term_count) * select(factors);
            product[..matrix.len()].copy_from_slice(matrix.as_slice());
        }
        product
    };
    let space = Euclidean::new(network.dim());
    let start = space.cartesian(multiply(trainer.scaled.coords(), |[lower, ..]| lower))?;
    let cost = estimate_step_cost(3 * examples.len(), network.dim(), output_count);
    let compute_loss = |point: &Point<Cartesian, Euclidean>| {
        let scaled = multiply(point.coords(), |[_, inverse, _]| inverse);
        let loss = monitor.run_task(cost, || trainer.loss(Some(&scaled), examples, true))?;
        let gradient =
            multiply(trainer.scale_differential(), |[.., inverse_transpose]| inverse_transpose);
        Ok((loss, Cotangent::finite(&space, gradient.into())?))
    };
    let total_weight: f64 = examples.weights.iter().sum();
    let report_progress = |progress: &Progress| {
        let objective = progress.objective.map(|loss| -loss * total_weight);
        let is_separated =
            is_discrete && progress.objective.is_some_and(|loss| loss < SEPARATION_LOSS);
        match monitor.report(Progress { objective, ..*progress }) || is_separated {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    };
    // As in EM, the default tolerance grows with the size: a large model's last improvements are divided
    // among thousands of coordinates.
    let size = network.dim() as f64;
    let tolerance = match options.tolerance == DEFAULT_TOLERANCE {
        true => {
            ((1e-14 * size.powi(3)).min(3e-6 * size) / examples.len() as f64).max(DEFAULT_TOLERANCE)
        }
        false => options.tolerance,
    };
    let settings = MinimizeOptions::new()
        .tolerance(tolerance)
        .max_iterations(options.max_iterations)
        .on_progress(report_progress);
    let Ok(minimum) = minimize_with(start, Lbfgs::new().memory(30), compute_loss, settings) else {
        return Ok(None);
    };
    let input_weights = &minimum.point.coords()[output_count..output_count * term_count];
    let is_unbounded = match is_discrete {
        true => minimum.loss < SEPARATION_LOSS,
        false => {
            minimum.report.stop == Stop::Stalled
                || input_weights.iter().any(|weight| weight.abs() > MAX_WHITENED_WEIGHT)
        }
    };
    let weights =
        trainer.unscale(&multiply(minimum.point.coords(), |[_, inverse, _]| inverse)).collect();
    let trace = minimum.report.trace.iter().map(|loss| -loss * total_weight).collect();
    Ok((!is_unbounded || monitor.is_cancelled())
        .then_some((weights, Report { trace, stop: minimum.report.stop })))
}

/// `L`, `L⁻¹` and `L⁻ᵀ`, where `L Lᵀ` holds the second moments of a constant and the inputs.
fn factor_gram_matrix<In: Clone, Out: Clone>(
    examples: &Examples<In, Out, f64>,
    term_count: usize,
) -> Option<[DMatrix<f64>; 3]> {
    const RIDGE: f64 = 1e-12;
    if term_count > MAX_WHITENED_INPUT_COUNT {
        return None;
    }
    let (mut gram, input_count) = (DMatrix::zeros(term_count, term_count), term_count - 1);
    for rows in examples.inputs.chunks(512 * input_count) {
        let terms = DMatrix::from_column_slice(input_count, rows.len() / input_count, rows)
            .insert_row(0, 1.0);
        gram.gemm((examples.len() as f64).recip(), &terms, &terms.transpose(), 1.0);
    }
    (0..term_count).for_each(|j| gram[(j, j)] += RIDGE * (1.0 + gram[(j, j)]));
    let lower = gram.cholesky()?.unpack();
    let inverse = lower.solve_lower_triangular(&DMatrix::identity(term_count, term_count))?;
    let inverse_transpose = inverse.transpose();
    Some([lower, inverse, inverse_transpose])
}

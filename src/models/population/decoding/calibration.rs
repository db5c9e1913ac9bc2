//! Calibration of a decoder's posteriors on held-out rows.
//!
//! The posterior is `(1 - f) softmax(log prior + Σ weight × score) + f prior`, where `f` is `prior_fraction`.
//! A weight below 1 corrects the overconfidence of a model that treats correlated neurons as independent,
//! and `f` accounts for the trials that no model explains.

use nalgebra::DMatrix;

use super::status::FitStatus;
use crate::Result;
use crate::geometry::{Cartesian, Cotangent, Euclidean, Point};
use crate::numeric::special::{logistic, softplus};
use crate::optimize::{Lbfgs, MinimizeOptions, minimize_with};
use crate::simd::Block;
use crate::simd::elementwise::{add_product_of, add_times};
use crate::simd::softmax::exponentiate;

/// The precision of the normal prior on each log-weight. Without it, the optimal weight would be infinite
/// if every row were decoded correctly.
const LOG_WEIGHT_PRECISION: f64 = 0.125;

/// Each row's score for each cell, minus the score of its true cell.
pub(super) struct ScoreDifferences(Block<f64>);

impl ScoreDifferences {
    /// Concatenates the rows of the score `tables`. `cells` holds the true cell of each concatenated row.
    pub fn new(tables: &[DMatrix<f64>], cells: &[usize]) -> Self {
        let (mut block, mut first_row) = (Block::default(), 0);
        block.reshape(cells.len(), tables[0].ncols());
        for scores in tables {
            let true_score: Vec<f64> =
                (0..scores.nrows()).map(|row| scores[(row, cells[first_row + row])]).collect();
            for (cell, scores) in scores.column_iter().enumerate() {
                let margins = block.column_mut(cell)[first_row..]
                    .iter_mut()
                    .zip(scores.iter().zip(&true_score));
                margins.for_each(|(out, (score, true_score))| *out = score - true_score);
            }
            first_row += scores.nrows();
        }
        Self(block)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Calibration {
    pub weights: Vec<f64>,
    pub prior_fraction: f64,
    /// The negative log-posterior of the true cells, with the priors.
    pub loss: f64,
}

/// The negative log of Jeffreys's prior on `prior_fraction`, and its derivative, as functions of the `logit`.
pub(super) fn evaluate_jeffreys_prior(logit: f64) -> (f64, f64) {
    (0.5 * (softplus(logit) + softplus(-logit)), logistic(logit) - 0.5)
}

/// The rows to calibrate on, and the prior over the cells.
pub(super) struct HeldOutRows {
    pub cells: Vec<usize>,
    pub weights: Vec<f64>,
    pub prior: Vec<f64>,
}

/// Fits a weight for each of `models`, and `prior_fraction`, to maximize the posterior of the true cells.
pub(super) fn calibrate(
    models: &[&ScoreDifferences],
    HeldOutRows { cells: true_cells, weights: row_weights, prior }: &HeldOutRows,
    status: &FitStatus,
) -> Result<Calibration> {
    let (cell_count, space) = (models[0].0.width(), Euclidean::new(models.len() + 1));
    let (mut posteriors, mut expected_margins) = (Block::default(), Block::default());
    posteriors.reshape(row_weights.len(), cell_count);
    expected_margins.reshape(row_weights.len(), 1);
    let (mut log_totals, mut scales) =
        (vec![0.0; posteriors.padded_rows()], vec![0.0; posteriors.padded_rows()]);
    let compute_loss = |point: &Point<Cartesian, Euclidean>| {
        status.check_cancellation()?;
        let (log_weights, logit) = (&point.coords()[..models.len()], point.coords()[models.len()]);
        (0..cell_count).for_each(|cell| {
            posteriors.column_mut(cell).fill(prior[cell].max(f64::MIN_POSITIVE).ln())
        });
        log_totals.fill(0.0);
        for (model, log_weight) in models.iter().zip(log_weights) {
            (0..cell_count).for_each(|cell| {
                add_times(log_weight.exp(), model.0.column(cell), posteriors.column_mut(cell))
            });
        }
        exponentiate(&mut posteriors, -200.0, &mut log_totals, &mut scales);
        let ((mut loss, mut logit_derivative), prior_fraction) =
            (evaluate_jeffreys_prior(logit), logistic(logit));
        for ((log_total, scale), (weight, &cell)) in
            log_totals.iter().zip(&mut scales).zip(row_weights.iter().zip(true_cells))
        {
            let (model_term, prior_term) = (
                (1.0 - prior_fraction) * (prior[cell].ln() - log_total).exp(),
                prior_fraction * prior[cell],
            );
            loss -= weight * (model_term + prior_term).ln();
            logit_derivative += weight * (prior_fraction - prior_term / (model_term + prior_term));
            *scale *= weight * model_term / (model_term + prior_term);
        }
        let mut differential = Vec::new();
        for (model, log_weight) in models.iter().zip(log_weights) {
            expected_margins.fill(0.0);
            (0..cell_count).for_each(|cell| {
                add_product_of(
                    posteriors.column(cell),
                    model.0.column(cell),
                    expected_margins.column_mut(0),
                )
            });
            let expected = crate::numeric::linalg::dot(
                &expected_margins.column(0)[..row_weights.len()],
                &scales,
            );
            differential.push(log_weight.exp() * expected + LOG_WEIGHT_PRECISION * log_weight);
            loss += 0.5 * LOG_WEIGHT_PRECISION * log_weight * log_weight;
        }
        differential.push(logit_derivative);
        Ok((loss, Cotangent::new(space, differential)?))
    };
    let start = space.cartesian([vec![-1.0; models.len()], vec![-4.0]].concat())?;
    let minimum = minimize_with(
        start,
        Lbfgs::new(),
        compute_loss,
        MinimizeOptions::new().tolerance(1e-5).max_iterations(40),
    )?;
    let (log_weights, logit) = minimum.point.coords().split_at(models.len());
    Ok(Calibration {
        weights: log_weights.iter().map(|log_weight| log_weight.exp()).collect(),
        prior_fraction: logistic(logit[0]),
        loss: minimum.loss,
    })
}

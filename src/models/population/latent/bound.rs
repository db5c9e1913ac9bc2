//! The variational lower bound on the log-likelihood, and its gradient.
//!
//! With `Zₐ` the normalizer of axis `a`'s posterior `q`, and `ψ` the sum of the tuning curves, the bound is
//! `Σₐ log Zₐ + Σ_rows (n·θ + duration E_q[Σₐ ρₐ - ψ] + log base measure)`. A parameter that moves `q` also adds the
//! covariance of its score with the residual `Σₐ ρₐ - ψ`.

use nalgebra::{DMatrix, DVector};

use super::chain::{AxisPosterior, NodeChain};
use super::curves::{Curves, subtract_maximum};
use super::space::Quadrature;
use super::spikes::{SpikeBlock, Spikes};
use super::{iterate_columns, iterate_columns_mut, multiply, multiply_transposed};
use crate::Result;
use crate::error::in_range;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{parallel, require_size};
use crate::population::kernels::scaled_exp;

/// A model and its variational posterior, on the nodes.
pub(super) struct Bound<'a> {
    pub quadrature: &'a Quadrature,
    pub curves: Curves,
    /// A row for each node and a column for each axis.
    pub rectification: DMatrix<f64>,
    /// One for each axis, or none if the rows are independent.
    pub chains: Vec<NodeChain>,
    /// Whether there is one axis and `rectification` is the sum of the curves, so that the residual is zero.
    is_tight: bool,
}

/// Sums over the rows, for one axis.
pub(super) struct AxisSums {
    /// The gradient for the weights through the posterior's log-potentials, with a column for each neuron.
    pub spike_statistics: DMatrix<f64>,
    /// Each neuron's expected count at each node.
    pub expected_counts: DMatrix<f64>,
    /// The expected time at each node.
    pub occupancy: DVector<f64>,
    pub rectification_gradient: DVector<f64>,
    /// The gradient for the logarithm of the steps' concentration.
    pub concentration_gradient: f64,
}

impl<'a> Bound<'a> {
    /// With no `rectification`, it is the sum of the curves along each axis.
    pub fn new(
        quadrature: &'a Quadrature,
        curves: Curves,
        rectification: Option<DMatrix<f64>>,
        concentrations: &[f64],
    ) -> Result<Self> {
        let is_tight = rectification.is_none() && curves.shapes.len() == 1;
        let rectification = rectification.unwrap_or_else(|| curves.sum_along_axes());
        let chains = concentrations.iter().map(|&kappa| NodeChain::new(quadrature, kappa));
        Ok(Self {
            quadrature,
            curves,
            rectification,
            chains: chains.collect::<Result<_>>()?,
            is_tight,
        })
    }

    /// The log-potentials of `axis`, with a column for each row whose maximum is 0, and the sum of the shifts.
    fn compute_potentials(&self, axis: usize, block: &SpikeBlock) -> Result<(DMatrix<f64>, f64)> {
        let size = block.counts.ncols().saturating_mul(self.rectification.len());
        require_size("the rows of a sequence times the nodes of all axes", size)?;
        let natural_parameters = multiply(&self.curves.weights[axis], &block.counts);
        let mut potentials = multiply(&self.quadrature.statistics, &natural_parameters);
        let (rectification, mut shift) = (self.rectification.column(axis), 0.0);
        for (column, duration) in iterate_columns_mut(&mut potentials).zip(&block.durations) {
            add_scaled(column, -duration, rectification.as_slice());
            shift += subtract_maximum(column);
        }
        Ok((potentials, in_range("a log-likelihood", shift)?))
    }

    /// The posterior of `axis` over the rows of `block`.
    pub fn infer_axis(&self, axis: usize, block: &SpikeBlock) -> Result<AxisPosterior> {
        let (mut potentials, mut log_normalizer) = self.compute_potentials(axis, block)?;
        if let Some(chain) = self.chains.get(axis) {
            let posterior = chain.smooth(potentials, &block.lengths)?;
            log_normalizer += posterior.log_normalizer;
            return Ok(AxisPosterior { log_normalizer, ..posterior });
        }
        let ones = vec![1.0; potentials.nrows()];
        for column in iterate_columns_mut(&mut potentials) {
            scaled_exp(self.quadrature.prior.as_slice(), column);
            let total = dot(column, &ones);
            let scale = total.recip();
            column.iter_mut().for_each(|value| *value *= scale);
            log_normalizer += total.ln();
        }
        Ok(AxisPosterior { probabilities: potentials, log_normalizer, concentration_score: 0.0 })
    }

    /// The covariances of the total of `residuals` with each row's indicator of each node, and with the score of the
    /// concentration. They are the derivatives of `posterior` as its log-potentials move along `residuals`.
    fn compute_covariances(
        &self,
        (axis, block): (usize, &SpikeBlock),
        posterior: &AxisPosterior,
        mut residuals: DMatrix<f64>,
    ) -> Result<(DMatrix<f64>, f64)> {
        const DIFFERENCE_STEP: f64 = 1e-7;
        let probabilities = &posterior.probabilities;
        for (column, q) in iterate_columns_mut(&mut residuals).zip(iterate_columns(probabilities)) {
            let mean = dot(column, q);
            column.iter_mut().for_each(|residual| *residual -= mean);
        }
        let Some(chain) = self.chains.get(axis) else {
            residuals.component_mul_assign(probabilities);
            return Ok((residuals, 0.0));
        };
        // The rows of a chain covary, and a second pass of the smoother sums over all their pairs.
        let potentials = self.compute_potentials(axis, block)?.0 + residuals * DIFFERENCE_STEP;
        let moved = chain.smooth(potentials, &block.lengths)?;
        Ok((
            (moved.probabilities - probabilities) / DIFFERENCE_STEP,
            (moved.concentration_score - posterior.concentration_score) / DIFFERENCE_STEP,
        ))
    }

    /// The terms of the bound that depend on the posterior of `block`, and its sums.
    fn evaluate_block(&self, block: &SpikeBlock) -> Result<(f64, Vec<AxisSums>)> {
        let Curves { shapes, mean_rates, .. } = &self.curves;
        let posteriors: Vec<AxisPosterior> =
            (0..shapes.len()).map(|axis| self.infer_axis(axis, block)).collect::<Result<_>>()?;
        // Each neuron's mean shape along each axis in each row. Only the other axes read it.
        let mean_shapes: Vec<DMatrix<f64>> = (shapes.iter().zip(&posteriors))
            .filter(|_| shapes.len() > 1)
            .map(|(shape, posterior)| multiply(&shape.transpose(), &posterior.probabilities))
            .collect();
        let (mut value, mut sums) = (0.0, Vec::new());
        for (axis, mut posterior) in posteriors.into_iter().enumerate() {
            let rectification = self.rectification.column(axis);
            let occupancy = &posterior.probabilities * &block.durations;
            let (mut rectification_gradient, mut concentration_gradient) =
                (DVector::zeros(occupancy.len()), posterior.concentration_score);
            let mut expected_counts = &occupancy * mean_rates.transpose();
            if !self.is_tight {
                let mut gains = mean_rates * block.durations.transpose();
                (mean_shapes.iter().enumerate().filter(|(other, _)| *other != axis))
                    .for_each(|(_, mean_shape)| gains.component_mul_assign(mean_shape));
                expected_counts = multiply_transposed(&posterior.probabilities, &gains);
                let mut residuals = multiply(&shapes[axis], &gains);
                residuals.ger(1.0, &rectification, &block.durations, -1.0);
                let (covariances, concentration_covariance) =
                    self.compute_covariances((axis, block), &posterior, residuals)?;
                rectification_gradient = -(&covariances * &block.durations);
                concentration_gradient += concentration_covariance;
                posterior.probabilities += covariances;
            }
            expected_counts.component_mul_assign(&shapes[axis]);
            value += posterior.log_normalizer + occupancy.dot(&rectification)
                - if axis == 0 { expected_counts.sum() } else { 0.0 };
            let statistics =
                multiply(&self.quadrature.statistics.transpose(), &posterior.probabilities);
            sums.push(AxisSums {
                spike_statistics: multiply_transposed(&block.counts, &statistics).transpose(),
                expected_counts,
                occupancy,
                rectification_gradient,
                concentration_gradient,
            });
        }
        Ok((value, sums))
    }

    /// The bound, and the sums of each axis.
    pub fn evaluate(&self, spikes: &Spikes) -> Result<(f64, Vec<AxisSums>)> {
        const BLOCKS_PER_ROUND: usize = 256;
        let mut value = spikes.totals.dot(&self.curves.biases) + spikes.log_base_measure;
        let mut totals: Vec<AxisSums> = Vec::new();
        for blocks in spikes.blocks.chunks(BLOCKS_PER_ROUND) {
            for result in parallel::map(blocks, |block| self.evaluate_block(block)) {
                let (block_value, sums) = result?;
                value += block_value;
                for (total, sums) in totals.iter_mut().zip(&sums) {
                    total.spike_statistics += &sums.spike_statistics;
                    total.expected_counts += &sums.expected_counts;
                    total.occupancy += &sums.occupancy;
                    total.rectification_gradient += &sums.rectification_gradient;
                    total.concentration_gradient += sums.concentration_gradient;
                }
                if totals.is_empty() {
                    totals = sums;
                }
            }
        }
        Ok((in_range("the lower bound", value)?, totals))
    }

    /// The gradient for the coefficients, with a column for each neuron, given each neuron's total count.
    pub fn compute_coefficient_gradient(
        &self,
        totals: &DVector<f64>,
        sums: &[AxisSums],
    ) -> DMatrix<f64> {
        let statistics = self.quadrature.statistics.transpose();
        let axis_dim = statistics.nrows();
        let mut gradient = DMatrix::zeros(1 + sums.len() * axis_dim, totals.len());
        gradient.set_row(0, &(totals.transpose() - sums[0].expected_counts.row_sum()));
        for (axis, sums) in sums.iter().enumerate() {
            let difference = &sums.spike_statistics - multiply(&statistics, &sums.expected_counts);
            gradient.rows_mut(1 + axis * axis_dim, axis_dim).copy_from(&difference);
        }
        gradient
    }
}

//! A discrete path between fixed ends, and Newton's method on its energy.
//!
//! The energy is `Σ Δθ·Δη / Δt` over the segments. Each term is a symmetrized relative entropy, so the
//! gradient needs no derivative of the metric. At the minimum, the energy and the nodes differ from the
//! squared distance and the geodesic by a series in even powers of the step size.

use super::numerical::HessianMetric;
use crate::Result;
use crate::linalg::{MatrixView, add_product, factor_cholesky, solve_triangular};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, zeros};

/// The placement of the nodes in time.
#[derive(Clone, Copy)]
pub(super) enum Spacing {
    Uniform,
    /// Quadratically denser at both ends, for an end near a boundary at a finite distance.
    Graded,
}

impl Spacing {
    /// The time of the node at this `fraction` of the node indices.
    fn compute_time(self, fraction: f64) -> f64 {
        match self {
            Self::Uniform => fraction,
            Self::Graded => fraction.powi(2) / (fraction.powi(2) + (1.0 - fraction).powi(2)),
        }
    }

    /// The inverse of `compute_time`.
    fn compute_fraction(self, time: f64) -> f64 {
        match self {
            Self::Uniform => time,
            Self::Graded => time.sqrt() / (time.sqrt() + (1.0 - time).sqrt()),
        }
    }
}

/// How a minimization ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Converged,
    /// The last step was shortened to stay in the domain.
    Constrained,
    Stalled,
}

pub(super) struct Path<'a> {
    metric: &'a dyn HessianMetric,
    spacing: Spacing,
    /// The natural parameters of the nodes, both ends included.
    thetas: Vec<Buffer>,
    /// Their mean parameters.
    etas: Vec<Buffer>,
}

/// The derivatives of the energy with respect to the interior nodes. The Hessian is block tridiagonal.
struct Derivatives {
    gradient: Vec<f64>,
    /// The metric at every node, both ends included.
    metrics: Vec<Buffer>,
    diagonal_blocks: Vec<Buffer>,
}

pub(super) fn subtract(a: &[f64], b: &[f64]) -> Buffer {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

impl<'a> Path<'a> {
    /// The path through `thetas`, or `None` if a node is outside the domain.
    pub fn new(
        metric: &'a dyn HessianMetric,
        spacing: Spacing,
        thetas: Vec<Buffer>,
    ) -> Option<Self> {
        let compute_mean = |theta: &Buffer| {
            metric.contains(theta).then(|| {
                let mut eta = zeros(theta.len());
                metric.write_mean(theta, &mut eta);
                eta
            })
        };
        let etas = thetas.iter().map(compute_mean).collect::<Option<_>>()?;
        Some(Self { metric, spacing, thetas, etas })
    }

    pub fn segment_count(&self) -> usize {
        self.thetas.len() - 1
    }

    /// The path with a node in the middle of each segment. Polynomial interpolation halves the number of Newton
    /// steps on a fine path, but on a coarse one it can overshoot.
    pub fn refine(&self) -> Option<Self> {
        let insert_nodes = |compute_node: &dyn Fn(usize) -> Buffer| {
            let mut thetas = vec![self.thetas[0].clone()];
            for (segment, end) in self.thetas[1..].iter().enumerate() {
                thetas.extend([compute_node(segment), end.clone()]);
            }
            Self::new(self.metric, self.spacing, thetas)
        };
        let linear = insert_nodes(&|k| self.compute_midpoint(k))?;
        let polynomial = insert_nodes(&|k| self.interpolate_at_index(k as f64 + 0.5));
        polynomial.filter(|path| path.compute_energy() < linear.compute_energy()).or(Some(linear))
    }

    fn compute_midpoint(&self, segment: usize) -> Buffer {
        let ends = self.thetas[segment].iter().zip(&self.thetas[segment + 1]);
        ends.map(|(a, b)| 0.5 * a + 0.5 * b).collect()
    }

    /// `Δθ·Δη` of a segment.
    fn compute_divergence(&self, segment: usize) -> f64 {
        let [theta_change, eta_change] = [&self.thetas, &self.etas]
            .map(|values| subtract(&values[segment + 1], &values[segment]));
        dot(&theta_change, &eta_change).abs()
    }

    /// `1 / Δt` of a segment.
    fn compute_weight(&self, segment: usize) -> f64 {
        let time = |node| self.spacing.compute_time(node as f64 / self.segment_count() as f64);
        (time(segment + 1) - time(segment)).recip()
    }

    /// `Δ / Δt` of `values` over a segment.
    fn compute_slope(&self, values: &[Buffer], segment: usize) -> Buffer {
        let weight = self.compute_weight(segment);
        values[segment + 1].iter().zip(&values[segment]).map(|(b, a)| weight * (b - a)).collect()
    }

    pub fn compute_energy(&self) -> f64 {
        (0..self.segment_count()).map(|k| self.compute_weight(k) * self.compute_divergence(k)).sum()
    }

    /// The velocity at the first node: the gradient there of `-energy / 2`.
    pub fn compute_initial_velocity(&self) -> Result<Buffer> {
        let mut raised = zeros(self.thetas[0].len());
        self.metric.solve(&self.thetas[0], &self.compute_slope(&self.etas, 0), &mut raised)?;
        let slope = self.compute_slope(&self.thetas, 0);
        Ok(slope.iter().zip(&raised).map(|(a, b)| 0.5 * (a + b)).collect())
    }

    /// The natural parameters at `time`.
    pub fn interpolate(&self, time: f64) -> Buffer {
        self.interpolate_at_index(self.spacing.compute_fraction(time) * self.segment_count() as f64)
    }

    /// The polynomial through the ten nodes nearest to the fractional `index`.
    fn interpolate_at_index(&self, index: f64) -> Buffer {
        let node_count = self.thetas.len().min(10);
        let first = (index as usize).saturating_sub(4).min(self.thetas.len() - node_count);
        let (nodes, origin) = (first..first + node_count, &self.thetas[index as usize]);
        let mut theta = origin.clone();
        for i in nodes.clone() {
            let others = nodes.clone().filter(|&j| j != i);
            let weight = others.map(|j| (index - j as f64) / (i as f64 - j as f64)).product();
            add_scaled(&mut theta, weight, &subtract(&self.thetas[i], origin));
        }
        theta
    }

    fn compute_metric(&self, theta: &[f64]) -> Buffer {
        let (mut matrix, mut axis) = (zeros(theta.len().pow(2)), zeros(theta.len()));
        for (j, column) in matrix.chunks_exact_mut(theta.len()).enumerate() {
            axis[j] = 1.0;
            self.metric.multiply(theta, &axis, column);
            axis[j] = 0.0;
        }
        matrix
    }

    fn differentiate(&self) -> Derivatives {
        let metrics: Vec<_> = self.thetas.iter().map(|theta| self.compute_metric(theta)).collect();
        let (mut gradient, mut diagonal_blocks) = (Vec::new(), Vec::new());
        for (k, metric) in metrics.iter().enumerate().take(self.segment_count()).skip(1) {
            let [theta_change, eta_change] = [&self.thetas, &self.etas].map(|values| {
                subtract(&self.compute_slope(values, k), &self.compute_slope(values, k - 1))
            });
            let mut lowered = zeros(theta_change.len());
            self.metric.multiply(&self.thetas[k], &theta_change, &mut lowered);
            gradient.extend(lowered.iter().zip(&eta_change).map(|(a, b)| -(a + b)));
            // The displaced node is a convex combination of three nodes, so it is in the domain.
            let weight = self.compute_weight(k - 1) + self.compute_weight(k);
            let increment = (1e-4 / dot(&lowered, &theta_change).abs().sqrt()).min(0.01 / weight);
            let mut displaced = self.thetas[k].clone();
            add_scaled(&mut displaced, increment, &theta_change);
            let mut block = self.compute_metric(&displaced);
            for (entry, g) in block.iter_mut().zip(metric) {
                *entry = 2.0 * weight * g - (*entry - g) / increment;
            }
            diagonal_blocks.push(block);
        }
        Derivatives { gradient, metrics, diagonal_blocks }
    }

    /// The Newton step, with `damping` times the metric added to the Hessian. Returns `None` unless that sum
    /// is positive definite.
    fn solve_step(&self, derivatives: &Derivatives, damping: f64) -> Option<Vec<f64>> {
        let Derivatives { gradient, metrics, diagonal_blocks } = derivatives;
        let dim = self.thetas[0].len();
        let mut step: Vec<f64> = gradient.iter().map(|x| -x).collect();
        // For each node, the Cholesky factor `L` of its pivot, and `L⁻¹` times its block with the next node.
        let mut factors: Vec<(Buffer, Buffer)> = Vec::new();
        for (index, block) in diagonal_blocks.iter().enumerate() {
            let (mut lower, weight) = (block.clone(), self.compute_weight(index + 1));
            add_scaled(&mut lower, damping * weight, &metrics[index + 1]);
            let (solved, remaining) = step.split_at_mut(index * dim);
            if let Some((_, coupling)) = factors.last() {
                let view = MatrixView::new(coupling, dim);
                add_product(&mut lower, -1.0, view.transpose(), view);
                for (x, column) in remaining.iter_mut().zip(coupling.chunks_exact(dim)) {
                    *x -= dot(column, &solved[(index - 1) * dim..]);
                }
            }
            factor_cholesky(&mut lower, dim).ok()?;
            solve_triangular(&lower, dim, false, &mut remaining[..dim]);
            let pairs = metrics[index + 1].iter().zip(&metrics[index + 2]);
            let mut coupling: Buffer = pairs.map(|(a, b)| -weight * (a + b)).collect();
            solve_triangular(&lower, dim, false, &mut coupling);
            factors.push((lower, coupling));
        }
        for (index, (lower, coupling)) in factors.iter().enumerate().rev() {
            let (current, solved) = step[index * dim..].split_at_mut(dim);
            for (column, x) in coupling.chunks_exact(dim).zip(solved) {
                add_scaled(current, -*x, column);
            }
            solve_triangular(lower, dim, true, current);
        }
        Some(step)
    }

    fn displace(&self, step: &[f64]) -> Option<Self> {
        let mut thetas = self.thetas.clone();
        for (theta, step) in thetas[1..].iter_mut().zip(step.chunks_exact(self.thetas[0].len())) {
            add_scaled(theta, 1.0, step);
        }
        Self::new(self.metric, self.spacing, thetas)
    }

    /// Minimizes the energy by Newton steps with Levenberg-Marquardt damping.
    pub fn minimize(&mut self, max_iteration_count: usize) -> Outcome {
        // The least eigenvalue of the Hessian, relative to its diagonal, is about this.
        let min_damping = (self.segment_count() as f64).powi(-2);
        let (mut damping, mut previous_decrement) = (0.0, f64::INFINITY);
        let mut outcome = Outcome::Stalled;
        for _ in 0..max_iteration_count {
            let (derivatives, energy) = (self.differentiate(), self.compute_energy());
            outcome = Outcome::Stalled;
            let decrement = loop {
                if let Some(step) = self.solve_step(&derivatives, damping) {
                    let decrement = -dot(&step, &derivatives.gradient) / energy;
                    // Near the minimum, the rounding error of the energy exceeds its decrease.
                    let is_local = damping == 0.0 && decrement < 1e-6;
                    match self.displace(&step) {
                        Some(path) if is_local || path.compute_energy() < energy => {
                            *self = path;
                            break if is_local { decrement } else { f64::INFINITY };
                        }
                        Some(_) if decrement < 1e-15 => return outcome,
                        Some(_) => {}
                        None => outcome = Outcome::Constrained,
                    }
                }
                damping = min_damping.max(4.0 * damping);
                if damping > 1e100 {
                    return outcome;
                }
            };
            if decrement < 1e-14 || decrement < 1e-10 && decrement > 0.25 * previous_decrement {
                return Outcome::Converged;
            }
            previous_decrement = decrement;
            damping = if damping > min_damping { 0.125 * damping } else { 0.0 };
        }
        outcome
    }
}

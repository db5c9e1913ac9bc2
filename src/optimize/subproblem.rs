//! The quadratic model of a loss, and its minimization by truncated conjugate gradients.

use super::problem::{Iterate, Problem};
use super::rule::Rule;
use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::simd::elementwise::all_finite;

/// The Hessian of a loss at one iterate.
pub(super) struct QuadraticModel<'a, 'p, 'm> {
    pub problem: &'a mut Problem<'p, 'm>,
    pub rule: &'a mut dyn Rule,
    pub centre: &'a Iterate,
    /// A buffer for displaced points.
    pub trial: &'a mut Iterate,
    /// The differential at `centre` before projection. It is empty until a product needs it.
    pub raw_gradient: Vec<f64>,
    /// The length of the finite differences, in the metric.
    pub difference_length: f64,
}

/// When conjugate gradients stop.
pub(super) struct Truncation {
    /// If it is infinite, the solution at negative curvature is that direction, with length 1.
    pub radius: f64,
    pub relative_residual: f64,
    pub max_product_count: usize,
}

/// A step that lowers the quadratic model.
pub(super) struct Solution {
    pub step: Vec<f64>,
    /// In the metric.
    pub length: f64,
    pub model_decrease: f64,
    /// Whether the radius or negative curvature ended the step.
    pub is_truncated: bool,
}

impl QuadraticModel<'_, '_, '_> {
    /// Writes the Hessian times `tangent`, whose norm is `length`. Returns whether it could be computed.
    fn multiply(&mut self, tangent: &[f64], length: f64, out: &mut [f64]) -> Result<bool> {
        let Self { problem, centre, trial, raw_gradient, .. } = self;
        let space = problem.space;
        let has_product = self.rule.write_hessian_product(&centre.point, tangent, out)?;
        if has_product && space.is_boundless() {
            return Ok(true);
        }
        // A shorter step would be lost in the rounding of the coordinates that it moves.
        let moved_size: f64 = tangent.iter().zip(&centre.point).map(|(v, x)| (v * x).abs()).sum();
        let min_step = space.precision().sqrt() * moved_size / dot(tangent, tangent);
        let step = (self.difference_length / length).max(min_step);
        let Ok(fraction) = space.retract(&centre.point, tangent, step, &mut trial.point) else {
            return Ok(false);
        };
        let step = step * fraction;
        if has_product {
            // Projecting the linearized differential at the displaced point adds the manifold's curvature.
            if raw_gradient.is_empty() {
                raw_gradient.resize(out.len(), 0.0);
                (problem.loss)(&centre.point, raw_gradient)?;
            }
            trial.gradient.copy_from_slice(raw_gradient);
            add_scaled(&mut trial.gradient, step, out);
            space.project(&trial.point, &mut trial.gradient);
        } else if !problem.try_evaluate(trial)? {
            return Ok(false);
        }
        let is_transported =
            space.transport_cotangent(&trial.point, &centre.point, &mut trial.gradient).is_ok();
        let (changes, scale) = (trial.gradient.iter().zip(&centre.gradient), step.recip());
        out.iter_mut().zip(changes).for_each(|(out, (moved, g))| *out = (moved - g) * scale);
        Ok(is_transported && all_finite(out))
    }

    /// Minimizes `gradient · s + s · H s / 2` from 0 (Steihaug, 1983). The preconditioner is the inverse of the
    /// metric, so recurrences give the lengths.
    pub fn solve(&mut self, gradient: &[f64], truncation: &Truncation) -> Result<Solution> {
        let (space, at, radius) = (self.problem.space, &self.centre.point, truncation.radius);
        // The recurrences run on a gradient of norm 1, so that their squares stay in range.
        let norm = space.compute_norm(at, gradient)?;
        let mut residual = Vec::from_iter(gradient.iter().map(|g| g / norm));
        let [mut step, mut direction, mut product] = [(); 3].map(|()| vec![0.0; at.len()]);
        let (mut step_square, mut cross_product, mut direction_square) = (0.0, 0.0, 0.0);
        let (mut previous_square, mut model_decrease, mut is_truncated) =
            (f64::INFINITY, 0.0, false);
        for _ in 0..truncation.max_product_count {
            product.copy_from_slice(&residual);
            space.precondition(at, &mut product)?;
            let residual_square = dot(&residual, &product);
            if residual_square <= truncation.relative_residual.powi(2)
                || self.problem.monitor.poll()
            {
                break;
            }
            let beta = residual_square / previous_square;
            direction.iter_mut().zip(&product).for_each(|(d, raised)| *d = beta * *d - raised);
            (cross_product, previous_square) = (beta * cross_product, residual_square);
            direction_square = residual_square + beta * beta * direction_square;
            let is_computed = self.multiply(&direction, direction_square.sqrt(), &mut product)?;
            let curvature = if is_computed { dot(&direction, &product) / norm } else { 0.0 };
            if curvature <= 0.0 && radius.is_infinite() {
                let step = direction.iter().map(|d| d / direction_square.sqrt()).collect();
                let model_decrease = -0.5 * norm * curvature / direction_square;
                return Ok(Solution { step, length: 1.0, model_decrease, is_truncated: true });
            }
            let slack = (radius * radius - step_square).max(0.0);
            let max_alpha = ((cross_product * cross_product + direction_square * slack).sqrt()
                - cross_product)
                / direction_square;
            is_truncated = residual_square >= max_alpha * curvature;
            let alpha = if is_truncated { max_alpha } else { residual_square / curvature };
            add_scaled(&mut step, alpha, &direction);
            step_square += alpha * (2.0 * cross_product + alpha * direction_square);
            cross_product += alpha * direction_square;
            model_decrease += norm * alpha * (residual_square - 0.5 * alpha * curvature);
            if is_truncated {
                break;
            }
            add_scaled(&mut residual, alpha / norm, &product);
            // Differences amplify rounding error outside the tangent space, where there is no curvature.
            space.project(at, &mut residual);
        }
        Ok(Solution { step, length: step_square.sqrt(), model_decrease, is_truncated })
    }
}

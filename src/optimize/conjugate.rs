//! Nonlinear conjugate gradients (Hager and Zhang, 2005).

use super::lbfgs::write_first_step;
use super::rule::{Rule, compute_direction};
use super::space::Space;
use super::{Lbfgs, Optimizer};
use crate::Result;
use crate::geometry::{Cotangent, Point, Smooth, Tangent};
use crate::linalg::vector::dot;
use crate::numeric::{Real, with_scratch};

/// Moves along the gradient plus a multiple of the last step, by the preconditioned Hager-Zhang rule.
///
/// It stores four vectors, where [`Lbfgs`] stores 22, and takes about twice the evaluations. It needs the line
/// search of [`minimize`](super::minimize).
#[derive(Clone, Debug, PartialEq)]
pub struct ConjugateGradient {
    /// Holds the last step and the change in the differential over it.
    pub(super) history: Lbfgs,
}

impl Default for ConjugateGradient {
    fn default() -> Self {
        Self { history: Lbfgs::new().memory(1) }
    }
}

impl ConjugateGradient {
    /// Conjugate gradients, which have no settings.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Rule for ConjugateGradient {
    fn write_direction(
        &mut self,
        space: &dyn Space,
        at: &[f64],
        gradient: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.history.pairs.clear();
        let is_embedded = space.is_embedded(at, gradient);
        self.history.update_history(space, at, gradient, is_embedded)?;
        let Some(pair) = self.history.pairs.front() else {
            return write_first_step(space, at, gradient, out);
        };
        let change_square = with_scratch([at.len()], |[raised_change]| {
            raised_change.copy_from_slice(&pair.change);
            space.precondition(at, raised_change).map(|()| dot(&pair.change, raised_change).abs())
        })?;
        out.copy_from_slice(gradient);
        space.precondition(at, out)?;
        let inverse_curvature = pair.curvature / change_square;
        let beta = (dot(&pair.change, out) - dot(&pair.step, gradient) / inverse_curvature)
            / pair.curvature;
        // On a quadratic, this scale gives about the length of an exact line search.
        let (scale, beta) = (2.0 * inverse_curvature, beta.max(0.0));
        out.iter_mut().zip(&pair.step).for_each(|(out, step)| *out = scale * (beta * step - *out));
        if is_embedded {
            space.project(at, out);
        }
        Ok(())
    }

    fn reset_state(&mut self) {
        self.history.reset_state();
    }

    fn needs_exact_search(&self) -> bool {
        true
    }
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for ConjugateGradient {
    const IS_DESCENT_METHOD: bool = true;

    fn reset(&mut self) {
        self.reset_state();
    }

    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        compute_direction(self, point, df)
    }

    fn as_rule(&mut self) -> Option<&mut dyn Rule> {
        Some(self)
    }
}

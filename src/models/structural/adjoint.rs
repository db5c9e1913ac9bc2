//! The backward pass of a sparse system: the disturbance smoother of de Jong (1989).
//!
//! The log-likelihood of the later steps has the gradient `r` in the state's mean, and `(r rᵀ - N) / 2` in its
//! covariance. No covariance is inverted, so any may be singular.

use super::forward::{ForwardPass, have_converged};
use super::system::System;
use crate::numeric::linalg::dot;
use crate::simd::rows::{
    add_sparse_outer_product, combine_rows, multiply_sparse, transform_symmetric,
};

/// `r` and `N`, which move from the filtered state of a step to its predicted state, and then to the step before.
pub(super) struct Adjoint<'a> {
    system: &'a System,
    pass: &'a ForwardPass,
    /// `r`, with a row for each state.
    pub gradients: Vec<f64>,
    /// `N` of the filtered state, and of the predicted one.
    pub filtered: Vec<f64>,
    pub predicted: Vec<f64>,
    /// Whether both, and all that depends only on them and on the gain, equal those of the step after.
    pub is_steady: bool,
    /// With `d` the prior covariance of the state with the predictor: `dᵀ r`, `N d` and `dᵀ N d`.
    pub projected_gradients: Vec<f64>,
    pub projected_information: Vec<f64>,
    pub quadratic_form: f64,
    /// The derivative of the whole log-likelihood in the predictor, for each column.
    pub scores: Vec<f64>,
    next_gradients: Vec<f64>,
    scratch: [Vec<f64>; 2],
}

impl<'a> Adjoint<'a> {
    /// The adjoint after the last step, with `width` columns.
    pub fn new(system: &'a System, pass: &'a ForwardPass, width: usize) -> Self {
        let (square, gradients) = (vec![0.0; system.stride.pow(2)], vec![0.0; system.size * width]);
        Self {
            system,
            pass,
            next_gradients: gradients.clone(),
            gradients,
            filtered: square.clone(),
            predicted: square.clone(),
            is_steady: false,
            projected_gradients: vec![0.0; width],
            projected_information: vec![0.0; system.stride],
            quadratic_form: 0.0,
            scores: vec![0.0; width],
            scratch: [square.clone(), square],
        }
    }

    /// Computes the projections at the filtered state of `step`.
    #[inline]
    pub fn project(&mut self, step: usize) {
        let indices = &self.pass.gain_indices;
        self.is_steady &= step > 0 && indices[step - 1] == indices[step];
        let covariance = &self.pass.get_covariance(step, 0)[..self.system.size];
        combine_rows(covariance, &self.gradients, &mut self.projected_gradients);
        if !self.is_steady {
            combine_rows(covariance, &self.filtered, &mut self.projected_information);
            self.quadratic_form = dot(covariance, &self.projected_information[..covariance.len()]);
        }
    }

    /// Minus the second derivative of the whole log-likelihood in the predictor of `step`, after `project`.
    #[inline]
    pub fn compute_information(&self, step: usize) -> f64 {
        let precision = self.pass.get_gain(step).precision;
        precision + precision * precision * self.quadratic_form
    }

    /// Moves to the predicted state of `step`. `scores` must hold those of its own log-evidence.
    #[inline]
    pub fn undo_update(&mut self, step: usize) {
        let (loading, precision) = (&self.system.loading, self.pass.get_gain(step).precision);
        let pairs = self.scores.iter_mut().zip(&self.projected_gradients);
        pairs.for_each(|(score, projection)| *score -= precision * projection);
        add_sparse_outer_product(1.0, loading, &self.scores, &mut self.gradients);
        if self.is_steady {
            return;
        }
        // `N` gains `z wᵀ + w zᵀ`, for the loading `z`.
        let half_information = 0.5 * self.compute_information(step);
        let row = &mut self.scratch[0][..self.system.stride];
        row.iter_mut().zip(&self.projected_information).for_each(|(out, x)| *out = -precision * x);
        loading.iter().for_each(|&(i, z)| row[i] += half_information * z);
        self.predicted.copy_from_slice(&self.filtered);
        for &(j, z) in loading {
            let column = self.predicted[j..].iter_mut().step_by(self.system.stride);
            column.zip(&row[..self.system.size]).for_each(|(out, x)| *out += z * x);
        }
        add_sparse_outer_product(1.0, loading, row, &mut self.predicted);
    }

    /// Moves from the predicted state of `step` to the filtered state of the step before.
    #[inline]
    pub fn undo_prediction(&mut self, step: usize) {
        let (System { transposed_transition, stride, .. }, [scratch, next]) =
            (self.system, &mut self.scratch);
        multiply_sparse(
            transposed_transition,
            &self.gradients,
            self.scores.len(),
            &mut self.next_gradients,
        );
        std::mem::swap(&mut self.gradients, &mut self.next_gradients);
        if !self.is_steady {
            transform_symmetric(transposed_transition, &self.predicted, *stride, scratch, next);
            let indices = &self.pass.gain_indices;
            self.is_steady =
                indices[step - 1] == indices[step] && have_converged(next, &self.filtered);
            std::mem::swap(next, &mut self.filtered);
        }
    }
}

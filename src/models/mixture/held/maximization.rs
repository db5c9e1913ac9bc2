//! The M step and the projection of a mixture with holds. `reference` has the held values.

use super::holds::{HoldExtent, Holds};
use super::parameters::HeldFamily;
use crate::numeric::special::normalize_logs;
use crate::optimize::{SearchAxis, maximize_by_differences};
use crate::{Error, Result};

impl Holds {
    /// The index of the first log-weight among the coordinates.
    pub fn get_weight_offset(&self) -> usize {
        self.is_held.len() - self.extents.len()
    }

    /// The indices of the log-weights that are free, or none if no weight is held.
    fn list_rescaled_weights(&self) -> Vec<usize> {
        let indices = self.get_weight_offset()..self.is_held.len();
        let has_held_weight = self.is_held[indices.clone()].contains(&true);
        indices.filter(|&index| has_held_weight && !self.is_held[index]).collect()
    }

    /// Copies the held coordinates to `p`, and scales its free weights to their total in `reference`.
    pub fn restore(&self, reference: &[f64], p: &mut [f64]) {
        copy_held(&self.is_held, reference, p);
        let indices = self.list_rescaled_weights();
        let [mut log_weights, mut reference_log_weights] =
            [&*p, reference].map(|p| Vec::from_iter(indices.iter().map(|&index| p[index])));
        if log_weights.iter().all(|&log_weight| log_weight == f64::NEG_INFINITY) {
            return indices.iter().for_each(|&index| p[index] = reference[index]);
        }
        normalize_logs(&mut log_weights);
        let log_total = normalize_logs(&mut reference_log_weights).max(f64::NEG_INFINITY);
        indices.iter().zip(log_weights).for_each(|(&index, log)| p[index] = log + log_total);
    }

    /// Converts the `gradient` at `p` of the mixture without holds to that within them.
    pub fn project_gradient(&self, p: &[f64], gradient: &mut [f64]) {
        let indices = self.list_rescaled_weights();
        let gradient_total: f64 = indices.iter().map(|&index| gradient[index]).sum();
        let weight_total: f64 = indices.iter().map(|&index| p[index].exp()).sum();
        for &index in indices.iter().filter(|_| weight_total > 0.0) {
            gradient[index] -= p[index].exp() / weight_total * gradient_total;
        }
        (gradient.iter_mut().zip(&self.is_held))
            .filter(|(_, is_held)| **is_held)
            .for_each(|(x, _)| *x = 0.0);
    }

    /// Replaces each partly held component of `next`, its estimate without holds, by the estimate within them.
    /// `current` has the coordinates of the E step.
    pub fn constrain_components(
        &self,
        family: &dyn HeldFamily,
        reference: &[f64],
        current: &[f64],
        next: &mut [f64],
    ) -> Result<()> {
        let count = family.get_coordinate_count();
        for k in (0..self.extents.len()).filter(|&k| self.extents[k] == HoldExtent::Partial) {
            let range = k * count..(k + 1) * count;
            let component = PartialHold {
                family,
                is_held: &self.is_held[range.clone()],
                reference: &reference[range.clone()],
            };
            let estimate =
                component.minimize_divergence(&next[range.clone()], &current[range.clone()]);
            next[range].copy_from_slice(&estimate.map_err(|error| error.at_component(k))?);
        }
        Ok(())
    }
}

fn copy_held(is_held: &[bool], reference: &[f64], p: &mut [f64]) {
    let entries = p.iter_mut().zip(reference).zip(is_held);
    entries.filter(|(_, is_held)| **is_held).for_each(|((x, value), _)| *x = *value);
}

/// One component, of which some coordinates are held.
struct PartialHold<'a> {
    family: &'a dyn HeldFamily,
    is_held: &'a [bool],
    reference: &'a [f64],
}

impl PartialHold<'_> {
    /// The component with the held coordinates that has the least relative entropy from the estimate `maximum`.
    /// In an exponential family it maximizes the expected log-likelihood.
    fn minimize_divergence(&self, maximum: &[f64], current: &[f64]) -> Result<Vec<f64>> {
        let mut estimate = maximum.to_vec();
        let is_exact =
            self.family.is_normal_family() && self.shift_normal(maximum, &mut estimate)?;
        copy_held(self.is_held, self.reference, &mut estimate);
        if is_exact {
            return Ok(estimate);
        }
        let evaluate = |mut q: Vec<f64>| match self.family.project(&mut q) {
            true => (-self.family.compute_divergence(maximum, &q)).max(f64::NEG_INFINITY),
            false => f64::NEG_INFINITY,
        };
        if evaluate(current.to_vec()) > evaluate(estimate.clone()) {
            estimate.copy_from_slice(current);
        }
        let free_indices = (0..maximum.len()).filter(|&index| !self.is_held[index]);
        let axes: Vec<_> =
            free_indices.map(|index| SearchAxis { index, is_scale: false }).collect();
        let objective = |points: Vec<Vec<f64>>| points.into_iter().map(evaluate).collect();
        let mut estimate =
            maximize_by_differences(&estimate, &axes, &objective).ok_or_else(|| {
                Error::degenerate("its held parameters give its rows probability zero")
            })?;
        self.family.project(&mut estimate);
        Ok(estimate)
    }

    /// Writes the normal with the held means and with the second moments of `maximum` about them. Returns whether
    /// that is the constrained estimate, which it is unless a full covariance or its mean is held in part.
    fn shift_normal(&self, maximum: &[f64], out: &mut [f64]) -> Result<bool> {
        let column_count = self.family.get_column_count();
        let (mean_flags, covariance_flags) = self.is_held.split_at(column_count);
        if mean_flags.contains(&true) {
            // An equal mixture of `maximum` and its reflection in the held means has exactly those moments.
            let mut reflection = maximum.to_vec();
            for j in (0..column_count).filter(|&j| mean_flags[j]) {
                reflection[j] = self.reference[j] + (self.reference[j] - maximum[j]);
            }
            self.family.average_moments(maximum, &reflection, out)?;
        }
        let is_full = covariance_flags.len() > column_count;
        let held_count = covariance_flags.iter().filter(|&&is_held| is_held).count();
        let is_axial = !is_full && !covariance_flags.is_empty();
        Ok(is_axial
            || !mean_flags.contains(&false) && held_count == 0
            || !mean_flags.contains(&true) && held_count == column_count * (column_count + 1) / 2)
    }
}

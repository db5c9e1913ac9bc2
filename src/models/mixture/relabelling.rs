//! Hartigan's rule for a partition into normals with full covariances.
//!
//! With few rows per column, a row is likely under a covariance mostly because that was fitted to it, so EM rarely
//! reassigns it. Adding a row at squared distance `m` to a component of weight `n` changes the maximal
//! log-likelihood by `-(n/2) log(1 + m/n)`, and removing it by `-(n/2) log(1 - m/n)`, beside the terms
//! that do not depend on `m`. This rule assigns each row to the component where it adds most.

use std::ops::ControlFlow;

use super::DynMixture;
use crate::Result;
use crate::data::Dataset;
use crate::family::batch::Block;
use crate::numeric::Real;
use crate::numeric::special::arg_max;

impl<T: Real> DynMixture<T> {
    /// Whether the components are full normals that have more parameters than rows, but are not singular.
    pub(super) fn needs_relabelling(&self, data: &Dataset<'_, T>) -> bool {
        let family = self.component();
        let is_full_normal = family.is_normal() && family.dim() > 4 * data.width();
        is_full_normal
            && self.component_count() > 1
            && !data.has_missing()
            && (2 * self.component_count() * data.width()..self.dim()).contains(&data.rows())
    }

    /// Applies the rule to `labels`, of which `p` is the estimate. Returns how many changed.
    pub(super) fn relabel_rows(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        labels: &mut [usize],
    ) -> Result<usize> {
        let (family, k, (components, log_weights)) =
            (self.component(), self.component_count(), self.split(p));
        let mode_log_densities: Vec<f64> =
            components.map(|p| family.log_density(p, &p[..data.width()])).collect();
        let sizes: Vec<f64> =
            log_weights.iter().map(|log| log.exp() * data.rows() as f64).collect();
        let mut kernel = self.create_component_kernel(p, p, data);
        let (mut scores, mut change_count) = (Block::default(), 0);
        data.scan(|batch| {
            scores.reshape(batch.x.rows(), k);
            scores.fill(0.0);
            kernel.load(&batch.x);
            kernel.score(&batch.x, &mut scores);
            for (i, label) in labels[batch.first..][..batch.x.rows()].iter_mut().enumerate() {
                let weight = batch.weights.column(0)[i].f64().max(1e-9);
                let compute_gain = |c: usize| {
                    let squared_distance =
                        2.0 * (mode_log_densities[c] - scores.column(c)[i].f64());
                    let size = if c == *label { -sizes[c] } else { sizes[c] } / weight;
                    mode_log_densities[c] + log_weights[c]
                        - 0.5 * size * (squared_distance / size).max(-0.999).ln_1p()
                };
                let best = arg_max((0..k).map(compute_gain));
                change_count += usize::from(std::mem::replace(label, best) != best);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(change_count)
    }
}

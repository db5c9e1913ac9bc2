//! Direct maximization of the likelihood, for cases in which EM stalls.
//!
//! EM changes a variance in proportion to its square, and a coefficient in proportion to its noise. So
//! it converges slowly to a small variance, and under a variance of zero it does not move.

use super::structure::{InitialMode, LinearStructure, StartStrategy, SystemParameters};
use crate::fitting::EmProgress;
use crate::optimize::{BatchObjective, SearchAxis, maximize_by_differences};

/// A gradient takes two filter passes per parameter. With more parameters, refine only if a noise is singular.
const MAX_PARAMETER_COUNT: usize = 64;

impl LinearStructure {
    /// The free coordinates, except those of the first state's covariance.
    pub fn list_axes(&self) -> Vec<SearchAxis> {
        const FREE: f64 = 1.0;
        const SCALE: f64 = 2.0;
        let mut flags = self.given_parameters.clone();
        flags.maps_mut().into_iter().flat_map(|map| map.parts()).for_each(|part| part.fill(0.0));
        flags.initial.coefficients.fill(f64::from(self.initial_mode != InitialMode::Held));
        for (map, given, free) in [
            (&mut flags.dynamics, &self.given_parameters.dynamics, &self.free_dynamics),
            (&mut flags.emission, &self.given_parameters.emission, &self.free_emission),
        ] {
            free.coefficients().for_each(|entry| map.coefficients[entry] = FREE);
            for &j in free.rows.iter().filter(|&&j| free.noise && given.lower[(j, j)] > 0.0) {
                let rows = free.rows.iter().filter(|&&i| i == j || i > j && free.correlations);
                rows.for_each(|&i| map.lower[(i, j)] = if i == j { SCALE } else { FREE });
            }
        }
        let flags = flags.pack().into_iter().enumerate().filter(|&(_, flag)| flag > 0.0);
        flags.map(|(index, flag)| SearchAxis { index, is_scale: flag == SCALE }).collect()
    }

    /// A long series determines a few variances well, and a second optimum is then unlikely.
    pub fn is_well_determined(&self) -> bool {
        self.start_strategy == StartStrategy::Variances
            && self.given.constraints.fit.data_size.row_count > 2048.0
    }

    /// Whether some noise is so small relative to its variable that EM may have stalled.
    fn is_nearly_singular(&self, p: &[f64]) -> bool {
        let SystemParameters { dynamics, emission, .. } = self.unpack(p);
        let predictions = &emission.coefficients * &emission.regressor_factor;
        [(&dynamics.lower, &dynamics.regressor_factor), (&emission.lower, &predictions)].iter().any(
            |(lower, scale_factor)| {
                (0..lower.nrows()).any(|j| lower[(j, j)] <= 1e-3 * scale_factor.row(j).norm())
            },
        )
    }

    /// Improves `p` by L-BFGS, once EM has stalled or has cost as much as L-BFGS would. Otherwise returns `None`.
    pub fn refine_with_lbfgs(
        &self,
        p: &[f64],
        EmProgress { iteration_count, has_stalled }: EmProgress,
        objective: BatchObjective<'_>,
    ) -> Option<Vec<f64>> {
        let axes = self.list_axes();
        let should_refine = has_stalled && self.start_strategy != StartStrategy::Subspace
            || iteration_count == 1 && self.is_well_determined()
            || iteration_count.is_multiple_of(2 * axes.len());
        if !should_refine
            || axes.len() > MAX_PARAMETER_COUNT
                && !(self.start_strategy == StartStrategy::Given && self.is_nearly_singular(p))
        {
            return None;
        }
        let normalize = |p: Vec<f64>| {
            let mut parameters = self.unpack(&p);
            let maps = parameters.maps_mut().into_iter();
            for (j, mut column) in maps.flat_map(|map| map.lower.column_iter_mut().enumerate()) {
                column *= column[j].signum();
            }
            self.tie_initial_factor(&mut parameters);
            parameters.pack()
        };
        let evaluate =
            |points: Vec<Vec<f64>>| objective(points.into_iter().map(normalize).collect());
        let mut next = normalize(maximize_by_differences(p, &axes, &evaluate)?);
        self.project_to_constraints(&mut next).then_some(next)
    }
}

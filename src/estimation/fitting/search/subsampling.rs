//! A search that begins on a subsample of the rows.

use super::{RestartState, Search, SearchLog};
use crate::fitting::{FitOptions, apply_probability_floor};
use crate::numeric::{Real, substream};
use crate::{Error, Result};

/// The number of a subsample's optima that are scored on all the rows.
const SUBSAMPLE_CANDIDATE_COUNT: usize = 4;

impl<'m, T: Real> Search<'_, 'm, T> {
    /// Searches a subsample of about `size` rows, and continues from its best optimum on all of them.
    pub(super) fn run_on_subsample(&mut self, size: usize, options: &FitOptions<'m>) -> Result<()> {
        let problem = self.multistart.problem;
        let mut optima = Vec::new();
        let rng = &mut substream(self.seed, usize::MAX);
        problem.sample(size, rng, &options.monitor, &mut |sample, rows| {
            let locate_row = |error: Error| error.map_row(|index| rows[index]);
            let Some(strategy) = sample.strategy() else { return Ok(()) };
            let mut search = Search::new(sample, strategy, options, SearchLog::default());
            search.run_starts(options).map_err(locate_row)?;
            optima = search.merge_agreeing_candidates();
            let log = search.multistart.log;
            let collapsed = log.collapsed.into_iter().map(locate_row).collect();
            self.multistart.log = SearchLog { collapsed, max_spurious_objective: None, ..log };
            Ok(())
        })?;
        // Subsample objectives are biased upward by overfitting, so rank the candidates on the full data.
        let score = |(mut p, restart_count): (Vec<f64>, usize)| {
            let mut objective = problem.mean_objective(&p)?;
            if objective == f64::NEG_INFINITY {
                apply_probability_floor(&mut p, &[], |p| problem.project_to_constraints(p));
                objective = problem.mean_objective(&p)?;
            }
            Ok((objective, p, restart_count))
        };
        let scored = self
            .multistart
            .run_task(8, || optima.into_iter().map(score).collect::<Result<Vec<_>>>());
        let mut scored = scored?;
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let best_objective = scored.first().map_or(0.0, |best| best.0);
        let mut candidates = Vec::new();
        for (objective, p, restart_count) in scored {
            // Sampling error lowers the log-likelihood by about half a nat for each coordinate.
            if objective + p.len() as f64 / size as f64 >= best_objective {
                candidates.extend(self.multistart.create_candidates(
                    vec![Ok(p)],
                    restart_count,
                    true,
                )?);
            } else {
                self.multistart.log.pruned_count += restart_count;
            }
        }
        self.run_candidates(candidates)
    }

    /// The best distinct optima, each with the number of restarts that ended there.
    fn merge_agreeing_candidates(&self) -> Vec<(Vec<f64>, usize)> {
        let are_same =
            |a: &RestartState, b: &RestartState| a.score() - b.score() <= self.get_resolution(a);
        let merge = |group: &[RestartState]| {
            (
                group[0].run.point().to_vec(),
                group.iter().map(|candidate| candidate.restart_count).sum(),
            )
        };
        self.candidates.chunk_by(are_same).take(SUBSAMPLE_CANDIDATE_COUNT).map(merge).collect()
    }
}

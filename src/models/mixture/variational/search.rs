//! The starts of a variational fit, and the merges, deletions and splits that select its number of components.

use super::posterior::PosteriorParts;
use super::problem::VariationalProblem;
use crate::data::Dataset;
use crate::family::{
    MoveEffort, MoveProposals, SearchStrategy, StartGenerator, StartPolicy, SufficientStatistics,
};
use crate::fitting::{EmProblem, Fit, FitOptions, SearchProblem, StepOutputs, search};
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::{arg_max, times};
use crate::optimize::Monitor;
use crate::{ErrorKind, Result};

/// The number of merges that an iteration evaluates, and of each kind of move that is run from an optimum.
const MAX_TRIAL_COUNT: usize = 2;

/// A run is expected to gain at most this many times the gain of its next step.
const EXTRAPOLATION_STEP_COUNT: f64 = 5.0;

/// A move is run if its extrapolated ELBO is within this many nats of the optimum.
const MOVE_MARGIN: f64 = 3.0;

/// Two components and their moment-matched replacement.
struct Merge {
    pair: [usize; 2],
    mean: Vec<f64>,
    /// The loss in the expected log-likelihood of their rows, given the labels.
    loss: f64,
    /// The total entropy of the label among those rows. The merge recovers at most this much of `loss`.
    label_entropy: f64,
}

/// The result of two EM steps from some point.
struct Trial {
    p: Vec<f64>,
    /// The mean objective after the first step, which is a lower bound on that at `p`.
    objective: f64,
    /// `objective`, plus the gain that further steps are expected to make.
    extrapolated_objective: f64,
}

impl VariationalProblem<'_> {
    /// Runs the search. The result's `log_likelihood` is the ELBO.
    pub fn solve(self, options: &mut FitOptions<'_>) -> Result<(PosteriorParts, Fit<Vec<f64>>)> {
        self.run_with_starts(&options.monitor.clone(), |problem| {
            let fit = search(problem, problem, None, options)?;
            Ok((problem.split_posterior(&fit.model), fit))
        })
    }

    /// Calls `run` with this problem and its `start_strategy`.
    pub fn run_with_starts<R>(
        self,
        monitor: &Monitor<'_>,
        run: impl FnOnce(&VariationalProblem<'_>) -> Result<R>,
    ) -> Result<R> {
        let count = monitor.run_task(self.step_cost(), || self.count_start_components())?;
        let strategy = self.model.create_strategy(count);
        run(&VariationalProblem { start_strategy: Some(&*strategy), ..self })
    }

    /// The largest number of components, up to the maximum, for which the data have enough distinct rows.
    fn count_start_components(&self) -> Result<usize> {
        let validate = |count| self.model.create_strategy(count).validate_data(self.data());
        let max_count = self.model.get_max_state_count();
        match validate(max_count) {
            Err(error) if error.kind() == ErrorKind::DegenerateData => {
                let counts = Vec::from_iter(2..max_count);
                Ok(1 + counts.partition_point(|&count| validate(count).is_ok()))
            }
            result => result.map(|()| max_count),
        }
    }

    /// The posterior given the responsibilities under the model `p`.
    fn create_start(&self, p: &[f64]) -> Result<Vec<f64>> {
        Ok(self.update_posterior(p, &vec![0.0; self.count_components(p)])?.0)
    }

    fn run_trial(&self, p: &[f64]) -> Option<Trial> {
        let first = self.step(p, StepOutputs::All).ok()?;
        let second = self.step(&first.next, StepOutputs::All).ok()?;
        let gain = (second.objective - first.objective).max(0.0);
        let extrapolated_objective = second.objective + EXTRAPOLATION_STEP_COUNT * gain;
        Some(Trial { p: second.next, objective: second.objective, extrapolated_objective })
    }

    fn create_merge(&self, posterior: &PosteriorParts, pair: [usize; 2]) -> Option<Merge> {
        let component = self.model.get_component();
        let members = pair.map(|i| (&posterior.means[i], posterior.counts[i].max(1e-9)));
        let weight = members[0].1 + members[1].1;
        let centre = members[usize::from(members[1].1 > members[0].1)].0;
        let [mut sums, mut expected] = [(); 2].map(|()| vec![0.0; component.sum_count()]);
        for (mean, count) in members {
            self.model.write_expected_sums(mean, centre, &mut expected);
            add_scaled(&mut sums, count, &expected);
        }
        let statistics = SufficientStatistics::with_total_weight::<f64>(weight, false).part(&sums);
        let mut merged = centre.clone();
        component.estimate(centre, statistics, &mut merged).ok()?;
        let (mut loss, mut label_entropy) = (0.0, 0.0);
        for (mean, count) in members {
            loss += count * self.model.compute_relative_entropy(mean, &merged);
            label_entropy -= times(count, (count / weight).ln());
        }
        Some(Merge { pair, mean: merged, loss, label_entropy })
    }

    /// The merges of a component with its nearest neighbour that could raise the ELBO, in order of their loss.
    /// It reads no rows.
    fn propose_merges(&self, posterior: &PosteriorParts) -> Vec<Vec<f64>> {
        let (k, means) = (posterior.counts.len(), &posterior.means);
        let find_nearest = |i: usize| {
            let nearest = arg_max((0..k).map(|j| match j == i {
                true => f64::NEG_INFINITY,
                false => -self.model.compute_relative_entropy(&means[i], &means[j]),
            }));
            (nearest != i).then_some([i.min(nearest), i.max(nearest)])
        };
        let mut pairs: Vec<[usize; 2]> = (0..k).filter_map(find_nearest).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let mut merges: Vec<Merge> =
            pairs.into_iter().filter_map(|pair| self.create_merge(posterior, pair)).collect();
        merges.sort_by(|a, b| a.loss.total_cmp(&b.loss));
        let Ok(surrogate) = self.compute_surrogate(posterior) else { return Vec::new() };
        let apply_if_plausible = |merge: Merge| {
            let merged = posterior.merge_components(merge.pair, merge.mean);
            let saving = surrogate.divergence - self.compute_surrogate(&merged).ok()?.divergence;
            // The expected log-likelihood also gains up to a nat for each parameter that is removed.
            let max_gain = merge.label_entropy + saving + self.model.get_component().dim() as f64;
            (merge.loss < max_gain + MOVE_MARGIN).then(|| merged.to_coordinates())
        };
        merges.into_iter().filter_map(apply_if_plausible).take(MAX_TRIAL_COUNT).collect()
    }

    /// A posterior with one component fewer than `p`, whose ELBO exceeds what EM from `p` is expected to reach.
    pub fn find_better_merge(&self, p: &[f64]) -> Option<Vec<f64>> {
        let merges = self.propose_merges(&self.split_posterior(p));
        let current = (!merges.is_empty()).then(|| self.run_trial(p))??;
        let mut trials = merges.iter().filter_map(|merged| self.run_trial(merged));
        trials.find(|trial| trial.objective > current.extrapolated_objective).map(|trial| trial.p)
    }

    /// The best deletions and merges from the optimum `p`, unless they lower the ELBO by far.
    fn propose_removals(&self, p: &[f64]) -> Result<Vec<Vec<f64>>> {
        const MAX_DELETION_COUNT: usize = 8;
        let posterior = self.split_posterior(p);
        let mut indices = Vec::from_iter(0..posterior.counts.len());
        if indices.len() == 1 {
            return Ok(Vec::new());
        }
        indices.sort_by(|&a, &b| posterior.counts[a].total_cmp(&posterior.counts[b]));
        let deletions = (indices.into_iter().take(MAX_DELETION_COUNT))
            .map(|index| posterior.delete_component(index).to_coordinates());
        let min_objective = self.mean_objective(p)? - MOVE_MARGIN / self.data().total_weight();
        // The first step reassigns the rows, and its gain does not predict that of later steps.
        let mut trials: Vec<Trial> = (deletions.chain(self.propose_merges(&posterior)))
            .filter_map(|start| self.run_trial(&self.step(&start, StepOutputs::Next).ok()?.next))
            .filter(|trial| trial.extrapolated_objective > min_objective)
            .collect();
        trials.sort_by(|a, b| b.objective.total_cmp(&a.objective));
        Ok(trials.into_iter().take(MAX_TRIAL_COUNT).map(|trial| trial.p).collect())
    }
}

impl SearchStrategy<f64> for VariationalProblem<'_> {
    fn state_count(&self) -> usize {
        self.start_strategy.map_or(1, |strategy| strategy.state_count())
    }

    fn start_policy(&self, _: &Dataset<'_>) -> StartPolicy {
        if self.state_count() == 1 { StartPolicy::Single } else { StartPolicy::Adaptive(3) }
    }

    fn get_subsample_size(&self, data: &Dataset<'_>) -> Option<usize> {
        self.start_strategy?.get_subsample_size(data)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let strategy = self.start_strategy.ok_or_else(crate::Error::no_maximum)?;
        let generate_model = strategy.prepare_starts(data, seed)?;
        Ok(Box::new(move |index| self.create_start(&generate_model(index)?)))
    }

    /// Removals, and the moves of a maximum-likelihood fit. Those first merge two components, so on a model with
    /// a duplicated component they add one.
    fn propose_moves(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let mut proposals =
            MoveProposals { significant: self.propose_removals(p)?, ..MoveProposals::default() };
        if effort == MoveEffort::Minimal {
            return Ok(proposals);
        }
        let mut posterior = self.split_posterior(p);
        if posterior.counts.len() < self.state_count() {
            posterior = posterior.duplicate_component(arg_max(posterior.counts.iter().copied()));
        }
        let strategy = self.model.create_strategy(posterior.counts.len());
        let model = posterior.compute_mean_model(self.concentration);
        let moves = strategy.propose_moves(&model, data, seed, effort)?;
        let create_starts = |models: Vec<Vec<f64>>| {
            let models = models.into_iter().take(MAX_TRIAL_COUNT);
            models.filter_map(|p| self.create_start(&strategy.refine_start(p, data)).ok())
        };
        proposals.significant.extend(create_starts(moves.significant));
        proposals.speculative.extend(create_starts(moves.speculative));
        Ok(proposals)
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.model.create_strategy(self.count_components(p)).sort_components(p);
    }
}

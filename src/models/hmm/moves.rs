//! The mixture's split-merge proposals for a hidden Markov model, evaluated on the rows in sequence order.

use super::HiddenMarkov;
use super::maximization::HmmParts;
use super::search::HmmSearch;
use crate::Result;
use crate::data::{Dataset, Subsample};
use crate::family::{Estimable, MoveEffort, MoveProposals};
use crate::fitting::{
    EmProblem, LatentModel, MemoryProblem, Objective, StepOutputs, apply_probability_floor,
};
use crate::mixture::DynMixture;
use crate::mixture::{
    FeatureMatrix, MoveRequest, Relocation, RowDependence, StepObserver, iterate_em,
};

/// The rows of a subset form runs, each of which is a sequence.
impl<F: Estimable> RowDependence<f64> for HmmSearch<'_, '_, F> {
    fn smooth_features(
        &self,
        features: FeatureMatrix,
        subset: &Subsample,
        seed: u64,
    ) -> FeatureMatrix {
        match self.series.data.is_discrete() || seed % 4 != 3 {
            true => features.compute_moving_average(4, &subset.get_run_lengths()),
            false => features,
        }
    }

    fn fit_pair(
        &self,
        _: &DynMixture<f64>,
        subset: &Subsample,
        subset_data: &Dataset<'_, f64>,
        start: Vec<f64>,
        observer: StepObserver<'_>,
    ) -> Result<Vec<f64>> {
        let series = self.to_series(subset);
        let template = HiddenMarkov::create_template(self.model.emission.family.clone(), 2, false);
        let mut data = LatentModel::bind(&template, &series)?;
        data.data.require_every_column()?;
        data.data.resolution = subset_data.resolution.clone();
        let objective = Objective::new(&template, None, data.data.get_size(), false)?;
        let problem = MemoryProblem::new(&objective, &data, None);
        let step =
            |p: &[f64]| problem.step(p, StepOutputs::All).map(|step| (step.next, step.objective));
        let start = template.attach_chain(start, |from, to| if from == to { 9.0 } else { 1.0 });
        iterate_em(&step, start, observer)
    }
}

/// Updates the `k` by `k` transition `counts`: merges state `freed` into `target`, then reuses `freed` for
/// `fraction` of state `source`, or for a new state if there is no `source`.
fn relocate_counts(counts: &mut [f64], k: usize, relocation: &Relocation) {
    let Relocation { target, freed, source, fraction } = *relocation;
    (0..k).for_each(|to| counts[target * k + to] += std::mem::take(&mut counts[freed * k + to]));
    (0..k).for_each(|from| {
        counts[from * k + target] += std::mem::take(&mut counts[from * k + freed])
    });
    let Some(source) = source else {
        for other in 0..k {
            counts[other * k + freed] = fraction * counts[other * k..][..k].iter().sum::<f64>();
            counts[freed * k + other] = fraction / k as f64;
        }
        counts[freed * (k + 1)] = fraction;
        return;
    };
    let stay_count = counts[source * (k + 1)];
    for other in 0..k {
        for (old, new) in
            [(source * k + other, freed * k + other), (other * k + source, other * k + freed)]
        {
            if other != source && other != freed {
                counts[new] = fraction * counts[old];
                counts[old] -= counts[new];
            }
        }
    }
    let switch_count = 0.2 * fraction * (1.0 - fraction) * stay_count;
    counts[source * (k + 1)] = (1.0 - fraction) * stay_count - switch_count;
    counts[freed * (k + 1)] = fraction * stay_count - switch_count;
    (counts[source * k + freed], counts[freed * k + source]) = (switch_count, switch_count);
}

impl<F: Estimable> HmmSearch<'_, '_, F> {
    /// The mixture's split-merge proposals. An exhaustive search may add `p` with smoothed transitions.
    pub(super) fn propose_state_moves(
        &self,
        p: &[f64],
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let HmmParts { mixture, transitions, .. } = self.model.split(p);
        let (k, data) = (self.mixture.component_count(), &self.series.data);
        let path =
            self.model.with_coordinates(p)?.sample_paths_of(self.series, 1, seed)?.swap_remove(0);
        let path: Vec<usize> = path.iter().map(|&state| state as usize).collect();
        let log_weights = self.mixture.split(mixture).1;
        let counts: Vec<f64> = transitions
            .iter()
            .enumerate()
            .map(|(index, log)| (log_weights[index / k] + log).exp())
            .collect();
        let build_start = |proposed_mixture: Vec<f64>, relocations: &[Relocation]| {
            let mut counts = counts.clone();
            relocations.iter().for_each(|relocation| relocate_counts(&mut counts, k, relocation));
            let pseudo_counts: Vec<f64> = counts
                .chunks_exact(k)
                .map(|row| 0.02 * row.iter().sum::<f64>() / k as f64)
                .collect();
            let mut start = self.model.attach_chain(proposed_mixture, |from, to| {
                counts[from * k + to] + pseudo_counts[from]
            });
            if data.is_discrete() {
                apply_probability_floor(&mut start, &[], |p| self.model.project_to_constraints(p));
            }
            Some(start)
        };
        let assignment = self.mixture.assign_rows(mixture, data, Some(&path), seed)?;
        let request = MoveRequest { p: mixture, data, assignment, seed, effort };
        let mut proposals = self.mixture.propose_split_merge(request, self, &build_start);
        if matches!(effort, MoveEffort::Exhaustive(1..)) {
            let smoothed_start = build_start(mixture.to_vec(), &[]);
            let index = proposals.speculative.len().min(1);
            proposals.speculative.splice(index..index, smoothed_start);
        }
        Ok(proposals)
    }
}

//! Split-and-merge moves (after Ueda, Nakano, Ghahramani and Hinton, 2000).
//!
//! With many components, nearly every start ends with two of them on one cluster and one across two. EM
//! cannot move a component between distant clusters, but a move can. Each move is evaluated on the rows of its
//! own components, and those that share no component are made together.

use super::DynMixture;
use super::assignment::Assignment;
use super::birth::find_birth;
use super::local::{LocalChange, LocalEvaluator, RowDependence};
use super::starts::get_min_row_count;
use crate::data::Dataset;
use crate::family::{MoveEffort, MoveProposals};
use crate::numeric::special::normalize_logs;
use crate::numeric::{Real, parallel};

/// A component is surplus if merging it costs less than this many nats for each of its parameters.
const SURPLUS_COST_PER_PARAMETER: f64 = 1.5;

/// Above this average overlap, the rows of one component say little about the effect of a move.
const MAX_RELIABLE_OVERLAP: f64 = 0.15;

/// With this many rows per component, moves with an implausible estimated gain are never tried.
const MIN_PRECISE_ROW_COUNT: usize = 500;

/// A component is rare if it has less than this fraction of its neighbour's weight.
const MAX_RARE_WEIGHT_RATIO: f64 = 2e-3;

/// A way to free the component `freed`: merging it into `target`, or deleting it if `is_deletion`.
pub(super) struct Merge {
    pub target: usize,
    pub freed: usize,
    pub change: LocalChange,
    is_deletion: bool,
}

/// A use for a freed component: one side of a split of `source`, or a new cluster if `source` is `None`.
pub(super) struct Growth {
    pub source: Option<usize>,
    /// The coordinates of `source`, if there is one, and then those of the new component.
    pub components: Vec<f64>,
    /// The new component's fraction of the weight of `source`, or of all the components.
    pub fraction: f64,
    gain: f64,
    /// The freed component, if `source` is one that it was merged into.
    pub merged: Option<usize>,
}

#[derive(Clone, Copy)]
struct Move<'a> {
    merge: &'a Merge,
    growth: &'a Growth,
}

impl Move<'_> {
    fn gain(&self) -> f64 {
        self.merge.change.gain + self.growth.gain
    }

    fn components(&self) -> impl Iterator<Item = usize> + use<> {
        [self.merge.target, self.merge.freed].into_iter().chain(self.growth.source)
    }

    /// Whether the merge and the growth are compatible: they involve different components, or the growth
    /// splits the result of exactly this merge.
    fn is_valid(&self) -> bool {
        let Merge { target, freed, is_deletion, .. } = *self.merge;
        match (self.growth.source, self.growth.merged) {
            (source, Some(merged)) => source == Some(target) && merged == freed && !is_deletion,
            (source, None) => source.is_none_or(|source| source != target && source != freed),
        }
    }
}

/// What a move did: `freed` was merged into `target`, and then took `fraction` of `source`, or of all.
#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    pub target: usize,
    pub freed: usize,
    pub source: Option<usize>,
    pub fraction: f64,
}

/// Makes a model's start from the mixture after some moves.
pub(crate) type StartBuilder<'a> = &'a (dyn Fn(Vec<f64>, &[Relocation]) -> Option<Vec<f64>> + Sync);

/// The optimum from which to move, and how many speculative moves to propose.
pub(crate) struct MoveRequest<'a, T: Real> {
    pub p: &'a [f64],
    pub data: &'a Dataset<'a, T>,
    pub assignment: Assignment,
    pub seed: u64,
    pub effort: MoveEffort,
}

/// Greedily pairs each of `growths` with the first of `merges` that gives an acceptable move on components that
/// are not yet `is_used`, and marks those. Both lists are sorted by decreasing gain.
fn select_disjoint_moves<'a>(
    merges: &'a [Merge],
    growths: &'a [Growth],
    is_used: &mut [bool],
    is_acceptable: impl Fn(&Move<'a>) -> bool,
) -> Vec<Move<'a>> {
    let mut moves = Vec::new();
    for growth in growths {
        let candidates = merges.iter().map(|merge| Move { merge, growth });
        let best = (candidates.take_while(&is_acceptable))
            .find(|candidate| candidate.is_valid() && candidate.components().all(|c| !is_used[c]));
        if let Some(best) = best {
            best.components().for_each(|c| is_used[c] = true);
            moves.push(best);
        }
    }
    moves
}

impl<T: Real> DynMixture<T> {
    /// Proposes moves for a model whose coordinates begin with this mixture's.
    pub(crate) fn propose_split_merge(
        &self,
        request: MoveRequest<'_, T>,
        dependence: &dyn RowDependence<T>,
        build_start: StartBuilder<'_>,
    ) -> MoveProposals {
        let MoveRequest { p, data, ref assignment, seed, effort } = request;
        let family = self.component();
        let evaluator = LocalEvaluator { mixture: self, data, dependence, seed };
        let components: Vec<&[f64]> = self.split(p).0.collect();
        let fixed_count = family.count_redundant_dimensions() + family.count_shared_parameters();
        let parameter_count = (family.dim() - fixed_count + 1) as f64;

        let merges = self.evaluate_merges(p, assignment, &evaluator);
        let min_cost = merges.first().map_or(f64::INFINITY, |merge| -merge.change.gain);
        let growths = if merges.is_empty() {
            Vec::new()
        } else {
            self.evaluate_growths(p, assignment, &evaluator, &merges)
        };

        // Where they fit only noise, a merge and a split each change the likelihood by half a chi-square.
        let min_significant_gain = 4.0 * parameter_count.sqrt();
        let mut is_used = vec![false; self.component_count()];
        let mut significant = select_disjoint_moves(&merges, &growths, &mut is_used, |candidate| {
            candidate.gain() > min_significant_gain
        });
        // The estimates ignore how the other components would adapt, so they err by a fraction of the cost.
        let is_plausible =
            |candidate: &Move<'_>| candidate.gain() > 0.4 * candidate.merge.change.gain - 10.0;
        let has_significant_gain = !significant.is_empty();
        if !has_significant_gain && effort != MoveEffort::Minimal {
            // Most splits fit only noise. One that gains far more than their median has found structure.
            let noise_gain = growths.get(growths.len() / 2).map_or(0.0, |growth| growth.gain);
            let is_exceptional = |candidate: &Move<'_>| match candidate.growth.merged {
                None => candidate.growth.gain > noise_gain + min_significant_gain,
                // Two components that are unusually cheap to merge have likely divided their rows badly.
                Some(_) => {
                    let max_ratio = if candidate.gain() > 0.0 { 0.92 } else { 0.7 };
                    min_cost < -max_ratio * merges[merges.len() / 2].change.gain
                }
            };
            significant = select_disjoint_moves(&merges, &growths, &mut is_used, |candidate| {
                is_exceptional(candidate) && is_plausible(candidate)
            });
        }
        let mut refitted = p.to_vec();
        if family.search_strategy().is_some() {
            let refit = |c: usize| evaluator.refit(components[c], &assignment.groups[c]).ok();
            let changes = parallel::map(0..self.component_count(), |c| {
                (!is_used[c]).then(|| refit(c)).flatten()
            });
            for (component, change) in self.split_mut(&mut refitted).0.zip(changes) {
                if let Some(change) = change.filter(|change| change.gain > 1.0) {
                    component.copy_from_slice(&change.p);
                }
            }
        }

        let is_promising =
            |candidate: &Move<'_>| candidate.gain() > 0.45 * candidate.merge.change.gain;
        let mut promising = select_disjoint_moves(
            &merges,
            &growths,
            &mut vec![false; self.component_count()],
            is_promising,
        );
        promising.truncate(self.component_count() / 8);
        let mut single_moves: Vec<Move<'_>> = (growths.iter().take(effort.max_count().max(1)))
            .flat_map(|growth| {
                merges
                    .iter()
                    .map(move |merge| Move { merge, growth })
                    .filter(Move::is_valid)
                    .take(3)
            })
            .collect();
        if let [only] = significant[..] {
            single_moves.retain(|single| !single.components().eq(only.components()));
        }
        single_moves.sort_by(|a, b| b.gain().total_cmp(&a.gain()));
        let is_mixture = assignment.deletion_costs.is_some();
        let is_unreliable = is_mixture && assignment.overlap > MAX_RELIABLE_OVERLAP;
        let has_surplus_component = min_cost < SURPLUS_COST_PER_PARAMETER * parameter_count;
        let is_decisive = is_mixture
            && !is_unreliable
            && self.component_count() > 2
            && !merges.is_empty()
            && !single_moves.iter().any(is_plausible);
        let has_precise_estimates =
            is_decisive && data.rows() >= MIN_PRECISE_ROW_COUNT * self.component_count();
        if has_precise_estimates || !matches!(effort, MoveEffort::Exhaustive(_)) {
            single_moves.retain(is_plausible);
        }
        let batch = (promising.len() > significant.len().max(1)).then_some(&promising[..]);
        let speculative = batch.into_iter().chain(single_moves.chunks(1)).take(effort.max_count());
        let build = |p: &[f64], moves: &[Move<'_>]| {
            let (new_p, relocations) = self.apply_moves(p, moves);
            build_start(new_p, &relocations)
        };
        let has_change = !significant.is_empty() || refitted != p;
        let may_regrow =
            is_mixture && has_surplus_component && !has_significant_gain && effort.max_count() > 0;
        let regrown = may_regrow.then(|| self.regrow(p, &growths, &evaluator)).flatten();
        let regrown = regrown.and_then(|p| build_start(p, &[]));
        let may_contract = is_mixture && !has_significant_gain && effort != MoveEffort::Minimal;
        let contracted =
            may_contract.then(|| self.contract_rare_components(p, assignment)).flatten();
        let changed = has_change.then(|| build(&refitted, &significant)).flatten();
        MoveProposals {
            significant: changed
                .into_iter()
                .chain(contracted.and_then(|p| build_start(p, &[])))
                .collect(),
            speculative: regrown
                .into_iter()
                .chain(speculative.filter_map(|moves| build(p, moves)))
                .collect(),
            has_surplus_component,
            is_decisive: is_decisive && !has_change,
        }
    }

    /// Lowers the weight of each rare component, or returns `None` if there is none. Such a component can cover
    /// both its own cluster and its neighbour's tail; with a far lower weight, the next E step drops the tail.
    fn contract_rare_components(&self, p: &[f64], assignment: &Assignment) -> Option<Vec<f64>> {
        const LOG_WEIGHT_DECREASE: f64 = 8.0;
        let (log_weights, mut contracted) = (self.split(p).1, p.to_vec());
        for (c, log_weight) in self.split_mut(&mut contracted).1.iter_mut().enumerate() {
            if *log_weight < log_weights[assignment.neighbours[c]] + MAX_RARE_WEIGHT_RATIO.ln() {
                *log_weight -= LOG_WEIGHT_DECREASE;
            }
        }
        (contracted != p).then(|| {
            normalize_logs(self.split_mut(&mut contracted).1);
            contracted
        })
    }

    /// Ways to free a component, by a merge with its neighbour or a deletion, cheapest first.
    pub(super) fn evaluate_merges(
        &self,
        p: &[f64],
        assignment: &Assignment,
        evaluator: &LocalEvaluator<'_, T>,
    ) -> Vec<Merge> {
        let (components, log_weights) = self.split(p);
        let components: Vec<&[f64]> = components.collect();
        // A merge is cheap only where a deletion is, so only the cheapest deletions are candidates.
        let mut candidates = Vec::from_iter(0..self.component_count());
        if let Some(costs) = &assignment.deletion_costs {
            candidates.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
            candidates.truncate(2 + self.component_count() / 4);
        }
        let pairs = candidates.iter().map(|&c| (c, assignment.neighbours[c]));
        let mut pairs: Vec<(usize, usize)> =
            pairs.filter(|(a, b)| a != b).map(|(a, b)| (a.min(b), a.max(b))).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let evaluate = |(target, freed): (usize, usize)| {
            let mut pair_weights = [log_weights[target], log_weights[freed]];
            normalize_logs(&mut pair_weights);
            let pair = [components[target], components[freed], &pair_weights].concat();
            let subset = assignment.groups[target].merge(&assignment.groups[freed]);
            Some(Merge {
                target,
                freed,
                change: evaluator.merge(pair, &subset).ok()?,
                is_deletion: false,
            })
        };
        let mut merges: Vec<Merge> = parallel::map(pairs, evaluate).into_iter().flatten().collect();
        for (freed, cost) in assignment.deletion_costs.iter().flatten().enumerate() {
            let target = assignment.neighbours[freed];
            if candidates.contains(&freed) && target != freed {
                let change = LocalChange { p: components[target].to_vec(), gain: -cost.max(0.0) };
                merges.push(Merge { target, freed, change, is_deletion: true });
            }
        }
        merges.sort_by(|a, b| b.change.gain.total_cmp(&a.change.gain));
        merges
    }

    /// The split of each component and the best new cluster, greatest gain first.
    fn evaluate_growths(
        &self,
        p: &[f64],
        assignment: &Assignment,
        evaluator: &LocalEvaluator<'_, T>,
        merges: &[Merge],
    ) -> Vec<Growth> {
        let min_gain = -merges[0].change.gain;
        let (family, data) = (self.component(), evaluator.data);
        let split = |(source, merged, component): (usize, Option<usize>, &[f64])| {
            let seed = evaluator.seed.rotate_left(32).wrapping_add(source as u64);
            let source_rows = &assignment.groups[source];
            // A gain as large as `min_gain` is detectable on a subsample of the rows.
            let max_stride = source_rows.rows.len() / (8 * get_min_row_count(family)).max(128);
            let stride = ((0.1 * min_gain / family.dim() as f64) as usize).min(max_stride);
            let modified_rows = match merged {
                Some(merged) => Some(source_rows.merge(&assignment.groups[merged])),
                None => (stride > 1 && assignment.deletion_costs.is_some())
                    .then(|| source_rows.thin(stride)),
            };
            let LocalChange { mut p, gain } = evaluator
                .split(component, modified_rows.as_ref().unwrap_or(source_rows), min_gain, seed)
                .ok()??;
            let fraction = p.split_off(2 * component.len())[1].exp();
            Some(Growth { source: Some(source), components: p, fraction, gain, merged })
        };
        let splits = self
            .split(p)
            .0
            .enumerate()
            .filter(|_| self.component_count() > 2)
            .map(|(source, component)| (source, None, component));
        // Two components that are cheap to merge may have divided their rows badly.
        let is_cheap =
            |merge: &&Merge| !merge.is_deletion && -merge.change.gain < 2.0 * family.dim() as f64;
        let resplits = merges
            .iter()
            .filter(is_cheap)
            .take(1)
            .map(|merge| (merge.target, Some(merge.freed), &merge.change.p[..]));
        let mut growths: Vec<Growth> =
            parallel::map(splits.chain(resplits), split).into_iter().flatten().collect();
        if !family.needs_start() && !self.is_sparse(data) {
            // The best of many small groups of rows overfits more than a split does.
            let compute_overfit_penalty = |weight: f64| {
                let row_ratio = weight * data.rows() as f64 / get_min_row_count(family) as f64;
                0.5 * family.dim() as f64 / row_ratio.max(1.0)
            };
            growths.extend(find_birth(self, data, assignment, evaluator.seed).ok().flatten().map(
                |birth| Growth {
                    source: None,
                    components: birth.component,
                    fraction: birth.weight,
                    merged: None,
                    gain: birth.gain - compute_overfit_penalty(birth.weight),
                },
            ));
        }
        // A repeated split whose gain equals the cost of the merge reproduces the current components.
        let is_current_split = |growth: &Growth| {
            growth.merged.is_some_and(|freed| {
                let merge = merges.iter().find(|merge| merge.freed == freed && !merge.is_deletion);
                merge.is_some_and(|merge| (growth.gain / merge.change.gain + 1.0).abs() < 1e-3)
            })
        };
        growths.retain(|growth| growth.gain.is_finite() && !is_current_split(growth));
        growths.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        growths
    }

    /// The coordinates after applying `moves` to `p`, and a record of each move.
    fn apply_moves(&self, p: &[f64], moves: &[Move<'_>]) -> (Vec<f64>, Vec<Relocation>) {
        let coordinate_count = self.component().standard_count();
        let mut new_p = p.to_vec();
        let (components, log_weights) =
            new_p.split_at_mut(coordinate_count * self.component_count());
        let mut relocations = Vec::new();
        for &Move { merge: &Merge { target, freed, ref change, .. }, growth } in moves {
            let Growth { source, fraction, .. } = *growth;
            components[target * coordinate_count..][..coordinate_count].copy_from_slice(&change.p);
            for (index, component) in source
                .into_iter()
                .chain([freed])
                .zip(growth.components.chunks_exact(coordinate_count))
            {
                components[index * coordinate_count..][..coordinate_count]
                    .copy_from_slice(component);
            }
            log_weights[target] = (log_weights[target].exp() + log_weights[freed].exp()).ln();
            log_weights[freed] = source.map_or(0.0, |source| log_weights[source]) + fraction.ln();
            if let Some(source) = source {
                log_weights[source] += (-fraction).ln_1p();
            }
            relocations.push(Relocation { target, freed, source, fraction });
        }
        normalize_logs(log_weights);
        (new_p, relocations)
    }
}

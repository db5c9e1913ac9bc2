//! The search strategy of a hidden Markov model, which mostly delegates to the mixture's.

use std::sync::OnceLock;

use super::HiddenMarkov;
use super::maximization::{HmmParts, write_log_fractions};
use crate::data::{Dataset, SequenceLayout, Series, Subsample};
use crate::family::batch::Passes;
use crate::family::{
    Estimable, MoveEffort, MoveProposals, Narrow, Parametrized, SearchStrategy, StartGenerator,
    StartPolicy, SufficientStatistics,
};
use crate::filtering::SequenceDataset;
use crate::fitting::{EStepRequest, ExpectedStatistics, LatentModel};
use crate::mixture::{DynMixture, FeatureMatrix, FoldedEm, Partitioner};
use crate::{Error, Result};

/// The moving-average radii that successive restarts partition. Averaging separates states that overlap but
/// persist. One row is weak evidence for a discrete or latent-variable emission, so those start with an average.
const PLAIN_RADII: [usize; 5] = [0, 2, 0, 8, 24];
const AVERAGED_RADII: [usize; 5] = [4, 2, 0, 8, 24];

/// On sparse counts, the fraction by which each state is shrunk toward the whole data: in the cross-validated
/// steps, and then in each of a few steps on all the rows.
const FOLD_SMOOTHING: f64 = 0.3;
const SMOOTHING_SCHEDULE: [f64; 2] = [0.1, 0.05];

impl<F: Estimable> HiddenMarkov<F> {
    /// Appends a uniform initial distribution to the mixture coordinates `p`, and transition
    /// log-probabilities proportional to `counts(from, to)`.
    pub(super) fn attach_chain(
        &self,
        mut p: Vec<f64>,
        counts: impl Fn(usize, usize) -> f64,
    ) -> Vec<f64> {
        let k = self.dynamics.states();
        p.extend(vec![-(k as f64).ln(); k + k * k]);
        for (from, row) in p[self.mixture().standard_count() + k..].chunks_exact_mut(k).enumerate()
        {
            write_log_fractions(&(0..k).map(|to| counts(from, to)).collect::<Vec<_>>(), row);
        }
        p
    }

    /// The coordinates of a model with the likelihood of `smaller`, which has fewer states.
    pub(super) fn embed_smaller(&self, smaller: &HiddenMarkov<F>) -> Option<Vec<f64>> {
        let coordinates = smaller.coordinates();
        let HmmParts { mixture, initial, transitions } = smaller.split(&coordinates);
        let smaller_count = smaller.dynamics.states();
        let (mut p, sources) = self.mixture().embed(&smaller.mixture(), mixture)?;
        let log_copy_count =
            |state: usize| (sources.iter().filter(|&&source| source == state).count() as f64).ln();
        let rows = sources.iter().map(|from| &transitions[from * smaller_count..][..smaller_count]);
        for row in std::iter::once(initial).chain(rows) {
            p.extend(sources.iter().map(|&to| row[to] - log_copy_count(to)));
        }
        Some(p)
    }
}

pub(super) struct HmmSearch<'a, 'd, F> {
    pub model: &'a HiddenMarkov<F>,
    pub mixture: Box<DynMixture<f64>>,
    pub series: &'a SequenceDataset<'d>,
}

impl<F: Estimable> HmmSearch<'_, '_, F> {
    /// The start `p` after cross-validated steps, if the data are sparse counts and the folds allow them.
    pub(super) fn anneal_if_sparse(&self, p: Vec<f64>) -> Vec<f64> {
        let refined = (self.mixture.is_sparse(&self.series.data)
            && self.mixture.component_count() > 1)
            .then(|| self.anneal(&p));
        refined.and_then(Result::ok).unwrap_or(p)
    }

    /// Runs cross-validated EM from `p`, then one step on all rows per entry of `SMOOTHING_SCHEDULE`.
    fn anneal(&self, p: &[f64]) -> Result<Vec<f64>> {
        let (data, fold_count) = (&self.series.data, 4);
        let run_length = (data.rows() / (4 * fold_count)).clamp(1, 256);
        let folds: Vec<Series> = data
            .split_into_folds(fold_count, run_length)?
            .iter()
            .map(|fold| self.to_series(fold))
            .collect();
        let folds = folds
            .iter()
            .map(|fold| LatentModel::bind(self.model, fold))
            .collect::<Result<Vec<_>>>()?;
        let centre = self.mixture.repeat_component(&p[..self.mixture.component().standard_count()]);
        let sum_series = |series: &SequenceDataset<'_>, p: &[f64]| {
            let unit = series.data.total_weight() / series.data.rows() as f64;
            let request = EStepRequest { centre: &centre, ..EStepRequest::at(p) };
            Ok(self.model.e_step(series, request)?.sums.into_iter().map(|sum| unit * sum).collect())
        };
        let expect = |fold: usize, p: &[f64]| sum_series(&folds[fold], p);
        let maximize = |p: &[f64], mut sums: Vec<f64>, smoothing: f64| {
            self.mixture.smooth_sums(&mut sums, smoothing);
            let sums = SufficientStatistics::from_data_size::<f64>(data.get_size()).part(&sums);
            let mut next = p.to_vec();
            self.model
                .m_step(ExpectedStatistics { p, centre: &centre, sums }, &mut next)
                .map(|_| next)
        };
        let mut p = FoldedEm { fold_count, expect: &expect, maximize: &maximize }
            .anneal(p, FOLD_SMOOTHING)?;
        for smoothing in SMOOTHING_SCHEDULE {
            p = maximize(&p, sum_series(self.series, &p)?, smoothing)?;
        }
        Ok(p)
    }

    /// Converts `subset` to a series in which each run of consecutive rows is a sequence.
    pub(super) fn to_series(&self, subset: &Subsample) -> Series {
        let data = &self.series.data;
        Series {
            schema: None,
            values: subset.values.clone(),
            width: data.width(),
            declares_missing: data.has_missing(),
            sequence_layout: SequenceLayout::of(subset.get_run_lengths()),
        }
    }
}

impl<F: Estimable> SearchStrategy<f64> for HmmSearch<'_, '_, F> {
    fn state_count(&self) -> usize {
        self.mixture.component_count()
    }

    fn start_policy(&self, data: &Dataset<'_, f64>) -> StartPolicy {
        match self.mixture.start_policy(data) {
            StartPolicy::Single => StartPolicy::Single,
            _ => StartPolicy::Adaptive(PLAIN_RADII.len()),
        }
    }

    fn get_subsample_size(&self, data: &Dataset<'_, f64>) -> Option<usize> {
        let k = self.mixture.component_count();
        Some(data.get_subsample_size(self.mixture.standard_count(), k)?.max(8 * k * k))
    }

    /// Temporal structure can identify more states than there are symbols.
    fn validate_data(&self, data: &Dataset<'_, f64>) -> Result<()> {
        let (k, steps) = (self.mixture.component_count(), data.total_weight().round());
        if steps < k as f64 {
            return Err(Error::degenerate(format!(
                "{k} states need as many observed steps, but the data have {steps}"
            )));
        }
        if data.is_discrete() { data.check() } else { self.mixture.validate_data(data) }
    }

    /// The initial transition probabilities come from the counts of consecutive labels in a partition.
    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, f64>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let (family, k, is_sparse) = (
            self.mixture.component(),
            self.mixture.component_count(),
            self.mixture.is_sparse(data),
        );
        let pooled = Passes::new(family, data).estimate_initial()?;
        let features = FeatureMatrix::new(family, data)?;
        let radii =
            if data.is_discrete() || family.needs_start() { AVERAGED_RADII } else { PLAIN_RADII };
        let partitioners = radii.map(|_| OnceLock::new());
        Ok(Box::new(move |index| {
            let partitioner = partitioners[index % radii.len()].get_or_init(|| {
                let radius = radii[index % radii.len()].min(data.rows() / (8 * k));
                Partitioner::new(
                    features.compute_moving_average(radius, &self.series.sequence_layout.lengths),
                    k,
                    is_sparse,
                    seed,
                )
            });
            let labels = partitioner.partition(index);
            // EM increases a probability near zero only slowly.
            let smoothing = self.mixture.select_label_smoothing(data, &labels, index);
            let smoothing =
                if data.is_discrete() && index % 2 == 1 { smoothing.max(0.3) } else { smoothing };
            let mixture = self.mixture.start_from_labels(
                data,
                &pooled,
                &labels,
                smoothing,
                seed.wrapping_add(index as u64),
            )?;
            let mut counts = vec![0.0; k * k];
            labels.array_windows().for_each(|[from, to]| counts[from * k + to] += 1.0);
            let pseudo_count = 1.0 + 0.1 * data.rows() as f64 / (k * k) as f64;
            let start =
                self.model.attach_chain(mixture, |from, to| counts[from * k + to] + pseudo_count);
            Ok(self.anneal_if_sparse(start))
        }))
    }

    fn refine_start(&self, p: Vec<f64>, _: &Dataset<'_, f64>) -> Vec<f64> {
        self.anneal_if_sparse(p)
    }

    fn propose_moves(
        &self,
        p: &[f64],
        _: &Dataset<'_, f64>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        self.propose_state_moves(p, seed, effort)
    }

    /// A user-supplied model may have states that the series never visits.
    fn find_degenerate_components(
        &self,
        p: &[f64],
        data: &Dataset<'_, f64>,
    ) -> Result<Vec<Narrow>> {
        let outcome = self.mixture.find_degenerate_components(self.model.split(p).mixture, data);
        if self.model.constraints.fit.is_template {
            outcome
        } else {
            Ok(outcome.unwrap_or_default())
        }
    }

    fn add_error_row(&self, p: &[f64], data: &Dataset<'_, f64>, error: Error) -> Error {
        self.mixture.add_error_row(self.model.split(p).mixture, data, error)
    }

    fn sort_components(&self, p: &mut [f64]) {
        let (mixture, chain) = p.split_at_mut(self.mixture.standard_count());
        permute_chain(chain, &self.mixture.sort_nested_components(mixture));
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        let (mixture, chain) = p.split_at(self.mixture.standard_count());
        self.mixture.visit_swaps(mixture, &mut |mut swapped, order| {
            swapped.extend(chain);
            permute_chain(&mut swapped[mixture.len()..], order);
            visit(swapped);
        });
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        self.mixture.find_heywood_columns(self.model.split(p).mixture)
    }
}

/// Permutes the initial distribution and the transition matrix in `chain`: new state `i` is old `order[i]`.
pub(super) fn permute_chain(chain: &mut [f64], order: &[usize]) {
    let (original, rows) =
        (chain.to_vec(), std::iter::once(0).chain(order.iter().map(|from| from + 1)));
    let indices = rows.flat_map(|row| order.iter().map(move |to| row * order.len() + to));
    chain.iter_mut().zip(indices).for_each(|(log, index)| *log = original[index]);
}

//! The search strategy of a mixture with noise: the mixture's own starts and moves on the rows that are not
//! noise, and moves between the noise and a component.

use std::ops::ControlFlow;

use rand::RngExt;

use super::MIN_NOISE_LOGIT;
use super::neighbours::ScaledRows;
use super::passes::{BlockPosterior, NoisePasses, get_inner_mut, split_logit};
use crate::data::{Dataset, Subsample};
use crate::family::{
    MoveEffort, MoveProposals, Narrow, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::mixture::starts::get_min_row_count;
use crate::numeric::special::{log_probabilities, logistic, logit, normalize_logs};
use crate::numeric::substream;
use crate::{Error, Result};

/// The fractions of the rows, of highest density, from which successive starts are made. Their number has no
/// common factor with that of the partition methods.
const RETAINED_FRACTIONS: [f64; 5] = [0.75, 0.5, 0.95, 0.35, 0.88];

/// Starts and moves use about this many rows for each component, and at least `MIN_SAMPLE_SIZE`.
const ROWS_PER_COMPONENT: usize = 256;
const MIN_SAMPLE_SIZE: usize = 2048;

type Projection<'a> = Box<dyn Fn(&mut [f64]) -> bool + Sync + 'a>;

pub(super) struct NoiseSearch<'a> {
    /// The strategy of the mixture without its noise.
    pub inner: Box<dyn SearchStrategy<f64> + 'a>,
    pub passes: NoisePasses<'a, f64>,
    /// Projects the coordinates of that mixture onto its constraints.
    pub project: Projection<'a>,
    pub row_count: usize,
}

/// A draw of each row's source from its posterior.
struct SourceAssignment {
    /// A sample of the rows of the components, and the component of each.
    clustered: Subsample,
    labels: Vec<usize>,
    noise: Subsample,
    /// The components, from the one that is cheapest to delete.
    deletion_order: Vec<usize>,
}

fn append_logit(mut p: Vec<f64>, logit: f64) -> Vec<f64> {
    p.push(logit);
    p
}

impl NoiseSearch<'_> {
    /// The probability with which to sample each of `row_count` rows.
    fn get_sampling_rate(&self, row_count: f64) -> f64 {
        let rows_per_component =
            ROWS_PER_COMPONENT.max(8 * get_min_row_count(self.passes.mixture.component()));
        ((rows_per_component * self.state_count()).max(MIN_SAMPLE_SIZE) as f64 / row_count).min(1.0)
    }

    /// The mixture's start number `index` on `subset`.
    fn create_inner_start(
        &self,
        subset: &Subsample,
        data: &Dataset<'_>,
        seed: u64,
        index: usize,
    ) -> Result<Vec<f64>> {
        let start = subset.with_dataset(data, |rows| self.inner.prepare_starts(rows, seed)?(index));
        start.map_err(|error| error.map_row(|row| subset.rows[row]))
    }

    fn assign_rows(&self, p: &[f64], data: &Dataset<'_>, seed: u64) -> Result<SourceAssignment> {
        let (k, (inner, noise_logit)) = (self.state_count(), split_logit(p));
        // Deleting a component multiplies the noise weight by 1 plus this ratio.
        let ratios = Vec::from_iter(
            self.passes.mixture.split(inner).1.iter().map(|log| (log - noise_logit).exp()),
        );
        let mut labels = vec![0; data.rows()];
        let draw_labels = |posterior: BlockPosterior<'_>,
                           costs: &mut [f64],
                           out: &mut [&mut [usize]]| {
            let (batch, rng) = (posterior.batch, &mut substream(seed, posterior.batch.first));
            for (row, weight) in batch.weights.column(0)[..batch.x.rows()].iter().enumerate() {
                let mut remainder = rng.random::<f64>();
                let label = posterior.get_row(row).position(|probability| {
                    remainder -= probability;
                    remainder < 0.0
                });
                out[0][row] = label.unwrap_or(k);
                let noise_probability = posterior.probabilities.column(k)[row];
                for ((cost, probability), ratio) in
                    costs.iter_mut().zip(posterior.get_row(row)).zip(&ratios)
                {
                    let change = noise_probability * ratio - probability;
                    *cost -= weight
                        * if change.abs() < 1e-3 { change } else { (1.0 + change).max(1e-16).ln() };
                }
            }
        };
        let costs = self.passes.visit_posteriors(p, data, k, vec![&mut labels], &draw_labels)?;
        let mut deletion_order = Vec::from_iter(0..k);
        deletion_order.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));

        let noise_count = labels.iter().filter(|&&label| label == k).count();
        let rates = [data.rows() - noise_count, noise_count]
            .map(|count| self.get_sampling_rate(count as f64));
        let (mut samples, rng) = (<[Subsample; 2]>::default(), &mut substream(seed, usize::MAX));
        data.scan_rows(|row, x, weight| {
            let source = usize::from(labels[row] == k);
            if rng.random::<f64>() < rates[source] {
                samples[source].push(row, x.iter().copied(), weight / rates[source]);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let [clustered, noise] = samples;
        let labels = clustered.rows.iter().map(|&row| labels[row]).collect();
        Ok(SourceAssignment { clustered, labels, noise, deletion_order })
    }

    /// Starts in which the component that is cheapest to delete moves to the densest rows of the noise.
    fn propose_births(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        assignment: &SourceAssignment,
        seed: u64,
    ) -> Vec<Vec<f64>> {
        let (mixture, noise) = (self.passes.mixture, &assignment.noise);
        let min_row_count = get_min_row_count(mixture.component());
        if noise.rows.len() < min_row_count {
            return Vec::new();
        }
        let rows = ScaledRows::new(noise, data.width());
        let nearest = rows.rank_by_distance(rows.rank_by_density(2)[0]);
        let ((inner, noise_logit), freed) = (split_logit(p), assignment.deletion_order[0]);
        let create_start = |size: usize| {
            let subset = noise.select(nearest[..size].iter().copied());
            let component =
                subset.with_dataset(data, |rows| mixture.fit_component(rows, seed)).ok()?;
            let mut start = inner.to_vec();
            let (mut components, log_weights) = mixture.split_mut(&mut start);
            components.nth(freed)?.copy_from_slice(&component);
            let weight = subset.weights.iter().sum::<f64>() / data.rows() as f64;
            log_weights[freed] = weight.ln() - log_probabilities(noise_logit)[0];
            normalize_logs(log_weights);
            (self.project)(&mut start).then(|| append_logit(start, noise_logit))
        };
        let mut sizes =
            Vec::from([8, 32, 2].map(|divisor| (nearest.len() / divisor).max(min_row_count)));
        sizes.dedup();
        sizes.into_iter().filter_map(create_start).collect()
    }

    /// A start in which the noise takes the rows of the component that is cheapest to delete, and all the
    /// components divide the other rows.
    fn propose_release(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        assignment: &SourceAssignment,
        seed: u64,
    ) -> Option<Vec<f64>> {
        let SourceAssignment { clustered, labels, deletion_order, .. } = assignment;
        let subset =
            clustered.select((0..labels.len()).filter(|&index| labels[index] != deletion_order[0]));
        let fraction = subset.weights.iter().sum::<f64>() / data.rows() as f64;
        let start = self.create_inner_start(&subset, data, seed, 0).ok()?;
        Some(append_logit(start, logit((1.0 - fraction).clamp(0.01, 0.99)).max(split_logit(p).1)))
    }
}

impl SearchStrategy<f64> for NoiseSearch<'_> {
    fn state_count(&self) -> usize {
        self.inner.state_count()
    }

    fn start_policy(&self, data: &Dataset<'_>) -> StartPolicy {
        match self.inner.start_policy(data) {
            StartPolicy::Single if self.state_count() > 1 => StartPolicy::Single,
            _ => StartPolicy::Adaptive(3),
        }
    }

    fn get_subsample_size(&self, data: &Dataset<'_>) -> Option<usize> {
        self.inner.get_subsample_size(data)
    }

    fn validate_data(&self, data: &Dataset<'_>) -> Result<()> {
        self.inner.validate_data(data)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let (rate, rng) =
            (self.get_sampling_rate(data.rows() as f64), &mut substream(seed, usize::MAX - 2));
        let mut sample = Subsample::default();
        data.scan_rows(|row, x, weight| {
            let rate = if rate < 1.0 { (rate * weight).min(1.0) } else { 1.0 };
            if rng.random::<f64>() < rate {
                sample.push(row, x.iter().copied(), weight / rate);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let order = ScaledRows::new(&sample, data.width()).rank_by_density(self.state_count());
        let min_size = (self.state_count() * get_min_row_count(self.passes.mixture.component()))
            .min(order.len() * 3 / 4 + 1);
        Ok(Box::new(move |index| {
            let fraction = RETAINED_FRACTIONS[index % RETAINED_FRACTIONS.len()];
            let size = ((fraction * order.len() as f64) as usize).max(min_size);
            let subset = sample.select(order.iter().take(size).copied());
            // Equal rows are the densest, and may be too few for a start.
            let start = self
                .create_inner_start(&subset, data, seed, index)
                .or_else(|_| self.create_inner_start(&sample, data, seed, index))?;
            Ok(append_logit(start, logit(1.0 - fraction)))
        }))
    }

    fn propose_moves(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let (assignment, (inner, noise_logit)) = (self.assign_rows(p, data, seed)?, split_logit(p));
        let proposals = assignment
            .clustered
            .with_dataset(data, |rows| self.inner.propose_moves(inner, rows, seed, effort));
        let mut proposals = proposals.unwrap_or_default();
        (proposals.significant.iter_mut().chain(&mut proposals.speculative))
            .for_each(|start| start.push(noise_logit));
        if effort != MoveEffort::Minimal {
            let mut births = self.propose_births(p, data, &assignment, seed).into_iter();
            proposals.significant.extend(births.next());
            proposals.speculative.splice(
                0..0,
                self.propose_release(p, data, &assignment, seed).into_iter().chain(births),
            );
        }
        Ok(MoveProposals { is_decisive: false, ..proposals })
    }

    fn propose_boundary_points(&self, p: &[f64]) -> Vec<Vec<f64>> {
        let (inner, noise_logit) = split_logit(p);
        let mut points = self.inner.propose_boundary_points(inner);
        points.iter_mut().for_each(|point| point.push(noise_logit));
        let is_vanishing =
            noise_logit > MIN_NOISE_LOGIT && logistic(noise_logit) * (self.row_count as f64) < 0.1;
        points.extend(is_vanishing.then(|| append_logit(inner.to_vec(), MIN_NOISE_LOGIT)));
        points
    }

    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_>) -> Result<Vec<Narrow>> {
        self.inner.find_degenerate_components(&super::scale_weights(p, self.state_count()), data)
    }

    fn add_error_row(&self, p: &[f64], data: &Dataset<'_>, error: Error) -> Error {
        self.inner.add_error_row(split_logit(p).0, data, error)
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.inner.sort_components(get_inner_mut(p));
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        let (inner, noise_logit) = split_logit(p);
        self.inner
            .visit_relabellings(inner, &mut |swapped| visit(append_logit(swapped, noise_logit)));
    }

    /// The noise counts as one more class.
    fn compute_classification_loss(&self, p: &[f64], data: &Dataset<'_>) -> Option<Result<f64>> {
        let sums =
            self.passes.visit_posteriors::<f64>(p, data, 1, Vec::new(), &|posterior, sums, _| {
                let rows = 0..posterior.batch.x.rows();
                let largest = Vec::from_iter(
                    rows.clone().map(|row| posterior.get_row(row).fold(0.0, f64::max)),
                );
                sums[0] += crate::mixture::classification::sum_negative_logs(
                    &largest,
                    &posterior.batch.weights.column(0)[rows],
                );
            });
        Some(sums.map(|sums| sums[0] / data.rows() as f64))
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        self.inner.find_heywood_columns(split_logit(p).0)
    }
}

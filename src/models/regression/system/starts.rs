//! Starts of mixtures and chains: assignments of the rows, and the components that fit them.

use std::ops::ControlFlow;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::passes::Posterior;
use super::{Components, ModelPart, System};
use crate::Result;
use crate::data::Dataset;
use crate::family::SufficientStatistics;
use crate::family::batch::{Block, Kernel};
use crate::fitting::{EmProblem, EmStep, ExpectedStatistics, FitOptions, StepOutputs, run_em};
use crate::numeric::SeededRng;
use crate::regression::design::{DesignRole, FixedColumn, RegressionData, RowUse};
use crate::regression::linear::{RegressionKernel, Regressions};
use crate::regression::response::{Density, LinkFunction, ResponseKind};
use crate::simd::elementwise::add_times;

/// The factor on the prior against separation while a start is fitted, since its rows are few or are chosen by
/// their residuals.
const START_PRECISION_FACTOR: f64 = 3e10;

/// The components' part of the objective, under a posterior that does not change.
struct FixedPosterior<'a> {
    system: System,
    rows: &'a Dataset<'a>,
    posterior: &'a Posterior,
    context: SufficientStatistics<'a>,
}

impl EmProblem for FixedPosterior<'_> {
    fn step(&self, p: &[f64], _: StepOutputs) -> Result<EmStep> {
        let (sums, log_likelihood) = self.system.sum_components(self.rows, p, self.posterior)?;
        if !log_likelihood.is_finite() {
            return Err(crate::Error::impossible());
        }
        let (part, mut next) = (self.system.get_component_part(), p.to_vec());
        let own = &p[..part.coordinate_count()];
        let statistics = ExpectedStatistics {
            p: own,
            centre: own,
            sums: self.context.part(&sums[..part.sum_count()]),
        };
        part.maximize(statistics, &mut next[..own.len()])?;
        Ok(EmStep {
            next,
            objective: (log_likelihood + part.compute_log_prior(own)) / self.context.weight,
            gradient: None,
        })
    }

    fn get_overshoot_tolerance(&self) -> Option<f64> {
        Some(1e-12)
    }

    fn divergence(&self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.system.project(p)
    }
}

/// Makes starts on some data.
#[derive(Clone, Copy)]
pub(super) struct Starter<'a, 'd> {
    pub system: &'a System,
    pub data: &'a RegressionData<'d>,
}

impl Starter<'_, '_> {
    /// `p` after up to `step_count` steps of its components, on `rows` of the data under `posterior`.
    fn fit_components(
        &self,
        p: Vec<f64>,
        (rows, posterior): (&Dataset<'_>, &Posterior),
        step_count: usize,
    ) -> Result<Vec<f64>> {
        let (mut system, table) = (self.system.clone(), &self.data.table);
        let weight = table.total_weight() * rows.rows() as f64 / table.rows() as f64;
        if let Components::Regressed(regressions) = &mut system.components {
            regressions.prior_precision *= START_PRECISION_FACTOR;
            regressions.total_weight = weight;
        }
        let context = SufficientStatistics {
            floor: table.variance_floor(),
            ..SufficientStatistics::with_total_weight::<f64>(weight, table.has_missing())
        };
        let options =
            &mut FitOptions::new().accelerate(false).tolerance(1e-4).max_iterations(step_count);
        Ok(run_em(&FixedPosterior { system, rows, posterior, context }, p, weight, options)?.0)
    }

    /// The start of a single regression from `p`: on many rows, its fit to a sample of them.
    pub fn fit_sample(&self, p: Vec<f64>) -> Result<Vec<f64>> {
        let (row_count, size) = (
            self.data.table.rows(),
            self.system.get_regressions().map_or(0, Regressions::get_max_size),
        );
        let sample_count = (row_count / 32).max(100 * size).max(4096);
        if row_count < 6 * sample_count {
            return Ok(p);
        }
        let sample = self.data.encoded.copy_spaced_blocks(sample_count)?;
        let fitted = self
            .can_fit_subsets()
            .then(|| {
                self.fit_components(p.clone(), (&sample, &self.create_posterior(|_, _| 1.0)), 10)
                    .ok()
            })
            .flatten();
        Ok(fitted
            .filter(|q| {
                self.system
                    .get_regressions()
                    .is_none_or(|regressions| regressions.reject_exact_fit(q).is_ok())
            })
            .unwrap_or(p))
    }

    /// Whether a fit to some rows gives every other row a mean within its family's range.
    fn can_fit_subsets(&self) -> bool {
        self.system.encoding.kinds.iter().all(|kind| {
            [kind.density.get_base_link(), LinkFunction::Log].contains(&kind.link)
                && kind.density.get_base_link() != LinkFunction::Logit
                || kind.link.needs_probability()
        })
    }

    /// Whether the likelihood can have local maxima. With one component, outliers give them to a Student t response.
    pub fn has_local_optima(&self) -> bool {
        let is_robust = |kind: &ResponseKind| matches!(kind.density, Density::StudentT { .. });
        self.system.component_count > 1
            || self.system.encoding.kinds.iter().any(is_robust) && self.can_fit_subsets()
    }

    /// A start of a single regression that outliers do not affect, as in least trimmed squares: from a fit to a
    /// few random rows, it repeatedly fits the rows of highest density.
    pub fn fit_trimmed(
        &self,
        regressions: &Regressions,
        p: &[f64],
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        const TRIMMING_STEP_COUNT: usize = 3;
        let (rows, trimmed_fraction) = (&self.data.encoded, rng.random_range(0.2..0.45));
        let mut p = self.fit_components(p.to_vec(), (rows, &self.draw_subsets(rng)), 1)?;
        regressions.reset_degrees(&mut p);
        for _ in 0..TRIMMING_STEP_COUNT {
            let (mut kernel, mut scores) =
                (RegressionKernel::new(regressions, &p), Block::default());
            let log_densities = self.collect_rows(|x, out| {
                scores.reshape(x.rows(), 1);
                scores.fill(0.0);
                kernel.score(x, &mut scores);
                out.copy_from_slice(scores.column(0));
            })?;
            let parts = self.cut_rows(&log_densities, |_| 1.0, &[trimmed_fraction]);
            p = self.fit_components(
                p.clone(),
                (rows, &self.create_posterior(|row, _| parts[row] as f64)),
                2,
            )?;
            regressions.reset_degrees(&mut p);
        }
        Ok(p)
    }

    /// `p` with every component fitted to all the rows.
    pub fn fit_pooled(&self, p: Vec<f64>) -> Result<Vec<f64>> {
        let count = self.system.component_count;
        self.fit_components(
            p,
            (&self.data.encoded, &self.create_posterior(|_, _| 1.0 / count as f64)),
            12,
        )
    }

    pub fn create_posterior(&self, get_probability: impl Fn(usize, usize) -> f64) -> Posterior {
        let count = self.system.component_count;
        let mut values = vec![0.0; self.data.table.rows() * count];
        for (row, values) in values.chunks_exact_mut(count).enumerate() {
            values
                .iter_mut()
                .enumerate()
                .for_each(|(component, value)| *value = get_probability(row, component));
        }

        Posterior { values, stride: count, log_likelihood: 0.0 }
    }

    /// The start whose components fit `posterior`, from `p`. Each also gets one row's worth of all the rows.
    pub fn fit_posterior(
        &self,
        p: &[f64],
        mut posterior: Posterior,
        persistence: f64,
    ) -> Result<Vec<f64>> {
        let (count, row_count) = (self.system.component_count, self.data.table.rows());
        let mut shares = vec![0.0; count];
        for row in posterior.values.chunks_exact_mut(posterior.stride) {
            for (probability, share) in row.iter_mut().zip(&mut shares) {
                *probability += 1.0 / row_count as f64;
                *share += *probability;
            }
        }
        let step_count =
            if self.system.encoding.kinds.iter().all(|kind| kind.link == LinkFunction::Identity) {
                1
            } else {
                3
            };
        let mut p =
            self.fit_components(p.to_vec(), (&self.data.encoded, &posterior), step_count)?;
        p.truncate(self.system.get_component_part().coordinate_count());
        let mean_share = shares.iter().sum::<f64>() / count as f64;
        shares.iter_mut().for_each(|share| *share += 0.3 * mean_share);
        Ok(self.system.attach_gates(p, &shares, persistence))
    }

    /// The known component of each row, if any row has one.
    pub fn read_labels(&self) -> Result<Option<Vec<f64>>> {
        let Some(_) = self.system.encoding.label else { return Ok(None) };
        let labels = self.collect_rows(|x, out| out.copy_from_slice(FixedColumn::Label.get(x)))?;
        Ok(labels.iter().any(|label| !label.is_nan()).then_some(labels))
    }

    /// The value that `write_values` gives to each row of each encoded block. `out` begins as zeros.
    fn collect_rows(
        &self,
        mut write_values: impl FnMut(&Block<f64>, &mut [f64]),
    ) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        self.data.encoded.scan(|batch| {
            values.resize(batch.first + batch.x.padded_rows(), 0.0);
            write_values(&batch.x, &mut values[batch.first..]);
            values.truncate(batch.first + batch.x.rows());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(values)
    }

    /// A random projection of each row's score in `component` of `p`, or if `is_residual`, the first entry of each response's part of that
    /// score. Rows that another component would fit better have similar scores.
    pub fn project_scores(
        &self,
        p: &[f64],
        component: usize,
        is_residual: bool,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let Some(regressions) = self.system.get_regressions() else {
            return self.project_inputs(rng);
        };
        let mut kernel = RegressionKernel::new(regressions, p);
        let (mut scores, mut log_densities, mut direction) =
            (Block::default(), Block::default(), Vec::new());
        self.collect_rows(|x, out| {
            log_densities.reshape(x.rows(), self.system.component_count);
            kernel.score(x, &mut log_densities);
            kernel.write_row_scores(x, component, &mut scores);
            for j in direction.len()..scores.width() {
                let norm = crate::numeric::linalg::dot(scores.column(j), scores.column(j))
                    .sqrt()
                    .max(1e-150);
                // Heavy tails make some directions depend mostly on one parameter.
                direction.push(if is_residual {
                    f64::from(j % (scores.width() / regressions.response_count()) == 0) / norm
                } else {
                    rng.sample::<f64, _>(StandardNormal).powi(3) / norm
                });
            }
            direction
                .iter()
                .enumerate()
                .for_each(|(j, &weight)| add_times(weight, scores.column(j), out));
        })
    }

    /// A random projection of the inputs of the weights, or if there are none, of the mean.
    pub fn project_inputs(&self, rng: &mut SeededRng) -> Result<Vec<f64>> {
        let design = [DesignRole::Weights, DesignRole::Mean]
            .into_iter()
            .find_map(|role| self.system.encoding.find_design(role));
        let direction: Vec<(usize, f64)> = design
            .map_or(0..0, |design| design.1)
            .map(|j| (j, rng.sample(StandardNormal)))
            .collect();
        self.collect_rows(|x, out| {
            direction.iter().for_each(|&(j, weight)| add_times(weight, x.column(j), out))
        })
    }

    /// Averages `values` over each group, or in a series over a window of a random radius.
    pub fn smooth_values(&self, values: Vec<f64>, rng: &mut SeededRng) -> Vec<f64> {
        let (rows, row_count) = (&self.data.rows, values.len());
        if rows.group_count > 0 {
            let mut sums = vec![[0.0; 2]; rows.group_count];
            rows.groups.iter().zip(&values).for_each(|(&group, value)| {
                sums[group] = [sums[group][0] + value, sums[group][1] + 1.0]
            });
            return rows.groups.iter().map(|&group| sums[group][0] / sums[group][1]).collect();
        } else if !self.system.encoding.is_series {
            return values;
        }
        let radius = [0, 1, 3, 8, 24][rng.random_range(0..5)]
            .min(row_count / (8 * self.system.component_count));
        let totals: Vec<f64> = std::iter::once(0.0)
            .chain(values.iter().scan(0.0, |total, value| {
                *total += value;
                Some(*total)
            }))
            .collect();
        (0..row_count)
            .map(|row| totals[row_count.min(row + radius + 1)] - totals[row.saturating_sub(radius)])
            .collect()
    }

    /// The index of each row's part, when the rows are sorted by `values` and their `weights` are cut at `fractions`.
    pub fn cut_rows(
        &self,
        values: &[f64],
        get_weight: impl Fn(usize) -> f64,
        fractions: &[f64],
    ) -> Vec<usize> {
        const MAX_SAMPLE_COUNT: usize = 2048;
        let sampled = (0..values.len()).step_by(values.len().div_ceil(MAX_SAMPLE_COUNT) | 1);
        let mut sample: Vec<(f64, f64)> = sampled
            .filter(|&row| self.data.rows.has_use(row, RowUse::Scored))
            .map(|row| (values[row], get_weight(row)))
            .collect();
        sample.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let total = sample.iter_mut().fold(0.0, |total, entry| {
            entry.1 += total;
            entry.1
        });
        let find_threshold = |fraction: &f64| {
            sample
                .get(sample.partition_point(|entry| entry.1 < fraction * total))
                .map_or(0.0, |entry| entry.0)
        };
        let thresholds: Vec<f64> = fractions.iter().map(find_threshold).collect();
        values
            .iter()
            .map(|value| thresholds.iter().filter(|&threshold| value > threshold).count())
            .collect()
    }

    /// A posterior that gives each component a few random rows: whole groups, or in a series, one window.
    pub fn draw_subsets(&self, rng: &mut SeededRng) -> Posterior {
        let (rows, count, row_count) =
            (&self.data.rows, self.system.component_count, self.data.table.rows());
        let size = self.system.get_regressions().map_or(1, Regressions::get_max_size);
        let is_discrete = self
            .system
            .encoding
            .kinds
            .iter()
            .all(|kind| kind.density.get_support().bounds().1 == 1.0 || kind.is_categorical());
        let min_count = ((size + 1) * if is_discrete { 6 } else { 1 }) as f64;
        let max_growth = (row_count as f64 / count as f64 / min_count)
            .clamp(1.0, if self.system.encoding.is_series { 8.0 } else { 2.0 });
        let mut posterior = self.create_posterior(|_, _| 0.0);
        for component in 0..count {
            let subset_size = ((min_count * max_growth.powf(rng.random())) as usize).min(row_count);
            let mut select = |row: usize| posterior.values[row * count + component] = 1.0;
            if self.system.encoding.is_series {
                let first = rng.random_range(0..=row_count - subset_size);
                (first..first + subset_size).for_each(select);
            } else if rows.group_count > 0 {
                let group_count = (subset_size * rows.group_count).div_ceil(row_count);
                let chosen: Vec<usize> =
                    (0..group_count).map(|_| rng.random_range(0..rows.group_count)).collect();
                (0..row_count).filter(|&row| chosen.contains(&rows.groups[row])).for_each(select);
            } else {
                (0..subset_size).for_each(|_| select(rng.random_range(0..row_count)));
            }
        }
        posterior
    }
}

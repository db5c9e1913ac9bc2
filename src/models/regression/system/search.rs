//! The search strategy of every regression model.

use std::sync::OnceLock;

use rand::RngExt;

use super::starts::Starter;
use super::{Components, ModelPart, System};
use crate::data::Dataset;
use crate::family::{
    MoveEffort, MoveProposals, Narrow, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::numeric::special::{arg_max, ln_factorial};
use crate::numeric::{SeededRng, parallel, substream};
use crate::regression::design::{RegressionData, RowUse};
use crate::regression::linear::Regressions;
use crate::{Error, Result};

/// The rows for each parameter in the sample on which a search of many rows begins.
const SAMPLE_ROWS_PER_PARAMETER: usize = 192;

/// Costly moves are skipped if in every component the rows' mean posterior probability of it is above this.
const MIN_CONFIDENCE: f64 = 0.9;

pub(in crate::models::regression) struct RegressionSearch<'a, 'd> {
    starter: Starter<'a, 'd>,
    /// The coordinates of the model with no inputs.
    template: &'a [f64],
    /// For components with no inputs, their mixture's strategy and its data.
    plain: OnceLock<Result<Dataset<'d>>>,
    plain_strategy: Option<Box<dyn SearchStrategy<f64>>>,
}

impl<'a, 'd> RegressionSearch<'a, 'd> {
    pub fn new(system: &'a System, template: &'a [f64], data: &'a RegressionData<'d>) -> Self {
        let plain_strategy = match &system.components {
            Components::Plain(plain) => plain.create_strategy(),
            Components::Regressed(_) => None,
        };
        Self { starter: Starter { system, data }, template, plain: OnceLock::new(), plain_strategy }
    }

    fn get_plain(&self) -> Result<Option<(&dyn SearchStrategy<f64>, &Dataset<'d>)>> {
        let Some(strategy) = self.plain_strategy.as_deref() else { return Ok(None) };
        let Starter { system, data } = self.starter;
        let select_responses = || {
            let (width, groups) =
                (system.encoding.responses.len(), &system.encoding.missing_groups);
            let groups = groups[..groups.len() - (data.table.width() - width)].to_vec();
            let mut responses = data.table.select_first_columns(width, groups)?.with_cache()?;
            responses.resolution = data.table.resolution.clone();
            Ok(responses)
        };
        Ok(Some((
            strategy,
            self.plain.get_or_init(select_responses).as_ref().map_err(Clone::clone)?,
        )))
    }

    /// The start with the components and the weights of the coordinates of a `mixture`.
    fn attach_gates(&self, mixture: Vec<f64>, persistence: f64) -> Vec<f64> {
        let log_shares = &mixture[mixture.len() - self.state_count()..];
        let shares: Vec<f64> = log_shares.iter().map(|log| log.exp() + 1e-3).collect();
        self.starter.system.attach_gates(mixture, &shares, persistence)
    }

    /// A start of regressions from their `pooled` fit. The kind of start cycles with `index`.
    fn create_regression_start(
        &self,
        pooled: &[f64],
        index: usize,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let (starter, count) = (self.starter, self.state_count());
        let values = match index % 6 {
            0 => starter.project_scores(pooled, 0, true, rng)?,
            2 | 4 if index % 12 != 4 => starter.project_scores(pooled, 0, false, rng)?,
            4 => starter.project_inputs(rng)?,
            _ => {
                return starter.fit_posterior(
                    pooled,
                    starter.draw_subsets(rng),
                    draw_persistence(rng),
                );
            }
        };
        let jitter = if index == 0 { 0.0 } else { 0.8 };
        let fractions: Vec<f64> = (1..count)
            .map(|cut| (cut as f64 + jitter * rng.random_range(-1.0..1.0)) / count as f64)
            .collect();
        let parts = starter.cut_rows(&starter.smooth_values(values, rng), |_| 1.0, &fractions);
        // Soft labels keep a discrete response's parts from being separated.
        let softness = if starter.data.table.is_discrete()
            || !starter.system.get_regressions().is_some_and(Regressions::has_scale)
        {
            0.2
        } else {
            0.02
        };
        let posterior = starter.create_posterior(|row, component| {
            softness / count as f64 + (1.0 - softness) * f64::from(parts[row] == component)
        });
        starter.fit_posterior(pooled, posterior, draw_persistence(rng))
    }

    /// The start from `p` whose components fit the rows with their `labels`, and a little of the other rows.
    fn apply_labels(&self, p: &[f64], labels: &[f64], index: usize) -> Result<Vec<f64>> {
        let mut posterior = self
            .starter
            .system
            .compute_posterior(self.starter.data, p)
            .unwrap_or_else(|_| self.starter.create_posterior(|_, _| 0.0));
        let unlabelled_weight = if index.is_multiple_of(2) { 1e-3 } else { 1.0 };
        for (row, label) in posterior.values.chunks_exact_mut(posterior.stride).zip(labels) {
            for (component, probability) in row.iter_mut().enumerate() {
                *probability = if label.is_nan() {
                    unlabelled_weight * *probability
                } else {
                    f64::from(*label == component as f64)
                };
            }
        }
        self.starter.fit_posterior(p, posterior, 0.9)
    }

    /// Moves that give the rows of one component to the others, and reuse it for a part of another's rows.
    fn propose_splits(&self, p: &[f64], seed: u64, effort: MoveEffort) -> Result<Vec<Vec<f64>>> {
        let (starter, count) = (self.starter, self.state_count());
        let posterior = starter.system.compute_posterior(starter.data, p)?;
        let get_row = |row: usize| &posterior.values[row * posterior.stride..][..count];
        // Two components on the same rows, or one on hardly any, leave a move something to gain.
        let is_distinct = |component: usize| {
            let probabilities = posterior.values.iter().skip(component).step_by(posterior.stride);
            let [total, squares] =
                probabilities.fold([0.0; 2], |[total, squares], p| [total + p, squares + p * p]);
            squares > MIN_CONFIDENCE * total && total > 0.01 * starter.data.table.rows() as f64
        };
        let was_subsampled = self
            .get_subsample_size(&starter.data.table)
            .is_some_and(|size| starter.data.table.rows() > 6 * size);
        let move_count = if was_subsampled && (0..count).all(is_distinct) {
            0
        } else {
            effort.max_count().min(2 * count)
        };
        let create_move = |index: usize| {
            let rng = &mut substream(seed, index);
            let freed = (index + seed as usize % count) % count;
            let source = (freed + rng.random_range(1..count)) % count;
            let merge = |row: usize, component: usize| match 1.0 - get_row(row)[freed] {
                _ if component == freed => 0.0,
                rest if rest > 1e-6 => get_row(row)[component] / rest,
                _ => f64::from(component == source),
            };
            let values =
                starter.smooth_values(starter.project_scores(p, source, index % 4 == 3, rng)?, rng);
            let parts = starter.cut_rows(
                &values,
                |row| merge(row, source),
                &[rng.random_range(0.15..0.85)],
            );
            let moved = starter.create_posterior(|row, component| {
                match (component == freed, component == source) {
                    (false, false) => merge(row, component),
                    (is_freed, _) => {
                        merge(row, source) * if is_freed == (parts[row] == 1) { 0.95 } else { 0.05 }
                    }
                }
            });
            starter.fit_posterior(p, moved, 0.9)
        };
        Ok(parallel::map(0..move_count, create_move).into_iter().flatten().collect())
    }

    /// The components of `regressions` whose rows are so few that they could lie that close to a plane by chance.
    fn find_spurious(&self, regressions: &Regressions, p: &[f64]) -> Result<Vec<Narrow>> {
        const MAX_LOG_RATIO: f64 = -3.0;
        let (Starter { system, data }, count) = (self.starter, self.state_count());
        let dispersions: Vec<f64> = (0..count)
            .map(|component| regressions.list_dispersions(p, component).iter().sum())
            .collect();
        let largest = dispersions.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        if dispersions.iter().all(|log| log - largest > MAX_LOG_RATIO) {
            return Ok(Vec::new());
        }
        let posterior = system.compute_posterior(data, p)?;
        let scored: Vec<usize> = (0..data.table.rows())
            .filter(|&row| {
                data.rows.has_use(row, RowUse::Scored) && data.table.get_row_weight(row) > 0.0
            })
            .collect();
        let find = |(component, log_ratio): (usize, f64)| {
            let get_probability = |row: usize| posterior.values[row * posterior.stride + component];
            let size: f64 = scored.iter().map(|&row| get_probability(row)).sum();
            let (row_count, coefficient_count) =
                (scored.len() as f64, (regressions.get_max_size() - 1) as f64);
            // The logarithm of the expected number of subsets of this size that are as close to a plane.
            let log_subset_count = ln_factorial(row_count)
                - ln_factorial(size)
                - ln_factorial((row_count - size).max(0.0));
            let log_chance = log_subset_count + (size - coefficient_count) * 0.5 * log_ratio;
            let is_spurious = size < coefficient_count + 2.0
                || size < 4.0 * coefficient_count + 8.0 && log_chance > -2.0;
            let weight: f64 = scored
                .iter()
                .map(|&row| get_probability(row) * data.table.get_row_weight(row))
                .sum();
            (log_ratio <= MAX_LOG_RATIO && is_spurious).then(|| Narrow {
                component,
                rows: scored.iter().copied().filter(|&row| get_probability(row) > 0.5).collect(),
                log_likelihood_gain: -0.5 * log_ratio * weight / data.table.total_weight(),
                is_outlying: false,
            })
        };
        Ok(dispersions.iter().map(|log| log - largest).enumerate().filter_map(find).collect())
    }
}

fn draw_persistence(rng: &mut SeededRng) -> f64 {
    [0.5, 0.8, 0.9, 0.97][rng.random_range(0..4)]
}

impl SearchStrategy<f64> for RegressionSearch<'_, '_> {
    fn state_count(&self) -> usize {
        self.starter.system.component_count
    }

    fn start_policy(&self, _: &Dataset<'_>) -> StartPolicy {
        match self.state_count() {
            _ if !self.starter.has_local_optima() => StartPolicy::Single,
            1 => StartPolicy::Adaptive(12),
            _ => StartPolicy::Adaptive(6),
        }
    }

    fn has_close_optima(&self, data: &Dataset<'_>) -> bool {
        self.state_count() > 1
            && data.rows() < SAMPLE_ROWS_PER_PARAMETER / 2 * self.starter.system.parameter_count()
    }

    fn get_subsample_size(&self, _: &Dataset<'_>) -> Option<usize> {
        let (system, encoding) = (self.starter.system, &self.starter.system.encoding);
        // A sample has single rows, or for a series, short windows.
        let is_local = encoding.group.is_none()
            && encoding.get_max_lag() <= if encoding.is_series { 8 } else { 0 };
        (is_local && self.starter.has_local_optima())
            .then(|| (SAMPLE_ROWS_PER_PARAMETER * system.parameter_count()).max(4096))
    }

    fn validate_data(&self, data: &Dataset<'_>) -> Result<()> {
        let (count, rows) = (self.state_count(), &self.starter.data.rows);
        let unit_count = if rows.group_count > 0 { rows.group_count } else { data.rows() };
        if unit_count < count {
            return Err(Error::degenerate(format!(
                "{count} components need as many rows or groups, but the data have {unit_count}"
            )));
        }
        data.get_size().require_observations()
    }

    fn prepare_starts<'s>(&'s self, _: &'s Dataset<'_>, seed: u64) -> Result<StartGenerator<'s>> {
        let (starter, labels) = (self.starter, self.starter.read_labels()?);
        let create_start: StartGenerator<'s> = match self.get_plain()? {
            Some((strategy, responses)) => {
                let create_mixture = strategy.prepare_starts(responses, seed)?;
                Box::new(move |index| {
                    Ok(self.attach_gates(
                        create_mixture(index)?,
                        draw_persistence(&mut substream(seed, index)),
                    ))
                })
            }
            None if self.state_count() == 1 => {
                Box::new(move |index| match starter.system.get_regressions() {
                    Some(regressions) if index > 0 && starter.has_local_optima() => {
                        starter.fit_trimmed(regressions, self.template, &mut substream(seed, index))
                    }
                    _ => starter.fit_sample(self.template.to_vec()),
                })
            }
            None => {
                let pooled = starter.fit_pooled(self.template.to_vec())?;
                Box::new(move |index| {
                    self.create_regression_start(&pooled, index, &mut substream(seed, index))
                })
            }
        };
        Ok(Box::new(move |index| match &labels {
            Some(labels) => self.apply_labels(&create_start(index)?, labels, index),
            None => create_start(index),
        }))
    }

    fn propose_moves(
        &self,
        p: &[f64],
        _: &Dataset<'_>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let Some((strategy, responses)) = self.get_plain()? else {
            let speculative = if effort.max_count() > 0 && self.state_count() > 1 {
                self.propose_splits(p, seed, effort)?
            } else {
                Vec::new()
            };
            return Ok(MoveProposals { speculative, ..MoveProposals::default() });
        };
        let proposals =
            strategy.propose_moves(self.starter.system.split(p)[0], responses, seed, effort)?;
        let [significant, speculative] =
            [proposals.significant, proposals.speculative].map(|mixtures| {
                mixtures.into_iter().map(|mixture| self.attach_gates(mixture, 0.8)).collect()
            });
        Ok(MoveProposals { significant, speculative, ..MoveProposals::default() })
    }

    fn find_degenerate_components(&self, p: &[f64], _: &Dataset<'_>) -> Result<Vec<Narrow>> {
        match (self.get_plain()?, self.starter.system.get_regressions()) {
            (Some((strategy, responses)), _) => {
                strategy.find_degenerate_components(self.starter.system.split(p)[0], responses)
            }
            (_, Some(regressions)) if self.state_count() == 1 => {
                regressions.reject_exact_fit(p).map(|()| Vec::new())
            }
            (_, Some(regressions)) => self.find_spurious(regressions, p),
            _ => Ok(Vec::new()),
        }
    }

    fn sort_components(&self, p: &mut [f64]) {
        let system = self.starter.system;
        let keys: Vec<Vec<f64>> = (0..self.state_count())
            .map(|component| system.compute_sort_key(p, component))
            .collect();
        let mut order = Vec::from_iter(0..keys.len());
        order.sort_by(|&a, &b| {
            keys[a]
                .iter()
                .zip(&keys[b])
                .map(|(a, b)| a.total_cmp(b))
                .fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
        });
        if system.encoding.label.is_none() {
            system.permute(p, &order);
        }
    }

    fn compute_classification_loss(&self, p: &[f64], table: &Dataset<'_>) -> Option<Result<f64>> {
        let Starter { system, data } = self.starter;
        if system.encoding.is_series || system.encoding.group.is_some() {
            return None;
        } else if system.component_count == 1 {
            return Some(Ok(0.0));
        }
        Some(system.compute_posterior(data, p).map(|posterior| {
            let rows = posterior
                .values
                .chunks_exact(posterior.stride)
                .enumerate()
                .filter(|row| data.rows.has_use(row.0, RowUse::Scored));
            let losses = rows.map(|(row, values)| {
                crate::numeric::special::times(
                    table.get_row_weight(row),
                    -values[arg_max(values.iter().copied())].ln(),
                )
            });
            losses.sum::<f64>() / table.total_weight()
        }))
    }
}

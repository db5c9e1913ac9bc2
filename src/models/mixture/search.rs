//! The search strategy of a mixture: starts, moves, and detection of degenerate components.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use super::starts::get_min_row_count;
use super::{DynMixture, IndependentRows, MoveRequest};
use crate::data::Dataset;
use crate::family::batch::{Block, Passes};
use crate::family::{
    MoveEffort, MoveProposals, Narrow, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::fitting::apply_probability_floor;
use crate::numeric::{Real, zeros};
use crate::simd::math::min_exponent;
use crate::{Error, ErrorKind, Result};

/// A component whose log-weight is below this is considered empty.
const MIN_LOG_WEIGHT: f64 = -35.0;

/// A component is narrow if it gains this many nats per row: one axis 20 times thinner.
const MIN_NARROW_GAIN: f64 = 3.0;

/// The indices of distinct rows, in order of first occurrence.
#[derive(Clone, Default)]
struct DistinctRows {
    bit_patterns: HashSet<Vec<u64>>,
    rows: Vec<usize>,
    /// The highest probability that a row gives to the other components.
    max_other_probability: f64,
}

impl DistinctRows {
    /// Records the index `row` if its values `x` are new. Breaks once there are `max_count` distinct rows.
    fn insert_row(&mut self, row: usize, x: &[f64], max_count: usize) -> ControlFlow<()> {
        // Adding zero turns -0 into 0.
        if self.bit_patterns.insert(x.iter().map(|x| (x + 0.0).to_bits()).collect()) {
            self.rows.push(row);
        }
        if self.rows.len() < max_count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

impl<T: Real> DynMixture<T> {
    /// Sorts the components of `p` by the family's sort key, starting from the first key entry that differs between
    /// them beyond rounding. Returns the original index of each component.
    pub(crate) fn order(&self, p: &mut [f64]) -> Vec<usize> {
        let original_p = p.to_vec();
        let (components, log_weights) = self.split(&original_p);
        let keyed =
            components.zip(log_weights).enumerate().map(|(index, (component, &log_weight))| {
                let mut key = Vec::new();
                self.component().sort_key(component, &mut key);
                (key, component, log_weight, index)
            });
        let mut keyed: Vec<_> = keyed.collect();
        let differs = |j: usize| {
            keyed
                .iter()
                .any(|(key, ..)| (key[j] - keyed[0].0[j]).abs() > 8.0 * T::PRECISION * key[j].abs())
        };
        let first_differing = (0..keyed[0].0.len()).position(differs).unwrap_or(0);
        keyed.sort_by(|a, b| {
            let orders = a.0[first_differing..]
                .iter()
                .zip(&b.0[first_differing..])
                .map(|(a, b)| a.total_cmp(b));
            orders.fold(std::cmp::Ordering::Equal, std::cmp::Ordering::then)
        });
        let (components, log_weights) = self.split_mut(p);
        for ((component, log_weight), sorted) in components.zip(log_weights).zip(&keyed) {
            component.copy_from_slice(sorted.1);
            *log_weight = sorted.2;
        }
        keyed.into_iter().map(|(.., index)| index).collect()
    }

    /// Calls `visit` with `p` after each swap of two components, and with the original index of each component.
    pub(crate) fn visit_swaps(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>, &[usize])) {
        let (components, log_weights) = self.split(p);
        let components: Vec<&[f64]> = components.collect();
        for (i, j) in (0..components.len()).flat_map(|j| (0..j).map(move |i| (i, j))) {
            let mut order: Vec<usize> = (0..components.len()).collect();
            order.swap(i, j);
            let coordinates = order.iter().flat_map(|&k| components[k]);
            let swapped = coordinates.chain(order.iter().map(|&k| &log_weights[k]));
            visit(swapped.copied().collect(), &order);
        }
    }

    /// Sorts the latent states within each component, and then calls `order`.
    pub(crate) fn sort_nested_components(&self, p: &mut [f64]) -> Vec<usize> {
        if let Some(strategy) = self.component().search_strategy() {
            self.split_mut(p).0.for_each(|component| strategy.sort_components(component));
        }
        self.order(p)
    }

    /// For each of `components`, the first distinct rows, up to `max_count`, for which it is at least a
    /// tenth as likely as any other.
    fn find_distinct_rows(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        components: &[usize],
        max_count: usize,
    ) -> Result<Vec<DistinctRows>> {
        if components.is_empty() {
            return Ok(Vec::new());
        }
        let mut posterior = self.create_posterior(p, data);
        let mut distinct_rows = vec![DistinctRows::default(); components.len()];
        let (mut log_densities, mut x) = (Block::default(), zeros(data.width()));
        data.scan(|batch| {
            log_densities.reshape(batch.x.rows(), 1);
            posterior.infer(&batch.x, min_exponent::<T>(), log_densities.column_mut(0));
            for (&component, distinct) in components.iter().zip(&mut distinct_rows) {
                let (values, weights) =
                    (posterior.responsibilities.column(component), batch.weights.column(0));
                for i in (0..batch.x.rows())
                    .filter(|&i| values[i].f64() >= 0.1 && weights[i].f64() > 0.0)
                {
                    batch.x.read_row(i, 0, &mut x);
                    let others = (0..self.component_count())
                        .filter(|&c| c != component)
                        .map(|c| posterior.responsibilities.column(c)[i].f64());
                    distinct.max_other_probability =
                        others.fold(distinct.max_other_probability, f64::max);
                    if distinct.rows.len() == max_count
                        || distinct.insert_row(batch.first + i, &x, max_count).is_break()
                    {
                        break;
                    }
                }
            }
            let is_complete = distinct_rows.iter().all(|distinct| distinct.rows.len() == max_count);
            Ok(if is_complete { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(distinct_rows)
    }
}

impl<T: Real> SearchStrategy<T> for Box<DynMixture<T>> {
    fn state_count(&self) -> usize {
        self.component_count()
    }

    /// If the components have fewer rows than a covariance needs, all are singular. The likelihood then only
    /// measures how balanced the cluster sizes are, so only the first partition is used.
    fn start_policy(&self, data: &Dataset<'_, T>) -> StartPolicy {
        let family = self.component();
        let is_singular = data.variance_floor().is_active()
            && family.is_normal()
            && family.dim() - family.count_shared_parameters() > 3 * data.width()
            && data.rows() <= self.component_count() * data.width();
        match is_singular || self.component_count() == 1 && !family.needs_start() {
            true => StartPolicy::Single,
            false => StartPolicy::Adaptive(3),
        }
    }

    fn has_close_optima(&self, data: &Dataset<'_, T>) -> bool {
        self.is_latent_class_model(data)
    }

    fn get_subsample_size(&self, data: &Dataset<'_, T>) -> Option<usize> {
        data.get_subsample_size(self.dim(), self.component_count())
    }

    fn validate_data(&self, data: &Dataset<'_, T>) -> Result<()> {
        data.check()?;
        let mut distinct = DistinctRows::default();
        data.scan_rows(|row, x, _| Ok(distinct.insert_row(row, x, self.component_count())))?;
        if distinct.rows.len() == self.component_count() {
            return Ok(());
        }
        match Passes::new(self.component(), data).estimate_initial() {
            Err(error) if error.kind() != ErrorKind::DegenerateData => Err(error),
            _ => Err(Error::degenerate(format!(
                "{} components need as many distinct rows, but the data have {}",
                self.component_count(),
                distinct.rows.len()
            ))),
        }
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let starts =
            self.prepare_partitioned_starts(data, seed, move |pooled, labels, smoothing, seed| {
                self.start_from_partition(data, pooled, labels, smoothing, seed)
            })?;
        match self.is_latent_class_model(data) {
            true => self.interleave_random_starts(data, seed, starts),
            false => Ok(starts),
        }
    }

    fn refine_start(&self, p: Vec<f64>, data: &Dataset<'_, T>) -> Vec<f64> {
        self.anneal_if_sparse(p, data)
    }

    fn propose_moves(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let request = MoveRequest {
            p,
            data,
            assignment: self.assign_rows(p, data, None, seed)?,
            seed,
            effort,
        };
        Ok(self.propose_split_merge(request, &IndependentRows, &|mut new_p, _| {
            if data.is_discrete() {
                apply_probability_floor(&mut new_p, &[], |p| (**self).project_to_domain(p));
            }
            Some(new_p)
        }))
    }

    fn propose_boundary_points(&self, p: &[f64]) -> Vec<Vec<f64>> {
        let Some(strategy) = self.component().search_strategy() else { return Vec::new() };
        let mut points = Vec::new();
        for (index, component) in self.split(p).0.enumerate() {
            for boundary_point in strategy.propose_boundary_points(component).into_iter().take(1) {
                let (before, after) = p.split_at(index * boundary_point.len());
                points.push([before, &boundary_point, &after[boundary_point.len()..]].concat());
            }
        }
        points
    }

    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<Narrow>> {
        let (family, (components, log_weights)) = (self.component(), self.split(p));
        if let Some(component) = log_weights.iter().position(|&log| log < MIN_LOG_WEIGHT) {
            return Err(Error::degenerate("no row belongs to it").at_component(component));
        }
        if let Some(strategy) = family.search_strategy() {
            for (k, component) in components.clone().enumerate() {
                strategy
                    .find_degenerate_components(component, data)
                    .map_err(|error| error.at_component(k))?;
            }
        }
        let min_row_count = get_min_row_count(family);
        let components: Vec<&[f64]> = components.collect();
        let compute_gain = |index: usize| {
            let heavier = components
                .iter()
                .zip(log_weights)
                .filter(|(_, other)| **other > log_weights[index]);
            heavier
                .map(|(other, _)| family.compute_narrowing_gain(components[index], other))
                .fold(0.0, f64::max)
        };
        // Many copies of a few rows are a point mass, which chance does not explain.
        let has_low_weight = |&index: &usize| {
            log_weights[index].exp() * (data.rows() as f64) < 2.0 * min_row_count as f64
        };
        let gains = (0..self.component_count())
            .filter(has_low_weight)
            .map(|index| (index, compute_gain(index)));
        let (narrow, gains): (Vec<usize>, Vec<f64>) =
            gains.filter(|&(_, gain)| gain > MIN_NARROW_GAIN).unzip();
        let rows = self.find_distinct_rows(p, data, &narrow, min_row_count)?;
        let create = |((component, gain), distinct): ((usize, f64), DistinctRows)| Narrow {
            component,
            rows: distinct.rows,
            log_likelihood_gain: gain * log_weights[component].exp(),
            is_outlying: distinct.max_other_probability.ln() < -gain - MIN_NARROW_GAIN,
        };
        Ok(narrow
            .into_iter()
            .zip(gains)
            .zip(rows)
            .map(create)
            .filter(|narrow| narrow.rows.len() < min_row_count)
            .collect())
    }

    fn add_error_row(&self, p: &[f64], data: &Dataset<'_, T>, error: Error) -> Error {
        let find_row =
            |component| self.find_distinct_rows(p, data, &[component], 1).ok()?.pop()?.rows.pop();
        match error.component().and_then(find_row) {
            Some(row) => error.at_row(row),
            None => error,
        }
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.sort_nested_components(p);
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        self.visit_swaps(p, &mut |swapped, _| visit(swapped));
    }

    fn compute_classification_loss(&self, p: &[f64], data: &Dataset<'_, T>) -> Option<Result<f64>> {
        Some(self.measure_classification_loss(p, data, false))
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        let Some(strategy) = self.component().search_strategy() else { return Vec::new() };
        let columns = self.split(p).0.flat_map(|p| strategy.find_heywood_columns(p));
        columns.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

//! Distributions over the components: mixing weights, the first state, and the rows of a transition matrix.

use std::sync::Arc;

use super::ModelPart;
use crate::Result;
use crate::data::DataSize;
use crate::family::{EstimateStatus, Quantity};
use crate::fitting::ExpectedStatistics;
use crate::hmm::write_log_fractions;
use crate::numeric::special::{normalize_logs, outcome_divergence, times};
use crate::regression::design::{DesignRole, Encoding, FixedColumn};
use crate::regression::linear::{Naming, RegressionKernel, Regressions};
use crate::simd::Block;
use crate::simd::elementwise::weighted_sum;

/// Rows of log-probabilities that no input affects. The sums are the expected counts.
#[derive(Clone, Debug)]
pub(super) struct Probabilities {
    naming: Naming,
    row_count: usize,
    class_count: usize,
    pub is_free: bool,
    /// Whether they count as parameters.
    pub is_identified: bool,
    pub pseudo_count: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Gate {
    Constant(Probabilities),
    Logit(Regressions),
}

impl Gate {
    /// The gate with this `role` on `class_count` classes, which is constant unless the role has a design.
    pub fn new(
        encoding: &Arc<Encoding>,
        role: DesignRole,
        class_count: usize,
        is_free: bool,
    ) -> Result<Self> {
        let (row_count, naming) = match (role, encoding.is_series) {
            (DesignRole::Transitions, _) => (class_count, Naming::Transitions),
            (_, true) => (1, Naming::Weights { name: "initial_coefficient" }),
            (_, false) => (1, Naming::Weights { name: "weight_coefficient" }),
        };
        if class_count > 1 && encoding.find_design(role).is_some() {
            return Regressions::of_classes(encoding, role, (row_count, class_count), naming)
                .map(Self::Logit);
        }
        let naming = match naming {
            Naming::Weights { .. } => {
                Naming::Weights { name: if encoding.is_series { "initial" } else { "weight" } }
            }
            naming => naming,
        };
        let is_free = is_free && class_count > 1;
        let is_identified = is_free && (role == DesignRole::Transitions || !encoding.is_series);
        Ok(Self::Constant(Probabilities {
            naming,
            row_count,
            class_count,
            is_free,
            is_identified,
            pseudo_count: 0.0,
        }))
    }

    pub fn as_part(&self) -> &dyn ModelPart {
        match self {
            Self::Constant(probabilities) => probabilities,
            Self::Logit(regressions) => regressions,
        }
    }

    pub fn get_regressions(&self) -> Option<&Regressions> {
        match self {
            Self::Constant(_) => None,
            Self::Logit(regressions) => Some(regressions),
        }
    }

    pub fn configure(&mut self, size: DataSize) {
        if let Self::Logit(regressions) = self {
            regressions.configure(size.total_weight, size.total_weight / size.row_count);
        }
    }

    /// Appends the coordinates at which the rows are proportional to `counts`, whatever the inputs.
    pub fn append_start(
        &self,
        encoding: &Encoding,
        role: DesignRole,
        counts: &[Vec<f64>],
        p: &mut Vec<f64>,
    ) {
        for row in counts {
            let mut logs: Vec<f64> = row.iter().map(|count| count.max(1e-12).ln()).collect();
            normalize_logs(&mut logs);
            match (self, encoding.find_design(role)) {
                (Self::Logit(_), Some((design, _))) => {
                    let get_unit =
                        |j: usize| design.unit_coefficients.get(j).copied().unwrap_or(0.0);
                    p.extend(logs[1..].iter().flat_map(|log| {
                        (0..design.width()).map(|j| (*log - logs[0]) * get_unit(j))
                    }));
                }
                _ => p.extend(logs),
            }
        }
    }

    pub fn create_kernel(&self, p: &[f64]) -> GateKernel {
        match self {
            Self::Constant(_) => GateKernel::Constant(p.to_vec()),
            Self::Logit(regressions) => {
                GateKernel::Logit(Box::new(RegressionKernel::new(regressions, p)))
            }
        }
    }
}

/// Scores and sums the rows of a gate on encoded blocks.
pub(super) enum GateKernel {
    Constant(Vec<f64>),
    Logit(Box<RegressionKernel>),
}

impl GateKernel {
    /// Evaluates its first `row_count` rows on `x`.
    pub fn load(&mut self, x: &Block<f64>, row_count: usize) {
        if let Self::Logit(kernel) = self {
            kernel.evaluate_predictors(x);
            (0..row_count).for_each(|row| kernel.evaluate_levels(row));
        }
    }

    /// Adds `weights` times the log-probability of each class in `row` to that column of `out`.
    pub fn add_log_probabilities(&self, row: usize, weights: &[f64], out: &mut Block<f64>) {
        let class_count = out.width();
        for class in 0..class_count {
            match self {
                Self::Logit(kernel) => {
                    kernel.add_log_probabilities((row, class), weights, out.column_mut(class))
                }
                Self::Constant(logs) => {
                    let log = logs[row * class_count + class];
                    out.column_mut(class)
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(out, &weight)| *out += times(weight, log));
                }
            }
        }
    }

    /// Adds the sums of rows whose classes have the weights `targets`, which has `class_count` columns for each.
    pub fn accumulate(
        &mut self,
        x: &Block<f64>,
        (targets, class_count): (&Block<f64>, usize),
        sums: &mut [f64],
    ) {
        match self {
            Self::Constant(_) => (0..targets.width())
                .for_each(|j| sums[j] += weighted_sum(targets.column(j), FixedColumn::Ones.get(x))),
            Self::Logit(kernel) => (0..targets.width() / class_count).for_each(|row| {
                kernel.accumulate_targets(
                    x,
                    row,
                    (targets, row * class_count..(row + 1) * class_count),
                    sums,
                )
            }),
        }
    }
}

impl Probabilities {
    fn list_counts(&self, statistics: ExpectedStatistics<'_>) -> Vec<f64> {
        let sums = statistics.sums;
        sums.values
            .iter()
            .map(|count| f64::from(self.is_free) * (count + self.pseudo_count / sums.unit))
            .collect()
    }
}

impl ModelPart for Probabilities {
    fn coordinate_count(&self) -> usize {
        self.row_count * self.class_count
    }

    fn sum_count(&self) -> usize {
        self.coordinate_count()
    }

    fn parameter_count(&self) -> usize {
        usize::from(self.is_identified) * self.row_count * (self.class_count - 1)
    }

    fn maximize(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let counts = self.list_counts(statistics);
        counts
            .chunks_exact(self.class_count)
            .zip(next.chunks_exact_mut(self.class_count))
            .for_each(|(counts, row)| write_log_fractions(counts, row));
        Ok(EstimateStatus::Done)
    }

    fn compute_expected_objective(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let terms = self.list_counts(statistics).into_iter().zip(q.iter().zip(maximum));
        terms
            .filter(|(_, (_, best))| best.is_finite())
            .map(|(count, (q, best))| times(count, q - best))
            .sum()
    }

    fn write_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        gradient: &mut [f64],
    ) -> bool {
        for (row, counts) in self.list_counts(statistics).chunks_exact(self.class_count).enumerate()
        {
            let total: f64 = counts.iter().sum();
            for (index, count) in (row * self.class_count..).zip(counts) {
                gradient[index] =
                    (count - total * statistics.p[index].exp()) / statistics.sums.weight;
            }
        }
        true
    }

    fn compute_log_prior(&self, p: &[f64]) -> f64 {
        p.iter().map(|&log| times(self.pseudo_count, log)).sum()
    }

    fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        p.iter().zip(q).map(|(&p, &q)| outcome_divergence(p, q)).sum::<f64>()
            / self.row_count as f64
    }

    fn project(&self, p: &mut [f64]) -> bool {
        p.chunks_exact_mut(self.class_count).all(|row| normalize_logs(row).is_finite())
            && !p.iter().any(|log| log.is_nan())
    }

    fn list_free_indices(&self, p: &[f64]) -> Vec<usize> {
        (0..p.len()).filter(|_| self.is_identified).collect()
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        for (index, &log) in p.iter().enumerate().filter(|_| self.is_identified) {
            match self.naming {
                Naming::Weights { name: "weight" } => {
                    Quantity::describe_with_prefix(out, ("component", index), |out| {
                        out.push(Quantity::of_log_probability("weight", log))
                    });
                }
                Naming::Weights { name } => {
                    out.push(Quantity::of_log_probability(name, log).index(index))
                }
                _ => out.push(
                    Quantity::of_log_probability("transition", log)
                        .index(index / self.class_count)
                        .index(index % self.class_count),
                ),
            }
        }
    }

    fn permute(&self, p: &mut [f64], order: &[usize]) {
        let (original, count) = (p.to_vec(), self.class_count);
        for (index, log) in p.iter_mut().enumerate() {
            let row = if self.row_count == 1 { 0 } else { order[index / count] };
            *log = original[row * count + order[index % count]];
        }
    }
}

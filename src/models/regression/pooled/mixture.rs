//! Mixtures of pooled regressions. Only the intercepts differ, so a row's posterior takes one matrix product.

use nalgebra::DMatrix;
use rand::RngExt;

use super::PooledRegression;
use crate::Result;
use crate::data::Dataset;
use crate::family::{SearchStrategy, StartGenerator, StartPolicy};
use crate::fitting::{EmProblem, EmStep, SearchProblem, StepOutputs};
use crate::numeric::linalg::dot;
use crate::numeric::{substream, with_scratch};
use crate::regression::system::ModelPart;
use crate::simd::Block;
use crate::simd::linear::{add_combinations, add_weighted_sums};
use crate::simd::softmax::{exponentiate, rescale};

/// The rows before pooling.
pub(crate) struct PooledRows<'a> {
    pub responses: &'a Dataset<'a>,
    /// Each row's index among the distinct rows of the design, unless it has no weight.
    pub groups: &'a [Option<usize>],
    pub exposure: &'a [f64],
    /// The total log base measure.
    pub constant: f64,
}

pub(crate) struct PooledMixture<'a> {
    pub regression: PooledRegression<'a>,
    pub rows: PooledRows<'a>,
    /// The parameters of a single component, about which the starts are drawn.
    pub baseline: DMatrix<f64>,
}

/// The result of an E step, in units of observations.
struct Assignment {
    objective: f64,
    /// The weight of each row in each component in turn.
    responsibilities: Vec<f64>,
    /// The sum of each response, with a row for each component.
    totals: DMatrix<f64>,
}

impl PooledMixture<'_> {
    /// The intercepts, with a row for each component.
    fn get_intercepts(&self, p: &[f64]) -> DMatrix<f64> {
        let get_entry = |component, response| {
            p[self.regression.regressions.get_indices(response, component)[0]]
        };
        DMatrix::from_fn(self.state_count(), self.rows.responses.width(), get_entry)
    }

    fn assign_rows(&self, p: &[f64]) -> Result<Assignment> {
        let (PooledRows { responses, groups, exposure, constant }, count) =
            (&self.rows, self.state_count());
        let (row_count, width) = (responses.rows(), responses.width());
        let (normalizers, log_weights) =
            (&self.regression.compute_normalizers(p)?, self.regression.get_log_weights(p));
        let (intercepts, columns) = (&self.get_intercepts(p), &Vec::from_iter(0..width));
        let mut responsibilities = vec![0.0; count * row_count];
        let outputs = responsibilities.chunks_mut(row_count).collect();
        let sums = responses.sweep(2 * count * width, count * width + 1, outputs, &|| {
            let mut scores = Block::default();
            Ok(Box::new(move |batch, sums, outputs| {
                let row_count = batch.x.rows();
                scores.reshape(row_count, count);
                scores.fill(0.0);
                for (component, normalizers) in
                    normalizers.chunks(normalizers.len() / count).enumerate()
                {
                    for (row, score) in
                        (batch.first..).zip(&mut scores.column_mut(component)[..row_count])
                    {
                        *score = log_weights[component]
                            + exposure[row] * groups[row].map_or(0.0, |group| normalizers[group]);
                    }
                }
                add_combinations(&batch.x, columns, intercepts.as_slice(), &mut scores);
                with_scratch(
                    [scores.padded_rows(), scores.padded_rows(), count],
                    |[log_totals, scales, totals]| {
                        log_totals.fill(0.0);
                        exponentiate(&mut scores, -300.0, log_totals, scales);
                        crate::simd::elementwise::multiply(batch.weights.column(0), scales);
                        rescale(&mut scores, scales, totals);
                        sums[count * width] +=
                            dot(&log_totals[..row_count], batch.weights.column(0));
                    },
                );
                add_weighted_sums(&batch.x, columns, &scores, columns, width, sums);
                (0..count).for_each(|c| {
                    outputs[c][..row_count].copy_from_slice(&scores.column(c)[..row_count])
                });
                Ok(())
            }))
        })?;
        let unit = responses.total_weight() / row_count as f64;
        responsibilities.iter_mut().for_each(|responsibility| *responsibility *= unit);
        Ok(Assignment {
            objective: unit * sums[count * width]
                + self.regression.compute_shared_terms(p)
                + constant,
            responsibilities,
            totals: DMatrix::from_row_slice(count, width, &sums[..count * width]) * unit,
        })
    }
}

impl EmProblem for PooledMixture<'_> {
    fn step(&self, p: &[f64], _: StepOutputs) -> Result<EmStep> {
        let (Assignment { objective, responsibilities, totals }, count) =
            (self.assign_rows(p)?, self.state_count());
        let (mut exposure, mut shares) =
            (vec![0.0; count * self.regression.data.terms.nrows()], Vec::new());
        for (component, weights) in responsibilities.chunks(self.rows.groups.len()).enumerate() {
            for ((group, weight), row_exposure) in
                self.rows.groups.iter().zip(weights).zip(self.rows.exposure)
            {
                group
                    .iter()
                    .for_each(|group| exposure[group * count + component] += weight * row_exposure);
            }
            shares.push(weights.iter().sum::<f64>().max(1e-290));
        }
        let mut sums = self.regression.compute_sums(p, exposure, &totals)?.0;
        sums[self.regression.regressions.sum_count()..].copy_from_slice(&shares);
        self.regression.create_step(p, &sums, objective)
    }

    fn get_overshoot_tolerance(&self) -> Option<f64> {
        self.regression.get_overshoot_tolerance()
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.regression.divergence(p, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.regression.project_to_constraints(p)
    }
}

impl SearchProblem<f64> for PooledMixture<'_> {
    fn data(&self) -> &Dataset<'_> {
        self.rows.responses
    }

    fn strategy(&self) -> Option<&dyn SearchStrategy<f64>> {
        Some(self)
    }

    fn step_cost(&self) -> usize {
        (self.baseline.nrows() + self.state_count())
            * self.baseline.ncols()
            * self.state_count()
            * self.data().rows()
    }

    fn mean_objective(&self, p: &[f64]) -> Result<f64> {
        Ok(self.assign_rows(p)?.objective / self.data().total_weight())
    }
}

impl SearchStrategy<f64> for PooledMixture<'_> {
    fn state_count(&self) -> usize {
        self.regression.system.component_count
    }

    fn start_policy(&self, _: &Dataset<'_>) -> StartPolicy {
        if self.state_count() == 1 { StartPolicy::Single } else { StartPolicy::Adaptive(4) }
    }

    /// In half of the starts the intercepts differ by a term that all responses share, which is the most common case.
    fn prepare_starts<'a>(&'a self, _: &'a Dataset<'_>, seed: u64) -> Result<StartGenerator<'a>> {
        let count = self.state_count();
        Ok(Box::new(move |index| {
            let (mut components, mut rng) =
                (vec![self.baseline.clone(); count], substream(seed, index));
            for (k, parameters) in components.iter_mut().enumerate().filter(|_| count > 1) {
                let shared =
                    f64::from(index.is_multiple_of(2)) * (k as f64 / (count - 1) as f64 - 0.5);
                parameters
                    .row_mut(0)
                    .apply(|intercept| *intercept += 0.6 * shared + rng.random_range(-0.2..0.2));
            }
            Ok(self.regression.pack(&components, &vec![-(count as f64).ln(); count]))
        }))
    }

    /// By their intercepts, averaged with the responses' totals as weights.
    fn sort_components(&self, p: &mut [f64]) {
        let keys = self.get_intercepts(p) * self.regression.data.sums.row(0).transpose();
        let mut order = Vec::from_iter(0..self.state_count());
        order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
        self.regression.system.permute(p, &order);
    }
}

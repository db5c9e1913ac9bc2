//! Regressions of many responses on one design whose equal rows are pooled, under their natural links.
//!
//! The log-density `θ y - exposure ψ(θ)` is linear in `y`, so the responses enter only through their sums, and the
//! kernel sees each distinct row once, with `y = 0`.

mod mixture;
mod natural;

use std::sync::{Arc, Mutex};

use nalgebra::DMatrix;

pub(crate) use mixture::{PooledMixture, PooledRows};
pub(crate) use natural::CumulantFunction;
use natural::NaturalResponse;

use super::design::{Encoding, RegressionData};
use super::linear::{RegressionKernel, Regressions};
use super::response::{Density, LinkFunction, ResponseKind};
use super::system::{ModelPart, Posterior, System, create_statistics};
use crate::family::SufficientStatistics;
use crate::family::batch::{Block, Kernel};
use crate::fitting::{EmProblem, EmStep, ExpectedStatistics, FitOptions, StepOutputs, run_em};
use crate::numeric::parallel::lock;
use crate::{Error, Result};

/// What a pooled regression reads.
#[derive(Clone, Copy)]
pub(crate) struct PooledData<'a> {
    /// The distinct rows of a well-conditioned design, whose first column is 1.
    pub terms: &'a DMatrix<f64>,
    /// The precision of a normal prior on each coefficient.
    pub ridge: &'a [f64],
    pub exposure: &'a [f64],
    /// A column for each response: `Σ y term`, and then the sum of any second statistic.
    pub sums: &'a DMatrix<f64>,
    /// The number of observations.
    pub total_weight: f64,
}

/// The components share all but their intercepts. A response's parameters are its coefficients, and then any second
/// natural parameter.
pub(crate) struct PooledRegression<'a> {
    system: System,
    regressions: Regressions,
    rows: RegressionData<'a>,
    data: PooledData<'a>,
    /// The point and the sums of the last step of a single component, and its result.
    last_step: Mutex<[Vec<f64>; 3]>,
}

/// The result of [`PooledRegression::fit`].
pub(crate) struct PooledFit {
    /// A column of parameters for each response.
    pub parameters: DMatrix<f64>,
    /// The information matrix of each response's parameters.
    pub information: Vec<DMatrix<f64>>,
    /// Without the base measure or any prior.
    pub log_likelihood: f64,
    /// The responses that have no finite estimate.
    pub separated: Vec<usize>,
}

impl<'a> PooledRegression<'a> {
    /// With no `cumulants`, the responses are Poisson.
    pub fn new(
        cumulants: Option<CumulantFunction>,
        data: PooledData<'a>,
        component_count: usize,
    ) -> Result<Self> {
        let (term_count, total_exposure) = (data.terms.ncols(), data.exposure.iter().sum::<f64>());
        let create_kind = |response: usize| {
            let shape_terms = data
                .sums
                .get((term_count, response))
                .map(|sum| [sum / total_exposure, total_exposure.recip()]);
            let create_density = |compute_cumulants| {
                Density::Custom(Arc::new(NaturalResponse { compute_cumulants, shape_terms }))
            };
            ResponseKind {
                link: LinkFunction::Log,
                ..ResponseKind::new(cumulants.clone().map_or(Density::Poisson, create_density))
            }
        };
        let encoding = Arc::new(Encoding::of_matrix(data.terms));
        let regressions = Regressions::of_pooled(
            &encoding,
            (0..data.sums.ncols()).map(create_kind),
            component_count,
            data.ridge,
        )?;
        let mut rows = RegressionData::bind(&encoding, data.terms, false)?;
        rows.encoded.cache_blocks()?;
        let system = System::of_regressions(encoding, regressions.clone(), component_count)?;
        Ok(Self { system, regressions, rows, data, last_step: Mutex::default() })
    }

    /// The coordinates of components with these `parameters` and `log_weights`.
    pub fn pack(&self, parameters: &[DMatrix<f64>], log_weights: &[f64]) -> Vec<f64> {
        let mut p = vec![0.0; self.regressions.coordinate_count()];
        for (component, matrix) in parameters.iter().enumerate() {
            for (response, values) in matrix.column_iter().enumerate() {
                let pairs = self
                    .regressions
                    .get_indices(response, component)
                    .iter()
                    .zip(&values)
                    .enumerate();
                pairs.for_each(|(j, (&index, &x))| {
                    p[index] = if j < self.data.terms.ncols() { x } else { (-x).ln() }
                });
            }
        }
        [&p, log_weights].concat()
    }

    /// The parameters of `component`, with a column for each response.
    pub fn unpack(&self, p: &[f64], component: usize) -> DMatrix<f64> {
        DMatrix::from_fn(self.data.sums.nrows(), self.data.sums.ncols(), |j, response| {
            let x = p[self.regressions.get_indices(response, component)[j]];
            if j < self.data.terms.ncols() { x } else { -x.exp() }
        })
    }

    pub fn get_log_weights<'p>(&self, p: &'p [f64]) -> &'p [f64] {
        self.system.split(p)[1]
    }

    /// The log-density of the priors on the coefficients and the shapes.
    pub fn compute_log_prior(&self, p: &[f64]) -> f64 {
        let shapes = self
            .unpack(p, 0)
            .rows_range(self.data.terms.ncols()..)
            .map(|theta| (-theta).ln() + theta + 1.0);
        shapes.sum() + self.system.compute_log_prior(p)
    }

    /// For each component in turn, each row's log-density of zero responses, per unit of exposure.
    fn compute_normalizers(&self, p: &[f64]) -> Result<Vec<f64>> {
        let (count, row_count) = (self.system.component_count, self.data.terms.nrows());
        let mut normalizers = vec![0.0; count * row_count];
        self.rows.encoded.sweep(
            self.system.get_row_cost(),
            0,
            normalizers.chunks_mut(row_count).collect(),
            &|| {
                let (mut kernel, mut scores) =
                    (RegressionKernel::new(&self.regressions, p), Block::default());
                Ok(Box::new(move |batch, _, outputs| {
                    scores.reshape(batch.x.rows(), count);
                    scores.fill(0.0);
                    kernel.score(&batch.x, &mut scores);
                    (0..count).for_each(|c| {
                        outputs[c][..batch.x.rows()]
                            .copy_from_slice(&scores.column(c)[..batch.x.rows()])
                    });
                    Ok(())
                }))
            },
        )?;
        Ok(normalizers)
    }

    /// The part of the objective that no component affects: the slopes' linear terms, and the prior.
    fn compute_shared_terms(&self, p: &[f64]) -> f64 {
        let slopes = 1..self.data.terms.ncols();
        self.unpack(p, 0).rows_range(slopes.clone()).dot(&self.data.sums.rows_range(slopes))
            + self.system.compute_log_prior(p)
    }

    /// The sums at `p`, and the total of the normalizers. `exposure` has that of each component in each row, row-major,
    /// and `totals` has the sum of each response in each component, which is a row.
    fn compute_sums(
        &self,
        p: &[f64],
        exposure: Vec<f64>,
        totals: &DMatrix<f64>,
    ) -> Result<(Vec<f64>, f64)> {
        let posterior = Posterior { values: exposure, stride: totals.nrows(), log_likelihood: 0.0 };
        let (mut sums, normalizer) =
            self.system.sum_components(&self.rows.encoded, p, &posterior)?;
        for (response, response_sums) in self.data.sums.column_iter().enumerate() {
            let slope_sums = &response_sums.as_slice()[1..self.data.terms.ncols()];
            crate::numeric::linalg::add_scaled(
                &mut self.regressions.get_scores_mut(response, 0, &mut sums)[1..],
                1.0,
                slope_sums,
            );
            (0..totals.nrows()).for_each(|c| {
                self.regressions.get_scores_mut(response, c, &mut sums)[0] += totals[(c, response)]
            });
        }
        Ok((sums, normalizer))
    }

    fn create_step(&self, p: &[f64], sums: &[f64], objective: f64) -> Result<EmStep> {
        let sums = SufficientStatistics::with_total_weight::<f64>(self.data.total_weight, false)
            .part(sums);
        let (statistics, mut next, mut gradient) =
            (ExpectedStatistics { p, centre: p, sums }, p.to_vec(), vec![0.0; p.len()]);
        if !objective.is_finite() {
            return Err(Error::impossible());
        }
        self.system.maximize(statistics, &mut next)?;
        self.system.write_gradient(statistics, &next, &mut gradient);
        Ok(EmStep { next, objective: objective / self.data.total_weight, gradient: Some(gradient) })
    }

    /// The sums of a single component at `p`, and its objective.
    fn evaluate(&self, p: &[f64]) -> Result<(Vec<f64>, f64)> {
        let totals = self.data.sums.rows(0, 1).into_owned();
        let (sums, normalizer) = self.compute_sums(p, self.data.exposure.to_vec(), &totals)?;
        Ok((
            sums,
            normalizer
                + self.unpack(p, 0).row(0).dot(&totals.row(0))
                + self.compute_shared_terms(p),
        ))
    }

    /// Fits a single component from the parameters `start`.
    pub fn fit(&self, start: DMatrix<f64>) -> Result<PooledFit> {
        const TOLERANCE: f64 = 1e-7;
        let options = &mut FitOptions::new()
            .tolerance(TOLERANCE / self.data.total_weight)
            .max_iterations(100);
        let (p, report) =
            run_em(self, self.pack(&[start], &[0.0]), self.data.total_weight, options)?;
        if lock(&self.last_step)[0] != p {
            self.step(&p, StepOutputs::All)?;
        }
        let [_, sums, next] = std::mem::take(&mut *lock(&self.last_step));
        let separated =
            self.system.find_separated(&p, &sums, &|q| Ok(self.evaluate(q)?.0)).swap_remove(0);
        let (objective, mut gradient) = (report.trace[report.iterations()], vec![0.0; p.len()]);
        self.system.write_gradient(create_statistics(&p, &sums), &next, &mut gradient);
        let terms =
            gradient.iter().zip(&next).zip(&p).map(|((gradient, next), p)| gradient * (next - p));
        let remaining_gain = 0.5 * terms.sum::<f64>();
        if separated.is_empty() && remaining_gain > 0.01 + 1e-9 * objective.abs() {
            let reason = format!(
                "Newton's method stopped about {remaining_gain:.2e} nats below the maximum: add a penalty"
            );
            return Err(Error::degenerate(reason));
        }
        let parameters = self.unpack(&next, 0);
        let convert_information = |(response, values): (usize, Vec<f64>)| {
            let size = parameters.nrows();
            // A shape's coordinate is the logarithm of minus its natural parameter.
            let get_scale = |j: usize| {
                if j < self.data.terms.ncols() { 1.0 } else { parameters[(j, response)] }
            };
            DMatrix::from_vec(size, size, values)
                .map_with_location(|i, j, x| x / (get_scale(i) * get_scale(j)))
        };
        let blocks = self.regressions.list_information_blocks(create_statistics(&p, &sums));
        Ok(PooledFit {
            information: blocks.into_iter().enumerate().map(convert_information).collect(),
            log_likelihood: objective - self.compute_log_prior(&next),
            separated: separated.into_iter().map(|member| member.index).collect(),
            parameters,
        })
    }
}

impl EmProblem for PooledRegression<'_> {
    /// The step of a single component.
    fn step(&self, p: &[f64], _: StepOutputs) -> Result<EmStep> {
        let (sums, objective) = self.evaluate(p)?;
        let step = self.create_step(p, &sums, objective)?;
        *lock(&self.last_step) = [p.to_vec(), sums, step.next.clone()];
        Ok(step)
    }

    fn get_overshoot_tolerance(&self) -> Option<f64> {
        Some(1e-13)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.system.compute_divergence(p, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.system.project(p)
    }
}

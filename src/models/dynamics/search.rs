//! The starts of latent dynamics.

use nalgebra::DMatrix;
use rand::RngExt;

use super::LatentDynamicsModel;
use super::data::LatentDynamicsData;
use super::expectation::{Expectation, Sums};
use super::parameters::{Parameters, Structure};
use super::regimes::PairMoments;
use super::smoother::StateRecords;
use crate::data::Dataset;
use crate::family::{SearchStrategy, StartGenerator, StartPolicy};
use crate::fitting::{FitOptions, MemoryProblem, Objective, run_em};
use crate::linalg::{MatrixView, add_product, decompose_symmetric};
use crate::numeric::{SeededRng, substream};
use crate::regression::{GlmFamily, LinkFunction};
use crate::simd::noise::fill_normal;
use crate::{Error, Result};

pub(super) struct LatentSearch<'a, 'd, F> {
    pub model: &'a LatentDynamicsModel<F>,
    pub data: &'a LatentDynamicsData<'d>,
}

/// The mean and the variance of the observed values in each column.
fn measure_columns(data: &LatentDynamicsData<'_>, column_count: usize) -> Vec<[f64; 2]> {
    let measure = |column: usize| {
        let blocks = data.batches.iter().flat_map(|batch| &batch.blocks);
        let values = blocks
            .flat_map(|block| {
                &block[column * (block.len() / column_count)..][..block.len() / column_count]
            })
            .filter(|y| !y.is_nan());
        let (count, sum) =
            values.clone().fold((0.0, 0.0), |(count, sum), y| (count + 1.0, sum + y));
        [sum / count, values.map(|y| (y - sum / count).powi(2)).sum::<f64>() / count]
    };
    (0..column_count).map(measure).collect()
}

impl<F: GlmFamily> LatentSearch<'_, '_, F> {
    /// The leading eigenvectors of the columns' correlations, each times the root of its variance beyond noise. In a
    /// series the correlations at a lag of one step are added, since noise has none.
    fn find_components(&self, moments: &[[f64; 2]]) -> Result<DMatrix<f64>> {
        let (structure, count) = (&self.model.structure, moments.len());
        let (mut correlations, row_count) =
            (DMatrix::zeros(count, count), self.data.table.total_weight());
        let lag_weight = if structure.is_static { 0.0 } else { 0.5 };
        for block in self.data.batches.iter().flat_map(|batch| &batch.blocks) {
            let length = block.len() / count;
            let standardize = |(index, y): (usize, &f64)| {
                let [mean, variance] = moments[index / length];
                Some((y - mean) / variance.sqrt()).filter(|x| x.is_finite()).unwrap_or(0.0)
            };
            let values: Vec<f64> = block.iter().enumerate().map(standardize).collect();
            let smoothed: Vec<f64> = values
                .iter()
                .zip(values.iter().cycle().skip(1))
                .map(|(x, next)| x + lag_weight * next)
                .collect();
            let smoothed = MatrixView::new(&smoothed, length);
            add_product(
                correlations.as_mut_slice(),
                (row_count * (1.0 + lag_weight * lag_weight)).recip(),
                smoothed.transpose(),
                smoothed,
            );
        }
        let mut eigenvalues = vec![0.0; count];
        decompose_symmetric(correlations.as_mut_slice(), &mut eigenvalues)?;
        Ok(DMatrix::from_fn(count, structure.size, |row, rank| match count.checked_sub(1 + rank) {
            Some(index) => {
                correlations[(row, index)] * (eigenvalues[index] - 0.7).max(0.1).sqrt() * 0.8
            }
            None => 0.0,
        }))
    }

    /// A model with one regime and a standard normal state, whose loadings are `components` in standard deviations.
    fn create_start(
        &self,
        structure: &Structure,
        moments: &[[f64; 2]],
        components: &DMatrix<f64>,
    ) -> Parameters {
        const PERSISTENCE: f64 = 0.8;
        let (kind, n, mut parameters) =
            (&structure.kind, structure.size, structure.create_default());
        let prior_count =
            0.5 * f64::from(kind.get_support().is_discrete()) / self.data.table.total_weight();
        for (column, &[mean, variance]) in moments.iter().enumerate() {
            let trials = kind.get_fixed_trials();
            let predictor = kind.link.apply((mean + prior_count) / (trials + 2.0 * prior_count));
            let mut loadings = components.row(column).transpose()
                * (variance.sqrt() / (trials * kind.link.invert(predictor)[1]));
            if kind.link != LinkFunction::Identity {
                loadings /= (1.0 + loadings.norm_squared()).sqrt();
            }
            let shift =
                if kind.link == LinkFunction::Log { 0.5 * loadings.norm_squared() } else { 0.0 };
            parameters.coefficients.view_mut((0, column), (n, 1)).copy_from(&loadings);
            parameters.coefficients[(n, column)] = predictor - shift;
            // The guess for a silent column is not finite.
            let shapes = kind.density.guess_shapes(mean, 0.5 * variance).into_iter();
            (parameters.shapes.column_mut(column).iter_mut().zip(shapes))
                .for_each(|(out, log)| *out = if log.is_finite() { log } else { 0.0 });
        }
        if !structure.is_static {
            parameters.regimes[0].coefficients.fill_diagonal(PERSISTENCE);
            parameters.regimes[0].covariance.fill_diagonal(1.0 - PERSISTENCE * PERSISTENCE);
        }
        structure.project_to_constraints(&mut parameters);
        parameters
    }

    /// Regimes for the states of `pooled`, which has one. Each is seeded by a random window of steps, and then they are
    /// refined with the posterior of the states held fixed. Returns them with their bound, up to a constant.
    fn split_regimes(
        &self,
        pooled: &Parameters,
        records: &[StateRecords],
        rng: &mut SeededRng,
    ) -> Result<(f64, Parameters)> {
        const ROUND_COUNT: usize = 12;
        let (structure, count) = (&self.model.structure, self.model.structure.regime_count);
        let row_count = self.data.table.rows();
        let window_length =
            (rng.random_range(3..12) * structure.regressor_count()).min(row_count.div_ceil(count));
        let windows: Vec<usize> =
            (0..count).map(|_| rng.random_range(0..=row_count - window_length)).collect();
        let get_weight = |row: usize, first: usize| {
            f64::from((first..first + window_length).contains(&row))
                + 2.0 * structure.regressor_count() as f64 / row_count as f64
        };
        let mut parameters =
            Parameters { regimes: vec![pooled.regimes[0].clone(); count], ..pooled.clone() };
        let mut bound = 0.0;
        for round in 0..ROUND_COUNT {
            let regimes = parameters
                .regimes
                .iter()
                .map(|map| map.to_potential())
                .collect::<Result<Vec<_>>>()?;
            let mut sums = Sums::new(structure);
            bound = 0.0;
            for (batch, records) in self.data.batches.iter().zip(records) {
                let pairs = PairMoments { structure, batch, records };
                let probabilities = if round == 0 {
                    sums.chain_counts = sums.chain_counts.map_with_location(|i, j, _| {
                        if j == i + 1 { 20.0 * count as f64 } else { 1.0 }
                    });
                    let rows = batch.first_row..batch.first_row + batch.step_count();
                    rows.flat_map(|row| windows.iter().map(move |&first| get_weight(row, first)))
                        .collect()
                } else {
                    let posterior = pairs.smooth_regimes(&parameters, &regimes)?;
                    sums.chain_counts += posterior.counts;
                    bound += posterior.log_ratio;
                    posterior.probabilities
                };
                for ((total, moments), regime) in sums.moments[1..]
                    .iter_mut()
                    .zip(pairs.sum_moments(&probabilities))
                    .zip(&regimes)
                {
                    bound += regime
                        .compute_expectation(&moments, moments[(structure.size, structure.size)]);
                    *total += moments;
                }
            }
            structure.maximize_dynamics(&mut parameters, &sums);
        }
        Ok((bound, parameters))
    }

    /// A rough fit with one regime from `start`, and its posterior of the states.
    fn fit_pooled(
        &self,
        structure: &Structure,
        start: Parameters,
    ) -> Result<(Parameters, Vec<StateRecords>)> {
        let start = Parameters { start_index: -1.0, ..start };
        let model = LatentDynamicsModel {
            structure: structure.clone(),
            parameters: start.clone(),
            ..self.model.clone()
        };
        let objective = Objective::new(&model, None, self.data.table.get_size(), true)?;
        let options = &mut FitOptions::new().tolerance(1e-4).max_iterations(20);
        let (p, _) =
            run_em(&MemoryProblem::new(&objective, self.data, None), start.pack(), 1.0, options)?;
        let parameters = structure.unpack(&p);
        let expectation = Expectation::new(structure, &parameters)?;
        let records = expectation.map_batches(self.data, |batch, fitted| {
            expectation.smooth_states(batch, &fitted.sites, Vec::new())
        })?;
        Ok((parameters, records))
    }
}

impl<F: GlmFamily> SearchStrategy<f64> for LatentSearch<'_, '_, F> {
    fn state_count(&self) -> usize {
        self.model.structure.regime_count
    }

    fn start_policy(&self, _: &Dataset<'_, f64>) -> StartPolicy {
        StartPolicy::Adaptive(self.model.structure.regime_count)
    }

    fn validate_data(&self, data: &Dataset<'_, f64>) -> Result<()> {
        let structure = &self.model.structure;
        let min_count = structure.regime_count * (structure.regressor_count() + structure.size) + 1;
        if data.total_weight() < min_count as f64 {
            return Err(Error::degenerate(format!(
                "the model needs at least {min_count} observed steps, but the data have {}",
                data.total_weight()
            )));
        }
        let moments = measure_columns(self.data, structure.column_count);
        if let Some(column) = moments
            .iter()
            .position(|[mean, variance]| !(mean + variance).is_finite() || *variance > 1e280)
        {
            return Err(Error::overflow("the variance").at_column(column));
        }
        let is_constant = |[mean, variance]: &[f64; 2]| *variance <= (1e-14 * mean).powi(2);
        match moments.iter().position(is_constant) {
            Some(column)
                if !structure.kind.get_support().is_discrete()
                    || moments.iter().all(is_constant) =>
            {
                Err(Error::degenerate(
                    "the column is constant, so the likelihood has no finite maximum",
                )
                .at_column(column))
            }
            _ => Ok(()),
        }
    }

    fn prepare_starts<'a>(
        &'a self,
        _: &'a Dataset<'_, f64>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        const SEED_COUNT: usize = 4;
        let single = Structure { regime_count: 1, ..self.model.structure.clone() };
        let moments = measure_columns(self.data, single.column_count);
        let components = self.find_components(&moments)?;
        let create_start = move |structure: &Structure, index: usize| {
            let mut noise = components.clone();
            fill_normal(&mut substream(seed, index), noise.as_mut_slice());
            let perturbed = &components
                + noise * if index == 0 { 0.02 } else { 0.5 / (structure.size as f64).sqrt() };
            self.create_start(structure, &moments, &perturbed)
        };
        if self.model.structure.regime_count == 1 {
            return Ok(Box::new(move |index| {
                Ok(Parameters { start_index: index as f64, ..create_start(&single, index) }.pack())
            }));
        }
        let (pooled, records) = self.fit_pooled(&single, create_start(&single, 0))?;
        Ok(Box::new(move |index| {
            let split = |trial: usize| {
                self.split_regimes(
                    &pooled,
                    &records,
                    &mut substream(seed, index * SEED_COUNT + trial),
                )
            };
            let candidates =
                crate::numeric::parallel::map(0..SEED_COUNT, split).into_iter().flatten();
            let (_, best) =
                candidates.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Error::no_maximum)?;
            Ok(Parameters { start_index: index as f64, ..best }.pack())
        }))
    }

    /// Factors are made standard normal, and ordered by the sums of their squared loadings.
    fn sort_components(&self, p: &mut [f64]) {
        let (structure, mut parameters) = (&self.model.structure, self.model.structure.unpack(p));
        let Some(cholesky) =
            parameters.initial.covariance.clone().cholesky().filter(|_| structure.is_static)
        else {
            return;
        };
        let loadings = parameters.get_loadings();
        let offsets = parameters.coefficients.row(structure.size)
            + (&loadings * parameters.get_initial_mean()).transpose();
        let loadings = loadings * cholesky.l();
        let mut rotated = &loadings
            * crate::numeric::linalg::sorted_symmetric_eigen(loadings.tr_mul(&loadings)).1;
        rotated.column_iter_mut().for_each(|mut column| column *= 1.0_f64.copysign(column.sum()));
        parameters.coefficients.rows_mut(0, structure.size).tr_copy_from(&rotated);
        parameters.coefficients.set_row(structure.size, &offsets);
        parameters.initial = structure.create_default().initial;
        structure.project_to_constraints(&mut parameters);
        p.copy_from_slice(&parameters.pack());
    }
}

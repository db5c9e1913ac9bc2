//! The search strategy of a linear model: data validation and starting points for `fit`.

use std::sync::Arc;

use nalgebra::DMatrix;
use rand::RngExt;

use super::model::count_values;
use super::structure::{LinearStructure, StartStrategy, SystemParameters};
use crate::data::Dataset;
use crate::distributions::MultivariateNormal;
use crate::family::batch::Passes;
use crate::family::{SearchStrategy, StartGenerator, StartPolicy};
use crate::filtering::SequenceDataset;
use crate::numeric::{SeededRng, substream};
use crate::{Error, Result};

pub(super) struct LinearSearch<'a, 'd> {
    pub structure: Arc<LinearStructure>,
    pub series: &'a SequenceDataset<'d>,
}

impl LinearSearch<'_, '_> {
    /// Start number `index`, with noise scales that are fractions of the root mean square first difference of the
    /// data: equal fractions for start 0, and random ones otherwise.
    fn allocate_variances(&self, index: usize, rng: &mut SeededRng) -> Result<SystemParameters> {
        let values: Vec<f64> =
            self.series.get_values()?.iter().copied().filter(|x| !x.is_nan()).collect();
        let squared_differences = values.array_windows().map(|[a, b]| (b - a).powi(2));
        let (deviation, mut parameters) = (
            (squared_differences.sum::<f64>() / values.len() as f64).sqrt(),
            self.structure.given_parameters.clone(),
        );
        for lower in [&mut parameters.dynamics.lower, &mut parameters.emission.lower] {
            let decades = |_| if index == 0 { 0.3 } else { 1.5 * rng.random::<f64>() };
            let decades: Vec<f64> = (0..lower.nrows()).map(decades).collect();
            decades
                .iter()
                .enumerate()
                .for_each(|(j, decades)| lower[(j, j)] = deviation * 10_f64.powf(-decades));
        }
        Ok(parameters)
    }

    /// Start number `index`, from an M step whose states are projections of windows of consecutive rows: onto
    /// their principal components for the first three starts, and onto random combinations of those otherwise.
    fn estimate_subspace_start(
        &self,
        column_moments: &[f64],
        index: usize,
        rng: &mut SeededRng,
    ) -> Result<SystemParameters> {
        const MAX_ROW_COUNT: usize = 4096;
        let ((m, n), row_count) = (self.structure.given.emission.shape(), self.series.data.rows());
        let window_size = m * (n.div_ceil(m) + index % 3);
        let values = self.series.get_values()?;
        let get_standardized = |position: usize| {
            let value = values.get(position).map(|x| {
                (x - column_moments[position % m]) / column_moments[m + position % m].sqrt()
            });
            value.filter(|x| !x.is_nan()).unwrap_or(0.0)
        };
        let sample = DMatrix::from_fn(window_size, row_count.min(MAX_ROW_COUNT), |j, i| {
            get_standardized(i * row_count / row_count.min(MAX_ROW_COUNT) * m + j)
        });
        let covariance = &sample * sample.transpose() / sample.ncols() as f64;
        let svd = covariance.clone().svd(true, false);
        let mixing = DMatrix::from_fn(window_size, n, |j, k| match index {
            0..3 => f64::from(j == k),
            _ => svd.singular_values[j] * (rng.random::<f64>() - 0.5),
        });
        let mut directions = svd.u.ok_or_else(Error::no_maximum)? * mixing;
        for mut direction in directions.column_iter_mut() {
            direction /= direction.dot(&(&covariance * &direction)).max(1e-12).sqrt();
        }
        let mut states = vec![0.0; row_count * (n + 2 * n * n)];
        for (row, state) in states.chunks_exact_mut(n + 2 * n * n).enumerate() {
            for (k, direction) in directions.column_iter().enumerate() {
                state[k] = direction
                    .iter()
                    .enumerate()
                    .map(|(j, weight)| weight * get_standardized(row * m + j))
                    .sum();
                // A nonzero state variance keeps the noise of both maps positive.
                state[n + k * (n + 1)] = 0.1;
            }
        }
        let mut parameters = self.structure.given_parameters.clone();
        (0..m).for_each(|j| {
            (parameters.emission.coefficients[(j, n)], parameters.emission.lower[(j, j)]) =
                (column_moments[j], column_moments[m + j].sqrt())
        });
        for (j, &input) in self.series.sequence_layout.input(0).iter().enumerate() {
            let last_column = parameters.emission.regressor_factor.ncols() - 1;
            parameters.emission.regressor_factor[(n + 1 + j, last_column)] = input;
        }
        let moments = self.structure.sum_moments(self.series, &parameters, &parameters, &states)?;
        self.structure.estimate(moments, &parameters.clone(), None, &mut parameters);
        Ok(parameters)
    }

    /// The mean and then the variance of each column.
    fn column_moments(&self, data: &Dataset<'_, f64>) -> Result<Vec<f64>> {
        Passes::new(&MultivariateNormal::diagonal(data.width()), data).estimate_initial()
    }
}

impl LinearStructure {
    /// The coordinates of a model with the likelihood of `smaller`, whose added states are nearly unobserved.
    pub fn embed(&self, smaller: &Self) -> Option<Vec<f64>> {
        let (m, n) = self.given.emission.shape();
        let (column_count, size) = smaller.given.emission.shape();
        if column_count != m || size > n || smaller.given.inputs() != self.given.inputs() {
            return None;
        }
        let mut parameters = self.given_parameters.clone();
        let mut sources = smaller.given_parameters.clone();
        for source in [&mut sources.dynamics, &mut sources.emission] {
            source.coefficients = source.coefficients.clone().insert_columns(size, n - size, 0.0);
        }
        for (map, source) in parameters.maps_mut().into_iter().zip(sources.maps_mut()) {
            map.coefficients
                .view_mut((0, 0), source.coefficients.shape())
                .copy_from(&source.coefficients);
            map.lower.view_mut((0, 0), source.lower.shape()).copy_from(&source.lower);
        }
        for state in size..n {
            parameters.dynamics.coefficients[(state, state)] = 0.5;
            parameters.emission.coefficients[(state % m, state)] =
                1e-4 * parameters.emission.lower[(state % m, state % m)];
        }
        Some(parameters.pack())
    }
}

impl SearchStrategy<f64> for LinearSearch<'_, '_> {
    fn state_count(&self) -> usize {
        1
    }

    fn start_policy(&self, _: &Dataset<'_, f64>) -> StartPolicy {
        // The likelihood of a local level is a function of one ratio of variances.
        StartPolicy::Adaptive(match self.structure.is_well_determined() {
            true => self.structure.given.dynamics.shape().0.min(2),
            false => 8,
        })
    }

    fn validate_data(&self, data: &Dataset<'_, f64>) -> Result<()> {
        let counts = count_values(self.series, self.structure.given.initial.diffuse_rank())?;
        let (observed_count, required_count) =
            (counts.observed, self.structure.count_identifiable() + counts.conditioned);
        if observed_count < required_count {
            return Err(Error::degenerate(format!(
                "the model needs at least {required_count} values, but the data have {observed_count}"
            )));
        }
        self.column_moments(data).map(drop)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, f64>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let moments = self.column_moments(data)?;
        Ok(Box::new(move |index| {
            let rng = &mut substream(seed, index);
            let parameters = match self.structure.start_strategy {
                StartStrategy::Subspace => self.estimate_subspace_start(&moments, index, rng),
                _ => self.allocate_variances(index, rng),
            };
            Ok(parameters?.pack())
        }))
    }
}

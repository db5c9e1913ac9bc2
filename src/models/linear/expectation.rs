//! The E step of a linear system: second moments of residuals and regressors, from the smoother.
//!
//! The sums are those of the dynamics, the emission and the first states, each a matrix and a count. Then come
//! the sum of the absolute values in each column, and the count of each.

use nalgebra::{DMatrix, DMatrixView};

use super::regression::{FreeParameterMask, LinearGaussianParameters, ResidualMoments};
use super::structure::{LinearStructure, SystemParameters};
use crate::filtering::{GaussianSmootherState, SequenceDataset, Step};
use crate::fitting::{EStepRequest, EStepResult};
use crate::numeric::linalg::add_scaled;
use crate::{Error, Result};

/// The number of sums for `m` columns and a state of size `n`.
pub(super) fn count_sums(m: usize, n: usize, input_count: usize) -> usize {
    let regressor_count = n + 1 + input_count;
    (n + regressor_count).pow(2) + (m + regressor_count).pow(2) + (n + 1).pow(2) + 3 + 2 * m
}

/// The E-step sums, split into named fields.
pub(super) struct SystemMoments {
    pub dynamics: ResidualMoments,
    pub emission: ResidualMoments,
    /// The first states minus the centre's mean, with a constant 1 as the only regressor.
    pub initial: ResidualMoments,
    /// For each column, the sum of its absolute observed values; then each column's count of them.
    pub column_sums: Vec<f64>,
}

/// Empty moments of a map. Its regressors are measured from their mean at `centre`, if the offset is free.
fn create_moments(centre: &LinearGaussianParameters, free: &FreeParameterMask) -> ResidualMoments {
    let (row_count, n) = free.shape;
    let mut origin: Vec<f64> = centre.regressor_mean().to_vec();
    origin[n] = 0.0;
    if !free.columns.contains(&n) {
        origin.fill(0.0);
    }
    ResidualMoments::new(row_count, n, origin)
}

impl LinearStructure {
    fn create_moments(&self, centre: &SystemParameters) -> SystemMoments {
        let (m, n) = self.given.emission.shape();
        SystemMoments {
            dynamics: create_moments(&centre.dynamics, &self.free_dynamics),
            emission: create_moments(&centre.emission, &self.free_emission),
            initial: ResidualMoments::new(n, 0, vec![0.0]),
            column_sums: vec![0.0; 2 * m],
        }
    }

    /// Unpacks the flat `sums`, which are centred on `centre`, and multiplies them by `unit`.
    pub fn read_moments(
        &self,
        centre: &SystemParameters,
        sums: &[f64],
        unit: f64,
    ) -> SystemMoments {
        let mut moments = self.create_moments(centre);
        let mut sums = sums.iter().map(|sum| sum * unit);
        for part in [&mut moments.dynamics, &mut moments.emission, &mut moments.initial] {
            let entries = part.sums.iter_mut().chain([&mut part.count]);
            entries.zip(&mut sums).for_each(|(entry, sum)| *entry = sum);
        }
        SystemMoments { column_sums: sums.collect(), ..moments }
    }

    pub fn run_e_step(
        &self,
        series: &SequenceDataset<'_>,
        request: EStepRequest<'_>,
    ) -> Result<EStepResult> {
        let parameters = self.unpack(request.p);
        let model = self.assemble(&parameters);
        let n = model.dynamics.shape().0;
        let create_state = |lanes| GaussianSmootherState::new(n, lanes, true);
        let (states, log_likelihood) =
            model.smooth_by(series, (&model.initial, n + 2 * n * n), create_state)?;
        let moments =
            self.sum_moments(series, &parameters, &self.unpack(request.centre), &states)?;
        let parts = [&moments.dynamics, &moments.emission, &moments.initial];
        let sums = parts.into_iter().flat_map(|part| part.sums.iter().chain([&part.count]));
        let total_weight = series.data.total_weight();
        let scale = series.data.rows() as f64 / total_weight;
        let sums = sums.chain(&moments.column_sums).map(|sum| sum * scale).collect();
        Ok(EStepResult { mean_log_likelihood: log_likelihood / total_weight, sums })
    }

    /// The moments about `centre`. For each row, `states` holds the smoothed mean (`n` values), the covariance
    /// and the covariance with the next state (`n²` each). Missing values are imputed under `parameters`.
    pub fn sum_moments(
        &self,
        series: &SequenceDataset<'_>,
        parameters: &SystemParameters,
        centre: &SystemParameters,
        states: &[f64],
    ) -> Result<SystemMoments> {
        let model = self.assemble(parameters);
        let (values, layout) = (series.get_values()?, &series.sequence_layout);
        let (m, n) = model.emission.shape();
        let as_square = |entries| DMatrixView::from_slice(entries, n, n);
        let get_state = |row: usize| states[row * (n + 2 * n * n)..][..n + 2 * n * n].split_at(n);
        let mut moments = self.create_moments(centre);
        // While a matrix is constant, the covariances are summed first and transformed once.
        let mut transition_covariances = vec![0.0; 3 * n * n];
        let mut emission_covariance = vec![0.0; n * n];
        let mut residual = vec![0.0; n.max(m)];
        let noise = model.emission.noise();
        let steps =
            layout.sequences().flat_map(|rows| rows.clone().map(move |row| (row, rows.start)));
        for (row, first_row) in steps {
            let step = Step { index: row, input: layout.input(row) };
            let (z, covariances) = get_state(row);
            let x = &values[row * m..][..m];
            if row == first_row {
                (0..n).for_each(|i| residual[i] = z[i] - centre.initial.coefficients[i]);
                moments.initial.add(&residual[..n], &[], &[]);
                let mut scatter = moments.initial.sums.view_mut((0, 0), (n, n));
                scatter += as_square(covariances);
            } else {
                let (previous, previous_covariances) = get_state(row - 1);
                model.dynamics.write_mean(step, previous, &mut residual[..n]);
                residual.iter_mut().zip(z).for_each(|(mean, z)| *mean = z - *mean);
                moments.dynamics.add(&residual[..n], previous, step.input);
                add_scaled(&mut transition_covariances, 1.0, previous_covariances);
                add_scaled(&mut transition_covariances[2 * n * n..], 1.0, &covariances[..n * n]);
            }
            model.emission.write_mean(step, z, &mut residual[..m]);
            let (magnitudes, counts) = moments.column_sums.split_at_mut(m);
            for (((residual, magnitude), count), x) in
                residual.iter_mut().zip(magnitudes).zip(counts).zip(x)
            {
                *residual = if x.is_nan() { 0.0 } else { x - *residual };
                *magnitude += if x.is_nan() { 0.0 } else { x.abs() };
                *count += if x.is_nan() { 0.0 } else { 1.0 };
            }
            let observed_count = x.iter().filter(|x| !x.is_nan()).count();
            if observed_count == m {
                moments.emission.add(&residual[..m], z, step.input);
                add_scaled(&mut emission_covariance, 1.0, covariances);
            } else if observed_count > 0 {
                let mut partial = create_moments(&centre.emission, &self.free_emission);
                partial.add(&residual[..m], z, step.input);
                partial.flush();
                partial.add_covariances(
                    &model.emission.matrix_at(row),
                    as_square(covariances),
                    None,
                );
                moments.emission.add_completed(&partial, &noise, |j| !x[j].is_nan());
            }
            let is_last = row + 1 == series.data.rows();
            if is_last || model.dynamics.has_varying_matrix() {
                let [source, cross, target] = [0, 1, 2]
                    .map(|i| DMatrixView::from_slice(&transition_covariances[i * n * n..], n, n));
                let matrix = model.dynamics.matrix_at(row);
                moments.dynamics.add_covariances(&matrix, source, Some([target, cross]));
                transition_covariances.fill(0.0);
            }
            if is_last || model.emission.has_varying_matrix() {
                let source = DMatrixView::from_slice(&emission_covariance, n, n);
                moments.emission.add_covariances(&model.emission.matrix_at(row), source, None);
                emission_covariance.fill(0.0);
            }
        }
        [&mut moments.dynamics, &mut moments.emission, &mut moments.initial]
            .into_iter()
            .for_each(ResidualMoments::flush);
        if !moments.dynamics.sums.iter().chain(&moments.emission.sums).all(|x| x.is_finite()) {
            return Err(match self.given.initial.is_diffuse() {
                true => Error::degenerate(
                    "some sequence has too few observed values to fix its diffuse start",
                ),
                false => Error::overflow("the square of a value"),
            });
        }
        let get_change = |from: &LinearGaussianParameters,
                          to: &LinearGaussianParameters|
         -> DMatrix<f64> { &to.coefficients - &from.coefficients };
        moments.dynamics.change_coefficients(&get_change(&parameters.dynamics, &centre.dynamics));
        moments.emission.change_coefficients(&get_change(&parameters.emission, &centre.emission));
        Ok(moments)
    }
}

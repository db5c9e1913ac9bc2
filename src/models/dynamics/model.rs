//! The fitted latent dynamics, and their `LatentModel` implementation.

use std::fmt;

use super::data::LatentDynamicsData;
use super::expectation::{Expectation, Sums};
use super::parameters::{GaussianMap, Parameters, Structure, iter_triangle};
use super::search::LatentSearch;
use crate::data::{Observations, Schema};
use crate::emission::LikelihoodEstimate;
use crate::family::{EstimateStatus, Quantity, SearchStrategy};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, FitContext, LatentModel,
};
use crate::numeric::substream;
use crate::regression::{Density, GlmFamily};
use crate::{Error, Result};

/// Fitted [`LatentDynamics`](super::LatentDynamics), whose responses are from the family `F`.
///
/// Its methods take a table with one step in each row, or a [`Series`](crate::data::Series) for several trials or control
/// inputs. `with_missing()` declares NaNs missing. The state is determined only up to a change of basis.
#[derive(Clone)]
pub struct LatentDynamicsModel<F> {
    pub(super) family: F,
    pub(super) structure: Structure,
    pub(super) parameters: Parameters,
    /// The names of the columns, if it was fitted to a frame.
    pub(super) schema: Option<Schema>,
}

impl<F: GlmFamily> fmt::Debug for LatentDynamicsModel<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("LatentDynamicsModel");
        fields.field("family", &self.family).field("columns", &self.structure.column_count);
        fields
            .field("size", &self.structure.size)
            .field("regimes", &self.structure.regime_count)
            .finish_non_exhaustive()
    }
}

impl Structure {
    /// Whether importance weights correct its bound. That of normal responses is exact, and switching has no correction.
    pub fn has_correction(&self) -> bool {
        self.regime_count == 1 && !matches!(self.kind.density, Density::Normal)
    }

    pub fn estimate_log_likelihood(
        &self,
        parameters: &Parameters,
        data: &LatentDynamicsData<'_>,
        seed: u64,
    ) -> Result<LikelihoodEstimate> {
        let value_count = data.table.rows().saturating_mul(self.column_count);
        let particle_count = ((1 << 21) / value_count).next_power_of_two().clamp(128, 512);
        let expectation = Expectation::new(self, parameters)?;
        let results = expectation.map_batches(data, |batch, fitted| {
            let rng = &mut substream(seed, batch.first_row);
            let correction = self
                .has_correction()
                .then(|| expectation.estimate_correction(batch, &fitted, particle_count, rng));
            Ok((fitted.bound, correction.transpose()?.unwrap_or_default()))
        })?;
        LikelihoodEstimate::from_parts(&results)
    }

    fn read_sums(&self, statistics: ExpectedStatistics<'_>) -> Sums {
        Sums::new(self).add_values(&statistics.list_totals())
    }
}

/// Appends the parameters of `map`, under the `names` of its coefficients and of its covariance.
fn append_map(map: &GaussianMap, names: [&'static str; 2], out: &mut Vec<Quantity>) {
    let size = map.covariance.nrows();
    out.extend(
        map.coefficients
            .iter()
            .enumerate()
            .map(|(entry, &x)| Quantity::real(names[0], x).index(entry % size).index(entry / size)),
    );
    out.extend(
        iter_triangle(size)
            .map(|(i, j)| Quantity::real(names[1], map.covariance[(i, j)]).index(i).index(j)),
    );
}

impl<F: GlmFamily> LatentModel for LatentDynamicsModel<F> {
    type Real = f64;
    type Data<'a> = LatentDynamicsData<'a>;
    const IS_SERIES: bool = true;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<LatentDynamicsData<'a>> {
        LatentDynamicsData::bind(&self.structure, self.schema.as_ref(), data)
    }

    fn column_schema(&self) -> Option<&Schema> {
        self.schema.as_ref()
    }

    fn coordinates(&self) -> Vec<f64> {
        self.parameters.pack()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        crate::error::require_count("coordinates", self.coordinates().len(), p.len())?;
        let parameters = Parameters { start_index: 0.0, ..self.structure.unpack(p) };
        let mut projected = parameters.clone();
        let is_valid = projected.normalize_chain()
            && projected
                .chain
                .iter()
                .zip(&parameters.chain)
                .all(|(a, b)| a == b || (a - b).abs() < 1e-9);
        let reason = "the parameters must be finite, each covariance positive definite, and the probabilities normalized";
        if is_valid {
            Ok(Self { parameters, ..self.clone() })
        } else {
            Err(Error::new(crate::ErrorKind::InvalidParameter, reason))
        }
    }

    fn parameter_count(&self) -> usize {
        self.structure.count_parameters()
    }

    fn sum_count(&self) -> usize {
        Sums::new(&self.structure).into_values().len()
    }

    fn e_step(
        &self,
        data: &LatentDynamicsData<'_>,
        request: EStepRequest<'_>,
    ) -> Result<EStepResult> {
        let (bound, sums) =
            Expectation::new(&self.structure, &self.structure.unpack(request.p))?.run(data)?;
        let total_weight = data.table.total_weight();
        let sums = sums
            .into_values()
            .iter()
            .map(|sum| sum * data.table.rows() as f64 / total_weight)
            .collect();
        Ok(EStepResult { mean_log_likelihood: bound / total_weight, sums })
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let structure = &self.structure;
        next.copy_from_slice(
            &structure
                .maximize(&structure.unpack(statistics.p), &structure.read_sums(statistics))
                .pack(),
        );
        Ok(EstimateStatus::Done)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        q: &[f64],
    ) -> f64 {
        let ([current, other], sums) = (
            [statistics.p, q].map(|p| self.structure.unpack(p)),
            self.structure.read_sums(statistics),
        );
        self.structure.compute_expected_log_likelihood(&current, &sums, &other).unwrap_or(f64::NAN)
            / statistics.sums.unit
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let gradient = self.structure.compute_gradient(
            &self.structure.unpack(statistics.p),
            &self.structure.read_sums(statistics),
        )?;
        Some(statistics.project_gradient(&gradient.pack(), next))
    }

    fn compute_default_log_prior(&self, p: &[f64]) -> f64 {
        self.structure.compute_log_prior(&self.structure.unpack(p))
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let mut parameters = self.structure.unpack(p);
        let is_valid = self.structure.project_to_constraints(&mut parameters);
        p.copy_from_slice(&parameters.pack());
        is_valid
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let (parameters, n, mut out) = (self.structure.unpack(p), self.structure.size, Vec::new());
        for (column, coefficients) in parameters.coefficients.column_iter().enumerate() {
            out.extend(coefficients.iter().enumerate().map(|(index, &x)| match index {
                _ if index < n => Quantity::real("loading", x).column(column).index(index),
                _ if index == n => Quantity::real("offset", x).column(column),
                _ => Quantity::real("control", x).column(column).index(index - n - 1),
            }));
            for (shape, coordinate) in self
                .structure
                .kind
                .density
                .list_shapes()
                .iter()
                .zip(&parameters.shapes.column(column))
            {
                out.push(
                    Quantity::positive(shape.name, (shape.power * coordinate).exp()).column(column),
                );
            }
        }
        for (index, regime) in
            parameters.regimes.iter().enumerate().filter(|_| !self.structure.is_static)
        {
            Quantity::describe_with_prefix(&mut out, ("regime", index), |out| {
                append_map(regime, ["coefficient", "noise"], out)
            });
        }
        for (from, column) in parameters
            .chain
            .column_iter()
            .skip(1)
            .enumerate()
            .filter(|_| parameters.regimes.len() > 1)
        {
            out.extend(column.iter().enumerate().map(|(to, &log)| {
                Quantity::of_log_probability("transition", log).index(from).index(to)
            }));
        }
        out
    }

    fn correct_log_likelihood(
        &self,
        data: &LatentDynamicsData<'_>,
        p: &[f64],
    ) -> Result<Option<[f64; 2]>> {
        let estimate =
            || self.structure.estimate_log_likelihood(&self.structure.unpack(p), data, 0);
        let estimate = self.structure.has_correction().then(estimate).transpose()?;
        Ok(estimate.map(|estimate| [estimate.log_likelihood, estimate.standard_error]))
    }

    fn get_negligible_gain(&self) -> f64 {
        1e-4 * self.parameter_count().max(1) as f64
    }

    fn prepare_data(&self, data: &mut LatentDynamicsData<'_>, usage: DataUsage) -> Result<()> {
        if usage == DataUsage::Differences {
            let reason = "latent dynamics have no standard errors, since their matrices depend on the state's basis: \
                          compare fits to resampled trials";
            return Err(Error::new(crate::ErrorKind::Unsupported, reason));
        }
        data.usage = usage;
        Ok(())
    }

    fn configure(&self, context: FitContext) -> Result<Self> {
        let is_initial_free = self.structure.is_static
            || context.data_size.sequence_count > 4.0 * self.structure.size as f64 + 4.0;
        let mut model = Self {
            structure: Structure { is_initial_free, ..self.structure.clone() },
            ..self.clone()
        };
        model.structure.project_to_constraints(&mut model.parameters);
        Ok(model)
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn step_cost(&self, data: &LatentDynamicsData<'_>) -> usize {
        let Structure { size, column_count, regime_count, .. } = self.structure;
        data.table.rows().saturating_mul(
            2 * (column_count * (size * size + 20) + 4 * size.pow(3) + 800 * regime_count),
        )
    }

    fn search_strategy<'a>(
        &'a self,
        data: &'a LatentDynamicsData<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(LatentSearch { model: self, data }))
    }

    fn list_free_indices(&self) -> Vec<usize> {
        let mut flags = Parameters { start_index: 0.0, ..self.parameters.clone() };
        let set_map = |map: &mut GaussianMap, is_free: bool| {
            [&mut map.coefficients, &mut map.covariance].map(|part| part.fill(is_free.into()))
        };
        set_map(&mut flags.initial, self.structure.is_initial_free);
        flags.initial.coefficients.fill(1.0);
        flags.regimes.iter_mut().for_each(|map| _ = set_map(map, !self.structure.is_static));
        [&mut flags.coefficients, &mut flags.shapes].into_iter().for_each(|part| part.fill(1.0));
        flags.chain.fill((self.structure.regime_count > 1).into());
        flags
            .pack()
            .into_iter()
            .enumerate()
            .filter(|entry| entry.1 == 1.0)
            .map(|entry| entry.0)
            .collect()
    }

    fn describe_structure(&self) -> String {
        format!("{self:?} with {} inputs", self.structure.input_count)
    }
}

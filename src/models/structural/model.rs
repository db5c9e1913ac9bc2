//! The fitted structural model, and its `LatentModel` implementation.

use std::fmt;
use std::sync::Arc;

use super::arima::UNIT_ROOT_COORDINATE;
use super::data::{SequenceSummary, StructuralData};
use super::differences::DifferencedProblem;
use super::search::StructuralSearch;
use super::structure::{CoordinateKind, Structure};
use super::terms::{BOUNDARY_FRACTION, Term, iter_offsets};
use crate::data::{Observations, Schema, reject_weights};
use crate::distributions::Normal;
use crate::family::{EstimateStatus, Quantity, SearchStrategy, Standing, list};
use crate::fitting::{
    DataUsage, Diagnostics, EStepRequest, EStepResult, ExpectedStatistics, LatentModel,
    ValueCounts, locate_error,
};
use crate::regression::{GlmFamily, LinearPredictor, find_parameter};
use crate::{Error, Result};

/// A dispersion whose logarithm is this near its floor is on the boundary, and so are the other shapes.
const DISPERSION_MARGIN: f64 = 6.0;

/// A fitted [`Structural`](super::Structural) or [`Arima`](super::Arima) model, whose responses are from the family
/// `F`. Printing it lists its parameters.
///
/// It keeps its formula and matches a frame's columns by name, but it does not keep the data: pass them to each method.
#[derive(Clone)]
pub struct StructuralModel<F = Normal> {
    pub(super) predictor: LinearPredictor<F>,
    pub(super) structure: Arc<Structure>,
    pub(super) p: Vec<f64>,
}

impl<F: GlmFamily> StructuralModel<F> {
    /// Every parameter, with the name that it has in a table of standard errors.
    pub fn parameters(&self) -> Vec<Quantity> {
        self.describe(&self.p)
    }

    /// The value of the parameter with this `name`, such as `level_variance` or `ma[1]`. The error lists the names.
    pub fn parameter(&self, name: &str) -> Result<f64> {
        find_parameter(&self.parameters(), name, &self.list_aliased())
    }

    /// The coefficient of the input or the level with this `name`, such as `price` or `region[north]`.
    pub fn coefficient(&self, name: &str) -> Result<f64> {
        self.parameter(&format!("coefficient[{name}]"))
    }

    /// The name and the value of each coefficient. A level or a difference takes the place of the intercept.
    pub fn coefficients(&self) -> Vec<(String, f64)> {
        let get_entry = |quantity: Quantity| {
            let name =
                quantity.full_name().strip_prefix("coefficient[")?.strip_suffix(']')?.to_owned();
            Some((name, quantity.value()))
        };
        self.parameters().into_iter().filter_map(get_entry).collect()
    }

    /// The orders of its ARIMA part or its autoregression, if it has one.
    pub fn order(&self) -> Option<super::ArimaOrder> {
        self.structure
            .terms
            .iter()
            .find_map(|term| if let Term::Arima(order) = term { Some(*order) } else { None })
    }

    /// The coefficients that are fixed at zero, because the diffuse states or earlier columns determine their columns.
    fn list_aliased(&self) -> Vec<String> {
        let is_aliased = |&index: &usize| {
            !self.structure.is_free[index] && self.predictor.find_intercept() != Some(index)
        };
        let indices = (0..self.structure.coefficient_count).filter(is_aliased);
        let names = indices.map(|index| self.predictor.get_column_name(index).to_owned());
        self.predictor.list_aliased().into_iter().chain(names).collect()
    }

    /// Calls `task` on `data`, and adds the location to its error.
    pub(super) fn with_data<R>(
        &self,
        data: &(impl Observations + ?Sized),
        task: &dyn Fn(StructuralData<'_>) -> Result<R>,
    ) -> Result<R> {
        task(self.bind(data)?).map_err(|error| locate_error(self, data, error))
    }

    /// Rejects a season that is longer than the data.
    fn require_whole_period(&self, row_count: usize) -> Result<()> {
        match self
            .structure
            .terms
            .iter()
            .map(Term::get_period)
            .find(|&period| period > row_count as f64)
        {
            Some(period) => Err(Error::degenerate(format!(
                "the period of {period} steps is longer than the series, which has {row_count}"
            ))),
            None => Ok(()),
        }
    }
}

impl<F: GlmFamily> fmt::Display for StructuralModel<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        list(&self.parameters(), f)
    }
}

impl<F: GlmFamily> fmt::Debug for StructuralModel<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("StructuralModel");
        fields.field("family", self.predictor.family());
        self.parameters()
            .iter()
            .for_each(|parameter| _ = fields.field(&parameter.full_name(), &parameter.value()));
        fields.finish()
    }
}

impl<F: GlmFamily> LatentModel for StructuralModel<F> {
    type Real = f64;
    type Data<'a> = StructuralData<'a>;
    const IS_SERIES: bool = true;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<StructuralData<'a>> {
        reject_weights(data)?;
        let ((table, rows), system) =
            (self.predictor.bind(data)?, self.structure.create_system(&self.p)?);
        table.get_size().require_observations()?;
        let summarize = |range| SequenceSummary::new(&system, &self.structure.kind, &rows, range);
        let sequences = table.list_sequences().into_iter().map(summarize).collect::<Result<_>>();
        let sequences = sequences.or_else(|error| {
            self.require_whole_period(table.rows()).and(Err(locate_error(self, data, error)))
        })?;
        Ok(StructuralData { table, rows, sequences, differenced: None })
    }

    fn column_schema(&self) -> Option<&Schema> {
        Some(self.predictor.schema())
    }

    fn coordinates(&self) -> Vec<f64> {
        self.p.clone()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        crate::error::require_count("coordinates", self.p.len(), p.len())?;
        let mut projected = p.to_vec();
        let is_valid = self.project_to_constraints(&mut projected) && projected == p;
        Error::require(is_valid, "the coordinates", p, "finite and within their ranges")?;
        Ok(Self { p: projected, ..self.clone() })
    }

    fn parameter_count(&self) -> usize {
        self.list_free_indices().len()
    }

    fn sum_count(&self) -> usize {
        self.structure.sum_count()
    }

    fn e_step(&self, data: &StructuralData<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        let (bound, mut sums) = self.structure.compute_sums(request.p, data)?;
        let total_weight = data.table.total_weight();
        sums.iter_mut().for_each(|sum| *sum *= data.table.rows() as f64 / total_weight);
        Ok(EStepResult { mean_log_likelihood: bound / total_weight, sums })
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.structure.maximize(statistics.p, &statistics.list_totals(), next);
        Ok(EstimateStatus::Done)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        q: &[f64],
    ) -> f64 {
        let (p, sums) = (statistics.p, statistics.list_totals());
        let compute_term = |index: usize| {
            let change = q[index] - p[index];
            change
                * (sums[index] - 0.5 * change * self.structure.compute_curvature(p, &sums, index))
        };
        self.list_free_indices().into_iter().map(compute_term).sum::<f64>() / statistics.sums.unit
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        Some(statistics.project_gradient(&statistics.list_totals(), next))
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.structure.project_to_constraints(p)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let Structure { terms, coefficient_count, shape_count, is_free, .. } = &*self.structure;
        let (regression, parts) = p.split_at(coefficient_count + shape_count);
        let mut quantities = self.predictor.describe(regression);
        quantities.truncate(regression.len());
        if self
            .structure
            .compute_dispersion_floor(p)
            .is_some_and(|floor| p[*coefficient_count] < floor + DISPERSION_MARGIN)
        {
            quantities[*coefficient_count..]
                .iter_mut()
                .for_each(|shape| shape.standing = Standing::Boundary);
        }
        let fixed_names: Vec<String> = (0..*coefficient_count)
            .filter(|&index| !is_free[index])
            .map(|index| format!("coefficient[{}]", self.predictor.get_column_name(index)))
            .collect();
        quantities.retain(|quantity| !fixed_names.contains(&quantity.full_name()));
        for (term, first, _) in iter_offsets(terms) {
            term.append_quantities(
                terms,
                &parts[first..][..term.count_coordinates()],
                &mut quantities,
            );
        }
        quantities
    }

    fn compute_mean_log_likelihood(&self, data: &StructuralData<'_>, p: &[f64]) -> Result<f64> {
        let bound =
            self.structure.compute_bound(p, data).or_else(crate::regression::convert_impossible)?;
        Ok(bound / data.table.total_weight())
    }

    fn correct_log_likelihood(
        &self,
        data: &StructuralData<'_>,
        p: &[f64],
    ) -> Result<Option<[f64; 2]>> {
        let estimate = (!self.structure.is_normal())
            .then(|| self.structure.estimate_log_likelihood(p, data, 0));
        Ok(estimate.transpose()?.map(|estimate| [estimate.log_likelihood, estimate.standard_error]))
    }

    fn get_negligible_gain(&self) -> f64 {
        1e-6
    }

    fn prepare_data(&self, data: &mut StructuralData<'_>, _: DataUsage) -> Result<()> {
        data.differenced =
            DifferencedProblem::new(&self.structure, &self.p, &data.rows, &data.sequences)?;
        self.require_whole_period(data.table.rows())
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn step_cost(&self, data: &StructuralData<'_>) -> usize {
        let size: usize =
            self.structure.select_form(data).0.terms.iter().map(Term::count_states).sum();
        let pass_count = if self.structure.is_normal() { 1 } else { 8 };
        data.table
            .rows()
            .saturating_mul(pass_count * (8 * size * size + 600))
            .saturating_add(20_000)
    }

    fn search_strategy<'a>(
        &'a self,
        data: &'a StructuralData<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        let response_column = self.predictor.get_response_column();
        Some(Box::new(StructuralSearch {
            structure: &self.structure,
            template: &self.p,
            data,
            response_column,
        }))
    }

    fn diagnose(&self, p: &[f64], _: &dyn Fn(&[f64]) -> Result<Vec<f64>>) -> Result<Diagnostics> {
        let (floor, shapes) =
            (self.structure.compute_dispersion_floor(p), self.structure.get_shape_range());
        let is_at_bound = |&index: &usize| match self.structure.coordinate_kinds[index] {
            CoordinateKind::Coefficient => false,
            CoordinateKind::Variance => p[index] == 0.0,
            CoordinateKind::Bounded(_)
                if shapes.contains(&index)
                    && floor.is_some_and(|floor| p[shapes.start] < floor + DISPERSION_MARGIN) =>
            {
                true
            }
            CoordinateKind::Bounded([min, max]) => {
                p[index] <= BOUNDARY_FRACTION * min || p[index] >= BOUNDARY_FRACTION * max
            }
        };
        let mut uninformed_indices: Vec<usize> = (0..p.len()).filter(is_at_bound).collect();
        for (term, first, _) in iter_offsets(&self.structure.terms) {
            if let Term::Arima(order) = term {
                let flags = (self.structure.get_shape_range().end + first + 1..)
                    .zip(order.iter_moving_average_flags());
                uninformed_indices.extend(
                    flags
                        .filter(|&(index, flag)| flag && p[index].abs() > UNIT_ROOT_COORDINATE)
                        .map(|pair| pair.0),
                );
            }
        }
        Ok(Diagnostics {
            aliased: self.list_aliased(),
            uninformed_indices,
            ..Diagnostics::default()
        })
    }

    fn can_merge_chunks(&self) -> bool {
        false
    }

    fn count_conditioned_values(&self, data: &StructuralData<'_>) -> Result<ValueCounts> {
        Ok(ValueCounts {
            conditioned: data.count_conditioning_steps(),
            observed: data.iter_observed().count(),
        })
    }

    fn list_free_indices(&self) -> Vec<usize> {
        (0..self.p.len()).filter(|&index| self.structure.is_free[index]).collect()
    }

    fn describe_structure(&self) -> String {
        format!(
            "a structural model of {:?} with the parts {:?}",
            self.predictor.family(),
            self.structure.terms
        )
    }
}

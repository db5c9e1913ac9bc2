//! The fitted regression model, and its `LatentModel` implementation.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use nalgebra::DMatrix;

use super::design::{DesignRole, PlanRequest, RegressionData};
use super::system::{Components, ModelPart, RegressionSearch, System};
use super::{Component, Glm};
use crate::data::{Observations, Schema, VarianceFloor, locate_in_table, quote_list};
use crate::family::{EstimateStatus, FlooredVariance, Quantity, SearchStrategy, list};
use crate::fitting::{
    DataUsage, Diagnostics, EStepRequest, EStepResult, ExpectedStatistics, FitContext, LatentModel,
};
use crate::{Error, ErrorKind, Result};

/// Encoded data of up to this many values are kept between the passes of a search.
const MAX_CACHED_VALUE_COUNT: usize = 1 << 25;

/// How the rows of a [`RegressionModel`] choose their component: [`Single`], [`Mixed`] or [`Markov`].
pub trait Latent: Clone + fmt::Debug + Send + Sync + 'static {
    /// The name of its models in files.
    #[doc(hidden)]
    const KIND: &str;
    #[doc(hidden)]
    const IS_SINGLE: bool = false;
    #[doc(hidden)]
    const IS_SERIES: bool = false;
}

/// There is one component.
#[derive(Clone, Copy, Debug)]
pub enum Single {}

/// Each row or group draws its component.
#[derive(Clone, Copy, Debug)]
pub enum Mixed {}

/// The component is a Markov chain.
#[derive(Clone, Copy, Debug)]
pub enum Markov {}

impl Latent for Single {
    const KIND: &str = "GlmModel";
    const IS_SINGLE: bool = true;
}

impl Latent for Mixed {
    const KIND: &str = "GlmMixtureModel";
}

impl Latent for Markov {
    const KIND: &str = "GlmHmmModel";
    const IS_SERIES: bool = true;
}

/// A fitted [`Glm`].
pub type GlmModel<F> = RegressionModel<Glm<F>, Single>;

/// A fitted [`GlmMixture`](super::GlmMixture).
pub type GlmMixtureModel<C> = RegressionModel<C, Mixed>;

/// A fitted [`GlmHmm`](super::GlmHmm).
pub type GlmHmmModel<C> = RegressionModel<C, Markov>;

/// A model of responses given inputs, with components `C`. Printing it lists its parameters.
///
/// It keeps its formulas, levels and knots, and matches a frame's columns by name. A table without names must have
/// the columns of [`column_names`](Self::column_names), in that order.
#[derive(Clone)]
pub struct RegressionModel<C, L> {
    pub(super) component: C,
    pub(super) request: PlanRequest,
    pub(super) system: Arc<System>,
    pub(super) p: Vec<f64>,
    latent: PhantomData<L>,
}

impl<C: Component, L: Latent> RegressionModel<C, L> {
    pub(super) fn create_template(
        component: C,
        request: PlanRequest,
        data: &(impl Observations + ?Sized),
    ) -> Result<Self> {
        let (system, p) = component.specify()?.fit_structure(&request, L::IS_SINGLE, data)?;
        Ok(Self::from_parts(component, request, system, p))
    }

    pub(super) fn from_parts(
        component: C,
        request: PlanRequest,
        system: System,
        p: Vec<f64>,
    ) -> Self {
        Self { component, request, system: Arc::new(system), p, latent: PhantomData }
    }

    /// Every parameter, with the name that it has in a table of standard errors.
    pub fn parameters(&self) -> Vec<Quantity> {
        self.describe(&self.p)
    }

    /// The value of the parameter with this `name`, such as `variance` or `component[1].coefficient[dose]`. The
    /// error lists the names.
    pub fn parameter(&self, name: &str) -> Result<f64> {
        find_parameter(&self.parameters(), name, &self.aliased())
    }

    /// The columns of the designs that were dropped, because they are linear combinations of earlier ones.
    pub fn aliased(&self) -> Vec<String> {
        let designs = self.system.encoding.designs.iter();
        let names =
            designs.flat_map(|design| design.list_aliased().map(|name| (design.role, name)));
        let format_name = |(role, name): (DesignRole, &str)| match role {
            DesignRole::Mean => name.to_owned(),
            DesignRole::Zeros => format!("{name} (zeros)"),
            DesignRole::Weights if L::IS_SERIES => format!("{name} (first state)"),
            DesignRole::Weights => format!("{name} (weights)"),
            DesignRole::Transitions => format!("{name} (transitions)"),
        };
        names.map(format_name).collect()
    }

    /// The columns that it reads.
    pub fn column_names(&self) -> &[String] {
        self.system.encoding.schema.names()
    }

    /// The names of the responses.
    pub fn response_names(&self) -> Vec<&str> {
        self.system
            .encoding
            .responses
            .iter()
            .map(|&column| &self.column_names()[column][..])
            .collect()
    }

    /// The log-density of all the responses in `data` given their inputs, with every constant.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.with_table(data, false, &|data| self.system.score(data, &self.p))
            .or_else(convert_impossible)
    }

    /// Calls `task` on `data`, which need not have the column of labels, or if it is `for_prediction`, the responses.
    pub(super) fn with_table<R>(
        &self,
        data: &(impl Observations + ?Sized),
        for_prediction: bool,
        task: &dyn Fn(&RegressionData<'_>) -> Result<R>,
    ) -> Result<R> {
        let encoding = &self.system.encoding;
        let result = match encoding.complete_table(data, for_prediction)? {
            Some(table) => {
                let mut view = crate::data::DataView::new(&table);
                view.weights = data.row_weights().filter(|_| !for_prediction).map(Into::into);
                RegressionData::bind(encoding, &view, for_prediction).and_then(|data| task(&data))
            }
            None => {
                RegressionData::bind(encoding, data, for_prediction).and_then(|data| task(&data))
            }
        };
        result.map_err(|error| locate_in_table(data, Some(&encoding.schema), error))
    }
}

pub(crate) fn convert_impossible(error: Error) -> Result<f64> {
    if error.kind() == ErrorKind::ImpossibleObservation {
        Ok(f64::NEG_INFINITY)
    } else {
        Err(error)
    }
}

pub(crate) fn find_parameter(
    parameters: &[Quantity],
    name: &str,
    aliased: &[String],
) -> Result<f64> {
    let names: Vec<String> = parameters.iter().map(Quantity::full_name).collect();
    names.iter().position(|other| other == name).map(|index| parameters[index].value()).ok_or_else(
        || {
            let dropped = if aliased.is_empty() {
                String::new()
            } else {
                format!(", and {} are aliased", quote_list(aliased))
            };
            Error::new(
                ErrorKind::InvalidParameter,
                format!(
                    "no parameter is named {name:?}; there are {}{dropped}",
                    quote_list(&names)
                ),
            )
        },
    )
}

impl<C: Component, L: Latent> fmt::Display for RegressionModel<C, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        list(&self.parameters(), f)
    }
}

impl<C: Component, L: Latent> fmt::Debug for RegressionModel<C, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(L::KIND);
        fields.field("component", &self.component);
        self.parameters()
            .iter()
            .for_each(|parameter| _ = fields.field(&parameter.full_name(), &parameter.value()));
        fields.finish()
    }
}

impl<C: Component, L: Latent> LatentModel for RegressionModel<C, L> {
    type Real = f64;
    type Data<'a> = RegressionData<'a>;
    const IS_SERIES: bool = L::IS_SERIES;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<RegressionData<'a>> {
        RegressionData::bind(&self.system.encoding, data, false)
    }

    fn column_schema(&self) -> Option<&Schema> {
        Some(&self.system.encoding.schema)
    }

    fn coordinates(&self) -> Vec<f64> {
        self.p.clone()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        crate::error::require_count("coordinates", self.p.len(), p.len())?;
        Ok(Self { p: self.system.resolve_initial(p)?.into_owned(), ..self.clone() })
    }

    fn parameter_count(&self) -> usize {
        self.system.parameter_count()
            - self
                .system
                .get_regressions()
                .map_or(0, |regressions| regressions.count_zeros(&self.p))
    }

    fn identifiable_count(&self) -> usize {
        self.system.parameter_count()
    }

    fn sum_count(&self) -> usize {
        self.system.sum_count()
    }

    fn e_step(&self, data: &RegressionData<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        self.system.run_e_step(data, request)
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.system.maximize(statistics, next)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        self.system.compute_expected_objective(statistics, maximum, q)
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let mut gradient = vec![0.0; next.len()];
        self.system.write_gradient(statistics, next, &mut gradient).then_some(gradient)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.system.project(p)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let mut quantities = Vec::new();
        self.system.describe(p, &mut quantities);
        quantities
    }

    fn compute_mean_log_likelihood(&self, data: &RegressionData<'_>, p: &[f64]) -> Result<f64> {
        Ok(self.system.score(data, p).or_else(convert_impossible)?
            / data.table.total_weight().max(f64::MIN_POSITIVE))
    }

    fn prepare_data(&self, data: &mut RegressionData<'_>, usage: DataUsage) -> Result<()> {
        let value_count = data.encoded.rows().saturating_mul(data.encoded.width());
        match usage {
            DataUsage::OnePass => Ok(()),
            _ if value_count <= MAX_CACHED_VALUE_COUNT && self.system.component_count > 1 => {
                data.encoded.cache_blocks()
            }
            _ => data.encoded.cache_if_small(),
        }
    }

    fn configure(&self, context: FitContext) -> Result<Self> {
        Ok(Self { system: Arc::new(self.system.configure(context)), ..self.clone() })
    }

    fn compute_default_log_prior(&self, p: &[f64]) -> f64 {
        self.system.compute_log_prior(p)
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn needs_floor(&self) -> bool {
        let encoding = &self.system.encoding;
        match self.system.get_regressions() {
            Some(regressions) => regressions.has_scale() && self.system.component_count > 1,
            None => {
                encoding.responses.iter().any(|&column| !encoding.supports[column].is_discrete())
            }
        }
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        self.system.apply_floor(floor, p)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.system.compute_divergence(p, q)
    }

    fn step_cost(&self, data: &RegressionData<'_>) -> usize {
        let chain_cost = if L::IS_SERIES { 900 * data.table.rows().min(512) } else { 0 };
        data.table
            .rows()
            .saturating_mul(self.system.get_row_cost())
            .saturating_add(chain_cost + 20_000)
    }

    fn search_strategy<'a>(
        &'a self,
        data: &'a RegressionData<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(RegressionSearch::new(&self.system, &self.p, data)))
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        match &self.system.components {
            Components::Plain(plain) => plain.check_normalization(self.system.split(p)[0]),
            Components::Regressed(regressions) => regressions.reject_exact_fit(p),
        }
    }

    fn diagnose(
        &self,
        p: &[f64],
        compute_sums: &dyn Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Diagnostics> {
        let parameter_count = Some(self.with_coordinates(p)?.parameter_count());
        Ok(Diagnostics {
            aliased: self.aliased(),
            parameter_count,
            ..self.system.diagnose(p, compute_sums)?
        })
    }

    fn compute_information(
        &self,
        data: &RegressionData<'_>,
        p: &[f64],
    ) -> Result<Option<DMatrix<f64>>> {
        let Some(regressions) = self.system.get_regressions() else { return Ok(None) };
        if regressions.has_lasso() {
            let reason = "the lasso has no standard errors: refit the terms that it kept, on other data and with no penalty";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        self.system.reject_link_boundary(data, p)?;
        if self.system.component_count > 1 || !regressions.has_exact_information() {
            return Ok(None);
        }
        let result = self.e_step(data, EStepRequest::at(p))?;
        let information =
            regressions.assemble_information(ExpectedStatistics::new(p, &result, &data.table));
        Ok(Some(information / data.table.total_weight()))
    }

    fn can_merge_chunks(&self) -> bool {
        false
    }

    fn list_free_indices(&self) -> Vec<usize> {
        self.system.list_free_indices(&self.p)
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        match &self.system.components {
            Components::Plain(plain) if index < plain.coordinate_count() => {
                plain.displace(&mut p[..plain.coordinate_count()], index, change)
            }
            _ => p[index] += change,
        }
    }

    fn describe_structure(&self) -> String {
        let bases: Vec<_> =
            self.system.encoding.designs.iter().map(|design| &design.basis).collect();
        format!(
            "{} of {:?} with {:?} on {:?} and {bases:?}",
            L::KIND,
            self.component,
            self.request,
            self.system.structure.summary
        )
    }
}

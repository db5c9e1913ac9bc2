//! From a class of models and a table to the structure of a model.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{Components, Gate, PlainFamily, System};
use crate::data::{Observations, locate_in_table};
use crate::numeric::special::logit;
use crate::regression::design::{
    Basis, DesignRole, Encoding, FixedColumn, Plan, PlanRequest, RegressionData, Responses,
    TableSummary,
};
use crate::regression::linear::{ConstantStart, Naming, Regressions, Sharing};
use crate::regression::response::{Density, LinkFunction, ResponseKind, Zeros};
use crate::{Error, Result};

/// What a class of models says about its components.
#[derive(Clone, Debug)]
pub struct Specification {
    pub responses: Responses,
    pub sharing: Sharing,
    pub plain_family: Option<Arc<dyn PlainFamily>>,
}

/// What a model takes from the table that it was first fitted to, besides its bases.
#[derive(Clone, Debug, Default)]
pub struct Structure {
    pub summary: TableSummary,
    /// For each response, the logarithm of the dispersion at which its residuals are rounding error.
    pub min_dispersions: Vec<f64>,
}

/// The weighted moments of one response.
#[derive(Clone, Copy, Default)]
struct ResponseMoments {
    weight: f64,
    zero_weight: f64,
    origin: Option<f64>,
    sum: f64,
    square_sum: f64,
    /// The sums of the trials, of the offsets, and of the trials times the offsets' exponentials.
    trials: f64,
    offset: f64,
    exposure: f64,
}

impl ResponseMoments {
    fn get_mean(&self) -> f64 {
        self.origin.unwrap_or(0.0) + self.sum / self.weight
    }

    fn get_variance(&self) -> f64 {
        (self.square_sum / self.weight - (self.sum / self.weight).powi(2)).max(0.0)
    }

    fn get_min_dispersion(&self, density: &Density) -> f64 {
        const ROUNDING_ERROR: f64 = 1e-14;
        let scale = match density {
            Density::Gamma => 1.0,
            Density::InverseGaussian => self.get_mean().sqrt().recip(),
            _ => self.get_mean().hypot(self.get_variance().sqrt()),
        };
        (2.0 * (ROUNDING_ERROR * scale).ln()).clamp(-600.0, 600.0)
    }

    fn create_start(&self, kind: &ResponseKind) -> Result<ConstantStart> {
        let (base, total) = (kind.density.get_base_link(), self.get_mean() * self.weight);
        // Half an event keeps the start finite if a response is always zero.
        let prior_count =
            0.5 * f64::from(
                kind.density.get_support().is_discrete()
                    || total == 0.0 && base == LinkFunction::Log,
            ) * self.weight.min(1.0);
        let mean = (total + prior_count) / (self.trials + 2.0 * prior_count);
        let eta = match kind.link {
            _ if kind.is_categorical() => 0.0,
            LinkFunction::Log if base == LinkFunction::Log => {
                mean.ln() - (self.exposure / self.trials).ln()
            }
            link => link.apply(mean) - self.offset / self.weight,
        };
        let variance = self.get_variance();
        if !eta.is_finite() || !variance.is_finite() || variance >= 1e300 {
            return Err(Error::degenerate(format!(
                "the link `{}` cannot reach responses of mean {mean:e} and variance {variance:e}",
                kind.link
            )));
        }
        let zero_fraction =
            self.zero_weight / self.weight * if kind.zeros == Zeros::Inflated { 0.5 } else { 1.0 };
        let shapes = kind
            .density
            .guess_shapes(mean, variance)
            .into_iter()
            .map(|log| if log.is_finite() { log } else { 0.0 });
        Ok(ConstantStart {
            eta,
            shapes: shapes.collect(),
            zero_logit: logit(zero_fraction.clamp(0.02, 0.98)),
        })
    }
}

/// The moments of each response, on a sample of the rows if every response varies in that.
fn measure_responses(
    encoding: &Encoding,
    data: &RegressionData<'_>,
) -> Result<Vec<ResponseMoments>> {
    let has_offset = encoding.offsets.len() + encoding.exposures.len() > 0;
    let measure = |rows: &crate::data::Dataset<'_>| {
        let mut all_moments = vec![ResponseMoments::default(); encoding.kinds.len()];
        rows.scan(|batch| {
            for (index, (moments, kind)) in all_moments.iter_mut().zip(&*encoding.kinds).enumerate()
            {
                let (trials, offsets) =
                    (kind.density.get_trials(&batch.x), FixedColumn::Offset.get(&batch.x));
                let rows = batch
                    .x
                    .column(FixedColumn::COUNT + index)
                    .iter()
                    .zip(batch.weights.column(0))
                    .enumerate();
                for (i, (&y, &weight)) in
                    rows.filter(|(_, (y, weight))| !y.is_nan() && **weight > 0.0)
                {
                    let deviation = y - *moments.origin.get_or_insert(y);
                    moments.weight += weight;
                    moments.zero_weight += weight * f64::from(y == 0.0);
                    moments.sum += weight * deviation;
                    moments.square_sum += weight * deviation * deviation;
                    moments.trials += weight * trials[i];
                    moments.offset += weight * offsets[i];
                    moments.exposure +=
                        weight * trials[i] * if has_offset { offsets[i].exp() } else { 1.0 };
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok::<_, Error>(all_moments)
    };
    const SAMPLE_ROW_COUNT: usize = 8192;
    if data.table.rows() > 2 * SAMPLE_ROW_COUNT {
        let moments = measure(&data.encoded.copy_spaced_blocks(SAMPLE_ROW_COUNT)?)?;
        if moments.iter().all(|moments| moments.square_sum > 0.0) {
            return Ok(moments);
        }
    }
    measure(&data.encoded)
}

impl Specification {
    fn validate(&self, request: &PlanRequest) -> Result<()> {
        crate::filtering::require_states(request.component_count)?;
        self.sharing.penalty.map_or(Ok(()), |penalty| penalty.validate())
    }

    /// The system for `data`, and the coordinates of its model with no inputs.
    pub(in crate::models::regression) fn fit_structure(
        &self,
        request: &PlanRequest,
        is_single: bool,
        data: &(impl Observations + ?Sized),
    ) -> Result<(System, Vec<f64>)> {
        self.validate(request)?;
        let (names, has_names) = Plan::list_table_names(data)?;
        let plan = Plan::new(request, &self.responses, (&names, has_names))?;
        let summary = plan.summarize_table(data)?;
        let encoding = Arc::new(plan.create_encoding(&summary)?);
        let result = self.fit_bases(
            (request, is_single),
            summary,
            &encoding,
            RegressionData::bind(&encoding, data, false)?,
        );
        result.map_err(|error| locate_in_table(data, Some(&encoding.schema), error))
    }

    fn fit_bases(
        &self,
        (request, is_single): (&PlanRequest, bool),
        summary: TableSummary,
        encoding: &Encoding,
        data: RegressionData<'_>,
    ) -> Result<(System, Vec<f64>)> {
        let encoding = Arc::new(encoding.with_fitted_bases(&data, self.sharing.penalty.is_some())?);
        let moments = measure_responses(&encoding, &data.with_encoding(&encoding))?;
        let create_start =
            |((moments, kind), &column): ((&ResponseMoments, &ResponseKind), &usize)| match moments
                .weight
                > 0.0
            {
                true => moments.create_start(kind).map_err(|error| error.at_column(column)),
                false => Err(Error::degenerate("every value is missing").at_column(column)),
            };
        let min_dispersions = moments
            .iter()
            .zip(&*encoding.kinds)
            .map(|(moments, kind)| moments.get_min_dispersion(&kind.density))
            .collect();
        let system = self.assemble(
            (request, is_single),
            encoding.clone(),
            Structure { summary, min_dispersions },
        )?;
        let starts = moments
            .iter()
            .zip(&*encoding.kinds)
            .zip(&encoding.responses)
            .map(create_start)
            .collect::<Result<Vec<_>>>()?;
        let components = match &system.components {
            Components::Regressed(regressions) => regressions.create_constant_start(&starts),
            Components::Plain(plain) => vec![0.0; plain.coordinate_count()],
        };
        let p = system.attach_gates(components, &vec![1.0; request.component_count], 0.9);
        Ok((system, p))
    }

    /// The system that has this `structure` and these `bases`, which are validated.
    pub(in crate::models::regression) fn restore(
        &self,
        (request, is_single): (&PlanRequest, bool),
        structure: Structure,
        bases: Vec<Basis>,
    ) -> Result<System> {
        self.validate(request)?;
        let summary = &structure.summary;
        let mut encoding =
            Plan::new(request, &self.responses, (&summary.names, summary.has_names))?
                .create_encoding(summary)?;
        crate::error::require_count("bases", encoding.designs.len(), bases.len())?;
        crate::error::require_count(
            "least dispersions",
            encoding.kinds.len(),
            structure.min_dispersions.len(),
        )?;
        Error::require(
            structure.min_dispersions.iter().all(|log| log.abs() <= 600.0),
            "the least dispersions",
            &structure.min_dispersions,
            "logarithms from -600 to 600",
        )?;
        for (design, basis) in encoding.designs.iter_mut().zip(bases) {
            basis.validate(&design.columns)?;
            design.basis = basis;
        }
        self.assemble((request, is_single), Arc::new(encoding), structure)
    }

    /// The system of a single regression with the designs of the components of `system`.
    pub(in crate::models::regression) fn extract_component(
        &self,
        system: &System,
        request: &PlanRequest,
    ) -> Result<System> {
        let summary = &system.structure.summary;
        let plan = Plan::new(request, &self.responses, (&summary.names, summary.has_names))?;
        let summary = plan.restrict_summary(&system.encoding, summary.clone());
        let designs = system
            .encoding
            .designs
            .iter()
            .filter(|design| matches!(design.role, DesignRole::Mean | DesignRole::Zeros));
        let structure =
            Structure { summary, min_dispersions: system.structure.min_dispersions.clone() };
        self.restore(
            (request, true),
            structure,
            designs.map(|design| design.basis.clone()).collect(),
        )
    }

    fn assemble(
        &self,
        (request, is_single): (&PlanRequest, bool),
        encoding: Arc<Encoding>,
        structure: Structure,
    ) -> Result<System> {
        let (count, has_exposure) = (request.component_count, !encoding.exposures.is_empty());
        encoding.kinds.iter().try_for_each(|kind| {
            kind.validate(has_exposure || !encoding.offsets.is_empty(), has_exposure)
        })?;
        let owner = if request.is_series { "state" } else { "component" };
        let components = match &self.plain_family {
            Some(family) => Components::Plain(family.create_components(count, owner)?),
            None => {
                let naming = Naming::Responses { owner: (!is_single).then_some(owner) };
                Components::Regressed(Regressions::of_responses(
                    &encoding,
                    (count, naming),
                    self.sharing,
                    &structure.min_dispersions,
                )?)
            }
        };
        Ok(System {
            components,
            component_count: count,
            weights: Gate::new(&encoding, DesignRole::Weights, count, !request.is_stationary)?,
            transitions: request
                .is_series
                .then(|| Gate::new(&encoding, DesignRole::Transitions, count, true))
                .transpose()?,
            is_stationary: request.is_stationary,
            structure: Arc::new(structure),
            encoding,
        })
    }
}

impl System {
    /// The mixture of `regressions` with constant weights, for a caller that has its own table.
    pub fn of_regressions(
        encoding: Arc<Encoding>,
        regressions: Regressions,
        component_count: usize,
    ) -> Result<Self> {
        Ok(Self {
            components: Components::Regressed(regressions),
            component_count,
            weights: Gate::new(&encoding, DesignRole::Weights, component_count, true)?,
            transitions: None,
            is_stationary: false,
            structure: Arc::default(),
            encoding,
        })
    }

    /// Appends gates to the coordinates `p` of the components: mixing weights proportional to `shares`, or a chain
    /// that stays in its state with probability `persistence` and otherwise draws from them.
    pub(super) fn attach_gates(
        &self,
        mut p: Vec<f64>,
        shares: &[f64],
        persistence: f64,
    ) -> Vec<f64> {
        let first_counts =
            if self.encoding.is_series { vec![1.0; shares.len()] } else { shares.to_vec() };
        self.weights.append_start(&self.encoding, DesignRole::Weights, &[first_counts], &mut p);
        if let Some(transitions) = &self.transitions {
            let total: f64 = shares.iter().sum();
            let create_row = |from: usize| {
                shares
                    .iter()
                    .enumerate()
                    .map(|(to, share)| {
                        persistence * f64::from(from == to) + (1.0 - persistence) * share / total
                    })
                    .collect()
            };
            transitions.append_start(
                &self.encoding,
                DesignRole::Transitions,
                &Vec::from_iter((0..shares.len()).map(create_row)),
                &mut p,
            );
        }
        p
    }
}

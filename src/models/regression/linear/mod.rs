//! The coefficients of some components' regressions: their layout, kernel and Newton step.
//!
//! The same code serves responses, mixing weights and transitions, of which the last two are categorical.

mod kernel;
mod newton;
mod penalty;
mod report;
mod separation;

use std::ops::Range;
use std::sync::Arc;

pub(super) use kernel::RegressionKernel;
pub use penalty::Penalty;
pub(super) use report::Naming;
pub(super) use separation::SeparatedMember;

use super::design::{Design, DesignRole, Encoding, FixedColumn};
use super::response::{Density, ResponseKind, Shape, Zeros};
use crate::{Error, Result};

/// A Newton step solves for at most this many coefficients together.
const MAX_BLOCK_SIZE: usize = 4096;

/// The precision of a normal prior on the typical term that each coefficient adds to a log-odds or a log-rate. It
/// keeps the maximum finite under separation, and moves any other by about 1e-12 of its variance.
const SEPARATION_PRECISION: f64 = 1e-12;

/// The least coordinate of a shape that is not a dispersion: a size or degrees of freedom of 1e10.
const MIN_LIMIT_COORDINATE: f64 = -23.0;

/// One linear predictor of a response, or one shape.
#[derive(Clone, Debug)]
struct Predictor {
    kind: PredictorKind,
    /// Its columns in an encoded block.
    columns: Range<usize>,
    /// The index of its first parameter among those of the response.
    offset: usize,
}

#[derive(Clone, Copy, Debug)]
enum PredictorKind {
    Linear(DesignRole),
    Shape(Shape),
}

impl Predictor {
    fn get_range(&self) -> Range<usize> {
        self.offset..self.offset + self.columns.len()
    }
}

#[derive(Clone, Debug)]
struct Response {
    kind: ResponseKind,
    /// Its column in an encoded block.
    column: usize,
    /// The mean or the levels after the first, then the shapes, then the zeros.
    predictors: Vec<Predictor>,
    /// The number of parameters in one component.
    size: usize,
    /// The coordinate of the dispersion at which the residuals are rounding error.
    min_dispersion: f64,
}

impl Response {
    fn new(
        encoding: &Encoding,
        kind: ResponseKind,
        linear: (DesignRole, usize),
        min_dispersion: f64,
    ) -> Self {
        let shapes = kind.density.list_shapes().into_iter().map(PredictorKind::Shape);
        let zeros =
            (kind.zeros != Zeros::Plain).then_some(PredictorKind::Linear(DesignRole::Zeros));
        let mut response = Self {
            kind,
            column: FixedColumn::Label as usize,
            predictors: Vec::new(),
            size: 0,
            min_dispersion,
        };
        for kind in std::iter::repeat_n(PredictorKind::Linear(linear.0), linear.1)
            .chain(shapes)
            .chain(zeros)
        {
            let columns = match kind {
                PredictorKind::Linear(role) => {
                    encoding.find_design(role).map_or(0..0, |design| design.1)
                }
                PredictorKind::Shape(_) => {
                    FixedColumn::Ones as usize..FixedColumn::Ones as usize + 1
                }
            };
            response.size += columns.len();
            response.predictors.push(Predictor {
                kind,
                offset: response.size - columns.len(),
                columns,
            });
        }
        response
    }

    /// Each shape, with its index among the response's parameters.
    fn iter_shapes(&self) -> impl Iterator<Item = (usize, Shape)> {
        self.predictors.iter().filter_map(|predictor| match predictor.kind {
            PredictorKind::Shape(shape) => Some((predictor.offset, shape)),
            PredictorKind::Linear(_) => None,
        })
    }

    fn find_dispersion(&self) -> Option<usize> {
        self.iter_shapes().find(|shape| shape.1.is_dispersion).map(|shape| shape.0)
    }

    /// The range of the coordinate of `shape`.
    fn get_bounds(&self, shape: Shape) -> [f64; 2] {
        match self.kind.density {
            Density::Custom(_) => [-300.0, 300.0],
            _ if shape.is_dispersion => [self.min_dispersion, 700.0],
            _ => [MIN_LIMIT_COORDINATE, -MIN_LIMIT_COORDINATE],
        }
    }
}

/// One response in one component. Its sums are its score, and then its information matrix.
#[derive(Clone, Debug)]
struct Member {
    response: usize,
    component: usize,
    /// The coordinate of each of the response's parameters.
    indices: Vec<usize>,
    sum_offset: usize,
}

impl Member {
    fn split_sums<'a>(&self, sums: &'a [f64]) -> (&'a [f64], &'a [f64]) {
        let size = self.indices.len();
        sums[self.sum_offset..][..size * (size + 1)].split_at(size)
    }
}

/// Members whose parameters overlap, and so are solved for together.
#[derive(Clone, Debug)]
struct NewtonBlock {
    members: Range<usize>,
    coordinates: Range<usize>,
}

/// What the components of a model share, and how their coefficients are penalized.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    pub shares_shapes: bool,
    pub penalty: Option<Penalty>,
}

/// The regressions of every response in every component. The coordinates are coefficients in the designs' bases.
#[derive(Clone, Debug)]
pub(super) struct Regressions {
    encoding: Arc<Encoding>,
    responses: Arc<[Response]>,
    /// By response, and then by component.
    members: Arc<[Member]>,
    blocks: Arc<[NewtonBlock]>,
    component_count: usize,
    naming: Naming,
    /// For each coordinate, the largest term that a unit of it adds to a predictor that has no units, or else 0.
    extents: Arc<[f64]>,
    /// The same for the typical term.
    spreads: Arc<[f64]>,
    /// The precision of a normal prior on each coordinate, besides those of the penalty and against separation.
    ridge: Arc<[f64]>,
    penalty: Option<Penalty>,
    /// The total weight of the data, which multiplies the penalty.
    pub total_weight: f64,
    /// See `SEPARATION_PRECISION`.
    pub prior_precision: f64,
}

impl Regressions {
    /// The regressions of the responses of `encoding`.
    pub fn of_responses(
        encoding: &Arc<Encoding>,
        (component_count, naming): (usize, Naming),
        sharing: Sharing,
        min_dispersions: &[f64],
    ) -> Result<Self> {
        let create_response = |(index, kind): (usize, &ResponseKind)| {
            let column = encoding.responses[index];

            let level_count = encoding
                .schema
                .levels(column)
                .filter(|_| kind.is_categorical())
                .map_or(2, <[String]>::len);
            let response = Response::new(
                encoding,
                kind.clone(),
                (DesignRole::Mean, level_count - 1),
                min_dispersions[index],
            );
            Response { column: FixedColumn::COUNT + index, ..response }
        };
        let responses = encoding.kinds.iter().enumerate().map(create_response);
        Self::new(encoding, responses.collect(), (component_count, naming), sharing)
    }

    /// Regressions whose responses are all zero, with a normal prior of precision `ridge` on each coefficient.
    pub fn of_pooled(
        encoding: &Arc<Encoding>,
        kinds: impl Iterator<Item = ResponseKind>,
        component_count: usize,
        ridge: &[f64],
    ) -> Result<Self> {
        let responses =
            kinds.map(|kind| Response::new(encoding, kind, (DesignRole::Mean, 1), 0.0)).collect();
        let sharing = Sharing { shares_shapes: true, penalty: None };
        let regressions = Self::new(
            encoding,
            responses,
            (component_count, Naming::Responses { owner: None }),
            sharing,
        )?;
        let mut precisions = regressions.ridge.to_vec();
        for member in &*regressions.members {
            member
                .indices
                .iter()
                .zip(ridge)
                .for_each(|(&index, &precision)| precisions[index] = precision);
        }
        Ok(Self { ridge: precisions.into(), ..regressions })
    }

    /// `row_count` multinomial-logistic regressions on `class_count` classes, with the design of this `role`.
    pub fn of_classes(
        encoding: &Arc<Encoding>,
        role: DesignRole,
        (row_count, class_count): (usize, usize),
        naming: Naming,
    ) -> Result<Self> {
        let kind = ResponseKind::new(Density::Categorical { level_count: Some(class_count) });
        let response = Response::new(encoding, kind, (role, class_count - 1), 0.0);
        Self::new(encoding, vec![response], (row_count, naming), Sharing::default())
    }

    fn new(
        encoding: &Arc<Encoding>,
        responses: Vec<Response>,
        (component_count, naming): (usize, Naming),
        sharing: Sharing,
    ) -> Result<Self> {
        let (mut members, mut blocks, mut extents, mut sum_offset) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for (index, response) in responses.iter().enumerate() {
            let parameters = list_parameter_traits(encoding, response, sharing);
            let has_shared = parameters.iter().any(|parameter| parameter.is_shared);
            let own_count = parameters.iter().filter(|parameter| !parameter.is_shared).count();
            let block_size =
                response.size + usize::from(has_shared) * (component_count - 1) * own_count;
            let limit = format_args!("at most {MAX_BLOCK_SIZE}");
            Error::require(
                block_size <= MAX_BLOCK_SIZE,
                "the number of parameters of one response",
                block_size,
                limit,
            )?;
            let sum_count = response.size * (response.size + 1);
            crate::numeric::require_size(
                "the size of the information matrices",
                1 + sum_offset + component_count * sum_count,
            )?;
            let (first_member, first_coordinate) = (members.len(), extents.len());
            for component in 0..component_count {
                let start = extents.len();
                let assign_index = |(position, parameter): (usize, &ParameterTraits)| match members
                    .get(first_member)
                {
                    Some(Member { indices, .. }) if parameter.is_shared => indices[position],
                    _ => {
                        extents.push([parameter.extent, parameter.spread]);
                        extents.len() - 1
                    }
                };
                let indices = parameters.iter().enumerate().map(assign_index).collect();
                members.push(Member { response: index, component, indices, sum_offset });
                sum_offset += sum_count;
                if !has_shared {
                    blocks.push(NewtonBlock {
                        members: members.len() - 1..members.len(),
                        coordinates: start..extents.len(),
                    });
                }
            }
            if has_shared {
                blocks.push(NewtonBlock {
                    members: first_member..members.len(),
                    coordinates: first_coordinate..extents.len(),
                });
            }
        }
        Ok(Self {
            encoding: encoding.clone(),
            responses: responses.into(),
            members: members.into(),
            blocks: blocks.into(),
            component_count,
            naming,
            spreads: extents.iter().map(|sizes| sizes[1]).collect(),
            ridge: extents.iter().map(|_| 0.0).collect(),
            extents: extents.iter().map(|sizes| sizes[0]).collect(),
            penalty: sharing.penalty,
            total_weight: 1.0,
            prior_precision: SEPARATION_PRECISION,
        })
    }

    /// Prepares for data with this total weight, whose rows have the mean weight `row_weight`.
    pub fn configure(&mut self, total_weight: f64, row_weight: f64) {
        self.total_weight = total_weight;
        self.prior_precision = SEPARATION_PRECISION * row_weight.min(1.0);
    }

    fn get_design(&self, role: DesignRole) -> &Design {
        get_design(&self.encoding, role)
    }

    fn get_member(&self, response: usize, component: usize) -> &Member {
        &self.members[response * self.component_count + component]
    }

    /// The coordinate of each parameter of `response` in `component`.
    pub fn get_indices(&self, response: usize, component: usize) -> &[usize] {
        &self.get_member(response, component).indices
    }

    /// Its scores among `sums`.
    pub fn get_scores_mut<'s>(
        &self,
        response: usize,
        component: usize,
        sums: &'s mut [f64],
    ) -> &'s mut [f64] {
        let member = self.get_member(response, component);
        &mut sums[member.sum_offset..][..member.indices.len()]
    }

    pub fn response_count(&self) -> usize {
        self.responses.len()
    }

    /// The coordinates at which each response has the linear predictor and the shapes of `starts` in every row.
    pub fn create_constant_start(&self, starts: &[ConstantStart]) -> Vec<f64> {
        let mut p = vec![0.0; self.extents.len()];
        for member in &*self.members {
            let (start, predictors) =
                (&starts[member.response], &self.responses[member.response].predictors);
            let mut shapes = start.shapes.iter();
            for predictor in predictors {
                let indices = &member.indices[predictor.get_range()];
                match predictor.kind {
                    PredictorKind::Shape(_) => {
                        p[indices[0]] = shapes.next().copied().unwrap_or(0.0)
                    }
                    PredictorKind::Linear(role) => {
                        let value =
                            if role == DesignRole::Zeros { start.zero_logit } else { start.eta };
                        indices
                            .iter()
                            .zip(&self.get_design(role).unit_coefficients)
                            .for_each(|(&i, unit)| p[i] = value * unit);
                    }
                }
            }
        }
        p
    }

    /// The coordinates of `component` alone, as a model with one component has them.
    pub fn extract_component(&self, p: &[f64], component: usize) -> Vec<f64> {
        let members = self.members.iter().filter(|member| member.component == component);
        members.flat_map(|member| member.indices.iter().map(|&index| p[index])).collect()
    }

    /// The dispersion of each response that has one, as a logarithm, in `component`.
    pub fn list_dispersions(&self, p: &[f64], component: usize) -> Vec<f64> {
        let get_dispersion = |(index, response): (usize, &Response)| {
            Some(p[self.get_member(index, component).indices[response.find_dispersion()?]])
        };
        self.responses.iter().enumerate().filter_map(get_dispersion).collect()
    }

    /// The largest number of coefficients in one response of one component.
    pub fn get_max_size(&self) -> usize {
        self.responses.iter().map(|response| response.size).max().unwrap_or(0)
    }

    /// Whether the sums hold the Fisher information of the unpenalized likelihood.
    pub fn has_exact_information(&self) -> bool {
        self.penalty.is_none()
            && self.responses.iter().all(|response| response.kind.has_exact_information())
    }
}

/// The values of one response's predictors in a model with no inputs.
#[derive(Clone, Debug, Default)]
pub(super) struct ConstantStart {
    pub eta: f64,
    pub shapes: Vec<f64>,
    pub zero_logit: f64,
}

fn get_design(encoding: &Encoding, role: DesignRole) -> &Design {
    encoding.find_design(role).expect("every predictor has a design").0
}

struct ParameterTraits {
    is_shared: bool,
    extent: f64,
    spread: f64,
}

fn list_parameter_traits(
    encoding: &Encoding,
    response: &Response,
    sharing: Sharing,
) -> Vec<ParameterTraits> {
    let mut traits = Vec::new();
    for predictor in &response.predictors {
        let PredictorKind::Linear(role) = predictor.kind else {
            traits.push(ParameterTraits {
                is_shared: sharing.shares_shapes,
                extent: 0.0,
                spread: 0.0,
            });
            continue;
        };
        let (design, is_dimensionless) = (
            get_design(encoding, role),
            role != DesignRole::Mean || response.kind.link.is_dimensionless(),
        );
        traits.extend(design.basis.columns.iter().map(|column| ParameterTraits {
            is_shared: design.columns[column.source].is_shared,
            extent: if is_dimensionless { column.extent } else { 0.0 },
            spread: if is_dimensionless { column.spread } else { 0.0 },
        }));
    }
    traits
}

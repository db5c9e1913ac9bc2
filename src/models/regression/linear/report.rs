//! The parameters of [`Regressions`] by name and in the user's units.

use std::sync::Arc;

use super::{MIN_LIMIT_COORDINATE, Member, PredictorKind, Regressions, Response};
use crate::family::Quantity;
use crate::regression::design::DesignRole;
use crate::regression::response::{Density, Shape};

/// How parameters are named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    /// As those of responses, within an owner such as `component[1]` if there is one.
    Responses {
        owner: Option<&'static str>,
    },
    /// As `name[component,input]`.
    Weights {
        name: &'static str,
    },
    Transitions,
}

impl Response {
    /// Whether the `coordinate` of `shape` is so low that the family is its limit: Poisson or normal.
    pub(super) fn is_at_limit(&self, shape: Shape, coordinate: f64) -> bool {
        !shape.is_dispersion
            && !matches!(self.kind.density, Density::Custom(_))
            && coordinate < MIN_LIMIT_COORDINATE + 7.0
    }
}

impl Regressions {
    /// Calls `visit` with each parameter of `member` in the order of the formula, and its position among the
    /// response's. `values` has the coordinates of those positions.
    fn visit_quantities(
        &self,
        member: &Member,
        mut values: Vec<f64>,
        visit: &mut dyn FnMut(usize, Quantity),
    ) {
        let response = &self.responses[member.response];
        let column = matches!(self.naming, Naming::Responses { .. })
            .then(|| self.encoding.responses[member.response]);
        let response_name = column
            .filter(|_| self.responses.len() > 1)
            .map(|column| &self.encoding.schema.names()[column][..]);
        for (index, predictor) in response.predictors.iter().enumerate() {
            let role = match predictor.kind {
                PredictorKind::Linear(role) => role,
                PredictorKind::Shape(shape) => {
                    let coordinate = values[predictor.offset];
                    let value = if response.is_at_limit(shape, coordinate) {
                        f64::INFINITY
                    } else {
                        (shape.power * coordinate).exp()
                    };
                    let quantity = Quantity::positive(shape.name, value)
                        .with_text(response_name.map(Arc::from));
                    visit(
                        predictor.offset,
                        quantity.with_floor_columns(usize::from(
                            shape.is_dispersion && self.responses.len() == 1,
                        )),
                    );
                    continue;
                }
            };
            let (design, values) = (self.get_design(role), &mut values[predictor.get_range()]);
            design.basis.convert_to_design(&design.columns, values);
            let levels = column
                .filter(|_| response.kind.is_categorical())
                .and_then(|column| self.encoding.schema.levels(column));
            let prefix: String = response_name
                .into_iter()
                .chain(levels.map(|levels| &levels[index + 1][..]))
                .flat_map(|name| [name, ","])
                .collect();
            let mut order = Vec::from_iter(0..values.len());
            order.sort_by_key(|&j| design.basis.columns[j].source);
            for j in order {
                let quantity = match self.naming {
                    Naming::Weights { name } => Quantity::real(name, values[j]).index(index + 1),
                    Naming::Transitions => Quantity::real("transition_coefficient", values[j])
                        .index(member.component)
                        .index(index + 1),
                    _ if role == DesignRole::Zeros => Quantity::real("zero_coefficient", values[j]),
                    _ => Quantity::real("coefficient", values[j]),
                };
                let name = &design.get_column(j).name;
                visit(
                    predictor.offset + j,
                    quantity.with_text(Some(if prefix.is_empty() {
                        name.clone()
                    } else {
                        format!("{prefix}{name}").into()
                    })),
                );
            }
        }
    }

    /// Appends the parameters of `member` whose positions satisfy `is_listed`. Those that the components share are
    /// listed once, with no owner.
    pub(super) fn append_quantities(
        &self,
        member: &Member,
        p: &[f64],
        is_listed: &dyn Fn(usize) -> bool,
        out: &mut Vec<Quantity>,
    ) {
        let other = self.get_member(member.response, (member.component + 1) % self.component_count);
        self.visit_quantities(
            member,
            member.indices.iter().map(|&index| p[index]).collect(),
            &mut |position, quantity| {
                let is_shared =
                    self.component_count > 1 && other.indices[position] == member.indices[position];
                match self.naming {
                    _ if !is_listed(position)
                        || is_shared && member.component + 1 < self.component_count => {}
                    Naming::Responses { owner: Some(owner) } if !is_shared => {
                        Quantity::describe_with_prefix(out, (owner, member.component), |out| {
                            out.push(quantity)
                        });
                    }
                    _ => out.push(quantity),
                }
            },
        );
    }

    pub(super) fn list_quantities(&self, p: &[f64], out: &mut Vec<Quantity>) {
        for component in 0..self.component_count {
            (0..self.responses.len()).for_each(|response| {
                self.append_quantities(self.get_member(response, component), p, &|_| true, out)
            });
        }
    }
}

//! The columns of a table that a model reads, and their roles.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::TableSummary;
use super::columns::{Expansion, create_label_error};
use super::encoding::{Design, Encoding};
use super::formula::{Formula, FormulaKind, Term, Transform, Variable, sort_term};
use crate::data::{ColumnKind, Schema, Support};
use crate::regression::response::{Density, ResponseKind, Zeros};
use crate::{Error, ErrorKind, Result};

/// The linear predictor that a design serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DesignRole {
    Mean,
    Zeros,
    /// The mixing weights, or the distribution of a chain's first state.
    Weights,
    Transitions,
}

/// The responses of a model's components.
#[derive(Clone, Debug)]
pub enum Responses {
    Regressed {
        formula: String,
        shared_terms: Option<String>,
        kinds: Vec<ResponseKind>,
    },
    /// Those of a family without inputs.
    Plain {
        schema: Option<Schema>,
        supports: Vec<Support>,
        missing_groups: Vec<usize>,
    },
}

/// What a class of models says about the columns of a table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanRequest {
    pub component_count: usize,
    pub is_series: bool,
    pub is_stationary: bool,
    pub weight_inputs: Option<String>,
    pub transition_inputs: Option<String>,
    pub groups: Option<String>,
    pub labels: Option<String>,
    /// Other columns that a `.` in a formula does not stand for.
    pub ignored_columns: Vec<String>,
}

impl PlanRequest {
    pub fn new(component_count: usize) -> Self {
        Self { component_count, ..Self::default() }
    }

    /// The request of one of its components alone.
    pub fn to_single(&self) -> Self {
        let columns = self.ignored_columns.iter().chain(&self.groups).chain(&self.labels);
        Self { ignored_columns: columns.cloned().collect(), ..Self::new(1) }
    }
}

/// Parsed formulas, whose columns index `selected`.
pub struct Plan<'a> {
    request: &'a PlanRequest,
    source: &'a Responses,
    /// The columns of the table that the model reads, and their names.
    pub(super) selected: Vec<usize>,
    pub(super) names: Vec<String>,
    pub(super) responses: Vec<usize>,
    pub(super) kinds: Vec<ResponseKind>,
    pub(super) designs: Vec<(DesignRole, Vec<Term>)>,
    shared_terms: HashSet<Term>,
    specials: Vec<Variable>,
    pub(super) group: Option<usize>,
    pub(super) label: Option<usize>,
}

fn create_parameter_error(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidParameter, reason)
}

impl<'a> Plan<'a> {
    /// The plan on a table with these column `names`, which are positions unless it `has_names`.
    pub fn new(
        request: &'a PlanRequest,
        source: &'a Responses,
        (names, has_names): (&[String], bool),
    ) -> Result<Self> {
        let table = Schema::new(names.iter().map(|name| (name.clone(), ColumnKind::Numeric)));
        let list_unused =
            |used: &BTreeSet<usize>| Vec::from_iter((0..names.len()).filter(|j| !used.contains(j)));
        let mut plan = Self::parse(request, source, &table, &[])?;
        if let Responses::Plain { schema, supports, .. } = source {
            plan.responses = match schema {
                _ if !has_names => (0..supports.len().min(names.len())).collect(),
                Some(schema) => schema.match_columns(&table)?,
                None => list_unused(&plan.list_columns(true)),
            };
            let name = "columns for the family, besides the inputs, groups and labels";
            crate::error::require_count(name, supports.len(), plan.responses.len())?;
        }
        let responses = plan.responses.clone();
        let mut reserved = plan.list_columns(false);
        reserved
            .extend(request.ignored_columns.iter().filter_map(|name| table.find_column(name).ok()));
        plan = Self { responses, ..Self::parse(request, source, &table, &list_unused(&reserved))? };
        plan.validate(&table)?;
        let mut used = if has_names { plan.list_columns(true) } else { (0..names.len()).collect() };
        if matches!(source, Responses::Plain { .. }) {
            // A family reads adjacent columns, in its own order.
            plan.responses.iter().for_each(|column| _ = used.remove(column));
            plan.selected = plan.responses.clone();
        }
        plan.selected.extend(used);
        plan.names = plan.selected.iter().map(|&column| names[column].clone()).collect();
        plan.renumber_columns(names.len());
        Ok(plan)
    }

    /// The plan whose columns index `table`. A `.` in a formula stands for `other_columns`.
    fn parse(
        request: &'a PlanRequest,
        source: &'a Responses,
        table: &Schema,
        other_columns: &[usize],
    ) -> Result<Self> {
        let parse = |text: &str, kind| Formula::parse(text, kind, table, other_columns);
        let find =
            |name: &Option<String>| name.as_ref().map(|name| table.find_column(name)).transpose();
        let mut plan = Self {
            request,
            source,
            selected: Vec::new(),
            names: Vec::new(),
            responses: Vec::new(),
            kinds: Vec::new(),
            designs: Vec::new(),
            shared_terms: HashSet::new(),
            specials: Vec::new(),
            group: find(&request.groups)?,
            label: find(&request.labels)?,
        };
        if let Responses::Regressed { formula, shared_terms, kinds } = source {
            let Formula { responses, terms, zero_terms, specials } =
                parse(formula, FormulaKind::WithResponse)?;
            if kinds.len() != 1 {
                crate::error::require_count(
                    "families, one for each response",
                    responses.len(),
                    kinds.len(),
                )?;
            }
            plan.kinds = kinds.iter().cycle().take(responses.len()).cloned().collect();
            plan.shared_terms = match shared_terms.as_deref().map(str::trim) {
                Some(".") => terms
                    .iter()
                    .filter(|term| !term.is_empty())
                    .map(|term| sort_term(term))
                    .collect(),
                Some(text) => parse(text, FormulaKind::Terms)?
                    .terms
                    .iter()
                    .map(|term| sort_term(term))
                    .collect(),
                None => HashSet::new(),
            };
            plan.designs.push((DesignRole::Mean, terms));
            if plan.kinds.iter().any(|kind| kind.zeros != Zeros::Plain) {
                plan.designs
                    .push((DesignRole::Zeros, zero_terms.unwrap_or_else(|| vec![Term::new()])));
            } else if zero_terms.is_some() {
                return Err(create_parameter_error(
                    "the terms after `|` need a `ZeroInflated` or `Hurdle` family",
                ));
            }
            (plan.responses, plan.specials) = (responses, specials);
        }
        let gates = [
            (DesignRole::Weights, &request.weight_inputs),
            (DesignRole::Transitions, &request.transition_inputs),
        ];
        for (role, text) in gates {
            plan.designs.extend(
                text.as_ref()
                    .map(|text| parse(text, FormulaKind::Inputs))
                    .transpose()?
                    .map(|formula| (role, formula.terms)),
            );
        }
        Ok(plan)
    }

    pub(super) fn iter_variables(&self) -> impl Iterator<Item = &Variable> {
        self.designs.iter().flat_map(|design| design.1.iter().flatten())
    }

    /// The columns that have a role, counting the inputs if `with_inputs`.
    fn list_columns(&self, with_inputs: bool) -> BTreeSet<usize> {
        let variables = self.iter_variables().filter(|_| with_inputs).chain(&self.specials);
        let others = self.responses.iter().copied().chain(self.group).chain(self.label);
        variables.map(|variable| variable.column).chain(others).collect()
    }

    fn validate(&self, table: &Schema) -> Result<()> {
        let is_lagged = |variable: &Variable| {
            matches!(variable.transform, Transform::Lags { .. } | Transform::History { .. })
        };
        let inputs =
            self.iter_variables().filter(|variable| !is_lagged(variable)).chain(&self.specials);
        let mut responses = HashSet::new();
        let repeated = self.responses.iter().copied().find(|&column| !responses.insert(column));
        let mut others = inputs.map(|variable| variable.column).chain(self.group).chain(self.label);
        if let Some(column) = repeated.or_else(|| others.find(|column| responses.contains(column)))
        {
            let reason = "it is a response, so it can have no other role, except through its lags";
            return Err(table.create_error(ErrorKind::InvalidParameter, (None, column), reason));
        }
        let terms: HashSet<Term> = self
            .designs
            .iter()
            .take(1)
            .flat_map(|design| &design.1)
            .map(|term| sort_term(term))
            .collect();
        let trials_count =
            self.specials.iter().filter(|special| special.transform == Transform::Trials).count();
        let needs_trials = self
            .kinds
            .iter()
            .any(|kind| matches!(kind.density, Density::Binomial { trials: None }));
        let faults = [
            (!self.shared_terms.is_subset(&terms), "a shared term is not a term of the formula"),
            (
                self.designs.iter().any(|design| design.1.is_empty()),
                "a formula needs at least one term",
            ),
            (
                needs_trials && trials_count != 1,
                "a binomial response needs one term `trials(column)`",
            ),
            (
                !needs_trials && trials_count > 0,
                "`trials` needs the family `Binomial::successes_and_trials()`",
            ),
            (
                self.request.is_stationary
                    && self.designs.iter().any(|design| {
                        matches!(design.0, DesignRole::Weights | DesignRole::Transitions)
                    }),
                "a stationary start rules out inputs on the transitions and on the first state",
            ),
        ];
        faults
            .iter()
            .find(|fault| fault.0)
            .map_or(Ok(()), |fault| Err(create_parameter_error(fault.1)))
    }

    /// Converts every index among the table's `column_count` columns to one into `selected`.
    fn renumber_columns(&mut self, column_count: usize) {
        let mut indices = vec![0; column_count];
        self.selected.iter().enumerate().for_each(|(index, &column)| indices[column] = index);
        let mut shared_terms = Vec::from_iter(self.shared_terms.drain());
        let terms =
            self.designs.iter_mut().flat_map(|design| &mut design.1).chain(&mut shared_terms);
        let variables =
            terms.flatten().chain(&mut self.specials).map(|variable| &mut variable.column);
        (variables.chain(&mut self.responses).chain(&mut self.group).chain(&mut self.label))
            .for_each(|column| *column = indices[*column]);
        self.shared_terms = shared_terms.iter().map(|term| sort_term(term)).collect();
    }

    pub(super) fn list_splines(&self) -> Vec<Variable> {
        let is_spline =
            |variable: &&Variable| matches!(variable.transform, Transform::Spline { .. });
        self.iter_variables()
            .filter(is_spline)
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn create_schema(&self, summary: &TableSummary) -> Result<Schema> {
        crate::error::require_count("lists of levels", self.selected.len(), summary.levels.len())?;
        crate::error::require_count(
            "counts of levels",
            self.selected.len(),
            summary.unscored_level_counts.len(),
        )?;
        let create_kind = |(j, levels): (usize, &Vec<String>)| match self.source {
            Responses::Plain { schema: Some(schema), .. } if j < self.responses.len() => {
                schema.kinds()[j].clone()
            }
            _ if levels.is_empty() => ColumnKind::Numeric,
            _ => ColumnKind::Categorical(levels[..].into()),
        };
        Ok(Schema::new(
            self.names.iter().cloned().zip(summary.levels.iter().enumerate().map(create_kind)),
        ))
    }

    /// The support of each column of `schema`, after checking that it holds labels only if its role allows.
    fn list_supports(&self, schema: &Schema) -> Result<Vec<Support>> {
        let count_levels = |j: usize| schema.levels(j).map(<[String]>::len);
        let get_support =
            |j| count_levels(j).map_or(Support::REALS, |count| Support::up_to(count as u64 - 1));
        let mut supports: Vec<Support> = (0..schema.column_count()).map(get_support).collect();
        let mut set_numeric = |j: usize, support: Support| match count_levels(j) {
            Some(_) => Err(create_label_error(schema, j)),
            None => {
                supports[j] = support;
                Ok(())
            }
        };
        for variable in self.specials.iter().chain(self.iter_variables()) {
            match variable.transform {
                Transform::Log | Transform::Exposure => {
                    set_numeric(variable.column, Support::POSITIVE)?
                }
                Transform::Trials => set_numeric(variable.column, Support::COUNTS)?,
                Transform::Offset if count_levels(variable.column).is_some() => {
                    return Err(create_label_error(schema, variable.column));
                }
                _ => {}
            }
        }
        for (index, &j) in self.responses.iter().enumerate() {
            match (self.source, self.kinds.get(index).map(|kind| &kind.density), count_levels(j)) {
                (Responses::Plain { schema: Some(_), .. }, _, Some(_))
                | (_, Some(Density::Categorical { level_count: None }), Some(2..))
                | (_, Some(Density::Binomial { trials: Some(1) }), Some(2)) => {}
                (Responses::Plain { supports, .. }, ..) => set_numeric(j, supports[index])?,
                (_, Some(Density::Categorical { level_count }), count)
                    if count < Some(2) || count != *level_count =>
                {
                    let expected = level_count
                        .map_or("at least 2".to_owned(), |count| count.max(2).to_string());
                    let reason = format!(
                        "the response needs {expected} levels, but has {}",
                        count.unwrap_or(0)
                    );
                    return Err(schema.create_error(ErrorKind::DegenerateData, (None, j), &reason));
                }
                (_, Some(Density::Categorical { .. }), _) => {}
                (_, Some(Density::Binomial { trials: Some(1) }), Some(count)) => {
                    let reason = format!("a Bernoulli response needs 2 levels, but has {count}");
                    return Err(schema.create_error(ErrorKind::DegenerateData, (None, j), &reason));
                }
                _ => set_numeric(j, self.kinds[index].get_support())?,
            }
        }
        if let Some(j) = self.label {
            let (component_count, level_count) =
                (self.request.component_count, count_levels(j).unwrap_or(0));
            let limit = format_args!("at most the {component_count} components");
            Error::require(
                level_count <= component_count,
                "the number of labels",
                level_count,
                limit,
            )
            .map_err(|error| schema.add_column_name(error.at_column(j)))?;
            supports[j] = Support::up_to(component_count as u64 - 1);
        }
        Ok(supports)
    }

    /// The encoding of tables like that of `summary`. Its designs have no bases yet.
    pub fn create_encoding(&self, summary: &TableSummary) -> Result<Encoding> {
        let (schema, splines) = (self.create_schema(summary)?, self.list_splines());
        crate::error::require_count("lists of knots", splines.len(), summary.knots.len())?;
        let create_design = |(role, terms): &(DesignRole, Vec<Term>)| {
            let expansion = Expansion {
                schema: &schema,
                knots: &|variable| {
                    &summary.knots[splines.partition_point(|spline| spline < variable)]
                },
                is_shared: &|term| {
                    *role == DesignRole::Mean && self.shared_terms.contains(&sort_term(term))
                },
            };
            Ok(Design::new(*role, expansion.expand_terms(terms)?))
        };
        let list_specials = |transform| {
            let specials = self.specials.iter().filter(|special| special.transform == transform);
            specials.map(|special| special.column).collect::<Vec<_>>()
        };
        let mut missing_groups = match self.source {
            Responses::Plain { missing_groups, .. } => missing_groups.clone(),
            Responses::Regressed { .. } => Vec::new(),
        };
        missing_groups.extend(vec![1; self.selected.len() - missing_groups.iter().sum::<usize>()]);
        Ok(Encoding {
            supports: self.list_supports(&schema)?,
            designs: self.designs.iter().map(create_design).collect::<Result<_>>()?,
            schema,
            unscored_level_counts: summary.unscored_level_counts.clone(),
            splines,
            missing_groups,
            responses: self.responses.clone(),
            kinds: Arc::from(&self.kinds[..]),
            offsets: list_specials(Transform::Offset),
            exposures: list_specials(Transform::Exposure),
            trials: list_specials(Transform::Trials).pop(),
            group: self.group,
            label: self.label,
            is_series: self.request.is_series,
        })
    }
}

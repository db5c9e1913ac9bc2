//! The class of multistate models, and the structure that it takes from a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::MultistateModel;
use super::model::create_emission_model;
use super::structure::{Structure, create_parameter_error, require_state_count};
use super::visits::{Visits, append_response, get_schema, read_column};
use crate::data::{ColumnKind, Observations, quote_list};
use crate::distributions::{Categorical, Poisson};
use crate::family::{Estimable, Standard};
use crate::filtering::{DiscreteBelief, Part, Table};
use crate::fitting::{Initializer, create_strategy_start};
use crate::geometry::Point;
use crate::hmm::Hmm;
use crate::numeric::{Real, SeededRng};
use crate::regression::{Glm, LinearPredictor, quote_name};
use crate::{Error, ErrorKind, Result};

/// The Markov chains in continuous time that are observed at irregular times, directly or through the family `F`.
///
/// The data are a [`Frame`](crate::data::Frame) with a sequence for each subject and a row for each visit. A state is
/// named by its label, which may be a number.
#[derive(Clone, Debug)]
#[doc(alias = "msm", alias = "CTHMM", alias = "panel")]
pub struct Multistate<F = Categorical> {
    time_column: String,
    state_column: Option<String>,
    hidden_states: Option<HiddenStates<F>>,
    transitions: Option<Vec<[String; 2]>>,
    exact_states: Vec<String>,
    censored_labels: Vec<(String, Vec<String>)>,
    inputs: Option<String>,
}

#[derive(Clone, Debug)]
enum HiddenStates<F> {
    Family(F, usize),
    Start(Table<F>),
}

impl Multistate {
    /// The models of the labels in `state_column`, conditional on each sequence's first one.
    pub fn of(state_column: impl Into<String>, time_column: impl Into<String>) -> Self {
        Self::from_parts(None, time_column.into()).with_state_column(state_column)
    }
}

impl<F: Estimable> Multistate<F> {
    /// The models with `state_count` hidden states, labelled from `0`, that emit from `family`. They emit the
    /// columns that a product names, or else all those that have no other role.
    pub fn hidden(family: F, state_count: usize, time_column: impl Into<String>) -> Self {
        Self::from_parts(Some(HiddenStates::Family(family, state_count)), time_column.into())
    }

    /// [`hidden`](Self::hidden), fitted from this distribution for each state. A probability of zero stays zero.
    #[doc(alias = "misclassification", alias = "ematrix")]
    pub fn hidden_from(
        components: &[Point<Standard, F>],
        time_column: impl Into<String>,
    ) -> Result<Self> {
        Ok(Self::from_parts(Some(HiddenStates::Start(Table::new(components)?)), time_column.into()))
    }

    fn from_parts(hidden_states: Option<HiddenStates<F>>, time_column: String) -> Self {
        let (state_column, transitions, exact_states, censored_labels, inputs) = Default::default();
        Self {
            time_column,
            state_column,
            hidden_states,
            transitions,
            exact_states,
            censored_labels,
            inputs,
        }
    }

    /// The same, where `column` has the label of each visit's state, and is missing where that is unknown.
    #[must_use]
    pub fn with_state_column(self, column: impl Into<String>) -> Self {
        Self { state_column: Some(column.into()), ..self }
    }

    /// The same, with only these jumps from one state to another. By default all are allowed.
    #[must_use]
    pub fn with_transitions<L: ToString>(
        self,
        transitions: impl IntoIterator<Item = (L, L)>,
    ) -> Self {
        let labels = transitions.into_iter().map(|(from, to)| [from.to_string(), to.to_string()]);
        Self { transitions: Some(labels.collect()), ..self }
    }

    /// The same, where `state` is absorbing and is recorded at the exact time of entry, as a death is. It is added
    /// after any hidden states, and emits nothing.
    #[must_use]
    #[doc(alias = "deathexact")]
    pub fn with_exact_state(mut self, state: impl ToString) -> Self {
        self.exact_states.push(state.to_string());
        self
    }

    /// The same, where `label` in the state column means any of `states`.
    #[must_use]
    pub fn with_censored_label(
        mut self,
        label: impl ToString,
        states: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.censored_labels
            .push((label.to_string(), states.into_iter().map(|state| state.to_string()).collect()));
        self
    }

    /// The same, where each log-rate is linear in `terms`, such as `"age + sex"`. A visit's inputs hold until the next.
    #[must_use]
    #[doc(alias = "covariates")]
    pub fn with_inputs(self, terms: impl Into<String>) -> Self {
        Self { inputs: Some(terms.into()), ..self }
    }

    /// The labels that occur in the state column, other than the censored ones.
    fn list_observed_states(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<String>> {
        let schema = get_schema(data)?;
        let column = schema.find_column(self.state_column.as_deref().unwrap_or_default())?;
        let values = read_column(data, &schema.names()[column], schema.kinds()[column].clone())?;
        let distinct =
            BTreeSet::from_iter(values.iter().filter(|x| !x.is_nan()).map(|x| (x + 0.0).to_bits()));
        let format_label =
            |x: f64| schema.label(column, x).map_or_else(|| x.to_string(), str::to_owned);
        let mut labels = Vec::from_iter(distinct.into_iter().map(f64::from_bits).map(format_label));
        labels.retain(|label| {
            !self.censored_labels.iter().any(|censored| is_same_label(&censored.0, label))
        });
        Ok(ColumnKind::from_labels(labels).levels().unwrap_or_default().to_vec())
    }

    /// The structure with these `states`, and no measurements or inputs.
    fn create_structure(&self, states: Vec<String>) -> Result<Structure> {
        require_state_count(states.len())?;
        let find_state = |label: &String| {
            let exact = states.iter().position(|state| state == label);
            exact
                .or_else(|| states.iter().position(|state| is_same_label(state, label)))
                .ok_or_else(|| {
                    create_parameter_error(format!(
                        "there is no state {label:?}; the states are {}",
                        quote_list(&states)
                    ))
                })
        };
        let find_states =
            |labels: &[String]| labels.iter().map(find_state).collect::<Result<Vec<_>>>();
        let (k, exact_states) = (states.len(), find_states(&self.exact_states)?);
        let transitions = match &self.transitions {
            Some(pairs) => find_states(pairs.as_flattened())?.as_chunks().0.to_vec(),
            None => (0..k * k)
                .map(|index| [index / k, index % k])
                .filter(|[from, to]| from != to && !exact_states.contains(from))
                .collect(),
        };
        let censored_labels = self
            .censored_labels
            .iter()
            .map(|(label, states)| Ok((label.clone(), find_states(states)?)));
        Ok(Structure {
            time_column: self.time_column.clone(),
            state_column: self.state_column.clone(),
            measurement_columns: Vec::new(),
            censored_labels: censored_labels.collect::<Result<_>>()?,
            states,
            exact_states,
            transitions,
            predictor: None,
        })
    }
}

fn is_same_label(a: &str, b: &str) -> bool {
    a == b || a.parse::<f64>().is_ok_and(|a| b.parse() == Ok(a))
}

impl<F: Estimable> Initializer for Multistate<F> {
    type Model<T: Real> = MultistateModel<F>;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<MultistateModel<F>> {
        let reason = "a multistate model takes its states and levels from a frame in memory: fit some sequences, \
                      and then call `refit_chunks`";
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    fn create_template_for<T: Real>(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<MultistateModel<F>> {
        let schema = get_schema(data)?;
        let hidden = match &self.hidden_states {
            Some(HiddenStates::Family(family, count)) => {
                require_state_count(count.saturating_add(self.exact_states.len()))?;
                Some(
                    Hmm::of(family.clone(), *count)
                        .create_template::<T>(0)?
                        .holding(&[Part::Transition]),
                )
            }
            Some(HiddenStates::Start(table)) => {
                require_state_count(table.states() + self.exact_states.len())?;
                let uniform =
                    DiscreteBelief::with(vec![(table.states() as f64).recip(); table.states()])?;
                Some(create_emission_model(uniform, table.clone())?)
            }
            None => None,
        };
        let mut structure = self.create_structure(match &hidden {
            Some(hidden) => (0..hidden.dynamics.states())
                .map(|state| state.to_string())
                .chain(self.exact_states.clone())
                .collect(),
            None => self.list_observed_states(data)?,
        })?;
        for name in structure.state_column.iter_mut().chain([&mut structure.time_column]) {
            name.clone_from(&schema.names()[schema.find_column(name)?]);
        }
        structure.validate()?;
        if let Some(terms) = &self.inputs {
            let (table, response) =
                append_response(data, &structure.read_visits(data, hidden.is_none())?.intervals)?;
            let glm = Glm::of(Poisson, format!("{} ~ {terms}", quote_name(&response)));
            let predictor = LinearPredictor::new(glm, &table)?;
            let reason = "the inputs of the rates need an intercept";
            predictor.find_intercept().ok_or_else(|| create_parameter_error(reason))?;
            structure.predictor = Some(predictor);
        }
        if let Some(hidden) = &hidden {
            let inputs =
                structure.predictor.iter().flat_map(|predictor| predictor.schema().names());
            let reserved = Vec::from_iter(
                inputs.chain(&structure.state_column).chain([&structure.time_column]),
            );
            structure.measurement_columns = match hidden.emission.family.column_schema() {
                Some(schema) => schema.names().to_vec(),
                None => {
                    schema.names().iter().filter(|name| !reserved.contains(name)).cloned().collect()
                }
            };
        }
        let coefficients = vec![0.0; structure.coefficient_count()];
        MultistateModel::from_parts(Arc::new(structure), hidden, coefficients)
    }

    fn create_start<T: Real>(
        &self,
        template: &MultistateModel<F>,
        data: &Visits<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }
}

//! What a multistate model has besides its parameters: its columns, states and transitions.

use crate::data::quote_list;
use crate::distributions::Poisson;
use crate::regression::LinearPredictor;
use crate::{Error, ErrorKind, Result};

/// A set of states is a bit mask.
const MAX_STATE_COUNT: usize = u64::BITS as usize;

/// The codes of a row's observation. A label's code is `FIRST_LABEL` plus its index in [`Structure::list_labels`].
pub(super) const ANY_STATE: usize = 0;
pub(super) const NO_EXACT_STATE: usize = 1;
pub(super) const FIRST_LABEL: usize = 2;

#[derive(Clone)]
pub(super) struct Structure {
    pub time_column: String,
    pub state_column: Option<String>,
    /// The columns that hidden states emit.
    pub measurement_columns: Vec<String>,
    pub states: Vec<String>,
    pub exact_states: Vec<usize>,
    /// Each label that stands for several states, with those states.
    pub censored_labels: Vec<(String, Vec<usize>)>,
    pub transitions: Vec<[usize; 2]>,
    /// The design of the log-rates. Its family and its coefficients are unused.
    pub predictor: Option<LinearPredictor<Poisson>>,
}

pub(super) fn create_parameter_error(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidParameter, reason)
}

pub(super) fn require_state_count(count: usize) -> Result<()> {
    let limit = format_args!("from 2 to {MAX_STATE_COUNT}");
    Error::require((2..=MAX_STATE_COUNT).contains(&count), "the number of states", count, limit)
}

pub(super) fn to_mask(states: impl IntoIterator<Item = usize>) -> u64 {
    states.into_iter().fold(0, |mask, state| mask | 1 << state)
}

fn find_repeated<X: Ord + Clone>(items: &[X]) -> Option<X> {
    let mut sorted = items.to_vec();
    sorted.sort();
    sorted.array_windows().find(|[a, b]| a == b).map(|[a, _]| a.clone())
}

impl Structure {
    pub fn validate(&self) -> Result<()> {
        let k = self.states.len();
        require_state_count(k)?;
        let censored_states = self.censored_labels.iter().flat_map(|label| &label.1);
        for &state in
            self.transitions.iter().flatten().chain(&self.exact_states).chain(censored_states)
        {
            Error::require(state < k, "a state's index", state, format_args!("below {k}"))?;
        }
        for transition @ &[from, to] in &self.transitions {
            let fault = match from == to {
                true => "does not change the state",
                false if self.exact_states.contains(&from) => {
                    "leaves an exact state, which must be absorbing"
                }
                false => continue,
            };
            return Err(create_parameter_error(format!(
                "the transition {} {fault}",
                self.name_transition(transition)
            )));
        }
        let columns: Vec<_> = self
            .state_column
            .iter()
            .chain([&self.time_column])
            .chain(&self.measurement_columns)
            .collect();
        let faults = [
            find_repeated(&self.transitions).map(|pair| {
                format!("the transition {} is listed twice", self.name_transition(&pair))
            }),
            find_repeated(&self.list_labels())
                .map(|label| format!("the label {label:?} has two meanings")),
            find_repeated(&columns).map(|name| format!("the column {name:?} has two roles")),
            self.transitions.is_empty().then(|| "no transition is allowed".into()),
            (self.censored_labels.iter().find(|label| label.1.is_empty()))
                .map(|label| format!("the censored label {:?} stands for no state", label.0)),
            (self.state_column.is_none()
                && self.exact_states.len() + self.censored_labels.len() > 0)
                .then(|| "exact states and censored labels need `with_state_column`".into()),
        ];
        faults
            .into_iter()
            .flatten()
            .next()
            .map_or(Ok(()), |reason| Err(create_parameter_error(reason)))
    }

    /// The number of coefficients of each log-rate.
    pub fn width(&self) -> usize {
        self.predictor.as_ref().map_or(1, LinearPredictor::width)
    }

    pub fn coefficient_count(&self) -> usize {
        self.transitions.len() * self.width()
    }

    pub fn get_intercept_index(&self) -> usize {
        self.predictor.as_ref().and_then(LinearPredictor::find_intercept).unwrap_or(0)
    }

    /// The coefficients of the inputs, from those of the design's well-conditioned basis.
    pub fn convert_to_inputs(&self, coefficients: &[f64]) -> Vec<f64> {
        self.predictor.as_ref().map_or_else(
            || coefficients.to_vec(),
            |predictor| predictor.convert_to_design(coefficients),
        )
    }

    pub fn name_transition(&self, &[from, to]: &[usize; 2]) -> String {
        format!("{}-{}", self.states[from], self.states[to])
    }

    /// The labels of the states in `mask`, for an error message.
    pub fn quote_states(&self, mask: u64) -> String {
        let states = self.states.iter().enumerate().filter(|(state, _)| mask >> state & 1 == 1);
        match &Vec::from_iter(states.map(|(_, label)| label.clone()))[..] {
            [label] => format!("state {label:?}"),
            labels => format!("any of the states {}", quote_list(labels)),
        }
    }

    /// The labels that the state column may hold: the states, and then the censored ones.
    pub fn list_labels(&self) -> Vec<String> {
        self.states
            .iter()
            .chain(self.censored_labels.iter().map(|label| &label.0))
            .cloned()
            .collect()
    }

    /// The states that each code allows.
    pub fn list_masks(&self) -> Vec<u64> {
        let (all, exact) =
            (to_mask(0..self.states.len()), to_mask(self.exact_states.iter().copied()));
        let censored = self.censored_labels.iter().map(|label| to_mask(label.1.iter().copied()));
        [all, all & !exact]
            .into_iter()
            .chain((0..self.states.len()).map(|state| 1 << state))
            .chain(censored)
            .collect()
    }

    /// The states that one jump leads to from those in `mask`.
    pub fn find_successors(&self, mask: u64) -> u64 {
        to_mask(
            self.transitions.iter().filter(|[from, _]| mask >> from & 1 == 1).map(|&[_, to]| to),
        )
    }

    /// For each state, those that any number of jumps lead to.
    pub fn list_reachable_states(&self) -> Vec<u64> {
        let expand = |mask: u64, _| mask | self.find_successors(mask);
        (0..self.states.len())
            .map(|state| (0..self.states.len()).fold(1 << state, expand))
            .collect()
    }
}

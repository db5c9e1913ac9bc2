//! The fitted multistate model: its parameters, and inference about the states.

use std::fmt;
use std::sync::Arc;

use super::structure::Structure;
use super::visits::Visits;
use crate::data::Observations;
use crate::distributions::Categorical;
use crate::error::{in_range, require_all_finite, require_count};
use crate::family::{Estimable, Quantity, Standard, list, observed_width};
use crate::filtering::{
    BestPath, CodedEmission, Constraints, ContinuousChain, ContinuousSmoother, DiscreteBelief,
    KernelEmission, MarkovChain, Part, StateBelief, StateSpace, StateTrack, Table,
};
use crate::fitting::LatentModel;
use crate::geometry::Point;
use crate::hmm::HiddenMarkov;
use crate::numeric::linalg::dot;
use crate::{Error, Result};

/// A fitted [`Multistate`](super::Multistate). Printing it lists its parameters.
///
/// Results index the states in the order of [`states`](Self::states).
#[derive(Clone)]
pub struct MultistateModel<F = Categorical> {
    pub(super) structure: Arc<Structure>,
    /// The first state's distribution and the emission, if the states are hidden. Its transitions are unused.
    pub(super) hidden: Option<HiddenMarkov<F>>,
    /// The coefficients of each log-rate in turn, in the basis of the design.
    pub(super) coefficients: Vec<f64>,
}

pub(super) type VisitFilter = StateSpace<DiscreteBelief, ContinuousChain, CodedEmission>;

pub(super) fn create_emission_model<F: Estimable>(
    initial: DiscreteBelief,
    emission: Table<F>,
) -> Result<HiddenMarkov<F>> {
    let k = emission.states();
    crate::filtering::require_states(k)?;
    let chain = MarkovChain::of_log_probabilities(&vec![-(k as f64).ln(); k * k]);
    Ok(StateSpace::new(initial, chain, emission)?.holding(&[Part::Transition]))
}

impl<F: Estimable> MultistateModel<F> {
    pub(super) fn from_parts(
        structure: Arc<Structure>,
        hidden: Option<HiddenMarkov<F>>,
        coefficients: Vec<f64>,
    ) -> Result<Self> {
        const MAX_INFORMATION_SIZE: usize = 1 << 20;
        structure.validate()?;
        let (size, limit) = (
            structure.coefficient_count() * structure.width(),
            format_args!("at most {MAX_INFORMATION_SIZE}"),
        );
        Error::require(
            size <= MAX_INFORMATION_SIZE,
            "the number of transitions times the squared number of design columns",
            size,
            limit,
        )?;
        require_count("coefficients", structure.coefficient_count(), coefficients.len())?;
        require_all_finite("coefficients", &coefficients)?;
        if let Some(hidden) = &hidden {
            let (name, width) = (
                "columns for the family, besides the time, state and inputs",
                observed_width(&hidden.emission.family),
            );
            require_count(name, width, structure.measurement_columns.len())?;
        }
        Ok(Self { structure, hidden, coefficients })
    }

    /// The label of each state.
    pub fn states(&self) -> &[String] {
        &self.structure.states
    }

    /// The distribution that each hidden state emits. There are none if the states are observed directly.
    pub fn components(&self) -> Vec<Point<Standard, F>> {
        self.hidden.as_ref().map_or_else(Vec::new, HiddenMarkov::components)
    }

    /// Every parameter, with the name that it has in a table of standard errors, such as `rate[1-2]` or
    /// `coefficient[1-2,age]`. A rate is that at inputs of zero, and a coefficient is a log hazard ratio.
    pub fn parameters(&self) -> Vec<Quantity> {
        self.describe(&self.coordinates())
    }

    /// The chain, at inputs of zero and the reference levels. It has the generator, the transition probabilities and
    /// the mean sojourn times.
    pub fn chain(&self) -> Result<ContinuousChain> {
        let intercept = self.structure.get_intercept_index();
        self.create_chain(|coefficients| self.structure.convert_to_inputs(coefficients)[intercept])
    }

    /// The chain at each row of `inputs`, which needs only the columns that the rates depend on.
    pub fn chains_at(&self, inputs: &(impl Observations + ?Sized)) -> Result<Vec<ContinuousChain>> {
        let row_count = inputs.coded_shape()?.0;
        let Some(predictor) = &self.structure.predictor else {
            return Ok(vec![self.chain()?; row_count]);
        };
        let rows = predictor.read_inputs(inputs)?;
        let create_chain = |row| {
            self.create_chain(|coefficients| dot(coefficients, rows.get_design(row)))
                .map_err(|error| error.at_row(row))
        };
        (0..row_count).map(create_chain).collect()
    }

    pub(super) fn create_chain(
        &self,
        compute_log_rate: impl Fn(&[f64]) -> f64,
    ) -> Result<ContinuousChain> {
        let (k, mut rates) = (self.states().len(), Vec::new());
        for coefficients in self.coefficients.chunks_exact(self.structure.width()) {
            rates.push(in_range("a transition rate", compute_log_rate(coefficients).exp())?);
        }
        Ok(ContinuousChain::from_parts(k, self.structure.transitions.clone(), rates, 1))
    }

    /// The state-space model of `visits`.
    pub(super) fn create_filter(&self, visits: &Visits<'_>) -> VisitFilter {
        let (structure, k) = (&self.structure, self.states().len());
        let mut parameters = self.coefficients.clone();
        if structure.predictor.is_none() {
            parameters.iter_mut().for_each(|log_rate| *log_rate = log_rate.exp());
        }
        let dynamics = ContinuousChain::from_parts(
            k,
            structure.transitions.clone(),
            parameters,
            structure.input_count(),
        );
        let mut log_initial = self.hidden.as_ref().map_or_else(
            || vec![-(k as f64).ln(); k],
            |hidden| hidden.initial.log_values().collect(),
        );
        log_initial.resize(k, f64::NEG_INFINITY);
        let columns = self.hidden.as_ref().map(|hidden| {
            // A measured row rules out the exact states, so they may have any valid distribution.
            let Table { family, coordinates, .. } = &hidden.emission;
            let padded = coordinates.iter().copied().cycle().take(k * family.standard_count());
            let (table, has_missing) = (
                Table::from_coordinates(family.clone(), padded.collect()),
                visits.series.data.has_missing(),
            );
            let create_kernel = Arc::new(move || table.kernel(&table.coordinates, has_missing));
            KernelEmission { create_kernel, state_count: k, width: observed_width(family) }
        });
        let to_logs = |mask: u64| {
            (0..k).map(move |state| if mask >> state & 1 == 1 { 0.0 } else { f64::NEG_INFINITY })
        };
        let emission = CodedEmission {
            log_likelihoods: structure.list_masks().into_iter().flat_map(to_logs).collect(),
            columns,
        };
        StateSpace {
            initial: DiscreteBelief::of_log_probabilities(&log_initial),
            dynamics,
            emission,
            constraints: Constraints::default(),
        }
    }

    pub(super) fn score(&self, visits: &Visits<'_>) -> Result<f64> {
        Ok(self.create_filter(visits).score(&visits.series)? + visits.log_likelihood_offset)
    }

    /// The log-density of the observations given their times and inputs. If the states are observed directly, it is
    /// conditional on each sequence's first one.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.score(&self.bind(data)?)
    }

    /// The probability of each state at each visit, given the visits up to it.
    pub fn filter(&self, data: &(impl Observations + ?Sized)) -> Result<StateTrack> {
        let visits = self.bind(data)?;
        let mut track = self.create_filter(&visits).filter_series(&visits.series)?;
        track.log_likelihood += visits.log_likelihood_offset;
        Ok(track)
    }

    /// The probability of each state at each visit, given all the visits of its sequence.
    pub fn smooth(&self, data: &(impl Observations + ?Sized)) -> Result<StateTrack> {
        let visits = self.bind(data)?;
        let filter = self.create_filter(&visits);
        let create_smoother = |lanes| ContinuousSmoother::new(&filter.dynamics, lanes);
        let (values, log_likelihood) = filter.smooth_by(
            &visits.series,
            (&filter.initial, self.states().len()),
            create_smoother,
        )?;
        Ok(filter.initial.track(values, log_likelihood + visits.log_likelihood_offset))
    }

    /// The likeliest states at the visits of each sequence.
    pub fn viterbi(&self, data: &(impl Observations + ?Sized)) -> Result<BestPath> {
        let visits = self.bind(data)?;
        let mut path = self.create_filter(&visits).find_best_path(&visits.series)?;
        path.log_joint += visits.log_likelihood_offset;
        Ok(path)
    }
}

impl<F: Estimable> fmt::Display for MultistateModel<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        list(&self.parameters(), f)
    }
}

impl<F: Estimable> fmt::Debug for MultistateModel<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = self
            .parameters()
            .into_iter()
            .map(|parameter| (parameter.full_name(), parameter.value()));
        f.write_str("MultistateModel ")?;
        f.debug_map().entries(parameters).finish()
    }
}

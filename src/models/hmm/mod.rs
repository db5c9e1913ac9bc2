//! Hidden Markov models: a mixture whose label is a Markov chain.

mod expectation;
mod maximization;
mod model;
mod moves;
mod parameters;
mod prior;
mod sampling;
mod search;
mod stationary;
mod variational;

pub(crate) use expectation::{EmissionStatistics, sum_chain_statistics};
pub(crate) use {maximization::write_log_fractions, stationary::add_stationary_counts};

use std::fmt;

use nalgebra::{DMatrix, Dim, Matrix, Storage};

use crate::Result;
use crate::family::{Estimable, Quantity, Standard, list};
use crate::filtering::{
    Constraints, DiscreteBelief, MarkovChain, PredictiveEmission, SequenceDataset, StateSpace,
    Step, Table, require_states,
};
use crate::fitting::{Initializer, create_strategy_start};
use crate::geometry::Point;
use crate::mixture::Mixture;
use crate::numeric::{Real, SeededRng};
#[cfg(feature = "serde")]
use crate::saving::{Save, Storable};

/// A hidden Markov model whose states emit from the family `F`. [`Hmm`] makes one.
pub type HiddenMarkov<F> = StateSpace<DiscreteBelief, MarkovChain, Table<F>>;

/// The hidden Markov models with some number of states, each emitting from the family `F`.
///
/// ```
/// use goal::prelude::*;
///
/// let rates = [Poisson::with(2.0)?, Poisson::with(15.0)?];
/// let truth = Hmm::with([1.0, 0.0], &matrix![0.95, 0.05; 0.1, 0.9], &rates)?;
/// let counts = truth.sample(3000, &mut seeded(1))?;
///
/// let fit = Hmm::of(Poisson, 2).fit(&counts)?;
/// assert_relative_eq!(fit.model.transition(), truth.transition(), epsilon = 0.03);
/// assert_relative_eq!(fit.model.components()[1].rate(), 15.0, epsilon = 0.5);
/// assert_eq!(fit.model.viterbi(&[1, 3, 20, 16])?.states, [0, 0, 1, 1]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hmm<F> {
    family: F,
    states: usize,
    is_stationary: bool,
}

impl<F: Estimable> Hmm<F> {
    /// The models with this many states. The distribution of the first state is fitted with one
    /// pseudo-count for each state, unless [`initial_prior`](crate::fitting::FitOptions::initial_prior) says otherwise.
    pub fn of(family: F, states: usize) -> Self {
        Self { family, states, is_stationary: false }
    }

    /// Those that begin in their chain's stationary distribution.
    #[must_use]
    pub fn stationary(self) -> Self {
        Self { is_stationary: true, ..self }
    }

    /// The model with these probabilities of the first state, this probability of moving from each
    /// row's state to each column's, and these distributions.
    pub fn with<K: Dim>(
        initial: impl AsRef<[f64]>,
        transition: &Matrix<f64, K, K, impl Storage<f64, K, K>>,
        components: &[Point<Standard, F>],
    ) -> Result<HiddenMarkov<F>> {
        let initial = DiscreteBelief::with(initial)
            .map_err(|error| error.within("the initial distribution"))?;
        StateSpace::new(initial, MarkovChain::new(transition)?, Table::new(components)?)
    }
}

impl<F: Estimable> Initializer for Hmm<F> {
    type Model<T: Real> = HiddenMarkov<F>;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<HiddenMarkov<F>> {
        require_states(self.states)?;
        Point::<Standard, _>::count_validated_coordinates(&Mixture::of(
            self.family.clone(),
            self.states,
        ))?;
        Ok(HiddenMarkov::create_template(self.family.clone(), self.states, self.is_stationary))
    }

    fn create_start<T: Real>(
        &self,
        template: &HiddenMarkov<F>,
        data: &SequenceDataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }

    fn embed<T: Real>(
        &self,
        template: &HiddenMarkov<F>,
        smaller: &HiddenMarkov<F>,
    ) -> Option<Vec<f64>> {
        template.embed_smaller(smaller)
    }
}

impl<F: Estimable> HiddenMarkov<F> {
    /// A model with `k` states whose parameters are placeholders.
    fn create_template(family: F, k: usize, is_stationary: bool) -> Self {
        let mut constraints = Constraints { ties_start: is_stationary, ..Constraints::default() };
        constraints.fit.is_template = true;
        let log_probabilities = vec![-(k as f64).ln(); k * k];
        let coordinates = vec![0.0; k * family.standard_count()];
        StateSpace {
            initial: DiscreteBelief::of_log_probabilities(&log_probabilities[..k]),
            dynamics: MarkovChain::of_log_probabilities(&log_probabilities),
            emission: Table::from_coordinates(family, coordinates),
            constraints,
        }
    }

    /// The probability of moving from the state of each row to that of each column.
    pub fn transition(&self) -> DMatrix<f64> {
        self.dynamics.transition()
    }

    /// The distribution of each state. After a fit from scratch they are in order of their first
    /// column's mean.
    pub fn components(&self) -> Vec<Point<Standard, F>> {
        self.emission.distributions()
    }

    /// The same model, beginning in its chain's stationary distribution. A refit keeps it so.
    pub fn with_stationary_start(mut self) -> Result<Self> {
        self.constraints.ties_start = true;
        Ok(Self { initial: self.dynamics.stationary()?, ..self })
    }
}

/// The states' parameters and the chain's probabilities, one on each line.
impl<F: Estimable> fmt::Display for HiddenMarkov<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut out, transitions) = (Vec::new(), self.transition());
        for (state, component) in self.components().iter().enumerate() {
            Quantity::describe_with_prefix(&mut out, ("state", state), |out| {
                component.manifold().describe(component.coords(), out)
            });
        }
        for (i, row) in transitions.row_iter().enumerate() {
            out.extend(
                row.iter()
                    .enumerate()
                    .map(|(j, &p)| Quantity::real("transition", p).index(i).index(j)),
            );
        }
        let initial = self.initial.probabilities().into_iter().enumerate();
        out.extend(initial.map(|(i, p)| Quantity::real("initial", p).index(i)));
        list(&out, f)
    }
}

#[cfg(feature = "serde")]
impl<F: Estimable + Storable> Hmm<F> {
    /// Reads a saved model, as in `Hmm::<Poisson>::load(path)`.
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<HiddenMarkov<F>> {
        Save::load(path)
    }

    /// Reads a model from a JSON string.
    pub fn from_json(json: &str) -> Result<HiddenMarkov<F>> {
        Save::from_json(json)
    }
}

/// The next observation is a mixture of the states' distributions.
impl<F: Estimable> PredictiveEmission<DiscreteBelief> for Table<F> {
    type Forecast = Point<Standard, Mixture<F>>;

    fn forecast(&self, _: Step<'_>, belief: &DiscreteBelief) -> Result<Self::Forecast> {
        let coordinates = [&self.coordinates, belief.distribution().coords()].concat();
        Point::new(Mixture::of(self.family.clone(), self.states()), coordinates)
    }
}

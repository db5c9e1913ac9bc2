//! A learned filter as the parts of a state-space model.

use nalgebra::DMatrix;

use super::learned::create_improper_error;
use super::{LearnedFilter, RecurrentCell, StepInputs};
use crate::Result;
use crate::data::{Observations, Support};
use crate::error::require_count;
use crate::family::{Generative, Moments, Standard, observed_width};
use crate::filtering::{BatchedBelief, Dynamics, Emission, Filter, StateBelief, StateSpace, Step};
use crate::geometry::{Manifold, Point};
use crate::network::links::is_proper;
use crate::network::passes::NetworkWorkspace;
use crate::numeric::{SeededRng, zeros};

/// The belief of a [`LearnedFilter`] at one step.
#[derive(Debug)]
pub struct CellBelief<S> {
    pub(super) family: S,
    /// The state before the step, the network's output, the encoded observation, and the natural parameters.
    pub(super) vectors: [Vec<f64>; 4],
    /// Whether a step without a log-density sets `lacks_evidence` and continues, instead of returning an error.
    is_lenient: bool,
    lacks_evidence: bool,
    /// The network's working memory, from its first prediction on.
    pub(super) passes: Option<NetworkWorkspace<f64>>,
    pub(super) scratch: Vec<f64>,
}

impl<S> CellBelief<S> {
    pub(super) fn of(family: S, vectors: [Vec<f64>; 4], is_lenient: bool) -> Self {
        Self {
            family,
            vectors,
            is_lenient,
            lacks_evidence: false,
            passes: None,
            scratch: Vec::new(),
        }
    }

    /// The number of weights that its workspace was created for, if it has one.
    fn weight_count(&self) -> Option<usize> {
        self.passes.as_ref().map(NetworkWorkspace::size)
    }
}

/// `clone_from` keeps its memory, and leaves the scratch as it is.
impl<S: Clone> Clone for CellBelief<S> {
    fn clone(&self) -> Self {
        let (family, vectors) = (self.family.clone(), self.vectors.clone());
        Self { family, vectors, passes: self.passes.clone(), scratch: Vec::new(), ..*self }
    }

    fn clone_from(&mut self, source: &Self) {
        if self.weight_count() != source.weight_count() {
            self.passes = source.passes.clone();
        }
        self.family.clone_from(&source.family);
        self.vectors
            .iter_mut()
            .zip(&source.vectors)
            .for_each(|(vector, other)| vector.clone_from(other));
        (self.is_lenient, self.lacks_evidence) = (source.is_lenient, source.lacks_evidence);
    }
}

fn distribution<S: Generative>(family: &S, theta: &[f64]) -> Result<Point<Standard, S>> {
    if is_proper(family, theta) {
        family.natural(theta)?.to()
    } else {
        Err(create_improper_error())
    }
}

impl<S: Generative> CellBelief<S> {
    /// The belief about the latest state. It is an error if that is improper, as rates can make it.
    pub fn distribution(&self) -> Result<Point<Standard, S>> {
        distribution(&self.family, &self.vectors[3])
    }
}

impl<S> BatchedBelief for CellBelief<S> {}

impl<S: Generative> StateBelief for CellBelief<S> {
    type Track = LearnedTrack<S>;

    fn width(&self) -> usize {
        observed_width(&self.family)
    }

    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()> {
        let belief = self.distribution()?;
        out.chunks_exact_mut(self.width())
            .for_each(|state| self.family.draw_many(belief.coords(), rng, state));
        Ok(())
    }

    fn summary_len(&self) -> usize {
        self.family.dim() + 1
    }

    fn summarize(&mut self, out: &mut [f64]) {
        out[0] = f64::from(self.lacks_evidence);
        out[1..].copy_from_slice(&self.vectors[3]);
    }

    fn track(&self, summaries: Vec<f64>, log_likelihood: f64) -> LearnedTrack<S> {
        let has_all_evidence = summaries
            .iter()
            .step_by(self.summary_len())
            .all(|&lacks_evidence| lacks_evidence == 0.0);
        LearnedTrack {
            family: self.family.clone(),
            summaries,
            log_likelihood: has_all_evidence.then_some(log_likelihood),
        }
    }
}

/// A learned filter's posterior at each step of a series.
#[derive(Clone, Debug)]
pub struct LearnedTrack<S> {
    family: S,
    summaries: Vec<f64>,
    /// The log-density of the observations. There is none if a prediction was improper, or for an
    /// RBM with over 16 hidden units.
    pub log_likelihood: Option<f64>,
}

impl<S: Generative> LearnedTrack<S> {
    /// The natural parameters of the posterior at each step.
    fn steps(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.summaries.chunks_exact(self.family.dim() + 1).map(|summary| &summary[1..])
    }

    /// The track of only the steps with these `indices`.
    pub(super) fn select_steps(self, indices: &[usize]) -> Self {
        let width = self.family.dim() + 1;
        let summaries = indices.iter().flat_map(|index| &self.summaries[index * width..][..width]);
        Self { summaries: summaries.copied().collect(), ..self }
    }

    /// The belief at each step, or an error where it is improper.
    pub fn beliefs(&self) -> impl ExactSizeIterator<Item = Result<Point<Standard, S>>> {
        self.steps().enumerate().map(|(row, theta)| {
            distribution(&self.family, theta).map_err(|error| error.at_row(row))
        })
    }

    /// The number of steps whose belief is improper.
    pub fn improper(&self) -> usize {
        self.steps().filter(|theta| !is_proper(&self.family, theta)).count()
    }

    /// The means, with one step in each row. It is an error if any belief is improper.
    pub fn means(&self) -> Result<DMatrix<f64>>
    where
        S: Moments,
    {
        let (mut means, mut row_means) =
            (DMatrix::zeros(self.steps().len(), self.family.width()), zeros(self.family.width()));
        for (mut row, belief) in means.row_iter_mut().zip(self.beliefs()) {
            self.family.write_mean(belief?.coords(), &mut row_means);
            row.copy_from_slice(&row_means);
        }
        Ok(means)
    }
}

type Model<C> =
    StateSpace<CellBelief<<C as RecurrentCell>::Belief>, LearnedFilter<C>, LearnedFilter<C>>;
type OnlineFilter<C> =
    Filter<CellBelief<<C as RecurrentCell>::Belief>, LearnedFilter<C>, LearnedFilter<C>>;

impl<C: RecurrentCell> LearnedFilter<C> {
    /// The posterior at each step. An improper one is counted, and filtering continues.
    pub fn filter(&self, data: &(impl Observations + ?Sized)) -> Result<LearnedTrack<C::Belief>> {
        self.build_state_space(true)?.filter(data)
    }

    /// The log-density of all the observations, with every constant. With a learned emission that is not exactly
    /// rectified, it is a lower bound.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.state_space()?.log_likelihood(data)
    }

    /// A filter in its initial state. After the first step, a step of a small belief allocates nothing.
    pub fn online(&self) -> Result<OnlineFilter<C>> {
        self.state_space().map(|model| model.online())
    }

    /// The same filter as a state-space model, in which an improper prediction is an error.
    pub fn state_space(&self) -> Result<Model<C>> {
        self.cell.require_evidence()?;
        self.build_state_space(false)
    }

    fn build_state_space(&self, is_lenient: bool) -> Result<Model<C>> {
        let (family, sizes) = (self.cell.belief().clone(), self.cell.sizes());
        let vectors = [
            self.initial.clone(),
            vec![0.0; sizes.outputs],
            vec![0.0; sizes.encoding],
            vec![0.0; family.dim()],
        ];
        let mut initial_belief = CellBelief::of(family, vectors, is_lenient);
        self.predict_from_state(&mut initial_belief, &[]);
        StateSpace::new(initial_belief, self.clone(), self.clone())
    }

    /// The recurrent cell's own parameters, which follow the network's weights.
    fn shared(&self) -> &[f64] {
        &self.parameters.coords()[self.parameters.coords().len() - self.cell.sizes().shared..]
    }

    /// Runs the network on the state of `belief` and `controls`, and sets its natural parameters to the prediction.
    fn predict_from_state(&self, belief: &mut CellBelief<C::Belief>, controls: &[f64]) {
        let [state, output, encoding, theta] = &mut belief.vectors;
        let passes = belief.passes.get_or_insert_with(|| self.passes());
        let (inputs, features) = (&mut belief.scratch, self.cell.sizes().features);
        inputs.resize(self.network_width(), 0.0);
        inputs[..features].copy_from_slice(&state[..features]);
        self.write_controls(controls, &mut inputs[features..]);
        passes.forward(&self.hidden, self.parameters.coords(), inputs, 0);
        output.copy_from_slice(passes.output(0));
        encoding.fill(0.0);
        self.cell.posterior(StepInputs { shared: self.shared(), state, output, encoding }, theta);
    }

    /// Returns an error unless the family and the sizes of `belief` match this filter's.
    fn validate_belief(&self, belief: &CellBelief<C::Belief>) -> Result<()> {
        crate::geometry::require_same(self.cell.belief(), &belief.family)?;
        let sizes = self.cell.sizes();
        let expected = [sizes.state, sizes.outputs, sizes.encoding];
        expected.iter().zip(&belief.vectors).try_for_each(|(&expected, actual)| {
            require_count("numbers in the belief", expected, actual.len())
        })?;
        let weights = self.parameters.coords().len() - sizes.shared;
        require_count("weights", weights, belief.weight_count().unwrap_or(weights))
    }
}

impl<C: RecurrentCell> Dynamics<CellBelief<C::Belief>> for LearnedFilter<C> {
    fn check(&self, belief: &CellBelief<C::Belief>) -> Result<()> {
        self.validate_belief(belief)
    }

    fn inputs(&self) -> usize {
        self.input_scales.len()
    }

    fn predict(&self, step: Step<'_>, belief: &mut CellBelief<C::Belief>) -> Result<()> {
        let [state, output, encoding, _] = &mut belief.vectors;
        belief.scratch.resize(state.len(), 0.0);
        self.cell.advance(
            StepInputs { shared: self.shared(), state, output, encoding },
            &mut belief.scratch,
        );
        state.copy_from_slice(&belief.scratch);
        self.predict_from_state(belief, step.input);
        Ok(())
    }
}

impl<C: RecurrentCell> Emission<CellBelief<C::Belief>> for LearnedFilter<C> {
    fn width(&self) -> usize {
        self.cell.sizes().observed
    }

    fn support(&self, column: usize) -> Support {
        self.cell.support(column)
    }

    fn check(&self, belief: &CellBelief<C::Belief>) -> Result<()> {
        self.validate_belief(belief)
    }

    fn update(&self, _: Step<'_>, belief: &mut CellBelief<C::Belief>, x: &[f64]) -> Result<f64> {
        let [state, output, encoding, theta] = &mut belief.vectors;
        let constant = self.cell.encode_observation(x, &mut belief.scratch, encoding);
        let inputs = StepInputs { shared: self.shared(), state, output, encoding };
        self.cell.posterior(inputs, theta);
        let evidence = self.cell.evidence(inputs).map(|evidence| {
            evidence + self.cell.compute_evidence_correction(inputs, &mut belief.scratch)
        });
        let evidence = evidence.filter(|evidence| evidence.is_finite());
        belief.lacks_evidence |= evidence.is_none();
        evidence
            .map(|evidence| evidence + constant)
            .or(belief.is_lenient.then_some(0.0))
            .ok_or_else(create_improper_error)
    }
}

//! The kinds of filter that can be learned.

use super::bayes::BeliefRepresentation;
use super::direct::Direct;
use super::rates::Rates;
use super::{BayesCell, BeliefParameterization, Gradient, RecurrentCell, TemporalRbm};
use crate::Result;
use crate::distributions::Poisson;
use crate::family::Generative;
use crate::geometry::Replicated;
use crate::harmonium::{Coupling, Likelihood};
use crate::layered::Rbm;
use crate::network::Conditional;
use crate::population::{Encoding, RectifiedCode};

/// A filter that is to learn its dynamics from observations alone.
///
/// ```
/// use goal::prelude::*;
///
/// // A hidden number turns over at each step, and is seen in noise.
/// let sense = Likelihood::linear(&Normal::with(0.0, 1.0)?, Normal, &dmatrix![1.0])?;
/// let turn = Linear::new(&matrix![-0.95], &matrix![0.2])?;
/// let truth = StateSpace::new(NormalBelief::with(&vector![0.0], &matrix![2.0])?, turn, Linear::new(&matrix![1.0], &matrix![1.0])?)?;
/// let seen = truth.sample(3000, &mut seeded(0))?;
///
/// let filter = NeuralFilter::direct(&sense).fit(&seen)?.model;
/// assert!(filter.log_likelihood(&seen)? > truth.log_likelihood(&seen)? - 30.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NeuralFilter<C> {
    pub(super) cell: C,
    pub(super) hidden: Vec<usize>,
    pub(super) gradient: Gradient,
    pub(super) window: usize,
    /// Whether training follows the dissertation's schedule, with logistic units.
    pub(super) is_classic: bool,
}

impl<Obs: Generative, S: BeliefParameterization, I: Coupling<Obs, S>>
    NeuralFilter<BayesCell<Obs, S, I>>
{
    /// The default recurrent cell, which predicts a change in the belief's mean and in the log of its scale,
    /// or a category's logits. No belief can be improper, and the scaling is estimated from the data.
    pub fn direct(emission: &Likelihood<Obs, S, I>) -> Self {
        Self::of(BayesCell {
            emission: emission.clone(),
            coding: BeliefRepresentation::Direct(Direct::new(emission.latent(), None)),
        })
    }

    /// The EFMLP Bayes filter, which predicts from the mean parameters of the last posterior.
    pub fn efmlp(emission: &Likelihood<Obs, S, I>) -> Self {
        Self::of(BayesCell {
            emission: emission.clone(),
            coding: BeliefRepresentation::Means(Default::default()),
        })
    }
}

impl<S: BeliefParameterization> NeuralFilter<BayesCell<Replicated<Poisson>, S>> {
    /// The neural Bayes filter, which holds its beliefs in the firing rates of an [`Encoding`] of `code`.
    /// It trains on the schedule of Sokoloski's dissertation, with 200 logistic units by default.
    pub fn rates(code: &RectifiedCode<S>, encoding: &Encoding<S>) -> Result<Self> {
        encoding.require_code(code)?;
        let cell = BayesCell {
            emission: code.likelihood.clone(),
            coding: BeliefRepresentation::Rates(Rates::new(encoding, false)),
        };
        Ok(Self { hidden: vec![200], window: 1, is_classic: true, ..Self::of(cell) })
    }
}

impl NeuralFilter<TemporalRbm> {
    /// The recurrent temporal RBM, whose biases are affine in the last means of its hidden units.
    pub fn temporal_rbm(visible: usize, hidden: usize) -> Self {
        let cell = TemporalRbm { rbm: Conditional(Rbm::of(visible, hidden)), memory: None };
        Self { hidden: Vec::new(), gradient: Gradient::Contrastive, ..Self::of(cell) }
    }

    /// The RNN-RBM, whose biases are affine in a recurrent layer with this much `memory`.
    pub fn rnn_rbm(visible: usize, hidden: usize, memory: usize) -> Self {
        let mut filter = Self::temporal_rbm(visible, hidden);
        filter.cell.memory = Some(memory);
        filter
    }
}

impl<C> NeuralFilter<C> {
    /// Sets the sizes of the network's hidden layers.
    #[must_use]
    pub fn hidden(self, sizes: &[usize]) -> Self {
        Self { hidden: sizes.to_vec(), ..self }
    }

    /// The same settings with another `cell`.
    pub(super) fn with_cell<D>(&self, cell: D) -> NeuralFilter<D> {
        let Self { gradient, window, is_classic, .. } = *self;
        NeuralFilter { cell, hidden: self.hidden.clone(), gradient, window, is_classic }
    }
}

impl<C: RecurrentCell> NeuralFilter<C> {
    pub(super) fn of(cell: C) -> Self {
        let hidden = vec![cell.sizes().features.saturating_mul(3).clamp(32, 256)];
        Self { cell, hidden, gradient: Gradient::Exact, window: 16, is_classic: false }
    }

    /// Sets how the gradient is found. It is exact by default, but contrastive for an RBM.
    #[must_use]
    pub fn gradient(self, gradient: Gradient) -> Self {
        Self { gradient, ..self }
    }

    /// Sets the length of truncated backpropagation through time. With 1, each state is a constant.
    #[must_use]
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }
}

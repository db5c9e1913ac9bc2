//! Deep belief networks (Hinton, Osindero and Teh, 2006).

use nalgebra::DMatrix;
use rand::Rng;

use super::features::{compute_feature_matrix, compute_top_means};
use super::fitting::{read_training_rows, stack_greedily};
use super::stack::Stack;
use super::{DeepHarmonium, HelmholtzMachine, Rbm};
use crate::Result;
use crate::data::Observations;
use crate::error::require_count;
use crate::family::Natural;
use crate::geometry::Point;
use crate::gibbs::{Ais, Estimate, TrainOptions, Trained};
use crate::numeric::{Real, require_size};
use crate::optimize::Stop;

/// A stack of RBMs as one model. The top one draws its visible layer, and each of the others turns a
/// draw of its hidden layer into one of its visible layer.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "DBN")]
pub struct BeliefNetwork<T: Real = f64> {
    rbms: Vec<Point<Natural, Rbm, T>>,
}

impl DeepHarmonium {
    /// A belief network with these layers. Each RBM is trained in turn, on the last one's hidden units, and
    /// takes all of the steps that the options ask for.
    pub fn fit_greedily<D: Observations + ?Sized>(
        &self,
        data: &D,
        mut options: TrainOptions<'_>,
    ) -> Result<Trained<BeliefNetwork<D::Real>>> {
        crate::Error::require(
            options.method.model_options.checkpoints == 0,
            "the number of checkpoints",
            options.method.model_options.checkpoints,
            "0 here",
        )?;
        let stages =
            stack_greedily(self, &read_training_rows(self, data, &options)?, &mut options)?;
        Ok(Trained {
            model: BeliefNetwork::new(
                stages.iter().map(|stage| stage.model.cast()).collect::<Result<_>>()?,
            )?,
            rectifier: None,
            steps: stages.iter().map(|stage| stage.steps).sum(),
            stop: stages.last().map_or(Stop::Completed, |stage| stage.stop),
            checkpoints: Vec::new(),
        })
    }
}

impl<T: Real> BeliefNetwork<T> {
    /// The network of these RBMs, from the lowest up.
    pub fn new(rbms: Vec<Point<Natural, Rbm, T>>) -> Result<Self> {
        require_size("the number of RBMs", rbms.len())?;
        for (pair, k) in rbms.windows(2).zip(1..) {
            require_count(
                &format!("visible units in RBM {k}"),
                pair[0].latent_bias().len(),
                pair[1].observable_bias().len(),
            )?;
        }
        Ok(Self { rbms })
    }

    /// Its RBMs, from the lowest up.
    pub fn rbms(&self) -> &[Point<Natural, Rbm, T>] {
        &self.rbms
    }

    fn stacks(&self) -> Result<Vec<Stack<'_, T>>> {
        self.rbms.iter().map(|rbm| Stack::new(rbm.manifold(), rbm.coords())).collect()
    }

    /// The probabilities of the top units for each row of `data`, passed up from layer to layer.
    pub fn features(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<T>> {
        let stacks = self.stacks()?;
        compute_feature_matrix(&stacks[0], data, |rows| {
            stacks.iter().try_fold(rows, |rows, stack| compute_top_means(stack, &rows))
        })
    }

    /// `count` draws of the visible layer, one in each row, each after `sweeps` sweeps of the top RBM.
    pub fn sample(
        &self,
        count: usize,
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        self.untie()?.sample(count, sweeps, rng)
    }

    /// The log-density of the rows of `data`, in total, as [`HelmholtzMachine::estimate_log_likelihood`] finds it.
    pub fn estimate_log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<Estimate> {
        self.estimate_log_likelihood_with(data, &Ais::new())
    }

    /// [`estimate_log_likelihood`](Self::estimate_log_likelihood) with other settings.
    pub fn estimate_log_likelihood_with(
        &self,
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        self.untie()?.estimate_log_likelihood_with(data, ais)
    }

    /// The same model as a Helmholtz machine, whose recognition weights are a copy of the generative ones.
    pub fn untie(&self) -> Result<HelmholtzMachine<T>> {
        let unit_counts = Vec::from_iter(self.rbms.iter().map(|rbm| rbm.latent_bias().len()));
        let family = DeepHarmonium::of(self.rbms[0].observable_bias().len(), &unit_counts);
        let (mut generative, mut recognition) =
            (Vec::new(), self.rbms[0].observable_bias().to_vec());
        for rbm in &self.rbms {
            generative.extend(rbm.observable_bias().iter().chain(rbm.interaction().iter()));
            recognition.extend(rbm.interaction().iter().chain(rbm.latent_bias()));
        }
        generative.extend(self.rbms[self.rbms.len() - 1].latent_bias());
        let create_point = |coordinates: Vec<T>| Point::new(family.clone(), coordinates);
        HelmholtzMachine::new(create_point(generative)?, create_point(recognition)?, true)
    }

    /// Trains all the layers together by wake-sleep, from this network.
    #[doc(alias = "up-down")]
    pub fn fine_tune(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Trained<HelmholtzMachine<T>>> {
        self.fine_tune_with(data, TrainOptions::new())
    }

    /// [`fine_tune`](Self::fine_tune) with other settings.
    pub fn fine_tune_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<HelmholtzMachine<T>>> {
        self.untie()?.refit_with(data, options)
    }
}

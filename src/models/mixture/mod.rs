//! Mixtures: the rectified harmoniums whose latent variable is categorical.

mod annealing;
mod assignment;
mod birth;
mod classes;
mod classification;
mod components;
mod coupled;
mod estimation;
mod family;
mod features;
mod forwarding;
mod held;
mod kernel;
mod kmeans;
mod local;
mod moments;
mod moves;
mod natural;
mod noise;
mod point;
mod prior;
mod random_starts;
mod regrowth;
mod relabelling;
mod sampling;
mod search;
mod sparse_features;
mod starts;
#[cfg(feature = "serde")]
mod stored;
mod tails;
mod variational;

use nalgebra::{Dim, Dyn};

pub(crate) use annealing::{FoldedEm, SPARSE_SMOOTHING};
pub use classes::select_classes;
pub(crate) use components::DynMixture;
use estimation::estimate_each;
pub(crate) use features::FeatureMatrix;
pub use held::{EqualWeights, HeldMixture, MixturePart};
pub(crate) use kmeans::Partitioner;
pub(crate) use local::{IndependentRows, RowDependence, StepObserver, iterate_em};
pub(crate) use moves::{MoveRequest, Relocation};
pub use noise::{NoisePosteriors, NoiseRegion, NoisyMixture, WithNoise};
pub use prior::MixturePrior;
pub use variational::{MixturePosterior, VariationalFit};
pub(crate) use variational::{StateModel, fit_variational};

use crate::distributions::Categorical;
use crate::family::{Legendre, Parametrized};
use crate::harmonium::Rectified;
use crate::numeric::IntoDim;

/// A mixture of `K` distributions from the family `F`.
///
/// The standard coordinates are those of each component and then the log-weights. In natural
/// coordinates the observable bias is the last component, and column `k` of the interaction is
/// component `k` less that one.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(5000, &mut seeded(1))?;
///
/// let fit = Mixture::of(Poisson, 2).fit(&counts)?;
/// assert!(fit.report.converged());
/// assert_relative_eq!(fit.model.weights()[0], 0.3, epsilon = 0.03);
/// assert_relative_eq!(fit.model.components()[1].rate(), 15.0, epsilon = 0.3);
/// assert_eq!(fit.model.classify(&[1, 20])?, [0, 1]);
/// # Ok::<(), goal::Error>(())
/// ```
pub type Mixture<F, K = Dyn> = Rectified<F, Categorical<K>>;

impl<F: Legendre, K: Dim> Mixture<F, K> {
    /// The family of mixtures of `components` distributions from `family`.
    pub fn of(family: F, components: impl IntoDim<Dim = K>) -> Self {
        Self::coupled(family, Categorical::new(components))
    }

    /// The number of components.
    pub(crate) fn k(&self) -> usize {
        self.latent().categories()
    }
}

impl<F: Parametrized, K: Dim> Mixture<F, K> {
    /// Splits the standard coordinates `p` into those of each component, and the log-weights.
    pub(crate) fn split<'a, X>(&self, p: &'a [X]) -> (std::slice::ChunksExact<'a, X>, &'a [X]) {
        let coordinate_count = self.observable().standard_count();
        let (components, log_weights) = p.split_at(coordinate_count * self.k());
        (components.chunks_exact(coordinate_count), &log_weights[..self.k()])
    }

    pub(crate) fn split_mut<'a>(
        &self,
        p: &'a mut [f64],
    ) -> (std::slice::ChunksExactMut<'a, f64>, &'a mut [f64]) {
        let coordinate_count = self.observable().standard_count();
        let (components, log_weights) = p.split_at_mut(coordinate_count * self.k());
        (components.chunks_exact_mut(coordinate_count), log_weights)
    }
}

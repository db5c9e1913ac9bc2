//! Mixtures whose components share some of their parameters.

mod family;
mod point;
mod prior;
mod search;
#[cfg(feature = "serde")]
mod stored;
mod tying;

use nalgebra::{Dim, Dyn};

pub use tying::Tying;

use crate::distributions::Isotropic;
use crate::factor::FactorModel;
use crate::mixture::Mixture;
use crate::numeric::IntoDim;

/// A mixture whose components share the parameters that [`Tying`] specifies: the covariance of normals, or the
/// loadings and noise of factor models.
///
/// The standard coordinates are those of a [`Mixture`], with the shared ones repeated. In natural
/// coordinates the interaction has rows only for the statistics that vary.
///
/// ```
/// use goal::prelude::*;
///
/// let fit = TiedMixture::of(Normal, 2).fit(&[-1.0, 0.0, 1.0, 19.0, 21.0])?;
/// let parts = fit.model.components();
/// assert_relative_eq!(parts[0].variance(), 0.8, epsilon = 1e-9);
/// assert_eq!(parts[0].variance(), parts[1].variance());
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TiedMixture<F, K = Dyn>(pub(crate) Mixture<F, K>);

/// The hierarchical mixture of Gaussians: a factor model whose factors are a mixture of normals.
/// It clusters the rows and reduces their dimension in one exact model.
///
/// ```
/// use goal::prelude::*;
///
/// let near = |centre| MultivariateNormal::with_variance(&DVector::from_element(6, centre), 1.0);
/// let data = Mixture::with([0.5, 0.5], &[near(0.0)?, near(5.0)?])?.sample(300, &mut seeded(0))?;
///
/// let fit = HierarchicalMixture::of(ProbabilisticPca::of(6, 2), 2).fit(&data)?;
/// assert_eq!(fit.model.classify(&[[0.0; 6], [5.0; 6]])?, [0, 1]);
/// assert_eq!(fit.model.scores(&data)?.mean.shape(), (300, 2));
/// # Ok::<(), goal::Error>(())
/// ```
#[doc(alias = "HMoG")]
pub type HierarchicalMixture<S = Isotropic, D = Dyn, Q = Dyn, K = Dyn> =
    TiedMixture<FactorModel<S, D, Q>, K>;

impl<F: Tying, K: Dim> TiedMixture<F, K> {
    /// The family of tied mixtures of `components` distributions from `family`.
    pub fn of(family: F, components: impl IntoDim<Dim = K>) -> Self {
        Self(Mixture::of(family, components))
    }

    fn family(&self) -> &F {
        self.0.observable()
    }

    /// The index of each natural or mean coordinate among those of the untied mixture.
    fn indices(&self) -> impl Iterator<Item = usize> {
        let (dim, k, varying) = (self.family().dim(), self.0.k(), self.family().varying());
        let interaction = (1..k).flat_map(move |c| varying.clone().map(move |i| c * dim + i));
        (0..dim).chain(interaction).chain(k * dim..k * dim + k - 1)
    }
}

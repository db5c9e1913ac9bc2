//! Mixtures in which some parameters stay fixed during a fit.

mod holds;
mod maximization;
mod model;
mod parameters;
mod search;
#[cfg(feature = "serde")]
mod stored;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use nalgebra::Dim;

use self::holds::{HeldPart, Holds};
use super::Mixture;
use crate::Result;
use crate::family::{Estimable, Standard};
use crate::geometry::Point;
use crate::numeric::Real;

/// What [`holding`](Point::holding) can fix during a fit of a mixture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MixturePart<'a> {
    /// The weights of all the components.
    Weights,
    /// The distribution of one component. Its weight stays free.
    Component(usize),
    /// Parameters by their name in the table of standard errors: of every component, such as `"variance"` or
    /// `"mean[0]"`, or of one, such as `"component[1].mean"` or `"component[0].weight"`.
    Parameter(&'a str),
}

/// A mixture whose `refit`, `em_step` and `bootstrap` keep some parameters fixed. Those are not counted in its
/// criteria, and are not in its table of standard errors.
///
/// It dereferences to the mixture, for `weights`, `components`, `classify` and the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldMixture<F: Estimable> {
    /// The held values are among its coordinates.
    mixture: Point<Standard, Mixture<F>>,
    holds: Arc<Holds>,
}

/// The class of mixtures with equal weights, from [`Mixture::with_equal_weights`].
#[derive(Clone, Debug, PartialEq)]
pub struct EqualWeights<F>(Mixture<F>);

impl<F: Estimable, K: Dim> Mixture<F, K> {
    /// The mixtures of this family and size whose weights are all equal, to be fitted from scratch.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let fit = Mixture::of(Poisson, 2).with_equal_weights().fit(&[1, 2, 3, 40])?;
    /// assert_eq!((fit.model.weights(), fit.parameters()), (vec![0.5, 0.5], 2));
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "equalPro")]
    pub fn with_equal_weights(&self) -> EqualWeights<F> {
        EqualWeights(self.to_dynamic())
    }

    /// The same family, with a size that is not in its type.
    pub(super) fn to_dynamic(&self) -> Mixture<F> {
        Mixture::of(self.observable().clone(), self.k())
    }
}

impl<F: Estimable, K: Dim, T: Real> Point<Standard, Mixture<F, K>, T> {
    /// This mixture, with `parts` fixed at their present values in any `refit`.
    ///
    /// It fails if a part does not exist, or cannot be held without fixing other parameters, as the
    /// variances of a full covariance cannot. A `refit` that cannot keep a held value fails too.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let truth = Mixture::with([0.8, 0.2], &[Normal::with(0.0, 1.0)?, Normal::with(3.0, 2.0)?])?;
    /// let scores = truth.sample(5000, &mut seeded(0))?;
    ///
    /// let start = Mixture::with([0.5, 0.5], &[Normal::with(0.0, 1.0)?, Normal::with(1.0, 1.0)?])?;
    /// let fit = start.holding(&[MixturePart::Component(0)])?.refit(&scores)?;
    /// assert_eq!((fit.model.components()[0].variance(), fit.parameters()), (1.0, 3));
    /// assert_relative_eq!(fit.model.weights()[0], 0.8, epsilon = 0.05);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "fixed")]
    pub fn holding(&self, parts: &[MixturePart<'_>]) -> Result<HeldMixture<F>> {
        let mixture = self.read(|p| Point::rounded(self.manifold().to_dynamic(), p))?;
        HeldMixture::new(mixture, parts.iter().map(HeldPart::from).collect())
    }
}

impl<F: Estimable> HeldMixture<F> {
    fn new(mixture: Point<Standard, Mixture<F>>, parts: Vec<HeldPart>) -> Result<Self> {
        let family = mixture.manifold();
        let holds = Arc::new(Holds::new(family.observable(), mixture.coords(), family.k(), parts)?);
        Ok(Self { mixture, holds })
    }

    /// The template of a fit from scratch, in which only the weights may be held.
    pub(super) fn create_template(family: &Mixture<F>, has_equal_weights: bool) -> Result<Self> {
        let mut p = vec![0.0; Point::<Standard, _>::count_validated_coordinates(family)?];
        family.split_mut(&mut p).1.fill(-(family.k() as f64).ln());
        let parts = Vec::from_iter(has_equal_weights.then_some(HeldPart::Weights));
        Self::new(Point::new_unchecked(family.clone(), p[..].into()), parts)
    }

    /// The coordinates of the distribution `smaller` in the class of this template. With equal weights, they exist
    /// only if this size is a multiple of that of `smaller`.
    pub(super) fn embed_smaller(&self, smaller: &Self) -> Option<Vec<f64>> {
        let (family, smaller_family) = (self.manifold(), smaller.manifold());
        if self.holds.parts.is_empty() {
            return family.embed_smaller(smaller_family, smaller.coords());
        }
        if !family.k().is_multiple_of(smaller_family.k()) {
            return None;
        }
        let components = &smaller.coords()[..smaller.holds.get_weight_offset()];
        let mut p = components.repeat(family.k() / smaller_family.k());
        p.extend(family.split(self.coords()).1);
        family.embed_smaller(&Mixture::of(smaller_family.observable().clone(), family.k()), &p)
    }

    /// The same mixture, which holds `parts` as well.
    pub fn holding(&self, parts: &[MixturePart<'_>]) -> Result<Self> {
        let parts = self.holds.parts.iter().cloned().chain(parts.iter().map(HeldPart::from));
        Self::new(self.mixture.clone(), parts.collect())
    }

    /// The same distribution as an ordinary mixture, whose `refit` holds nothing.
    pub fn mixture(&self) -> &Point<Standard, Mixture<F>> {
        &self.mixture
    }
}

impl<F: Estimable> Deref for HeldMixture<F> {
    type Target = Point<Standard, Mixture<F>>;

    fn deref(&self) -> &Self::Target {
        &self.mixture
    }
}

impl<F: Estimable> fmt::Display for HeldMixture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.mixture, f)
    }
}

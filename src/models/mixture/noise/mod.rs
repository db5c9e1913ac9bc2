//! Mixtures with a uniform noise component, which takes the outliers.

mod model;
mod neighbours;
mod passes;
mod point;
mod region;
mod search;
#[cfg(feature = "serde")]
mod stored;

use nalgebra::Dim;

pub use point::NoisePosteriors;
pub use region::NoiseRegion;

use super::{HeldMixture, Mixture};
use crate::data::Support;
use crate::family::{Estimable, observed_width};
use crate::numeric::special::log_probabilities;
use crate::{Error, ErrorKind, Result};

/// The least logit of the noise weight, which is then about 1e-13. At zero, an outlier among new rows could not
/// be classified as noise.
const MIN_NOISE_LOGIT: f64 = -30.0;

/// A mixture and a noise component, whose density is the reciprocal of the volume of a [`NoiseRegion`].
///
/// That density applies to every row, also outside the region, so a far outlier has a finite log-density and is
/// classified as noise. So is a row outside the support of the components, or on its boundary. Samples of the
/// noise are uniform in the region.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.5, 0.5], &[Normal::with(0.0, 1.0)?, Normal::with(8.0, 1.0)?])?;
/// let noisy = truth.with_noise(0.2, NoiseRegion::with_bounds([-40.0], [40.0])?)?;
/// let data = noisy.sample(2000, &mut seeded(0))?;
///
/// let fit = Mixture::of(Normal, 2).with_noise().fit(&data)?;
/// assert_relative_eq!(fit.model.noise_weight(), 0.2, epsilon = 0.04);
/// assert_eq!(fit.model.classify(&[0.5, 7.0, 1e9])?, [Some(0), Some(1), None]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct NoisyMixture<F: Estimable> {
    /// The distribution of the rows that are not noise.
    clusters: HeldMixture<F>,
    noise_logit: f64,
    region: NoiseRegion,
}

/// The class of [`NoisyMixture`]s of one family and size, from [`Mixture::with_noise`].
#[derive(Clone, Debug, PartialEq)]
pub struct WithNoise<F> {
    family: Mixture<F>,
    /// `None` if the data of each fit determine it.
    region: Option<NoiseRegion>,
    has_equal_weights: bool,
}

impl<F: Estimable, K: Dim> Mixture<F, K> {
    /// The mixtures of this family and size with a uniform noise component. A fit returns a [`NoisyMixture`], whose
    /// region is by default the box [`enclosing`](NoiseRegion::enclosing) the data. The family must be continuous.
    #[doc(alias = "outliers", alias = "background")]
    pub fn with_noise(&self) -> WithNoise<F> {
        WithNoise { family: self.to_dynamic(), region: None, has_equal_weights: false }
    }
}

impl<F> WithNoise<F> {
    /// The same class, with the noise in this `region`. A fit to chunks or to a stream needs one.
    #[must_use]
    pub fn in_region(self, region: NoiseRegion) -> Self {
        Self { region: Some(region), ..self }
    }

    /// The same class, in which the components have equal weights. That of the noise is still fitted.
    #[must_use]
    pub fn with_equal_weights(self) -> Self {
        Self { has_equal_weights: true, ..self }
    }
}

/// The support of each observed column of `family`, which must have a density with respect to volume.
fn list_continuous_supports(family: &impl Estimable) -> Result<Vec<Support>> {
    let get_support = |column: usize| match family.support(family.observed_column(column)) {
        support if support.is_discrete() || support.has_row_constraint() => {
            let reason = "uniform noise needs continuous columns, with no joint constraint such as a fixed sum";
            let error = Error::new(ErrorKind::Unsupported, reason).at_column(column);
            Err(match family.column_schema() {
                Some(schema) => schema.add_column_name(error),
                None => error,
            })
        }
        support => Ok(support),
    };
    (0..observed_width(family)).map(get_support).collect()
}

/// The mixture's coordinates within `p`, with its weights scaled to sum to 1 minus that of the noise.
fn scale_weights(p: &[f64], component_count: usize) -> Vec<f64> {
    let (inner, noise_logit) = passes::split_logit(p);
    let mut scaled = inner.to_vec();
    let log_total = log_probabilities(noise_logit)[0];
    scaled[inner.len() - component_count..]
        .iter_mut()
        .for_each(|log_weight| *log_weight += log_total);
    scaled
}

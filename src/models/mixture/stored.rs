//! Saving the prior of a mixture.

use super::MixturePrior;
use crate::error::require_finite;
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([P] MixturePrior<P>);

storable! {
    [P: Storable] MixturePrior<P> = kind!("MixturePrior", P);
    |prior| { components = prior.components, concentration = prior.concentration }
    require_finite("the concentration", concentration).map(|()| Self { components, concentration })
}

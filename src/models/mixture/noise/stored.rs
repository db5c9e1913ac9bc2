//! Saving a mixture with noise.

use super::{NoiseRegion, NoisyMixture};
use crate::family::Estimable;
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([] NoiseRegion, [F: Estimable] NoisyMixture<F>);

storable! {
    [] NoiseRegion = "NoiseRegion";
    |region| { centre = region.centre, widths = region.widths, axes = region.axes }
    Self { centre, widths, axes }.validate()
}

storable! {
    [F: Estimable + Storable] NoisyMixture<F> = kind!("NoisyMixture", F);
    |model| { clusters = model.clusters, noise_logit = model.noise_logit, region = model.region }
    Self::new(clusters, noise_logit, region)
}

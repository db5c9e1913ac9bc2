//! Saving tied mixtures.

use nalgebra::Dim;

use super::{TiedMixture, Tying};
use crate::Result;
use crate::geometry::Manifold;
use crate::mixture::Mixture;
use crate::saving::{SerializedValue, Source, Storable, kind};

impl<F: Tying + Storable, K: Dim> Storable for TiedMixture<F, K> {
    fn kind() -> String {
        kind!("TiedMixture", F)
    }

    fn store(&self) -> SerializedValue {
        self.0.store()
    }

    fn restore(source: &Source<'_>) -> Result<Self> {
        let untied = Mixture::<F, K>::restore(source)?;
        // Natural and mean coordinates are checked as those of the untied mixture, which has more.
        source.claim("untied parameters", untied.dim()).map(|()| Self(untied))
    }
}

//! Saving canonical correlation models.

use nalgebra::DMatrix;

use super::CanonicalModel;
use crate::saving::saved;
use crate::storable;

impl CanonicalModel {
    /// The lower triangular root of each block's noise covariance.
    fn list_noise_roots(&self) -> Vec<DMatrix<f64>> {
        let root = self.class.unpack(&self.p).1;
        self.class.list_blocks().map(|block| root.view_range(block.clone(), block).into()).collect()
    }
}

saved!([] CanonicalModel);

storable! {
    [] CanonicalModel = "CanonicalModel";
    |model| {
        mean: Vec<f64> = model.mean().as_slice().to_vec(),
        loadings: DMatrix<f64> = model.loadings(),
        noise_factors: Vec<DMatrix<f64>> = model.list_noise_roots(),
    }
    Self::from_roots(&mean, &loadings, &noise_factors)
}

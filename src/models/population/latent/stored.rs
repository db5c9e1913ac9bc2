//! Saving latent codes.

use nalgebra::DMatrix;

use super::{LatentCode, LatentSpace};
use crate::population::PopulationCode;
use crate::saving::{checked, saved};
use crate::storable;

saved!([] LatentSpace, [] LatentCode);

// A line has no harmonics.
storable! {
    [] LatentSpace = "LatentSpace";
    |space| { axis_count: usize = space.axis_count, harmonic_count: Option<usize> = space.harmonic_count }
    checked(Self { axis_count, harmonic_count })
}

storable! {
    [] LatentCode = "LatentCode";
    |model| {
        code: PopulationCode<LatentSpace> = model.code,
        rectification: DMatrix<f64> = model.rectification,
        concentrations: Vec<f64> = model.concentrations,
    }
    {
        let model = Self::new(code, rectification.nrows())?.with_rectification(&rectification)?;
        if concentrations.is_empty() { Ok(model) } else { model.with_concentrations(concentrations) }
    }
}

//! Saving the emission of a generalized linear model.

use nalgebra::{DMatrix, DVector};

use super::GlmEmission;
use crate::error::{require_all_finite, require_count};
use crate::regression::GlmFamily;
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([F] GlmEmission<F>);

storable! {
    [F: GlmFamily + Storable] GlmEmission<F> = kind!("GlmEmission", F);
    |emission| {
        family: F = emission.family(),
        matrix: DMatrix<f64> = emission.matrix(),
        offset: Option<DVector<f64>> = emission.offset(),
        control: Option<DMatrix<f64>> = emission.control(),
        shape_coordinates: Vec<f64> = emission.list_shape_coordinates(),
    }
    {
        let emission = offset.iter().try_fold(Self::new(family, &matrix)?, Self::with_offset)?;
        let emission = control.iter().try_fold(emission, Self::with_control)?;
        require_count("shapes", emission.list_shape_coordinates().len(), shape_coordinates.len())?;
        let emission = emission.with_shape_coordinates(&shape_coordinates);
        require_all_finite("shapes", &Vec::from_iter(emission.shapes().into_iter().map(f64::ln))).map(|()| emission)
    }
}

//! Saving the family of a texture.

use nalgebra::DMatrix;

use super::{Filter, Texture};
use crate::family::Natural;
use crate::saving::LoadPoint;
use crate::{Error, Result, storable};

struct SavedFilter {
    name: String,
    kernel: DMatrix<f64>,
    thresholds: Vec<f64>,
}

storable!(SavedFilter { name, kernel, thresholds });

storable! {
    [] Texture = "Texture";
    |family| {
        shape = family.shape,
        levels = family.level_count,
        filters: Vec<SavedFilter> = Vec::from_iter(family.filters().map(store_filter)),
    }
    Self::new(shape, levels, filters.into_iter().map(restore_filter).collect::<Result<Vec<_>>>()?)
}

impl LoadPoint for Texture {
    type Chart = Natural;
}

fn store_filter((filter, thresholds): (&Filter, &[i32])) -> SavedFilter {
    let thresholds = thresholds.iter().map(|&threshold| threshold.into()).collect();
    SavedFilter {
        name: filter.name().to_owned(),
        kernel: filter.kernel().map(f64::from),
        thresholds,
    }
}

fn restore_filter(
    SavedFilter { name, kernel, thresholds }: SavedFilter,
) -> Result<(Filter, Vec<i32>)> {
    for &x in kernel.iter().chain(&thresholds) {
        Error::require(f64::from(x as i32) == x, "a weight or a threshold", x, "a 32-bit integer")?;
    }
    Ok((
        Filter::new(name, kernel.map(|x| x as i32))?,
        thresholds.iter().map(|&x| x as i32).collect(),
    ))
}

//! The comparison of a latent angle with a measured one.

use std::f64::consts::TAU;

use crate::Result;
use crate::error::{require_all_finite, require_count};
use crate::numeric::require_size;

/// The rotation and reflection that best match some angles to others, from [`align_angles`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Alignment {
    /// Whether an angle is negated before the rotation.
    pub is_reflected: bool,
    /// The rotation, in radians.
    pub rotation: f64,
    /// The mean cosine of the errors that remain.
    pub mean_cosine: f64,
}

impl Alignment {
    /// The reflected and rotated `angle`, from 0 to 2π.
    pub fn transform_angle(&self, angle: f64) -> f64 {
        (self.rotation + if self.is_reflected { -angle } else { angle }).rem_euclid(TAU)
    }
}

/// The alignment of `angles` that maximizes the mean cosine of their differences from `references`. Both are in radians.
pub fn align_angles(angles: &[f64], references: &[f64]) -> Result<Alignment> {
    require_size("the number of angles", angles.len())?;
    require_count("references, one for each angle", angles.len(), references.len())?;
    require_all_finite("angles", angles)?;
    require_all_finite("references", references)?;
    let [direct, reflected] = [false, true].map(|is_reflected| {
        let sign = if is_reflected { -1.0 } else { 1.0 };
        let differences = angles.iter().zip(references).map(|(a, b)| b % TAU - sign * (a % TAU));
        let (sin, cos) =
            differences.fold((0.0, 0.0), |(sin, cos), x| (sin + x.sin(), cos + x.cos()));
        Alignment {
            is_reflected,
            rotation: f64::atan2(sin, cos),
            mean_cosine: f64::hypot(sin, cos) / angles.len() as f64,
        }
    });
    Ok(if reflected.mean_cosine > direct.mean_cosine { reflected } else { direct })
}

//! Curved manifolds of vectors and matrices, in the [`Cartesian`](crate::geometry::Cartesian) chart.
//!
//! ```
//! use goal::prelude::*;
//!
//! let sphere = Sphere::new(3);
//! let pole = sphere.point(&vector![0.0, 0.0, 1.0])?;
//! let other = sphere.project(&vector![1.0, 0.0, 1.0])?;
//! assert_relative_eq!(pole.distance(&other)?, std::f64::consts::FRAC_PI_4);
//! assert_relative_eq!(pole.exp(&pole.log(&other)?)?, other, epsilon = 1e-15);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! # Mix-ups that do not compile
//!
//! A tangent of another manifold, although its matrix has the same shape:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let mut rng = seeded(0);
//! let tangent = Stiefel::new(4, 2).random_point(&mut rng)?.random_tangent(&mut rng)?;
//! Grassmann::new(4, 2).random_point(&mut rng)?.exp(&tangent)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! A tangent under another metric:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let mut rng = seeded(0);
//! let tangent = PositiveDefinite::new(2).random_point(&mut rng)?.random_tangent(&mut rng)?;
//! PositiveDefinite::new(2).bures_wasserstein().random_point(&mut rng)?.exp(&tangent)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! A tangent of another static size:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let mut rng = seeded(0);
//! let tangent = Sphere::new(Const::<2>).random_point(&mut rng)?.random_tangent(&mut rng)?;
//! Sphere::new(Const::<3>).random_point(&mut rng)?.exp(&tangent)?;
//! # Ok::<(), goal::Error>(())
//! ```

mod bures_wasserstein;
mod dense;
mod factors;
mod fixed_rank;
mod fixed_rank_geodesics;
mod grassmann;
mod hyperbolic;
mod mean;
mod orthonormal;
mod positive_definite;
mod rotations;
mod shooting;
mod sphere;
mod stiefel;
mod truncated_svd;

pub use bures_wasserstein::BuresWasserstein;
pub use fixed_rank::FixedRank;
pub use grassmann::Grassmann;
pub use hyperbolic::Hyperbolic;
pub use mean::{frechet_mean, weighted_frechet_mean};
pub use positive_definite::{AffineInvariant, PositiveDefinite};
pub use rotations::Rotations;
pub use sphere::Sphere;
pub use stiefel::Stiefel;

/// The largest relative violation of a constraint that `check` accepts. It allows for arithmetic in `f32`.
const CONSTRAINT_TOLERANCE: f64 = 1e-5;

/// A point within this angle of the cut locus is on it, to working precision.
const CUT_LOCUS_TOLERANCE: f64 = 1e-13;

/// What is known about a logarithm besides its components, which are valid only if it is unique.
struct Logarithm {
    distance: f64,
    is_unique: bool,
}

impl Logarithm {
    /// Fails on the cut locus. `cause` says how the points are then related.
    fn require_unique(self, cause: &str) -> crate::Result<()> {
        match self.is_unique {
            true => Ok(()),
            false => Err(crate::Error::boundary(format!(
                "the logarithm is not unique on the cut locus: {cause}"
            ))),
        }
    }
}

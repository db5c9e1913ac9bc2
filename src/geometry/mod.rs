//! Manifolds, charts, points and the vectors attached to them.
//!
//! A manifold is a value that knows its size. A chart is a type with no value. Traits sit on the
//! manifold and work on slices of coordinates; the methods of [`Point`] check sizes and domains
//! once and then call them.
//!
//! ```
//! use goal::prelude::*;
//!
//! let p = Euclidean::new(Const::<2>).cartesian([0.0, 2.0])?;
//! assert_relative_eq!(p.to::<Polar>()?.coords()[1], std::f64::consts::FRAC_PI_2);
//!
//! let df = p.differential(|x| x[0].sin() + x[1].powi(2))?;
//! assert_eq!(df.coords(), [1.0, 4.0]);
//! assert_eq!(df.pair(&p.sharp(&df)?)?, 17.0);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! # Mix-ups that do not compile
//!
//! Each example below changes one line of this one.
//!
//! ```
//! # use goal::prelude::*;
//! let plane = Euclidean::new(Const::<2>);
//! let (mut p, q) = (plane.cartesian([1.0, 2.0])?, plane.cartesian([3.0, 4.0])?);
//! let df = p.differential(|x| x[0] * x[1])?;
//! p.displacement(&q)?;
//! p.retract(&p.sharp(&df)?, -0.1)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Two charts:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let p = Euclidean::new(Const::<2>).cartesian([1.0, 2.0])?;
//! p.displacement(&p.to::<Polar>()?)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Two manifolds:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! Poisson.natural([1.0])?.displacement(&Bernoulli.natural([1.0])?)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Two static sizes:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let p = Euclidean::new(Const::<2>).cartesian([1.0, 2.0])?;
//! p.displacement(&Euclidean::new(Const::<3>).cartesian([3.0, 4.0, 5.0])?)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! A cotangent where a tangent belongs:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! # let mut p = Euclidean::new(Const::<2>).cartesian([1.0, 2.0])?;
//! # let df = p.differential(|x| x[0] * x[1])?;
//! p.retract(&df, -0.1)?;
//! # Ok::<(), goal::Error>(())
//! ```

mod differential;
mod euclidean;
mod geodesic;
mod manifold;
mod map;
mod matrix;
mod point;
mod product;
mod product_geometry;
mod random;
mod vector;

pub(crate) use differential::{compute_dense_metric, shorten_step};
pub use euclidean::{Cartesian, Euclidean, Polar};
pub use geodesic::Geodesic;
pub(crate) use manifold::require_same;
pub use manifold::{Charted, DualChart, Manifold, Riemannian, Smooth, Transition};
pub use map::{Affine, AffineMap, LinearMap, Map, Tensor};
pub use matrix::MatrixManifold;
pub(crate) use matrix::{read_matrix, require_finite_elements};
pub use point::Point;
pub use product::{Componentwise, Pair, Replicated};
pub use random::RandomPoint;
pub(crate) use random::fill_standard_normal;
pub(crate) use vector::is_non_finite_component;
pub use vector::{Contravariant, Cotangent, Covariant, Evaluation, Tangent, Vector};

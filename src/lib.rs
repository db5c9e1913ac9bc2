#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![deny(missing_docs)]
// Some shared helpers serve only the optional models. `network` enables all of those.
#![cfg_attr(not(feature = "network"), allow(dead_code, unused_imports))]

pub mod autodiff;
pub mod bayes;
pub mod data;
pub mod distributions;
mod error;
mod estimation;
pub mod family;
pub mod geometry;
pub mod harmonium;
mod inference;
mod linalg;
pub mod manifolds;
mod models;
pub mod numeric;
pub mod optimize;
pub mod prelude;
#[cfg(feature = "serde")]
pub mod saving;
mod simd;

pub use estimation::methods::{Fittable, FittedModel};
pub use estimation::{fitting, selection, shards, uncertainty};
pub use inference::{control, filtering, variational};
#[cfg(feature = "network")]
pub use models::network;
#[cfg(feature = "population")]
pub use models::population;
pub use models::{
    dynamics, emission, factor, hmm, linear, mixture, multistate, regression, structural, tied,
};
#[cfg(feature = "sampled")]
pub use {inference::gibbs, models::boltzmann, models::layered, models::texture};

#[cfg(doctest)]
#[doc = include_str!("../docs/ideas.md")]
#[doc = include_str!("../docs/families.md")]
#[doc = include_str!("../docs/models.md")]
#[cfg_attr(all(feature = "csv", feature = "population", feature = "serde"), doc = include_str!("../docs/recipes.md"))]
#[cfg_attr(feature = "csv", doc = include_str!("../docs/tables.md"))]
#[doc = include_str!("../docs/mixtures.md")]
#[doc = include_str!("../docs/findings.md")]
#[doc = include_str!("../docs/factors.md")]
#[doc = include_str!("../docs/large.md")]
#[doc = include_str!("../docs/optimizing.md")]
#[doc = include_str!("../docs/extending.md")]
#[cfg_attr(feature = "csv", doc = include_str!("../docs/regression.md"))]
#[doc = include_str!("../docs/series.md")]
#[cfg_attr(feature = "csv", doc = include_str!("../docs/continuous.md"))]
#[cfg_attr(feature = "csv", doc = include_str!("../docs/forecasting.md"))]
#[cfg_attr(feature = "csv", doc = include_str!("../docs/counts.md"))]
#[doc = include_str!("../docs/control.md")]
#[doc = include_str!("../docs/manifolds.md")]
#[doc = include_str!("../docs/differentiation.md")]
#[doc = include_str!("../docs/variational.md")]
#[cfg_attr(feature = "sampled", doc = include_str!("../docs/boltzmann.md"))]
#[cfg_attr(all(feature = "sampled", feature = "serde"), doc = include_str!("../docs/graphs.md"))]
#[cfg_attr(feature = "sampled", doc = include_str!("../docs/images.md"))]
#[cfg_attr(feature = "population", doc = include_str!("../docs/populations.md"))]
#[cfg_attr(feature = "network", doc = include_str!("../docs/networks.md"))]
#[cfg_attr(feature = "serde", doc = include_str!("../docs/saving.md"))]
struct Guides;

pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "mpi")]
pub use mpi;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use simd::instruction_set;
pub use {approx, nalgebra, rand};

//! Harmoniums: joint families of an observable `x` and a latent `z`.
//!
//! `log p(x, z) = θ_x·s(x) + s(x)·Θ·s(z) + θ_z·s(z) - ψ + log h(x) + log h(z)`
//!
//! Both conditionals are then in the two families, with parameters affine in the other side's
//! statistic. A harmonium is *rectified* if its prior `p(z)` is in the latent family too, which
//! makes its density, sampling and learning exact.
//!
//! ```
//! use goal::prelude::*;
//!
//! let rbm = Harmonium::new(Replicated::new(Bernoulli, 3), Replicated::new(Bernoulli, 2));
//! let p = rbm.with_biases(&[0.0; 3], &dmatrix![1.0, 0.0; 2.0, 0.0; 0.0, -1.0], &[0.5, 0.5])?;
//! assert_eq!(p.posterior([true, true, false])?.coords(), [3.5, 0.5]);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! What a harmonium cannot compute exactly does not compile:
//!
//! ```compile_fail,E0277
//! # use goal::prelude::*;
//! let rbm = Harmonium::new(Replicated::new(Bernoulli, 3), Replicated::new(Bernoulli, 2));
//! rbm.natural([0.0; 11])?.log_partition()?;
//! # Ok::<(), goal::Error>(())
//! ```

mod conditionals;
mod deep;
mod erased;
mod graph;
mod joint;
mod likelihood;
mod linear_gaussian;
mod rectified;
#[cfg(feature = "serde")]
mod stored;

pub use deep::Ancestral;
pub(crate) use erased::ErasedFamily;
pub use erased::{AnyFamily, LayerFamily};
#[cfg(feature = "sampled")]
pub(crate) use graph::term::indices as list_tensor_indices;
pub use graph::{GraphHarmonium, Variable, VariableId};
pub use joint::{Coupling, FirstOrder, Full, Harmonium};
#[cfg(feature = "sampled")]
pub(crate) use likelihood::Causes;
pub use likelihood::Likelihood;
pub(crate) use likelihood::evidence;
pub use rectified::{Exact, Rectification, Rectified, Rectifies};

//! Boltzmann machines: units on a graph, with a bias for each and a coupling for each edge.
//!
//! `p(x) ∝ exp(-E(x))`, where `E(x) = -Σᵢ bᵢ xᵢ - Σ_{i<j} wᵢⱼ xᵢ xⱼ`.
//!
//! ```
//! use goal::prelude::*;
//!
//! let chain = Boltzmann::spins(Graph::lattice(1, 1000)?).uniform(0.0, 0.5)?;
//! let log_partition = 2_f64.ln() + 999.0 * (2.0 * 0.5_f64.cosh()).ln();
//! assert_relative_eq!(chain.exact()?.log_partition()?, log_partition, max_relative = 1e-12);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Until [`exact`](Boltzmann::exact) has found that it can be summed, a machine has no normalizer:
//!
//! ```compile_fail,E0277
//! # use goal::prelude::*;
//! Boltzmann::spins(Graph::torus(64, 64)?).uniform(0.0, 0.5)?.log_partition()?;
//! # Ok::<(), goal::Error>(())
//! ```

mod conditioning;
mod elimination;
mod enumeration;
mod exact;
mod family;
mod graph;
mod kernels;
mod learning;
mod mean_field;
mod metric;
mod minima;
mod normalizer;
mod ordering;
mod sites;
#[cfg(feature = "serde")]
mod stored;
mod torus;

pub use exact::ExactInference;
pub use family::{Boltzmann, SampledInference};
pub use graph::Graph;
pub use mean_field::MeanField;

//! The operations on a `Var`. Each file has the methods that record them, and their two passes.
//!
//! A method may record a cheaper equivalent of what was written, such as one dot product for the trace of
//! a product. The nodes that it bypasses are never evaluated.

// Counted loops over a tile unroll reliably, and index several arrays at once.
#![allow(clippy::needless_range_loop)]

mod arithmetic;
mod factorizations;
mod functions;
mod indexing;
mod linear_model;
mod product;
mod quadratic;
mod reductions;
mod sampled;
mod spectral;
mod transcendental;

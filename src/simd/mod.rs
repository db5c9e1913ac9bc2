//! Vector kernels, with the instruction set chosen at run time.
//!
//! Kernels work on a [`Block`], whose observations lie along the lanes. No width or number of
//! components then wastes a lane, and a reduction across components needs no shuffle. Recursions in
//! time work on a [`Panel`](panel::Panel) instead.
//!
//! A *line* is a 64-byte cache line, a *run* is several consecutive vectors, and a *tile* is an array of
//! vectors that stays in registers. The *level* `S` is the instruction set.

// Counted loops over a tile unroll reliably, and index several arrays at once.
#![allow(clippy::needless_range_loop)]

pub(crate) mod adam;
mod block;
pub(crate) mod column;
pub(crate) mod dense;
pub(crate) mod determinants;
pub(crate) mod dispatch;
pub(crate) mod elementwise;
pub(crate) mod gemm;
pub(crate) mod inversion;
pub(crate) mod linear;
pub(crate) mod math;
pub(crate) mod noise;
pub(crate) mod panel;
pub(crate) mod prefetch;
#[cfg(any(feature = "population", feature = "sampled"))]
pub(crate) mod products;
pub(crate) mod quadratic;
pub(crate) mod reflect;
pub(crate) mod rows;
pub(crate) mod softmax;
pub(crate) mod sparse;
pub(crate) mod states;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tile;
pub(crate) mod transpose;
pub(crate) mod triangular;
mod wide;

pub use block::Block;
pub use dispatch::instruction_set;

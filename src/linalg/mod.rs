//! Dense matrix algebra on column-major `f64` slices. No routine allocates once the thread's scratch
//! buffers have grown, which nalgebra's decompositions cannot offer.

// Counted loops over a tile unroll reliably, and index several arrays at once.
#![allow(clippy::needless_range_loop)]

mod eigen;
mod lu;
mod lyapunov;
mod product;
mod rotations;
mod svd;
mod symmetric;
#[cfg(test)]
mod tests;
mod triangular;
pub(crate) mod vector;
mod view;

pub(crate) use eigen::{compose_symmetric, decompose_symmetric};
pub(crate) use lu::{factor_lu, solve_lu};
pub(crate) use lyapunov::sum_congruences;
pub(crate) use product::{add_columns, add_product, multiply};
pub(crate) use rotations::{JointBasis, decompose_graded};
pub(crate) use svd::decompose_singular;
pub(crate) use symmetric::SymmetricMatrix;
pub(crate) use triangular::{factor_cholesky, solve_triangular};
pub(crate) use view::{MatrixView, set_identity, symmetrize, transpose};

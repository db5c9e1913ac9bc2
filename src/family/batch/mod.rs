//! Scoring and summing blocks of rows: the layer between families and the vector kernels.
//!
//! Only a family that wants more speed than the defaults of [`Estimable`](super::Estimable) give
//! needs this module.
//!
//! A [`Kernel`] serves every distribution of one family in a model at once. A [`Layout`] lists
//! them: each [`Site`] is an offset in the row, and each has one distribution per component. A product
//! passes longer lists of sites to its factors, and a mixture passes more components to its family.
//! So a mixture of 100 Poisson columns is scored by one matrix product, with no code of its own.

mod column;
pub(crate) mod component;
mod indicators;
mod kernel;
mod linear;
mod members;
mod missing;
mod passes;
mod patterns;
mod scorer;
mod sparse;

pub use crate::simd::Block;
pub(crate) use column::score_column;
pub use kernel::{Kernel, Layout, Site};
pub(crate) use linear::LinearKernel;
pub(crate) use passes::{
    Estimation, Passes, bind, bind_for_likelihood, estimate_precisely, prepare_for_passes,
};
pub use scorer::{CentredStatistics, ColumnFormula, Scorer};
pub(crate) use scorer::{create_formula_scorer, create_table_scorer, row_scorer};
pub(crate) use {
    indicators::IndicatorKernel, members::combine_kernels, members::combine_member_kernels,
    missing::MissingDataKernel, missing::create_missing_data_kernel, patterns::MissingPatternCache,
    sparse::SparseKernel,
};

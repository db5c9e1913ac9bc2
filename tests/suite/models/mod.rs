//! Each kind of model.

#[cfg(feature = "csv")]
mod canonical;
mod classes;
pub mod factor;
mod factor_matrix;
mod mixture;
mod network;
mod population;
#[cfg(feature = "csv")]
mod regression;
pub mod sampled;
pub mod series;

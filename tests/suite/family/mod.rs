//! Exponential families.

mod custom;
mod fitted_shape;
mod geodesics;
pub mod laws;
mod moments;
mod positive;
pub mod reference;
mod tails;
mod totals;

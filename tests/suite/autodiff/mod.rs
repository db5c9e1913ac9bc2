//! Reverse-mode differentiation.

mod densities;
mod errors;
mod losses;
mod operations;

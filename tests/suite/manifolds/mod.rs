//! The curved manifolds.

mod bad_input;
mod closed_forms;
pub mod laws;
mod mean;

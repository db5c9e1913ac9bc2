//! Posteriors of latent variables, for given parameters.

pub mod control;
pub mod filtering;
#[cfg(feature = "sampled")]
pub mod gibbs;
pub mod variational;

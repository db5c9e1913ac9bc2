//! Every test that goes through the public API. One binary keeps the build short.

mod architecture;
mod autodiff;
mod bad_input;
mod bayes;
mod control;
mod data;
mod estimation;
mod every_case;
mod extreme_input;
mod family;
mod geometry;
mod hard_cases;
mod harmonium;
mod manifolds;
mod models;
mod optimize;
#[cfg(feature = "serde")]
mod saving;
mod support;
mod variational;

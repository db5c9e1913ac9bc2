//! Fitting by expectation-maximization: its options and result, and the traits that a model implements.
//!
//! `docs/fitting.md` describes the search and its limits, and `docs/extending.md` adds a model.

mod em;
mod families;
mod initializer;
mod labels;
mod memory;
mod model;
mod multistart;
mod objective;
mod options;
mod outcome;
mod parameter_prior;
mod prior;
mod problem;
mod quasi_newton;
mod result;
mod search;
mod squarem;
mod steps;

pub use crate::family::{EstimateStatus, Quantity};
pub(crate) use em::run_em;
pub use initializer::{Initializer, ModelData};
pub(crate) use initializer::{StartSource, Starts, create_strategy_start};
pub(crate) use memory::{
    FitSettings, MemoryProblem, Origin, bind_for_fit, bind_sample, fit_from_scratch, fit_in_memory,
    get_dataset_mut, locate_error, run_em_steps,
};
pub(crate) use model::Diagnostics;
pub use model::{DataUsage, EmProgress, FitContext, LatentModel, ValueCounts};
pub(crate) use objective::{DataSource, Objective, Problem};
pub use options::{EmSettings, FitOptions};
pub use outcome::{Fit, Restarts};
pub(crate) use outcome::{bic, create_no_icl_error};
pub use parameter_prior::ParameterPrior;
pub(crate) use prior::SharedPrior;
pub use prior::{ModelPrior, OfFamily};
pub(crate) use problem::{
    EmProblem, EmStep, OnSample, SearchProblem, StepOutputs, apply_probability_floor,
    select_floor_scope,
};
pub(crate) use search::{retry_with_noise_floor, search, search_from};
pub use steps::{EStepRequest, EStepResult, ExpectedStatistics};

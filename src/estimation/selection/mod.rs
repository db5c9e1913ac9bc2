//! Model selection, by an information criterion or by held-out log-likelihood.
//!
//! Each function takes a closure that runs the fit, so it supports any model, options, weights or prior.
//! `docs/findings.md` is the guide.

mod folds;
mod grid_search;
mod scores;
mod sizes;
mod structures;
mod validation;

pub(crate) use grid_search::collect_sorted_sizes;
pub use grid_search::{Candidate, Criterion, Selection, select, select_by, select_held_out};
pub(crate) use scores::{compute_bic, compute_icl, score};
pub use sizes::{select_size, select_size_with};
pub use structures::{StructureSelection, select_structure, select_structure_with};
pub use validation::{CrossValidation, cross_validate};
pub(crate) use {folds::Fold, validation::require_fold_count, validation::summarize_folds};

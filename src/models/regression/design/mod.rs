//! From named columns and a formula to the blocks that the kernels read.

mod basis;
mod columns;
mod completion;
mod data;
mod encoding;
mod formula;
mod plan;
mod sample;
mod smooth;
mod summary;

pub(super) use basis::{Basis, BasisColumn};
pub(super) use data::{RegressionData, RowUse};
pub(super) use encoding::{Design, Encoding, FixedColumn};
pub use formula::quote_name;
pub(super) use plan::{DesignRole, Plan, PlanRequest, Responses};
pub(super) use summary::TableSummary;

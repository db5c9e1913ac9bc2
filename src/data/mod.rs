//! The shapes that data come in, and reading them in blocks.
//!
//! A data set has one observation per row. It is borrowed and never copied whole: a few hundred
//! rows at a time are converted and checked.

mod angles;
#[cfg(feature = "ndarray")]
mod arrays;
mod constraint;
mod covariance;
mod covariance_matrix;
#[cfg(feature = "csv")]
mod csv;
mod dataset;
mod frame;
mod missing;
mod observations;
mod recode;
mod reduction;
mod resolution;
mod row;
mod rows;
mod sample;
mod schema;
mod series;
mod size;
mod sparse;
mod split;
mod stratified;
mod subsample;
mod support;
mod view;
mod weights;

pub(crate) use angles::reject_degrees;
pub(crate) use covariance::Covariance;
pub use covariance_matrix::CovarianceMatrix;
#[cfg(feature = "csv")]
pub use csv::{Column, Csv};
pub use dataset::Dataset;
pub(crate) use dataset::{BaseMeasureCache, Batch, OutsideRows, total_weight};
pub use frame::Frame;
pub(crate) use missing::{require_observed, require_whole_groups};
pub(crate) use observations::reject_row_weights;
pub use observations::{Observations, RowMajor};
pub(crate) use recode::{Recoded, locate_in_table};
pub(crate) use reduction::Visitor;
pub use resolution::VarianceFloor;
pub(crate) use resolution::{FloorScope, Resolution};
pub(crate) use row::read_row;
pub use row::{Element, Row};
pub use rows::DataRow;
pub(crate) use sample::RowSample;
pub use schema::Schema;
pub(crate) use schema::{ColumnKind, quote_list};
pub use series::{SequenceLayout, Series};
pub(crate) use series::{append_values, reject_weights};
pub use size::DataSize;
pub use sparse::SparseTable;
pub(crate) use split::Split;
pub(crate) use stratified::SamplePlan;
pub(crate) use subsample::{Subsample, column_moments, priority_by_distance, subsample};
pub use support::Support;
pub(crate) use support::{ROUNDING_TOLERANCE, SUM_TOLERANCE, find_violation};
pub use view::DataView;
pub(crate) use weights::{WeightSums, compute_effective_size};

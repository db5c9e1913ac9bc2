//! Tables, files and missing values.

#[cfg(feature = "csv")]
mod csv_files;
#[cfg(feature = "csv")]
mod frames;
mod layouts;
mod missing;
mod rounded_input;
mod sparse;

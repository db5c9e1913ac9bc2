//! Structural models and ARIMA: one series as a regression plus parts that evolve in time.
//!
//! ```
//! use goal::prelude::*;
//!
//! let sales = [12, 19, 25, 14, 15, 21, 29, 16, 17, 25, 31, 20, 19, 26, 35, 21, 22, 30, 37, 25];
//! let fit = Structural::new().slope().seasonal(4).fit(&sales)?;
//! let next_year = fit.model.forecast(&sales, 4)?;
//! let [low, high] = next_year[2].interval(0.95)?;
//! assert!(low < 40.0 && 40.0 < high);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! `docs/forecasting.md` is the guide.

mod adjoint;
mod arima;
mod classes;
mod data;
mod differences;
mod export;
mod forward;
mod inference;
mod model;
mod orders;
mod posterior;
mod scores;
mod search;
#[cfg(feature = "serde")]
mod stored;
mod structure;
mod system;
mod terms;

pub use arima::ArimaOrder;
pub use classes::{Arima, Structural};
pub use inference::{ComponentTrack, Components};
pub use model::StructuralModel;

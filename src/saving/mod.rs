//! Saving and loading: models, running filters and optimizers, bit for bit.
//!
//! ```
//! use goal::prelude::*;
//!
//! let model = Mixture::with([0.25, 0.75], &[Poisson::with(1.0)?, Poisson::with(9.0)?])?;
//! let json = model.to_json()?;
//! assert_eq!(Mixture::<Poisson>::from_json(&json)?, model);
//!
//! let error = Mixture::<Gamma>::from_json(&json).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::BadFile);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! A part of a model is [`Storable`], and a whole one can also [`Save`] itself. `docs/saving.md` is the
//! guide.

mod basics;
mod encoding;
mod envelope;
mod files;
mod points;
mod source;
mod storable;
mod stored;

pub(crate) use basics::{Size, leaf, require_shape};
pub(crate) use envelope::saved;
pub use envelope::{VERSION, deserialize, serialize};
pub use files::{LoadPoint, Save, kind_of};
pub use points::NamedChart;
pub(crate) use points::checked;
pub use source::Source;
pub use storable::Storable;
pub(crate) use storable::kind;
pub use stored::SerializedValue;

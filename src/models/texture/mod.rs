//! Models of textures by minimax entropy (Zhu, Wu and Mumford, 1997).
//!
//! Of all distributions of images that reproduce the histograms of some filters' responses, the one of maximum
//! entropy is a Markov random field with a potential for each filter. The filters are chosen one at a time to
//! minimize that entropy.
//!
//! ```
//! use goal::prelude::*;
//!
//! // Vertical stripes, two pixels wide.
//! let image = DMatrix::from_fn(24, 24, |_, column| (column / 2 % 2) as f64);
//! let search = MinimaxEntropy::new(2).max_filters(2).synthesis_shape([16, 16]);
//! let fit = search.fit_with(&image, TrainOptions::new().steps(100))?;
//!
//! let sample = fit.model.synthesize([16, 16], 100, &mut seeded(0))?;
//! assert!((sample.rows(0, 15) - sample.rows(1, 15)).abs().mean() < 0.25);
//! # Ok::<(), goal::Error>(())
//! ```

mod bank;
mod family;
mod filter;
mod potentials;
mod pursuit;
mod sampler;
#[cfg(feature = "serde")]
mod stored;

pub use bank::create_filter_bank;
pub use family::Texture;
pub use filter::{Filter, quantize};
pub use pursuit::{MinimaxEntropy, Selection, TextureFit};

//! Models of how a population responds to a stimulus.

mod combinations;
mod encoding;
mod factor;
mod independent;
mod information;
mod mixture;
mod neuron;
mod readout;
mod rectification;
mod shapes;
#[cfg(feature = "serde")]
mod stored;

pub use encoding::Encoding;
pub use factor::FactorCode;
pub(super) use factor::SharedNoise;
pub use independent::PopulationCode;
pub use mixture::MixtureCode;
pub use neuron::Neuron;
pub(super) use neuron::{compute_log_base_measures, read_trials};
pub use readout::Code;
pub(super) use readout::Readout;
pub use rectification::{RectifiedCode, Residual};
#[cfg(feature = "serde")]
pub(crate) use stored::require_coding;

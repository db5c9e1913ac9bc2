//! Models that are composed of families.

#[cfg(feature = "sampled")]
pub mod boltzmann;
pub mod dynamics;
pub mod emission;
pub mod factor;
#[cfg(feature = "sampled")]
mod graphical;
pub mod hmm;
#[cfg(feature = "sampled")]
pub mod layered;
pub mod linear;
pub mod mixture;
pub mod multistate;
#[cfg(feature = "network")]
pub mod network;
#[cfg(feature = "population")]
pub mod population;
pub mod regression;
pub mod structural;
#[cfg(feature = "sampled")]
pub mod texture;
pub mod tied;

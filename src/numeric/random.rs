//! Seeded random streams.

use rand::{Rng, SeedableRng};

/// The generator that [`seeded`] returns. Every sampler takes any other [`Rng`] too.
pub type SeededRng = rand::rngs::Xoshiro256PlusPlus;

/// A fast generator that gives the same numbers for the same seed. It is not cryptographic.
pub fn seeded(seed: u64) -> SeededRng {
    SeededRng::seed_from_u64(seed)
}

/// Stream `index` of `seed`. Each task has a separate stream, so results do not depend on thread scheduling.
pub(crate) fn substream(seed: u64, index: usize) -> SeededRng {
    seeded(seeded(seed).next_u64() ^ seeded(!(index as u64)).next_u64())
}

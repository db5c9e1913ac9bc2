//! A scalar reference for the vector generators, and a test of the normal draws.

use std::f64::consts::{PI, TAU};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use super::{Real, assert_values};
use crate::simd::noise::{Seeds, fill_normal, seeds};

fn create_rng() -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(1)
}

pub(crate) fn create_seeds() -> Seeds {
    seeds(&mut create_rng())
}

/// The first `count` interleaved outputs of eight scalar generators with the states of [`create_seeds`].
pub(crate) fn draw_words(count: usize) -> Vec<u64> {
    let mut generators: [_; 8] = std::array::from_fn(|lane| {
        let bytes = create_seeds().map(|words| words[lane].to_le_bytes());
        Xoshiro256PlusPlus::from_seed(bytes.as_flattened().try_into().unwrap())
    });
    (0..count).map(|i| generators[i % 8].next_u64()).collect()
}

/// The uniform draws of [`draw_words`]: one from each word for `f64`, and two for `f32`.
pub(crate) fn draw_uniforms<T: Real>(count: usize) -> Vec<f64> {
    let words = draw_words(count);
    let get_fraction = |i: usize| match size_of::<T>() {
        8 => words[i] >> 12,
        _ => (words[i / 2] >> (32 * (i % 2)) & 0xffff_ffff) >> 9,
    };
    (0..count).map(|i| (get_fraction(i) as f64 + 0.5) * T::PRECISION).collect()
}

#[test]
fn normal_draws_match_box_muller() {
    for half in [32, 96, 1024] {
        let (mut out, uniforms) = (vec![0.0; 2 * half], draw_uniforms::<f64>(2 * half));
        fill_normal(&mut create_rng(), &mut out);
        assert_values::<f64>(&out, 2 * half, |i| {
            let angle = TAU * uniforms[half + i % half] - PI;
            (-2.0 * uniforms[i % half].ln()).sqrt() * [angle.cos(), angle.sin()][i / half]
        });
    }
}

//! What one core can do at best: `cargo bench --bench limits`.

use std::hint::black_box;
use std::time::Instant;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

/// The most units of work a second, over some runs that each return their work.
fn fastest(mut run: impl FnMut() -> usize) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        run() as f64 / start.elapsed().as_secs_f64()
    };
    (0..15).map(rate).fold(0.0, f64::max)
}

/// Twelve independent chains of `operation`, which keep every pipe busy. Returns the results made.
#[inline(always)]
fn chains<S: Simd, V: SimdFloat<S>>(
    simd: S,
    one: V::Element,
    operation: impl Fn(V, V) -> V,
) -> usize {
    const TRIPS: usize = 1 << 18;
    let (mut values, one) = (black_box([V::splat(simd, one); 12]), black_box(V::splat(simd, one)));
    for _ in 0..TRIPS {
        values.iter_mut().for_each(
            #[inline(always)]
            |value| *value = operation(*value, one),
        );
    }
    black_box(values);
    12 * TRIPS * V::LEN
}

#[inline(always)]
fn multiply_adds<S: Simd, T: SimdFloatElement>(simd: S, one: T) -> usize {
    chains::<S, T::Native<S>>(
        simd,
        one,
        #[inline(always)]
        |x, one| x.mul_add(one, one),
    )
}

/// The root and the division of Adam's step, which share one unit.
#[inline(always)]
fn roots_and_quotients<S: Simd, T: SimdFloatElement>(simd: S, one: T) -> usize {
    chains::<S, T::Native<S>>(
        simd,
        one,
        #[inline(always)]
        |x, one| one / (x.sqrt() + one),
    )
}

#[inline(always)]
fn scale(from: &[f64], to: &mut [f64]) -> usize {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = 2.0 * from);
    2 * size_of_val(from)
}

fn main() {
    let level = Level::new();
    let [double, single] = [
        fastest(|| dispatch!(level, simd => multiply_adds(simd, 1.0_f64))),
        fastest(|| dispatch!(level, simd => multiply_adds(simd, 1.0_f32))),
    ];
    println!("multiply-adds: {:.1} GFLOP/s in f64, {:.1} in f32", 2e-9 * double, 2e-9 * single);
    let [double, single] = [
        fastest(|| dispatch!(level, simd => roots_and_quotients(simd, 1.0_f64))),
        fastest(|| dispatch!(level, simd => roots_and_quotients(simd, 1.0_f32))),
    ];
    println!("a root and a division: {:.2} ns in f64, {:.2} in f32", 1e9 / double, 1e9 / single);
    for count in [1 << 20, 1 << 25] {
        let (from, mut to) = (vec![1.5_f64; count], vec![0.5; count]);
        let bytes = fastest(|| dispatch!(level, _ => scale(black_box(&from), black_box(&mut to))));
        println!("scaling {} MiB into as many more: {:.1} GB/s", count >> 17, 1e-9 * bytes);
    }
}

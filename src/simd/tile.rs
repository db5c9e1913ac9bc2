//! Register tiles: small arrays of vectors that the compiler keeps in registers.

use super::dispatch::*;
use super::prefetch::PrefetchRange;

/// `[f(0), f(1), ...]`. The standard library's version is not always inlined.
macro_rules! unrolled {
    ($count:expr, |$i:ident| $value:expr) => {{
        let mut array = [{
            let $i = 0;
            $value
        }; $count];
        for $i in 0..$count {
            array[$i] = $value;
        }
        array
    }};
}

/// Runs `$body` with the constant `$name` equal to `$size`, which is one of the listed values.
///
/// A value that fails the constant `$test` is not compiled. Each level needs only some of the values.
macro_rules! with_size {
    ($name:ident = $size:expr, [$($value:literal),*], $body:expr) => {
        with_size!($name = $size, [$($value),*] if true, $body)
    };
    ($name:ident = $size:expr, [$($value:literal),*] if $test:expr, $body:expr) => {
        match $size {
            $($value => {
                const $name: usize = $value;
                if const { $test } { $body } else { unreachable!() }
            })*
            _ => unreachable!(),
        }
    };
}

pub(crate) use {unrolled, with_size};

/// Splits `0..count` into the fewest groups of at most `max_length`, of nearly equal lengths.
/// Yields `(start, length)` for each.
#[inline(always)]
pub(super) fn split_into_groups(
    count: usize,
    max_length: usize,
) -> impl Iterator<Item = (usize, usize)> + Clone {
    let group_count = count.div_ceil(max_length);
    let (length, longer_count) = (count / group_count.max(1), count % group_count.max(1));
    (0..group_count)
        .map(move |i| (i * length + i.min(longer_count), length + usize::from(i < longer_count)))
}

/// Loads the vector at `offset`, with zeros in the lanes past the end of `values`.
#[inline(always)]
pub(crate) fn load_padded<S: Simd, T: Real>(simd: S, values: &[T], offset: usize) -> Lanes<T, S> {
    if let Some(values) = values.get(offset..offset + lanes::<S, T>()) {
        return load::<S, T>(simd, values, 0);
    }
    // A function call here would clobber the vector registers, and force a caller's sums into memory.
    Lanes::<T, S>::from_fn(
        simd,
        #[inline(always)]
        |lane| values.get(offset + lane).copied().unwrap_or(T::of(0.0)),
    )
}

/// Loads `V` consecutive vectors from `source`, starting at element `offset`.
#[inline(always)]
pub(crate) fn load_run<S: Simd, T: Real, const V: usize>(
    simd: S,
    source: &[T],
    offset: usize,
) -> [Lanes<T, S>; V] {
    let run = &source[offset..][..V * lanes::<S, T>()];
    unrolled!(V, |v| load(simd, run, v * lanes::<S, T>()))
}

#[inline(always)]
pub(crate) fn store_run<S: Simd, T: Real, const V: usize>(
    values: [Lanes<T, S>; V],
    destination: &mut [T],
    offset: usize,
) {
    let run = &mut destination[offset..][..V * lanes::<S, T>()];
    for v in 0..V {
        store::<S, T>(values[v], run, v * lanes::<S, T>());
    }
}

/// The sum of the lanes of each of four vectors, sharing the shuffles between them.
#[inline(always)]
pub(super) fn sum_lanes<S: Simd, T: Real>(vectors: [Lanes<T, S>; 4]) -> [f64; 4] {
    #[inline(always)]
    fn add_interleaved<S: Simd, T: Real>(a: Lanes<T, S>, b: Lanes<T, S>) -> Lanes<T, S> {
        let (low, high) = a.interleave(b);
        low + high
    }
    if lanes::<S, T>() < 4 {
        return unrolled!(4, |i| vectors[i].reduce_sum().f64());
    }
    let [a, b, c, d] = vectors;
    // Lane i now holds a partial sum of vector i mod 4.
    let mut partial_sums =
        add_interleaved::<S, T>(add_interleaved::<S, T>(a, c), add_interleaved::<S, T>(b, d));
    if lanes::<S, T>() > 8 {
        partial_sums += partial_sums.rotate_elements_left::<8>();
    }
    if lanes::<S, T>() > 4 {
        partial_sums += partial_sums.rotate_elements_left::<4>();
    }
    unrolled!(4, |i| partial_sums[i].f64())
}

/// The maximum `A` of [`compute_cross_tile`] whose accumulators fit in the registers.
#[inline(always)]
pub(super) const fn max_tile_width<S: Simd>() -> usize {
    if is_wide::<S>() { 5 } else { 3 }
}

/// The values in one iteration of a loop down several columns: a whole number of vectors at any level.
pub(super) const UNROLL_LENGTH: usize = 16;

/// Splits each of `columns` into `chunk_count` chunks, so that a loop over them needs no bounds checks.
/// `black_box` stops the compiler from recomputing their addresses in that loop.
#[inline(always)]
pub(super) fn split_into_chunks<T, const N: usize>(
    columns: [&[T]; N],
    chunk_count: usize,
) -> [&[[T; UNROLL_LENGTH]]; N] {
    let columns = std::hint::black_box(columns);
    unrolled!(N, |i| &columns[i].as_chunks::<UNROLL_LENGTH>().0[..chunk_count])
}

/// Returns `Σ_rows a[i] b[j]` at `[i][j]`, for `A` columns `a` and four columns `b`.
#[inline(always)]
pub(super) fn compute_cross_tile<S: Simd, T: Real, const A: usize>(
    simd: S,
    (a, b): ([&[T]; A], [&[T]; 4]),
    prefetch_range: &PrefetchRange,
) -> [[f64; 4]; A] {
    let chunk_count = b[0].len() / UNROLL_LENGTH;
    let mut prefetcher =
        prefetch_range.split_evenly(chunk_count * UNROLL_LENGTH / lanes::<S, T>(), 4 * A);
    let (a, b) = (split_into_chunks(a, chunk_count), split_into_chunks(b, chunk_count));
    let mut sums = [[constant::<S, T>(simd, 0.0); 4]; A];
    for chunk in 0..chunk_count {
        for offset in vectors::<S, T>(UNROLL_LENGTH) {
            prefetcher.advance(simd);
            let left = unrolled!(A, |i| load(simd, &a[i][chunk], offset));
            for j in 0..4 {
                let right = load(simd, &b[j][chunk], offset);
                for i in 0..A {
                    sums[i][j] = left[i].mul_add(right, sums[i][j]);
                }
            }
        }
    }
    unrolled!(A, |i| sum_lanes::<S, T>(sums[i]))
}

/// For each column `c` of `out`, and each `j` in turn, sets `out[c] = update(out[c], x[columns[j]],
/// table[j][c])`: a generalized matrix product. Each `table[j][c]` is `P` consecutive coefficients.
#[inline(always)]
pub(super) fn fold_columns<S: Simd, T: Real, const P: usize>(
    simd: S,
    x: &super::Block<T>,
    columns: &[usize],
    table: &[T],
    out: &mut super::Block<T>,
    update: impl Fn(Lanes<T, S>, Lanes<T, S>, [Lanes<T, S>; P]) -> Lanes<T, S> + Copy,
) {
    /// Updates `rows` of the `C` columns of `out` from `first_column`, `V` vectors at a time.
    #[inline(always)]
    fn fold_tiles<S: Simd, T: Real, const P: usize, const V: usize, const C: usize>(
        simd: S,
        (x, columns): (&super::Block<T>, &[usize]),
        table: &[T],
        (out, first_column, rows): (&mut super::Block<T>, usize, std::ops::Range<usize>),
        update: impl Fn(Lanes<T, S>, Lanes<T, S>, [Lanes<T, S>; P]) -> Lanes<T, S>,
    ) {
        let (lane_count, width, (elements, stride)) = (lanes::<S, T>(), out.width(), x.values());
        let (out_values, out_stride) = out.values_mut();
        for offset in rows.step_by(V * lane_count) {
            let mut prefetcher = x.prefetch_range.split_evenly(columns.len(), P * V * C);
            let mut tile = unrolled!(C, |c| load_run::<S, T, V>(
                simd,
                out_values,
                (first_column + c) * out_stride + offset
            ));
            let elements = &elements[offset..];
            for (&column, row) in columns.iter().zip(table.chunks_exact(P * width)) {
                let values = load_run::<S, T, V>(simd, elements, column * stride);
                prefetcher.advance(simd);
                let row = &row[P * first_column..][..P * C];
                for c in 0..C {
                    let coefficients = unrolled!(P, |p| splat(simd, row[P * c + p]));
                    for v in 0..V {
                        tile[c][v] = update(tile[c][v], values[v], coefficients);
                    }
                }
            }
            for c in 0..C {
                store_run::<S, T, V>(tile[c], out_values, (first_column + c) * out_stride + offset);
            }
        }
    }

    let (groups, run) = (
        split_into_groups(out.width(), 7 - P),
        if const { is_wide::<S>() } { 4 } else { 2 } * lanes::<S, T>(),
    );
    // The rows that every group reads in turn must stay in the L1 cache, together with the table.
    let height = (8192 / size_of::<T>() / columns.len().max(1) / run).max(1) * run;
    for offset in (0..x.padded_rows()).step_by(height) {
        for (first_column, lane_count) in groups.clone() {
            let destination =
                (&mut *out, first_column, offset..x.padded_rows().min(offset + height));
            with_size!(C = lane_count, [1, 2, 3, 4, 5, 6] if C + P <= 7, {
                if const { is_wide::<S>() } {
                    fold_tiles::<S, T, P, 4, C>(simd, (x, columns), table, destination, update);
                } else {
                    fold_tiles::<S, T, P, 2, C>(simd, (x, columns), table, destination, update);
                }
            });
        }
    }
}

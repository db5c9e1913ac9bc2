//! Whitening and scatter matrices about a centre, computed on the lower triangle only.
//!
//! Subtracting the centre first keeps full precision however far apart the components are. With raw
//! statistics, the rounding error would grow with the square of that distance.

use super::Block;
use super::dispatch::*;
use super::tile::{
    UNROLL_LENGTH, compute_cross_tile, load_run, max_tile_width, split_into_chunks,
    split_into_groups, store_run, sum_lanes, unrolled, with_size,
};

/// The number of rows of the whitening matrix that are applied together.
const BAND_HEIGHT: usize = 6;

/// Splits `d` rows into bands of `height`, and yields `(start, height)`. A partial band comes first, where
/// the rows of a lower triangle are shortest.
#[inline(always)]
fn split_into_bands(d: usize, height: usize) -> impl Iterator<Item = (usize, usize)> {
    let first_height = (d - 1) % height + 1;
    (0..d.div_ceil(height)).map(move |i| {
        if i == 0 { (0, first_height) } else { (height * (i - 1) + first_height, height) }
    })
}

/// Appends `scale` times a lower-triangular matrix in the order that `subtract_distances` reads.
pub(crate) fn pack_lower<T: Real>(lower: &[f64], d: usize, scale: f64, packed: &mut Vec<T>) {
    for (top, height) in split_into_bands(d, BAND_HEIGHT) {
        for column in lower.chunks_exact(d).take(top + height) {
            packed.extend(column[top..top + height].iter().map(|x| T::of(scale * x)));
        }
    }
}

kernel!(
    /// `out += offset - |W (x - centre)|²` over the columns of `x` from `first_column` on; `packed` holds `W`.
    pub(crate) fn subtract_distances(
        simd: S,
        x: &Block<T>,
        first_column: usize,
        centre: &[T],
        packed: &[T],
        offset: T,
        out: &mut [T],
    ) {
        if const { is_wide::<S>() } {
            subtract_tile_distances::<S, T, 4>(
                simd,
                (x, first_column),
                centre,
                packed,
                offset,
                out,
            );
        } else {
            subtract_tile_distances::<S, T, 2>(
                simd,
                (x, first_column),
                centre,
                packed,
                offset,
                out,
            );
        }
    }
);

/// The body of `subtract_distances`, for `V` vectors of rows at a time.
#[inline(always)]
fn subtract_tile_distances<S: Simd, T: Real, const V: usize>(
    simd: S,
    (x, first_column): (&Block<T>, usize),
    centre: &[T],
    packed: &[T],
    offset: T,
    out: &mut [T],
) {
    let ((values, stride), d, run_count) =
        (x.values(), centre.len(), out.len() / (V * lanes::<S, T>()));
    let mut prefetcher = x.prefetch_range.split_evenly(run_count * d, V * packed.len() / d);
    let prefetch_count = if prefetcher.is_idle() { 0 } else { d };
    with_size!(H = (d - 1) % BAND_HEIGHT + 1, [1, 2, 3, 4, 5, 6], {
        for row in (0..run_count).map(|run| run * V * lanes::<S, T>()) {
            (0..prefetch_count).for_each(
                #[inline(always)]
                |_| prefetcher.advance(simd),
            );
            let values = (&values[first_column * stride + row..], stride);
            let current = load_run::<S, T, V>(simd, out, row);
            let mut total = unrolled!(V, |v| current[v] + offset);
            let mut remaining_packed =
                whiten_band::<S, T, V, H>(simd, values, &centre[..H], packed, &mut total);
            for band in 1..=(d - H) / BAND_HEIGHT {
                remaining_packed = whiten_band::<S, T, V, BAND_HEIGHT>(
                    simd,
                    values,
                    &centre[..H + band * BAND_HEIGHT],
                    remaining_packed,
                    &mut total,
                );
            }
            store_run::<S, T, V>(total, out, row);
        }
    });
}

/// Subtracts from `total` the squares of the whitened coordinates `centre.len() - H..centre.len()`.
/// Returns the part of `packed` after this band.
#[inline(always)]
fn whiten_band<'a, S: Simd, T: Real, const V: usize, const H: usize>(
    simd: S,
    (elements, stride): (&[T], usize),
    centre: &[T],
    packed: &'a [T],
    total: &mut [Lanes<T, S>; V],
) -> &'a [T] {
    let top = centre.len() - H;
    let (band, remaining_packed) = packed.split_at(H * centre.len());
    let (off_diagonal_block, diagonal_block) = band.as_chunks::<H>().0.split_at(top);
    let mut whitened = [[constant::<S, T>(simd, 0.0); V]; H];
    for (j, (entries, &mean)) in off_diagonal_block.iter().zip(centre).enumerate() {
        let values = load_run::<S, T, V>(simd, elements, j * stride);
        let deviations = unrolled!(V, |v| values[v] - mean);
        for i in 0..H {
            for v in 0..V {
                whitened[i][v] = deviations[v].mul_add(splat(simd, entries[i]), whitened[i][v]);
            }
        }
    }
    for j in 0..H {
        let values = load_run::<S, T, V>(simd, elements, (top + j) * stride);
        let deviations = unrolled!(V, |v| values[v] - centre[top + j]);
        for i in 0..H {
            for v in 0..V {
                if i >= j {
                    whitened[i][v] =
                        deviations[v].mul_add(splat(simd, diagonal_block[j][i]), whitened[i][v]);
                }
            }
        }
        for v in 0..V {
            total[v] = (-whitened[j][v]).mul_add(whitened[j][v], total[v]);
        }
    }
    remaining_packed
}

kernel!(
    /// With `u = x - centre` over the columns from `first_column` on, adds `Σ_rows w u` to the start of
    /// `sums`, and after it `Σ_rows w u[i] u[j]` for `j ≤ i`, at `i (i + 1) / 2 + j`.
    pub(crate) fn add_scatter(
        simd: S,
        x: &Block<T>,
        first_column: usize,
        centre: &[T],
        weights: &[T],
        scratch: &mut Block<T>,
        sums: &mut [f64],
    ) {
        let (linear, square) = sums.split_at_mut(centre.len());
        /// Adds the `H` first moments and the diagonal block of the band from `top` to `linear` and `square`.
        #[inline(always)]
        fn add_diagonal_block<const H: usize>(
            top: usize,
            (first_moments, diagonal_block): ([f64; 4], [[f64; 4]; H]),
            [linear, square]: [&mut [f64]; 2],
        ) {
            for i in 0..H {
                linear[top + i] += first_moments[i];
                (0..=i).for_each(|j| {
                    square[(top + i) * (top + i + 1) / 2 + top + j] += diagonal_block[i][j]
                });
            }
        }
        // Up to three columns take one loop. More are first stored in `scratch`, times the root of the weight.
        if centre.len() < 4 {
            return with_size!(H = centre.len(), [1, 2, 3], {
                let (values, centres) =
                    (unrolled!(H, |i| x.column(first_column + i)), unrolled!(H, |i| centre[i]));
                add_diagonal_block(
                    0,
                    sum_diagonal_tile::<S, T, H>(simd, values, Some((centres, weights))),
                    [linear, square],
                );
            });
        }
        scratch.reshape(x.rows(), 1 + centre.len());
        super::elementwise::update::<S, T>(
            simd,
            weights,
            scratch.column_mut(0),
            #[inline(always)]
            |_, weight| super::math::root::<S, T>(weight),
        );
        for (top, height) in split_into_bands(centre.len(), 4) {
            with_size!(H = height, [1, 2, 3, 4], {
                let (values, centres) = (
                    unrolled!(H, |i| x.column(first_column + top + i)),
                    unrolled!(H, |i| centre[top + i]),
                );
                let first_moments = scale_band::<S, T, H>(simd, values, centres, (scratch, top));
                let (_, diagonal_block) = sum_diagonal_tile::<S, T, H>(
                    simd,
                    unrolled!(H, |i| scratch.column(1 + top + i)),
                    None,
                );
                add_diagonal_block(top, (first_moments, diagonal_block), [linear, square]);
            });
            for (left, size) in split_into_groups(top, max_tile_width::<S>()) {
                let row_columns = unrolled!(4, |i| scratch.column(1 + top + i));
                with_size!(A = size, [1, 2, 3, 4, 5] if A <= max_tile_width::<S>(), {
                    let earlier = unrolled!(A, |j| scratch.column(1 + left + j));
                    let tile = compute_cross_tile::<S, T, A>(simd, (earlier, row_columns), &x.prefetch_range);
                    for i in 0..4 {
                        let row = &mut square[(top + i) * (top + i + 1) / 2 + left..][..A];
                        (0..A).for_each(|j| row[j] += tile[j][i]);
                    }
                });
            }
        }
    }
);

/// Stores `√w u`, where `u = values - centres`, in the `H` columns of `scratch` from `1 + top`. Column 0
/// must hold `√w`. Returns the sums of `w u`.
#[inline(always)]
fn scale_band<S: Simd, T: Real, const H: usize>(
    simd: S,
    values: [&[T]; H],
    centres: [T; H],
    (scratch, top): (&mut Block<T>, usize),
) -> [f64; 4] {
    let (chunk_count, (elements, stride)) = (values[0].len() / UNROLL_LENGTH, scratch.values_mut());
    let (roots, stored) = elements.split_at_mut((1 + top) * stride);
    let (values, [roots], mut columns) = (
        split_into_chunks(values, chunk_count),
        split_into_chunks([&*roots], chunk_count),
        stored.chunks_exact_mut(stride),
    );
    let stored: [_; H] = std::array::from_fn(
        #[inline(always)]
        |_| columns.next().unwrap_or_default(),
    );
    let mut first_moments = [constant::<S, T>(simd, 0.0); 4];
    for chunk in 0..chunk_count {
        for i in 0..H {
            let (out, mut sum) = (
                &mut stored[i][chunk * UNROLL_LENGTH..][..UNROLL_LENGTH],
                constant::<S, T>(simd, 0.0),
            );
            for offset in vectors::<S, T>(UNROLL_LENGTH) {
                let root = load::<S, T>(simd, &roots[chunk], offset);
                let scaled = (load(simd, &values[i][chunk], offset) - centres[i]) * root;
                store::<S, T>(scaled, out, offset);
                sum = scaled.mul_add(root, sum);
            }
            first_moments[i] += sum;
        }
    }
    sum_lanes::<S, T>(first_moments)
}

/// Returns `Σ_rows w u[i]` at `[i]`, and `Σ_rows w u[i] u[j]` at `[i][j]` for `j ≤ i`. With
/// `centres_and_weights`, `u` is `values` minus the centres; without, `u` is `values` and `w` is 1.
#[inline(always)]
fn sum_diagonal_tile<S: Simd, T: Real, const H: usize>(
    simd: S,
    values: [&[T]; H],
    centres_and_weights: Option<([T; H], &[T])>,
) -> ([f64; 4], [[f64; 4]; H]) {
    let chunk_count = values[0].len() / UNROLL_LENGTH;
    let ([weights], values) = (
        split_into_chunks([centres_and_weights.map_or(values[0], |pair| pair.1)], chunk_count),
        split_into_chunks(values, chunk_count),
    );
    let mut first_moments = [constant::<S, T>(simd, 0.0); 4];
    let mut diagonal_block = [first_moments; H];
    for chunk in 0..chunk_count {
        for offset in vectors::<S, T>(UNROLL_LENGTH) {
            let mut deviations = unrolled!(H, |i| load::<S, T>(simd, &values[i][chunk], offset));
            if let Some((centres, _)) = centres_and_weights {
                deviations = unrolled!(H, |i| deviations[i] - centres[i]);
            }
            for i in 0..H {
                let weighted = if centres_and_weights.is_some() {
                    deviations[i] * load::<S, T>(simd, &weights[chunk], offset)
                } else {
                    deviations[i]
                };
                first_moments[i] += weighted;
                for j in 0..H {
                    if j <= i {
                        diagonal_block[i][j] =
                            weighted.mul_add(deviations[j], diagonal_block[i][j]);
                    }
                }
            }
        }
    }
    (sum_lanes::<S, T>(first_moments), unrolled!(H, |i| sum_lanes::<S, T>(diagonal_block[i])))
}

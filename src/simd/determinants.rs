//! The log-determinants of many small symmetric matrices, one in each row of a block.

use super::Block;
use super::column::write_ln;
use super::elementwise::{add_product_of, add_times};
use crate::numeric::{Real, with_scratch};

/// Writes the log-determinant of the `order × order` matrix in each row of `x`, from `column` on, or NaN if a
/// pivot is not above `tolerance` times its diagonal entry. Only the lower triangle is read.
///
/// It is an `L D Lᵀ` factorization in `f64`, in which each operation covers one entry of all the matrices.
pub(crate) fn write_log_determinants<T: Real>(
    x: &Block<T>,
    column: usize,
    order: usize,
    tolerance: f64,
    out: &mut [T],
) {
    // As in a block, the extra cache line spreads the entries over the sets of the cache.
    let (length, stride) = (x.padded_rows(), x.padded_rows() + 8);
    let lengths = [order * (order + 1) / 2 * stride, length, length, length];
    with_scratch(lengths, |[mut entries, factors, multipliers, results]| {
        let sources = (0..order).flat_map(|j| (j..order).map(move |i| column + j * order + i));
        for (entry, source) in entries.chunks_exact_mut(stride).zip(sources) {
            (entry.iter_mut().zip(x.column(source))).for_each(|(out, x)| *out = x.f64());
        }
        results.fill(0.0);
        for k in 0..order {
            let (current, remaining) = entries.split_at_mut((order - k) * stride);
            let get_entry = |i: usize| &current[(i - k) * stride..][..length];
            write_ln(get_entry(k), factors);
            add_times(1.0, factors, results);
            let pivots = get_entry(k).iter().zip(x.column(column + k * (order + 1)));
            for ((pivot, diagonal), (factor, result)) in
                pivots.zip(factors.iter_mut().zip(&mut *results))
            {
                *result =
                    if *pivot > tolerance * diagonal.f64().abs() { *result } else { f64::NAN };
                *factor = -1.0 / pivot;
            }
            let mut targets = remaining.chunks_exact_mut(stride);
            for j in k + 1..order {
                (multipliers.iter_mut().zip(factors.iter().zip(get_entry(j))))
                    .for_each(|(out, (factor, entry))| *out = factor * entry);
                for (i, target) in (j..order).zip(targets.by_ref()) {
                    add_product_of(multipliers, get_entry(i), &mut target[..length]);
                }
            }
            entries = remaining;
        }
        (out.iter_mut().zip(&*results)).for_each(|(out, &result)| *out = T::of(result));
    });
}

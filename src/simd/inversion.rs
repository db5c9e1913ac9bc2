//! Inverting one small matrix for each row of a block.

use super::Block;
use super::dispatch::*;
use super::math::{RUN, ln_run};
use super::tile::{load_run, store_run, unrolled};

/// The index of entry `(i, j)` of a symmetric matrix whose lower triangle is stored row by row.
#[inline(always)]
pub(crate) fn packed(i: usize, j: usize) -> usize {
    i.max(j) * (i.max(j) + 1) / 2 + i.min(j)
}

plain_kernel!(
    /// Inverts in place the positive definite `size × size` matrix in each row of `matrices`, whose columns
    /// are in [`packed`] order. Adds half the log-determinant of the original to `half_log_determinants`.
    pub(crate) fn invert_rows(
        simd: S,
        matrices: &mut Block<f64>,
        size: usize,
        half_log_determinants: &mut [f64],
    ) {
        let (values, stride) = matrices.values_mut();
        for offset in (0..half_log_determinants.len()).step_by(RUN * lanes::<S, f64>()) {
            // `entry!(i, j)` loads entry `(i, j)` of a run of matrices, and `entry!(i, j, |v| ..)` stores it.
            macro_rules! entry {
                ($i:expr, $j:expr) => {
                    load_run::<S, f64, RUN>(simd, values, packed($i, $j) * stride + offset)
                };
                ($i:expr, $j:expr, |$v:ident| $value:expr) => {
                    store_run::<S, f64, RUN>(
                        unrolled!(RUN, |$v| $value),
                        values,
                        packed($i, $j) * stride + offset,
                    )
                };
            }
            // The sweep operator, applied to every pivot, gives minus the inverse.
            for k in 0..size {
                let (pivot, previous_sum) =
                    (entry!(k, k), load_run::<S, f64, RUN>(simd, half_log_determinants, offset));
                let (log_pivot, inverse) = (
                    ln_run::<S, f64, RUN>(pivot),
                    unrolled!(RUN, |v| constant::<S, f64>(simd, 1.0) / pivot[v]),
                );
                store_run::<S, f64, RUN>(
                    unrolled!(RUN, |v| log_pivot[v].mul_add(0.5, previous_sum[v])),
                    half_log_determinants,
                    offset,
                );
                for i in (0..size).rev().filter(|&i| i != k) {
                    let row_entry = entry!(i, k);
                    let multiplier = unrolled!(RUN, |v| row_entry[v] * inverse[v]);
                    for j in (0..=i).filter(|&j| j != k) {
                        let (old, other) = (entry!(i, j), entry!(j, k));
                        entry!(i, j, |v| (-multiplier[v]).mul_add(other[v], old[v]));
                    }
                    entry!(i, k, |v| multiplier[v]);
                }
                entry!(k, k, |v| -inverse[v]);
            }
        }
        values.iter_mut().for_each(|x| *x = -*x);
    }
);

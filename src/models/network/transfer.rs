//! The forward maps that act on each unit alone, for slices of any length.

use crate::simd::dispatch::*;
use crate::simd::gemm::store_clipped;
use crate::simd::math::{RUN, exp_above_run, exp_run, min_exponent, select_by_precision};
use crate::simd::tile::load_padded;
use crate::simd::tile::{load_run, store_run, unrolled};

/// The forward map of a family of independent units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Identity,
    Logistic,
    Tanh,
    Exp,
}

/// Applies `f` to `values` in place, `RUN` vectors at a time. The remainder is padded.
#[inline(always)]
fn map_in_place<S: Simd, T: Real>(
    simd: S,
    values: &mut [T],
    f: impl Fn([Lanes<T, S>; RUN]) -> [Lanes<T, S>; RUN],
) {
    let mut runs = values.chunks_exact_mut(RUN * lanes::<S, T>());
    for run in &mut runs {
        store_run::<S, T, RUN>(f(load_run::<S, T, RUN>(simd, run, 0)), run, 0);
    }
    let (remainder, lane_count) = (runs.into_remainder(), lanes::<S, T>());
    if !remainder.is_empty() {
        let results = f(unrolled!(RUN, |v| load_padded::<S, T>(simd, remainder, v * lane_count)));
        (0..RUN).for_each(
            #[inline(always)]
            |v| store_clipped::<S, T>(results[v], remainder, v * lane_count),
        );
    }
}

kernel!(
    /// Replaces the natural parameters in `elements` by mean parameters. NaN is propagated.
    pub(crate) fn activate(simd: S, transfer: Transfer, elements: &mut [T]) {
        let (one, minimum) = (constant::<S, T>(simd, 1.0), T::of(min_exponent::<T>()));
        // Beyond this limit a unit is saturated to full precision, and its derivative is not yet subnormal.
        let saturation_limit = constant::<S, T>(simd, select_by_precision::<T, _>(300.0, 40.0));
        let maximum = constant::<S, T>(simd, -min_exponent::<T>());
        match transfer {
            Transfer::Identity => {}
            Transfer::Logistic | Transfer::Tanh => {
                let is_tanh = transfer == Transfer::Tanh;
                let [input_scale, output_scale] =
                    [-1.0, 1.0].map(|x| T::of(if is_tanh { 2.0 * x } else { x }));
                let (output_scale, output_offset) =
                    (splat(simd, output_scale), T::of(f64::from(is_tanh)));
                // Two short loops pipeline better than one long one.
                for elements in elements.chunks_mut(512) {
                    map_in_place::<S, T>(
                        simd,
                        elements,
                        #[inline(always)]
                        |x| {
                            let odds = exp_run::<S, T, RUN>(unrolled!(RUN, |v| (x[v]
                                * input_scale)
                                .min(saturation_limit)
                                .max(-saturation_limit)));
                            unrolled!(RUN, |v| x[v].simd_eq(x[v]).select(odds[v], x[v]))
                        },
                    );
                    map_in_place::<S, T>(
                        simd,
                        elements,
                        #[inline(always)]
                        |odds| unrolled!(RUN, |v| output_scale / (one + odds[v]) - output_offset),
                    );
                }
            }
            Transfer::Exp => map_in_place::<S, T>(
                simd,
                elements,
                #[inline(always)]
                |x| {
                    let values = exp_above_run::<S, T, RUN>(x, minimum);
                    unrolled!(RUN, |v| x[v]
                        .simd_le(maximum)
                        .select(values[v], x[v] * T::of(f64::INFINITY)))
                },
            ),
        }
    }
);

kernel!(
    /// Multiplies `gradients` by the derivative of `transfer`, computed from its output `values`.
    pub(crate) fn scale_by_derivative(
        _simd: S,
        transfer: Transfer,
        values: &[T],
        gradients: &mut [T],
    ) {
        let [a, b, c] = match transfer {
            Transfer::Identity => return,
            Transfer::Logistic => [0.0, 1.0, -1.0],
            Transfer::Tanh => [1.0, 0.0, -1.0],
            Transfer::Exp => [0.0, 1.0, 0.0],
        }
        .map(T::of);
        gradients
            .iter_mut()
            .zip(values)
            .for_each(|(gradient, &y)| *gradient *= a + y * (b + c * y));
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_values, create_vector, get_value, kernel_test};

    kernel_test!(transfers_and_derivatives_match_formulas, |n, d, k| {
        for transfer in [Transfer::Identity, Transfer::Logistic, Transfer::Tanh, Transfer::Exp] {
            let evaluate = |x: f64| match transfer {
                Transfer::Identity => (x, 1.0),
                Transfer::Logistic => (1.0 / (1.0 + (-x).exp()), 0.25 / (0.5 * x).cosh().powi(2)),
                Transfer::Tanh => (x.tanh(), x.cosh().powi(-2)),
                Transfer::Exp => (x.exp(), x.exp()),
            };
            let mut values = create_vector::<T>(n * k, |i| 3.0 * get_value(i, 0));
            let mut gradients = create_vector::<T>(n * k, |i| get_value(i, 1));
            activate(transfer, &mut values);
            assert_values::<T>(&values, n * k, |i| evaluate(3.0 * get_value(i, 0)).0);
            scale_by_derivative(transfer, &values, &mut gradients);
            assert_values::<T>(&gradients, n * k, |i| {
                get_value(i, 1) * evaluate(3.0 * get_value(i, 0)).1
            });
            let extremes = [-1e4, 1e4, f64::NAN];
            let mut values = extremes.map(T::of);
            activate(transfer, &mut values);
            assert_values::<T>(&values, 3, |i| evaluate(extremes[i]).0);
        }
    });
}

//! Tests of each block kernel against a scalar formula, in both precisions and at sizes with partial tiles.
//!
//! The values are small multiples of a quarter, so most results are exact.

mod noise;
mod panels;
mod states;

pub(crate) use noise::{create_seeds, draw_uniforms, draw_words};

use super::column::{look_up, write_exp, write_ln};
use super::elementwise::*;
use super::linear::{add_combinations, add_weighted_sums};
use super::quadratic::{add_centred_moments, subtract_present_squares, subtract_squares};
use super::softmax::{exponentiate, find_largest, rescale, subtract_largest};
use super::transpose::transpose;
use super::triangular::{add_scatter, pack_lower, subtract_distances};
use super::{Block, adam};
use crate::numeric::Real;

/// Counts of rows, columns and components that leave partial tiles at every lane count.
pub(crate) const SIZES: [(usize, usize, usize); 4] =
    [(1, 1, 1), (7, 3, 2), (67, 5, 7), (130, 19, 13)];

/// Defines a test that runs `$body` for several counts of rows `$n`, columns `$d` and components `$k`.
macro_rules! kernel_test {
    ($name:ident, |$n:ident, $d:ident, $k:ident| $body:block) => {
        #[test]
        fn $name() {
            #[allow(unused_variables)]
            fn check<T: $crate::numeric::Real>($n: usize, $d: usize, $k: usize) $body
            for (n, d, k) in $crate::simd::tests::SIZES {
                check::<f64>(n, d, k);
                check::<f32>(n, d, k);
            }
        }
    };
}

pub(crate) use kernel_test;

pub(crate) fn get_value(i: usize, j: usize) -> f64 {
    ((i * 7 + j * 13 + i * j) % 11) as f64 / 4.0 - 1.25
}

pub(crate) fn get_weight(i: usize, c: usize) -> f64 {
    ((i + 3 * c) % 4) as f64
}

/// [`get_value`], with NaN for some entries.
fn get_value_or_nan(i: usize, j: usize) -> f64 {
    if (i + 2 * j) % 5 == 1 { f64::NAN } else { get_value(i, j) }
}

/// A block whose padding rows are zero.
pub(crate) fn create_block<T: Real>(
    n: usize,
    d: usize,
    entry: impl Fn(usize, usize) -> f64,
) -> Block<T> {
    let mut block = Block::default();
    block.reshape(n, d);
    block.fill(0.0);
    (0..d).for_each(|j| (0..n).for_each(|i| block.column_mut(j)[i] = T::of(entry(i, j))));
    block
}

pub(crate) fn create_vector<T: Real>(length: usize, entry: impl Fn(usize) -> f64) -> Vec<T> {
    (0..length).map(|i| T::of(entry(i))).collect()
}

/// The sum of `term(i)` over `0..count`, skipping NaN.
pub(crate) fn sum_over(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).filter(|term| !term.is_nan()).sum()
}

/// Asserts an error of at most `tolerance * (1 + |expected|)`. A non-finite `expected` must match exactly.
#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64, tolerance: f64, index: usize) {
    let is_close = match expected.is_finite() {
        true => (actual - expected).abs() <= tolerance * (1.0 + expected.abs()),
        false => actual == expected || (actual.is_nan() && expected.is_nan()),
    };
    assert!(is_close, "entry {index}: {actual} is not {expected}");
}

#[track_caller]
pub(crate) fn assert_values<T: Real>(
    actual: &[impl Real],
    count: usize,
    expected: impl Fn(usize) -> f64,
) {
    for (i, actual) in actual[..count].iter().enumerate() {
        assert_close(actual.f64(), expected(i), 16.0 * T::PRECISION, i);
    }
}

/// Asserts that `score` matches `log_density` on `x`, and reports each of `invalid_values` as non-finite.
#[track_caller]
pub(crate) fn assert_scores<T: Real>(
    mut x: Vec<T>,
    invalid_values: &[f64],
    score: impl Fn(&[T], &mut [T]) -> bool,
    log_density: impl Fn(f64) -> f64,
) {
    let (mut out, last) = (x.clone(), x.len() - 1);
    assert!(score(&x, &mut out));
    // The scalar formulas lose several digits to cancellation.
    let tolerance = (16.0 * T::PRECISION).max(1e-12);
    (0..=last).for_each(|i| assert_close(out[i].f64(), log_density(x[i].f64()), tolerance, i));
    for &value in invalid_values.iter().chain(&[f64::NAN, f64::INFINITY]) {
        x[last] = T::of(value);
        assert!(!score(&x, &mut out) && !out[last].f64().is_finite(), "x = {value} is accepted");
    }
}

#[track_caller]
pub(crate) fn assert_block<T: Real>(block: &Block<T>, expected: impl Fn(usize, usize) -> f64) {
    (0..block.width())
        .for_each(|j| assert_values::<T>(block.column(j), block.rows(), |i| expected(i, j)));
}

kernel_test!(products_match_sums, |n, d, k| {
    let (x, columns) = (create_block::<T>(n, d, get_value), Vec::from_iter(0..d));
    let mut out = create_block::<T>(n, k, get_weight);
    let mut sums = vec![1.0; k * d];
    add_weighted_sums(&x, &columns, &out, &columns, d, &mut sums);
    assert_values::<T>(&sums, k * d, |index| {
        1.0 + sum_over(n, |i| get_weight(i, index / d) * get_value(i, index % d))
    });
    add_combinations(
        &x,
        &columns,
        &create_vector::<T>(d * k, |index| get_value(index, 1)),
        &mut out,
    );
    assert_block(&out, |i, c| {
        get_weight(i, c) + sum_over(d, |j| get_value(j * k + c, 1) * get_value(i, j))
    });
});

kernel_test!(squares_and_moments_match_sums, |n, d, k| {
    let columns = Vec::from_iter(0..d);
    let table = create_vector::<T>(2 * d * k, |index| get_value(index, 2));
    let indices: Vec<[usize; 2]> = (0..d).map(|j| [j, d + j]).collect();
    for (entry, has_missing) in [(get_value as fn(_, _) -> _, false), (get_value_or_nan, true)] {
        let (x, mut out) = (create_block::<T>(n, d, entry), create_block::<T>(n, k, get_weight));
        let mut sums = vec![0.0; 2 * d * k];
        add_centred_moments(
            &x,
            (&columns, has_missing),
            &table,
            &out,
            (&indices, 2 * d),
            &mut sums,
        );
        assert_values::<T>(&sums, 2 * d * k, |index| {
            let (c, j, power) = (index / (2 * d), index % d, 1 + (index / d % 2) as i32);
            sum_over(n, |i| get_weight(i, c) * (entry(i, j) - get_value(c * d + j, 2)).powi(power))
        });
        let subtract =
            if has_missing { subtract_present_squares::<T> } else { subtract_squares::<T> };
        subtract(&x, &columns, &table, &mut out);
        assert_block(&out, |i, c| {
            let get_coefficient = |j: usize, p: usize| get_value(2 * (j * k + c) + p, 2);
            get_weight(i, c)
                - sum_over(d, |j| {
                    (get_coefficient(j, 0) * entry(i, j) + get_coefficient(j, 1)).powi(2)
                })
        });
    }
});

kernel_test!(triangular_kernels_match_sums, |n, d, k| {
    let (x, centre) =
        (create_block::<T>(n, d, get_value), create_vector::<T>(d, |j| get_value(j, 5)));
    let get_deviation = |i: usize, j: usize| get_value(i, j) - get_value(j, 5);
    let lower = create_vector::<f64>(d * d, |index| {
        f64::from(index % d >= index / d) * get_value(index, 3)
    });
    let (mut packed, mut out) = (Vec::new(), create_block::<T>(n, 1, get_weight));
    let mut sums = vec![0.0; d * (d + 3) / 2];
    add_scatter(&x, 0, &centre, out.column(0), &mut Block::default(), &mut sums);
    assert_values::<T>(&sums, d, |j| sum_over(n, |i| get_weight(i, 0) * get_deviation(i, j)));
    for a in 0..d {
        let expected =
            |b| sum_over(n, |i| get_weight(i, 0) * get_deviation(i, a) * get_deviation(i, b));
        assert_values::<T>(&sums[d + a * (a + 1) / 2..], a + 1, expected);
    }
    pack_lower(&lower, d, 0.5, &mut packed);
    subtract_distances(&x, 0, &centre, &packed, T::of(2.0), out.column_mut(0));
    let whiten = |i: usize, a: usize| 0.5 * sum_over(d, |b| lower[b * d + a] * get_deviation(i, b));
    assert_block(&out, |i, _| get_weight(i, 0) + 2.0 - sum_over(d, |a| whiten(i, a).powi(2)));
});

kernel_test!(softmax_kernels_match_formulas, |n, d, k| {
    let get_max = |i: usize| (0..k).map(|c| get_value(i, c)).fold(f64::MIN, f64::max);
    let get_total = |i: usize| sum_over(k, |c| get_value(i, c).exp());
    let mut x = create_block::<T>(n, k, get_value);
    let [mut log_totals, mut scales] = [(); 2].map(|()| create_block::<T>(n, 1, |_, _| 1.0));
    find_largest(&x, scales.column_mut(0));
    assert_block(&scales, |i, _| {
        (0..k).position(|c| get_value(i, c) == get_max(i)).unwrap() as f64
    });
    subtract_largest(&mut x);
    assert_block(&x, |i, c| get_value(i, c) - get_max(i));
    exponentiate(&mut x, -40.0, log_totals.column_mut(0), scales.column_mut(0));
    assert_block(&log_totals, |i, _| 1.0 + get_total(i).ln() - get_max(i));
    scales.column_mut(0)[n..].fill(T::of(0.0));
    let mut totals = vec![0.0; k];
    rescale(&mut x, scales.column(0), &mut totals);
    assert_block(&x, |i, c| get_value(i, c).exp() / get_total(i));
    assert_values::<T>(&totals, k, |c| sum_over(n, |i| get_value(i, c).exp() / get_total(i)));
});

kernel_test!(elementwise_arithmetic_matches_formulas, |n, d, k| {
    let (x, mut out) = (create_block::<T>(n, 2, get_value), create_block::<T>(n, 1, get_weight));
    let expected = sum_over(n, |i| get_weight(i, 0) * get_value(i, 0));
    assert_eq!(weighted_sum(x.column(0), out.column(0)), expected);
    fill(out.column_mut(0), T::of(3.0));
    add_constant(out.column_mut(0), T::of(0.5));
    add_times(T::of(2.0), x.column(0), out.column_mut(0));
    add_product_of(x.column(0), x.column(1), out.column_mut(0));
    scale_and_shift(out.column_mut(0), T::of(-2.0), T::of(1.0));
    multiply(x.column(1), out.column_mut(0));
    floor_to_infinity(out.column_mut(0), T::of(-5.1));
    assert_block(&out, |i, _| {
        let (a, b) = (get_value(i, 0), get_value(i, 1));
        Some(b * (1.0 - 2.0 * (3.5 + 2.0 * a + a * b)))
            .filter(|&x| x > -5.1)
            .unwrap_or(f64::NEG_INFINITY)
    });
    for power in [1, 2] {
        write_power_sums(&x, 0..2, power == 2, out.column_mut(0));
        assert_block(&out, |i, _| sum_over(2, |j| get_value(i, j).powi(power)));
    }
});

kernel_test!(predicates_find_the_last_row, |n, d, k| {
    let mut x = create_block::<T>(n, 1, |_, _| 0.0);
    assert!(
        all_finite(x.column(0))
            && all_equal(x.column(0))
            && is_within_magnitude(x.column(0), T::of(1.0))
    );
    x.column_mut(0)[n - 1] = T::of(f64::INFINITY);
    assert!(
        !all_finite(x.column(0))
            && !all_equal(x.column(0))
            && !is_within_magnitude(x.column(0), T::of(1.0))
    );
});

kernel_test!(missing_value_kernels_match_formulas, |n, d, k| {
    let (x, weights) =
        (create_block::<T>(n, d, get_value_or_nan), create_block::<T>(n, 1, get_weight));
    let (mut counts, mut out) = (Vec::new(), create_block::<T>(n, 1, get_weight));
    let count_missing = |i: usize| sum_over(d, |j| f64::from(get_value_or_nan(i, j).is_nan()));
    count_missing_values(&x, 0..d, &mut counts);
    assert_values::<T>(&counts, n, count_missing);
    let is_complete = |i: usize| f64::from(count_missing(i) == 0.0);
    let other_weight = split_weights(&counts, weights.column(0), out.column_mut(0));
    assert_eq!(other_weight, sum_over(n, |i| get_weight(i, 0) * (1.0 - is_complete(i))));
    add_where(&counts, [weights.column(0); 2], out.column_mut(0));
    assert_block(&out, |i, _| 3.0 * get_weight(i, 0) * is_complete(i));
    mark_missing(x.column(0), out.column_mut(0));
    assert_block(&out, |i, _| f64::from(get_value_or_nan(i, 0).is_nan()));
    replace_missing(x.column(0), T::of(0.0), T::of(9.0), out.column_mut(0));
    assert_block(&out, |i, _| get_value_or_nan(i, 0).min(9.0));
});

kernel_test!(column_kernels_match_formulas, |n, d, k| {
    let mut x = create_block::<T>(n, d, get_weight);
    let mut out = create_block::<T>(n, 1, get_weight);
    assert!(look_up(x.column(0), &[5.0, 6.0, 7.0, 8.0, f64::NAN].map(T::of), out.column_mut(0)));
    assert_block(&out, |i, _| 5.0 + get_weight(i, 0));
    write_ln(out.column(0), x.column_mut(0));
    assert_values::<T>(x.column(0), n, |i| (5.0 + get_weight(i, 0)).ln());
    transpose(&create_vector::<T>(n * d, |index| get_value(index / d, index % d)), &mut x);
    assert_block(&x, get_value);
    write_exp(x.column(0), out.column_mut(0));
    assert_block(&out, |i, _| get_value(i, 0).exp());
    let gradient = create_vector::<T>(n, |i| get_value(i, 0));
    assert_eq!(adam::sum_squares(&gradient), sum_over(n, |i| get_value(i, 0).powi(2)));
});

#[cfg(feature = "sampled")]
kernel_test!(layer_products_match_sums, |n, d, k| {
    use super::products::{Inputs, WeightMatrix, add_product, add_transposed, blend, inner};
    let (a, mut b) =
        (create_vector::<T>(n, |i| get_value(i, 0)), create_vector::<T>(n, |i| get_value(i, 1)));
    assert_eq!(inner(&a, &b), sum_over(n, |i| get_value(i, 0) * get_value(i, 1)));
    blend(&mut b, T::of(0.5), T::of(2.0), &a);
    assert_values::<T>(&b, n, |i| 0.5 * get_value(i, 1) + 2.0 * get_value(i, 0));
    let x = create_block::<T>(n, d, get_value);
    let (values, stride) = x.values();
    let mut rows = vec![T::of(1.0); n * d];
    add_transposed(values, stride, d, &mut rows);
    assert_values::<T>(&rows, n * d, |index| 1.0 + get_value(index / d, index % d));
    let weights = create_vector::<T>(n * k, |index| get_weight(index / k, index % k));
    let weights = WeightMatrix { values: &weights, inputs: n, outputs: k, strides: [k, 1] };
    let mut out = create_block::<T>(k, d, |_, _| 1.0);
    let (outputs, output_stride) = out.values_mut();
    add_product(weights, Inputs::Numbers(values, [1, stride]), None, outputs, output_stride);
    assert_block(&out, |c, j| 1.0 + sum_over(n, |i| get_weight(i, c) * get_value(i, j)));
});

kernel_test!(all_within_applies_each_option, |n, d, k| {
    let mut x = create_block::<T>(n, 1, get_weight);
    for value in [-2.0, -1.0, 0.5, 2.0, 4.0, 5.0, f64::NAN] {
        x.column_mut(0)[n - 1] = T::of(value);
        for flags in 0..8 {
            let [requires_integer, is_open, allows_missing] = [1, 2, 4].map(|bit| flags & bit != 0);
            let is_valid = (-1.0..=4.0).contains(&value)
                && !(is_open && [-1.0, 4.0].contains(&value))
                && !(requires_integer && value.fract() != 0.0);
            let actual = all_within(
                x.column(0),
                [-1.0, 4.0].map(T::of),
                requires_integer,
                is_open,
                allows_missing,
            );
            assert_eq!(actual, is_valid || (allows_missing && value.is_nan()), "{value}, {flags}");
        }
    }
});

kernel_test!(copies_preserve_the_gaps_between_runs, |n, d, k| {
    let (run_length, stride) = (16 * k, 16 * k + 3);
    let values = create_vector::<T>(d * run_length, |index| index as f64);
    let mut out = vec![T::of(-1.0); d * stride];
    copy_runs(&values, run_length, &mut out, stride);
    assert_values::<f64>(&out, d * stride, |index| match (index / stride, index % stride) {
        (j, i) if i < run_length => (j * run_length + i) as f64,
        _ => -1.0,
    });
    let columns: [_; 8] = std::array::from_fn(|j| create_vector(n, |i| (11 * i + j) as f64));
    let mut out = vec![-1.0; 11 * n];
    super::transpose::interleave(columns.each_ref().map(Vec::as_slice), &mut out, 11);
    assert_values::<f64>(&out, 11 * n, |index| if index % 11 < 8 { index as f64 } else { -1.0 });
});

type AdamUpdate<T> = fn(&[T], [f64; 2], [f64; 2], &mut [T], &mut [T], &mut [T]);

fn assert_adam_update<T: Real>(length: usize, update: AdamUpdate<T>) {
    let [gradient, mut averages, mut out] =
        [0, 1, 2].map(|j| create_vector::<T>(length, |i| get_value(i, j)));
    let mut squares = create_vector::<T>(length, |i| get_weight(i, 0));
    update(&gradient, [0.75, 0.875], [0.5, 0.125], &mut averages, &mut squares, &mut out);
    let get_average = |i| 0.75 * get_value(i, 1) + 0.25 * get_value(i, 0);
    let get_square = |i| 0.875 * get_weight(i, 0) + 0.125 * get_value(i, 0).powi(2);
    assert_values::<T>(&averages, length, get_average);
    assert_values::<T>(&squares, length, get_square);
    // The Heron step of `update_narrow` leaves the square of an `f32` rounding error.
    let tolerance = (16.0 * T::PRECISION).max(1e-14);
    for i in 0..length {
        let expected = get_value(i, 2) + 0.5 * get_average(i) / (get_square(i).sqrt() + 0.125);
        assert_close(out[i].f64(), expected, tolerance, i);
    }
}

kernel_test!(adam_updates_match_formula, |n, d, k| {
    assert_adam_update::<T>(n, adam::update);
    assert_adam_update(k * adam::NARROW_RUN, adam::update_narrow);
});

#[test]
fn invert_rows_matches_nalgebra() {
    use super::inversion::{invert_rows, packed};
    for (n, d, _) in SIZES {
        let create_matrix = |row: usize| {
            let factor = nalgebra::DMatrix::from_fn(d, d, |i, j| get_value(row + i, j));
            &factor * factor.transpose() + nalgebra::DMatrix::identity(d, d)
        };
        let indices = Vec::from_iter((0..d).flat_map(|i| (0..=i).map(move |j| (i, j))));
        let mut matrices = create_block::<f64>(n, indices.len(), get_value);
        let mut half_log_determinants = vec![1.0; matrices.padded_rows()];
        for row in 0..matrices.padded_rows() {
            let matrix = create_matrix(row);
            indices
                .iter()
                .for_each(|&(i, j)| matrices.column_mut(packed(i, j))[row] = matrix[(i, j)]);
        }
        invert_rows(&mut matrices, d, &mut half_log_determinants);
        for row in 0..n {
            let cholesky = create_matrix(row).cholesky().unwrap();
            assert_close(
                half_log_determinants[row],
                1.0 + 0.5 * cholesky.ln_determinant(),
                1e-12,
                row,
            );
            let inverse = cholesky.inverse();
            for (column, &index) in indices.iter().enumerate() {
                assert_close(matrices.column(column)[row], inverse[index], 1e-12, row);
            }
        }
    }
}

#[test]
fn wide_instructions_match_formulas_or_return_none() {
    use super::dispatch::*;
    use super::wide::{estimate_inverse_sqrt, exp2_sixteenths};
    kernel!(
        fn apply_instructions(simd: S, x: T) -> [Option<T>; 2] {
            let x = splat(simd, x);
            [
                estimate_inverse_sqrt::<S, T>(x).map(|y| y[0]),
                exp2_sixteenths::<S, T>(x).map(|y| y[0]),
            ]
        }
    );
    assert_eq!(apply_instructions(2.0_f32), [None; 2]);
    for i in 0..16 {
        let x = f64::from_bits((1.0 + i as f64).to_bits() + i);
        let results = apply_instructions(x);
        assert_eq!(results.map(|y| y.is_some()), [super::instruction_set() == "avx512"; 2]);
        if let [Some(inverse_root), Some(table_entry)] = results {
            assert_close(inverse_root * x.sqrt(), 1.0, 0.5_f64.powi(14), i as usize);
            let power = f64::from_bits(table_entry.to_bits() + (i << 48));
            assert_close(power, (i as f64 / 16.0).exp2(), f64::EPSILON, i as usize);
        }
    }
}

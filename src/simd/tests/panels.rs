//! Tests of the panel kernels, for one matrix and for a lane batch of different matrices.

use super::{SIZES, assert_close, get_value, sum_over};
use crate::simd::dense::*;
use crate::simd::panel::{LINE, Panel};
use crate::simd::reflect::{ReflectionArray, forward_substitute, log_density_at_mean, reflect};
use crate::simd::states::maximize;

/// Each of [`SIZES`] with each lane count.
fn iter_shapes() -> impl Iterator<Item = (usize, usize, usize, usize)> {
    SIZES.into_iter().flat_map(|(n, d, k)| [(n, d, k, 1), (n, d, k, LINE)])
}

fn iter_indices(
    rows: usize,
    columns: usize,
    lanes: usize,
) -> impl Iterator<Item = (usize, usize, usize)> {
    (0..rows * columns * lanes).map(move |x| (x % rows, x / rows % columns, x / rows / columns))
}

fn create_panel(rows: usize, columns: usize, lanes: usize, seed: usize) -> Panel {
    let mut panel = Panel::from_fn((rows, columns), lanes, |_, _| 0.0);
    for (i, j, lane) in iter_indices(rows, columns, lanes) {
        panel[(i, j, lane)] = get_value(i + 2 * lane, j + lane + seed);
    }
    panel
}

#[track_caller]
fn assert_panel(panel: &Panel, expected: impl Fn(usize, usize, usize) -> f64) {
    let shape = panel.shape;
    for (index, (i, j, lane)) in iter_indices(shape.rows, shape.columns, shape.lanes).enumerate() {
        assert_close(panel[(i, j, lane)], expected(i, j, lane), 1e-11, index);
    }
}

#[test]
fn products_match_sums() {
    for (n, d, k, lanes) in iter_shapes() {
        let (a, initial) = (create_panel(n, d, lanes, 0), create_panel(n, k, lanes, 1));
        for options in [Product::PLAIN, Product::ADDED, Product::OUTER, Product::SYMMETRIC] {
            for b_lanes in [1, lanes] {
                let orient = |p, j| if options.transposed { (j, p) } else { (p, j) };
                let (b, mut out) =
                    (create_panel(orient(d, k).0, orient(d, k).1, b_lanes, 2), initial.clone());
                multiply(out.view_mut(), a.view(), b.view(), options);
                assert_panel(&out, |i, j, lane| {
                    if options.lower && i < j {
                        return out[(i, j, lane)];
                    }
                    let get_b = |(row, column)| b[(row, column, lane % b_lanes)];
                    f64::from(options.adds) * initial[(i, j, lane)]
                        + sum_over(d, |p| a[(i, p, lane)] * get_b(orient(p, j)))
                });
            }
        }
    }
}

#[test]
fn copies_and_comparisons_match_definitions() {
    for (n, d, _, lanes) in iter_shapes() {
        let (source, mut out) = (create_panel(n, d, lanes, 0), create_panel(n + 9, d, lanes, 1));
        copy(out.view_mut(), source.view());
        assert_panel(&out, |i, j, lane| if i < n { source[(i, j, lane)] } else { 0.0 });
        assert!(!rows_agree(source.view(), out.view(), 1.0));
        set_diagonal(out.view_mut(), 2.5);
        assert_panel(&out, |i, j, _| if i == j { 2.5 } else { 0.0 });

        let (mut out, mut marks) = (source.clone(), create_panel(n, 1, lanes, 0));
        let largest = (0..d).map(|j| source[(n - 1, j, lanes - 1)].abs()).fold(0.0, f64::max);
        out[(n - 1, d - 1, lanes - 1)] += 0.125 * largest;
        assert!(rows_agree(source.view(), out.view(), 0.125));
        assert!(!rows_agree(source.view(), out.view(), 0.124));

        let (mut out, is_marked) = (source.clone(), |i, lane| (i + lane) % 3 == 0);
        iter_indices(n, 1, lanes)
            .filter(|&(i, _, lane)| is_marked(i, lane))
            .for_each(|index| marks[index] = f64::NAN);
        clear_rows(out.view_mut(), marks.view());
        assert_panel(
            &out,
            |i, j, lane| if is_marked(i, lane) { 0.0 } else { source[(i, j, lane)] },
        );

        let [source, mut out] = [(); 2].map(|()| create_panel(d, d, lanes, 0));
        symmetrize(out.view_mut());
        assert_panel(&out, |i, j, lane| {
            let value = source[(i.max(j), i.min(j), lane)];
            if i == j { value.max(0.0) } else { value }
        });
    }
}

/// A lower-trapezoidal panel with a positive diagonal, times `scale`.
fn create_pivots(rows: usize, columns: usize, lanes: usize, scale: f64) -> Panel {
    let mut pivots = create_panel(rows, columns, lanes, 3);
    for index @ (i, j, _) in iter_indices(rows, columns, lanes) {
        pivots[index] = scale * (f64::from(i >= j) * pivots[index] + 4.0 * f64::from(i == j));
    }
    pivots
}

#[test]
fn reflections_preserve_the_covariance() {
    // The scale 1e-4 makes a single matrix swap columns, and 1e-8 makes a lane batch fail.
    for ((_, d, k, lanes), scale) in iter_shapes().flat_map(|x| [(x, 1.0), (x, 1e-4), (x, 1e-8)]) {
        let rows = d + 7 * k;
        let (old_pivots, old_free) =
            (create_pivots(rows, d, lanes, scale), create_panel(rows, k, lanes, 0));
        let (mut pivots, mut free, mut inverses) =
            (old_pivots.clone(), old_free.clone(), Panel::default());
        let mut array =
            ReflectionArray { pivots: pivots.view_mut(), free: free.view_mut(), floors: &[] };
        let is_accurate = reflect(&mut array, &mut inverses, &mut Default::default());
        assert_eq!(is_accurate, lanes == 1 || scale > 1e-8);
        if !is_accurate {
            continue;
        }
        assert_panel(&inverses, |i, _, lane| pivots[(i, i, lane)].abs().recip());
        assert_panel(&pivots, |i, j, lane| f64::from(i >= j) * pivots[(i, j, lane)]);
        for (i, j, lane) in iter_indices(rows, rows, lanes).filter(|(i, j, _)| j <= i) {
            let dot_rows = |x: &Panel| {
                (0..x.shape.columns).map(|p| x[(i, p, lane)] * x[(j, p, lane)]).sum::<f64>()
            };
            let actual = dot_rows(&pivots) + if j < d { 0.0 } else { dot_rows(&free) };
            assert_close(actual, dot_rows(&old_pivots) + dot_rows(&old_free), 1e-11, i);
        }
    }
}

#[test]
fn substitution_and_log_peak_match_formulas() {
    for (n, d, _, lanes) in iter_shapes() {
        let (pivots, coefficients) =
            (create_pivots(d + n, d, lanes, 1.0), create_panel(d, 1, lanes, 1));
        let (mut inverses, mut column) = (coefficients.clone(), create_panel(d + n, 1, lanes, 0));
        iter_indices(d, 1, lanes)
            .for_each(|(i, _, lane)| inverses[(i, 0, lane)] = pivots[(i, i, lane)].recip());
        let get_residual = |i, _, lane| f64::from(i >= d) * get_value(i, lane);
        for (i, _, lane) in iter_indices(d + n, 1, lanes) {
            column[(i, 0, lane)] = get_residual(i, 0, lane)
                + sum_over(d, |j| pivots[(i, j, lane)] * coefficients[(j, 0, lane)]);
        }
        let squares = forward_substitute(&pivots.view(), &inverses, column.column_mut(0));
        assert_panel(&column, get_residual);
        assert_close(squares, coefficients.column(0).iter().map(|x| x * x).sum(), 1e-12, 0);
        inverses[(0, 0)] = 0.0;
        let variances =
            iter_indices(d, 1, lanes).skip(1).map(|(i, _, lane)| pivots[(i, i, lane)].powi(2));
        let expected = variances.map(|x| -0.5 * (std::f64::consts::TAU * x).ln()).sum();
        assert_close(log_density_at_mean(&inverses), expected, 1e-12, 0);
    }
}

#[test]
fn max_plus_product_selects_the_first_maximum() {
    for (n, d, k, lanes) in iter_shapes() {
        let (a, b) = (create_panel(n, d, lanes, 0), create_panel(k, d, 1, 1));
        let stride = a.shape.lines() * LINE;
        let (mut out, mut choices) = (vec![f64::NAN; k * stride], vec![u16::MAX; k * stride]);
        maximize(&a.view(), &b.view(), &mut out, &mut choices);
        for (i, l, lane) in iter_indices(n, k, lanes) {
            let sums = (0..d).map(|j| (a[(i, j, lane)] + b[(l, j)], j as u16));
            let expected = sums.reduce(|best, next| if next.0 > best.0 { next } else { best });
            let index = l * stride + i * lanes + lane;
            assert_eq!(Some((out[index], choices[index])), expected);
        }
    }
}

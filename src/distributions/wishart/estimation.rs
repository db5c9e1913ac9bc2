//! Maximum likelihood for the Wishart family.

use nalgebra::Dim;

use super::kernel::WishartKernel;
use super::{Wishart, compute_factor, solve_degrees};
use crate::distributions::normal::factor::{
    self, compute_covariance_divergence, covariance_entry, log_determinant,
};
use crate::distributions::normal::{triangle, unpack};
use crate::error::in_range;
use crate::family::batch::{Block, Kernel, Layout, Scorer};
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::linalg::{add_scaled, diagonal};
use crate::numeric::special::{ln_multigamma_excess, ln_ratio, multidigamma_deficit};
use crate::numeric::{Buffer, Real, zeros};
use crate::simd::determinants::write_log_determinants;
use crate::{Error, Result};

/// The `ν` at which the variance of a diagonal entry is at its `floor`, and that entry's column. A `ν` below
/// `d + 1` cannot collapse, so it is not limited.
fn get_max_degrees(floor: VarianceFloor<'_>, lower: &[f64], d: usize) -> (f64, usize) {
    let get_limit = |j: usize| {
        let (column, mean) = (j * (d + 1), covariance_entry(lower, d, j, j));
        ((2.0 * mean / floor.min_variance(column, mean) * mean).max((d + 1) as f64), column)
    };
    (0..d).map(get_limit).fold((f64::INFINITY, 0), |a, b| if b.0 < a.0 { b } else { a })
}

/// The size of the terms of `log det M - tr(M⁻¹X)` near the mean `M`, whose Cholesky factor is `lower`.
fn estimate_term_size(lower: &[f64], d: usize) -> f64 {
    let get_size = |(j, root): (usize, f64)| {
        covariance_entry(lower, d, j, j) / (root * root) + 2.0 * root.ln().abs()
    };
    diagonal(lower, d).enumerate().map(get_size).sum()
}

fn estimate(d: usize, sums: SufficientStatistics<'_>, p: &mut [f64]) -> Result<EstimateStatus> {
    let (values, weight) = sums.values.split_at(sums.values.len() - 1);
    in_range("the sum of the matrices", values.iter().sum())?;
    p[1..].copy_from_slice(&compute_factor(&unpack(&values[1..], d, [weight[0].recip(); 2]), d));
    let max_degrees = get_max_degrees(sums.floor, &p[1..], d).0;
    let difference = log_determinant(&p[1..], d) - values[0] / weight[0];
    let is_resolved = difference > 256.0 * f64::EPSILON * estimate_term_size(&p[1..], d);
    p[0] = if is_resolved { solve_degrees(difference, d).min(max_degrees) } else { max_degrees };
    match p[0].is_finite() && difference.is_finite() {
        true => Ok(EstimateStatus::Done),
        false => Err(Error::no_maximum().at_column(0)),
    }
}

fn write_gradient(d: usize, target: &[f64], p: &[f64], gradient: &mut [f64]) {
    let to_normal = |p: &[f64]| [&vec![0.0; d], &p[1..]].concat();
    let mut normal_gradient = zeros(d + d * d);
    factor::write_gradient(d, &to_normal(target), &to_normal(p), &mut normal_gradient);
    (gradient[1..].iter_mut().zip(&normal_gradient[d..])).for_each(|(out, x)| *out = p[0] * x);
    gradient[0] = 0.5
        * (multidigamma_deficit(0.5 * p[0], d)
            - multidigamma_deficit(0.5 * target[0], d)
            - compute_covariance_divergence(&target[1..], &p[1..], d));
}

/// The sums are of the statistic, and then of 1. That total is exact even if the row weights are `f32`s.
impl<D: Dim> Estimable for Wishart<D> {
    crate::family::verified_normalization!();

    fn sum_count(&self) -> usize {
        self.dim().saturating_add(1)
    }

    /// Changes a column of the Cholesky factor along the factor's column for the row of `index`.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let Some(entry) = index.checked_sub(1) else { return p[0] += change };
        let (d, row) = (self.order(), entry % self.order());
        let axis = Buffer::from(&p[1 + row * d..][..d]);
        add_scaled(&mut p[index - row..][..d], change / axis[row], &axis);
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let d = self.order();
        out.push(Quantity::positive("degrees", p[0]).with_floor_columns(d * d));
        for (name, divisor) in [("scale", p[0]), ("mean", 1.0)] {
            out.extend(triangle(d).map(|(i, j)| {
                let create = if i == j { Quantity::positive } else { Quantity::real };
                create(name, covariance_entry(&p[1..], d, i, j) / divisor).index(i).index(j)
            }));
        }
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        estimate(self.order(), sums, p)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let (max_degrees, column) = get_max_degrees(floor, &p[1..], self.order());
        if FlooredVariance::raise(&mut p[0].recip(), max_degrees.recip()) {
            p[0] = p[0].min(max_degrees);
            floored.push(FlooredVariance::in_column(column));
        }
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        write_gradient(self.order(), target, p, gradient);
        true
    }

    fn expected_sums(&self, p: &[f64], _: &[f64], out: &mut [f64]) {
        self.standard_to_mean(p, &mut out[..self.dim()]);
        out[self.dim()] = 1.0;
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let d = self.order() as f64;
        0.25 * d * (d + 1.0) * ln_ratio(p[0], reference[0].max(d + 1.0)).max(0.0)
    }

    /// The logarithms of the diagonal, and the correlations.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        let (d, get_root) = (self.order(), |j: usize| x[j * (self.order() + 1)].sqrt());
        out.extend(triangle(d).map(|(i, j)| match i == j {
            true => x[i * d + j].ln(),
            false => x[i * d + j] / get_root(i) / get_root(j),
        }));
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend(p[1..].iter().chain(&p[..1]));
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(WishartKernel::new(Wishart::new(self.order()), layout))
    }

    /// The kernel computes in `f64`, and the scalar formula costs a factorization for each distribution, so the
    /// limit on the terms is always the one that leaves an error of about 1e-10.
    fn linear_form(&self, p: &[f64], _: f64, theta: &mut [f64]) -> Option<f64> {
        const LARGEST_TERM: f64 = 1e6;
        let (d, a) = (self.order(), 0.5 * p[0]);
        theta[self.dim()] = 0.0;
        self.standard_to_natural(p, theta).ok()?;
        (a * estimate_term_size(&p[1..], d) < LARGEST_TERM)
            .then(|| a * (d as f64 - log_determinant(&p[1..], d)) - ln_multigamma_excess(a, d))
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_output: usize,
    ) {
        let d = self.order();
        write_log_determinants(x, column, d, 0.0, out.column_mut(first_output));
        for ((i, j), output) in triangle(d).zip(first_output + 1..) {
            out.column_mut(output).copy_from_slice(x.column(column + i * d + j));
        }
        out.column_mut(first_output + self.dim()).fill(T::of(1.0));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }
}

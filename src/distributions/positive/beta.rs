//! The beta family.

use nalgebra::Const;
use rand::Rng;

use super::Dirichlet;
use crate::Result;
use crate::data::Support;
use crate::error::require_positive;
use crate::family::batch::{Block, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::{Real, zeros};
use crate::simd::column::{map, write_ln};
use crate::simd::dispatch::*;
use crate::simd::math::ln_normal;

/// A proportion between 0 and 1, which with its complement is a [`Dirichlet`] pair:
/// `s(x) = (log x, log(1 - x))`, `θ = (α - 1, β - 1)`, `h = 1` and `ψ = log B(α, β)`.
///
/// The standard coordinates are `α` and `β`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beta;

/// The Dirichlet family of `(x, 1 - x)`.
fn as_dirichlet() -> Dirichlet<Const<2>> {
    Dirichlet::new(Const::<2>)
}

impl Beta {
    /// The distribution with these two shapes. Its mean is `alpha / (alpha + beta)`.
    pub fn with(alpha: f64, beta: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [alpha, beta])
    }
}

impl<T: Real> Point<Standard, Beta, T> {
    /// The first shape, `α`.
    pub fn alpha(&self) -> T {
        self.coords()[0]
    }

    /// The second shape, `β`.
    pub fn beta(&self) -> T {
        self.coords()[1]
    }
}

impl Manifold for Beta {
    delegate!(|_| as_dirichlet(); dim);
}

impl ExponentialFamily for Beta {
    delegate!(|_| as_dirichlet(); log_base_measure, is_natural, is_mean, reference);

    fn support(&self, _: usize) -> Support {
        Support::UNIT
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0].ln(), (-x[0]).ln_1p()]);
    }
}

impl Legendre for Beta {
    delegate!(|_| as_dirichlet(); log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for Beta {
    delegate!(|_| as_dirichlet(); backward, dual_potential);
}

impl Parametrized for Beta {
    delegate!(|_| as_dirichlet(); standard_from_natural, standard_to_natural, standard_from_mean);
    delegate!(|_| as_dirichlet(); standard_to_mean, standard_fisher_mul, entropy, relative_entropy);

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_positive("alpha", p[0])?;
        require_positive("beta", p[1])?;
        require_positive("alpha + beta", p[0] + p[1])
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        as_dirichlet().log_density(p, &[x[0], 1.0 - x[0]])
    }
}

impl Estimable for Beta {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::positive("alpha", p[0]), Quantity::positive("beta", p[1])]);
    }

    delegate!(|_| as_dirichlet(); estimate, apply_floor, compute_narrowing_gain, sort_key);

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(crate::numeric::special::logit(x[0]));
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        as_dirichlet().linear_form(p, largest_term, theta)
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_out_column: usize,
    ) {
        write_ln(x.column(column), out.column_mut(first_out_column));
        write_ln_complement(x.column(column), out.column_mut(first_out_column + 1));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }
}

kernel!(
    /// Writes `log(1 - x)`, with a first-order correction for the rounding error of the subtraction.
    fn write_ln_complement(simd: S, x: &[T], out: &mut [T]) {
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let complement = -x + T::of(1.0);
                ln_normal::<S, T>(complement) + (-complement + T::of(1.0) - x) / complement
            },
        );
    }
);

impl Generative for Beta {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut dirichlet_draws = zeros(2 * out.len());
        as_dirichlet().draw_many(p, rng, &mut dirichlet_draws);
        out.copy_from_slice(&dirichlet_draws[..out.len()]);
    }
}

scalar_valued!(Beta);

impl Moments for Beta {
    delegate!(|_| as_dirichlet(); write_mean, write_variance, write_mode);
}

impl Cumulative for Beta {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::betainc(p[0], p[1], x)
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::betaincc(p[0], p[1], x)
    }

    /// The logit is approximately normal.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let deviation = (p[0].recip() + p[1].recip()).sqrt() * tail.invert_normal(probability);
        Some(crate::numeric::special::logistic((p[0] / p[1]).ln() + deviation))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_values, create_vector, kernel_test};

    kernel_test!(ln_complement_has_small_relative_error, |n, d, k| {
        let x = create_vector::<T>(n, |i| 0.999 * 0.7_f64.powi(i as i32));
        let mut out = x.clone();
        write_ln_complement(&x, &mut out);
        let ratios = create_vector::<f64>(n, |i| out[i].f64() / (-x[i].f64()).ln_1p());
        assert_values::<T>(&ratios, n, |_| 1.0);
    });
}

//! The Wishart family.
//!
//! The formulas are in `a = ν/2` and the mean `M = νV`, in which they are those of a gamma distribution.

mod estimation;
mod kernel;
mod sampling;

use nalgebra::allocator::Allocator;
use nalgebra::{DMatrix, DefaultAllocator, Dim, Dyn, Matrix, OMatrix, Storage};

use super::normal::factor::{
    compute_covariance_divergence, compute_validated_cholesky, covariance_entry, inverse,
    log_determinant,
};
use super::normal::{pack, triangle, unpack, unpack_matrix};
use crate::data::Support;
use crate::error::{require_all_finite, require_positive};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::{cholesky, diagonal};
use crate::numeric::special::{
    ln_multigamma, ln_multigamma_excess, multidigamma_deficit, multitrigamma_excess,
};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, require_size};
use crate::{Error, Result};

/// A symmetric, positive definite `d × d` matrix `X`, with `ν > d - 1` degrees of freedom and the scale `V`.
/// For a whole `ν` it is the sum of `z zᵀ` over `ν` draws from `N(0, V)`. Its mean is `νV`.
///
/// An observation is a row of all `d²` entries, so a slice of matrices is a table. The density is over one
/// triangle. The statistic is `log det X`, and then `Xᵢⱼ` for `i ≤ j`, row by row. The natural parameters are
/// `(ν - d - 1) / 2`, and then the same triangle of `-V⁻¹/2`, doubled off the diagonal. `h = 1` and
/// `ψ = ν log det(2V) / 2 + log Γ_d(ν/2)`.
///
/// The standard coordinates are `ν`, and the lower Cholesky factor of the mean by column.
///
/// ```
/// use goal::prelude::*;
///
/// let matrices = [matrix![2.0, 0.5; 0.5, 1.0], matrix![3.0, -0.2; -0.2, 2.0], matrix![1.0, 0.3; 0.3, 3.0]];
/// let fit = Wishart::new(Const::<2>).fit(&matrices)?;
/// assert_relative_eq!(fit.model.mean(), matrix![2.0, 0.2; 0.2, 2.0], epsilon = 1e-12);
/// assert_relative_eq!(fit.model.scale() * fit.model.degrees(), fit.model.mean(), epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wishart<D = Dyn> {
    order: D,
}

impl<D: Dim> Wishart<D> {
    /// The family of `order × order` matrices.
    pub fn new(order: impl IntoDim<Dim = D>) -> Self {
        Self { order: order.into_dim() }
    }

    /// The distribution with `ν = degrees` and this symmetric, positive definite `scale`.
    pub fn with(
        degrees: f64,
        scale: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
    ) -> Result<Point<Standard, Self>> {
        let lower = compute_validated_cholesky(scale).map_err(|error| error.within("the scale"))?;
        let coordinates = [degrees].into_iter().chain(lower.iter().map(|x| x * degrees.sqrt()));
        Point::new(Self { order: scale.shape_generic().0 }, coordinates.collect::<Buffer>())
    }

    /// The number of rows, and of columns, in a matrix.
    pub fn order(&self) -> usize {
        self.order.value()
    }
}

impl<D: Dim, T: Real> Point<Standard, Wishart<D>, T> {
    /// The degrees of freedom `ν`.
    pub fn degrees(&self) -> T {
        self.coords()[0]
    }

    /// The scale `V`.
    pub fn scale(&self) -> OMatrix<T, D, D>
    where
        DefaultAllocator: Allocator<D, D>,
    {
        self.mean() / self.degrees()
    }
}

/// The mean `M` at the standard coordinates `p`.
fn compute_mean(p: &[f64], d: usize) -> DMatrix<f64> {
    DMatrix::from_fn(d, d, |i, j| covariance_entry(&p[1..], d, i, j))
}

/// The Cholesky factor of the symmetric `matrix`, which is NaN if that is not positive definite.
fn compute_factor(matrix: &[f64], d: usize) -> Buffer {
    let mut lower = Buffer::from(matrix);
    if cholesky(&mut lower, d, 0.0).is_err() {
        lower.fill(f64::NAN);
    }
    lower
}

/// The standard coordinates of the natural parameters `theta`.
fn convert_natural(theta: &[f64], d: usize) -> Buffer {
    let degrees = 2.0 * theta[0] + (d + 1) as f64;
    let precision = unpack(&theta[1..], d, [-2.0 / degrees, -1.0 / degrees]);
    let mean = inverse(&compute_factor(&precision, d), d);
    [degrees].into_iter().chain(compute_factor(mean.as_slice(), d)).collect()
}

/// Writes the covariance of the statistic at `p` times `v`.
fn multiply_by_fisher(p: &[f64], d: usize, v: &[f64], out: &mut [f64]) {
    let (a, mean) = (0.5 * p[0], compute_mean(p, d));
    let change =
        &mean * unpack_matrix(&v[1..], d, [1.0, 0.5]) + DMatrix::from_diagonal_element(d, d, v[0]);
    pack(&[multitrigamma_excess(a, d) * v[0] + change.trace() / a], &(change * mean / a), 1.0, out);
}

/// Writes the inverse of that covariance times `w`.
fn solve_fisher(p: &[f64], d: usize, w: &[f64], out: &mut [f64]) {
    let (a, precision) = (0.5 * p[0], inverse(&p[1..], d));
    let change = &precision * unpack_matrix(&w[1..], d, [1.0, 1.0]);
    let first = (w[0] - change.trace()) / multitrigamma_excess(a, d);
    pack(&[first], &(change * &precision * a - precision * first), 2.0, out);
}

/// The `ν` at which `log det E[X] - E[log det X]` is `difference`, by Newton's method on its reciprocal.
fn solve_degrees(difference: f64, d: usize) -> f64 {
    let (offset, mut excess) = (0.5 * (d - 1) as f64, difference.recip());
    for _ in 0..100 {
        let deficit = multidigamma_deficit(offset + excess, d);
        let step =
            (deficit / difference - 1.0) * deficit / multitrigamma_excess(offset + excess, d);
        excess = (excess + step).max(0.1 * excess);
        if step.abs() < 1e-9 * excess {
            break;
        }
    }
    2.0 * (offset + excess)
}

impl<D: Dim> Manifold for Wishart<D> {
    fn dim(&self) -> usize {
        self.order().saturating_mul(self.order().saturating_add(1)) / 2 + 1
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of entries in a matrix", self.width())
    }
}

impl<D: Dim> ExponentialFamily for Wishart<D> {
    fn width(&self) -> usize {
        self.order().saturating_mul(self.order())
    }

    fn support(&self, column: usize) -> Support {
        const DIAGONAL: Support = Support::interval(0.0, f64::INFINITY);
        match column {
            _ if self.order() == 1 => Support::POSITIVE,
            0 => DIAGONAL.of_positive_definite_matrix(self.order()),
            _ if column.is_multiple_of(self.order() + 1) => DIAGONAL,
            _ => Support::REALS,
        }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        let d = self.order();
        out[0] = log_determinant(&compute_factor(x, d), d);
        (triangle(d).zip(&mut out[1..])).for_each(|((i, j), out)| *out = x[i * d + j]);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        let d = self.order();
        theta[0] > -1.0 && cholesky(&mut unpack(&theta[1..], d, [-1.0, -0.5]), d, 0.0).is_ok()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let d = self.order();
        let lower = compute_factor(&unpack(&eta[1..], d, [1.0, 1.0]), d);
        eta[0] <= log_determinant(&lower, d) + 1e-6 * (d as f64 + eta[0].abs())
    }

    fn reference(&self, theta: &mut [f64]) {
        pack(&[1.0], &DMatrix::from_diagonal_element(self.order(), self.order(), -1.0), 2.0, theta);
    }
}

impl<D: Dim> Legendre for Wishart<D> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let d = self.order();
        let (a, mut lower) =
            (theta[0] + 0.5 * (d + 1) as f64, unpack(&theta[1..], d, [-1.0, -0.5]));
        if cholesky(&mut lower, d, 0.0).is_err() {
            return f64::INFINITY.into();
        }
        diagonal(&lower, d).fold(ln_multigamma(a, d), |sum, root| sum - a * root.ln() * 2.0)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        multiply_by_fisher(&convert_natural(theta, self.order()), self.order(), v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        solve_fisher(&convert_natural(theta, self.order()), self.order(), w, out);
        Ok(())
    }
}

impl<D: Dim> DuallyFlat for Wishart<D> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, 0.0)
    }
}

impl<D: Dim> Parametrized for Wishart<D> {
    fn standard_count(&self) -> usize {
        self.width().saturating_add(1)
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let d = self.order();
        let (is_valid, expected) =
            (p[0] > (d - 1) as f64, format_args!("finite and above {}", d - 1));
        Error::require(is_valid && p[0].is_finite(), "the degrees of freedom", p[0], expected)?;
        require_all_finite("the factor of the mean", &p[1..])?;
        for (j, column) in p[1..].chunks_exact(d).enumerate() {
            require_positive("the diagonal of the mean's Cholesky factor", column[j])?;
            let (name, entry) =
                ("an entry above that diagonal", column[..j].iter().find(|&&x| x != 0.0));
            Error::require(entry.is_none(), name, entry.unwrap_or(&0.0), 0)?;
        }
        Ok(())
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(&convert_natural(theta, self.order()));
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let d = self.order();
        pack(&[0.5 * (p[0] - (d + 1) as f64)], &(inverse(&p[1..], d) * (-0.5 * p[0])), 2.0, theta);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let d = self.order();
        p[1..].copy_from_slice(&compute_factor(&unpack(&eta[1..], d, [1.0, 1.0]), d));
        let difference = log_determinant(&p[1..], d) - eta[0];
        if difference.is_nan() || difference <= 0.0 {
            let reason = "the mean parameters leave no variance, to working precision";
            return Err(Error::boundary(reason));
        }
        p[0] = solve_degrees(difference, d);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let d = self.order();
        let mean_log_determinant =
            log_determinant(&p[1..], d) - multidigamma_deficit(0.5 * p[0], d);
        pack(&[mean_log_determinant], &compute_mean(p, d), 1.0, eta);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        multiply_by_fisher(p, self.order(), v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (d, a) = (self.order(), 0.5 * p[0]);
        if d == 1 {
            return super::Gamma.log_density(&[a, a / (p[1] * p[1])], x);
        }
        let lower = compute_factor(x, d);
        -a * compute_covariance_divergence(&lower, &p[1..], d)
            - 0.5 * (d + 1) as f64 * log_determinant(&lower, d)
            - ln_multigamma_excess(a, d)
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let (d, a) = (self.order(), 0.5 * p[0]);
        let (deficit, power) = (multidigamma_deficit(a, d), 0.5 * (d + 1) as f64);
        Ok((a - power) * deficit + power * log_determinant(&p[1..], d) + ln_multigamma_excess(a, d))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (d, a, b) = (self.order(), 0.5 * p[0], 0.5 * q[0]);
        let degrees_divergence = (b - a) * multidigamma_deficit(a, d)
            + (ln_multigamma_excess(b, d) - ln_multigamma_excess(a, d));
        b * compute_covariance_divergence(&p[1..], &q[1..], d) + degrees_divergence.max(0.0)
    }
}

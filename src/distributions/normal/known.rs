//! The normal family whose covariance is fixed.

use std::fmt;
use std::sync::Arc;

use nalgebra::{DefaultAllocator, Dim, Matrix, OMatrix, Storage, Vector, allocator::Allocator};
use rand::Rng;

use super::completion::{self, Completed};
use super::{MultivariateNormal, factor};
use crate::Result;
use crate::data::Support;
use crate::distributions::geodesics::ConstantMetric;
use crate::distributions::quadratic::{ColumnMoments, Composed, Distances};
use crate::error::{in_range, require_all_finite};
use crate::family::batch::{Kernel, Layout, combine_member_kernels};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::{add_scaled, dot, solve_factored};
use crate::numeric::{Buffer, Real, Scalar, require_size, zeros};

/// A fixed covariance `Σ`: `s(x) = x`, `θ = Σ⁻¹μ`, `h = N(0, Σ)` and `ψ = θᵀΣθ / 2`.
#[derive(Clone, PartialEq)]
pub struct Known {
    pub(crate) lower: Arc<[f64]>,
}

impl fmt::Debug for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Known(factor {:?})", self.lower)
    }
}

impl<D: Dim> MultivariateNormal<D, Known> {
    /// The family of all means with this symmetric, positive definite covariance.
    pub fn known(covariance: &Matrix<f64, D, D, impl Storage<f64, D, D>>) -> Result<Self> {
        require_size("the number of columns", covariance.nrows())?;
        let lower = factor::compute_validated_cholesky(covariance)?.as_slice().into();
        Ok(Self { columns: covariance.shape_generic().0, structure: Known { lower } })
    }

    /// The distribution with this mean.
    pub fn with_mean(
        &self,
        mean: &Vector<f64, D, impl Storage<f64, D>>,
    ) -> Result<Point<Standard, Self>> {
        Point::new(self.clone(), mean.iter().copied().collect::<Buffer>())
    }

    /// The lower Cholesky factor of the covariance, in column-major order.
    pub(crate) fn factor(&self) -> &[f64] {
        &self.structure.lower
    }
}

impl<D: Dim, T: Real> Point<Standard, MultivariateNormal<D, Known>, T> {
    /// The covariance matrix.
    pub fn covariance(&self) -> OMatrix<T, D, D>
    where
        DefaultAllocator: Allocator<D, D>,
    {
        let family = self.manifold();
        let entry = |i, j| T::of(factor::covariance_entry(family.factor(), family.d(), i, j));
        OMatrix::from_fn_generic(family.columns, family.columns, entry)
    }
}

impl<D: Dim> Manifold for MultivariateNormal<D, Known> {
    fn dim(&self) -> usize {
        self.d()
    }
}

impl<D: Dim> ExponentialFamily for MultivariateNormal<D, Known> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(self.with_dynamic_width())
    }

    fn width(&self) -> usize {
        self.d()
    }

    fn support(&self, _: usize) -> Support {
        Support::REALS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(x);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.log_density(&zeros(self.d()), x)
    }
}

impl<D: Dim> Legendre for MultivariateNormal<D, Known> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        self.factor().chunks_exact(self.d()).fold(0.0.into(), |sum, column| {
            let projection =
                (theta.iter().zip(column)).fold(S::from(0.0), |sum, (&t, &l)| sum + t * l);
            sum + projection * projection * 0.5
        })
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta.fill(0.0);
        (self.factor().chunks_exact(self.d()))
            .for_each(|column| add_scaled(eta, dot(column, theta), column));
    }

    fn fisher_mul(&self, _: &[f64], v: &[f64], out: &mut [f64]) {
        self.forward(v, out);
    }

    fn fisher_solve(&self, _: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.backward(w, out)
    }
}

impl<D: Dim> DuallyFlat for MultivariateNormal<D, Known> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        theta.copy_from_slice(eta);
        solve_factored(self.factor(), theta);
        Ok(())
    }
}

impl<D: Dim> Parametrized for MultivariateNormal<D, Known> {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_all_finite("mean", p)
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        self.forward(theta, p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.backward(p, theta)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        p.copy_from_slice(eta);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(p);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        -factor::compute_half_squared_distance(self.factor(), p, x)
            - factor::log_normalizer(self.factor(), self.d())
    }

    fn is_normal(&self) -> bool {
        true
    }

    fn entropy(&self, _: &[f64]) -> Result<f64> {
        Ok(0.5 * self.d() as f64 + factor::log_normalizer(self.factor(), self.d()))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        factor::compute_half_squared_distance(self.factor(), q, p)
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(ConstantMetric { lower: self.structure.lower.clone() })
    }
}

/// The sums are those of a diagonal covariance, of which the first half is used.
impl<D: Dim> Estimable for MultivariateNormal<D, Known> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        self.describe_means(p, out);
    }

    fn sum_count(&self) -> usize {
        2 * self.d()
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre.copy_from_slice(x);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        for (j, mean) in p.iter_mut().enumerate() {
            let estimate =
                in_range("the sum of the values", centre[j] + sums.values[j] / sums.weight);
            *mean = estimate.map_err(|error| error.at_column(j))?;
        }
        Ok(EstimateStatus::Done)
    }

    fn compute_narrowing_gain(&self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let distances = Distances::new(self.d(), layout, Some(self.factor()));
        Box::new(Composed(distances, ColumnMoments::new(self.d(), layout)))
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, centre| {
            let complete = self.kernel(&Layout::new(self, 1, 0, p, centre));
            Box::new(Completed::new(column, &p[..self.d()], self.factor(), complete, false))
        })
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        sizes.resize(sizes.len() + self.d(), 1);
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        (0..self.d()).for_each(|j| out[j] = p[j] - centre[j]);
    }
}

impl<D: Dim> Generative for MultivariateNormal<D, Known> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        factor::draw(self.factor(), p, rng, out);
    }
}

super::normal_moments!([D: Dim] MultivariateNormal<D, Known>, |family, _, j| {
    factor::covariance_entry(family.factor(), family.d(), j, j)
}, |family, p| completion::imputer(p, family.factor()));

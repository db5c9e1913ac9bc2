//! Normal families whose columns are independent.

use nalgebra::{DefaultAllocator, Dim, OMatrix, Storage, Vector, allocator::Allocator};
use rand::Rng;

use super::{MultivariateNormal, factor, spread};
use crate::data::Support;
use crate::distributions::geodesics::HalfSpaces;
use crate::distributions::quadratic::{
    ColumnMoments, ColumnSquares, Composed, create_missing_value_kernel,
};
use crate::error::{require_all_finite, require_count, require_each, require_positive};
use crate::family::batch::{ColumnFormula, Kernel, Layout};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{HALF_LN_TAU, ln_ratio, scale_divergence};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, require_size};
use crate::simd::dispatch::*;
use crate::simd::{column::map, elementwise::scale_and_shift, noise::fill_normal};
use crate::{Error, Result};

/// A variance for each column: `s(x) = (x, x²)`, `θ = (μ/v, -1/(2v))`, `h = (2π)^(-d/2)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Diagonal;

/// One variance for all the columns: `s(x) = (x, |x|²)`, and otherwise as [`Diagonal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "spherical")]
pub struct Isotropic;

/// [`Diagonal`] or [`Isotropic`].
pub trait Axial: Copy + PartialEq + std::fmt::Debug + Send + Sync + 'static {
    /// Whether the columns share one variance.
    const IS_VARIANCE_SHARED: bool;
}

impl Axial for Diagonal {
    const IS_VARIANCE_SHARED: bool = false;
}

impl Axial for Isotropic {
    const IS_VARIANCE_SHARED: bool = true;
}

impl<D: Dim> MultivariateNormal<D, Diagonal> {
    /// The family with a variance for each of `columns` independent columns.
    pub fn diagonal(columns: impl IntoDim<Dim = D>) -> Self {
        Self { columns: columns.into_dim(), structure: Diagonal }
    }

    /// The distribution of independent columns with these means and variances.
    pub fn with_variances(
        mean: &Vector<f64, D, impl Storage<f64, D>>,
        variances: &Vector<f64, D, impl Storage<f64, D>>,
    ) -> Result<Point<Standard, Self>> {
        require_count("variances", mean.len(), variances.len())?;
        let family = Self { columns: mean.shape_generic().0, structure: Diagonal };
        Point::new(family, mean.iter().chain(variances).copied().collect::<Buffer>())
    }
}

impl<D: Dim> MultivariateNormal<D, Isotropic> {
    /// The family with one variance for all of `columns` independent columns.
    pub fn isotropic(columns: impl IntoDim<Dim = D>) -> Self {
        Self { columns: columns.into_dim(), structure: Isotropic }
    }

    /// The distribution of independent columns with these means and one variance.
    pub fn with_variance(
        mean: &Vector<f64, D, impl Storage<f64, D>>,
        variance: f64,
    ) -> Result<Point<Standard, Self>> {
        let family = Self { columns: mean.shape_generic().0, structure: Isotropic };
        Point::new(family, mean.iter().copied().chain([variance]).collect::<Buffer>())
    }
}

impl<D: Dim, S: Axial, T: Real> Point<Standard, MultivariateNormal<D, S>, T> {
    /// The covariance matrix, which is diagonal.
    pub fn covariance(&self) -> OMatrix<T, D, D>
    where
        DefaultAllocator: Allocator<D, D>,
    {
        let family = self.manifold();
        let entry =
            |i, j| if i == j { self.coords()[family.get_variance_index(i)] } else { T::of(0.0) };
        OMatrix::from_fn_generic(family.columns, family.columns, entry)
    }
}

impl<D: Dim, S: Axial> MultivariateNormal<D, S> {
    /// The index of the second-order coordinate of `column`, in any chart.
    #[inline]
    pub(crate) fn get_variance_index(&self, column: usize) -> usize {
        self.d() + if S::IS_VARIANCE_SHARED { 0 } else { column }
    }

    /// Iterates over the first- and second-order coordinates of each column, in any chart.
    #[inline]
    fn iter_column_pairs<X: Copy>(&self, coordinates: &[X]) -> impl Iterator<Item = (X, X)> {
        (0..self.d()).map(move |j| (coordinates[j], coordinates[self.get_variance_index(j)]))
    }

    /// The number of columns that each variance covers.
    fn columns_per_variance(&self) -> f64 {
        if S::IS_VARIANCE_SHARED { self.d() as f64 } else { 1.0 }
    }

    /// For each variance, writes its entry of `raw_moments` minus `Σ correction(j)` over its columns, divided
    /// by their number. The first `d` entries of `out` are unchanged.
    fn write_central_moments(
        &self,
        raw_moments: &[f64],
        correction: impl Fn(usize) -> f64,
        out: &mut [f64],
    ) {
        let d = self.d();
        out[d..].copy_from_slice(&raw_moments[d..]);
        (0..d).for_each(|j| out[self.get_variance_index(j)] -= correction(j));
        out[d..].iter_mut().for_each(|x| *x /= self.columns_per_variance());
    }
}

/// The mean and variance with the natural parameters `(a, b)`.
#[inline]
fn compute_moments((a, b): (f64, f64)) -> (f64, f64) {
    (-0.5 * a / b, -0.5 / b)
}

impl<D: Dim, S: Axial> Manifold for MultivariateNormal<D, S> {
    fn dim(&self) -> usize {
        self.d().saturating_add(if S::IS_VARIANCE_SHARED { 1 } else { self.d() })
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of columns", self.d())
    }
}

impl<D: Dim, S: Axial> ExponentialFamily for MultivariateNormal<D, S> {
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
        out[..x.len()].copy_from_slice(x);
        out[x.len()..].fill(0.0);
        (x.iter().enumerate()).for_each(|(j, x)| out[self.get_variance_index(j)] += x * x);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        -HALF_LN_TAU * self.d() as f64
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[self.d()..].iter().all(|&b| b < 0.0)
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let mut variances = Buffer::from(eta);
        self.write_central_moments(
            eta,
            |j| eta[j] * eta[j] * (1.0 - factor::MOMENT_TOLERANCE),
            &mut variances,
        );
        variances[self.d()..].iter().all(|&v| v >= 0.0)
    }

    fn reference(&self, theta: &mut [f64]) {
        theta[..self.d()].fill(0.0);
        theta[self.d()..].fill(-0.5);
    }
}

impl<D: Dim, S: Axial> Legendre for MultivariateNormal<D, S> {
    fn log_partition<X: Scalar>(&self, theta: &[X]) -> X {
        let term = |(a, b): (X, X)| a / b * a * -0.25 - (b * -2.0).ln() * 0.5;
        self.iter_column_pairs(theta).map(term).fold(0.0.into(), |sum, term| sum + term)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        for (j, ((mean, variance), (a, b))) in self
            .iter_column_pairs(theta)
            .map(compute_moments)
            .zip(self.iter_column_pairs(v))
            .enumerate()
        {
            out[j] = variance * (a + 2.0 * b * mean);
            out[self.get_variance_index(j)] += 2.0 * (variance * b * variance + mean * out[j]);
        }
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        let mean = |j: usize| compute_moments((theta[j], theta[self.get_variance_index(j)])).0;
        self.write_central_moments(w, |j| 2.0 * mean(j) * w[j], out);
        (self.d()..out.len()).for_each(|i| out[i] = 2.0 * theta[i] * out[i] * theta[i]);
        for (j, (mean, variance)) in self.iter_column_pairs(theta).map(compute_moments).enumerate()
        {
            out[j] = w[j] / variance - 2.0 * out[self.get_variance_index(j)] * mean;
        }
        Ok(())
    }
}

impl<D: Dim, S: Axial> DuallyFlat for MultivariateNormal<D, S> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, self.log_base_measure(&[]))
    }
}

impl<D: Dim, S: Axial> Parametrized for MultivariateNormal<D, S> {
    #[inline]
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_all_finite("mean", &p[..self.d()])?;
        require_each("variance", &p[self.d()..], |name, v| require_positive(name, v))
    }

    #[inline]
    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        for (j, moments) in self.iter_column_pairs(theta).map(compute_moments).enumerate() {
            (p[j], p[self.get_variance_index(j)]) = moments;
        }
    }

    #[inline]
    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        for (j, (mean, variance)) in self.iter_column_pairs(p).enumerate() {
            (theta[j], theta[self.get_variance_index(j)]) = (mean / variance, -0.5 / variance);
        }
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        p[..self.d()].copy_from_slice(&eta[..self.d()]);
        self.write_central_moments(eta, |j| eta[j] * eta[j], p);
        match p[self.d()..].iter().position(|&v| v <= 0.0) {
            Some(j) => Err(factor::create_zero_variance_error(j)),
            None => Ok(()),
        }
    }

    #[inline]
    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.statistic(&p[..self.d()], eta);
        (self.d()..p.len()).for_each(|i| eta[i] += self.columns_per_variance() * p[i]);
    }

    #[inline]
    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let square = |((mean, variance), x): ((f64, f64), &f64)| (x - mean) / variance * (x - mean);
        -0.5 * self.iter_column_pairs(p).zip(x).map(square).sum::<f64>() - self.log_normalizer(p)
    }

    fn is_normal(&self) -> bool {
        true
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(0.5 * self.d() as f64 + self.log_normalizer(p))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let term = |(p, q): ((f64, f64), (f64, f64))| {
            (p.0 - q.0) / q.1 * (p.0 - q.0) + scale_divergence(p.1, q.1)
        };
        0.5 * self.iter_column_pairs(p).zip(self.iter_column_pairs(q)).map(term).sum::<f64>()
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        let columns_per_variance = self.columns_per_variance() as usize;
        Box::new(HalfSpaces { column_count: self.d(), columns_per_variance })
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        interpolate_linearly(p, q, time, out);
        let weight = time * (1.0 - time) / self.columns_per_variance();
        (0..self.d())
            .for_each(|j| out[self.get_variance_index(j)] += weight * (q[j] - p[j]).powi(2));
        match out[self.d()..].iter().position(|&variance| variance <= 0.0) {
            Some(j) => Err(create_domain_exit_error().at_column(j)),
            None => Ok(()),
        }
    }
}

impl<D: Dim, S: Axial> MultivariateNormal<D, S> {
    /// Raises the variances of `p` to `floor`, and calls `on_floored` with each column that is then at it.
    fn raise_variances(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        on_floored: impl FnMut(usize),
    ) {
        if !floor.is_active() {
            return;
        }
        let (means, variances) = p.split_at_mut(self.d());
        let shared_floor = S::IS_VARIANCE_SHARED.then(|| floor.min_shared_variance(means));
        let is_floored = |&j: &usize| {
            let min_variance = shared_floor.unwrap_or_else(|| floor.min_variance(j, means[j]));
            FlooredVariance::raise(
                &mut variances[self.get_variance_index(j) - self.d()],
                min_variance,
            )
        };
        (0..self.d()).filter(is_floored).for_each(on_floored);
    }

    #[inline]
    fn log_normalizer(&self, p: &[f64]) -> f64 {
        let log_variance_sum: f64 = p[self.d()..self.dim()].iter().map(|v| v.ln()).sum();
        0.5 * self.columns_per_variance() * log_variance_sum + HALF_LN_TAU * self.d() as f64
    }
}

/// The sums are of `x - centre` and of its square, column by column.
impl<D: Dim, S: Axial> Estimable for MultivariateNormal<D, S> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        self.describe_means(p, out);
        for (j, &variance) in p[self.d()..].iter().enumerate() {
            let variance = Quantity::positive("variance", variance);
            out.push(if S::IS_VARIANCE_SHARED { variance } else { self.in_column(j, variance) });
        }
    }

    fn sum_count(&self) -> usize {
        2 * self.d()
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre[..x.len()].copy_from_slice(x);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let d = self.d();
        let average = |i: usize| sums.values[i] / sums.weight;
        p[d..].fill(0.0);
        for j in 0..d {
            p[j] = centre[j] + average(j);
            p[self.get_variance_index(j)] +=
                (average(d + j) - average(j).powi(2)) / self.columns_per_variance();
        }
        if p.iter().all(|x| x.is_finite()) {
            self.raise_variances(sums.floor, p, |_| {});
        }
        (0..d).try_fold(EstimateStatus::Done, |worst, j| {
            let status =
                spread::classify_variance(&sums, p[j], average(j), p[self.get_variance_index(j)]);
            Ok(worst.max(status.map_err(|error: Error| error.at_column(j))?))
        })
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        self.raise_variances(floor, p, |column| floored.push(FlooredVariance::in_column(column)));
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        gradient[self.d()..].fill(0.0);
        for (j, (target, (mean, variance))) in
            self.iter_column_pairs(target).zip(self.iter_column_pairs(p)).enumerate()
        {
            gradient[j] = (target.0 - mean) / variance;
            let excess = (target.1 - variance) / variance + gradient[j] * (target.0 - mean);
            gradient[self.get_variance_index(j)] += 0.5 * excess / variance;
        }
        true
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        (self.iter_column_pairs(p).zip(self.iter_column_pairs(reference)))
            .map(|(p, q)| 0.5 * ln_ratio(q.1, p.1).max(0.0))
            .sum()
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.extend(x);
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let variance = |p: &[f64], j| p[self.get_variance_index(j)];
        let squares = ColumnSquares::new(self.d(), layout, variance, |p| self.log_normalizer(p));
        Box::new(Composed(squares, ColumnMoments::new(self.d(), layout)))
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(create_missing_value_kernel(
            self.d(),
            layout,
            |p, j| p[self.get_variance_index(j)],
            self.kernel(layout),
        ))
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        sizes.resize(sizes.len() + self.d(), 1);
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        for (j, (mean, variance)) in self.iter_column_pairs(p).enumerate() {
            out[j] = mean - centre[j];
            out[self.d() + j] = variance + out[j] * out[j];
        }
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let constants =
            [p[0], (2.0 * p[self.d()]).sqrt().recip(), -self.log_normalizer(p)].map(T::of);
        (self.d() == 1)
            .then(|| Box::new(move |x: &[T], out: &mut [T]| score(x, constants, out)) as _)
    }
}

kernel!(
    /// Writes the log-density of each value in `x`. `scale` is `1 / √(2 variance)`.
    fn score(simd: S, x: &[T], constants: [T; 3], out: &mut [T]) -> bool {
        let [mean, scale, log_density_at_mean] = constants;
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let standardized = (x - mean) * scale;
                (-standardized).mul_add(standardized, log_density_at_mean)
            },
        )
    }
);

impl<D: Dim, S: Axial> Generative for MultivariateNormal<D, S> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        fill_normal(rng, out);
        for (column, (mean, variance)) in
            out.chunks_exact_mut(out.len() / self.d()).zip(self.iter_column_pairs(p))
        {
            scale_and_shift(column, variance.sqrt(), mean);
        }
    }
}

super::normal_moments!([D: Dim, S: Axial] MultivariateNormal<D, S>, |family, p, j| p[family.get_variance_index(j)], |family, p| {
    Box::new(move |x, variances| {
        let values = family.iter_column_pairs(p).zip(x.iter_mut().zip(variances));
        let fill = |((mean, variance), (x, out)): ((f64, f64), (&mut f64, &mut f64))| {
            if x.is_nan() {
                (*x, *out) = (mean, variance);
                return 0.0;
            }
            super::Normal.log_density(&[mean, variance], &[*x])
        };
        values.map(fill).sum()
    })
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_scores, create_vector, get_value, kernel_test};

    kernel_test!(score_matches_density, |n, d, k| {
        let peak = (4.0 * std::f64::consts::PI).sqrt().recip();
        let constants = [0.75, 0.5, peak.ln()].map(T::of);
        let log_density = |x: f64| (peak * (-(x - 0.75).powi(2) / 4.0).exp()).ln();
        let x = create_vector::<T>(n, |i| 3.0 * get_value(i, 0));
        assert_scores(x, &[], |x, out| score(x, constants, out), log_density);
    });
}

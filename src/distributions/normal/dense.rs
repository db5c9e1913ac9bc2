//! The normal family with a full covariance.

use nalgebra::{
    DMatrix, DVector, DefaultAllocator, Dim, Matrix, OMatrix, Storage, Vector, allocator::Allocator,
};
use rand::Rng;
use smallvec::SmallVec;

use super::completion::{self, Completed};
use super::factor::inverse;
use super::tied::TiedKernel;
use super::{MultivariateNormal, factor, floor, spread};
use crate::data::Support;
use crate::distributions::geodesics::DenseNormalGeometry;
use crate::distributions::quadratic::{Composed, Distances, Scatters};
use crate::error::{require_all_finite, require_count, require_positive};
use crate::family::batch::{Kernel, Layout, combine_member_kernels};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::{add_scaled, cholesky, diagonal, solve_factored, solve_lower};
use crate::numeric::special::{HALF_LN_TAU, ln_ratio};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, filled, require_size, zeros};
use crate::{Error, Result};

/// A full covariance `Σ`.
///
/// The statistic is `x` and then `xᵢxⱼ` for `i ≤ j`, row by row. The natural parameters are
/// `Σ⁻¹μ` and then the same triangle of `-Σ⁻¹/2`, doubled off the diagonal. `h = (2π)^(-d/2)` and
/// `ψ = (μᵀΣ⁻¹μ + log det Σ) / 2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "full")]
pub struct Dense;

impl<D: Dim> MultivariateNormal<D, Dense> {
    /// The family with a full covariance on this many columns.
    pub fn new(columns: impl IntoDim<Dim = D>) -> Self {
        Self { columns: columns.into_dim(), structure: Dense }
    }

    /// The distribution with this mean and this symmetric, positive definite covariance.
    pub fn with(
        mean: &Vector<f64, D, impl Storage<f64, D>>,
        covariance: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
    ) -> Result<Point<Standard, Self>> {
        require_count("rows in the covariance", mean.len(), covariance.nrows())?;
        let coords: Buffer =
            mean.iter().copied().chain(factor::compute_validated_cholesky(covariance)?).collect();
        Point::new(Self { columns: mean.shape_generic().0, structure: Dense }, coords)
    }
}

impl<D: Dim, T: Real> Point<Standard, MultivariateNormal<D, Dense>, T> {
    /// The covariance matrix.
    pub fn covariance(&self) -> OMatrix<T, D, D>
    where
        DefaultAllocator: Allocator<D, D>,
    {
        let (columns, d) = (self.manifold().columns, self.manifold().d());
        self.read(|p| {
            OMatrix::from_fn_generic(columns, columns, |i, j| {
                T::of(factor::covariance_entry(&p[d..], d, i, j))
            })
        })
    }
}

/// The pairs `i ≤ j`, in the order of the statistic.
pub(crate) fn triangle(d: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..d).flat_map(move |i| (i..d).map(move |j| (i, j)))
}

/// The symmetric matrix whose triangle is `packed`, times `scales` on and off the diagonal.
pub(crate) fn unpack<S: Scalar>(packed: &[S], d: usize, scales: [f64; 2]) -> SmallVec<S, 24> {
    let mut matrix = filled(S::from(0.0), d * d);
    for ((i, j), &entry) in triangle(d).zip(packed) {
        matrix[i * d + j] = entry * scales[usize::from(i != j)];
        matrix[j * d + i] = matrix[i * d + j];
    }
    matrix
}

/// The Cholesky factor of the precision `Σ⁻¹`.
pub(crate) fn compute_precision_factor<S: Scalar>(
    theta: &[S],
    d: usize,
) -> Option<SmallVec<S, 24>> {
    let mut precision = unpack(&theta[d..], d, [-2.0, -1.0]);
    cholesky(&mut precision, d, 0.0).ok().map(|()| precision)
}

/// The precision `Σ⁻¹`.
pub(crate) fn compute_precision(theta: &[f64], d: usize) -> DMatrix<f64> {
    unpack_matrix(&theta[d..], d, [-2.0, -1.0])
}

/// The mean and covariance at natural parameters.
fn compute_moments(theta: &[f64], d: usize) -> (DVector<f64>, DMatrix<f64>) {
    let lower = compute_precision_factor(theta, d).unwrap_or_else(|| filled(f64::NAN, d * d));
    let mut mean = DVector::from_column_slice(&theta[..d]);
    solve_factored(&lower, mean.as_mut_slice());
    (mean, inverse(&lower, d))
}

/// Writes a vector and then the triangle of a symmetric matrix, with `scale` off the diagonal.
pub(crate) fn pack(vector: &[f64], matrix: &DMatrix<f64>, scale: f64, out: &mut [f64]) {
    let (head, tail) = out.split_at_mut(vector.len());
    head.copy_from_slice(vector);
    for ((i, j), out) in triangle(matrix.nrows()).zip(tail) {
        *out = matrix[(i, j)] * if i == j { 1.0 } else { scale };
    }
}

/// `unpack` as a `DMatrix`.
pub(crate) fn unpack_matrix(packed: &[f64], d: usize, scales: [f64; 2]) -> DMatrix<f64> {
    DMatrix::from_column_slice(d, d, &unpack(packed, d, scales))
}

/// `a bᵀ + b aᵀ`.
fn compute_symmetric_outer(a: &DVector<f64>, b: &DVector<f64>) -> DMatrix<f64> {
    a * b.transpose() + b * a.transpose()
}

/// Writes the Fisher information times `v` to `out`: the change in the mean parameters for a change `v` in
/// the natural parameters.
fn fisher_mul((mean, covariance): (DVector<f64>, DMatrix<f64>), v: &[f64], out: &mut [f64]) {
    let d = mean.len();
    let quadratic = unpack_matrix(&v[d..], d, [2.0, 1.0]);
    let mean_change = &covariance * (DVector::from_column_slice(&v[..d]) + &quadratic * &mean);
    let second_moment_change =
        &covariance * quadratic * &covariance + compute_symmetric_outer(&mean_change, &mean);
    pack(mean_change.as_slice(), &second_moment_change, 1.0, out);
}

/// Writes the inverse Fisher information at `theta` times `w` to `out`.
fn fisher_solve(theta: &[f64], d: usize, w: &[f64], out: &mut [f64]) {
    let (mean, precision) = (compute_moments(theta, d).0, compute_precision(theta, d));
    let mean_change = DVector::from_column_slice(&w[..d]);
    let covariance_change =
        unpack_matrix(&w[d..], d, [1.0, 1.0]) - compute_symmetric_outer(&mean_change, &mean);
    let quadratic = &precision * covariance_change * &precision;
    let linear = precision * mean_change - &quadratic * mean;
    pack(linear.as_slice(), &(quadratic * 0.5), 2.0, out);
}

/// `E[x xᵀ] - E[x] E[x]ᵀ`.
fn compute_covariance(eta: &[f64], d: usize) -> Buffer {
    let mut covariance = unpack(&eta[d..], d, [1.0, 1.0]);
    (covariance.iter_mut().enumerate())
        .for_each(|(index, x)| *x -= eta[index / d] * eta[index % d]);
    covariance
}

impl<D: Dim> Manifold for MultivariateNormal<D, Dense> {
    fn dim(&self) -> usize {
        self.d().saturating_mul(self.d().saturating_add(3)) / 2
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of columns", self.d())
    }
}

impl<D: Dim> ExponentialFamily for MultivariateNormal<D, Dense> {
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
        (triangle(x.len()).zip(&mut out[x.len()..])).for_each(|((i, j), out)| *out = x[i] * x[j]);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        -HALF_LN_TAU * self.d() as f64
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        compute_precision_factor(theta, self.d()).is_some()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let (d, mut covariance) = (self.d(), compute_covariance(eta, self.d()));
        for (j, variance) in covariance.iter_mut().step_by(d + 1).enumerate() {
            *variance += factor::MOMENT_TOLERANCE * d as f64 * (*variance + eta[j] * eta[j])
                + f64::MIN_POSITIVE;
        }
        cholesky(&mut covariance, d, 0.0).is_ok()
    }

    fn reference(&self, theta: &mut [f64]) {
        let d = self.d();
        pack(&zeros(d), &DMatrix::from_diagonal_element(d, d, -0.5), 2.0, theta);
    }
}

impl<D: Dim> Legendre for MultivariateNormal<D, Dense> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let d = self.d();
        let Some(lower) = compute_precision_factor(theta, d) else {
            return f64::INFINITY.into();
        };
        let mut whitened = SmallVec::<S, 24>::from(&theta[..d]);
        solve_lower(&lower, &mut whitened);
        let terms = whitened.iter().zip(diagonal(&lower, d));
        terms.fold(0.0.into(), |sum, (&z, root)| sum + z * z * 0.5 - root.ln())
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        let (mean, covariance) = compute_moments(theta, self.d());
        pack(mean.as_slice(), &(covariance + &mean * mean.transpose()), 1.0, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        fisher_mul(compute_moments(theta, self.d()), v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        fisher_solve(theta, self.d(), w, out);
        Ok(())
    }
}

impl<D: Dim> DuallyFlat for MultivariateNormal<D, Dense> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, self.log_base_measure(&[]))
    }
}

impl<D: Dim> Parametrized for MultivariateNormal<D, Dense> {
    fn standard_count(&self) -> usize {
        self.d().saturating_mul(self.d().saturating_add(1))
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let (mean, lower) = p.split_at(self.d());
        require_all_finite("mean", mean)?;
        require_all_finite("covariance factor", lower)?;
        lower.chunks_exact(self.d()).enumerate().try_for_each(|(j, column)| {
            let name = format_args!("column {j} of the covariance factor");
            Error::require(
                column[..j].iter().all(|&x| x == 0.0),
                name,
                column,
                "0 above the diagonal",
            )?;
            require_positive(format_args!("covariance factor[({j}, {j})]"), column[j])
        })
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let d = self.d();
        let (mean, covariance) = compute_moments(theta, d);
        p[..d].copy_from_slice(mean.as_slice());
        p[d..].copy_from_slice(covariance.as_slice());
        if cholesky(&mut p[d..], d, 0.0).is_err() {
            p.fill(f64::NAN);
        }
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let (mean, lower) = p.split_at(self.d());
        let mut linear = Buffer::from(mean);
        solve_factored(lower, &mut linear);
        pack(&linear, &(inverse(lower, self.d()) * -0.5), 2.0, theta);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let d = self.d();
        p[..d].copy_from_slice(&eta[..d]);
        p[d..].copy_from_slice(&compute_covariance(eta, d));
        cholesky(&mut p[d..], d, f64::EPSILON).map_err(factor::create_zero_variance_error)
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let d = self.d();
        self.statistic(&p[..d], eta);
        (triangle(d).zip(&mut eta[d..]))
            .for_each(|((i, j), eta)| *eta += factor::covariance_entry(&p[d..], d, i, j));
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let d = self.d();
        let covariance = DMatrix::from_fn(d, d, |i, j| factor::covariance_entry(&p[d..], d, i, j));
        fisher_mul((DVector::from_column_slice(&p[..d]), covariance), v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (mean, lower) = p.split_at(self.d());
        -factor::compute_half_squared_distance(lower, mean, x)
            - factor::log_normalizer(lower, self.d())
    }

    fn is_normal(&self) -> bool {
        true
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(0.5 * self.d() as f64 + factor::log_normalizer(&p[self.d()..], self.d()))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let d = self.d();
        0.5 * factor::compute_covariance_divergence(&p[d..], &q[d..], d)
            + factor::compute_half_squared_distance(&q[d..], &q[..d], &p[..d])
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(DenseNormalGeometry { column_count: self.d() })
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let d = self.d();
        interpolate_linearly(&p[..d], &q[..d], time, &mut out[..d]);
        for (i, j) in triangle(d) {
            let [from, to] = [p, q].map(|end| factor::covariance_entry(&end[d..], d, i, j));
            let between = time * (1.0 - time) * (q[i] - p[i]) * (q[j] - p[j]);
            out[d + i * d + j] = from + time * (to - from) + between;
        }
        cholesky(&mut out[d..], d, f64::EPSILON).map_err(factor::create_zero_variance_error)
    }
}

/// The sums are of `u = x - centre`, and of the lower triangle of `u uᵀ` row by row.
impl<D: Dim> Estimable for MultivariateNormal<D, Dense> {
    crate::family::verified_normalization!();

    /// Changes the mean, or a column of the Cholesky factor, along the factor's column for the row of `index`.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let (d, row) = (self.d(), index % self.d());
        let axis = Buffer::from(&p[d + row * d..][..d]);
        add_scaled(&mut p[index - row..][..d], change / axis[row], &axis);
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let (d, entry) =
            (self.d(), |i, j| factor::covariance_entry(&p[self.d()..], self.d(), i, j));
        self.describe_means(p, out);
        out.extend((0..d).map(|j| self.in_column(j, Quantity::positive("variance", entry(j, j)))));
        let pairs = triangle(d).filter(|(i, j)| i < j);
        out.extend(
            pairs.map(|(i, j)| Quantity::real("covariance", entry(i, j)).column(i).column(j)),
        );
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
        let (mean, lower) = p.split_at_mut(d);
        let shifts: Buffer = sums.values[..d].iter().map(|sum| sum / sums.weight).collect();
        let mut status = EstimateStatus::Done;
        for i in 0..d {
            mean[i] = centre[i] + shifts[i];
            for (j, sum) in sums.values[d + i * (i + 1) / 2..][..=i].iter().enumerate() {
                lower[j * d + i] = sum / sums.weight - shifts[i] * shifts[j];
            }
            let (variance, min_variance) = (lower[i * d + i], sums.floor.min_variance(i, mean[i]));
            let variance = if variance < min_variance { min_variance } else { variance };
            let column_status = spread::classify_variance(&sums, mean[i], shifts[i], variance);
            status = status.max(column_status.map_err(|error| error.at_column(i))?);
        }
        if status == EstimateStatus::Recentre {
            return Ok(status);
        }
        // The rounding error of a covariance entry grows with the square of the mean's shift from the centre.
        let error_growth =
            (shifts.iter().zip(diagonal(lower, d)).enumerate()).map(|(j, (shift, variance))| {
                shift * shift / variance.max(sums.floor.min_variance(j, mean[j]))
            });
        let error_growth = 1.0 + error_growth.fold(0.0, f64::max);
        let missing_data_tolerance = floor::get_missing_data_tolerance(sums);
        if sums.floor.is_active() {
            let min_fraction =
                (2.0 * missing_data_tolerance).max(floor::get_min_fraction(sums.precision));
            let min_variances = floor::get_min_variances(sums.floor, mean, lower, min_fraction);
            if !floor::is_above_floor(lower, &min_variances) {
                if error_growth > 2.0 && sums.can_recentre {
                    return Ok(EstimateStatus::Recentre);
                }
                // Sums in less than the data's precision cannot resolve the floor.
                let is_resolved = sums.precision <= sums.floor.precision();
                let columns = is_resolved.then(|| floor::factor_at_floor(lower, &min_variances));
                return columns
                    .flatten()
                    .map(|_| EstimateStatus::Done)
                    .ok_or_else(Error::no_maximum);
            }
        }
        let dependent_column =
            cholesky(lower, d, missing_data_tolerance.max(64.0 * error_growth * sums.precision))
                .err()
                .or_else(|| {
                    (diagonal(lower, d).zip(&*mean))
                        .position(|(root, mean)| root <= sums.precision * mean.abs())
                });
        match dependent_column {
            None => Ok(EstimateStatus::Done),
            Some(_) if error_growth > 2.0 && sums.can_recentre => Ok(EstimateStatus::Recentre),
            Some(column) => Err(Error::degenerate(
                "the values are a linear function of the earlier columns, or there are too few \
                 rows, so the likelihood has no finite maximum",
            )
            .at_column(column)),
        }
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        if floor.is_active() {
            let (mean, lower) = p.split_at_mut(self.d());
            let columns = floor::raise_factor(floor, mean, lower);
            floored.extend(columns.into_iter().map(FlooredVariance::in_column));
        }
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        factor::write_gradient(self.d(), target, p, gradient);
        true
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let d = self.d();
        (diagonal(&p[d..], d).zip(diagonal(&reference[d..], d)))
            .map(|(p, q)| ln_ratio(q, p).max(0.0))
            .sum()
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.extend(x);
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        if let Some(kernel) = TiedKernel::new(self.d(), layout) {
            return Box::new(kernel);
        }
        Box::new(Composed(Distances::new(self.d(), layout, None), Scatters::new(self.d(), layout)))
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let d = self.d();
        combine_member_kernels(layout, |column, p, centre| {
            let complete = self.kernel(&Layout::new(self, 1, 0, p, centre));
            Box::new(Completed::new(column, &p[..d], &p[d..][..d * d], complete, true))
        })
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        sizes.resize(sizes.len() + self.d(), 1);
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        let d = self.d();
        let is_point_mass = p[d..][..d * d].iter().all(|&x| x == 0.0);
        for i in 0..d {
            out[i] = p[i] - centre[i];
            for j in 0..=i {
                let covariance =
                    if is_point_mass { 0.0 } else { factor::covariance_entry(&p[d..], d, i, j) };
                out[d + i * (i + 1) / 2 + j] = covariance + out[i] * out[j];
            }
        }
    }
}

impl<D: Dim> Generative for MultivariateNormal<D, Dense> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        factor::draw(&p[self.d()..], &p[..self.d()], rng, out);
    }
}

super::normal_moments!([D: Dim] MultivariateNormal<D, Dense>, |family, p, j| {
    factor::covariance_entry(&p[family.d()..], family.d(), j, j)
}, |family, p| completion::imputer(&p[..family.d()], &p[family.d()..]));

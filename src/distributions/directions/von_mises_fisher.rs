//! The von Mises-Fisher family.

use nalgebra::{DefaultAllocator, Dim, Dyn, OVector, Storage, U1, Vector, allocator::Allocator};
use rand::{Rng, RngExt};
use rand_distr::Exp1;

use crate::data::{ROUNDING_TOLERANCE, SUM_TOLERANCE, Support};
use crate::distributions::positive::draw_gamma;
use crate::distributions::quadratic::{ColumnMoments, ColumnSquares, Composed};
use crate::distributions::vector_valued;
use crate::error::require_non_negative;
use crate::family::batch::{Kernel, Layout};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::{bessel, ln_ratio};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, require_size, zeros};
use crate::simd::noise::fill_normal;
use crate::{Error, Result};

/// A unit vector in `D` columns, with mean direction `μ` and concentration `κ`: `s(x) = x`,
/// `θ = κμ`, `h` is one over the sphere's area, and `ψ = log ₀F₁(; D/2; κ²/4)`.
///
/// The standard coordinates are `μ` and then `κ`, which may be 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VonMisesFisher<D = Dyn> {
    columns: D,
}

impl<D: Dim> VonMisesFisher<D> {
    /// The family of unit vectors with this many columns, at least 2.
    pub fn new(columns: impl IntoDim<Dim = D>) -> Self {
        Self { columns: columns.into_dim() }
    }

    /// The distribution whose mean `direction` is this unit vector.
    pub fn with(
        direction: &Vector<f64, D, impl Storage<f64, D>>,
        concentration: f64,
    ) -> Result<Point<Standard, Self>> {
        let family = Self { columns: direction.shape_generic().0 };
        let mut p: Buffer = direction.iter().copied().chain([concentration]).collect();
        Point::<Standard, _>::new(family, &p)?;
        family.renormalize(&mut p);
        Point::new(family, p)
    }

    fn d(&self) -> f64 {
        self.dim() as f64
    }

    /// The logarithm of the sphere's area.
    fn log_area(&self) -> f64 {
        std::f64::consts::LN_2 + 0.5 * self.d() * std::f64::consts::PI.ln()
            - xsf::gammaln(0.5 * self.d())
    }

    /// The log-density in the mean direction.
    pub(super) fn log_density_at_mean(&self, kappa: f64) -> f64 {
        -bessel::log_normalizer(self.d(), kappa).1 - self.log_area()
    }

    /// The relative entropy for concentrations `kappa_p` and `kappa_q`, with `versine = 1 - cos` of the
    /// angle between the mean directions.
    pub(super) fn divergence(&self, kappa_p: f64, kappa_q: f64, versine: f64) -> f64 {
        let resultant = bessel::resultant(self.d(), kappa_p);
        ((kappa_q - kappa_p) * resultant.deficit + self.log_density_at_mean(kappa_p)
            - self.log_density_at_mean(kappa_q))
        .max(0.0)
            + kappa_q * resultant.length * versine
    }

    /// Estimates the concentration from the `length` of the mean and the total `variance`. `squared_shift` is
    /// the squared distance of the mean from the centre of `sums`. `None` requests sums with a new centre.
    pub(super) fn concentration(
        &self,
        length: f64,
        variance: f64,
        squared_shift: f64,
        sums: &SufficientStatistics<'_>,
    ) -> Result<Option<f64>> {
        let max_concentration = self.get_max_concentration(sums.floor);
        let has_cancellation =
            squared_shift * sums.precision.powf(0.2) > variance.max(max_concentration.recip());
        if has_cancellation && sums.can_recentre {
            return Ok(None);
        }
        if !has_cancellation && variance < 0.5 / max_concentration {
            return Ok(Some(max_concentration));
        }
        if has_cancellation || variance <= (8.0 * sums.precision).powi(2) {
            return Err(Error::degenerate(
                "the directions are all the same, so the likelihood has no finite maximum",
            ));
        }
        let estimate = bessel::concentration(self.d(), length.min(1.0), variance / (1.0 + length));
        Ok(Some(estimate.min(max_concentration)))
    }

    /// The concentration at which the variance along the sphere is at the floor of the first column.
    fn get_max_concentration(&self, floor: VarianceFloor<'_>) -> f64 {
        floor.without_point_masses().min_variance(0, 1.0).recip().max(self.d())
    }

    /// [`Estimable::apply_floor`] for a concentration.
    pub(super) fn limit_concentration(
        &self,
        floor: VarianceFloor<'_>,
        concentration: &mut f64,
        floored: &mut Vec<FlooredVariance>,
    ) {
        let mut variance = concentration.recip();
        if FlooredVariance::raise(&mut variance, self.get_max_concentration(floor).recip()) {
            *concentration = variance.recip();
            floored.push(FlooredVariance::in_column(0));
        }
    }

    /// Scales the parts of `v` along and across the mean direction by the `power` of their variances.
    fn apply_covariance(&self, p: &[f64], power: i32, v: &[f64], out: &mut [f64]) {
        let (resultant, projection) = (bessel::resultant(self.d(), p[v.len()]), dot(v, p));
        for (out, (v, mu)) in out.iter_mut().zip(v.iter().zip(p)) {
            *out = resultant.across.powi(power) * (v - projection * mu)
                + resultant.along.powi(power) * projection * mu;
        }
    }

    fn compute_standard_coordinates(&self, theta: &[f64]) -> Buffer {
        let mut p = zeros(theta.len() + 1);
        self.standard_from_natural(theta, &mut p);
        p
    }
}

impl<D: Dim, T: Real> Point<Standard, VonMisesFisher<D>, T> {
    /// The mean direction, a unit vector.
    pub fn direction(&self) -> OVector<T, D>
    where
        DefaultAllocator: Allocator<D>,
    {
        OVector::from_fn_generic(self.manifold().columns, U1, |i, _| self.coords()[i])
    }

    /// The concentration.
    pub fn concentration(&self) -> T {
        self.coords()[self.manifold().dim()]
    }
}

/// Scales `vector` to length 1, and returns the length that it had. Zero becomes the first axis.
fn normalize(vector: &mut [f64]) -> f64 {
    let length = vector.iter().fold(0.0, |length: f64, x| length.hypot(*x));
    match length {
        0.0 => vector[0] = 1.0,
        _ => vector.iter_mut().for_each(|x| *x /= length),
    }
    length
}

/// `1 - cos` of the angle between two unit vectors.
fn versine(a: &[f64], b: &[f64]) -> f64 {
    0.5 * a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f64>()
}

impl<D: Dim> Manifold for VonMisesFisher<D> {
    fn dim(&self) -> usize {
        self.columns.value()
    }

    fn validate(&self) -> Result<()> {
        Error::require(self.dim() >= 2, "the number of columns", self.dim(), "at least 2")?;
        require_size("the number of columns", self.dim())
    }
}

impl<D: Dim> ExponentialFamily for VonMisesFisher<D> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(VonMisesFisher::new(self.width()))
    }

    fn width(&self) -> usize {
        self.dim()
    }

    fn support(&self, column: usize) -> Support {
        if column == 0 { Support::REALS.of_unit_length(self.dim()) } else { Support::REALS }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(x);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        -self.log_area()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        dot(eta, eta) <= 1.0 + 2.02 * ROUNDING_TOLERANCE * (eta.len() as f64).sqrt()
    }
}

impl<D: Dim> Legendre for VonMisesFisher<D> {
    /// As a function of `κ²`, which unlike `κ` is smooth at 0.
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let (d, kappa) =
            (self.d(), theta.iter().fold(0.0, |length: f64, x| length.hypot(x.value())));
        let squared_norm = theta.iter().fold(S::from(0.0), |sum, &x| sum + x * x);
        squared_norm.chain(bessel::log_normalizer(d, kappa).0, || {
            let resultant = bessel::resultant(d, kappa);
            let scaled_curvature = if kappa < 1e-3 {
                -2.0 / (d * d * (d + 2.0))
            } else {
                (resultant.along - resultant.across) / (kappa * kappa)
            };
            [0.5 * resultant.across, 0.25 * scaled_curvature]
        })
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        self.apply_covariance(&self.compute_standard_coordinates(theta), 1, v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.apply_covariance(&self.compute_standard_coordinates(theta), -1, w, out);
        Ok(())
    }
}

impl<D: Dim> DuallyFlat for VonMisesFisher<D> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, -self.log_area())
    }
}

impl<D: Dim> Parametrized for VonMisesFisher<D> {
    fn standard_count(&self) -> usize {
        self.dim().saturating_add(1)
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let length = dot(&p[..self.dim()], p).sqrt();
        Error::require(
            (length - 1.0).abs() <= SUM_TOLERANCE,
            "the length of the direction",
            length,
            1,
        )?;
        require_non_negative("the concentration", p[self.dim()])
    }

    fn renormalize(&self, p: &mut [f64]) {
        normalize(&mut p[..self.dim()]);
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p[..theta.len()].copy_from_slice(theta);
        p[theta.len()] = normalize(&mut p[..theta.len()]);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        (theta.iter_mut().zip(p)).for_each(|(theta, mu)| *theta = mu * p[self.dim()]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.standard_from_natural(eta, p);
        let length = p[eta.len()];
        if length >= 1.0 - f64::EPSILON {
            return Err(Error::boundary("a mean of length 1 needs an infinite concentration"));
        }
        p[eta.len()] = bessel::concentration(self.d(), length, 1.0 - length);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let length = bessel::resultant(self.d(), p[self.dim()]).length;
        (eta.iter_mut().zip(p)).for_each(|(eta, mu)| *eta = mu * length);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        self.log_density_at_mean(p[x.len()]) - p[x.len()] * versine(x, p)
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let kappa = p[self.dim()];
        Ok(kappa * bessel::resultant(self.d(), kappa).deficit - self.log_density_at_mean(kappa))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        self.divergence(p[self.dim()], q[self.dim()], versine(&p[..self.dim()], q))
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(NumericalGeometry { family: *self, is_rotation_invariant: true })
    }
}

/// On the sphere the family is an isotropic normal of variance `1 / κ`, so it uses the same kernel.
impl<D: Dim> Estimable for VonMisesFisher<D> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let direction = p[..self.dim()].iter().enumerate();
        out.extend(direction.map(|(j, &x)| Quantity::correlation("direction", x).column(j)));
        out.push(Quantity::positive("concentration", p[self.dim()]));
    }

    fn sum_count(&self) -> usize {
        2 * self.dim()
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
        let (deviation_sums, square_sums) = sums.values.split_at(self.dim());
        let (mean, kappa) = p.split_at_mut(self.dim());
        mean.copy_from_slice(&centre[..deviation_sums.len()]);
        add_scaled(mean, sums.weight.recip(), deviation_sums);
        let squared_shift = deviation_sums.iter().map(|sum| (sum / sums.weight).powi(2)).sum();
        let variance = square_sums.iter().sum::<f64>() / sums.weight - squared_shift;
        let Some(estimate) =
            self.concentration(dot(mean, mean).sqrt(), variance, squared_shift, &sums)?
        else {
            return Ok(EstimateStatus::Recentre);
        };
        normalize(mean);
        kappa[0] = estimate;
        Ok(EstimateStatus::Done)
    }

    /// Only the total of the squares is used, so the variance is divided equally among them.
    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        let (d, resultant) = (self.dim(), bessel::resultant(self.d(), p[self.dim()]));
        for j in 0..d {
            out[j] = resultant.length * p[j] - centre[j];
            out[d + j] = out[j] * out[j] + resultant.deficit * (1.0 + resultant.length) / self.d();
        }
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        self.limit_concentration(floor, &mut p[self.dim()], floored);
    }

    /// The direction is constrained to the sphere, so there is no gradient in unconstrained coordinates.
    fn write_gradient(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> bool {
        false
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        0.5 * (self.d() - 1.0)
            * ln_ratio(p[self.dim()], reference[self.dim()].max(self.d())).max(0.0)
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let d = self.dim();
        let squares =
            ColumnSquares::new(d, layout, |p, _| p[d].recip(), |p| -self.log_density_at_mean(p[d]));
        Box::new(Composed(squares, ColumnMoments::new(d, layout)))
    }
}

impl<D: Dim> Generative for VonMisesFisher<D> {
    crate::family::one_of_many!();

    /// Wood's (1994) method, restated in `1 - cos` so that it holds at any concentration.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (d, row_count) = (self.dim(), out.len() / self.dim());
        let (mean, kappa, gamma_shape) = (&p[..d], p[d], 0.5 * (self.d() - 1.0));
        let b = gamma_shape / (kappa + kappa.hypot(gamma_shape)).min(f64::MAX);
        let (centre, mut versines) = (2.0 * b / (1.0 + b), Buffer::new());
        while versines.len() < row_count {
            let mut gammas = zeros(2 * (row_count - versines.len()));
            draw_gamma(gamma_shape, 1.0, rng, &mut gammas);
            for [first, second] in gammas.as_chunks().0 {
                let versine = 2.0 * b * first / (second + b * first);
                let relative_change =
                    (1.0 - centre) * (versine - centre) / (centre * (2.0 - centre));
                if kappa * (centre - versine) + 2.0 * gamma_shape * relative_change.ln_1p()
                    >= -rng.sample::<f64, _>(Exp1)
                {
                    versines.push(versine);
                }
            }
        }
        // A normal vector minus its projection on the mean has a uniform direction orthogonal to the mean.
        fill_normal(rng, out);
        let (mut projections, mut scales) = (zeros::<f64>(row_count), zeros::<f64>(row_count));
        (out.chunks_exact(row_count).zip(mean))
            .for_each(|(column, &mu)| add_scaled(&mut projections, mu, column));
        for (column, &mu) in out.chunks_exact_mut(row_count).zip(mean) {
            add_scaled(column, -mu, &projections);
            (scales.iter_mut().zip(column)).for_each(|(square, x)| *square += *x * *x);
        }
        for (scale, versine) in scales.iter_mut().zip(&versines) {
            *scale = (versine * (2.0 - versine) / scale.max(f64::MIN_POSITIVE)).sqrt();
        }
        for (column, &mu) in out.chunks_exact_mut(row_count).zip(mean) {
            (column.iter_mut().zip(scales.iter().zip(&versines)))
                .for_each(|(x, (scale, versine))| *x = *x * scale + (1.0 - versine) * mu);
        }
    }
}

vector_valued!([D: Dim] VonMisesFisher<D>);

impl<D: Dim> Moments for VonMisesFisher<D>
where
    Self: Valued,
{
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        self.standard_to_mean(p, out);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        let resultant = bessel::resultant(self.d(), p[self.dim()]);
        (out.iter_mut().zip(p)).for_each(|(out, mu)| {
            *out = resultant.across * (1.0 - mu) * (1.0 + mu) + resultant.along * mu * mu
        });
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(&p[..self.dim()]);
        require_maximum(p[self.dim()])
    }
}

/// Rejects a `kappa` of 0, for which the distribution is uniform and has no unique mode.
pub(super) fn require_maximum(kappa: f64) -> Result<()> {
    let boundary_error =
        || Error::boundary("at a concentration of 0, every direction is as likely");
    (kappa > 0.0).then_some(()).ok_or_else(boundary_error)
}

//! The von Mises family.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use nalgebra::Const;
use rand::Rng;

use super::VonMisesFisher;
use super::von_mises_fisher::require_maximum;
use crate::Result;
use crate::data::Support;
use crate::error::{require_finite, require_non_negative};
use crate::family::batch::{Block, CentredStatistics, ColumnFormula, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;
use crate::numeric::quadrature::integrate;
use crate::numeric::special::bessel;
use crate::simd::column::{map, mask_with_nan};
use crate::simd::dispatch::*;
use crate::simd::elementwise::add_constant;
use crate::simd::math::{ln_normal, select_by_precision, sin_wrapped, versine, wrap};
use crate::simd::noise::fill_by_rejection;

/// An angle in radians, with mean direction `μ` and concentration `κ`: `s(x) = (cos x, sin x)`,
/// `θ = κ (cos μ, sin μ)`, `h = 1 / (2π)` and `ψ = log I₀(κ)`.
///
/// Any real number is an angle, and those a whole turn apart are the same. Draws and the mean lie
/// from -π to π. The standard coordinates are `μ` and `κ`, which may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VonMises;

/// The equivalent family of unit vectors in the plane.
fn circle() -> VonMisesFisher<Const<2>> {
    VonMisesFisher::new(Const::<2>)
}

/// The standard coordinates of the same distribution on the unit circle.
fn to_circle_coordinates(p: &[f64]) -> [f64; 3] {
    let (sin, cos) = p[0].sin_cos();
    [cos, sin, p[1]]
}

/// Writes `[μ, κ]` to `p`. The inverse of `to_circle_coordinates`.
fn write_angle_coordinates([cos, sin, kappa]: [f64; 3], p: &mut [f64]) {
    p.copy_from_slice(&[sin.atan2(cos), kappa]);
}

/// The same angle, from -π to π.
pub(crate) fn wrap_angle(angle: f64) -> f64 {
    if -PI < angle && angle <= PI { angle } else { PI - (PI - angle).rem_euclid(TAU) }
}

/// `1 - cos(angle)`, without cancellation near 0.
fn scalar_versine(angle: f64) -> f64 {
    2.0 * (0.5 * angle).sin().powi(2)
}

impl VonMises {
    /// The distribution with this mean angle. A large concentration is approximately one over the variance.
    pub fn with(mean: f64, concentration: f64) -> Result<Point<Standard, Self>> {
        require_finite("the mean", mean)?;
        Point::new(Self, [wrap_angle(mean), concentration])
    }
}

impl<T: Real> Point<Standard, VonMises, T> {
    /// The concentration.
    pub fn concentration(&self) -> T {
        self.coords()[1]
    }
}

impl Manifold for VonMises {
    delegate!(|_| circle(); dim);
}

impl ExponentialFamily for VonMises {
    delegate!(|_| circle(); log_base_measure, is_mean);

    fn support(&self, _: usize) -> Support {
        Support::ANGLES
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        (out[1], out[0]) = x[0].sin_cos();
    }
}

impl Legendre for VonMises {
    delegate!(|_| circle(); log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for VonMises {
    delegate!(|_| circle(); backward, dual_potential);
}

impl Parametrized for VonMises {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_finite("the mean", p[0])
            .and_then(|()| require_non_negative("the concentration", p[1]))
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        write_angle_coordinates([theta[0], theta[1], theta[0].hypot(theta[1])], p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        circle().standard_to_natural(&to_circle_coordinates(p), theta)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let mut estimate = [0.0; 3];
        circle()
            .standard_from_mean(eta, &mut estimate)
            .map(|()| write_angle_coordinates(estimate, p))
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        circle().standard_to_mean(&to_circle_coordinates(p), eta);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        circle().log_density_at_mean(p[1]) - p[1] * scalar_versine(x[0] - p[0])
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        circle().entropy(&to_circle_coordinates(p))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        circle().divergence(p[1], q[1], scalar_versine(p[0] - q[0]))
    }
}

/// The sums are of `1 - cos` and `sin` of the angle from the centre.
impl Estimable for VonMises {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::angle("mean", p[0]), Quantity::positive("concentration", p[1])]);
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre[0] = x[0];
    }

    /// The mean is not wrapped, so that successive estimates never jump by a turn.
    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let [versine, sin] = [0, 1].map(|i| sums.values[i] / sums.weight);
        p[0] = centre[0] + sin.atan2(1.0 - versine);
        let (length, squared_shift) = (sin.hypot(1.0 - versine), sin * sin + versine * versine);
        let estimate =
            circle().concentration(length, 2.0 * versine - squared_shift, squared_shift, &sums);
        let estimate = estimate.map_err(|error| error.at_column(0))?;
        p[1] = estimate.unwrap_or_default();
        Ok(if estimate.is_some() { EstimateStatus::Done } else { EstimateStatus::Recentre })
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        let (resultant, angle) = (bessel::resultant(2.0, p[1]), p[0] - centre[0]);
        out.copy_from_slice(&[
            resultant.deficit + resultant.length * scalar_versine(angle),
            resultant.length * angle.sin(),
        ]);
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        circle().limit_concentration(floor, &mut p[1], floored);
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        circle()
            .compute_narrowing_gain(&to_circle_coordinates(p), &to_circle_coordinates(reference))
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend([wrap_angle(p[0]), p[1]]);
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_to_natural(p, theta).ok()?;
        (p[1] < largest_term).then(|| -bessel::log_normalizer(2.0, p[1]).0)
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first: usize,
    ) {
        write_deviations(x.column(column), T::of(0.0), out, first);
        crate::simd::elementwise::scale_and_shift(out.column_mut(first), T::of(-1.0), T::of(1.0));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, out| add_constant(out, T::of(-TAU.ln())))
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let constants = [p[0], -p[1], circle().log_density_at_mean(p[1])].map(T::of);
        Some(Box::new(move |x, out| score(x, constants, out)))
    }

    fn centred_statistics<T: Real>(&self, centre: &[f64]) -> Option<CentredStatistics<T>> {
        let mean = T::of(centre[0]);
        Some(Box::new(move |x, out| write_deviations(x, mean, out, 0)))
    }
}

kernel!(
    /// Writes the log-density of each angle in `x`, or NaN for one too far from the mean to wrap accurately.
    fn score(simd: S, x: &[T], constants: [T; 3], out: &mut [T]) -> bool {
        let [mean, coefficient, log_density_at_mean] = constants;
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                // Each turn of wrapping adds the rounding error of 2π.
                let is_near =
                    (x - mean).abs().simd_lt(T::of(select_by_precision::<T, _>(100.0, 20.0)));
                mask_with_nan::<S, T>(
                    is_near,
                    versine::<S, T>(wrap::<S, T>(x - mean))
                        .mul_add(coefficient, log_density_at_mean),
                )
            },
        )
    }
);

kernel!(
    /// Writes `1 - cos` and `sin` of `x - mean` to two columns from `first_column`.
    fn write_deviations(simd: S, x: &[T], mean: T, out: &mut Block<T>, first_column: usize) {
        for offset in vectors::<S, T>(x.len()) {
            let angle = wrap::<S, T>(load(simd, x, offset) - mean);
            store::<S, T>(versine::<S, T>(angle), out.column_mut(first_column), offset);
            store::<S, T>(sin_wrapped::<S, T>(angle), out.column_mut(first_column + 1), offset);
        }
    }
);

impl Generative for VonMises {
    crate::family::one_of_many!();

    /// Rejection sampling. Since `1 - cos x ≥ 2x²/π²`, a normal is an envelope at any concentration;
    /// at a small one, a uniform is tighter. Either accepts at least 60%.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (mean, kappa) = (wrap_angle(p[0]), p[1]);
        let from_normal = kappa > 0.5;
        let envelope =
            if from_normal { [FRAC_PI_2 / kappa.sqrt(), 0.0, 0.5] } else { [TAU, -PI, 0.0] };
        fill_by_rejection(rng, out, from_normal, |draws, uniforms| {
            accept_or_reject([mean, kappa], envelope, draws, uniforms)
        });
    }
}

kernel!(
    /// Replaces each proposal in `draws` by its angle, or by NaN if it is rejected. The deviation from the
    /// mean is `scale * draw + shift`, and the log-envelope is `-curvature * draw²`.
    fn accept_or_reject(simd: S, p: [f64; 2], envelope: [f64; 3], draws: &mut [T], uniforms: &[T]) {
        let ([mean, kappa], [scale, shift, curvature]) = (p.map(T::of), envelope.map(T::of));
        for offset in vectors::<S, T>(draws.len()) {
            let draw = load(simd, draws, offset);
            let angle = draw.mul_add(scale, shift);
            let log_acceptance = (draw * curvature).mul_sub(draw, versine::<S, T>(angle) * kappa);
            let accepted = angle.abs().simd_le(T::of(PI))
                & ln_normal::<S, T>(load(simd, uniforms, offset)).simd_lt(log_acceptance);
            store::<S, T>(
                mask_with_nan::<S, T>(accepted, wrap::<S, T>(angle + mean)),
                draws,
                offset,
            );
        }
    }
);

scalar_valued!(VonMises);

impl Moments for VonMises {
    fn is_angle(&self, _: usize) -> bool {
        true
    }

    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = wrap_angle(p[0]);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = bessel::resultant(2.0, p[1]).deficit;
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_mean(p, out);
        require_maximum(p[1])
    }
}

impl Cumulative for VonMises {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        let (mean, x) = (wrap_angle(p[0]), if x == -PI { x } else { wrap_angle(x) });
        let difference = xsf::von_mises_cdf(p[1], x - mean) - xsf::von_mises_cdf(p[1], -PI - mean);
        if difference > 0.01 {
            return difference;
        }
        // The difference lost precision. With so little mass the density peaks at an end of the range,
        // as the quadrature requires.
        let log_density_at_mean = circle().log_density_at_mean(p[1]);
        integrate(|x| (log_density_at_mean - p[1] * scalar_versine(x - mean)).exp(), -PI, x).value
    }

    /// The lower tail of the reflected distribution.
    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        self.cumulative(&[-p[0], p[1]], if x == -PI { PI } else { -wrap_angle(x) })
    }

    /// A normal whose variance tends to about that of the uniform distribution as the concentration tends to 0.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(wrap_angle(p[0]) + tail.invert_normal(probability) / (p[1] + 0.3).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{
        assert_block, assert_scores, assert_values, create_block, create_vector, draw_uniforms,
        get_value, kernel_test,
    };

    kernel_test!(score_and_deviations_match_formulas, |n, d, k| {
        let get_angle = |i| 7.0 * get_value(i, 0);
        let (x, constants) = (create_vector::<T>(n, get_angle), [0.5, -2.0, -0.75].map(T::of));
        assert_scores(
            x,
            &[200.0],
            |x, out| score(x, constants, out),
            |x| 2.0 * (x - 0.5).cos() - 2.75,
        );
        let mut out = create_block::<T>(n, 3, |_, _| 9.0);
        write_deviations(&create_vector(out.padded_rows(), get_angle), T::of(0.5), &mut out, 1);
        assert_block(&out, |i, j| {
            [9.0, 1.0 - (get_angle(i) - 0.5).cos(), (get_angle(i) - 0.5).sin()][j]
        });
    });

    kernel_test!(rejection_matches_density_ratio, |n, d, k| {
        let (length, uniforms) = (16 * d, draw_uniforms::<T>(16 * d));
        for (kappa, envelope @ [scale, shift, curvature]) in
            [(0.25, [3.0, -0.5, 0.0]), (2.0, [1.5, 0.0, 0.5])]
        {
            let mut draws = create_vector::<T>(length, |i| get_value(i, 0));
            accept_or_reject(
                [2.5, kappa],
                envelope,
                &mut draws,
                &create_vector(length, |i| uniforms[i]),
            );
            assert_values::<T>(&draws, length, |i| {
                let angle = scale * get_value(i, 0) + shift;
                let ratio =
                    (kappa * (angle.cos() - 1.0) + curvature * get_value(i, 0).powi(2)).exp();
                let is_accepted = angle.abs() <= PI && uniforms[i] < ratio;
                if is_accepted { (angle + 2.5 + PI).rem_euclid(TAU) - PI } else { f64::NAN }
            });
        }
    });
}

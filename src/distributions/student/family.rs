//! The charts and the density.

use smallvec::SmallVec;

use super::DynamicStudentT;
use crate::Result;
use crate::data::Support;
use crate::distributions::latent_scale::{CountTerms, LatentScale};
use crate::distributions::normal::{compute_precision_factor, factor};
use crate::error::require_positive;
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::linalg::{add_scaled, diagonal, dot, solve_lower};
use crate::numeric::special::softplus;
use crate::numeric::{Buffer, Scalar, zeros};

impl DynamicStudentT {
    /// The shape and rate of `w`, and half the log-determinant of the precision at `w = 1`.
    fn unpack_natural<S: Scalar>(&self, theta: &[S]) -> Option<[S; 3]> {
        let (d, (normal, rest)) = (self.d(), theta.split_at(self.normal().dim()));
        let lower = compute_precision_factor(normal, d)?;
        let mut whitened = SmallVec::<S, 24>::from(&normal[..d]);
        solve_lower(&lower, &mut whitened);
        let rate = whitened.iter().fold(-rest[0], |rate, &z| rate - z * z * 0.5);
        let shape = self.known_degrees.map_or_else(|| rest[1] + 1.0, |known| S::from(0.5 * known));
        let log_root = diagonal(&lower, d).fold(S::from(0.0), |sum, root| sum + root.ln());
        (shape.value() > 0.0 && rate.value() > 0.0).then_some([shape, rate, log_root])
    }

    /// The coordinates of a normal with the offset of `target` from `p`, and its Cholesky factor, both times the
    /// root of the ratio of their latent means; those of a normal with no offset and the factor of `p`; and that
    /// root. The relative entropy of these two is that of `x` given `w`.
    pub(super) fn to_relative_normals(self, target: &[f64], p: &[f64]) -> ([Buffer; 2], f64) {
        let ((target, target_scale), (p, scale)) = (self.split(target), self.split(p));
        let root = target_scale.compute_mean_ratio(scale).sqrt();
        let [mut relative, mut origin] = [target, p].map(Buffer::from);
        add_scaled(&mut relative[..self.d()], -1.0, &p[..self.d()]);
        relative.iter_mut().for_each(|x| *x *= root);
        origin[..self.d()].fill(0.0);
        ([relative, origin], root)
    }
}

/// The log-density of a row with `2 count` observed columns, minus that of the `normal` at its mean. Any missing
/// values of `x` must be at their conditional means.
pub(super) fn compute_log_kernel(terms: &CountTerms, count: f64, normal: &[f64], x: &[f64]) -> f64 {
    let mut whitened = Buffer::from(x);
    add_scaled(&mut whitened, -1.0, &normal[..x.len()]);
    solve_lower(&normal[x.len()..], &mut whitened);
    let half_square = 0.5 * dot(&whitened, &whitened);
    if terms.shape.is_infinite() {
        return -half_square;
    }
    let log_ratio = match (half_square * terms.dispersion).ln_1p() {
        f64::INFINITY => {
            let largest = whitened.iter().fold(0.0, |largest: f64, z| largest.max(z.abs()));
            let square: f64 = whitened.iter().map(|z| (z / largest).powi(2)).sum();
            softplus(2.0 * largest.ln() + (0.5 * square * terms.dispersion).ln())
        }
        log_ratio => log_ratio,
    };
    terms.compute_log_term(count) - count
        + (terms.shape + count) * ((count * terms.dispersion).ln_1p() - log_ratio)
}

impl Manifold for DynamicStudentT {
    fn dim(&self) -> usize {
        self.normal().dim().saturating_add(self.count_scale_coordinates())
    }

    fn validate(&self) -> Result<()> {
        self.normal().validate()?;
        let Some(degrees) = self.known_degrees else { return Ok(()) };
        require_positive("the known degrees of freedom", degrees)?;
        LatentScale { mean: 1.0, dispersion: 2.0 / degrees }.check()
    }
}

impl ExponentialFamily for DynamicStudentT {
    fn width(&self) -> usize {
        self.d().saturating_add(1)
    }

    fn support(&self, column: usize) -> Support {
        if column < self.d() { Support::REALS } else { Support::POSITIVE }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        let (w, (normal, rest)) = (x[self.d()], out.split_at_mut(self.normal().dim()));
        self.normal().statistic(&x[..self.d()], normal);
        normal.iter_mut().for_each(|s| *s *= w);
        rest.copy_from_slice(&[w, w.ln()][..self.count_scale_coordinates()]);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        let power =
            0.5 * self.d() as f64 + self.known_degrees.map_or(0.0, |known| 0.5 * known - 1.0);
        self.normal().log_base_measure(&[]) + power * x[self.d()].ln()
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.unpack_natural(theta).is_some()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let (normal, rest) = eta.split_at(self.normal().dim());
        rest[0] > 0.0
            && self.normal().is_mean(&normal.iter().map(|x| x / rest[0]).collect::<Buffer>())
            && rest.get(1).is_none_or(|&log| crate::distributions::Gamma.is_mean(&[log, rest[0]]))
    }

    fn reference(&self, theta: &mut [f64]) {
        let (normal, rest) = theta.split_at_mut(self.normal().dim());
        self.normal().reference(normal);
        rest.copy_from_slice(&[-5.0, 4.0][..self.count_scale_coordinates()]);
    }
}

impl Legendre for DynamicStudentT {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        self.unpack_natural(theta).map_or(f64::INFINITY.into(), |[shape, rate, log_root]| {
            LatentScale::compute_log_partition(shape, rate) - log_root
        })
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }
}

impl DuallyFlat for DynamicStudentT {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl Parametrized for DynamicStudentT {
    fn standard_count(&self) -> usize {
        self.normal().standard_count().saturating_add(self.count_scale_coordinates())
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let (normal, scale) = self.split(p);
        self.normal().check_standard(normal).and_then(|()| scale.check())
    }

    /// A step beyond infinite degrees of freedom ends there.
    fn renormalize(&self, p: &mut [f64]) {
        let scale = self.split(p).1;
        if scale.dispersion < 0.0 {
            self.write_scale(LatentScale { dispersion: 0.0, ..scale }, p);
        }
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let Some([shape, rate, _]) = self.unpack_natural(theta) else { return p.fill(f64::NAN) };
        let (normal, scale) = (self.normal(), LatentScale::from_shape_and_rate(shape, rate));
        let scaled: Buffer = theta[..normal.dim()].iter().map(|x| x * scale.mean).collect();
        normal.standard_from_natural(&scaled, &mut p[..normal.standard_count()]);
        self.write_scale(scale, p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let (d, (normal, scale)) = (self.d(), self.split(p));
        let [shape, rate] = scale.to_shape_and_rate("a t with infinite degrees of freedom")?;
        let (head, rest) = theta.split_at_mut(self.normal().dim());
        self.normal().standard_to_natural(normal, head)?;
        head.iter_mut().for_each(|x| *x /= scale.mean);
        let linear = -rate - 0.5 * dot(&head[..d], &normal[..d]);
        rest.copy_from_slice(&[linear, shape - 1.0][..self.count_scale_coordinates()]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let (normal, (head, rest)) = (self.normal(), eta.split_at(self.normal().dim()));
        let moments: Buffer = head.iter().map(|x| x / rest[0]).collect();
        normal.standard_from_mean(&moments, &mut p[..normal.standard_count()])?;
        let scale = match self.known_degrees {
            Some(degrees) => LatentScale { mean: rest[0], dispersion: 2.0 / degrees },
            None => LatentScale::from_moments(rest[0], rest[1])?,
        };
        self.write_scale(scale, p);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let ((normal, scale), mut moments) = (self.split(p), zeros(self.normal().dim()));
        self.normal().standard_to_mean(normal, &mut moments);
        let values = moments.iter().map(|x| x * scale.mean);
        (eta.iter_mut().zip(values.chain([scale.mean, scale.compute_mean_log()])))
            .for_each(|(out, value)| *out = value);
    }

    fn latent_width(&self) -> usize {
        1
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (d, (normal, scale)) = (self.d(), self.split(p));
        compute_log_kernel(&CountTerms::new(scale.dispersion), 0.5 * d as f64, normal, x)
            - factor::log_normalizer(&normal[d..], d)
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let ([relative, origin], _) = self.to_relative_normals(p, q);
        self.normal().relative_entropy(&relative, &origin)
            + self.split(p).1.relative_entropy(self.split(q).1)
    }
}

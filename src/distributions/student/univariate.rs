//! Student's t on one column.

use super::{DynamicStudentT, MultivariateStudentT, append_degrees, require_known_degrees};
use crate::Result;
use crate::error::{require_finite, require_positive};
use crate::family::{Cumulative, Marginal, Standard, Tail, scalar_valued};
use crate::geometry::Point;
use crate::numeric::Real;

/// Student's t on one column: a [`MultivariateStudentT`] whose scale is the root of its scale matrix.
///
/// ```
/// use goal::prelude::*;
///
/// let data = [28.0, 26.0, 33.0, 24.0, 34.0, -44.0, 27.0, 16.0, 40.0, -2.0, 29.0, 22.0];
/// let fit = StudentT.fit(&data)?;
/// assert!(fit.model.degrees() < 2.0 && fit.model.location() > 26.0); // The mean is 19.4.
///
/// let fit = StudentT.known_degrees(4.0).fit(&data)?;
/// assert_eq!(fit.parameters(), 2);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "Cauchy")]
pub struct StudentT {
    pub(crate) known_degrees: Option<f64>,
}

/// The family in which the degrees of freedom are fitted.
#[allow(non_upper_case_globals)]
pub const StudentT: StudentT = StudentT { known_degrees: None };

impl StudentT {
    /// The distribution of `location + scale t`, for a standard `t` with these degrees of freedom, which may
    /// be infinite.
    pub fn with(location: f64, scale: f64, degrees: f64) -> Result<Point<Standard, Self>> {
        validate_location_and_scale(location, scale)?;
        Point::new(StudentT, append_degrees(&[location, scale], degrees)?)
    }

    /// The family in which the degrees of freedom are fixed at this finite number. With 1, it is Cauchy's.
    #[must_use]
    pub fn known_degrees(self, degrees: f64) -> Self {
        Self { known_degrees: Some(degrees) }
    }

    /// The distribution with this location and scale, in a family whose degrees of freedom are known.
    pub fn with_location(&self, location: f64, scale: f64) -> Result<Point<Standard, Self>> {
        require_known_degrees(self.known_degrees)?;
        validate_location_and_scale(location, scale)?;
        Point::new(*self, [location, scale, 1.0])
    }

    pub(super) fn to_dynamic(self) -> DynamicStudentT {
        DynamicStudentT { column_count: 1, known_degrees: self.known_degrees }
    }
}

fn validate_location_and_scale(location: f64, scale: f64) -> Result<()> {
    require_finite("the location", location).and_then(|()| require_positive("the scale", scale))
}

impl<T: Real> Point<Standard, StudentT, T> {
    /// The centre, which is the mean if there is more than one degree of freedom.
    pub fn location(&self) -> T {
        self.coords()[0]
    }

    /// The scale. The variance is `ν / (ν - 2)` times its square.
    pub fn scale(&self) -> T {
        self.coords()[1]
    }

    /// The degrees of freedom `ν`. They are infinite for a normal distribution.
    pub fn degrees(&self) -> T {
        T::of(self.read(|p| self.manifold().to_dynamic().get_degrees(p)))
    }
}

scalar_valued!(StudentT);

/// `P(T ≤ t)` for a standard `T`.
fn compute_lower_tail(degrees: f64, t: f64) -> f64 {
    let (shape, ratio) = (0.5 * degrees, t.abs() / degrees.sqrt());
    let outer = match ratio {
        _ if degrees > 1e24 => return xsf::ndtr(t),
        // The leading term, where the square of `ratio` may overflow.
        1e10.. => (-degrees * ratio.ln() - shape.ln() - xsf::betaln(shape, 0.5)).exp(),
        1.0.. => xsf::betainc(shape, 0.5, (1.0 + ratio * ratio).recip()),
        _ => xsf::betaincc(0.5, shape, ratio * ratio / (1.0 + ratio * ratio)),
    };
    if t < 0.0 { 0.5 * outer } else { 1.0 - 0.5 * outer }
}

impl Cumulative for StudentT {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_lower_tail(self.to_dynamic().get_degrees(p), (x - p[0]) / p[1])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_lower_tail(self.to_dynamic().get_degrees(p), (p[0] - x) / p[1])
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, _: Tail) -> Option<f64> {
        (probability == 0.5).then_some(p[0])
    }

    /// Wallace's (1959) approximation: `ν log(1 + t²/ν)` is nearly the square of a standard normal.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let (degrees, z) = (self.to_dynamic().get_degrees(p), tail.invert_normal(probability));
        let t = if degrees.is_finite() { (degrees * (z * z / degrees).exp_m1()).sqrt() } else { z };
        Some(p[0] + p[1] * t.copysign(z)).filter(|x| x.is_finite())
    }
}

impl<D: nalgebra::Dim> Marginal for MultivariateStudentT<D> {
    type Column = StudentT;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<StudentT> {
        let family = self.to_dynamic();
        out.extend([p[column], family.compute_scale_entry(p, column, column).sqrt()]);
        out.extend(&p[family.split(p).0.len()..]);
        Ok(StudentT { known_degrees: self.known_degrees })
    }
}

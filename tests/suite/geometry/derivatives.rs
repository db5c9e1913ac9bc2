//! Every operation in a loss gives the right derivative or an error, and no step leaves a manifold.

use std::f64::consts::{FRAC_PI_2, TAU};

use goal::geometry::{Charted, Smooth};
use goal::prelude::*;

use crate::support::*;

fn differentiate(x: f64, function: impl Fn(Dual) -> Dual) -> goal::Result<[f64; 2]> {
    let (value, differential) = Euclidean::new(1).cartesian([x])?.loss(|x| function(x[0]))?;
    Ok([value, differential.coords()[0]])
}

#[test]
fn piecewise_and_saturating_functions_have_their_derivatives() {
    for (observed, expected) in [
        (differentiate(-1.5, |x| x.ceil()), [-1.0, 0.0]),
        (differentiate(-1.5, |x| x.floor()), [-2.0, 0.0]),
        (differentiate(-1.5, |x| x.trunc()), [-1.0, 0.0]),
        (differentiate(-1.7, |x| x.round()), [-2.0, 0.0]),
        (differentiate(-1.5, |x| x.fract()), [-0.5, 1.0]),
        (differentiate(-1.0, |x| x.rem_euclid(TAU)), [TAU - 1.0, 1.0]),
        (differentiate(0.0, |x| (x + 4.0).atan2(x)), [FRAC_PI_2, -0.25]),
        (differentiate(-900.0, |x| x.tanh()), [-1.0, 0.0]),
        (differentiate(0.5, |x| x.tanh()), [0.5_f64.tanh(), 0.5_f64.cosh().powi(-2)]),
        (
            differentiate(0.3, |x| matrix![x, x; Dual::from(0.0), x].exp().sum()),
            [2.3 * 0.3_f64.exp(), 3.3 * 0.3_f64.exp()],
        ),
    ] {
        assert_close(&observed.unwrap(), &expected, 1e-12);
    }
}

#[test]
fn an_operation_with_no_right_derivative_is_an_error() {
    assert_error(differentiate(7.0, |x| x % TAU), ErrorKind::Unsupported, &["rem_euclid"]);
    let exponential = differentiate(40.0, |x| matrix![-x, x; x, -x].exp()[(0, 0)]);
    assert_error(exponential, ErrorKind::Unsupported, &["exponential"]);
    let one = Dual::from(1.0);
    let polar_factor = differentiate(0.0, |x| {
        let zero = Dual::from(0.0);
        let svd = dmatrix![one, x, zero; -x, one, zero; zero, zero, one].svd(true, true);
        (svd.u.unwrap() * svd.v_t.unwrap())[(0, 1)]
    });
    match polar_factor {
        Ok(observed) => assert_close(&observed, &[0.0, 1.0], 1e-9),
        error => assert_error(error, ErrorKind::NonFiniteInput, &[]),
    }
}

#[test]
fn a_change_of_chart_keeps_its_digits_far_from_zero() {
    for (mean, variance) in [(1e4, 1.0), (-3e3, 1e-2), (2.0, 1e8)] {
        let point = Normal::with(mean, variance).unwrap().to::<Natural>().unwrap();
        let differential = point.loss_in::<Standard>(|standard| standard[0]).unwrap().1;
        assert_relative_eq!(
            differential.coords(),
            &[variance, 2.0 * mean * variance][..],
            max_relative = 1e-9
        );
    }
}

enum Ambient {}

/// The points with a positive first coordinate, among `coordinate_count` of them.
#[derive(Clone, Debug, PartialEq)]
struct HalfSpace {
    coordinate_count: usize,
}

impl Manifold for HalfSpace {
    fn dim(&self) -> usize {
        1
    }
}

impl Charted<Ambient> for HalfSpace {
    fn coordinate_count(&self) -> usize {
        self.coordinate_count
    }

    fn check(&self, x: &[f64]) -> goal::Result<()> {
        let error = || goal::Error::new(ErrorKind::InvalidParameter, "x[0] must be positive");
        (x[0] > 0.0).then_some(()).ok_or_else(error)
    }
}

impl Smooth<Ambient> for HalfSpace {}

#[test]
fn a_minimum_is_a_whole_point_of_its_manifold() {
    let run = |coordinate_count: usize| {
        let start =
            Point::<Ambient, _>::new(HalfSpace { coordinate_count }, vec![1.0; coordinate_count])?;
        minimize(start, Lbfgs::new(), |point| point.loss(|x| (x[0] + 3.0).powi(2)))
    };
    let x = run(1).unwrap().point.coords()[0];
    assert!(0.0 < x && x < 1e-6, "{x}");
    assert_eq!(run(2).unwrap().point.coords()[1], 1.0);
}

//! Extended, von Mises and particle filters, and beliefs from any family.

use goal::filtering::{Dynamics, Step};
use goal::prelude::*;

use super::pendulum::{pendulum, swing};
use super::*;
use crate::support::*;

pub fn build_circular_model() -> StateSpace<Point<Standard, VonMises>, Circular, Circular> {
    let turning = Circular::new(|angle| angle + 0.3 + angle.sin() * 0.1, 60.0).unwrap();
    StateSpace::new(
        VonMises::with(0.0, 0.0).unwrap(),
        turning,
        Circular::new(|angle| angle, 8.0).unwrap(),
    )
    .unwrap()
}

#[test]
#[ignore = "statistical simulation"]
fn slow_the_extended_filter_matches_particles_on_the_pendulum() {
    let model = pendulum().unwrap();
    for seed in 0..3 {
        let run = model.sample_joint(1500, &mut seeded(seed)).unwrap();
        let (seen, truth) = (run.columns(0, 2), run.columns(2, 2));
        let extended = (model.filter(&seen).unwrap().means() - truth).norm_squared();
        let particles = model.with_particles(4000, &mut seeded(seed + 100)).unwrap();
        assert_relative_eq!(
            extended,
            (particles.filter(&seen).unwrap().means() - truth).norm_squared(),
            max_relative = 0.03
        );
        assert!((model.smooth(&seen).unwrap().means() - truth).norm_squared() < 0.7 * extended);
    }
}

#[test]
fn on_straight_functions_the_extended_filter_is_exact() {
    let (a, q, c, r) = (
        matrix![0.9, 0.2; -0.3, 0.7],
        matrix![0.5, 0.1; 0.1, 0.2],
        matrix![1.0, -2.0],
        matrix![0.3],
    );
    let start = NormalBelief::with(&vector![1.0, 2.0], &q).unwrap();
    let driven = Linear::new(&a, &q).unwrap().with_control(&matrix![0.0; 2.0]).unwrap();
    let exact = StateSpace::new(start.clone(), driven, Linear::new(&c, &r).unwrap()).unwrap();
    let next = |z: &[Dual], to: &mut [Dual]| {
        (to[0], to[1]) = (z[0] * 0.9 + z[1] * 0.2, z[1] * 0.7 - z[0] * 0.3 + z[2] * 2.0)
    };
    let dynamics = Nonlinear::new(Const::<2>, next, &q).unwrap().with_inputs(1);
    let emission = Nonlinear::new(Const::<2>, |z, x| x[0] = z[0] - z[1] * 2.0, &r).unwrap();
    let extended = StateSpace::new(start, dynamics, emission).unwrap();
    let series = Series::new(&[0.5, f64::NAN, -3.0, 1.0].with_missing())
        .unwrap()
        .with_inputs(&[9.0, 1.0, -1.0, 0.5])
        .unwrap();
    let (got, expected) = (extended.smooth(&series).unwrap(), exact.smooth(&series).unwrap());
    assert_close(&means_of(&got), &means_of(&expected), 1e-12);
    assert_close(&covariances_of(&got), &covariances_of(&expected), 1e-12);
    assert_close(&[got.log_likelihood], &[expected.log_likelihood], 1e-12);
    let (got, expected) =
        (extended.forecast(&series, 2).unwrap(), exact.forecast(&series, 2).unwrap());
    assert_close(
        &[got[1].mean()[0], got[1].covariance()[0]],
        &[expected[1].mean()[0], expected[1].covariance()[0]],
        1e-12,
    );
}

#[test]
fn a_prediction_uses_the_flows_jacobian() {
    let still = Nonlinear::ode(swing, &matrix![0.0, 0.0; 0.0, 0.0], 0.1, Integrator::Rk4).unwrap();
    let flow = |z: [f64; 2]| still.chain(z, &mut seeded(0)).unwrap().nth(1).unwrap().unwrap();
    let columns = [
        flow([1.0 + 1e-6, 2.0]) - flow([1.0 - 1e-6, 2.0]),
        flow([1.0, 2.0 + 1e-6]) - flow([1.0, 2.0 - 1e-6]),
    ];
    let jacobian = DMatrix::from_columns(&columns) / 2e-6;
    let start = NormalBelief::with(&vector![1.0, 2.0], &matrix![1.0, 0.0; 0.0, 1.0]).unwrap();
    let mut filter = StateSpace::new(start, still.clone(), pendulum().unwrap().emission().clone())
        .unwrap()
        .online();
    (0..2).for_each(|_| filter.skip().unwrap());
    assert_close(filter.belief().mean().as_slice(), flow([1.0, 2.0]).as_slice(), 1e-14);
    assert_close(
        filter.belief().covariance().as_slice(),
        (&jacobian * jacobian.transpose()).as_slice(),
        1e-8,
    );
}

#[test]
fn integrators_have_their_order() {
    for (integrator, order) in [(Integrator::Euler, 1.0), (Integrator::Rk4, 4.0)] {
        let error = |steps: usize| {
            let decay = Nonlinear::ode(
                |z, rate| rate[0] = -z[0] * z[0],
                &matrix![0.0],
                1.0 / steps as f64,
                integrator,
            )
            .unwrap();
            decay.chain(1.0, &mut seeded(0)).unwrap().nth(steps).unwrap().unwrap()[0] - 0.5
        };
        assert_abs_diff_eq!((error(20) / error(40)).log2(), order, epsilon = 0.1);
    }
}

#[test]
fn particles_approach_the_exact_filters() {
    let map = Linear::new(&matrix![0.8, 0.3; -0.3, 0.8], &matrix![1.0, 0.4; 0.4, 1.0]).unwrap();
    let model = StateSpace::new(map.stationary().unwrap(), map.clone(), map).unwrap();
    let data = with_missing_values(&model.sample(30, &mut seeded(0)).unwrap(), 0.2, 0);
    let got =
        model.with_particles(50_000, &mut seeded(1)).unwrap().filter(&data.with_missing()).unwrap();
    let expected = model.filter(&data.with_missing()).unwrap();
    assert_close(&means_of(&got), &means_of(&expected), 0.05);
    assert_close(&covariances_of(&got), &covariances_of(&expected), 0.07);
    assert_abs_diff_eq!(got.log_likelihood, expected.log_likelihood, epsilon = 0.15);

    let model =
        Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &normals(&[0.0, 2.0], &[1.0; 2]))
            .unwrap();
    let data = model.sample(30, &mut seeded(0)).unwrap();
    let got = model.with_particles(50_000, &mut seeded(1)).unwrap().filter(&data).unwrap();
    assert_close(
        got.means().as_slice(),
        model.filter(&data).unwrap().probabilities().column(1).as_slice(),
        0.02,
    );
}

#[test]
fn the_von_mises_filter_matches_particles_across_the_cut() {
    let model = build_circular_model();
    let run = model.sample_joint(600, &mut seeded(0)).unwrap();
    let error = |means: DMatrix<f64>| (means - run.column(1)).map(|miss| 1.0 - miss.cos()).sum();
    let got = model.filter(&run.column(0)).unwrap();
    let expected =
        model.with_particles(4000, &mut seeded(1)).unwrap().filter(&run.column(0)).unwrap();
    assert_relative_eq!(error(got.means()), error(expected.means()), max_relative = 0.03);
    assert_abs_diff_eq!(got.log_likelihood, expected.log_likelihood, epsilon = 0.01 * 600.0);
}

#[test]
fn a_rectified_likelihood_is_an_emission() {
    let (loadings, noise) = (
        dmatrix![1.0, 0.5; 0.0, 2.0; -1.0, 1.0],
        MultivariateNormal::with_variances(&dvector![1.0, 2.0, 3.0], &dvector![0.5, 1.0, 2.0])
            .unwrap(),
    );
    let dynamics =
        Linear::new(&dmatrix![0.8, 0.3; -0.3, 0.8], &dmatrix![1.0, 0.4; 0.4, 1.0]).unwrap();
    let linear =
        Linear::new(&loadings, &noise.covariance()).unwrap().with_offset(&noise.mean()).unwrap();
    let exact = StateSpace::new(dynamics.stationary().unwrap(), dynamics.clone(), linear).unwrap();
    let likelihood = Likelihood::linear(&noise, MultivariateNormal::new(2), &loadings).unwrap();
    let rectified = StateSpace::new(exact.initial().clone(), dynamics, likelihood).unwrap();
    let data = exact.sample(20, &mut seeded(0)).unwrap();
    let (got, expected) = (rectified.smooth(&data).unwrap(), exact.smooth(&data).unwrap());
    assert_close(&means_of(&got), &means_of(&expected), 1e-11);
    assert_close(&covariances_of(&got), &covariances_of(&expected), 1e-11);
    assert_close(&[got.log_likelihood], &[expected.log_likelihood], 1e-11);
}

#[test]
fn dynamics_of_your_own_carry_any_distribution() {
    struct Walk;
    impl Dynamics<Point<Standard, Normal>> for Walk {
        fn predict(&self, _: Step<'_>, belief: &mut Point<Standard, Normal>) -> goal::Result<()> {
            Normal::with(belief.mean(), belief.variance() + 0.3).map(|next| *belief = next)
        }
    }
    let (data, walk) =
        ([0.4, 1.9, -0.2], |variance| Linear::new(&matrix![1.0], &matrix![variance]).unwrap());
    let sensor =
        Likelihood::linear(&Normal::with(0.0, 2.0).unwrap(), Normal, &dmatrix![1.0]).unwrap();
    let got = StateSpace::new(Normal::with(1.0, 4.0).unwrap(), Walk, sensor)
        .unwrap()
        .filter(&data)
        .unwrap();
    let start = NormalBelief::with(&vector![1.0], &matrix![4.0]).unwrap();
    let expected = StateSpace::new(start, walk(0.3), walk(2.0)).unwrap().filter(&data).unwrap();
    assert_close(got.means().as_slice(), expected.means().as_slice(), 1e-12);
    assert_close(got.variances().as_slice(), expected.variances().as_slice(), 1e-12);
    assert_close(&[got.log_likelihood], &[expected.log_likelihood], 1e-12);
}

#[test]
fn a_bearing_may_cross_the_cut() {
    let tracked = |side: f64, particles: bool| {
        let polar =
            |z: &[Dual], x: &mut [Dual]| (x[0], x[1]) = (z[0].hypot(z[1]), z[1].atan2(z[0]));
        let radar = Nonlinear::new(Const::<2>, polar, &matrix![1.0, 0.0; 0.0, 1e-4])
            .unwrap()
            .with_angles([1])
            .unwrap();
        let identity = matrix![1.0, 0.0; 0.0, 1.0];
        let start = NormalBelief::with(&vector![100.0 * side, 3.0], &identity).unwrap();
        let model =
            StateSpace::new(start, Linear::new(&identity, &(identity * 0.1)).unwrap(), radar)
                .unwrap();
        let data: Vec<_> = (0..60)
            .map(|t| 3.05 - 0.1 * f64::from(t))
            .map(|y| [y.hypot(100.0), y.atan2(100.0 * side)])
            .collect();
        match particles {
            true => {
                model.with_particles(4000, &mut seeded(0)).unwrap().log_likelihood(&data).unwrap()
            }
            false => model.log_likelihood(&data).unwrap(),
        }
    };
    assert_close(&[tracked(-1.0, false)], &[tracked(1.0, false)], 1e-10);
    assert_abs_diff_eq!(tracked(-1.0, true), tracked(1.0, false), epsilon = 0.5);
}

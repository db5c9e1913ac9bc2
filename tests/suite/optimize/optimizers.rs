//! The optimizers, against their update rules written out.

use goal::prelude::*;
use proptest::prelude::*;

use crate::support::*;

fn path(optimizer: impl Optimizer<Cartesian, Euclidean>) -> Vec<f64> {
    let start = Euclidean::new(1).cartesian([2.0]).unwrap();
    optimizer
        .descend(start, |p| p.differential(|x| x[0].powi(4)))
        .take(30)
        .map(|p| p.unwrap().coords()[0])
        .collect()
}

fn compute_reference_path(mut step: impl FnMut(f64, i32) -> f64) -> Vec<f64> {
    let mut xs = vec![2.0_f64];
    (1..30).for_each(|t| xs.push(xs[t - 1] + step(4.0 * xs[t - 1].powi(3), t as i32)));
    xs
}

#[test]
fn each_follows_its_rule() {
    assert_close(
        &path(GradientDescent::new(0.01)),
        &compute_reference_path(|g, _| -0.01 * g),
        1e-13,
    );
    assert_close(
        &path(NaturalGradient::new(0.01)),
        &compute_reference_path(|g, _| -0.01 * g),
        1e-13,
    );
    let mut velocity = 0.0;
    let momentum = compute_reference_path(|g, _| {
        velocity = 0.8 * velocity - 0.01 * g;
        velocity
    });
    assert_close(&path(Momentum::new(0.01, 0.8)), &momentum, 1e-13);
    let (mut m, mut v) = (0.0, 0.0);
    let adam = compute_reference_path(|g, t| {
        (m, v) = (0.8 * m + 0.2 * g, 0.99 * v + 0.01 * g * g);
        -0.1 * (m / (1.0 - 0.8_f64.powi(t))) / ((v / (1.0 - 0.99_f64.powi(t))).sqrt() + 0.5)
    });
    assert_close(&path(Adam::new(0.1).decays(0.8, 0.99).epsilon(0.5)), &adam, 1e-13);
}

#[test]
fn adam_follows_its_formula_at_every_length() {
    for count in (1..200).chain([1031]) {
        let (space, mut adam) = (Euclidean::new(count), Adam::new(0.1));
        let mut p = space.cartesian(vec![0.0; count]).unwrap();
        let slopes: Vec<f64> = (0..count).map(|i| (i as f64).sin()).collect();
        // Under a constant differential, both corrected averages are exact.
        for _ in 0..3 {
            adam.step(&mut p, &Cotangent::new(space, &slopes).unwrap()).unwrap();
        }
        let expected: Vec<f64> = slopes.iter().map(|g| -0.3 * g / (g.abs() + 1e-8)).collect();
        assert_close(p.coords(), &expected, 1e-12);
    }
}

fn assert_steps_stay_in_domain(
    mut optimizer: impl Optimizer<Natural, Normal> + Clone + Optimizer<Mean, Normal>,
    target: &Point<Mean, Normal>,
) {
    let start = Normal::with(0.0, 1.0).unwrap();
    let (mut theta, mut eta, mut twin) =
        (start.to::<Natural>().unwrap(), start.to::<Mean>().unwrap(), optimizer.clone());
    let mut move_counts = [0; 2];
    for _ in 0..25 {
        let before = (theta.clone(), eta.clone());
        let results = [
            theta.cross_entropy_differential(target).and_then(|df| optimizer.step(&mut theta, &df)),
            eta.cross_entropy_differential(target).and_then(|df| twin.step(&mut eta, &df)),
        ];
        for (index, has_moved) in [theta != before.0, eta != before.1].into_iter().enumerate() {
            // A wild rate may overflow, which is an error and leaves the point alone.
            assert!(results[index].is_ok() || !has_moved);
            move_counts[index] += usize::from(has_moved);
        }
        assert!(Normal.natural(theta.coords()).is_ok() && eta.to::<Natural>().is_ok());
    }
    assert!(!move_counts.contains(&0), "{move_counts:?}");
}

proptest! {
    #![proptest_config(seeded_cases(60))]

    #[test]
    fn no_step_leaves_the_domain(mean in -20.0..20.0_f64, spread in -6.0..6.0_f64, rate in -4.0..8.0_f64) {
        let (target, rate) = (Normal::with(mean, spread.exp()).unwrap().to::<Mean>().unwrap(), rate.exp());
        assert_steps_stay_in_domain(GradientDescent::new(rate), &target);
        assert_steps_stay_in_domain(Momentum::new(rate, 0.9), &target);
        assert_steps_stay_in_domain(Adam::new(rate), &target);
        assert_steps_stay_in_domain(NaturalGradient::new(rate), &target);
    }
}

#[test]
fn single_precision_points_descend() {
    let target = Poisson::with(7.0).unwrap().cast::<f32>().unwrap().to::<Mean>().unwrap();
    let start = Point::<Natural, _, f32>::new(Poisson, [0.0]).unwrap();
    let end = Adam::new(0.05)
        .descend(start, |q| q.cross_entropy_differential(&target))
        .nth(1000)
        .unwrap()
        .unwrap();
    assert_relative_eq!(end.to::<Mean>().unwrap(), target, max_relative = 1e-4);
}

#[test]
fn a_rejected_step_changes_nothing() {
    let (mut p, mut wider) = (
        Euclidean::new(1).cartesian([1.0]).unwrap(),
        Euclidean::new(2).cartesian([1.0; 2]).unwrap(),
    );
    let df = p.differential(|x| x[0]).unwrap();
    for rate in [0.0, -1.0, f64::NAN] {
        assert_eq!(
            GradientDescent::new(rate).step(&mut p, &df).unwrap_err().kind(),
            ErrorKind::InvalidParameter
        );
    }
    assert_eq!(p.coords(), [1.0]);
    let mut adam = Adam::new(0.1);
    adam.step(&mut p, &df).unwrap();
    let (before, wide_df) = (adam.clone(), wider.differential(|x| x[0]).unwrap());
    assert_eq!(adam.step(&mut wider, &wide_df).unwrap_err().kind(), ErrorKind::ShapeMismatch);
    assert_eq!(adam.step(&mut p, &(df * 1e200)).unwrap_err().kind(), ErrorKind::Overflow);
    assert_eq!(adam, before);

    let mut failing = GradientDescent::new(-1.0).descend(p, |p| p.differential(|x| x[0]));
    assert!(failing.nth(5).unwrap().is_err() && failing.next().is_none());
}

//! The plain EM step, against the textbook's formulas.

use goal::prelude::*;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

/// In mean coordinates the step is the average of the expected statistic, which the harmonium
/// computes row by row with none of the vector kernels.
fn matches_the_expected_statistic<F: Estimable + Generative>(
    family: F,
    k: usize,
    rows: usize,
    seed: u64,
) {
    let p = overlapping(&family, k, seed);
    let theta = p.to::<Natural>().unwrap();
    let data = p.sample(rows, &mut seeded(seed)).unwrap();
    let weights: Vec<f64> = (0..rows).map(|i| (i % 3) as f64 + 0.5).collect();
    let data = data.weighted(&weights);
    let expected = theta.expected_statistic(&data).unwrap();
    let next = p.em_step(&data).unwrap();
    assert_close(next.to::<Mean>().unwrap().coords(), expected.coords(), 1e-10);
    let single = p.cast::<f32>().unwrap().em_step(&data).unwrap().cast::<f64>().unwrap();
    assert_close(single.to::<Mean>().unwrap().coords(), expected.coords(), 2e-3);

    let levels =
        [&p, &next, &next.em_steps(&data, 2).unwrap()].map(|p| p.log_likelihood(&data).unwrap());
    assert!(levels[0] <= levels[1] + 1e-9 && levels[1] <= levels[2] + 1e-9, "{levels:?}");
}

/// A mixture whose components overlap and all have real weight.
fn overlapping<F: Estimable>(family: &F, k: usize, seed: u64) -> Point<Standard, Mixture<F>> {
    let parts: Vec<_> =
        (0..k as u64).map(|i| random_point(family, seed ^ i).to::<Standard>().unwrap()).collect();
    Mixture::with(vec![1.0 / k as f64; k], &parts).unwrap()
}

proptest! {
    #![proptest_config(seeded_cases(40))]

    #[test]
    fn a_step_of_any_shape_matches_the_definition(d in 1..14_usize, k in 1..8_usize, rows in 900..2600_usize, seed: u64) {
        matches_the_expected_statistic(MultivariateNormal::new(d), k, rows, seed);
        matches_the_expected_statistic(MultivariateNormal::diagonal(d), k, rows, seed);
        matches_the_expected_statistic(MultivariateNormal::isotropic(d), k, rows, seed);
        matches_the_expected_statistic(Replicated::new(Poisson, d), k, rows, seed);
        let others = Pair(Pair(Replicated::new(Gamma, 2), VonMises), Pair(LogNormal, VonMisesFisher::new(d + 1)));
        matches_the_expected_statistic(Pair(Dirichlet::new(d + 1), others), k, rows, seed);
        matches_the_expected_statistic(Pair(Replicated::new(Bernoulli, d), Replicated::new(Pair(Categorical::new(3), Normal), 2)), k, rows, seed);
    }
}

#[test]
fn a_start_far_from_the_data_loses_no_digits() {
    let data = blobs(&[(&[1e9, -1e9, 0.0], 1.0, 300)], 0);
    let start = MultivariateNormal::with(&DVector::zeros(3), &DMatrix::identity(3, 3)).unwrap();
    let next = Mixture::with([1.0], &[start]).unwrap().em_step(&data).unwrap();
    let offset = DMatrix::from_fn(300, 3, |i, j| data[(i, j)] - data[(0, j)]);
    let centred = DMatrix::from_fn(300, 3, |i, j| offset[(i, j)] - offset.column(j).mean());
    assert_close(
        next.components()[0].covariance().as_slice(),
        (centred.tr_mul(&centred) / 300.0).as_slice(),
        1e-12,
    );
}

#[test]
fn a_component_with_no_rows_keeps_its_parameters() {
    let far = Normal::with(1e6, 1.0).unwrap();
    let start = Mixture::with([0.5, 0.5], &[Normal::with(0.0, 1.0).unwrap(), far.clone()]).unwrap();
    let next = start.em_step(&[-1.0, 0.0, 1.0]).unwrap();
    assert_eq!((next.weights(), next.components()[1].clone()), (vec![1.0, 0.0], far));
    assert_eq!(start.refit(&[-1.0, 0.0, 1.0]).unwrap_err().component(), Some(1));
}

#[test]
fn huge_counts_and_certain_outcomes_are_scored_exactly() {
    let part = |rate, p| Pair::join(&Poisson::with(rate).unwrap(), &Bernoulli::with(p).unwrap());
    let model =
        Mixture::with([0.2, 0.3, 0.5], &[part(1e13, 1.0), part(1e13 + 4e6, 0.5), part(0.0, 0.0)])
            .unwrap();
    let data = model.sample(300, &mut seeded(0)).unwrap();
    let expected: Vec<f64> = (0..300).map(|i| model.log_density(row(&data, i)).unwrap()).collect();
    assert_close(&model.log_densities(&data).unwrap(), &expected, 1e-12);
    assert!(model.em_step(&data).unwrap().log_likelihood(&data).unwrap() >= expected.iter().sum());
}

#[test]
fn em_increases_the_likelihood_of_nested_mixtures() {
    let truth = overlapping(&Mixture::of(Replicated::new(Poisson, 3), 2), 2, 1);
    let data = truth.sample(500, &mut seeded(0)).unwrap();
    let start = overlapping(truth.manifold().observable(), 2, 8);
    let fit = start.refit(&data).unwrap();
    assert!(fit.log_likelihood >= truth.log_likelihood(&data).unwrap());
    assert_close(&[fit.log_likelihood], &[fit.model.log_likelihood(&data).unwrap()], 1e-12);
}

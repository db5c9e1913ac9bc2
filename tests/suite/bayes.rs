//! Bayes' rule, conjugate priors and posterior modes.

use goal::prelude::*;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

/// The logarithm of the integral of `exp(f)`, by the midpoint rule.
fn log_integral(low: f64, high: f64, f: impl Fn(f64) -> f64) -> f64 {
    let step = (high - low) / 4000.0;
    ((0..4000).map(|i| f(low + (f64::from(i) + 0.5) * step).exp()).sum::<f64>() * step).ln()
}

proptest! {
    #![proptest_config(seeded_cases(6))]

    #[test]
    fn conjugate_posteriors_match_quadrature(a in 2.0..6.0, b in 2.0..6.0, data in prop::collection::vec(0..5_u8, 1..6)) {
        macro_rules! check {
            ($prior:expr, $family:expr, $at:expr, $low:expr, $high:expr) => {{
                let (prior, family) = ($prior.unwrap(), $family);
                let joint = |z: f64| prior.log_density(z).unwrap() + $at(z).unwrap().log_likelihood(&data).unwrap();
                let belief = prior.observe(&family, &data).unwrap();
                assert_close(&[belief.log_evidence], &[log_integral($low, $high, joint)], 1e-5);
                assert_close(&[belief.posterior.log_density(0.7).unwrap()], &[joint(0.7) - belief.log_evidence], 1e-9);
                let next = belief.observe(&family, &[2]).unwrap().log_evidence - belief.log_evidence;
                assert_close(&[belief.posterior.predictive(&family).unwrap().log_density(2).unwrap()], &[next], 1e-9);
                let fit = family.fit_with_prior(&data, &prior, FitOptions::new()).unwrap();
                let mode = belief.posterior.mode().unwrap();
                assert_close(fit.model.coords(), $at(mode).unwrap().coords(), 1e-9);
                assert_close(&[fit.log_prior.unwrap(), fit.log_likelihood + fit.log_prior.unwrap()], &[prior.log_density(mode).unwrap(), joint(mode)], 1e-9);
            }};
        }
        check!(Gamma::with(a, b), Poisson, Poisson::with, 0.0, 15.0);
        check!(Beta::with(a, b), Binomial::new(4), |z| Binomial::with(4, z), 0.0, 1.0);
        let known = Normal::known_variance(b).unwrap();
        check!(Normal::with(a, b), known.clone(), |z| known.with_mean(z), -20.0, 20.0);
    }

    #[test]
    fn evidence_is_the_product_of_predictives(seed: u64) {
        let data = random_point(&MultivariateNormal::new(2), seed).sample(6, &mut seeded(seed)).unwrap();
        let (family, mut total) = (MultivariateNormal::new(2), 0.0);
        let first = NormalInverseWishart::new(&[0.5, -1.0], 0.7, 3.5, &dmatrix![2.0, 0.3; 0.3, 1.0]).unwrap();
        let last = (0..6).fold(first.clone(), |prior, i| {
            total += prior.predictive().log_density(row(&data, i)).unwrap();
            prior.observe(&family, &data.rows(i, 1)).unwrap().posterior
        });
        let belief = first.observe(&family, &data).unwrap();
        assert_close(&[belief.log_evidence], &[total], 1e-10);
        assert_close(belief.posterior.scale().as_slice(), last.scale().as_slice(), 1e-10);

        // A Pólya urn.
        let urn = Dirichlet::with([1.0, 2.0, 0.5]).unwrap().observe(&Categorical::new(3), &[1, 1, 2]).unwrap();
        assert_close(&[urn.log_evidence.exp()], &[2.0 / 3.5 * 3.0 / 4.5 * 0.5 / 5.5], 1e-12);
    }

    #[test]
    fn senses_combine_as_quadrature_says(seed: u64, x in -3.0..3.0, y in -3.0..3.0) {
        let prior = random_point(&Normal, seed).to::<Standard>().unwrap();
        let noise = random_point(&MultivariateNormal::new(2), seed).to::<Standard>().unwrap();
        let sight = Likelihood::linear(&noise, Normal, &dmatrix![1.0; -0.5]).unwrap();
        let touch = Likelihood::linear(&Normal::known_variance(2.0).unwrap().with_mean(1.0).unwrap(), Normal, &dmatrix![3.0]).unwrap();
        let belief = prior.observe(&sight, &[[x, y], [y, 0.0]]).unwrap().observe(&touch, &[x]).unwrap();
        let joint = |z: f64| {
            prior.log_density(z).unwrap() + noise.log_likelihood(&[[x - z, y + 0.5 * z], [y - z, 0.5 * z]]).unwrap()
                + Normal::with(1.0 + 3.0 * z, 2.0).unwrap().log_density(x).unwrap()
        };
        assert_close(&[belief.log_evidence], &[log_integral(-15.0, 15.0, joint)], 1e-8);
        assert_close(&[belief.posterior.log_density(0.3).unwrap()], &[joint(0.3) - belief.log_evidence], 1e-8);
    }

    #[test]
    fn a_table_is_a_rectified_likelihood(seed: u64) {
        let mixture = random_point(&Mixture::of(Pair(Gamma, Poisson), 3), seed).to::<Standard>().unwrap();
        let (data, parts) = (mixture.sample(3, &mut seeded(seed)).unwrap(), mixture.components());
        let [listed, rectified] = [mixture.prior().observe(&parts, &data), mixture.prior().observe(&Likelihood::table(&parts).unwrap(), &data)].map(Result::unwrap);
        let joint = |k: usize| mixture.weights()[k] * (0..3).map(|i| parts[k].density(row(&data, i)).unwrap()).product::<f64>();
        let evidence: f64 = (0..3).map(joint).sum();
        for belief in [listed, rectified] {
            assert_close(&[belief.log_evidence], &[evidence.ln()], 1e-9);
            assert_close(&belief.posterior.probabilities(), &[0, 1, 2].map(|k| joint(k) / evidence), 1e-9);
        }
    }
}

#[test]
fn the_predictive_t_has_its_moments() {
    let t = NormalInverseWishart::new(&[3.0], 2.0, 9.0, &dmatrix![4.0]).unwrap().predictive();
    assert_close(&[log_integral(-60.0, 60.0, |x| t.log_density(x).unwrap())], &[0.0], 1e-9);
    let draws = t.sample(100_000, &mut seeded(0)).unwrap();
    assert_close(&[draws.mean(), draws.variance()], &[3.0, 4.0 / 7.0 * 1.5], 0.01);
}

#[test]
fn a_mixture_converges_to_its_posterior_mode() {
    let components = NormalInverseWishart::new(
        &[5.8, 3.0, 3.8, 1.2],
        0.01,
        6.0,
        &(DMatrix::identity(4, 4) * 0.2),
    )
    .unwrap();
    let (prior, family) = (
        MixturePrior { components, concentration: 3.0 },
        Mixture::of(MultivariateNormal::new(4), 3),
    );
    let fit = family.fit_with_prior(&iris(), &prior, FitOptions::new()).unwrap();
    assert_close(&[fit.log_likelihood], &[fit.model.log_likelihood(&iris()).unwrap()], 1e-10);
    assert!(fit.report.trace.windows(2).all(|pair| pair[1] >= pair[0] - 1e-9));
    let theta = fit.model.to::<Natural>().unwrap();
    for (i, step) in (0..family.dim()).flat_map(|i| [(i, -1e-3), (i, 1e-3)]) {
        let mut moved = theta.coords().to_vec();
        moved[i] += step;
        let p = family.natural(moved).unwrap().to::<Standard>().unwrap();
        let level = p.log_likelihood(&iris()).unwrap()
            + goal::family::Prior::log_density(&prior, &family, p.coords());
        assert!(level < fit.log_likelihood + fit.log_prior.unwrap() + 1e-6);
    }
}

#[test]
fn priors_reach_the_factors_of_a_product() {
    let family = Pair(Replicated::new(Poisson, 2), Bernoulli);
    let prior = (Each(Gamma::with(3.0, 1.0).unwrap()), Beta::with(2.0, 2.0).unwrap());
    let rows = [[0.0, 4.0, 1.0], [0.0, f64::NAN, 1.0]];
    let fit = family
        .fit_with_prior(&rows.weighted(&[2.0, 1.0]).with_missing(), &prior, FitOptions::new())
        .unwrap();
    assert_close(fit.model.coords(), &[0.5, 10.0 / 3.0, 4_f64.ln()], 1e-5);
}

#[test]
fn boundary_cases_and_errors() {
    let prior = Gamma::with(0.5, 1.0).unwrap();
    assert_eq!(prior.observe(&Poisson, &[0_u8; 0]).unwrap().posterior, prior);
    assert_eq!(
        prior.observe(&Poisson, &[f64::NAN, 2.0].with_missing()).unwrap().posterior.coords(),
        [2.5, 2.0]
    );
    assert_eq!(prior.observe(&Poisson, &[1, -1]).unwrap_err().row(), Some(1));
    assert_eq!(
        Poisson.fit_with_prior(&[0], &prior, FitOptions::new()).unwrap_err().kind(),
        ErrorKind::InvalidParameter
    );
    let silent = [Poisson::with(0.0).unwrap(), Poisson::with(1.0).unwrap()];
    assert_eq!(
        Categorical::with([0.5, 0.5])
            .unwrap()
            .observe(&silent, &[1])
            .unwrap()
            .posterior
            .probabilities(),
        [0.0, 1.0]
    );
    assert_eq!(
        Categorical::with([1.0, 0.0]).unwrap().observe(&silent, &[1]).unwrap_err().kind(),
        ErrorKind::ImpossibleObservation
    );
    assert_eq!(
        Dirichlet::with([1.0, 1.0])
            .unwrap()
            .observe(&Categorical::new(3), &[0])
            .unwrap_err()
            .kind(),
        ErrorKind::ShapeMismatch
    );
}

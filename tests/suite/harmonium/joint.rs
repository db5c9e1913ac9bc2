//! Harmoniums against enumeration, and fitting one by gradient.

use goal::harmonium::Rectifies;
use goal::prelude::*;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

fn bits(count: usize) -> Vec<Vec<f64>> {
    (0..1 << count).map(|code| (0..count).map(|i| f64::from(code >> i & 1)).collect()).collect()
}

proptest! {
    #![proptest_config(seeded_cases(30))]

    #[test]
    fn conditionals_match_enumeration(seed: u64) {
        let harmonium = Harmonium::new(Replicated::new(Bernoulli, 3), Categorical::new(4));
        let p = random_point(&harmonium, seed);
        let weight = |x: &[f64], z: usize| p.dot(&harmonium.sufficient_statistic([x, &[z as f64]].concat()).unwrap()).unwrap().exp();
        for x in bits(3) {
            let marginal: f64 = (0..4).map(|z| weight(&x, z)).sum();
            assert_close(&[p.unnormalized_log_density(&x).unwrap()], &[marginal.ln()], 1e-13);
            let statistic = harmonium.observable().sufficient_statistic(&x).unwrap();
            assert_relative_eq!(p.posterior_map().apply(&statistic).unwrap(), p.posterior(&x).unwrap(), epsilon = 1e-14);
            for z in 0..4 {
                let given_z: f64 = bits(3).iter().map(|x| weight(x, z)).sum();
                let actual = [p.posterior(&x).unwrap().density(z).unwrap(), p.likelihood(z).unwrap().density(&x).unwrap()];
                assert_close(&actual, &[weight(&x, z) / marginal, weight(&x, z) / given_z], 1e-13);
            }
        }
    }

    #[test]
    fn a_mixture_solves_the_rectification_equation(seed: u64, x in -3.0..3.0_f64, count in 0..9_u8) {
        let p = random_point(&Mixture::of(Pair(Normal, Poisson), 4), seed);
        let (rectification, standard) = (p.rectification().unwrap(), p.to::<Standard>().unwrap());
        for z in 0..4 {
            let affine = rectification.rho.get(z).unwrap_or(&0.0) + rectification.constant;
            assert_close(&[p.likelihood(z).unwrap().log_partition().unwrap()], &[affine], 1e-12);
        }
        let x = [x, count.into()];
        let parts = standard.weights().into_iter().zip(standard.components());
        let density: f64 = parts.map(|(weight, part)| weight * part.density(x).unwrap()).sum();
        assert_close(&[p.marginal_log_density(x).unwrap(), p.log_density(x).unwrap()], &[density.ln(); 2], 1e-11);
        assert_close(p.prior().unwrap().to::<Standard>().unwrap().coords(), standard.prior().coords(), 1e-12);
        assert_close(p.posterior(x).unwrap().to::<Standard>().unwrap().coords(), standard.posterior(x).unwrap().coords(), 1e-10);
    }

    #[test]
    fn the_loss_differential_matches_differences(seed: u64) {
        let p = random_point(&Mixture::of(Normal, 3), seed);
        let data = [-1.0, 0.3, 0.5, 2.0];
        for (i, slope) in p.loss_differential(&data).unwrap().coords().iter().enumerate() {
            let loss = |by: f64| {
                let mut theta = p.coords().to_vec();
                theta[i] += by;
                -p.manifold().natural(theta).unwrap().log_likelihood(&data).unwrap() / 4.0
            };
            assert_close(&[*slope], &[(loss(1e-6) - loss(-1e-6)) / 2e-6], 1e-6);
        }
    }
}

/// A pair of families that another crate rectifies: a binary latent always does.
#[derive(Clone, Debug, PartialEq)]
struct Sign;

impl Manifold for Sign {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for Sign {
    fn support(&self, _: usize) -> Support {
        Support::up_to(1)
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = 2.0 * x[0] - 1.0;
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }
}

impl Legendre for Sign {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (theta[0].cosh() * 2.0).ln()
    }
}

impl Rectifies<Sign> for Bernoulli {
    fn coupled(&self, _: &Sign) -> (usize, usize) {
        (1, 1)
    }

    fn rectify<S: Scalar>(
        &self,
        _: &Sign,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        rho[0] = Sign.log_partition(&[bias[0] + interaction[0]]) - Sign.log_partition(bias);
        Some(Sign.log_partition(bias))
    }
}

#[test]
fn another_crates_rectified_pair_is_exact() {
    let harmonium = Rectified::coupled(Sign, Bernoulli);
    let p = harmonium.natural([0.3, -1.2, 0.7]).unwrap();
    let states: Vec<_> =
        bits(2).iter().map(|row| harmonium.sufficient_statistic(row).unwrap()).collect();
    let probabilities: Vec<f64> =
        states.iter().map(|s| (p.dot(s).unwrap() - p.log_partition().unwrap()).exp()).collect();
    let expect = |f: &dyn Fn(&[f64]) -> f64| {
        states
            .iter()
            .zip(&probabilities)
            .map(|(s, probability)| probability * f(s.coords()))
            .sum::<f64>()
    };
    assert_close(&[expect(&|_| 1.0)], &[1.0], 1e-14);
    let eta = p.to::<Mean>().unwrap();
    assert_close(eta.coords(), &[0, 1, 2].map(|i| expect(&|s| s[i])), 1e-14);
    let covariance =
        DMatrix::from_fn(3, 3, |i, j| expect(&|s| s[i] * s[j]) - eta.coords()[i] * eta.coords()[j]);
    assert_close(p.metric().unwrap().as_slice(), covariance.as_slice(), 1e-13);
}

/// Figure 4.2 of the dissertation: three normals of known covariance, fitted by gradient for 20
/// epochs, and scored on 1000 fresh rows.
#[test]
fn gradient_descent_learns_the_mixture_of_figure_4_2() {
    let family = MultivariateNormal::known(&matrix![1.0, 0.0; 0.0, 0.5]).unwrap();
    let at = |means: [[f64; 2]; 3]| means.map(|mean| family.with_mean(&mean.into()).unwrap());
    let truth =
        Mixture::with([0.25, 0.25, 0.5], &at([[1.5, 0.5], [-1.5, 0.5], [0.0, -0.5]])).unwrap();
    for seed in 0..10 {
        let mut rng = seeded(seed);
        let (train, test) =
            (truth.sample(1000, &mut rng).unwrap(), truth.sample(1000, &mut rng).unwrap());
        let loss = |p: &Point<Natural, _>| -p.log_likelihood(&test).unwrap() / 1000.0;
        let start =
            Mixture::with([1.0 / 3.0; 3], &at([[0.3, 0.0], [-0.3, 0.0], [0.0, -0.3]])).unwrap();
        let (mut p, mut adam) = (start.to::<Natural>().unwrap(), Adam::new(0.02));
        let first = loss(&p);
        for batch in (0..20).flat_map(|_| (0..1000).step_by(50)) {
            let df = p.loss_differential(&train.rows(batch, 50)).unwrap();
            adam.step(&mut p, &df).unwrap();
        }
        let best = loss(&truth.to::<Natural>().unwrap());
        assert!(
            first > best + 0.1 && loss(&p) < best + 0.02,
            "seed {seed}: {first}, {}, {best}",
            loss(&p)
        );
        // The components overlap so much that the sample leaves their parameters loose. What it
        // does fix is the optimum, which EM finds too.
        let shortfall = truth.manifold().fit(&train).unwrap().log_likelihood
            - p.log_likelihood(&train).unwrap();
        assert!((0.0..0.02).contains(&(shortfall / 1000.0)), "seed {seed}: {shortfall}");
        for (learned, truth) in
            p.to::<Standard>().unwrap().components().iter().zip(truth.components())
        {
            assert_abs_diff_eq!(learned.mean(), truth.mean(), epsilon = 0.5);
        }
    }
}

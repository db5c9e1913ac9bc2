//! The rectification equation, deep harmoniums and graphs.

use goal::harmonium::{Ancestral, Rectifies};
use goal::prelude::*;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

fn is_rectified<Obs: Generative, Lat: Rectifies<Obs> + Ancestral>(
    observable: Obs,
    latent: Lat,
    seed: u64,
) {
    let p = random_point(&Rectified::coupled(observable, latent.clone()), seed);
    let (solution, (likelihood, prior)) = (p.rectification().unwrap(), p.split().unwrap());
    let draws = prior.sample_chain(5, &mut seeded(seed)).unwrap();
    for z in (0..5).map(|i| row(&draws, i)) {
        let statistic = latent.sufficient_statistic(&z).unwrap();
        let affine: f64 = solution.rho.iter().zip(statistic.coords()).map(|(rho, s)| rho * s).sum();
        assert_close(
            &[p.likelihood(&z).unwrap().log_partition().unwrap()],
            &[affine + solution.constant],
            1e-10,
        );
    }
    assert_close(likelihood.join(&prior).unwrap().coords(), p.coords(), 1e-10);
}

proptest! {
    #![proptest_config(seeded_cases(12))]

    #[test]
    fn every_exact_pair_solves_the_equation(seed: u64) {
        let factors = MultivariateNormal::new(2);
        is_rectified(Pair(Poisson, Gamma), Categorical::new(3), seed);
        is_rectified(MultivariateNormal::new(3), factors, seed);
        is_rectified(MultivariateNormal::diagonal(3), factors, seed);
        is_rectified(MultivariateNormal::isotropic(3), Normal, seed);
        is_rectified(MultivariateNormal::known(&dmatrix![2.0, 0.5; 0.5, 1.0]).unwrap(), factors, seed);
        is_rectified(Normal, Normal, seed);
        is_rectified(MultivariateNormal::diagonal(3), Mixture::of(factors, 2), seed);
        is_rectified(Poisson, Mixture::of(Categorical::new(3), 2), seed);
    }

    #[test]
    fn a_third_order_harmonium_matches_enumeration(w in prop::collection::vec(-0.8..0.8_f64, 9)) {
        let mut graph = GraphHarmonium::new();
        let n = graph.variable(&Poisson::with(2.0).unwrap()).unwrap();
        let c = graph.variable(&Categorical::with([0.2, 0.3, 0.5]).unwrap()).unwrap();
        let e = graph.variable(&Categorical::with([0.6, 0.3, 0.1]).unwrap()).unwrap();
        let b = graph.variable(&Bernoulli::with(0.5).unwrap()).unwrap();
        graph.couple(&[e.id(), n.id(), c.id()], &w[..4]).unwrap();
        graph.couple(&[b.id(), c.id()], &w[4..6]).unwrap();
        graph.couple(&[n.id(), b.id()], &w[6..7]).unwrap();
        let mass = |[n, c, e, b]: [usize; 4]| {
            let first = if c < 2 && e < 2 { w[e + 2 * c] * n as f64 } else { 0.0 };
            let second = if c < 2 { w[4 + c] } else { 0.0 } + w[6] * n as f64;
            let poisson = (1..=n).map(|k| 2.0 / k as f64).product::<f64>();
            poisson * [0.4, 0.6, 1.0][c] * [6.0, 3.0, 1.0][e] * (first + second * b as f64).exp()
        };
        let sum = |keep: &dyn Fn([usize; 4]) -> bool| {
            (0..80 * 18).map(|i| [i / 18, i % 3, i / 3 % 3, i / 9 % 2]).filter(|&x| keep(x)).map(mass).sum::<f64>()
        };
        let labels = graph.sum_out(n.id()).unwrap().sum_out(b.id()).unwrap();
        assert_close(&[labels.sum_out(c.id()).unwrap().sum_out(e.id()).unwrap().log_value().unwrap()], &[sum(&|_| true).ln()], 1e-9);
        let actual = labels.given(&e, 1).unwrap().conditional(&c).unwrap().density(0).unwrap();
        assert_close(&[actual], &[sum(&|x| x[1] == 0 && x[2] == 1) / sum(&|x| x[2] == 1)], 1e-9);
        let fixed = graph.given(&n, 3).unwrap().given(&c, 1).unwrap();
        assert_close(&[fixed.conditional(&e).unwrap().density(0).unwrap()], &[sum(&|x| x[..3] == [3, 1, 0]) / sum(&|x| x[..2] == [3, 1])], 1e-9);
        assert_close(&[fixed.given(&e, 0).unwrap().given(&b, 1).unwrap().log_value().unwrap()], &[mass([3, 1, 0, 1]).ln()], 1e-10);
    }
}

#[test]
fn normals_sum_out_at_any_scale() {
    // In units of `scale` the precision is [1, -1/2; -1/2, 1], and its determinant 3/4.
    for (mean, scale) in [(0.0, 1.0), (0.0, 1e8), (0.0, 1e-8), (1e6, 1.0)] {
        let mut graph = GraphHarmonium::new();
        let [x, y] = [mean, 0.0]
            .map(|mean| graph.variable(&Normal::with(mean, scale * scale).unwrap()).unwrap());
        graph.couple(&[x.id(), y.id()], &[0.5 / scale / scale, 0.0, 0.0, 0.0]).unwrap();
        let rest = graph.sum_out(x.id()).unwrap();
        let marginal = rest.conditional(&y).unwrap().to::<Standard>().unwrap();
        assert_close(
            &[marginal.mean(), marginal.variance() / scale / scale],
            &[mean / 1.5, 4.0 / 3.0],
            1e-12,
        );
        let expected = mean * mean / 1.5 + 2.0 * scale.ln() - 0.5 * 0.75_f64.ln();
        assert_close(&[rest.sum_out(y.id()).unwrap().log_value().unwrap()], &[expected], 1e-12);
    }
}

#[test]
fn summing_and_conditioning_commute() {
    let mut graph = GraphHarmonium::new();
    let x = graph.variable(&Normal::with(1.0, 2.0).unwrap()).unwrap();
    let switch = graph.variable(&Bernoulli::with_logit(-50.0).unwrap()).unwrap();
    let y = graph.variable(&random_point(&MultivariateNormal::new(2), 0)).unwrap();
    let z = graph.variable(&Normal::with(0.0, 0.5).unwrap()).unwrap();
    graph.couple(&[x.id(), y.id()], &[0.3, 0.0, -0.2, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]).unwrap();
    graph.couple(&[z.id(), switch.id(), x.id()], &[0.4, 0.0, 0.0, 0.0]).unwrap();
    graph.couple(&[switch.id(), x.id()], &[12.0, -0.1]).unwrap();
    let fix = |graph: &GraphHarmonium| {
        graph.given(&switch, 1).unwrap().given(&y, [0.7, -2.0]).unwrap().given(&z, 3.0).unwrap()
    };
    let orders = [fix(&graph).sum_out(x.id()).unwrap(), fix(&graph.sum_out(x.id()).unwrap())];
    assert_close(&[orders[0].log_value().unwrap()], &[orders[1].log_value().unwrap()], 1e-12);
    // However rarely it is on, a switch leaves a normal neighbour a mixture.
    assert!(graph.sum_out(switch.id()).unwrap_err().reason().contains("not rectified"));
}

#[test]
fn a_deep_sample_has_the_forward_map_as_its_mean() {
    let family = Rectified::coupled(MultivariateNormal::diagonal(2), Mixture::of(Normal, 2));
    let p = random_point(&family, 0);
    let draws = p.sample_chain(200_000, &mut seeded(0)).unwrap();
    assert_close(
        family.average_statistic(&draws).unwrap().coords(),
        p.to::<Mean>().unwrap().coords(),
        0.02,
    );
}

#[test]
fn a_graph_that_does_not_match_is_rejected() {
    let mut graph = GraphHarmonium::new();
    let [a, b] = [(); 2].map(|()| graph.variable(&Poisson::with(1.0).unwrap()).unwrap());
    let stranger = GraphHarmonium::new().variable(&Poisson::with(1.0).unwrap()).unwrap();
    assert_eq!(
        graph.couple(&[a.id(), b.id()], &[1.0, 2.0]).unwrap_err().kind(),
        ErrorKind::ShapeMismatch
    );
    assert!(graph.couple(&[a.id(), a.id()], &[1.0]).unwrap_err().reason().contains("twice"));
    assert!(
        graph
            .couple(&[a.id(), stranger.id()], &[1.0])
            .unwrap_err()
            .reason()
            .contains("another graph")
    );
    graph.couple(&[a.id(), b.id()], &[-0.3]).unwrap();
    assert!(graph.conditional(&a).unwrap_err().reason().contains("variable 1"));
    assert!(graph.sum_out(a.id()).unwrap_err().reason().contains("not rectified"));
    assert!(graph.given(&a, 1).unwrap().given(&a, 1).is_err() && graph.log_value().is_err());
}

//! Boltzmann machines.

use goal::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::support::*;

fn of_kind(kind: usize, graph: Graph) -> Boltzmann {
    [Boltzmann::binary, Boltzmann::spins, |graph| Boltzmann::potts(graph, 3)][kind](graph)
}

fn random_graph(units: usize, fraction: f64, seed: u64) -> Graph {
    let mut rng = seeded(seed);
    Graph::new(
        units,
        Graph::complete(units)
            .unwrap()
            .edges()
            .filter(|_| rng.random::<f64>() < fraction)
            .map(|(i, j)| (j, i)),
    )
    .unwrap()
}

fn some_rows(p: &Point<Natural, Boltzmann>, columns: usize) -> Vec<Vec<f64>> {
    let draws = p.exact().unwrap().sample(6, &mut seeded(0)).unwrap();
    (0..6).map(|i| row(&draws, i)[..columns].to_vec()).collect()
}

proptest! {
    #![proptest_config(seeded_cases(36))]

    #[test]
    fn exact_sums_agree_with_enumeration(kind in 0..3_usize, units in 1..8_usize, fraction in 0.2..1.3, seed: u64) {
        let p = sample_natural_point(&of_kind(kind, random_graph(units, fraction, seed)), 2.0, seed);
        let (enumeration, exact) = (Enumeration::of(&p), p.exact().unwrap());
        let ((total, probabilities), mean) = (enumeration.given(&[]), enumeration.expected(&[]));
        assert_close(&[exact.log_partition().unwrap()], &[total], 1e-12);
        assert_close(exact.to::<Mean>().unwrap().coords(), mean.as_slice(), 1e-12);
        let weighted = DMatrix::from_fn(mean.len(), probabilities.len(), |i, j| enumeration.statistics[(i, j)] * probabilities[j]);
        let covariance = weighted * enumeration.statistics.transpose() - &mean * mean.transpose();
        assert_close(exact.fisher_information().unwrap().as_slice(), covariance.as_slice(), 1e-11);
        assert!(p.mean_field().unwrap().lower_bound <= total + 1e-12);

        let visible = 1 + seed as usize % units;
        let (data, inputs) = (some_rows(&p, visible), seed as usize / 8 % visible);
        let score = p.estimate_log_likelihood(&data).unwrap();
        assert!(score.is_exact());
        assert_close(&[score.value], &[enumeration.log_likelihood(&data)], 1e-11);
        if kind < 2 || units < 7 {
            let df = p.learning_rule(&data, inputs, 1, &mut seeded(0)).unwrap();
            assert_close(df.coords(), enumeration.differential(&data, inputs).as_slice(), 1e-11);
        }
    }

    #[test]
    fn hopfields_rule_ends_at_a_local_minimum(kind in 0..2_usize, units in 2..70_usize, fraction in 0.02..1.0, seed: u64) {
        let p = sample_natural_point(&of_kind(kind, random_graph(units, fraction, seed)), 1.0, seed);
        let start = p.gibbs(1, &mut seeded(seed)).unwrap().states();
        let end = p.settle(start.as_slice()).unwrap();
        assert!(p.energy(&end).unwrap() <= p.energy(start.as_slice()).unwrap());
        for i in 0..units {
            let mut other = end.clone();
            other[i] = if kind == 0 { 1.0 - end[i] } else { -end[i] };
            assert!(p.energy(&other).unwrap() >= p.energy(&end).unwrap());
        }
    }
}

#[test]
fn sweeps_have_the_boltzmann_distribution_at_any_temperature_and_under_clamps() {
    for kind in 0..3 {
        let p = sample_natural_point(&of_kind(kind, random_graph(5, 0.7, 1)), 1.0, kind as u64);
        Enumeration::of(&p)
            .assert_law(&p.exact().unwrap().sample(20_000, &mut seeded(0)).unwrap(), &[]);
        let single = p.cast::<f32>().unwrap();
        for mut gibbs in
            [p.gibbs(8000, &mut seeded(1)).unwrap(), single.gibbs(8000, &mut seeded(2)).unwrap()]
        {
            gibbs.sweep(40).unwrap();
            Enumeration::of(&p).assert_law(&gibbs.states(), &[]);
            gibbs
                .clamp([(0, 1.0)])
                .and_then(|()| gibbs.set_temperature(2.0))
                .and_then(|()| gibbs.sweep(30))
                .unwrap();
            let warm = p
                .manifold()
                .natural(p.coords().iter().map(|x| x / 2.0).collect::<Vec<_>>())
                .unwrap();
            Enumeration::of(&warm).assert_law(&gibbs.states(), &[1.0]);
        }
    }
}

#[track_caller]
fn assert_moments(p: &Point<Natural, Boltzmann>, draws: &DMatrix<f64>, tolerance: f64) {
    let expected = p.exact().unwrap().to::<Mean>().unwrap();
    assert_close(
        p.manifold().average_statistic(draws).unwrap().coords(),
        expected.coords(),
        tolerance,
    );
}

#[test]
fn dense_sweeps_have_the_exact_moments() {
    for kind in 0..2 {
        // A wide band is dense enough for fixed point, and can still be summed.
        let band = Graph::new(37, Graph::complete(37).unwrap().edges().filter(|(i, j)| j - i < 7))
            .unwrap();
        let mut theta =
            sample_natural_point(&of_kind(kind, band.clone()), 0.4, 0).coords().to_vec();
        for huge in [0.0, 1e9] {
            theta[3] = huge;
            let p = of_kind(kind, band.clone()).natural(&theta).unwrap();
            let mut gibbs = p.gibbs(200, &mut seeded(0)).unwrap();
            gibbs.sweep(50).unwrap();
            assert_moments(&p, &gibbs.record(300).unwrap(), 0.03);
        }
    }
}

#[test]
fn a_uniform_torus_has_the_exact_moments() {
    for (kind, rows, columns, bias) in
        [(1, 4, 6, 0.1), (0, 4, 4, -0.7), (1, 3, 4, 0.0), (1, 4, 130, 0.05)]
    {
        let p = of_kind(kind, Graph::torus(rows, columns).unwrap()).uniform(bias, 0.25).unwrap();
        let mut gibbs = p.gibbs(100, &mut seeded(0)).unwrap();
        gibbs.sweep(50).unwrap();
        assert_moments(
            &p,
            &gibbs.record(if columns > 100 { 100 } else { 600 }).unwrap(),
            if columns > 100 { 0.07 } else { 0.03 },
        );
        gibbs.clamp([(5, 1.0)]).and_then(|()| gibbs.sweep(3)).unwrap();
        assert_eq!(gibbs.states().column(5).min(), 1.0);
    }
}

#[test]
fn a_large_magnet_has_onsagers_magnetization() {
    let magnet = Boltzmann::spins(Graph::torus(128, 254).unwrap()).uniform(0.0, 0.5).unwrap();
    let mut gibbs = magnet.gibbs(1, &mut seeded(0)).unwrap();
    gibbs.set_states(&[vec![1; 128 * 254]]).and_then(|()| gibbs.sweep(100)).unwrap();
    assert_abs_diff_eq!(
        gibbs.record(100).unwrap().mean(),
        (1.0 - 1_f64.sinh().powi(-4)).powf(0.125),
        epsilon = 3e-3
    );
}

#[test]
fn annealing_grounds_the_torus() {
    let magnet = Boltzmann::spins(Graph::torus(16, 16).unwrap()).uniform(0.0, 1.0).unwrap();
    let patch: Vec<f64> =
        (0..256).map(|i| if i / 16 < 3 && i % 16 < 3 { 1.0 } else { -1.0 }).collect();
    assert_eq!(magnet.energy(magnet.settle(&patch).unwrap()).unwrap(), -488.0);
    for cooling in [magnet.cooling(2000), Cooling::linear(3.0, 0.1, 2000)] {
        let mut gibbs = magnet.gibbs(100, &mut seeded(0)).unwrap();
        gibbs.anneal(cooling.unwrap()).unwrap();
        assert!(
            (0..100)
                .filter(|&chain| magnet.energy(gibbs.state(chain).unwrap()).unwrap() == -512.0)
                .count()
                >= 95
        );
    }
    let logarithmic: Vec<f64> = Cooling::logarithmic(2.0, 2).unwrap().temperatures().collect();
    assert_close(&logarithmic, &[2.0 / 2_f64.ln(), 2.0 / 3_f64.ln()], 1e-15);
}

#[test]
fn the_ground_state_of_a_glass_is_found() {
    for (kind, units) in [(0, 14), (1, 14), (2, 8)] {
        let p = sample_natural_point(&of_kind(kind, Graph::complete(units).unwrap()), 1e-3, 5);
        let lowest = -Enumeration::of(&p).logs.into_iter().fold(f64::MIN, f64::max);
        assert_close(
            &[p.energy(p.ground_state(&mut seeded(0)).unwrap()).unwrap()],
            &[lowest],
            1e-14,
        );
    }
}

#[test]
fn memories_are_recalled_from_a_part() {
    let mut rng = seeded(0);
    let patterns = DMatrix::from_fn(5, 100, |_, _| if rng.random() { 1.0 } else { -1.0 });
    let network = Boltzmann::hebbian(&patterns).unwrap();
    for pattern in (0..5).map(|i| row(&patterns, i)) {
        let cue: Vec<f64> =
            pattern.iter().enumerate().map(|(j, &x)| if j % 7 == 0 { -x } else { x }).collect();
        assert_eq!(network.settle(cue).unwrap().as_slice(), pattern);
    }
}

#[test]
fn mean_field_solves_its_equation() {
    let magnet = Boltzmann::spins(Graph::torus(5, 5).unwrap())
        .uniform(0.0, 0.4)
        .unwrap()
        .mean_field()
        .unwrap();
    assert!(magnet.converged && magnet.means[0] > 0.5);
    assert_close(&[magnet.means[7]], &[(1.6 * magnet.means[7]).tanh()], 1e-10);
    let apart = sample_natural_point(&Boltzmann::potts(Graph::new(4, []).unwrap(), 3), 2.0, 0);
    assert_close(
        &[apart.mean_field().unwrap().lower_bound],
        &[Enumeration::of(&apart).given(&[]).0],
        1e-12,
    );
}

#[test]
fn importance_sampling_agrees_with_the_sums() {
    let ais = Ais::new().temperatures(640).always();
    for kind in 0..3 {
        let p = sample_natural_point(&of_kind(kind, Graph::lattice(4, 5).unwrap()), 1.0, 2);
        assert_covers(
            p.estimate_log_partition_with(&ais).unwrap(),
            p.exact().unwrap().log_partition().unwrap(),
            0.02,
        );
        let data = some_rows(&p, 12);
        assert_covers(
            p.estimate_log_likelihood_with(&data, &ais).unwrap(),
            p.estimate_log_likelihood(&data).unwrap().value,
            0.4,
        );
    }
}

#[test]
fn the_sampled_learning_rule_agrees_with_the_sums() {
    let p = sample_natural_point(&Boltzmann::spins(Graph::complete(16).unwrap()), 0.25, 0);
    let (data, enumeration) = (some_rows(&p, 3), Enumeration::of(&p));
    let batch: Vec<_> = data.iter().cycle().take(18_000).collect();
    let df = p.learning_rule(&batch, 1, 25, &mut seeded(0)).unwrap();
    assert_close(df.coords(), enumeration.differential(&data, 1).as_slice(), 0.045);
}

#[test]
fn a_small_machine_is_fitted_exactly() {
    let family = Boltzmann::binary(Graph::complete(5).unwrap()).exact().unwrap();
    let data = sample_natural_point(&family, 1.0, 0).sample(2000, &mut seeded(0)).unwrap();
    let fitted = family.fit(&data).unwrap().model.to::<Mean>().unwrap();
    assert_close(fitted.coords(), family.average_statistic(&data).unwrap().coords(), 1e-9);
}

#[test]
fn a_machine_is_the_prior_of_a_linear_gaussian_harmonium() {
    let noise =
        MultivariateNormal::with(&dvector![0.5, -1.0], &dmatrix![1.0, 0.3; 0.3, 0.5]).unwrap();
    let (loadings, x) = (dmatrix![1.0, -0.5, 0.2; 0.4, 0.8, -1.0], dvector![0.7, 0.1]);
    for kind in 0..2 {
        let prior = sample_natural_point(
            &of_kind(kind, Graph::complete(3).unwrap()).exact().unwrap(),
            1.0,
            0,
        );
        let joint = Likelihood::linear(&noise, prior.manifold().clone(), &loadings)
            .unwrap()
            .join(&prior)
            .unwrap();
        let enumeration = Enumeration::of(&prior);
        let term = |(z, chance): (&Vec<f64>, &f64)| {
            chance * noise.density(&x - &loadings * DVector::from_column_slice(z)).unwrap()
        };
        let terms: Vec<f64> =
            enumeration.states.iter().zip(&enumeration.given(&[]).1).map(term).collect();
        let total: f64 = terms.iter().sum();
        assert_close(&[joint.marginal_log_density(&x).unwrap()], &[total.ln()], 1e-12);
        assert_close(
            &[joint.posterior(&x).unwrap().density(&enumeration.states[5]).unwrap()],
            &[terms[5] / total],
            1e-12,
        );
        enumeration.assert_law(
            &joint.sample_chain(5000, &mut seeded(0)).unwrap().columns(2, 3).into_owned(),
            &[],
        );
    }
}

#[test]
fn annealing_resolves_small_biases_under_large_penalties() {
    let (grid, mut rng) = (Graph::lattice(3, 6).unwrap(), seeded(0));
    let (gains, edges): (Vec<f64>, _) =
        ((0..18).map(|_| rng.random()).collect(), grid.edges().len());
    let p = Boltzmann::binary(grid).with(&gains, vec![-1e4; edges]).unwrap();
    let cold =
        p.manifold().natural(p.coords().iter().map(|x| x * 1e6).collect::<Vec<_>>()).unwrap();
    let lowest = -cold.exact().unwrap().log_partition().unwrap() / 1e6;
    assert_close(&[p.energy(p.ground_state(&mut rng).unwrap()).unwrap()], &[lowest], 1e-6);
}

//! The sampler, the likelihood and the fit of graph harmoniums.

use goal::harmonium::VariableId;

use super::*;
use crate::support::*;

/// A count, a category, two bits and a switch, with terms of two and three variables, and its enumeration.
fn create_graph() -> (GraphHarmonium, Vec<VariableId>, Enumeration) {
    let mut graph = GraphHarmonium::new();
    let count = graph.variable(&Poisson::with(1.5).unwrap()).unwrap();
    let category = graph.variable(&Categorical::with([0.2, 0.3, 0.5]).unwrap()).unwrap();
    let bits =
        graph.variable(&Replicated::new(Bernoulli, 2).natural([0.3, -0.4]).unwrap()).unwrap();
    let switch = graph.variable(&Bernoulli::with(0.4).unwrap()).unwrap();
    let ids = graph.variables();
    graph.couple(&[ids[3], ids[0], ids[1]], &[0.6, -0.8]).unwrap();
    graph.couple(&[ids[2], ids[1]], &[1.0, -0.5, 0.0, 0.7]).unwrap();
    graph.couple(&[ids[2], ids[3]], &[-1.0, 0.8]).unwrap();
    let list_state =
        |i: usize| [i / 24, i / 8 % 3, i / 4 % 2, i / 2 % 2, i % 2].map(|x| x as f64).to_vec();
    let states = Vec::from_iter((0..31 * 24).map(list_state));
    let evaluate = |x: &Vec<f64>| {
        let reduced = graph.given(&count, x[0])?.given(&category, x[1])?;
        reduced.given(&bits, &x[2..4])?.given(&switch, x[4])?.log_value()
    };
    let logs = states.iter().map(|x| evaluate(x).unwrap()).collect();
    (graph, ids, Enumeration { states, statistics: DMatrix::zeros(0, 0), logs })
}

#[test]
fn sampler_matches_enumeration() {
    let (graph, ids, mut enumeration) = create_graph();
    assert_eq!(graph.columns(ids[2]).unwrap(), 2..4);
    let mut gibbs = graph.gibbs(20_000, &mut seeded(0)).unwrap();
    gibbs.sweep(15).unwrap();
    enumeration.assert_law(&gibbs.states(), &[]);
    gibbs.clamp([(0, 3.0), (1, 0.0), (2, 1.0)]).and_then(|()| gibbs.sweep(10)).unwrap();
    enumeration.assert_law(&gibbs.states(), &[3.0, 0.0, 1.0]);
    // The base measure is not tempered.
    for (log, x) in enumeration.logs.iter_mut().zip(&enumeration.states) {
        *log = (*log + Poisson.log_base_measure(&x[..1])) / 2.0;
    }
    gibbs
        .release()
        .and_then(|()| gibbs.set_temperature(2.0))
        .and_then(|()| gibbs.sweep(10))
        .unwrap();
    enumeration.assert_law(&gibbs.states(), &[]);
}

#[test]
fn likelihood_matches_enumeration() {
    let (graph, ids, enumeration) = create_graph();
    let (total, ais) =
        (graph.estimate_log_partition().unwrap(), Ais::new().temperatures(320).always());
    assert!(total.is_exact());
    assert_close(&[total.value], &[enumeration.given(&[]).0], 1e-12);
    assert_covers(graph.estimate_log_partition_with(&ais).unwrap(), total.value, 0.02);
    let rows = [[0.0, 2.0, 1.0, 0.0], [4.0, 0.0, 1.0, 1.0], [0.0, 2.0, 1.0, 0.0]];
    for (variable_count, column_count) in [(1, 1), (2, 2), (3, 4)] {
        let data = rows.map(|row| row[..column_count].to_vec());
        let (observed, expected) = (&ids[..variable_count], enumeration.log_likelihood(&data));
        assert_close(
            &[graph.estimate_log_likelihood(observed, &data).unwrap().value],
            &[expected],
            1e-12,
        );
        assert_covers(
            graph.estimate_log_likelihood_with(observed, &data, &ais).unwrap(),
            expected,
            0.2,
        );
    }
    let swapped = graph.estimate_log_likelihood(&[ids[1], ids[0]], &[[2, 0]]).unwrap();
    assert_close(&[swapped.value], &[enumeration.log_likelihood(&[vec![0.0, 2.0]])], 1e-12);
}

#[test]
fn fit_recovers_the_terms_and_keeps_structural_zeros() {
    let (graph, ids, _) = create_graph();
    let mut gibbs = graph.gibbs(20_000, &mut seeded(1)).unwrap();
    gibbs.sweep(15).unwrap();
    let data = gibbs.states();
    let model = graph.fit(&ids, &data).unwrap().model;
    for clique in [&[ids[3], ids[0], ids[1]][..], &[ids[2], ids[1]], &[ids[2], ids[3]], &ids[..1]] {
        assert_close(&model.get_term(clique).unwrap(), &graph.get_term(clique).unwrap(), 0.15);
    }
    assert_eq!(graph.get_term(&[ids[1], ids[2]]).unwrap(), [1.0, 0.0, -0.5, 0.7]);
    assert_eq!(model.get_term(&[ids[2], ids[1]]).unwrap()[2], 0.0);
}

#[test]
fn sampled_fit_reaches_the_exact_maximum_of_a_lattice() {
    let lattice = Graph::lattice(5, 6).unwrap();
    let truth = sample_natural_point(&Boltzmann::binary(lattice.clone()), 1.5, 2).exact().unwrap();
    let (data, mut graph) = (truth.sample(2000, &mut seeded(0)).unwrap(), GraphHarmonium::new());
    let ids = [(); 30].map(|()| graph.variable(&Bernoulli::with(0.5).unwrap()).unwrap().id());
    let edges = Vec::from_iter(lattice.edges().map(|(i, j)| [ids[i], ids[j]]));
    edges.iter().for_each(|edge| graph.connect(edge).unwrap());
    let model = graph.fit(&ids, &data).unwrap().model;
    let cliques = ids.chunks(1).chain(edges.iter().map(|edge| &edge[..]));
    let theta = Vec::from_iter(cliques.map(|clique| model.get_term(clique).unwrap()[0]));
    let actual = truth.manifold().natural(theta).unwrap().log_likelihood(&data).unwrap();
    assert!(truth.manifold().fit(&data).unwrap().log_likelihood - actual < 2.0);
}

#[test]
fn hidden_category_gives_the_mixture_in_any_units() {
    for (origin, scale) in [(0.0, 1e-4), (1000.0, 10.0)] {
        let components = [(0.0, 1.0), (6.0, 0.5)].map(|(mean, variance)| {
            Normal::with(origin + scale * mean, scale * scale * variance).unwrap()
        });
        let data =
            Mixture::with([0.3, 0.7], &components).unwrap().sample(1000, &mut seeded(0)).unwrap();
        let (data, mut graph) = (data.columns(0, 1).into_owned(), GraphHarmonium::new());
        let x = graph.variable(&Normal::with(0.0, 1.0).unwrap()).unwrap().id();
        let z = graph.variable(&Bernoulli::with(0.5).unwrap()).unwrap().id();
        graph.connect(&[x, z]).unwrap();
        let actual =
            graph.fit(&[x], &data).unwrap().model.estimate_log_likelihood(&[x], &data).unwrap();
        assert!(
            (Mixture::of(Normal, 2).fit(&data).unwrap().log_likelihood - actual.value).abs() < 0.5
        );
    }
}

#[test]
fn connected_normals_give_the_precision_matrix() {
    let truth =
        MultivariateNormal::with(&dvector![50.0, -3.0], &dmatrix![4.0, 1.2; 1.2, 1.0]).unwrap();
    let (data, mut graph) = (truth.sample(2000, &mut seeded(0)).unwrap(), GraphHarmonium::new());
    let ids = [(); 2].map(|()| graph.variable(&Normal::with(0.0, 1.0).unwrap()).unwrap().id());
    graph.connect(&ids).unwrap();
    let precision =
        MultivariateNormal::new(2).fit(&data).unwrap().model.covariance().try_inverse().unwrap();
    let model = graph.fit(&ids, &data).unwrap().model;
    assert_close(&model.get_term(&ids).unwrap(), &[-precision[(0, 1)], 0.0, 0.0, 0.0], 0.01);
}

#[test]
fn complete_graph_of_normals_reaches_the_multivariate_fit() {
    let (data, mut graph) = (iris(), GraphHarmonium::new());
    let ids = [(); 4].map(|()| graph.variable(&Normal::with(0.0, 1.0).unwrap()).unwrap().id());
    Graph::complete(4)
        .unwrap()
        .edges()
        .for_each(|(i, j)| graph.connect(&[ids[i], ids[j]]).unwrap());
    let actual =
        graph.fit(&ids, &data).unwrap().model.estimate_log_likelihood(&ids, &data).unwrap();
    let deficit = MultivariateNormal::new(4).fit(&data).unwrap().log_likelihood - actual.value;
    assert!(actual.is_exact() && (0.0..0.2).contains(&deficit), "{deficit}");
}

#[test]
fn hidden_category_over_mixed_families_reaches_the_mixture() {
    let (data, mut graph) = (iris().columns(2, 2).into_owned(), GraphHarmonium::new());
    let length = graph.variable(&Normal::with(0.0, 1.0).unwrap()).unwrap().id();
    let width = graph.variable(&Gamma::with(1.0, 1.0).unwrap()).unwrap().id();
    let class = graph.variable(&Categorical::with([0.3, 0.3, 0.4]).unwrap()).unwrap().id();
    graph.connect(&[length, class]).and_then(|()| graph.connect(&[width, class])).unwrap();
    let model = graph.fit(&[length, width], &data).unwrap().model;
    let expected = Mixture::of(Pair(Normal, Gamma), 3).fit(&data).unwrap().log_likelihood;
    assert_close(
        &[model.estimate_log_likelihood(&[length, width], &data).unwrap().value],
        &[expected],
        1e-3,
    );
}

#[test]
fn graph_errors_name_their_cause() {
    const INVALID: ErrorKind = ErrorKind::InvalidParameter;
    let ((mut graph, ids, _), rng) = (create_graph(), &mut seeded(0));
    assert_error(graph.fit(&[ids[0], ids[0]], &[[1, 1]]), INVALID, &["variable 0", "twice"]);
    assert_error(graph.fit(&[], &[[1]]), INVALID, &["observed"]);
    assert_error(graph.fit(&[ids[1], ids[0]], &[[3, 1]]), ErrorKind::OutsideSupport, &["column 0"]);
    assert_error(graph.fit(&ids[..2], &[[1]]), ErrorKind::ShapeMismatch, &["columns"]);
    assert_error(
        graph.fit_with(&ids[..1], &[[1]], TrainOptions::new().intensities()),
        ErrorKind::Unsupported,
        &["intensities"],
    );
    assert_error(graph.connect(&ids[..1]), INVALID, &["at least 2"]);
    assert_error(
        graph.get_variable::<Gamma>(ids[0]),
        ErrorKind::ShapeMismatch,
        &["Poisson", "Gamma"],
    );
    assert_error(GraphHarmonium::new().gibbs(1, rng), INVALID, &["variables"]);
    assert_error(GraphHarmonium::new().fit(&ids[..1], &[[1]]), INVALID, &["variables"]);

    let x = graph
        .variable(&MultivariateNormal::with(&dvector![0.0, 0.0], &DMatrix::identity(2, 2)).unwrap())
        .unwrap();
    assert_error(
        graph.fit(&[x.id()], &[[1.0, 2.0], [3.0, 2.0]]),
        ErrorKind::DegenerateData,
        &["column 1"],
    );
    assert_error(
        graph.gibbs(1, rng).unwrap().hold([6]),
        ErrorKind::Unsupported,
        &["variable 4", "column 6"],
    );
    assert_error(
        graph.fit(&[x.id()], &[[1.0, 2.0], [3.0, 1e300]]),
        ErrorKind::Overflow,
        &["column 1", "1e30"],
    );
    let mut unbounded = graph.clone();
    unbounded.couple(&[x.id(), ids[0]], &[0.1, 0.0, 0.0, 0.0, 0.0]).unwrap();
    assert_error(unbounded.estimate_log_partition(), ErrorKind::Unsupported, &["unbounded"]);
    graph.couple(&[x.id(), ids[3]], &[0.0, 0.0, 5.0, 0.0, 0.0]).unwrap();
    let mut gibbs = graph.gibbs(50, rng).unwrap();
    assert_error(gibbs.sweep(5), ErrorKind::Boundary, &["variable 4", "outside its family"]);
    assert!(gibbs.states().iter().all(|x| x.is_finite()));
}

#[test]
fn chains_weigh_modes_that_they_cannot_cross() {
    // Normals at 0 and 20 with variance 1, whose weights are equal.
    let mut graph = GraphHarmonium::new();
    let x = graph.variable(&Normal::with(0.0, 1.0).unwrap()).unwrap().id();
    let z = graph.variable(&Bernoulli.natural([-200.0]).unwrap()).unwrap().id();
    graph.couple(&[x, z], &[20.0, 0.0]).unwrap();
    let mut gibbs = graph.gibbs(4000, &mut seeded(0)).unwrap();
    gibbs.sweep(3).unwrap();
    assert_close(&[gibbs.states().column(1).mean()], &[0.5], 0.025);
}

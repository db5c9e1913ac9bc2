//! Exact inference and exact fits of Boltzmann machines that are too large for the small enumerations.

use super::*;
use crate::support::*;

/// A random subgraph of a `width`-tree, whose treewidth is at most `width`, with its units shuffled.
fn sample_partial_tree(unit_count: usize, width: usize, rng: &mut impl Rng) -> Graph {
    let (mut cliques, mut edges) = (vec![vec![0]], Vec::new());
    for unit in 1..unit_count {
        let mut clique = cliques[rng.random_range(unit.saturating_sub(3)..unit)].clone();
        edges.extend(clique.iter().filter(|_| rng.random_bool(0.7)).map(|&other| (other, unit)));
        if clique.len() == width {
            clique.remove(rng.random_range(0..width));
        }
        cliques.push([clique, vec![unit]].concat());
    }
    Graph::new(unit_count, edges.iter().map(|&(i, j)| (i * 7 % unit_count, j * 7 % unit_count)))
        .unwrap()
}

#[test]
fn dense_and_sparse_graphs_of_15_units_match_enumeration() {
    let graphs = [Graph::complete(15).unwrap(), sample_partial_tree(15, 4, &mut seeded(0))];
    for (graph, create_family) in graphs
        .iter()
        .flat_map(|graph| [(graph, Boltzmann::binary as fn(_) -> _), (graph, Boltzmann::spins)])
    {
        let p = sample_natural_point(&create_family(graph.clone()), 0.6, 1).exact().unwrap();
        let (enumeration, direction) =
            (Enumeration::of(&p), sample_natural_point(p.manifold(), 1.0, 2));
        let ((total, probabilities), mean) = (enumeration.given(&[]), enumeration.expected(&[]));
        assert_close(&[p.log_partition().unwrap()], &[total], 1e-12);
        assert_close(p.to::<Mean>().unwrap().coords(), mean.as_slice(), 1e-11);

        let vector = DVector::from_column_slice(direction.coords());
        let scores = enumeration.statistics.tr_mul(&vector).add_scalar(-mean.dot(&vector));
        let expected = &enumeration.statistics * scores.component_mul(&probabilities);
        let mut actual = vec![0.0; vector.len()];
        p.manifold().fisher_mul(p.coords(), vector.as_slice(), &mut actual);
        assert_close(&actual, expected.as_slice(), 1e-10);
        p.manifold().fisher_solve(p.coords(), expected.as_slice(), &mut actual).unwrap();
        assert_close(&actual, vector.as_slice(), 1e-7);
    }
}

#[test]
fn exact_fit_matches_the_moments_of_the_data() {
    let rng = &mut seeded(3);
    for family in [
        Boltzmann::binary(Graph::complete(18).unwrap()),
        Boltzmann::spins(Graph::lattice(5, 12).unwrap()),
        Boltzmann::binary(sample_partial_tree(100, 6, rng)),
        Boltzmann::potts(Graph::lattice(3, 8).unwrap(), 3),
    ] {
        let p = sample_natural_point(&family, 0.5, 4).exact().unwrap();
        let data = p.sample(2000, rng).unwrap();
        let fit = p.manifold().fit(&data).unwrap();
        let expected = family.average_statistic(&data).unwrap();
        assert_close(fit.model.to::<Mean>().unwrap().coords(), expected.coords(), 1e-9);
        assert!(fit.log_likelihood > p.log_likelihood(&data).unwrap());
    }
}

#[test]
fn long_lattices_match_the_transfer_matrix() {
    const WIDTH: usize = 12;
    let (length, coupling) = (30, 0.4_f64);
    let get_weight = |state: usize| {
        let disagreement_count = ((state ^ state >> 1) % (1 << (WIDTH - 1))).count_ones();
        (coupling * ((WIDTH - 1) as f64 - 2.0 * f64::from(disagreement_count))).exp()
    };
    let mut weights = Vec::from_iter((0..1 << WIDTH).map(get_weight));
    for _ in 1..length {
        for unit in 0..WIDTH {
            let propagate =
                |s: usize| weights[s] * coupling.exp() + weights[s ^ 1 << unit] / coupling.exp();
            weights = (0..1 << WIDTH).map(propagate).collect();
        }
        weights.iter_mut().enumerate().for_each(|(state, weight)| *weight *= get_weight(state));
    }
    let lattice = Graph::lattice(WIDTH, length).unwrap();
    let shuffled = lattice.edges().map(|(i, j)| ((i * 7 + 100) % 360, (j * 7 + 100) % 360));
    for graph in [Graph::new(360, shuffled), Graph::lattice(length, WIDTH), Ok(lattice.clone())] {
        let p = Boltzmann::spins(graph.unwrap()).uniform(0.0, coupling).unwrap().exact().unwrap();
        assert_close(&[p.log_partition().unwrap()], &[weights.iter().sum::<f64>().ln()], 1e-12);
    }
}

#[test]
fn exact_fit_accepts_a_few_strongly_correlated_rows() {
    let (rng, family) =
        (&mut seeded(2), Boltzmann::binary(Graph::lattice(50, 4).unwrap()).exact().unwrap());
    let data = Vec::from_iter((0..15).map(|_| {
        let probability = if rng.random::<f64>() < 0.15 { 0.9 } else { 0.02 };
        Vec::from_iter((0..200).map(|_| rng.random::<f64>() < probability))
    }));
    let actual = family.fit(&data).unwrap().model.to::<Mean>().unwrap();
    // The pseudo-count is 0.01 in 15 rows.
    assert_close(actual.coords(), family.average_statistic(&data).unwrap().coords(), 0.01 / 15.0);
}

//! KL control, against dynamic programming and the enumeration of paths.

use goal::control::KlPolicy;
use goal::prelude::*;

use crate::support::*;

/// A chain in which about a third of the transitions to other states are impossible.
fn draw_transition(state_count: usize, rng: &mut impl Rng) -> DMatrix<f64> {
    let mut transition = DMatrix::from_fn(state_count, state_count, |i, j| {
        rng.random_range(0.1..1.0) * f64::from(i == j || rng.random_bool(0.67))
    });
    transition.row_iter_mut().for_each(|mut row| row /= row.sum());
    transition
}

#[test]
fn costs_and_policies_match_the_bellman_recursion() {
    let mut rng = seeded(0);
    // At the larger scales, `exp(-cost)` underflows.
    for (state_count, scale) in [(1, 1.0), (3, 1.0), (9, 5.0), (30, 400.0), (8, 1e6)] {
        let passive = draw_transition(state_count, &mut rng);
        let costs = DMatrix::from_fn(13, state_count, |_, _| scale * rng.random_range(-1.0..1.0));
        let policy = KlPolicy::solve_varying(&MarkovChain::new(&passive).unwrap(), &costs).unwrap();
        let mut expected = costs.clone();
        for step in (0..policy.horizon()).rev() {
            let controlled = policy.compute_transition(step).unwrap().transition();
            for i in 0..state_count {
                let next = row(&expected, step + 1);
                let terms =
                    Vec::from_iter((0..state_count).map(|j| next[j] - passive[(i, j)].ln()));
                let least = terms.iter().copied().fold(f64::INFINITY, f64::min);
                let optimum = least - terms.iter().map(|x| (least - x).exp()).sum::<f64>().ln();
                expected[(step, i)] += optimum;
                // The policy attains that optimum of the expected cost plus the relative entropy.
                let pairs = row(&controlled, i).into_iter().zip(terms).filter(|pair| pair.0 > 0.0);
                let attained: f64 = pairs.map(|(p, term)| p * (p.ln() + term)).sum();
                assert_abs_diff_eq!(attained, optimum, epsilon = 1e-12 * scale);
                let distribution = policy.compute_next_distribution(step, i).unwrap();
                let probabilities = Vec::from_iter(distribution.coords().iter().map(|x| x.exp()));
                assert_close(&probabilities, &row(&controlled, i), 1e-15);
            }
        }
        assert_abs_diff_eq!(policy.costs_to_go(), expected, epsilon = 1e-12 * scale);
    }
}

#[test]
fn controlled_paths_are_passive_paths_weighted_by_their_costs() {
    let (passive, costs) = (draw_transition(3, &mut seeded(1)), [0.3, -1.0, 2.0]);
    let policy = KlPolicy::solve(&MarkovChain::new(&passive).unwrap(), costs, 4).unwrap();
    let chains = Vec::from_iter((0..4).map(|t| policy.compute_transition(t).unwrap().transition()));
    let (mut weights, mut probabilities) = (Vec::new(), Vec::new());
    for index in 0..81 {
        let path = [2, index % 3, index / 3 % 3, index / 9 % 3, index / 27];
        let cost: f64 = path.iter().map(|&state| costs[state]).sum();
        weights.push((0..4).map(|t| passive[(path[t], path[t + 1])]).product::<f64>() / cost.exp());
        probabilities.push((0..4).map(|t| chains[t][(path[t], path[t + 1])]).product::<f64>());
    }
    let total: f64 = weights.iter().sum();
    assert_close(&probabilities, &Vec::from_iter(weights.iter().map(|w| w / total)), 1e-14);
    assert_relative_eq!(policy.costs_to_go()[(0, 2)], -total.ln(), epsilon = 1e-13);
}

#[test]
fn forbidden_states_are_avoided() {
    // State 1 leads only to the forbidden state 2.
    let passive = matrix![0.5, 0.25, 0.25; 0.0, 0.0, 1.0; 0.0, 0.0, 1.0];
    let chain = MarkovChain::new(&passive).unwrap();
    let policy = KlPolicy::solve(&chain, [0.0, 0.0, f64::INFINITY], 3).unwrap();
    let first = policy.compute_transition(0).unwrap().transition();
    assert_close(&row(&first, 0), &[1.0, 0.0, 0.0], 1e-15);
    assert_close(&row(&first, 1), &[0.0, 0.0, 1.0], 1e-15);
    let expected = [-(0.5_f64 * 0.5 * 0.75).ln(), f64::INFINITY, f64::INFINITY];
    assert_close(&row(&policy.costs_to_go(), 0), &expected, 1e-14);
}

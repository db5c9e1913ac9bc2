//! Boltzmann machines and layered harmoniums, against enumeration.

mod bad_input;
mod conditional;
mod convolution;
mod exact;
mod fields;
mod graphs;
mod helmholtz;
pub mod layers;
mod mean_field;
mod texture;
mod training;

use goal::gibbs::Estimate;
use goal::prelude::*;

/// Every state of a model, with counts cut off at 30.
struct Enumeration {
    states: Vec<Vec<f64>>,
    statistics: DMatrix<f64>,
    logs: Vec<f64>,
}

impl Enumeration {
    fn of<F: ExponentialFamily>(p: &Point<Natural, F>) -> Self {
        let (family, mut states) = (p.manifold(), vec![Vec::new()]);
        for support in (0..family.width()).map(|j| family.support(j)) {
            let values: Vec<f64> =
                (-1..=30).map(f64::from).filter(|&x| support.contains(x)).collect();
            states = states
                .iter()
                .flat_map(|state| values.iter().map(move |&x| [&state[..], &[x]].concat()))
                .collect();
        }
        let statistic = |x: &Vec<f64>| {
            DVector::from_column_slice(family.sufficient_statistic(x).unwrap().coords())
        };
        let statistics = DMatrix::from_columns(&states.iter().map(statistic).collect::<Vec<_>>());
        let logs = statistics.tr_mul(&DVector::from_column_slice(p.coords()));
        let logs =
            logs.iter().zip(&states).map(|(log, x)| log + family.log_base_measure(x)).collect();
        Self { states, statistics, logs }
    }

    /// The logarithm of the weight of the states that begin so, and the probability of each given that.
    fn given(&self, start: &[f64]) -> (f64, DVector<f64>) {
        let top = self.logs.iter().copied().fold(f64::MIN, f64::max);
        let weight =
            |i: usize, _| f64::from(self.states[i].starts_with(start)) * (self.logs[i] - top).exp();
        let weights = DVector::from_fn(self.logs.len(), weight);
        (top + weights.sum().ln(), &weights / weights.sum())
    }

    fn expected(&self, start: &[f64]) -> DVector<f64> {
        &self.statistics * self.given(start).1
    }

    fn log_likelihood(&self, data: &[Vec<f64>]) -> f64 {
        data.iter().map(|x| self.given(x).0 - self.given(&[]).0).sum()
    }

    /// The differential of the average negative log-likelihood, given the first `inputs` columns.
    fn differential(&self, data: &[Vec<f64>], inputs: usize) -> DVector<f64> {
        data.iter().map(|x| self.expected(&x[..inputs]) - self.expected(x)).sum::<DVector<f64>>()
            / data.len() as f64
    }

    /// Checks the frequency of each state among independent draws.
    #[track_caller]
    fn assert_law(&self, draws: &DMatrix<f64>, start: &[f64]) {
        let (mut counts, total) = (std::collections::HashMap::new(), draws.nrows() as f64);
        let key = |x: &mut dyn Iterator<Item = &f64>| x.map(|&x| x as i8).collect::<Vec<_>>();
        draws.row_iter().for_each(|row| *counts.entry(key(&mut row.iter())).or_insert(0.0) += 1.0);
        for (state, chance) in self.states.iter().zip(&self.given(start).1) {
            let (count, expected) =
                (counts.get(&key(&mut state.iter())).copied().unwrap_or(0.0), chance * total);
            assert!(
                (count - expected).abs() <= 5.5 * expected.sqrt() + 4.0 * f64::from(expected > 0.0),
                "{state:?}: {count} is not near {expected}"
            );
        }
    }
}

fn sample_natural_point<F: ExponentialFamily>(
    family: &F,
    size: f64,
    seed: u64,
) -> Point<Natural, F> {
    let mut rng = seeded(seed);
    family
        .natural((0..family.dim()).map(|_| rng.random_range(-size..size)).collect::<Vec<_>>())
        .unwrap()
}

#[track_caller]
fn assert_covers(estimate: Estimate, exact: f64, widest: f64) {
    let error = estimate.standard_error.unwrap();
    assert!(
        (estimate.value - exact).abs() < 4.5 * error && error < widest,
        "{estimate:.5} is not {exact}"
    );
}

//! A Boltzmann machine conditioned on its leading units, which is a machine on the unclamped units.

use super::family::InferenceMode;
use super::{Boltzmann, ExactInference, Graph, SampledInference};

pub(super) struct ClampedMachine<'a, K> {
    full: &'a Boltzmann<K>,
    /// The number of leading units, which are clamped.
    pub given: usize,
    /// The machine on the unclamped units, or `None` if there are none.
    pub rest: Option<Boltzmann>,
    /// `rest` with exact inference, if that is feasible.
    pub exact: Option<Boltzmann<ExactInference>>,
}

impl<'a, K: InferenceMode> ClampedMachine<'a, K> {
    pub fn new(full: &'a Boltzmann<K>, given: usize) -> Self {
        let (units, graph) = (full.graph.units() - given, &full.graph);
        let edges = graph
            .edges()
            .filter(|edge| edge.0 >= given)
            .map(|(i, j)| [i, j].map(|i| (i - given) as u32));
        let graph =
            if given == 0 { graph.clone() } else { Graph::of(units, edges.collect(), None) };
        let rest = (units > 0).then_some(Boltzmann {
            graph,
            alphabet: full.alphabet,
            mark: SampledInference,
        });
        Self { full, given, exact: rest.as_ref().and_then(|rest| rest.exact().ok()), rest }
    }

    /// The number of terms in one exact sum over the unclamped units. Infinite if that is not feasible.
    pub fn terms(&self) -> f64 {
        let fallback = if self.rest.is_some() { f64::INFINITY } else { 0.0 };
        self.exact.as_ref().map_or(fallback, |exact| exact.mark.elimination.entry_count as f64)
    }

    /// The natural parameters of the unclamped units given the clamped values `x`, and the part of `θ·s`
    /// that does not depend on the unclamped units.
    pub fn at(&self, theta: &[f64], x: &[f64]) -> (Vec<f64>, f64) {
        let (full, alphabet, features) = (self.full, self.full.alphabet, self.full.features());
        let ((biases, couplings), number) = (full.split(theta), |i: usize| alphabet.number(x[i]));
        let mut conditional_theta = biases[self.given * features..].to_vec();
        let mut constant: f64 =
            (0..self.given).map(|i| alphabet.score(&biases[i * features..], number(i))).sum();
        for ((i, j), &weight) in full.graph.edges().zip(couplings) {
            match (i < self.given, j.checked_sub(self.given)) {
                (true, None) => constant += weight * alphabet.pair(number(i), number(j)),
                (true, Some(j)) => {
                    constant += alphabet
                        .tilt(&mut conditional_theta[j * features..][..features], |value_index| {
                            weight * alphabet.pair(number(i), value_index)
                        })
                }
                (false, _) => conditional_theta.push(weight),
            }
        }
        (conditional_theta, constant)
    }

    /// Adds to `out` `weight` times the expected statistic of the full machine, given the clamped values `x`
    /// and the mean parameters `eta` of the unclamped units.
    pub fn add_expected(&self, x: &[f64], eta: &[f64], weight: f64, out: &mut [f64]) {
        let (full, alphabet, features) = (self.full, self.full.alphabet, self.full.features());
        let (means, products) = eta.split_at((full.graph.units() - self.given) * features);
        let ((unit_part, edge_part), number) =
            (out.split_at_mut(full.graph.units() * features), |i: usize| alphabet.number(x[i]));
        for i in 0..self.given {
            let (index, statistic) = alphabet.feature(number(i));
            unit_part[i * features + index] += weight * statistic;
        }
        crate::numeric::linalg::add_scaled(&mut unit_part[self.given * features..], weight, means);
        let (mut products, mut coefficients) = (products.iter(), vec![0.0; features]);
        for ((i, j), out) in full.graph.edges().zip(edge_part) {
            *out += weight
                * match (i < self.given, j.checked_sub(self.given)) {
                    (true, None) => alphabet.pair(number(i), number(j)),
                    (true, Some(j)) => {
                        coefficients.fill(0.0);
                        let constant = alphabet.tilt(&mut coefficients, |value_index| {
                            alphabet.pair(number(i), value_index)
                        });
                        constant
                            + crate::numeric::linalg::dot(
                                &coefficients,
                                &means[j * features..][..features],
                            )
                    }
                    (false, _) => products.next().copied().unwrap_or(0.0),
                };
        }
    }
}

//! The mean-field approximation: independent units that minimize the variational free energy.

use nalgebra::DMatrix;

use super::Boltzmann;
use super::family::{InferenceMode, UnitValues};
use crate::Result;
use crate::family::Natural;
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::{logistic, normalize_logs, times};

/// A distribution of independent units that approximates a Boltzmann machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeanField {
    /// A row for each unit, with the probability of each of its values in rising order.
    pub probabilities: DMatrix<f64>,
    /// The expected value of each unit.
    pub means: Vec<f64>,
    /// Their entropy minus their expected energy: a lower bound on the log-partition function.
    pub lower_bound: f64,
    /// Whether no probability changed by more than 1e-12 in the last sweep.
    pub converged: bool,
}

/// Independent units, on which coordinate ascent runs.
pub(super) struct IndependentUnits<'a, K> {
    family: &'a Boltzmann<K>,
    /// For each unit, the probability of each of its values.
    probabilities: Vec<f64>,
    /// The expected value of each unit. It is not updated for a Potts model.
    means: Vec<f64>,
    /// Whether the free energy has the second-order term of Thouless, Anderson and Palmer (1977): for each edge,
    /// half its squared coupling times the trace of the product of its units' covariances. It is then not a bound.
    pub is_corrected: bool,
}

impl<'a, K: InferenceMode> IndependentUnits<'a, K> {
    /// The leading units are certain to have the values `clamped`, and the others are nearly uniform.
    pub fn new(family: &'a Boltzmann<K>, clamped: &[f64]) -> Self {
        let (alphabet, value_count) = (family.alphabet, family.alphabet.count());
        let mut probabilities = vec![0.0; value_count * family.graph.units()];
        for (i, unit) in probabilities.chunks_mut(value_count).enumerate() {
            if let Some(&x) = clamped.get(i) {
                unit[alphabet.number(x)] = 1.0;
                continue;
            }
            // A small asymmetric perturbation avoids the saddle point at the uniform distribution.
            let increment = 0.01 * (1 + i * i % 7) as f64 / value_count as f64;
            let total = value_count as f64 * (1.0 + 0.5 * increment * (value_count - 1) as f64);
            unit.iter_mut()
                .zip(0..)
                .for_each(|(p, k)| *p = (1.0 + increment * f64::from(k)) / total);
        }
        let means = compute_unit_means(alphabet, &probabilities);
        Self { family, probabilities, means, is_corrected: false }
    }

    fn get_unit(&self, unit: usize) -> &[f64] {
        let value_count = self.family.alphabet.count();
        &self.probabilities[unit * value_count..][..value_count]
    }

    /// The variance of a two-valued unit.
    fn get_variance(&self, unit: usize) -> f64 {
        (1.0 - self.means[unit]) * (self.means[unit] - self.family.alphabet.value(0))
    }

    /// Gives each unit from `first_unit` on its distribution given the expectations of its neighbours. Returns the
    /// largest change in a probability.
    pub fn sweep(&mut self, theta: &[f64], first_unit: usize) -> f64 {
        let (family, alphabet) = (self.family, self.family.alphabet);
        let ((biases, couplings), value_count) = (family.split(theta), alphabet.count());
        let (mut updated, mut max_change) = (crate::numeric::zeros::<f64>(value_count), 0.0_f64);
        for i in first_unit..family.graph.units() {
            let links = family.graph.links(i);
            let corrected_links = links.clone().take_while(|_| self.is_corrected);
            if let UnitValues::Labels(_) = alphabet {
                let biases = &biases[i * family.features()..];
                updated.iter_mut().zip(0..).for_each(|(log, k)| *log = alphabet.score(biases, k));
                links.for_each(|(j, edge)| {
                    add_scaled(&mut updated, couplings[edge], self.get_unit(j))
                });
                for (j, edge) in corrected_links {
                    let (p, q) = (self.get_unit(i), self.get_unit(j));
                    let (factor, agreement) = (0.5 * couplings[edge].powi(2), dot(p, q));
                    for (log, (p, q)) in updated.iter_mut().zip(p.iter().zip(q)) {
                        *log += factor * q * (1.0 - q - 2.0 * p + 2.0 * agreement);
                    }
                }
                normalize_logs(&mut updated);
                updated.iter_mut().for_each(|log| *log = log.exp());
            } else {
                let field = links.map(|(j, edge)| couplings[edge] * self.means[j]).sum::<f64>();
                let reaction: f64 = corrected_links
                    .map(|(j, edge)| couplings[edge].powi(2) * self.get_variance(j))
                    .sum();
                let (off, mean) = (alphabet.value(0), self.means[i]);
                let log_odds =
                    (1.0 - off) * (biases[i] + field + (0.5 * (1.0 + off) - mean) * reaction);
                updated.copy_from_slice(&[logistic(-log_odds), logistic(log_odds)]);
                self.means[i] = alphabet.value(0) * updated[0] + updated[1];
            }
            for (old, &new) in self.probabilities[i * value_count..].iter_mut().zip(&updated) {
                max_change = max_change.max((std::mem::replace(old, new) - new).abs());
            }
        }
        max_change
    }

    /// Adds `weight` times the expected statistic under `theta` to `out`.
    pub fn add_statistic(&self, theta: &[f64], weight: f64, out: &mut [f64]) {
        let (family, (biases, couplings)) = (self.family, self.family.split(theta));
        let (unit_part, edge_part) = out.split_at_mut(biases.len());
        let edges = edge_part.iter_mut().zip(family.graph.edges()).zip(couplings);
        let correction_factor = f64::from(self.is_corrected);
        if !matches!(family.alphabet, UnitValues::Labels(_)) {
            add_scaled(unit_part, weight, &self.means);
            for ((out, (i, j)), coupling) in edges {
                let covariance = coupling * self.get_variance(i) * self.get_variance(j);
                *out += weight * (self.means[i] * self.means[j] + correction_factor * covariance);
            }
            return;
        }
        for (i, out) in unit_part.chunks_mut(family.features()).enumerate() {
            add_scaled(out, weight, self.get_unit(i));
        }
        for ((out, (i, j)), coupling) in edges {
            let pairs = self.get_unit(i).iter().zip(self.get_unit(j));
            let agreement = dot(self.get_unit(i), self.get_unit(j));
            let trace = pairs.map(|(p, q)| p * q * (1.0 - p - q + agreement)).sum::<f64>();
            *out += weight * (agreement + correction_factor * coupling * trace);
        }
    }
}

fn compute_unit_means(alphabet: UnitValues, probabilities: &[f64]) -> Vec<f64> {
    let compute_mean =
        |unit: &[f64]| unit.iter().zip(0..).map(|(p, k)| p * alphabet.value(k)).sum();
    probabilities.chunks(alphabet.count()).map(compute_mean).collect()
}

impl<K: InferenceMode, T: Real> Point<Natural, Boltzmann<K>, T> {
    /// The mean-field approximation: each unit in turn takes its distribution given the expectations of its
    /// neighbours. Where a symmetry leaves several optima, it finds one of them.
    pub fn mean_field(&self) -> Result<MeanField> {
        const MAX_SWEEP_COUNT: usize = 10_000;
        crate::gibbs::require_summable(self.coords())?;
        let family = self.manifold();
        let (mut units, mut eta) = (IndependentUnits::new(family, &[]), vec![0.0; family.dim()]);
        Ok(self.read(|theta| {
            let converged = (0..MAX_SWEEP_COUNT).any(|_| units.sweep(theta, 0) <= 1e-12);
            units.add_statistic(theta, 1.0, &mut eta);
            let probabilities = &units.probabilities;
            let entropy = -probabilities.iter().map(|&p| times(p, p.ln())).sum::<f64>();
            let (row_count, column_count) = (family.graph.units(), family.alphabet.count());
            MeanField {
                probabilities: DMatrix::from_row_slice(row_count, column_count, probabilities),
                means: compute_unit_means(family.alphabet, probabilities),
                lower_bound: dot(theta, &eta) + entropy,
                converged,
            }
        }))
    }
}

//! The inverse of the Fisher metric on a sparse graph, by preconditioned conjugate gradients.

use super::family::UnitValues;
use super::{Boltzmann, ExactInference};
use crate::Result;
use crate::numeric::linalg::solve_by_products;

impl Boltzmann<ExactInference> {
    /// For each edge between two-valued units, the probabilities of their value indices 00, 01, 10 and 11 at the
    /// mean parameters `eta`. It is empty for a Potts model.
    pub(super) fn list_pair_probabilities(
        &self,
        eta: &[f64],
    ) -> impl Iterator<Item = ((usize, usize), [f64; 4])> {
        let ((means, products), off) = (self.split(eta), self.alphabet.value(0));
        let edges = self.graph.edges().zip(products);
        let compute_probabilities = move |((i, j), product): ((usize, usize), &f64)| {
            let get_probability = |[a, b]: [f64; 2]| {
                let (not_a, not_b) = (1.0 + off - a, 1.0 + off - b);
                (product - not_b * means[i] - not_a * means[j] + not_a * not_b)
                    / ((a - not_a) * (b - not_b))
            };
            ((i, j), [[off, off], [off, 1.0], [1.0, off], [1.0, 1.0]].map(get_probability))
        };
        edges.filter(|_| !matches!(self.alphabet, UnitValues::Labels(_))).map(compute_probabilities)
    }

    /// Writes the inverse of the Fisher metric at `theta` times `vector`.
    ///
    /// The preconditioner replaces each edge's statistic by its residual after a regression on its two units,
    /// and gives every statistic variance 1. On a tree those residuals are uncorrelated.
    pub(super) fn solve_iteratively(
        &self,
        theta: &[f64],
        vector: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        const MIN_VARIANCE: f64 = 1e-14;
        let (mut eta, off) = (vec![0.0; theta.len()], self.alphabet.value(0));
        let multiply_by_metric = self.mark.elimination.linearize(self.split(theta), &mut eta);
        let get_scale = |variance: f64| variance.max(MIN_VARIANCE).sqrt().recip();
        let mut scales = Vec::from_iter(eta.iter().map(|eta| get_scale((1.0 - eta) * (eta - off))));
        // Each entry is an edge's statistic, one of its units, and the regression coefficient.
        let (mut coefficients, range) = (Vec::new(), 1.0 - off);
        for (((i, j), probabilities), index) in
            self.list_pair_probabilities(&eta).zip(self.graph.units()..)
        {
            let weights = probabilities.map(|p| p.max(MIN_VARIANCE).recip());
            let variance = weights.iter().sum::<f64>().recip();
            scales[index] = get_scale(variance) / (range * range);
            for (unit, weight) in [(i, weights[2]), (j, weights[1])] {
                coefficients.push((index, unit, off + range * variance * (weights[0] + weight)));
            }
        }
        let rescale = |x: &mut [f64]| x.iter_mut().zip(&scales).for_each(|(x, scale)| *x *= scale);
        let whiten = |x: &mut [f64]| {
            coefficients
                .iter()
                .for_each(|&(edge, unit, coefficient)| x[edge] -= coefficient * x[unit]);
            rescale(x);
        };
        let whiten_transposed = |x: &mut [f64]| {
            rescale(x);
            coefficients
                .iter()
                .for_each(|&(edge, unit, coefficient)| x[unit] -= coefficient * x[edge]);
        };
        let (mut right_side, mut direction) = (vector.to_vec(), vector.to_vec());
        let multiply = |x: &[f64], product: &mut [f64]| {
            direction.copy_from_slice(x);
            whiten_transposed(&mut direction);
            multiply_by_metric(&direction, product);
            whiten(product);
        };
        whiten(&mut right_side);
        solve_by_products(multiply, &right_side, out).map(|()| whiten_transposed(out))
    }
}

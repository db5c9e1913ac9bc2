//! A mixture's tail probabilities, and the mixture on one of its columns.

use nalgebra::Dim;

use super::Mixture;
use crate::Result;
use crate::family::{Cumulative, Marginal, Tail};
use crate::numeric::special::arg_max;

impl<F: Cumulative, K: Dim> Mixture<F, K> {
    /// The weighted average of `evaluate` over the components. It is exactly 1 if every value is.
    fn average_components(&self, p: &[f64], evaluate: impl Fn(&[f64]) -> f64) -> f64 {
        let (components, log_weights) = self.split(p);
        let (mut sum, mut total_weight) = (0.0, 0.0);
        for (component, log_weight) in components.zip(log_weights) {
            let weight = log_weight.exp();
            (sum, total_weight) = (sum + weight * evaluate(component), total_weight + weight);
        }
        sum / total_weight
    }
}

impl<F: Cumulative, K: Dim> Cumulative for Mixture<F, K> {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        self.average_components(p, |p| self.observable().cumulative(p, x))
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        self.average_components(p, |p| self.observable().upper_cumulative(p, x))
    }

    /// The outermost value at which one component alone supplies `probability`. If none can, it is the median
    /// of the heaviest component.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let (components, log_weights) = self.split(p);
        let heaviest = arg_max(log_weights.iter().copied());
        let quantiles = components.zip(log_weights).filter_map(|(component, log_weight)| {
            let probability = Some(probability / log_weight.exp()).filter(|&x| x < 1.0)?;
            self.observable().approximate_quantile(component, probability, tail)
        });
        quantiles.reduce(if tail == Tail::Lower { f64::min } else { f64::max }).or_else(|| {
            self.observable().approximate_quantile(self.split(p).0.nth(heaviest)?, 0.5, tail)
        })
    }
}

impl<F: Marginal, K: Dim> Marginal for Mixture<F, K> {
    type Column = Mixture<F::Column, K>;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self::Column> {
        let (components, log_weights) = self.split(p);
        let family =
            self.observable().marginalize(&p[..self.observable().standard_count()], column, out)?;
        for component in components.skip(1) {
            self.observable().marginalize(component, column, out)?;
        }
        out.extend(log_weights);
        Ok(Mixture::coupled(family, *self.latent()))
    }
}

//! Starting values for a large batch of quantiles, from a table of exact ones.

use super::{Tail, Univariate};

/// The table has a node at each multiple of `STEP` in the normal score, up to `MAX_SCORE` in magnitude.
const MAX_SCORE: f64 = 4.5;
const STEP: f64 = 1.0 / 32.0;

/// The denominators of Lagrange's polynomials on six consecutive integers.
const DENOMINATORS: [f64; 6] = [-120.0, 24.0, -12.0, 12.0, -24.0, 120.0];

/// Quantiles as a function of the normal score. Above a finite `origin`, it holds their log-distances from it.
pub(super) struct QuantileTable {
    values: Vec<f64>,
    origin: f64,
}

impl QuantileTable {
    /// The table of a continuous `distribution`, if `batch_length` root searches repay its cost.
    pub fn new(distribution: &dyn Univariate, batch_length: usize) -> Option<Self> {
        let node_count = (2.0 * MAX_SCORE / STEP) as usize + 1;
        if batch_length < 4 * node_count
            || distribution.support().is_discrete()
            || distribution.closed_form_quantile(0.5, Tail::Lower).is_some()
        {
            return None;
        }
        let origin = distribution.get_range().0;
        let compute_value = |index: usize| {
            let probability = xsf::ndtr(index as f64 * STEP - MAX_SCORE);
            let quantile = distribution.find_quantile(probability, Tail::Lower).unwrap_or(f64::NAN);
            if origin.is_finite() { (quantile - origin).ln() } else { quantile }
        };
        Some(Self { values: (0..node_count).map(compute_value).collect(), origin })
    }

    /// The approximate quantile of `probability`, unless that is beyond the table.
    pub fn interpolate(&self, probability: f64) -> Option<f64> {
        let position =
            Some((xsf::ndtri(probability) + MAX_SCORE) / STEP - 2.0).filter(|&x| x >= 0.0)?;
        let nodes = self.values.get(position as usize..)?.first_chunk::<6>()?;
        let offsets: [f64; 6] = std::array::from_fn(|i| position.fract() + 2.0 - i as f64);
        let compute_term = |i: usize| {
            let others = offsets[..i].iter().chain(&offsets[i + 1..]);
            nodes[i] * others.product::<f64>() / DENOMINATORS[i]
        };
        let value: f64 = (0..6).map(compute_term).sum();
        Some(if self.origin.is_finite() { self.origin + value.exp() } else { value })
    }
}

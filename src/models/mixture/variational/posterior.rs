//! The coordinates of a variational posterior, and the operations that change its number of components.

use crate::bayes::log_fractions;

/// A posterior as the mean and row count of each component. Its flat coordinates are the fields in order, which
/// is the layout of the model's coordinates, with counts instead of log-probabilities.
#[derive(Clone)]
pub(super) struct PosteriorParts {
    pub means: Vec<Vec<f64>>,
    pub counts: Vec<f64>,
    /// In a series, the expected counts of the first state and then of each row of transitions. Otherwise empty.
    pub chain_counts: Vec<f64>,
}

impl PosteriorParts {
    pub fn to_coordinates(&self) -> Vec<f64> {
        [&self.means.concat()[..], &self.counts, &self.chain_counts].concat()
    }

    /// The counts whose probabilities have Dirichlet priors, in rows with one entry for each component.
    pub fn get_label_counts(&self) -> &[f64] {
        if self.chain_counts.is_empty() { &self.counts } else { &self.chain_counts }
    }

    /// The coordinates of the model at the posterior mean, for Dirichlet priors with this `concentration`.
    pub fn compute_mean_model(&self, concentration: f64) -> Vec<f64> {
        let (k, mut p) = (self.counts.len(), self.to_coordinates());
        for row in p[k * self.means[0].len()..].chunks_exact_mut(k) {
            let concentrations: Vec<f64> = row.iter().map(|count| count + concentration).collect();
            log_fractions(concentrations.iter().copied(), row);
        }
        p
    }

    /// The posterior with `count` components, where each `(source, target, fraction)` in `transfers` gives a
    /// fraction of the counts of `source` to `target`. Each target has the mean of its last source.
    fn transfer_counts(&self, count: usize, transfers: &[(usize, usize, f64)]) -> Self {
        let k = self.counts.len();
        let chain_length = if self.chain_counts.is_empty() { 0 } else { count * (count + 1) };
        let mut result = Self {
            means: vec![Vec::new(); count],
            counts: vec![0.0; count],
            chain_counts: vec![0.0; chain_length],
        };
        for &(source, target, fraction) in transfers {
            result.means[target].clone_from(&self.means[source]);
            result.counts[target] += fraction * self.counts[source];
            let rows = transfers.iter().map(|&(from, to, fraction)| (from + 1, to + 1, fraction));
            for (source_row, target_row, row_fraction) in
                rows.chain([(0, 0, 1.0)]).take_while(|_| chain_length > 0)
            {
                result.chain_counts[target_row * count + target] +=
                    row_fraction * fraction * self.chain_counts[source_row * k + source];
            }
        }
        result
    }

    /// The transfers that keep every component but `removed`.
    fn list_remaining(&self, removed: usize) -> Vec<(usize, usize, f64)> {
        let sources = (0..self.counts.len()).filter(|&source| source != removed);
        sources.enumerate().map(|(target, source)| (source, target, 1.0)).collect()
    }

    pub fn delete_component(&self, index: usize) -> Self {
        self.transfer_counts(self.counts.len() - 1, &self.list_remaining(index))
    }

    /// Replaces the components `first < second` by one with their total counts and this `mean`.
    pub fn merge_components(&self, [first, second]: [usize; 2], mean: Vec<f64>) -> Self {
        let mut transfers = self.list_remaining(second);
        transfers.push((second, first, 1.0));
        let mut merged = self.transfer_counts(self.counts.len() - 1, &transfers);
        merged.means[first] = mean;
        merged
    }

    /// Divides the component `index` into two equal copies.
    pub fn duplicate_component(&self, index: usize) -> Self {
        let k = self.counts.len();
        let mut transfers: Vec<_> = (0..k).map(|source| (source, source, 1.0)).collect();
        transfers[index].2 = 0.5;
        transfers.push((index, k, 0.5));
        self.transfer_counts(k + 1, &transfers)
    }
}

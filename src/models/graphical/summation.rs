//! Exact sums over the free variables: some are enumerated, and the rest are then independent.

use std::ops::Range;

use rand::RngExt;

use super::chains::Chains;
use super::family::CliqueFamily;
use crate::Result;
use crate::numeric::SeededRng;
use crate::numeric::special::sample_index;
use crate::simd::softmax::exponentiate_from_maximum;

/// The sum over the sites of a family that are not observed.
pub(super) struct Summation<'a> {
    pub family: &'a CliqueFamily,
    /// The observed sites, in the order of a row's columns.
    pub observed: &'a [usize],
    /// Whether each column of a state is observed.
    pub clamped: Vec<bool>,
    enumerated: Vec<usize>,
    /// The sites that are summed in closed form. No two share a term.
    summed: Vec<usize>,
    /// The number of joint values of the enumerated sites, which may be infinite.
    pub state_count: f64,
}

impl<'a> Summation<'a> {
    /// Chooses the summed sites greedily, from that with the most values down.
    pub fn new(family: &'a CliqueFamily, observed: &'a [usize]) -> Self {
        let (sites, mut clamped) = (&family.sites, vec![false; family.column_count]);
        observed.iter().for_each(|&site| clamped[sites[site].columns.clone()].fill(true));
        let mut free =
            Vec::from_iter((0..sites.len()).filter(|&i| !clamped[sites[i].columns.start]));
        free.sort_by(|&a, &b| {
            let by_degree = sites[a].terms.len().cmp(&sites[b].terms.len());
            sites[b].state_count.total_cmp(&sites[a].state_count).then(by_degree)
        });
        let mut has_summed_site = vec![false; family.terms.len()];
        let (summed, enumerated): (Vec<_>, Vec<_>) = free.into_iter().partition(|&site| {
            let terms = &sites[site].terms;
            let is_summed = terms.iter().all(|&term| !has_summed_site[term]);
            terms.iter().for_each(|&term| has_summed_site[term] |= is_summed);
            is_summed
        });
        let state_count = enumerated.iter().map(|&site| sites[site].state_count).product();
        Self { family, observed, clamped, enumerated, summed, state_count }
    }

    /// Whether summing for `row_count` rows costs about as little as a training step's sweeps.
    pub fn is_cheap(&self, row_count: usize) -> bool {
        const MAX_CHAIN_COUNT: f64 = 1024.0;
        self.state_count <= (MAX_CHAIN_COUNT / row_count as f64).max(16.0)
    }

    /// Chains with the observed sites at `rows`, and the others drawn from their biases alone.
    pub fn start_chains(
        &self,
        theta: &[f64],
        rows: &[&[f64]],
        rng: &mut SeededRng,
    ) -> Result<Chains> {
        let mut chains = Chains::new(self.family, rows.len());
        self.load_rows(&mut chains, rows);
        chains.sweep(theta, [1.0, 0.0], &self.clamped, rng).map(|()| chains)
    }

    /// `count` exact draws from the model, in which no site may be observed.
    pub fn draw_exactly(&self, theta: &[f64], count: usize, rng: &mut SeededRng) -> Result<Chains> {
        let (_, mut weights) = self.weigh(theta, &[&[]], 0..self.state_count as usize)?;
        exponentiate_from_maximum(&mut weights);
        let mut chains = Chains::new(self.family, count);
        for chain in 0..count {
            self.load_state(
                &mut chains,
                chain,
                sample_index(&weights, rng.random()),
                &mut Vec::new(),
            );
        }
        let clamped = Summation::new(self.family, &self.enumerated).clamped;
        chains.sweep(theta, [1.0; 2], &clamped, rng).map(|()| chains)
    }

    /// Sets the enumerated sites of `chain` to the state with the index `state`, with `x` as a buffer. Returns
    /// their log base measure, which is minus infinity outside the support.
    fn load_state(
        &self,
        chains: &mut Chains,
        chain: usize,
        mut state: usize,
        x: &mut Vec<f64>,
    ) -> f64 {
        let load_site = |&site: &usize| {
            let site = &self.family.sites[site];
            if !site.family.write_enumerated(&mut state, x) {
                return f64::NEG_INFINITY;
            }
            chains.set_values(site, chain, x);
            site.family.log_base(x)
        };
        self.enumerated.iter().map(load_site).sum()
    }

    /// Sets the observed sites of each chain to one of `rows`.
    pub fn load_rows(&self, chains: &mut Chains, rows: &[&[f64]]) {
        rows.iter()
            .zip(0..)
            .for_each(|(row, i)| chains.set_sites(self.family, self.observed, i, row));
    }

    /// A chain for each of `indices`, which count through the states of one row after another, and its log-weight
    /// without the base measure of the row. The summed sites hold their expectations.
    pub fn weigh(
        &self,
        theta: &[f64],
        rows: &[&[f64]],
        indices: Range<usize>,
    ) -> Result<(Chains, Vec<f64>)> {
        let (family, state_count) = (self.family, self.state_count as usize);
        let mut chains = Chains::new(family, indices.len());
        let (mut log_weights, mut x) = (vec![0.0; indices.len()], Vec::new());
        for (chain, index) in indices.enumerate() {
            chains.set_sites(family, self.observed, chain, rows[index / state_count]);
            log_weights[chain] = self.load_state(&mut chains, chain, index % state_count, &mut x);
        }
        // The statistics of the summed sites are still zero, so their terms vanish.
        chains.add_log_weights(theta, 0, 1.0, &mut log_weights);
        for &site in &self.summed {
            chains.sum_site(&family.sites[site], theta, &mut log_weights)?;
        }
        Ok((chains, log_weights))
    }
}

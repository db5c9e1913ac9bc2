//! The states of many chains of a graph harmonium, with the chains along the vector lanes.

use super::family::{CliqueFamily, Site};
use crate::layered::logistic::{SATURATED_LOG_ODDS, sample_from_log_odds};
use crate::numeric::{SeededRng, zeros};
use crate::simd::noise::seeds;
use crate::simd::products::{blend, inner};
use crate::{Error, Result};

/// The factors of the biases and of the interactions.
pub(super) type InverseTemperatures = [f64; 2];

pub(super) struct Chains {
    family: CliqueFamily,
    pub count: usize,
    /// A row of `stride` chains for each statistic.
    statistics: Vec<f64>,
    stride: usize,
    /// The columns of each chain. Those of Bernoulli sites are not updated, since they equal their statistics.
    values: Vec<f64>,
    /// A row for each natural parameter of the last site that was conditioned.
    parameters: Vec<f64>,
}

impl Chains {
    /// Chains whose statistics are all zero, which is not yet a state.
    pub fn new(family: &CliqueFamily, count: usize) -> Self {
        let stride = count.next_multiple_of(16);
        let (statistics, values) =
            (vec![0.0; family.bias_count * stride], vec![0.0; family.column_count * count]);
        Self { family: family.clone(), count, statistics, stride, values, parameters: Vec::new() }
    }

    fn get_row(&self, statistic: usize) -> &[f64] {
        &self.statistics[statistic * self.stride..][..self.count]
    }

    /// Each chain's product of the statistics `factors`, which is either a row or in `buffer`.
    pub fn multiply_rows<'a>(
        &'a self,
        mut factors: impl Iterator<Item = usize>,
        buffer: &'a mut Vec<f64>,
    ) -> &'a [f64] {
        let first = self.get_row(factors.next().unwrap_or(0));
        buffer.clear();
        for factor in factors {
            if buffer.is_empty() {
                buffer.extend_from_slice(first);
            }
            buffer.iter_mut().zip(self.get_row(factor)).for_each(|(product, x)| *product *= x);
        }
        if buffer.is_empty() { first } else { buffer }
    }

    fn set_statistics(&mut self, site: &Site, chain: usize, statistics: &[f64]) {
        let rows = site.statistics.clone().zip(statistics);
        rows.for_each(|(row, &x)| self.statistics[row * self.stride + chain] = x);
    }

    /// Sets `site` to the values `x` in `chain`.
    pub fn set_values(&mut self, site: &Site, chain: usize, x: &[f64]) {
        if site.family.is_bits() {
            return self.set_statistics(site, chain, x);
        }
        let mut statistics = zeros(site.statistics.len());
        site.family.describe(x, &mut statistics);
        self.set_statistics(site, chain, &statistics);
        self.values[chain * self.family.column_count..][site.columns.clone()].copy_from_slice(x);
    }

    /// Sets the `sites` of `chain` to the consecutive values in `row`.
    pub fn set_sites(
        &mut self,
        family: &CliqueFamily,
        sites: &[usize],
        chain: usize,
        mut row: &[f64],
    ) {
        for site in sites.iter().map(|&site| &family.sites[site]) {
            self.set_values(site, chain, row.split_off(..site.columns.len()).unwrap_or_default());
        }
    }

    pub fn write_state(&self, chain: usize, out: &mut [f64]) {
        out.copy_from_slice(&self.values[chain * out.len()..][..out.len()]);
        for site in self.family.sites.iter().filter(|site| site.family.is_bits()) {
            let units = out[site.columns.clone()].iter_mut().zip(site.statistics.clone());
            units.for_each(|(out, statistic)| *out = self.get_row(statistic)[chain]);
        }
    }

    /// Computes each chain's natural parameters of `site` given the other sites.
    fn condition(
        &mut self,
        site: &Site,
        theta: &[f64],
        [bias_factor, factor]: InverseTemperatures,
    ) {
        let (mut parameters, mut buffer) = (std::mem::take(&mut self.parameters), Vec::new());
        parameters.clear();
        for bias in &theta[site.statistics.clone()] {
            parameters.resize(parameters.len() + self.stride, bias_factor * bias);
        }
        for &(parameter, position) in site.interactions.iter().filter(|_| factor != 0.0) {
            let monomial = &self.family.monomials[parameter];
            let others = monomial[..position].iter().chain(&monomial[position + 1..]).copied();
            let row = &mut parameters[(monomial[position] - site.statistics.start) * self.stride..];
            blend(row, 1.0, factor * theta[parameter], self.multiply_rows(others, &mut buffer));
        }
        self.parameters = parameters;
    }

    /// Writes the natural parameters of `chain` that `condition` computed for `site`, and validates them.
    fn read_parameters(&self, site: &Site, chain: usize, out: &mut [f64]) -> Result<()> {
        out.iter_mut()
            .zip(0..)
            .for_each(|(out, row)| *out = self.parameters[row * self.stride + chain]);
        site.family.admits(out).ok_or_else(|| {
            let id = site.id;
            Error::boundary(format!(
                "the distribution of {id} given its neighbours is outside its family"
            ))
        })
    }

    /// Resamples each site given the others, except for the columns that are `clamped`. Only a Bernoulli site may be
    /// clamped in part. After an error every chain is still in the support.
    pub fn sweep(
        &mut self,
        theta: &[f64],
        factors: InverseTemperatures,
        clamped: &[bool],
        rng: &mut SeededRng,
    ) -> Result<()> {
        let (family, mut seeds) = (self.family.clone(), seeds(rng));
        let mut bits = vec![0; self.stride.div_ceil(64)];
        for site in
            family.sites.iter().filter(|site| clamped[site.columns.clone()].contains(&false))
        {
            self.condition(site, theta, factors);
            if site.family.is_bits() {
                let units = site.statistics.clone().zip(site.columns.clone());
                for (row, (statistic, column)) in self.parameters.chunks_mut(self.stride).zip(units)
                {
                    if !crate::simd::elementwise::is_within_magnitude(row, SATURATED_LOG_ODDS) {
                        return Err(Error::overflow(&format!("the log-odds of {}", site.id)));
                    }
                    if !clamped[column] {
                        sample_from_log_odds(row, self.count, &mut seeds, &mut bits);
                        self.statistics[statistic * self.stride..][..self.stride]
                            .copy_from_slice(row);
                    }
                }
                continue;
            }
            let (mut natural, mut x) = (zeros(site.statistics.len()), zeros(site.columns.len()));
            for chain in 0..self.count {
                self.read_parameters(site, chain, &mut natural)?;
                site.family.draw_natural(&natural, rng, &mut x);
                if !x.iter().all(|x| x.abs() < 1e100) {
                    return Err(Error::overflow(&format!("a draw of {}", site.id)));
                }
                self.set_values(site, chain, &x);
            }
        }
        Ok(())
    }

    /// Adds to `log_weights` each chain's log-partition function of `site` given the others, and replaces the
    /// site's statistics by their expectations.
    pub fn sum_site(&mut self, site: &Site, theta: &[f64], log_weights: &mut [f64]) -> Result<()> {
        self.condition(site, theta, [1.0; 2]);
        let [mut natural, mut means] = [(); 2].map(|()| zeros(site.statistics.len()));
        for (chain, log) in log_weights.iter_mut().enumerate().filter(|(_, log)| log.is_finite()) {
            self.read_parameters(site, chain, &mut natural)?;
            *log += site.family.log_normalizer(&natural);
            site.family.expect(&natural, &mut means);
            self.set_statistics(site, chain, &means);
        }
        Ok(())
    }

    /// Adds `factor` times each chain's terms of `θ·s` from the parameter `first` on to `out`.
    pub fn add_log_weights(&self, theta: &[f64], first: usize, factor: f64, out: &mut [f64]) {
        let mut buffer = Vec::new();
        for (monomial, weight) in self.family.monomials.iter().zip(theta).skip(first) {
            blend(
                out,
                1.0,
                factor * weight,
                self.multiply_rows(monomial.iter().copied(), &mut buffer),
            );
        }
    }

    /// Adds the sum over the chains of the family's statistic times their `weights` to `out`.
    pub fn add_statistics(&self, weights: &[f64], out: &mut [f64]) {
        let mut buffer = Vec::new();
        for (monomial, out) in self.family.monomials.iter().zip(out) {
            *out += inner(self.multiply_rows(monomial.iter().copied(), &mut buffer), weights);
        }
    }
}

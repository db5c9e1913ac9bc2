//! The layers of a harmonium, as the state of a Gibbs sampler.

use std::ops::Range;

use super::stack::{LayerBatches, Stack};
use crate::gibbs::Sweeper;
use crate::layered::logistic::SATURATED_LOG_ODDS;
use crate::numeric::{Real, SeededRng};
use crate::{Error, ErrorKind, Result};

pub(super) struct LayeredChains<'a, T: Real> {
    stack: Stack<'a, T>,
    layers: LayerBatches<T>,
    /// For each layer, its column range in a state, and the indices of its clamped units.
    columns: Vec<Range<usize>>,
    clamped: Vec<Vec<usize>>,
    /// Whether a state has been set since the last sweep.
    is_edited: bool,
}

impl<'a, T: Real> LayeredChains<'a, T> {
    pub fn start(stack: Stack<'a, T>, chains: usize, rng: &mut SeededRng) -> Result<Self> {
        let (mut layers, mut end) = (stack.create_batches(), 0);
        stack.sample_downward(chains, &mut layers, rng)?;
        let get_columns = |k| {
            let next = end + stack.layer(k).column_count();
            std::mem::replace(&mut end, next)..next
        };
        let columns = (0..stack.depth()).map(get_columns).collect();
        Ok(Self {
            clamped: vec![Vec::new(); stack.depth()],
            columns,
            stack,
            layers,
            is_edited: false,
        })
    }

    /// Resamples layer `k` given its neighbours. Clamped units get saturated log-odds, so they keep their values.
    fn resample_layer(&mut self, k: usize, temperature: f64, rng: &mut SeededRng) -> Result<()> {
        let (clamped, chains) = (&self.clamped[k], self.layers[k].chains());
        let layer_batch = &self.layers[k];
        let clamped_values: Vec<T> = (0..chains)
            .flat_map(|chain| clamped.iter().map(move |&j| layer_batch.chain(chain)[j]))
            .collect();
        let layer_batch = self.stack.compute_input(k, &mut self.layers);
        for chain in (0..chains).filter(|_| temperature != 1.0) {
            // Division, unlike multiplication by the reciprocal, keeps a zero at a very low temperature.
            layer_batch.chain_mut(chain).iter_mut().for_each(|x| *x = T::of(x.f64() / temperature));
        }
        for (chain, clamped_values) in clamped_values.chunks(clamped.len().max(1)).enumerate() {
            let layer_batch = layer_batch.chain_mut(chain);
            clamped
                .iter()
                .zip(clamped_values)
                .for_each(|(&j, x)| layer_batch[j] = T::of((x.f64() - 0.5) * SATURATED_LOG_ODDS));
        }
        layer_batch.draw(self.stack.layer(k), rng)
    }
}

impl<T: Real> Sweeper for LayeredChains<'_, T> {
    fn sweep(&mut self, temperature: f64, rng: &mut SeededRng) -> Result<()> {
        if std::mem::take(&mut self.is_edited) {
            self.layers.iter_mut().for_each(|layer| layer.update_bitmask());
        }
        for k in self.stack.alternate_layers(1).chain(self.stack.alternate_layers(0)) {
            if self.clamped[k].len() == self.columns[k].len() {
                continue;
            }
            // On failure, restore the statistics, which have been overwritten with natural parameters.
            let values = self.layers[k].draws.clone();
            self.resample_layer(k, temperature, rng).inspect_err(|_| {
                let rows = values.chunks(self.columns[k].len()).enumerate();
                rows.for_each(|(chain, x)| {
                    self.layers[k].set_values(self.stack.layer(k), chain, x)
                });
            })?;
        }
        Ok(())
    }

    fn write_state(&self, chain: usize, out: &mut [f64]) {
        for (k, columns) in self.columns.iter().enumerate() {
            self.layers[k].write_values(self.stack.layer(k), chain, &mut out[columns.clone()]);
        }
    }

    fn set_state(&mut self, chain: usize, x: &[f64]) {
        for (k, columns) in self.columns.iter().enumerate() {
            self.layers[k].set_values(self.stack.layer(k), chain, &x[columns.clone()]);
        }
        self.is_edited = true;
    }

    fn set_clamped(&mut self, clamped: &[bool]) -> Result<()> {
        let list_clamped_units = |(k, columns): (usize, &Range<usize>)| {
            let clamped_units: Vec<usize> =
                (0..columns.len()).filter(|j| clamped[columns.start + j]).collect();
            if clamped_units.is_empty()
                || clamped_units.len() == columns.len()
                || self.stack.layer(k).is_bits()
            {
                return Ok(clamped_units);
            }
            let reason = "a layer can be clamped in part only if its units are Bernoulli";
            Err(Error::new(ErrorKind::Unsupported, reason)
                .at_column(columns.start + clamped_units[0]))
        };
        self.clamped =
            self.columns.iter().enumerate().map(list_clamped_units).collect::<Result<_>>()?;
        Ok(())
    }
}

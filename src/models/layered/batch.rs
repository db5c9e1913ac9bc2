//! The values of one layer for a batch of Gibbs chains.

use rand::Rng;

use crate::harmonium::ErasedFamily;
use crate::layered::logistic::{activate, mark_ones, sample_from_log_odds, sum_softplus};
use crate::numeric::{Real, SeededRng, parallel, substream, zeros};
use crate::simd::Block;
use crate::simd::elementwise::all_finite;
use crate::simd::noise::seeds;
use crate::simd::products::{blend, inner};
use crate::{Error, Result};

/// The number of chains that share a random stream, and that form one parallel task.
const CHAINS_PER_GROUP: usize = 16;

/// Natural parameters, statistics or their expectations, with a column for each chain.
pub(super) struct LayerBatch<T: Real> {
    pub values: Block<T>,
    /// A bitmask of each chain's values, valid only if `is_binary`.
    bits: Vec<u64>,
    is_binary: bool,
    /// The sampled values, chain by chain. Unused for Bernoulli layers, whose statistics are their values.
    pub draws: Vec<f64>,
}

fn create_domain_error() -> Error {
    Error::boundary("a layer's distribution given its neighbours is outside its family")
}

impl<T: Real> LayerBatch<T> {
    pub fn empty() -> Self {
        Self { values: Block::default(), bits: Vec::new(), is_binary: false, draws: Vec::new() }
    }

    /// Changes the shape. The contents are then arbitrary.
    pub fn reshape(&mut self, dim: usize, chains: usize) {
        self.values.reshape(dim, chains);
        self.bits.resize(self.words_per_chain() * chains, 0);
        self.is_binary = false;
    }

    pub fn dim(&self) -> usize {
        self.values.rows()
    }

    pub fn chains(&self) -> usize {
        self.values.width()
    }

    fn words_per_chain(&self) -> usize {
        self.dim().div_ceil(64)
    }

    /// The bitmask and its number of words per chain, if all values are 0 or 1.
    pub fn bits(&self) -> Option<(&[u64], usize)> {
        self.is_binary.then(|| (&self.bits[..], self.words_per_chain()))
    }

    pub fn chain(&self, chain: usize) -> &[T] {
        &self.values.column(chain)[..self.dim()]
    }

    pub fn chain_mut(&mut self, chain: usize) -> &mut [T] {
        let dim = self.dim();
        self.is_binary = false;
        &mut self.values.column_mut(chain)[..dim]
    }

    /// Replaces the contents by `rows`, one per chain, each of length `dim`.
    pub fn load<'a>(&mut self, dim: usize, rows: impl ExactSizeIterator<Item = &'a [T]>) {
        self.reshape(dim, rows.len());
        rows.enumerate().for_each(|(chain, row)| self.chain_mut(chain).copy_from_slice(row));
        self.update_bitmask();
    }

    pub fn assign(&mut self, source: &Self) {
        self.reshape(source.dim(), source.chains());
        self.values.values_mut().0.copy_from_slice(source.values.values().0);
        self.bits.clone_from(&source.bits);
        self.draws.clone_from(&source.draws);
        self.is_binary = source.is_binary;
    }

    /// Checks whether all values are 0 or 1, and if so records them in the bitmask.
    pub fn update_bitmask(&mut self) {
        let (dim, words_per_chain, (values, stride)) =
            (self.dim(), self.words_per_chain(), self.values.values_mut());
        let mut chains = values.chunks_mut(stride).zip(self.bits.chunks_mut(words_per_chain));
        self.is_binary = chains.all(|(column, bits)| mark_ones(column, dim, bits));
    }

    /// Runs `task` on each group of chains, with the group's index, its value columns, its bitmasks and
    /// its slice of `out`, which has equally many elements for each chain.
    fn for_each_group<X: Send>(
        &mut self,
        out: &mut [X],
        task: impl Fn(
            usize,
            std::slice::ChunksMut<'_, T>,
            std::slice::ChunksMut<'_, u64>,
            &mut [X],
        ) -> Result<()>
        + Sync,
    ) -> Result<()> {
        let (words_per_chain, outputs_per_chain, is_large) = (
            self.words_per_chain(),
            out.len() / self.chains(),
            self.dim() * self.chains() > 1 << 15,
        );
        let ((values, stride), mut out) = (
            self.values.values_mut(),
            out.chunks_mut((CHAINS_PER_GROUP * outputs_per_chain).max(1)),
        );
        let groups = values
            .chunks_mut(CHAINS_PER_GROUP * stride)
            .zip(self.bits.chunks_mut(CHAINS_PER_GROUP * words_per_chain))
            .enumerate();
        let mut groups = groups
            .map(|(index, (values, bits))| (index, values, bits, out.next().unwrap_or_default()));
        let run = |(index, values, bits, out): (usize, &mut [T], &mut [u64], &mut [X])| {
            task(index, values.chunks_mut(stride), bits.chunks_mut(words_per_chain), out)
        };
        match is_large {
            true => parallel::map(groups, run).into_iter().collect(),
            false => groups.try_for_each(run),
        }
    }

    /// Replaces natural parameters by expected statistics.
    pub fn expect(&mut self, layer: &dyn ErasedFamily) -> Result<()> {
        let (dim, is_bits) = (self.dim(), layer.is_bits());
        self.is_binary = false;
        self.for_each_group::<()>(&mut [], |_, mut columns, _, _| {
            columns.try_for_each(|column| match is_bits {
                true => {
                    activate(column, dim);
                    Ok(())
                }
                false => transform_natural_parameters(layer, &mut column[..dim], |theta, eta| {
                    layer.expect(theta, eta)
                }),
            })
        })
    }

    /// Replaces natural parameters by the statistics of a draw.
    pub fn draw(&mut self, layer: &dyn ErasedFamily, rng: &mut SeededRng) -> Result<()> {
        let (width, dim, seed) = (layer.column_count(), layer.statistic_count(), rng.next_u64());
        if layer.is_bits() {
            self.is_binary = true;
            return self.for_each_group::<()>(&mut [], |index, columns, bits, _| {
                let mut seeds = seeds(&mut substream(seed, index));
                columns
                    .zip(bits)
                    .for_each(|(column, bits)| sample_from_log_odds(column, dim, &mut seeds, bits));
                Ok(())
            });
        }
        let mut values = std::mem::take(&mut self.draws);
        values.resize(width * self.chains(), 0.0);
        let result = self.for_each_group(&mut values, |index, columns, _, values| {
            let mut rng = substream(seed, index);
            columns.zip(values.chunks_mut(width)).try_for_each(|(column, x)| {
                transform_natural_parameters(layer, &mut column[..dim], |theta, statistic| {
                    layer.draw_natural(theta, &mut rng, x);
                    layer.describe(x, statistic);
                })
            })
        });
        self.draws = values;
        self.update_bitmask();
        result
    }

    /// Adds `sign` times the log-partition function at each chain's natural parameters to `out`.
    pub fn add_log_normalizers(
        &mut self,
        layer: &dyn ErasedFamily,
        sign: f64,
        out: &mut [f64],
    ) -> Result<()> {
        let (dim, is_bits) = (self.dim(), layer.is_bits());
        self.for_each_group(out, |_, columns, _, out| {
            columns.zip(out).try_for_each(|(column, out)| {
                let log = match is_bits {
                    true => Some(sum_softplus(column, dim)),
                    false => T::widened(&column[..dim], |theta| {
                        layer.admits(theta).then(|| layer.log_normalizer(theta))
                    }),
                };
                log.map(|log| *out += sign * log).ok_or_else(create_domain_error)
            })
        })
    }

    /// Adds `factor` times each chain's inner product with `theta` to `out[chain]`.
    pub fn add_products(&self, theta: &[T], factor: f64, out: &mut [f64]) {
        out.iter_mut()
            .enumerate()
            .for_each(|(chain, out)| *out += factor * inner(self.chain(chain), theta));
    }

    /// Adds `sign` times the log-density of each chain of `statistics` at these natural parameters to `out`,
    /// without the base measure.
    pub fn add_log_densities(
        &mut self,
        layer: &dyn ErasedFamily,
        statistics: &Self,
        sign: f64,
        out: &mut [f64],
    ) -> Result<()> {
        for (chain, out) in out.iter_mut().enumerate() {
            *out += sign * inner(self.chain(chain), statistics.chain(chain));
        }
        self.add_log_normalizers(layer, -sign, out)
    }

    /// Sets each chain's parameters `θ` to `base + inverse_temperature * (θ - base)`.
    pub fn temper(&mut self, base: &[T], inverse_temperature: f64) {
        (0..self.chains()).for_each(|chain| {
            blend(
                self.chain_mut(chain),
                T::of(inverse_temperature),
                T::of(1.0 - inverse_temperature),
                base,
            )
        });
    }

    /// Adds `weight` times the sum over the chains to `out`.
    pub fn add_total(&self, weight: f64, out: &mut [T]) {
        (0..self.chains())
            .for_each(|chain| blend(out, T::of(1.0), T::of(weight), self.chain(chain)));
    }

    /// Writes the values of a chain that has been drawn.
    pub fn write_values(&self, layer: &dyn ErasedFamily, chain: usize, out: &mut [f64]) {
        match layer.is_bits() {
            true => out.iter_mut().zip(self.chain(chain)).for_each(|(out, x)| *out = x.f64()),
            false => out.copy_from_slice(&self.draws[chain * out.len()..][..out.len()]),
        }
    }

    /// Sets a chain to the values `x`.
    pub fn set_values(&mut self, layer: &dyn ErasedFamily, chain: usize, x: &[f64]) {
        T::written(self.chain_mut(chain), |statistic| layer.describe(x, statistic));
        if !layer.is_bits() {
            self.draws.resize(x.len() * self.chains(), 0.0);
            self.draws[chain * x.len()..][..x.len()].copy_from_slice(x);
        }
    }
}

/// Validates the natural parameters in `column`, and overwrites them with the output of `write(theta, out)`.
fn transform_natural_parameters<T: Real>(
    layer: &dyn ErasedFamily,
    column: &mut [T],
    write: impl FnOnce(&[f64], &mut [f64]),
) -> Result<()> {
    let mut theta = zeros::<f64>(column.len());
    theta.iter_mut().zip(&*column).for_each(|(theta, x)| *theta = x.f64());
    if !layer.admits(&theta) {
        return Err(create_domain_error());
    }
    T::written(column, |out| write(&theta, out));
    all_finite(column).then_some(()).ok_or_else(|| Error::overflow("a layer's statistic"))
}

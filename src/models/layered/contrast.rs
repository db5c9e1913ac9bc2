//! The learning rule: the model's expected statistics minus those given the data.

use rand::{Rng, RngExt};

use super::batch::LayerBatch;
use super::layer::{Layered, read_visible};
use super::products::{OuterProductTerm, OuterProductWorkspace};
use super::stack::{LayerBatches, Stack};
use crate::Result;
use crate::data::{Observations, reject_row_weights};
use crate::family::Natural;
use crate::geometry::{Cotangent, Point};
use crate::numeric::special::normalize_logs;
use crate::numeric::{Real, SeededRng, require_size, seeded, zeros};
use crate::simd::products::inner;

/// The mean-field sweeps of the hidden layers in one step.
const MEAN_FIELD_SWEEP_COUNT: usize = 10;

/// Estimates the differential of a harmonium's negative log-likelihood by short Gibbs chains, for a
/// training loop of your own. It keeps its memory, and any chains, from one batch to the next.
///
/// ```
/// use goal::prelude::*;
///
/// // Counts, with two hidden switches.
/// let family = Harmonium::new(Replicated::new(Poisson, 2), Replicated::new(Bernoulli, 2));
/// let (mut rng, data) = (seeded(0), [[9, 1], [0, 7], [11, 0], [1, 8]]);
/// let mut model = family.random(0.1, &mut rng)?;
/// let before = model.estimate_log_likelihood(&data)?.value;
///
/// let (mut contrast, mut adam) = (Contrast::persistent(5, &mut rng), Adam::new(0.01));
/// for _ in 0..500 {
///     let df = contrast.differential(&model, &data)?;
///     adam.step(&mut model, &df)?;
/// }
/// assert!(model.estimate_log_likelihood(&data)?.value > before + 20.0);
/// # Ok::<(), goal::Error>(())
/// ```
pub struct Contrast<T: Real = f64> {
    pub(super) sweeps: usize,
    chain_start: ChainStart,
    /// Whether the hidden layers given the data take their mean-field expectations, and are not sampled.
    is_variational: bool,
    /// The chains with the data clamped, and the free ones.
    pub(super) clamped: LayerBatches<T>,
    pub(super) free: LayerBatches<T>,
    pub(super) outer: OuterProductWorkspace<T>,
    pub(super) rng: SeededRng,
}

/// Where the free chains begin.
#[derive(PartialEq)]
enum ChainStart {
    Batch,
    /// At the batch, and with expectations instead of draws.
    MeanField,
    Persistent,
    /// Persistent, with a Metropolis jump to a posterior of the batch once every `period` steps.
    PersistentWithJumps {
        period: usize,
        step_count: usize,
    },
}

impl<T: Real> Contrast<T> {
    /// CD-`sweeps`: the free chains begin at the batch.
    #[doc(alias = "CD")]
    pub fn contrastive(sweeps: usize, rng: &mut (impl Rng + ?Sized)) -> Self {
        let rng = seeded(rng.next_u64());
        Self {
            sweeps,
            chain_start: ChainStart::Batch,
            is_variational: false,
            clamped: Vec::new(),
            free: Vec::new(),
            outer: OuterProductWorkspace::new(),
            rng,
        }
    }

    /// The free chains begin at the first batch, and then persist from one batch to the next.
    pub fn persistent(sweeps: usize, rng: &mut (impl Rng + ?Sized)) -> Self {
        Self { chain_start: ChainStart::Persistent, ..Self::contrastive(sweeps, rng) }
    }

    /// Contrastive mean field: both phases take expectations, and the free one `sweeps` sweeps from the batch.
    pub fn mean_field(sweeps: usize) -> Self {
        let contrast = Self::contrastive(sweeps, &mut seeded(0)).variational();
        Self { chain_start: ChainStart::MeanField, ..contrast }
    }

    /// Gives several hidden layers their mean-field distribution given the batch, instead of sampling them.
    #[must_use]
    pub fn variational(self) -> Self {
        Self { is_variational: true, ..self }
    }

    /// Persistent chains that also [`jump`], once in each `period` steps.
    pub(super) fn with_jumps(sweeps: usize, period: usize, rng: &mut SeededRng) -> Self {
        Self {
            chain_start: ChainStart::PersistentWithJumps { period, step_count: 0 },
            ..Self::contrastive(sweeps, rng)
        }
    }

    /// The estimate for an average row of `batch`.
    pub fn differential<H: Layered>(
        &mut self,
        model: &Point<Natural, H, T>,
        batch: &(impl Observations + ?Sized),
    ) -> Result<Cotangent<Natural, H, T>> {
        require_size("the number of sweeps", self.sweeps)?;
        reject_row_weights(
            batch,
            "a batch cannot be weighted: draw its rows in proportion instead",
        )?;
        let stack = Stack::new(model.manifold(), model.coords())?;
        let (layer, (row_count, width)) = (stack.layer(0), batch.table_shape()?);
        let visible = self.visible(&stack);
        // Contiguous rows of zeros and ones need no further validation.
        let load = |values: &[T]| {
            visible.load(width, values.chunks_exact(width));
            visible.bits().map(drop)
        };
        if !(layer.is_bits()
            && row_count > 0
            && width == layer.column_count()
            && batch.with_values(load).is_some())
        {
            let rows = read_visible::<T>(layer, batch)?;
            visible.load(rows.width, (0..rows.len()).map(|index| rows.row(index)));
        }
        let mut df = zeros(model.coords().len());
        self.add_differential(&stack, &mut df)?;
        Cotangent::finite(model.manifold(), df)
    }

    /// The visible layer of the clamped chains, to load a batch into. Resets all chains if the shape changed.
    pub(super) fn visible(&mut self, stack: &Stack<'_, T>) -> &mut LayerBatch<T> {
        if !self
            .free
            .iter()
            .map(LayerBatch::dim)
            .eq(stack.layer_list.iter().map(|layer_parameters| layer_parameters.bias.len()))
        {
            (self.clamped, self.free) = (stack.create_batches(), stack.create_batches());
        }
        &mut self.clamped[0]
    }

    /// Advances the chains, and adds the free chains' mean statistics minus the clamped chains' to `df`.
    pub(super) fn add_differential(&mut self, stack: &Stack<'_, T>, df: &mut [T]) -> Result<()> {
        self.advance_chains(stack).inspect_err(|_| self.free.clear())?;
        add_statistics(stack, &[(&self.free, 1.0), (&self.clamped, -1.0)], &mut self.outer, df);
        Ok(())
    }

    /// Runs the clamped and the free phase. The odd layers of both then hold expectations instead of draws.
    fn advance_chains(&mut self, stack: &Stack<'_, T>) -> Result<()> {
        let Self { clamped, free, rng, sweeps, .. } = self;
        if self.chain_start == ChainStart::MeanField {
            stack.run_mean_field(MEAN_FIELD_SWEEP_COUNT, clamped)?;
            free.iter_mut().zip(&*clamped).for_each(|(free, clamped)| free.assign(clamped));
            return (0..*sweeps)
                .flat_map(|_| [0, 1])
                .try_for_each(|first| stack.expect(first, free));
        }
        if stack.depth() > 2 && self.is_variational {
            stack.run_mean_field(MEAN_FIELD_SWEEP_COUNT, clamped)?;
        } else if stack.depth() > 2 {
            stack.sample_upward(stack.depth() - 1, clamped, rng)?;
            stack.sweep([1, 2], *sweeps, clamped, rng)?;
        }
        let restarts = self.chain_start == ChainStart::Batch || free[0].chains() == 0;
        let mut jumps = false;
        if let ChainStart::PersistentWithJumps { period, step_count } = &mut self.chain_start {
            *step_count += 1;
            jumps = !restarts && step_count.is_multiple_of(*period);
        }
        for k in stack.alternate_layers(1) {
            let layer_input = stack.compute_input(k, clamped);
            if restarts {
                free[k].assign(layer_input);
                free[k].draw(stack.layer(k), rng)?;
            }
        }
        if jumps {
            stack.draw(1, free, rng)?;
            jump(stack, clamped, free, rng)?;
        }
        stack.alternate_layers(1).try_for_each(|k| clamped[k].expect(stack.layer(k)))?;
        if restarts || jumps {
            stack.draw(0, free, rng)?;
        }
        stack.sweep([1, 0], *sweeps - usize::from(restarts || jumps), free, rng)?;
        stack.expect(1, free)
    }
}

/// A Metropolis-Hastings step on each chain's odd layers, with proposals drawn from the batch's
/// `posteriors`. It lets the chains cross between modes, and preserves the model's distribution.
fn jump<T: Real>(
    stack: &Stack<'_, T>,
    posteriors: &[LayerBatch<T>],
    free: &mut [LayerBatch<T>],
    rng: &mut SeededRng,
) -> Result<()> {
    let (mut proposals, mut normalizers) =
        (stack.create_batches(), vec![0.0; posteriors[1].chains()]);
    for k in stack.alternate_layers(1) {
        proposals[k].assign(&posteriors[k]);
        proposals[k].add_log_normalizers(stack.layer(k), 1.0, &mut normalizers)?;
        proposals[k].draw(stack.layer(k), rng)?;
    }
    // The log of each state's unnormalized model probability divided by its proposal probability.
    let compute_log_ratios = |layers: &mut [LayerBatch<T>]| -> Result<Vec<f64>> {
        let mut log_ratios = vec![0.0; layers[1].chains()];
        stack.add_log_weights(0, layers, 1.0, &mut log_ratios)?;
        let mut proposal_log_densities = Vec::new();
        for (chain, log) in log_ratios.iter_mut().enumerate().take(normalizers.len()) {
            // Each chain's proposal is a mixture over 32 rows, so the cost is linear in the batch size.
            let score = |row: usize| {
                let terms = stack
                    .alternate_layers(1)
                    .map(|k| inner(posteriors[k].chain(row), layers[k].chain(chain)));
                terms.sum::<f64>() - normalizers[row]
            };
            proposal_log_densities.clear();
            proposal_log_densities.extend((chain / 32 * 32..normalizers.len()).take(32).map(score));
            *log -= normalize_logs(&mut proposal_log_densities);
        }
        Ok(log_ratios)
    };
    for (chain, (new, old)) in
        compute_log_ratios(&mut proposals)?.into_iter().zip(compute_log_ratios(free)?).enumerate()
    {
        if rng.random::<f64>() < (new - old).exp() {
            stack
                .alternate_layers(1)
                .for_each(|k| free[k].chain_mut(chain).copy_from_slice(proposals[k].chain(chain)));
        }
    }
    stack.alternate_layers(1).for_each(|k| free[k].update_bitmask());
    Ok(())
}

/// For each `(chains, weight)` in `sets`, adds `weight` times the chains' mean statistics to `df`.
pub(super) fn add_statistics<T: Real>(
    stack: &Stack<'_, T>,
    sets: &[(&[LayerBatch<T>], f64)],
    outer: &mut OuterProductWorkspace<T>,
    df: &mut [T],
) {
    for (k, layer_parameters) in stack.layer_list.iter().enumerate() {
        let weighted_sets =
            sets.iter().map(|&(layers, weight)| (layers, weight / layers[k].chains() as f64));
        weighted_sets.clone().for_each(|(layers, weight)| {
            layers[k].add_total(weight, &mut df[layer_parameters.layout.bias.clone()])
        });
        if k > 0 {
            let terms: Vec<OuterProductTerm<'_, T>> = weighted_sets
                .map(|(layers, weight)| ([&layers[k - 1], &layers[k]], weight))
                .collect();
            outer.add(&terms, &layer_parameters.layout, df);
        }
    }
}

impl<H: Layered, T: Real> Point<Natural, H, T> {
    /// The differential of the negative log-likelihood of an average row of `batch`, by CD-`sweeps`.
    pub fn contrastive_divergence(
        &self,
        batch: &(impl Observations + ?Sized),
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Cotangent<Natural, H, T>> {
        Contrast::contrastive(sweeps, rng).differential(self, batch)
    }
}

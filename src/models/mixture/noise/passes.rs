//! Passes over the data for a mixture with noise: the E step, and the posterior of each row.

use super::NoiseRegion;
use crate::Result;
use crate::data::{Batch, Dataset};
use crate::family::batch::{Block, Layout, MissingPatternCache};
use crate::fitting::{EStepRequest, EStepResult};
use crate::mixture::DynMixture;
use crate::numeric::Real;
use crate::numeric::special::log_probabilities;
use crate::simd::elementwise::{fill, multiply, weighted_sum};
use crate::simd::math::{min_exponent, select_by_precision};
use crate::simd::softmax::{exponentiate, rescale};

/// Splits the coordinates `p` into those of the mixture and the logit of the noise weight.
pub(super) fn split_logit(p: &[f64]) -> (&[f64], f64) {
    (&p[..p.len() - 1], p[p.len() - 1])
}

/// The mixture's coordinates within `p`.
pub(super) fn get_inner_mut(p: &mut [f64]) -> &mut [f64] {
    let end = p.len() - 1;
    &mut p[..end]
}

/// The posterior of each row of a block over two sources: the mixture, and the noise.
struct SourcePosterior<'a, T: Real> {
    region: &'a NoiseRegion,
    log_weights: [f64; 2],
    log_volume: f64,
    /// The log-volume for each pattern, if values may be missing.
    marginal_log_volumes: Option<MissingPatternCache<f64>>,
    /// One column, to which the caller adds the mixture's log-density.
    mixture_terms: Block<T>,
    /// Each row's unnormalized posterior. Multiplying by its entry in `scales` normalizes it.
    responsibilities: Block<T>,
    scales: Block<T>,
    log_densities: Block<T>,
}

impl<'a, T: Real> SourcePosterior<'a, T> {
    fn new(region: &'a NoiseRegion, logit: f64, has_missing: bool) -> Self {
        Self {
            region,
            log_weights: log_probabilities(logit),
            log_volume: region.log_volume(),
            marginal_log_volumes: has_missing.then(MissingPatternCache::default),
            mixture_terms: Block::default(),
            responsibilities: Block::default(),
            scales: Block::default(),
            log_densities: Block::default(),
        }
    }

    /// Computes the posterior and the log-densities, with responsibilities below `e^minimum` as zero.
    /// `score_mixture` adds the mixture's log-density to a column.
    fn infer(&mut self, batch: &Batch<T>, minimum: f64, score_mixture: impl FnOnce(&mut Block<T>)) {
        let row_count = batch.x.rows();
        for block in [&mut self.mixture_terms, &mut self.scales, &mut self.log_densities] {
            block.reshape(row_count, 1);
        }
        self.mixture_terms.fill(self.log_weights[0]);
        score_mixture(&mut self.mixture_terms);
        for (row, _) in &batch.outside {
            self.mixture_terms.column_mut(0)[*row] = T::of(f64::NEG_INFINITY);
        }
        self.responsibilities.reshape(row_count, 2);
        self.responsibilities.column_mut(0).copy_from_slice(self.mixture_terms.column(0));
        let noise_terms = self.responsibilities.column_mut(1);
        fill(noise_terms, T::of(self.log_weights[1] - self.log_volume));
        if let Some(cache) = &mut self.marginal_log_volumes {
            let (mut x, mut outside) =
                (vec![0.0; batch.x.width()], batch.outside.iter().peekable());
            for (row, term) in noise_terms[..row_count].iter_mut().enumerate() {
                batch.x.read_row(row, 0, &mut x);
                let x = outside.next_if(|entry| entry.0 == row).map_or(&x, |entry| &entry.1);
                if x.iter().any(|x| x.is_nan()) {
                    let log_volume = cache
                        .of(x, |missing| (self.region.compute_marginal_log_volume(missing), 1));
                    *term = T::of(self.log_weights[1] - *log_volume);
                }
            }
        }
        self.log_densities.fill(0.0);
        exponentiate(
            &mut self.responsibilities,
            minimum,
            self.log_densities.column_mut(0),
            self.scales.column_mut(0),
        );
    }
}

/// The posterior of one block of rows.
pub(super) struct BlockPosterior<'a> {
    pub batch: &'a Batch<f64>,
    /// A column for each component, and then one for the noise.
    pub probabilities: &'a Block<f64>,
    pub log_densities: &'a [f64],
}

impl BlockPosterior<'_> {
    /// The probabilities of one row.
    pub fn get_row(&self, row: usize) -> impl Iterator<Item = f64> + Clone {
        let (values, stride) = self.probabilities.values();
        values[row..].iter().step_by(stride).take(self.probabilities.width()).copied()
    }
}

/// Takes a block's posterior, the sums of the pass, and the block's rows of each output column.
type PosteriorVisitor<'a, Out> =
    &'a (dyn Fn(BlockPosterior<'_>, &mut [f64], &mut [&mut [Out]]) + Sync);

/// A mixture with noise, whose family is known only at run time.
#[derive(Clone, Copy)]
pub(super) struct NoisePasses<'a, T: Real> {
    pub mixture: &'a DynMixture<T>,
    pub region: &'a NoiseRegion,
}

impl<T: Real> NoisePasses<'_, T> {
    /// The E step. Its sums are the mixture's, and then the total responsibilities of the mixture and of the noise.
    /// They are left at zero unless it `needs_sums`.
    pub fn run_e_step(
        &self,
        data: &Dataset<'_, T>,
        request: EStepRequest<'_>,
        needs_sums: bool,
    ) -> Result<EStepResult> {
        // Smaller responsibilities would cause subnormal products in the mixture's sums, which are slow.
        let minimum = select_by_precision::<T, _>(-300.0, -35.0);
        let ((p, logit), sum_count) = (split_logit(request.p), self.mixture.sum_count());
        let mut sums = data.sweep::<T>(self.mixture.dim(), sum_count + 3, Vec::new(), &|| {
            let layout = Layout::for_components(self.mixture, 1, p, split_logit(request.centre).0);
            let mut kernel =
                self.mixture.create_kernel(&layout.with_missing_values(data.has_missing()));
            let mut sources = SourcePosterior::new(self.region, logit, data.has_missing());
            Ok(Box::new(move |batch, sums, _| {
                kernel.load(&batch.x);
                sources.infer(batch, minimum, |out| {
                    kernel.score(&batch.x, out);
                    kernel.add_deferred(&batch.x, out.column_mut(0));
                });
                let ((sums, totals), weights) =
                    (sums.split_at_mut(sum_count), batch.weights.column(0));
                totals[2] += weighted_sum(sources.log_densities.column(0), weights);
                if needs_sums {
                    multiply(weights, sources.scales.column_mut(0));
                    rescale(
                        &mut sources.responsibilities,
                        sources.scales.column(0),
                        &mut totals[..2],
                    );
                    sources
                        .mixture_terms
                        .column_mut(0)
                        .copy_from_slice(sources.responsibilities.column(0));
                    kernel.accumulate(&batch.x, &sources.mixture_terms, sums);
                }
                Ok(())
            }))
        })?;
        let mean_log_likelihood = sums[sum_count + 2] / data.rows() as f64;
        sums.truncate(sum_count + 2);
        Ok(EStepResult { mean_log_likelihood, sums })
    }
}

impl NoisePasses<'_, f64> {
    /// Calls `visit` with the posterior at `p` of each block, in parallel, and returns its `sum_count` sums.
    pub fn visit_posteriors<Out: Send>(
        &self,
        p: &[f64],
        data: &Dataset<'_>,
        sum_count: usize,
        outputs: Vec<&mut [Out]>,
        visit: PosteriorVisitor<'_, Out>,
    ) -> Result<Vec<f64>> {
        let ((p, logit), component_count) = (split_logit(p), self.mixture.component_count());
        data.sweep(self.mixture.dim(), sum_count, outputs, &|| {
            let mut components = self.mixture.create_posterior(p, data);
            let mut sources = SourcePosterior::new(self.region, logit, data.has_missing());
            let mut probabilities = Block::default();
            Ok(Box::new(move |batch, sums, out| {
                sources.infer(batch, min_exponent::<f64>(), |out| {
                    components.infer(&batch.x, min_exponent::<f64>(), out.column_mut(0));
                    components.components.add_deferred(&batch.x, out.column_mut(0));
                });
                rescale(&mut sources.responsibilities, sources.scales.column(0), &mut [0.0; 2]);
                multiply(sources.responsibilities.column(0), components.scales.column_mut(0));
                probabilities.reshape(batch.x.rows(), component_count + 1);
                for k in 0..component_count {
                    probabilities
                        .column_mut(k)
                        .copy_from_slice(components.responsibilities.column(k));
                    multiply(components.scales.column(0), probabilities.column_mut(k));
                }
                probabilities
                    .column_mut(component_count)
                    .copy_from_slice(sources.responsibilities.column(1));
                let log_densities = sources.log_densities.column(0);
                visit(
                    BlockPosterior { batch, probabilities: &probabilities, log_densities },
                    sums,
                    out,
                );
                Ok(())
            }))
        })
    }
}

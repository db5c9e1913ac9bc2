//! The log-likelihood of every cell of a grid, as a matrix product.

use nalgebra::DMatrix;

use super::Neuron;
use super::neuron::reject_exposure;
use crate::Result;
use crate::data::{Batch, Support, reject_row_weights};
use crate::numeric::require_size;
use crate::population::kernels::scaled_roots;
use crate::population::responses::validate_counts;
use crate::population::{Grid, Responses};
use crate::simd::Block;
use crate::simd::elementwise::{add_times, fill};
use crate::simd::linear::add_combinations;
use crate::simd::math::min_exponent;
use crate::simd::softmax::exponentiate;

/// A model of a population's responses, which a [`Decoder`](crate::population::Decoder) can invert.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a population code",
    note = "a fit keeps its code in the field `model`"
)]
pub trait Code {
    /// The number of columns in a response.
    fn neuron_count(&self) -> usize;

    /// The linear map from a response to the log-likelihood of each cell of `grid`.
    #[doc(hidden)]
    fn readout(&self, grid: &Grid) -> Result<Readout>;
}

/// For counts `n` over a time `t`, each output is `on_counts n + on_roots √(t n) + t per_time + constants`.
/// A cell's score is its output, or in a mixture, the log of the sum of its outputs' exponentials.
#[derive(Clone, Debug, PartialEq)]
pub struct Readout {
    pub(in crate::models::population) neurons: usize,
    pub(in crate::models::population) cells: usize,
    pub(in crate::models::population) on_counts: Option<DMatrix<f64>>,
    pub(in crate::models::population) on_roots: Option<DMatrix<f64>>,
    pub(in crate::models::population) per_time: Vec<f64>,
    pub(super) constants: Vec<f64>,
    pub(super) support: Support,
    pub(super) takes_exposure: bool,
    pub(in crate::models::population) needs_exposure: bool,
}

/// A thread's working memory.
#[derive(Default)]
struct ReadoutWorkspace {
    outputs: Block<f64>,
    durations: Block<f64>,
    roots: Block<f64>,
    mixed: Block<f64>,
    components: Block<f64>,
    columns: Vec<usize>,
}

impl Readout {
    /// The readout that is zero everywhere.
    pub(in crate::models::population) fn new<N: Neuron>(
        neurons: usize,
        cells: usize,
        neuron: N,
    ) -> Result<Self> {
        require_size("the number of neurons times that of cells", neurons.saturating_mul(cells))?;
        Ok(Self {
            neurons,
            cells,
            on_counts: None,
            on_roots: None,
            per_time: vec![0.0; cells],
            constants: vec![0.0; cells],
            support: neuron.support(0),
            takes_exposure: N::IS_POISSON,
            needs_exposure: false,
        })
    }

    /// The readout of Poisson neurons with positive `rates`: a row for each neuron, and a column for each cell.
    pub(in crate::models::population) fn from_rates(rates: &DMatrix<f64>) -> Result<Self> {
        let mut readout = Self::new(rates.nrows(), rates.ncols(), crate::distributions::Poisson)?;
        readout.per_time = rates.column_iter().map(|rates| -rates.sum()).collect();
        let log_rates = rates.transpose().map(f64::ln);
        crate::error::in_range("a rate", log_rates.sum() + rates.sum())?;
        Ok(Self { on_counts: Some(log_rates), ..readout })
    }

    /// The readout of a mixture, from each component's weight and readout. Output `k * cells + c` is
    /// component `k` at cell `c`.
    pub(super) fn mixture(components: &[(f64, Self)]) -> Result<Self> {
        let (first, output_count) = (&components[0].1, components[0].1.cells * components.len());
        require_size("the size of a readout", output_count.saturating_mul(first.neurons))?;
        let locate_output =
            |output: usize| (&components[output / first.cells], output % first.cells);
        let weight = |output: usize, neuron: usize| {
            let ((_, readout), cell) = locate_output(output);
            readout.on_counts.as_ref().map_or(0.0, |weights| weights[(cell, neuron)])
        };
        Ok(Self {
            on_counts: Some(DMatrix::from_fn(output_count, first.neurons, weight)),
            per_time: components.iter().flat_map(|(_, readout)| readout.per_time.clone()).collect(),
            constants: (0..output_count).map(|output| locate_output(output).0.0.ln()).collect(),
            ..first.clone()
        })
    }

    /// The weighted sum of `readouts`. None may be a mixture, and at most one may have each of `on_counts`
    /// and `on_roots`.
    pub(in crate::models::population) fn pooled(readouts: &[(f64, Self)]) -> Self {
        let scaled = |get_field: fn(&Self) -> &Option<DMatrix<f64>>| {
            readouts
                .iter()
                .find_map(|(weight, readout)| Some(get_field(readout).as_ref()? * *weight))
        };
        let sum_per_time = |cell: usize| {
            readouts.iter().map(|(weight, readout)| weight * readout.per_time[cell]).sum()
        };
        Self {
            on_counts: scaled(|readout| &readout.on_counts),
            on_roots: scaled(|readout| &readout.on_roots),
            per_time: (0..readouts[0].1.cells).map(sum_per_time).collect(),
            ..readouts[0].1.clone()
        }
    }

    /// The scores, with a row for each row of `counts` and a column for each cell. A missing row scores zero.
    pub(in crate::models::population) fn compute_scores(
        &self,
        counts: &(impl Responses + ?Sized),
    ) -> Result<DMatrix<f64>> {
        self.map_scores(counts, |scores, _, out| {
            let rows = scores.rows();
            (0..self.cells).for_each(|c| out[c][..rows].copy_from_slice(&scores.column(c)[..rows]));
        })
    }

    /// Scores `counts` block by block, and returns a matrix with a column for each cell.
    /// `finish(scores, scratch, out)` writes each block's rows to the columns `out`.
    pub(in crate::models::population) fn map_scores(
        &self,
        counts: &(impl Responses + ?Sized),
        finish: impl Fn(&mut Block<f64>, &mut Block<f64>, &mut [&mut [f64]]) + Sync,
    ) -> Result<DMatrix<f64>> {
        reject_row_weights(counts.count_table(), "rows to decode cannot be weighted")?;
        reject_exposure(counts, self.takes_exposure)?;
        let has_required_exposure = !self.needs_exposure || counts.exposure().is_some();
        crate::Error::require(
            has_required_exposure,
            "`exposed`",
            "missing",
            "called on these counts, as it was on the training counts",
        )?;
        let (data, durations) =
            (validate_counts(counts, Some(self.neurons), self.support)?, counts.exposure());
        require_size(
            "the number of rows times that of cells",
            data.rows().saturating_mul(self.cells),
        )?;
        let (mut table, finish) = (vec![0.0; data.rows() * self.cells], &finish);
        let cost_per_row = self.per_time.len() * (self.neurons + 16);
        data.sweep(cost_per_row, 0, table.chunks_exact_mut(data.rows()).collect(), &|| {
            let (mut scratch, mut scratch_block) = (ReadoutWorkspace::default(), Block::default());
            Ok(Box::new(move |batch, _, out| {
                finish(self.score_batch(batch, durations, &mut scratch)?, &mut scratch_block, out);
                Ok(())
            }))
        })?;
        Ok(DMatrix::from_vec(data.rows(), self.cells, table))
    }

    /// Scores one `batch` into a block of `scratch`, with a column for each cell. `durations` covers all rows.
    fn score_batch<'a>(
        &self,
        batch: &Batch<f64>,
        durations: Option<&[f64]>,
        scratch: &'a mut ReadoutWorkspace,
    ) -> Result<&'a mut Block<f64>> {
        let (ReadoutWorkspace { outputs, durations: times, roots, mixed, components, columns }, x) =
            (scratch, &batch.x);
        let rows = x.rows();
        columns.extend(columns.len()..self.neurons);
        times.reshape(rows, 2);
        times.fill(1.0);
        if let Some(durations) = durations {
            times.column_mut(0)[..rows].copy_from_slice(&durations[batch.first..][..rows]);
        }
        outputs.reshape(rows, self.per_time.len());
        for (c, (&constant, &per_time)) in self.constants.iter().zip(&self.per_time).enumerate() {
            fill(outputs.column_mut(c), constant);
            add_times(per_time, times.column(0), outputs.column_mut(c));
        }
        if let Some(weights) = &self.on_counts {
            add_combinations(x, columns, weights.as_slice(), outputs);
        }
        if let Some(weights) = &self.on_roots {
            roots.reshape(rows, self.neurons);
            (0..self.neurons)
                .for_each(|j| scaled_roots(x.column(j), times.column(0), roots.column_mut(j)));
            add_combinations(roots, columns, weights.as_slice(), outputs);
        }
        for row in (0..x.padded_rows()).filter(|&row| x.column(0)[row].is_nan()) {
            (0..outputs.width()).for_each(|c| outputs.column_mut(c)[row] = self.constants[c]);
        }
        for c in 0..outputs.width() {
            let scores = &outputs.column(c)[..rows];
            if !crate::simd::elementwise::is_within_magnitude(scores, 1e300) {
                let row = scores.iter().position(|score| score.is_nan() || score.abs() >= 1e300);
                return Err(
                    crate::Error::overflow("a likelihood").at_row(batch.first + row.unwrap_or(0))
                );
            }
        }
        if outputs.width() == self.cells {
            return Ok(outputs);
        }
        mixed.reshape(rows, self.cells);
        mixed.fill(0.0);
        components.reshape(rows, outputs.width() / self.cells);
        for cell in 0..self.cells {
            for k in 0..components.width() {
                components.column_mut(k).copy_from_slice(outputs.column(k * self.cells + cell));
            }
            exponentiate(
                components,
                min_exponent::<f64>(),
                mixed.column_mut(cell),
                times.column_mut(1),
            );
        }
        Ok(mixed)
    }
}

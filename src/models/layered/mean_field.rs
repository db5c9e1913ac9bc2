//! The mean-field posterior of the hidden layers.

use nalgebra::DMatrix;

use super::batch::LayerBatch;
use super::layer::{Layered, read_visible};
use super::normalizer::BATCH_SIZE;
use super::stack::Stack;
use crate::Result;
use crate::data::{Observations, reject_row_weights};
use crate::error::{in_range, require_count};
use crate::family::{Natural, sample_size};
use crate::geometry::Point;
use crate::gibbs::Rows;
use crate::numeric::{Real, parallel};

/// The sweeps of the hidden layers that give features and bounds.
pub(super) const MEAN_FIELD_SWEEP_COUNT: usize = 50;

/// Independent hidden layers that approximate the posterior of each row, from `mean_field`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerMeans {
    /// For each hidden layer from the lowest up, its expected statistic, with a row for each row of the data.
    pub means: Vec<DMatrix<f64>>,
    /// A lower bound on the log-likelihood of the data plus the log-partition function for each row. It is
    /// exact with one hidden layer.
    pub lower_bound: f64,
}

/// The hidden layers' means for the rows `first_row..`, up to a batch of them, and the sum of their bounds.
fn approximate_batch(
    stack: &Stack<'_, f64>,
    rows: &Rows<f64>,
    first_row: usize,
) -> Result<(Vec<LayerBatch<f64>>, f64)> {
    let indices = first_row..rows.len().min(first_row + BATCH_SIZE);
    let (mut layers, mut parameters) = (stack.create_batches(), LayerBatch::empty());
    let mut bounds = vec![0.0; indices.len()];
    layers[0].load(rows.width, indices.map(|index| rows.row(index)));
    stack.run_mean_field(MEAN_FIELD_SWEEP_COUNT, &mut layers)?;
    // The even hidden layers add their entropies. Given their means, the odd ones are summed out.
    for k in stack.alternate_layers(2) {
        parameters.assign(stack.compute_input(k, &mut layers));
        layers[k].expect(stack.layer(k))?;
        parameters.add_log_densities(stack.layer(k), &layers[k], -1.0, &mut bounds)?;
    }
    stack.add_log_weights(1, &mut layers, 1.0, &mut bounds)?;
    stack.expect(1, &mut layers)?;
    Ok((layers.split_off(1), bounds.iter().sum()))
}

impl<H: Layered, T: Real> Point<Natural, H, T> {
    /// The mean-field posterior of each row of `data`: each hidden layer in turn takes its distribution given
    /// the expectations of its neighbours. Where there are several optima, it finds one of them.
    pub fn mean_field(&self, data: &(impl Observations + ?Sized)) -> Result<LayerMeans> {
        reject_row_weights(data, "posteriors take no weights")?;
        let stack = Stack::new(self.manifold(), self.coords())?;
        let rows = read_visible::<f64>(stack.layer(0), data)?;
        require_count("rows that are not missing", data.table_shape()?.0, rows.len())?;
        let widths = Vec::from_iter(stack.layer_list[1..].iter().map(|layer| layer.bias.len()));
        sample_size(rows.len(), widths.iter().sum())?;
        let batches: Vec<_> = stack.widened(|stack| {
            let first_rows = (0..rows.len()).step_by(BATCH_SIZE);
            let batches = parallel::map(first_rows, |first| approximate_batch(stack, &rows, first));
            batches.into_iter().collect::<Result<_>>()
        })?;
        let collect_means = |(k, &width): (usize, &usize)| {
            let get_row = |i: usize| batches[i / BATCH_SIZE].0[k].chain(i % BATCH_SIZE);
            DMatrix::from_row_iterator(
                rows.len(),
                width,
                (0..rows.len()).flat_map(get_row).copied(),
            )
        };
        let lower_bound = rows.base + batches.iter().map(|batch| batch.1).sum::<f64>();
        Ok(LayerMeans {
            means: widths.iter().enumerate().map(collect_means).collect(),
            lower_bound: in_range("the lower bound", lower_bound)?,
        })
    }
}

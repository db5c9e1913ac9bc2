//! Features of data: the expected statistics of the top hidden layer.

use nalgebra::DMatrix;

use super::layer::Layered;
use super::mean_field::MEAN_FIELD_SWEEP_COUNT;
use super::normalizer::BATCH_SIZE;
use super::stack::Stack;
use super::trainer::read_rows;
use crate::Result;
use crate::data::{Observations, reject_row_weights};
use crate::error::require_count;
use crate::family::{Natural, sample_size};
use crate::geometry::Point;
use crate::gibbs::Rows;
use crate::numeric::{Real, parallel};

/// The expected statistic of the top layer for each row.
pub(super) fn compute_top_means<T: Real>(stack: &Stack<'_, T>, rows: &Rows<T>) -> Result<Rows<T>> {
    let (top, width) = (stack.depth() - 1, stack.layer_list[stack.depth() - 1].bias.len());
    let mut values = vec![T::of(0.0); sample_size(rows.len(), width)?];
    let results =
        parallel::map(values.chunks_mut(BATCH_SIZE * width).enumerate(), |(batch_index, out)| {
            let mut layers = stack.create_batches();
            layers[0].load(
                rows.width,
                (0..out.len() / width).map(|i| rows.row(batch_index * BATCH_SIZE + i)),
            );
            stack.run_mean_field(MEAN_FIELD_SWEEP_COUNT, &mut layers)?;
            out.chunks_mut(width)
                .enumerate()
                .for_each(|(chain, out)| out.copy_from_slice(layers[top].chain(chain)));
            Ok::<_, crate::Error>(())
        });
    results.into_iter().collect::<Result<()>>()?;
    Ok(Rows { weights: rows.weights.clone(), ..Rows::of(values, width) })
}

/// Reads the visible statistics of `data`, applies `transform`, and returns one matrix row per data row.
pub(super) fn compute_feature_matrix<T: Real>(
    stack: &Stack<'_, T>,
    data: &(impl Observations + ?Sized),
    transform: impl FnOnce(Rows<T>) -> Result<Rows<T>>,
) -> Result<DMatrix<T>> {
    reject_row_weights(data, "features take no weights")?;
    let rows = read_rows(stack.layer(0), data, stack.layer(0).is_bits())?;
    require_count("rows that are not missing", data.table_shape()?.0, rows.len())?;
    let rows = transform(rows)?;
    Ok(DMatrix::from_fn(rows.len(), rows.width, |i, j| rows.row(i)[j]))
}

impl<H: Layered, T: Real> Point<Natural, H, T> {
    /// The expected statistic of the top layer given each row of `data`: for Bernoulli units, the
    /// probability that each is on. It is exact with one hidden layer, and by mean field with more.
    /// Bernoulli columns may hold intensities from 0 to 1.
    #[doc(alias = "transform")]
    pub fn features(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<T>> {
        let stack = Stack::new(self.manifold(), self.coords())?;
        compute_feature_matrix(&stack, data, |rows| compute_top_means(&stack, &rows))
    }
}

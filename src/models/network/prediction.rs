//! A network's predictions for new inputs.

use nalgebra::{DMatrix, Dim};

use super::backpropagation::BATCH_SIZE;
use super::examples::read_inputs;
use super::{Backpropagation, Layers, Output, Weights};
use crate::Result;
use crate::data::{Observations, Row};
use crate::distributions::Categorical;
use crate::family::{ExponentialFamily, Moments, Standard, observed_width};
use crate::geometry::Point;
use crate::numeric::special::arg_max;
use crate::numeric::{Real, parallel};

type Prediction<Out, T> = Point<<Out as Output>::Chart, <Out as Output>::Family, T>;

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// The distribution of the target given one input. In a loop, [`Backpropagation::at`] is faster.
    pub fn at(&self, x: impl Row) -> Result<Point<Out::Chart, Out::Family, T>> {
        Backpropagation::new(self).at(self, x)
    }

    /// That distribution for each row of `x`.
    #[doc(alias = "predict_proba")]
    pub fn predict(&self, x: &(impl Observations + ?Sized)) -> Result<Vec<Prediction<Out, T>>> {
        self.map_rows(x, |pass, _, out| pass.prediction().map(|prediction| out.push(prediction)))
    }

    /// The mean of the target, with a row for each row of `x`.
    pub fn means(&self, x: &(impl Observations + ?Sized)) -> Result<DMatrix<T>>
    where
        Out: Output<Chart = Standard, Family: Moments>,
    {
        let values = self.map_rows(x, |pass, _, out| {
            let (prediction, start) = (pass.prediction()?, out.len());
            out.resize(start + observed_width(prediction.manifold()), T::of(0.0));
            prediction.read(|p| {
                T::written(&mut out[start..], |out| prediction.manifold().write_mean(p, out))
            });
            Ok(())
        });
        build_matrix(x, values?)
    }

    /// The activations of the last hidden layer, with a row for each row of `x`.
    pub fn activations(&self, x: &(impl Observations + ?Sized)) -> Result<DMatrix<T>> {
        let values = self.map_rows(x, |pass, row, out| {
            let batch_activations = pass.passes.last_hidden(row + 1).unwrap_or_default();
            out.extend_from_slice(&batch_activations[batch_activations.len() / (row + 1) * row..]);
            pass.prediction().map(drop)
        });
        build_matrix(x, values?)
    }

    /// Runs the network on the rows of `x` in parallel batches, and concatenates what `visit` appends for each
    /// row. `visit` receives the workspace with that row loaded, and the row's index within its batch.
    fn map_rows<X: Send>(
        &self,
        x: &(impl Observations + ?Sized),
        visit: impl Fn(&Backpropagation<In, Out, H, T>, usize, &mut Vec<X>) -> Result<()> + Sync,
    ) -> Result<Vec<X>> {
        let (inputs, dim) =
            (read_inputs::<T>(&self.manifold().input, x)?, self.manifold().input.dim());
        crate::numeric::require_size(
            "the number of rows times that of outputs",
            inputs.len() / dim * self.manifold().output.sizes().driven,
        )?;
        let run_batch = |pass: &mut Backpropagation<In, Out, H, T>, (index, x): (usize, &[T])| {
            let mut out = Vec::new();
            pass.passes.forward(&self.manifold().hidden, self.coords(), x, 0);
            for row in 0..x.len() / dim {
                pass.load_output_row(self.coords(), row);
                visit(pass, row, &mut out)
                    .map_err(|error| error.at_row(index * BATCH_SIZE + row))?;
            }
            Ok(out)
        };
        let batches = inputs.chunks(BATCH_SIZE * dim).enumerate();
        let batches: Vec<Result<_>> =
            parallel::map_with(batches, || Backpropagation::new(self), run_batch);
        Ok(batches.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// Arranges the row-major `values` as a matrix with as many rows as `x`.
fn build_matrix<T: Real>(x: &(impl Observations + ?Sized), values: Vec<T>) -> Result<DMatrix<T>> {
    x.table_shape().map(|(rows, _)| DMatrix::from_row_slice(rows, values.len() / rows, &values))
}

impl<In: ExponentialFamily, K: Dim, H: Layers, T: Real> Weights<In, Categorical<K>, H, T> {
    /// The likeliest category for each row of `x`.
    pub fn classify(&self, x: &(impl Observations + ?Sized)) -> Result<Vec<usize>> {
        self.map_rows(x, |pass, _, out| {
            pass.prediction().map(|prediction| {
                out.push(arg_max(prediction.coords().iter().map(|log| log.f64())))
            })
        })
    }
}

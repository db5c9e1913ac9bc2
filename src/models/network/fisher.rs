//! Natural gradient descent for networks, whose metric depends on the inputs.

use super::backpropagation::BATCH_SIZE;
use super::examples::read_inputs;
use super::output::OutputSizes;
use super::{Backpropagation, Layers, Network, Output, Weights};
use crate::Result;
use crate::data::Observations;
use crate::family::{ExponentialFamily, Mean, Natural};
use crate::geometry::{Cotangent, Map, Tangent, require_same};
use crate::numeric::{Real, zeros};
use crate::optimize::{NaturalGradient, Optimizer};

type Chart = Map<Mean, Natural>;

/// [`NaturalGradient`] under a network's Fisher metric, averaged over some inputs.
///
/// The metric is never formed: each product with it takes one forward-mode pass and one backward pass.
#[derive(Clone, Debug)]
pub struct FisherDescent<'a, D: ?Sized> {
    descent: NaturalGradient,
    inputs: &'a D,
}

impl NaturalGradient {
    /// The optimizer of a [`Network`], with the metric at these `inputs`. That is always nearly
    /// singular, so the [`damping`](Self::damping) is 0.001 unless it has been set.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let (x, y) = ([0.0, 1.0, 2.0, 3.0], [1, 4, 9, 2]);
    /// let start = Network::of(Features(1), &[4], Poisson).random(&mut seeded(0))?;
    /// let found = minimize(start, NaturalGradient::new(1.0).over(&x), |w| w.backpropagate(&x, &y))?;
    /// assert_relative_eq!(found.point.at(2.0)?.rate(), 9.0, epsilon = 1e-3);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn over<D: Observations + ?Sized>(self, inputs: &D) -> FisherDescent<'_, D> {
        FisherDescent { descent: self.with_default_damping(1e-3), inputs }
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// The Fisher metric, averaged over the rows of `x`, times `tangent`. For a mixture it is the metric
    /// of the target and its component together.
    pub fn flat_over(
        &self,
        x: &(impl Observations + ?Sized),
        tangent: &Tangent<Chart, Network<In, Out, H>, T>,
    ) -> Result<Cotangent<Chart, Network<In, Out, H>, T>> {
        require_same(self.manifold(), tangent.manifold())?;
        let mut product = self.create_metric_product(read_inputs(&self.manifold().input, x)?);
        Cotangent::computed(self.manifold(), |out| {
            T::widened(tangent.coords(), |v| product(v, out))
        })
    }

    /// Returns a closure `(v, out)` that writes the Fisher metric times `v` to `out`. The metric is averaged
    /// over `inputs`, the row-major statistics of the input rows.
    fn create_metric_product(
        &self,
        inputs: Vec<T>,
    ) -> impl FnMut(&[f64], &mut [f64]) -> Result<()> {
        let (Network { input, hidden, output }, mut pass) =
            (self.manifold(), Backpropagation::new(self));
        let (OutputSizes { driven, shared }, weight_count, weights) =
            (output.sizes(), pass.passes.size(), self.coords());
        let (row_weight, mut batch_product) =
            (input.dim() as f64 / inputs.len() as f64, vec![T::of(0.0); weight_count]);
        let ([mut output_tangent, mut output_cotangent], mut has_cached_activations) =
            ([(); 2].map(|()| zeros::<f64>(driven + shared)), false);
        move |v, out| {
            let rounded_v: Vec<T> = v.iter().map(|&v| T::of(v)).collect();
            output_tangent[driven..].copy_from_slice(&v[weight_count..]);
            out.fill(0.0);
            for x in inputs.chunks(BATCH_SIZE * input.dim()) {
                // If there is only one batch, its activations are reused by later products.
                if !std::mem::replace(&mut has_cached_activations, x.len() == inputs.len()) {
                    pass.passes.forward(hidden, weights, x, 0);
                }
                pass.passes.push_forward(hidden, weights, &rounded_v, x);
                for row in 0..x.len() / input.dim() {
                    output_tangent
                        .iter_mut()
                        .zip(&*pass.passes.ends(row..row + 1).1)
                        .for_each(|(out, x)| *out = x.f64());
                    output.information_mul(
                        pass.load_output_row(weights, row),
                        &output_tangent,
                        &mut output_cotangent,
                    )?;
                    pass.passes
                        .ends(row..row + 1)
                        .1
                        .iter_mut()
                        .zip(&output_cotangent)
                        .for_each(|(out, &x)| *out = T::of(x));
                    crate::numeric::linalg::add_scaled(
                        &mut out[weight_count..],
                        row_weight,
                        &output_cotangent[driven..],
                    );
                }
                pass.passes.backward(hidden, weights, 0..x.len() / input.dim(), None);
                pass.passes.gradient(x, &mut batch_product);
                out.iter_mut()
                    .zip(&batch_product)
                    .for_each(|(sum, batch_product)| *sum += row_weight * batch_product.f64());
            }
            Ok(())
        }
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real, D: Observations + ?Sized>
    Optimizer<Chart, Network<In, Out, H>, T> for FisherDescent<'_, D>
{
    const IS_DESCENT_METHOD: bool = true;

    fn direction(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        df: &Cotangent<Chart, Network<In, Out, H>, T>,
    ) -> Result<Tangent<Chart, Network<In, Out, H>, T>> {
        require_same(weights.manifold(), df.manifold())?;
        self.descent.solve(
            df,
            weights.create_metric_product(read_inputs(&weights.manifold().input, self.inputs)?),
        )
    }
}

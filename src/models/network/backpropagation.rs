//! The loss of a network and its differential.

use super::output::OutputSizes;
use super::passes::NetworkWorkspace;
use super::{Examples, Layers, Network, Output, Weights};
use crate::data::{Observations, Row, Support, find_violation};
use crate::error::require_count;
use crate::family::{ExponentialFamily, Mean, Natural};
use crate::geometry::{Cotangent, Evaluation, Map, Point, require_same};
use crate::numeric::{Real, zeros};
use crate::simd::elementwise::all_finite;
use crate::simd::products::blend;
use crate::{Error, Result};

type Loss<In, Out, H, T> = Evaluation<Map<Mean, Natural>, Network<In, Out, H>, T>;

/// The maximum number of rows in one forward or backward pass.
pub(super) const BATCH_SIZE: usize = 512;

/// The working memory of a network, for a custom training loop. After the first call, a step on one row
/// allocates nothing.
///
/// ```
/// use goal::prelude::*;
///
/// let network = Network::of(Features(1), &[8], Normal);
/// let examples = network.examples(&[0.0, 1.0, 2.0, 3.0], &[0.1, 0.9, 4.2, 8.8])?;
/// let mut weights = network.random(&mut seeded(0))?;
/// let (mut pass, mut adam) = (Backpropagation::new(&weights), Adam::new(0.01));
///
/// let before = pass.run(&weights, &examples)?;
/// for _ in 0..200 {
///     pass.run(&weights, &examples)?;
///     adam.step(&mut weights, pass.differential())?;
/// }
/// assert!(pass.run(&weights, &examples)? < before);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Backpropagation<In, Out, H, T: Real = f64> {
    pub(super) passes: NetworkWorkspace<T>,
    differential: Cotangent<Map<Mean, Natural>, Network<In, Out, H>, T>,
    supports: Vec<Support>,
    /// The upper limit on each row's loss. It does not affect the differential.
    pub(super) max_row_loss: f64,
    /// The output's free coordinates for one row, and the differential in them.
    free: Vec<f64>,
    derivative: Vec<f64>,
    /// One input, its statistic in both precisions, and one target.
    x: Vec<f64>,
    statistic: (Vec<f64>, Vec<T>),
    y: Vec<f64>,
    /// The differential of each batch after the first.
    batch_gradient: Vec<T>,
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Backpropagation<In, Out, H, T> {
    /// The memory for weights of this network and precision.
    pub fn new(weights: &Weights<In, Out, H, T>) -> Self {
        let Network { input, hidden, output } = weights.manifold();
        let (OutputSizes { driven, shared }, supports) = (output.sizes(), output.supports());
        Self {
            passes: NetworkWorkspace::new(input.dim(), hidden, driven),
            differential: Cotangent::new_unchecked(
                weights.manifold().clone(),
                zeros(weights.coords().len()),
            ),
            free: vec![0.0; driven + shared],
            derivative: vec![0.0; driven + shared],
            x: vec![0.0; input.width()],
            statistic: (vec![0.0; input.dim()], vec![T::of(0.0); input.dim()]),
            y: vec![0.0; supports.len()],
            supports,
            batch_gradient: Vec::new(),
            max_row_loss: f64::INFINITY,
        }
    }

    /// The average of `-log p(y | x)` over the examples. It also sets the [`differential`](Self::differential).
    pub fn run(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        examples: &Examples<In, Out, T>,
    ) -> Result<f64> {
        self.over(weights, examples, true)
    }

    /// The same for one input and its target.
    pub fn run_one(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        x: impl Row,
        y: impl Row,
    ) -> Result<f64> {
        self.read_input(weights, x)?;
        read_into(y, |j| self.supports[j], &mut self.y)
            .map_err(|error| error.within("the target"))?;
        let (x, y) = (std::mem::take(&mut self.statistic.1), std::mem::take(&mut self.y));
        let loss = self.run_batch(weights, (&x, &y, &[1.0]), 1.0, Some(false));
        (self.statistic.1, self.y) = (x, y);
        loss
    }

    /// The differential of the last loss, in the weights.
    pub fn differential(&self) -> &Cotangent<Map<Mean, Natural>, Network<In, Out, H>, T> {
        &self.differential
    }

    pub(super) fn differential_mut(&mut self) -> &mut [T] {
        self.differential.coords_mut()
    }

    /// The predicted distribution for the last row that was run.
    pub fn prediction(&self) -> Result<Point<Out::Chart, Out::Family, T>> {
        let distribution = all_finite(&self.free)
            .then(|| self.differential.manifold().output.distribution(&self.free));
        distribution
            .and_then(Result::ok)
            .ok_or_else(|| Error::overflow("a parameter of the network's output"))
    }

    /// The distribution of the target given one input.
    pub fn at(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        x: impl Row,
    ) -> Result<Point<Out::Chart, Out::Family, T>> {
        self.read_input(weights, x)?;
        self.passes.forward(&weights.manifold().hidden, weights.coords(), &self.statistic.1, 0);
        self.load_output_row(weights.coords(), 0);
        self.prediction()
    }

    /// Copies the output layer's free coordinates for `row` of the last forward pass, followed by the shared
    /// coordinates in `weights`, into `self.free`, and returns them.
    pub(super) fn load_output_row(&mut self, weights: &[T], row: usize) -> &[f64] {
        let coordinates = self.passes.output(row).iter().chain(&weights[self.passes.size()..]);
        self.free.iter_mut().zip(coordinates).for_each(|(free, x)| *free = x.f64());
        &self.free
    }

    /// Validates the input `x`, and stores its sufficient statistic in `self.statistic`.
    fn read_input(&mut self, weights: &Weights<In, Out, H, T>, x: impl Row) -> Result<()> {
        require_same(self.differential.manifold(), weights.manifold())?;
        let (family, (statistic_f64, rounded_statistic)) =
            (&weights.manifold().input, &mut self.statistic);
        read_into(x, |j| family.support(j), &mut self.x)
            .map_err(|error| error.within("the input"))?;
        family.statistic(&self.x, statistic_f64);
        rounded_statistic.iter_mut().zip(statistic_f64).for_each(
            |(rounded_statistic, statistic_f64)| *rounded_statistic = T::of(*statistic_f64),
        );
        all_finite(rounded_statistic)
            .then_some(())
            .ok_or_else(|| Error::overflow("the input's statistic"))
    }

    /// The weighted mean loss over `examples`. If `differentiates`, it also sets the differential.
    pub(super) fn over(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        examples: &Examples<In, Out, T>,
        differentiates: bool,
    ) -> Result<f64> {
        let network = weights.manifold();
        require_same(self.differential.manifold(), network)?;
        require_same(&network.input, &examples.families.0)?;
        require_same(&network.output, &examples.families.1)?;
        let (scale, mut total) = (examples.weights.iter().sum::<f64>().recip(), 0.0);
        let inputs = examples.inputs.chunks(BATCH_SIZE * self.statistic.0.len());
        let batches = inputs
            .zip(examples.targets.chunks(BATCH_SIZE * self.y.len()))
            .zip(examples.weights.chunks(BATCH_SIZE));
        for (index, ((x, y), row_weights)) in batches.enumerate() {
            total += self.run_batch(
                weights,
                (x, y, row_weights),
                scale,
                differentiates.then_some(index > 0),
            )?;
        }
        Ok(total)
    }

    /// Returns the weighted sum of the losses of the row-major inputs `x` and targets `y`, times `scale`.
    /// `accumulate` is `Some(true)` to add to the differential, `Some(false)` to set it, `None` to skip it.
    fn run_batch(
        &mut self,
        weights: &Weights<In, Out, H, T>,
        (x, y, row_weights): (&[T], &[f64], &[f64]),
        scale: f64,
        accumulate: Option<bool>,
    ) -> Result<f64> {
        let (Network { hidden, output, .. }, row_count) = (weights.manifold(), row_weights.len());
        let (weight_count, driven, mut total) = (self.passes.size(), output.sizes().driven, 0.0);
        self.passes.forward(hidden, weights.coords(), x, 0);
        self.load_output_row(weights.coords(), 0);
        let gradient = self.differential.coords_mut();
        if accumulate == Some(false) {
            gradient[weight_count..].fill(T::of(0.0));
        }
        let (outputs, residuals) = self.passes.ends(0..row_count);
        let output_rows = outputs.chunks_exact(driven).zip(residuals.chunks_exact_mut(driven));
        for ((outputs, residuals), (y, weight)) in
            output_rows.zip(y.chunks_exact(self.supports.len()).zip(row_weights))
        {
            self.free.iter_mut().zip(outputs).for_each(|(free, x)| *free = x.f64());
            let weight = weight * scale;
            total += weight
                * output.target_loss(&self.free, y, &mut self.derivative).min(self.max_row_loss);
            residuals
                .iter_mut()
                .zip(&self.derivative)
                .for_each(|(out, derivative)| *out = T::of(weight * derivative));
            if accumulate.is_some() {
                gradient[weight_count..]
                    .iter_mut()
                    .zip(&self.derivative[driven..])
                    .for_each(|(sum, derivative)| *sum += T::of(weight * derivative));
            }
        }
        if !total.is_finite() {
            return Err(Error::overflow("the loss"));
        }
        let Some(accumulate) = accumulate else { return Ok(total) };
        self.passes.backward(hidden, weights.coords(), 0..row_count, None);
        if accumulate {
            self.batch_gradient.resize(weight_count, T::of(0.0));
            self.passes.gradient(x, &mut self.batch_gradient);
            blend(gradient, T::of(1.0), T::of(1.0), &self.batch_gradient);
        } else {
            self.passes.gradient(x, gradient);
        }
        Ok(total)
    }
}

/// Copies `row` to `out`, and returns an error if its width is wrong or a value is outside `support`.
pub(super) fn read_into(
    row: impl Row,
    support: impl Fn(usize) -> Support,
    out: &mut [f64],
) -> Result<()> {
    require_count("columns", out.len(), row.width())?;
    row.write(out);
    find_violation(out, support, true).map_or(Ok(()), |violation| Err(violation.error()))
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// The average of `-log p(y | x)` over the rows, with its differential: the pair that
    /// [`minimize`](crate::optimize::minimize) takes. A large conditional RBM has the pseudo-likelihood for `p`.
    pub fn backpropagate(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
    ) -> Result<Loss<In, Out, H, T>> {
        let mut pass = Backpropagation::new(self);
        let loss = pass.run(self, &self.manifold().examples(x, y)?)?;
        all_finite(pass.differential.coords())
            .then_some((loss, pass.differential))
            .ok_or_else(|| Error::overflow("the differential"))
    }

    /// The total of `log p(y | x)` over the rows, with every constant.
    #[doc(alias = "log_likelihood", alias = "score")]
    pub fn conditional_log_likelihood(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
    ) -> Result<f64> {
        self.manifold().output.require_exact_loss()?;
        let examples = self.manifold().examples(x, y)?;
        Ok(-Backpropagation::new(self).over(self, &examples, false)?
            * examples.weights.iter().sum::<f64>())
    }
}

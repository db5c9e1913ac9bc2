//! The layers of a network, and the manifold of its weights.

use std::fmt::Debug;

use nalgebra::{DMatrix, DMatrixView};
use rand::{Rng, RngExt};

use super::links::{is_proper, push_forward};
use super::{Features, Link, Output, Spin};
use crate::Result;
use crate::distributions::Bernoulli;
use crate::error::require_count;
use crate::family::{ExponentialFamily, Mean, Natural};
use crate::geometry::{Charted, Manifold, Map, Point, Replicated, Smooth, require_same};
use crate::layered::BeliefNetwork;
use crate::network::transfer::Transfer;
use crate::numeric::{Real, zeros};

/// The weights of a [`Network`]: for each layer, its bias and then its matrix, with a column for each
/// input. Any shared coordinates of a [`Conditional`](super::Conditional) output come last.
pub type Weights<In, Out, Hidden = Vec<Replicated<Spin>>, T = f64> =
    Point<Map<Mean, Natural>, Network<In, Out, Hidden>, T>;

/// A hidden layer, whatever its family.
pub trait Activation: Sync {
    /// Validates the family and the size of the layer.
    fn verify(&self) -> Result<()>;

    /// The number of free coordinates.
    fn input_count(&self) -> usize;

    /// The number of mean parameters.
    fn output_count(&self) -> usize;

    /// The activation function, if it is elementwise and has a SIMD kernel.
    fn elementwise(&self) -> Option<Transfer>;

    /// Writes the mean parameters at `free` to `out`, or NaN if the distribution is improper.
    fn activate(&self, free: &[f64], out: &mut [f64]);

    /// Writes to `out` the Jacobian of `activate` at `free`, times `v`.
    fn push(&self, free: &[f64], v: &[f64], out: &mut [f64]);

    /// Writes to `out` the transpose of that Jacobian, times `v`.
    fn pull(&self, free: &[f64], v: &[f64], out: &mut [f64]);
}

impl<F: Link> Activation for F {
    fn verify(&self) -> Result<()> {
        self.validate()
            .and_then(|()| crate::numeric::require_size("the size of a layer", self.dim()))
    }

    fn input_count(&self) -> usize {
        self.free_count()
    }

    fn output_count(&self) -> usize {
        self.dim()
    }

    fn elementwise(&self) -> Option<Transfer> {
        self.transfer()
    }

    fn activate(&self, free: &[f64], out: &mut [f64]) {
        let mut theta = zeros(self.dim());
        self.constrain(free, &mut theta);
        match is_proper(self, &theta) {
            true => self.forward(&theta, out),
            false => out.fill(f64::NAN),
        }
    }

    fn push(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        push_forward(self, free, v, out);
    }

    fn pull(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        let [mut theta, mut theta_gradient] = [(); 2].map(|()| zeros(self.dim()));
        self.constrain(free, &mut theta);
        self.fisher_mul(&theta, v, &mut theta_gradient);
        self.pull_back(free, &theta_gradient, out);
    }
}

/// The hidden layers of a [`Network`]: none, a `Vec` of one family, or a pair of such lists.
pub trait Layers: Clone + PartialEq + Debug + Send + Sync + 'static {
    /// The number of layers.
    fn depth(&self) -> usize;

    #[doc(hidden)]
    fn layer(&self, index: usize) -> Option<&dyn Activation>;
}

impl Layers for () {
    fn depth(&self) -> usize {
        0
    }

    fn layer(&self, _: usize) -> Option<&dyn Activation> {
        None
    }
}

impl<F: Link> Layers for Vec<F> {
    fn depth(&self) -> usize {
        self.len()
    }

    fn layer(&self, index: usize) -> Option<&dyn Activation> {
        self.get(index).map(|layer| layer as _)
    }
}

impl<A: Layers, B: Layers> Layers for (A, B) {
    fn depth(&self) -> usize {
        self.0.depth() + self.1.depth()
    }

    fn layer(&self, index: usize) -> Option<&dyn Activation> {
        self.0.layer(index).or_else(|| self.1.layer(index - self.0.depth()))
    }
}

/// The numbers of inputs and of outputs of each affine map.
pub(super) fn shapes(
    inputs: usize,
    hidden: &impl Layers,
    outputs: usize,
) -> impl Iterator<Item = [usize; 2]> {
    (0..=hidden.depth()).scan(inputs, move |width, index| {
        let layer = hidden.layer(index);
        let free_count = layer.map_or(outputs, Activation::input_count);
        let next_width = layer.map_or(0, Activation::output_count);
        Some([std::mem::replace(width, next_width), free_count])
    })
}

/// An exponential family multilayer perceptron, from the statistic of `In` to a distribution of `Out`.
///
/// It is the manifold of its [`Weights`].
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "EFMLP", alias = "MLP", alias = "MDN")]
pub struct Network<In, Out, Hidden = Vec<Replicated<Spin>>> {
    pub(super) input: In,
    pub(super) hidden: Hidden,
    pub(super) output: Out,
}

impl<In: ExponentialFamily, Out: Output> Network<In, Out> {
    /// The network with hidden `tanh` layers of these sizes.
    pub fn of(input: In, hidden: &[usize], output: Out) -> Self {
        Self {
            input,
            hidden: hidden.iter().map(|&units| Replicated::new(Spin, units)).collect(),
            output,
        }
    }
}

impl<In: ExponentialFamily, Out: Output> Network<In, Out, ()> {
    /// The network with no hidden layer, which is a generalized linear model.
    pub fn new(input: In, output: Out) -> Self {
        Self { input, hidden: (), output }
    }
}

impl<Out: Output> Network<Features, Out, Vec<Replicated<Bernoulli>>> {
    /// Weights whose hidden layers are those of a stack of RBMs. The last layer is zero, for
    /// [`refit`](Point::refit) to learn.
    pub fn from_rbms<T: Real>(
        stack: &BeliefNetwork<T>,
        output: Out,
    ) -> Result<Weights<Features, Out, Vec<Replicated<Bernoulli>>, T>> {
        let (rbms, mut coords) = (stack.rbms(), Vec::new());
        let hidden = rbms.iter().map(|rbm| *rbm.manifold().latent()).collect();
        let network = Self { input: Features(rbms[0].observable_bias().len()), hidden, output };
        rbms.iter().for_each(|rbm| coords.extend(rbm.posterior_map().coords()));
        coords.resize(
            Point::<Map<Mean, Natural>, _>::count_validated_coordinates(&network)?,
            T::of(0.0),
        );
        Point::new(network, coords)
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers> Network<In, Out, H> {
    /// Adds a hidden layer of any family, just before the output.
    pub fn hidden<F: Link>(self, layer: F) -> Network<In, Out, (H, Vec<F>)> {
        self.for_each_hidden([layer])
    }

    /// Adds any number of hidden layers of one type.
    pub fn for_each_hidden<F: Link>(
        self,
        layers: impl IntoIterator<Item = F>,
    ) -> Network<In, Out, (H, Vec<F>)> {
        Network {
            input: self.input,
            hidden: (self.hidden, layers.into_iter().collect()),
            output: self.output,
        }
    }

    /// This network and then `next`, with this one's output as a hidden layer.
    pub fn then<Last, Later>(
        self,
        next: Network<Out, Last, Later>,
    ) -> Result<Joined<In, H, Out, Later, Last>>
    where
        Out: Link,
    {
        require_same(&self.output, &next.input)?;
        Ok(Network {
            input: self.input,
            hidden: ((self.hidden, vec![self.output]), next.hidden),
            output: next.output,
        })
    }

    /// The numbers of inputs and of outputs of each affine map.
    pub(super) fn shapes(&self) -> impl Iterator<Item = [usize; 2]> {
        shapes(self.input.dim(), &self.hidden, self.output.sizes().driven)
    }

    /// Uniform weights, with a variance of one over their layer's inputs. The hidden biases are from
    /// -1 to 1, since units that all have their inflection at the origin can only make odd functions.
    pub fn random(&self, rng: &mut (impl Rng + ?Sized)) -> Result<Weights<In, Out, H>> {
        let mut coords =
            Vec::with_capacity(Point::<Map<Mean, Natural>, _>::count_validated_coordinates(self)?);
        for (index, [inputs, outputs]) in self.shapes().enumerate() {
            let (bound, is_hidden) = ((3.0 / inputs as f64).sqrt(), index < self.hidden.depth());
            coords.extend((0..outputs).map(|_| f64::from(is_hidden) * rng.random_range(-1.0..1.0)));
            coords.extend((0..inputs * outputs).map(|_| rng.random_range(-bound..bound)));
        }
        coords.extend((0..self.output.sizes().shared).map(|_| rng.random_range(-0.1..0.1)));
        Point::new(self.clone(), coords)
    }

    /// The weights with this bias and this matrix in each layer. A matrix has a row for each output.
    pub fn with_layers(&self, layers: &[(&[f64], DMatrix<f64>)]) -> Result<Weights<In, Out, H>> {
        require_count("layers", self.hidden.depth() + 1, layers.len())?;
        let mut coords = Vec::new();
        for (index, ([inputs, outputs], (bias, matrix))) in self.shapes().zip(layers).enumerate() {
            require_count("biases", outputs, bias.len())
                .and_then(|()| require_count("rows", outputs, matrix.nrows()))
                .and_then(|()| require_count("columns", inputs, matrix.ncols()))
                .map_err(|error| error.within(format_args!("layer {index}")))?;
            coords.extend(bias.iter().chain(matrix));
        }
        Point::new(self.clone(), coords)
    }
}

type Joined<In, Early, Middle, Late, Out> = Network<In, Out, ((Early, Vec<Middle>), Late)>;

impl<In: ExponentialFamily, Out: Output, H: Layers> Manifold for Network<In, Out, H> {
    fn dim(&self) -> usize {
        let layers =
            self.shapes().map(|[inputs, outputs]| inputs.saturating_add(1).saturating_mul(outputs));
        layers.fold(self.output.sizes().shared, usize::saturating_add)
    }

    fn validate(&self) -> Result<()> {
        self.input.validate()?;
        crate::numeric::require_size("the length of the input's statistic", self.input.dim())?;
        for (index, layer) in (0..).map_while(|index| self.hidden.layer(index)).enumerate() {
            layer.verify().map_err(|error| error.within(format_args!("hidden layer {index}")))?;
        }
        self.output.validate()
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers> Charted<Map<Mean, Natural>>
    for Network<In, Out, H>
{
}

impl<In: ExponentialFamily, Out: Output, H: Layers> Smooth<Map<Mean, Natural>>
    for Network<In, Out, H>
{
    fn is_boundless(&self) -> bool {
        true
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// Each layer's bias and matrix.
    pub fn layers(&self) -> Vec<(&[T], DMatrixView<'_, T>)> {
        let layer = |remaining_weights: &mut _, [inputs, outputs]: [usize; 2]| {
            let layer_weights = <[T]>::split_off(remaining_weights, ..(inputs + 1) * outputs)?;
            Some((
                &layer_weights[..outputs],
                DMatrixView::from_slice(&layer_weights[outputs..], outputs, inputs),
            ))
        };
        self.manifold().shapes().scan(self.coords(), layer).collect()
    }
}

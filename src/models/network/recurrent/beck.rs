//! The circuit of Beck, Latham and Pouget (2011): the Kalman filter as a network that is quadratic in firing rates.

use nalgebra::{DMatrix, DVector, Dim};

use super::bayes::BeliefRepresentation;
use super::continuous::SpikeCell;
use super::learned::Hidden;
use super::rates::Rates;
use super::{BayesCell, BeliefParameterization, ContinuousFilter, LearnedFilter};
use crate::Result;
use crate::distributions::normal::{triangle, unpack};
use crate::distributions::{Dense, MultivariateNormal, Normal};
use crate::error::{
    in_range, require_count, require_finite, require_non_negative, require_positive,
};
use crate::family::Standard;
use crate::filtering::ContinuousLinear;
use crate::geometry::{Euclidean, Point};
use crate::numeric::require_size;
use crate::population::{Encoding, RectifiedCode};

/// A normal family with a full covariance, which linear dynamics keep a belief in.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a normal family with a full covariance")]
pub trait FullNormal: BeliefParameterization {}

impl FullNormal for Normal {}
impl<D: Dim> FullNormal for MultivariateNormal<D, Dense> {}

impl LearnedFilter<SpikeCell<Normal>> {
    /// The circuit of Beck, Latham and Pouget (2011), which needs no training: a network with no hidden
    /// layer, on the rates and their products, in the orthogonal encoding.
    ///
    /// As `step` goes to zero it is the Kalman filter of `dx = drift x dt + √diffusion dW`. Its first
    /// prediction follows from a standard normal belief.
    pub fn beck(
        code: &RectifiedCode<Normal>,
        drift: f64,
        diffusion: f64,
        step: f64,
    ) -> Result<Self> {
        require_finite("the drift", drift)?;
        require_non_negative("the diffusion", diffusion)?;
        require_positive("the step", step)?;
        let [drift, diffusion] = [drift, diffusion].map(|x| DMatrix::from_element(1, 1, x));
        let (encoding, dynamics) =
            (Encoding::orthogonal(code)?, ContinuousLinear::new(&drift, &diffusion)?);
        let mut weights = compute_velocity_weights(&encoding, &dynamics)?;
        // The mean rate relaxes towards 1, which does not change the decoded belief.
        let neuron_count = encoding.neurons();
        weights.column_mut(0).add_scalar_mut(1.0);
        weights.columns_mut(1, neuron_count).add_scalar_mut(-(neuron_count as f64).recip());
        build_circuit(code, &encoding, &Normal::with(0.0, 1.0)?, discretize(weights, step))
    }
}

impl<S: FullNormal> LearnedFilter<SpikeCell<S>> {
    /// [`beck`](LearnedFilter::beck) for a state of any dimension. Each prediction is an Euler `step` of `dynamics`,
    /// and the first one follows from `prior`. The circuit has one neuron more than `prior` has parameters.
    pub fn multivariate_beck<D: Dim>(
        code: &RectifiedCode<S>,
        dynamics: &ContinuousLinear<D>,
        prior: &Point<Standard, S>,
        step: f64,
    ) -> Result<Self> {
        require_positive("the step", step)?;
        let encoding = build_smallest_encoding(code, dynamics)?;
        let weights = compute_velocity_weights(&encoding, dynamics)?;
        build_circuit(code, &encoding, prior, discretize(weights, step))
    }
}

impl<S: FullNormal> ContinuousFilter<S> {
    /// The limit of [`LearnedFilter::multivariate_beck`] as its step goes to zero. If `code` is exactly rectified,
    /// it is the exact filter of spike times under `dynamics`, from `prior` at the first time.
    pub fn beck<D: Dim>(
        code: &RectifiedCode<S>,
        dynamics: &ContinuousLinear<D>,
        prior: &Point<Standard, S>,
    ) -> Result<Self> {
        let encoding = build_smallest_encoding(code, dynamics)?;
        let weights = compute_velocity_weights(&encoding, dynamics)?;
        Self::new(build_circuit(code, &encoding, prior, weights)?)
    }
}

/// The encoding whose decoder is a Helmert matrix: its rows are orthonormal, and orthogonal to the ones.
fn build_smallest_encoding<S: FullNormal, D: Dim>(
    code: &RectifiedCode<S>,
    dynamics: &ContinuousLinear<D>,
) -> Result<Encoding<S>> {
    let (family, dim) = (code.likelihood.latent(), code.likelihood.latent().dim());
    require_count("rows in the drift", family.width(), dynamics.drift().nrows())?;
    require_neuron_count(dim + 1)?;
    let entry = |row: usize, neuron: usize| {
        let count = (row + 1) as f64;
        (f64::from(neuron <= row) - count * f64::from(neuron == row + 1))
            / count.hypot(count.sqrt())
    };
    Encoding::new(code, DMatrix::from_fn(dim, dim + 1, entry))
}

fn require_neuron_count(count: usize) -> Result<()> {
    require_size("the cube of the number of neurons", count.saturating_pow(3))
}

/// The affine map to the time derivative of the rates. Its columns are the bias, and then the weights of each rate
/// and of each product of two rates.
///
/// Under `dx = (A x + b) dt + noise` of covariance `Q`, the precision `P` and `h = P mean` follow
/// `P' = -P A - Aᵀ P - P Q P` and `h' = P b - Aᵀ h - P Q h`.
fn compute_velocity_weights<S: FullNormal, D: Dim>(
    encoding: &Encoding<S>,
    dynamics: &ContinuousLinear<D>,
) -> Result<DMatrix<f64>> {
    let (neuron_count, d) = (encoding.neurons(), dynamics.drift().nrows());
    require_neuron_count(neuron_count)?;
    // Each neuron's `[h, P]`, as one matrix.
    let decode = |theta: &[f64]| {
        let entries = theta[..d].iter().copied().chain(unpack(&theta[d..], d, [-2.0, -1.0]));
        DMatrix::from_iterator(d, d + 1, entries)
    };
    let columns = encoding.decoder().as_slice().chunks_exact(encoding.decoder().nrows());
    let neurons: Vec<_> = columns.map(decode).collect();
    let encode = |change: DMatrix<f64>| {
        let packed =
            triangle(d).map(|(i, j)| change[(i, j + 1)] * if i == j { -0.5 } else { -1.0 });
        let theta = change.as_slice()[..d].iter().copied().chain(packed);
        encoding.encoder() * DVector::from_iterator(encoding.decoder().nrows(), theta)
    };
    let linear = neurons.iter().map(|neuron| {
        let (precision, mut change) = (neuron.columns(1, d), -dynamics.drift().tr_mul(neuron));
        change.column_mut(0).gemv(1.0, &precision, dynamics.offset(), 1.0);
        change.columns_mut(1, d).gemm(-1.0, &precision, dynamics.drift(), 1.0);
        encode(change)
    });
    let multiply =
        |i: usize, j: usize| neurons[i].columns(1, d) * dynamics.diffusion() * &neurons[j];
    let quadratic = triangle(neuron_count)
        .map(|(i, j)| encode((multiply(i, j) + multiply(j, i)) * if i == j { -0.5 } else { -1.0 }));
    let mut weights = DMatrix::zeros(neuron_count, (neuron_count + 1) * (neuron_count + 2) / 2);
    (1..).zip(linear.chain(quadratic)).for_each(|(j, column)| weights.set_column(j, &column));
    Ok(weights)
}

/// Converts the `weights` of the rates' time derivative to those of the rates after an Euler `step`.
fn discretize(mut weights: DMatrix<f64>, step: f64) -> DMatrix<f64> {
    weights *= step;
    (0..weights.nrows()).for_each(|i| weights[(i, i + 1)] += 1.0);
    weights
}

fn build_circuit<S: FullNormal>(
    code: &RectifiedCode<S>,
    encoding: &Encoding<S>,
    prior: &Point<Standard, S>,
    weights: DMatrix<f64>,
) -> Result<LearnedFilter<SpikeCell<S>>> {
    let rates = Rates::new(encoding, true);
    let mut initial = vec![0.0; rates.features()];
    rates.hold(encoding.encode(prior)?.iter().copied(), &mut initial);
    in_range("a product of the prior's rates", initial.iter().sum())?;
    in_range("a weight of the circuit", weights.sum())?;
    let coding = BeliefRepresentation::Rates(rates);
    Ok(LearnedFilter {
        cell: BayesCell { emission: code.likelihood.clone(), coding },
        hidden: Hidden::default(),
        parameters: Euclidean::new(weights.len()).cartesian(weights.as_slice())?,
        initial,
        input_scales: Vec::new(),
    })
}

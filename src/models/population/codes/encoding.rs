//! Beliefs represented by firing rates.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use super::RectifiedCode;
use crate::data::{Row, read_row};
use crate::distributions::Poisson;
use crate::error::in_range;
use crate::family::{ExponentialFamily, Natural, read_supported};
use crate::geometry::{Point, Replicated, Transition, require_same};
use crate::{Error, Result};

/// A population whose rates `w` represent the belief with natural parameters `Θ_w w`.
///
/// Bayes' rule is then linear. A response `n` takes the prior's rates `v` to `v + A n + w₀`, where
/// the recoder `A` and the bias solve `Θ_w A = Θᵀ` and `Θ_w w₀ = -ρ`.
///
/// ```
/// use goal::prelude::*;
///
/// let angles: Vec<f64> = (0..10).map(|i| f64::from(36 * i).to_radians()).collect();
/// let code = PopulationCode::von_mises(&angles, 0.5, 2.0)?.rectify(&angles)?;
/// let (encoding, prior) = (Encoding::orthogonal(&code)?, VonMises::with(1.0, 2.0)?);
///
/// let response = [0, 1, 4, 3, 0, 0, 1, 0, 0, 2];
/// let rates = encoding.observe(encoding.encode(&prior)?, response)?;
/// let posterior = prior.observe(&code.likelihood, &[response])?.posterior;
/// assert_relative_eq!(encoding.decode(rates)?, posterior.to::<Natural>()?, epsilon = 1e-9);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding<S> {
    pub(super) family: S,
    pub(super) decoder: DMatrix<f64>,
    /// The decoder's right inverse.
    pub(super) encoder: DMatrix<f64>,
    pub(super) recoder: DMatrix<f64>,
    pub(super) bias: DVector<f64>,
}

impl<S: ExponentialFamily> Encoding<S> {
    /// The encoding that decodes rates with the same matrix as spike counts: `Θ_w = Θᵀ` and `A = I`.
    pub fn naive(code: &RectifiedCode<S>) -> Result<Self> {
        let decoder = code.likelihood.interaction().transpose();
        let recoder = DMatrix::identity(decoder.ncols(), decoder.ncols());
        Ok(Self { recoder, ..Self::new(code, decoder)? })
    }

    /// The encoding whose rows are orthogonal to each other and to the ones, so that adding a
    /// constant to the rates changes no belief.
    ///
    /// The code's neurons are divided equally among the pairs of natural parameters, with at least three
    /// for each pair. On those neurons, the pair's rows are a sine and a cosine of amplitude 0.01.
    pub fn orthogonal(code: &RectifiedCode<S>) -> Result<Self> {
        let (neurons, dim) = code.likelihood.interaction().shape();
        let pair_count = dim.div_ceil(2).max(1);
        let neurons_per_pair = (neurons / pair_count).max(3);
        let entry = |row: usize, neuron: usize| {
            let angle = TAU
                * ((neuron % neurons_per_pair) as f64 + 0.5 - 0.5 * neurons_per_pair as f64)
                / neurons_per_pair as f64;
            f64::from(neuron / neurons_per_pair == row / 2)
                * 0.01
                * [angle.sin(), angle.cos()][row % 2]
        };
        Self::new(code, DMatrix::from_fn(dim, pair_count * neurons_per_pair, entry))
    }

    /// The encoding with this `decoder`, which has independent rows, one for each natural parameter.
    pub fn new(code: &RectifiedCode<S>, decoder: DMatrix<f64>) -> Result<Self> {
        let (family, likelihood) = (code.likelihood.latent().clone(), &code.likelihood);
        crate::error::require_count("rows in the decoder", family.dim(), decoder.nrows())?;
        crate::error::require_all_finite("decoder", decoder.as_slice())?;
        let encoder = compute_right_inverse(&decoder)?;
        let bias = -&encoder * DVector::from_column_slice(&likelihood.rectification().rho);
        let recoder = &encoder * likelihood.interaction().transpose();
        Ok(Self { family, decoder, encoder, recoder, bias })
    }

    /// The number of neurons that represent a belief.
    pub fn neurons(&self) -> usize {
        self.decoder.ncols()
    }

    /// `Θ_w`, with a row for each natural parameter.
    pub fn decoder(&self) -> &DMatrix<f64> {
        &self.decoder
    }

    /// `A`, with a column for each neuron of the code.
    pub fn recoder(&self) -> &DMatrix<f64> {
        &self.recoder
    }

    /// The decoder's right inverse.
    pub(crate) fn encoder(&self) -> &DMatrix<f64> {
        &self.encoder
    }

    /// Rejects a code other than the one that this encodes.
    pub(crate) fn require_code(&self, code: &RectifiedCode<S>) -> Result<()> {
        let encoding = Self::new(code, self.decoder.clone())?;
        crate::error::require_count(
            "neurons in the code",
            self.recoder.ncols(),
            encoding.recoder.ncols(),
        )?;
        let difference = (&self.decoder * (&encoding.recoder - &self.recoder)).amax()
            + (&self.decoder * (&encoding.bias - &self.bias)).amax();
        Error::require(
            difference <= 1e-6 * code.likelihood.interaction().amax(),
            "the encoding",
            "of another code",
            "of this code",
        )
    }

    /// `w₀`.
    pub fn bias(&self) -> &DVector<f64> {
        &self.bias
    }

    /// The rates of minimum norm that represent `belief`. Some may be negative.
    pub fn encode<C>(&self, belief: &Point<C, S>) -> Result<DVector<f64>>
    where
        S: Transition<C, Natural>,
    {
        require_same(&self.family, belief.manifold())?;
        require_finite_rates(
            &self.encoder * DVector::from_column_slice(belief.to::<Natural>()?.coords()),
        )
    }

    /// The belief that `rates` represent. It is an error if that cannot be normalized.
    pub fn decode(&self, rates: impl Row) -> Result<Point<Natural, S>> {
        self.family.natural((&self.decoder * self.read_rates(rates)?).as_slice())
    }

    /// Bayes' rule: the posterior's rates, from the prior's and a response of the code.
    pub fn observe(&self, rates: impl Row, response: impl Row) -> Result<DVector<f64>> {
        let response = read_supported(&Replicated::new(Poisson, self.recoder.ncols()), response)?;
        require_finite_rates(
            self.read_rates(rates)?
                + &self.recoder * DVector::from_column_slice(&response)
                + &self.bias,
        )
    }

    fn read_rates(&self, rates: impl Row) -> Result<DVector<f64>> {
        read_row(rates, self.neurons()).map(|rates| DVector::from_column_slice(&rates))
    }
}

/// `Dᵀ (D Dᵀ)⁻¹` for the `decoder` `D`. It is an error if its rows are linearly dependent.
pub(super) fn compute_right_inverse(decoder: &DMatrix<f64>) -> Result<DMatrix<f64>> {
    let (dim, mut factor) = (decoder.nrows(), decoder * decoder.transpose());
    crate::numeric::linalg::cholesky(factor.as_mut_slice(), dim, 1e-12).map_err(|row| {
        let reason = format!("row {row} of the decoder depends on those before it");
        Error::new(crate::ErrorKind::InvalidParameter, reason)
    })?;
    let inverse = crate::numeric::linalg::invert_factored(factor.as_slice(), dim);
    Ok(decoder.transpose() * DMatrix::from_column_slice(dim, dim, &inverse))
}

fn require_finite_rates(rates: DVector<f64>) -> Result<DVector<f64>> {
    rates.iter().try_for_each(|&rate| in_range("a rate", rate).map(drop)).map(|()| rates)
}

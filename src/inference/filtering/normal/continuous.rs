//! Linear dynamics in continuous time, discretized exactly over each interval.

use std::marker::PhantomData;
use std::sync::Arc;

use nalgebra::{DMatrix, DVector, Dim, Dyn, Matrix, Storage, Vector};

use super::linear::{checked, to_matrix};
use super::noise::{NoiseFactor, semidefinite_factor};
use super::root::LinearGaussianView;
use super::{Linear, NormalBelief};
use crate::error::{in_range, require_count};
use crate::filtering::intervals::require_interval;
use crate::filtering::{
    ConditionalDensity, ConditionalSampler, ConditionalWidths, Dynamics, StateBelief, Step,
};
use crate::numeric::SeededRng;
use crate::numeric::linalg::add_scaled;
use crate::simd::dense::{Product, multiply};
use crate::simd::panel::Panel;
use crate::{Error, ErrorKind, Result};

/// The Taylor series covers an interval of at most this length, in units of `1 / ‖A‖`.
const MAX_SERIES_INTERVAL: f64 = 0.25;
const TERM_COUNT: usize = 20;

/// `dz = (A z + b) dt + noise`, where the noise has a given covariance per unit of time.
///
/// As dynamics it has one control input, the interval since the previous step, which
/// [`Series::with_times`](crate::data::Series::with_times) supplies.
///
/// ```
/// use goal::filtering::ContinuousLinear;
/// use goal::prelude::*;
///
/// // An Ornstein-Uhlenbeck process, observed without noise.
/// let dynamics = ContinuousLinear::new(&matrix![-0.5], &matrix![1.0])?;
/// let sensor = Linear::new(&matrix![1.0], &matrix![0.0])?;
/// let model = StateSpace::new(dynamics.stationary()?, dynamics, sensor)?;
/// let series = Series::new(&[2.0, f64::NAN].with_missing())?.with_times(&[1.0, 4.0])?;
/// assert_relative_eq!(model.filter(&series)?.means()[1], 2.0 * f64::exp(-1.5), epsilon = 1e-14);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "OrnsteinUhlenbeck", alias = "SDE")]
pub struct ContinuousLinear<N = Dyn> {
    drift: DMatrix<f64>,
    diffusion: DMatrix<f64>,
    offset: DVector<f64>,
    /// A bound on the norm of `A`, or 1 if that is zero.
    norm: f64,
    /// The Taylor coefficients of `[M - I, Q, c] / t` in `norm * t`, for the map `M z + c + noise(Q)` over `t`.
    coefficients: Arc<[DMatrix<f64>]>,
    size: PhantomData<N>,
}

impl<N: Dim> ContinuousLinear<N> {
    /// The dynamics with the matrix `A = drift`, and this symmetric, positive semidefinite `diffusion`.
    pub fn new(
        drift: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
        diffusion: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
    ) -> Result<Self> {
        const MAX_STATE_DIMENSION: usize = 512;
        let (n, limit) = (drift.ncols(), format_args!("at most {MAX_STATE_DIMENSION}"));
        Error::require(n <= MAX_STATE_DIMENSION, "the size of the state", n, limit)?;
        let drift = to_matrix(&checked("drift", drift, n)?);
        require_count("rows in the diffusion", n, diffusion.nrows())?;
        NoiseFactor::new(diffusion).map_err(|error| error.within("the diffusion"))?;
        let diffusion = DMatrix::from_fn(n, n, |i, j| diffusion[(i.max(j), i.min(j))]);
        Self::from_parts(drift, diffusion, DVector::zeros(n))
    }

    /// The same dynamics, with the constant `b`.
    pub fn with_offset(self, offset: &Vector<f64, N, impl Storage<f64, N>>) -> Result<Self> {
        let offset = to_matrix(&checked("offset", offset, self.offset.len())?);
        Self::from_parts(self.drift, self.diffusion, offset.column(0).into())
    }

    pub(super) fn from_parts(
        drift: DMatrix<f64>,
        diffusion: DMatrix<f64>,
        offset: DVector<f64>,
    ) -> Result<Self> {
        let (n, magnitudes) = (offset.len(), drift.abs());
        let norm = magnitudes.row_sum().max().max(magnitudes.column_sum().max());
        let norm = if in_range("the norm of the drift", norm)? > 0.0 { norm } else { 1.0 };
        let (scaled, mut first) = (&drift / norm, DMatrix::zeros(n, 2 * n + 1));
        first.columns_mut(0, n).copy_from(&drift);
        first.columns_mut(n, n).copy_from(&diffusion);
        first.set_column(2 * n, &offset);
        let mut coefficients = vec![first];
        for order in 1..TERM_COUNT {
            let mut next = &scaled * &coefficients[order - 1] / (order + 1) as f64;
            let symmetric = next.columns(n, n) + next.columns(n, n).transpose();
            next.columns_mut(n, n).copy_from(&symmetric);
            coefficients.push(next);
        }
        let (coefficients, size) = (coefficients.into(), PhantomData);
        Ok(Self { drift, diffusion, offset, norm, coefficients, size })
    }

    /// The matrix `A`.
    pub fn drift(&self) -> &DMatrix<f64> {
        &self.drift
    }

    /// The covariance of the noise per unit of time.
    pub fn diffusion(&self) -> &DMatrix<f64> {
        &self.diffusion
    }

    /// The constant `b`.
    pub fn offset(&self) -> &DVector<f64> {
        &self.offset
    }

    /// The matrix, the noise and the constant of the map over `interval`: a Taylor series over a fraction of it,
    /// composed with itself. No `exp(-A t)` is formed, so a fast decay cannot overflow.
    fn compute_map(&self, interval: f64) -> Result<(Panel, NoiseFactor, Vec<f64>)> {
        require_interval(interval)?;
        let scaled_interval = self.norm * interval / MAX_SERIES_INTERVAL;
        let doubling_count =
            in_range("the drift times the interval", scaled_interval)?.log2().ceil().max(0.0);
        let (n, base_interval) = (self.offset.len(), interval * (-doubling_count).exp2());
        let (mut map, mut power) = (DMatrix::zeros(n, 2 * n + 1), base_interval);
        for coefficient in &*self.coefficients {
            add_scaled(map.as_mut_slice(), power, coefficient.as_slice());
            power *= self.norm * base_interval;
        }
        // With `E = M - I`, a doubling adds `M E` to `E`, `M Q Mᵀ` to `Q`, and `M c` to `c`.
        let mut product = map.clone();
        for _ in 0..doubling_count as usize {
            product.copy_from(&map);
            product.gemm(1.0, &map.columns(0, n), &map, 1.0);
            let transposed = product.columns(n, n).transpose();
            product.columns_mut(n, n).copy_from(&transposed);
            product.columns_mut(n, n).gemm(1.0, &map.columns(0, n), &transposed, 1.0);
            map += &product;
        }
        in_range("the transition over the interval", map.sum())?;
        let noise = DMatrix::from_fn(n, n, |i, j| 0.5 * (map[(i, n + j)] + map[(j, n + i)]));
        // It is semidefinite but for rounding, so any remainder is dropped.
        let lower =
            semidefinite_factor(&noise, f64::INFINITY).map_err(|_| Error::overflow("the noise"))?;
        let matrix = Panel::from_fn((n, n), 1, |i, j| map[(i, j)] + f64::from(i == j));
        Ok((matrix, NoiseFactor::of_factor(&lower), map.column(2 * n).as_slice().to_vec()))
    }

    /// The exact dynamics over one `interval`.
    #[doc(alias = "c2d", alias = "van_loan")]
    pub fn discretize(&self, interval: f64) -> Result<Linear<N, N>> {
        let (matrix, noise, offset) = self.compute_map(interval)?;
        let map: Linear = Linear::of(Arc::from([matrix]), Arc::from([noise]));
        map.with_offset(&DVector::from_vec(offset)).map(Linear::resized)
    }

    /// The stationary distribution. It is an error unless every eigenvalue of the drift has a negative real part.
    pub fn stationary(&self) -> Result<NormalBelief<N>> {
        // Over a longer interval, rounding error could make an undamped oscillation decay.
        let map = self.discretize(2f64.powi(50) / self.norm).ok();
        let Some(map) = map.filter(|map| (map.matrix() * map.matrix()).amax() < 1e-20) else {
            let reason = "the dynamics have no stationary distribution: they do not decay";
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        };
        Ok(NormalBelief::of_factor(
            map.offset().unwrap_or_default().as_slice(),
            &map.noise_factor(),
            0,
        ))
    }
}

impl<N: Dim> Dynamics<NormalBelief<N>> for ContinuousLinear<N> {
    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("rows in the drift", belief.width(), self.offset.len())
    }

    fn inputs(&self) -> usize {
        1
    }

    fn predict(&self, step: Step<'_>, belief: &mut NormalBelief<N>) -> Result<()> {
        let (matrix, noise, offset) = self.compute_map(step.input[0])?;
        let (matrix, lower) = (matrix.view(), noise.lower.view());
        let map = LinearGaussianView { matrix, lower, noise: &noise, key: None };
        belief.root.predict(map, |mean, mut out| {
            multiply(out.view_mut(), matrix, mean, Product::PLAIN);
            add_scaled(&mut out.column_mut(0)[..offset.len()], 1.0, &offset);
        })
    }
}

impl<N: Dim> ConditionalSampler for ContinuousLinear<N> {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: self.offset.len(), input: 1, draw: self.offset.len() }
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        self.discretize(step.input[0])?.draw(step, states, rng, out)
    }
}

impl<N: Dim> ConditionalDensity for ContinuousLinear<N> {
    fn add_log_weights(
        &self,
        step: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        self.discretize(step.input[0])?.add_log_weights(step, states, x, out)
    }
}

//! Any smooth function with normal noise: the extended and unscented Kalman filters.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use nalgebra::{Dim, Dyn, Matrix, Storage};
use smallvec::SmallVec;

use super::NormalBelief;
use super::noise::NoiseFactor;
use super::root::{LinearGaussianView, Root};
use super::unscented::SigmaPoints;
use crate::distributions::wrap_angle;
use crate::error::{require_count, require_positive};
use crate::filtering::ConditionalWidths;
use crate::filtering::{
    ConditionalDensity, ConditionalSampler, Dynamics, Emission, PredictiveEmission, StateBelief,
    Step,
};
use crate::numeric::{Dual, IntoDim, SeededRng, call_on_duals, filled, require_size, zeros};
use crate::simd::dense::copy;
use crate::simd::panel::{Panel, View, ViewMut};
use crate::{Error, ErrorKind, Result};

type Duals = SmallVec<Dual, 12>;
type Function = Arc<dyn Fn(&[Dual], &mut [Dual]) + Send + Sync>;

/// A numerical method that integrates a differential equation over one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Integrator {
    /// `z + h a(z)`. It adds energy to an oscillator.
    Euler,
    /// The classical Runge-Kutta method, of the fourth order.
    Rk4,
}

/// `to = f(from) + noise`, for a function that is differentiated automatically.
///
/// A [`NormalBelief`] with mean `μ` and covariance `Σ` is mapped by the linearization at `μ`:
/// to the mean `f(μ)` and the covariance `f'(μ) Σ f'(μ)ᵀ` plus that of the noise. [`unscented`](Self::unscented) maps it
/// by sigma points instead.
///
/// ```
/// use goal::prelude::*;
///
/// let swing = |z: &[Dual], rate: &mut [Dual]| {
///     rate[0] = z[1];
///     rate[1] = z[0].sin() * -9.81;
/// };
/// // Gentle kicks: above the horizontal, two angles would cast the same shadow.
/// let pendulum = Nonlinear::ode(swing, &matrix![0.0, 0.0; 0.0, 0.1], 0.02, Integrator::Rk4)?;
/// let shadow = Nonlinear::new(Const::<2>, |z, x| x[0] = z[0].sin(), &matrix![0.01])?;
/// let start = NormalBelief::with(&vector![0.5, 0.0], &matrix![0.1, 0.0; 0.0, 0.1])?;
/// let model = StateSpace::new(start, pendulum, shadow)?;
///
/// let run = model.sample_joint(200, &mut seeded(0))?;
/// let angles = model.smooth(&run.column(0))?.means().column(0).into_owned();
/// assert!((angles - run.column(1)).amax() < 0.2);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "EKF")]
pub struct Nonlinear<To = Dyn, From = Dyn> {
    function: Function,
    columns: usize,
    inputs: usize,
    noise: NoiseFactor,
    angles: Vec<usize>,
    sigma_points: Option<SigmaPoints>,
    sizes: PhantomData<(To, From)>,
}

impl<To, From> fmt::Debug for Nonlinear<To, From> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = (self.noise.width(), self.columns);
        f.debug_struct("Nonlinear").field("sizes", &sizes).finish_non_exhaustive()
    }
}

impl<N: Dim> Nonlinear<N, N> {
    /// The dynamics `dz = a(z) dt + noise`, sampled every `step` units of time. `drift` writes `a`, and
    /// the noise has the covariance `diffusion` per unit of time. It is added after each step.
    pub fn ode(
        drift: impl Fn(&[Dual], &mut [Dual]) + Send + Sync + 'static,
        diffusion: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
        step: f64,
        integrator: Integrator,
    ) -> Result<Self> {
        require_positive("the time step", step)?;
        // For each Runge-Kutta stage: its offset along the previous stage's derivative, and its weight.
        let stages: &[(f64, f64)] = match integrator {
            Integrator::Euler => &[(0.0, 1.0)],
            Integrator::Rk4 => {
                &[(0.0, 1.0 / 6.0), (0.5, 1.0 / 3.0), (0.5, 1.0 / 3.0), (1.0, 1.0 / 6.0)]
            }
        };
        let flow = move |from: &[Dual], to: &mut [Dual]| {
            let (mut stage_state, mut derivative) =
                (Duals::from(from), filled::<Dual, 12>(0.0.into(), to.len()));
            to.copy_from_slice(&from[..to.len()]);
            for &(stage_offset, weight) in stages {
                (0..to.len()).for_each(|i| {
                    stage_state[i] = from[i]
                        + std::mem::replace(&mut derivative[i], 0.0.into()) * (stage_offset * step)
                });
                drift(&stage_state, &mut derivative);
                (to.iter_mut().zip(&derivative))
                    .for_each(|(to, &derivative)| *to += derivative * (weight * step));
            }
        };
        let noise = NoiseFactor::new(diffusion).map_err(|error| error.within("the diffusion"))?;
        let noise = NoiseFactor::of_factor(&(noise.factor() * step.sqrt()));
        Ok(Self {
            function: Arc::new(flow),
            columns: noise.width(),
            inputs: 0,
            noise,
            angles: Vec::new(),
            sigma_points: None,
            sizes: PhantomData,
        })
    }
}

impl<To: Dim, From: Dim> Nonlinear<To, From> {
    /// The map from a state of `size` numbers by the function that `f` writes, with noise of this
    /// symmetric, positive semidefinite covariance.
    pub fn new(
        size: impl IntoDim<Dim = From>,
        f: impl Fn(&[Dual], &mut [Dual]) + Send + Sync + 'static,
        noise: &Matrix<f64, To, To, impl Storage<f64, To, To>>,
    ) -> Result<Self> {
        let columns = size.into_dim().value();
        require_size("the size of the state", columns)?;
        let noise = NoiseFactor::new(noise).map_err(|error| error.within("the noise"))?;
        Ok(Self {
            function: Arc::new(f),
            columns,
            inputs: 0,
            noise,
            angles: Vec::new(),
            sigma_points: None,
            sizes: PhantomData,
        })
    }

    /// The same map, whose function receives `inputs` control inputs after the state.
    #[must_use]
    pub fn with_inputs(self, inputs: usize) -> Self {
        Self { inputs, ..self }
    }

    /// The same emission, in which these columns of an observation are angles in radians, such as a
    /// bearing. Their residuals are wrapped to within ±π, so their noise should be well below π.
    pub fn with_angles(self, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (angles, width): (Vec<usize>, _) = (columns.into_iter().collect(), self.noise.width());
        for &column in &angles {
            Error::require(
                column < width,
                "an angle's column",
                column,
                format_args!("below {width}"),
            )?;
        }
        Ok(Self { angles, ..self })
    }

    /// The same map, applied to a [`NormalBelief`] by the unscented transform, which uses no derivative. For a state of
    /// `n` numbers, it has `alpha = 1`, `beta = 0` and `kappa = max(3 - n, 0)`.
    #[must_use]
    #[doc(alias = "UKF")]
    pub fn unscented(self) -> Self {
        let kappa = 3usize.saturating_sub(self.columns) as f64;
        Self { sigma_points: SigmaPoints::new(self.columns, [1.0, 0.0, kappa]).ok(), ..self }
    }

    /// [`unscented`](Self::unscented) with these parameters of the scaled transform. The sigma points are
    /// `alpha √(n + kappa)` standard deviations from the mean. `beta n + alpha² kappa` must not be negative.
    pub fn unscented_with(self, alpha: f64, beta: f64, kappa: f64) -> Result<Self> {
        Ok(Self {
            sigma_points: Some(SigmaPoints::new(self.columns, [alpha, beta, kappa])?),
            ..self
        })
    }

    /// Shifts each angle of `mean` by a multiple of 2π, to within π of that of `x`.
    fn unwrap_angles(&self, x: &[f64], mean: &mut [f64]) {
        for &j in self.angles.iter().filter(|&&j| x.get(j).is_some_and(|x| !x.is_nan())) {
            mean[j] = x[j] + wrap_angle(mean[j] - x[j]);
        }
    }

    /// The function's value at `from`, with its partial derivative by the column `along` if that is given.
    pub(crate) fn evaluate(
        &self,
        step: Step<'_>,
        from: &[f64],
        along: Option<usize>,
    ) -> Result<Duals> {
        let values = from.iter().chain(step.input.iter().take(self.inputs)).enumerate();
        let from: Duals = values.map(|(j, &x)| Dual::new(x, f64::from(Some(j) == along))).collect();
        let mut to: Duals = filled(0.0.into(), self.noise.width());
        call_on_duals(|| (self.function)(&from, &mut to))?;
        if to.iter().all(|x| x.re.is_finite() && (along.is_none() || x.eps.is_finite())) {
            return Ok(to);
        }
        let state: Vec<f64> = from.iter().map(|x| x.re).collect();
        let reason = format!("the function or its derivative is not finite at {state:?}");
        Err(Error::new(ErrorKind::Overflow, reason))
    }

    pub(crate) fn write_mean(&self, step: Step<'_>, from: &[f64], to: &mut [f64]) -> Result<()> {
        self.evaluate(step, from, None)
            .map(|value| to.iter_mut().zip(value).for_each(|(to, x)| *to = x.re))
    }

    /// Writes the Jacobian at the belief's mean, and then the value as one more column, or their unscented
    /// counterparts. Returns the noise of that linear map.
    fn linearize(
        &self,
        step: Step<'_>,
        belief: &NormalBelief<From>,
        out: &mut Panel,
    ) -> Result<Cow<'_, NoiseFactor>> {
        belief.require_proper("linearized about")?;
        if let Some(sigma_points) = self.sigma_points {
            let evaluate = |from: &[f64], reference: &[f64], to: &mut [f64]| {
                self.write_mean(step, from, to).map(|()| self.unwrap_angles(reference, to))
            };
            return sigma_points.linearize((belief, &self.noise), evaluate, out).map(Cow::Owned);
        }
        out.reshape(self.noise.width(), self.columns + 1, 1);
        for j in 0..self.columns {
            for (i, x) in
                self.evaluate(step, belief.mean_values(), Some(j))?.into_iter().enumerate()
            {
                (out[(i, j)], out[(i, self.columns)]) = (x.eps, x.re);
            }
        }
        Ok(Cow::Borrowed(&self.noise))
    }

    /// The linear map with the Jacobian in `linearization`, as `linearize` wrote it.
    fn view_linearization<'a>(
        &self,
        linearization: &'a Panel,
        noise: &'a NoiseFactor,
    ) -> LinearGaussianView<'a> {
        let matrix = linearization.view().columns(0..self.columns);
        LinearGaussianView { matrix, lower: noise.lower.view(), noise, key: None }
    }

    /// Linearizes at the mean of `belief`, and calls `apply` with the belief's root, the linear map, and a
    /// function that writes `f(mean)`. The angles of `f(mean)` are unwrapped to those of `x`.
    fn with_linearization<R>(
        &self,
        (step, x): (Step<'_>, &[f64]),
        belief: &mut NormalBelief<From>,
        apply: impl FnOnce(
            &mut Root,
            LinearGaussianView<'_>,
            &dyn Fn(View<'_>, ViewMut<'_>),
        ) -> Result<R>,
    ) -> Result<R> {
        let mut linearization = std::mem::take(&mut belief.root.scratch.linearization);
        let noise = self.linearize(step, belief, &mut linearization)?;
        self.unwrap_angles(x, linearization.column_mut(self.columns));
        let value = linearization.view().columns(self.columns..self.columns + 1);
        let result =
            apply(&mut belief.root, self.view_linearization(&linearization, &noise), &|_, out| {
                copy(out, value)
            });
        belief.root.scratch.linearization = linearization;
        result
    }
}

impl<N: Dim> Dynamics<NormalBelief<N>> for Nonlinear<N, N> {
    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("columns in a state", belief.width(), self.columns)?;
        require_count("rows in the noise", belief.width(), self.noise.width())
    }

    fn inputs(&self) -> usize {
        self.inputs
    }

    fn predict(&self, step: Step<'_>, belief: &mut NormalBelief<N>) -> Result<()> {
        self.with_linearization((step, &[]), belief, |root, map, write_mean| {
            root.predict(map, write_mean)
        })
    }
}

impl<M: Dim, N: Dim> Emission<NormalBelief<N>> for Nonlinear<M, N> {
    fn width(&self) -> usize {
        self.noise.width()
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.noise.width()]
    }

    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("columns in a state", belief.width(), self.columns)
    }

    fn inputs(&self) -> usize {
        self.inputs
    }

    fn update(&self, step: Step<'_>, belief: &mut NormalBelief<N>, x: &[f64]) -> Result<f64> {
        self.with_linearization((step, x), belief, |root, map, write_mean| {
            root.update(map, x, write_mean)
        })
    }
}

impl<M: Dim, N: Dim> PredictiveEmission<NormalBelief<N>> for Nonlinear<M, N> {
    type Forecast = NormalBelief<M>;

    fn forecast(&self, step: Step<'_>, belief: &NormalBelief<N>) -> Result<NormalBelief<M>> {
        let mut linearization = Panel::default();
        let noise = self.linearize(step, belief, &mut linearization)?;
        belief.transform(
            self.view_linearization(&linearization, &noise),
            &linearization.column(self.columns)[..self.noise.width()],
        )
    }
}

impl<To: Dim, From: Dim> ConditionalSampler for Nonlinear<To, From> {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: self.columns, input: self.inputs, draw: self.noise.width() }
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let mut pairs =
            states.chunks_exact(self.columns).zip(out.chunks_exact_mut(self.noise.width()));
        pairs.try_for_each(|(from, to)| self.write_mean(step, from, to))?;
        self.noise.add_noise(rng, out);
        Ok(())
    }
}

impl<To: Dim, From: Dim> ConditionalDensity for Nonlinear<To, From> {
    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.noise.width()]
    }

    fn add_log_weights(
        &self,
        step: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let (log_density, mut mean) = (self.noise.create_log_density(x)?, zeros(x.len()));
        for (state, out) in states.chunks_exact(self.columns).zip(out) {
            self.write_mean(step, state, &mut mean)?;
            self.unwrap_angles(x, &mut mean);
            *out += log_density(&mean);
        }
        Ok(())
    }
}

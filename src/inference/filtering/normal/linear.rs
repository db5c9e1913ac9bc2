//! Linear maps with normal noise: the dynamics and the emission of a Kalman filter.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nalgebra::{DMatrix, DVector, Dim, Dyn, Matrix, Storage, Vector};

use super::NormalBelief;
use super::noise::NoiseFactor;
use super::root::LinearGaussianView;
use crate::error::{require_all_finite, require_count};
use crate::filtering::ConditionalWidths;
use crate::filtering::{
    ConditionalDensity, ConditionalSampler, Dynamics, Emission, PredictiveEmission, StateBelief,
    Step,
};
use crate::linalg::sum_congruences;
use crate::numeric::linalg::add_scaled;
use crate::numeric::{SeededRng, require_size, zeros};
use crate::simd::dense::{Product, multiply};
use crate::simd::panel::{LINE, Panel, Shape, View, ViewMut};
use crate::{Error, ErrorKind, Result};

/// `to = M from + B u + b + noise`, where `u` is a step's control inputs.
///
/// As dynamics, `from` is the previous state; as an emission, the current one. The noise may be
/// singular, or zero.
///
/// ```
/// use goal::prelude::*;
///
/// // A tank that leaks a tenth, and is filled by a known flow.
/// let tank = Linear::new(&matrix![0.9], &matrix![0.0])?.with_control(&matrix![1.0])?;
/// let gauge = Linear::new(&matrix![1.0], &matrix![4.0])?;
/// let model = StateSpace::new(NormalBelief::with(&vector![10.0], &matrix![0.0])?, tank, gauge)?;
/// let series = Series::new(&[9.0, 15.0])?.with_inputs(&[0.0, 5.0])?;
/// assert_relative_eq!(model.filter(&series)?.means()[1], 14.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
pub struct Linear<To = Dyn, From = Dyn> {
    /// One for all the steps, or one for each.
    pub(super) matrices: Arc<[Panel]>,
    pub(super) noises: Arc<[NoiseFactor]>,
    offset: Option<Panel>,
    control: Option<Panel>,
    /// The first matrix and the first noise factor, replicated into `LINE` lanes.
    batched: Option<[Panel; 2]>,
    /// Identifies the matrices and noises, so that factors computed from them can be cached.
    id: u64,
    sizes: PhantomData<(To, From)>,
}

impl<To: Dim, From: Dim> fmt::Debug for Linear<To, From> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Linear");
        fields.field("matrix", &self.matrix()).field("noise", &self.noise());
        fields.field("offset", &self.offset()).field("control", &self.control()).finish()
    }
}

/// Validates that `matrix` is finite, with `rows` rows and a valid number of columns, and copies it.
pub(super) fn checked<R: Dim, C: Dim>(
    name: &str,
    matrix: &Matrix<f64, R, C, impl Storage<f64, R, C>>,
    rows: usize,
) -> Result<Panel> {
    require_count(&format!("rows in the {name}"), rows, matrix.nrows())?;
    require_size(&format!("the number of columns in the {name}"), matrix.ncols())?;
    require_all_finite(name, &matrix.iter().copied().collect::<Vec<_>>())?;
    Ok(Panel::from_fn(matrix.shape(), 1, |i, j| matrix[(i, j)]))
}

pub(super) fn to_matrix(panel: &Panel) -> DMatrix<f64> {
    DMatrix::from_iterator(panel.shape.rows, panel.shape.columns, panel.lane(0))
}

/// The index for `step` into a list of `len` matrices. A list of one applies to every step.
#[inline]
fn get_step_index(len: usize, step: usize) -> Result<usize> {
    if len == 1 || step < len {
        return Ok(step.min(len - 1));
    }
    let reason = format!("the matrices that vary in time end after {len} steps");
    Err(Error::new(ErrorKind::ShapeMismatch, reason))
}

impl<To: Dim, From: Dim> Linear<To, From> {
    /// The map with the matrix `M`, and noise of this symmetric, positive semidefinite covariance.
    pub fn new(
        matrix: &Matrix<f64, To, From, impl Storage<f64, To, From>>,
        noise: &Matrix<f64, To, To, impl Storage<f64, To, To>>,
    ) -> Result<Self> {
        Self::varying(std::slice::from_ref(matrix), std::slice::from_ref(noise))
    }

    /// The map with a matrix and a covariance for each row of the data. A list of one serves every
    /// step. Dynamics lead *to* their row, so theirs is unused at the start of a sequence.
    pub fn varying(
        matrices: &[Matrix<f64, To, From, impl Storage<f64, To, From>>],
        noises: &[Matrix<f64, To, To, impl Storage<f64, To, To>>],
    ) -> Result<Self> {
        require_size("the number of matrices", matrices.len())?;
        require_size("the number of covariances", noises.len())?;
        let (rows, columns) = matrices[0].shape();
        let add_step = |len: usize, step: usize| {
            move |error: Error| if len > 1 { error.at_step(None, step) } else { error }
        };
        let matrix = |(step, matrix): (usize, &Matrix<f64, To, From, _>)| {
            let checked_size = require_count("columns in the matrix", columns, matrix.ncols());
            checked_size
                .and_then(|()| checked("matrix", matrix, rows))
                .map_err(add_step(matrices.len(), step))
        };
        let noise = |(step, noise): (usize, &Matrix<f64, To, To, _>)| {
            let checked_size =
                require_count("rows", rows, noise.nrows()).and_then(|()| NoiseFactor::new(noise));
            checked_size
                .map_err(|error| error.within("the noise"))
                .map_err(add_step(noises.len(), step))
        };
        let matrices = matrices.iter().enumerate().map(matrix).collect::<Result<_>>()?;
        Ok(Self::of(matrices, noises.iter().enumerate().map(noise).collect::<Result<_>>()?))
    }

    pub(super) fn of(matrices: Arc<[Panel]>, noises: Arc<[NoiseFactor]>) -> Self {
        const MAX_BATCHED_SIZE: usize = 32;
        let Shape { rows, columns, .. } = matrices[0].shape;
        let widen =
            |panel: &Panel| Panel::from_fn((rows, panel.shape.columns), LINE, |i, j| panel[(i, j)]);
        let supports_batches =
            matrices.len() + noises.len() == 2 && rows.max(columns) <= MAX_BATCHED_SIZE;
        let batched = supports_batches.then(|| [&matrices[0], &noises[0].lower].map(widen));
        Self { batched, ..Self::create_unbatched(matrices, noises) }
    }

    /// A map for one lane, without validation. `lower` is a lower triangular factor of the noise.
    pub(crate) fn from_factor(matrix: &DMatrix<f64>, lower: &DMatrix<f64>) -> Self {
        let matrix = Panel::from_fn(matrix.shape(), 1, |i, j| matrix[(i, j)]);
        Self::create_unbatched(Arc::from([matrix]), Arc::from([NoiseFactor::of_factor(lower)]))
    }

    fn create_unbatched(matrices: Arc<[Panel]>, noises: Arc<[NoiseFactor]>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            batched: None,
            matrices,
            noises,
            offset: None,
            control: None,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            sizes: PhantomData,
        }
    }

    /// The same map, with the constant `b`.
    #[doc(alias = "intercept")]
    pub fn with_offset(self, offset: &Vector<f64, To, impl Storage<f64, To>>) -> Result<Self> {
        Ok(Self { offset: Some(checked("offset", offset, self.shape().0)?), ..self })
    }

    /// The same map, with the matrix `B`, which has a column for each control input.
    pub fn with_control<Inputs: Dim>(
        self,
        control: &Matrix<f64, To, Inputs, impl Storage<f64, To, Inputs>>,
    ) -> Result<Self> {
        Ok(Self { control: Some(checked("control matrix", control, self.shape().0)?), ..self })
    }

    /// A copy with each part that is `Some` replaced, without validation. `noise` is a lower triangular factor.
    pub(crate) fn with_replaced_parts(
        &self,
        [matrix, noise, offset, control]: [Option<&DMatrix<f64>>; 4],
    ) -> Self {
        let panel =
            |matrix: &DMatrix<f64>| Panel::from_fn(matrix.shape(), 1, |i, j| matrix[(i, j)]);
        let matrices =
            matrix.map_or_else(|| self.matrices.clone(), |matrix| Arc::from([panel(matrix)]));
        let noises = noise.map_or_else(
            || self.noises.clone(),
            |lower| Arc::from([NoiseFactor::of_factor(lower)]),
        );
        let (offset, control) = (
            offset.map(panel).or_else(|| self.offset.clone()),
            control.map(panel).or_else(|| self.control.clone()),
        );
        Self { offset, control, ..Self::of(matrices, noises) }
    }

    /// The same map, with its sizes in other types.
    pub(crate) fn resized<A, B>(self) -> Linear<A, B> {
        let Self { matrices, noises, offset, control, batched, id, .. } = self;
        Linear { matrices, noises, offset, control, batched, id, sizes: PhantomData }
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.matrices[0].shape.rows, self.matrices[0].shape.columns)
    }

    pub(crate) fn has_varying_matrix(&self) -> bool {
        self.matrices.len() > 1
    }

    pub(crate) fn has_varying_noise(&self) -> bool {
        self.noises.len() > 1
    }

    pub(crate) fn is_time_varying(&self) -> bool {
        self.has_varying_matrix() || self.has_varying_noise()
    }

    /// The matrix `M`; the first, if it varies.
    pub fn matrix(&self) -> DMatrix<f64> {
        self.matrix_at(0)
    }

    pub(crate) fn matrix_at(&self, step: usize) -> DMatrix<f64> {
        to_matrix(&self.matrices[step.min(self.matrices.len() - 1)])
    }

    /// Rejects a step beyond the last of the matrices that vary in time.
    pub(crate) fn require_matrix_at(&self, step: usize) -> Result<()> {
        get_step_index(self.matrices.len(), step).map(drop)
    }

    /// The covariance of the noise; the first, if it varies.
    pub fn noise(&self) -> DMatrix<f64> {
        let lower = self.noise_factor();
        &lower * lower.transpose()
    }

    pub(crate) fn noise_factor(&self) -> DMatrix<f64> {
        self.noises[0].factor()
    }

    /// The constant `b`, if there is one.
    pub fn offset(&self) -> Option<DVector<f64>> {
        self.offset.as_ref().map(|offset| to_matrix(offset).column(0).into())
    }

    /// The matrix `B`, if there is one.
    pub fn control(&self) -> Option<DMatrix<f64>> {
        self.control.as_ref().map(to_matrix)
    }

    fn input_width(&self) -> usize {
        self.control.as_ref().map_or(0, |control| control.shape.columns)
    }

    /// The matrix and the noise at `step`, for a belief of `lanes` lanes.
    #[inline]
    fn view_at(&self, step: Step<'_>, lanes: usize) -> Result<LinearGaussianView<'_>> {
        let (i, j) = (
            get_step_index(self.matrices.len(), step.index)?,
            get_step_index(self.noises.len(), step.index)?,
        );
        let (noise, key) = (&self.noises[j], Some([self.id, i as u64, j as u64]));
        Ok(match self.batched.as_ref().filter(|_| lanes > 1) {
            Some([matrix, lower]) => {
                LinearGaussianView { matrix: matrix.view(), lower: lower.view(), noise, key }
            }
            None => LinearGaussianView {
                matrix: self.matrices[i].view(),
                lower: noise.lower.view(),
                noise,
                key,
            },
        })
    }

    /// Adds `B u + b` to each of the `lanes` of `out`.
    #[inline]
    fn add_control_and_offset(&self, step: Step<'_>, lanes: usize, out: &mut [f64]) {
        match &self.offset {
            Some(offset) if lanes == 1 => add_scaled(out, 1.0, offset.column(0)),
            Some(offset) => (out.chunks_exact_mut(lanes).zip(offset.column(0)))
                .for_each(|(row, b)| row.iter_mut().for_each(|x| *x += b)),
            None => {}
        }
        if let Some(control) = &self.control {
            for (j, input) in step.input.chunks_exact(lanes).enumerate() {
                (out.chunks_exact_mut(lanes).zip(control.column(j)))
                    .for_each(|(row, &b)| add_scaled(row, b, input));
            }
        }
    }

    /// Returns a function that writes `matrix · mean + B u + b` in every lane.
    #[inline]
    fn create_mean_writer(
        &self,
        step: Step<'_>,
        matrix: View<'_>,
    ) -> impl Fn(View<'_>, ViewMut<'_>) {
        move |mean, mut out| {
            multiply(out.view_mut(), matrix, mean, Product::PLAIN);
            self.add_control_and_offset(step, mean.shape.lanes, out.column_mut(0));
        }
    }

    /// Writes the mean of `to` given `from`.
    pub(crate) fn write_mean(&self, step: Step<'_>, from: &[f64], to: &mut [f64]) {
        let matrix = &self.matrices[step.index.min(self.matrices.len() - 1)];
        to.fill(0.0);
        from.iter().enumerate().for_each(|(j, &x)| add_scaled(to, x, matrix.column(j)));
        self.add_control_and_offset(step, 1, to);
    }
}

impl<N: Dim> Linear<N, N> {
    /// The stationary distribution of these dynamics, under no input: the usual initial belief of an
    /// autoregression. It is an error unless every eigenvalue of the matrix is inside the unit circle.
    pub fn stationary(&self) -> Result<NormalBelief<N>> {
        let (n, columns) = self.shape();
        require_count("columns in the matrix", n, columns)?;
        let (matrix, offset) = (self.matrix(), self.offset().unwrap_or_else(|| DVector::zeros(n)));
        let covariance = sum_congruences(&matrix, self.noise()).filter(|_| !self.is_time_varying());
        let mean = (DMatrix::identity(n, n) - matrix).lu().solve(&offset);
        let Some((mean, covariance)) = mean.zip(covariance) else {
            let reason = "the dynamics have no stationary distribution: they do not decay, or they vary in time";
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        };
        Ok(NormalBelief::of_factor(mean.as_slice(), &NoiseFactor::new(&covariance)?.factor(), 0))
    }
}

impl<N: Dim> Dynamics<NormalBelief<N>> for Linear<N, N> {
    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("rows in the matrix", belief.width(), self.shape().0)?;
        require_count("columns in the matrix", belief.width(), self.shape().1)
    }

    fn inputs(&self) -> usize {
        self.input_width()
    }

    #[inline]
    fn predict(&self, step: Step<'_>, belief: &mut NormalBelief<N>) -> Result<()> {
        let map = self.view_at(step, belief.root.status.lanes)?;
        belief.root.predict(map, self.create_mean_writer(step, map.matrix))
    }

    fn supports_batches(&self) -> bool {
        self.batched.is_some()
    }
}

impl<M: Dim, N: Dim> Emission<NormalBelief<N>> for Linear<M, N> {
    fn width(&self) -> usize {
        self.shape().0
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.shape().0]
    }

    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("columns in the matrix", belief.width(), self.shape().1)
    }

    fn inputs(&self) -> usize {
        self.input_width()
    }

    #[inline]
    fn update(&self, step: Step<'_>, belief: &mut NormalBelief<N>, x: &[f64]) -> Result<f64> {
        let map = self.view_at(step, belief.root.status.lanes)?;
        belief.root.update(map, x, self.create_mean_writer(step, map.matrix))
    }

    fn supports_batches(&self) -> bool {
        self.batched.is_some() && !self.noises[0].is_singular
    }
}

impl<M: Dim, N: Dim> PredictiveEmission<NormalBelief<N>> for Linear<M, N> {
    type Forecast = NormalBelief<M>;

    fn forecast(&self, step: Step<'_>, belief: &NormalBelief<N>) -> Result<NormalBelief<M>> {
        let (map, mut mean) = (self.view_at(step, 1)?, zeros(self.shape().0));
        self.write_mean(step, belief.mean_values(), &mut mean);
        belief.transform(map, &mean)
    }
}

impl<To: Dim, From: Dim> ConditionalSampler for Linear<To, From> {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: self.shape().1, input: self.input_width(), draw: self.shape().0 }
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let (noise, (rows, columns)) = (self.view_at(step, 1)?.noise, self.shape());
        (states.chunks_exact(columns).zip(out.chunks_exact_mut(rows)))
            .for_each(|(from, to)| self.write_mean(step, from, to));
        noise.add_noise(rng, out);
        Ok(())
    }
}

impl<To: Dim, From: Dim> ConditionalDensity for Linear<To, From> {
    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.shape().0]
    }

    fn add_log_weights(
        &self,
        step: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let (log_density, mut mean) =
            (self.view_at(step, 1)?.noise.create_log_density(x)?, zeros(x.len()));
        for (state, out) in states.chunks_exact(self.shape().1).zip(out) {
            self.write_mean(step, state, &mut mean);
            *out += log_density(&mean);
        }
        Ok(())
    }
}

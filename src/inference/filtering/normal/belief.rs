//! A normal belief, which may have zero variance in some directions and be diffuse in others.

use std::fmt;

use nalgebra::allocator::Allocator;
use nalgebra::{
    DMatrix, DVector, DefaultAllocator, Dim, Dyn, Matrix, OMatrix, OVector, Storage, U1, Vector,
};

use super::NormalTrack;
use super::diffuse::{write_covariance, write_diffuse_product};
use super::noise::NoiseFactor;
use super::root::{LinearGaussianView, Root, STEADY_STATE_TOLERANCE};
use crate::distributions::MultivariateNormal;
use crate::error::{in_range, require_all_finite, require_count};
use crate::family::Standard;
use crate::filtering::{BatchedBelief, StateBelief};
use crate::geometry::Point;
use crate::numeric::linalg::add_scaled;
use crate::numeric::{IntoDim, MAX_SIZE, SeededRng, zeros};
use crate::simd::dense::{Product, multiply};
use crate::simd::noise::fill_normal;
use crate::simd::panel::{LINE, Panel, View};
use crate::{Error, Result};

/// A normal belief about a state of `N` numbers.
///
/// Unlike a [`MultivariateNormal`] it need not have a density: its covariance may be singular, or
/// infinite in some directions.
pub struct NormalBelief<N = Dyn> {
    pub(super) size: N,
    pub(super) root: Root,
}

impl<N: Dim> Clone for NormalBelief<N> {
    fn clone(&self) -> Self {
        Self { size: self.size, root: self.root.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.size = source.size;
        self.root.clone_from(&source.root);
    }
}

impl<N: Dim> fmt::Debug for NormalBelief<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = self.summary();
        let (mean, covariance) = summary.split_at(self.width());
        f.debug_struct("NormalBelief")
            .field("mean", &mean)
            .field("covariance", &covariance)
            .finish()
    }
}

impl<N: Dim> From<&Point<Standard, MultivariateNormal<N>>> for NormalBelief<N> {
    fn from(normal: &Point<Standard, MultivariateNormal<N>>) -> Self {
        let (n, p) = (normal.manifold().d(), normal.coords());
        Self::of_factor(&p[..n], &DMatrix::from_column_slice(n, n, &p[n..]), 0)
    }
}

impl<N: Dim> NormalBelief<N> {
    /// The belief with this mean and this symmetric, positive semidefinite covariance.
    pub fn with(
        mean: &Vector<f64, N, impl Storage<f64, N>>,
        covariance: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
    ) -> Result<Self> {
        let mean: Vec<f64> = mean.iter().copied().collect();
        require_count("rows in the covariance", mean.len(), covariance.nrows())?;
        require_all_finite("mean", &mean)?;
        Ok(Self::of_factor(&mean, &NoiseFactor::new(covariance)?.factor(), 0))
    }

    /// The diffuse belief: the exact limit as the variance tends to infinity.
    ///
    /// The first observed values only determine the state. They add nothing to the log-likelihood,
    /// which is then that of the later values conditional on them.
    #[doc(alias = "flat")]
    pub fn diffuse(size: impl IntoDim<Dim = N>) -> Result<Self> {
        let n = size.into_dim().value();
        const MAX_STATE_DIMENSION: usize = MAX_SIZE.isqrt();
        Error::require(
            (1..=MAX_STATE_DIMENSION).contains(&n),
            "the size of the state",
            n,
            format_args!("from 1 to {MAX_STATE_DIMENSION}"),
        )?;
        Self::of_factor(&vec![0.0; n], &DMatrix::zeros(n, n), 0).forgetting(0..n)
    }

    /// The same belief, diffuse in these columns.
    pub fn forgetting(&self, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (n, mut factor, mut diffuse_count) =
            (self.width(), self.factor(), self.root.status.diffuse_count);
        for column in columns {
            Error::require(column < n, "a column to forget", column, format_args!("below {n}"))?;
            let basis_vector = DVector::from_fn(n, |i, _| f64::from(i == column));
            if !factor
                .column_iter()
                .rev()
                .take(diffuse_count)
                .any(|diffuse_column| diffuse_column == basis_vector)
            {
                factor.extend([basis_vector]);
                diffuse_count += 1;
            }
        }
        Ok(Self::of_factor(self.mean_values(), &factor, diffuse_count))
    }

    /// The belief `mean + factor u`. The last `diffuse_count` entries of `u` are diffuse, and the others
    /// standard normal.
    pub(crate) fn of_factor(mean: &[f64], factor: &DMatrix<f64>, diffuse_count: usize) -> Self {
        let factor = Panel::from_fn(factor.shape(), 1, |i, j| factor[(i, j)]);
        let root =
            Root::new(Panel::from_fn((mean.len(), 1), 1, |i, _| mean[i]), factor, diffuse_count);
        Self { size: N::from_usize(mean.len()), root }
    }

    /// The belief about the output of `map`, given the `mean` of that output.
    pub(super) fn transform<M: Dim>(
        &self,
        map: LinearGaussianView<'_>,
        mean: &[f64],
    ) -> Result<NormalBelief<M>> {
        let (m, factor, diffuse_count) =
            (mean.len(), self.state_rows(), self.root.status.diffuse_count);
        let (columns, normal_count) = (factor.shape.columns, factor.shape.columns - diffuse_count);
        let mut joint =
            Panel::from_fn((m, m + columns), 1, |i, j| if j < m { map.lower[(i, j)] } else { 0.0 });
        multiply(joint.view_mut().columns(m..m + normal_count), map.matrix, factor, Product::PLAIN);
        write_diffuse_product(
            map.matrix,
            factor.columns(normal_count..columns),
            joint.view_mut().columns(m + normal_count..m + columns),
        );
        let joint = DMatrix::from_iterator(m, m + columns, joint.lane(0));
        in_range("the forecast", joint.norm_squared() + mean.iter().sum::<f64>())?;
        Ok(NormalBelief::of_factor(mean, &joint, diffuse_count))
    }

    /// The same belief, with its size in another type.
    pub(crate) fn resized<M: Dim>(self) -> NormalBelief<M> {
        NormalBelief { size: M::from_usize(self.width()), root: self.root }
    }

    pub(crate) fn factor(&self) -> DMatrix<f64> {
        let factor = self.state_rows();
        DMatrix::from_iterator(self.width(), factor.shape.columns, factor.lane(0))
    }

    /// The state's rows of the covariance factor.
    pub(super) fn state_rows(&self) -> View<'_> {
        self.root.factor().rows(0, self.width())
    }

    pub(crate) fn mean_values(&self) -> &[f64] {
        &self.root.mean.column(0)[..self.width() * self.root.status.lanes]
    }

    /// The mean. In a direction that is still diffuse it is arbitrary.
    pub fn mean(&self) -> OVector<f64, N>
    where
        DefaultAllocator: Allocator<N>,
    {
        OVector::from_column_slice_generic(self.size, U1, self.mean_values())
    }

    /// The covariance, which is infinite wherever the belief is still diffuse.
    pub fn covariance(&self) -> OMatrix<f64, N, N>
    where
        DefaultAllocator: Allocator<N, N>,
    {
        OMatrix::from_column_slice_generic(self.size, self.size, &self.summary()[self.width()..])
    }

    /// Whether the variance is infinite in some direction.
    pub fn is_diffuse(&self) -> bool {
        let (factor, diffuse_count) = (self.state_rows(), self.root.status.diffuse_count);
        factor
            .columns(factor.shape.columns - diffuse_count..factor.shape.columns)
            .lane(0)
            .any(|x| x != 0.0)
    }

    /// The number of diffuse directions.
    pub(crate) fn diffuse_rank(&self) -> usize {
        if self.is_diffuse() { self.root.status.diffuse_count } else { 0 }
    }

    pub(super) fn require_proper(&self, what: &str) -> Result<()> {
        if self.is_diffuse() { Err(create_diffuse_error(what)) } else { Ok(()) }
    }

    pub(super) fn summary(&self) -> Vec<f64> {
        let mut summary = vec![0.0; self.summary_len()];
        self.write_summary(&mut Panel::default(), &mut summary);
        summary
    }

    /// Writes the mean and then the column-major covariance to `out`. `square` is scratch memory.
    fn write_summary(&self, square: &mut Panel, out: &mut [f64]) {
        let (factor, status) = (self.state_rows(), self.root.status);
        let (columns, (mean, covariance)) =
            (factor.shape.columns, out.split_at_mut(status.n * status.lanes));
        let normal_columns = factor.columns(0..columns - status.diffuse_count);
        square.reshape(status.n, status.n, status.lanes);
        multiply(square.view_mut(), normal_columns, normal_columns, Product::SYMMETRIC);
        mean.copy_from_slice(self.mean_values());
        write_covariance(
            square,
            factor.columns(columns - status.diffuse_count..columns),
            covariance,
        );
    }
}

pub(super) fn create_diffuse_error(what: &str) -> Error {
    Error::boundary(format!("a belief that is still diffuse cannot be {what}"))
}

impl<N: Dim> BatchedBelief for NormalBelief<N> {
    /// Only a small state is batched. A large one fills the SIMD vectors alone, and a batch would exceed the cache.
    fn select_lane_count(&self, rows: usize) -> usize {
        let fits = self.width() <= 12 && self.state_rows().shape.columns == self.width();
        if fits && self.root.status.diffuse_count == 0 && rows >= 1024 { LINE } else { 1 }
    }

    fn widen(&mut self, lanes: usize) {
        let (factor, status) = (self.state_rows(), self.root.status);
        let factor = Panel::from_fn((status.n, factor.shape.columns), lanes, |i, j| factor[(i, j)]);
        let mean = Panel::from_fn((status.n, 1), lanes, |i, _| self.root.mean[(i, 0)]);
        self.root = Root::new(mean, factor, status.diffuse_count);
        self.root.status.stores_backward_map = status.stores_backward_map;
    }

    fn lane(&self, lane: usize) -> Vec<f64> {
        self.root
            .mean
            .view()
            .rows(0, self.width())
            .lane(lane)
            .chain(self.state_rows().lane(lane))
            .collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        let (n, values) = (self.width(), &mut values.iter().copied());
        self.root.mean.view_mut().rows(0, n).set_lane(lane, values);
        self.root.factor_mut().set_lane(lane, values);
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        let n = self.width();
        (0..n).all(|i| {
            let row = || (n + i..a.len()).step_by(n);
            let deviation = row().map(|index| a[index].abs()).fold(0.0, f64::max);
            (a[i] - b[i]).abs() <= 1e-12 * deviation + 1e-15 * a[i].abs()
                && row().all(|index| {
                    (a[index] - b[index]).abs() <= 50.0 * STEADY_STATE_TOLERANCE * deviation
                })
        })
    }
}

impl<N: Dim> StateBelief for NormalBelief<N> {
    type Track = NormalTrack;

    #[inline]
    fn width(&self) -> usize {
        self.size.value()
    }

    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()> {
        self.require_proper("drawn from: begin the model at a `NormalBelief::with`")?;
        let (factor, mut standard_normals) =
            (self.state_rows(), zeros(self.state_rows().shape.columns));
        for state in out.chunks_exact_mut(self.width()) {
            fill_normal(rng, &mut standard_normals);
            state.copy_from_slice(self.mean_values());
            standard_normals
                .iter()
                .enumerate()
                .for_each(|(j, &u)| add_scaled(state, u, factor.column(j)));
        }
        Ok(())
    }

    fn summary_len(&self) -> usize {
        self.width() * (self.width() + 1)
    }

    fn summarize(&mut self, out: &mut [f64]) {
        let mut square = std::mem::take(&mut self.root.scratch.buffer);
        self.write_summary(&mut square, out);
        self.root.scratch.buffer = square;
    }

    fn track(&self, summaries: Vec<f64>, log_likelihood: f64) -> NormalTrack {
        NormalTrack::new(self.width(), summaries, log_likelihood)
    }
}

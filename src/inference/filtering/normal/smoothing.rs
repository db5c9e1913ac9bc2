//! The backward pass of a normal belief.
//!
//! The filter stores `zₜ = m + F uₜ` and `uₜ₋₁ = c + J uₜ + R r`, where `r` is standard normal and independent
//! of later data. `J` and `R` are blocks of an orthogonal matrix. So the backward pass inverts nothing and
//! amplifies no error, even if the prediction is singular.

use nalgebra::Dim;

use super::NormalBelief;
use super::belief::create_diffuse_error;
use super::diffuse::{write_covariance, write_diffuse_product};
use super::root::STEADY_STATE_TOLERANCE;
use crate::Result;
use crate::filtering::history::{History, StepRecord};
use crate::filtering::recursion::{ForwardCache, for_each_lane};
use crate::filtering::{BackwardRecursion, BatchedBelief, Dynamics, Smoothable, StateBelief};
use crate::numeric::{SeededRng, zeros};
use crate::simd::dense::{Product, copy, multiply, rows_agree, set_diagonal, symmetrize};
use crate::simd::noise::fill_normal;
use crate::simd::panel::{LINE, Panel, Shape, View};
use crate::simd::prefetch::PrefetchRange;

impl<N: Dim> ForwardCache for NormalBelief<N> {
    fn store_forward_pass(&mut self) {
        // Discard cached factors: they may be from a run that stored no backward map, or a different one.
        self.widen(1);
        self.root.status.stores_backward_map = true;
    }

    #[inline]
    fn record(&mut self, history: &mut History, _: u32) {
        let is_new = self.root.take_change();
        let (root, status) = (&self.root, self.root.status);
        let (factor, conditional_factor) = (root.factor(), root.conditional_factor());
        let max_column_len =
            Shape { rows: status.n + status.max_column_count, ..factor.shape }.lines() * LINE;
        history.push(&[root.mean.column(0)], max_column_len);
        if !is_new && history.reuse_shared() {
            return;
        }
        let sizes = [
            factor.shape.rows,
            factor.shape.columns,
            status.diffuse_count,
            conditional_factor.shape.rows,
            0,
            0,
            0,
            0,
        ];
        let written = history.store_shared(LINE + 2 * max_column_len * status.n, |values| {
            conditional_factor.append_to(values);
            factor.append_to(values);
            // `sizes` is stored last, so that it also pads the last column's lower rows.
            values.extend(sizes.map(|size| size as f64));
        });
        self.root.scratch.workspace.prefetch_range = PrefetchRange::behind(written, 1, 0).begin();
    }
}

/// A view of one step's record, in the notation of the module docs.
struct BackwardMap<'a> {
    /// `[m; c]`, `[F; J]` and `R`.
    mean: View<'a>,
    factor: View<'a>,
    conditional_factor: View<'a>,
    diffuse_count: usize,
    /// Where the rows of the previous coordinates begin.
    first_previous_row: usize,
}

impl<'a> BackwardMap<'a> {
    #[inline]
    fn new(StepRecord { per_step, shared, .. }: StepRecord<'a>, lanes: usize) -> Self {
        let [rows, columns, diffuse_count, previous_row_count] =
            [0, 1, 2, 3].map(|i| shared[shared.len() - LINE + i] as u32 as usize);
        let shape = Shape { rows, columns, lanes };
        let conditional_shape =
            Shape { rows: previous_row_count, columns: previous_row_count, lanes };
        Self {
            mean: Panel::over(per_step, Shape { columns: 1, ..shape }),
            factor: Panel::over(
                &shared[conditional_shape.lines() * LINE * previous_row_count..],
                shape,
            ),
            conditional_factor: Panel::over(shared, conditional_shape),
            diffuse_count,
            first_previous_row: rows - previous_row_count,
        }
    }

    /// Writes the state, and then the previous coordinates, for the coordinates `u`.
    #[inline]
    fn apply(&self, u: View<'_>, out: &mut Panel) {
        out.assign(self.mean);
        multiply(out.view_mut(), self.factor, u, Product::ADDED);
    }
}

/// The distribution of a step's coordinates `u`, given the whole sequence.
#[derive(Default)]
pub(crate) struct GaussianSmootherState {
    n: usize,
    lanes: usize,
    mean: Panel,
    /// The covariance of `u`, without its diffuse part.
    u_covariance: Panel,
    /// The diffuse directions of `u`, one per column.
    diffuse: Panel,
    /// The covariance of the next state with `u`, if the summary includes `Cov(zₜ₊₁, zₜ)`.
    cross_covariance: Option<Panel>,
    /// The address of the last record's shared part, and the number of consecutive steps with that part in
    /// which `u_covariance` did not change.
    steady_state: (usize, usize),
    joint: Panel,
    scratch: [Panel; 4],
    summary: Vec<f64>,
}

impl GaussianSmootherState {
    /// The summary is the mean and the covariance; and if `lagged`, then `Cov(zₜ₊₁, zₜ)`.
    pub fn new(n: usize, lanes: usize, lagged: bool) -> Self {
        let square =
            |diagonal: f64| Panel::from_fn((n, n), lanes, |i, j| diagonal * f64::from(i == j));
        Self {
            n,
            lanes,
            mean: Panel::from_fn((n, 1), lanes, |_, _| 0.0),
            u_covariance: square(1.0),
            cross_covariance: lagged.then(|| square(0.0)),
            summary: vec![0.0; n * (1 + n + n * usize::from(lagged)) * lanes],
            ..Self::default()
        }
    }

    /// Initializes `lane` at the last step of a sequence, where the smoothed belief equals the filtered one.
    fn initialize_lane(&mut self, backward_map: &BackwardMap<'_>, lane: usize) {
        let (q, lanes) = (backward_map.factor.shape.columns, self.lanes);
        let normal_count = q - backward_map.diffuse_count;
        self.mean.reshape(q, 1, lanes);
        self.mean.set_lane(lane, &mut std::iter::repeat(0.0));
        self.u_covariance.reshape(q, q, lanes);
        self.u_covariance.set_lane(
            lane,
            &mut (0..q * q)
                .map(|index| f64::from(index % (q + 1) == 0 && index / q < normal_count)),
        );
        self.diffuse.reshape(q, backward_map.diffuse_count, 1);
        set_diagonal(self.diffuse.view_mut(), 0.0);
        (0..backward_map.diffuse_count).for_each(|j| self.diffuse[(normal_count + j, j)] = 1.0);
        if let Some(cross_covariance) = &mut self.cross_covariance {
            cross_covariance.reshape(self.n, q, lanes);
            cross_covariance.set_lane(lane, &mut std::iter::repeat(0.0));
        }
        self.steady_state.1 = 0;
    }

    /// Writes this step's covariances to `summary`, and replaces `u_covariance` by the previous step's.
    /// Returns whether it is unchanged (the steady state).
    fn step_covariance_back(
        &mut self,
        backward_map: &BackwardMap<'_>,
        prefetch_range: &PrefetchRange,
    ) -> bool {
        let (n, lanes, [product, square, next, diffuse]) = (self.n, self.lanes, &mut self.scratch);
        let (state_rows, previous_rows) = (
            backward_map.factor.rows(0, n),
            backward_map.factor.rows_from(backward_map.first_previous_row),
        );
        let (covariance, lagged) = self.summary[n * lanes..].split_at_mut(n * n * lanes);
        square.reshape(n, n, lanes);
        product.reshape(backward_map.factor.shape.rows, backward_map.factor.shape.columns, lanes);
        multiply(
            product.view_mut(),
            backward_map.factor,
            self.u_covariance.view(),
            Product { prefetch_range: Some(prefetch_range), ..Product::PLAIN },
        );
        if let Some(cross_covariance) = &mut self.cross_covariance {
            multiply(square.view_mut(), cross_covariance.view(), state_rows, Product::OUTER);
            for (j, out) in lagged.chunks_exact_mut(n * lanes).enumerate() {
                out.copy_from_slice(&square.column(j)[..n * lanes]);
            }
            cross_covariance.reshape(n, previous_rows.shape.rows, lanes);
            multiply(
                cross_covariance.view_mut(),
                product.view().rows(0, n),
                previous_rows,
                Product::OUTER,
            );
        }
        multiply(square.view_mut(), product.view().rows(0, n), state_rows, Product::SYMMETRIC);
        diffuse.reshape(backward_map.factor.shape.rows, self.diffuse.shape.columns, 1);
        write_diffuse_product(backward_map.factor, self.diffuse.view(), diffuse.view_mut());
        write_covariance(square, diffuse.view(), covariance);
        if diffuse.shape.columns > 0 {
            self.diffuse.assign(diffuse.view().rows_from(backward_map.first_previous_row));
        }
        next.reshape(previous_rows.shape.rows, previous_rows.shape.rows, lanes);
        multiply(
            next.view_mut(),
            product.view().rows_from(backward_map.first_previous_row),
            previous_rows,
            Product::SYMMETRIC,
        );
        multiply(
            next.view_mut(),
            backward_map.conditional_factor,
            backward_map.conditional_factor,
            Product { adds: true, ..Product::SYMMETRIC },
        );
        symmetrize(next.view_mut());
        std::mem::swap(&mut self.u_covariance, next);
        diffuse.shape.columns == 0
            && rows_agree(self.u_covariance.view(), next.view(), STEADY_STATE_TOLERANCE)
    }
}

impl BatchedBelief for GaussianSmootherState {
    fn lane(&self, lane: usize) -> Vec<f64> {
        [&self.mean, &self.u_covariance]
            .into_iter()
            .chain(&self.cross_covariance)
            .flat_map(|panel| panel.lane(lane))
            .collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        let (panels, values) =
            ([&mut self.mean, &mut self.u_covariance], &mut values.iter().copied());
        panels
            .into_iter()
            .chain(&mut self.cross_covariance)
            .for_each(|panel| panel.set_lane(lane, values));
        self.steady_state.1 = 0;
    }

    /// The coordinates have variances of at most 1, and `cross_covariance` follows from the same step.
    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        let close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-12 * a.abs().max(1.0);
        a.iter().zip(b).all(close)
    }
}

impl BackwardRecursion for GaussianSmootherState {
    #[inline]
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let (backward_map, address) =
            (BackwardMap::new(record, self.lanes), record.shared.as_ptr().addr());
        for_each_lane(ends).for_each(|lane| self.initialize_lane(&backward_map, lane));
        let steady_step_count =
            if self.steady_state.0 == address { self.steady_state.1 } else { 0 };
        self.steady_state = (
            address,
            if steady_step_count >= 2
                || self.step_covariance_back(
                    &backward_map,
                    &PrefetchRange::over(record.earlier[1]).defer_if_long(),
                )
            {
                steady_step_count + 1
            } else {
                0
            },
        );
        backward_map.apply(self.mean.view(), &mut self.joint);
        let mean_len = self.n * self.lanes;
        self.summary[..mean_len].copy_from_slice(&self.joint.column(0)[..mean_len]);
        self.mean.assign(self.joint.view().rows_from(backward_map.first_previous_row));
        Ok(())
    }

    #[inline]
    fn summary(&self) -> &[f64] {
        &self.summary
    }
}

/// One draw of a step's coordinates.
struct GaussianBackwardSampler {
    coordinates: Panel,
    joint: Panel,
    noise: Panel,
    rng: SeededRng,
}

impl GaussianBackwardSampler {
    /// Sets `out` to a column of `count` standard normal draws.
    fn draw_standard_normals(rng: &mut SeededRng, count: usize, out: &mut Panel) {
        let mut standard_normals = zeros(count);
        fill_normal(rng, &mut standard_normals);
        out.reshape(count, 1, 1);
        out.column_mut(0)[..count].copy_from_slice(&standard_normals);
    }
}

impl BatchedBelief for GaussianBackwardSampler {}

impl BackwardRecursion for GaussianBackwardSampler {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let backward_map = BackwardMap::new(record, 1);
        if ends != 0 && backward_map.diffuse_count > 0 {
            return Err(create_diffuse_error("drawn from"));
        } else if ends != 0 {
            Self::draw_standard_normals(
                &mut self.rng,
                backward_map.factor.shape.columns,
                &mut self.coordinates,
            );
        }
        backward_map.apply(self.coordinates.view(), &mut self.joint);
        Self::draw_standard_normals(
            &mut self.rng,
            backward_map.conditional_factor.shape.columns,
            &mut self.noise,
        );
        self.coordinates.reshape(backward_map.conditional_factor.shape.rows, 1, 1);
        copy(
            self.coordinates.view_mut(),
            self.joint.view().rows_from(backward_map.first_previous_row),
        );
        multiply(
            self.coordinates.view_mut(),
            backward_map.conditional_factor,
            self.noise.view(),
            Product::ADDED,
        );
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        self.joint.column(0)
    }
}

impl<N: Dim, D: Dynamics<NormalBelief<N>>> Smoothable<NormalBelief<N>> for D {
    fn smoother(&self, initial: &NormalBelief<N>, lanes: usize) -> impl BackwardRecursion {
        GaussianSmootherState::new(initial.width(), lanes, false)
    }

    fn sampler(&self, _: &NormalBelief<N>, rng: SeededRng) -> impl BackwardRecursion {
        let [coordinates, joint, noise] = Default::default();
        GaussianBackwardSampler { coordinates, joint, noise, rng }
    }
}

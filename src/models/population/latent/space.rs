//! The space of a latent variable, and the quadrature rule of one of its axes.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use crate::data::Support;
use crate::distributions::wrap_angle;
use crate::family::ExponentialFamily;
use crate::geometry::Manifold;
use crate::{Error, Result};

/// The nodes of a line are within this many standard deviations of 0.
const LINE_RADIUS: f64 = 5.0;

pub(super) const MAX_NODE_COUNT: usize = 512;

/// A line or a torus, with the statistic that the logarithms of the tuning curves are linear in.
///
/// On a line the statistic is `(z, z²)`, and the prior is standard normal. On a torus it is `(cos kz, sin kz)` for each
/// harmonic `k`, one axis after another, and the prior is uniform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LatentSpace {
    pub(super) axis_count: usize,
    /// `None` on a line.
    pub(super) harmonic_count: Option<usize>,
}

impl LatentSpace {
    /// One real number, with Gaussian tuning curves.
    pub fn line() -> Self {
        Self { axis_count: 1, harmonic_count: None }
    }

    /// One angle, with two harmonics.
    pub fn circle() -> Self {
        Self::torus(1)
    }

    /// From 1 to 4 angles, with two harmonics of each. A tuning curve is a product of one curve for each angle.
    pub fn torus(axis_count: usize) -> Self {
        Self::torus_with_harmonics(axis_count, 2)
    }

    /// A [`torus`](Self::torus) with from 1 to 7 harmonics. One gives von Mises curves.
    pub fn torus_with_harmonics(axis_count: usize, harmonic_count: usize) -> Self {
        Self { axis_count, harmonic_count: Some(harmonic_count) }
    }

    pub(super) fn is_line(&self) -> bool {
        self.harmonic_count.is_none()
    }

    /// The length of one axis's statistic.
    pub(super) fn get_axis_dim(&self) -> usize {
        self.harmonic_count.unwrap_or(1).saturating_mul(2)
    }

    fn write_axis_statistic(&self, z: f64, out: &mut [f64]) {
        if self.is_line() {
            return out.copy_from_slice(&[z, z * z]);
        }
        for (order, [cos, sin]) in (1..).zip(out.as_chunks_mut().0) {
            (*sin, *cos) = (f64::from(order) * wrap_angle(z)).sin_cos();
        }
    }
}

impl Manifold for LatentSpace {
    fn dim(&self) -> usize {
        self.axis_count.saturating_mul(self.get_axis_dim())
    }

    fn validate(&self) -> Result<()> {
        let (axis_count, harmonic_count) = (self.axis_count, self.harmonic_count.unwrap_or(1));
        let limit = if self.is_line() { 1 } else { 4 };
        let expected = format_args!("from 1 to {limit}");
        Error::require(
            (1..=limit).contains(&axis_count),
            "the number of axes",
            axis_count,
            expected,
        )?;
        let is_valid = (1..=7).contains(&harmonic_count);
        Error::require(is_valid, "the number of harmonics", harmonic_count, "from 1 to 7")
    }
}

impl ExponentialFamily for LatentSpace {
    fn width(&self) -> usize {
        self.axis_count
    }

    fn support(&self, _: usize) -> Support {
        if self.is_line() { Support::REALS } else { Support::ANGLES }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        (x.iter().zip(out.chunks_exact_mut(self.get_axis_dim())))
            .for_each(|(&z, out)| self.write_axis_statistic(z, out));
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        -TAU.ln() * if self.is_line() { 0.5 } else { self.axis_count as f64 }
    }
}

/// Equally spaced nodes, which every axis shares, with the prior's weight at each.
pub(super) struct Quadrature {
    pub space: LatentSpace,
    pub nodes: DVector<f64>,
    pub prior: DVector<f64>,
    /// One axis's statistic, with a row for each node.
    pub statistics: DMatrix<f64>,
}

impl Quadrature {
    pub fn new(space: LatentSpace, node_count: usize) -> Result<Self> {
        // The vector kernels take whole vectors.
        let is_valid = (16..=MAX_NODE_COUNT).contains(&node_count) && node_count.is_multiple_of(8);
        let expected = format_args!("a multiple of 8 from 16 to {MAX_NODE_COUNT}");
        Error::require(is_valid, "the number of nodes", node_count, expected)?;
        let nodes = DVector::from_fn(node_count, |j, _| match space.is_line() {
            true => LINE_RADIUS * ((2 * j + 1) as f64 / node_count as f64 - 1.0),
            false => TAU * j as f64 / node_count as f64,
        });
        let density = nodes.map(|z| if space.is_line() { (-0.5 * z * z).exp() } else { 1.0 });
        let mut statistics = DMatrix::zeros(space.get_axis_dim(), node_count);
        (nodes.iter().zip(super::iterate_columns_mut(&mut statistics)))
            .for_each(|(&z, out)| space.write_axis_statistic(z, out));
        Ok(Self {
            space,
            nodes,
            prior: &density / density.sum(),
            statistics: statistics.transpose(),
        })
    }

    pub fn get_spacing(&self) -> f64 {
        self.nodes[1] - self.nodes[0]
    }
}

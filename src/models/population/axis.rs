//! One dimension of a grid.

use std::f64::consts::TAU;

use nalgebra::DMatrix;

use crate::data::{Support, reject_degrees};
use crate::distributions::wrap_angle;
use crate::error::{require_all_finite, require_positive};
use crate::{Error, ErrorKind, Result};

pub(super) const MAX_AXIS_LENGTH: usize = 1 << 11;
pub(super) const MAX_CELL_COUNT: usize = 1 << 14;

/// Values are equal if they differ by at most this fraction of an axis, as after rounding to `f32`.
const EQUALITY_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AxisKind {
    Line,
    Circle,
    Classes,
}

#[derive(Clone, PartialEq)]
pub(super) struct Axis {
    pub shape: AxisKind,
    /// In increasing order.
    pub centres: Vec<f64>,
    /// The outer edges of equal cells. Without them, the centres are the only stimuli.
    pub edges: Option<[f64; 2]>,
}

impl Axis {
    /// An axis of `cell_count` equal cells from `low` to `high`.
    pub fn with_equal_cells(
        shape: AxisKind,
        [low, high]: [f64; 2],
        cell_count: usize,
    ) -> Result<Self> {
        require_cells(cell_count, MAX_AXIS_LENGTH)?;
        require_positive("the upper end less the lower", high - low)?;
        let centre = |i: usize| low + (high - low) / cell_count as f64 * (i as f64 + 0.5);
        Ok(Self { shape, centres: (0..cell_count).map(centre).collect(), edges: Some([low, high]) })
    }

    /// An axis whose centres are the distinct `values`. Its length is not checked against `MAX_AXIS_LENGTH`.
    pub fn among(shape: AxisKind, values: &[f64]) -> Result<Self> {
        require_all_finite("values", values)?;
        let max_magnitude = values.iter().fold(0.0, |maximum: f64, x| maximum.max(x.abs()));
        if shape == AxisKind::Circle
            && max_magnitude > 2.0 * TAU
            && values.iter().all(|x| (2.0 * x).fract() == 0.0)
        {
            let reason = format!(
                "round numbers up to {max_magnitude} look like degrees, but angles are in radians"
            );
            return Err(Error::new(ErrorKind::OutsideSupport, reason));
        }
        if shape == AxisKind::Circle && !values.is_empty() {
            reject_degrees(values, &[Support::ANGLES])?;
        }
        let canonicalize =
            |&x: &f64| if shape == AxisKind::Circle { x.rem_euclid(TAU) } else { x + 0.0 };
        let mut centres: Vec<f64> = values.iter().map(canonicalize).collect();
        if shape == AxisKind::Circle {
            centres
                .iter_mut()
                .filter(|x| **x > TAU * (1.0 - EQUALITY_TOLERANCE))
                .for_each(|x| *x = 0.0);
        }
        centres.sort_unstable_by(f64::total_cmp);
        centres.dedup_by(|x, previous| {
            *x - *previous <= f64::from(shape == AxisKind::Circle) * EQUALITY_TOLERANCE * TAU
        });
        require_cells(centres.len(), usize::MAX)?;
        let axis = Self { shape, centres, edges: None };
        crate::error::in_range("the range of the values", axis.spacing()).map(|_| axis)
    }

    pub fn len(&self) -> usize {
        self.centres.len()
    }

    /// The average distance between adjacent centres.
    pub fn spacing(&self) -> f64 {
        match (self.shape, self.len()) {
            (AxisKind::Circle, len) => TAU / len as f64,
            (_, 1) => self.edges.map_or(1.0, |[low, high]| high - low),
            (_, len) => (self.centres[len - 1] - self.centres[0]) / (len - 1) as f64,
        }
    }

    /// `to - from`, wrapped to the shorter arc on a circle. Classes that differ are 1 apart.
    pub fn offset(&self, from: f64, to: f64) -> f64 {
        match self.shape {
            AxisKind::Line => to - from,
            AxisKind::Circle => wrap_angle(wrap_angle(to) - wrap_angle(from)),
            AxisKind::Classes => f64::from(to != from),
        }
    }

    /// The index of the cell nearest to `x`, even if `x` is outside the axis.
    pub fn find_nearest_index(&self, x: f64) -> usize {
        let x = if self.shape == AxisKind::Circle { x.rem_euclid(TAU) } else { x };
        if let Some([low, high]) = self.edges {
            // A value on the edge between two cells is in the upper one, whatever the rounding.
            let position = (x - low) / (high - low) * self.len() as f64 + 1e-9;
            return (position as usize).min(self.len() - 1);
        }
        let above = self.centres.partition_point(|&centre| centre < x);
        let (below, above) = ((above + self.len() - 1) % self.len(), above % self.len());
        let distance = |i: usize| self.offset(self.centres[i], x).abs();
        if distance(below) < distance(above) { below } else { above }
    }

    /// The index of the cell that contains `x`. It is an error if `x` is beyond the edges of a line, or if an
    /// axis without edges has no centre equal to `x`.
    pub fn find_index(&self, x: f64) -> Result<usize> {
        let nearest = self.find_nearest_index(x);
        let reason = match self.edges {
            Some([low, high]) if self.shape == AxisKind::Line && !(low..=high).contains(&x) => {
                format!("the stimulus {x} is outside the grid, which runs from {low} to {high}")
            }
            None if self.offset(self.centres[nearest], x).abs()
                > EQUALITY_TOLERANCE * self.spacing() * self.len() as f64 =>
            {
                format!("the stimulus {x} is none of the grid's {} values", self.len())
            }
            _ => return Ok(nearest),
        };
        Err(Error::new(ErrorKind::OutsideSupport, reason))
    }

    /// The matrix of smoothing weights between cells: a Gaussian of their distance with standard deviation
    /// `bandwidth`, or between different classes, `bandwidth` itself.
    pub fn build_kernel(&self, bandwidth: f64) -> DMatrix<f64> {
        DMatrix::from_fn(self.len(), self.len(), |i, j| match self.shape {
            _ if i == j => 1.0,
            AxisKind::Classes => bandwidth,
            _ => {
                evaluate_gaussian_kernel(self.offset(self.centres[i], self.centres[j]) / bandwidth)
            }
        })
    }
}

/// `exp(-z² / 2)`, cut off well before the subnormal numbers, which are slow.
pub(super) fn evaluate_gaussian_kernel(z: f64) -> f64 {
    if z.abs() < 12.0 { (-0.5 * z * z).exp() } else { 0.0 }
}

/// Rejects a `cell_count` outside `1..=maximum`.
pub(super) fn require_cells(cell_count: usize, maximum: usize) -> Result<()> {
    let expected = format_args!("from 1 to {}", maximum.min(MAX_CELL_COUNT));
    Error::require((1..=maximum).contains(&cell_count), "the number of cells", cell_count, expected)
}

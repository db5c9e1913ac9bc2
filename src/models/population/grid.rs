//! The stimuli that a decoder chooses among.

use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut};

use super::axis::{Axis, AxisKind, MAX_AXIS_LENGTH, MAX_CELL_COUNT, require_cells};
use super::trials::Stimuli;
use crate::data::{Observations, Row, Support, read_row};
use crate::family::ExponentialFamily;
use crate::geometry::Manifold;
use crate::{Error, Result};

/// `Grid::spanning` uses a column's distinct values as cells if there are at most this many.
const MAX_DISTINCT_COUNT: usize = 32;

/// A finite set of stimuli: equal cells of a line or a circle, listed values, classes, or a
/// product of those. Angles are in radians. It has at most 16,384 cells, and 2048 along an axis.
///
/// As a stimulus family, its statistic indicates the nearest cell.
///
/// ```
/// use goal::prelude::*;
///
/// let arena = Grid::line(0.0, 100.0, 20)?.by(&Grid::line(0.0, 50.0, 10)?)?;
/// assert_eq!(arena.centre(arena.cell([7.0, 49.0])?)?, [7.5, 47.5]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Grid {
    pub(super) axes: Arc<[Axis]>,
}

/// Some stimuli, the nearest cell to each that is not missing, and how many are outside the grid.
pub(super) struct NearestCells {
    pub stimuli: Stimuli,
    pub cells: Vec<Option<usize>>,
    pub off_grid_count: usize,
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = self.axes.iter().map(|axis| (axis.shape, axis.len(), axis.edges));
        write!(f, "Grid{:?}", axes.collect::<Vec<_>>())
    }
}

impl Grid {
    fn from_axis(axis: Axis) -> Result<Self> {
        require_cells(axis.len(), MAX_AXIS_LENGTH).map(|()| Self { axes: [axis].into() })
    }

    /// Equal cells from `low` to `high`.
    pub fn line(low: f64, high: f64, cells: usize) -> Result<Self> {
        Self::from_axis(Axis::with_equal_cells(AxisKind::Line, [low, high], cells)?)
    }

    /// Equal sectors of the circle, of which the first begins at 0.
    pub fn circle(cells: usize) -> Result<Self> {
        Self::from_axis(Axis::with_equal_cells(AxisKind::Circle, [0.0, TAU], cells)?)
    }

    /// The labels `0..count`, which have no order.
    pub fn classes(count: usize) -> Result<Self> {
        require_cells(count, MAX_AXIS_LENGTH)?;
        let centres = (0..count).map(|label| label as f64).collect();
        Self::from_axis(Axis { shape: AxisKind::Classes, centres, edges: None })
    }

    /// The distinct `values`, in increasing order.
    pub fn among(values: &[f64]) -> Result<Self> {
        Self::from_axis(Axis::among(AxisKind::Line, values)?)
    }

    /// The distinct `angles`, in increasing order from 0 to 2π.
    pub fn among_angles(angles: &[f64]) -> Result<Self> {
        Self::from_axis(Axis::among(AxisKind::Circle, angles)?)
    }

    /// For each column of `stimuli`, its distinct values if there are at most 32, and otherwise
    /// this many equal cells of its range.
    pub fn spanning(stimuli: &(impl Observations + ?Sized), cells: usize) -> Result<Self> {
        Self::build_spanning(AxisKind::Line, stimuli, cells)
    }

    /// [`spanning`](Self::spanning) for angles, whose cells cover the whole circle.
    pub fn spanning_angles(stimuli: &(impl Observations + ?Sized), cells: usize) -> Result<Self> {
        Self::build_spanning(AxisKind::Circle, stimuli, cells)
    }

    fn build_spanning(
        shape: AxisKind,
        stimuli: &(impl Observations + ?Sized),
        cell_count: usize,
    ) -> Result<Self> {
        require_cells(cell_count, MAX_AXIS_LENGTH)?;
        let width = stimuli.table_shape()?.1.max(1);
        let stimuli = Stimuli::read(stimuli, width, |_| Support::REALS)?;
        let axis = |column: usize| {
            let values: Vec<f64> = stimuli.rows().flatten().map(|row| row[column]).collect();
            if values.is_empty() {
                return Err(Error::degenerate("every stimulus is missing"));
            }
            let axis = Axis::among(shape, &values)?;
            match shape {
                _ if axis.len() <= MAX_DISTINCT_COUNT => Self::from_axis(axis),
                AxisKind::Circle => Self::circle(cell_count),
                _ => Self::line(axis.centres[0], axis.centres[axis.len() - 1], cell_count),
            }
        };
        (1..width).try_fold(axis(0)?, |grid, column| grid.by(&axis(column)?))
    }

    /// Every pair of a cell of this grid and a cell of `other`. This grid's index runs fastest.
    pub fn by(&self, other: &Self) -> Result<Self> {
        require_cells(self.cells() * other.cells(), MAX_CELL_COUNT)?;
        Ok(Self { axes: self.axes.iter().chain(&*other.axes).cloned().collect() })
    }

    /// The number of cells.
    pub fn cells(&self) -> usize {
        self.axes.iter().map(Axis::len).product()
    }

    /// The cell that holds a stimulus. It is an error if none does.
    pub fn cell(&self, stimulus: impl Row) -> Result<usize> {
        let stimulus = read_row(stimulus, self.axes.len())?;
        (self.axes.iter().enumerate().rev()).try_fold(0, |cell, (j, axis)| {
            Ok(cell * axis.len()
                + axis.find_index(stimulus[j]).map_err(|error| error.at_column(j))?)
        })
    }

    /// The stimulus at the middle of a cell.
    pub fn centre(&self, cell: usize) -> Result<Vec<f64>> {
        let count = self.cells();
        Error::require(cell < count, "the cell", cell, format_args!("below {count}"))?;
        Ok(self.indices(cell).map(|(axis, index)| axis.centres[index]).collect())
    }

    /// The centres, with one cell in each row.
    pub fn centres(&self) -> DMatrix<f64> {
        let indices = (0..self.cells()).flat_map(|cell| self.indices(cell));
        let values = indices.map(|(axis, index)| axis.centres[index]);
        DMatrix::from_row_iterator(self.cells(), self.axes.len(), values)
    }

    /// A cell's index along each axis.
    pub(super) fn indices(&self, cell: usize) -> impl Iterator<Item = (&Axis, usize)> {
        self.axes.iter().scan(cell, |quotient, axis| {
            Some((axis, std::mem::replace(quotient, *quotient / axis.len()) % axis.len()))
        })
    }

    /// The cell of each stimulus that is not missing.
    pub(super) fn find_cells(&self, stimuli: &Stimuli) -> Result<Vec<Option<usize>>> {
        let cell = |(row, x): (usize, Option<&[f64]>)| {
            x.map(|x| self.cell(x)).transpose().map_err(|error| error.at_row(row))
        };
        stimuli.rows().enumerate().map(cell).collect()
    }

    /// The nearest cell to each stimulus in `table`. It is an error if more than half are outside the grid,
    /// which suggests other units or another experiment.
    pub(super) fn locate_nearest(
        &self,
        table: &(impl Observations + ?Sized),
    ) -> Result<NearestCells> {
        let support = |j: usize| {
            if self.axes[j].shape == AxisKind::Line { Support::REALS } else { self.support(j) }
        };
        let stimuli = Stimuli::read(table, self.axes.len(), support)?;
        let off_grid_count = stimuli.rows().flatten().filter(|x| self.cell(x).is_err()).count();
        if 2 * off_grid_count > stimuli.rows().flatten().count() {
            self.find_cells(&stimuli)?;
        }
        let cells = stimuli.rows().map(|x| x.map(|x| self.find_nearest(x))).collect();
        Ok(NearestCells { stimuli, cells, off_grid_count })
    }

    fn find_nearest(&self, x: &[f64]) -> usize {
        self.axes
            .iter()
            .zip(x)
            .rev()
            .fold(0, |cell, (axis, &x)| cell * axis.len() + axis.find_nearest_index(x))
    }

    /// Whether `x` is more than a cell's width beyond an end of the grid.
    pub(super) fn is_far_from(&self, x: &[f64]) -> bool {
        let is_far = |(axis, &x): (&Axis, &f64)| {
            let outside = (axis.centres[0] - x).max(x - axis.centres[axis.len() - 1]);
            axis.shape == AxisKind::Line
                && outside > axis.spacing() * if axis.edges.is_some() { 1.5 } else { 1.0 }
        };
        self.axes.iter().zip(x).any(is_far)
    }

    /// Smooths `values`, which has a column for each cell, with the separable `kernels`, one for each axis.
    pub(super) fn smooth(&self, values: &DMatrix<f64>, kernels: &[DMatrix<f64>]) -> DMatrix<f64> {
        let (mut values, mut stride) = (values.clone(), values.nrows());
        for kernel in kernels {
            let (mut smoothed, len) = (values.clone(), kernel.nrows());
            let slabs = smoothed.as_mut_slice().chunks_exact_mut(stride * len);
            for (out, slab) in slabs.zip(values.as_slice().chunks_exact(stride * len)) {
                let slab = DMatrixView::from_slice(slab, stride, len);
                DMatrixViewMut::from_slice(out, stride, len).gemm(1.0, &slab, kernel, 0.0);
            }
            (values, stride) = (smoothed, stride * len);
        }
        values
    }
}

impl Manifold for Grid {
    fn dim(&self) -> usize {
        self.cells()
    }
}

impl ExponentialFamily for Grid {
    fn width(&self) -> usize {
        self.axes.len()
    }

    fn support(&self, column: usize) -> Support {
        let axis = &self.axes[column];
        match (axis.shape, axis.edges) {
            (AxisKind::Line, Some([low, high])) => Support::interval(low, high),
            (AxisKind::Classes, _) => Support::up_to(axis.len() as u64 - 1),
            (AxisKind::Circle, _) => Support::ANGLES,
            _ => Support::REALS,
        }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        out[self.find_nearest(x)] = 1.0;
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }
}

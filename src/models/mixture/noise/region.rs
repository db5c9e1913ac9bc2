//! The box on which noise is uniform.

use std::f64::consts::PI;
use std::ops::ControlFlow;

use nalgebra::DMatrix;
use rand::{Rng, RngExt};

use crate::data::{Covariance, Dataset, Observations, Support};
use crate::error::{in_range, require_all_finite, require_count, require_positive};
use crate::family::batch::Block;
use crate::numeric::linalg::sorted_symmetric_eigen;
use crate::numeric::require_size;
use crate::simd::linear::add_combinations;
use crate::{Error, ErrorKind, Result};

/// The data are singular if their extent along a principal axis is below this fraction of the extent that
/// independent columns would have.
const MIN_RELATIVE_WIDTH: f64 = 1e-6;

/// The box on which the noise of a [`NoisyMixture`](super::NoisyMixture) is uniform.
#[derive(Clone, Debug, PartialEq)]
pub struct NoiseRegion {
    pub(super) centre: Vec<f64>,
    pub(super) widths: Vec<f64>,
    /// The orthonormal directions of its edges, in columns, unless those are the coordinate axes.
    pub(super) axes: Option<DMatrix<f64>>,
}

/// Extends each of `ranges` to the values of its column of `block`, in the rows of positive weight.
fn extend_ranges(ranges: &mut [[f64; 2]], block: &Block<f64>, weights: &[f64]) {
    for (j, range) in ranges.iter_mut().enumerate() {
        let values = block.column(j).iter().zip(weights).filter(|(_, weight)| **weight > 0.0);
        // `min` and `max` ignore a missing value.
        *range = values.fold(*range, |[low, high], (&x, _)| [low.min(x), high.max(x)]);
    }
}

const EMPTY_RANGE: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

impl NoiseRegion {
    /// The box with these lower and upper bounds in each column.
    pub fn with_bounds(low: impl AsRef<[f64]>, high: impl AsRef<[f64]>) -> Result<Self> {
        let (low, high) = (low.as_ref(), high.as_ref());
        require_count("upper bounds", low.len(), high.len())?;
        require_all_finite("low", low)?;
        require_all_finite("high", high)?;
        Self::from_ranges(&Vec::from_iter(low.iter().zip(high).map(|(&low, &high)| [low, high])))
            .validate()
    }

    /// The smaller of two bounding boxes of `data`: that along the columns, and that along the principal axes.
    /// With missing values it is the first. Its volume is mclust's `hypvol`.
    #[doc(alias = "hypvol")]
    pub fn enclosing(data: &(impl Observations + ?Sized)) -> Result<Self> {
        let column_count = data.table_shape()?.1;
        require_size("the number of columns", column_count)?;
        Self::enclose(&Dataset::bind_with_missing(data, &vec![Support::REALS; column_count])?, &[])
    }

    /// The logarithm of its volume. The log-density of the noise is minus this.
    pub fn log_volume(&self) -> f64 {
        self.widths.iter().map(|width| width.ln()).sum()
    }

    /// Its centre.
    pub fn centre(&self) -> &[f64] {
        &self.centre
    }

    /// Its extent along each of its [`axes`](Self::axes).
    pub fn widths(&self) -> &[f64] {
        &self.widths
    }

    /// The orthonormal directions of its edges, one in each column.
    pub fn axes(&self) -> DMatrix<f64> {
        self.axes.clone().unwrap_or_else(|| DMatrix::identity(self.widths.len(), self.widths.len()))
    }

    fn from_ranges(ranges: &[[f64; 2]]) -> Self {
        let (centre, widths) =
            ranges.iter().map(|[low, high]| (0.5 * low + 0.5 * high, high - low)).unzip();
        Self { centre, widths, axes: None }
    }

    pub(super) fn validate(self) -> Result<Self> {
        let column_count = self.centre.len();
        require_size("the number of columns", column_count)?;
        require_count("widths", column_count, self.widths.len())?;
        require_all_finite("centre", &self.centre)?;
        for (j, &width) in self.widths.iter().enumerate() {
            require_positive("the width of the noise region", width)
                .map_err(|error| error.at_column(j))?;
        }
        if let Some(axes) = &self.axes {
            require_count("rows in the axes", column_count, axes.nrows())?;
            require_count("columns in the axes", column_count, axes.ncols())?;
            let error = (axes.tr_mul(axes) - DMatrix::identity(column_count, column_count)).norm();
            Error::require(
                error < 1e-6,
                "the distance of the axes from orthonormal",
                error,
                "below 1e-6",
            )?;
        }
        Ok(self)
    }

    /// The default region for `data`, whose columns have these `supports` unless all are real. An angle ranges
    /// over the circle, and a rotated box could leave any other bounded support.
    pub(super) fn enclose(data: &Dataset<'_>, supports: &[Support]) -> Result<Self> {
        data.require_every_column()?;
        let mut ranges = vec![EMPTY_RANGE; data.width()];
        data.scan(|batch| {
            extend_ranges(&mut ranges, &batch.x, batch.weights.column(0));
            Ok(ControlFlow::Continue(()))
        })?;
        for (j, range) in ranges.iter_mut().enumerate() {
            if supports.get(j).is_some_and(|support| support.is_angle()) {
                *range = [-PI, PI];
            } else if range[0] >= range[1] {
                let reason = "the column is constant, so the noise region has no volume";
                return Err(Error::degenerate(reason).at_column(j));
            }
            in_range("the range of the values", range[1] - range[0])
                .map_err(|error| error.at_column(j))?;
        }
        let aligned = Self::from_ranges(&ranges);
        let may_rotate = data.width() > 1
            && Covariance::is_worthwhile(data.rows(), data.width())
            && !data.has_partial_rows()
            && supports.iter().all(|&support| support == Support::REALS);
        let rotated = if may_rotate { aligned.rotate(data)? } else { None };
        Ok(rotated.filter(|rotated| rotated.log_volume() < aligned.log_volume()).unwrap_or(aligned))
    }

    /// The bounding box of `data` along its principal axes, given that along its columns. `None` if the data
    /// are singular, or their covariance overflows.
    fn rotate(&self, data: &Dataset<'_>) -> Result<Option<Self>> {
        let (column_count, origin) = (data.width(), data.estimate_centre()?);
        let covariance = Covariance::new(&origin, &data.scatter(&origin)?, data.rows() as f64);
        let scale = covariance.variances.iter().copied().fold(0.0, f64::max);
        let matrix = DMatrix::from_fn(column_count, column_count, |i, j| {
            covariance.matrix.column(j)[i] / scale
        });
        if !matrix.iter().all(|x| x.is_finite()) {
            return Ok(None);
        }
        let axes = sorted_symmetric_eigen(matrix).1;
        let (table, mut scores) = (axes.transpose(), Block::default());
        let mut ranges = vec![EMPTY_RANGE; column_count];
        data.scan(|batch| {
            scores.reshape(batch.x.rows(), column_count);
            scores.fill(0.0);
            add_combinations(&batch.x, &covariance.columns, table.as_slice(), &mut scores);
            extend_ranges(&mut ranges, &scores, batch.weights.column(0));
            Ok(ControlFlow::Continue(()))
        })?;
        let Self { centre, widths, .. } = Self::from_ranges(&ranges);
        let is_regular = axes.column_iter().zip(&widths).all(|(axis, &width)| {
            let extents = axis.iter().zip(&self.widths).map(|(x, width)| x * width);
            width.is_finite() && width > MIN_RELATIVE_WIDTH * extents.fold(0.0, f64::hypot)
        });
        let centre = (&axes * nalgebra::DVector::from_vec(centre)).data.into();
        Ok(is_regular.then_some(Self { centre, widths, axes: Some(axes) }))
    }

    /// The edges of the box, in columns.
    fn compute_edges(&self) -> DMatrix<f64> {
        let mut edges = self.axes();
        edges.column_iter_mut().zip(&self.widths).for_each(|(mut edge, &width)| edge *= width);
        edges
    }

    /// Rejects a region of another size than `supports`, or that extends beyond them.
    pub(super) fn validate_supports(&self, supports: &[Support]) -> Result<()> {
        require_count("columns in the noise region", supports.len(), self.centre.len())?;
        let edges = self.axes.as_ref().map(|_| self.compute_edges());
        for (j, (support, centre)) in supports.iter().zip(&self.centre).enumerate() {
            let radius =
                0.5 * edges.as_ref().map_or(self.widths[j], |edges| edges.row(j).abs().sum());
            let ((low, high), tolerance) =
                (support.bounds(), 4.0 * f64::EPSILON * (centre.abs() + radius));
            if centre - radius < low - tolerance || centre + radius > high + tolerance {
                let reason = format!(
                    "the noise region extends from {} to {}, beyond the family's support from {low} to {high}",
                    centre - radius,
                    centre + radius
                );
                return Err(Error::new(ErrorKind::InvalidParameter, reason).at_column(j));
            }
        }
        Ok(())
    }

    /// The log-volume in the columns other than `missing`. The marginal of a rotated box is not uniform, so it is
    /// replaced by a box with the same covariance.
    pub(super) fn compute_marginal_log_volume(&self, missing: &[usize]) -> f64 {
        match &self.axes {
            _ if missing.len() == self.widths.len() => 0.0,
            Some(_) if !missing.is_empty() => {
                let factor =
                    self.compute_edges().remove_rows_at(missing).transpose().qr().unpack_r();
                factor.diagonal().iter().map(|x| x.abs().ln()).sum()
            }
            _ => self.log_volume() - missing.iter().map(|&j| self.widths[j].ln()).sum::<f64>(),
        }
    }

    /// Replaces each row of `rows` by a uniform draw, with this `probability`.
    pub(super) fn replace_rows(
        &self,
        probability: f64,
        rng: &mut dyn Rng,
        rows: &mut DMatrix<f64>,
    ) {
        let mut offsets = nalgebra::DVector::zeros(self.widths.len());
        for mut row in rows.row_iter_mut() {
            if rng.random::<f64>() < probability {
                (offsets.iter_mut().zip(&self.widths)).for_each(|(offset, width)| {
                    *offset = (rng.sample::<f64, _>(rand::distr::Open01) - 0.5) * width
                });
                let rotated = self.axes.as_ref().map(|axes| axes * &offsets);
                let entries = self.centre.iter().zip(rotated.as_ref().unwrap_or(&offsets));
                row.iter_mut().zip(entries).for_each(|(x, (centre, offset))| *x = centre + offset);
            }
        }
    }
}

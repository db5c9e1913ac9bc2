//! Posteriors over a grid, and estimates from them.

use std::f64::consts::TAU;

use nalgebra::DMatrix;

use crate::numeric::special::arg_max;
use crate::population::Grid;
use crate::population::axis::{Axis, AxisKind};
use crate::{Error, Result};

/// A posterior over the cells of a [`Grid`] for each row of some counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Posteriors {
    pub(super) grid: Grid,
    pub(super) log_probabilities: DMatrix<f64>,
}

impl Posteriors {
    /// The grid.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// The log-probabilities, with a column for each cell.
    pub fn log_probabilities(&self) -> &DMatrix<f64> {
        &self.log_probabilities
    }

    /// The probabilities, with a column for each cell.
    pub fn probabilities(&self) -> DMatrix<f64> {
        self.log_probabilities.map(f64::exp)
    }

    /// The likeliest cell for each row.
    #[doc(alias = "predict")]
    pub fn modes(&self) -> Vec<usize> {
        self.log_probabilities
            .row_iter()
            .map(|log_probabilities| arg_max(log_probabilities.iter().copied()))
            .collect()
    }

    /// The mean stimulus, with a column for each axis. An angle has its mean direction, from 0 to 2π,
    /// and classes their likeliest.
    pub fn means(&self) -> DMatrix<f64> {
        self.compute_estimates(|axis, marginal| {
            let expect = |f: fn(f64) -> f64| {
                marginal.iter().zip(&axis.centres).map(|(p, &x)| p * f(x)).sum::<f64>()
            };
            match axis.shape {
                AxisKind::Circle => expect(f64::sin).atan2(expect(f64::cos)).rem_euclid(TAU),
                _ => expect(|x| x),
            }
        })
    }

    /// The median stimulus, which minimizes the expected absolute error, with a column for each axis.
    pub fn medians(&self) -> DMatrix<f64> {
        self.compute_estimates(|axis, marginal| {
            let len = axis.len();
            // A circle is cut opposite the centre that is nearest on average.
            let cut = match axis.shape {
                AxisKind::Circle => find_circular_median(axis, marginal) + len.div_ceil(2),
                _ => 0,
            };
            let (mut remaining_mass, mut cell) = (0.5, cut % len);
            for _ in 1..len {
                if marginal[cell] >= remaining_mass {
                    break;
                }
                (remaining_mass, cell) = (remaining_mass - marginal[cell], (cell + 1) % len);
            }
            match (axis.edges, axis.shape) {
                (Some(_), _) => {
                    axis.centres[cell]
                        + ((remaining_mass / marginal[cell]).min(1.0) - 0.5) * axis.spacing()
                }
                (None, AxisKind::Circle) => axis.centres[find_circular_median(axis, marginal)],
                (None, _) => axis.centres[cell],
            }
        })
    }

    /// The fewest cells that hold at least `level` of one row's posterior, the likeliest first.
    pub fn credible_set(&self, row: usize, level: f64) -> Result<Vec<usize>> {
        let rows = self.log_probabilities.nrows();
        Error::require(row < rows, "the row", row, format_args!("below {rows}"))?;
        crate::error::require_probability("the level", level)?;
        let ranked = self.rank_cells(row);
        Ok(ranked[..count_credible_cells(&ranked, level)].iter().map(|ranked| ranked.0).collect())
    }

    /// The cells in order of decreasing probability in `row`, each with the cumulative probability up to it.
    pub(super) fn rank_cells(&self, row: usize) -> Vec<(usize, f64)> {
        let mut ranked: Vec<_> =
            self.log_probabilities.row(row).iter().copied().enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut total = 0.0;
        for (_, mass) in &mut ranked {
            total += mass.exp();
            *mass = total;
        }
        ranked
    }

    /// Applies `estimate` to each row's marginal along each axis. An axis of classes gets its mode instead.
    fn compute_estimates(&self, estimate: impl Fn(&Axis, &[f64]) -> f64) -> DMatrix<f64> {
        let (mut estimates, mut stride) =
            (DMatrix::zeros(self.log_probabilities.nrows(), self.grid.axes.len()), 1);
        for (j, axis) in self.grid.axes.iter().enumerate() {
            let mut marginal = vec![0.0; axis.len()];
            for (row, log_probabilities) in self.log_probabilities.row_iter().enumerate() {
                marginal.fill(0.0);
                log_probabilities
                    .iter()
                    .enumerate()
                    .for_each(|(cell, log)| marginal[cell / stride % axis.len()] += log.exp());
                estimates[(row, j)] = match axis.shape {
                    AxisKind::Classes => axis.centres[arg_max(marginal.iter().copied())],
                    _ => estimate(axis, &marginal),
                };
            }
            stride *= axis.len();
        }
        estimates
    }
}

/// The smallest number of leading `ranked` cells whose cumulative probability reaches `level`.
pub(super) fn count_credible_cells(ranked: &[(usize, f64)], level: f64) -> usize {
    (ranked.partition_point(|ranked| ranked.1 < level) + 1).min(ranked.len())
}

/// The index of the centre that minimizes the expected arc distance under `marginal`, in linear time.
fn find_circular_median(axis: &Axis, marginal: &[f64]) -> usize {
    let len = axis.len();
    let angle = |i: usize| axis.centres[i % len] + TAU * (i / len) as f64;
    // Prefix sums of mass and of mass times angle, over two revolutions.
    let mut prefix_sums = vec![[0.0; 2]; 2 * len + 1];
    for i in 0..2 * len {
        prefix_sums[i + 1] = [
            prefix_sums[i][0] + marginal[i % len],
            prefix_sums[i][1] + marginal[i % len] * angle(i),
        ];
    }
    let mut antipode = 0;
    arg_max((0..len).map(|i| {
        antipode = (antipode.max(i)..i + len)
            .find(|&j| angle(j) > angle(i) + 0.5 * TAU)
            .unwrap_or(i + len);
        let sum_weighted_offsets = |from: usize, to: usize, origin: f64| {
            (prefix_sums[to][1] - prefix_sums[from][1])
                - origin * (prefix_sums[to][0] - prefix_sums[from][0])
        };
        sum_weighted_offsets(antipode, i + len, angle(i) + TAU)
            - sum_weighted_offsets(i, antipode, angle(i))
    }))
}

//! Smooth rate maps: a rate for each cell of a grid.

use nalgebra::DMatrix;

use super::TuningFit;
use super::dispersion::estimate_dispersions;
use crate::Result;
use crate::data::Observations;
use crate::distributions::Poisson;
use crate::error::{require_count, require_each, require_non_negative};
use crate::population::axis::AxisKind;
use crate::population::codes::{compute_log_base_measures, read_trials};
use crate::population::trials::GroupSums;
use crate::population::{Grid, PopulationCode, Responses};

/// Tuning curves of any shape, as local averages over a [`Grid`].
///
/// A cell's rate is `(Σ k·spikes + mean count) / (Σ k·time + mean time)`, where `k` is a Gaussian of the
/// distance to it. The one added trial, at the neuron's mean rate, keeps every rate positive.
///
/// ```
/// use goal::prelude::*;
///
/// let (truth, mut rng) = (PopulationCode::gaussian(&[30.0], 100.0, 8.0)?, seeded(0));
/// let positions: Vec<f64> = (0..5000).map(|i| f64::from(i) / 50.0).collect();
/// let counts = truth.respond(&positions, &mut rng)?;
///
/// let fit = RateMaps::of(Grid::line(0.0, 100.0, 50)?).fit(&positions, &counts)?;
/// assert_relative_eq!(fit.model.rates(31.0)?[0], 8.0, epsilon = 0.8);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "place_fields")]
pub struct RateMaps {
    grid: Grid,
    smoothing: Option<Vec<f64>>,
}

impl RateMaps {
    /// Maps whose smoothing is chosen by the likelihood of held-out rows.
    pub fn of(grid: Grid) -> Self {
        Self { grid, smoothing: None }
    }

    /// Sets the standard deviation of the kernel along each axis, in the units of the stimulus. For
    /// classes it is the kernel weight between different classes.
    #[must_use]
    pub fn smoothing(self, bandwidths: &[f64]) -> Self {
        Self { smoothing: Some(bandwidths.to_vec()), ..self }
    }

    /// Fits all the neurons. The biases are 0, and the other coefficients are the log-rates.
    pub fn fit(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<TuningFit<Grid>> {
        let (grid, trials) =
            (&self.grid, read_trials((&self.grid, Poisson, None), stimuli, counts)?);
        crate::numeric::require_size("the size of the maps", 8 * trials.neurons() * grid.cells())?;
        let cells = grid.find_cells(&trials.stimuli)?;
        let folds = trials.split_into_folds(
            &trials.list_usable_rows(),
            &cells,
            trials.sequence_layout.is_some(),
        );
        let fold_sums: Vec<_> =
            folds.iter().map(|rows| trials.sum_by_group(rows, &cells, grid.cells())).collect();
        let kernels = match &self.smoothing {
            Some(bandwidths) => {
                require_count("bandwidths, one for each axis", grid.axes.len(), bandwidths.len())?;
                require_each("bandwidth", bandwidths, |name, x| require_non_negative(name, x))?;
                grid.axes
                    .iter()
                    .zip(bandwidths)
                    .map(|(axis, &width)| axis.build_kernel(width))
                    .collect()
            }
            None => select_kernels(grid, &fold_sums),
        };
        let group_sums = GroupSums::total(&fold_sums, None);
        let rates = compute_local_averages(grid, &kernels, &group_sums, true);

        let squared_kernels: Vec<_> =
            kernels.iter().map(|kernel| kernel.component_mul(kernel)).collect();
        let expected = DMatrix::from_fn(rates.nrows(), rates.ncols(), |i, c| {
            rates[(i, c)] * group_sums.exposure[c]
        });
        let (variances, smoothed_exposure) =
            (grid.smooth(&expected, &squared_kernels), grid.smooth(&group_sums.exposure, &kernels));
        let mean_exposure = group_sums.exposure.sum() / group_sums.rows;
        let parameter_count = (0..grid.cells())
            .map(|c| group_sums.exposure[c] / (smoothed_exposure[c] + mean_exposure))
            .sum();
        let dispersions =
            estimate_dispersions(&trials, parameter_count, |row, means, variances| {
                let rates = rates.column(cells[row].unwrap_or(0));
                [means, variances]
                    .into_iter()
                    .for_each(|out| out[..rates.len()].copy_from_slice(rates.as_slice()));
            });
        // The pseudo-trial has variance too, so a cell far from all visited ones has a large standard error.
        let standard_errors = DMatrix::from_fn(rates.nrows(), rates.ncols(), |i, c| {
            (dispersions[i] * (variances[(i, c)] + mean_exposure * rates[(i, c)])).sqrt()
                / ((smoothed_exposure[c] + mean_exposure) * rates[(i, c)])
        });
        let constant = crate::numeric::linalg::dot(
            &compute_log_base_measures(Poisson, &trials),
            &trials.weights,
        );
        Ok(TuningFit {
            model: PopulationCode::new(
                grid.clone(),
                Poisson,
                &rates.map(f64::ln).insert_column(0, 0.0),
            )?,
            log_likelihood: crate::error::in_range(
                "the log-likelihood",
                (compute_log_likelihood(&rates, &group_sums) + constant) * trials.weight_unit,
            )?,
            standard_errors: standard_errors.insert_column(0, 0.0),
            dispersions,
            unbounded: (0..rates.nrows())
                .filter(|&i| group_sums.sums.row(i).sum() == 0.0)
                .collect(),
            undetermined: Vec::new(),
        })
    }
}

/// The Poisson log-likelihood of `group_sums` under `rates`, without the base measure.
fn compute_log_likelihood(rates: &DMatrix<f64>, group_sums: &GroupSums) -> f64 {
    rates.map(f64::ln).dot(&group_sums.sums)
        - rates.row_sum().iter().zip(&group_sums.exposure).map(|(a, b)| a * b).sum::<f64>()
}

/// The kernels of the candidate bandwidth with the highest cross-validated likelihood over `folds`.
fn select_kernels(grid: &Grid, folds: &[GroupSums]) -> Vec<DMatrix<f64>> {
    let cross_validate = |&bandwidth: &f64| {
        let kernels = build_kernels(grid, bandwidth, 0.0);
        let fit_without = |fold| {
            compute_local_averages(grid, &kernels, &GroupSums::total(folds, Some(fold)), true)
        };
        (0..folds.len())
            .filter(|_| folds.len() > 1)
            .map(|fold| compute_log_likelihood(&fit_without(fold), &folds[fold]))
            .sum()
    };
    let candidates = list_bandwidths(grid);
    build_kernels(
        grid,
        candidates[crate::numeric::special::arg_max(candidates.iter().map(cross_validate))],
        0.0,
    )
}

/// The candidate bandwidths, in cells: 0, and a geometric sequence up to a fifth of the longest ordered axis.
pub(in crate::models::population) fn list_bandwidths(grid: &Grid) -> Vec<f64> {
    let ordered = grid.axes.iter().filter(|axis| axis.shape != AxisKind::Classes);
    let max_bandwidth = ordered.map(|axis| axis.len()).max().unwrap_or(0) as f64 / 5.0;
    let candidates = std::iter::successors(Some(0.5), |width| Some(width * 1.6));
    [0.0].into_iter().chain(candidates.take_while(|&width| width <= max_bandwidth)).collect()
}

/// One smoothing kernel for each axis. `bandwidth` is in cells, and `leak` is the weight between classes.
pub(in crate::models::population) fn build_kernels(
    grid: &Grid,
    bandwidth: f64,
    leak: f64,
) -> Vec<DMatrix<f64>> {
    let kernel = |axis: &crate::population::axis::Axis| match axis.shape {
        AxisKind::Classes => axis.build_kernel(leak),
        _ => axis.build_kernel(bandwidth * axis.spacing()),
    };
    grid.axes.iter().map(kernel).collect()
}

/// The kernel-smoothed sums per unit of exposure, with a row for each neuron and a column for each cell.
/// A neuron that never fired gets 0, or half a spike over the total exposure if `is_positive`.
pub(in crate::models::population) fn compute_local_averages(
    grid: &Grid,
    kernels: &[DMatrix<f64>],
    group_sums: &GroupSums,
    is_positive: bool,
) -> DMatrix<f64> {
    let (sums, smoothed_exposure) =
        (grid.smooth(&group_sums.sums, kernels), grid.smooth(&group_sums.exposure, kernels));
    let (totals, total_exposure) = (group_sums.sums.column_sum(), group_sums.exposure.sum());
    DMatrix::from_fn(sums.nrows(), sums.ncols(), |i, cell| match totals[i] {
        0.0 => f64::from(is_positive) * 0.5 / total_exposure,
        total => {
            (sums[(i, cell)] + total / group_sums.rows)
                / (smoothed_exposure[cell] + total_exposure / group_sums.rows)
        }
    })
}

/// `compute_local_averages` for a grid whose last axis is a heading. Each neuron has a gain for each heading,
/// and the maps are smoothed relative to those gains. So a cell that was visited only in motion still gets
/// stationary rates with the stationary gain.
pub(in crate::models::population) fn smooth_across_headings(
    grid: &Grid,
    kernels: &[DMatrix<f64>],
    group_sums: &GroupSums,
    is_positive: bool,
) -> DMatrix<f64> {
    // Pseudo-trials: at the neuron's mean rate for each heading, and at the heading's rate for each cell.
    const HEADING_PSEUDO_COUNT: f64 = 5.0;
    const CELL_PSEUDO_COUNT: f64 = 3.0;
    let heading_count = grid.axes[grid.axes.len() - 1].len();
    let (cell_count, totals, total_time) =
        (grid.cells() / heading_count, group_sums.sums.column_sum(), group_sums.exposure.sum());
    let trial_time = total_time / group_sums.rows;
    let gains = DMatrix::from_fn(totals.len(), heading_count, |i, heading| {
        let cells = heading * cell_count..(heading + 1) * cell_count;
        let count = group_sums.sums.view_range(i..=i, cells.clone()).sum()
            + HEADING_PSEUDO_COUNT * totals[i] / group_sums.rows;
        count / (group_sums.exposure.columns_range(cells).sum() + HEADING_PSEUDO_COUNT * trial_time)
    });
    let expected = DMatrix::from_fn(totals.len(), grid.cells(), |i, state| {
        gains[(i, state / cell_count)] * group_sums.exposure[state]
    });
    let (observed, expected) =
        (grid.smooth(&group_sums.sums, kernels), grid.smooth(&expected, kernels));
    DMatrix::from_fn(totals.len(), grid.cells(), |i, state| match gains[(i, state / cell_count)] {
        0.0 => f64::from(is_positive) * 0.5 / total_time,
        gain => {
            let pseudo_count = CELL_PSEUDO_COUNT * trial_time * gain;
            gain * (observed[(i, state)] + pseudo_count) / (expected[(i, state)] + pseudo_count)
        }
    })
}

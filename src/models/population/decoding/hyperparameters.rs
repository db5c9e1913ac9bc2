//! The models that a decoder chooses among, and the sums that they are all fitted from.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::OnceLock;

use nalgebra::DMatrix;

use super::status::FitStatus;
use crate::data::RowMajor;
use crate::distributions::Normal;
use crate::fitting::FitOptions;
use crate::numeric::parallel;
use crate::optimize::{Monitor, Progress};
use crate::population::axis::AxisKind;
use crate::population::codes::{Readout, SharedNoise};
use crate::population::fitting::{
    MAX_CORRELATED_COUNT, Scatter, build_kernels, compute_local_averages, fit_penalized_rates,
    list_bandwidths, smooth_across_headings,
};
use crate::population::trials::{GroupSums, Trials};
use crate::population::{Grid, Harmonics, Responses};
use crate::{Error, Result};

/// How the counts vary from one trial to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Noise {
    /// Independent Poisson counts.
    Poisson,
    /// Normal square roots of the counts, with shared factors.
    Correlated,
}

/// The settings of a [`Decoder`](super::Decoder) or a [`Tracker`](super::Tracker).
/// Clones share the progress callback, and its cancellation.
#[derive(Clone, Default)]
pub struct DecodeOptions<'a> {
    pub(super) noise: Option<Noise>,
    pub(super) monitor: Option<Monitor<'a>>,
}

impl fmt::Debug for DecodeOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecodeOptions").field("noise", &self.noise).finish_non_exhaustive()
    }
}

impl<'a> DecodeOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Restricts the fit to one noise model. By default it is selected on the training rows.
    #[must_use]
    pub fn noise(mut self, noise: Noise) -> Self {
        self.noise = Some(noise);
        self
    }

    /// Calls `callback` on the caller's thread at the start, and then at least twice a second.
    ///
    /// The iteration is the number of candidate models evaluated. The objective is the best held-out
    /// log-posterior among them, and is `None` in a cross-validation.
    ///
    /// `Break` cancels. A fit then returns its best candidate, fitted to all the rows. A fit that has no
    /// candidate, or an incomplete cross-validation, returns an error of kind
    /// [`Cancelled`](crate::ErrorKind::Cancelled).
    #[must_use]
    pub fn on_progress(self, callback: impl FnMut(&Progress) -> ControlFlow<()> + 'a) -> Self {
        Self { monitor: Some(Monitor::new(callback)), ..self }
    }
}

impl Noise {
    /// The models to try: the `requested` one, or all that suit this number of `neurons`.
    pub(super) fn list_candidates(requested: Option<Self>, neurons: usize) -> Result<Vec<Self>> {
        let allows_correlated = neurons <= MAX_CORRELATED_COUNT;
        let limit = format_args!("at most {MAX_CORRELATED_COUNT} for correlated noise");
        Error::require(
            allows_correlated || requested != Some(Noise::Correlated),
            "the number of neurons",
            neurons,
            limit,
        )?;
        let all =
            [Noise::Poisson, Noise::Correlated][..if neurons <= 1 << 10 { 2 } else { 1 }].to_vec();
        Ok(requested.map_or(all, |noise| vec![noise]))
    }
}

const FACTOR_COUNTS: [usize; 6] = [0, 1, 2, 4, 8, 16];

/// A kernel's `bandwidth` in cells, and the kernel weight `leak` between different classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Smoothing {
    pub bandwidth: f64,
    pub leak: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TuningHyperparameters {
    Maps(Smoothing),
    Gaussian,
    Harmonics(u16),
    Factors(Smoothing, usize),
}

impl TuningHyperparameters {
    /// The candidate smoothings for `grid`, with no smoothing between classes.
    pub fn list_smoothings(grid: &Grid) -> impl Iterator<Item = Smoothing> {
        list_bandwidths(grid).into_iter().map(|bandwidth| Smoothing { bandwidth, leak: 0.0 })
    }

    /// The candidate Poisson models: rate maps, and on a one-dimensional grid, parametric tuning curves.
    pub fn list_poisson_models(grid: &Grid) -> Vec<Self> {
        let curves = match &grid.axes[..] {
            [axis] if axis.shape == AxisKind::Line && axis.len() > 3 => vec![Self::Gaussian],
            [axis] if axis.shape == AxisKind::Circle => (1..=3)
                .filter(|&order| usize::from(2 * order + 1) < axis.len())
                .map(Self::Harmonics)
                .collect(),
            _ => Vec::new(),
        };
        Self::list_smoothings(grid).map(Self::Maps).chain(curves).collect()
    }

    /// The candidate numbers of factors: at most a third of `neurons`.
    pub fn list_factor_counts(neurons: usize) -> Vec<usize> {
        FACTOR_COUNTS.into_iter().filter(|factors| 3 * factors <= neurons).collect()
    }
}

impl fmt::Display for TuningHyperparameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let maps = |smoothing: &Smoothing| match smoothing.bandwidth {
            0.0 => "a mean for each cell".to_owned(),
            cells => format!("maps smoothed over {cells:.1} cells"),
        };
        match self {
            Self::Maps(smoothing) => write!(f, "Poisson, {}", maps(smoothing)),
            Self::Gaussian => write!(f, "Poisson, Gaussian tuning"),
            Self::Harmonics(1) => write!(f, "Poisson, von Mises tuning"),
            Self::Harmonics(count) => write!(f, "Poisson, {count} harmonics"),
            Self::Factors(smoothing, count) => {
                write!(f, "{count} shared factors, {}", maps(smoothing))
            }
        }
    }
}

/// The sufficient statistics of some training rows, from which every candidate model is fitted.
pub(super) struct TrainingSums {
    counts: GroupSums,
    roots: Option<(GroupSums, Scatter)>,
    /// The cached factor analysis for each element of `FACTOR_COUNTS`.
    noises: [OnceLock<Result<SharedNoise>>; FACTOR_COUNTS.len()],
}

impl TrainingSums {
    /// Fits the model with these `hyperparameters`, and returns its readout on `grid`.
    pub fn fit_readout(
        &self,
        grid: &Grid,
        hyperparameters: TuningHyperparameters,
    ) -> Result<Readout> {
        let smooth = |Smoothing { bandwidth, leak }, totals, is_positive| {
            let kernels = build_kernels(grid, bandwidth, leak);
            // Only a tracker has a leak, and its last axis is the heading.
            match leak > 0.0 && grid.axes[grid.axes.len() - 1].len() > 1 {
                true => smooth_across_headings(grid, &kernels, totals, is_positive),
                false => compute_local_averages(grid, &kernels, totals, is_positive),
            }
        };
        let axis = &grid.axes[0];
        let rates = match hyperparameters {
            TuningHyperparameters::Maps(smoothing) => smooth(smoothing, &self.counts, true),
            TuningHyperparameters::Harmonics(count) => {
                fit_penalized_rates(&Harmonics::new(1..=count), &axis.centres, &self.counts)?
            }
            TuningHyperparameters::Gaussian => {
                let unit = axis.spacing() * (axis.len() - 1) as f64 / 8.0;
                let scaled: Vec<f64> =
                    axis.centres.iter().map(|x| (x - axis.centres[0]) / unit - 4.0).collect();
                fit_penalized_rates(&Normal, &scaled, &self.counts)?
            }
            TuningHyperparameters::Factors(smoothing, factors) => {
                let (roots, scatter) = self.roots.as_ref().ok_or_else(Error::no_maximum)?;
                // A loose tolerance is enough: decoding is insensitive to the error of the factor analysis.
                let options = FitOptions::new().restarts(1).tolerance(1e-3).max_iterations(20);
                let noise = &self.noises
                    [FACTOR_COUNTS.partition_point(|&factor_count| factor_count < factors)];
                if noise.get().is_none() {
                    // The fit may run other tasks on this thread, so nothing may wait for it.
                    drop(noise.set(scatter.fit_noise(factors, options).map(|(noise, _)| noise)));
                }
                let noise = noise.wait().as_ref().map_err(Clone::clone)?;
                return noise.readout(&smooth(smoothing, roots, false));
            }
        };
        Readout::from_rates(&rates)
    }
}

/// The held-out `rows` of one fold, and the `training` sums of the other folds.
pub(super) struct TrialFold {
    pub training: TrainingSums,
    pub rows: Vec<usize>,
    counts: DMatrix<f64>,
    durations: Vec<f64>,
}

impl TrialFold {
    /// The scores of the rows, under a candidate model fitted to the others.
    pub fn compute_scores(
        &self,
        grid: &Grid,
        hyperparameters: TuningHyperparameters,
    ) -> Result<DMatrix<f64>> {
        let counts = RowMajor::new(self.counts.as_slice(), self.counts.nrows());
        self.training
            .fit_readout(grid, hyperparameters)?
            .compute_scores(&counts.exposed(&self.durations))
    }
}

/// Returns the sums of all the rows in `folds`, and a `TrialFold` for each fold. `select_rows` maps a fold's
/// rows to those that are scored. Square roots are summed only if `is_correlated`.
pub(super) fn prepare_folds(
    (grid, trials, cells): (&Grid, &Trials, &[Option<usize>]),
    folds: &[Vec<usize>],
    is_correlated: bool,
    select_rows: impl Fn(&[usize]) -> Vec<usize> + Sync,
    status: &FitStatus,
) -> Result<(TrainingSums, Vec<TrialFold>)> {
    if folds.len() < 2 {
        return Err(Error::degenerate(
            "a decoder needs at least two rows with a stimulus and counts",
        ));
    }
    crate::numeric::require_size("the size of the maps", 24 * trials.neurons() * grid.cells())?;
    let counts: Vec<_> =
        parallel::map(folds.iter(), |rows| trials.sum_by_group(rows, cells, grid.cells()));
    let roots = folds.iter().filter(|_| is_correlated);
    let roots: Vec<_> = parallel::map(roots, |rows| {
        trials.sum_square_roots(rows, cells, grid.cells(), || status.is_cancelled())
    });
    let sum_training_folds = |excluded_fold: Option<usize>| {
        status.check_cancellation()?;
        let compute_root_statistics = || {
            let totals = GroupSums::total(roots.iter().map(|fold| &fold.0), excluded_fold);
            let others = roots.iter().enumerate().filter(|(fold, _)| Some(*fold) != excluded_fold);
            let products: DMatrix<f64> = others.map(|(_, fold)| &fold.1).sum();
            let (mut means, mut visited_count) = (totals.sums.clone(), 0.0);
            for (mut mean, &time) in
                means.column_iter_mut().zip(&totals.exposure).filter(|(_, time)| **time > 0.0)
            {
                mean /= time;
                visited_count += 1.0;
            }
            Scatter::new(products - means * totals.sums.transpose(), totals.rows - visited_count)
                .map(|scatter| (totals, scatter))
        };
        let roots = is_correlated.then(compute_root_statistics).transpose()?;
        Ok(TrainingSums {
            counts: GroupSums::total(&counts, excluded_fold),
            roots,
            noises: Default::default(),
        })
    };
    let build_fold = |index: usize| {
        let rows = select_rows(&folds[index]);
        let durations = rows.iter().map(|&row| trials.durations[row]).collect();
        Ok(TrialFold {
            training: sum_training_folds(Some(index))?,
            counts: trials.counts.select_columns(&rows),
            durations,
            rows,
        })
    };
    let folds: Vec<Result<TrialFold>> = parallel::map(0..folds.len(), build_fold);
    Ok((sum_training_folds(None)?, folds.into_iter().collect::<Result<_>>()?))
}

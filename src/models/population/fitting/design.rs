//! The design matrix: the statistics of the distinct stimuli, whitened so that their units do not matter.

use nalgebra::{DMatrix, DVector};

use crate::family::ExponentialFamily;
use crate::numeric::require_size;
use crate::population::origin::{CentredCoefficients, Translation, compute_terms};
use crate::population::trials::Trials;
use crate::simd::gemm::{LeftOperand, multiply};
use crate::{Error, Result};

/// A Newton step costs the square of this for each neuron and stimulus.
pub(super) const MAX_TERM_COUNT: usize = 256;

pub(super) struct Design {
    /// A row for each distinct stimulus: a 1, and then the whitened statistic.
    pub terms: DMatrix<f64>,
    /// The total weighted duration of each distinct stimulus.
    pub exposure: Vec<f64>,
    /// Maps the coefficients of `terms` to a bias and the coefficients of the statistic `s(x)`.
    pub to_original_basis: DMatrix<f64>,
    /// The same for `s(x - origin)`, or for `s(x)` if there is no `origin`.
    to_centred: DMatrix<f64>,
    origin: Option<Vec<f64>>,
    /// The penalty is half the sum of these times the squared coefficients of `terms`.
    pub ridge: Vec<f64>,
    /// The statistics that are linearly dependent on earlier ones over the stimuli. They have no term.
    pub undetermined: Vec<usize>,
}

impl Design {
    /// Orthonormalizes the statistics of the distinct `stimuli`, weighted by their `exposure`. With a positive
    /// ridge `penalty`, every statistic is determined.
    pub fn new(
        family: &impl ExponentialFamily,
        stimuli: &[&[f64]],
        exposure: Vec<f64>,
        penalty: f64,
    ) -> Result<Self> {
        let (dim, rows) = (family.dim(), stimuli.len());
        let limit = format_args!("below {MAX_TERM_COUNT}; `RateMaps` takes larger grids");
        Error::require(dim < MAX_TERM_COUNT, "the length of the stimulus's statistic", dim, limit)?;
        require_size("the size of the design", rows * (dim + 1))?;
        let mut statistics = DMatrix::repeat(dim + 1, rows, 1.0);
        let translation = Translation::find(family, stimuli);
        for (x, out) in stimuli.iter().zip(statistics.as_mut_slice().chunks_exact_mut(dim + 1)) {
            match &translation {
                Some(Translation { origin, .. }) => {
                    out.copy_from_slice(compute_terms(family, x, origin).as_slice())
                }
                None => family.statistic(x, &mut out[1..]),
            }
        }
        let (statistics, total_exposure) = (statistics.transpose(), exposure.iter().sum::<f64>());
        let exposure_fractions =
            DVector::from_iterator(rows, exposure.iter().map(|time| time / total_exposure));
        let ridge = if penalty > 0.0 { (penalty / total_exposure).max(1e-12) } else { 0.0 };

        // Gram-Schmidt. A `Term` is a column of values, and its coefficients on the statistics.
        type Term = (DVector<f64>, DVector<f64>);
        let inner_product = |a: &Term, b: &Term| {
            let products =
                a.0.iter()
                    .zip(&b.0)
                    .zip(&exposure_fractions)
                    .map(|((a, b), fraction)| a * b * fraction);
            products.sum::<f64>() + ridge * a.1.rows(1, dim).dot(&b.1.rows(1, dim))
        };
        let (mut accepted_terms, mut undetermined) = (Vec::<Term>::new(), Vec::new());
        for j in 0..=dim {
            let unit = DVector::from_fn(dim + 1, |i, _| f64::from(i == j));
            let mut term = (statistics.column(j).into_owned(), unit);
            let initial_squared_norm = inner_product(&term, &term);
            if !initial_squared_norm.is_finite() {
                return Err(Error::overflow("a statistic of the stimuli"));
            }
            for earlier in &accepted_terms {
                let projection = inner_product(&term, earlier);
                term.0.axpy(-projection, &earlier.0, 1.0);
                term.1.axpy(-projection, &earlier.1, 1.0);
            }
            // A sine that is zero at every stimulus still has a rounding error of 1e-16.
            match inner_product(&term, &term) {
                squared_norm
                    if squared_norm > 1e-22 * initial_squared_norm
                        && (squared_norm > 1e-28 || !is_bounded(family)) =>
                {
                    accepted_terms
                        .push((term.0 / squared_norm.sqrt(), term.1 / squared_norm.sqrt()));
                }
                _ => undetermined.push(j - 1),
            }
        }
        let (terms, to_centred): (Vec<_>, Vec<_>) = accepted_terms.into_iter().unzip();
        let [mut terms, mut to_centred] =
            [terms, to_centred].map(|columns| DMatrix::from_columns(&columns));
        let (mut ridge, slope_count) = (vec![0.0; terms.ncols()], terms.ncols() - 1);
        if penalty > 0.0 && slope_count > 0 {
            // A rotation of the terms makes the penalty diagonal.
            let slopes = to_centred.view((1, 1), (dim, slope_count));
            let eigen = slopes.tr_mul(&slopes).symmetric_eigen();
            ridge
                .iter_mut()
                .skip(1)
                .zip(&eigen.eigenvalues)
                .for_each(|(out, value)| *out = penalty * value.max(0.0));
            for matrix in [&mut terms, &mut to_centred] {
                let rotated = matrix.columns(1, slope_count) * &eigen.eigenvectors;
                matrix.columns_mut(1, slope_count).copy_from(&rotated);
            }
        }
        let (origin, to_original_basis) = match translation {
            Some(Translation { origin, to_uncentred }) => {
                (Some(origin), to_uncentred * &to_centred)
            }
            None => (None, to_centred.clone()),
        };
        Ok(Self { terms, exposure, to_original_basis, to_centred, origin, ridge, undetermined })
    }

    /// Converts `p`, which has a column of term coefficients for each neuron, to coefficients on
    /// `[1, s(x - origin)]`. Returns `None` if there is no origin.
    pub fn compute_centred_coefficients(&self, p: &DMatrix<f64>) -> Option<CentredCoefficients> {
        let origin = self.origin.clone()?;
        Some(CentredCoefficients {
            origin,
            coefficients: (&self.to_centred * p.rows(0, self.terms.ncols())).transpose(),
        })
    }

    /// The design of `trials`, and each trial's row index in it, which is `None` if its weight is zero.
    pub fn of(
        family: &impl ExponentialFamily,
        trials: &Trials,
        penalty: f64,
    ) -> Result<(Self, Vec<Option<usize>>)> {
        let (distinct, groups) = trials.stimuli.find_distinct(|row| trials.weights[row] > 0.0);
        let mut exposure = vec![0.0; distinct.len()];
        for (row, group) in
            groups.iter().enumerate().filter_map(|(row, group)| Some((row, (*group)?)))
        {
            exposure[group] += trials.weights[row] * trials.durations[row];
        }
        Ok((Self::new(family, &distinct, exposure, penalty)?, groups))
    }

    /// `Σ weight × count × term` over the trials, with a column for each neuron.
    pub fn sum_weighted_counts(&self, trials: &Trials, groups: &[Option<usize>]) -> DMatrix<f64> {
        let weighted = DMatrix::from_fn(trials.len(), self.terms.ncols(), |row, j| {
            groups[row].map_or(0.0, |group| trials.weights[row] * self.terms[(group, j)])
        });
        let mut sums = DMatrix::zeros(trials.neurons(), self.terms.ncols());
        multiply(
            LeftOperand::Rows(weighted.as_slice()),
            trials.counts.as_slice(),
            None,
            sums.as_mut_slice(),
            trials.neurons(),
        );
        sums.transpose()
    }
}

/// Whether the statistic is of the order of 1 at a stimulus of any size, as an angle's is.
fn is_bounded(family: &impl ExponentialFamily) -> bool {
    let mut statistic = vec![0.0; family.dim()];
    let large_stimulus: Vec<f64> =
        (0..family.width()).map(|j| family.support(j).bounds().1.min(1e9)).collect();
    family.statistic(&large_stimulus, &mut statistic);
    statistic.iter().all(|s| s.abs() <= 1.0)
}

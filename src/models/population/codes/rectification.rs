//! Approximate rectification of a population code.

use nalgebra::{DMatrix, DVector};

use super::{Neuron, PopulationCode};
use crate::data::Observations;
use crate::distributions::Poisson;
use crate::error::{in_range, require_count};
use crate::family::ExponentialFamily;
use crate::geometry::Replicated;
use crate::harmonium::{Full, Likelihood, Rectification};
use crate::population::trials::Stimuli;
use crate::{Error, Result};

/// The error of approximating `ψ(θ + Θ·s(x))` by `ρ·s(x) + ρ₀` over a set of stimuli.
///
/// It is in nats per response. Its variation over the stimuli is the error of a closed-form log-posterior.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Residual {
    /// The root mean square.
    pub rms: f64,
    /// The largest absolute value.
    pub largest: f64,
}

/// A code as a likelihood that keeps a prior in its family, to within the residual.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RectifiedCode<S, N = Poisson> {
    /// The likelihood to pass to `observe` and the filters.
    pub likelihood: Likelihood<Replicated<N>, S, Full>,
    /// Its error on the stimuli that it was checked on.
    pub residual: Residual,
}

impl<S: ExponentialFamily, N: Neuron> PopulationCode<S, N> {
    /// Rectifies by least squares: the `ρ·s(x) + ρ₀` nearest to `ψ` over `stimuli`. For Poisson
    /// neurons, `ψ` is the sum of the tuning curves.
    ///
    /// Recorded populations seldom have a small residual. A [`Decoder`](crate::population::Decoder)
    /// needs none.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let angles: Vec<f64> = (0..60).map(|i| f64::from(6 * i).to_radians()).collect();
    /// let rectified = PopulationCode::von_mises(&angles, 2.0, 0.1)?.rectify(&angles)?;
    /// assert!(rectified.residual.largest < 1e-9);
    ///
    /// let mut response = [0; 60];
    /// response[15] = 3;
    /// let belief = VonMises::with(0.0, 0.0)?.observe(&rectified.likelihood, &[response])?;
    /// assert_relative_eq!(belief.posterior.concentration(), 6.0, epsilon = 1e-9);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn rectify(&self, stimuli: &(impl Observations + ?Sized)) -> Result<RectifiedCode<S, N>> {
        let (statistics, log_partitions) = self.evaluate_statistics(stimuli)?;
        let expected = format_args!("more than the {} statistics", statistics.ncols());
        Error::require(
            log_partitions.len() > statistics.ncols(),
            "the number of stimuli",
            log_partitions.len(),
            expected,
        )?;
        let (means, mut centred) = (statistics.row_mean(), statistics.clone());
        centred.row_iter_mut().for_each(|mut row| row -= &means);
        let scales = DVector::from_iterator(
            means.len(),
            centred.column_iter().map(|column| column.norm().max(f64::MIN_POSITIVE)),
        );
        centred.column_iter_mut().zip(&scales).for_each(|(mut column, &scale)| column /= scale);
        in_range("a statistic of the stimuli", centred.sum())?;
        let solved = centred
            .svd(true, true)
            .solve(&log_partitions.add_scalar(-log_partitions.mean()), 1e-10);
        let rho = solved.map_err(Error::degenerate)?.component_div(&scales);
        let constant = log_partitions.mean() - (means * &rho)[0];
        self.build_rectified_code(
            Rectification { rho: rho.as_slice().to_vec(), constant },
            (statistics, log_partitions),
        )
    }

    /// Takes `rectification` as given, and measures its residual over `stimuli`.
    pub fn rectify_as(
        &self,
        rectification: &Rectification,
        stimuli: &(impl Observations + ?Sized),
    ) -> Result<RectifiedCode<S, N>> {
        require_count("rectification parameters", self.stimulus().dim(), rectification.rho.len())?;
        crate::error::require_all_finite("rho", &rectification.rho)?;
        crate::error::require_finite("the constant", rectification.constant)?;
        self.build_rectified_code(rectification.clone(), self.evaluate_statistics(stimuli)?)
    }

    /// `s(x)` and `ψ`, with a row for each stimulus.
    fn evaluate_statistics(
        &self,
        stimuli: &(impl Observations + ?Sized),
    ) -> Result<(DMatrix<f64>, DVector<f64>)> {
        let (stimuli, dim) = (Stimuli::of(self.stimulus(), stimuli)?, self.stimulus().dim());
        crate::numeric::require_size("stimuli times statistics", stimuli.rows().len() * dim)?;
        let (mut statistics, mut log_partitions) = (Vec::new(), Vec::new());
        for (row, x) in stimuli.rows().enumerate().filter_map(|(row, x)| Some((row, x?))) {
            statistics.resize((log_partitions.len() + 1) * dim, 0.0);
            self.stimulus().statistic(x, &mut statistics[log_partitions.len() * dim..]);
            log_partitions.push(
                self.compute_log_partition(&self.compute_natural_parameters(x))
                    .map_err(|error| error.at_row(row))?,
            );
        }
        if log_partitions.is_empty() {
            return Err(Error::degenerate("every stimulus is missing"));
        }
        Ok((DMatrix::from_row_slice(log_partitions.len(), dim, &statistics), log_partitions.into()))
    }

    /// Builds the likelihood with `rectification`, and measures its residual on the result of
    /// `evaluate_statistics`.
    fn build_rectified_code(
        &self,
        rectification: Rectification,
        (statistics, log_partitions): (DMatrix<f64>, DVector<f64>),
    ) -> Result<RectifiedCode<S, N>> {
        let rho = DVector::from_column_slice(&rectification.rho);
        let errors = (log_partitions - statistics * rho).add_scalar(-rectification.constant);
        let rms = in_range("the residual", errors.norm() / (errors.len() as f64).sqrt())?;
        let likelihood = Likelihood::approximate(self.likelihood_map(), rectification);
        Ok(RectifiedCode { likelihood, residual: Residual { rms, largest: errors.amax() } })
    }
}

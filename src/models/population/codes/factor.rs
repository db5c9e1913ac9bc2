//! Neurons that share latent factors.

use std::f64::consts::TAU;

use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

use super::{Code, Readout};
use crate::data::Row;
use crate::distributions::Poisson;
use crate::error::in_range;
use crate::factor::FactorAnalysis;
use crate::family::{ExponentialFamily, Standard, read_supported};
use crate::geometry::Point;
use crate::population::Grid;
use crate::population::origin::CentredCoefficients;
use crate::{Error, Result};

/// The covariance `W Wᵀ + diag(variances)` of the square roots of the counts.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::models::population) struct SharedNoise {
    pub loadings: DMatrix<f64>,
    pub variances: DVector<f64>,
}

impl SharedNoise {
    /// `Ψ⁻¹ matrix`, where `Ψ = diag(variances)`.
    fn divide_by_variances(&self, matrix: &DMatrix<f64>) -> DMatrix<f64> {
        matrix.map_with_location(|i, _, x| x / self.variances[i])
    }

    /// `Ψ⁻¹W`, and the Cholesky factor of `I + WᵀΨ⁻¹W`. By Woodbury's identity, no other inverse is needed.
    fn factor_woodbury(&self) -> Result<(DMatrix<f64>, Cholesky<f64, Dyn>)> {
        let (scaled, factors) = (self.divide_by_variances(&self.loadings), self.loadings.ncols());
        let capacitance = DMatrix::identity(factors, factors) + self.loadings.transpose() * &scaled;
        Ok((scaled, capacitance.cholesky().ok_or_else(|| Error::overflow("a loading"))?))
    }

    /// The log-likelihood of `row_count` residuals, whose outer products sum to `products`.
    pub fn log_likelihood(&self, products: &DMatrix<f64>, row_count: f64) -> Result<f64> {
        let (scaled, capacitance) = self.factor_woodbury()?;
        let quadratic_form = products.diagonal().component_div(&self.variances).sum()
            - capacitance.solve(&(scaled.transpose() * products * &scaled)).trace();
        let log_determinant = self.variances.map(|variance| (TAU * variance).ln()).sum()
            + capacitance.ln_determinant();
        in_range("the log-likelihood", -0.5 * (row_count * log_determinant + quadratic_form))
    }

    /// The readout for the `means` of the square roots, with a row for each neuron and a column for each cell.
    pub fn readout(&self, means: &DMatrix<f64>) -> Result<Readout> {
        let ((scaled, capacitance), mut weights) =
            (self.factor_woodbury()?, self.divide_by_variances(means));
        weights -= &scaled * capacitance.solve(&(scaled.transpose() * means));
        let mut readout = Readout::new(means.nrows(), means.ncols(), Poisson)?;
        for (cell, out) in readout.per_time.iter_mut().enumerate() {
            *out = in_range("a rate", -0.5 * weights.column(cell).dot(&means.column(cell)))?;
        }
        readout.on_roots = Some(weights.transpose());
        Ok(readout)
    }
}

/// A code with correlated noise: `√count = b + B·s(x) + W z + noise`, with normal factors `z` that
/// all the neurons share. It comes from [`FactorTuning`](crate::population::FactorTuning).
///
/// The square root of a count has a variance that is nearly independent of its mean, so one covariance
/// serves every stimulus. Over a window `t`, the mean is multiplied by `√t` and the covariance is unchanged.
#[derive(Clone, Debug, PartialEq)]
pub struct FactorCode<S> {
    pub(in crate::models::population) stimulus: S,
    pub(in crate::models::population) coefficients: DMatrix<f64>,
    pub(in crate::models::population) centred: Option<CentredCoefficients>,
    pub(in crate::models::population) noise: SharedNoise,
}

impl<S: ExponentialFamily> FactorCode<S> {
    /// `[b | B]`, with a row for each neuron.
    pub fn coefficients(&self) -> &DMatrix<f64> {
        &self.coefficients
    }

    /// `W`, with a row for each neuron.
    pub fn loadings(&self) -> &DMatrix<f64> {
        &self.noise.loadings
    }

    /// The distribution of the square roots of the counts at one stimulus.
    pub fn at(&self, stimulus: impl Row) -> Result<Point<Standard, FactorAnalysis>> {
        let SharedNoise { loadings, variances } = &self.noise;
        FactorAnalysis::with(
            self.compute_means(stimulus)?.as_slice(),
            loadings,
            variances.as_slice(),
        )
    }

    /// `b + B·s(stimulus)`: the mean square root of each neuron's count.
    fn compute_means(&self, stimulus: impl Row) -> Result<DVector<f64>> {
        let mut terms = DVector::repeat(self.coefficients.ncols(), 1.0);
        let x = read_supported(&self.stimulus, stimulus)?;
        if let Some(centred) = &self.centred {
            return Ok(centred.predict(&self.stimulus, &x));
        }
        self.stimulus.statistic(&x, &mut terms.as_mut_slice()[1..]);
        Ok(&self.coefficients * terms)
    }
}

impl<S: ExponentialFamily> Code for FactorCode<S> {
    fn neuron_count(&self) -> usize {
        self.loadings().nrows()
    }

    fn readout(&self, grid: &Grid) -> Result<Readout> {
        let means = (0..grid.cells()).map(|cell| self.compute_means(grid.centre(cell)?));
        let means = means.collect::<Result<Vec<_>>>().map_err(|error| error.within("the grid"))?;
        self.noise.readout(&DMatrix::from_columns(&means))
    }
}

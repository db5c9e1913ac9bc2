//! The predictive distribution of a normal-inverse-Wishart prior.

use nalgebra::{DMatrix, DVector};
use rand::Rng;

use super::means::expand_cholesky;
use crate::Result;
use crate::data::Row;
use crate::distributions::{self, MultivariateStudentT, append_degrees};
use crate::family::{Standard, Univariate, require_column, require_one_column, tail_methods};
use crate::geometry::Point;

/// The parameters of the [`MultivariateStudentT`] distribution that
/// [`NormalInverseWishart::predictive`](super::NormalInverseWishart::predictive) returns. Its methods call those
/// of that distribution, and [`to_distribution`](Self::to_distribution) gives the others.
#[derive(Clone, Debug, PartialEq)]
pub struct StudentT {
    pub(super) location: DVector<f64>,
    pub(super) degrees: f64,
    pub(super) lower: DMatrix<f64>,
}

impl StudentT {
    /// The centre, which is the mean if there is more than one degree of freedom.
    pub fn location(&self) -> &DVector<f64> {
        &self.location
    }

    /// The degrees of freedom `ν`.
    pub fn degrees(&self) -> f64 {
        self.degrees
    }

    /// The scale matrix. The covariance is `ν / (ν - 2)` times it.
    pub fn scale(&self) -> DMatrix<f64> {
        expand_cholesky(self.lower.as_slice(), self.location.len())
    }

    /// The member of the family, which scores batches, imputes, and goes in mixtures.
    pub fn to_distribution(&self) -> Result<Point<Standard, MultivariateStudentT>> {
        let normal = [self.location.as_slice(), self.lower.as_slice()].concat();
        let family = MultivariateStudentT::new(self.location.len());
        Point::new(family, append_degrees(&normal, self.degrees)?)
    }

    /// The log-density of one observation.
    pub fn log_density(&self, x: impl Row) -> Result<f64> {
        self.to_distribution()?.log_density(x)
    }

    /// `count` independent observations, one in each row.
    pub fn sample<R: Rng + ?Sized>(&self, count: usize, rng: &mut R) -> Result<DMatrix<f64>> {
        self.to_distribution()?.sample(count, rng)
    }
}

/// Tail probabilities and quantiles, for a distribution on one column.
impl StudentT {
    /// The distribution of one column alone.
    pub fn marginal(&self, column: usize) -> Result<Self> {
        require_column(column, self.location.len())?;
        Ok(Self {
            location: DVector::from_element(1, self.location[column]),
            degrees: self.degrees,
            lower: DMatrix::from_element(1, 1, self.lower.row(column).norm()),
        })
    }

    fn read_univariate<R>(&self, read: impl FnOnce(&dyn Univariate) -> Result<R>) -> Result<R> {
        require_one_column(self.location.len())?;
        distributions::StudentT::with(self.location[0], self.lower[0], self.degrees)?
            .read_univariate(read)
    }

    tail_methods!(f64);
}

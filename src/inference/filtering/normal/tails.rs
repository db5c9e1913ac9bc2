//! Tail probabilities and quantiles of a normal belief, such as a forecast.

use nalgebra::{DMatrix, Dim, U1};

use super::NormalBelief;
use crate::Result;
use crate::data::Support;
use crate::distributions::Normal;
use crate::family::{
    Cumulative, Parametrized, Tail, Univariate, require_column, require_one_column, tail_methods,
};
use crate::filtering::StateBelief;

/// A normal distribution as `[mean, variance]`, which is a point mass if the variance is 0.
struct ScalarNormal([f64; 2]);

impl Univariate for ScalarNormal {
    fn support(&self) -> Support {
        let [mean, variance] = self.0;
        if variance == 0.0 { Support::interval(mean, mean) } else { Support::REALS }
    }

    fn log_density(&self, x: f64) -> f64 {
        Normal.log_density(&self.0, &[x])
    }

    fn compute_tail(&self, x: f64, tail: Tail) -> f64 {
        match tail {
            Tail::Lower => Normal.cumulative(&self.0, x),
            Tail::Upper => Normal.upper_cumulative(&self.0, x),
        }
    }

    fn closed_form_quantile(&self, probability: f64, tail: Tail) -> Option<f64> {
        Normal.closed_form_quantile(&self.0, probability, tail)
    }
}

/// Tail probabilities and quantiles, for a belief about one number that is not diffuse.
impl<N: Dim> NormalBelief<N> {
    /// The belief about one column alone.
    pub fn marginal(&self, column: usize) -> Result<NormalBelief<U1>> {
        require_column(column, self.width())?;
        let (row, diffuse_count) = (self.factor().row(column).into_owned(), self.diffuse_rank());
        let finite_count = row.len() - diffuse_count;
        let mean = &self.mean_values()[column..=column];
        let deviation = DMatrix::from_element(1, 1, row.columns(0, finite_count).norm());
        let belief = NormalBelief::of_factor(mean, &deviation, 0);
        // As in `covariance`, the rounding error of a diffuse direction does not count.
        let variance = self.summary()[(column + 1) * self.width() + column];
        belief.forgetting(variance.is_infinite().then_some(0))
    }

    fn read_univariate<R>(&self, read: impl FnOnce(&dyn Univariate) -> Result<R>) -> Result<R> {
        require_one_column(self.width())?;
        self.require_proper("asked for a tail probability or a quantile")?;
        let summary = self.summary();
        read(&ScalarNormal([summary[0], summary[1]]))
    }

    tail_methods!(f64);
}

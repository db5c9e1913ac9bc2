//! The log-density of any family, as a function of its natural parameters.

use std::ops::ControlFlow;

use crate::autodiff::Var;
use crate::data::{Dataset, Observations, OutsideRows};
use crate::family::{Legendre, Natural};
use crate::geometry::Charted;
use crate::linalg::vector::add_scaled;
use crate::{Error, Result};

/// A member of any family, a user's own included, with symbolic natural parameters.
#[derive(Clone, Debug)]
pub struct NaturalMember<F> {
    /// The family.
    pub family: F,
    /// The natural parameters, as a column vector.
    pub theta: Var,
}

impl<F: Legendre> NaturalMember<F> {
    /// The member of `family` with the natural parameters `theta`.
    #[track_caller]
    pub fn new(family: F, theta: impl Into<Var>) -> Self {
        Self { family, theta: theta.into() }
    }

    /// The log-partition function `ψ(θ)`.
    #[track_caller]
    pub fn log_partition(&self) -> Var {
        let family = self.family.clone();
        self.theta.reshape(family.dim(), 1).reduce_with(move |theta, eta| {
            Charted::<Natural>::check(&family, theta)
                .map_err(|error| Error::boundary(error.reason()))?;
            family.forward(theta, eta);
            Ok(family.log_partition(theta))
        })
    }

    /// The log-likelihood of `data`, which has one observation in each *row* and may be weighted. The data
    /// are reduced to their sufficient statistics once.
    #[track_caller]
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Var {
        match self.sum_statistics(data) {
            Ok(Totals { statistic, log_base_measure, weight }) => {
                self.theta.dot(&statistic) - self.log_partition() * weight + log_base_measure
            }
            Err(error) => Var::from_error(error),
        }
    }

    fn sum_statistics(&self, data: &(impl Observations + ?Sized)) -> Result<Totals> {
        let family = &self.family;
        family.validate()?;
        let data =
            Dataset::<f64>::new(data, family.width(), |j| family.support(j), OutsideRows::Reject)?;
        data.require_every_column()?;
        let mut totals = Totals {
            statistic: vec![0.0; family.dim()],
            log_base_measure: 0.0,
            weight: data.total_weight(),
        };
        let (mut statistic, weight_scale) =
            (vec![0.0; family.dim()], totals.weight / data.rows() as f64);
        data.scan_rows(|_, x, weight| {
            family.statistic(x, &mut statistic);
            add_scaled(&mut totals.statistic, weight * weight_scale, &statistic);
            totals.log_base_measure += weight * weight_scale * family.log_base_measure(x);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(totals)
    }
}

/// Weighted sums over the rows.
struct Totals {
    statistic: Vec<f64>,
    log_base_measure: f64,
    weight: f64,
}

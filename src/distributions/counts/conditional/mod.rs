//! Counts that are modelled given the total of their row.
//!
//! The expected log-likelihood of such rows is their mean total times that of one trial. EM's gradients, bounds
//! and standard errors read it from `relative_entropy`, so the M step records the mean total in one extra
//! standard coordinate. No density depends on that coordinate, and it is not a parameter.

mod binomial;
mod kernel;
mod multinomial;

pub use binomial::ConditionalBinomial;
pub use multinomial::ConditionalMultinomial;

use crate::Result;
use crate::data::{Observations, OutsideRows};
use crate::family::batch::{Passes, bind};
use crate::family::{Estimable, Mean};
use crate::geometry::Point;

/// The mean parameters of greatest likelihood: the average statistic of the trials, not of the rows.
fn estimate_mean_parameters<F: Estimable>(
    family: &F,
    data: &(impl Observations + ?Sized),
) -> Result<Point<Mean, F>> {
    let data = bind::<F, f64, _>(family, data, OutsideRows::Reject)?;
    let p = Passes::new(family, &data).estimate_initial()?;
    Point::computed(family.clone(), |_, eta| {
        family.standard_to_mean(&p, eta);
        Ok(())
    })
}

//! Filling in missing values, with their uncertainty.

use std::ops::ControlFlow;

use nalgebra::DMatrix;

use super::batch::bind;
use super::{Estimable, Moments, Standard};
use crate::data::{Observations, OutsideRows, Schema};
use crate::geometry::Point;
use crate::numeric::{Real, require_size, zeros};
use crate::{Error, Result};

/// Replaces each NaN of a row by its mean given the other values, and writes its variance at the
/// same index in the second slice. Returns the log-density of those other values.
pub type Imputer<'a> = Box<dyn FnMut(&mut [f64], &mut [f64]) -> f64 + 'a>;

/// A table with its missing values filled.
///
/// In a categorical column of a [`Product`](crate::distributions::Product), `mean` has the code of the most
/// probable level, and `variance` the probability that the level is another.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Imputed<T: Real = f64> {
    /// The data, with each missing value's mean given the rest of its row.
    pub mean: DMatrix<T>,
    /// Each value's variance given the rest of its row: zero where it was observed.
    pub variance: DMatrix<T>,
}

impl<F: Moments + Estimable, T: Real> Point<Standard, F, T> {
    /// Fills the values that [`with_missing`](Observations::with_missing) declares missing.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let p = MultivariateNormal::with(&vector![0.0, 0.0], &matrix![1.0, 0.5; 0.5, 1.0])?;
    /// let filled = p.impute(&[[2.0, f64::NAN]].with_missing())?;
    /// assert_relative_eq!(filled.mean[(0, 1)], 1.0, epsilon = 1e-12);
    /// assert_relative_eq!(filled.variance[(0, 1)], 0.75, epsilon = 1e-12);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn impute(&self, data: &(impl Observations + ?Sized)) -> Result<Imputed<T>> {
        let data = bind::<_, f64, _>(self.manifold(), data, OutsideRows::Reject)?;
        let (row_count, width) = (data.rows(), data.width());
        require_size("the number of values", row_count.saturating_mul(width))?;
        let zero_matrix = DMatrix::from_element(row_count, width, T::of(0.0));
        let mut out = Imputed { mean: zero_matrix.clone(), variance: zero_matrix };
        self.read(|p| {
            let (mut impute, mut x, mut variance) =
                (self.manifold().imputer(p), zeros(width), zeros(width));
            if let Some(schema) = self.manifold().column_schema() {
                impute = impute_levels(schema, impute);
            }
            data.scan(|batch| {
                for (i, row) in (batch.first..).take(batch.x.rows()).enumerate() {
                    batch.x.read_row(i, 0, &mut x);
                    variance.fill(0.0);
                    if batch.outside.iter().any(|outside| outside.0 == i)
                        || !impute(&mut x, &mut variance).is_finite()
                    {
                        return Err(Error::impossible().at_row(row));
                    }
                    for j in 0..width {
                        (out.mean[(row, j)], out.variance[(row, j)]) =
                            (T::of(x[j]), T::of(variance[j]));
                    }
                }
                Ok(ControlFlow::Continue(()))
            })
        })?;
        Ok(out)
    }
}

/// Wraps `impute` so that a categorical column of `schema` gets its most probable level, and not a mean of codes.
fn impute_levels<'a>(schema: &'a Schema, mut impute: Imputer<'a>) -> Imputer<'a> {
    let (mut original, mut completed, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
    Box::new(move |x, variance| {
        (*x).clone_into(&mut original);
        scratch.resize(x.len(), 0.0);
        let log_density = impute(x, variance);
        for column in (0..x.len()).filter(|&column| original[column].is_nan()) {
            let Some(levels) = schema.levels(column) else { continue };
            let mut max_log_density = f64::NEG_INFINITY;
            for code in 0..levels.len() {
                original.clone_into(&mut completed);
                completed[column] = code as f64;
                let joint_log_density = impute(&mut completed, &mut scratch);
                if joint_log_density > max_log_density {
                    (x[column], max_log_density) = (code as f64, joint_log_density);
                }
            }
            variance[column] = (-(max_log_density - log_density).exp_m1()).max(0.0);
        }
        log_density
    })
}

/// The imputer of independent factors, each with its number of columns.
pub(crate) fn concatenate_imputers<'a>(mut factors: Vec<(usize, Imputer<'a>)>) -> Imputer<'a> {
    Box::new(move |x, variance| {
        let mut end = 0;
        let impute = |(width, impute): &mut (usize, Imputer<'a>)| {
            end += *width;
            impute(&mut x[end - *width..end], &mut variance[end - *width..end])
        };
        factors.iter_mut().map(impute).sum()
    })
}

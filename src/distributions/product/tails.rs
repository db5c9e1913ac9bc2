//! One column of a [`Product`], and its tail probabilities.

use super::{ColumnFamily, Product, dispatch};
use crate::Result;
use crate::data::Schema;
use crate::family::{Cumulative, Marginal, Tail};

impl Marginal for Product {
    type Column = Self;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self> {
        let (c, schema) = (&self.0.columns[column], self.schema());
        out.extend(&p[c.standard]);
        let description = (schema.names()[column].clone(), schema.kinds()[column].clone());
        Ok(Self::from_schema(Schema::new([description]), &[c.factor.family]))
    }
}

/// For a product of one column, such as a marginal.
impl Cumulative for Product {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        dispatch!(self.last_column().factor, |f| f.cumulative(p, x))
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        dispatch!(self.last_column().factor, |f| f.upper_cumulative(p, x))
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        dispatch!(self.last_column().factor, |f| f.closed_form_quantile(p, probability, tail))
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        dispatch!(self.last_column().factor, |f| f.approximate_quantile(p, probability, tail))
    }
}

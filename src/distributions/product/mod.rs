//! The product of families that are chosen at run time, one for each column of a frame.

mod estimation;
mod factor;
mod inference;
mod parameters;
#[cfg(feature = "serde")]
mod stored;
mod tails;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::range::Range;
use std::sync::Arc;

pub use factor::ColumnFamily;
use factor::{Factor, dispatch};

use crate::data::{Schema, quote_list};
use crate::family::batch::Site;
use crate::family::{Estimable, ExponentialFamily, Parametrized, Standard};
use crate::geometry::{Manifold, Point};
use crate::numeric::{Buffer, Real};
use crate::{Error, ErrorKind, Result};

/// Independent named columns, each with a family that is chosen at run time. A mixture of it is a latent class
/// model, or a clustering of columns of mixed types. `docs/tables.md` is its guide.
///
/// It matches a [`Frame`](crate::data::Frame) by column name and by label. Any other table is matched by
/// position, with a level's index as its code.
///
/// ```
/// use goal::prelude::*;
///
/// let visits = Frame::new(["ward", "days"], &[[10, 0], [30, 4], [10, 2], [10, 2]])?;
/// let family = Product::infer(&visits.with_categorical(["ward"])?)?;
/// assert_eq!(family.families(), [ColumnFamily::Categorical, ColumnFamily::Poisson]);
///
/// let model = family.fit(&visits)?.model;
/// assert_relative_eq!(model.probability("ward", "10")?, 0.75);
/// assert_relative_eq!(model.factor::<Poisson>("days")?.rate(), 2.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "latent_class", alias = "mixed_types")]
pub struct Product(Arc<ProductParts>);

struct ProductParts {
    schema: Schema,
    /// At least one.
    columns: Vec<ProductColumn>,
    /// The sites of the columns with each factor, in order of first occurrence. Each group has one kernel.
    groups: Vec<(Factor, Vec<Site>)>,
}

/// One column's factor, and its ranges in the vectors of the product.
#[derive(Clone, Copy)]
struct ProductColumn {
    factor: Factor,
    /// Its index among the observed columns.
    index: usize,
    /// Its observed column and any latent ones, among all the columns.
    joint: Range<usize>,
    natural: Range<usize>,
    standard: Range<usize>,
    sums: Range<usize>,
}

impl Product {
    /// The product with one of `families` for each column of `schema`. Only the categorical ones have levels.
    fn from_schema(schema: Schema, families: &[ColumnFamily]) -> Self {
        let (mut columns, mut groups) = (Vec::new(), Vec::<(Factor, Vec<Site>)>::new());
        let (mut ends, mut group_indices) = ([0; 4], HashMap::new());
        for (index, &family) in families.iter().enumerate() {
            let factor = Factor { family, level_count: schema.levels(index).map_or(0, <[_]>::len) };
            let lengths =
                dispatch!(factor, |f| [f.width(), f.dim(), f.standard_count(), f.sum_count()]);
            let [joint, natural, standard, sums] = std::array::from_fn(|i| {
                ends[i] += lengths[i];
                Range { start: ends[i] - lengths[i], end: ends[i] }
            });
            columns.push(ProductColumn { factor, index, joint, natural, standard, sums });
            let group = *group_indices.entry(factor).or_insert_with(|| {
                groups.push((factor, Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(Site {
                column: index,
                coordinate: standard.start,
                sum: sums.start,
            });
        }
        Self(Arc::new(ProductParts { schema, columns, groups }))
    }

    /// The names of the columns, and the levels of the categorical ones.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// The family of each column.
    pub fn families(&self) -> Vec<ColumnFamily> {
        self.columns().map(|column| column.factor.family).collect()
    }

    fn columns(&self) -> std::slice::Iter<'_, ProductColumn> {
        self.0.columns.iter()
    }

    fn last_column(&self) -> &ProductColumn {
        &self.0.columns[self.0.columns.len() - 1]
    }

    /// Calls `visit` with each column until it fails, and adds that column's index and name to the error.
    fn try_for_each_column(
        &self,
        visit: &mut dyn FnMut(&ProductColumn) -> Result<()>,
    ) -> Result<()> {
        self.columns().try_for_each(|column| {
            let name = &self.schema().names()[column.index];
            visit(column).map_err(|error| error.at_named_column(column.index, name))
        })
    }
}

impl PartialEq for Product {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || self.schema() == other.schema() && self.families() == other.families()
    }
}

impl fmt::Debug for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Product ")?;
        let mut entries = f.debug_map();
        for (column, name) in self.columns().zip(self.schema().names()) {
            match self.schema().levels(column.index) {
                Some(levels) => entries.entry(name, &levels),
                None => entries.entry(name, &column.factor.family),
            };
        }
        entries.finish()
    }
}

/// A line for each column, with its name, its family and any levels.
impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (column, name) in self.columns().zip(self.schema().names()) {
            write!(
                f,
                "{}{name}: {}",
                if column.index > 0 { "\n" } else { "" },
                column.factor.family
            )?;
            if let Some(levels) = self.schema().levels(column.index) {
                write!(f, " {}", quote_list(levels))?;
            }
        }
        Ok(())
    }
}

impl<T: Real> Point<Standard, Product, T> {
    /// The distribution of the column `name`. It is an error if its family is not `F`.
    pub fn factor<F: Parametrized>(&self, name: &str) -> Result<Point<Standard, F, T>> {
        let schema = self.manifold().schema();
        let column = &self.manifold().0.columns[schema.find_column(name)?];
        let family = dispatch!(column.factor, |f| (f as &dyn Any).downcast_ref::<F>().cloned());
        let family = family.ok_or_else(|| {
            let reason = format!(
                "its family is {}, not `{}`",
                column.factor.family,
                std::any::type_name::<F>()
            );
            schema.create_error(ErrorKind::InvalidParameter, (None, column.index), &reason)
        })?;
        Ok(Point::new_unchecked(family, Buffer::from(&self.coords()[column.standard])))
    }

    /// The probability of `label` in the categorical column `name`.
    pub fn probability(&self, name: &str, label: &str) -> Result<T> {
        let (factor, schema) = (self.factor::<super::Categorical>(name)?, self.manifold().schema());
        let levels = schema.levels(schema.find_column(name)?).unwrap_or_default();
        let code = levels.iter().position(|level| level == label).ok_or_else(|| {
            let reason =
                format!("{label:?} is not among the levels of '{name}', {}", quote_list(levels));
            Error::new(ErrorKind::InvalidParameter, reason)
        })?;
        Ok(factor.coords()[code].exp())
    }
}

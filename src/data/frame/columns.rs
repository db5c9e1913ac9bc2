//! Reading, selecting and transforming the columns of a frame.

use super::Frame;
use crate::data::{ColumnKind, Schema};
use crate::{Error, ErrorKind, Result};

impl Frame {
    /// The values of the numeric column `name`, with NaN where one is missing.
    pub fn values(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.iter_column(self.find_numeric_column(name)?).collect())
    }

    /// The labels of the categorical column `name`, with `None` where one is missing.
    pub fn labels(&self, name: &str) -> Result<Vec<Option<&str>>> {
        let column = self.find_categorical_column(name)?;
        Ok(self.iter_column(column).map(|code| self.schema.label(column, code)).collect())
    }

    /// The levels of the categorical column `name`. A level's index is its code.
    pub fn levels(&self, name: &str) -> Result<&[String]> {
        Ok(self.schema.levels(self.find_categorical_column(name)?).unwrap_or_default())
    }

    /// The columns with these `names`, in this order.
    pub fn select_columns(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        self.copy_columns(&self.find_columns(names)?)
    }

    /// All the columns except those with these `names`.
    pub fn drop_columns(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let dropped = self.find_columns(names)?;
        self.copy_columns(&Vec::from_iter((0..self.names().len()).filter(|j| !dropped.contains(j))))
    }

    /// The frame with `transform` applied to each value of the numeric column `name` that is not missing.
    /// A result that is not finite is an error that names the line.
    #[doc(alias = "transform", alias = "mutate")]
    pub fn map_values(&self, name: &str, mut transform: impl FnMut(f64) -> f64) -> Result<Self> {
        let column = self.find_numeric_column(name)?;
        let mut values = Vec::from_iter(self.iter_column(column));
        for (row, value) in values.iter_mut().enumerate().filter(|(_, value)| !value.is_nan()) {
            let argument = std::mem::replace(value, transform(*value));
            if !value.is_finite() {
                let reason = format!("the transform of {argument} is {value}, which is not finite");
                return Err(self.create_non_finite_error(row, column, &reason));
            }
        }
        Ok(self.replace_columns(vec![(column, self.schema.kinds()[column].clone(), values)]))
    }

    /// The frame with each level of the categorical column `name` replaced by the result of `transform`. Levels
    /// with the same result merge, and those with the result `None` become missing.
    pub fn map_labels(
        &self,
        name: &str,
        transform: impl FnMut(&str) -> Option<&str>,
    ) -> Result<Self> {
        let labels = Vec::from_iter(self.levels(name)?.iter().map(String::as_str).map(transform));
        Ok(self.replace_labels(self.find_categorical_column(name)?, &labels))
    }

    /// The frame in which the columns with these `names` are categorical. The distinct numbers of each become
    /// its levels, in increasing order, so codes such as 1 to 5 or 10, 20, 30 leave no level empty.
    #[doc(alias = "factor", alias = "as_category")]
    pub fn with_categorical(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        self.convert_to_categorical(&self.find_columns(names)?)
    }

    /// The frame in which the codes of each categorical column are plain numbers, which any model accepts.
    #[must_use]
    pub fn to_codes(&self) -> Self {
        let kinds = self.names().iter().map(|_| ColumnKind::Numeric);
        Self { schema: self.schema.with_kinds(kinds), ..self.clone() }
    }

    /// The distinct values or codes of `column` that are not missing, in increasing order.
    pub(crate) fn list_distinct(&self, column: usize) -> Vec<f64> {
        // Adding zero turns -0 into 0.
        let mut values =
            Vec::from_iter(self.iter_column(column).filter(|x| !x.is_nan()).map(|x| x + 0.0));
        values.sort_unstable_by(f64::total_cmp);
        values.dedup();
        values
    }

    /// The categorical kind whose levels are the labels or numbers that occur in `column`.
    pub(crate) fn create_observed_kind(&self, column: usize) -> Result<ColumnKind> {
        if let Some(row) = self.iter_column(column).position(f64::is_infinite) {
            return Err(self.create_non_finite_error(
                row,
                column,
                "an infinite value is not a label",
            ));
        }
        let create_label =
            |x: f64| self.schema.label(column, x).map_or_else(|| x.to_string(), str::to_owned);
        Ok(ColumnKind::Categorical(
            self.list_distinct(column).into_iter().map(create_label).collect(),
        ))
    }

    fn convert_to_categorical(&self, columns: &[usize]) -> Result<Self> {
        let convert = |&column: &usize| {
            let numbers = self.list_distinct(column);
            let find_code =
                |x: f64| if x.is_nan() { x } else { numbers.partition_point(|&y| y < x) as f64 };
            Ok((
                column,
                self.create_observed_kind(column)?,
                self.iter_column(column).map(find_code).collect(),
            ))
        };
        let numeric = columns.iter().filter(|&&column| self.schema.levels(column).is_none());
        Ok(self.replace_columns(numeric.map(convert).collect::<Result<_>>()?))
    }

    /// The frame in which level `code` of `column` is `labels[code]`.
    fn replace_labels(&self, column: usize, labels: &[Option<&str>]) -> Self {
        let (kind, codes) = ColumnKind::encode(labels);
        let convert = |code: f64| if code.is_nan() { code } else { codes[code as usize] };
        self.replace_columns(vec![(column, kind, self.iter_column(column).map(convert).collect())])
    }

    /// The frame with each (index, kind, values) of `replacements` in place of that column.
    fn replace_columns(&self, replacements: Vec<(usize, ColumnKind, Vec<f64>)>) -> Self {
        let (mut values, mut kinds) = (self.values.clone(), self.schema.kinds().to_vec());
        for (column, kind, column_values) in replacements {
            values
                .chunks_exact_mut(kinds.len())
                .zip(column_values)
                .for_each(|(row, x)| row[column] = x);
            kinds[column] = kind;
        }
        let layout = self.sequence_layout.clone();
        Self::from_parts(self.schema.with_kinds(kinds), values, self.lines.clone(), layout)
    }

    fn copy_columns(&self, columns: &[usize]) -> Result<Self> {
        Error::require(!columns.is_empty(), "the number of columns", 0, "at least 1")?;
        let (names, kinds) = (self.names(), self.schema.kinds());
        Ok(Self::from_parts(
            Schema::new(columns.iter().map(|&j| (names[j].clone(), kinds[j].clone()))),
            self.iter_rows().flat_map(|row| columns.iter().map(|&j| row[j])).collect(),
            self.lines.clone(),
            self.sequence_layout.clone(),
        ))
    }

    fn find_columns(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<usize>> {
        names.into_iter().map(|name| self.schema.find_column(name.as_ref())).collect()
    }

    fn find_numeric_column(&self, name: &str) -> Result<usize> {
        let column = self.schema.find_column(name)?;
        self.schema.levels(column).map_or(Ok(column), |_| Err(self.create_text_error(column)))
    }

    fn find_categorical_column(&self, name: &str) -> Result<usize> {
        let column = self.schema.find_column(name)?;
        self.schema.levels(column).map(|_| column).ok_or_else(|| {
            let reason = "it is numeric, so it has no labels: call `with_categorical` first";
            self.schema.create_error(ErrorKind::InvalidParameter, (None, column), reason)
        })
    }

    fn create_non_finite_error(&self, row: usize, column: usize, reason: &str) -> Error {
        let location = (Some(self.lines[row]), column);
        self.schema.create_error(ErrorKind::NonFiniteInput, location, reason).at_row(row)
    }
}

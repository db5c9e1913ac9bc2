//! A table in which most values are zero.

use std::fmt::Display;
use std::ops::Range;

use super::{Element, Observations};
use crate::error::require_count;
use crate::numeric::{Real, require_size};
use crate::simd::Block;
use crate::simd::sparse::{SparseRows, SparseStorage};
use crate::{Error, ErrorKind, Result};

/// A table that stores only its non-zero values, by row: 12 bytes for each.
///
/// Every model takes it. Multinomials, replicated Poissons, Bernoullis and binomials, and mixtures of those,
/// read only the non-zero values. The others read it as dense blocks of rows. `docs/large.md` has the details.
///
/// ```
/// use goal::prelude::*;
///
/// // The rows are [2, 0, 1] and [0, 0, 5].
/// let table = SparseTable::from_csr(3, &[0, 2, 3], &[0, 2, 2], &[2, 1, 5])?;
/// let fit = Replicated::new(Poisson, 3).fit(&table)?;
/// assert_eq!(fit.model.mean(), [1.0, 0.0, 3.0]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "CSR", alias = "csr_matrix")]
pub struct SparseTable {
    pub(super) rows: SparseRows,
    pub(super) column_count: usize,
}

/// `index` as a `usize`, if it is below `count`. The error names it `name`.
fn convert_index<I: Copy + Display + TryInto<usize>>(
    name: impl Display,
    index: I,
    count: usize,
) -> Result<usize> {
    index.try_into().ok().filter(|&index| index < count).ok_or_else(|| {
        let reason = format!("{name} must be at least 0 and below {count}, but is {index}");
        Error::new(ErrorKind::ShapeMismatch, reason)
    })
}

/// Appends a row to `storage`, from `entries` of (column, value) in any order. The values of one column are added.
fn push_row(storage: &mut SparseStorage, entries: &mut [(u32, f64)]) -> Result<()> {
    entries.sort_by_key(|&(column, _)| column);
    for duplicates in entries.chunk_by(|a, b| a.0 == b.0) {
        let (column, value) =
            (duplicates[0].0, duplicates.iter().map(|entry| entry.1).sum::<f64>());
        if !value.is_finite() {
            let reason = format!("a value of a sparse table must be finite, but is {value}");
            let error = Error::new(ErrorKind::NonFiniteInput, reason);
            return Err(error.at_row(storage.offsets.len() - 1).at_column(column as usize));
        } else if value != 0.0 {
            storage.columns.push(column);
            storage.values.push(value);
        }
    }
    storage.offsets.push(storage.values.len());
    Ok(())
}

impl SparseTable {
    /// A copy of a compressed sparse row matrix, as SciPy and sprs hold one. Row `i` has the `values` and the column
    /// `indices` at `indptr[i]..indptr[i + 1]`. Its columns may be in any order, and the values of a repeated
    /// column are added.
    pub fn from_csr<P, I, E>(
        column_count: usize,
        indptr: &[P],
        indices: &[I],
        values: &[E],
    ) -> Result<Self>
    where
        P: Copy + Display + TryInto<usize>,
        I: Copy + Display + TryInto<usize>,
        E: Element,
    {
        require_size("`column_count`", column_count)?;
        require_size("the length of `indptr`", indptr.len())?;
        require_count("`values`, one for each of `indices`", indices.len(), values.len())?;
        let get_offset = |row: usize| {
            convert_index(format_args!("`indptr[{row}]`"), indptr[row], values.len() + 1)
        };
        let create_error = |row: usize, expected: String| {
            let reason = format!("`indptr[{row}]` must be {expected}, but is {}", indptr[row]);
            Err(Error::new(ErrorKind::ShapeMismatch, reason).at_row(row.saturating_sub(1)))
        };
        if get_offset(0) != Ok(0) {
            return create_error(0, "0".into());
        }
        let (mut storage, mut entries) = (SparseStorage::with_capacity(values.len()), Vec::new());
        let mut start = 0;
        for row in 0..indptr.len() - 1 {
            let end = get_offset(row + 1).map_err(|error| error.at_row(row))?;
            if end < start {
                return create_error(row + 1, format!("at least {start}, the previous entry"));
            }
            entries.clear();
            for i in start..end {
                let column =
                    convert_index(format_args!("`indices[{i}]`"), indices[i], column_count);
                entries
                    .push((column.map_err(|error| error.at_row(row))? as u32, values[i].to_real()));
            }
            push_row(&mut storage, &mut entries)?;
            start = end;
        }
        if start != values.len() {
            return create_error(
                indptr.len() - 1,
                format!("{}, the length of `values`", values.len()),
            );
        }
        Ok(Self { rows: SparseRows::new(storage), column_count })
    }

    /// The table with these `triplets` of (row, column, value), in any order. The values of a repeated position are
    /// added, so a list of (document, word, 1) gives word counts.
    #[doc(alias = "COO")]
    pub fn from_triplets<E: Element>(
        row_count: usize,
        column_count: usize,
        triplets: impl IntoIterator<Item = (usize, usize, E)>,
    ) -> Result<Self> {
        require_size("`row_count`", row_count)?;
        require_size("`column_count`", column_count)?;
        let convert = |(i, (row, column, value)): (usize, (usize, usize, E))| {
            let indices =
                convert_index(format_args!("the row of triplet {i}"), row, row_count).and(
                    convert_index(format_args!("the column of triplet {i}"), column, column_count),
                );
            indices.map_err(|error| error.at_row(row).at_column(column))?;
            Ok((row as u32, column as u32, value.to_real()))
        };
        let triplets = triplets.into_iter().enumerate().map(convert).collect::<Result<_>>()?;
        Self::compress(row_count, column_count, triplets)
    }

    fn compress(
        row_count: usize,
        column_count: usize,
        mut triplets: Vec<(u32, u32, f64)>,
    ) -> Result<Self> {
        triplets.sort_by_key(|&(row, ..)| row);
        let (mut storage, mut entries) = (SparseStorage::with_capacity(triplets.len()), Vec::new());
        let mut remaining = triplets.into_iter().peekable();
        for row in 0..row_count as u32 {
            entries.clear();
            while let Some((_, column, value)) = remaining.next_if(|triplet| triplet.0 == row) {
                entries.push((column, value));
            }
            push_row(&mut storage, &mut entries)?;
        }
        Ok(Self { rows: SparseRows::new(storage), column_count })
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.rows.row_count()
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// The number of values that are not zero.
    #[doc(alias = "nnz")]
    pub fn nonzero_count(&self) -> usize {
        self.rows.value_count()
    }

    /// Some consecutive `rows`, without a copy.
    pub(super) fn slice(&self, rows: Range<usize>) -> Self {
        Self { rows: self.rows.slice(rows), column_count: self.column_count }
    }
}

impl Observations for SparseTable {
    type Real = f64;

    fn table_shape(&self) -> Result<(usize, usize)> {
        Ok((self.row_count(), self.column_count))
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, _: &mut Vec<T>) {
        block.fill(0.0);
        for i in 0..block.rows() {
            let (columns, values) = self.rows.get_row(first + i);
            for (&column, &value) in columns.iter().zip(values) {
                block.column_mut(column as usize)[i] = T::of(value);
            }
        }
    }

    fn to_sparse(&self) -> Option<SparseTable> {
        Some(self.clone())
    }
}

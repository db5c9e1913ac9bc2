//! Tables of spike counts, and the duration of each row's counting window.

use std::ops::ControlFlow;

use crate::data::{Dataset, Observations, OutsideRows, Support};
use crate::error::{require_count, require_positive};
use crate::numeric::require_size;
use crate::{Error, ErrorKind, Result};

/// Spike counts, with a row for each trial or time bin and a column for each neuron.
///
/// Any table implements it. [`exposed`](Self::exposed) adds the length of each row's window.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a table of spike counts",
    note = "pass a slice, array or `Vec` of rows, a nalgebra matrix, or `RowMajor`"
)]
pub trait Responses: Sync {
    /// The type of the table.
    type Table: Observations + ?Sized;

    /// The counts.
    fn count_table(&self) -> &Self::Table;

    /// The length of each row's window, if they are not all 1.
    fn exposure(&self) -> Option<&[f64]> {
        None
    }

    /// The same counts, each taken over a window of its row's `duration`. Rates are then per unit
    /// of that time, and a model fitted in seconds must be given seconds to decode.
    fn exposed<'a>(&'a self, durations: &'a [f64]) -> Exposed<'a, Self::Table> {
        Exposed { counts: self.count_table(), durations }
    }
}

#[diagnostic::do_not_recommend]
impl<D: Observations + ?Sized> Responses for D {
    type Table = D;

    fn count_table(&self) -> &D {
        self
    }
}

/// Counts with the lengths of their windows, from [`Responses::exposed`].
#[derive(Debug)]
pub struct Exposed<'a, D: ?Sized> {
    counts: &'a D,
    durations: &'a [f64],
}

impl<D: Observations + ?Sized> Responses for Exposed<'_, D> {
    type Table = D;

    fn count_table(&self) -> &D {
        self.counts
    }

    fn exposure(&self) -> Option<&[f64]> {
        Some(self.durations)
    }
}

/// Validates the shape and the durations of `counts`, and returns them as a dataset. `neurons` is the
/// expected number of columns, if it is known. A row may be missing only as a whole.
pub(super) fn validate_counts(
    counts: &(impl Responses + ?Sized),
    neurons: Option<usize>,
    support: Support,
) -> Result<Dataset<'_, f64>> {
    let (rows, width) = counts.count_table().table_shape()?;
    if rows > 0 {
        require_size("the number of neurons", width)?;
        if width == 1 && neurons == Some(rows) && rows > 1 {
            let reason = "a flat list is one neuron's column: pass one trial as a table of one row, `&[counts]`";
            return Err(Error::new(ErrorKind::ShapeMismatch, reason));
        }
        require_count("neurons, one in each column", neurons.unwrap_or(width), width)?;
    }
    if let Some(durations) = counts.exposure() {
        require_count("durations, one for each row", rows, durations.len())?;
        for (row, &duration) in durations.iter().enumerate() {
            require_positive("a duration", duration).map_err(|error| error.at_row(row))?;
        }
    }
    let groups = counts.count_table().declares_missing().then(|| vec![1; width]);
    let data = Dataset::with_missing_groups(
        counts.count_table(),
        width,
        |_| support,
        OutsideRows::Reject,
        groups,
    )?;
    if data.has_partial_rows() {
        data.scan_rows(|row, x, _| match x.iter().position(|x| x.is_nan()) {
            None => Ok(ControlFlow::Continue(())),
            Some(column) => {
                let reason =
                    "this count is missing, but a row of counts can only be missing as a whole";
                Err(Error::new(ErrorKind::Unsupported, reason).at_row(row).at_column(column))
            }
        })?;
    }
    Ok(data)
}

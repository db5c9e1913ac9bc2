//! Sources of chunks, and one pass over them.

use std::fmt::Display;

use super::PassTotals;
use super::template::TemplateSample;
use crate::data::{Observations, Series};
use crate::fitting::Fit;
use crate::numeric::parallel;
use crate::{Error, Result};

/// Chunks are grouped until they hold this many values, so that small chunks are processed in parallel.
const MIN_GROUP_VALUE_COUNT: usize = 1 << 19;

/// Part of a data set: a table, or the `Result` of reading one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a chunk of data",
    note = "a chunk is a table, such as a `Vec` of rows or a matrix, or a `Result` of one"
)]
pub trait Chunk {
    /// The type of the table.
    type Table: Observations;

    /// Returns the table, or the error from reading it.
    fn open(self) -> Result<Self::Table>;
}

#[diagnostic::do_not_recommend]
impl<D: Observations> Chunk for D {
    type Table = D;

    fn open(self) -> Result<D> {
        Ok(self)
    }
}

impl<D: Observations, E: Display + 'static> Chunk for std::result::Result<D, E> {
    type Table = D;

    fn open(self) -> Result<D> {
        self.map_err(|error| match (&error as &dyn std::any::Any).downcast_ref::<Error>() {
            Some(goal_error) => goal_error.clone(),
            None => Error::bad_file(format!("a chunk cannot be read: {error}")),
        })
    }
}

/// What a pass computes on each chunk. A request is sent with a slice of `f64` arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassRequest {
    /// Three sums of the weights, the conditioned and observed value counts, and a flag per observed column.
    CountRows,
    /// The chunk's records of the `SamplePlan` in the arguments.
    Sample,
    /// The same, with inputs and the beginnings of sequences.
    SampleWithContext,
    /// The scatter matrix about the centre in the arguments.
    Scatter,
    /// The E step. The arguments are the coordinates, then the centre.
    EStep,
    /// The sum of squared deviations of each column from the row in the arguments.
    SquaredDeviations,
    /// The log-likelihood of several points. The arguments are the length of one, then their coordinates.
    Score,
}

/// What one chunk adds to a pass.
pub struct ChunkResponse {
    pub(super) totals: PassTotals,
    /// The index in the pass's sums at which this chunk's sums are added.
    pub(super) offset: usize,
}

impl From<PassTotals> for ChunkResponse {
    fn from(totals: PassTotals) -> Self {
        Self { totals, offset: 0 }
    }
}

/// Computes one chunk's response from the request, its arguments, the chunk and the index of its first row.
pub type RequestHandler<'a, D> =
    &'a (dyn Fn(PassRequest, &[f64], &D, usize) -> Result<ChunkResponse> + Sync);

/// Fits a model by sending requests.
pub type Coordination<'a> = &'a mut dyn FnMut(RequestSender<'_>) -> Result<Fit<Vec<f64>>>;

/// Sends a request to all the chunks.
pub type RequestSender<'a> = &'a mut dyn FnMut(PassRequest, &[f64]) -> Result<PassTotals>;

/// Data that can be read repeatedly: a closure that returns an iterator of [`Chunk`]s, or with the
/// `mpi` feature, a `Cluster` of them. Every pass must give the same rows in the same order.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of chunks",
    note = "EM reads the data many times, so pass a closure that starts the iterator: `|| chunks()`"
)]
pub trait Shards {
    /// The type of a chunk's table.
    type Table: Observations;

    /// The number of inputs in each row, from the first chunk that has rows.
    fn count_inputs(&mut self) -> Result<usize>;

    /// A sample of the rows that has every label, and in which only a constant column is constant, if one process holds them all.
    /// It is an error if two chunks have the same value in `group_column`.
    #[doc(hidden)]
    fn sample_for_template(&mut self, _group_column: Option<&str>) -> Result<Option<Series>> {
        Ok(None)
    }

    /// Lets `coordinate` fit a model of this `shape` by sending requests. `poll` is called between chunks.
    #[doc(hidden)]
    fn serve(
        self,
        shape: &str,
        handle_request: RequestHandler<'_, Self::Table>,
        poll: &dyn Fn(),
        coordinate: Coordination<'_>,
    ) -> Result<Fit<Vec<f64>>>;
}

impl<S: FnMut() -> I, I: IntoIterator<Item: Chunk>> Shards for S {
    type Table = <I::Item as Chunk>::Table;

    fn count_inputs(&mut self) -> Result<usize> {
        for (index, chunk) in self().into_iter().enumerate() {
            let add_location = |error: Error| error.in_chunk(index, 0);
            let size = measure_chunk(&chunk.open().map_err(add_location)?).map_err(add_location)?;
            if size.row_count > 0 {
                return Ok(size.input_count);
            }
        }
        Ok(0)
    }

    fn sample_for_template(&mut self, group_column: Option<&str>) -> Result<Option<Series>> {
        let mut sample = TemplateSample::default();
        for (index, chunk) in self().into_iter().enumerate() {
            let added = chunk.open().and_then(|table| {
                group_column.map_or(Ok(()), |name| sample.add_groups(&table, name))?;
                sample.add_chunk(&table)
            });
            added.map_err(|error| error.within(format_args!("chunk {index}")))?;
        }
        sample.finish().map(Some)
    }

    fn serve(
        mut self,
        _: &str,
        handle_request: RequestHandler<'_, Self::Table>,
        poll: &dyn Fn(),
        coordinate: Coordination<'_>,
    ) -> Result<Fit<Vec<f64>>> {
        coordinate(&mut |request, arguments| {
            run_pass(self(), poll, &|chunk, first_row| {
                handle_request(request, arguments, chunk, first_row)
            })
        })
    }
}

pub(super) struct ChunkSize {
    pub row_count: usize,
    pub column_count: usize,
    pub input_count: usize,
    /// Whether some row has a positive weight.
    pub has_weight: bool,
}

pub(super) fn measure_chunk(table: &(impl Observations + ?Sized)) -> Result<ChunkSize> {
    let (row_count, column_count) = table.coded_shape()?;
    let is_weightless =
        |weights: &[f64]| weights.len() == row_count && weights.iter().all(|&weight| weight == 0.0);
    Ok(ChunkSize {
        row_count,
        column_count,
        input_count: table.sequence_layout().map_or(0, |layout| layout.input_width),
        has_weight: row_count > 0 && !table.row_weights().is_some_and(is_weightless),
    })
}

struct OpenChunk<D> {
    table: D,
    index: usize,
    first_row: usize,
    size: ChunkSize,
}

/// Calls `visit` with each chunk and the index of its first row, and sums the responses in chunk order.
/// `poll` is called once per chunk. The row index of an error is global across the chunks.
pub(super) fn run_pass<C: Chunk>(
    chunks: impl IntoIterator<Item = C>,
    poll: &dyn Fn(),
    visit: &(dyn Fn(&C::Table, usize) -> Result<ChunkResponse> + Sync),
) -> Result<PassTotals> {
    let mut chunks = chunks.into_iter().enumerate().fuse();
    let mut totals = PassTotals::default();
    let mut first_row = 0;
    loop {
        let mut group = Vec::new();
        let mut value_count = 0;
        while value_count < MIN_GROUP_VALUE_COUNT
            && let Some((index, chunk)) = chunks.next()
        {
            let table =
                chunk.open().map_err(|error| error.within(format_args!("chunk {index}")))?;
            let size = measure_chunk(&table).map_err(|error| error.in_chunk(index, first_row))?;
            poll();
            // A response has a fixed size, so a minimum count per chunk bounds the memory of a group.
            value_count +=
                size.row_count.saturating_mul(size.column_count).max(MIN_GROUP_VALUE_COUNT / 256);
            let next_row = first_row + size.row_count;
            group.push(OpenChunk { table, index, first_row, size });
            first_row = next_row;
        }
        if group.is_empty() {
            return Ok(totals);
        }
        let respond = |chunk: &OpenChunk<C::Table>| match chunk.size.has_weight {
            true => visit(&chunk.table, chunk.first_row)
                .map_err(|error| error.in_chunk(chunk.index, chunk.first_row)),
            false => Ok(PassTotals::with_zero_weight(chunk.size.row_count).into()),
        };
        for response in parallel::map(&group, respond) {
            let response = response?;
            totals.add(1.0, &response.totals, response.offset);
        }
    }
}

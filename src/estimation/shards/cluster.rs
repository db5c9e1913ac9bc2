//! One fit across the processes of an MPI job.
//!
//! Rank 0 takes every decision, and the others only handle its requests. So ranks whose processors round
//! differently cannot diverge.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use super::source::{Coordination, PassRequest, RequestHandler, run_pass};
use super::{Chunk, PassTotals, Shards};
use crate::data::DataSize;
use crate::family::FlooredVariance;
use crate::fitting::Fit;
use crate::optimize::{Report, Stop};
use crate::{Error, ErrorKind, Result};

/// Indexed by the discriminant that rank 0 broadcasts, so it must be in the order of declaration.
const REQUESTS: [PassRequest; 7] = [
    PassRequest::CountRows,
    PassRequest::Sample,
    PassRequest::SampleWithContext,
    PassRequest::Scatter,
    PassRequest::EStep,
    PassRequest::SquaredDeviations,
    PassRequest::Score,
];
const STOPS: [Stop; 3] = [Stop::Converged, Stop::IterationLimit, Stop::Cancelled];

/// The chunks of all the ranks of a communicator, as one data set.
///
/// Every rank must make the same call, to [`fit_chunks`](crate::Fittable::fit_chunks) or
/// [`refit_chunks`](crate::FittedModel::refit_chunks). All then return the same model, or the same error,
/// whose row counts within the rank that it names. The start and the options are those of rank 0, and only
/// its fit has the record of the restarts. MPI is called from the caller's thread alone, and must have
/// granted at least `Threading::Funneled` unless `RAYON_NUM_THREADS` is 1. A panic in one rank's chunks,
/// family or callback is such an error too.
///
/// ```no_run
/// use goal::mpi::{Threading, initialize_with_threading, traits::Communicator};
/// use goal::prelude::*;
/// use goal::shards::Cluster;
///
/// let (universe, _) = initialize_with_threading(Threading::Funneled).unwrap();
/// let world = universe.world();
/// let shard = Poisson::with(3.0)?.sample(1000, &mut seeded(world.rank() as u64))?;
///
/// let fit = Poisson.fit_chunks(Cluster::new(&world, || [&shard]), FitOptions::new())?;
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Debug)]
pub struct Cluster<'a, C, S> {
    world: &'a C,
    chunks: S,
    /// The total number of rows on the lower ranks, set by the `CountRows` pass.
    offset: u64,
}

impl<'a, C: Communicator, S: FnMut() -> I, I: IntoIterator<Item: Chunk>> Cluster<'a, C, S> {
    /// `chunks` starts an iterator over this rank's own chunks, of which there may be none.
    pub fn new(world: &'a C, chunks: S) -> Self {
        Self { world, chunks, offset: 0 }
    }

    /// Runs one pass on every rank and sums the totals on rank 0. The other ranks return zeros.
    fn run_distributed_pass(
        &mut self,
        handle_request: RequestHandler<'_, <I::Item as Chunk>::Table>,
        poll: &dyn Fn(),
        request: PassRequest,
        arguments: &[f64],
    ) -> Result<PassTotals> {
        let (world, offset) = (self.world, self.offset as usize);
        let totals = agree(
            world,
            catch_panic(|| {
                run_pass((self.chunks)(), poll, &|chunk, first_row| {
                    handle_request(request, arguments, chunk, offset + first_row)
                })
            }),
        )?;
        let PassTotals { data_size: size, log_likelihood, sums } = totals;
        if request == PassRequest::CountRows {
            world.scan_into(&(size.row_count as u64), &mut self.offset, SystemOperation::sum());
            self.offset -= size.row_count as u64;
        }
        let counts =
            [size.row_count, size.total_weight, size.sequence_count, size.incomplete_row_count];
        let mut local = [&counts[..], &[log_likelihood], &sums].concat();
        local.resize(reduce_max(world, local.len()), 0.0);
        let (root, mut total) = (world.process_at_rank(0), vec![0.0; local.len()]);
        match world.rank() {
            0 => root.reduce_into_root(&local[..], &mut total[..], SystemOperation::sum()),
            _ => root.reduce_into(&local[..], SystemOperation::sum()),
        }
        let data_size = DataSize {
            row_count: total[0],
            total_weight: total[1],
            sequence_count: total[2],
            incomplete_row_count: total[3],
        };
        Ok(PassTotals { data_size, log_likelihood: total[4], sums: total.split_off(5) })
    }
}

impl<C: Communicator, S: FnMut() -> I, I: IntoIterator<Item: Chunk>> Shards for Cluster<'_, C, S> {
    type Table = <I::Item as Chunk>::Table;

    fn count_inputs(&mut self) -> Result<usize> {
        agree(self.world, check_threading())?;
        let input_count = agree(self.world, catch_panic(|| self.chunks.count_inputs()))?;
        Ok(reduce_max(self.world, input_count))
    }

    fn serve(
        mut self,
        shape: &str,
        handle_request: RequestHandler<'_, Self::Table>,
        poll: &dyn Fn(),
        coordinate: Coordination<'_>,
    ) -> Result<Fit<Vec<f64>>> {
        let world = self.world;
        agree(world, check_threading())?;
        let root_shape = String::from_utf8_lossy(&broadcast(world, 0, shape.into())).into_owned();
        let create_mismatch_error = || {
            Error::new(
                ErrorKind::ShapeMismatch,
                format!("the model is {shape}, but rank 0 has {root_shape}"),
            )
        };
        agree(world, if root_shape == shape { Ok(()) } else { Err(create_mismatch_error()) })?;
        if world.rank() == 0 {
            let outcome = catch_panic(|| {
                coordinate(&mut |request, arguments| {
                    broadcast(world, 0, [&[f64::from(request as u8)], arguments].concat());
                    self.run_distributed_pass(handle_request, poll, request, arguments)
                })
            });
            broadcast::<f64>(world, 0, Vec::new());
            broadcast_error(world, 0, outcome.as_ref().err())?;
            return outcome.inspect(|fit| drop(broadcast(world, 0, encode_fit(fit))));
        }
        while let [request, arguments @ ..] = &broadcast::<f64>(world, 0, Vec::new())[..] {
            // Rank 0 gets the same error, and decides whether it ends the fit.
            self.run_distributed_pass(
                handle_request,
                &|| {},
                REQUESTS[*request as usize],
                arguments,
            )
            .ok();
        }
        broadcast_error(world, 0, None)?;
        Ok(decode_fit(broadcast(world, 0, Vec::new())))
    }
}

/// The greatest `count` of all the ranks.
fn reduce_max(world: &impl Communicator, count: usize) -> usize {
    let mut max_count = 0_u64;
    world.all_reduce_into(&(count as u64), &mut max_count, SystemOperation::max());
    max_count as usize
}

/// A rank that unwound would leave the others waiting for it, so a panic becomes an error.
fn catch_panic<T>(task: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(
            ErrorKind::Cancelled,
            format!("a panic ended the fit: {}", message.unwrap_or("it had no message")),
        ))
    })
}

/// Fails if Rayon has several threads and MPI granted less than `Threading::Funneled`.
fn check_threading() -> Result<()> {
    let granted = mpi::environment::threading_support();
    let is_allowed = granted >= Threading::Funneled || rayon::current_num_threads() == 1;
    let expected =
        "at least `Funneled`, from `initialize_with_threading`, unless `RAYON_NUM_THREADS` is 1";
    Error::require(is_allowed, "the threading level that MPI granted", granted, expected)
}

/// Returns `local` if no rank has an error. Otherwise every rank returns the error of the lowest failing rank.
///
/// Every rank must call it. Use it after a step that can fail on one rank alone, such as reading a file,
/// so that the other ranks do not deadlock.
pub fn agree<T>(world: &impl Communicator, local: Result<T>) -> Result<T> {
    let (local, mut lowest_failing_rank) =
        (local.map_err(|error| error.within(format_args!("rank {}", world.rank()))), 0);
    world.all_reduce_into(
        &if local.is_err() { world.rank() } else { i32::MAX },
        &mut lowest_failing_rank,
        SystemOperation::min(),
    );
    if lowest_failing_rank < i32::MAX {
        broadcast_error(world, lowest_failing_rank, local.as_ref().err())?;
    }
    local
}

/// Gives every rank the `values` of rank `source_rank`.
fn broadcast<X: Equivalence + Clone + Default>(
    world: &impl Communicator,
    source_rank: i32,
    mut values: Vec<X>,
) -> Vec<X> {
    let (root, mut length) = (world.process_at_rank(source_rank), values.len() as u64);
    root.broadcast_into(&mut length);
    values.resize(length as usize, X::default());
    if length > 0 {
        root.broadcast_into(&mut values[..]);
    }
    values
}

/// Gives every rank the error of rank `source_rank`, if it has one.
fn broadcast_error(
    world: &impl Communicator,
    source_rank: i32,
    error: Option<&Error>,
) -> Result<()> {
    let (codes, reason) = error.map(Error::to_codes).unwrap_or_default();
    let (codes, reason) =
        (broadcast(world, source_rank, codes), broadcast(world, source_rank, reason.into_bytes()));
    Error::from_codes(&codes, &String::from_utf8_lossy(&reason)).map_or(Ok(()), Err)
}

/// Serializes `fit` for a broadcast: five scalars, five integers (parameter count, stop reason and three
/// lengths), the noiseless columns, (component + 1 or 0, column) for each floored variance, the
/// coordinates, and the trace.
fn encode_fit(fit: &Fit<Vec<f64>>) -> Vec<f64> {
    let stop = STOPS.iter().position(|&stop| stop == fit.report.stop).unwrap_or(0);
    let counts = [
        fit.parameters(),
        stop,
        fit.model.len(),
        fit.noiseless_columns.len(),
        fit.floored_variances.len(),
    ];
    let floored = (fit.floored_variances.iter())
        .flat_map(|variance| [variance.component.map_or(0, |index| index + 1), variance.column]);
    let counts = counts
        .into_iter()
        .chain(fit.noiseless_columns.clone())
        .chain(floored)
        .map(|count| count as f64);
    let coordinates_and_trace = fit.model.iter().chain(&fit.report.trace).copied();
    let log_prior = fit.log_prior.unwrap_or(f64::NAN);
    [
        fit.log_likelihood,
        fit.observations,
        fit.effective_observations,
        fit.scored_fraction,
        log_prior,
    ]
    .into_iter()
    .chain(counts)
    .chain(coordinates_and_trace)
    .collect()
}

/// The inverse of `encode_fit`.
fn decode_fit(numbers: Vec<f64>) -> Fit<Vec<f64>> {
    let [parameter_count, stop, coordinate_count, column_count, floored_count] =
        [5, 6, 7, 8, 9].map(|i| numbers[i] as usize);
    let (columns, remainder) = numbers[10..].split_at(column_count);
    let (floored, remainder) = remainder.split_at(2 * floored_count);
    let decode_variance = |&[component, column]: &[f64; 2]| FlooredVariance {
        component: (component as usize).checked_sub(1),
        column: column as usize,
    };
    let floored_variances = floored.as_chunks().0.iter().map(decode_variance).collect();
    let report = Report { trace: remainder[coordinate_count..].to_vec(), stop: STOPS[stop] };
    let fit = Fit::from_single_start(
        remainder[..coordinate_count].to_vec(),
        numbers[0],
        numbers[1],
        report,
    );
    Fit {
        noiseless_columns: columns.iter().map(|&j| j as usize).collect(),
        floored_variances,
        effective_observations: numbers[2],
        scored_fraction: numbers[3],
        log_prior: Some(numbers[4]).filter(|log_prior| !log_prior.is_nan()),
        parameter_count,
        ..fit
    }
}

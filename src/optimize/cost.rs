//! Operation counts for [`Monitor::run_task`](super::Monitor::run_task).

/// The operation count of a task that may be long, and runs so rarely that spawning a thread is negligible.
pub(crate) const UNKNOWN_COST: usize = usize::MAX;

/// The operation count of passing `row_count` rows through a model, and updating its parameters once.
///
/// A row's multiply-adds are vectorized, and each unit's activation or draw takes several operations.
pub(crate) fn estimate_step_cost(
    row_count: usize,
    parameter_count: usize,
    unit_count: usize,
) -> usize {
    let row_cost = (parameter_count / 16).saturating_add(unit_count.saturating_mul(16));
    row_count.saturating_mul(row_cost).saturating_add(parameter_count.saturating_mul(4))
}

/// The operation count of shuffling `row_count` indices, where most accesses miss the cache.
pub(crate) fn estimate_shuffle_cost(row_count: usize) -> usize {
    row_count.saturating_mul(16)
}

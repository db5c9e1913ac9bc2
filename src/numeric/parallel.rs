//! Parallel maps, with the results in the order of the items.
//!
//! The threads receive only a type-erased function of an index. So the scheduler is compiled once, here,
//! and not for each family and each task in every dependent crate.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

/// Applies `task` to each of `items` in parallel.
#[inline]
pub(crate) fn map<X: Send, R: Send>(
    items: impl IntoIterator<Item = X>,
    task: impl Fn(X) -> R + Sync,
) -> Vec<R> {
    map_all(items.into_iter().collect(), &task)
}

#[inline]
pub(crate) fn for_each<X: Send>(items: impl IntoIterator<Item = X>, task: impl Fn(X) + Sync) {
    map(items, task);
}

/// `map` with a pool of workspaces, which `new_memory` creates and later tasks reuse.
pub(crate) fn map_with<X: Send, M: Send, R: Send>(
    items: impl IntoIterator<Item = X>,
    new_memory: impl Fn() -> M + Sync,
    task: impl Fn(&mut M, X) -> R + Sync,
) -> Vec<R> {
    let pool = Mutex::new(Vec::new());
    map(items, |item| {
        let reused = lock(&pool).pop();
        let mut workspace = reused.unwrap_or_else(&new_memory);
        let result = task(&mut workspace, item);
        lock(&pool).push(workspace);
        result
    })
}

/// Locks `shared` and ignores poisoning: the panic that caused it propagates to the caller anyway.
pub(crate) fn lock<X>(shared: &Mutex<X>) -> MutexGuard<'_, X> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn map_all<X: Send, R: Send>(items: Vec<X>, task: &(dyn Fn(X) -> R + Sync)) -> Vec<R> {
    let mut results = Vec::with_capacity(items.len());
    let mut slots = Vec::with_capacity(items.len());
    for item in items {
        slots.push(Mutex::new((Some(item), None)));
    }
    run_tasks(slots.len(), &|index| {
        let (item, result) = &mut *lock(&slots[index]);
        *result = item.take().map(task);
    });
    for slot in &slots {
        results.extend(lock(slot).1.take());
    }
    results
}

/// Calls `task` with each index in `0..count`, in parallel if there are several threads.
#[inline(never)]
fn run_tasks(count: usize, task: &(dyn Fn(usize) + Sync)) {
    /// Tasks differ in duration, so the range is split into about this many jobs or more, for load balancing.
    const MIN_TASK_COUNT: usize = 256;
    match count > 1 && rayon::current_num_threads() > 1 {
        true => (0..count).into_par_iter().with_max_len(count / MIN_TASK_COUNT + 1).for_each(task),
        false => (0..count).for_each(task),
    }
}

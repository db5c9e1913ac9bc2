//! Temporary buffers that each thread reuses, so that repeated calls do not allocate.

use std::any::Any;
use std::cell::RefCell;

use super::Real;

/// A longer buffer is freed after use: 32 MiB of `f64`s.
const MAX_POOLED_LENGTH: usize = 1 << 22;

type Pool<T> = Vec<Vec<T>>;

thread_local! {
    static POOLS: RefCell<(Pool<f64>, Pool<f32>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

/// Calls `task` with `f64` buffers of the given `lengths`, whose initial contents are arbitrary. Calls may nest.
#[inline]
pub(crate) fn with_scratch<const N: usize, R>(
    lengths: [usize; N],
    task: impl FnOnce([&mut [f64]; N]) -> R,
) -> R {
    with_typed_scratch(lengths, task)
}

/// [`with_scratch`] for either floating-point type. Each buffer starts on a cache line.
#[inline]
pub(crate) fn with_typed_scratch<T: Real, const N: usize, R>(
    lengths: [usize; N],
    task: impl FnOnce([&mut [T]; N]) -> R,
) -> R {
    let line_length = 64 / size_of::<T>();
    let padded_length: usize = lengths.iter().map(|x| x.next_multiple_of(line_length)).sum();
    let mut buffer = with_pool(Vec::pop).unwrap_or_default();
    if buffer.len() < padded_length + line_length {
        buffer = vec![T::of(0.0); padded_length + line_length];
    }
    let offset = buffer.as_ptr().align_offset(64).min(line_length);
    let mut remainder = &mut buffer[offset..];
    let result = task(lengths.map(|length| {
        let (head, tail) =
            std::mem::take(&mut remainder).split_at_mut(length.next_multiple_of(line_length));
        remainder = tail;
        &mut head[..length]
    }));
    if buffer.len() <= MAX_POOLED_LENGTH {
        with_pool(|pool| pool.push(buffer));
    }
    result
}

#[inline]
fn with_pool<T: Real, R>(task: impl FnOnce(&mut Pool<T>) -> R) -> R {
    POOLS.with_borrow_mut(|(double, single)| {
        let pool: &mut dyn Any = if size_of::<T>() == 8 { double } else { single };
        task(pool.downcast_mut().expect("T is f32 or f64"))
    })
}

//! Prefetching the next block's data while the kernels process the current block.
//!
//! Without prefetching, memory time and compute time add up. With hints interleaved with the arithmetic,
//! a pass over data larger than the cache takes about the maximum of the two.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::block::CACHE_LINE;
use super::dispatch::*;

/// The multiply-adds that take about as long as memory needs for one cache line.
const WORK_PER_LINE: usize = 24;

const MAX_PREFETCH_LINE_COUNT: usize = 64;

/// Equally long, equally spaced runs of memory that will be read next. The addresses are never dereferenced.
#[derive(Debug, Default)]
pub struct PrefetchRange {
    address: usize,
    run_lines: usize,
    run_stride: usize,
    lines: usize,
    fetched_line_count: AtomicUsize,
}

impl PrefetchRange {
    /// `runs` runs of the length of `after`, `stride` elements apart. The first starts at the end of `after`.
    pub fn behind<E>(after: &[E], runs: usize, stride: usize) -> Self {
        let run_lines = size_of_val(after).div_ceil(CACHE_LINE);
        Self {
            address: after.as_ptr_range().end.addr(),
            run_lines,
            run_stride: stride * size_of::<E>(),
            lines: runs * run_lines,
            fetched_line_count: AtomicUsize::new(0),
        }
    }

    /// The memory of `values` itself.
    pub fn over<E>(values: &[E]) -> Self {
        Self { address: values.as_ptr().addr(), ..Self::behind(values, 1, 0) }
    }

    /// Prefetches a short range immediately and returns an empty one. Returns a long range unchanged.
    #[inline]
    pub fn begin(self) -> Self {
        prefetch_lines(self.address, self.lines);
        self.defer_if_long()
    }

    /// Returns `self` if it is too long for [`fetch`] to prefetch at once, and otherwise an empty range.
    #[inline]
    pub fn defer_if_long(self) -> Self {
        if self.lines > MAX_PREFETCH_LINE_COUNT { self } else { Self::default() }
    }

    /// Assigns to a loop the next lines that memory can deliver during `iterations` iterations of `work`
    /// vector multiply-adds each. A burst of hints would be dropped, so the loop issues one per iteration.
    #[inline(always)]
    pub fn split_evenly(&self, iterations: usize, work: usize) -> Prefetcher {
        let first_line = self.fetched_line_count.load(Relaxed);
        if first_line >= self.lines {
            return Prefetcher::idle(self);
        }
        let (run, line) = (first_line / self.run_lines, first_line % self.run_lines);
        let line_count =
            (iterations * work.min(WORK_PER_LINE) / WORK_PER_LINE).min(self.run_lines - line);
        self.fetched_line_count.store(first_line + line_count, Relaxed);
        let address = self.address.wrapping_add(run * self.run_stride + line * CACHE_LINE);
        Prefetcher { address, step: (line_count * CACHE_LINE).div_ceil(iterations.max(1)) }
    }
}

/// Prefetches all of `values` at once, if they are few enough for none to be dropped.
#[inline]
pub(crate) fn fetch<E>(values: &[E]) {
    prefetch_lines(values.as_ptr().addr(), size_of_val(values).div_ceil(CACHE_LINE));
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_lines(address: usize, lines: usize) {
    if let Some(simd) =
        fearless_simd::Level::baseline().as_sse2().filter(|_| lines <= MAX_PREFETCH_LINE_COUNT)
    {
        (0..lines).for_each(|line| prefetch_address(simd, address + line * CACHE_LINE));
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_lines(_: usize, _: usize) {}

/// The part of a `PrefetchRange` that one loop prefetches.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    address: usize,
    step: usize,
}

impl Prefetcher {
    /// A prefetcher that stays at the address of `near`, which is cheaper than a branch in the loop.
    #[inline(always)]
    pub fn idle<E: ?Sized>(near: &E) -> Self {
        Self { address: std::ptr::from_ref(near).cast::<u8>().addr(), step: 0 }
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.step == 0
    }

    /// Prefetches the current address, and advances it by `step` bytes.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S) {
        prefetch_address(simd, self.address);
        self.address = self.address.wrapping_add(self.step);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn prefetch_address<S: Simd>(simd: S, address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    fearless_simd::kernel!(
        #[inline(always)]
        fn prefetch(_level: Sse2, address: usize) {
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
        }
    );
    if let Some(level) = simd.level().as_sse2() {
        prefetch(level, address);
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn prefetch_address<S: Simd>(_: S, _: usize) {}

//! The progress callback, and the heartbeat that calls it during long computations.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::Progress;

/// `poll` calls the callback if this much time has passed since its last call.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);

type Callback<'a> = Box<dyn FnMut(&Progress) -> ControlFlow<()> + 'a>;

struct MonitorState<'a> {
    callback: Callback<'a>,
    last_progress: Progress,
    last_call: Instant,
    is_cancelled: bool,
}

/// A shared handle to an optional callback. Cancellation is permanent, and ends the calls.
#[derive(Clone, Default)]
pub struct Monitor<'a>(Option<Rc<RefCell<MonitorState<'a>>>>);

impl<'a> Monitor<'a> {
    pub fn new(callback: impl FnMut(&Progress) -> ControlFlow<()> + 'a) -> Self {
        Self(Some(Rc::new(RefCell::new(MonitorState {
            callback: Box::new(callback),
            last_progress: Progress { iteration: 0, planned: None, objective: None, running: 1 },
            last_call: Instant::now(),
            is_cancelled: false,
        }))))
    }

    pub fn has_callback(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|state| state.borrow().is_cancelled)
    }

    /// Calls the callback with `progress`, and returns whether the computation is cancelled.
    pub fn report(&self, progress: Progress) -> bool {
        let Some(mut state) = self.0.as_ref().map(|state| state.borrow_mut()) else {
            return false;
        };
        state.is_cancelled = state.is_cancelled || (state.callback)(&progress).is_break();
        state.last_progress = progress;
        state.last_call = Instant::now();
        state.is_cancelled
    }

    /// Repeats the last report after `HEARTBEAT_INTERVAL`, and returns whether the computation is cancelled.
    pub fn poll(&self) -> bool {
        let heartbeat_progress = self.0.as_ref().and_then(|state| {
            let state = state.borrow();
            (state.last_call.elapsed() >= HEARTBEAT_INTERVAL).then_some(state.last_progress)
        });
        heartbeat_progress.map_or_else(|| self.is_cancelled(), |progress| self.report(progress))
    }

    /// Runs `task`, whose cost is about `operation_count`, and polls until it returns.
    pub fn run_task<R: Send>(&self, operation_count: usize, task: impl FnOnce() -> R + Send) -> R {
        /// A cheaper task runs on the caller's thread: it takes a few milliseconds at most.
        const MIN_THREADED_OPERATIONS: usize = 1 << 24;
        self.poll();
        if self.0.is_none() || operation_count < MIN_THREADED_OPERATIONS {
            return task();
        }
        let mut task = Some(task);
        let mut result = None;
        self.poll_during(&mut || result = task.take().map(|task| task()), &mut || {});
        result.expect("`poll_during` calls its task")
    }

    /// Runs `task` on another thread, and polls on this one. `on_poll` follows each poll.
    pub fn poll_during(&self, task: &mut (dyn FnMut() + Send), on_poll: &mut dyn FnMut()) {
        // A new thread would use the global pool, so a caller inside a pool gets one of the same size.
        let pool = rayon::current_thread_index().and_then(|_| {
            rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().ok()
        });
        let (sender, receiver) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                // Dropping the sender ends the wait, after a panic too.
                let _sender = sender;
                match pool {
                    Some(pool) => pool.install(task),
                    None => task(),
                }
            });
            while receiver.recv_timeout(HEARTBEAT_INTERVAL / 8) == Err(RecvTimeoutError::Timeout) {
                self.poll();
                on_poll();
            }
        });
    }
}

//! Watches kernels that run on the caller's thread, whose faults are signals.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use crate::tracker::{self, LaunchTracker, MAX_FIELDS};

/// A thread's last call.
struct Call {
    tracker: Cell<Option<&'static LaunchTracker>>,
    is_running: Cell<bool>,
    shape: [Cell<usize>; MAX_FIELDS],
}

thread_local! {
    // Constant and with no destructor, so a signal handler may read it.
    static LAST: Call = const {
        Call {
            tracker: Cell::new(None),
            is_running: Cell::new(false),
            shape: [const { Cell::new(0) }; MAX_FIELDS],
        }
    };
}

impl LaunchTracker {
    /// Runs the variant. If it `has_threads` of its own, it is blamed for a fault on any thread.
    #[inline(always)]
    pub fn call(&'static self, shape: &[usize], has_threads: bool, run: impl FnOnce()) {
        let is_on_trial = self.is_untried() && self.begin_trial(shape);
        if has_threads {
            self.note_shape(shape);
            self.flight.fetch_add(1, Relaxed);
        }
        LAST.with(|last| {
            last.tracker.set(Some(self));
            for (cell, &size) in last.shape.iter().zip(shape) {
                cell.set(size);
            }
            last.is_running.set(true);
            compiler_fence(SeqCst);
            run();
            compiler_fence(SeqCst);
            last.is_running.set(false);
        });
        if has_threads {
            self.flight.fetch_sub(1, Relaxed);
        }
        if is_on_trial {
            self.end_trial(true);
        }
    }
}

/// Blames the variant that this thread ran last.
pub(crate) fn blame_last(fault: &str) {
    LAST.with(|last| {
        if let Some(tracker) = last.tracker.get() {
            tracker.blame_at(&last.shape.each_ref().map(Cell::get), fault);
        }
    });
}

/// Blames whatever variant this thread may be working for.
pub(crate) fn blame_running(fault: &str) {
    if LAST.with(|last| last.is_running.get()) {
        return blame_last(fault);
    }
    // A panicking thread runs Rust, so it is not one of a kernel's threads.
    if !std::thread::panicking() {
        let calls = tracker::all().filter(|tracker| tracker.scope == 0 && tracker.is_in_flight());
        calls.for_each(|tracker| tracker.blame(fault));
    }
}

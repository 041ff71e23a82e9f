//! Watches kernels that run on the caller's thread, whose faults are signals.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use crate::tracker::{self, LaunchTracker, MAX_FIELDS};

/// A signal that a thread has passed to the program's handler.
#[derive(Clone, Copy)]
pub(crate) struct Passed {
    /// Its name, if it is the process's own and has not been recorded.
    pub unrecorded: Option<&'static str>,
}

/// A thread's last call.
struct Call {
    tracker: Cell<Option<&'static LaunchTracker>>,
    is_running: Cell<bool>,
    has_threads: Cell<bool>,
    /// The signals that were recorded against it and not taken back.
    signals: Cell<usize>,
    /// The last signal during it whose handler has not returned. That still runs, or has jumped.
    passed: Cell<Option<Passed>>,
    /// Where the stack stood when this thread last passed a signal on.
    handler_stack: Cell<usize>,
    shape: [Cell<usize>; MAX_FIELDS],
}

impl Call {
    /// Its variant, until it returns.
    fn running(&self) -> Option<&'static LaunchTracker> {
        self.tracker.get().filter(|_| self.is_running.get())
    }

    /// Ends a call that the program's signal handler has jumped out of, to go on elsewhere.
    #[cold]
    fn leave_by_jump(&self) {
        self.passed.set(None);
        if let Some(tracker) = self.running() {
            (0..self.signals.take()).for_each(|_| tracker.withdraw_signal());
            tracker
                .flight
                .fetch_sub(self.has_threads.get().into(), Relaxed);
            self.is_running.set(false);
        }
    }
}

/// About where this thread's stack stands.
#[inline(never)]
fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

thread_local! {
    // Constant and with no destructor, so a signal handler may read it.
    static LAST: Call = const {
        Call {
            tracker: Cell::new(None),
            is_running: Cell::new(false),
            has_threads: Cell::new(false),
            signals: Cell::new(0),
            passed: Cell::new(None),
            handler_stack: Cell::new(0),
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
            if last.passed.get().is_some() {
                last.leave_by_jump();
            }
            last.has_threads.set(has_threads);
            last.tracker.set(Some(self));
            for (cell, &size) in last.shape.iter().zip(shape) {
                cell.set(size);
            }
            last.is_running.set(true);
            compiler_fence(SeqCst);
            run();
            compiler_fence(SeqCst);
            last.is_running.set(false);
            // The call has returned, so the program survived them.
            for _ in 0..last.signals.take() {
                self.withdraw_signal();
            }
        });
        // A call whose thread has a real fault never returns, so the count would not reach zero.
        if has_threads && self.flight.fetch_sub(1, Relaxed) == 1 {
            while self.withdraw_signal_elsewhere() {}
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

fn host_trackers() -> impl Iterator<Item = &'static LaunchTracker> {
    tracker::all().filter(|tracker| tracker.scope == 0)
}

/// Blames whatever variant this thread may be working for. Returns whether there is one.
///
/// The signal `is_fatal` if no handler of the program is left to deal with it.
pub(crate) fn blame_running(signal: &str, is_fatal: bool) -> bool {
    LAST.with(|last| {
        if let Some(tracker) = last.running() {
            last.signals.set(last.signals.get() + 1);
            // After a jump the call only seems to be running.
            let is_fatal = is_fatal && last.passed.get().is_none();
            tracker.blame_signal(&last.shape.each_ref().map(Cell::get), signal, is_fatal);
            return true;
        }
        // A panicking thread runs Rust, so it is not one of a kernel's threads.
        let calls = host_trackers().filter(|it| it.is_in_flight() && !std::thread::panicking());
        calls.fold(false, |_, tracker| {
            tracker.blame_signal_elsewhere(signal);
            true
        })
    })
}

/// Takes back this thread's last [`blame_running`].
pub(crate) fn withdraw_signal() {
    LAST.with(|last| match last.running() {
        Some(tracker) if last.signals.get() > 0 => {
            last.signals.set(last.signals.get() - 1);
            tracker.withdraw_signal();
        }
        Some(_) => {}
        None => host_trackers().for_each(|tracker| _ = tracker.withdraw_signal_elsewhere()),
    });
}

/// Whether this thread is in a call, as far as is known.
pub(crate) fn is_running() -> bool {
    LAST.with(|last| last.running().is_some())
}

/// Calls the program's own signal `handler`, which may exit or jump rather than return.
pub(crate) fn call_handler(signal: Passed, handler: &dyn Fn() -> bool) -> bool {
    let position = stack_position();
    LAST.with(|last| {
        last.handler_stack.set(position);
        let earlier = last.passed.replace(Some(signal));
        let goes_on = handler();
        last.passed.set(earlier);
        goes_on
    })
}

/// Unless a signal handler is what exits, the program has survived every signal.
pub(crate) extern "C" fn at_exit() {
    // More than a handler uses. Stacks grow downwards.
    const DEEPEST: usize = 1 << 20;
    LAST.with(|last| {
        let depth = last.handler_stack.get().checked_sub(stack_position());
        if depth.is_some_and(|depth| depth < DEEPEST) {
            if let Some(signal) = last.passed.get().and_then(|it| it.unrecorded) {
                blame_running(signal, false);
            }
            return;
        }
        if last.signals.get() > 0 {
            last.leave_by_jump();
        }
        host_trackers().for_each(|tracker| while tracker.withdraw_signal_elsewhere() {});
    });
}

/// In a child of `fork`, the only call in flight is that of the thread which forked.
pub(crate) fn forget_parent() {
    LAST.with(|last| {
        last.signals.set(0);
        if let Some(tracker) = last.running().filter(|_| last.has_threads.get()) {
            tracker.flight.store(1, Relaxed);
        }
    });
}

//! Finds the variants to blame for a fault.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Once, OnceLock};

use tuner_sys::process;
use tuner_sys::signal::{self, Fault};

use crate::calls::Passed;
use crate::mark_file::MarkFile;
use crate::marks::REPORTED;
use crate::{calls, tracker};

/// How many signals a process records before it passes them to the program's handler. A program
/// that handles them as a matter of course would else grow its file without end.
const RECORDED_AHEAD: usize = 1000;

/// Checks for an asynchronous fault, such as a CUDA kernel's, and records it.
pub struct FaultCheck {
    /// Returns whether there was one.
    pub examine: fn() -> bool,
    /// The same for a signal handler, which may have interrupted the holder of any lock.
    pub examine_from_handler: fn(),
}

/// Set by the CUDA launcher, once it has loaded a kernel.
pub static FAULT_CHECK: OnceLock<FaultCheck> = OnceLock::new();

/// Records a kernel's fault that surfaced elsewhere, so that the program's next start runs the
/// default in place of the variants that were in flight. Returns whether there were any.
///
/// A program that panics or exits on the error need not call it. One that goes on, or ends with no
/// exit handlers, does. If no CUDA context is broken, the host variant that this thread ran last
/// counts as in flight too.
pub fn report_fault() -> bool {
    if !FAULT_CHECK.get().is_some_and(|backend| (backend.examine)()) {
        calls::blame_last(REPORTED);
        for tracker in tracker::all().filter(|tracker| tracker.is_in_flight()) {
            tracker.blame(REPORTED);
        }
    }
    tracker::all().any(tracker::LaunchTracker::is_blamed)
}

/// Starts to catch faults, in this process and in those that it forks.
pub(crate) fn watch_process() {
    static START: Once = Once::new();
    START.call_once(|| {
        signal::catch_faults(on_signal);
        process::in_forked_child(on_fork);
        // It is added after the mark file's handler, so it runs before it.
        process::at_exit(calls::at_exit);
    });
}

extern "C" fn on_fork() {
    MarkFile::leave_parents();
    tracker::all().for_each(tracker::LaunchTracker::forget_parent);
    calls::forget_parent();
}

/// Runs in the handler of a fault's signal.
///
/// The program's own handler may never return, so the fault is recorded first, and taken back if the
/// program goes on. Only a signal that is seen to be fatal confirms a suspect.
fn on_signal(fault: Fault, pass_on: &dyn Fn() -> bool) {
    static RECORDED: AtomicUsize = AtomicUsize::new(0);
    let blame = |is_fatal| fault.is_own && calls::blame_running(fault.name, is_fatal);
    let is_ahead = !fault.is_handled || fault.is_abort || RECORDED.load(SeqCst) < RECORDED_AHEAD;
    // Rust's signal stack may have under 5 KB left, which is too little to do this deeper down.
    MarkFile::make_in_child();
    let has_blamed = is_ahead && blame(!fault.is_handled);
    RECORDED.fetch_add(has_blamed.into(), SeqCst);
    if let Some(backend) = FAULT_CHECK.get().filter(|_| fault.is_abort) {
        (backend.examine_from_handler)();
    }
    MarkFile::note_end();
    let unrecorded = (fault.is_own && !is_ahead).then_some(fault.name);
    match calls::call_handler(Passed { unrecorded }, pass_on) {
        true if has_blamed => calls::withdraw_signal(),
        // The handler gave up, as the one that every Rust program has does.
        false if !is_ahead || (fault.is_handled && calls::is_running()) => _ = blame(true),
        _ => {}
    }
}

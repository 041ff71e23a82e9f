//! Finds the variants to blame for a fault.

use std::sync::OnceLock;

use tuner_sys::signal::Fault;

use crate::mark_file::MarkFile;
use crate::{calls, tracker};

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
    const REPORTED: &str = "the program reported it";
    if !FAULT_CHECK.get().is_some_and(|backend| (backend.examine)()) {
        calls::blame_last(REPORTED);
        for tracker in tracker::all().filter(|tracker| tracker.is_in_flight()) {
            tracker.blame(REPORTED);
        }
    }
    tracker::all().any(tracker::LaunchTracker::is_blamed)
}

/// Runs in the handler of a fault's signal.
pub(crate) fn on_signal(fault: Fault) {
    if fault.is_own {
        calls::blame_running(fault.name);
    }
    if let Some(backend) = FAULT_CHECK.get().filter(|_| fault.is_abort) {
        (backend.examine_from_handler)();
    }
    MarkFile::note_end();
}

//! Crash records, which keep a variant that faulted out of the program's next start.
//!
//! A process writes marks to its [`ledger`], through a [`witness`] for each variant. Once it is
//! dead, others read them as [`marks`].

pub(crate) mod calls;
mod ledger;
pub(crate) mod marks;
#[cfg(feature = "tune")]
pub mod restart;
pub(crate) mod signals;
#[cfg(feature = "tune")]
pub mod suspects;
#[cfg(test)]
mod tests;
pub(crate) mod witness;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// How to ask a backend whose faults arrive late whether it has had one, and to record it.
pub(crate) struct Examiner {
    /// Returns whether it has.
    pub examine: fn() -> bool,
    /// The same for a signal handler, which may have interrupted the holder of any lock.
    pub examine_from_handler: fn(),
}

pub(crate) static EXAMINER: OnceLock<Examiner> = OnceLock::new();

/// Records a kernel's fault that surfaced elsewhere, so that the program's next start runs the
/// default in place of the variants that were in flight. Returns whether there were any.
///
/// A program that panics or exits on the error need not call it. One that goes on, or ends with no
/// exit handlers, does. If no CUDA context is broken, the host variant that this thread ran last
/// counts as in flight too.
pub fn report_fault() -> bool {
    const REPORTED: &str = "the program reported it";
    if !EXAMINER.get().is_some_and(|backend| (backend.examine)()) {
        calls::blame_last(REPORTED);
        for witness in witness::all().filter(|witness| witness.is_in_flight()) {
            witness.blame(REPORTED);
        }
    }
    witness::all().any(witness::Witness::is_blamed)
}

/// Nothing here is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

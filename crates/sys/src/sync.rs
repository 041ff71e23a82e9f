//! Locks between the threads of one process.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if its last holder panicked. Use it for data that no panic leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

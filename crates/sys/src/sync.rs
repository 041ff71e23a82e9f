//! The threads of one process, and locks between them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if its last holder panicked. Use it for data that no panic leaves half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `work` once with each number below `count`, on a few threads.
pub fn for_each_in_parallel(count: usize, work: &(dyn Fn(usize) + Sync)) {
    const THREADS: usize = 8;
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|&at| at < count).for_each(work);
    };
    std::thread::scope(|scope| {
        for _ in 1..count.min(THREADS) {
            // If a thread cannot start, the others do its share.
            _ = std::thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
}

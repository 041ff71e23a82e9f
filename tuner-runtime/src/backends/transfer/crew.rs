//! Threads that sleep between copies, and help with one when called.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
struct Call {
    task: Option<Task<'static>>,
    /// The numbers that helpers have yet to take.
    seats: std::ops::Range<usize>,
    is_dismissed: bool,
}

#[derive(Default)]
struct Shared {
    call: Mutex<Call>,
    bell: Condvar,
    working: AtomicUsize,
}

/// The helpers of one copier.
pub struct Crew {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

impl Crew {
    /// Starts `helpers` threads, or as many as the system allows.
    pub fn new(helpers: usize) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |_| {
            let shared = Arc::clone(&shared);
            let thread = std::thread::Builder::new().name("tuner-copy".into());
            thread.spawn(move || shared.help()).ok()
        };
        let helpers = (0..helpers).map_while(start).collect();
        Self { shared, helpers }
    }

    /// Runs `task(0)` here, and meanwhile `task(1)` up to `task(threads - 1)` on those helpers that
    /// wake in time. So the tasks must share out their work as they go, and must not panic.
    pub fn run(&mut self, threads: usize, task: Task) {
        if threads <= 1 {
            return task(0);
        }
        // SAFETY: the task is withdrawn below, and those who took it are waited for.
        let borrowed = unsafe { std::mem::transmute::<Task, Task<'static>>(task) };
        *self.shared.lock() = Call {
            task: Some(borrowed),
            seats: 1..threads,
            is_dismissed: false,
        };
        self.shared.bell.notify_one();
        task(0);
        self.shared.lock().task = None;
        while self.shared.working.load(Ordering::Acquire) > 0 {
            std::thread::yield_now();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Call> {
        self.call.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn help(&self) {
        let mut call = self.lock();
        while !call.is_dismissed {
            let Some((task, seat)) = call.task.zip(call.seats.next()) else {
                call = self.bell.wait(call).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            self.working.fetch_add(1, Ordering::Relaxed);
            let to_wake = call.seats.len().min(2);
            drop(call);
            // Helpers wake each other, which spares the caller a system call for each.
            (0..to_wake).for_each(|_| self.bell.notify_one());
            task(seat);
            self.working.fetch_sub(1, Ordering::Release);
            call = self.lock();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.lock().is_dismissed = true;
        self.shared.bell.notify_all();
        for helper in self.helpers.drain(..) {
            _ = helper.join();
        }
    }
}

//! Threads that sleep between copies, and help with one when called.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use tuner_sys::sync::lock;

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Call {
    task: Option<Task<'static>>,
    /// How many more helpers are wanted.
    seats: usize,
    is_dismissed: bool,
}

#[derive(Default)]
struct Shared {
    call: Mutex<Call>,
    bell: Condvar,
    working: AtomicUsize,
}

/// The helpers of one copier.
pub struct ThreadPool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

impl ThreadPool {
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

    /// Runs `lead` here, and meanwhile `task` on those of `helpers` that wake in time. So the work
    /// must be shared out as it goes, and neither may panic.
    pub fn run<T>(&mut self, helpers: usize, task: Task, lead: impl FnOnce() -> T) -> T {
        if helpers == 0 {
            return lead();
        }
        // SAFETY: the task is withdrawn below, and those who took it are waited for.
        let borrowed = unsafe { std::mem::transmute::<Task, Task<'static>>(task) };
        *lock(&self.shared.call) = Call {
            task: Some(borrowed),
            seats: helpers,
            is_dismissed: false,
        };
        self.shared.ring(helpers);
        let result = lead();
        lock(&self.shared.call).task = None;
        while self.shared.working.load(Ordering::Acquire) > 0 {
            std::thread::yield_now();
        }
        result
    }
}

impl Shared {
    /// Wakes a few of the `wanted` helpers, who wake the rest: each takes a system call.
    fn ring(&self, wanted: usize) {
        (0..wanted.min(4)).for_each(|_| self.bell.notify_one());
    }

    fn help(&self) {
        let mut call = lock(&self.call);
        while !call.is_dismissed {
            let Some(task) = call.task.filter(|_| call.seats > 0) else {
                call = self.bell.wait(call).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            self.working.fetch_add(1, Ordering::Relaxed);
            call.seats -= 1;
            let wanted = call.seats;
            drop(call);
            self.ring(wanted);
            task();
            self.working.fetch_sub(1, Ordering::Release);
            call = lock(&self.call);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        lock(&self.shared.call).is_dismissed = true;
        self.shared.bell.notify_all();
        for helper in self.helpers.drain(..) {
            _ = helper.join();
        }
    }
}

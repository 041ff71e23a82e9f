//! Threads that sleep between copies, and help with one when called.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use tuner_sys::sync::lock;

type Task<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
struct Request {
    task: Option<Task<'static>>,
    /// How many more helpers are wanted.
    wanted: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    request: Mutex<Request>,
    wakeup: Condvar,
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
        // SAFETY: the task is withdrawn below, and the threads that took it are waited for.
        let borrowed = unsafe { std::mem::transmute::<Task, Task<'static>>(task) };
        *lock(&self.shared.request) = Request {
            task: Some(borrowed),
            wanted: helpers,
            is_closed: false,
        };
        self.shared.wake(helpers);
        let result = lead();
        lock(&self.shared.request).task = None;
        while self.shared.working.load(Ordering::Acquire) > 0 {
            std::thread::yield_now();
        }
        result
    }
}

impl Shared {
    /// Wakes a few of the `wanted` helpers, which wake the rest, since each wake-up is a system
    /// call.
    fn wake(&self, wanted: usize) {
        (0..wanted.min(4)).for_each(|_| self.wakeup.notify_one());
    }

    fn help(&self) {
        let mut request = lock(&self.request);
        while !request.is_closed {
            let Some(task) = request.task.filter(|_| request.wanted > 0) else {
                request = self
                    .wakeup
                    .wait(request)
                    .unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            self.working.fetch_add(1, Ordering::Relaxed);
            request.wanted -= 1;
            let wanted = request.wanted;
            drop(request);
            self.wake(wanted);
            task();
            self.working.fetch_sub(1, Ordering::Release);
            request = lock(&self.request);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        lock(&self.shared.request).is_closed = true;
        self.shared.wakeup.notify_all();
        for helper in self.helpers.drain(..) {
            _ = helper.join();
        }
    }
}

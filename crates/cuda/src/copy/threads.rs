//! Threads that sleep between copies, and help with one when called.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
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
    /// must be shared out as it goes.
    ///
    /// `is_over` is set once `lead` has ended or a helper has panicked, and both must end soon after
    /// that. However this call ends, no helper uses `task` any longer.
    pub fn run<T>(
        &mut self,
        helpers: usize,
        is_over: &AtomicBool,
        task: Task,
        lead: impl FnOnce() -> T,
    ) -> T {
        if helpers == 0 {
            return lead();
        }
        let task = || {
            if catch_unwind(AssertUnwindSafe(task)).is_err() {
                is_over.store(true, Ordering::Relaxed);
            }
        };
        let _running = Running(&self.shared, is_over);
        // SAFETY: `_running` is dropped before the task, in a panic too, and waits for its users.
        let borrowed = unsafe { std::mem::transmute::<Task, Task<'static>>(&task) };
        *lock(&self.shared.request) = Request {
            task: Some(borrowed),
            wanted: helpers,
            is_closed: false,
        };
        self.shared.wake(helpers);
        lead()
    }
}

/// When dropped, sets its flag, withdraws the task, and waits for the helpers that took it.
struct Running<'a>(&'a Shared, &'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Self(shared, is_over) = self;
        is_over.store(true, Ordering::Relaxed);
        lock(&shared.request).task = None;
        while shared.working.load(Ordering::Acquire) > 0 {
            std::thread::yield_now();
        }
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

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use super::*;

    fn wait_for(flag: &AtomicBool) {
        while !flag.load(SeqCst) {
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_panic_of_the_caller_waits_for_the_helpers() {
        let (mut pool, started) = (ThreadPool::new(2), Barrier::new(3));
        let (is_over, finished) = (AtomicBool::new(false), AtomicUsize::new(0));
        let task = || {
            started.wait();
            wait_for(&is_over);
            std::thread::sleep(Duration::from_millis(50));
            finished.fetch_add(1, SeqCst);
        };
        let lead = || {
            started.wait();
            panic!("while the helpers work");
        };
        let run = AssertUnwindSafe(|| pool.run(2, &is_over, &task, lead));
        assert!(catch_unwind(run).is_err());
        assert_eq!(finished.load(SeqCst), 2);
    }

    #[test]
    fn a_panic_of_a_helper_ends_the_run_and_the_helper_serves_again() {
        let (mut pool, runs) = (ThreadPool::new(1), AtomicUsize::new(0));
        let task = || panic!("in run {}", runs.fetch_add(1, SeqCst));
        for _ in 0..2 {
            let is_over = AtomicBool::new(false);
            pool.run(1, &is_over, &task, || wait_for(&is_over));
        }
        assert_eq!(runs.load(SeqCst), 2);
    }
}

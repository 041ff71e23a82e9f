//! Watches CUDA launches, whose faults arrive late and end the context for good.
//!
//! A tracker's `flight` identifies the stream of its launches that are not known to have finished.
//! A variant's first launch is a trial, and a thread polls the event that follows it. A context is
//! also checked for a fault when a kernel is dropped, and when the program exits.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, Once, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use tuner_cuda::context::{Context, Shared};
use tuner_cuda::driver::{Driver, Handle, output};
use tuner_cuda::{Error as CudaError, driver_functions};
use tuner_recovery::faults::{FAULT_CHECK, FaultCheck};
use tuner_recovery::tracker::{self, LaunchTracker};
use tuner_sys::sync::lock;

use crate::error::Error;

driver_functions! {
    /// What watching needs beyond launching.
    Streams {
        cuStreamQuery(stream: Handle);
    }
}

/// The `flight` of launches that are in a graph, or on several streams.
const UNKNOWN_STREAM: usize = usize::MAX;

/// How many launches pass between two checks of whether their stream is idle.
const IDLE_CHECK_EVERY: usize = 256;

const EVENT_DISABLE_TIMING: u32 = 2;

/// The watches that are open, and the trials under them.
static STATE: Mutex<State> = Mutex::new(State {
    sentinels: Vec::new(),
    trials: Vec::new(),
});
static POLLER: OnceLock<Thread> = OnceLock::new();
/// Set by a signal handler, and cleared once the poller has examined the contexts for it.
static IS_ASKED: AtomicBool = AtomicBool::new(false);
/// A child of `fork` has neither the poller nor a usable driver.
static OWNER: AtomicU32 = AtomicU32::new(0);

struct State {
    /// For each watch, an event whose query fails once its context is broken.
    sentinels: Vec<(Context, Shared)>,
    trials: Vec<Trial>,
}

struct Trial {
    tracker: &'static LaunchTracker,
    context: Context,
    /// It follows the launch.
    event: Shared,
    /// The tracker's count of launches then.
    launches: usize,
}

/// One kernel's watch on its context.
pub(super) struct Watch {
    context: Context,
    sentinel: Shared,
}

fn new_event(driver: &Driver) -> Result<Shared, CudaError> {
    // SAFETY: the call only writes its result.
    output(|event| unsafe { driver.cuEventCreate(event, EVENT_DISABLE_TIMING) }).map(Shared)
}

impl Watch {
    /// Starts to watch `context`, which is current.
    pub fn new(context: Context) -> Result<Self, Error> {
        static START: Once = Once::new();
        START.call_once(|| {
            OWNER.store(std::process::id(), SeqCst);
            _ = FAULT_CHECK.set(FaultCheck {
                examine,
                examine_from_handler,
            });
            if let Ok(poller) = thread::Builder::new()
                .name("tuner-watch".into())
                .spawn(poll)
            {
                _ = POLLER.set(poller.thread().clone());
            }
            // It is added after the mark file's handler and the driver's, so it runs before them.
            tuner_sys::process::at_exit(at_exit);
        });
        let _relaxed = context.relax();
        let sentinel = new_event(context.driver).map_err(Error::from_cuda)?;
        lock(&STATE).sentinels.push((context, sentinel));
        Ok(Self { context, sentinel })
    }

    /// Runs `launch`, which queues the tracker's variant on `stream`.
    ///
    /// # Safety
    /// `stream` must be a stream of the context, which must be current.
    #[inline(always)]
    pub unsafe fn launch(
        &self,
        tracker: &'static LaunchTracker,
        stream: Handle,
        shape: &[usize],
        launch: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        const LEGACY_STREAM: usize = 1;
        const PER_THREAD_STREAM: usize = 2;
        let driver = self.context.driver;
        let capture = || -> Result<c_int, _> {
            // SAFETY: the caller's promise.
            output(|status| unsafe { driver.cuStreamIsCapturing(stream, status) })
        };
        // A captured launch does not run now, and any query of its stream would end the capture.
        // The legacy stream, which null stands for too, cannot be captured.
        let runs_now = stream.addr() <= LEGACY_STREAM || capture() == Ok(0);
        let stream_id = match stream.addr() {
            address if runs_now && address != PER_THREAD_STREAM => address.max(LEGACY_STREAM),
            _ => UNKNOWN_STREAM,
        };
        let launches = tracker.launches.load(Relaxed);
        let is_untried = tracker.is_untried();
        if runs_now && (is_untried || launches.is_multiple_of(IDLE_CHECK_EVERY)) {
            // SAFETY: the caller's promise.
            unsafe { self.clear_if_idle(stream, stream_id) };
        }
        tracker.note_shape(shape);
        launch().inspect_err(|error| {
            if let Error::Driver { code, .. } = *error {
                self.note_launch_error(tracker, &CudaError::Driver(code));
            }
        })?;
        tracker.launches.store(launches.wrapping_add(1), Relaxed);
        match tracker.flight.load(Relaxed) {
            0 => tracker.flight.store(stream_id, Relaxed),
            UNKNOWN_STREAM => {}
            other if other != stream_id => tracker.flight.store(UNKNOWN_STREAM, Relaxed),
            _ => {}
        }
        if runs_now && is_untried {
            // SAFETY: the caller's promise.
            unsafe { self.begin_trial(tracker, stream, shape) };
        }
        Ok(())
    }

    /// If `stream` is idle, nothing that was launched on it can be blamed for a later fault.
    #[cold]
    unsafe fn clear_if_idle(&self, stream: Handle, stream_id: usize) {
        let _relaxed = self.context.relax();
        // SAFETY: the caller's promise; the stream is not capturing.
        let is_idle = |streams: &Streams| unsafe { streams.cuStreamQuery(stream) }.is_ok();
        if stream_id != UNKNOWN_STREAM && Streams::load().is_ok_and(is_idle) {
            for tracker in trackers(self.context) {
                _ = tracker
                    .flight
                    .compare_exchange(stream_id, 0, Relaxed, Relaxed);
            }
        }
    }

    #[cold]
    unsafe fn begin_trial(&self, tracker: &'static LaunchTracker, stream: Handle, shape: &[usize]) {
        let context = self.context;
        let _relaxed = context.relax();
        if !tracker.begin_trial(shape) {
            return;
        }
        let Ok(event) = new_event(context.driver) else {
            return tracker.end_trial(false);
        };
        let trial = Trial {
            tracker,
            context,
            event,
            launches: tracker.launches.load(Relaxed),
        };
        // SAFETY: the caller's promise; the stream is not capturing.
        match unsafe { context.driver.cuEventRecord(event.0, stream) } {
            Ok(()) => lock(&STATE).trials.push(trial),
            Err(error) => {
                self.note_error(&error);
                trial.end(false);
            }
        }
        POLLER.get().inspect(|poller| poller.unpark());
    }

    /// A fatal error from a launch stems from an earlier one, unless launches are made to wait.
    #[cold]
    fn note_launch_error(&self, tracker: &LaunchTracker, error: &CudaError) {
        let waits = || std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1");
        if error.is_kernel_fault()
            && waits()
            && !trackers(self.context).any(LaunchTracker::is_blamed)
        {
            tracker.blame(&error.to_string());
        } else {
            self.note_error(error);
        }
    }

    /// If `error` is a kernel's fault, records the variants in flight.
    #[cold]
    pub fn note_error(&self, error: &CudaError) {
        blame(self.context, Err(error.clone()));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let context = self.context;
        let mut state = lock(&STATE);
        state.end_finished_trials();
        blame(context, query(context, self.sentinel));
        let own = |(_, sentinel): &(Context, Shared)| sentinel.0 == self.sentinel.0;
        if let Some(index) = state.sentinels.iter().position(own) {
            state.sentinels.swap_remove(index);
        }
        destroy(context, self.sentinel);
        let is_here = |other: &Context| other.scope() == context.scope();
        // After its last kernel the context may go, and another may take its address.
        if !state.sentinels.iter().any(|(other, _)| is_here(other)) {
            let open = state.trials.extract_if(.., |trial| is_here(&trial.context));
            open.for_each(|trial| trial.end(false));
            trackers(context).for_each(|tracker| tracker.flight.store(0, Relaxed));
        }
    }
}

fn trackers(context: Context) -> impl Iterator<Item = &'static LaunchTracker> {
    tracker::all().filter(move |tracker| tracker.scope == context.scope())
}

/// Records the variants in flight if `result` is a kernel's fault. Returns whether it is fatal.
fn blame(context: Context, result: Result<(), CudaError>) -> bool {
    let fatal = result.err().filter(|error| error.is_fatal());
    if let Some(error) = fatal.as_ref().filter(|error| error.is_kernel_fault()) {
        let in_flight = trackers(context).filter(|tracker| tracker.is_in_flight());
        in_flight.for_each(|tracker| tracker.blame(&error.to_string()));
    }
    fatal.is_some()
}

fn query(context: Context, event: Shared) -> Result<(), CudaError> {
    let (_current, _relaxed) = (context.enter()?, context.relax());
    // SAFETY: an event is destroyed only under the lock that its caller holds.
    unsafe { context.driver.cuEventQuery(event.0) }
}

fn destroy(context: Context, event: Shared) {
    let (_current, _relaxed) = (context.enter(), context.relax());
    // SAFETY: nothing uses the event any more.
    _ = unsafe { context.driver.cuEventDestroy_v2(event.0) };
}

impl Trial {
    fn end(&self, has_finished: bool) {
        destroy(self.context, self.event);
        self.tracker.end_trial(has_finished);
    }
}

impl State {
    /// Ends each trial whose launch has finished or failed.
    fn end_finished_trials(&mut self) {
        self.trials.retain(|trial| {
            let result = query(trial.context, trial.event);
            if result == Err(CudaError::NOT_READY) {
                return true;
            }
            let LaunchTracker {
                flight, launches, ..
            } = trial.tracker;
            let was_last = launches.load(Relaxed) == trial.launches;
            if result.is_ok() && was_last && flight.load(Relaxed) != UNKNOWN_STREAM {
                flight.store(0, Relaxed);
            }
            let has_finished = result.is_ok();
            blame(trial.context, result);
            trial.end(has_finished);
            false
        });
    }
}

/// Records the variants in flight in each context that is broken, and returns whether one is.
fn examine() -> bool {
    let mut state = lock(&STATE);
    state.end_finished_trials();
    let sentinels = state.sentinels.iter();
    let broken = sentinels.filter(|&&(context, sentinel)| blame(context, query(context, sentinel)));
    broken.count() > 0
}

fn is_owner() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

extern "C" fn at_exit() {
    if is_owner() {
        examine();
        // The driver is about to shut down, so the poller must leave it alone.
        lock(&STATE).trials.clear();
    }
}

/// The aborting thread may hold a lock of the driver, so the poller asks it, within a second.
fn examine_from_handler() {
    if let Some(poller) = POLLER.get().filter(|_| is_owner()) {
        IS_ASKED.store(true, SeqCst);
        poller.unpark();
        for _ in (0..1000).take_while(|_| IS_ASKED.load(SeqCst)) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The poller, which sleeps unless a variant is on trial.
fn poll() {
    const FIRST_PAUSE: Duration = Duration::from_micros(50);
    const LONGEST_PAUSE: Duration = Duration::from_millis(5);
    let mut pause = FIRST_PAUSE;
    loop {
        if IS_ASKED.load(SeqCst) {
            examine();
            IS_ASKED.store(false, SeqCst);
        }
        let mut state = lock(&STATE);
        state.end_finished_trials();
        let is_idle = state.trials.is_empty();
        drop(state);
        if is_idle {
            thread::park();
            pause = FIRST_PAUSE;
        } else {
            thread::park_timeout(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

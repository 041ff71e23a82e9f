//! A clock that stands still while this process is stopped, as by Ctrl-Z or a frozen container.
//!
//! Budgets and timeouts use it, so that a pause is charged to no search and no candidate. A thread
//! reads it often, and a long gap between two readings is a pause.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tuner_sys::sync::lock;

const TICK: Duration = Duration::from_millis(50);

/// Longer than a busy machine keeps a thread waiting.
const SHORTEST_PAUSE: Duration = Duration::from_millis(300);

struct State {
    tickers: usize,
    last_reading: Option<Instant>,
    paused: Duration,
}

static STATE: Mutex<State> = Mutex::new(State {
    tickers: 0,
    last_reading: None,
    paused: Duration::ZERO,
});

/// The real time, and the sum of all pauses until then.
fn read() -> (Instant, Duration) {
    let mut state = lock(&STATE);
    let now = Instant::now();
    let gap = state.last_reading.map(|last| now - last);
    state.paused += gap.filter(|&gap| gap > SHORTEST_PAUSE).unwrap_or_default();
    state.last_reading = (state.tickers > 0).then_some(now);
    (now, state.paused)
}

/// The time now. It must not be mixed with [`Instant::now`] or [`Instant::elapsed`].
pub fn now() -> Instant {
    let (now, paused) = read();
    now - paused
}

/// The time that has passed since `start`, which [`now`] gave.
pub fn since(start: Instant) -> Duration {
    now() - start
}

/// Whether there is a `deadline`, and it has passed.
pub fn is_past(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| now() > deadline)
}

/// The sum of all pauses so far.
pub fn paused() -> Duration {
    read().1
}

/// Pauses are noticed for as long as one of these exists.
pub struct Ticker {
    _stop: Sender<()>,
}

impl Ticker {
    /// Starts the thread that reads the clock.
    pub fn start() -> Self {
        let (stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            lock(&STATE).tickers += 1;
            read();
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                read();
            }
            lock(&STATE).tickers -= 1;
            read();
        });
        Self { _stop: stop }
    }
}

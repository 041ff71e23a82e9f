//! What the engine tells whoever runs it.

use std::sync::Arc;
use std::time::Duration;

use tuner_core::plan::Plan;
use tuner_core::trial::Measurement;

/// Something that happened.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Work goes on, but less well than it should.
    Warning(&'a str),
    /// Something that explains the work's speed, and calls for no action.
    Note(&'a str),
    /// The engine waits for this, which another process holds.
    Waiting(&'a str),
    /// A search starts or resumes.
    Searching {
        /// The kernel.
        plan: &'a Plan,
        /// The shape.
        shape: &'a [i64],
        /// The most time that it will take.
        allowance: Duration,
    },
    /// A trial of that search has ended.
    Tried {
        /// The kernel.
        plan: &'a Plan,
        /// The candidate.
        config: &'a [i64],
        /// What came of it.
        measurement: &'a Measurement,
    },
    /// That search has ended.
    Searched,
}

/// Receives events, on any thread.
pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

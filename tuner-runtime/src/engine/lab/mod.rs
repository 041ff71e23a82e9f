//! Where candidates are compiled and measured. A search sees only this trait, so it runs the same
//! on one device, on many, or in step with a group.

mod local;
mod supervisor;

use std::time::Instant;

pub use self::local::LocalLab;
pub use self::supervisor::Supervisor;
use super::fault::Fault;
use super::plan::Config;
use super::trial::{Built, Failure, Measurement};

/// Measures one kernel's candidates, one shape at a time.
pub trait Lab {
    /// How many candidates to keep submitted, so that nothing idles.
    fn width(&self) -> usize;

    /// Turns to a shape.
    fn enter(&mut self, shape: &[i64]) -> Result<(), Halt>;

    /// Starts on a candidate.
    fn submit(&mut self, config: Config);

    /// The result of some submitted candidate; `None` once the deadline has passed.
    ///
    /// `started` is called before a candidate first runs.
    fn next(
        &mut self,
        pace: Pace,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>, Halt>;

    /// Drops all submitted candidates.
    fn abandon(&mut self);

    /// One more time, in microseconds, for a candidate that has passed; and the binary that took it.
    fn sample(&mut self, config: &[i64]) -> Result<Result<(f64, Built), Failure>, Halt>;

    /// Whether `config` is right at another shape; `None` if the default fails there.
    fn probe(&mut self, shape: &[i64], config: &[i64]) -> Result<Option<bool>, Halt>;

    /// Whether something else keeps the device busy.
    fn is_contended(&mut self) -> Result<bool, Halt>;
}

/// How much time a candidate deserves.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// When to stop, whatever is under way.
    pub deadline: Option<Instant>,
    /// The best time so far, in microseconds; infinite if there is none.
    pub best_us: f64,
}

/// Why tuning a kernel cannot go on.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Halt {
    /// The user must mend the spec or the source.
    Fault(Fault),
    /// The device, a lock or a worker cannot be had now. Defaults serve.
    Unavailable(String),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

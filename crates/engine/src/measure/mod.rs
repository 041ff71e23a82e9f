//! Compiles, checks and times candidates.
//!
//! A search sees only [`Measurer`]. [`DeviceMeasurer`] implements it for one device and for a group
//! alike: it queues compiles, and has a [`Runner`] take each candidate through a [`WorkerPool`].

mod checks;
mod device;
mod exchange;
mod runner;
mod sampling;
mod workers;

use std::time::Instant;

use tuner_core::plan::Config;
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Measurement};

pub use self::checks::{Check, CheckResult, LONG_RUN, confirmation_runs};
pub use self::device::{DeviceMeasurer, follow};
pub use self::runner::{Runner, Subject};
pub use self::workers::WorkerPool;
use crate::error::Result;

/// Measures one plan's candidates, one shape at a time.
pub trait Measurer {
    /// How many candidates to keep submitted, so that nothing idles.
    fn width(&self) -> usize;

    /// Turns to a shape, and forgets the submitted candidates. Their compiles go on.
    fn enter(&mut self, shape: &[i64]) -> Result;

    /// Starts to compile a candidate.
    fn submit(&mut self, config: Config);

    /// Whether `config` could be tried with no new compile. A measurer that cannot tell says no.
    fn is_compiled(&self, _config: &[i64]) -> bool {
        false
    }

    /// Whether a submitted candidate is compiled by `deadline`, which it waits for if need be. A
    /// measurer that cannot tell says yes at once.
    fn wait_for_compile(&mut self, _deadline: Option<Instant>) -> bool {
        true
    }

    /// The result of some submitted candidate; `None` once the deadline has passed.
    ///
    /// `started` is called before a candidate first runs.
    fn next(
        &mut self,
        cutoff: Cutoff,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>>;

    /// Forgets the submitted candidates, and stops all compiles that nothing waits for.
    fn abandon(&mut self);

    /// Has samples and checks end with [`Abandoned`](crate::error::Error::Abandoned) once `deadline`
    /// has passed. Entering a shape lifts it.
    fn set_deadline(&mut self, deadline: Option<Instant>);

    /// Lets it start just the fresh workers that `count` long runs need, before they are due.
    fn expect_long_runs(&mut self, _count: usize) {}

    /// One more score for a candidate that has passed, and the binary that gave it.
    fn sample(&mut self, config: &[i64]) -> Result<(Score, BinaryInfo)>;

    /// The same for the first of `configs`, and for as many of the next as are quicker to take with it.
    /// An error is the first one's.
    fn sample_in_turn(&mut self, configs: &[&Config]) -> Result<Vec<(Score, BinaryInfo)>> {
        Ok(vec![self.sample(configs[0])?])
    }

    /// Makes one of the checks that go beyond a trial.
    fn check(&mut self, check: &Check) -> Result<CheckResult>;

    /// Whether something else keeps the device busy.
    fn is_contended(&mut self) -> Result<bool>;
}

/// When to spend no more time on a candidate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cutoff {
    /// When to stop, whatever is under way.
    pub deadline: Option<Instant>,
    /// The best score so far. A candidate that is clearly worse gets fewer samples.
    pub best: Option<f64>,
}

impl Cutoff {
    /// With this as `best`, every candidate gets the fewest samples.
    pub const BRIEF: Option<f64> = Some(0.0);
}

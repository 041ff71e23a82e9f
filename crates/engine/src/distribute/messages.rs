//! What the scheduler and its measurers say to each other.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Config, Shape};
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Measurement};

use crate::error::{Error, Result};
use crate::measure::{Check, CheckResult};

/// What a measurer is told.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Turn to a shape. The answer is [`Report::Ready`].
    Enter(Shape),
    /// Take on a candidate.
    Try {
        /// The candidate.
        config: Config,
        /// The time left: machines share no clock.
        left: Option<Duration>,
        /// The best score so far.
        best: Option<f64>,
    },
    /// Start no more candidates. The answer is [`Report::Ready`].
    Rest,
    /// Drop all candidates. The answer is [`Report::Ready`].
    Abandon,
    /// Abandon samples and checks after this time. It has no answer.
    Deadline(Option<Duration>),
    /// Time a finalist once more.
    Sample(Config),
    /// Make a check that goes beyond a trial.
    Check(Check),
    /// Look whether something else uses the device.
    Contention,
    /// The search is over.
    Stop,
}

/// What a measurer says.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The command is done. The number is how many candidates it wants to hold at once.
    Ready(usize),
    /// A candidate starts to run.
    Started(Config),
    /// A candidate's result.
    Tried(Config, Measurement),
    /// The time that it was given is up.
    OutOfTime,
    /// The answer to [`Command::Sample`].
    Sampled(Result<(Score, BinaryInfo)>),
    /// The answer to [`Command::Check`].
    Checked(Result<CheckResult>),
    /// The answer to [`Command::Contention`].
    Contended(bool),
    /// It cannot go on, and says no more.
    Halted(Error),
}

/// The scheduler's connections to its measurers, which are numbered from zero. Messages on
/// one connection arrive in order.
pub trait Transport {
    /// Tells a measurer something, without waiting for it.
    fn send(&mut self, measurer: usize, command: Command);

    /// The next report of any measurer; `None` once `deadline` has passed.
    fn receive(&mut self, deadline: Option<Instant>) -> Option<(usize, Report)>;
}

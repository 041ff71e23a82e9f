//! Worker processes: the same executable, started again, in which all that may crash or hang runs.

mod channel;
pub mod keeper;
mod process;
mod serve;

use serde::{Deserialize, Serialize};

pub use self::process::{Lost, Worker};
pub use self::serve::{is_initialised, serve_if_worker};
use super::backend::{Card, Site, Toolchain};
use super::bench::{Candidate, Setback, Setup};
use super::plan::{Plan, Unit};
use super::trial::Built;
use crate::backends::Kind;

/// Set in a worker, whose standard input is its channel.
const WORKER_VARIABLE: &str = "TUNER_WORKER";

/// What a worker is asked. Each request has one closing reply; a binary travels beside it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Lists a backend's devices.
    Cards(Kind),
    /// Opens a device.
    Open(Kind, Card),
    /// Sets the kernel that later requests are about.
    Plan(Box<Plan>, Site),
    /// Compiles a unit, or the support routines, for a target.
    Compile(Toolchain, Option<Unit>, String),
    /// Loads the support routines.
    Support,
    /// Makes the buffers for a shape, and the right answer.
    Prepare(Setup),
    /// Runs a candidate once and checks it.
    Check(Candidate),
    /// Times a checked candidate so many times.
    Time(Candidate, usize),
    /// Measures the share of the device's time that others take.
    Contention,
    /// Goes on after [`Reply::Meeting`], with every rank's message.
    Met(Vec<Vec<u8>>),
}

/// What a worker answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Not a closing reply: so many runs of the candidate start now, or with zero, they are over.
    Running(usize),
    /// The request is done.
    Done,
    /// The devices.
    Cards(Vec<Card>),
    /// The binary, and how the declared arguments differ from its own; or the compiler's words.
    Compiled(Result<(Built, Option<String>), String>),
    /// Times in microseconds, or the one share that was asked for.
    Times(Vec<f64>),
    /// The work waits for the group's other workers, with a message for them.
    Meeting(Vec<u8>),
    /// The request failed.
    Failed(Setback),
}

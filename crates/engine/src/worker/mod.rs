//! Worker processes: the same executable, started again, in which all that may crash or hang runs.

mod process;
mod serve;

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Kind, Plan, Unit};

use tuner_core::trial::BinaryInfo;

pub use self::process::Worker;
pub use self::serve::{is_initialised, serve_if_worker};
use crate::backend::{LocalDevice, Site, Toolchain};
use crate::bench::{Candidate, DataSet, Findings, Poison, Setup};
use crate::error::Error;

/// What a worker is asked. Each request has one closing reply; a binary travels beside it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Lists a backend's devices.
    Devices(Kind),
    /// Opens a device.
    Open(Kind, LocalDevice),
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
    /// Runs a candidate so many times with this poison, and checks each run.
    Repeat(Candidate, Poison, usize),
    /// Puts other data in the buffers, and has this reference give the right answer for it.
    Refill(Candidate, DataSet),
    /// Measures the share of the device's time that others take, or with `false` answers zero.
    Contention(bool),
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
    Devices(Vec<LocalDevice>),
    /// The binary, and how the declared arguments differ from its own.
    Compiled(BinaryInfo, Option<String>),
    /// What a bench found.
    Findings(Findings),
    /// The work waits for the group's other workers, with a message for them.
    Meeting(Vec<u8>),
    /// The request failed.
    Failed(Error),
}

//! Worker processes: the same executable, started again, in which all that may crash or hang runs.

mod compile;
mod process;
mod serve;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Kind, Plan, Unit};

use tuner_core::trial::BinaryInfo;

pub use self::process::Worker;
pub use self::serve::{is_initialised, serve_if_worker};
use crate::backend::{LocalDevice, Site, Toolchain};
use crate::bench::{Candidate, DataSet, Findings, FirstSamples, Repeats, Setup};
use crate::error::Error;

/// What one run of a compiler is to make.
#[derive(Debug, Serialize, Deserialize)]
pub struct CompileOrder {
    /// The compiler.
    pub toolchain: Toolchain,
    /// The units, which differ only in their entries; none for the support routines.
    pub units: Vec<Unit>,
    /// The architecture to compile for.
    pub target: String,
    /// See [`Compilation::neighbours`](crate::backend::Compilation::neighbours).
    pub neighbours: Vec<String>,
}

/// What a worker is asked. Each request has one closing reply; a binary travels beside it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Lists a backend's devices.
    Devices(Kind),
    /// Opens a device.
    Open(Kind, LocalDevice),
    /// Sets the kernel that later requests are about.
    Plan(Box<Plan>, Site),
    /// Compiles units, or the support routines.
    Compile(CompileOrder),
    /// Does the work that compiles like this one can share.
    Precompile(CompileOrder),
    /// Loads the support routines.
    Support,
    /// Makes the buffers for a shape, and the right answer.
    Prepare(Setup),
    /// Runs a candidate once and checks it. Then it takes these samples, if any.
    Check(Candidate, Option<FirstSamples>),
    /// Times a checked candidate so many times.
    Time(Candidate, usize),
    /// Runs a candidate several times, and checks each run.
    Repeat(Candidate, Repeats),
    /// Puts other data in the buffers, and has this reference give the right answer for it.
    Refill(Candidate, DataSet),
    /// Measures the share of the device's time that others take, or with `false` answers zero.
    Contention(bool),
    /// Goes on after [`Reply::Meeting`], with every rank's message.
    Met(Vec<Vec<u8>>),
}

/// A unit's binary, how the declared arguments differ from its own, and where it lies in the bytes
/// beside the reply.
pub type CompiledUnit = (BinaryInfo, Option<String>, Range<usize>);

/// What a worker answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Not a closing reply: so many runs of the candidate start now, or with zero, they are over.
    Running(usize),
    /// The request is done.
    Done,
    /// The devices.
    Devices(Vec<LocalDevice>),
    /// What came of each unit that got a binary.
    Compiled(Vec<Option<CompiledUnit>>),
    /// Whether it pays to compile several such units together.
    Precompiled(bool),
    /// What a bench found.
    Findings(Findings),
    /// The work waits for the group's other workers, with a message for them.
    Meeting(Vec<u8>),
    /// The request failed.
    Failed(Error),
}

//! What a worker does with a device: run candidates, check them and time them.

mod buffers;
mod kernel;
pub mod machine;
mod peers;
mod routines;

use serde::{Deserialize, Serialize};

pub use self::kernel::KernelBench;
pub use self::peers::PeerMemory;
use super::expr::Seat;
use super::fault::Fault;
use super::plan::{Config, Plan, Shape};
use super::trial::{Built, Failure, Outcome};

/// The share of a device's time that other processes may take before its times are not final.
pub const TOLERATED_CONTENTION: f64 = 0.2;

/// An open device, in a worker. Times are in microseconds; `image` is the candidate's binary.
pub trait Bench {
    /// Loads the routines that fill and compare buffers.
    fn load_support(&mut self, image: &[u8]) -> Result<(), Setback>;

    /// Gets ready for a shape, and learns the right answer. Returns the reference's rough time.
    fn prepare(
        &mut self,
        plan: &Plan,
        setup: &Setup,
        image: &[u8],
        watch: Watch,
    ) -> Result<f64, Setback>;

    /// Runs a candidate once and checks all that it did. Returns its rough time.
    fn check(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
        watch: Watch,
    ) -> Result<f64, Setback>;

    /// Times a candidate that has passed its check, at least `count` times.
    fn time(
        &mut self,
        plan: &Plan,
        candidate: &Candidate,
        image: &[u8],
        count: usize,
        watch: Watch,
    ) -> Result<Vec<f64>, Setback>;

    /// The share of the device's time that other processes take now.
    fn contention(&mut self) -> Result<f64, Setback>;
}

/// A config and its binary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The config.
    pub config: Config,
    /// The binary.
    pub built: Built,
}

/// A shape to measure at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The shape.
    pub shape: Shape,
    /// This process's place in its group.
    pub seat: Seat,
    /// What gives the right answer.
    pub reference: Candidate,
}

/// Why a request failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Setback {
    /// The candidate is at fault, and the worker can go on.
    Rejected(Failure),
    /// The candidate is at fault, and has spoilt the buffers: prepare again.
    Spoilt(Failure),
    /// The worker is beyond use, by the fault of this candidate or another.
    Broken(String),
    /// The device is absent, busy or out of memory: no fault of the candidate's.
    Unavailable(String),
    /// The spec is at fault.
    Spec(Fault),
}

impl Setback {
    /// The candidate is out, and the worker can go on.
    pub fn rejected(outcome: Outcome, detail: impl Into<String>) -> Self {
        Self::Rejected(Failure::new(outcome, detail))
    }
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Spec(fault)
    }
}

/// A worker's line to its parent, while it works on a request.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    /// Tells the watchdog how many runs start, so that a timeout covers nothing else.
    pub running: &'a dyn Fn(usize),
    /// See [`Self::meet`].
    pub meeting: &'a dyn Fn(Vec<u8>) -> Vec<Vec<u8>>,
}

impl Watch<'_> {
    /// Calls `work`, which runs the candidate `runs` times.
    pub fn over<T>(self, runs: usize, work: impl FnOnce() -> T) -> T {
        (self.running)(runs);
        let result = work();
        (self.running)(0);
        result
    }

    /// Waits for the workers of the group's other ranks, and returns every rank's `message`.
    pub fn meet(self, message: Vec<u8>) -> Vec<Vec<u8>> {
        (self.meeting)(message)
    }
}

//! What a worker does with a device: run candidates, check them and time them.

mod buffers;
mod data;
mod kernel;
pub mod machine;
mod operation;
mod peers;
mod routines;

use std::ops::Range;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Config, Plan, Shape};
use tuner_core::score::Score;
use tuner_core::trial::BinaryInfo;

pub use self::data::{DataSet, Poison};
pub use self::kernel::KernelBench;
pub use self::peers::PeerMemory;
use crate::error::{Error, Result};

/// The share of a device's time that other processes may take before its times are not final.
pub const TOLERATED_CONTENTION: f64 = 0.2;

/// Set for a worker that runs under a sanitizer.
pub const SANITIZED_VARIABLE: &str = "__TUNER_SANITIZED";

/// What comes with every request to a [`Bench`].
#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// The plan that is being tuned.
    pub plan: &'a Plan,
    /// The binary of the candidate, or of the reference.
    pub image: &'a [u8],
    /// The process that made the request.
    pub parent: Parent<'a>,
}

/// An open device, in a worker.
pub trait Bench {
    /// Loads the routines that fill and compare buffers.
    fn load_support(&mut self, _image: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Gets ready for a shape, and learns the right answer. Returns the reference's wall time.
    fn prepare(&mut self, work: Work, setup: &Setup) -> Result<Score>;

    /// Runs a candidate once and checks all that it did. Returns its rough score.
    fn check(&mut self, work: Work, candidate: &Candidate) -> Result<Score>;

    /// Times a candidate that has passed its check, at least `count` times.
    fn time(&mut self, work: Work, candidate: &Candidate, count: usize) -> Result<Vec<Score>>;

    /// Checks a candidate, and takes its `first` samples. The rough score comes before them.
    fn check_and_time(
        &mut self,
        work: Work,
        candidate: &Candidate,
        first: Option<FirstSamples>,
    ) -> Result<Findings> {
        let mut scores = vec![self.check(work, candidate)?];
        let start = Instant::now();
        if let Some(FirstSamples { two, none_above }) = first {
            let own = scores[0].value;
            let rough = peers::common_time(Some(own), work).unwrap_or(own);
            if none_above.is_none_or(|most| rough <= most) {
                scores.extend(self.time(work, candidate, 1 + usize::from(two.contains(&rough)))?);
            }
        }
        Ok(Findings {
            scores,
            sampling_ms: start.elapsed().as_secs_f32() * 1e3,
            ..self.findings()
        })
    }

    /// Runs a kernel several times, and checks each run. Returns the wall time of all that.
    fn repeat(&mut self, _: Work, _: &Candidate, _: Repeats) -> Result<Score> {
        Err(Error::unavailable("only a kernel is confirmed"))
    }

    /// Puts other data in a kernel's buffers, and learns the right answer for it. Candidates stay
    /// loaded. Returns the reference's wall time.
    fn refill(&mut self, _: Work, _reference: &Candidate, _: DataSet) -> Result<Score> {
        Err(Error::unavailable("only a kernel is confirmed"))
    }

    /// What it has noticed so far, besides scores.
    fn findings(&self) -> Findings {
        Findings::default()
    }

    /// The share of the device's time that other processes take now, or zero if it cannot be told.
    fn contention(&mut self) -> Result<f64> {
        Ok(0.0)
    }
}

/// How many samples follow a candidate's check. It is one, but for these rough scores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirstSamples {
    /// Those that get two.
    pub two: Range<f64>,
    /// Above this they get none.
    pub none_above: Option<f64>,
}

/// The checked runs of one request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repeats {
    /// What the outputs hold before each.
    pub poison: Poison,
    /// How many there are.
    pub count: usize,
    /// Whether several may be queued at once. Those share the timeout of one run.
    pub may_queue: bool,
}

impl Repeats {
    /// Runs that each have a timeout of their own.
    pub fn one_by_one(poison: Poison, count: usize) -> Self {
        Self {
            poison,
            count,
            may_queue: false,
        }
    }
}

/// A bench's answer to a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The scores, or the one figure that was asked for.
    pub scores: Vec<Score>,
    /// How long the samples after a check took.
    pub sampling_ms: f32,
    /// Why the check at this shape would pass a candidate that computes nothing, if it would.
    pub why_check_is_empty: Option<String>,
    /// Whether the last candidate's outputs have differed between its repeated runs.
    pub varies: bool,
    /// Whether a candidate has left threads or much memory behind.
    pub has_leaked: bool,
    /// How many bytes a shape's buffers may take, if that is known.
    pub room: Option<u64>,
}

impl Findings {
    /// What holds for a group, given two ranks' findings. Each score is the worse of the two.
    pub fn merge(self, other: Self) -> Self {
        let scores = self.scores.into_iter().zip(other.scores);
        let reasons = self.why_check_is_empty.zip(other.why_check_is_empty);
        Self {
            scores: scores.map(|(a, b)| a.max(b)).collect(),
            sampling_ms: self.sampling_ms.max(other.sampling_ms),
            why_check_is_empty: reasons.map(|(a, b)| a.max(b)),
            varies: self.varies || other.varies,
            has_leaked: self.has_leaked || other.has_leaked,
            room: self.room.into_iter().chain(other.room).min(),
        }
    }

    /// The first score, as a wall time.
    pub fn took(&self) -> Duration {
        Duration::from_secs_f64(self.scores[0].value / 1e6)
    }
}

/// A config and its binary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The config.
    pub config: Config,
    /// The binary.
    pub built: BinaryInfo,
}

/// A shape to measure at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The shape.
    pub shape: Shape,
    /// This process's rank in its group, and the group's size.
    pub rank: (u32, u32),
    /// What gives the right answer.
    pub reference: Candidate,
    /// Whether this is a probe beyond the tuned shape. Sums are longer there than the spec's
    /// tolerances were chosen for, so those are widened.
    pub is_larger: bool,
    /// Whether no default `atol` is below its type's nominal one. That is for a default config that
    /// is further from the spec's `reference` than the size of the outputs would allow.
    pub is_lenient: bool,
    /// Whether this is a probe, at which candidates are only checked.
    pub is_probe: bool,
}

/// A worker's connection to its parent process, while it works on a request.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    /// Tells the watchdog how many runs start, so that a timeout covers nothing else.
    pub running: &'a dyn Fn(usize),
    /// See [`Self::meet`].
    pub meeting: &'a dyn Fn(Vec<u8>) -> Vec<Vec<u8>>,
}

impl Parent<'_> {
    /// Calls `work`, which runs the candidate `runs` times.
    pub fn watch<T>(self, runs: usize, work: impl FnOnce() -> T) -> T {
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

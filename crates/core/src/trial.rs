//! The result of trying one candidate.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::dims::Resources;
use crate::score::Score;

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It gave the right answer, and was timed.
    Ok,
    /// It did not compile.
    CompileError,
    /// The device cannot launch it.
    OverLimit,
    /// Its output is wrong, or it changed an input.
    Wrong,
    /// It wrote just outside a buffer.
    OutOfBounds,
    /// It took down its worker, twice.
    Crashed,
    /// It ran past the timeout, twice.
    TimedOut,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::CompileError => "compile_error",
            Self::OverLimit => "over_limit",
            Self::Wrong => "wrong",
            Self::OutOfBounds => "out_of_bounds",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed_out",
        })
    }
}

/// Why a candidate failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The kind of failure; never `Ok`.
    pub outcome: Outcome,
    /// The limit, element, signal or compiler's log.
    pub detail: String,
}

impl Failure {
    /// A failure.
    pub fn new(outcome: Outcome, detail: impl Into<String>) -> Self {
        Self {
            outcome,
            detail: detail.into(),
        }
    }

    /// The failure of a config whose output varies, where the spec does not allow that.
    pub fn not_deterministic() -> Self {
        let detail = "its output is not the same bit for bit from run to run, as `deterministic = true` demands";
        Self::new(Outcome::Wrong, detail)
    }
}

/// What is known of a binary without its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BinaryInfo {
    /// The digest of its bytes.
    pub digest: String,
    /// A digest of its function's instructions alone, if it is a cubin. Its bytes also depend on what
    /// else was compiled with it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine_code: String,
    /// What it runs on.
    pub target: String,
    /// The function's symbol.
    pub symbol: String,
    /// What the function uses. In a packed binary, that is the first one.
    pub resources: Resources,
    /// In a packed binary, what the function of each step of the launch uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Resources>,
}

impl BinaryInfo {
    /// What the function of each step of the launch uses.
    pub fn by_step(&self) -> &[Resources] {
        match self.steps.is_empty() {
            true => std::slice::from_ref(&self.resources),
            false => &self.steps,
        }
    }

    /// Whether `other`, which is compiled from the same unit, runs the same instructions.
    pub fn has_code_of(&self, other: &Self) -> bool {
        self.digest == other.digest
            || !self.machine_code.is_empty() && self.machine_code == other.machine_code
    }

    /// A unique name for its function. A cubin holds every kernel of its file, so the
    /// digest alone does not.
    pub fn function(&self) -> String {
        let name = format!("{} {}", self.digest, self.symbol);
        // One binary may come from its compiler with several amounts of shared memory.
        match self.resources.dynamic_shared {
            Some(bytes) => format!("{name} {bytes}"),
            None => name,
        }
    }
}

/// A binary.
#[derive(Clone, Debug)]
pub struct Binary {
    /// Its description.
    pub built: BinaryInfo,
    /// Its bytes.
    pub bytes: Arc<[u8]>,
}

impl Binary {
    /// What is stored as the compiler and the target where nothing is compiled.
    pub const NONE: &str = "none";

    /// What a journal names as the binary of a command or a copy, which have none.
    pub fn none() -> Self {
        let built = BinaryInfo {
            digest: digest([]),
            machine_code: String::new(),
            target: Self::NONE.into(),
            symbol: String::new(),
            resources: Resources::default(),
            steps: Vec::new(),
        };
        Self {
            built,
            bytes: Arc::new([]),
        }
    }
}

/// The milliseconds that a trial spent in each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// Compiling, beside other compiles.
    pub compile: f32,
    /// Loading, running once and checking.
    pub check: f32,
    /// Timing.
    pub time: f32,
}

/// The result of one candidate at one shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// How it ended.
    pub outcome: Outcome,
    /// The value of its [`Self::score`].
    #[serde(rename = "time_us", default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unitless: bool,
    /// Why it failed, if it did.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Its binary, if it got so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built: Option<BinaryInfo>,
    /// What it cost.
    pub stages_ms: Stages,
}

impl Measurement {
    /// A score, or a failure.
    pub fn new(
        result: Result<Score, Failure>,
        built: Option<BinaryInfo>,
        stages_ms: Stages,
    ) -> Self {
        /// A template error can run to megabytes, and the journal keeps every one.
        const DETAIL_BYTES: usize = 2000;
        let score = result.as_ref().ok().copied();
        let Failure { outcome, detail } = result.err().unwrap_or(Failure::new(Outcome::Ok, ""));
        let kept = detail
            .char_indices()
            .take_while(|(at, _)| *at < DETAIL_BYTES);
        Self {
            outcome,
            value: score.map(|score| score.value),
            unitless: score.is_some_and(|score| score.unitless),
            detail: kept.map(|(_, c)| c).collect(),
            built,
            stages_ms,
        }
    }

    /// Its best score, if it passed.
    pub fn score(&self) -> Option<Score> {
        self.value.map(|value| Score {
            value,
            unitless: self.unitless,
        })
    }
}

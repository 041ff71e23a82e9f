//! Mistakes in a spec that show only once it is evaluated, compiled or run.

use super::plan::Setting;
use super::trial::{Failure, Outcome};

/// The part of a kernel's table that is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Place {
    /// The table as a whole.
    Kernel,
    /// `source`
    Source,
    /// `entry`
    Entry,
    /// `reference`
    Reference,
    /// `args` as a whole.
    Args,
    /// One of `args`.
    Arg(usize),
    /// One parameter's `default`.
    Default(usize),
    /// One of `constraints`.
    Constraint(usize),
    /// One of `defines`.
    Define(usize),
    /// One axis of `grid`.
    Grid(usize),
    /// One axis of `block`.
    Block(usize),
    /// One axis of `cluster`.
    Cluster(usize),
    /// `shared`
    Shared,
}

/// A mistake that the user must mend: what, where and how.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    /// Where it is.
    pub place: Place,
    /// What is wrong. Lines after the first are a compiler's or driver's own words.
    pub message: String,
    /// What to do.
    pub help: String,
}

impl Fault {
    /// A fault at `place`.
    pub fn new(place: Place, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            place,
            message: message.into(),
            help: help.into(),
        }
    }

    /// The declared arguments differ from the kernel's, as `how` says.
    pub fn mismatch(how: String) -> Self {
        Self::new(
            Place::Args,
            how,
            "list the kernel's arguments in its own order, with its own types",
        )
    }

    /// The default config does not compile or run.
    pub fn default_fails(setting: Setting, failure: &Failure) -> Self {
        let (place, deed, help) = match failure.outcome {
            Outcome::CompileError => (
                Place::Source,
                "does not compile",
                "mend the source, or check `entry`, `args`, `include` and `flags`",
            ),
            Outcome::OverLimit => (
                Place::Kernel,
                "cannot be launched",
                "choose a default with a smaller block or less shared memory",
            ),
            Outcome::OutOfBounds => (
                Place::Args,
                "writes out of bounds",
                "check each buffer's `len`, and the kernel's own bounds",
            ),
            Outcome::Crashed => (
                Place::Source,
                "crashes",
                "check each buffer's `len` and `fill`, and the order of `args`",
            ),
            Outcome::TimedOut => (
                Place::Source,
                "does not finish",
                "mend the hang, or raise `timeout`",
            ),
            Outcome::Wrong | Outcome::Ok => (
                Place::Source,
                "is wrong",
                "mend the kernel, widen `rtol` and `atol`, or declare a buffer that it writes as `&mut`",
            ),
        };
        let context = setting.context(&setting.default_config().unwrap_or_default());
        Self::new(
            place,
            format!(
                "the default config {deed}{context}\n{}",
                failure.detail.trim()
            ),
            help,
        )
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\nhelp: {}", self.message, self.help)
    }
}

//! Why the engine could not do something.

use std::fmt;

use serde::{Deserialize, Serialize};
use tuner_core::error::SpecError;
use tuner_core::trial::{Failure, Outcome};

/// Why the engine could not do something. Its variant says who is to blame.
///
/// Only `Spec` and `Unavailable` end a search. The engine deals with the others as it goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Error {
    /// The user must fix the spec or the source.
    Spec(SpecError),
    /// A device, compiler, lock or worker cannot be had now. The text says why.
    Unavailable(String),
    /// The candidate did not compile, cannot launch or is wrong. Its worker can go on.
    Candidate(Failure),
    /// The candidate overwrote an input or a guard, so the buffers must be made again.
    Corrupted(Failure),
    /// The worker crashed or hung. That may be the candidate's doing, or something else's.
    WorkerLost(Failure),
    /// The reference failed, so there is no right answer to compare with.
    Reference(Failure),
    /// The caller stopped waiting.
    Abandoned,
}

/// The result of the engine's functions.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// [`Self::Unavailable`], for `why`.
    pub fn unavailable(why: impl fmt::Display) -> Self {
        Self::Unavailable(why.to_string())
    }

    /// [`Self::Candidate`], with this outcome.
    pub fn candidate(outcome: Outcome, detail: impl Into<String>) -> Self {
        Self::Candidate(Failure::new(outcome, detail))
    }

    /// [`Self::Candidate`], for a compiler's `log`.
    pub fn compile(log: impl Into<String>) -> Self {
        Self::candidate(Outcome::CompileError, log)
    }

    /// [`Self::WorkerLost`], for a worker that died or cannot use its device any more.
    pub fn crashed(how: impl Into<String>) -> Self {
        Self::WorkerLost(Failure::new(Outcome::Crashed, how))
    }

    /// The same error, where it was the reference that ran.
    pub fn of_reference(self) -> Self {
        match self {
            Self::Candidate(failure) => Self::Reference(failure),
            other => other,
        }
    }

    /// How the candidate or the reference failed, if one did.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Candidate(failure)
            | Self::Corrupted(failure)
            | Self::WorkerLost(failure)
            | Self::Reference(failure) => Some(failure),
            Self::Spec(_) | Self::Unavailable(_) | Self::Abandoned => None,
        }
    }

    /// The same error, saying in which `circumstances` a candidate failed.
    pub fn prefixed(mut self, circumstances: &str) -> Self {
        if let Self::Candidate(failure) | Self::Corrupted(failure) | Self::WorkerLost(failure) =
            &mut self
        {
            failure.detail.insert_str(0, &format!("{circumstances}: "));
        }
        self
    }

    /// The same error, saying which rank of a group met it.
    pub fn on_rank(mut self, rank: usize) -> Self {
        match &mut self {
            Self::Spec(error) => error.message.insert_str(0, &format!("on rank {rank}, ")),
            // The rank that times out is often only waiting for the one that hangs.
            Self::WorkerLost(Failure {
                outcome: Outcome::TimedOut,
                ..
            })
            | Self::Abandoned => {}
            Self::Unavailable(detail)
            | Self::Candidate(Failure { detail, .. })
            | Self::Corrupted(Failure { detail, .. })
            | Self::WorkerLost(Failure { detail, .. })
            | Self::Reference(Failure { detail, .. }) => {
                detail.insert_str(0, &format!("on rank {rank}: "))
            }
        }
        self
    }
}

/// The value, or `None` if a deadline came first.
pub fn in_time<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Abandoned) => Ok(None),
        other => other.map(Some),
    }
}

/// Separates a candidate's failure, which is a result like any other, from the other errors.
pub fn split_failure<T>(result: Result<T>) -> Result<std::result::Result<T, Failure>> {
    match result {
        Err(Error::Candidate(failure)) => Ok(Err(failure)),
        other => other.map(Ok),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.failure()) {
            (_, Some(failure)) => f.write_str(&failure.detail),
            (Self::Spec(error), _) => error.fmt(f),
            (Self::Unavailable(why), _) => f.write_str(why),
            _ => f.write_str("the work was abandoned"),
        }
    }
}

impl From<SpecError> for Error {
    fn from(error: SpecError) -> Self {
        Self::Spec(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<tuner_cuda::Error> for Error {
    fn from(error: tuner_cuda::Error) -> Self {
        match error {
            tuner_cuda::Error::Compile(log) => Self::compile(log),
            other => Self::unavailable(other),
        }
    }
}

/// Turns another layer's error into [`Error::Unavailable`].
pub(crate) trait OrUnavailable<T> {
    /// The error's text becomes `{what}: {error}`.
    fn or_unavailable(self, what: &str) -> Result<T>;
}

impl<T, E: fmt::Display> OrUnavailable<T> for std::result::Result<T, E> {
    fn or_unavailable(self, what: &str) -> Result<T> {
        self.map_err(|error| Error::Unavailable(format!("{what}: {error}")))
    }
}

//! Whole programs, tuned over their arguments and their environment.

#[cfg(feature = "tune")]
pub(super) mod backend;
#[cfg(feature = "tune")]
mod bench;
pub mod embedded;
#[cfg(feature = "tune")]
pub mod invocation;
mod machine;
#[cfg(feature = "tune")]
pub mod metric;
#[cfg(feature = "tune")]
pub mod mpirun;
pub mod report;

/// Holds a command's name while it is being tuned, so that its checks accept any candidate.
const TRIAL_VARIABLE: &str = "TUNER_TRIAL";

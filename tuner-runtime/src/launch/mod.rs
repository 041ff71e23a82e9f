//! From a shape to a running kernel, for any backend.

pub mod arguments;
pub mod checked;
pub mod dispatch;
pub mod embedded;
pub mod globals;
pub mod load;
mod memo;
pub mod selector;
pub mod steps;
pub(crate) mod table;
#[cfg(test)]
mod tests;

#[cfg(feature = "recovery")]
pub use tuner_recovery::tracker::LaunchTracker;

/// Without the `recovery` feature no variant has a tracker, so this type has no values.
#[cfg(not(feature = "recovery"))]
pub enum LaunchTracker {}

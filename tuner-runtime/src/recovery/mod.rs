//! Crash records, which keep a variant that faulted out of the program's next start.

#[allow(dead_code)]
pub(crate) mod marks;
pub mod suspects;

//! Shares one search among many measurers: those of a machine's devices, or of a job's ranks.

pub(crate) mod connections;
mod messages;
mod scheduler;
pub(crate) mod server;
#[cfg(test)]
mod tests;

pub use self::messages::{Command, Report, Transport};
pub use self::scheduler::Scheduler;

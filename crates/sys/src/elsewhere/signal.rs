//! With no crash marks to write, no signal is caught.
#![allow(missing_docs, reason = "linux/signal.rs describes each item")]

use std::io;
use std::process::{Command, ExitStatus};

pub struct Fault {
    pub name: &'static str,
    pub is_own: bool,
    pub is_abort: bool,
    pub is_handled: bool,
}

pub fn catch_faults(_listener: fn(Fault, &dyn Fn() -> bool)) {}
pub fn watch_stops(_listener: fn()) {}
pub fn unwatch_stops() {}

/// Runs `command` to its end. A terminal sends Ctrl-C to it too.
pub fn run_forwarding_stops(command: &mut Command) -> io::Result<(ExitStatus, u32, bool)> {
    let mut child = command.spawn()?;
    Ok((child.wait()?, child.id(), false))
}

//! Systems other than Linux, where a program builds and launches but nothing is tuned.
//!
//! It has the items of `linux`. Those that would start a worker or write a crash mark decline.

#[cfg(feature = "tune")]
pub mod child;
#[cfg(feature = "tune")]
pub mod fork;
#[cfg(feature = "tune")]
pub mod memory;
#[cfg(feature = "recovery")]
pub mod own_file;
#[cfg(feature = "recovery")]
pub mod signal;

use std::ffi::OsString;
use std::io;
use std::process::Command;

const NEEDS_LINUX: &str = "tuning needs Linux";

/// Why this executable can measure nothing. It starts no worker.
pub const CANNOT_TUNE: Option<&str> = Some(NEEDS_LINUX);

#[cfg(feature = "tune")]
fn decline<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, NEEDS_LINUX))
}

/// The environment as it is now, since the system keeps no copy of how it started.
pub fn variables_at_start() -> io::Result<Vec<(OsString, OsString)>> {
    Ok(std::env::vars_os().collect())
}

/// A command that starts this program again, with the same arguments.
pub fn own_command() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    Ok(command)
}

/// Fails, since only a worker's standard error can be read back.
#[cfg(feature = "tune")]
pub fn watch_stderr<T>(_work: impl FnOnce() -> T) -> io::Result<(T, String)> {
    decline()
}

/// Fails, since there are no workers whose logs would need it.
#[cfg(feature = "tune")]
pub fn discard_start(_file: &std::fs::File, _bytes: u64) -> io::Result<()> {
    decline()
}

/// Does nothing: there are no crash marks for a child of `fork` to let go of.
pub fn in_forked_child(_handler: extern "C" fn()) {}

/// How many cores this process may use.
#[cfg(feature = "tune")]
pub fn online_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

//! Runs a program, and tells whether it died of a kernel's fault.

use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use crate::marks::{self, ParsedFile};

/// How a program ended.
pub struct Ending {
    /// Its exit status.
    pub status: ExitStatus,
    /// Whether it failed, it or a child of its `fork` recorded a kernel's fault, and nobody asked it
    /// to stop.
    pub deserves_restart: bool,
}

/// Runs `command` to its end, and passes on to it the signals that would stop this process.
pub fn run(command: &mut Command) -> io::Result<Ending> {
    let earlier = marks::files();
    let (status, child, was_stopped) = tuner_sys::signal::run_forwarding_stops(command)?;
    let prefix = format!("{child}-");
    let shows_fault = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parsed = || ParsedFile::parse(path, &std::fs::read(path).ok()?);
        name.starts_with(&prefix)
            && !earlier.contains(path)
            && parsed().is_some_and(|parsed| parsed.faulted)
    };
    Ok(Ending {
        status,
        deserves_restart: !status.success()
            && !was_stopped
            && marks::files().iter().any(shows_fault),
    })
}

//! Starting other programs from the repository's root.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;

/// `program`, to be run in the repository's root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command
}

/// The Cargo that built this program.
pub fn cargo() -> Command {
    command(env!("CARGO"))
}

/// Runs `command` with this program's standard streams. It is an error if the command fails.
pub fn run(command: &mut Command) -> Result {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command` and returns its standard output. It is an error if the command fails.
pub fn read(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot start {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed ({})", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// What a process and its children used.
pub struct Usage {
    pub cpu_seconds: f64,
    /// The most memory that any one of them held.
    pub peak_bytes: u64,
}

/// Runs `command` and returns what it used. It is an error if the command fails.
pub fn usage(command: &mut Command) -> Result<Usage> {
    let child = command.spawn()?;
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and the child is ours to reap.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        if libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) < 0 || status != 0 {
            return Err(format!("{} failed", command.get_program().display()).into());
        }
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Usage {
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as u64 * 1024,
    })
}

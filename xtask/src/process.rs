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

/// Runs `command` on this program's own streams, and fails if it does.
pub fn run(command: &mut Command) -> Result {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command` and returns its standard output; fails if it does.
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

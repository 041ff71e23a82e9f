//! `exec`

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use tuner_runtime::__private::restart;

use super::output;
use crate::error::Error;

/// Run a program, and start it again if it dies of a kernel's fault
#[derive(clap::Args)]
pub struct Exec {
    /// Restart it at most this many times; no other failure restarts it
    #[arg(long, value_name = "N", default_value_t = 0)]
    restart: u32,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl Exec {
    pub fn run(&self) -> Result<ExitCode, Error> {
        let name = self.program[0].display();
        let cannot_run = |error| Error::new(format_args!("cannot run {name}: {error}"));
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        if self.restart == 0 {
            return Err(cannot_run(command.exec()));
        }
        let mut restarts = 0;
        loop {
            let ending = restart::run(&mut command).map_err(cannot_run)?;
            if !ending.deserves_restart || restarts == self.restart {
                // As a shell reports a signal.
                let signal = ending.status.signal().map(|signal| 128 + signal);
                return Ok((ending.status.code().or(signal).unwrap_or(1) as u8).into());
            }
            restarts += 1;
            output::warn(format!(
                "{name} died of a kernel's fault ({}); restart {restarts} of {}",
                ending.status, self.restart
            ));
        }
    }
}

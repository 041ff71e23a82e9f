//! `exec`

use std::ffi::OsString;
use std::process::ExitCode;

use tuner_engine::backends::command::mpirun;
use tuner_recovery::restart;
use tuner_sys::process;

use super::env::Job;
use super::output;
use super::scope::Scope;
use crate::error::{Error, error};

/// Run a program, mpirun or srun with the tuned environment of commands
///
/// A variable that is already set keeps its value. With --restart, the program is started again if
/// it dies of a kernel's fault.
#[derive(clap::Args)]
pub struct Exec {
    /// Restart it at most this many times; no other failure restarts it
    #[arg(long, value_name = "N", default_value_t = 0)]
    restart: u32,
    #[command(flatten)]
    job: Job,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl Exec {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let name = self.program[0].display();
        let cannot_run = |error| error!("cannot run {name}: {error}");
        let environment = self.job.environment(scope.packages_if_any()?)?;
        let mut command = mpirun::command(&self.program, &environment.variables);
        if self.restart == 0 {
            return Err(cannot_run(process::replace_with(&mut command)));
        }
        let mut restarts = 0;
        loop {
            let ending = restart::run(&mut command).map_err(cannot_run)?;
            if !ending.deserves_restart || restarts == self.restart {
                return Ok(process::exit_code(ending.status).into());
            }
            restarts += 1;
            output::warn(format!(
                "{name} died of a kernel's fault ({}); restart {restarts} of {}",
                ending.status, self.restart
            ));
        }
    }
}

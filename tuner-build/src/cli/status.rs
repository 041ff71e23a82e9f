//! `status`

use std::process::ExitCode;

use super::results::Results;
use super::scope::{self, Scope};
use crate::error::{Error, error};

/// Show the config, origin and speed-up of each kernel, device and shape
///
/// It measures nothing. Where a result is stale, it says what changed.
#[derive(clap::Args)]
pub struct Status {
    /// Fail if anything is untuned or stale
    #[arg(long)]
    check: bool,
}

impl Status {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let mut results = Results::default();
        for package in scope.packages()? {
            let mut engine = scope::engine(&package)?;
            for resolved in package.resolve(&mut engine, None)? {
                results.add(&package, &engine, &resolved)?;
            }
        }
        results.print(scope.json);
        match results.untuned_or_stale() {
            count @ 1.. if self.check => Err(error!(
                "untuned or stale results: {count}\n\
                 help: run `cargo tuner retune` on each device, then `cargo tuner export` if the package ships a bundle"
            )),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

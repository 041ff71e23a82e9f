//! `status`

use std::process::ExitCode;

use super::output;
use super::results::{KernelError, Results};
use super::scope::{self, Scope};
use crate::error::{Error, error};
use crate::warnings;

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
            for resolved in engine.resolve(package.spec.plans.clone(), None) {
                if let Err(error) = resolved.check_default() {
                    results.fail(KernelError::new(&package, &resolved.plan, "compile", error));
                }
                let known = package.known_results(&engine, &resolved)?;
                warnings::of_winners(&known.winners())
                    .iter()
                    .for_each(output::warn);
                results.add(&package, &engine, &resolved)?;
            }
        }
        results.print(scope.json);
        match results.untuned_or_stale() {
            count @ 1.. if self.check => Err(error!(
                "untuned or stale results: {count}\n{}",
                results.help()
            )),
            _ => Ok(output::exit(results.errors.is_empty())),
        }
    }
}

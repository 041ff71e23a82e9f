//! `status`

use std::process::ExitCode;

use super::results::Results;
use super::scope::{self, Scope};
use crate::error::Error;

/// Show the config, origin and speed-up of each kernel, device and shape
#[derive(clap::Args)]
pub struct Status {}

impl Status {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let mut results = Results::default();
        for package in scope.packages()? {
            let mut workshop = scope::workshop(&package)?;
            for survey in package.survey(&mut workshop, None)? {
                results.add(&workshop, &survey);
            }
        }
        results.print(scope.json);
        Ok(ExitCode::SUCCESS)
    }
}

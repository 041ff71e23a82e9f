//! `retune`

use std::process::ExitCode;
use std::time::Duration;

use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::session::Order;

use super::results::Results;
use super::scope::{self, Scope};
use crate::error::Error;
use crate::spec::parse_duration;

/// Tune now, going on from the cache; the next build picks the results up
#[derive(clap::Args)]
pub struct Retune {
    /// Forget what is known, and measure anew
    #[arg(long)]
    fresh: bool,
    /// Wall time for each kernel, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// At most this many candidates for each shape
    #[arg(long, value_name = "N")]
    trials: Option<std::num::NonZeroUsize>,
}

impl Retune {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let mut results = Results::default();
        let mut exit = ExitCode::SUCCESS;
        for mut package in scope.packages()? {
            for effort in package.spec.plans.iter_mut().map(|plan| &mut plan.effort) {
                effort.budget = self.budget.unwrap_or(effort.budget);
                effort.trials = self.trials.map(usize::from).or(effort.trials);
            }
            let mut workshop = scope::workshop(&package)?;
            for mut survey in package.survey(&mut workshop, None)? {
                let order = Order {
                    shapes: survey.plan.shapes.clone(),
                    fresh: self.fresh,
                    renew: true,
                    ..Order::default()
                };
                let tuned = workshop.tune(&mut survey, &order);
                workshop.store().touch_stamp(&survey.key);
                match tuned {
                    Ok(()) => {}
                    Err(Halt::Fault(fault)) => return Err(package.blame(&survey.plan, &fault)),
                    Err(Halt::Unavailable(why)) => {
                        eprintln!("error: cannot tune `{}`: {why}", survey.plan.id());
                        exit = ExitCode::FAILURE;
                    }
                }
                results.add(&workshop, &survey);
            }
            results.measured += workshop.measured;
        }
        results.print(scope.json);
        Ok(exit)
    }
}

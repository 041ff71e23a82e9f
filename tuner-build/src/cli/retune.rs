//! `retune`

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::session::Order;
use tuner_runtime::__private::suspects;
use tuner_runtime::__private::workshop::{Survey, Workshop};

use super::output;
use super::results::Results;
use super::scope::{self, Scope};
use crate::error::Error;
use crate::knowledge;
use crate::package::Package;
use crate::spec::parse_duration;

/// Tune now, going on from the cache; the next build picks the results up
///
/// Ctrl-C loses no finished trial. It fails if some kernel cannot be tuned on this machine.
#[derive(clap::Args)]
pub struct Retune {
    /// Forget what is known, suspects of crashes too, and measure anew
    #[arg(long)]
    fresh: bool,
    /// Wall time for each kernel, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// At most this many candidates for each shape
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroUsize>,
}

impl Retune {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let mut results = Results::default();
        let mut tuned_all = true;
        for mut package in scope.packages()? {
            for effort in package.spec.plans.iter_mut().map(|plan| &mut plan.effort) {
                effort.budget = self.budget.unwrap_or(effort.budget);
                effort.trials = self.trials.map(usize::from).or(effort.trials);
            }
            // A bundle is refused before any work is done.
            package.bundle()?;
            let mut workshop = scope::workshop(&package)?;
            for mut survey in package.survey(&mut workshop, None)? {
                tuned_all &= self.tune(&package, &mut workshop, &mut survey)?;
                results.add(&package, &workshop, &survey)?;
            }
            results.measured += workshop.measured;
        }
        results.print(scope.json);
        Ok(output::exit(tuned_all))
    }

    /// Tunes one kernel, and returns whether this machine could.
    fn tune(
        &self,
        package: &Package,
        workshop: &mut Workshop,
        survey: &mut Survey,
    ) -> Result<bool, Error> {
        if self.fresh {
            workshop.store().tolerate(suspects::clear(survey));
        }
        let order = Order {
            shapes: survey.plan.shapes.clone(),
            fresh: self.fresh,
            renew: true,
            barred: suspects::barred(survey),
            ..Order::default()
        };
        // Before too, so that a build picks up what was finished at a Ctrl-C.
        workshop.store().touch_stamp(&survey.key);
        let tuned = workshop.tune(survey, &order);
        workshop.store().touch_stamp(&survey.key);
        match &tuned {
            Ok(()) => knowledge::note_tuned(workshop, survey),
            Err(Halt::Fault(fault)) => return Err(package.blame(&survey.plan, fault)),
            Err(Halt::Unavailable(why)) => {
                eprintln!("error: cannot tune `{}`: {why}", survey.plan.id());
            }
        }
        Ok(tuned.is_ok())
    }
}

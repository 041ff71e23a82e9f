//! `retune`

#[cfg(feature = "mpi")]
mod ranks;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use tuner_runtime::__private::group::NEEDS_A_GROUP;
use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::session::Order;
use tuner_runtime::__private::suspects;
use tuner_runtime::__private::workshop::{Survey, Workshop};

use super::results::Results;
use super::scope::{self, Scope};
use super::{output, sanitize};
use crate::error::Error;
use crate::package::Package;
use crate::spec::parse_duration;
use crate::{idle, knowledge};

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
    /// Also run the winners under compute-sanitizer; a finding puts one out, and fails the command
    #[arg(long, conflicts_with = "mpi")]
    sanitize: bool,
    /// Work as one rank of an MPI job: all share each search, and rank 0 prints
    #[arg(long)]
    mpi: bool,
    /// Tune group kernels in groups of so many ranks [default: all]
    #[arg(long, value_name = "N", requires = "mpi")]
    group_size: Option<NonZeroUsize>,
}

impl Retune {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        if self.mpi {
            #[cfg(feature = "mpi")]
            return ranks::run(self, scope);
            #[cfg(not(feature = "mpi"))]
            return Err(Error::new(
                "this program was built without MPI\nhelp: `cargo install tuner-build --features cli,mpi`",
            ));
        }
        let mut results = Results::default();
        let mut tuned_all = true;
        for package in self.packages(scope)? {
            let mut workshop = scope::workshop(&package)?;
            for mut survey in package.survey(&mut workshop, None)? {
                if survey.plan.group {
                    output::warn(format_args!(
                        "`{}` is left out: {NEEDS_A_GROUP}",
                        survey.plan.id()
                    ));
                } else {
                    let tuned = self.tune(&mut workshop, &mut survey, Workshop::tune_widely);
                    tuned_all &= judge(&package, &survey, tuned)?
                        && (!self.sanitize || sanitize::run(&package, &mut workshop, &mut survey)?);
                    let studies = workshop.studies(&survey);
                    idle::warnings(&package.spec, &survey.plan, &studies)
                        .iter()
                        .for_each(output::warn);
                }
                results.add(&package, &workshop, &survey)?;
            }
            results.measured += workshop.measured;
        }
        results.print(scope.json);
        Ok(output::exit(tuned_all))
    }

    /// The chosen packages, with the effort that the options ask for.
    fn packages(&self, scope: &Scope) -> Result<Vec<Package>, Error> {
        let mut packages = scope.packages()?;
        for package in &mut packages {
            for effort in package.spec.plans.iter_mut().map(|plan| &mut plan.effort) {
                effort.budget = self.budget.unwrap_or(effort.budget);
                effort.trials = self.trials.map(usize::from).or(effort.trials);
            }
            package.spec.warnings.iter().for_each(output::warn);
            // A bundle is refused before any work is done.
            package.bundle()?;
        }
        Ok(packages)
    }

    /// Has `method` tune one kernel.
    fn tune(
        &self,
        workshop: &mut Workshop,
        survey: &mut Survey,
        method: impl FnOnce(&mut Workshop, &mut Survey, &Order) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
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
        let tuned = method(workshop, survey, &order);
        workshop.store().touch_stamp(&survey.key);
        tuned.inspect(|()| knowledge::note_tuned(workshop, survey))
    }
}

/// Whether a kernel was `tuned`. It says why not, and fails on a mistake in the spec.
fn judge(package: &Package, survey: &Survey, tuned: Result<(), Halt>) -> Result<bool, Error> {
    match &tuned {
        Ok(()) => {}
        Err(Halt::Fault(fault)) => return Err(package.blame(&survey.plan, fault)),
        Err(Halt::Unavailable(why)) => {
            eprintln!("error: cannot tune `{}`: {why}", survey.plan.id())
        }
    }
    Ok(tuned.is_ok())
}

//! `retune`

#[cfg(feature = "mpi")]
mod ranks;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use tuner_engine::engine::group::NEEDS_A_GROUP;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::session::TuneRequest;
use tuner_engine::suspects;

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
            let mut engine = scope::engine(&package)?;
            for mut resolved in package.resolve(&mut engine, None)? {
                if resolved.plan.is_group() {
                    output::warn(format_args!(
                        "`{}` is left out: {NEEDS_A_GROUP}",
                        resolved.plan.id()
                    ));
                } else {
                    let tuned = self.tune(&mut engine, &mut resolved, Engine::tune_on_all_devices);
                    tuned_all &= judge(&package, &resolved, tuned)?
                        && (!self.sanitize || sanitize::run(&package, &mut engine, &mut resolved)?);
                    let studies = engine.studies(&resolved);
                    idle::warnings(&package.spec, &resolved.plan, &studies)
                        .iter()
                        .for_each(output::warn);
                }
                results.add(&package, &engine, &resolved)?;
            }
            results.measured += engine.measured;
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
        engine: &mut Engine,
        resolved: &mut ResolvedPlan,
        method: impl FnOnce(&mut Engine, &mut ResolvedPlan, &TuneRequest) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        if self.fresh {
            engine
                .store()
                .tolerate(suspects::clear(engine.store(), resolved));
        }
        let order = TuneRequest {
            shapes: resolved.plan.space.shapes.clone(),
            fresh: self.fresh,
            renew: true,
            barred: suspects::barred(resolved),
            ..TuneRequest::default()
        };
        // Before too, so that a build picks up what was finished at a Ctrl-C.
        engine.store().touch_stamp(&resolved.key);
        let tuned = method(engine, resolved, &order);
        engine.store().touch_stamp(&resolved.key);
        tuned.inspect(|()| knowledge::note_tuned(engine, resolved))
    }
}

/// Whether a kernel was `tuned`. It says why not, and fails on a mistake in the spec.
fn judge(
    package: &Package,
    resolved: &ResolvedPlan,
    tuned: Result<(), EngineError>,
) -> Result<bool, Error> {
    match &tuned {
        Ok(()) => {}
        Err(EngineError::Spec(mistake)) => return Err(package.blame(&resolved.plan, mistake)),
        Err(why) => {
            eprintln!("error: cannot tune `{}`: {why}", resolved.plan.id())
        }
    }
    Ok(tuned.is_ok())
}

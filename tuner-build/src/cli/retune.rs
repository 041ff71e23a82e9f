//! `retune`

#[cfg(feature = "mpi")]
mod ranks;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use tuner_core::plan::{Kind, Plan};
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
use crate::{known_results, no_effect};

/// Tune now, going on from the cache; the next build picks the results up
///
/// Ctrl-C loses no finished trial. It fails if some kernel cannot be tuned on this machine.
#[derive(clap::Args)]
pub struct Retune {
    /// Forget the cached results and the crash suspects, and measure again
    #[arg(long)]
    fresh: bool,
    /// Wall time for each kernel, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// At most this many candidates for each shape
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroUsize>,
    /// Also run the winners under compute-sanitizer; a finding excludes the winner, and fails the command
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
                    let id = resolved.plan.id();
                    output::warn(format_args!("`{id}` is left out: {NEEDS_A_GROUP}"));
                } else {
                    let tuned = self.tune(&mut engine, &mut resolved, Engine::tune_on_all_devices);
                    tuned_all &= report_failure(&package, &resolved.plan, "tune", tuned)?.is_some()
                        && (!self.sanitize || sanitize(&package, &mut engine, &mut resolved)?);
                    let studies = engine.studies(&resolved);
                    no_effect::warnings(&package.spec, &resolved.plan, &studies)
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

    /// Tunes one kernel with `method`.
    fn tune(
        &self,
        engine: &mut Engine,
        resolved: &mut ResolvedPlan,
        method: impl FnOnce(&mut Engine, &mut ResolvedPlan, &TuneRequest) -> Result<(), EngineError>,
    ) -> Result<(), EngineError> {
        if self.fresh {
            let store = engine.store();
            store.tolerate(suspects::clear(store, resolved));
        }
        let request = TuneRequest {
            shapes: resolved.plan.space.shapes.clone(),
            fresh: self.fresh,
            renew: true,
            barred: suspects::barred(resolved),
            ..TuneRequest::default()
        };
        // Before too, so that a build picks up what was finished at a Ctrl-C.
        engine.store().touch_stamp(&resolved.key);
        let tuned = method(engine, resolved, &request);
        engine.store().touch_stamp(&resolved.key);
        tuned.inspect(|()| known_results::note_tuned(engine, resolved))
    }
}

/// The value of `result`, or `None` after printing why the kernel's `action` failed. Only a spec
/// error stops the command.
fn report_failure<T>(
    package: &Package,
    plan: &Plan,
    action: &str,
    result: Result<T, EngineError>,
) -> Result<Option<T>, Error> {
    match &result {
        Ok(_) => {}
        Err(EngineError::Spec(mistake)) => return Err(package.spec.diagnostic(plan, mistake)),
        Err(why) => eprintln!("error: cannot {action} `{}`: {why}", plan.id()),
    }
    Ok(result.ok())
}

/// Sanitizes a kernel's winners, and those that replace flawed ones. Returns whether all were clean.
fn sanitize(
    package: &Package,
    engine: &mut Engine,
    resolved: &mut ResolvedPlan,
) -> Result<bool, Error> {
    if resolved.plan.kind() != Kind::Cuda {
        let id = resolved.plan.id();
        output::warn(format!("`{id}` is not sanitized: only CUDA kernels are"));
        return Ok(true);
    }
    let result = sanitize::check_winners(engine, resolved);
    engine.store().touch_stamp(&resolved.key);
    Ok(report_failure(package, &resolved.plan, "sanitize", result)? == Some(true))
}

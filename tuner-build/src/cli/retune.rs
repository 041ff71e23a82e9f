//! `retune`

#[cfg(feature = "mpi")]
mod ranks;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use tuner_core::plan::Kind;
use tuner_engine::engine::group::NEEDS_A_GROUP;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::session::TuneRequest;
use tuner_engine::suspects;

use super::results::{KernelError, Results};
use super::scope::{self, Scope};
use super::{output, sanitize};
use crate::error::Error;
use crate::package::Package;
use crate::spec::Spec;
use crate::spec::parse_duration;
use crate::{known_results, warnings};

/// Tune now, going on from the cache; the next build picks the results up
///
/// Ctrl-C loses no finished trial. If a kernel cannot be tuned, it tunes the others and then fails.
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
        let mut is_clean = true;
        for package in self.adjust(scope.packages_read_by(Spec::load_partly)?)? {
            for (table, error) in &package.spec.mistakes {
                results.fail(KernelError::in_table(&package, table, error));
            }
            let mut engine = scope::engine(&package)?;
            engine.will_tune = true;
            let mut turn = |engine: &mut Engine, mut resolved: ResolvedPlan| {
                let plan = resolved.plan.clone();
                let failure = |action, error| KernelError::new(&package, &plan, action, error);
                if let Err(error) = resolved.check_default() {
                    results.fail(failure("compile", error));
                } else if plan.is_group() {
                    output::warn(format_args!("`{}` is left out: {NEEDS_A_GROUP}", plan.id()));
                } else if let Err(error) =
                    self.tune(engine, &mut resolved, Engine::tune_on_all_devices)
                {
                    results.fail(failure("tune", error));
                } else if self.sanitize {
                    match sanitize(engine, &mut resolved) {
                        Ok(has_no_findings) => is_clean &= has_no_findings,
                        Err(error) => results.fail(failure("sanitize", error)),
                    }
                }
                warn(&package, engine, &resolved)?;
                results.add(&package, engine, &resolved)
            };
            let mut outcome = Ok(());
            engine.resolve_each(
                package.spec.plans.clone(),
                None,
                &mut |engine, resolved, _| {
                    if outcome.is_ok() {
                        outcome = turn(engine, resolved);
                    }
                },
            );
            outcome?;
            engine.leave_devices();
            results.measured += engine.measured;
        }
        results.print(scope.json);
        Ok(output::exit(is_clean && results.errors.is_empty()))
    }

    /// Gives `packages` the effort that the options ask for.
    fn adjust(&self, mut packages: Vec<Package>) -> Result<Vec<Package>, Error> {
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

/// Prints the warnings that a kernel's results call for.
fn warn(package: &Package, engine: &Engine, resolved: &ResolvedPlan) -> Result<(), Error> {
    let known = package.known_results(engine, resolved)?;
    let warnings = warnings::after_tuning(&package.spec, &resolved.plan, &known);
    warnings.iter().for_each(output::warn);
    Ok(())
}

/// Sanitizes a kernel's winners, and those that replace flawed ones. Returns whether all were clean.
fn sanitize(engine: &mut Engine, resolved: &mut ResolvedPlan) -> Result<bool, EngineError> {
    if resolved.plan.kind() != Kind::Cuda {
        let id = resolved.plan.id();
        output::warn(format!("`{id}` is not sanitized: only CUDA kernels are"));
        return Ok(true);
    }
    let result = sanitize::check_winners(engine, resolved);
    engine.store().touch_stamp(&resolved.key);
    result
}

//! `retune --mpi`: this process is one rank of a job.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use tuner_engine::collective::Collective;
use tuner_engine::engine::{Engine, EngineOptions, ResolvedPlan};
use tuner_sys::group::mpi::topology::{Color, SimpleCommunicator};
use tuner_sys::group::mpi::traits::Communicator;
use tuner_sys::group::mpi::{self, Threading};

use super::Retune;
use crate::cli::output;
use crate::cli::results::{KernelError, Results};
use crate::cli::scope::{self, Scope};
use crate::error::{Error, error};
use crate::package::Package;

/// One package, ready to tune.
type Ready = (Package, Engine, Vec<ResolvedPlan>);

pub(super) fn run(retune: &Retune, scope: &Scope) -> Result<ExitCode, Error> {
    // Only this thread calls MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
        .ok_or_else(|| Error::new("MPI was started before this command"))?;
    let world = universe.world();
    let outcome = tune(retune, scope, &world);

    // Every rank comes here, whatever has happened to it, so none is left waiting.
    let own = outcome.as_ref().map(drop).map_err(Error::to_string);
    let all = Collective::new(&world).gather(&own).map_err(Error::new)?;
    let errors = BTreeSet::from_iter(all.into_iter().filter_map(Result::err));
    if world.rank() == 0 {
        errors.iter().for_each(output::say);
    }
    if !errors.is_empty() {
        return Ok(ExitCode::FAILURE);
    }
    // Each group has its own failures, and rank 0's JSON lists them all.
    let mut results = outcome?;
    let own = std::mem::take(&mut results.errors);
    let all = Collective::new(&world).gather(&own).map_err(Error::new)?;
    for error in all.into_iter().flatten() {
        if !results.errors.contains(&error) {
            results.errors.push(error);
        }
    }
    if world.rank() == 0 {
        results.print(scope.json);
    }
    Ok(output::exit(results.errors.is_empty()))
}

/// Tunes ordinary kernels with all ranks, then group kernels with this rank's group.
fn tune(retune: &Retune, scope: &Scope, world: &SimpleCommunicator) -> Result<Results, Error> {
    let everyone = Collective::new(world);
    let group = split(world, retune.group_size)?;
    let collective = Collective::new(&group);
    let prepared = prepare(retune, scope, &world.split_shared(world.rank()));
    let errors = everyone.gather(&prepared.as_ref().err().map(Error::to_string));
    if let Some(error) = errors.map_err(Error::new)?.into_iter().flatten().next() {
        return Err(Error::rendered(error));
    }
    let mut packages = prepared?;
    let mut results = Results::default();
    for (in_group, collective) in [(false, &everyone), (true, &collective)] {
        let is_due = |resolved: &ResolvedPlan| resolved.plan.is_group() == in_group;
        let all = packages.iter().flat_map(|(.., plans)| plans);
        let ids = all.filter(|it| is_due(it)).map(|it| it.plan.id());
        compare_kernels(collective, ids.collect())?;
        for (package, engine, resolved_plans) in &mut packages {
            for resolved in resolved_plans.iter_mut().filter(|it| is_due(it)) {
                let tuned = retune.tune(engine, resolved, |engine, resolved, request| {
                    collective.agree(resolved.check_default())?;
                    if in_group {
                        let local = engine.device_for(&resolved.plan);
                        engine.tune_in_group(collective, resolved, local, request)
                    } else {
                        engine.tune_on_all_ranks(collective, world, resolved, request)
                    }
                });
                // All ranks get the error, and the first of them reports it.
                if let Err(error) = tuned
                    && collective.rank() == 0
                {
                    results.fail(KernelError::new(package, &resolved.plan, "tune", error));
                }
            }
        }
    }
    for (package, engine, resolved_plans) in &packages {
        for resolved in resolved_plans {
            if world.rank() == 0 {
                super::warn(package, engine, resolved)?;
            }
            results.add(package, engine, resolved)?;
        }
        results.measured += engine.measured;
    }
    Ok(results)
}

/// This rank's group: `size` ranks in a row, or all.
fn split(
    world: &SimpleCommunicator,
    size: Option<NonZeroUsize>,
) -> Result<SimpleCommunicator, Error> {
    let ranks = world.size() as usize;
    let size = size.map_or(ranks, usize::from);
    let sizes = Collective::new(world).gather(&size).map_err(Error::new)?;
    if sizes.iter().any(|&other| other != size) || !ranks.is_multiple_of(size) {
        return Err(error!(
            "`--group-size` must be the same on all ranks, and divide their number, {ranks}"
        ));
    }
    let color = Color::with_value(world.rank() / size as mpi::Rank);
    let group = world.split_by_color(color);
    Ok(group.expect("every rank has a colour"))
}

/// Reads the specs, and finds this rank's compilers and devices among those of its `machine`.
fn prepare(
    retune: &Retune,
    scope: &Scope,
    machine: &SimpleCommunicator,
) -> Result<Vec<Ready>, Error> {
    let cores = tuner_sys::cpu::online_cores();
    let prepare = |package: Package| {
        let settings = EngineOptions {
            jobs: Some(cores.div_ceil(machine.size() as usize)),
            ..scope::settings(&package)?
        };
        let mut engine = Engine::new(settings).map_err(Error::new)?;
        engine.local_rank = machine.rank() as usize;
        let resolved_plans = engine.resolve(package.spec.plans.clone(), None);
        Ok((package, engine, resolved_plans))
    };
    retune
        .adjust(scope.packages()?)?
        .into_iter()
        .map(prepare)
        .collect()
}

fn compare_kernels(collective: &Collective, names: Vec<String>) -> Result<(), Error> {
    let all = collective.gather(&names).map_err(Error::new)?;
    match all.iter().position(|other| *other != all[0]) {
        None => Ok(()),
        Some(rank) => Err(error!(
            "rank {rank} has another spec than rank 0: its kernels are [{}], against [{}]\n\
             help: give all ranks the same tuner.toml and options",
            all[rank].join(", "),
            all[0].join(", ")
        )),
    }
}

//! `retune --mpi`: this process is one rank of a job.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use tuner_runtime::__private::group::Circle;
use tuner_runtime::__private::lab::Halt;
use tuner_runtime::__private::mpi::topology::{Color, SimpleCommunicator};
use tuner_runtime::__private::mpi::traits::Communicator;
use tuner_runtime::__private::mpi::{self, Threading};
use tuner_runtime::__private::workshop::{Settings, Survey, Workshop};

use super::Retune;
use crate::cli::output;
use crate::cli::results::Results;
use crate::cli::scope::{self, Scope};
use crate::error::Error;
use crate::package::Package;

/// One package, ready to tune.
type Ready = (Package, Workshop, Vec<Survey>);

pub(super) fn run(retune: &Retune, scope: &Scope) -> Result<ExitCode, Error> {
    // Only this thread calls MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled)
        .ok_or_else(|| Error::new("MPI was started before this command"))?;
    let world = universe.world();
    let outcome = tune(retune, scope, &world);

    // Every rank comes here, whatever has happened to it, so none is left waiting.
    let own = match &outcome {
        Ok((_, tuned_all)) => Ok(*tuned_all),
        Err(error) => Err(error.to_string()),
    };
    let mut all = Circle::new(&world).gather(&own).map_err(reworded)?;
    let succeeded = all.iter().all(|outcome| *outcome == Ok(true));
    if world.rank() == 0 {
        all.sort();
        all.dedup();
        all.into_iter()
            .filter_map(Result::err)
            .for_each(|error| eprintln!("{error}"));
        if let Ok((results, _)) = outcome {
            results.print(scope.json);
        }
    }
    Ok(output::exit(succeeded))
}

fn reworded(halt: Halt) -> Error {
    match halt {
        Halt::Fault(fault) => Error::new(fault),
        Halt::Unavailable(why) => Error::new(why),
    }
}

/// Tunes ordinary kernels with all ranks, then group kernels with this rank's group. Returns
/// whether all could be tuned, too.
fn tune(
    retune: &Retune,
    scope: &Scope,
    world: &SimpleCommunicator,
) -> Result<(Results, bool), Error> {
    let everyone = Circle::new(world);
    let group = split(world, retune.group_size)?;
    let circle = Circle::new(&group);
    let prepared = prepare(retune, scope, &world.split_shared(world.rank()));
    let errors = everyone.gather(&prepared.as_ref().err().map(Error::to_string));
    if let Some(error) = errors.map_err(reworded)?.into_iter().flatten().next() {
        return Err(Error::rendered(error));
    }
    let mut packages = prepared?;
    let (mut results, mut tuned_all) = (Results::default(), true);
    for (in_group, circle) in [(false, &everyone), (true, &circle)] {
        let surveys = packages.iter().flat_map(|(.., surveys)| surveys);
        let plans = surveys
            .map(|survey| &survey.plan)
            .filter(|plan| plan.group == in_group);
        compare_kernels(circle, plans.map(|plan| plan.id()).collect())?;
        for (package, workshop, surveys) in &mut packages {
            for survey in surveys
                .iter_mut()
                .filter(|survey| survey.plan.group == in_group)
            {
                let tuned = retune.tune(workshop, survey, |workshop, survey, order| {
                    if in_group {
                        let card = workshop.card_for(&survey.plan);
                        workshop.tune_in_group(circle, survey, card, order)
                    } else {
                        workshop.tune_across(circle, world, survey, order)
                    }
                });
                // One rank tells of it.
                tuned_all &= match tuned {
                    Err(Halt::Unavailable(_)) if circle.rank() > 0 => false,
                    tuned => super::judge(package, survey, tuned)?,
                };
            }
        }
    }
    for (package, workshop, surveys) in &packages {
        for survey in surveys {
            results.add(package, workshop, survey)?;
        }
        results.measured += workshop.measured;
    }
    Ok((results, tuned_all))
}

/// This rank's group: `size` ranks in a row, or all.
fn split(
    world: &SimpleCommunicator,
    size: Option<NonZeroUsize>,
) -> Result<SimpleCommunicator, Error> {
    let ranks = world.size() as usize;
    let size = size.map_or(ranks, usize::from);
    let sizes = Circle::new(world).gather(&size).map_err(reworded)?;
    if sizes.iter().any(|&other| other != size) || !ranks.is_multiple_of(size) {
        return Err(Error::new(format_args!(
            "`--group-size` must be the same on all ranks, and divide their number, {ranks}"
        )));
    }
    let color = Color::with_value(world.rank() / size as mpi::Rank);
    Ok(world
        .split_by_color(color)
        .expect("every rank has a colour"))
}

/// Reads the specs, and finds this rank's compilers and devices among those of its `machine`.
fn prepare(
    retune: &Retune,
    scope: &Scope,
    machine: &SimpleCommunicator,
) -> Result<Vec<Ready>, Error> {
    // SAFETY: it takes only a number.
    let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    let prepare = |package: Package| {
        let settings = Settings {
            jobs: Some(cores.div_ceil(machine.size() as usize)),
            ..scope::settings(&package)?
        };
        let mut workshop = Workshop::new(settings).map_err(Error::new)?;
        workshop.local_rank = machine.rank() as usize;
        let surveys = package.survey(&mut workshop, None)?;
        Ok((package, workshop, surveys))
    };
    retune.packages(scope)?.into_iter().map(prepare).collect()
}

fn compare_kernels(circle: &Circle, names: Vec<String>) -> Result<(), Error> {
    let all = circle.gather(&names).map_err(reworded)?;
    match all.iter().position(|other| *other != all[0]) {
        None => Ok(()),
        Some(rank) => Err(Error::new(format_args!(
            "rank {rank} has another spec than rank 0: its kernels are [{}], against [{}]\n\
             help: give all ranks the same tuner.toml and options",
            all[rank].join(", "),
            all[0].join(", ")
        ))),
    }
}

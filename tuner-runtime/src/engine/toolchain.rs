//! Picks each kernel's compiler: the first that compiles its default, for the widest target.

use std::sync::Arc;

use super::compiler::{Refusal, Source};
use super::fault::Fault;
use super::key::{Portable, digest_of};
use super::plan::{Plan, Setting, Unit};
use super::trial::{Failure, Outcome};
use super::workshop::Workshop;
use crate::device::Device;

/// A kernel's compiler.
#[derive(Clone)]
pub struct Pick {
    /// The kernel with that compiler.
    pub source: Source,
    /// The widest target that the default compiles for.
    pub portable_target: String,
}

/// A kernel's choices, best first.
struct Ladder {
    rungs: Vec<Pick>,
    default: Unit,
    /// Under which the rung that worked is remembered, so that later builds skip those that failed.
    key: String,
}

/// For each plan its compiler, or what to install. A fault comes with the index of its plan.
pub fn pick_all(
    workshop: &Workshop,
    plans: &[(Portable, Arc<Plan>)],
) -> Result<Vec<Result<Pick, String>>, (usize, Fault)> {
    let ladders = plans
        .iter()
        .enumerate()
        .map(|(index, (key, plan))| ladder(workshop, key, plan).map_err(|fault| (index, fault)));
    // Collected first, so that all kernels' first rungs compile at once.
    let ladders: Vec<_> = ladders.collect::<Result<_, _>>()?;
    compile_in_rounds(workshop, ladders.iter().flatten().collect());
    let climb = |(index, ladder): (usize, Result<Ladder, String>)| match ladder {
        Ok(ladder) => climb(workshop, ladder).map_err(|fault| (index, fault)),
        Err(advice) => Ok(Err(advice)),
    };
    ladders.into_iter().enumerate().map(climb).collect()
}

/// Compiles the rungs that will be needed, with all kernels on each rung together.
fn compile_in_rounds(workshop: &Workshop, mut climbing: Vec<&Ladder>) {
    let mut round = 0;
    while !climbing.is_empty() {
        climbing.retain(|ladder| {
            let (rung, unit) = (&ladder.rungs[round], Some(&ladder.default));
            let compiler = &workshop.compiler;
            let result = compiler.compile(&rung.source, unit, &rung.portable_target);
            let next = ladder.rungs.get(round + 1);
            next.filter(|_| matches!(result, Err(Refusal::Rejected(_))))
                .inspect(|next| compiler.prefetch(&next.source, unit, &next.portable_target))
                .is_some()
        });
        round += 1;
    }
}

fn first_setting<'a>(plan: &'a Plan, device: &'a Device) -> Setting<'a> {
    plan.at(device, &plan.shapes[0])
}

fn ladder(
    workshop: &Workshop,
    key: &Portable,
    plan: &Arc<Plan>,
) -> Result<Result<Ladder, String>, Fault> {
    let backend = plan.kind.backend();
    let sources: Vec<_> = match backend.toolchains(plan, &workshop.site) {
        Ok(toolchains) => toolchains
            .into_iter()
            .map(|toolchain| Source::new(plan.clone(), key, toolchain))
            .collect(),
        Err(advice) => return Ok(Err(advice)),
    };
    let device = plan.in_some_group(backend.typical_device(plan));
    let setting = first_setting(plan, &device);
    let default = setting.unit(&setting.default_values()?)?;
    let targets = backend.portable_targets(plan, &workshop.site);
    let rung = |target: &String, source: &Source| Pick {
        source: source.clone(),
        portable_target: target.clone(),
    };
    let mut rungs: Vec<_> = targets
        .iter()
        .flat_map(|target| sources.iter().map(move |source| rung(target, source)))
        .collect();
    let key = digest_of(
        &rungs
            .iter()
            .map(|rung| rung.source.key(Some(&default), &rung.portable_target))
            .collect::<Vec<_>>(),
    );
    if let Some(known) = workshop
        .store
        .recall::<usize>(&key)
        .filter(|&known| known < rungs.len())
    {
        rungs.drain(..known);
    }
    workshop
        .compiler
        .prefetch(&rungs[0].source, Some(&default), &rungs[0].portable_target);
    Ok(Ok(Ladder {
        rungs,
        default,
        key,
    }))
}

fn climb(workshop: &Workshop, ladder: Ladder) -> Result<Result<Pick, String>, Fault> {
    let mut words = String::new();
    for (index, rung) in ladder.rungs.iter().enumerate() {
        match workshop
            .compiler
            .compile(&rung.source, Some(&ladder.default), &rung.portable_target)
        {
            Ok(compiled) => {
                if index > 0 {
                    workshop.store.remember(&ladder.key, &index);
                }
                return compiled
                    .mismatch
                    .map_or(Ok(Ok(rung.clone())), |how| Err(Fault::mismatch(how)));
            }
            Err(Refusal::Unavailable(why)) => return Ok(Err(why)),
            // The last compiler is the most able, and the last target has the most instructions.
            Err(Refusal::Rejected(refusal)) => words = refusal,
        }
    }
    let plan = &ladder.rungs[0].source.plan;
    let device = plan.in_some_group(plan.kind.backend().typical_device(plan));
    Err(Fault::default_fails(
        first_setting(plan, &device),
        &Failure::new(Outcome::CompileError, words),
    ))
}

//! Where a program will fall short of running its winners, and what the build says about that.

use std::collections::BTreeMap;

use tuner_core::error::SpecError;
use tuner_core::trial::Failure;
use tuner_engine::artifacts::{Artifacts, Winner};
use tuner_engine::backend::Site;
use tuner_engine::backends;
use tuner_engine::engine::ResolvedPlan;
use tuner_engine::winners::{KnownWinner, select};

use super::cargo;
use crate::error::Error;
use crate::knowledge::Knowledge;
use crate::spec::Mode;

/// The kernels that will run their defaults, and the parts of the bundle that go unused.
#[derive(Default)]
pub struct Gaps {
    kernels_by_reason: BTreeMap<String, Vec<String>>,
    outdated: Vec<String>,
}

/// No cause for a warning: a program is built before it can be tuned.
const NEVER_IN_A_BUILD: &str = "only `cargo tuner retune` runs commands";

impl Gaps {
    /// Notes why some shape of one kernel has no winner to run, and returns that.
    pub fn find(
        &mut self,
        resolved: &ResolvedPlan,
        artifacts: &Artifacts,
        knowledge: &Knowledge,
        obstacle: Option<String>,
    ) -> Option<String> {
        self.outdated.extend(knowledge.outdated());
        let plan = &*resolved.plan;
        let here = resolved.device.as_ref().ok().map(|local| &local.model);
        let winners = knowledge.winners();
        // Whether each shape has a winner of its own to run, among the embedded ones that are `wanted`.
        let covers = |wanted: &dyn Fn(&Winner) -> bool| {
            plan.space.shapes.iter().all(|shape| {
                let mut own = winners.iter().filter(|known| {
                    let is_it = |it: &&Winner| it.shape == *shape && it.device == *known.device();
                    known.shape == shape && artifacts.winners.iter().find(is_it).is_some_and(wanted)
                });
                match here {
                    Some(device) => select(plan.at(device, shape), own).is_some(),
                    None => own.next().is_some(),
                }
            })
        };
        let reason = if !covers(&|_| true) {
            match plan.as_command().is_some() {
                true => NEVER_IN_A_BUILD.into(),
                false => obstacle.unwrap_or("no winner may run here".into()),
            }
        } else if let Err(advice) = &resolved.compiler
            && !covers(&|winner| winner.image.is_some())
        {
            let lack = format!("its winners came with no binaries, and {advice}");
            if artifacts.embed_source && backends::for_kernel(plan).compiles_at_load() {
                let id = plan.id();
                cargo::warn(&format!("`{id}` must be compiled where it runs: {lack}"));
                return None;
            }
            lack
        } else {
            return None;
        };
        let kernels = self.kernels_by_reason.entry(reason.clone()).or_default();
        kernels.push(format!("`{}`", plan.id()));
        Some(reason)
    }

    /// Warns once for each reason, or fails if the mode forbids defaults.
    pub fn report(self, mode: Mode) -> Result<(), Error> {
        let gaps = self.kernels_by_reason.iter();
        let gaps = gaps.map(|(reason, kernels)| (kernels.join(", "), reason));
        if mode == Mode::Require && !self.kernels_by_reason.is_empty() {
            let lines = gaps.map(|(kernels, reason)| format!("{kernels}: {reason}"));
            let lines: Vec<_> = lines.chain(self.outdated).collect();
            return Err(Error::new(format_args!(
                "the mode is `require`, and the default config would run\n  {}\n\
                 help: where there is a device, run `cargo tuner retune` and `cargo tuner export`, and commit tuned/",
                lines.join("\n  ")
            )));
        }
        for sentence in &self.outdated {
            cargo::warn(&format!(
                "{sentence}. Run `cargo tuner export` once it is tuned"
            ));
        }
        for (kernels, reason) in
            gaps.filter(|(_, why)| mode != Mode::Off && *why != NEVER_IN_A_BUILD)
        {
            cargo::warn(&format!("using the default config for {kernels}: {reason}"));
        }
        Ok(())
    }
}

/// Checks what is embedded against the limits of each architecture that the build was asked for.
/// A winner past them only warns, since the default runs in its place.
pub fn check_limits(
    resolved: &ResolvedPlan,
    artifacts: &Artifacts,
    winners: &[KnownWinner],
    site: &Site,
) -> Result<(), SpecError> {
    let plan = &*resolved.plan;
    if plan.as_kernel().is_none() {
        return Ok(());
    }
    let backend = backends::for_kernel(plan);
    for (device, target) in backend.requested_targets(plan, site) {
        let device = plan.in_some_group(device);
        for winner in winners
            .iter()
            .filter(|winner| winner.device().sm != device.sm)
        {
            let instance = plan.at(&device, winner.shape);
            if winner.device_match(plan, &device).is_some()
                && instance.allows(&winner.config)
                && let Err(failure) =
                    instance.launch(&winner.config, &winner.verdict.winner.built.resources)
            {
                cargo::warn(&format!(
                    "the winner of `{}` on {}{} cannot be launched on {target}, where the default will run: {}. Tune on such a device too",
                    plan.id(),
                    winner.device().name,
                    instance.context(&winner.config),
                    failure.detail
                ));
            }
        }
        // With a compiler, the default was compiled and checked for each target.
        for shape in plan
            .space
            .shapes
            .iter()
            .filter(|_| resolved.compiler.is_err())
        {
            let instance = plan.at(&device, shape);
            let default = instance.default_config()?;
            let unit = instance.unit(&default)?;
            let programs = artifacts.programs.iter();
            let mut images = programs.filter(|p| p.unit == unit).flat_map(|p| &p.images);
            let image = images.find(|image| image.target == target);
            let resources = image.map(|image| image.resources).unwrap_or_default();
            if let Err(failure) = instance.launch(&default, &resources) {
                let detail = format!("on {target}: {}", failure.detail);
                return Err(instance.default_fails(&Failure { detail, ..failure }));
            }
        }
    }
    Ok(())
}

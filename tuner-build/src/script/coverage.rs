//! Finds where a program will run a default in place of a winner, and warns or fails.

use std::collections::{BTreeMap, HashMap, HashSet};

use tuner_core::device::Device;
use tuner_core::error::SpecError;
use tuner_core::plan::Plan;
use tuner_core::trial::Failure;
use tuner_engine::artifacts::{Artifacts, Winner};
use tuner_engine::backend::Site;
use tuner_engine::backends;
use tuner_engine::engine::ResolvedPlan;
use tuner_engine::winners::KnownWinner;

use super::cargo;
use crate::error::{Error, error};
use crate::known_results::{KnownResults, local_device, serve_ranges};
use crate::spec::Mode;

/// The kernels that will run their defaults, and the parts of the bundle that go unused.
#[derive(Default)]
pub struct Fallbacks {
    kernels_by_reason: BTreeMap<String, Vec<String>>,
    outdated: Vec<String>,
}

/// This reason gets no warning, because a program must be built before it can be tuned.
const NEVER_IN_A_BUILD: &str = "only `cargo tuner retune` runs commands";

const OUTGROWN: &str = "its rule does not cover the ranges as they are now";

impl Fallbacks {
    /// Notes why some shape of one kernel has no winner to run, and returns that.
    pub fn add(
        &mut self,
        resolved: &ResolvedPlan,
        artifacts: &Artifacts,
        results: &KnownResults,
        why_untuned: Option<String>,
    ) -> Option<String> {
        self.outdated.extend(results.outdated());
        let plan = &*resolved.plan;
        let here = local_device(resolved);
        let winners = results.winners();
        let embedded = artifacts.winners.iter();
        let embedded: HashMap<_, _> = embedded.map(|it| ((&it.device, &it.shape), it)).collect();
        // Whether the embedded winners that are `wanted` leave no shape to the default.
        let covers = |wanted: &dyn Fn(&Winner) -> bool| {
            let usable = winners.iter().filter(|known| {
                let winner = embedded.get(&(known.device(), &known.shape));
                winner.is_some_and(|it| wanted(it))
                    && here.is_none_or(|it| runs_on(plan, known, it))
            });
            serve_all(plan, &Vec::from_iter(usable))
        };
        let reason = if !covers(&|_| true) {
            let mut rules = artifacts.rules.iter();
            let is_outgrown =
                !artifacts.rules.is_empty() && !rules.any(|it| it.stored.covers(plan));
            match why_untuned {
                _ if plan.as_command().is_some() => NEVER_IN_A_BUILD.into(),
                Some(why) if is_outgrown => format!("{OUTGROWN}; {why}"),
                None if is_outgrown => OUTGROWN.into(),
                why => why.unwrap_or("no winner may run here".into()),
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
        let fallbacks = self.kernels_by_reason.iter();
        let fallbacks = fallbacks.map(|(reason, kernels)| (kernels.join(", "), reason));
        if mode == Mode::Require && !self.kernels_by_reason.is_empty() {
            let lines = fallbacks.map(|(kernels, reason)| format!("{kernels}: {reason}"));
            let lines: Vec<_> = lines.chain(self.outdated).collect();
            return Err(error!(
                "the mode is `require`, and the default config would run\n  {}\n\
                 help: where there is a device, run `cargo tuner retune` and `cargo tuner export`, and commit tuned/",
                lines.join("\n  ")
            ));
        }
        for sentence in &self.outdated {
            cargo::warn(&format!(
                "{sentence}. Run `cargo tuner export` once it is tuned"
            ));
        }
        for (kernels, reason) in
            fallbacks.filter(|(_, why)| mode != Mode::Off && *why != NEVER_IN_A_BUILD)
        {
            cargo::warn(&format!("using the default config for {kernels}: {reason}"));
        }
        Ok(())
    }
}

/// Whether `device` can run `winner` at the shape that it was tuned for.
fn runs_on(plan: &Plan, winner: &KnownWinner, device: &Device) -> bool {
    let resources = winner.verdict.winner.built.by_step();
    winner.device_match(plan, device).is_some()
        && (plan.at(device, &winner.shape)).is_valid(&winner.config, resources)
}

/// Whether each listed shape has one of `winners`; or one device's rule serves all of the ranges.
fn serve_all(plan: &Plan, winners: &[&KnownWinner]) -> bool {
    if plan.space.ranges.is_some() {
        let mut by_device = winners.chunk_by(|a, b| a.device() == b.device());
        return by_device.any(|own| serve_ranges(plan, own));
    }
    let won: HashSet<_> = winners.iter().map(|it| &it.shape).collect();
    plan.space.shapes.iter().all(|shape| won.contains(shape))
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
        // A rule's config is the winner at many shapes, and gets one warning.
        let mut warned = HashSet::new();
        for winner in winners.iter().filter(|it| it.device().sm != device.sm) {
            let instance = plan.at(&device, &winner.shape);
            if winner.device_match(plan, &device).is_some()
                && instance.allows(&winner.config)
                && let Err(failure) =
                    instance.launch(&winner.config, winner.verdict.winner.built.by_step())
                && (winner.rule.is_none() || warned.insert((winner.device(), &winner.config)))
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
        if resolved.compiler.is_ok() {
            continue;
        }
        for shape in &plan.space.shapes {
            let instance = plan.at(&device, shape);
            let default = instance.default_config()?;
            let unit = instance.unit(&default)?;
            let programs = artifacts.programs.iter();
            let mut images = programs.filter(|p| p.unit == unit).flat_map(|p| &p.images);
            let image = images.find(|image| image.target() == target);
            let resources = image.map_or(&[][..], |image| image.binary.built.by_step());
            if let Err(failure) = instance.launch(&default, resources) {
                let detail = format!("on {target}: {}", failure.detail);
                return Err(instance.default_fails(&Failure { detail, ..failure }));
            }
        }
    }
    Ok(())
}

//! Where a program will fall short of running its winners, and what the build says about that.

use std::collections::BTreeMap;

use tuner_runtime::__private::assembly::{Assembly, Winner};
use tuner_runtime::__private::backend::Site;
use tuner_runtime::__private::fault::Fault;
use tuner_runtime::__private::plan::Shape;
use tuner_runtime::__private::trial::{Failure, Outcome};
use tuner_runtime::__private::workshop::Survey;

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
        survey: &Survey,
        assembly: &Assembly,
        knowledge: &Knowledge,
        obstacle: Option<String>,
    ) -> Option<String> {
        self.outdated.extend(knowledge.outdated());
        let plan = &*survey.plan;
        let here = survey.card.as_ref().ok().map(|card| &card.device);
        let serves = |winner: &Winner, shape: &Shape| {
            winner.shape == *shape
                && here.is_none_or(|here| {
                    *here == winner.device || plan.borrow && here.runs_code_for(&winner.device)
                })
        };
        let covers = |wanted: &dyn Fn(&Winner) -> bool| {
            let winners = || assembly.winners.iter().filter(|winner| wanted(winner));
            let mut shapes = plan.shapes.iter();
            shapes.all(|shape| winners().any(|winner| serves(winner, shape)))
        };
        let reason = if !covers(&|_| true) {
            match plan.kind.backend().runs_programs() {
                true => NEVER_IN_A_BUILD.into(),
                false => obstacle.unwrap_or("no winner may run here".into()),
            }
        } else if let Err(advice) = &survey.pick
            && !covers(&|winner| winner.image.is_some())
        {
            let lack = format!("its winners came with no binaries, and {advice}");
            if assembly.embed_source && plan.kind.backend().compiles_at_load() {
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
pub fn check_limits(survey: &Survey, assembly: &Assembly, site: &Site) -> Result<(), Fault> {
    let plan = &*survey.plan;
    let backend = plan.kind.backend();
    for (device, target) in backend.requested_targets(plan, site) {
        let device = plan.in_some_group(device);
        for winner in &assembly.winners {
            let setting = plan.at(&device, &winner.shape);
            let is_candidate = plan.borrow
                && device.runs_code_for(&winner.device)
                && device.sm != winner.device.sm
                && setting.allows(&winner.config);
            if let Some(image) = winner.image.filter(|_| is_candidate)
                && let Ok(dims) = setting.dims(&winner.config)
                && let resources = &assembly.programs[winner.program].images[image].resources
                && let Some(excess) = backend.excess(&device, resources, &dims)
            {
                cargo::warn(&format!(
                    "the winner of `{}` on {}{} cannot be launched on {target}, where the default will run: {excess}. Tune on such a device too",
                    plan.id(),
                    winner.device.name,
                    setting.context(&winner.config)
                ));
            }
        }
        // With a compiler, the default was compiled and checked for each target.
        for shape in plan.shapes.iter().filter(|_| survey.pick.is_err()) {
            let setting = plan.at(&device, shape);
            let default = setting.default_config()?;
            let unit = setting.unit(&default)?;
            let programs = assembly.programs.iter();
            let mut images = programs.filter(|p| p.unit == unit).flat_map(|p| &p.images);
            let image = images.find(|image| image.target == target);
            let resources = image.map(|image| image.resources).unwrap_or_default();
            if let Some(excess) = backend.excess(&device, &resources, &setting.dims(&default)?) {
                let failure = Failure::new(Outcome::OverLimit, format!("on {target}: {excess}"));
                return Err(Fault::default_fails(setting, &failure));
            }
        }
    }
    Ok(())
}

//! Gathers the binaries that a program embeds: the winners', and the default's for every target.

use std::collections::{BTreeSet, HashMap};

use tuner_core::device::Device;
use tuner_core::expr::Op;
use tuner_core::plan::{Config, Instance, Plan, Unit};
use tuner_core::trial::{Binary, BinaryInfo, Failure};

use super::{Engine, ResolvedPlan};
use crate::artifacts::{Artifacts, DeviceRule, Image, Program, Provenance, Winner};
use crate::backends;
use crate::compile::Source;
use crate::error::{Error, Result};
use crate::observer::Event;
use crate::winners::{KnownWinner, bounds};

/// The most binaries that a default with expressions gets, besides those of the listed shapes.
const MAX_DEFAULTS: usize = 64;

/// Binaries from outside the cache, for a build that has no compiler.
pub trait BinarySource {
    /// The binary with this digest.
    fn binary(&self, digest: &str) -> Option<std::sync::Arc<[u8]>>;

    /// The binaries of one of the default's units.
    fn defaults(&self, unit: &Unit) -> Vec<Binary>;
}

impl Engine {
    /// All that a program embeds for one kernel.
    pub fn collect_artifacts(
        &self,
        resolved: &ResolvedPlan,
        winners: &[KnownWinner],
        carried: Option<&dyn BinarySource>,
    ) -> Result<Artifacts> {
        let plan = &*resolved.plan;
        let backend = backends::of(plan.kind());
        let winners: Vec<_> = winners
            .iter()
            .filter(|found| backend.can_embed(found.device(), self.site()))
            .collect();
        let mut artifacts = Artifacts::default();
        if let Some(kernel) = plan.as_kernel() {
            let can_compile_later = resolved.source().is_none_or(|it| it.toolchain.at_run_time);
            artifacts.embed_source = kernel.code.embed_source.unwrap_or(can_compile_later);
            let backend = backends::for_kernel(plan);
            let devices: BTreeSet<_> = winners.iter().map(|found| found.device()).collect();
            let target = |device: &Device| (device.clone(), backend.target(plan, device));
            let mut targets: BTreeSet<_> = devices.into_iter().map(target).collect();
            targets.extend(backend.requested_targets(plan, self.site()));
            self.add_defaults(&mut artifacts, resolved, &targets, carried)?;
        }
        let mut binaries = HashMap::new();
        for (bounds, found) in bounds(plan, winners.iter().copied())
            .into_iter()
            .zip(winners)
        {
            if let Some(known) = &found.rule
                && artifacts.rule(found.device()).is_none()
            {
                artifacts.rules.push(DeviceRule {
                    device: found.device().clone(),
                    rule: known.rule.clone(),
                    stored: known.record.rule.clone(),
                    provenance: found.study.provenance.clone(),
                });
            }
            let record = &found.verdict.winner;
            let trials = found.known.trials().iter();
            let rivals = trials.filter_map(|it| plan.config_from(&it.config).zip(it.result.value));
            let mut winner = Winner {
                device: found.device().clone(),
                shape: found.shape.clone(),
                config: found.config.clone(),
                score: record.score.score(),
                default_score: record.default_score.score(),
                rivals: rivals.collect(),
                reusable: found.is_reusable(),
                bounds,
                provenance: found.study.provenance.clone(),
                program: None,
                image: None,
            };
            if plan.as_kernel().is_some() {
                let unit = plan.at(found.device(), &found.shape).unit(&found.config)?;
                let find = || self.find_image(resolved, &record.built, &unit, carried);
                let known = binaries.entry(record.built.function());
                let image = known.or_insert_with(find).clone();
                let differs = image
                    .as_ref()
                    .is_some_and(|it| !it.binary.built.has_code_of(&record.built));
                if differs && !matches!(winner.provenance, Provenance::Stale(_)) {
                    let why = "the binary that was measured is lost, and this one differs";
                    winner.provenance = Provenance::Stale(why.into());
                }
                let program = artifacts.program(plan, &found.config, unit);
                winner.program = Some(program);
                winner.image = image.map(|image| artifacts.programs[program].add(image));
            }
            artifacts.winners.push(winner);
        }
        artifacts.outside_headers = resolved.outside_headers();
        Ok(artifacts)
    }

    /// `binary`, if the program that is being built can embed it.
    fn image(&self, plan: &Plan, binary: Binary) -> Option<Image> {
        let mut image = Image::new(plan, binary, &backends::host::target::family(self.site()))?;
        for part in &mut image.parts {
            part.libraries = backends::for_kernel(plan).libraries(plan, part, self.site());
        }
        Some(image)
    }

    /// The binary that was `measured`, or else a new compile of its `unit`.
    fn find_image(
        &self,
        resolved: &ResolvedPlan,
        measured: &BinaryInfo,
        unit: &Unit,
        carried: Option<&dyn BinarySource>,
    ) -> Option<Image> {
        let stored = self.store.binary(&measured.digest);
        let bytes = stored.or_else(|| carried?.binary(&measured.digest));
        let built = measured.clone();
        let kept = bytes.and_then(|bytes| self.image(&resolved.plan, Binary { built, bytes }));
        kept.or_else(|| {
            let compiled =
                (self.compiler).compile(resolved.source()?, Some(unit), &measured.target);
            self.image(&resolved.plan, compiled.ok()?.binary)
        })
    }

    fn add_defaults(
        &self,
        artifacts: &mut Artifacts,
        resolved: &ResolvedPlan,
        targets: &BTreeSet<(Device, String)>,
        carried: Option<&dyn BinarySource>,
    ) -> Result<()> {
        let plan = &*resolved.plan;
        let typical = backends::for_kernel(plan).typical_device(plan);
        let devices = || targets.iter().map(|(device, _)| device).chain([&typical]);
        let shapes = || plan.space.shapes.iter();
        let listed = devices()
            .flat_map(|device| shapes().map(move |shape| plan.at(device, shape).default_values()));
        let configs: Vec<Config> = listed.flatten().chain(possible_defaults(plan)).collect();
        for config in configs {
            if let Ok(unit) = plan.at(&typical, &plan.space.shapes[0]).unit(&config) {
                artifacts.program(plan, &config, unit);
            }
        }
        let Ok(Some(chosen)) = &resolved.compiler else {
            for program in &mut artifacts.programs {
                let binaries = carried.map(|carried| carried.defaults(&program.unit));
                let binaries = binaries.into_iter().flatten();
                for image in binaries.filter_map(|binary| self.image(plan, binary)) {
                    program.add(image);
                }
            }
            return self.compile_missing_defaults(artifacts, resolved, &typical);
        };
        let names: BTreeSet<&String> = targets
            .iter()
            .map(|(_, target)| target)
            .chain([&chosen.portable_target])
            .collect();
        for program in &artifacts.programs {
            names.iter().for_each(|target| {
                self.compiler
                    .prefetch(&chosen.source, Some(&program.unit), target)
            });
        }
        for program in &mut artifacts.programs {
            for target in &names {
                // One that fails matters only if a listed shape needs it, which is checked below.
                if let Ok(compiled) =
                    self.compiler
                        .compile(&chosen.source, Some(&program.unit), target)
                    && let Some(image) = self.image(plan, compiled.binary)
                {
                    program.add(image);
                }
            }
        }
        for (device, target) in backends::for_kernel(plan).requested_targets(plan, &self.site) {
            let device = plan.in_some_group(device);
            for shape in &plan.space.shapes {
                let instance = plan.at(&device, shape);
                let config = instance.default_config()?;
                let checked = self.compile_and_check(&chosen.source, instance, &config, &target);
                if let Err(Error::Candidate(failure)) = checked {
                    let detail = format!("on {target}: {}", failure.detail);
                    return Err(instance
                        .default_fails(&Failure { detail, ..failure })
                        .into());
                }
            }
        }
        Ok(())
    }

    /// Gives the default its binaries with no worker, where the backend can.
    fn compile_missing_defaults(
        &self,
        artifacts: &mut Artifacts,
        resolved: &ResolvedPlan,
        typical: &Device,
    ) -> Result<()> {
        let (plan, site) = (&*resolved.plan, self.site());
        let device = plan.in_some_group(typical.clone());
        let instance = plan.at(&device, &plan.space.shapes[0]);
        let first = instance.default_values().and_then(|it| instance.unit(&it));
        for program in (artifacts.programs.iter_mut()).filter(|it| it.images.is_empty()) {
            match backends::for_kernel(plan).compile_default(plan, &program.unit, site) {
                Some(Ok(binary)) => program.images.extend(self.image(plan, binary)),
                Some(Err(Error::Candidate(failure))) => {
                    if first.as_ref().is_ok_and(|unit| *unit == program.unit) {
                        return Err(instance.default_fails(&failure).into());
                    }
                }
                Some(Err(why)) => {
                    let known = resolved.compiler.as_ref().err().map(Error::to_string);
                    if known != Some(why.to_string()) {
                        let text = format!("`{}` cannot be launched: {why}", plan.id());
                        (self.observer)(Event::Warning(&text));
                    }
                    break;
                }
                None => break,
            }
        }
        Ok(())
    }

    /// Compiles `config` for `target`, and checks its launch against the limits of the instance's
    /// device, which need not be at hand.
    pub fn compile_and_check(
        &self,
        source: &Source,
        instance: Instance,
        config: &[i64],
        target: &str,
    ) -> Result<BinaryInfo> {
        let compiled = self
            .compiler
            .compile(source, Some(&instance.unit(config)?), target);
        let built = compiled
            .map_err(|error| Error::compile(error.to_string()))?
            .binary
            .built;
        instance
            .launch(config, built.by_step())
            .map_err(Error::Candidate)?;
        Ok(built)
    }
}

impl Artifacts {
    /// The index of the program for `config`, which is added if it is new. A launcher finds the
    /// default's by the compiled parameters, so equal units alone do not share one.
    fn program(&mut self, plan: &Plan, config: &Config, unit: Unit) -> usize {
        let is_same = |other: &Config| {
            let mut values = plan.compiled_params().into_iter().zip(config).zip(other);
            values.all(|((is_compiled, own), other)| !is_compiled || own == other)
        };
        self.programs
            .iter()
            .position(|program| program.unit == unit && is_same(&program.config))
            .unwrap_or_else(|| {
                self.programs.push(Program {
                    config: config.clone(),
                    unit,
                    images: Vec::new(),
                });
                self.programs.len() - 1
            })
    }
}

impl Program {
    /// The index of `image` among the images, to which it is added if it is new.
    fn add(&mut self, image: Image) -> usize {
        let digest = &image.binary.built.digest;
        let known = (self.images.iter()).position(|it| it.binary.built.digest == *digest);
        known.unwrap_or_else(|| {
            self.images.push(image);
            self.images.len() - 1
        })
    }
}

/// A config for each binary that the default may need, at any shape and on any device.
fn possible_defaults(plan: &Plan) -> Vec<Config> {
    let mut configs = vec![Config::new()];
    for (param, is_compiled) in plan.space.params.iter().zip(plan.compiled_params()) {
        let results =
            param
                .default
                .fold(|op, operands: &[Option<Vec<i64>>]| match (op, operands) {
                    (Op::Const(value), _) => Some(vec![value]),
                    (Op::Select, [_, Some(then), Some(otherwise)]) => {
                        Some([then.as_slice(), otherwise].concat())
                    }
                    _ => None,
                });
        let mut values = param.codes();
        match results {
            _ if !is_compiled => values.truncate(1),
            Some(results) => values.retain(|value| results.contains(value)),
            None => {}
        }
        let extended = configs.iter().flat_map(|config| {
            values
                .iter()
                .map(move |&value| [config.as_slice(), &[value]].concat())
        });
        configs = extended.take(MAX_DEFAULTS).collect();
    }
    configs
}

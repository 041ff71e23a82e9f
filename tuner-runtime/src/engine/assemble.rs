//! Gathers the binaries that a program embeds: the winners', and the default's for every target.

use std::collections::BTreeSet;

use super::assembly::{Assembly, Image, Program, Provenance, Winner};
use super::compiler::{Refusal, Source};
use super::expr::Op;
use super::fault::Fault;
use super::findings::Finding;
use super::plan::{Config, Plan, Setting, Unit};
use super::trial::{Binary, Built, Failure, Outcome};
use super::workshop::{Survey, Workshop};
use crate::device::Device;

/// The most binaries that a default with expressions gets, besides those of the listed shapes.
const MAX_DEFAULTS: usize = 64;

/// Binaries from outside the cache, for a build that has no compiler.
pub trait Shelf {
    /// The binary with this digest.
    fn binary(&self, digest: &str) -> Option<std::sync::Arc<[u8]>>;

    /// The binaries of one of the default's units.
    fn defaults(&self, unit: &Unit) -> Vec<Binary>;
}

impl Workshop {
    /// All that a program embeds for one kernel.
    pub fn assemble(
        &self,
        survey: &Survey,
        findings: &[Finding],
        shelf: Option<&dyn Shelf>,
    ) -> Result<Assembly, Fault> {
        let plan = &*survey.plan;
        let backend = plan.kind.backend();
        let source = survey.pick.as_ref().ok().map(|pick| &pick.source);
        let can_compile_later = source.is_none_or(|source| source.toolchain.at_run_time);
        let mut assembly = Assembly {
            embed_source: plan.code.embed_source.unwrap_or(can_compile_later),
            ..Assembly::default()
        };
        let findings: Vec<_> = findings
            .iter()
            .filter(|found| backend.can_embed(&found.study.header.environment.device, &self.site))
            .collect();

        let tuned_for = findings
            .iter()
            .map(|found| &found.study.header.environment.device);
        let mut targets: BTreeSet<_> = tuned_for
            .map(|device| (device.clone(), backend.target(plan, device)))
            .collect();
        targets.extend(backend.requested_targets(plan, &self.site));
        self.add_defaults(&mut assembly, survey, &targets, shelf)?;

        for found in findings {
            let (device, winner) = (
                &found.study.header.environment.device,
                &found.verdict.winner,
            );
            let unit = plan.at(device, found.shape).unit(&found.config)?;
            let stored = self
                .store
                .binary(&winner.built.digest)
                .or_else(|| shelf?.binary(&winner.built.digest));
            let compiled = || {
                Some(
                    self.compiler
                        .compile(source?, Some(&unit), &winner.built.target)
                        .ok()?
                        .binary,
                )
            };
            let binary = stored
                .map(|bytes| Binary {
                    built: winner.built.clone(),
                    bytes,
                })
                .or_else(compiled);
            let provenance = match (&binary, &found.study.provenance) {
                (Some(binary), Provenance::Tuned | Provenance::Shipped)
                    if binary.built.digest != winner.built.digest =>
                {
                    Provenance::Stale(
                        "the binary that was measured is lost, and this one differs".into(),
                    )
                }
                (_, provenance) => provenance.clone(),
            };
            let program = assembly.program(&found.config, unit);
            let image = binary.map(|binary| assembly.programs[program].add(binary));
            assembly.winners.push(Winner {
                device: device.clone(),
                shape: found.shape.clone(),
                config: found.config.clone(),
                time_us: winner.time.us,
                default_time_us: winner.default_time.us,
                rivals: (found.known.trials().iter())
                    .filter_map(|trial| plan.config_from(&trial.config).zip(trial.result.time_us))
                    .collect(),
                lendable: found.is_lendable(),
                provenance,
                program,
                image,
            });
        }
        Ok(assembly)
    }

    fn add_defaults(
        &self,
        assembly: &mut Assembly,
        survey: &Survey,
        targets: &BTreeSet<(Device, String)>,
        shelf: Option<&dyn Shelf>,
    ) -> Result<(), Fault> {
        let plan = &*survey.plan;
        let typical = plan.kind.backend().typical_device(plan);
        let devices = || targets.iter().map(|(device, _)| device).chain([&typical]);
        let listed = devices().flat_map(|device| {
            plan.shapes
                .iter()
                .map(move |shape| plan.at(device, shape).default_values())
        });
        let configs: Vec<Config> = listed.flatten().chain(possible_defaults(plan)).collect();
        for config in configs {
            if let Ok(unit) = plan.at(&typical, &plan.shapes[0]).unit(&config) {
                assembly.program(&config, unit);
            }
        }
        let Ok(pick) = &survey.pick else {
            for program in &mut assembly.programs {
                shelf
                    .iter()
                    .flat_map(|shelf| shelf.defaults(&program.unit))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|binary| _ = program.add(binary));
            }
            return Ok(());
        };
        let names: BTreeSet<&String> = targets
            .iter()
            .map(|(_, target)| target)
            .chain([&pick.portable_target])
            .collect();
        for program in &assembly.programs {
            names.iter().for_each(|target| {
                self.compiler
                    .prefetch(&pick.source, Some(&program.unit), target)
            });
        }
        for program in &mut assembly.programs {
            for target in &names {
                // One that fails matters only if a listed shape needs it, which is checked below.
                if let Ok(compiled) =
                    self.compiler
                        .compile(&pick.source, Some(&program.unit), target)
                {
                    program.add(compiled.binary);
                }
            }
        }
        for (device, target) in plan.kind.backend().requested_targets(plan, &self.site) {
            let device = plan.in_some_group(device);
            for shape in &plan.shapes {
                let setting = plan.at(&device, shape);
                if let Err(failure) =
                    self.vet(&pick.source, setting, &setting.default_config()?, &target)?
                {
                    let detail = format!("on {target}: {}", failure.detail);
                    return Err(Fault::default_fails(
                        setting,
                        &Failure { detail, ..failure },
                    ));
                }
            }
        }
        Ok(())
    }

    /// Compiles `config` for `target`, and checks its launch against the limits of the setting's
    /// device, which need not be at hand.
    pub fn vet(
        &self,
        source: &Source,
        setting: Setting,
        config: &[i64],
        target: &str,
    ) -> Result<Result<Built, Failure>, Fault> {
        let built = match self
            .compiler
            .compile(source, Some(&setting.unit(config)?), target)
        {
            Ok(compiled) => compiled.binary.built,
            Err(Refusal::Rejected(words) | Refusal::Unavailable(words)) => {
                return Ok(Err(Failure::new(Outcome::CompileError, words)));
            }
        };
        let excess = setting.plan.kind.backend().excess(
            setting.device,
            &built.resources,
            &setting.dims(config)?,
        );
        Ok(excess.map_or(Ok(built), |excess| {
            Err(Failure::new(Outcome::OverLimit, excess))
        }))
    }
}

impl Assembly {
    /// The index of the program for `unit`, which is added if it is new.
    fn program(&mut self, config: &Config, unit: Unit) -> usize {
        self.programs
            .iter()
            .position(|program| program.unit == unit)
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
    /// The index of `binary` among the images, to which it is added if it is new.
    fn add(&mut self, Binary { built, bytes }: Binary) -> usize {
        let Built {
            digest,
            target,
            symbol,
            resources,
        } = built;
        self.images
            .iter()
            .position(|image| image.digest == digest)
            .unwrap_or_else(|| {
                self.images.push(Image {
                    target,
                    symbol,
                    digest,
                    bytes,
                    resources,
                });
                self.images.len() - 1
            })
    }
}

/// A config for each binary that the default may need, at any shape and on any device.
fn possible_defaults(plan: &Plan) -> Vec<Config> {
    let mut configs = vec![Config::new()];
    for (param, is_compiled) in plan.params.iter().zip(plan.compiled_params()) {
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
        values.retain(|value| {
            !is_compiled
                || results
                    .as_ref()
                    .is_none_or(|results| results.contains(value))
        });
        values.truncate(if is_compiled { usize::MAX } else { 1 });
        let extended = configs.iter().flat_map(|config| {
            values
                .iter()
                .map(move |&value| [config.as_slice(), &[value]].concat())
        });
        configs = extended.take(MAX_DEFAULTS).collect();
    }
    configs
}

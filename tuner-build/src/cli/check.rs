//! `check`

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;
use tuner_core::device::Device;
use tuner_core::plan::{Config, Instance, Param, Plan, Shape};
use tuner_core::record::{NamedConfig, NamedShape};
use tuner_core::trial::{Binary, BinaryInfo, Failure, Outcome};
use tuner_engine::backends;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::split_failure;
use tuner_engine::winners::{KnownWinner, select};

use super::output::{self, assignments};
use super::scope::{self, Scope};
use crate::error::Error;
use crate::package::parse_archs;

/// The most combinations that are counted one by one.
const MAX_COUNTED: f64 = 1e6;

/// Check the spec, and that the default and the winners can launch on each architecture
///
/// It needs no GPU, and runs no kernel. It fails if one of them does not compile or is past a limit.
#[derive(clap::Args)]
pub struct Check {
    /// Architectures such as 80,90a [default: TUNER_ARCHS, else those of the winners, else 90]
    #[arg(long, value_name = "LIST", value_parser = parse_archs)]
    arch: Vec<Vec<String>>,
}

/// One kernel on one architecture, at one shape.
#[derive(Serialize)]
struct Row {
    kernel: String,
    target: String,
    shape: NamedShape,
    combinations: f64,
    /// How many meet the constraints, unless there are too many to count.
    valid: Option<usize>,
    /// Empty if there is no compiler.
    configs: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    /// `default` or `winner`.
    role: &'static str,
    config: NamedConfig,
    outcome: Outcome,
    registers: Option<u32>,
    detail: Option<String>,
    help: Option<String>,
}

impl Check {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let mut rows = Vec::new();
        let mut is_complete = true;
        for package in scope.packages()? {
            package.spec.warnings.iter().for_each(output::warn);
            let mut settings = scope::settings(&package)?;
            if !self.arch.is_empty() {
                settings.archs = self.arch.concat();
            }
            let mut engine = Engine::new(settings).map_err(Error::new)?;
            for resolved in &package.resolve(&mut engine, Some("a check measures nothing"))? {
                let plan = &*resolved.plan;
                let results = package.known_results(&engine, resolved)?;
                results.outdated().iter().for_each(output::warn);
                let winners = results.winners();
                if let Err(advice) = &resolved.compiler {
                    // With `--arch`, it is an error that nothing could be compiled.
                    is_complete &= self.arch.is_empty();
                    let level = if is_complete { "warning" } else { "error" };
                    output::say(format_args!(
                        "{level}: `{}` was not compiled: {advice}",
                        plan.id()
                    ));
                }
                for (device, target) in targets(&engine, resolved, &winners) {
                    let device = plan.in_some_group(device);
                    for shape in shapes(plan, &device, &winners) {
                        let instance = plan.at(&device, shape);
                        let row = check(&engine, resolved, instance, &target, &winners);
                        rows.push(row.map_err(|error| package.explain(plan, error))?);
                    }
                }
            }
        }
        match scope.json {
            true => output::print_json(json!({ "results": rows })),
            false => rows.iter().for_each(Row::print),
        }
        let mut configs = rows.iter().flat_map(|row| &row.configs);
        let all_launch = configs.all(|config| config.outcome == Outcome::Ok);
        Ok(output::exit(all_launch && is_complete))
    }
}

/// What to check for: the architectures that were asked for, else those that were tuned for.
fn targets(
    engine: &Engine,
    resolved: &ResolvedPlan,
    winners: &[KnownWinner],
) -> Vec<(Device, String)> {
    let (plan, site) = (&*resolved.plan, engine.site());
    let backend = backends::of(plan.kind());
    let kernel = plan.as_kernel().map(|_| backends::for_kernel(plan));
    let mut targets = kernel.map_or(Vec::new(), |it| it.requested_targets(plan, site));
    if targets.is_empty() {
        let tuned = winners.iter().map(KnownWinner::device);
        let tuned = tuned.filter(|device| backend.can_embed(device, site));
        let mut devices: BTreeSet<_> = tuned.cloned().collect();
        if devices.is_empty() {
            devices.insert(backend.typical_device(plan));
        }
        let target = |device: Device| {
            let target = kernel.map_or(Binary::NONE.into(), |it| it.target(plan, &device));
            (device, target)
        };
        targets.extend(devices.into_iter().map(target));
        targets.dedup_by(|a, b| a.1 == b.1);
    }
    targets
}

/// Where to check: at the spec's shapes, and where each config of a rule was measured at its smallest
/// and its largest. A rule's shapes at which `device` cannot run the kernel at all are left out.
fn shapes<'a>(plan: &'a Plan, device: &Device, winners: &'a [KnownWinner]) -> Vec<&'a Shape> {
    let mut shapes: Vec<_> = plan.space.shapes.iter().collect();
    if plan.space.ranges.is_some() {
        for own in shapes_of_each_config(winners) {
            for shape in [own[0], own[own.len() - 1]] {
                if !shapes.contains(&shape) && plan.at(device, shape).default_config().is_ok() {
                    shapes.push(shape);
                }
            }
        }
    }
    shapes
}

/// For each config among `winners`, the shapes that it won at, from the smallest up.
pub(super) fn shapes_of_each_config<'a>(winners: &'a [KnownWinner]) -> Vec<Vec<&'a Shape>> {
    let volume = |shape: &Shape| shape.iter().map(|&size| size as f64).product::<f64>();
    let mut rising: Vec<_> = winners.iter().collect();
    rising.sort_by(|a, b| volume(&a.shape).total_cmp(&volume(&b.shape)));
    let mut shapes = BTreeMap::<_, Vec<_>>::new();
    for winner in rising {
        shapes
            .entry(&winner.config)
            .or_default()
            .push(&winner.shape);
    }
    shapes.into_values().collect()
}

fn check(
    engine: &Engine,
    resolved: &ResolvedPlan,
    instance: Instance,
    target: &str,
    winners: &[KnownWinner],
) -> tuner_engine::error::Result<Row> {
    let plan = instance.plan;
    let default = instance.default_config()?;
    // Those tuned at this shape, and the one that would run here if it was tuned at another.
    let own = winners.iter().filter(|found| found.shape == instance.shape);
    let winners = own.chain(select(instance, winners));
    let mut winners: BTreeSet<&Config> = winners.map(|found| &found.config).collect();
    // One that a constraint rules out is never launched there.
    winners.retain(|&config| *config != default && instance.allows(config));
    let winners = winners.into_iter().map(|config| ("winner", config));

    let mut configs = Vec::new();
    if resolved.compiler.is_ok() {
        for (role, config) in std::iter::once(("default", &default)).chain(winners) {
            let result = match resolved.source() {
                Some(source) => {
                    split_failure(engine.compile_and_check(source, instance, config, target))?
                }
                None => Ok(Binary::none().built),
            };
            configs.push(Checked::new(role, instance, config, result));
        }
    }
    let axes: Vec<_> = plan.space.params.iter().map(Param::codes).collect();
    let combinations = axes.iter().map(|axis| axis.len() as f64).product();
    Ok(Row {
        kernel: plan.id(),
        target: target.into(),
        shape: plan.name_shape(instance.shape),
        combinations,
        valid: (combinations <= MAX_COUNTED).then(|| count_valid(instance, &axes, &mut Vec::new())),
        configs,
    })
}

/// How many ways of finishing `config` from `axes` meet the constraints.
fn count_valid(instance: Instance, axes: &[Vec<i64>], config: &mut Config) -> usize {
    let Some(axis) = axes.get(config.len()) else {
        return instance.allows(config).into();
    };
    let mut count = 0;
    for &value in axis {
        config.push(value);
        count += count_valid(instance, axes, config);
        config.pop();
    }
    count
}

impl Checked {
    fn new(
        role: &'static str,
        instance: Instance,
        config: &[i64],
        result: Result<BinaryInfo, Failure>,
    ) -> Self {
        let failure = result.as_ref().err();
        let help = failure.map(|failure| match (failure.outcome, role) {
            (Outcome::CompileError, _) => instance.advice(failure).map_or(
                "guard what this architecture lacks with `__CUDA_ARCH__`, or set `min_sm`".into(),
                |(_, help)| help,
            ),
            (_, "default") => instance.default_fails(failure).help,
            _ => "rule it out there with a constraint on `sm` or `max_shared`, and tune on such a device".into(),
        });
        Self {
            role,
            config: instance.plan.name_config(config),
            outcome: failure.map_or(Outcome::Ok, |failure| failure.outcome),
            registers: result.as_ref().ok().map(|built| built.resources.registers),
            detail: failure.map(|failure| failure.detail.clone()),
            help,
        }
    }
}

impl Row {
    fn print(&self) {
        let (kernel, target, all) = (&self.kernel, &self.target, self.combinations);
        let subject = format!("{kernel} on {target} {}", assignments(&self.shape));
        output::line(match self.valid {
            Some(valid) => format!("{}: {valid} of {all} configs are valid", subject.trim_end()),
            None => format!("{}: {all} configs before constraints", subject.trim_end()),
        });
        for checked in &self.configs {
            let (role, config) = (checked.role, assignments(&checked.config));
            output::line(format_args!("  {role} {config}: {}", checked.outcome));
            for line in checked.detail.iter().flat_map(|detail| detail.lines()) {
                output::line(format_args!("    {line}"));
            }
            if let Some(help) = &checked.help {
                output::line(format_args!("    help: {help}"));
            }
        }
    }
}

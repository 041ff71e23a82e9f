//! `check`

use std::collections::BTreeSet;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;
use tuner_runtime::__private::Device;
use tuner_runtime::__private::fault::Fault;
use tuner_runtime::__private::findings::Finding;
use tuner_runtime::__private::plan::{Config, Param, Setting};
use tuner_runtime::__private::store::record::{NamedConfig, NamedShape};
use tuner_runtime::__private::trial::{Built, Failure, Outcome};
use tuner_runtime::__private::workshop::{Survey, Workshop};

use super::output;
use super::results::assignments;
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
    help: Option<&'static str>,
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
            let mut workshop = Workshop::new(settings).map_err(Error::new)?;
            for survey in &package.survey(&mut workshop, Some("a check measures nothing"))? {
                let plan = &*survey.plan;
                let knowledge = package.knowledge(&workshop, survey)?;
                knowledge.outdated().iter().for_each(output::warn);
                let findings = knowledge.findings();
                if let Err(advice) = &survey.pick {
                    // Whoever names architectures counts on their being checked.
                    is_complete &= self.arch.is_empty();
                    let level = if is_complete { "warning" } else { "error" };
                    eprintln!("{level}: `{}` was not compiled: {advice}", plan.id());
                }
                for (device, target) in targets(&workshop, survey, &findings) {
                    let device = plan.in_some_group(device);
                    for shape in &plan.shapes {
                        let row = check(
                            &workshop,
                            survey,
                            plan.at(&device, shape),
                            &target,
                            &findings,
                        );
                        rows.push(row.map_err(|fault| package.blame(plan, &fault))?);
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
fn targets(workshop: &Workshop, survey: &Survey, findings: &[Finding]) -> Vec<(Device, String)> {
    let (plan, site) = (&*survey.plan, workshop.site());
    let backend = plan.kind.backend();
    let mut targets = backend.requested_targets(plan, site);
    if targets.is_empty() {
        let tuned = findings.iter().map(|f| &f.study.header.environment.device);
        let tuned = tuned.filter(|device| backend.can_embed(device, site));
        let mut devices: BTreeSet<_> = tuned.cloned().collect();
        if devices.is_empty() {
            devices.insert(backend.typical_device(plan));
        }
        let target = |device: Device| (device.clone(), backend.target(plan, &device));
        targets.extend(devices.into_iter().map(target));
        targets.dedup_by(|a, b| a.1 == b.1);
    }
    targets
}

fn check(
    workshop: &Workshop,
    survey: &Survey,
    setting: Setting,
    target: &str,
    findings: &[Finding],
) -> Result<Row, Fault> {
    let plan = setting.plan;
    let default = setting.default_config()?;
    let winners = findings.iter().filter(|found| found.shape == setting.shape);
    let mut winners: BTreeSet<&Config> = winners.map(|found| &found.config).collect();
    // One that a constraint rules out is never launched there.
    winners.retain(|&config| *config != default && setting.allows(config));
    let winners = winners.into_iter().map(|config| ("winner", config));

    let mut configs = Vec::new();
    if let Ok(pick) = &survey.pick {
        for (role, config) in std::iter::once(("default", &default)).chain(winners) {
            let result = workshop.vet(&pick.source, setting, config, target)?;
            configs.push(Checked::new(role, plan.name_config(config), result));
        }
    }
    let axes: Vec<_> = plan.params.iter().map(Param::codes).collect();
    let combinations = axes.iter().map(|axis| axis.len() as f64).product();
    Ok(Row {
        kernel: plan.id(),
        target: target.into(),
        shape: plan.name_shape(setting.shape),
        combinations,
        valid: (combinations <= MAX_COUNTED).then(|| count_valid(setting, &axes, &mut Vec::new())),
        configs,
    })
}

/// How many ways of finishing `config` from `axes` meet the constraints.
fn count_valid(setting: Setting, axes: &[Vec<i64>], config: &mut Config) -> usize {
    let Some(axis) = axes.get(config.len()) else {
        return setting.allows(config).into();
    };
    let mut count = 0;
    for &value in axis {
        config.push(value);
        count += count_valid(setting, axes, config);
        config.pop();
    }
    count
}

impl Checked {
    fn new(role: &'static str, config: NamedConfig, result: Result<Built, Failure>) -> Self {
        let failure = result.as_ref().err();
        let help = failure.map(|failure| match (failure.outcome, role) {
            (Outcome::CompileError, _) => {
                "guard what this architecture lacks with `__CUDA_ARCH__`, or set `min_sm`"
            }
            (_, "default") => {
                "choose a default with a smaller block or less shared memory (it may depend on `sm` and `max_shared`), or set `min_sm`"
            }
            _ => "rule it out there with a constraint on `sm` or `max_shared`, and tune on such a device",
        });
        Self {
            role,
            config,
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
            if let Some(help) = checked.help {
                output::line(format_args!("    help: {help}"));
            }
        }
    }
}

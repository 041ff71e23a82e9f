//! `env`, and the environment that `exec` starts a program with.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitCode;

use serde_json::{Map, Value, json};
use tuner_core::device::Device;
use tuner_core::plan::{Config, Plan, Shape};
use tuner_engine::engine::ResolvedPlan;
use tuner_engine::winners::KnownWinner;

use super::output;
use super::results::origin;
use super::scope::{self, Scope};
use crate::error::{Error, error};
use crate::package::{self, Package};
use crate::spec::Mode;

/// Print the tuned environment variables of commands
///
/// A variable that is already set keeps its value, with a warning if that differs.
#[derive(clap::Args)]
pub struct Env {
    /// Lines for a shell to `eval`, lines to end a Slurm script's header, or JSON
    #[arg(long, value_enum, default_value_t = Format::Sh)]
    format: Format,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Sh,
    Sbatch,
    Json,
}

/// Which winner of each command is meant.
#[derive(clap::Args)]
pub struct Job {
    /// The command's shape, as in tp=2,cp=1 [default: the first in tuner.toml]
    #[arg(long, value_name = "FIELD=N", value_delimiter = ',', value_parser = scope::parse_size)]
    shape: Vec<(String, i64)>,
    /// Part of the name of the tuned device that the job runs on [default: this machine's]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
}

/// The environment of a job.
#[derive(Default)]
pub struct Environment {
    /// The variables, with the user's own values where there are any.
    pub variables: Vec<(String, OsString)>,
    /// Each command's choice, for JSON.
    choices: Vec<Value>,
}

impl Env {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let Environment { variables, choices } = self.job.environment(scope.packages()?)?;
        if choices.is_empty() {
            return Err(Error::new(
                "no command is chosen\nhelp: variables are tuned in a `[command.NAME]` table",
            ));
        }
        // A value that is not text is the user's own, and so is set already.
        let variables = variables.iter();
        let variables = variables.filter_map(|(name, value)| Some((&**name, value.to_str()?)));
        let json = scope.json.then_some(Format::Json);
        match json.unwrap_or(self.format) {
            Format::Sh => output::print(&variables.map(export).collect::<String>()),
            Format::Sbatch => {
                // A directive has no quoting for commas, so such values are left to the shell.
                let (plain, rest): (Vec<_>, Vec<_>) = variables.partition(|it| is_plain(it.1));
                let listed = plain.iter().map(|(name, value)| format!(",{name}={value}"));
                let listed: String = listed.collect();
                let rest: String = rest.into_iter().map(export).collect();
                output::print(&format!("#SBATCH --export=ALL{listed}\n{rest}"));
            }
            Format::Json => {
                let env: Map<_, _> = variables.map(|(k, v)| (k.into(), v.into())).collect();
                output::print_json(json!({ "env": env, "results": choices }));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn is_plain(value: &str) -> bool {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-+./:".contains(c);
    !value.is_empty() && value.chars().all(is_safe)
}

fn export((name, value): (&str, &str)) -> String {
    match is_plain(value) {
        true => format!("export {name}={value}\n"),
        false => format!("export {name}='{}'\n", value.replace('\'', r"'\''")),
    }
}

impl Job {
    /// The variables of all commands in `packages`.
    pub fn environment(&self, packages: Vec<Package>) -> Result<Environment, Error> {
        let mut environment = Environment::default();
        let mut tuned: Vec<(String, String, String)> = Vec::new();
        for mut package in packages {
            let plans = &mut package.spec.plans;
            plans.retain(|plan| plan.as_command().is_some());
            if plans.is_empty() {
                continue;
            }
            let mut engine = scope::engine(&package)?;
            let mode = package::requested_mode()?.or(package.spec.mode);
            for resolved in package.resolve(&mut engine, None)? {
                let plan = &*resolved.plan;
                let results = package.known_results(&engine, &resolved)?;
                let winners = (mode != Some(Mode::Off)).then(|| results.winners());
                let (config, choice) = self.choose(&package, &resolved, winners.as_deref())?;
                environment.choices.push(choice);
                let invocation = plan.as_command().into_iter();
                for (name, value) in invocation.flat_map(|it| it.environment(plan, &config)) {
                    match tuned.iter().find(|(known, ..)| *known == name) {
                        None => tuned.push((name, value, plan.id())),
                        Some((_, same, _)) if *same == value => {}
                        Some((_, _, other)) => {
                            return Err(error!(
                                "the commands `{other}` and `{}` differ on {name}\n\
                                 help: choose one with `--kernel`",
                                plan.id()
                            ));
                        }
                    }
                }
            }
        }
        for (name, value, command) in tuned {
            let own = std::env::var_os(&name);
            if let Some(own) = own.as_ref().filter(|own| **own != *value) {
                output::warn(format_args!(
                    "keeping {name}={own:?}, which is already set, though `{command}` has {value:?}"
                ));
            }
            let value = own.unwrap_or(value.into());
            environment.variables.push((name, value));
        }
        Ok(environment)
    }

    /// One command's config, and its description. `winners` is `None` if the mode is `off`.
    fn choose(
        &self,
        package: &Package,
        resolved: &ResolvedPlan,
        winners: Option<&[KnownWinner]>,
    ) -> Result<(Config, Value), Error> {
        let (plan, known) = (&*resolved.plan, winners.unwrap_or_default());
        let shape = self.shape(plan)?;
        let device = self.device(resolved, known)?;
        let found = known
            .iter()
            .find(|it| it.device() == device && it.shape == shape);
        let (config, origin) = match found {
            Some(found) => (found.config.clone(), origin(found)),
            None => {
                let instance = plan.at(device, &shape);
                if winners.is_some() {
                    output::warn(format_args!(
                        "`{}` is not tuned on {}{}, so it gets its defaults",
                        plan.id(),
                        device.name,
                        instance.context(&[])
                    ));
                }
                let explain = |mistake| package.spec.diagnostic(plan, &mistake);
                (instance.default_config().map_err(explain)?, "default")
            }
        };
        let choice = json!({
            "kernel": plan.id(), "device": device.name, "shape": plan.name_shape(&shape),
            "origin": origin, "config": plan.name_config(&config),
        });
        Ok((config, choice))
    }

    fn shape(&self, plan: &Plan) -> Result<Shape, Error> {
        if self.shape.is_empty() {
            return Ok(plan.space.shapes[0].clone());
        }
        let shape = plan.shape_from(&self.shape.iter().cloned().collect());
        shape.ok_or_else(|| {
            let (name, fields) = (plan.id(), plan.space.shape_fields.join(", "));
            error!("`--shape` must give the fields of `{name}`: [{fields}]")
        })
    }

    fn device<'a>(
        &self,
        resolved: &'a ResolvedPlan,
        known: &[KnownWinner<'a>],
    ) -> Result<&'a Device, Error> {
        let here = &resolved.device.as_ref().map_err(Error::new)?.model;
        let tuned: BTreeSet<_> = known.iter().map(KnownWinner::device).collect();
        let wanted = |device: &&Device| match &self.device {
            Some(part) => device.name.contains(part),
            // A login node has no GPU, but its jobs do.
            None => here.sm == 0 && !tuned.contains(here) && device.sm > 0,
        };
        let mut fitting: Vec<_> = tuned.iter().copied().filter(wanted).collect();
        let is_exact = |it: &&Device| self.device.as_deref() == Some(&it.name);
        if let Some(exact) = fitting.iter().copied().find(is_exact) {
            fitting = vec![exact];
        }
        match (&fitting[..], &self.device) {
            ([device], _) => Ok(device),
            ([], None) => Ok(here),
            _ => {
                let names: Vec<_> = tuned.iter().map(|device| &*device.name).collect();
                Err(error!(
                    "`--device` must name one of the devices that `{}` is tuned on: [{}]",
                    resolved.plan.id(),
                    output::plain(names.join(", "))
                ))
            }
        }
    }
}

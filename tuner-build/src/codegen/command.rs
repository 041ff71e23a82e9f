//! A command's module: its winners, and the checks of the environment.

use tuner_core::plan::Values;

use super::layout::{Code, Writer};
use super::shared::Shared;
use super::text::string;
use super::{Kernel, spec, types};

const FUNCTIONS: &str = "\
/// The config for this machine's device at the first shape in tuner.toml.
///
/// # Errors
/// If a default's expression has no value there.
pub fn choice() -> rt::Result<rt::Choice<Config>> {
    choice_at(FIRST_SHAPE)
}

/// As [`choice`], at `shape`.
pub fn choice_at(shape: Shape) -> rt::Result<rt::Choice<Config>> {
    rt::command_choice::<Spec>(shape)
}

/// Checks that the process started with the variables of [`choice`]. It does not start CUDA.
///
/// # Errors
/// The variables that are missing, different, or were set after the process started.
pub fn verify_env() -> Result<(), EnvError> {
    verify_env_at(FIRST_SHAPE)
}

/// As [`verify_env`], at `shape`.
pub fn verify_env_at(shape: Shape) -> Result<(), EnvError> {
    rt::verify_env::<Spec>(shape)
}

/// Restarts the process, at most once, to set the variables that it lacks. A variable that is
/// already set keeps its value, with a warning if that differs. Call it early in `main`.
///
/// # Errors
/// If the process cannot be started again, or still lacks a variable then.
pub fn ensure_env() -> Result<(), EnvError> {
    ensure_env_at(FIRST_SHAPE)
}

/// As [`ensure_env`], at `shape`.
pub fn ensure_env_at(shape: Shape) -> Result<(), EnvError> {
    rt::ensure_env::<Spec>(shape)
}";

/// The content of the module, after the imports that it has in common with a kernel's.
pub(super) fn write<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let plan = kernel.plan;

    out.line("use ::tuner_runtime::command::EnvError;");
    types::write(out, kernel, shared);
    out.gap();
    let first = kernel.shape(&plan.space.shapes[0]);
    out.assign("const FIRST_SHAPE: Shape", first);
    out.paragraph(FUNCTIONS);
    out.paragraph("/// What the runtime knows of tuner.toml and of the build.\nstruct Spec;");
    out.gap();
    out.block("impl rt::Command for Spec", |out| {
        out.line("type Shape = Shape;\ntype Config = Config;");
        out.gap();
        out.assign("const NAME: &'static str", string(&plan.name));
        out.line("const WINNERS: &'static [rt::Winner<Shape, Config>] = WINNERS;");
        spec::default_config(out, kernel);
        variables(out, kernel);
    });
}

fn variables(out: &mut Writer, kernel: &Kernel) {
    let invocation = kernel.plan.as_command().into_iter();
    let variable = |&index: &usize| {
        let (param, field) = (&kernel.params()[index], &kernel.config_fields[index]);
        let value = match param.values {
            Values::Bools(_) => format!("u8::from(config.{field})"),
            _ => format!("config.{field}"),
        };
        format!("({}, {value}.to_string())", string(&param.name))
    };
    let variables = invocation.flat_map(|it| &it.variables).map(variable);
    let variables: Vec<_> = variables.collect();
    let unused = if variables.is_empty() { "_" } else { "" };
    out.gap();
    out.block(
        format!("fn variables({unused}config: &Config) -> Vec<(&'static str, String)>"),
        |out| out.code(Code::array(variables).between("vec!", "")),
    );
}

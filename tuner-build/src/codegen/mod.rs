//! Writes the Rust that `include_tuned!` includes.

mod command;
mod expression;
mod group;
mod launcher;
mod layout;
mod names;
pub(crate) mod recovery;
mod shared;
mod spec;
#[cfg(test)]
mod tests;
mod text;
mod transfer;
mod types;

use tuner_core::plan::{Kind, Plan};
use tuner_engine::artifacts::Artifacts;

use self::layout::{Code, Writer};
use self::names::Names;
use self::shared::Shared;
use self::text::quoted;

/// The module that holds what kernels share.
const SHARED_MODULE: &str = "__tuned";

/// Lints about what the spec decides: names, sizes, expressions, and which items get used.
const ALLOWED_LINTS: [&str; 16] = [
    "dead_code",
    "nonstandard_style",
    "unreachable_pub",
    "unsafe_code",
    "unused_imports",
    "unused_qualifications",
    "clippy::approx_constant",
    "clippy::disallowed_names",
    "clippy::eq_op",
    "clippy::just_underscores_and_digits",
    "clippy::module_inception",
    "clippy::modulo_one",
    "clippy::nursery",
    "clippy::pedantic",
    "clippy::too_many_arguments",
    "clippy::upper_case_acronyms",
];

/// One kernel or variant, with the Rust names of its fields.
struct Kernel<'a> {
    plan: &'a Plan,
    artifacts: &'a Artifacts,
    shape_fields: Vec<String>,
    config_fields: Vec<String>,
}

/// All of `tuned.rs`. It expects each CUDA image beside it, as `binaries/DIGEST`.
pub(crate) fn generate(kernels: &[(&Plan, &Artifacts)]) -> String {
    let mut out = Writer::default();
    out.line("// Written by tuner-build from tuner.toml. Each build writes it anew.");
    let mut shared = Shared::default();
    let mut modules = Names::besides(&[SHARED_MODULE]);
    for (index, &(plan, artifacts)) in kernels.iter().enumerate() {
        let same_table = |(other, _): &&(&Plan, &Artifacts)| other.name == plan.name;
        if kernels[..index].iter().any(|kernel| same_table(&kernel)) {
            continue;
        }
        out.gap();
        out.line(match plan.kind() {
            Kind::Transfer => "/// Copies between the host and the device.".into(),
            Kind::Command => format!("/// The command {}.", quoted(&plan.name)),
            _ => format!("/// The kernel {}.", quoted(&plan.name)),
        });
        allow_lints(&mut out);
        out.block(format!("pub mod {}", modules.claim(&plan.name)), |out| {
            if plan.kind() == Kind::Transfer {
                return transfer::write(out, plan, artifacts);
            }
            if plan.kind() == Kind::Command {
                return command::write(out, &Kernel::new(plan, artifacts), &mut shared);
            }
            let mut variants = Names::besides(&[]);
            for &(plan, artifacts) in kernels.iter().filter(same_table) {
                let kernel = Kernel::new(plan, artifacts);
                let Some(variant) = &plan.variant else {
                    kernel.write(out, &mut shared, "super");
                    continue;
                };
                out.gap();
                out.line(format!("/// The variant {}.", quoted(variant)));
                out.block(format!("pub mod {}", variants.claim(variant)), |out| {
                    kernel.write(out, &mut shared, "super::super");
                });
            }
        });
    }
    out.gap();
    out.line("/// What the kernels share, so that each thing is embedded once.");
    allow_lints(&mut out);
    out.block(format!("mod {SHARED_MODULE}"), |out| shared.write(out));
    out.finish()
}

fn allow_lints(out: &mut Writer) {
    out.line("#[allow(");
    out.line(format!("    {}", ALLOWED_LINTS.join(",\n    ")));
    out.line(")]");
}

impl<'a> Kernel<'a> {
    fn new(plan: &'a Plan, artifacts: &'a Artifacts) -> Self {
        Self {
            plan,
            artifacts,
            shape_fields: names::fields(&plan.space.shape_fields),
            config_fields: names::fields(plan.space.params.iter().map(|param| &param.name)),
        }
    }

    /// The content of its module, from which `root` leads to the top of the file.
    fn write(&self, out: &mut Writer, shared: &mut Shared<'a>, root: &str) {
        out.line(format!("use {root}::{SHARED_MODULE} as shared;"));
        out.line("use ::tuner_runtime::__private::{self as rt, Int};");
        let structs = types::Structs::export(out, self, shared);
        types::write(out, self, shared);
        launcher::write(out, self, &structs);
        spec::write(out, self, shared);
    }

    /// `Shape { n: 512 }`
    fn shape(&self, shape: &[i64]) -> Code {
        Code::record(
            "Shape",
            self.shape_fields
                .iter()
                .zip(shape.iter().map(|&size| text::number(size))),
        )
    }

    /// `Config { bm: 64 }`
    fn config(&self, config: &[i64]) -> Code {
        let values = self
            .plan
            .space
            .params
            .iter()
            .zip(config)
            .map(|(param, &code)| text::value(&param.value(code)));
        Code::record("Config", self.config_fields.iter().zip(values))
    }
}

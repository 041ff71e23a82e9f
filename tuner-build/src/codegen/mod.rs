//! Writes the Rust that `include_tuned!` includes.

mod command;
mod dispatch;
mod expression;
mod launch;
mod launcher;
mod layout;
mod names;
mod operation;
pub(crate) mod recovery;
mod rule;
mod shared;
mod spec;
#[cfg(test)]
mod tests;
mod text;
mod transfer;
mod types;

use tuner_core::plan::{Arg, Kind, Param, Plan};
use tuner_engine::artifacts::Artifacts;

use self::layout::{Code, Writer};
use self::names::Names;
use self::shared::Shared;
use self::text::quoted;

/// The module around all generated code. An included file cannot have inner attributes, so this
/// is what lets one `allow` cover it all.
const OUTER_MODULE: &str = "__tuned";

/// The module that holds what kernels share.
const SHARED_MODULE: &str = "__shared";

const ALLOWED_LINTS: &str = "\
// tuner.toml decides the names, sizes and expressions here, and a program may use only some items.
#[allow(
    dead_code, nonstandard_style, unreachable_pub, unsafe_code, unused_imports,
    unused_qualifications, clippy::approx_constant, clippy::disallowed_names, clippy::eq_op,
    clippy::just_underscores_and_digits, clippy::module_inception, clippy::modulo_one,
    clippy::nursery, clippy::pedantic, clippy::too_many_arguments, clippy::upper_case_acronyms
)]";

/// One kernel, variant or command, with the Rust names of its fields.
struct Kernel<'a> {
    plan: &'a Plan,
    artifacts: &'a Artifacts,
    shape_fields: Vec<String>,
    config_fields: Vec<String>,
}

/// All of `tuned.rs`. It expects each CUDA image beside it, as `binaries/DIGEST`, and the files
/// of [`recovery::write_files`].
pub(crate) fn generate(kernels: &[(&Plan, &Artifacts)]) -> String {
    // The variants of one table of tuner.toml are adjacent.
    let tables = kernels.chunk_by(|(a, _), (b, _)| a.name == b.name);
    let mut names = Names::besides(&[OUTER_MODULE, SHARED_MODULE]);
    let modules: Vec<_> = tables.map(|it| (names.claim(&it[0].0.name), it)).collect();

    let mut out = Writer::default();
    out.line("// Written by tuner-build from tuner.toml. Each build writes it anew.");
    out.paragraph("#[allow(unreachable_pub, unused_imports)]");
    let exported = Code::braces(modules.iter().map(|(name, _)| name));
    out.code(exported.between(&format!("pub use self::{OUTER_MODULE}::"), ";"));
    out.paragraph(ALLOWED_LINTS);
    out.block(format!("mod {OUTER_MODULE}"), |out| {
        let mut shared = Shared::default();
        for (name, variants) in &modules {
            let plan = variants[0].0;
            out.paragraph(match plan.kind() {
                Kind::Transfer => "/// Copies between the host and the device.".into(),
                Kind::Command => format!("/// The command {}.", quoted(&plan.name)),
                _ => format!("/// The kernel {}.", quoted(&plan.name)),
            });
            out.block(format!("pub mod {name}"), |out| {
                module(out, variants, &mut shared)
            });
        }
        out.paragraph("/// What the kernels share, so that each thing is embedded once.");
        out.block(format!("mod {SHARED_MODULE}"), |out| shared.write(out));
    });
    out.finish()
}

/// The content of the module for one table of tuner.toml.
fn module<'a>(out: &mut Writer, variants: &[(&'a Plan, &'a Artifacts)], shared: &mut Shared<'a>) {
    let (mut names, mut written) = (Names::default(), Vec::new());
    for &(plan, artifacts) in variants {
        let kernel = Kernel::new(plan, artifacts);
        match &plan.variant {
            _ if plan.kind() == Kind::Transfer => transfer::write(out, plan, artifacts),
            None => kernel.write(out, shared, "super"),
            Some(variant) => {
                out.paragraph(format!("/// The variant {}.", quoted(variant)));
                let name = names.claim(variant);
                out.block(format!("pub mod {name}"), |out| {
                    kernel.write(out, shared, "super::super");
                });
                written.push((kernel, name));
            }
        }
    }
    dispatch::write(out, &written, &mut names, shared);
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

    /// The content of its module. `root` is the path from there to the outer module.
    fn write(&self, out: &mut Writer, shared: &mut Shared<'a>, root: &str) {
        out.line(format!("use {root}::{SHARED_MODULE} as shared;"));
        out.line("use ::tuner_runtime::__private::{self as rt, Int};");
        if self.plan.kind() == Kind::Command {
            return command::write(out, self, shared);
        }
        let structs = types::Structs::export(out, self, shared);
        types::write(out, self, shared);
        rule::write(out, self, shared);
        operation::workspace_type(out, self, &structs);
        launcher::write(out, self, &structs);
        spec::write(out, self, shared);
    }

    fn params(&self) -> &'a [Param] {
        &self.plan.space.params
    }

    fn args(&self) -> std::slice::Iter<'a, Arg> {
        self.plan.kernel().args.iter()
    }

    /// `Shape { n: 512 }`
    fn shape(&self, shape: &[i64]) -> Code {
        let sizes = shape.iter().map(|&size| text::number(size));
        Code::record("Shape", self.shape_fields.iter().zip(sizes))
    }

    /// `Config { bm: 64 }`
    fn config(&self, config: &[i64]) -> Code {
        let params = self.params().iter().zip(config);
        let values = params.map(|(param, &code)| text::value(&param.value(code)));
        Code::record("Config", self.config_fields.iter().zip(values))
    }
}

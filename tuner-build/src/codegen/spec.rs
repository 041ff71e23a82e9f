//! A kernel's private part: the tables and expressions from which the runtime picks a variant.

use tuner_core::plan::{Kind, Language, Plan, Unit, Values};
use tuner_engine::artifacts::{Image, Part, Program};

use super::Kernel;
use super::expression::Locals;
use super::layout::{Code, Writer};
use super::shared::Shared;
use super::text::{self, number, string};
use super::types::{fixed_default, fixed_value};

pub(super) fn write<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    out.paragraph("/// What the runtime knows of tuner.toml and of the build.\n#[derive(Debug)]\npub(super) struct Spec;");
    out.gap();
    out.block("impl rt::Spec for Spec", |out| {
        tables(out, kernel, shared);
        super::recovery::items(out, kernel, shared);
        with_same_across(out, kernel);
        fields(out, kernel);
        same_program(out, kernel);
        default_config(out, kernel);
        super::launch::methods(out, kernel);
    });
}

fn tables<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let (plan, artifacts) = (kernel.plan, kernel.artifacts);
    let code = match plan.kind() {
        Kind::Cuda => "rt::CudaCode",
        _ => "rt::HostCode",
    };
    out.line("type Shape = Shape;\ntype Config = Config;");
    out.assign("type Code", code);
    out.gap();
    out.assign("const NAME: &'static str", string(&plan.id()));
    out.assign(
        "const FIRST_SHAPE: Shape",
        kernel.shape(&plan.space.shapes[0]),
    );
    if !plan.borrows() {
        out.line("const BORROW: bool = false;");
    }
    if plan.kernel().code.min_sm != 0 {
        out.assign("const MIN_SM: u32", plan.kernel().code.min_sm.to_string());
    }
    if let Some(remedy) = remedy(plan) {
        let remedy = Code::call("Some", [string(remedy)]);
        out.assign("const REMEDY: Option<&'static str>", remedy);
    }
    if let Some(because) = &artifacts.untuned_because {
        let because = Code::call("Some", [string(because)]);
        out.assign("const UNTUNED_BECAUSE: Option<&'static str>", because);
    }
    if artifacts.embed_source && plan.kind() == Kind::Cuda {
        let name = shared.source(&plan.name, &plan.kernel().code);
        let source = format!("Some(&shared::{name})");
        out.assign("const SOURCE: Option<&'static rt::Source>", source);
    }
    let constraints = Code::slice(plan.space.constraints.iter().map(|it| string(&it.text)));
    out.assign("const CONSTRAINTS: &'static [&'static str]", constraints);
    out.line("const WINNERS: &'static [rt::Winner<Shape, Config>] = WINNERS;");
    if !artifacts.rules.is_empty() {
        out.line("const RULES: &'static [rt::Rule<Shape>] = RULES;");
    }
    if !plan.same_across().is_empty() {
        let fields = Code::slice(plan.same_across().iter().map(usize::to_string));
        out.assign("const SAME_ACROSS: &'static [usize]", fields);
    }
    super::launch::tables(out, kernel);
    let programs = artifacts.programs.iter();
    out.assign(
        "const PROGRAMS: &'static [rt::Program<Config, Self::Code>]",
        Code::slice(programs.map(|each| program(kernel, each, shared))),
    );
}

/// How to get a binary of a kernel that is not in C or CUDA.
fn remedy(plan: &Plan) -> Option<&'static str> {
    match (&plan.kernel().code.language, plan.kernel().is_cuda) {
        (Language::C, _) => None,
        (Language::Rust, false) => Some("see the build's warning about rustc, and build again"),
        (Language::Rust, true) => {
            Some("set TUNER_GPU_RUSTC to a nightly rustc for nvptx64-nvidia-cuda, and build again")
        }
        (Language::Other(_), _) => {
            Some("where `compile` works, build with no bundle or run `cargo tuner export`,")
        }
    }
}

fn program<'a>(kernel: &Kernel<'a>, program: &'a Program, shared: &mut Shared<'a>) -> Code {
    let plan = kernel.plan;
    let params = kernel.params().iter().zip(plan.compiled_params());
    let serves_default = params
        .zip(&program.config)
        .all(|((param, compiled), &code)| {
            !compiled || fixed_value(kernel, &param.default).is_none_or(|default| default == code)
        });
    let units = program.unit.parts().into_iter();
    let units = units.filter(|&(step, _)| step < plan.kernel().launched().len());
    let images = program.images.iter().map(|each| image(plan, each, shared));
    let fields = [
        ("config", kernel.config(&program.config)),
        ("serves_default", serves_default.to_string().into()),
        ("units", Code::slice(units.map(unit))),
        ("images", Code::slice(images)),
    ];
    Code::record("rt::Program", fields)
}

fn unit((step, unit): (usize, &Unit)) -> Code {
    let optional = |code: Option<Code>| code.map_or("None".into(), |it| Code::call("Some", [it]));
    let source = unit.part.as_ref().and_then(|part| part.source.as_ref());
    let flags = unit
        .flags
        .as_ref()
        .map(|flags| flags.iter().map(|it| string(it)));
    let fields = [
        ("step", step.to_string().into()),
        ("macros", string(&unit.macros).into()),
        ("entry", string(&unit.entry).into()),
        ("source", optional(source.map(|it| string(it).into()))),
        ("flags", optional(flags.map(Code::slice))),
    ];
    Code::record("rt::Unit", fields)
}

fn image<'a>(plan: &Plan, image: &'a Image, shared: &mut Shared<'a>) -> Code {
    let part = |part: &'a Part| {
        let resources = [
            ("registers", part.resources.registers),
            ("static_shared", part.resources.static_shared),
            ("max_threads", part.resources.max_threads),
        ];
        let resources = resources.map(|(name, count)| (name, number(count.into())));
        let shared_bytes = format!("{:?}", part.resources.dynamic_shared);
        let resources = resources
            .into_iter()
            .chain([("dynamic_shared", shared_bytes)]);
        let fields = [
            ("step", part.step.to_string().into()),
            ("symbol", string(&part.symbol).into()),
            ("resources", Code::record("rt::Resources", resources)),
            ("code", shared.code(plan, image.target(), part)),
        ];
        Code::record("rt::Part", fields)
    };
    let fields = [
        ("target", string(image.target()).into()),
        ("parts", Code::slice(image.parts.iter().map(part))),
    ];
    Code::record("rt::Image", fields)
}

/// Starts a method of `Spec`, and returns its signature for [`Writer::block`].
pub(super) fn method(
    out: &mut Writer,
    name: &str,
    parameters: &[impl AsRef<str>],
    result: &str,
) -> Code {
    out.paragraph("#[inline]");
    let parameters = parameters.iter().map(AsRef::as_ref);
    Code::signature(&format!("fn {name}"), parameters, result)
}

fn with_same_across(out: &mut Writer, kernel: &Kernel) {
    let (fields, same_across) = (&kernel.shape_fields, kernel.plan.same_across());
    if same_across.is_empty() {
        return;
    }
    let first = match same_across.len() == fields.len() {
        true => "_: Shape",
        false => "shape: Shape",
    };
    let size = |(index, field)| match same_across.contains(&index) {
        true => (field, format!("other.{field}")),
        false => (field, format!("shape.{field}")),
    };
    let signature = method(out, "with_same_across", &[first, "other: Shape"], "Shape");
    out.block(signature, |out| {
        out.code(Code::record("Shape", fields.iter().enumerate().map(size)));
    });
}

fn fields(out: &mut Writer, kernel: &Kernel) {
    let fields = &kernel.shape_fields;
    let unused = if fields.is_empty() { "_" } else { "" };
    let parameter = format!("{unused}shape: Shape");
    let sizes = fields.iter().map(|field| format!("shape.{field}"));
    let signature = method(out, "fields", &[parameter], "impl rt::AsRef<[usize]>");
    out.block(signature, |out| out.code(Code::array(sizes)));
}

fn same_program(out: &mut Writer, kernel: &Kernel) {
    let fields = kernel
        .config_fields
        .iter()
        .zip(kernel.plan.compiled_params());
    let tests: Vec<_> = fields
        .filter(|&(_, compiled)| compiled)
        .map(|(field, _)| format!("a.{field} == b.{field}"))
        .collect();
    let (parameters, body) = match tests.len() {
        0 => (["_: &Config"; 2], "true".into()),
        all if all == kernel.config_fields.len() => (["a: &Config", "b: &Config"], "a == b".into()),
        _ if tests.join(" && ").len() <= 80 => (["a: &Config", "b: &Config"], tests.join(" && ")),
        _ => (["a: &Config", "b: &Config"], tests.join("\n    && ")),
    };
    let signature = method(out, "same_program", &parameters, "bool");
    out.block(signature, |out| out.line(body));
}

pub(super) fn default_config(out: &mut Writer, kernel: &Kernel) {
    let params = kernel.params();
    let defaults = params.iter().map(|param| &param.default);
    let varying = defaults.filter(|expr| fixed_value(kernel, expr).is_none());
    let locals = Locals::new(kernel, varying);
    let parameters = [locals.shape_parameter(), locals.device_parameter()];
    let signature = method(out, "default_config", &parameters, "rt::Checked<Config>");
    out.block(signature, |out| {
        if fixed_default(kernel).is_some() {
            return out.line("Ok(DEFAULT)");
        }
        locals.declare(out);
        let values =
            params.iter().map(
                |param| match (fixed_value(kernel, &param.default), &param.values) {
                    (Some(code), _) => text::value(&param.value(code)).into(),
                    (None, Values::Bools(_)) => locals
                        .check("rt::value", &param.default)
                        .between("", " != 0"),
                    (None, Values::Strings(values)) => {
                        let values = Vec::from_iter(values.iter().map(|value| string(value)));
                        let list = format!("[{}][", values.join(", "));
                        locals.check("rt::len", &param.default).between(&list, "]")
                    }
                    (None, _) => locals.check("rt::value", &param.default),
                },
            );
        out.code(
            Code::record("Config", kernel.config_fields.iter().zip(values)).between("Ok(", ")"),
        );
    });
}

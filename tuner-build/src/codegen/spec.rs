//! A kernel's private part: the tables and expressions from which the runtime picks a variant.

use tuner_core::expr::{Expr, Op, Var};
use tuner_core::plan::{ArgKind, Buffer, Kind, Plan, Values};
use tuner_engine::artifacts::{Image, Program};

use super::Kernel;
use super::expression::Locals;
use super::layout::{Code, Writer};
use super::shared::Shared;
use super::text::{self, number, string};
use super::types::{fixed_default, fixed_value};

pub(super) fn write<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    out.paragraph("/// What the runtime knows of tuner.toml and of the build.\n#[derive(Debug)]\nstruct Spec;");
    out.gap();
    out.block("impl rt::Spec for Spec", |out| {
        tables(out, kernel, shared);
        super::recovery::items(out, kernel, shared);
        with_same_across(out, kernel);
        fields(out, kernel);
        same_program(out, kernel);
        default_config(out, kernel);
        buffers(out, kernel);
        launch(out, kernel);
    });
}

fn tables<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let (plan, artifacts) = (kernel.plan, kernel.artifacts);
    let code = match plan.kind() {
        Kind::Cuda => "rt::CudaCode",
        _ => "rt::HostFunction",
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
    let programs = artifacts.programs.iter();
    out.assign(
        "const PROGRAMS: &'static [rt::Program<Config, Self::Code>]",
        Code::slice(programs.map(|each| program(kernel, each, shared))),
    );
}

fn program<'a>(kernel: &Kernel<'a>, program: &'a Program, shared: &mut Shared<'a>) -> Code {
    let plan = kernel.plan;
    let params = kernel.params().iter().zip(plan.compiled_params());
    let serves_default = params
        .zip(&program.config)
        .all(|((param, compiled), &code)| {
            !compiled || fixed_value(kernel, &param.default).is_none_or(|default| default == code)
        });
    let images = program.images.iter().map(|each| image(plan, each, shared));
    let fields = [
        ("config", kernel.config(&program.config)),
        ("serves_default", serves_default.to_string().into()),
        ("macros", string(&program.unit.macros).into()),
        ("entry", string(&program.unit.entry).into()),
        ("images", Code::slice(images)),
    ];
    Code::record("rt::Program", fields)
}

fn image<'a>(plan: &Plan, image: &'a Image, shared: &mut Shared<'a>) -> Code {
    let resources = [
        ("registers", image.resources.registers),
        ("static_shared", image.resources.static_shared),
        ("max_threads", image.resources.max_threads),
    ];
    let resources = resources.map(|(name, count)| (name, number(count.into())));
    let fields = [
        ("target", string(&image.target).into()),
        ("symbol", string(&image.symbol).into()),
        ("resources", Code::record("rt::Resources", resources)),
        ("code", shared.code(plan, image).into()),
    ];
    Code::record("rt::Image", fields)
}

/// Starts a method of `Spec`, and returns its signature for [`Writer::block`].
fn method(out: &mut Writer, name: &str, parameters: &[impl AsRef<str>], result: &str) -> Code {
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
                    (None, _) => locals.check("rt::value", &param.default),
                },
            );
        out.code(
            Code::record("Config", kernel.config_fields.iter().zip(values)).between("Ok(", ")"),
        );
    });
}

fn buffers(out: &mut Writer, kernel: &Kernel) {
    let buffers = kernel.args().filter_map(|arg| match &arg.kind {
        ArgKind::Buffer(buffer) => Some((&arg.name, buffer)),
        _ => None,
    });
    // For a buffer that all ranks share, the launcher sees only the table of pointers.
    let len = |buffer: &Buffer| match buffer.peers {
        true => Expr {
            text: "world".into(),
            ops: vec![Op::Var(Var::World)],
        },
        false => buffer.len.clone().unwrap_or(Expr::constant(0)),
    };
    let lens: Vec<_> = buffers.clone().map(|(_, buffer)| len(buffer)).collect();
    let locals = Locals::new(kernel, &lens);
    let requirement = |(name, buffer): (&String, &Buffer)| {
        let align = match buffer.peers {
            true => size_of::<u64>(),
            false => buffer.element.size().max(buffer.align as usize),
        };
        let fields = [
            ("name", string(name).into()),
            ("len", locals.pass("", &len(buffer))),
            ("align", align.to_string().into()),
        ];
        Code::record("rt::Buffer", fields)
    };
    let parameters = [locals.shape_parameter(), locals.device_parameter()];
    let signature = method(out, "buffers", &parameters, "impl rt::AsRef<[rt::Buffer]>");
    out.block(signature, |out| {
        locals.declare(out);
        out.code(Code::array(buffers.map(requirement)));
    });
}

fn launch(out: &mut Writer, kernel: &Kernel) {
    let plan = kernel.plan;
    let step = &plan.kernel().step;
    let computed = kernel.args().filter_map(|arg| match &arg.kind {
        ArgKind::Computed { element, value } => Some((element, value)),
        _ => None,
    });
    let values = computed.clone().map(|(_, value)| value);
    let exprs = plan.space.constraints.iter().chain(step.sizes());
    let locals = Locals::new(kernel, exprs.chain(values));
    let size = |expr: &Expr| match expr.as_constant() {
        Some(size) if u32::try_from(size).is_ok() => number(size).into(),
        _ => locals.check("rt::size", expr),
    };
    let axes =
        |exprs: &[Expr]| Code::array((0..3).map(|axis| exprs.get(axis).map_or("1".into(), size)));
    let scalars =
        Code::array(computed.map(|(element, value)| {
            locals.check(&format!("rt::scalar::<{}>", element.name()), value)
        }));
    let result = match plan.kind() {
        Kind::Cuda => {
            let shared_bytes = step.shared.as_ref().map_or("0".into(), size);
            let fields = [
                ("grid", axes(&step.grid)),
                ("block", axes(&step.block)),
                ("cluster", axes(&step.cluster)),
                ("shared_bytes", shared_bytes),
                ("scalars", scalars),
            ];
            Code::record("rt::Launch", fields)
        }
        _ => Code::call("rt::Launch::call", [scalars]),
    };
    let parameters = [
        locals.shape_parameter(),
        locals.config_parameter(),
        locals.device_parameter(),
    ];
    let ty = "rt::Checked<rt::Launch<impl rt::AsRef<[rt::Scalar]>>>";
    let signature = method(out, "launch", &parameters, ty);
    out.block(signature, |out| {
        locals.declare(out);
        for constraint in &plan.space.constraints {
            out.code(locals.check("rt::require", constraint).between("", ";"));
        }
        out.code(result.between("Ok(", ")"));
    });
}

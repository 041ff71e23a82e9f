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
    out.gap();
    out.line("/// What the runtime knows of tuner.toml and of the build.\n#[derive(Debug)]\nstruct Spec;");
    out.gap();
    out.block("impl rt::Spec for Spec", |out| {
        tables(out, kernel, shared);
        super::recovery::items(out, kernel, shared);
        fields(out, kernel);
        same_program(out, kernel);
        default_config(out, kernel);
        buffers(out, kernel);
        launch(out, kernel);
    });
}

fn tables<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let Kernel {
        plan, artifacts, ..
    } = *kernel;
    let code = match plan.kind() {
        Kind::Cuda => "rt::CudaCode",
        _ => "rt::HostFunction",
    };
    out.line(format!(
        "type Shape = Shape;\ntype Config = Config;\ntype Code = {code};"
    ));
    out.gap();
    let mut constant =
        |head: &str, value: Code| out.code(value.between(&format!("const {head} = "), ";"));
    constant("NAME: &'static str", string(&plan.id()).into());
    constant("FIRST_SHAPE: Shape", kernel.shape(&plan.space.shapes[0]));
    if !plan.borrows() {
        constant("BORROW: bool", "false".into());
    }
    if plan.kernel().code.min_sm != 0 {
        constant("MIN_SM: u32", plan.kernel().code.min_sm.to_string().into());
    }
    if let Some(because) = &artifacts.untuned_because {
        constant(
            "UNTUNED_BECAUSE: Option<&'static str>",
            Code::call("Some", [string(because)]),
        );
    }
    if artifacts.embed_source && plan.kind() == Kind::Cuda {
        let source = format!(
            "Some(&shared::{})",
            shared.source(&plan.name, &plan.kernel().code)
        );
        constant("SOURCE: Option<&'static rt::Source>", source.into());
    }
    let constraints = plan
        .space
        .constraints
        .iter()
        .map(|constraint| string(&constraint.text));
    constant(
        "CONSTRAINTS: &'static [&'static str]",
        Code::slice(constraints),
    );
    constant(
        "WINNERS: &'static [rt::Winner<Shape, Config>]",
        "WINNERS".into(),
    );
    let programs = artifacts
        .programs
        .iter()
        .map(|each| program(kernel, each, shared));
    constant(
        "PROGRAMS: &'static [rt::Program<Config, Self::Code>]",
        Code::slice(programs),
    );
}

fn program<'a>(kernel: &Kernel<'a>, program: &'a Program, shared: &mut Shared<'a>) -> Code {
    let plan = kernel.plan;
    let mut params = plan
        .space
        .params
        .iter()
        .zip(plan.compiled_params())
        .zip(&program.config);
    let serves_default = params.all(|((param, compiled), &code)| {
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
    let fields = [
        ("target", string(&image.target).into()),
        ("symbol", string(&image.symbol).into()),
        (
            "resources",
            Code::record(
                "rt::Resources",
                resources.map(|(name, count)| (name, number(count.into()))),
            ),
        ),
        ("code", shared.code(plan, image).into()),
    ];
    Code::record("rt::Image", fields)
}

fn function(out: &mut Writer, signature: Code, body: impl FnOnce(&mut Writer)) {
    out.gap();
    out.line("#[inline]");
    out.block(signature, body);
}

fn fields(out: &mut Writer, kernel: &Kernel) {
    let fields = &kernel.shape_fields;
    let parameter = if fields.is_empty() {
        "_shape: Shape"
    } else {
        "shape: Shape"
    };
    function(
        out,
        Code::signature("fn fields", [parameter], "impl rt::AsRef<[usize]>"),
        |out| {
            out.code(Code::array(
                fields.iter().map(|field| format!("shape.{field}")),
            ));
        },
    );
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
    function(
        out,
        Code::signature("fn same_program", parameters, "bool"),
        |out| out.line(body),
    );
}

pub(super) fn default_config(out: &mut Writer, kernel: &Kernel) {
    let params = &kernel.plan.space.params;
    let varying = params
        .iter()
        .map(|param| &param.default)
        .filter(|expr| fixed_value(kernel, expr).is_none());
    let locals = Locals::new(kernel, varying);
    let parameters = [locals.shape_parameter(), locals.device_parameter()];
    function(
        out,
        Code::signature("fn default_config", parameters, "rt::Checked<Config>"),
        |out| {
            if fixed_default(kernel).is_some() {
                return out.line("Ok(DEFAULT)");
            }
            locals.declare(out);
            let values = params.iter().map(|param| {
                match (fixed_value(kernel, &param.default), &param.values) {
                    (Some(code), _) => text::value(&param.value(code)).into(),
                    (None, Values::Bools(_)) => locals
                        .check("rt::value", &param.default)
                        .between("", " != 0"),
                    (None, _) => locals.check("rt::value", &param.default),
                }
            });
            out.code(
                Code::record("Config", kernel.config_fields.iter().zip(values)).between("Ok(", ")"),
            );
        },
    );
}

fn buffers(out: &mut Writer, kernel: &Kernel) {
    let buffers = kernel
        .plan
        .kernel()
        .args
        .iter()
        .filter_map(|arg| match &arg.kind {
            ArgKind::Buffer(buffer) => Some((&arg.name, buffer)),
            _ => None,
        });
    // Of peers' buffers, the launcher sees only the table of pointers.
    let len = |buffer: &Buffer| match buffer.peers {
        true => Expr {
            text: "world".into(),
            ops: vec![Op::Var(Var::World)],
        },
        false => buffer.len.clone().unwrap_or(Expr::constant(0)),
    };
    let lens: Vec<_> = buffers.clone().map(|(_, buffer)| len(buffer)).collect();
    let locals = Locals::new(kernel, &lens);
    let demand = |(name, buffer): (&String, &Buffer)| {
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
    function(
        out,
        Code::signature("fn buffers", parameters, "impl rt::AsRef<[rt::Buffer]>"),
        |out| {
            locals.declare(out);
            out.code(Code::array(buffers.map(demand)));
        },
    );
}

fn launch(out: &mut Writer, kernel: &Kernel) {
    let plan = kernel.plan;
    let step = &plan.kernel().step;
    let computed = plan.kernel().args.iter().filter_map(|arg| match &arg.kind {
        ArgKind::Computed { element, value } => Some((element, value)),
        _ => None,
    });
    let sizes = step.sizes();
    let exprs = plan
        .space
        .constraints
        .iter()
        .chain(sizes)
        .chain(computed.clone().map(|(_, value)| value));
    let locals = Locals::new(kernel, exprs);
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
        Kind::Cuda => Code::record(
            "rt::Launch",
            [
                ("grid", axes(&step.grid)),
                ("block", axes(&step.block)),
                ("cluster", axes(&step.cluster)),
                (
                    "shared_bytes",
                    step.shared.as_ref().map_or("0".into(), size),
                ),
                ("scalars", scalars),
            ],
        ),
        _ => Code::call("rt::Launch::call", [scalars]),
    };
    let parameters = [
        locals.shape_parameter(),
        locals.config_parameter(),
        locals.device_parameter(),
    ];
    function(
        out,
        Code::signature(
            "fn launch",
            parameters,
            "rt::Checked<rt::Launch<impl rt::AsRef<[rt::Scalar]>>>",
        ),
        |out| {
            locals.declare(out);
            for constraint in &plan.space.constraints {
                out.code(locals.check("rt::require", constraint).between("", ";"));
            }
            out.code(result.between("Ok(", ")"));
        },
    );
}

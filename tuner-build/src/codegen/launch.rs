//! The items of a kernel's `Spec` that describe a launch: its steps, buffers and workspaces.

use tuner_core::expr::{Expr, Op, Var};
use tuner_core::plan::{Action, ArgKind, Buffer, Operand, Plan, Step};

use super::Kernel;
use super::expression::Locals;
use super::layout::{Code, Writer};
use super::spec::method;
use super::text::{self, number, string};

/// A launcher tries up to this many configs for the length of a workspace, to heed more constraints.
const CHEAP_CONFIGS: usize = 128;

/// The constants.
pub(super) fn tables(out: &mut Writer, kernel: &Kernel) {
    let own = kernel.plan.kernel();
    let globals = Vec::from_iter(own.globals());
    if own.is_packed {
        let step = |step: &Step| {
            let operands = step.operands.iter().map(|operand| match *operand {
                Operand::Arg(index) => index.to_string(),
                Operand::Stream => "rt::STREAM".into(),
            });
            let has = (0..globals.len()).filter(|&at| step.globals.contains(&globals[at].0));
            let fields = [
                ("action", format!("rt::Action::{:?}", step.action).into()),
                ("operands", Code::call("Some", [Code::slice(operands)])),
                ("globals", Code::slice(has.map(|at| at.to_string()))),
            ];
            Code::record("rt::Step", fields)
        };
        let steps = Code::slice(own.launched().iter().map(step));
        out.assign("const STEPS: &'static [rt::Step]", steps);
        let mut outputs = own.buffers().filter(|(_, it)| it.output.is_some());
        if outputs.all(|(_, buffer)| buffer.fill.is_none()) {
            out.line("const CAN_REPEAT: bool = true;");
        }
    }
    if !globals.is_empty() {
        let names = |&(index, name): &(usize, &str)| {
            Code::call("", [&own.args[index].name, name].map(string))
        };
        let head = "const GLOBALS: &'static [(&'static str, &'static str)]";
        out.assign(head, Code::slice(globals.iter().map(names)));
    }
    if let count @ 1.. = own.workspaces().count() {
        out.assign("const WORKSPACES: usize", count.to_string());
    }
}

/// The methods.
pub(super) fn methods(out: &mut Writer, kernel: &Kernel) {
    buffers(out, kernel);
    workspaces(out, kernel);
    launch(out, kernel);
}

fn buffers(out: &mut Writer, kernel: &Kernel) {
    let buffers = kernel
        .args()
        .filter_map(|arg| Some((&arg.name, arg.buffer()?)));
    // For a buffer that all ranks share, the launcher sees only the table of pointers.
    let len = |buffer: &Buffer| match &buffer.len {
        _ if buffer.peers => Expr {
            text: "world".into(),
            ops: vec![Op::Var(Var::World)],
        },
        Some(len) if !buffer.workspace && buffer.global.is_none() => len.clone(),
        _ => Expr::constant(0),
    };
    let lens: Vec<_> = buffers.clone().map(|(_, buffer)| len(buffer)).collect();
    let locals = Locals::new(kernel, &lens);
    let mut workspaces = 0..;
    let requirement = |(name, buffer): (&String, &Buffer)| {
        let align = match buffer.peers {
            true => size_of::<u64>(),
            false => buffer.align as usize,
        };
        let workspace = buffer.workspace.then(|| workspaces.next()).flatten();
        let fields = [
            ("name", string(name).into()),
            ("len", locals.pass("", &len(buffer))),
            ("workspace", format!("{workspace:?}").into()),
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

/// The parameters that decide how long the workspaces must be, and the constraints on those alone.
/// Leaving a constraint out only makes a workspace longer than it need be.
fn workspace_space<'a>(plan: &'a Plan, lens: &[&'a Expr]) -> (Vec<usize>, Vec<&'a Expr>) {
    let (space, mut heeded) = (&plan.space, Vec::new());
    let mut params = space.params_in(lens.iter().copied());
    loop {
        let with = |constraint: &'a Expr| {
            space.params_in(lens.iter().chain(&heeded).copied().chain([constraint]))
        };
        let next = space.constraints.iter().find(|&constraint| {
            let own = space.params_in([constraint]);
            let is_cheap = own.iter().all(|it| params.contains(it))
                || space.count(&with(constraint)) <= CHEAP_CONFIGS;
            !heeded.contains(&constraint) && own.iter().any(|it| params.contains(it)) && is_cheap
        });
        let Some(next) = next else {
            return (params, heeded);
        };
        params = with(next);
        heeded.push(next);
    }
}

fn workspaces(out: &mut Writer, kernel: &Kernel) {
    let plan = kernel.plan;
    let lens = Vec::from_iter(plan.kernel().workspaces().flat_map(|(_, it)| &it.len));
    if lens.is_empty() {
        return;
    }
    let (params, constraints) = workspace_space(plan, &lens);
    if !params.is_empty() {
        let result = "impl rt::Iterator<Item = Config>";
        let signature = method(out, "workspace_configs", &["default: Config"], result);
        out.block(signature, |out| {
            let (mut count, mut fields) = (1, Vec::new());
            for &index in &params {
                let (param, field) = (&plan.space.params[index], &kernel.config_fields[index]);
                let codes = param.codes().into_iter();
                let mut values = Vec::from_iter(codes.map(|code| text::value(&param.value(code))));
                // A default that is an expression need not be among the values.
                values.extend(
                    param
                        .default
                        .as_constant()
                        .is_none()
                        .then(|| format!("default.{field}")),
                );
                let digit = match (count, values.len()) {
                    (1, len) => format!("[number % {len}]"),
                    (_, len) => format!("[number / {count} % {len}]"),
                };
                count *= values.len();
                fields.push(
                    Code::array(values).between(&format!("config.{field} = "), &(digit + ";")),
                );
            }
            out.line(format!("(0..{count}).map(move |number: usize| {{"));
            out.indent(|out| {
                out.line("let mut config = default;");
                fields.into_iter().for_each(|field| out.code(field));
                out.line("config");
            });
            out.line("})");
        });
    }
    let locals = Locals::new(kernel, lens.iter().chain(&constraints).copied());
    let result = "rt::Checked<impl rt::AsRef<[usize]>>";
    let signature = method(out, "workspaces", &locals.all_parameters(), result);
    out.block(signature, |out| {
        locals.declare(out);
        require(out, &locals, constraints);
        let lens = lens.iter().map(|len| locals.check("rt::len", len));
        out.code(Code::array(lens).between("Ok(", ")"));
    });
}

fn require<'a>(out: &mut Writer, locals: &Locals, constraints: impl IntoIterator<Item = &'a Expr>) {
    for constraint in constraints {
        out.code(locals.check("rt::require", constraint).between("", ";"));
    }
}

fn launch(out: &mut Writer, kernel: &Kernel) {
    let plan = kernel.plan;
    let steps = plan.kernel().launched();
    let computed = kernel.args().filter_map(|arg| match &arg.kind {
        ArgKind::Computed { element, value } => Some((element, value)),
        _ => None,
    });
    let values = computed.clone().map(|(_, value)| value);
    let of_steps = steps.iter().flat_map(|step| step.sizes().chain(&step.when));
    let locals = Locals::new(
        kernel,
        plan.space.constraints.iter().chain(of_steps).chain(values),
    );
    let size = |expr: &Expr| match expr.as_constant() {
        Some(size) if u32::try_from(size).is_ok() => number(size).into(),
        _ => locals.check("rt::size", expr),
    };
    let axes =
        |exprs: &[Expr]| Code::array((0..3).map(|axis| exprs.get(axis).map_or("1".into(), size)));
    let step_size = |step: &Step| {
        if !plan.kernel().is_cuda || step.action != Action::Entry {
            return "Some(rt::Size::CALL)".into();
        }
        let fields = [
            ("grid", axes(&step.grid)),
            ("block", axes(&step.block)),
            ("cluster", axes(&step.cluster)),
            (
                "shared_bytes",
                step.shared.as_ref().map_or("0".into(), size),
            ),
            ("cooperative", step.cooperative.to_string().into()),
        ];
        Code::record("rt::Size", fields).between("Some(", ")")
    };
    let scalars =
        Code::array(computed.map(|(element, value)| {
            locals.check(&format!("rt::scalar::<{}>", element.name()), value)
        }));
    let ty =
        "rt::Checked<rt::Launch<impl rt::AsRef<[Option<rt::Size>]>, impl rt::AsRef<[rt::Scalar]>>>";
    let signature = method(out, "launch", &locals.all_parameters(), ty);
    out.block(signature, |out| {
        locals.declare(out);
        require(out, &locals, &plan.space.constraints);
        if steps.iter().all(|step| step.when.is_none()) {
            out.assign("let steps", Code::array(steps.iter().map(step_size)));
        } else {
            out.assign("let mut steps", format!("[None; {}]", steps.len()));
            for (index, step) in steps.iter().enumerate() {
                let assign =
                    |out: &mut Writer| out.assign(format!("steps[{index}]"), step_size(step));
                match &step.when {
                    Some(when) => out.block(
                        locals.check("if rt::value", when).between("", " != 0"),
                        assign,
                    ),
                    None => assign(out),
                }
            }
        }
        out.assign("let scalars", scalars);
        out.line("Ok(rt::Launch { steps, scalars })");
    });
}

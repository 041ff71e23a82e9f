//! Keys: all that can change a trial's result, in named parts so that a message can say what
//! changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::digest::short_digest;
use crate::expr::{Expr, Let, Var};
use crate::headers::HeadersRead;
use crate::plan::{
    Action, Arg, ArgKind, Buffer, Command, CompileCommand, CompilePiece, Element, Fill, Kernel,
    Operand, Param, Piece, Plan, Stage, Step, ValueType, Workload,
};

/// Raised whenever checking or timing changes so that old results no longer compare.
pub const METHOD_VERSION: u32 = 1;

/// The part of a key that comes from the package. The shape completes it, in each record.
///
/// It holds no budget, no other candidate, no constraint, no line ending and no checkout's path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortableKey(pub BTreeMap<String, String>);

/// The part of a key that comes from the machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// The compiler.
    pub compiler: String,
    /// The version of the system's headers, and a digest of those in absolute include folders.
    pub system_headers: String,
    /// The device's model.
    pub device: Device,
    /// See [`METHOD_VERSION`].
    pub method: u32,
    /// What tells apart journals that differ only in `headers`. The first has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// What its compiles read from outside the plan. This grows as configs are tried, so it is no
    /// part of a journal's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<HeadersRead>,
}

impl Environment {
    /// What differs in `now`, the device and `headers` aside.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let compiler = (self.compiler != now.compiler)
            .then(|| format!("the compiler was {} and is {}", self.compiler, now.compiler));
        let headers = (self.system_headers != now.system_headers)
            .then(|| "the system's headers changed".into());
        let method =
            (self.method != now.method).then(|| "the tuner's method of measuring changed".into());
        [compiler, headers, method].into_iter().flatten().collect()
    }
}

impl PortableKey {
    /// The key of `plan`.
    pub fn new(plan: &Plan) -> Self {
        // The default is part of the key because it gives the right answer, and the score to beat.
        let defaults = plan.space.params.iter().map(|param| default(plan, param));
        let mut parts = vec![("defaults", sorted(defaults))];
        let none = BTreeMap::new();
        let (mut files, mut inputs) = (&none, &none);
        match &plan.workload {
            Workload::Kernel(kernel) => {
                parts.extend(kernel_parts(plan, kernel));
                files = &kernel.code.files;
                if let Some(command) = kernel.code.command() {
                    parts.push(("compile", compile_words(plan, command)));
                    inputs = &command.inputs;
                }
            }
            Workload::Command(command) => {
                parts.extend(command_parts(plan, command));
                files = &command.inputs;
            }
            Workload::Transfer => parts.push(("args", parameter_names(plan))),
        }
        let parts = parts.into_iter().filter(|(_, value)| !value.is_empty());
        let parts = parts.map(|(name, value)| (name.to_owned(), value));
        let files = (files.iter().chain(inputs))
            .map(|(name, text)| (format!("file {name}"), short_digest(text)));
        Self(parts.chain(files).collect())
    }

    /// What differs in `now`.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let names: BTreeSet<&String> = self.0.keys().chain(now.0.keys()).collect();
        let change = |name: &String| {
            let [was, is] = [self, now].map(|key| key.0.get(name).map_or("", String::as_str));
            (was != is).then(|| match name.strip_prefix("file ") {
                Some(file) => format!("{file} changed"),
                None if name == "args" => "`args` changed".into(),
                None => format!("{name} changed from `{was}` to `{is}`"),
            })
        };
        names.into_iter().filter_map(change).collect()
    }
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn sorted(items: impl Iterator<Item = String>) -> String {
    listed(items.collect::<BTreeSet<_>>())
}

fn kernel_parts(plan: &Plan, kernel: &Kernel) -> Vec<(&'static str, String)> {
    let code = &kernel.code;
    let define = |(name, expr): &(String, Expr)| format!("{name} = {}", canonical(plan, expr));
    let arg = |arg: &Arg| format!("{} {}", arg.name, short_digest(argument(plan, arg)));
    let mut flags = code.flags.clone();
    for (index, text) in &code.written_flags {
        flags[*index] = text.clone();
    }
    let mut parts = vec![
        ("source", code.main.clone()),
        ("include", code.include.join(" ")),
        ("flags", flags.join(" ")),
        ("compiler", code.compiler.clone().unwrap_or_default()),
        ("defines", sorted(code.defines.iter().map(define))),
        ("args", listed(kernel.args.iter().map(arg))),
        ("warm l2", flag(kernel.warm_cache)),
        ("group", flag(kernel.group)),
        ("deterministic", flag(kernel.deterministic)),
    ];
    if kernel.is_packed {
        for stage in Stage::ALL {
            let steps = kernel.steps_of(stage).map(|(_, it)| step(plan, it));
            parts.push((stage.key(), listed(steps)));
        }
    } else {
        let reference = kernel.steps_of(Stage::Reference);
        parts.extend(reference.map(|(_, step)| ("reference", entry(plan, &step.entry))));
        parts.push(("entry", entry(plan, &kernel.steps[0].entry)));
        parts.extend(launch_parts(plan, &kernel.steps[0]));
    }
    parts
}

fn flag(is_set: bool) -> String {
    if is_set { "true" } else { "" }.to_owned()
}

fn launch_parts(plan: &Plan, step: &Step) -> [(&'static str, String); 5] {
    let exprs = |exprs: &[Expr]| listed(exprs.iter().map(|expr| canonical(plan, expr)));
    [
        ("grid", exprs(&step.grid)),
        ("block", exprs(&step.block)),
        ("cluster", exprs(&step.cluster)),
        ("shared", exprs(step.shared.as_slice())),
        ("cooperative", flag(step.cooperative)),
    ]
}

fn step(plan: &Plan, step: &Step) -> String {
    let operand = |operand: &Operand| match *operand {
        Operand::Arg(index) => plan.kernel().args[index].name.clone(),
        Operand::Stream => Arg::STREAM.into(),
    };
    let action = match step.action {
        Action::Entry => "entry",
        Action::Call => "call",
        Action::Zero => "zero",
    };
    let (entry, operands) = (entry(plan, &step.entry), step.operands.iter().map(operand));
    let when = step.when.as_ref().map(|when| canonical(plan, when));
    let unused = step.unused_macros.iter();
    let parts = [
        (action, format!("{entry}({})", listed(operands))),
        ("when", when.unwrap_or_default()),
        ("source", step.source.clone().unwrap_or_default()),
        (
            "without",
            sorted(unused.map(|&it| plan.space.params[it].name.clone())),
        ),
    ];
    let parts = parts.into_iter().chain(launch_parts(plan, step));
    let parts = parts.filter(|(_, value)| !value.is_empty());
    let parts = Vec::from_iter(parts.map(|(name, value)| format!("{name} {value}")));
    format!("{{{}}}", parts.join("; "))
}

fn compile_words(plan: &Plan, command: &CompileCommand) -> String {
    let piece = |piece: &CompilePiece| match piece {
        CompilePiece::Plain(Piece::Text(text)) => text.replace('{', "{{"),
        CompilePiece::Plain(piece) => entry(plan, std::slice::from_ref(piece)),
        CompilePiece::Source => "{source}".into(),
        CompilePiece::Output => "{output}".into(),
        CompilePiece::Arch => "{arch}".into(),
        CompilePiece::Entry => "{entry}".into(),
    };
    let word = |word: &Vec<_>| serde_json::json!(String::from_iter(word.iter().map(piece)));
    Vec::from_iter(command.words.iter().map(|it| word(it).to_string())).join(" ")
}

fn command_parts(plan: &Plan, command: &Command) -> [(&'static str, String); 4] {
    let word = |word: &Vec<Piece>| serde_json::json!(entry(plan, word)).to_string();
    let variable = |&index: &usize| plan.space.params[index].name.clone();
    [
        (
            "run",
            command.words.iter().map(word).collect::<Vec<_>>().join(" "),
        ),
        ("metric", command.metric.clone().unwrap_or_default()),
        ("env", sorted(command.variables.iter().map(variable))),
        ("args", parameter_names(plan)),
    ]
}

/// The part `args` of a command or a transfer, in the form that released keys have.
fn parameter_names(plan: &Plan) -> String {
    let names: BTreeSet<_> = plan.space.params.iter().map(|param| &param.name).collect();
    let part = |name| format!("{name} {}", short_digest(format!("i64 = {name}")));
    listed(names.into_iter().map(part))
}

/// An expression and the `let`s that it uses, whatever their spacing and order.
pub fn canonical(plan: &Plan, expr: &Expr) -> String {
    canonical_with(&plan.space.lets, expr)
}

/// The same for an expression that may use these `lets`.
pub fn canonical_with(lets: &[Let], expr: &Expr) -> String {
    let squeezed = |expr: &Expr| {
        let parts = expr.text.split('"').enumerate();
        let part = |(index, part): (usize, &str)| {
            if index % 2 == 0 {
                part.split_whitespace().collect()
            } else {
                format!("\"{part}\"")
            }
        };
        parts.map(part).collect::<String>()
    };
    let mut used = BTreeSet::new();
    for var in expr.vars(lets) {
        if let Var::Let(index) = var {
            let Let { name, expr } = &lets[index];
            used.insert(format!(" where {name}={}", squeezed(expr)));
        }
    }
    squeezed(expr) + &String::from_iter(used)
}

fn default(plan: &Plan, param: &Param) -> String {
    let value = param.default.as_constant().map_or_else(
        || canonical(plan, &param.default),
        |code| param.value(code).to_string(),
    );
    format!(
        "{} = {value}{}",
        param.name,
        if param.define { "" } else { " (no macro)" }
    )
}

fn entry(plan: &Plan, pieces: &[Piece]) -> String {
    let piece = |piece: &Piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Param(index) => format!("{{{}}}", plan.space.params[*index].name),
        Piece::Value(expr) => format!("{{{}}}", canonical(plan, expr)),
    };
    pieces.iter().map(piece).collect()
}

// Keys outlive releases, so these spell each part out rather than lean on a derived format.

fn argument(plan: &Plan, arg: &Arg) -> String {
    match &arg.kind {
        ArgKind::Buffer(buffer) => self::buffer(plan, buffer),
        ArgKind::Computed { element, value } => {
            format!("{} = {}", element.name(), canonical(plan, value))
        }
        ArgKind::Constant { element, bytes } => {
            format!("{} is {}", element.name(), short_digest(bytes))
        }
        ArgKind::Given { ty, sample } => format!("{} is {}", layout(ty), short_digest(sample)),
        ArgKind::Built { ty, fields } => {
            let args = &plan.kernel().args;
            let field = |&(offset, from): &(usize, usize)| format!("{offset} {}", args[from].name);
            format!("{} of {}", layout(ty), listed(fields.iter().map(field)))
        }
    }
}

fn layout(ty: &ValueType) -> String {
    match ty {
        ValueType::Scalar(element) => Element::name(*element).into(),
        ValueType::Pointer => "pointer".into(),
        ValueType::Array(item, count) => format!("[{}; {count}]", layout(item)),
        ValueType::Struct(_, fields) => {
            let fields: String = fields.iter().map(|(_, ty)| layout(ty) + ";").collect();
            format!("{{{fields}}}")
        }
    }
}

fn fill(plan: &Plan, fill: &Option<Fill>) -> String {
    match fill {
        None => "poison".into(),
        Some(Fill::Unspecified) => "uniform -1 1".into(),
        Some(Fill::Constant(bytes)) => format!("constant {}", short_digest(bytes)),
        Some(Fill::UniformFloat(low, high)) => format!("uniform {low} {high}"),
        Some(Fill::UniformInt(low, high)) => {
            format!("uniform {} {}", canonical(plan, low), canonical(plan, high))
        }
        Some(Fill::Expr(expr)) => format!("expr {}", canonical(plan, expr)),
        Some(Fill::Literal(bytes)) => format!("data {}", short_digest(bytes)),
        Some(Fill::File(file)) => format!("data {}", file.digest),
        Some(Fill::List(items)) => {
            let items = items
                .iter()
                .map(|item| self::fill(plan, &Some(item.clone())));
            format!("list {}", listed(items))
        }
    }
}

fn buffer(plan: &Plan, buffer: &Buffer) -> String {
    let len = buffer
        .len
        .as_ref()
        .map_or("null".into(), |len| canonical(plan, len));
    let fill = listed(buffer.fills().map(|it| fill(plan, it)));
    let output = buffer.output.as_ref().map_or("input".into(), |output| {
        let expected = output.expected.as_ref().map_or("", |file| &file.digest);
        let (rtol, atol) = output.nominal_tolerances(buffer.element);
        let (partial, nonfinite) = (output.partial, output.nonfinite);
        let zeros = if output.zeros { " zeros" } else { "" };
        let of_fields = buffer.fields().iter().map(|field| {
            let (rtol, atol) = output.nominal_tolerances(field.element);
            format!(" {rtol} {atol}")
        });
        let of_fields = String::from_iter(of_fields);
        format!("output {rtol} {atol} {partial} {nonfinite} {expected}{zeros}{of_fields}")
    });
    let peers = if buffer.peers { " peers" } else { "" };
    let scratch = if buffer.scratch { " scratch" } else { "" };
    let workspace = if buffer.workspace { " workspace" } else { "" };
    let global = String::from_iter(buffer.global.iter().map(|it| format!(" global {it}")));
    let item = (buffer.structs.as_ref()).map_or(buffer.element.name().into(), |it| layout(&it.ty));
    format!("[{item}; {len}] {fill} {output}{peers}{scratch}{workspace}{global}")
}

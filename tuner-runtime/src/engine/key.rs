//! Keys: all that can change a trial's result, in named parts so that a change can be named.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::backend::Toolchain;
use super::digest::short_digest;
use super::expr::{Expr, Var};
use super::plan::{Arg, ArgKind, Buffer, Element, Fill, Param, Piece, Plan, ValueType};
use crate::device::Device;

/// Raised whenever checking or timing changes so that old results no longer compare.
pub const METHOD_VERSION: u32 = 1;

/// The part of a key that comes from the package. The shape completes it, in each record.
///
/// It holds no budget, no other candidate, no constraint, no line ending and no checkout's path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portable(pub BTreeMap<String, String>);

/// The part of a key that comes from the machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// The compiler.
    pub compiler: String,
    /// The headers from outside the package.
    pub system_headers: String,
    /// The device's model.
    pub device: Device,
    /// See [`METHOD_VERSION`].
    pub method: u32,
}

/// A digest of anything that serialises.
pub fn digest_of(value: &impl Serialize) -> String {
    short_digest(serde_json::to_vec(value).expect("keys hold only text and numbers"))
}

impl Environment {
    /// The environment of `plan` with this compiler and device.
    pub fn new(plan: &Plan, toolchain: &Toolchain, device: &Device) -> Self {
        Self {
            compiler: toolchain.identity.clone(),
            system_headers: format!(
                "{} {}",
                toolchain.system_headers, plan.code.external_headers
            )
            .trim()
            .into(),
            device: device.clone(),
            method: METHOD_VERSION,
        }
    }

    /// What differs in `now`, the device aside.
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

impl Portable {
    /// The key of `plan`.
    pub fn new(plan: &Plan) -> Self {
        let (code, geometry) = (&plan.code, &plan.geometry);
        let exprs = |exprs: &[Expr]| {
            exprs
                .iter()
                .map(|expr| canonical(plan, expr))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let sorted = |items: BTreeSet<String>| items.into_iter().collect::<Vec<_>>().join(", ");
        let defines = code
            .defines
            .iter()
            .map(|(name, expr)| format!("{name} = {}", canonical(plan, expr)));
        let flag = |set: bool| if set { "true" } else { "" }.to_owned();
        let run = code.invocation.clone().unwrap_or_default();
        let words = run
            .words
            .iter()
            .map(|word| serde_json::json!(entry(plan, word)).to_string());
        let variables = run.variables.iter().map(|&at| plan.params[at].name.clone());
        let parts = [
            ("source", code.main.clone()),
            ("include", code.include.join(" ")),
            ("flags", code.flags.join(" ")),
            ("compiler", code.compiler.clone().unwrap_or_default()),
            ("entry", entry(plan, &code.entry)),
            (
                "reference",
                code.reference
                    .as_ref()
                    .map(|pieces| entry(plan, pieces))
                    .unwrap_or_default(),
            ),
            ("defines", sorted(defines.collect())),
            // The default gives the right answer, and the time to beat.
            (
                "defaults",
                sorted(
                    plan.params
                        .iter()
                        .map(|param| default(plan, param))
                        .collect(),
                ),
            ),
            ("grid", exprs(&geometry.grid)),
            ("block", exprs(&geometry.block)),
            ("cluster", exprs(&geometry.cluster)),
            ("shared", exprs(geometry.shared.as_slice())),
            (
                "args",
                plan.args
                    .iter()
                    .map(|arg| format!("{} {}", arg.name, short_digest(argument(plan, arg))))
                    .collect::<Vec<_>>()
                    .join(", "),
            ),
            ("warm l2", flag(plan.warm_cache)),
            ("group", flag(plan.group)),
            ("run", words.collect::<Vec<_>>().join(" ")),
            ("metric", run.metric.clone().unwrap_or_default()),
            ("env", sorted(variables.collect())),
        ];
        let parts = parts
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value));
        let files = code
            .files
            .iter()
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

/// An expression and the `let`s that it uses, whatever their spacing and order.
pub fn canonical(plan: &Plan, expr: &Expr) -> String {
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
    let used = expr
        .vars(&plan.lets)
        .into_iter()
        .filter_map(|var| match var {
            Var::Let(index) => Some(format!(
                " where {}={}",
                plan.lets[index].name,
                squeezed(&plan.lets[index].expr)
            )),
            _ => None,
        });
    squeezed(expr)
        + &used
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<String>()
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
        Piece::Param(index) => format!("{{{}}}", plan.params[*index].name),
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
    }
}

fn layout(ty: &ValueType) -> String {
    match ty {
        ValueType::Scalar(element) => Element::name(*element).into(),
        ValueType::Array(item, count) => format!("[{}; {count}]", layout(item)),
        ValueType::Struct(_, fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(_, ty)| layout(ty) + ";")
                .collect::<String>()
        ),
    }
}

fn buffer(plan: &Plan, buffer: &Buffer) -> String {
    let len = buffer
        .len
        .as_ref()
        .map_or("null".into(), |len| canonical(plan, len));
    let fill = match &buffer.fill {
        None => "poison".into(),
        Some(Fill::Constant(bytes)) => format!("constant {}", short_digest(bytes)),
        Some(Fill::UniformFloat(low, high)) => format!("uniform {low} {high}"),
        Some(Fill::UniformInt(low, high)) => {
            format!("uniform {} {}", canonical(plan, low), canonical(plan, high))
        }
        Some(Fill::Expr(expr)) => format!("expr {}", canonical(plan, expr)),
        Some(Fill::Literal(bytes)) => format!("data {}", short_digest(bytes)),
        Some(Fill::File(file)) => format!("data {}", file.digest),
    };
    let output = buffer.output.as_ref().map_or("input".into(), |output| {
        let expected = output.expected.as_ref().map_or("", |file| &file.digest);
        format!(
            "output {} {} {} {} {expected}",
            output.rtol, output.atol, output.partial, output.nonfinite
        )
    });
    let peers = if buffer.peers { " peers" } else { "" };
    let scratch = if buffer.scratch { " scratch" } else { "" };
    format!(
        "[{}; {len}] {fill} {output}{peers}{scratch}",
        buffer.element.name()
    )
}

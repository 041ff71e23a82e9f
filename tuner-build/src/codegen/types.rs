//! A kernel's public types and constants: `Shape`, `Config`, the default and the winners.

use tuner_core::expr::{Expr, Var};
use tuner_core::plan::{ArgKind, Buffer, Kind, Param, ValueType, Values};
use tuner_core::score::Score;
use tuner_core::select::Bound;
use tuner_engine::artifacts::{Provenance, Winner};
use tuner_engine::backends::host;

use super::Kernel;
use super::layout::{Code, Writer};
use super::names::Names;
use super::shared::{Shared, type_names};
use super::text::{self, microseconds, quoted, string};

const DERIVES: &str = "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]";

/// The structs that a kernel takes, with their names in its module.
pub(super) struct Structs<'a> {
    exported: Vec<(&'a ValueType, String)>,
    /// The name of the struct that has the lengths of its workspaces.
    pub workspace: String,
}

impl<'a> Structs<'a> {
    /// Re-exports them from the shared module, so that one value serves several kernels.
    pub fn export(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) -> Self {
        let mut names = type_names();
        let mut exported = Vec::new();
        let given = kernel.args().filter_map(|arg| match &arg.kind {
            ArgKind::Given { ty, .. } => Some(ty),
            ArgKind::Buffer(buffer) => Some(&buffer.structs.as_ref()?.ty),
            _ => None,
        });
        let mut pending: Vec<_> = given.rev().collect();
        while let Some(ty) = pending.pop() {
            match ty {
                ValueType::Array(item, _) => pending.push(item),
                ValueType::Struct(name, fields)
                    if exported.iter().all(|&(known, _)| known != ty) =>
                {
                    let (there, here) = (shared.value_type(ty), names.claim(name));
                    let alias = if there == here {
                        String::new()
                    } else {
                        format!(" as {here}")
                    };
                    if exported.is_empty() {
                        out.gap();
                    }
                    out.line(format!("pub use self::shared::{there}{alias};"));
                    exported.push((ty, here));
                    pending.extend(fields.iter().rev().map(|(_, ty)| ty));
                }
                _ => {}
            }
        }
        let in_buffers = kernel
            .args()
            .filter_map(|arg| arg.buffer()?.structs.as_ref());
        in_buffers.for_each(|structs| shared.on_device(&structs.ty));
        Self {
            exported,
            workspace: names.claim("Workspace"),
        }
    }

    /// The Rust type of what `buffer` holds.
    pub fn item(&self, buffer: &Buffer) -> String {
        match &buffer.structs {
            Some(structs) => self.spell(&structs.ty),
            None => text::element(buffer.element),
        }
    }

    /// The Rust type of `ty`.
    pub fn spell(&self, ty: &ValueType) -> String {
        match ty {
            ValueType::Scalar(element) => text::element(*element),
            ValueType::Pointer => unreachable!("the launcher builds a struct that has one"),
            ValueType::Array(item, count) => format!("[{}; {count}]", self.spell(item)),
            ValueType::Struct(..) => {
                let exported = self.exported.iter().find(|&&(known, _)| known == ty);
                exported
                    .expect("every argument's struct is exported")
                    .1
                    .clone()
            }
        }
    }
}

/// The value of `expr`, if that is the same for every shape, config and device.
pub(super) fn fixed_value(kernel: &Kernel, expr: &Expr) -> Option<i64> {
    let plan = kernel.plan;
    let anywhere = plan.at(host::cpu(), &[]);
    let only_lets = expr
        .vars(&plan.space.lets)
        .iter()
        .all(|var| matches!(var, Var::Let(_)));
    only_lets.then(|| expr.eval(&anywhere.scope(&[])).ok())?
}

pub(super) fn write<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    shape(out, kernel);
    config(out, kernel);
    default(out, kernel);
    winners(out, kernel, shared);
}

fn shape(out: &mut Writer, kernel: &Kernel) {
    let names = &kernel.plan.space.shape_fields;
    out.paragraph(format!("/// The size of a problem.\n{DERIVES}"));
    out.block("pub struct Shape", |out| {
        for (name, field) in names.iter().zip(&kernel.shape_fields) {
            let name = quoted(name);
            out.line(format!("/// {name} in tuner.toml.\npub {field}: usize,"));
        }
    });
    display(out, "Shape", names.iter().zip(&kernel.shape_fields));
}

fn config(out: &mut Writer, kernel: &Kernel) {
    let params = kernel.params();
    out.paragraph(format!("/// One value for each parameter.\n{DERIVES}"));
    out.block("pub struct Config", |out| {
        for (param, field) in params.iter().zip(&kernel.config_fields) {
            let ty = match param.values {
                Values::Ints(_) => "i64",
                Values::Bools(_) => "bool",
                Values::Strings(_) => "&'static str",
            };
            let (name, space) = (quoted(&param.name), space(param));
            out.line(format!("/// {name}, {space}.\npub {field}: {ty},"));
        }
    });
    let names = params.iter().map(|param| &param.name);
    display(out, "Config", names.zip(&kernel.config_fields));
}

/// Describes the values that the search could choose from.
fn space(param: &Param) -> String {
    const MOST_LISTED: usize = 8;
    let codes = param.codes();
    if codes.len() > MOST_LISTED {
        return format!("tuned over {} values", codes.len());
    }
    let values: Vec<_> = codes
        .into_iter()
        .map(|code| text::value(&param.value(code)))
        .collect();
    format!("tuned over {}", quoted(&values.join(", ")))
}

/// `Display` as `NAME = value, ...`.
fn display<'a>(out: &mut Writer, ty: &str, fields: impl Iterator<Item = (&'a String, &'a String)>) {
    let (labels, values): (Vec<_>, Vec<_>) = fields
        .map(|(name, field)| {
            (
                format!("{} = {{}}", name.replace('{', "{{").replace('}', "}}")),
                format!("self.{field}"),
            )
        })
        .unzip();
    out.gap();
    out.block(format!("impl rt::fmt::Display for {ty}"), |out| {
        out.block(
            "fn fmt(&self, f: &mut rt::fmt::Formatter<'_>) -> rt::fmt::Result",
            |out| {
                let arguments = ["f".into(), string(&labels.join(", "))]
                    .into_iter()
                    .chain(values);
                out.code(Code::call("write!", arguments));
            },
        );
    });
}

fn default(out: &mut Writer, kernel: &Kernel) {
    let (parameters, call, device) = match kernel.plan.kind() {
        Kind::Cuda => (
            "shape: Shape, gpu: &rt::Gpu",
            "default_on_gpu::<Spec>(shape, gpu)",
            "`gpu`",
        ),
        Kind::Command => (
            "shape: Shape",
            "default_for_command::<Spec>(shape)",
            "this machine",
        ),
        _ => ("shape: Shape", "default_on_host::<Spec>(shape)", "this CPU"),
    };
    // In a group, the default may depend on its size.
    if !kernel.plan.is_group() {
        out.paragraph(format!(
            "\
impl Config {{
    /// The default config at `shape` on {device}.
    ///
    /// # Errors
    /// If a default's expression has no value there.
    pub fn default_for({parameters}) -> rt::Result<Self> {{
        rt::{call}
    }}
}}"
        ));
    }
    if let Some(config) = fixed_default(kernel) {
        out.paragraph("/// The default config: the baseline of tuning, and the fallback.");
        out.assign("pub const DEFAULT: Config", kernel.config(&config));
    }
}

/// The default config, if it is the same for every shape and device.
pub(super) fn fixed_default(kernel: &Kernel) -> Option<Vec<i64>> {
    let defaults = kernel.params().iter().map(|param| &param.default);
    defaults.map(|expr| fixed_value(kernel, expr)).collect()
}

fn winners<'a>(out: &mut Writer, kernel: &Kernel<'a>, shared: &mut Shared<'a>) {
    let mut names = Names::besides(&["DEFAULT", "RULES", "WINNERS"]);
    let mut entries = Vec::new();
    for winner in &kernel.artifacts.winners {
        let shape = kernel.plan.describe_shape(&winner.shape);
        let name = names.constant(&format!("{} {shape}", winner.device.name));
        out.paragraph(comment(winner, &shape));
        let config = kernel.config(&winner.config);
        out.assign(format!("pub const {name}: Config"), config);
        let fields = [
            ("device", string(&winner.device.name).into()),
            ("shape", kernel.shape(&winner.shape)),
            ("config", name.into()),
            ("time_us", microseconds(winner.score.value).into()),
            (
                "default_time_us",
                microseconds(winner.default_score.value).into(),
            ),
            ("__record", record(winner, &shape, shared)),
        ];
        entries.push(Code::record("rt::Winner", fields));
    }
    out.paragraph("/// The best config for each device and shape that was tuned.");
    out.assign(
        "pub const WINNERS: &[rt::Winner<Shape, Config>]",
        Code::slice(entries),
    );
}

fn comment(winner: &Winner, shape: &str) -> String {
    let (score, default_score) = (&winner.score, &winner.default_score);
    let exact = |score: &Score| match score.unitless {
        true => score.to_string(),
        false => format!("{:.2} µs", score.value),
    };
    let shape = if shape.is_empty() {
        String::new()
    } else {
        format!(" for {}", quoted(shape))
    };
    format!(
        "/// The winner{shape} on {}.\n///\n\
         /// {:.2}× as fast as the default: {} against {}.",
        quoted(&winner.device.name),
        default_score.value / score.value,
        exact(score),
        exact(default_score),
    )
}

fn bound(bound: &Bound) -> Code {
    let number = |value: u64| i64::try_from(value).map_or("u64::MAX".into(), text::number);
    let fields = [
        ("field", format!("{:?}", bound.field)),
        ("least", number(bound.least)),
        ("most", number(bound.most)),
    ];
    Code::record("rt::Bound", fields)
}

fn record<'a>(winner: &'a Winner, shape: &str, shared: &mut Shared<'a>) -> Code {
    let provenance = match &winner.provenance {
        Provenance::Tuned => "rt::Provenance::Tuned".into(),
        Provenance::Shipped => "rt::Provenance::Shipped".into(),
        Provenance::Stale(change) => Code::call("rt::Provenance::Stale", [string(change)]),
    };
    let fields = [
        (
            "device",
            format!("&shared::{}", shared.device(&winner.device)).into(),
        ),
        ("shape", string(shape).into()),
        ("reusable", winner.reusable.to_string().into()),
        ("bounds", Code::slice(winner.bounds.iter().map(bound))),
        ("provenance", provenance),
        ("program", format!("{:?}", winner.program).into()),
        ("image", format!("{:?}", winner.image).into()),
    ];
    Code::record("rt::Record", fields)
}

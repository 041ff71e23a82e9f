//! A kernel's arguments.

use tuner_core::expr::Var;
use tuner_core::plan::{Arg, ArgKind, Buffer, Element, Fill, Output, Stage, Structs, ValueType};

use super::built::Builder;
use super::files::Files;
use super::fill::{self, Unspecified};
use super::names::{RustNames, is_identifier};
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, nearest};
use super::snapshot::Snapshot;
use super::space::{SpaceTable, Uses};
use super::types::{ArgType, Types};
use super::{literal, steps};

const MAX_ARGS: Limit = Limit(128, "arguments");
const MAX_WORKSPACE_CONFIGS: Limit = Limit(
    4096,
    "combinations of the parameters that the workspaces' lengths use",
);

const SCALAR_KEYS: [&str; 3] = ["value", "sample", "fields"];
const BUFFER_KEYS: [&str; 4] = ["len", "fill", "align", "global"];
const OUTPUT_KEYS: [&str; 8] = [
    "workspace",
    "scratch",
    "rtol",
    "atol",
    "expected",
    "partial",
    "nonfinite",
    "zeros",
];

/// Reads `list`, which is the `args` of `kernel`.
pub(super) fn read(
    kernel: &Node,
    list: &Node,
    space: &SpaceTable,
    snapshot: &Snapshot,
    types: &Types,
    files: &mut Files,
) -> Parsed<Vec<Arg>> {
    MAX_ARGS.check(&list.key_span, list.list()?.len())?;
    let (mut names, mut args) = (RustNames::default(), Vec::new());
    let mut keys = vec!["name", "type"];
    keys.extend(SCALAR_KEYS.iter().chain(&BUFFER_KEYS).chain(&OUTPUT_KEYS));
    for table in list.list()? {
        table.only(&keys)?;
        let name = names.add_named(table)?;
        let names_it = |list: &Node| {
            list.items()
                .iter()
                .any(|it| it.text().is_ok_and(|it| it == name))
        };
        let mut preparing = steps::tables(kernel, Stage::Prepare).iter();
        let reader = Reader {
            table,
            name: &name,
            space,
            snapshot,
            is_prepared: preparing.any(|step| step.get("args").is_none_or(names_it)),
        };
        let kind = match types.argument(table.require("type", "\"&[f32]\"")?)? {
            ArgType::Value(ty) => reader.by_value(ty)?,
            ArgType::Slice {
                item,
                mutable,
                optional,
            } => ArgKind::Buffer(reader.buffer(item, mutable, optional, files)?),
            ArgType::Peers { .. } if !space.group => {
                let message = format!("`{name}` holds every rank's pointer, and there is no group");
                return Err(table.problem(message, "add `group = true` to the kernel"));
            }
            ArgType::Peers { element, mutable } => {
                let what = format!("`{name}`, which holds every rank's pointer");
                table.refuse(&["workspace", "global"], &what, "remove it")?;
                ArgKind::Buffer(Buffer {
                    peers: true,
                    ..reader.buffer(ValueType::Scalar(element), mutable, false, files)?
                })
            }
        };
        args.push(Arg {
            name,
            kind,
            part_of: None,
        });
    }
    for (own, table) in list.list()?.iter().enumerate() {
        let args = &mut args;
        let builder = Builder {
            args,
            own,
            space,
            types,
        };
        table.optional("fields", |node| builder.read(node))?;
    }
    let workspaces = args.iter().filter_map(|arg| arg.buffer()?.len.as_ref());
    let params = space.space.params_in(workspaces);
    MAX_WORKSPACE_CONFIGS.check(&list.key_span, space.space.count(&params))?;
    let is_checked = |arg: &Arg| matches!(&arg.kind, ArgKind::Buffer(buffer) if buffer.output.is_some() && buffer.len.is_some() && !buffer.scratch && !buffer.workspace);
    if !args.iter().any(is_checked) {
        return Err(list.problem(
            "there is no output to check",
            "give each buffer that the kernel writes the type `&mut [T]` and a `len`",
        ));
    }
    Ok(args)
}

/// The scalar `name`, whose value `node` gives as a number or as an expression.
pub(super) fn computed(
    node: &Node,
    name: &str,
    element: Element,
    space: &SpaceTable,
) -> Parsed<ArgKind> {
    if !matches!(node.value, Value::Text(..)) {
        let bytes = literal::scalar(node, element)?;
        return Ok(ArgKind::Constant { element, bytes });
    }
    if element.is_narrow_float() {
        let bits = if element.size() == 1 { "an 8" } else { "a 16" };
        let message = format!("`{name}` is {bits}-bit float, which no expression gives");
        return Err(node.problem(message, "use a number, as in `value = 0.5`, or a `sample`"));
    }
    let value = space.expr(node, Uses::All)?;
    Ok(ArgKind::Computed { element, value })
}

/// Reads one argument's table.
struct Reader<'a> {
    table: &'a Node,
    name: &'a str,
    space: &'a SpaceTable,
    snapshot: &'a Snapshot,
    /// Whether a step of `prepare` is given it.
    is_prepared: bool,
}

impl Reader<'_> {
    fn by_value(&self, ty: ValueType) -> Parsed<ArgKind> {
        let Self { table, name, .. } = *self;
        table.refuse(
            &[&BUFFER_KEYS[..], &OUTPUT_KEYS].concat(),
            &format!("`{name}`, which is no buffer"),
            "remove it, or use the type `&[T]` or `&mut [T]`",
        )?;
        if table.get("fields").is_some() {
            if !matches!(ty, ValueType::Struct(..)) {
                table.refuse(
                    &["fields"],
                    &format!("`{name}`, which is no struct"),
                    "use `value`",
                )?;
            }
            let what = format!("`{name}`, which is built from its `fields`");
            table.refuse(&["value", "sample"], &what, "remove one of the two")?;
            let fields = Vec::new();
            return Ok(ArgKind::Built { ty, fields });
        }
        if ty.has_pointers() {
            let message =
                format!("the struct `{name}` holds a pointer, so the launcher must build it");
            let help = "list each buffer in `args`, and name it here, as in `fields = { data = \"x\", count = \"n\" }`";
            return Err(table.problem(message, help));
        }
        let element = match ty {
            ValueType::Scalar(element) if table.get("sample").is_none() => element,
            _ => {
                let help = "keep `value` for a scalar that the launcher computes, or else `sample`";
                let what = format!("`{name}`, which the caller passes");
                table.refuse(&["value"], &what, help)?;
                let sample = literal::sample(table.require("sample", "{ field = 1.0 }")?, &ty)?;
                return Ok(ArgKind::Given { ty, sample });
            }
        };
        let value = table.get("value").cloned();
        let node = value.map_or_else(|| self.implied_value(), Ok)?;
        computed(&node, name, element, self.space)
    }

    /// The `value` of a scalar that has none: the shape field, parameter or `let` of its name.
    fn implied_value(&self) -> Parsed<Node> {
        let name = self.name;
        let names = self.space.names().filter(|(_, var)| *var != Var::Index);
        let known: Vec<&str> = names.map(|(name, _)| name).collect();
        let mut alike = known.clone();
        alike.retain(|other| other.eq_ignore_ascii_case(name));
        let found = match alike[..] {
            [only] => only,
            _ if alike.contains(&name) => name,
            _ => {
                let example = nearest(name, &known).unwrap_or("expression");
                return Err(self.table.problem(
                    format!("the scalar `{name}` has no value"),
                    format!(
                        "no shape field or parameter has its name: add `value = \"{example}\"` \
                         for the launcher to compute it, or `sample = 1` for the caller to pass it"
                    ),
                ));
            }
        };
        Ok(Node {
            value: Value::Text(found.to_owned(), None),
            ..self.table.clone()
        })
    }

    fn buffer(
        &self,
        item: ValueType,
        mutable: bool,
        optional: bool,
        files: &mut Files,
    ) -> Parsed<Buffer> {
        let Self {
            table, name, space, ..
        } = *self;
        let what = format!("the buffer `{name}`");
        table.refuse(&SCALAR_KEYS, &what, "give its contents with `fill`")?;
        if !mutable {
            let help = "remove it, or make it an output with the type `&mut [T]`";
            table.refuse(&OUTPUT_KEYS, &format!("the input `{name}`"), help)?;
        }
        let workspace = table.optional("workspace", Node::boolean)?.unwrap_or(false);
        let scratch = table.optional("scratch", Node::boolean)?.unwrap_or(false);
        let len = if optional && !workspace && table.get("len").is_none() {
            let what = format!("`{name}`, which is null in tuning");
            table.refuse(&["fill", "expected"], &what, "give it a `len`")?;
            None
        } else {
            let uses = if workspace { Uses::All } else { Uses::Instance };
            let node = table.require("len", "\"n\"")?;
            Some(space.expr(node, uses).map_err(|problem| match space.expr(node, Uses::All) {
                Ok(_) if mutable => {
                    let help = format!("{}. Only the `len` of scratch space may use one, with `workspace = true`", problem.help);
                    problem.with_help(help)
                }
                _ => problem,
            })?)
        };
        if workspace {
            let what = format!("the workspace `{name}`, which is neither filled nor compared");
            let help = "remove it; to clear the buffer, add the step `{ zero = \"NAME\" }`";
            table.refuse(
                &[&OUTPUT_KEYS[1..], &["fill"]].concat(),
                &what,
                &help.replace("NAME", name),
            )?;
        } else if scratch {
            let what = format!("`{name}`, which is scratch and never compared");
            table.refuse(&OUTPUT_KEYS[2..], &what, "remove it")?;
        }
        let mut fills = fill::Reader {
            table,
            space,
            files,
            unspecified: match (scratch, mutable || len.is_none(), self.is_prepared) {
                (true, ..) => Unspecified::Zeros,
                (_, true, _) => Unspecified::Nothing,
                (.., true) => Unspecified::Prepared,
                _ => Unspecified::Random,
            },
        };
        let by_field = table
            .get("fill")
            .is_some_and(|it| fill::is_by_field(it, &item));
        let (element, fill, fields) = match fill::only_element(&item).filter(|_| !by_field) {
            Some(element) => (
                element,
                fills.fill(table.get("fill"), name, element, &item)?,
                Vec::new(),
            ),
            None => {
                let what = format!("`{name}`, whose structs are compared field by field");
                table.refuse(
                    &["expected"],
                    &what,
                    "name a `reference` that computes the answer",
                )?;
                let fields = fills.fields(name, &item)?;
                // This is for the padding.
                let zeros = fields[0].fill.as_ref().map(|_| Fill::Constant(vec![0]));
                (Element::U8, zeros, fields)
            }
        };
        let align = table.optional("align", |node| match node.integer(1u32, 256)? {
            align if align.is_power_of_two() => Ok(align),
            _ => Err(node.problem(
                "`align` is not a power of two",
                "give it in bytes, such as 16",
            )),
        })?;
        Ok(Buffer {
            element,
            len,
            optional,
            align: align.unwrap_or(1).max(item.align() as u32),
            fill,
            output: mutable
                .then(|| self.output(element, &item, files))
                .transpose()?,
            peers: false,
            scratch,
            workspace,
            global: table.optional("global", |node| self.global(node, mutable || optional))?,
            structs: matches!(item, ValueType::Struct(..)).then_some(Structs { ty: item, fields }),
        })
    }

    fn global(&self, node: &Node, is_other_type: bool) -> Parsed<String> {
        let name = node.text()?.trim();
        if is_other_type {
            let help =
                "give it the type `&[T]`: the program sets a global, and the kernel reads it";
            return Err(node.problem("a global can only be an input", help));
        }
        if !name.split("::").all(is_identifier) {
            let message = "`global` is not the name of a variable";
            return Err(node.problem(message, "write it as in \"d_filter\" or \"ns::table\""));
        }
        let last = name.rsplit(':').next().unwrap_or(name);
        if !self
            .snapshot
            .texts
            .iter()
            .any(|(_, text)| text.mentions(last))
        {
            let message = format!("the source has no global variable `{name}`");
            return Err(node.problem(message, "spell it as the source does"));
        }
        Ok(name.into())
    }

    fn output(&self, element: Element, item: &ValueType, files: &mut Files) -> Parsed<Output> {
        let table = self.table;
        let tolerance = |node: &Node| match node.number()? {
            value if value.is_finite() && value >= 0.0 => Ok(value),
            value => {
                let message = format!("`{}` is {value}", node.key);
                Err(node.problem(message, "a tolerance is finite and not negative"))
            }
        };
        let expected = table.optional("expected", |node| match node.value {
            Value::Table(_) => {
                node.only(&["file"])?;
                files.array(node.require("file", "\"x.npy\"")?, element, item)
            }
            _ => files.array(node, element, item),
        })?;

        Ok(Output {
            rtol: table.optional("rtol", tolerance)?,
            atol: table.optional("atol", tolerance)?,
            expected,
            partial: table.optional("partial", Node::boolean)?.unwrap_or(false),
            nonfinite: table.optional("nonfinite", Node::boolean)?.unwrap_or(false),
            zeros: table.optional("zeros", Node::boolean)?.unwrap_or(false),
        })
    }
}

//! A kernel's arguments.

use tuner_core::expr::Var;
use tuner_core::plan::{Arg, ArgKind, Buffer, Element, Fill, Output, ValueType};

use super::files::Files;
use super::literal;
use super::names::RustNames;
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, nearest};
use super::space::{SpaceTable, Uses};
use super::types::{ArgType, Types};

const MAX_ARGS: Limit = Limit(128, "arguments");

const SCALAR_KEYS: [&str; 2] = ["value", "sample"];
const BUFFER_KEYS: [&str; 3] = ["len", "fill", "align"];
const OUTPUT_KEYS: [&str; 7] = [
    "scratch",
    "rtol",
    "atol",
    "expected",
    "partial",
    "nonfinite",
    "zeros",
];

pub(super) fn read(
    list: &Node,
    space: &SpaceTable,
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
        let reader = Reader {
            table,
            name: &name,
            space,
        };
        let kind = match types.argument(table.require("type", "\"&[f32]\"")?)? {
            ArgType::Value(ty) => reader.by_value(ty)?,
            ArgType::Slice {
                element,
                mutable,
                optional,
            } => ArgKind::Buffer(reader.buffer(element, mutable, optional, files)?),
            ArgType::Peers { .. } if !space.group => {
                let message = format!("`{name}` holds every rank's pointer, and there is no group");
                return Err(table.problem(message, "add `group = true` to the kernel"));
            }
            ArgType::Peers { element, mutable } => ArgKind::Buffer(Buffer {
                peers: true,
                ..reader.buffer(element, mutable, false, files)?
            }),
        };
        args.push(Arg { name, kind });
    }
    let is_checked = |arg: &Arg| matches!(&arg.kind, ArgKind::Buffer(buffer) if buffer.output.is_some() && buffer.len.is_some() && !buffer.scratch);
    if !args.iter().any(is_checked) {
        return Err(list.problem(
            "there is no output to check",
            "give each buffer that the kernel writes the type `&mut [T]` and a `len`",
        ));
    }
    Ok(args)
}

/// Reads one argument's table.
struct Reader<'a> {
    table: &'a Node,
    name: &'a str,
    space: &'a SpaceTable,
}

impl Reader<'_> {
    fn by_value(&self, ty: ValueType) -> Parsed<ArgKind> {
        let Self { table, name, .. } = *self;
        table.refuse(
            &[&BUFFER_KEYS[..], &OUTPUT_KEYS].concat(),
            &format!("`{name}`, which is no buffer"),
            "remove it, or use the type `&[T]` or `&mut [T]`",
        )?;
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
        if !matches!(node.value, Value::Text(..)) {
            let bytes = literal::scalar(&node, element)?;
            return Ok(ArgKind::Constant { element, bytes });
        }
        if matches!(element, Element::F16 | Element::Bf16) {
            let message = format!("`{name}` is a 16-bit float, which no expression gives");
            return Err(node.problem(message, "use a number, as in `value = 0.5`, or a `sample`"));
        }
        let value = self.space.expr(&node, Uses::All)?;
        Ok(ArgKind::Computed { element, value })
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
        element: Element,
        mutable: bool,
        optional: bool,
        files: &mut Files,
    ) -> Parsed<Buffer> {
        let Self { table, name, space } = *self;
        let what = format!("the buffer `{name}`");
        table.refuse(&SCALAR_KEYS, &what, "give its contents with `fill`")?;
        if !mutable {
            let help = "remove it, or make it an output with the type `&mut [T]`";
            table.refuse(&OUTPUT_KEYS, &format!("the input `{name}`"), help)?;
        }
        let len = if optional && table.get("len").is_none() {
            let what = format!("`{name}`, which is null in tuning");
            table.refuse(&["fill", "expected"], &what, "give it a `len`")?;
            None
        } else {
            Some(space.expr(table.require("len", "\"n\"")?, Uses::Instance)?)
        };
        let scratch = table.optional("scratch", Node::boolean)?.unwrap_or(false);
        if scratch {
            let what = format!("`{name}`, which is scratch and never compared");
            table.refuse(&OUTPUT_KEYS[1..], &what, "remove it")?;
        }
        let fill = match table.get("fill") {
            Some(node) => Some(self.fill(node, element, files)?),
            None if scratch => Some(Fill::Constant(vec![0; element.size()])),
            None if mutable || len.is_none() => None,
            None if element.is_float() => Some(Fill::Unspecified),
            None => {
                return Err(table.problem(
                    format!("the integer input `{name}` needs a `fill`"),
                    "random indices would crash a kernel or let it skip its work; say what it \
                     holds, as in `fill = { uniform = [0, \"n\"] }` or `fill = { expr = \"i\" }`",
                ));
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
            align: align.unwrap_or(1).max(element.size() as u32),
            fill,
            output: mutable.then(|| self.output(element, files)).transpose()?,
            peers: false,
            scratch,
        })
    }

    fn output(&self, element: Element, files: &mut Files) -> Parsed<Output> {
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
                files.array(node.require("file", "\"x.npy\"")?, element)
            }
            _ => files.array(node, element),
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

    fn fill(&self, node: &Node, element: Element, files: &mut Files) -> Parsed<Fill> {
        const FORMS: &str = "a number, a list, `{ uniform = [low, high] }`, `{ expr = \"i\" }` \
                             or `{ file = \"x.npy\" }`";
        let entries = match &node.value {
            Value::Text(..) => return Err(node.mismatch(FORMS)),
            Value::List(items) => return literal::scalars(items, element).map(Fill::Literal),
            Value::Table(entries) => entries,
            _ => return literal::scalar(node, element).map(Fill::Constant),
        };
        node.only(&["uniform", "expr", "file"])?;
        let [form] = &entries[..] else {
            return Err(node.problem("`fill` takes exactly one form", format!("use {FORMS}")));
        };
        match &*form.key {
            "expr" => self.space.expr(form, Uses::Element).map(Fill::Expr),
            "file" => files.array(form, element).map(Fill::File),
            _ => self.uniform(form, element),
        }
    }

    fn uniform(&self, node: &Node, element: Element) -> Parsed<Fill> {
        let [low, high] = node.list()? else {
            return Err(node.problem(
                "`uniform` takes two bounds",
                "write `uniform = [low, high]`",
            ));
        };
        if !element.is_float() {
            let bound = |node| self.space.expr(node, Uses::Instance);
            return Ok(Fill::UniformInt(bound(low)?, bound(high)?));
        }
        let bound = |node| literal::scalar(node, element).and_then(|_| node.number());
        let (low, high) = (bound(low)?, bound(high)?);
        if low < high && (high - low).is_finite() {
            return Ok(Fill::UniformFloat(low, high));
        }
        let help = "use finite bounds, the lower one first";
        Err(node.problem("the range of `uniform` is empty or endless", help))
    }
}

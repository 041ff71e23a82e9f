//! The types of arguments, and `[struct.NAME]` tables.

use tuner_core::plan::{Element, ValueType};

use super::names::RustNames;
use super::node::Node;
use super::problem::{Limit, Parsed, Problem};

const MAX_STRUCTS: Limit = Limit(64, "structs");
const MAX_FIELDS: Limit = Limit(256, "fields in a struct");
const MAX_DEPTH: Limit = Limit(16, "levels of nesting in a struct");
/// What every CUDA version can pass to a kernel.
const MAX_STRUCT_BYTES: Limit = Limit(4096, "bytes in a struct");

/// Types that generated modules define or use.
const RESERVED: [&str; 5] = ["Kernel", "Shape", "Config", "Option", "Result"];

const C_NAMES: [(&str, &str); 14] = [
    ("__nv_fp8_e4m3", "f8e4m3"),
    ("__nv_fp8_e5m2", "f8e5m2"),
    ("float8_e4m3fn", "f8e4m3"),
    ("float8_e5m2", "f8e5m2"),
    ("float", "f32"),
    ("double", "f64"),
    ("half", "f16"),
    ("__half", "f16"),
    ("__nv_bfloat16", "bf16"),
    ("int", "i32"),
    ("unsigned", "u32"),
    ("unsignedint", "u32"),
    ("long", "i64"),
    ("size_t", "usize"),
];

/// What a pointer may point to, besides the types.
const VOID: [&str; 2] = ["c_void", "void"];

/// The `type` of an argument.
pub(super) enum ArgType {
    Slice {
        /// A scalar or a struct.
        item: ValueType,
        mutable: bool,
        optional: bool,
    },
    /// Every rank's pointer to a buffer.
    Peers {
        element: Element,
        mutable: bool,
    },
    Value(ValueType),
}

/// The spec's `[struct.NAME]` tables.
pub(super) struct Types<'a>(&'a [Node]);

impl<'a> Types<'a> {
    /// Checks every struct, used or not.
    pub fn read(spec: &'a Node) -> Parsed<Self> {
        let types = Self(spec.entries_of("struct")?);
        if let Some(last) = types.0.last() {
            MAX_STRUCTS.check(&last.key_span, types.0.len())?;
        }
        RustNames::check(types.0)?;
        for table in types.0 {
            // Specs could have structs of these names before they were types of their own.
            let is_taken = |it| !matches!(it, Element::F8E4M3 | Element::F8E5M2);
            if RESERVED.contains(&&*table.key) || element(&table.key).is_some_and(is_taken) {
                let message = format!("`{}` is already the name of a type", table.key);
                let help = "rename the struct; its name need not match the one in C";
                return Err(Problem::new(&table.key_span, message, help));
            }
            types.structure(table, &[], 0)?;
        }
        Ok(types)
    }

    pub fn argument(&self, node: &Node) -> Parsed<ArgType> {
        let text = compact(node)?;
        let mutable = between(&text, "&[*mut", "]");
        if let Some(name) = mutable.or(between(&text, "&[*const", "]")) {
            return Ok(ArgType::Peers {
                element: element(name).ok_or_else(|| unknown(node, name, &[]))?,
                mutable: mutable.is_some(),
            });
        }
        let inner = between(&text, "Option<", ">");
        let slice = inner.unwrap_or(&text);
        let mutable = between(slice, "&mut[", "]");
        if let Some(name) = mutable.or(between(slice, "&[", "]")) {
            let item = self.value(node, name, &[], 0)?;
            if item.has_pointers() {
                let help = "the tuner could not give them values: pass offsets into another buffer instead";
                return Err(node.problem("a buffer cannot hold pointers", help));
            } else if let ValueType::Array(..) = item {
                let help = "make it a buffer of their items, or of a struct with one such field";
                return Err(node.problem("a buffer cannot hold arrays", help));
            }
            return Ok(ArgType::Slice {
                item,
                mutable: mutable.is_some(),
                optional: inner.is_some(),
            });
        }
        if text.contains(['&', '*', '[', '<']) && complex_part(&text).is_none() {
            return Err(node.problem(
                format!("`{}` is not a type of argument", node.text()?),
                "use a scalar such as `f32`, `&[T]`, `&mut [T]`, an `Option` of a slice, or a struct",
            ));
        }
        self.value(node, &text, &[], 0).map(ArgType::Value)
    }

    /// What the pointers in a field of a struct, by their names, point to. `None` is anything.
    pub fn pointee(&self, (owner, field): (&str, &str)) -> Option<ValueType> {
        let fields = self
            .0
            .iter()
            .find(|table| table.key == owner)?
            .items_of("fields");
        let has_name = |it: &&Node| {
            it.get("name")
                .is_some_and(|it| it.text().is_ok_and(|it| it == field))
        };
        let node = fields.iter().find(has_name)?.get("type")?;
        let text = compact(node).ok()?;
        let pointer = text.trim_start_matches('[').split(';').next()?;
        self.value(node, pointee_name(pointer)?, &[], 0).ok()
    }

    /// The type called `text`, inside the structs `open`.
    fn value(&self, node: &Node, text: &str, open: &[&str], depth: usize) -> Parsed<ValueType> {
        MAX_DEPTH.check(&node.span, depth)?;
        let own = self.0.iter().find(|table| table.key == text);
        if let Some(element) = element(text).filter(|_| own.is_none()) {
            return Ok(ValueType::Scalar(element));
        }
        if let Some(pointee) = pointee_name(text) {
            let is_struct = self.0.iter().any(|table| table.key == pointee);
            if !is_struct && !VOID.contains(&pointee) {
                self.value(node, pointee, open, depth + 1)?;
            }
            return Ok(ValueType::Pointer);
        }
        if let Some((item, count)) = between(text, "[", "]").and_then(|text| text.rsplit_once(';'))
        {
            let Ok(count @ 1..) = count.parse::<usize>() else {
                let message = format!("`{count}` is not the length of an array");
                return Err(node.problem(message, "use a positive integer, as in `[f32; 4]`"));
            };
            let item = self.value(node, item, open, depth + 1)?;
            let bytes = item.size().saturating_mul(count);
            MAX_STRUCT_BYTES.check(&node.span, bytes)?;
            return Ok(ValueType::Array(Box::new(item), count));
        }
        if open.contains(&text) {
            let message = format!("the struct `{text}` contains itself");
            return Err(node.problem(message, "remove this field"));
        }
        match own {
            Some(table) => self.structure(table, open, depth),
            None => Err(unknown(node, text, self.0)),
        }
    }

    fn structure(&self, table: &Node, open: &[&str], depth: usize) -> Parsed<ValueType> {
        table.only(&["fields"])?;
        let list = table.require("fields", "[{ name = \"lr\", type = \"f32\" }]")?;
        MAX_FIELDS.check(&list.span, list.list()?.len())?;
        let open = [open, &[&table.key]].concat();
        let (mut names, mut fields, mut bytes) = (RustNames::default(), Vec::new(), 0usize);
        for field in list.list()? {
            field.only(&["name", "type"])?;
            let name = names.add_named(field)?;
            let node = field.require("type", "\"f32\"")?;
            let ty = self.value(node, &compact(node)?, &open, depth + 1)?;
            bytes = bytes.next_multiple_of(ty.align()) + ty.size();
            MAX_STRUCT_BYTES.check(&node.span, bytes)?;
            fields.push((name, ty));
        }
        if fields.is_empty() {
            return Err(list.problem("`fields` is empty", "list at least one field"));
        }
        Ok(ValueType::Struct(table.key.clone(), fields))
    }
}

fn compact(node: &Node) -> Parsed<String> {
    Ok(node.text()?.split_whitespace().collect())
}

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    text.strip_prefix(start)?.strip_suffix(end)
}

fn pointee_name(text: &str) -> Option<&str> {
    text.strip_prefix("*const").or(text.strip_prefix("*mut"))
}

/// The type of each half of a complex number that is called `name`, in some language or library.
fn complex_part(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let is_double = ["128", "f64", "double"].iter().any(|it| name.contains(it));
    let is_complex =
        name.contains("complex") || ["float2", "double2", "c64", "c128"].contains(&&*name);
    is_complex.then_some(if is_double { "f64" } else { "f32" })
}

fn element(name: &str) -> Option<Element> {
    let of_float8 = name.strip_prefix("float8::").map(str::to_ascii_lowercase);
    let name = of_float8
        .as_deref()
        .or(name.strip_prefix("half::"))
        .unwrap_or(name);
    let found = Element::NAMES.iter().find(|(_, known)| *known == name);
    found.map(|&(element, _)| element)
}

fn unknown(node: &Node, name: &str, structs: &[Node]) -> Problem {
    let mut known = Element::NAMES.map(|(_, name)| name).to_vec();
    known.extend(structs.iter().map(|table| &*table.key));
    let mut problem = Problem::unknown(&node.span, "type", name, &known);
    if let Some((_, rust)) = C_NAMES.iter().find(|(c, _)| *c == name) {
        problem.help = format!("did you mean `{rust}`? Types have Rust's names");
    } else if let Some(part) = complex_part(name).filter(|_| !problem.help.starts_with("did you")) {
        problem.help = format!(
            "a complex number is a struct: write `Complex` here, and add `[struct.Complex]` with \
             `fields = [{{ name = \"re\", type = \"{part}\" }}, {{ name = \"im\", type = \"{part}\" }}]`"
        );
    }
    problem
}

//! The text of a first tuner.toml.

use std::collections::BTreeMap;

use super::preprocess::{Source, integer};
use super::signatures::{Declaration, Found, Kernel};
use super::types::{Type, scalar};

/// Stands for a value that the source does not give. The spec parser rejects it, and shows its line.
pub const PLACEHOLDER: &str = "\"TODO\"";

const HEADING: &str = "\
# Shapes, lengths and values are guesses from the kernels' signatures: check them.
# Each TODO is a hole to fill, and the build points at the first that is left.
";

/// The tables for `found`'s kernels, whose file is at `path`.
pub fn write(path: &str, include: &[String], source: &Source, found: &Found) -> String {
    let (mut text, mut structs) = (HEADING.to_owned(), BTreeMap::new());
    let mut names = Vec::new();
    for kernel in &found.kernels {
        // Overloads and namespaces repeat names.
        let mut name = kernel.name.clone();
        while names.contains(&name.to_ascii_lowercase()) {
            name.push('_');
        }
        names.push(name.to_ascii_lowercase());
        let mut draft = Draft {
            kernel,
            found,
            structs: &mut structs,
            params: Vec::new(),
            types: Vec::new(),
            sizes: Vec::new(),
        };
        text += &format!("\n[kernel.{name}]\nsource = {}\n", quoted(path));
        if !include.is_empty() {
            text += &format!("include = {}\n", serde_json::Value::from(include));
        }
        text += &draft.rest(&name, source);
    }
    text.extend(structs.into_values());
    text
}

/// A TOML string, whose escapes include all of JSON's.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn is_float(ty: &str) -> bool {
    ty.starts_with(['f', '{']) || ty == "bf16"
}

/// The table of an integer parameter, with values around `default`.
fn integer_table(default: Option<i64>) -> String {
    match default {
        Some(0) => "values = [0, 1], default = 0".into(),
        Some(default) => {
            let mut values = vec![default / 2];
            values.extend([1, 2, 4].map(|factor| default.saturating_mul(factor)));
            values.retain(|&value| value != 0);
            format!("values = {values:?}, default = {default}")
        }
        None => format!("values = [1, 2, 4, 8], default = {PLACEHOLDER}"),
    }
}

/// Whether `name` is a usual one for the number of threads in a block.
fn counts_threads(name: &str) -> bool {
    let name = name.to_ascii_uppercase().replace('_', "");
    let usual = "BLOCK BLOCKSIZE BLOCKDIM THREADS NUMTHREADS NTHREADS BLOCKTHREADS THREADSPERBLOCK";
    usual.split(' ').any(|word| word == name)
}

struct Draft<'a> {
    kernel: &'a Kernel,
    found: &'a Found,
    /// The `[struct.NAME]` tables of all kernels.
    structs: &'a mut BTreeMap<String, String>,
    /// Each parameter's name, and the content of its table.
    params: Vec<(String, String)>,
    /// The template's type parameters, each with a C type.
    types: Vec<(String, String)>,
    /// The integer arguments, which become the shape.
    sizes: Vec<String>,
}

impl Draft<'_> {
    /// All that follows the kernel's `source` and `include`.
    fn rest(&mut self, name: &str, source: &Source) -> String {
        let mut lines = Vec::new();
        let entry = self.entry();
        if entry != name {
            lines.push(format!("entry = {}", quoted(&entry)));
        }
        lines.extend(self.variants());
        let fixed = self.add_macros(source);
        let args = self.kernel.args.iter().enumerate();
        let args: Vec<_> = args.map(|(at, arg)| (arg_name(at, arg), arg)).collect();
        let is_size = |arg: &Declaration| {
            let ty = Type::of(arg, self.found);
            ty.pointers == 0
                && arg.count.is_none()
                && scalar(&ty.name).is_some_and(|ty| ty.starts_with(['i', 'u']))
        };
        let sizes = args.iter().filter(|(_, arg)| is_size(arg));
        self.sizes = sizes.map(|(name, _)| shape_field(name)).collect();
        lines.extend(self.launch());
        lines.push(
            "# `&mut` marks an output. One that is updated in place needs a `fill`.\nargs = ["
                .into(),
        );
        for (name, arg) in &args {
            lines.push(format!("  {},", self.argument(name, arg)));
        }
        lines.push(format!("]\n\n# Each default must be right at every shape: it is the baseline and the fallback.\n# Give one value to a parameter that describes the data, such as the size of a head.\n[kernel.{name}.params]"));
        for (name, table) in &self.params {
            lines.push(format!("{name} = {{ {table} }}"));
        }
        lines.extend(fixed);
        lines.join("\n") + "\n"
    }

    /// The entry, whose template parameters become parameters and variants.
    fn entry(&mut self) -> String {
        let mut arguments = Vec::new();
        for (index, declared) in self.kernel.template.iter().enumerate() {
            let name = arg_name(index, declared);
            let used_with = self.kernel.used_with.get(index);
            let hints = || used_with.into_iter().chain(&declared.default);
            let table = match declared.ty.last().map(String::as_str) {
                Some("typename" | "class") => {
                    let c_type = hints().find(|hint| scalar(hint).is_some());
                    self.types
                        .push((name.clone(), c_type.map_or("float", |hint| hint).to_owned()));
                    arguments.push(format!("{{C_{name}}}"));
                    continue;
                }
                Some(ty) if self.found.enums.contains_key(ty) => {
                    let first = quoted(&self.found.enums[ty]);
                    format!("values = [{first}], default = {first}")
                }
                Some("bool") => {
                    let default = hints().find_map(|hint| hint.parse().ok()).unwrap_or(false);
                    format!("values = [false, true], default = {default}")
                }
                _ => {
                    let default = hints().find_map(|hint| integer(hint));
                    integer_table(default.or(counts_threads(&name).then_some(256)))
                }
            };
            self.params.push((name.clone(), table));
            arguments.push(name);
        }
        match arguments.is_empty() {
            true => self.kernel.path.clone(),
            false => format!("{}<{}>", self.kernel.path, arguments.join(", ")),
        }
    }

    fn variants(&self) -> Option<String> {
        let rust = |c_type: &str| scalar(c_type).unwrap_or("f32");
        let name = rust(&self.types.first()?.1);
        let pair =
            |(key, c): &(String, String)| format!("{key} = \"{}\", C_{key} = \"{c}\"", rust(c));
        let keys = self.types.iter().map(pair);
        let keys = keys.collect::<Vec<_>>().join(", ");
        Some(format!(
            "# Add a line for each element type that you use.\nvariants.{name} = {{ {keys} }}"
        ))
    }

    /// Adds the macros that the kernel may use, and returns comments on those that are fixed.
    fn add_macros(&mut self, source: &Source) -> Vec<String> {
        let mut fixed = Vec::new();
        for defined in &source.macros {
            let name = &defined.name;
            let is_used = defined.is_tested
                || self.kernel.words.contains(name)
                || self.found.other_words.contains(name);
            if !defined.is_guarded {
                fixed.push(name.as_str());
            } else if is_used && self.params.iter().all(|(known, _)| known != name) {
                let table = integer_table(Some(defined.value));
                self.params.push((name.clone(), table));
            }
        }
        fixed.truncate(8);
        let advice = format!(
            "# To tune one of these, put its `#define` under `#ifndef`: {}",
            fixed.join(", ")
        );
        Vec::from_iter((!fixed.is_empty()).then_some(advice))
    }

    fn launch(&mut self) -> Vec<String> {
        let names = || self.params.iter().map(|(name, _)| name);
        let bound = self.kernel.bound.as_ref();
        let counting = names().filter(|name| counts_threads(name));
        let known = names()
            .find(|name| Some(*name) == bound)
            .or_else(|| counting.max_by_key(|name| name.to_ascii_uppercase().contains("THREADS")));
        let block = known.cloned().unwrap_or_else(|| {
            let most = bound.and_then(|bound| integer(bound)).unwrap_or(1024);
            let default = most.min(256);
            let mut values = vec![64, 128, 256, 512, 1024];
            values.retain(|&value| value <= most && value != default);
            values.insert(values.partition_point(|&value| value < default), default);
            let table = format!("values = {values:?}, default = {default}, define = false");
            self.params.push(("THREADS".into(), table));
            "THREADS".into()
        });
        let mut lines = Vec::new();
        let field = |name: &String| match Some(name) == self.count() {
            true => format!("{name} = {}", 1 << 20),
            false => format!("{name} = 256"),
        };
        let shape = self.sizes.iter().map(field);
        let shape = shape.collect::<Vec<_>>().join(", ");
        if !shape.is_empty() {
            lines.push(format!(
                "# The sizes to tune for; each gets its own winner.\nshapes = [{{ {shape} }}]"
            ));
        }
        lines.push("# What a config needs in order to be right, such as \"n % TILE == 0\".\nconstraints = []".into());
        let grid = match self.count() {
            Some(size) => format!("\"ceil_div({size}, {block})\""),
            _ => PLACEHOLDER.into(),
        };
        lines.push(format!("# As in your launch: an expression, or a list of up to three.\ngrid = {grid}\nblock = \"{block}\""));
        let shared = if self.kernel.has_dynamic_shared {
            PLACEHOLDER
        } else {
            "0"
        };
        lines.push(format!(
            "# Dynamic shared memory, in bytes.\nshared = {shared}"
        ));
        lines
    }

    /// The size that seems to count the elements of every buffer.
    fn count(&self) -> Option<&String> {
        let is_usual =
            |name: &&String| ["numel", "n_elements", "num_elements"].contains(&name.as_str());
        let only = self.sizes.first().filter(|_| self.sizes.len() == 1);
        only.or_else(|| self.sizes.iter().find(is_usual))
    }

    /// The Rust name of a scalar type, or the variant's key for it.
    fn element(&self, name: &str) -> Option<String> {
        let generic = self.types.iter().find(|(key, _)| key == name);
        generic
            .map(|(key, _)| format!("{{{key}}}"))
            .or(scalar(name).map(Into::into))
    }

    fn argument(&mut self, name: &str, declared: &Declaration) -> String {
        let ty = Type::of(declared, self.found);
        let element = self.element(&ty.name);
        let rest = match (ty.pointers + usize::from(declared.count.is_some()), element) {
            (0, Some(element)) if is_float(&element) => format!("\"{element}\", sample = 1"),
            (0, Some(element)) if element == "bool" => "\"bool\", sample = false".into(),
            (0, Some(element)) if shape_field(name) == name => format!("\"{element}\""),
            (0, Some(element)) => format!("\"{element}\", value = \"{}\"", shape_field(name)),
            (0, None) => match self.structure(&ty.name) {
                Some(sample) => format!("\"{}\", sample = {sample}", ty.name),
                None => PLACEHOLDER.into(),
            },
            (1, Some(element)) => self.buffer(&ty, &element, 1),
            (1, None) => match ty.vector() {
                Some((element, count)) => self.buffer(&ty, element, count),
                None => format!("{PLACEHOLDER}, len = {PLACEHOLDER}"),
            },
            _ => PLACEHOLDER.into(),
        };
        format!("{{ name = \"{name}\", type = {rest} }}")
    }

    fn buffer(&self, ty: &Type, element: &str, count: u32) -> String {
        let len = match (self.count(), count) {
            (Some(size), 1) => quoted(size),
            (Some(size), _) => format!("\"{size} * {count}\""),
            _ => PLACEHOLDER.into(),
        };
        let generic = self.types.iter().find(|(key, _)| *key == ty.name);
        let actual = generic
            .and_then(|(_, c_type)| scalar(c_type))
            .unwrap_or(element);
        match (ty.is_const, is_float(actual)) {
            (true, true) => format!("\"&[{element}]\", len = {len}"),
            (true, false) => {
                format!("\"&[{element}]\", len = {len}, fill = {{ uniform = [0, {PLACEHOLDER}] }}")
            }
            (false, _) => format!("\"&mut [{element}]\", len = {len}"),
        }
    }

    /// Adds the table of a struct of scalars and arrays of them, and returns a sample of it.
    fn structure(&mut self, name: &str) -> Option<String> {
        let (mut fields, mut samples) = (String::new(), Vec::new());
        for field in self.found.structs.get(name)? {
            let ty = Type::of(field, self.found);
            let element = scalar(&ty.name).filter(|_| ty.pointers == 0)?;
            let one = if element == "bool" { "false" } else { "1" };
            let (ty, sample) = match &field.count {
                None => (element.to_owned(), one.to_owned()),
                Some(count) => {
                    let count = count.parse().ok().filter(|&count| count <= 64)?;
                    let sample = vec![one; count].join(", ");
                    (format!("[{element}; {count}]"), format!("[{sample}]"))
                }
            };
            fields += &format!("  {{ name = {}, type = \"{ty}\" }},\n", quoted(&field.name));
            samples.push(format!("{} = {sample}", field.name));
        }
        let table = format!("\n[struct.{name}]\nfields = [\n{fields}]\n");
        self.structs.insert(name.into(), table);
        Some(format!("{{ {} }}", samples.join(", ")))
    }
}

fn arg_name(index: usize, declared: &Declaration) -> String {
    match &*declared.name {
        "" => format!("arg{index}"),
        "self" | "crate" | "super" | "_" => format!("{}_", declared.name),
        name => name.into(),
    }
}

/// The field for an argument, unless expressions have that name built in.
fn shape_field(name: &str) -> String {
    let built_in = "i sm sm_count max_shared min max ceil_div next_pow2 rank world";
    match built_in.split(' ').any(|word| word == name) {
        true => format!("{name}_"),
        false => name.into(),
    }
}

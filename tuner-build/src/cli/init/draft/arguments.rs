//! The arguments of a draft: one for each value that a step is given.

use super::steps::Drafted;
use super::{Draft, PLACEHOLDER, marked, quoted, unique};
use crate::cli::init::access::{Access, accesses};
use crate::cli::init::operations::Step;
use crate::cli::init::signatures::Declaration;
use crate::cli::init::types::{Type, bytes, is_integer, scalar};
use crate::cli::init::value::Value;

/// Parts of the usual names of scratch space.
const SCRATCH_NAMES: [&str; 5] = ["tmp", "temp", "work", "scratch", "partial"];

/// What a buffer holds.
#[derive(Clone)]
pub struct Element<'a> {
    /// Its type in the spec.
    name: String,
    is_float: bool,
    /// How many of those one of the source's elements is.
    count: i64,
    /// The bytes of one of the source's.
    size: Value<'a>,
}

pub struct Argument<'a> {
    name: String,
    value: Value<'a>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Buffer {
        element: Option<Element<'a>>,
        /// What the steps do with it, in order.
        accesses: Vec<Access>,
        /// Whether each step that has it declares it `const`.
        is_const: bool,
        /// Whether a later step takes it with another type of element.
        is_retyped: bool,
    },
    /// Anything else: what follows `type =`, and what is guessed in that.
    Written(String, Vec<String>),
}

/// A usual value for a float called `name`. Unlike 0 or 1, none makes a term drop out.
pub fn float_sample(name: &str) -> &'static str {
    match &*name.to_ascii_lowercase().replace('_', "") {
        "eps" | "epsilon" => "1e-5",
        "beta1" | "momentum" => "0.9",
        "beta2" => "0.999",
        _ => "0.5",
    }
}

fn name_of(declared: &Declaration, at: usize) -> String {
    match declared.name {
        "" => format!("arg{at}"),
        "self" | "crate" | "super" | "_" | "stream" => format!("{}_", declared.name),
        name => name.into(),
    }
}

impl<'a> Draft<'_, 'a> {
    /// What `step` passes for the argument `declared`, which is at this place.
    fn passed(&self, step: &Step<'a>, at: usize, declared: &Declaration<'a>) -> Value<'a> {
        match step.site.args.get(at) {
            Some(value) => value.clone(),
            None if step.site.sizes.is_empty() => Value::Given(declared.name),
            None => self.scope.evaluate(declared.initial),
        }
    }

    /// Makes fields of the shape from the integers that the caller chooses for `step`.
    pub fn add_sizes(&mut self, step: &Step<'a>) {
        for (at, declared) in step.kernel.iter().flat_map(|it| &it.args).enumerate() {
            let (ty, value) = (
                Type::of(declared, self.scope.found),
                self.passed(step, at, declared),
            );
            let is_chosen = match value {
                Value::Constant(name, _) => !self.is_global(name),
                Value::Named(name) => !name.is_empty(),
                _ => false,
            };
            if !ty.is_integer() || ty.name == "bool" || declared.count.is_some() {
                continue;
            }
            match value.name().filter(|_| is_chosen) {
                Some(name) => _ = self.field_for(&value, name),
                None => _ = self.spell(&value),
            }
        }
    }

    pub fn add_arguments(&mut self, drafted: &mut Drafted<'a>) {
        let step = &drafted.step;
        let Some(kernel) = step.kernel else {
            let value = &step.site.args[0];
            let name = value.name().unwrap_or("cleared");
            drafted.args = vec![self.buffer(name, value, None, vec![Access::Write], false)];
            return;
        };
        for (at, declared) in kernel.args.iter().enumerate() {
            let value = self.passed(&drafted.step, at, declared);
            let own = value.name().filter(|_| self.operation.steps.len() > 1);
            let own = own.filter(|it| !it.is_empty() && !["self", "stream"].contains(it));
            let name = own.map_or_else(|| name_of(declared, at), String::from);
            let name = self.argument(&name, declared, &value, drafted);
            drafted.args.push(name);
        }
    }

    /// The argument that is `declared` and gets `value`, which is added under `name` if need be.
    pub fn argument(
        &mut self,
        name: &str,
        declared: &Declaration<'a>,
        value: &Value<'a>,
        step: &Drafted<'a>,
    ) -> String {
        let ty = Type::of(declared, self.scope.found);
        let element = self.element(&ty, step);
        let (text, guesses) = match (ty.pointers + usize::from(declared.count.is_some()), element) {
            (1, element) => {
                let body = step.step.kernel.map_or(&[][..], |it| it.body);
                let accesses = match ty.is_const {
                    true => vec![Access::Read],
                    false => accesses(body, declared.name),
                };
                return self.buffer(name, value, element, accesses, ty.is_const);
            }
            (0, Some(element)) if self.structs.contains_key(&element.name) => {
                self.struct_argument(&element.name, value, step)
            }
            (0, Some(element)) if element.count == 1 => self.scalar(name, &element, value),
            _ => (PLACEHOLDER.into(), Vec::new()),
        };
        let is_same = |it: &&Argument| {
            matches!(&it.kind, Kind::Written(own, _) if *own == text)
                && it.value == *value
                && (value.name().is_some() || *value != Value::Unknown && it.name == name)
        };
        match self.args.iter().find(is_same) {
            Some(same) => same.name.clone(),
            None => self.add(name, value, Kind::Written(text, guesses)),
        }
    }

    fn add(&mut self, name: &str, value: &Value<'a>, kind: Kind<'a>) -> String {
        let name = unique(name, self.args.iter().map(|it| &it.name));
        let value = value.clone();
        self.args.push(Argument { name, value, kind });
        self.args[self.args.len() - 1].name.clone()
    }

    fn element(&mut self, ty: &Type, step: &Drafted<'a>) -> Option<Element<'a>> {
        let is_float = |scalar: &str| !is_integer(scalar) && scalar != "bool";
        if let Some((_, key)) = step.generics.iter().find(|it| it.0 == ty.name) {
            let generic = self.names.generics.iter().find(|it| it.key == *key)?;
            return Some(Element {
                name: format!("{{{key}}}"),
                is_float: scalar(&generic.c_type).is_some_and(is_float),
                count: 1,
                size: Value::SizeOf(key.clone()),
            });
        }
        if let Some((name, count)) = ty.elements() {
            return Some(Element {
                name: name.into(),
                is_float: is_float(name),
                count,
                size: Value::Integer(bytes(name) * count),
            });
        }
        Some(Element {
            is_float: self.add_struct(&ty.name)?,
            name: ty.name.clone(),
            count: 1,
            size: Value::SizeOf(ty.name.clone()),
        })
    }

    fn scalar(
        &mut self,
        name: &str,
        element: &Element,
        value: &Value<'a>,
    ) -> (String, Vec<String>) {
        let ty = quoted(&element.name);
        let guessed = |sample: &str| {
            (
                format!("{ty}, sample = {sample}"),
                vec!["the sample".into()],
            )
        };
        let is_bool = element.name == "bool";
        let number = |value: &Value| match value {
            Value::Float(number) if number.is_finite() => Some(format!("{number:?}")),
            _ if is_bool => value.integer().map(|number| (number != 0).to_string()),
            _ => value.integer().map(|number| number.to_string()),
        };
        if element.is_float || is_bool && self.names.of(value).is_none() {
            let given = number(self.as_given(value));
            return match (number(value), given) {
                (Some(number), _) => (format!("{ty}, value = {number}"), Vec::new()),
                (_, Some(number)) => (format!("{ty}, sample = {number}"), Vec::new()),
                _ if is_bool => guessed("false"),
                _ => guessed(float_sample(name)),
            };
        }
        let (text, guesses) = match self.toml(value) {
            hole if hole == PLACEHOLDER => {
                let field = self.field_for(&Value::Unknown, name);
                (quoted(&field), vec!["that the caller chooses it".into()])
            }
            text => (text, Vec::new()),
        };
        let is_taken = self
            .args
            .iter()
            .any(|it| it.name == name && it.value != *value);
        match text == quoted(name) && !is_taken {
            true => (ty, guesses),
            false => (format!("{ty}, value = {text}"), guesses),
        }
    }

    fn buffer(
        &mut self,
        name: &str,
        value: &Value<'a>,
        new: Option<Element<'a>>,
        more: Vec<Access>,
        is_const_here: bool,
    ) -> String {
        // One step may be given a buffer twice, and still gets two, as other callers may pass them.
        let is_shared = self.operation.steps.len() > 1 && value.name().is_some();
        for argument in self
            .args
            .iter_mut()
            .filter(|it| is_shared && it.value == *value)
        {
            if let Kind::Buffer {
                element,
                accesses,
                is_const,
                is_retyped,
            } = &mut argument.kind
            {
                *is_retyped |= (element.iter().zip(&new)).any(|(old, new)| old.name != new.name);
                *element = element.take().or(new);
                accesses.extend(more);
                *is_const &= is_const_here;
                return argument.name.clone();
            }
        }
        let kind = Kind::Buffer {
            element: new,
            accesses: more,
            is_const: is_const_here,
            is_retyped: false,
        };
        self.add(name, value, kind)
    }

    /// Adds the `__constant__` variables that the kernels read, and that the program must set.
    pub fn add_globals(&mut self) {
        let found = self.scope.found;
        for (name, (declared, path)) in &found.variables {
            if !declared.ty.contains(&"__constant__")
                || !declared.initial.is_empty()
                || !self.uses(name)
            {
                continue;
            }
            let counts = [declared.count.unwrap_or(&["1"])].into_iter();
            let more = declared.more_counts.split(|it| ["[", "]"].contains(it));
            let counts = counts.chain(more.filter(|it| !it.is_empty()));
            let len = counts.map(|it| self.scope.evaluate(it).integer());
            let len = len.reduce(|a, b| a?.checked_mul(b?)).flatten();
            let (ty, fill) = match Type::of(declared, found).elements() {
                Some((element, count)) => {
                    let len = len.map_or(PLACEHOLDER.into(), |it| {
                        it.saturating_mul(count).to_string()
                    });
                    (
                        format!("\"&[{element}]\", len = {len}"),
                        is_integer(element),
                    )
                }
                None => (format!("{PLACEHOLDER}, len = {PLACEHOLDER}"), false),
            };
            let fill = if fill {
                format!(", fill = {PLACEHOLDER}")
            } else {
                String::new()
            };
            let text = format!("{ty}{fill}, global = {}", quoted(path));
            self.add(name, &Value::Unknown, Kind::Written(text, Vec::new()));
        }
    }

    pub fn argument_lines(&mut self) -> Vec<String> {
        let args = std::mem::take(&mut self.args);
        let line = |argument: Argument<'a>| {
            let (text, guesses) = match &argument.kind {
                Kind::Written(text, guesses) => (text.clone(), guesses.clone()),
                Kind::Buffer { element: None, .. } => {
                    (format!("{PLACEHOLDER}, len = {PLACEHOLDER}"), Vec::new())
                }
                Kind::Buffer {
                    element: Some(element),
                    accesses,
                    is_const,
                    is_retyped,
                } => {
                    let (text, mut guesses) =
                        self.buffer_text(&argument, element, accesses, *is_const);
                    guesses
                        .extend(is_retyped.then(|| "the type, on which the steps differ".into()));
                    (text, guesses)
                }
            };
            let name = quoted(&argument.name);
            marked(format!("  {{ name = {name}, type = {text} }},"), &guesses)
        };
        args.into_iter().map(line).collect()
    }

    fn buffer_text(
        &mut self,
        argument: &Argument<'a>,
        element: &Element<'a>,
        accesses: &[Access],
        is_const: bool,
    ) -> (String, Vec<String>) {
        let is_input = !accesses.is_empty() && accesses.iter().all(|it| *it == Access::Read);
        let ty = format!("&{}[{}]", if is_input { "" } else { "mut " }, element.name);
        if argument.value == Value::Integer(0) {
            return (format!("\"Option<{ty}>\""), Vec::new());
        }
        let mut guesses = Vec::new();
        let len = self.length(&argument.value, element, &mut guesses);
        let mut text = format!("\"{ty}\", len = {len}");

        let is_read_first = accesses.first() == Some(&Access::Read);
        let is_passed_on = self.operation.steps.len() > 1 && !is_read_first && accesses.len() > 1;
        let lower = argument.name.to_ascii_lowercase();
        if is_passed_on && matches!(argument.value, Value::Allocation(..)) {
            text += ", workspace = true";
        } else if is_passed_on && SCRATCH_NAMES.iter().any(|it| lower.contains(it)) {
            text += ", workspace = true";
            guesses.push("that only the steps need it");
        } else if is_read_first && !element.is_float {
            text += &match self.structs.contains_key(&element.name) {
                true => format!(", fill = {PLACEHOLDER}"),
                false => format!(", fill = {{ uniform = [0, {PLACEHOLDER}] }}"),
            };
        } else if is_read_first && !is_input {
            text += ", fill = { uniform = [0, 1] }";
            guesses.push("the fill");
        }
        let mut given = self.operation.launcher.iter().flat_map(|it| &it.args);
        let is_whole = matches!(argument.value, Value::Allocation(..))
            || given.any(|it| Some(it.name) == argument.value.name());
        if self.operation.steps.len() > 1 && !is_whole {
            guesses.push("that it is no part of another buffer");
        }
        guesses.extend(match accesses.first() {
            _ if is_const => None,
            _ if is_input => Some("that it is only read"),
            Some(Access::Read) => Some("that it is updated in place"),
            Some(Access::Write) => None,
            _ => Some("that it is an output, and is not read first"),
        });
        (text, guesses.into_iter().map(String::from).collect())
    }

    /// The `len` of the buffer `value`.
    fn length(
        &mut self,
        value: &Value<'a>,
        element: &Element<'a>,
        guesses: &mut Vec<&str>,
    ) -> String {
        let times = |len: Value<'a>| match element.count {
            1 => len,
            count => Value::operation("*", [len, Value::Integer(count)]),
        };
        if let Value::Allocation(_, bytes) = self.as_given(value).clone() {
            let divided = || Value::operation("/", [*bytes.clone(), element.size.clone()]);
            let len = without_factor(&bytes, &element.size).unwrap_or_else(divided);
            return self.toml(&times(len));
        }
        let Some(count) = self.names.count() else {
            return PLACEHOLDER.into();
        };
        guesses.push("the length");
        match element.count {
            1 => quoted(count),
            times => format!("\"{count} * {times}\""),
        }
    }
}

/// `product` divided by `factor`, if that is one of its factors.
fn without_factor<'a>(product: &Value<'a>, factor: &Value) -> Option<Value<'a>> {
    if let Value::Constant(_, inner) = product {
        return without_factor(inner, factor);
    }
    let [left, right] = product.operands("*")?;
    match (left, right) {
        (rest, last) | (last, rest) if last == factor => Some(rest.clone()),
        _ => Some(Value::operation(
            "*",
            [without_factor(left, factor)?, right.clone()],
        )),
    }
}

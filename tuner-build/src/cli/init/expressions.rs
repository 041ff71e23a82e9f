//! Works out the values of expressions in host code, as far as a spec could spell them.

use super::preprocess::{Source, integer};
use super::signatures::{Declaration, Found};
use super::tokens::{Text, after, enclosed, is_word, items, opens_template};
use super::types::{Type, bytes, scalar};
use super::value::{Value, precedence};

/// How deep brackets, constants and helper functions are followed.
const DEEPEST: usize = 48;

/// The most operands that are read for one expression, with those of its constants and helpers.
const MOST_OPERANDS: usize = 4096;

/// The usual names of a division that rounds up, in lower case and with no underscore.
const DIVISIONS: [&str; 6] = [
    "ceildiv",
    "cdiv",
    "divup",
    "divceil",
    "divroundup",
    "idivup",
];

/// Marks an integer that was cast to a float, which only `ceil` makes an integer again.
const AS_FLOAT: &str = "float";

/// What the names at some place in the source mean.
#[derive(Clone)]
pub struct Scope<'a> {
    pub found: &'a Found<'a>,
    pub source: &'a Source,
    /// The variables, with the innermost last.
    pub variables: Vec<(&'a str, Value<'a>)>,
}

impl<'a> Scope<'a> {
    pub fn new(found: &'a Found<'a>, source: &'a Source) -> Self {
        let variables = Vec::new();
        Self {
            found,
            source,
            variables,
        }
    }

    pub fn variable(&mut self, name: &str) -> Option<&mut Value<'a>> {
        let variable = self.variables.iter_mut().rfind(|it| it.0 == name)?;
        Some(&mut variable.1)
    }

    pub fn evaluate(&self, tokens: Text<'a>) -> Value<'a> {
        Reader::new(self).whole(tokens, &self.variables)
    }

    /// The values of `tokens`, which commas separate.
    pub fn evaluate_all(&self, tokens: Text<'a>) -> Vec<Value<'a>> {
        Reader::new(self).list(tokens, &self.variables)
    }

    /// The value with which a variable starts.
    pub fn initial(&self, declared: &Declaration<'a>) -> Value<'a> {
        let (ty, value) = (
            Type::of(declared, self.found),
            self.evaluate(declared.initial),
        );
        match declared.initial {
            ["(" | "{", ..] | [] if ty.name == "dim3" && after(declared.initial, 0).is_empty() => {
                Value::extents(self.evaluate_all(enclosed(declared.initial, 0)))
            }
            _ if ty.name == "dim3" && value.dimensions() == [value.clone()] => {
                Value::extents(vec![value])
            }
            [] if ty.pointers == 0 && scalar(&ty.name).is_none() => Value::Fields(Vec::new()),
            ["{", ..] if ty.is_integer() => self.evaluate(enclosed(declared.initial, 0)),
            _ if ty.is_float() => (value.integer()).map_or(value, |it| Value::Float(it as f64)),
            _ if ty.pointers > 0 && value.name().is_none() => Value::Unknown,
            _ => value,
        }
    }
}

type Variables<'v, 'a> = &'v [(&'a str, Value<'a>)];

struct Reader<'a> {
    found: &'a Found<'a>,
    source: &'a Source,
    depth: usize,
    operands: usize,
}

impl<'a> Reader<'a> {
    fn new(scope: &Scope<'a>) -> Self {
        Self {
            found: scope.found,
            source: scope.source,
            depth: 0,
            operands: 0,
        }
    }

    fn whole(&mut self, mut tokens: Text<'a>, variables: Variables<'_, 'a>) -> Value<'a> {
        let value = self.binary(&mut tokens, 0, variables);
        value
            .filter(|_| tokens.is_empty())
            .unwrap_or(Value::Unknown)
    }

    fn list(&mut self, tokens: Text<'a>, variables: Variables<'_, 'a>) -> Vec<Value<'a>> {
        let items = items(tokens).into_iter();
        items.map(|item| self.whole(item, variables)).collect()
    }

    /// Takes from `rest` an expression whose operators bind tighter than `floor`.
    fn binary(
        &mut self,
        rest: &mut Text<'a>,
        floor: usize,
        variables: Variables<'_, 'a>,
    ) -> Option<Value<'a>> {
        let mut value = self.operand(rest, variables)?;
        loop {
            let (operator, tail) = match *rest {
                [">", ">", tail @ ..] => (">>", tail),
                [operator, tail @ ..] => (*operator, tail),
                [] => return Some(value),
            };
            if operator == "?" && floor == 0 {
                *rest = tail;
                let yes = self.binary(rest, 0, variables)?;
                *rest = rest.strip_prefix(&[":"])?;
                let no = self.binary(rest, 0, variables)?;
                return Some(Value::operation("?", [value, yes, no]));
            }
            let Some(level) = precedence(operator).filter(|&level| level > floor) else {
                return Some(value);
            };
            *rest = tail;
            value = Value::operation(operator, [value, self.binary(rest, level, variables)?]);
        }
    }

    fn operand(&mut self, rest: &mut Text<'a>, variables: Variables<'_, 'a>) -> Option<Value<'a>> {
        (self.depth, self.operands) = (self.depth + 1, self.operands + 1);
        let is_within_limits = self.depth < DEEPEST && self.operands < MOST_OPERANDS;
        let value = is_within_limits.then(|| self.primary(rest, variables));
        self.depth -= 1;
        let mut value = value??;
        while let ["." | "->", name, tail @ ..] = *rest {
            *rest = tail;
            if opens_template(rest, 0) && after(rest, 0).first() == Some(&"(") {
                *rest = after(rest, 0);
            }
            if rest.first() == Some(&"(") {
                // A tensor's `size(0)` is the caller's choice, and its `data_ptr()` is the tensor.
                value = match value.name().filter(|_| name.starts_with("data")) {
                    Some(tensor) => Value::Named(tensor),
                    None => Value::Given(""),
                };
                *rest = after(rest, 0);
            } else {
                value = value.field(name, None);
            }
        }
        Some(value)
    }

    fn primary(&mut self, rest: &mut Text<'a>, variables: Variables<'_, 'a>) -> Option<Value<'a>> {
        let tokens = *rest;
        let first = *tokens.first()?;
        *rest = &tokens[1..];
        Some(match first {
            "-" | "!" | "~" => Value::operation(first, [self.operand(rest, variables)?]),
            "(" => {
                *rest = after(tokens, 0);
                match enclosed(tokens, 0) {
                    [name, "+", value @ ..] if self.source.integer_macro(name).is_some() => {
                        Value::Constant(name, self.whole(value, &[]).into())
                    }
                    inside if self.is_cast(inside, rest) => {
                        let value = self.operand(rest, variables)?;
                        self.cast(inside, value)
                    }
                    inside => self.whole(inside, variables),
                }
            }
            "{" => {
                *rest = after(tokens, 0);
                let field = |item: Text<'a>| match item {
                    [".", name, "=", value @ ..] => (*name, self.whole(value, variables)),
                    value => ("", self.whole(value, variables)),
                };
                Value::Fields(items(enclosed(tokens, 0)).into_iter().map(field).collect())
            }
            "true" => Value::Integer(1),
            "false" | "nullptr" | "NULL" => Value::Integer(0),
            _ if first.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                let float = || first.trim_end_matches(['f', 'F']).parse().ok();
                (integer(first).map(Value::Integer)).or_else(|| float().map(Value::Float))?
            }
            _ if is_word(first) => self.name(first, rest, variables)?,
            _ => return None,
        })
    }

    /// Whether `inside` brackets stands a type, given the tokens that are `next`.
    fn is_cast(&self, inside: Text, next: Text) -> bool {
        let ty = Type::named(inside, self.found);
        next.first().is_some_and(|it| is_word(it) || *it == "(")
            || inside.last() == Some(&"*")
            || scalar(&ty.name).is_some()
    }

    fn cast(&self, ty: Text, value: Value<'a>) -> Value<'a> {
        let ty = Type::named(ty, self.found);
        match value {
            Value::Float(_) | Value::Named(_) => value,
            _ if ty.is_float() => Value::operation(AS_FLOAT, [value]),
            _ => value,
        }
    }

    /// A variable or a call that starts with the word `name`.
    fn name(
        &mut self,
        mut name: &'a str,
        rest: &mut Text<'a>,
        variables: Variables<'_, 'a>,
    ) -> Option<Value<'a>> {
        if let Some((_, value)) = variables.iter().rfind(|it| it.0 == name) {
            return Some(value.clone());
        }
        let mut is_member = false;
        while let ["::", next, tail @ ..] = *rest {
            is_member =
                self.found.structs.contains_key(name) || self.found.enums.contains_key(name);
            (name, *rest) = (next, tail);
        }
        let mut template: Text = &[];
        if opens_template(rest, 0) && after(rest, 0).first() == Some(&"(") {
            (template, *rest) = (enclosed(rest, 0), after(rest, 0));
        }
        let inside = enclosed(rest, 0);
        match rest.first().copied() {
            Some("(") => {}
            Some("{") if name == "dim3" => {}
            Some("{") => return self.operand(rest, variables),
            _ if is_member => return Some(Value::Unknown),
            _ => return Some(self.constant(name)),
        }
        *rest = after(rest, 0);
        if name == "sizeof" {
            let ty = Type::named(inside, self.found);
            return Some(match ty.elements() {
                _ if ty.pointers > 0 => Value::Integer(8),
                Some((element, count)) => Value::Integer(bytes(element) * count),
                None => Value::SizeOf(ty.name),
            });
        }
        let args = self.list(inside, variables);
        Some(self.call(name, template, args))
    }

    /// The value of a name that no function declares.
    fn constant(&mut self, name: &'a str) -> Value<'a> {
        let is_fixed = |it: &&str| ["const", "constexpr"].contains(it);
        let declared = self.found.variables.get(name);
        let declared = declared.filter(|(it, _)| it.ty.iter().any(is_fixed));
        match declared.map(|(it, _)| self.whole(it.initial, &[])) {
            Some(value) if value.integer().is_some() => Value::Constant(name, value.into()),
            Some(value @ Value::Float(_)) => value,
            _ => Value::Named(name),
        }
    }

    fn call(&mut self, name: &'a str, template: Text, args: Vec<Value<'a>>) -> Value<'a> {
        let plain = name.to_ascii_lowercase().replace('_', "");
        let helper = self.found.functions.iter().find(|it| it.name == name);
        match (&*plain, &args[..], helper.map(|it| it.body)) {
            ("dim3", ..) => Value::extents(args),
            ("staticcast" | "reinterpretcast" | "constcast", [value], _) => {
                self.cast(template, value.clone())
            }
            (_, [value], _) if scalar(&Type::named(&[name], self.found).name).is_some() => {
                self.cast(&[name], value.clone())
            }
            (.., Some(["return", result @ .., ";"])) => {
                let names = helper.iter().flat_map(|it| &it.args).map(|it| it.name);
                self.whole(result, &Vec::from_iter(names.zip(args)))
            }
            ("min", [_, _], _) => Value::operation("min", args),
            ("max", [_, _], _) => Value::operation("max", args),
            (_, [_, _], _) if DIVISIONS.contains(&&*plain) => Value::operation("ceil_div", args),
            ("ceil" | "ceilf", [quotient], _) => rounded_up(quotient).unwrap_or(Value::Unknown),
            _ => Value::Unknown,
        }
    }
}

/// The integer division for the `ceil` of a quotient of floats.
fn rounded_up<'a>(quotient: &Value<'a>) -> Option<Value<'a>> {
    let operands = quotient.operands("/")?;
    let whole = operands.map(|value| match value {
        Value::Operation(AS_FLOAT, inner) => inner[0].clone(),
        Value::Float(value) if value.fract() == 0.0 => Value::Integer(*value as i64),
        other => other.clone(),
    });
    let has_float = whole.iter().zip(operands).any(|(new, old)| new != old);
    // Otherwise an operand is likely a float whose type is not known here.
    has_float.then(|| Value::operation("ceil_div", whole))
}

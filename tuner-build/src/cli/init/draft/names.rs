//! The parameters, shape fields and variant keys of a draft, and the expressions that use them.

use super::{Draft, PLACEHOLDER, marked, quoted, unique};
use crate::cli::init::types::{Type, bytes, scalar};
use crate::cli::init::value::{Value, precedence};

/// The names that expressions have built in.
const BUILT_IN: &str = "i sm sm_count max_shared min max ceil_div next_pow2 rank world";

/// The usual names for the number of elements in every buffer.
const COUNTS: [&str; 3] = ["numel", "n_elements", "num_elements"];

/// Binds tighter than any binary operator.
const TIGHTEST: usize = usize::MAX;

pub struct Parameter {
    pub name: String,
    /// The content of its table.
    pub table: String,
    pub guess: &'static str,
}

impl Parameter {
    /// One with values around `default`.
    pub fn integer(name: &str, default: Option<i64>) -> Self {
        let table = match default {
            Some(0) => "values = [0, 1], default = 0".into(),
            Some(default) => {
                let mut values = vec![default / 2];
                values.extend([1, 2, 4].map(|factor| default.saturating_mul(factor)));
                values.retain(|&value| value != 0);
                values.dedup();
                format!("values = {values:?}, default = {default}")
            }
            None => format!("values = [1, 2, 4, 8], default = {PLACEHOLDER}"),
        };
        Self::new(name, table, "the other values")
    }

    /// The number of threads in a block, which may be up to `most`.
    pub fn threads(name: &str, default: i64, most: i64) -> Self {
        let mut values = vec![64, 128, 256, 512, 1024];
        values.retain(|&value| value <= most && value != default);
        values.insert(values.partition_point(|&value| value < default), default);
        let table = format!("values = {values:?}, default = {default}, define = false");
        Self::new(
            name,
            table,
            "that the kernel is right for any size of block",
        )
    }

    pub fn new(name: &str, table: String, guess: &'static str) -> Self {
        let name = name.into();
        Self { name, table, guess }
    }

    /// Whether it leaves to the tuner how the source gets it.
    pub fn is_plain(&self) -> bool {
        !self.table.contains("define") && !self.table.contains("override")
    }

    pub fn line(&self) -> String {
        marked(
            format!("{} = {{ {} }}", self.name, self.table),
            &[self.guess],
        )
    }
}

/// A template's type parameter, which variants set.
pub struct Generic {
    pub key: String,
    pub c_type: String,
    pub is_guess: bool,
    /// Whether an expression uses its size.
    pub is_measured: bool,
}

#[derive(Default)]
pub struct Names<'a> {
    pub params: Vec<Parameter>,
    /// Each field, with its size in the source if that has one.
    pub shape: Vec<(String, Option<i64>)>,
    pub generics: Vec<Generic>,
    /// The values that a parameter or a field stands for.
    pub known: Vec<(Value<'a>, String)>,
}

impl<'a> Names<'a> {
    pub fn has_parameter(&self, name: &str) -> bool {
        self.params.iter().any(|it| it.name == name)
    }

    pub fn of(&self, value: &Value) -> Option<&String> {
        Some(&self.known.iter().find(|it| it.0 == *value)?.1)
    }

    /// `name`, changed so as to differ from all others, and by more than its case from its own `kind`.
    fn free<'n>(&self, name: &str, kind: impl Iterator<Item = &'n String> + Clone) -> String {
        let is_taken = BUILT_IN.split(' ').any(|word| word == name)
            || self.has_parameter(name)
            || self.shape.iter().any(|it| it.0 == name);
        unique(&format!("{name}{}", if is_taken { "_" } else { "" }), kind)
    }

    /// Adds a parameter that stands for `value`, and returns the name that it gets.
    pub fn add_parameter(&mut self, mut parameter: Parameter, value: &Value<'a>) -> String {
        let name = self.free(&parameter.name, self.params.iter().map(|it| &it.name));
        parameter.name = name.clone();
        self.params.push(parameter);
        self.learn(value, name)
    }

    /// The same for a field of the shape.
    pub fn add_field(&mut self, name: &str, size: Option<i64>, value: &Value<'a>) -> String {
        let name = self.free(name, self.shape.iter().map(|it| &it.0));
        self.shape.push((name.clone(), size));
        self.learn(value, name)
    }

    fn learn(&mut self, value: &Value<'a>, name: String) -> String {
        (self.known).extend(value.name().map(|_| (value.clone(), name.clone())));
        name
    }

    /// The field that seems to count the elements of every buffer.
    pub fn count(&self) -> Option<&String> {
        let mut names = self.shape.iter().map(|it| &it.0);
        let is_only = self.shape.len() == 1;
        names.find(|name| is_only || COUNTS.contains(&name.as_str()))
    }

    pub fn variants(&self) -> Option<String> {
        let rust = |it: &Generic| scalar(&it.c_type).unwrap_or("f32");
        let keys = |it: &Generic| {
            let (key, size) = (&it.key, bytes(rust(it)));
            let size = it.is_measured.then(|| format!(", SIZE_{key} = {size}"));
            let (c_type, size) = (quoted(&it.c_type), size.unwrap_or_default());
            format!("{key} = \"{}\", C_{key} = {c_type}{size}", rust(it))
        };
        let name = rust(self.generics.first()?);
        let keys = Vec::from_iter(self.generics.iter().map(keys)).join(", ");
        let is_guess = self.generics.iter().any(|it| it.is_guess);
        let line = format!("variants.{name} = {{ {keys} }}");
        let line = marked(line, is_guess.then_some("the types").as_slice());
        Some(format!(
            "# Add a line for each element type that you use.\n{line}"
        ))
    }
}

impl<'a> Draft<'_, 'a> {
    /// Adds the macros under `#ifndef` that the kernels may use.
    pub fn add_macros(&mut self) {
        let source = self.scope.source;
        for defined in source.macros.iter().filter(|it| it.is_guarded) {
            if defined.is_tested || self.uses(&defined.name) {
                let parameter = Parameter::integer(&defined.name, Some(defined.value));
                self.names.params.push(parameter);
            }
        }
    }

    /// What the launcher's first caller gives for `value`, or else `value`.
    pub fn as_given<'v>(&'v self, value: &'v Value<'a>) -> &'v Value<'a> {
        let is_parameter = matches!(value, Value::Given(_) | Value::Named(_));
        let mut given = self.operation.given.iter().filter(|_| is_parameter);
        let given = given.find(|it| Some(it.0) == value.name() && it.1 != Value::Unknown);
        given.map_or(value, |it| &it.1)
    }

    /// Whether the constant `name` is defined outside all functions, where a kernel may use it too.
    pub fn is_global(&self, name: &str) -> bool {
        self.scope.source.integer_macro(name).is_some()
            || self.scope.found.variables.contains_key(name)
    }

    /// The parameter for a macro or a global constant, which is added if need be.
    pub fn tune_global(&mut self, name: &'a str, value: &Value<'a>) -> String {
        if self.names.has_parameter(name) {
            return self.names.learn(value, name.into());
        }
        let mut parameter = Parameter::integer(name, value.integer());
        let is_guarded = self
            .scope
            .source
            .integer_macro(name)
            .is_some_and(|it| it.is_guarded);
        if !is_guarded && self.uses(name) {
            parameter.table += ", override = true";
        } else if !is_guarded {
            parameter.table += ", define = false";
        }
        self.names.params.push(parameter);
        self.names.learn(value, name.into())
    }

    /// The field of the shape for `value`, which is added under `name` if need be.
    pub fn field_for(&mut self, value: &Value<'a>, name: &str) -> String {
        if let Some(known) = self.names.of(value) {
            return known.clone();
        }
        let declared = self.operation.launcher.iter().flat_map(|it| &it.args);
        let mut declared = declared.filter(|it| Some(it.name) == value.name());
        let is_flag = declared.any(|it| Type::of(it, self.scope.found).name == "bool");
        let size = self.as_given(value).integer().or(is_flag.then_some(1));
        self.names.add_field(name, size, value)
    }

    pub fn shapes(&self) -> Option<String> {
        let field = |(name, size): &(String, Option<i64>)| {
            let guess = if Some(name) == self.names.count() {
                1 << 20
            } else {
                256
            };
            format!("{name} = {}", size.unwrap_or(guess))
        };
        let fields = Vec::from_iter(self.names.shape.iter().map(field)).join(", ");
        let guess = "give the sizes that you run; each gets its own winner";
        (!fields.is_empty()).then(|| marked(format!("shapes = [{{ {fields} }}]"), &[guess]))
    }

    /// Whether [`Self::spell`] can.
    fn can_spell(&self, value: &Value) -> bool {
        match value {
            _ if self.names.of(value).is_some() => true,
            Value::Integer(_) | Value::Constant(..) | Value::Parameter(_) => true,
            Value::Given(name) => !name.is_empty(),
            Value::SizeOf(name) => self.names.generics.iter().any(|it| it.key == *name),
            Value::Operation(operator, operands) => {
                *operator != "float" && operands.iter().all(|it| self.can_spell(it))
            }
            _ => false,
        }
    }

    /// `value` as an expression of the spec. The fields and parameters that it needs are added.
    pub fn spell(&mut self, value: &Value<'a>) -> Option<String> {
        self.can_spell(value).then(|| self.text(value, 0))
    }

    /// The same as a value of TOML, which may be a hole.
    pub fn toml(&mut self, value: &Value<'a>) -> String {
        match self.spell(value) {
            Some(number) if number.parse::<i64>().is_ok() => number,
            Some(text) => quoted(&text),
            None => PLACEHOLDER.into(),
        }
    }

    /// `value` in brackets if it binds less tightly than `level`.
    fn text(&mut self, value: &Value<'a>, level: usize) -> String {
        if let Some(name) = self.names.of(value) {
            return name.clone();
        }
        let (own, text) = match value {
            Value::Constant(name, inner) => {
                let given = self.operation.given.iter().find(|it| it.1 == *value);
                let defined = self.scope.source.integer_macro(name);
                return match given {
                    _ if defined.is_some_and(|it| it.is_guarded) => self.tune_global(name, value),
                    Some((name, _)) if defined.is_none() => self.text(&Value::Given(name), level),
                    _ => self.text(inner, level),
                };
            }
            Value::Given(name) => {
                let mut template = self.operation.launcher.iter().flat_map(|it| &it.template);
                if !template.any(|it| it.name == *name) {
                    return self.field_for(value, name);
                }
                let mut parameter = Parameter::integer(name, self.as_given(value).integer());
                parameter.table += ", define = false";
                return self.names.add_parameter(parameter, value);
            }
            Value::SizeOf(name) => {
                let generics = self.names.generics.iter_mut();
                (generics.filter(|it| it.key == *name)).for_each(|it| it.is_measured = true);
                return format!("{{SIZE_{name}}}");
            }
            Value::Parameter(name) => return name.clone(),
            Value::Operation(operator, operands) => self.operation_text(operator, operands),
            number => return number.integer().unwrap_or_default().to_string(),
        };
        match value.integer() {
            Some(number) if !text.contains(|c: char| c.is_alphabetic()) => number.to_string(),
            _ if own < level => format!("({text})"),
            _ => text,
        }
    }

    /// How tightly an operation binds, and its text.
    fn operation_text(&mut self, operator: &str, operands: &[Value<'a>]) -> (usize, String) {
        match (operator, operands, precedence(operator)) {
            (name, [], _) => (TIGHTEST, name.into()),
            (_, [only], _) => (
                TIGHTEST - 1,
                format!("{operator}{}", self.text(only, TIGHTEST)),
            ),
            ("?", [test, yes, no], _) => {
                let [test, yes, no] = [test, yes, no].map(|it| self.text(it, 1));
                (0, format!("{test} ? {yes} : {no}"))
            }
            (_, [left, right], Some(own)) => {
                let (left, right) = (self.text(left, own), self.text(right, own + 1));
                (own, format!("{left} {operator} {right}"))
            }
            (function, args, _) => {
                let args = Vec::from_iter(args.iter().map(|it| self.text(it, 0)));
                (TIGHTEST, format!("{function}({})", args.join(", ")))
            }
        }
    }
}

//! The `[struct.NAME]` tables of a draft, and the arguments that are structs.

use super::arguments::float_sample;
use super::steps::Drafted;
use super::{Draft, PLACEHOLDER, marked, quoted};
use crate::cli::init::signatures::Declaration;
use crate::cli::init::types::{Type, is_integer, scalar};
use crate::cli::init::value::Value;

/// The most items of an array that are written out.
const LONGEST_ARRAY: i64 = 64;

/// The most fields of a struct that is drafted. Each level of nesting can multiply them.
const MOST_FIELDS: usize = 1024;

/// How deep a spec's structs may nest.
const DEEPEST: usize = 16;

impl<'a> Draft<'_, 'a> {
    /// Adds the table of the struct `name`, if the source has one. Returns whether it holds only floats.
    pub fn add_struct(&mut self, name: &str) -> Option<bool> {
        self.is_small(name).then(|| self.add_nested(name, 0))?
    }

    /// Whether the struct `name` has few enough fields, with those of the structs in it.
    fn is_small(&self, name: &str) -> bool {
        let (found, mut count) = (self.scope.found, 0);
        let mut pending = vec![name.to_owned()];
        while let Some(name) = pending.pop().filter(|_| count <= MOST_FIELDS) {
            let fields = found.structs.get(&*name).map_or(&[][..], |it| it);
            count += fields.len();
            let types = fields.iter().map(|it| Type::of(it, found));
            pending.extend(types.filter(|it| it.pointers == 0).map(|it| it.name));
        }
        count <= MOST_FIELDS
    }

    fn add_nested(&mut self, name: &str, depth: usize) -> Option<bool> {
        let found = self.scope.found;
        let fields = found
            .structs
            .get(name)
            .filter(|it| !it.is_empty() && depth < DEEPEST)?;
        let (mut lines, mut has_only_floats) = (String::new(), true);
        for field in fields {
            let ty = Type::of(field, found);
            let own = scalar(&ty.name).map(String::from);
            has_only_floats &= own
                .as_ref()
                .is_some_and(|it| !is_integer(it) && it != "bool");
            let is_known = self.structs.contains_key(&ty.name);
            let mut nested = || {
                let is_struct = is_known || self.add_nested(&ty.name, depth + 1).is_some();
                is_struct.then(|| ty.name.clone())
            };
            let item = match ty.pointers {
                0 => own.or_else(&mut nested),
                _ => {
                    let pointee = own.filter(|_| ty.pointers == 1).unwrap_or("c_void".into());
                    Some(format!(
                        "*{} {pointee}",
                        if ty.is_const { "const" } else { "mut" }
                    ))
                }
            };
            let whole = match field.count {
                None => item,
                Some(_) => item
                    .zip(self.count_of(field))
                    .map(|(it, n)| format!("[{it}; {n}]")),
            };
            let ty = whole.map_or(PLACEHOLDER.into(), |it| quoted(&it));
            lines += &format!("  {{ name = {}, type = {ty} }},\n", quoted(field.name));
        }
        let guess = found.derived.contains(name);
        let guess = guess.then_some("that no padding follows the fields of its base");
        let may_be_packed = self.scope.source.text.contains("#pragma pack");
        let guess = guess.or(may_be_packed.then_some("that no `#pragma pack` applies to it"));
        let heading = marked(format!("[struct.{name}]"), guess.as_slice());
        let table = format!("\n{heading}\nfields = [\n{lines}]\n");
        self.structs.insert(name.into(), table);
        Some(has_only_floats)
    }

    /// The items of a field that is an array of one dimension.
    fn count_of(&self, field: &Declaration<'a>) -> Option<i64> {
        let count = self.scope.evaluate(field.count?).integer()?;
        (field.more_counts.is_empty() && count > 0).then_some(count)
    }

    /// What follows `type =` for the struct `name` with `value`, and what is guessed in that.
    pub fn struct_argument(
        &mut self,
        name: &str,
        value: &Value<'a>,
        step: &Drafted<'a>,
    ) -> (String, Vec<String>) {
        let found = self.scope.found;
        let is_built = matches!(value, Value::Fields(_))
            || found.structs[name].iter().any(|field| {
                Type::of(field, found).pointers > 0
                    || self.names.of(&Value::Given(field.name)).is_some()
            });
        let mut guesses = Vec::new();
        let table = self.table(name, value, is_built.then_some(step), &mut guesses, 0);
        let key = if is_built { "fields" } else { "sample" };
        (format!("{}, {key} = {table}", quoted(name)), guesses)
    }

    /// A table with each field of the struct `name`: for `step` to build it from, or else as a sample.
    fn table(
        &mut self,
        name: &str,
        value: &Value<'a>,
        step: Option<&Drafted<'a>>,
        guesses: &mut Vec<String>,
        depth: usize,
    ) -> String {
        let found = self.scope.found;
        let mut pairs = Vec::new();
        for (at, field) in found.structs[name].iter().enumerate() {
            let (ty, value) = (Type::of(field, found), value.field(field.name, Some(at)));
            let is_struct = ty.pointers == 0 && self.structs.contains_key(&ty.name);
            let is_integer = ty.is_integer() && ty.name != "bool";
            let text = match (step, field.count) {
                (_, None) if is_struct && depth < DEEPEST => {
                    self.table(&ty.name, &value, step, guesses, depth + 1)
                }
                (Some(_), None) if ty.pointers > 0 && value == Value::Integer(0) => "0".into(),
                (Some(_), None) if is_integer => self.spell(&value).map_or_else(
                    || {
                        guesses.push(format!("that the caller chooses `{}`", field.name));
                        quoted(&self.field_for(&value, field.name))
                    },
                    |text| quoted(&text),
                ),
                (Some(step), None) => quoted(&self.argument(field.name, field, &value, step)),
                _ if ty.pointers > 0 || scalar(&ty.name).is_none() => PLACEHOLDER.into(),
                (_, count) => {
                    guesses.push("the values".into());
                    let one = match &*ty.name {
                        "bool" => "false",
                        _ if is_integer => "1",
                        _ => float_sample(field.name),
                    };
                    match self.count_of(field).filter(|it| *it <= LONGEST_ARRAY) {
                        Some(count) => format!("[{}]", vec![one; count as usize].join(", ")),
                        None if count.is_some() => PLACEHOLDER.into(),
                        None => one.into(),
                    }
                }
            };
            pairs.push(format!("{} = {text}", field.name));
        }
        format!("{{ {} }}", pairs.join(", "))
    }
}

//! Variants: one table, read several times with `{KEY}`s replaced.

use tuner_core::source_text::leading_word;

use super::names::{RustNames, identifier, is_identifier};
use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem};

const MAX_VARIANTS: Limit = Limit(64, "variants");
const MAX_TEXT_BYTES: Limit = Limit(4096, "bytes in a string");

/// One variant's table, or none for a kernel without variants.
#[derive(Clone, Copy)]
pub(super) struct Variant<'a>(pub Option<&'a Node>);

impl<'a> Variant<'a> {
    /// The variants of `kernel`: at least one.
    pub fn all(kernel: &'a Node) -> Parsed<Vec<Self>> {
        let Some(list) = kernel.get("variants") else {
            return Ok(vec![Self(None)]);
        };
        let tables = list.entries()?;
        if tables.is_empty() {
            let help = "add one, as in `variants.f32 = { T = \"f32\" }`, or leave it out";
            return Err(list.problem("`variants` is empty", help));
        }
        MAX_VARIANTS.check(&list.key_span, tables.len())?;
        RustNames::check(tables)?;
        for table in tables {
            for entry in table.entries()? {
                identifier(&entry.key, &entry.key_span)?;
                spell(entry)?;
            }
        }
        Ok(tables.iter().map(|table| Self(Some(table))).collect())
    }

    /// What it has for `key`, as text.
    pub fn text_of(self, key: &str) -> Option<String> {
        spell(self.0?.get(key)?).ok()
    }

    /// `table`, with each `{KEY}` replaced in the strings under `keys`.
    pub fn apply_to(self, table: &Node, keys: &[&str]) -> Parsed<Node> {
        let each = |entry: &Node| match keys.contains(&&*entry.key) {
            true => self.apply(entry),
            false => Ok(entry.clone()),
        };
        Ok(Node {
            key: table.key.clone(),
            key_span: table.key_span.clone(),
            span: table.span.clone(),
            value: Value::Table(table.entries()?.iter().map(each).collect::<Parsed<_>>()?),
        })
    }

    /// `node`, with each `{KEY}` in its strings replaced.
    fn apply(self, node: &Node) -> Parsed<Node> {
        let each = |items: &[Node]| items.iter().map(|it| self.apply(it)).collect::<Parsed<_>>();
        let value = match &node.value {
            Value::Text(text, _) if text.contains('{') => self.replace(node, text)?,
            Value::List(items) => Value::List(each(items)?),
            Value::Table(entries) => Value::Table(each(entries)?),
            other => other.clone(),
        };
        Ok(Node {
            key: node.key.clone(),
            key_span: node.key_span.clone(),
            span: node.span.clone(),
            value,
        })
    }

    fn replace(self, node: &Node, text: &str) -> Parsed<Value> {
        let (mut result, mut done) = (String::new(), 0);
        for (at, _) in text.match_indices('{') {
            let key = leading_word(&text[at + 1..]);
            let end = at + key.len() + 2;
            // `${NAME}` is a variable.
            if !is_identifier(key) || !text[end - 1..].starts_with('}') || text[..at].ends_with('$')
            {
                continue;
            }
            let span = node.span_of(at..end);
            let Some(table) = self.0 else {
                let help = "only a key of `variants` goes in braces; write a parameter bare";
                let message = format!("nothing replaces `{{{key}}}`");
                return Err(Problem::new(&span, message, help));
            };
            let Some(entry) = table.get(key) else {
                let known: Vec<&str> = table.entries()?.iter().map(|entry| &*entry.key).collect();
                return Err(Problem::unknown(&span, "variant key", key, &known));
            };
            // Alone, it keeps its type, so that `rtol = "{RTOL}"` is a number.
            if end - at == text.len() && !matches!(entry.value, Value::Text(..)) {
                return Ok(entry.value.clone());
            }
            result += &text[done..at];
            result += &spell(entry)?;
            MAX_TEXT_BYTES.check(&node.span, result.len())?;
            done = end;
        }
        Ok(Value::Text(result + &text[done..], None))
    }
}

fn spell(node: &Node) -> Parsed<String> {
    match &node.value {
        Value::Text(text, _) => Ok(text.clone()),
        Value::Int(value) => Ok(value.to_string()),
        Value::Float(value) => Ok(format!("{value:?}")),
        Value::Bool(value) => Ok(value.to_string()),
        _ => Err(node.mismatch("a string, a number or a boolean")),
    }
}

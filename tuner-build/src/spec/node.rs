//! TOML values that know their key and their place, with typed access.

use toml::de::{DeTable, DeValue};
use tuner_core::source_text::has_word;

use super::problem::{Parsed, Problem, Span};

/// One value.
#[derive(Clone, Debug)]
pub(super) struct Node {
    /// Its key, or that of the list that holds it.
    pub key: String,
    pub key_span: Span,
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A string, and where it starts in the file if it is written there without escapes.
    Text(String, Option<usize>),
    Int(i128),
    Float(f64),
    Bool(bool),
    List(Vec<Node>),
    Table(Vec<Node>),
}

impl Node {
    /// The table that `text` holds.
    pub fn parse(text: &str) -> Parsed<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            let message = format!("invalid TOML: {}", error.message());
            let span = error.span().unwrap_or(0..0);
            let help = match text.get(span.start..).and_then(|rest| rest.chars().next()) {
                // Web pages and word processors bring in spaces and quotes that look right.
                Some(odd) if !odd.is_ascii() => format!(
                    "this is U+{:04X}, which is not a plain space, quote or letter: type it anew",
                    u32::from(odd)
                ),
                _ => {
                    "text needs quotes, list items need commas, and a key appears only once".into()
                }
            };
            Problem::new(&span, message, help)
        })?;
        let value = DeValue::Table(table.into_inner());
        Self::convert(text, "tuner.toml", &(0..0), 0..0, &value)
    }

    fn convert(text: &str, key: &str, key_span: &Span, span: Span, from: &DeValue) -> Parsed<Self> {
        let too_large = || Problem::new(&span, "this number is too large", "use a smaller one");
        let value = match from {
            DeValue::String(string) => {
                let raw = text.get(span.start + 1..span.end).unwrap_or("");
                let start = raw.find(&**string).map(|at| span.start + 1 + at);
                Value::Text(string.to_string(), start)
            }
            DeValue::Integer(int) => Value::Int(
                i128::from_str_radix(int.as_str(), int.radix()).map_err(|_| too_large())?,
            ),
            DeValue::Float(float) => match float.as_str().parse::<f64>() {
                Ok(value) if !value.is_infinite() || float.as_str().contains("inf") => {
                    Value::Float(value)
                }
                _ => return Err(too_large()),
            },
            DeValue::Boolean(value) => Value::Bool(*value),
            DeValue::Datetime(_) => {
                let help = "a duration is written like \"1m30s\"";
                return Err(Problem::new(&span, "no key takes a date or time", help));
            }
            DeValue::Array(items) => Value::List(
                items
                    .iter()
                    .map(|item| Self::convert(text, key, &item.span(), item.span(), item.get_ref()))
                    .collect::<Parsed<_>>()?,
            ),
            DeValue::Table(table) => {
                let mut entries = Vec::new();
                for (key, item) in table {
                    let (name, value) = (key.get_ref(), item.get_ref());
                    entries.push(Self::convert(text, name, &key.span(), item.span(), value)?);
                }
                entries.sort_by_key(|entry| entry.key_span.start);
                Value::Table(entries)
            }
        };
        Ok(Self {
            key: key.to_owned(),
            key_span: key_span.clone(),
            span,
            value,
        })
    }

    /// A problem with this value.
    pub fn problem(&self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem::new(&self.span, message, help)
    }

    /// This value is not what its key takes.
    pub fn mismatch(&self, wanted: &str) -> Problem {
        let found = match self.value {
            Value::Text(..) => "a string",
            Value::Int(_) => "an integer",
            Value::Float(_) => "a float",
            Value::Bool(_) => "a boolean",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        };
        let message = format!("wrong type for `{}`: found {found}", self.key);
        self.problem(message, format!("expected {wanted}"))
    }

    /// Where `part` of this string stands, or else the whole value.
    pub fn span_of(&self, part: Span) -> Span {
        match self.value {
            Value::Text(_, Some(start)) => start + part.start..start + part.end,
            _ => self.span.clone(),
        }
    }

    /// Whether `span` starts in this value or one inside it.
    pub fn covers(&self, span: &Span) -> bool {
        self.span.contains(&span.start)
            || self.key_span.contains(&span.start)
            || matches!(&self.value, Value::List(items) | Value::Table(items)
                if items.iter().any(|item| item.covers(span)))
    }

    /// Whether a string within it has `word`, in any case.
    pub fn mentions(&self, word: &str) -> bool {
        match &self.value {
            Value::Text(text, _) => {
                has_word(&text.to_ascii_lowercase(), &word.to_ascii_lowercase())
            }
            Value::List(items) | Value::Table(items) => items.iter().any(|it| it.mentions(word)),
            _ => false,
        }
    }

    pub fn text(&self) -> Parsed<&str> {
        match &self.value {
            Value::Text(text, _) => Ok(text),
            _ => Err(self.mismatch("a string in quotes")),
        }
    }

    pub fn boolean(&self) -> Parsed<bool> {
        match self.value {
            Value::Bool(value) => Ok(value),
            _ => Err(self.mismatch("`true` or `false`, without quotes")),
        }
    }

    /// An integer from `least` to `most`.
    pub fn integer<T>(&self, least: T, most: T) -> Parsed<T>
    where
        T: TryFrom<i128> + PartialOrd + std::fmt::Display,
    {
        let Value::Int(value) = self.value else {
            return Err(self.mismatch("an integer, without quotes"));
        };
        let fitting = T::try_from(value).ok();
        fitting
            .filter(|value| (&least..=&most).contains(&value))
            .ok_or_else(|| {
                let message = format!("{value} is out of range for `{}`", self.key);
                self.problem(message, format!("use an integer from {least} to {most}"))
            })
    }

    pub fn number(&self) -> Parsed<f64> {
        match self.value {
            Value::Int(value) => Ok(value as f64),
            Value::Float(value) => Ok(value),
            _ => Err(self.mismatch("a number, without quotes")),
        }
    }

    /// One of `words`.
    pub fn choice(&self, words: &[&str]) -> Parsed<&str> {
        let text = self.text()?;
        if words.contains(&text) {
            return Ok(text);
        }
        let what = format!("`{}` value", self.key);
        Err(Problem::unknown(&self.span, &what, text, words))
    }

    pub fn list(&self) -> Parsed<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.mismatch("a list in square brackets")),
        }
    }

    /// A list's items, or a single value as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A table's entries, in the file's order.
    pub fn entries(&self) -> Parsed<&[Node]> {
        self.expect_table("a table, such as `{ key = value }`")
    }

    /// As [`Self::entries`], with `wanted` as the description of the table in an error.
    pub fn expect_table(&self, wanted: &str) -> Parsed<&[Node]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.mismatch(wanted)),
        }
    }

    /// Checks that this is a table with no key but `known`.
    pub fn only(&self, known: &[&str]) -> Parsed<()> {
        let mut entries = self.entries()?.iter();
        match entries.find(|entry| !known.contains(&&*entry.key)) {
            Some(entry) => Err(Problem::unknown(&entry.key_span, "key", &entry.key, known)),
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Table(entries) => entries.iter().find(|entry| entry.key == key),
            _ => None,
        }
    }

    /// The value of `key`; `example` shows one.
    pub fn require(&self, key: &str, example: &str) -> Parsed<&Node> {
        self.get(key).ok_or_else(|| {
            let help = format!("add it, as in `{key} = {example}`");
            Problem::new(&self.key_span, format!("missing key `{key}`"), help)
        })
    }

    /// The value of `key` as `read` sees it, if it is set.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The items under `key`: none if it is not set.
    pub fn items_of(&self, key: &str) -> &[Node] {
        self.get(key).map_or(&[], Self::items)
    }

    /// The entries of the table under `key`: none if it is not set.
    pub fn entries_of(&self, key: &str) -> Parsed<&[Node]> {
        self.get(key).map_or(Ok(&[]), Self::entries)
    }

    /// Refuses each of `keys`, which do not apply to `what`.
    pub fn refuse(&self, keys: &[&str], what: &str, help: &str) -> Parsed<()> {
        match keys.iter().find_map(|key| self.get(key)) {
            Some(entry) => {
                let message = format!("`{}` does not apply to {what}", entry.key);
                Err(Problem::new(&entry.key_span, message, help))
            }
            None => Ok(()),
        }
    }
}

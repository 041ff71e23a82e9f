//! Names that become Rust identifiers and C macros.

use tuner_core::source_text::is_word_char;

use super::node::Node;
use super::problem::{Limit, Parsed, Problem, Span};

const MAX_NAME_BYTES: Limit = Limit(128, "letters in a name");

pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word_char)
}

/// Checks that C and Rust can both spell `name`.
pub(super) fn identifier(name: &str, span: &Span) -> Parsed<()> {
    MAX_NAME_BYTES.check(span, name.len())?;
    if !is_identifier(name) {
        let help = "use ASCII letters, digits and `_`, and do not start with a digit";
        let message = format!("`{name}` is not an identifier");
        return Err(Problem::new(span, message, help));
    }
    // These are the keywords that have no `r#` form.
    if ["self", "crate", "super", "_"].contains(&&*name.to_ascii_lowercase()) {
        let message = format!("`{name}` cannot be a name in Rust");
        return Err(Problem::new(span, message, "choose another name"));
    }
    Ok(())
}

/// Names that share one Rust scope, where they are lower-cased.
#[derive(Default)]
pub(super) struct RustNames(Vec<String>);

impl RustNames {
    /// Checks the keys of a table.
    pub fn check<'a>(entries: impl IntoIterator<Item = &'a Node>) -> Parsed<()> {
        let mut names = Self::default();
        entries
            .into_iter()
            .try_for_each(|entry| names.add(&entry.key, &entry.key_span))
    }

    /// Checks the `name` key of `table`, and returns it.
    pub fn add_named(&mut self, table: &Node) -> Parsed<String> {
        let node = table.require("name", "\"x\"")?;
        let name = node.text()?;
        self.add(name, &node.span)?;
        Ok(name.to_owned())
    }

    fn add(&mut self, name: &str, span: &Span) -> Parsed<()> {
        identifier(name, span)?;
        if let Some(other) = self.0.iter().find(|other| other.eq_ignore_ascii_case(name)) {
            let message = if other == name {
                format!("duplicate name `{name}`")
            } else {
                let lower = name.to_ascii_lowercase();
                format!("`{name}` and `{other}` clash: both are `{lower}` in Rust")
            };
            return Err(Problem::new(span, message, "rename one of them"));
        }
        self.0.push(name.to_owned());
        Ok(())
    }
}

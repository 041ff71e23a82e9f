//! Turns the user's names into distinct Rust identifiers.

use std::collections::BTreeSet;

/// The words that some edition reserves, but that can be identifiers with `r#`.
const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub \
    ref return static struct trait true try type typeof unsafe unsized use virtual where while yield";

/// The words that cannot be identifiers even with `r#`.
const NEVER_IDENTIFIERS: [&str; 6] = ["", "_", "Self", "crate", "self", "super"];

/// The identifiers of one scope.
pub(super) struct Names(BTreeSet<String>);

impl Default for Names {
    fn default() -> Self {
        Self::besides(&[])
    }
}

impl Names {
    /// A scope in which generated code needs `taken` for itself.
    pub fn besides(taken: &[&str]) -> Self {
        Self(
            taken
                .iter()
                .chain(&NEVER_IDENTIFIERS)
                .map(|&name| name.to_owned())
                .collect(),
        )
    }

    /// A new identifier, as close to `wanted` as can be. One that is taken gets a closing `_`.
    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.replace(|char: char| !char.is_ascii_alphanumeric(), "_");
        if name.starts_with(|char: char| char.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        if KEYWORDS.split(' ').any(|keyword| keyword == name) {
            name.insert_str(0, "r#");
        }
        name
    }

    /// A new field or variable.
    pub fn lower(&mut self, wanted: &str) -> String {
        self.claim(&wanted.to_ascii_lowercase())
    }

    /// A new constant, from the words of `wanted`. It starts with a letter, so that no variable can
    /// be mistaken for it.
    pub fn constant(&mut self, wanted: &str) -> String {
        let wanted = wanted
            .to_ascii_uppercase()
            .replace("(R)", "")
            .replace("(TM)", "");
        let words = wanted.split(|char: char| !char.is_ascii_alphanumeric());
        let name = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("_");
        if name.starts_with(|char: char| char.is_ascii_alphabetic()) {
            self.claim(&name)
        } else {
            self.claim(&format!("ON_{name}"))
        }
    }
}

/// The fields of one struct.
pub(super) fn fields<'a>(wanted: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut names = Names::default();
    wanted.into_iter().map(|name| names.lower(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_distinct_identifier() {
        let mut names = Names::besides(&["shape"]);
        let claimed =
            ["TYPE", "type", "self", "shape", "shape_", "2-d", "_"].map(|name| names.lower(name));
        assert_eq!(
            claimed,
            [
                "r#type", "type_", "self_", "shape_", "shape__", "_2_d", "__"
            ]
        );
        assert_eq!(
            names.constant("13th Gen Intel(R) n = 4"),
            "ON_13TH_GEN_INTEL_N_4"
        );
    }
}

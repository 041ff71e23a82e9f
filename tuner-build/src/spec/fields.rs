//! The fields of a shape that only files give: the names that a kernel uses and does not define.

use tuner_core::source_text::is_word_char;

use super::names::is_identifier;
use super::node::{Node, Value};

/// The undefined names of `kernel`: its scalar arguments in their order, and then the others as the
/// expressions bring them. `built_in` are the names that every expression has.
pub(super) fn undefined_names(kernel: &Node, built_in: &[&str]) -> Vec<String> {
    let entries = |key| kernel.entries_of(key).unwrap_or_default();
    let (params, lets) = (entries("params"), entries("let"));
    let args = kernel.items_of("args");

    let mut nodes: Vec<&Node> = Vec::new();
    for arg in args {
        let fill = arg
            .get("fill")
            .and_then(|fill| fill.get("expr").or(fill.get("uniform")));
        nodes.extend(
            [arg.get("len"), arg.get("value"), fill]
                .into_iter()
                .flatten(),
        );
    }
    let keys = [
        "grid",
        "block",
        "cluster",
        "shared",
        "constraints",
        "same_across",
    ];
    nodes.extend(keys.iter().filter_map(|key| kernel.get(key)).chain(lets));
    let is_numeric = |param: &&Node| {
        let first = param.items_of("values").first();
        first.is_some_and(|it| matches!(it.value, Value::Int(_)))
    };
    nodes.extend(
        params
            .iter()
            .filter(is_numeric)
            .filter_map(|it| it.get("default")),
    );
    let texts = nodes.iter().flat_map(|it| it.items()).flat_map(Node::text);
    let used: Vec<&str> = texts.flat_map(names_in).collect();

    let defined = || {
        let keys = params.iter().chain(lets).map(|it| &*it.key);
        keys.chain(built_in.iter().copied())
    };
    // A scalar with no value takes that of the field of its name, in any case.
    let scalars = args.iter().filter_map(implied_name).filter_map(|name| {
        let mut spellings = defined().chain(used.iter().copied());
        let exact = used.iter().copied().find(|&it| it == name);
        exact
            .or(spellings.find(|it| it.eq_ignore_ascii_case(name)))
            .or(Some(name))
    });
    let mut names: Vec<String> = Vec::new();
    for name in scalars.chain(used.iter().copied()) {
        if !defined().any(|it| it == name) && !names.iter().any(|it| it.eq_ignore_ascii_case(name))
        {
            names.push(name.into());
        }
    }
    names
}

/// The name of `arg`, if it is a scalar with neither a value nor a sample.
fn implied_name(arg: &Node) -> Option<&str> {
    let is_scalar = !arg.get("type")?.text().ok()?.contains('&');
    let is_implied = is_scalar && arg.get("value").or(arg.get("sample")).is_none();
    arg.get("name")?
        .text()
        .ok()
        .filter(|name| is_implied && is_identifier(name))
}

/// The names in an expression, but for those of functions, and words in quotes or braces.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let bare = text.split(['\'', '"', '{', '}']).step_by(2);
    let words = bare.flat_map(|part| part.split_inclusive(|c| !is_word_char(c)));
    let words = words.filter(|word| !word.ends_with('('));
    let words = words.map(|word| word.trim_end_matches(|c| !is_word_char(c)));
    words.filter(|word| is_identifier(word))
}

//! The fields of a shape that only files give: the names that a kernel uses and does not define.

use tuner_core::plan::Arg;
use tuner_core::source_text::is_word_char;

use super::names::is_identifier;
use super::node::{Node, Value};
use super::steps;

/// The undefined names of `kernel`: its scalar arguments in their order, and then the others as the
/// expressions bring them. `built_in` are the names that every expression has.
pub(super) fn undefined_names(kernel: &Node, built_in: &[&str]) -> Vec<String> {
    let entries = |key| kernel.entries_of(key).unwrap_or_default();
    let (params, lets) = (entries("params"), entries("let"));
    let args = kernel.items_of("args");

    let mut nodes: Vec<&Node> = Vec::new();
    for arg in args {
        nodes.extend(["len", "value"].iter().filter_map(|key| arg.get(key)));
        for key in ["fill", "fields"] {
            add_leaves(arg.get(key), &mut nodes);
        }
    }
    for step in [kernel].into_iter().chain(steps::all_tables(kernel)) {
        let keys = steps::LAUNCH_KEYS.iter().chain(&["when"]);
        nodes.extend(keys.filter_map(|key| step.get(key)));
    }
    let keys = ["constraints", "same_across"];
    nodes.extend(keys.iter().filter_map(|key| kernel.get(key)).chain(lets));
    for param in params {
        let is_listed = |text| {
            param
                .items_of("values")
                .iter()
                .any(|it| it.text().is_ok_and(|it| it == text))
        };
        nodes.extend(
            param
                .get("default")
                .filter(|it| !it.text().is_ok_and(is_listed)),
        );
    }
    // In `fields`, the bare name of an argument is that argument.
    let is_arg = |node: &Node| {
        let is_named = |name: &Node| name.text().ok() == node.text().ok();
        args.iter().any(|arg| arg.get("name").is_some_and(is_named))
    };
    let in_fields = |node: &Node| {
        args.iter()
            .flat_map(|it| it.get("fields"))
            .any(|it| it.covers(&node.span))
    };
    nodes.retain(|node| !(in_fields(node) && is_arg(node)));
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

/// Adds the values within `node` that may be expressions.
fn add_leaves<'a>(node: Option<&'a Node>, leaves: &mut Vec<&'a Node>) {
    match node
        .filter(|node| node.key != "file")
        .map(|node| &node.value)
    {
        Some(Value::List(items) | Value::Table(items)) => {
            items.iter().for_each(|item| add_leaves(Some(item), leaves));
        }
        Some(_) => leaves.extend(node),
        None => {}
    }
}

/// The name of `arg`, if it is a scalar with neither a value nor a sample.
fn implied_name(arg: &Node) -> Option<&str> {
    let is_scalar = !arg.get("type")?.text().ok()?.contains('&');
    let is_implied = is_scalar
        && ["value", "sample", "fields"]
            .iter()
            .all(|key| arg.get(key).is_none());
    arg.get("name")?
        .text()
        .ok()
        .filter(|name| is_implied && is_identifier(name) && *name != Arg::STREAM)
}

/// The names in an expression, but for those of functions, and words in quotes or braces.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let bare = text.split(['\'', '"', '{', '}']).step_by(2);
    let words = bare.flat_map(|part| part.split_inclusive(|c| !is_word_char(c)));
    let words = words.filter(|word| !word.ends_with('('));
    let words = words.map(|word| word.trim_end_matches(|c| !is_word_char(c)));
    words.filter(|word| is_identifier(word))
}

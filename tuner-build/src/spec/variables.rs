//! Cargo's variables in paths and flags: `${OUT_DIR}`, and `${DEP_...}` from a crate with `links`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tuner_core::source_text::leading_word;

use super::node::Node;
use super::problem::{Parsed, Problem};

pub(super) const OUT_DIR: &str = "OUT_DIR";

/// The variables in `text`, each with the part of it that is replaced.
fn find(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices("${").filter_map(|(at, _)| {
        let name = leading_word(&text[at + 2..]);
        let end = at + name.len() + 3;
        let is_cargos = name == OUT_DIR || name.starts_with("DEP_");
        (is_cargos && text[end - 1..].starts_with('}')).then_some((at..end, name))
    })
}

/// `text`, which is in `node`, with each variable replaced by its value.
pub(super) fn expand(node: &Node, text: &str) -> Parsed<String> {
    let (mut expanded, mut done) = (String::new(), 0);
    for (part, name) in find(text) {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        expanded += &text[done..part.start];
        expanded += &value.ok_or_else(|| unset(node, name))?;
        done = part.end;
    }
    Ok(expanded + &text[done..])
}

/// If the path `text` starts with a variable: that variable's name and its folder.
pub(super) fn leading<'a>(
    node: &Node,
    text: &'a str,
    root: &Path,
) -> Parsed<Option<(&'a str, PathBuf)>> {
    let first = find(text).next().filter(|(part, _)| part.start == 0);
    let folder = |(part, name)| Ok((name, super::files::join(root, expand(node, &text[part])?)));
    first.map(folder).transpose()
}

fn unset(node: &Node, name: &str) -> Problem {
    let is_build_script = ["NUM_JOBS", OUT_DIR]
        .iter()
        .all(|it| std::env::var_os(it).is_some());
    let help = match name {
        _ if is_build_script => "Cargo sets `DEP_LINKS_KEY` for a crate in `[dependencies]` that has `links = \"LINKS\"` and prints `cargo::metadata=KEY=VALUE`: check that, and the spelling".into(),
        OUT_DIR => "Cargo gives it only to a build script. Build once, and run this command as `OUT_DIR=target/debug/build/PACKAGE-HASH/out cargo tuner ...`; `cargo build --message-format=json` prints the folder as `out_dir`".into(),
        _ => format!("Cargo gives it only to a build script. Run this command as `{name}=VALUE cargo tuner ...`; `cargo build -vv` prints the value when it runs the script"),
    };
    node.problem(format!("the variable `{name}` is not set"), help)
}

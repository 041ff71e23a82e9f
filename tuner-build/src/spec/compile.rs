//! A kernel's `compile`, with `inputs` and `compiler_version`.

use std::path::{Component, Path};

use tuner_core::plan::{CompileCommand, CompilePiece, Piece, Plan};

use super::command::{add_input, word};
use super::files::{self, Files};
use super::node::Node;
use super::problem::Parsed;
use super::snapshot::Snapshot;
use super::space::{SpaceTable, Uses};
use super::variants::Variant;

/// The keys that only a kernel with `compile` has.
pub(super) const KEYS: [&str; 3] = ["compile", "inputs", "compiler_version"];

/// The command of one variant. `table` is the kernel's, and `plan` has its parameters.
pub(super) fn read(
    table: &Node,
    variant: Variant,
    (plan, space): (&Plan, &SpaceTable),
    snapshot: &Snapshot,
    files: &mut Files,
) -> Parsed<CompileCommand> {
    let list = table.require("compile", "[\"my-compiler\", \"{source}\", \"{output}\"]")?;
    let own = |name: &str| {
        let named = CompilePiece::NAMED.into_iter().find(|it| it.0 == name);
        let of_variant = || Some(Piece::Text(variant.text_of(name)?).into());
        named.map(|it| it.1).or_else(of_variant)
    };
    let mut command = CompileCommand::default();
    for (position, node) in program(list)?.iter().enumerate() {
        let pieces = word(node, space, Uses::Params, None, own)?;
        for text in plain(&pieces).iter().flat_map(|it| plan.spellings(it)) {
            // An option's value may name a file too.
            let value = text.split_once('=').map(|it| it.1);
            for name in [Some(&*text), value].into_iter().flatten() {
                if is_of_package(&files.root, name, position == 0) {
                    let path = files::join(&files.root, name);
                    add_input(node, &path, files, &mut command.inputs, &mut 0)?;
                }
            }
        }
        command.words.push(pieces);
    }
    if !command
        .words
        .iter()
        .flatten()
        .any(|it| *it == CompilePiece::Output)
    {
        let help = "add \"{output}\" where the program takes the file to write the cubin or PTX to";
        return Err(list.problem("`compile` has no `{output}`", help));
    }
    for node in table.items_of("inputs") {
        let path = files::join(&files.root, node.text()?);
        add_input(node, &path, files, &mut command.inputs, &mut 0)?;
    }
    // The program reads these in place too, so a worker must be able to tell that they have changed.
    for (name, _) in &snapshot.texts {
        let path = files::join(&files.root, name);
        if path.starts_with(&files.root) && path.is_file() {
            add_input(list, &path, files, &mut command.inputs, &mut 0)?;
        }
    }
    for (name, known_as) in snapshot.source_names() {
        let real = files.real(&files.root.join(known_as));
        (command.sources).insert(name.into(), files.relative(&real).into());
    }
    if let Some(list) = table.get("compiler_version") {
        for node in program(list)? {
            command.version.push(node.text()?.to_owned());
        }
    }
    Ok(command)
}

/// The words of a program and its arguments.
fn program(list: &Node) -> Parsed<&[Node]> {
    let help = "list the program and each argument; no shell splits them";
    let words = list.list().map_err(|problem| problem.with_help(help))?;
    match words.first().map(Node::text).transpose()? {
        None | Some("") => Err(list.problem(format!("`{}` names no program", list.key), help)),
        Some(_) => Ok(words),
    }
}

/// `pieces`, unless the tuner fills one of them in.
fn plain(pieces: &[CompilePiece]) -> Option<Vec<Piece>> {
    let plain = |piece: &CompilePiece| match piece {
        CompilePiece::Plain(piece) => Some(piece.clone()),
        _ => None,
    };
    pieces.iter().map(plain).collect()
}

/// Whether the word `name` is a file that comes with the package. What is installed or built in its
/// folder is not, such as a virtual environment's `python`: another machine must get the same key.
fn is_of_package(root: &Path, name: &str, is_program: bool) -> bool {
    let (name, path) = (Path::new(name), root.join(name));
    let is_hidden = |part: Component| matches!(part, Component::Normal(it) if it.as_encoded_bytes().starts_with(b"."));
    name.is_relative()
        && path.is_file()
        && !name.components().any(is_hidden)
        && !path.starts_with(root.join("target"))
        && !(is_program && path.is_symlink())
}

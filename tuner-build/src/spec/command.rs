//! A `[command.NAME]` table.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tuner_core::digest::input_digest;
use tuner_core::error::Place;
use tuner_core::expr::Var;
use tuner_core::plan::{Command, Effort, Piece, Plan, Workload};
use tuner_core::source_text::leading_word;
use tuner_engine::backends::command::metric::Metric;

use super::effort;
use super::expression::variable;
use super::files::{self, Files};
use super::kernel::Context;
use super::names::is_identifier;
use super::node::Node;
use super::problem::{Limit, Parsed, Problem};
use super::shapes;
use super::space::{self, Places, SpaceTable, Uses};

const KEYS: [&str; 3] = ["run", "metric", "inputs"];

/// A program takes far longer than a kernel.
const DEFAULT_EFFORT: Effort = Effort {
    budget: Duration::from_secs(300),
    ..effort::DEFAULT
};

/// Every build hashes the inputs.
const MAX_INPUT_BYTES: u64 = 16 << 20;
const MAX_INPUTS: Limit = Limit(4096, "files in `inputs`");

pub(super) fn read(
    table: &Node,
    tuning: Option<&Node>,
    context: &mut Context,
) -> Parsed<(Plan, Places)> {
    table.refuse(&shapes::RULE_KEYS, "a command", "remove it")?;
    table.only(&[&KEYS[..], &space::KEYS, &effort::KEYS].concat())?;
    let run = table.require("run", "[\"./train\", \"--chunk={CHUNK}\"]")?;
    let mut places = vec![
        (Place::Kernel, table.key_span.clone()),
        (Place::Source, run.span.clone()),
    ];
    let space = SpaceTable::read(table, &["env"], &context.constants, &mut places, None)?;
    if let (Some(_), Some(node)) = (&space.space.ranges, table.get("shapes")) {
        let help = "each shape runs the program many times, so list a few, as in `{ n = [1, 64] }`";
        return Err(node.problem("only a kernel takes a range of shapes", help));
    }
    let params = table.entries_of("params")?;
    let mut variables = Vec::new();
    for (index, param) in params.iter().enumerate() {
        if param.optional("env", Node::boolean)? == Some(true) {
            variables.push(index);
        }
    }
    let help = "list the program and each argument; no shell splits them";
    let words = run.list().map_err(|problem| problem.with_help(help))?;
    if words.is_empty() {
        return Err(run.problem("`run` is empty", "list the program and its arguments"));
    }
    let words = (words.iter()).map(|it| word(it, &space, Uses::All, Some(&variables), |_| None));
    let mut command = Command {
        inputs: BTreeMap::new(),
        words: words.collect::<Parsed<_>>()?,
        metric: table.optional("metric", metric)?,
        variables,
    };
    for (index, param) in params.iter().enumerate() {
        if !has_effect(index, &command, &space) {
            let (name, id) = (&param.key, &table.key);
            let message = format!("the parameter `{name}` of command `{id}` has no effect");
            let help = format!("write `{{{name}}}` in `run`, or set `env = true`");
            let warning = Problem::new(&param.key_span, message, help);
            context.warnings.push(warning);
        }
    }
    let base = tuning.map_or(Ok(DEFAULT_EFFORT), |it| effort::read(it, &DEFAULT_EFFORT))?;
    let effort = effort::read(table, &base)?;
    for node in table.items_of("inputs") {
        let path = files::join(&context.files.root, node.text()?);
        add_input(node, &path, &mut context.files, &mut command.inputs, &mut 0)?;
    }
    context.warnings.extend(space.warnings.take());
    let plan = Plan {
        name: table.key.clone(),
        variant: None,
        space: space.space,
        effort,
        workload: Workload::Command(command),
    };
    Ok((plan, places))
}

fn metric(node: &Node) -> Parsed<String> {
    let pattern = node.text()?;
    Metric::new(pattern).map_err(|why| {
        node.problem(
            format!("`metric` is not a usable pattern: {why}"),
            "write a regular expression whose first group is the number, as in 'step: ([0-9.]+) ms'",
        )
    })?;
    Ok(pattern.to_owned())
}

/// One word of `run` or `compile`. `{NAME}` is what `own` makes of the name, or else a value. `{{NAME}}`
/// is the text `{NAME}`; other braces, and a shell's `${NAME}`, are text. `variables` are the
/// parameters that are in the environment, where any can be.
pub(super) fn word<P: From<Piece>>(
    node: &Node,
    space: &SpaceTable,
    uses: Uses,
    variables: Option<&[usize]>,
    own: impl Fn(&str) -> Option<P>,
) -> Parsed<Vec<P>> {
    let text = node.text()?;
    if text.contains('\0') {
        return Err(node.problem("an argument holds a zero byte", "remove it"));
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (open, _) in text.match_indices('{') {
        let name = leading_word(&text[open + 1..]);
        let close = open + 1 + name.len();
        if !is_identifier(name) || !text[close..].starts_with('}') {
            continue;
        }
        let (before, span) = (&text[done..open], node.span_of(open + 1..close));
        let var = space.resolve(name, &span, uses);
        if before.ends_with('{') && text[close..].starts_with("}}") {
            pieces.push(Piece::Text(format!("{before}{name}}}")).into());
            done = close + 2;
        } else if let Some(piece) = own(name).filter(|_| !before.ends_with('$')) {
            pieces.extend([Piece::Text(before.into()).into(), piece]);
            done = close + 1;
        } else if !before.ends_with('$') {
            let var = var.map_err(|mut problem| {
                if !problem.help.starts_with("did you mean") {
                    problem.help += &format!("; for the text itself, write `{{{{{name}}}}}`");
                }
                problem
            })?;
            let value = match var {
                Var::Param(index) => Piece::Param(index),
                _ => Piece::Value(variable(name, var)),
            };
            pieces.extend([Piece::Text(before.into()), value].map(P::from));
            done = close + 1;
        } else if matches!(var, Ok(Var::Param(index)) if variables.is_none_or(|it| !it.contains(&index)))
        {
            let otherwise = variables.map_or("", |_| ", or give it `env = true`");
            let help = format!("write `{{{name}}}` with no `$`{otherwise}");
            let message = format!("`{name}` is not a variable");
            return Err(Problem::new(&span, message, help));
        }
    }
    pieces.push(Piece::Text(text[done..].into()).into());
    Ok(pieces)
}

fn has_effect(param: usize, command: &Command, space: &SpaceTable) -> bool {
    let uses = |piece: &Piece| match piece {
        Piece::Text(_) => false,
        Piece::Param(index) => *index == param,
        Piece::Value(expr) => expr.vars(&space.space.lets).contains(&Var::Param(param)),
    };
    command.variables.contains(&param) || command.words.iter().flatten().any(uses)
}

/// Adds the digest of a file, or of each file under a folder but for hidden ones.
pub(super) fn add_input(
    node: &Node,
    path: &Path,
    files: &mut Files,
    digests: &mut BTreeMap<String, String>,
    visited: &mut usize,
) -> Parsed<()> {
    *visited += 1;
    MAX_INPUTS.check(&node.span, *visited)?;
    files.watched.insert(path.to_owned());
    if let Ok(entries) = path.read_dir() {
        let mut shown = entries.flatten().filter(|entry| {
            let name = entry.file_name();
            !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__"
        });
        return shown.try_for_each(|entry| add_input(node, &entry.path(), files, digests, visited));
    }
    let bytes = files::read_limited(path, MAX_INPUT_BYTES)
        .map_err(|error| files.unreadable(node, path, &error))?;
    // A file outside the package is named from there too, so that no checkout's path is in the key.
    let above = files.root.ancestors().enumerate();
    let mut names = above.filter_map(|(up, folder)| Some((up, path.strip_prefix(folder).ok()?)));
    let (up, name) = names.next().unwrap_or((0, path));
    let name = tuner_sys::fs::portable_name(name);
    digests.insert("../".repeat(up) + &name, input_digest(&bytes));
    Ok(())
}

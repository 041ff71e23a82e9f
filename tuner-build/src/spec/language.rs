//! What a kernel's language is, where it runs, and which keys that leaves it.

use std::path::Path;

use tuner_core::expr::{Expr, Op, Var};
use tuner_core::plan::{Action, Arg, ArgKind, Element, Kernel, Kind, Language, Operand, Stage};

use super::node::Node;
use super::problem::{Parsed, Problem};
use super::{compile, steps};

/// The language of the kernel `table`, which has these `sources`, and where it runs. A `compile` is
/// still empty.
pub(super) fn read(table: &Node, sources: &[&Node]) -> Parsed<(Language, Kind)> {
    let tables = || steps::all_tables(table).chain([table]);
    if table.get("compile").is_some() {
        let what = "a kernel with `compile`";
        let help =
            "remove it, and give the compiler its options in `compile`, as in \"-DTILE={TILE}\"";
        refuse_keys_of_c(table, what, help)?;
        table.refuse(&["flags"], what, help)?;
        refuse_embedding(table, what)?;
        return Ok((Language::Other(Default::default()), Kind::Cuda));
    }
    table.refuse(&compile::KEYS, "a kernel with no `compile`", "remove it")?;
    let first = family(sources[0])?;
    for source in &sources[1..] {
        if family(source)? != first {
            let name = source.text()?;
            let message = format!("`{name}` is in another language than the kernel's source");
            let help = "all steps must be CUDA, or all C, or all C++, or all Rust";
            return Err(source.problem(message, help));
        }
    }
    match first {
        Family::Cuda => return Ok((Language::C, Kind::Cuda)),
        Family::C | Family::Cpp => return Ok((Language::C, Kind::Host)),
        Family::Rust => {}
    }
    let help = "remove it: parameters are const generics, as in `entry = \"blur::<TILE>\"`, and `flags` go to rustc";
    refuse_keys_of_c(table, "a Rust kernel", help)?;
    for arg in table.items_of("args") {
        arg.refuse(
            &["global"],
            "a Rust kernel",
            "remove it, and have the function take the buffer",
        )?;
    }
    if tables().all(|it| it.get("grid").or(it.get("block")).is_none()) {
        return Ok((Language::Rust, Kind::Host));
    }
    refuse_embedding(table, "a Rust kernel on a GPU")?;
    Ok((Language::Rust, Kind::Cuda))
}

#[derive(PartialEq)]
enum Family {
    Cuda,
    C,
    Cpp,
    Rust,
}

fn family(source: &Node) -> Parsed<Family> {
    let name = source.text()?;
    match Path::new(name).extension().and_then(|it| it.to_str()) {
        Some("cu" | "cuh") => Ok(Family::Cuda),
        Some("c") => Ok(Family::C),
        Some("cpp" | "cc" | "cxx") => Ok(Family::Cpp),
        Some("rs") => Ok(Family::Rust),
        _ => Err(source.problem(
            format!("`{name}` has no known extension"),
            "use `.cu` or `.cuh` for CUDA, `.c`, `.cpp`, `.cc` or `.cxx` for the CPU, or `.rs` for Rust. Any other language needs `compile`",
        )),
    }
}

/// Refuses the keys that are about macros, headers and CUDA's compilers.
fn refuse_keys_of_c(table: &Node, what: &str, help: &str) -> Parsed<()> {
    table.refuse(&["defines", "include", "compiler"], what, help)?;
    for param in table.entries_of("params")? {
        param.refuse(&["define", "override"], what, help)?;
    }
    let mut tables = steps::all_tables(table).chain([table]);
    tables.try_for_each(|it| it.refuse(&["call"], what, "use `entry`"))
}

/// Only CUDA C++ can be compiled for a GPU at run time.
fn refuse_embedding(table: &Node, what: &str) -> Parsed<()> {
    match table.optional("embed_source", Node::boolean)? {
        Some(true) => table.refuse(
            &["embed_source"],
            what,
            "remove it: a program can only compile CUDA C++ for a GPU",
        ),
        _ => Ok(()),
    }
}

/// What to do about a key of GPUs in a kernel that runs on the CPU.
pub(super) fn help_on_cpu(language: &Language) -> &'static str {
    match language {
        Language::Rust => "remove it, or give the kernel a `grid` and a `block` to run it on a GPU",
        _ => "remove it, or give a CUDA source the extension `.cu`",
    }
}

/// Refuses an entry with C++'s spelling of generic arguments.
pub(super) fn check_rust_entry(node: &Node) -> Parsed<()> {
    let text = node.text()?;
    match text.split_once('<') {
        Some((path, rest)) if !path.trim_end().ends_with("::") => Err(Problem::new(
            &node.span_of(path.len()..path.len() + 1),
            "in Rust, `::` stands before generic arguments",
            format!("write \"{path}::<{rest}\""),
        )),
        _ => Ok(()),
    }
}

/// Has each step of a Rust kernel on the CPU pass, after its own arguments, the length of each slice.
/// `table` is the kernel's.
pub(super) fn pass_slices(kernel: &mut Kernel, table: &Node) -> Parsed<()> {
    let mut lengths = vec![None; kernel.args.len()];
    for at in 0..kernel.steps.len() {
        let step = &kernel.steps[at];
        if step.action != Action::Entry {
            continue;
        }
        let (passed, stage) = (Vec::from_iter(step.args()), step.stage);
        for (position, &index) in passed.iter().enumerate() {
            let Arg { name, kind, .. } = kernel.args[index].clone();
            let ArgKind::Buffer(buffer) = kind else {
                continue;
            };
            let is_mutable = buffer.output.is_some() || stage == Stage::Prepare;
            if is_mutable && !buffer.peers && passed[..position].contains(&index) {
                let number = kernel.steps_of(stage).take_while(|it| it.0 < at).count();
                let own = steps::tables(table, stage).get(number).unwrap_or(table);
                let message = format!("a step passes `{name}` twice, and Rust allows one `&mut`");
                return Err(own.problem(message, "have the function take it once"));
            }
            let element = Element::Usize;
            let kind = match buffer.len {
                _ if buffer.peers => {
                    let (text, ops) = ("world".into(), vec![Op::Var(Var::World)]);
                    let value = Expr { text, ops };
                    ArgKind::Computed { element, value }
                }
                Some(value) => ArgKind::Computed { element, value },
                // It is null in tuning, and a launcher passes the length of the caller's slice.
                None => {
                    let bytes = vec![0; element.size()];
                    ArgKind::Constant { element, bytes }
                }
            };
            let length = *lengths[index].get_or_insert_with(|| {
                let (name, part_of) = (format!("{name}.len"), Some(index));
                kernel.args.push(Arg {
                    name,
                    kind,
                    part_of,
                });
                kernel.args.len() - 1
            });
            kernel.steps[at].operands.push(Operand::Arg(length));
        }
    }
    Ok(())
}

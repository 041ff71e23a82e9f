//! Which parameters become macros, and which of them change nothing.

use tuner_core::expr::{Expr, Op, Var};
use tuner_core::plan::{ArgKind, Piece, Plan, Stage, Values, only_looks_like_library, placeholder};
use tuner_core::source_text::{has_word, leading_word};

use super::node::Node;
use super::overrides;
use super::problem::{Parsed, Problem};
use super::snapshot::{FOLDER_FLAGS, HEADER_FLAGS, Snapshot};

/// Sets each parameter's `define`, and returns warnings.
pub(super) fn decide(plan: &mut Plan, kernel: &Node, snapshot: &Snapshot) -> Parsed<Vec<Problem>> {
    let used = used_in_expressions(plan);
    let mut warnings = Vec::new();
    for (index, table) in kernel.entries_of("params")?.iter().enumerate() {
        let name = &table.key;
        let explicit = table.optional("define", Node::boolean)?;
        if let Some(node) = table
            .get("override")
            .filter(|it| !matches!(it.boolean(), Ok(false)))
        {
            node.boolean()?;
            table.refuse(&["define"], "a parameter with `override`", "remove it")?;
            let param = &mut plan.space.params[index];
            (param.define, param.overrides) = (true, true);
            let param = param.clone();
            if !overrides::apply(&mut plan.kernel_mut().code, &param) {
                return Err(node.problem(
                    format!("the source has no `#define {name}` or `constexpr` of that name to override"),
                    "check the spelling. A definition in a folder that `include` names by an absolute path cannot be replaced",
                ));
            }
            continue;
        }
        let mut steps = plan
            .kernel()
            .steps
            .iter()
            .filter(|it| it.stage != Stage::Reference);
        let in_entry = steps.any(|step| step.entry.contains(&Piece::Param(index)));
        let wanted = explicit.unwrap_or(!in_entry && !supplies_scalar(plan, index));
        let code = &plan.kernel().code;
        let (is_c, is_rust) = (code.is_c(), code.is_rust());
        let reaches_source = is_c && wanted && is_mentioned(name, plan, snapshot);
        plan.space.params[index].define = explicit.unwrap_or(reaches_source);

        let mut warn = |what: String, help: String| {
            let message = format!("{} {what}", subject(name, plan));
            warnings.push(Problem::new(&table.key_span, message, help));
        };
        let is_unused = !reaches_source && !in_entry && !used.contains(&Var::Param(index));
        if is_unused && !is_c {
            let help = match is_rust {
                true => format!("make it a generic argument in `entry`, as in \"f::<{name}>\""),
                false => format!("write `{{{name}}}` in `compile`"),
            };
            warn("changes nothing: the compiler does not get it".into(), help);
        } else if is_unused {
            warn(
                "changes nothing: it is unused in the source, the entry and every expression"
                    .into(),
                "check its spelling, or remove it".into(),
            );
        } else if reaches_source && let Some(place) = own_definition(name, plan, snapshot) {
            warn(
                format!("changes nothing in the source: the `#define` at {place} overrides it"),
                format!(
                    "give it `override = true`, or put that line between `#ifndef {name}` and `#endif`"
                ),
            );
        }
    }
    refuse_tuned_paths(plan, kernel.items_of("flags"))?;
    for node in kernel.entries_of("defines")? {
        let name = &node.key;
        let mut params = plan.space.params.iter();
        if params.any(|param| param.define && param.name == *name) {
            let message = format!("`{name}` is defined twice, as a parameter and by `defines`");
            let help = "rename one, or give the parameter `define = false`";
            return Err(Problem::new(&node.key_span, message, help));
        }
    }
    Ok(warnings)
}

/// A program links one set of libraries, and a plan holds one set of headers.
fn refuse_tuned_paths(plan: &Plan, flags: &[Node]) -> Parsed<()> {
    let options = || {
        FOLDER_FLAGS
            .iter()
            .chain(&HEADER_FLAGS)
            .chain(&["-l", "-L"])
    };
    let mut before = "";
    for node in flags {
        let flag = node.text()?;
        let spellings = plan.flag_spellings(flag);
        let mut words = spellings[1..].iter().flat_map(|it| it.split_whitespace());
        let is_path =
            |word: &str| options().any(|it| word.starts_with(it)) && !only_looks_like_library(word);
        if words.any(|word| is_path(word) || options().any(|it| *it == before)) {
            let message = "a folder, header or library cannot depend on a parameter";
            let help = "all configs share those: name each in full, as a flag of its own";
            return Err(node.problem(message, help));
        }
        before = flag;
    }
    Ok(())
}

/// How a warning names a parameter.
pub(super) fn subject(param: &str, plan: &Plan) -> String {
    format!("parameter `{param}` of kernel `{}`", plan.name)
}

/// Whether a scalar is the parameter itself, or a scalar or a field has its name, which a macro would
/// replace.
fn supplies_scalar(plan: &Plan, index: usize) -> bool {
    let (itself, name) = (Op::Var(Var::Param(index)), &plan.space.params[index].name);
    plan.kernel().args.iter().any(|arg| match &arg.kind {
        ArgKind::Computed { value, .. } if arg.name.rsplit('.').next() == Some(name) => {
            value.ops.contains(&itself)
        }
        ArgKind::Computed { value, .. } => arg.part_of.is_none() && value.ops == [itself],
        _ => false,
    })
}

/// Whether the compiler can come across `name`: in a file, a flag or another macro's text.
fn is_mentioned(name: &str, plan: &Plan, snapshot: &Snapshot) -> bool {
    let params = plan.space.params.iter();
    let strings = params.flat_map(|param| match &param.values {
        Values::Strings(values) => &values[..],
        _ => &[],
    });
    snapshot.texts.iter().any(|(_, text)| text.mentions(name))
        || strings
            .chain(&snapshot.code.flags)
            .any(|text| has_word(&text.replace(&placeholder(name), ""), name))
}

/// Where the source defines `name` whatever the tuner does, as `file:line`.
fn own_definition(name: &str, plan: &Plan, snapshot: &Snapshot) -> Option<String> {
    let flags = snapshot.code.flags.iter();
    let macros: Vec<&str> = (plan.space.params.iter().map(|param| &*param.name))
        .chain(plan.kernel().code.defines.iter().map(|(name, _)| &**name))
        .chain(flags.map(|flag| leading_word(flag.trim_start_matches("-D"))))
        .filter(|name| !name.is_empty())
        .collect();
    snapshot.texts.iter().find_map(|(file, text)| {
        let line = text.unguarded_define(name, &macros)?;
        Some(format!("{file}:{line}"))
    })
}

fn used_in_expressions(plan: &Plan) -> Vec<Var> {
    let mut exprs: Vec<&Expr> = plan.space.constraints.iter().collect();
    exprs.extend(plan.kernel().code.defines.iter().map(|(_, expr)| expr));
    exprs.extend(plan.kernel().workspaces().flat_map(|(_, it)| &it.len));
    for step in plan
        .kernel()
        .steps
        .iter()
        .filter(|it| it.stage != Stage::Reference)
    {
        exprs.extend(step.sizes().chain(&step.when));
        for piece in &step.entry {
            if let Piece::Value(expr) = piece {
                exprs.push(expr);
            }
        }
    }
    for arg in &plan.kernel().args {
        if let ArgKind::Computed { value, .. } = &arg.kind {
            exprs.push(value);
        }
    }
    let mut in_options = plan.params_in_flags();
    for piece in plan
        .kernel()
        .code
        .command()
        .iter()
        .flat_map(|it| it.values())
    {
        match piece {
            Piece::Param(index) => in_options.push(*index),
            Piece::Value(expr) => exprs.push(expr),
            Piece::Text(_) => {}
        }
    }
    let lets = &plan.space.lets;
    exprs
        .iter()
        .flat_map(|expr| expr.vars(lets))
        .chain(in_options.into_iter().map(Var::Param))
        .collect()
}

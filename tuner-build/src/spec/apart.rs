//! What follows from compiling each step by itself: a step needs only the macros that its function
//! uses, and it has its own copy of each variable.

use std::collections::HashSet;

use tuner_core::expr::{Expr, Var};
use tuner_core::plan::{Action, Piece, Plan, Stage, Step, Values};
use tuner_core::source_text::is_word_char;

use super::declarations::Declarations;
use super::snapshot::Snapshot;

/// A larger source is not read for this, and each of its steps is taken to use every macro.
const MAX_BYTES: usize = 2 << 20;

/// The most configs to look at, for one under which two steps both run.
const MAX_CONFIGS: usize = 4096;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_word_char(c)).filter(|it| !it.is_empty())
}

/// Sets each step's `unused_macros`. Returns the variables that two steps seem to share: each one's
/// name, and those steps.
pub(super) fn examine(plan: &mut Plan, snapshot: &Snapshot) -> Vec<(String, [usize; 2])> {
    let kernel = plan.kernel();
    let functions = kernel
        .steps
        .iter()
        .enumerate()
        .filter(|it| it.1.action != Action::Zero);
    if !kernel.is_packed || !kernel.code.is_c() || functions.clone().count() < 2 {
        return Vec::new();
    }
    let (mut unused, mut users, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    for (index, step) in functions {
        let texts = snapshot.included_by(step.source.as_deref());
        if texts.iter().map(|it| it.text.len()).sum::<usize>() > MAX_BYTES {
            continue;
        }
        let mut declarations = Declarations::default();
        texts.iter().for_each(|it| declarations.add(it.code()));
        let in_entry = step.entry.iter().flat_map(|piece| match piece {
            Piece::Text(text) => words(text),
            _ => words(""),
        });
        let own = declarations.reach(in_entry);
        let mut start = Vec::from_iter(own.iter().chain(declarations.unnamed()).copied());
        start.extend(kernel.code.flags.iter().flat_map(|flag| words(flag)));
        for param in &plan.space.params {
            if let Values::Strings(values) = &param.values {
                start.extend(values.iter().flat_map(|value| words(value)));
            }
        }
        if !declarations.has(step.function_name()) {
            // A macro makes the function, so any word of its files may be part of it.
            start.extend(texts.iter().flat_map(|it| words(it.code())));
        }
        unused.push((index, unused_macros(plan, &declarations.reach(start))));

        for (name, before) in declarations
            .variables
            .iter()
            .filter(|it| own.contains(it.0))
        {
            let is_stored = !kernel.is_cuda
                || before.contains(&"__device__")
                || before.contains(&"__managed__");
            if is_stored
                && !before.contains(&"__constant__")
                && kernel.globals().all(|it| it.1 != *name)
            {
                let mut earlier = users.iter().filter(|(other, _)| other == name);
                let first =
                    earlier.find(|&&(_, other)| run_together(plan, &kernel.steps[other], step));
                shared.extend(first.map(|&(_, first)| (name.to_string(), [first, index])));
                users.push((name.to_string(), index));
            }
        }
    }
    for (index, macros) in unused {
        plan.kernel_mut().steps[index].unused_macros = macros;
    }
    shared
}

/// The parameters that give a macro its value, and that a function which reaches `words` cannot see.
fn unused_macros(plan: &Plan, words: &HashSet<&str>) -> Vec<usize> {
    let (params, defines) = (&plan.space.params, &plan.kernel().code.defines);
    let names = |expr: &Expr, index| expr.vars(&plan.space.lets).contains(&Var::Param(index));
    let (mut used, mut unused) = (Vec::new(), Vec::new());
    for (index, param) in params.iter().enumerate() {
        let derived = defines.iter().filter(|(_, expr)| names(expr, index));
        let own = param.define.then_some(&param.name);
        let macros = Vec::from_iter(derived.map(|(name, _)| name).chain(own));
        if macros.iter().any(|name| words.contains(name.as_str()))
            || param.default.as_constant().is_none()
        {
            used.extend((!macros.is_empty()).then_some(index));
        } else if !macros.is_empty() {
            unused.push(index);
        }
    }
    // The file may not compile with the default of one, and another value of one that it is tied to.
    let ties = || {
        plan.space
            .constraints
            .iter()
            .chain(defines.iter().map(|it| &it.1))
    };
    let are_tied = |a, b| ties().any(|expr| names(expr, a) && names(expr, b));
    while let Some(at) = unused
        .iter()
        .position(|&it| used.iter().any(|&other| are_tied(it, other)))
    {
        used.push(unused.remove(at));
    }
    unused
}

/// Whether what `first` leaves in a variable could be meant for `second`.
fn run_together(plan: &Plan, first: &Step, second: &Step) -> bool {
    let conditions = [first, second].into_iter().flat_map(|step| &step.when);
    let params = plan.space.params_in(conditions);
    let base = vec![0; plan.space.params.len()];
    let mut configs = plan.space.combinations(&params, &base).take(MAX_CONFIGS);
    (first.stage, second.stage) != (Stage::Launch, Stage::Reference)
        && configs.any(|config| plan.may_run(first, &config) && plan.may_run(second, &config))
}

//! Which of a CUDA kernel's macros the headers outside its package get to see.

use tuner_core::plan::{Outside, Plan};
use tuner_core::source_text::{Include, SourceText, directives, leading_word};
use tuner_core::target;

use super::node::Node;
use super::problem::Parsed;
use super::snapshot::Snapshot;

/// [`Outside`] for `plan`, whose table is `kernel` and whose macros are decided.
pub(super) fn read(plan: &Plan, kernel: &Node, snapshot: &Snapshot) -> Parsed<Outside> {
    let code = &plan.kernel().code;
    if !plan.kernel().is_cuda || !code.is_c() {
        return Ok(Outside {
            asks_for_specific: code.command().is_some(),
            ..Outside::default()
        });
    }
    let texts = || snapshot.texts.iter().map(|(_, text)| &**text);
    let is_own = |text: &&SourceText| snapshot.code.files.values().any(|it| *it == text.text);
    let (own, others): (Vec<_>, Vec<_>) = texts().partition(is_own);
    let is_in = |texts: &[&SourceText], name: &str| texts.iter().any(|text| text.mentions(name));

    let (mut toolkit_macros, mut macros) = (Vec::new(), Vec::new());
    for (param, table) in plan.space.params.iter().zip(kernel.entries_of("params")?) {
        match table.optional("define", Node::boolean)? {
            Some(true) => toolkit_macros.push(param.macro_name()),
            _ => macros.extend(param.define.then(|| param.macro_name())),
        }
    }
    for (name, _) in &plan.kernel().code.defines {
        // One that no known file names can only be meant for the toolkit.
        match is_in(&own, name) || is_in(&others, name) {
            true => macros.push(name.clone()),
            false => toolkit_macros.push(name.clone()),
        }
    }
    if !macros.is_empty() && !others.iter().any(|text| includes_unknown(text)) {
        macros.retain(|name| is_in(&others, name));
    }
    Ok(Outside {
        toolkit_macros,
        macros,
        asks_for_specific: texts().any(|text| target::asks_for_specific(&text.text)),
    })
}

/// Whether a macro chooses a header for `text`, which nobody has then read. A macro with arguments,
/// as in `#include STD_HEADER(cstdint)`, only spells a name.
fn includes_unknown(text: &SourceText) -> bool {
    text.includes
        .iter()
        .any(|it| matches!(it, Include::Computed))
        && directives(&text.text).any(|(_, word, rest)| {
            let name = leading_word(rest);
            word == "include" && !name.is_empty() && !rest[name.len()..].starts_with('(')
        })
}

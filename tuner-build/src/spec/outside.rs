//! Which of a CUDA kernel's macros the headers outside its package get to see.

use std::path::Path;

use tuner_core::plan::{Outside, Plan};
use tuner_core::source_text::{Include, SourceText, directives, leading_word};
use tuner_core::target;
use tuner_core::tokens::Tokens;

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
        let mut readers = others.clone();
        if includes_own_header(snapshot) {
            readers.extend(own.iter().skip(1));
        }
        let definers = own.iter().filter(|_| !others.is_empty());
        let tokens = Vec::from_iter(definers.map(|it| Tokens::new(&it.text, false)));
        macros.retain(|name| {
            spellings(name, &tokens)
                .iter()
                .any(|it| is_in(&readers, it))
        });
    }
    Ok(Outside {
        toolkit_macros,
        macros,
        asks_for_specific: texts().any(|text| target::asks_for_specific(&text.text)),
    })
}

/// `name`, and the macros of `files` that lead to it.
fn spellings<'a>(name: &'a str, files: &[Tokens<'a>]) -> Vec<&'a str> {
    let directives = files.iter().flat_map(|file| &file.directives);
    let defines = directives.filter(|it| it.name == "define");
    let mut found = vec![name];
    while let Some(define) = defines.clone().find(|it| {
        it.body().iter().any(|token| found.contains(&token.text)) && !found.contains(&it.operand())
    }) {
        found.push(define.operand());
    }
    found
}

/// Whether a header outside the package includes one inside it, as a library does its user's settings.
fn includes_own_header(snapshot: &Snapshot) -> bool {
    let texts = snapshot.texts.iter();
    let (others, own): (Vec<_>, Vec<_>) = texts.partition(|it| Path::new(&it.0).has_root());
    let has = |files: &[&(String, _)], name: &str| {
        (files.iter()).any(|(path, _)| path.ends_with(name) && Path::new(path).ends_with(name))
    };
    let mut includes = others.iter().flat_map(|(_, text)| &text.includes);
    includes.any(|include| match include {
        Include::Quoted(name) | Include::Angled(name) => has(&own, name) && !has(&others, name),
        Include::Computed => false,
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

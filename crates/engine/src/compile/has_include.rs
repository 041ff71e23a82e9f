//! The headers that a compile asks for with `__has_include`. No compiler lists these.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use tuner_core::source_text::{Include, blank_comments, directives};

use super::search::Search;

const OPERATOR: &str = "__has_include";

/// A file's text, and its folder if it lies outside the plan.
pub type Text<'a> = (String, Option<&'a Path>);

/// Each header name that `texts` may ask for, with the paths at which it would be found.
pub fn asked_for(texts: &[Text], search: &Search) -> BTreeMap<String, BTreeSet<PathBuf>> {
    let code = |text: &str| blank_comments(&text.replace("\\\r\n", "").replace("\\\n", ""));
    let mut asked = BTreeMap::<String, BTreeSet<PathBuf>>::new();
    let mut add = |include, folder: Option<&Path>| {
        let (name, folder) = match include {
            Include::Quoted(name) => (name, folder),
            Include::Angled(name) => (name, None),
            Include::Computed => return,
        };
        let places = search.places(&name).chain(folder.map(|it| it.join(&name)));
        asked.entry(name.clone()).or_default().extend(places);
    };
    let mut has_macro_operand = false;
    for (text, folder) in texts.iter().filter(|(text, _)| text.contains(OPERATOR)) {
        for rest in code(text).split(OPERATOR).skip(1) {
            let rest = rest.trim_start_matches("_next").trim_start();
            if let Some(operand) = rest.strip_prefix('(') {
                let include = Include::parse(operand.trim_start());
                has_macro_operand |= matches!(include, Include::Computed);
                add(include, *folder);
            }
        }
    }
    // Only a preprocessor can tell what a macro stands for, so all that it could be counts.
    if has_macro_operand {
        for (text, folder) in texts {
            let code = code(text);
            let lines = directives(&code).filter(|it| matches!(it.1, "define" | "if" | "elif"));
            (lines.flat_map(|(.., rest)| header_names(rest))).for_each(|it| add(it, *folder));
        }
        let defines = search.options.iter().filter(|it| it.contains('='));
        (defines.flat_map(|it| header_names(it))).for_each(|it| add(it, None));
    }
    asked
}

/// All in `line` that looks like `<name.h>` or `"name.h"`.
fn header_names(line: &str) -> impl Iterator<Item = Include> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+./".contains(c);
    let starts = line.match_indices(['<', '"']);
    let parsed = starts.map(|(at, _)| Include::parse(&line[at..]));
    parsed.filter(move |include| {
        matches!(include, Include::Quoted(name) | Include::Angled(name)
            if name.contains('.') && name.chars().all(is_plain))
    })
}

//! Finding one entry among the hundreds that a real file's PTX holds, and cutting the rest away.

use std::collections::{BTreeSet, HashSet};

use tuner_core::source_text::{is_word_char, leading_word};

/// With a number after it, a variable that is added to the source to hold the address of an entry.
pub const POINTER: &str = "tuner_entry_";

/// Whether `entry` is one name, with no namespace and no template arguments.
pub fn is_identifier(entry: &str) -> bool {
    entry.chars().all(is_word_char)
}

/// The symbol of the entry that `line` starts to declare or define.
fn entry_on(line: &str) -> Option<&str> {
    let line = line.trim_start_matches(".visible ");
    let rest = line.trim_start_matches(".weak ").strip_prefix(".entry ")?;
    rest.split(['(', ' ']).next()
}

/// The symbol of the one function called `name` at the top level, with C or C++ linkage.
pub fn symbol_named(ptx: &str, name: &str) -> Option<String> {
    let mangled = format!("_Z{}{name}", name.len());
    let is_match = |symbol: &&str| {
        // An `I` starts template arguments.
        let rest = symbol.strip_prefix(&mangled);
        *symbol == name || rest.is_some_and(|rest| !rest.starts_with('I'))
    };
    let mut matches: BTreeSet<_> = ptx.lines().filter_map(entry_on).filter(is_match).collect();
    let first = matches.pop_first()?;
    matches.is_empty().then(|| first.to_owned())
}

/// The entry whose address the [`POINTER`] with this number holds.
pub fn pointed_at(ptx: &str, number: usize) -> Option<String> {
    let (_, rest) = ptx.split_once(&format!(" {POINTER}{number} = "))?;
    let (symbol, _) = rest.split_once(';')?;
    let mut entries = ptx.lines().filter_map(entry_on);
    entries.find(|&entry| entry == symbol).map(Into::into)
}

/// `ptx` with no entry but `symbol`; or all of it, if what is left would name another.
pub fn keep_only(ptx: &str, symbol: &str) -> String {
    let (mut kept, mut dropped) = (String::new(), BTreeSet::new());
    let pointer = format!(".u64 {POINTER}");
    // Within an entry that is being dropped, how many braces are open.
    let mut depth = None;
    for line in ptx.lines() {
        if let Some(other) = entry_on(line).filter(|&entry| entry != symbol) {
            dropped.insert(other);
            depth = Some(0);
        }
        let code = line.split_once("//").map_or(line, |(code, _)| code);
        if let Some(open) = depth {
            let open = (open + code.matches('{').count()).saturating_sub(code.matches('}').count());
            // `.pragma` may stand between the parameters and the body.
            let is_end = code.trim_end().ends_with([';', '}']) && !code.contains(".pragma");
            depth = (open > 0 || !is_end).then_some(open);
        } else if !code.trim().is_empty() && !code.contains(&pointer) {
            kept.extend([line, "\n"]);
        }
    }
    let mut words = kept.split(|c| !is_word_char(c) && c != '$');
    if words.any(|word| dropped.contains(word)) {
        return ptx.to_owned();
    }
    kept
}

/// Drops the variables of C++ that nothing in `ptx` uses, if there are many, and returns whether it did.
/// NVRTC keeps every constant of CUB and libcu++, and the driver takes about 10 µs to load each.
pub fn drop_unused_variables(ptx: &mut String) -> bool {
    const MANY: usize = 64;
    fn mangled_names(line: &str) -> impl Iterator<Item = &str> {
        let rests = line.match_indices("_Z").map(|(at, _)| &line[at..]);
        rests.map(leading_word)
    }
    let is_variable = |line: &&str| line.starts_with(".global ") && line.ends_with(';');
    if ptx.lines().filter(is_variable).count() < MANY {
        return false;
    }
    // A variable's own line uses only what its value names.
    let used = |line| match is_variable(&line) {
        true => mangled_names(line.split_once('=').unwrap_or_default().1),
        false => mangled_names(line),
    };
    let used = HashSet::<_>::from_iter(ptx.lines().flat_map(used));
    let is_unused = |line: &&str| {
        let name = line
            .split(' ')
            .find(|word| !word.starts_with('.') && word.parse::<u32>().is_err());
        let name = leading_word(name.unwrap_or_default());
        is_variable(line) && name.starts_with("_Z") && !used.contains(name)
    };
    let (unused, kept): (Vec<_>, Vec<_>) = ptx.lines().partition(is_unused);
    let are_many = unused.len() >= MANY;
    if are_many {
        *ptx = kept.join("\n") + "\n";
    }
    are_many
}

/// `ptx` with zeros for the hash of the source's path, which nvcc puts in private symbols.
pub fn without_path_hash(ptx: &str) -> String {
    let hash = ["_INTERNAL_", "_GLOBAL__N__"].iter().find_map(|mark| {
        let hash = ptx.split_once(mark)?.1.get(..8)?;
        hash.chars().all(|c| c.is_ascii_hexdigit()).then_some(hash)
    });
    match hash {
        Some(hash) => ptx.replace(&format!("_{hash}_"), "_00000000_"),
        None => ptx.to_owned(),
    }
}

/// Whether `symbol` reads none of its parameters, and so writes no output.
pub fn ignores_arguments(ptx: &str, symbol: &str) -> bool {
    let body = ptx
        .split_once(&format!(".entry {symbol}("))
        .and_then(|(_, rest)| rest.split_once('{'));
    body.is_some_and(|(_, body)| !body.contains(&format!("{symbol}_param_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".version 9.0\n.entry _Z1aPf\n(\n.param .u64 _Z1aPf_param_0\n)\n;\n\
        .global .align 8 .u64 tuner_entry_0 = _Z1aPf;\n\t// .globl\tb\n\
        .visible .entry b(\n.param .u64 b_param_0\n)\n.maxntid 32, 1, 1\n{\n{ // }\n}\nret;\n}\n\
        .func f()\n{\n}\n\
        .entry _Z1aPf(\n.param .u64 _Z1aPf_param_0\n)\n{\nld.param.u64 %rd1, [_Z1aPf_param_0];\n}\n";

    #[test]
    fn entries_are_found_by_name_or_address() {
        assert_eq!(symbol_named(PTX, "a").as_deref(), Some("_Z1aPf"));
        assert_eq!(symbol_named(PTX, "b").as_deref(), Some("b"));
        assert_eq!(symbol_named(PTX, "f"), None);
        assert_eq!(symbol_named(&format!("{PTX}.entry _Z1aPd("), "a"), None);
        assert_eq!(pointed_at(PTX, 0).as_deref(), Some("_Z1aPf"));
        assert!(ignores_arguments(PTX, "b") && !ignores_arguments(PTX, "_Z1aPf"));
    }

    #[test]
    fn unused_variables_go_if_they_are_many() {
        let kept = ".global .align 4 .u32 plain;\n.global .align 4 .b8 _Z1a[4] = {1};\n\
            .global .align 8 .u64 _Z1b = generic(_Z1a);\nld.global.u64 %rd1, [_Z1b+0];\n";
        let unused = |count| (0..count).map(|it| format!(".global .align 1 .u8 _Z2c{it} = 1;\n"));
        let with = |count| {
            let mut ptx = String::from_iter(unused(count)) + kept;
            drop_unused_variables(&mut ptx).then_some(ptx)
        };
        assert_eq!(with(63), None);
        assert_eq!(with(64).as_deref(), Some(kept));
    }

    #[test]
    fn other_entries_go_unless_they_are_named() {
        let want = ".version 9.0\n.visible .entry b(\n.param .u64 b_param_0\n)\n.maxntid 32, 1, 1\n\
            {\n{ // }\n}\nret;\n}\n.func f()\n{\n}\n";
        assert_eq!(keep_only(PTX, "b"), want);
        assert!(!keep_only(PTX, "_Z1aPf").contains("b_param_0"));
        let with_table = format!("{PTX}.global .u64 table[1] = {{b}};\n");
        assert_eq!(keep_only(&with_table, "_Z1aPf"), with_table);
    }
}

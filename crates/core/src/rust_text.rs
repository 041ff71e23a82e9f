//! What can be told of a Rust file without a compiler.

use crate::source_text::is_word_char;
use crate::tokens::Token;

/// The words, literals and other characters of `text`, without its comments.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let (len, is_token) = match first {
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => (comment_len(rest), false),
            '"' => (quoted_len(rest, b'"'), true),
            // A lifetime has no closing quote.
            '\'' if rest.starts_with("'\\") || rest.chars().nth(2) == Some('\'') => {
                (quoted_len(rest, b'\''), true)
            }
            _ if is_word_char(first) => (word_len(rest), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        let text = &rest[..len];
        tokens.extend(is_token.then_some(Token { text, at }));
        at += len;
    }
    tokens
}

/// Block comments nest.
fn comment_len(text: &str) -> usize {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        match pair {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" if depth == 1 => return at + 2,
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    text.len()
}

fn quoted_len(text: &str, quote: u8) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.as_bytes().get(at) {
        if byte == quote {
            return at + 1;
        }
        at += 1 + usize::from(byte == b'\\');
    }
    text.len()
}

/// The length of a word, a raw identifier or a raw string.
fn word_len(text: &str) -> usize {
    let end = text.find(|c| !is_word_char(c)).unwrap_or(text.len());
    if !matches!(&text[..end], "r" | "br" | "cr") {
        return end;
    }
    let after = text[end..].trim_start_matches('#');
    let hashes = &text[end..text.len() - after.len()];
    match after.strip_prefix('"') {
        Some(content) => {
            let close = content.find(&format!("\"{hashes}"));
            let left = close.map_or(0, |at| content.len() - at - 1 - hashes.len());
            text.len() - left
        }
        None if hashes == "#" => text.len() - after.trim_start_matches(is_word_char).len(),
        None => end,
    }
}

fn words(text: &str) -> Vec<&str> {
    tokens(text).iter().map(|token| token.text).collect()
}

/// The content of a string literal.
fn string(token: &str) -> Option<&str> {
    let quoted = token.trim_start_matches('r').trim_matches('#');
    quoted.strip_prefix('"')?.strip_suffix('"')
}

/// Whether `word` stands in `text`, outside comments and strings.
pub fn mentions(text: &str, word: &str) -> bool {
    text.contains(word) && words(text).contains(&word)
}

/// Whether `text` calls the macro `name`.
pub fn calls_macro(text: &str, name: &str) -> bool {
    let is_call = |it: &[&str]| it[..2] == [name, "!"] && it[2] != "=";
    text.contains(name) && words(text).windows(3).any(is_call)
}

/// The paths, from its own folder, at which a file with this `text` may find its modules and the text
/// that it includes. `stem` is its name without `.rs`. A path too many is harmless.
pub fn named_files(text: &str, stem: &str) -> Vec<String> {
    let (words, mut paths) = (words(text), Vec::new());
    // For each open brace, the folder that it adds: that of an inline module, or none.
    let mut folders = Vec::<String>::new();
    // The `#[path]` of the present item.
    let mut chosen = None;
    for at in 0..words.len() {
        let mut add = |name: &str| {
            let inline = folders.concat();
            paths.extend([format!("{inline}{name}"), format!("{stem}/{inline}{name}")]);
        };
        match words[at..] {
            ["mod", name, ";", ..] => {
                let name = name.trim_start_matches("r#");
                add(&format!("{name}.rs"));
                add(&format!("{name}/mod.rs"));
            }
            ["path", "=", path, "]" | ")" | ",", ..] => {
                chosen = string(path);
                chosen.into_iter().for_each(add);
            }
            ["include" | "include_str", "!", _, path, ..] => {
                paths.extend(string(path).map(String::from));
            }
            ["{", ..] => folders.push(match (&words[..at], chosen.take()) {
                ([.., "mod", name], path) => {
                    format!("{}/", path.unwrap_or(name.trim_start_matches("r#")))
                }
                _ => String::new(),
            }),
            ["}", ..] => drop(folders.pop()),
            [";", ..] => chosen = None,
            _ => {}
        }
    }
    paths
}

/// The name of the function in a path such as `rows::blur::<8>`.
pub fn function_name(entry: &str) -> &str {
    let (mut depth, mut name, mut start) = (0, "", 0);
    for (at, c) in entry.char_indices().chain([(entry.len(), ' ')]) {
        if !is_word_char(c) {
            if depth == 0 && start < at {
                name = &entry[start..at];
            }
            depth += i32::from(c == '<') - i32::from(c == '>');
            start = at + c.len_utf8();
        }
    }
    name
}

/// Whether `files` define a function called `name`, and any code may call it without `unsafe`. One that
/// a macro names counts as unsafe. A kernel's compile proves the answer where it is yes.
pub fn is_safe<'a>(files: impl IntoIterator<Item = &'a String>, name: &str) -> bool {
    let mut is_defined = false;
    for text in files.into_iter().filter(|text| text.contains(name)) {
        let words = words(text);
        for at in (0..words.len()).filter(|&at| words[at..].starts_with(&["fn", name])) {
            let start = words[..at]
                .iter()
                .rposition(|it| [";", "{", "}"].contains(it));
            let head = &words[start.unwrap_or(0)..=at];
            // `#[unsafe(no_mangle)]` and `#[cfg(target_feature = "avx")]` say nothing of the function's callers.
            let demands = |pair: &[&str]| {
                pair == ["target_feature", "("] || (pair[0] == "unsafe" && pair[1] != "(")
            };
            if head.windows(2).any(demands) {
                return false;
            }
            is_defined = true;
        }
    }
    is_defined
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_literals_hide_their_words() {
        let text = r####"/* a /* b */ c */ 'x &'y '"' '\'' "d\"e" r##"f"#g"## r#mod // h"####;
        let expected = r####"' x & ' y '"' '\'' "d\"e" r##"f"#g"## r#mod"####;
        assert_eq!(words(text).join(" "), expected);
        for cut in ["\"é", "/* é", "r#\"é", "'\\", "\"\\"] {
            assert!(words(cut).len() <= 1, "{cut}");
        }
    }

    #[test]
    fn modules_are_sought_where_rustc_looks() {
        let text = r#"mod a; mod b { fn f() {} pub mod c; } #[path = "../d.rs"] mod d;
            const E: &str = include_str!("e.txt"); #[path = "h"] mod i { mod j; } // mod g;"#;
        let paths = named_files(text, "own");
        for path in [
            "a.rs",
            "own/a/mod.rs",
            "b/c.rs",
            "../d.rs",
            "e.txt",
            "h/j.rs",
        ] {
            assert!(paths.contains(&path.into()), "{path} in {paths:?}");
        }
        assert!(!paths.contains(&"g.rs".into()));
    }

    #[test]
    fn a_variable_is_no_macro() {
        assert!(calls_macro("std::env! (\"A\")", "env"));
        assert!(!calls_macro("env != 0 || env::var(a) // env!(b)", "env"));
    }

    #[test]
    fn only_a_plain_function_is_safe() {
        let files = [r#"unsafe fn a() {} #[unsafe(no_mangle)] pub fn b() {}
            #[cfg(target_feature = "avx2")] fn f() {}
            #[target_feature(enable = "avx2")] fn c() {} pub unsafe extern "C" fn d() {}"#
            .to_owned()];
        let safe = ["a", "b", "c", "d", "e", "f"].map(|name| is_safe(&files, name));
        assert_eq!(safe, [false, true, false, false, false, true]);
        assert_eq!(function_name("Rows::<f32>::blur::<Tile<8>, true>"), "blur");
    }
}

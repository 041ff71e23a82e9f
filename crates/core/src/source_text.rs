//! What can be told of a C or CUDA file without a preprocessor.

use std::cell::OnceCell;

/// What one `#include` names.
pub enum Include {
    /// `#include "name"`
    Quoted(String),
    /// `#include <name>`
    Angled(String),
    /// `#include MACRO`
    Computed,
}

impl Include {
    /// Reads what follows the word `include`.
    pub fn parse(rest: &str) -> Self {
        let name = |open, close| Some(rest.strip_prefix(open)?.split_once(close)?.0.to_owned());
        let named = name('"', '"').map(Self::Quoted);
        named
            .or_else(|| name('<', '>').map(Self::Angled))
            .unwrap_or(Self::Computed)
    }
}

/// One file, with the headers that it names.
pub struct SourceText {
    /// Its content.
    pub text: String,
    /// Those in disabled code too: a header too many is harmless.
    pub includes: Vec<Include>,
    /// `text` with blanks for comments. Most headers never need it.
    code: OnceCell<String>,
}

impl SourceText {
    /// Scans `text`.
    pub fn new(text: String) -> Self {
        let code = OnceCell::new();
        let mut found = includes(&text);
        // Prose in a comment can look like a computed include, and a comment can hide a plain one.
        if found
            .iter()
            .any(|include| matches!(include, Include::Computed))
        {
            found = includes(code.get_or_init(|| blank_comments(&text)));
        }
        Self {
            text,
            includes: found,
            code,
        }
    }

    /// Its content, with blanks for comments.
    pub fn code(&self) -> &str {
        self.code.get_or_init(|| blank_comments(&self.text))
    }

    /// Whether `name` appears as a word outside comments.
    pub fn mentions(&self, name: &str) -> bool {
        has_word(&self.text, name) && has_word(self.code(), name)
    }

    /// The line of a `#define` of `name` that no condition on one of `macros` guards.
    pub fn unguarded_define(&self, name: &str, macros: &[&str]) -> Option<usize> {
        let defines = |word, rest| word == "define" && leading_word(rest) == name;
        if !directives(&self.text).any(|(_, word, rest)| defines(word, rest)) {
            return None;
        }
        let mut guards = Vec::new();
        for (at, word, rest) in directives(self.code()) {
            let guarding = || macros.iter().any(|known| has_word(rest, known));
            match word {
                "if" | "ifdef" | "ifndef" => guards.push(guarding()),
                "elif" => {
                    let before = guards.pop() == Some(true);
                    guards.push(before || guarding());
                }
                "endif" => drop(guards.pop()),
                _ if defines(word, rest) && !guards.contains(&true) => {
                    return Some(self.text[..at].matches('\n').count() + 1);
                }
                _ => {}
            }
        }
        None
    }
}

/// Whether `word` stands in `text` as a whole word.
pub fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_word_char) && !text[at + word.len()..].starts_with(is_word_char)
    })
}

/// Each directive's offset, its name, and the rest of its line.
pub fn directives(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    text.match_indices('#').filter_map(|(at, _)| {
        let before = text[..at].trim_end_matches([' ', '\t', '\x0c']);
        if !(before.is_empty() || before.ends_with('\n') || before.ends_with("*/")) {
            return None;
        }
        let line = text[at + 1..].lines().next()?.trim_start();
        let word = leading_word(line);
        Some((at, word, line[word.len()..].trim_start()))
    })
}

fn includes(text: &str) -> Vec<Include> {
    let lines = directives(text).filter(|(_, word, _)| matches!(*word, "include" | "include_next"));
    // A header that only `__has_include` names must be there for the compiler to find, too.
    let asked_for = text
        .split("__has_include")
        .skip(1)
        .map(|rest| Include::parse(rest.trim_start_matches([' ', '('])))
        .filter(|include| !matches!(include, Include::Computed));
    lines
        .map(|(_, _, rest)| Include::parse(rest))
        .chain(asked_for)
        .collect()
}

/// `text` with a space for each byte of a comment, so that offsets and lines stay.
pub fn blank_comments(text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    let (code, length) = (&mut bytes[..], text.len());
    let (mut at, mut quote) = (0, 0);
    while at < length {
        match code[at] {
            b'\\' => at += 1,
            b'\n' => quote = 0,
            // An apostrophe after a digit is a separator, as in 1'000.
            b'\'' if quote == 0 && at > 0 && code[at - 1].is_ascii_digit() => {}
            byte @ (b'"' | b'\'') if quote == 0 => quote = byte,
            byte if byte == quote => quote = 0,
            b'/' if quote == 0 && matches!(code.get(at + 1), Some(b'/' | b'*')) => {
                let rest = &text[at + 2..];
                let end = match code[at + 1] {
                    b'/' => rest.find('\n'),
                    _ => rest.find("*/").map(|end| end + 2),
                };
                let end = end.map_or(length, |end| at + 2 + end);
                for line in code[at..end].split_mut(|&byte| byte == b'\n') {
                    line.fill(b' ');
                }
                at = end - 1;
            }
            _ => {}
        }
        at += 1;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// `text` with no byte-order mark, and `\n` for line ends.
pub fn clean(text: &str) -> String {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    // Searching for one character is fast even in an unoptimised build; `replace` is not.
    match text.find('\r') {
        Some(_) => text.replace("\r\n", "\n"),
        None => text.to_owned(),
    }
}

/// Whether `c` may be part of a C identifier.
pub fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The letters, digits and underscores that `text` starts with.
pub fn leading_word(text: &str) -> &str {
    &text[..text.find(|c| !is_word_char(c)).unwrap_or(text.len())]
}

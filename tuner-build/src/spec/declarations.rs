//! Which words of a C or CUDA source one function can come across, as far as its text tells.
//!
//! The text is cut into top-level declarations. One that is not plainly a function, a variable, a
//! struct or a macro has no name here, and counts as part of every function.

use std::collections::{HashMap, HashSet};

use tuner_core::source_text::{is_word_char, leading_word};

/// The words after which parentheses hold no parameters.
const ATTRIBUTES: [&str; 3] = ["alignas", "decltype", "noexcept"];

/// The top-level declarations of some files.
#[derive(Default)]
pub(super) struct Declarations<'a> {
    /// The words of all declarations of each name.
    named: HashMap<&'a str, Vec<&'a str>>,
    unnamed: Vec<&'a str>,
    /// The words outside the parameters and the bodies of functions and structs.
    outside: HashSet<&'a str>,
    /// The variables that are no constants, each with the words before its name.
    pub variables: Vec<(&'a str, Vec<&'a str>)>,
}

/// The declaration that is being read.
#[derive(Default)]
struct Open<'a> {
    words: Vec<&'a str>,
    /// Its words and signs outside all brackets, up to its body or its value.
    head: Vec<&'a str>,
    is_past_head: bool,
    depth: usize,
    /// How many of a template's `<` are open.
    angles: usize,
}

impl<'a> Declarations<'a> {
    /// Adds the declarations in `code`, which has no comments.
    pub fn add(&mut self, code: &'a str) {
        let (mut open, mut rest) = (Open::default(), code.trim_start());
        while let Some(first) = rest.chars().next() {
            let len = match first {
                '#' => {
                    let mut ends = rest.match_indices('\n').map(|(at, _)| at);
                    ends.find(|&at| !rest[..at].ends_with('\\'))
                        .unwrap_or(rest.len())
                }
                '"' | '\'' => quoted_length(rest, first),
                _ => leading_word(rest).len().max(first.len_utf8()),
            };
            let (token, after) = rest.split_at(len);
            if first == '#' {
                self.add_directive(token, after, &mut open);
            } else if open.push(token) {
                self.close(std::mem::take(&mut open));
            }
            rest = after.trim_start();
        }
        self.unnamed.extend(open.words);
    }

    fn add_directive(&mut self, line: &'a str, after: &str, open: &mut Open<'a>) {
        let words = Vec::from_iter(line.split(|c| !is_word_char(c)).filter(|it| !it.is_empty()));
        let next = after
            .split(|c| !is_word_char(c))
            .filter(|it| !it.is_empty());
        self.outside.extend(&words);
        match words[..] {
            ["define", name, ..] => self.named.entry(name).or_default().extend(&words[2..]),
            // It only gives a parameter a value for other builds.
            ["ifndef", name] | ["if", "defined", name]
                if next.clone().take(2).eq(["define", name]) => {}
            _ if open.depth > 0 => open.words.extend(words),
            _ => self.unnamed.extend(words),
        }
    }

    fn close(&mut self, open: Open<'a>) {
        let head = &open.head[..];
        let is_word = |token: &str| token.starts_with(is_word_char);
        let is_attribute = |word: &str| {
            word.starts_with("__") && word.ends_with("__") || ATTRIBUTES.contains(&word)
        };
        let called = head
            .windows(2)
            .filter(|it| it[1] == "(" && !is_attribute(it[0]));
        let called = Vec::from_iter(called.map(|it| it[0]));
        let name = match (head, &called[..]) {
            _ if ["operator", "typedef", "enum", ","]
                .iter()
                .any(|it| head.contains(it)) =>
            {
                None
            }
            ([first, ..], [name]) if first != name && is_word(name) => Some(*name),
            ([.., "struct" | "class" | "union", name, "{"], []) => Some(*name),
            (_, []) if !head.contains(&"{") => {
                let end = head.iter().position(|it| ["[", "=", ";"].contains(it));
                let (&name, before) = head[..end.unwrap_or(0)].split_last().unwrap_or((&"", &[]));
                let is_constant = ["const", "constexpr", "using", "struct", "class"]
                    .iter()
                    .any(|it| before.contains(it));
                if is_word(name) && !before.is_empty() && !is_constant {
                    self.variables.push((name, before.to_vec()));
                }
                (is_word(name) && !before.is_empty()).then_some(name)
            }
            _ => None,
        };
        self.outside.extend(match (name, head) {
            (Some(_), [.., "{"]) => head,
            _ => &open.words,
        });
        match name {
            Some(name) => self.named.entry(name).or_default().extend(open.words),
            None => self.unnamed.extend(open.words),
        }
    }

    /// Whether `name` has a declaration.
    pub fn has(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// Whether `word` stands where it could be the name of a global variable.
    pub fn may_be_global(&self, word: &str) -> bool {
        self.outside.contains(word) || self.unnamed.contains(&word)
    }

    /// The words of the declarations that have no name.
    pub fn unnamed(&self) -> &[&'a str] {
        &self.unnamed
    }

    /// `start`, and all words that their declarations lead to.
    pub fn reach<'w>(&self, start: impl IntoIterator<Item = &'w str>) -> HashSet<&'w str>
    where
        'a: 'w,
    {
        let (mut reached, mut pending) = (HashSet::new(), Vec::from_iter(start));
        while let Some(word) = pending.pop() {
            if reached.insert(word) {
                pending.extend(self.named.get(word).into_iter().flatten());
            }
        }
        reached
    }
}

impl<'a> Open<'a> {
    /// Takes the next word or sign, and returns whether that ends the declaration.
    fn push(&mut self, token: &'a str) -> bool {
        if token.starts_with(is_word_char) {
            self.words.push(token);
        }
        let is_outside = self.depth == 0;
        if is_outside && !self.is_past_head {
            match token {
                "<" if self.angles > 0 || self.words.last() == Some(&"template") => {
                    self.angles += 1
                }
                ">" if self.angles > 0 => self.angles -= 1,
                _ if self.angles > 0 => {}
                // The braces of a namespace, or of `extern "C"`, hold further declarations.
                "{" if self.head.contains(&"namespace") || self.head == ["extern", "\"C\""] => {
                    *self = Self::default();
                    return false;
                }
                _ => {
                    self.head.push(token);
                    self.is_past_head = ["{", "="].contains(&token);
                }
            }
        } else if is_outside && token.starts_with(is_word_char) && self.head.last() == Some(&"{") {
            // As in `struct A { ... } a;`, which declares two names.
            self.head.push(token);
        }
        match token {
            "(" | "[" | "{" => self.depth += 1,
            ")" | "]" | "}" => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        let is_function = self.head.last() == Some(&"{") && self.head.contains(&"(");
        self.depth == 0 && (token == ";" || token == "}" && (is_function || is_outside))
    }
}

/// The length of the literal that `text` starts with, or 1 if it does not end on its line.
pub(super) fn quoted_length(text: &str, quote: char) -> usize {
    let mut chars = text.char_indices().skip(1);
    while let Some((at, c)) = chars.next().filter(|it| it.1 != '\n') {
        if c == quote {
            return at + 1;
        } else if c == '\\' {
            chars.next();
        }
    }
    1
}

#[cfg(test)]
mod tests {
    use super::Declarations;

    const CODE: &str = r#"
#ifndef TILE
#define TILE 32
#endif
#define AREA (TILE * TILE)
#if WIDE
#endif
__device__ unsigned done = 0;
constexpr int HALF = BLOCK / 2;
MAKE_HELPER(helper, DEPTH);
struct Pair { float values[LANES]; };
namespace a { template <int N = 1> __device__ int area() { return AREA + '}'; } }
extern "C" {
__global__ void __launch_bounds__(BLOCK) first(Pair* p) { done += a::area(); }
__global__ void second(float* y) {
#if UNROLL
    puts("TILE } {");
#endif
}
}
"#;

    #[test]
    fn a_function_reaches_what_it_names_and_all_that_has_no_name() {
        let mut declarations = Declarations::default();
        declarations.add(CODE);
        let macros = |function| {
            let reached = declarations.reach([&[function], declarations.unnamed()].concat());
            let all = ["TILE", "WIDE", "BLOCK", "DEPTH", "LANES", "UNROLL"].into_iter();
            Vec::from_iter(all.filter(|it| reached.contains(it)))
        };
        assert_eq!(macros("first"), ["TILE", "WIDE", "BLOCK", "DEPTH", "LANES"]);
        assert_eq!(macros("second"), ["WIDE", "DEPTH", "UNROLL"]);
        assert_eq!(
            declarations.variables,
            [("done", vec!["__device__", "unsigned"])]
        );
    }
}

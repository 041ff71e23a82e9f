//! The directives at the start of a source that no config can change. They are moved before the
//! config's macros, where NVRTC can precompile the headers that they include.

use std::ops::Range;

use tuner_core::tokens::{Directive, Tokens, blank};

use super::includes::{Header, Line};

/// A package's files, and what a config can change in them.
pub struct Files<'a> {
    pub texts: &'a [String],
    pub lines: &'a [Vec<Line>],
    /// The names of a config's macros.
    pub macros: &'a [String],
    /// Whether those may change what a header declares.
    pub depends: &'a dyn Fn(&Header) -> bool,
}

/// The directives of one file that are moved.
pub struct Piece {
    pub file: usize,
    pub ranges: Vec<Range<usize>>,
    /// The macro of the `#ifndef` that they stand in, and where that and its `#define` are.
    guard: Option<(String, Range<usize>)>,
}

impl Piece {
    /// A header with these directives of `text`, each on its own line. It leaves the guard as it was.
    pub fn header(&self, text: &str) -> String {
        let (mut others, mut end) = (Vec::new(), 0);
        for range in self.guard.iter().map(|it| &it.1).chain(&self.ranges) {
            others.push(std::mem::replace(&mut end, range.end)..range.start);
        }
        let close = |(name, _): &(String, _)| format!("#undef {name}\n#endif\n");
        blank(&text[..end], others) + "\n" + &self.guard.as_ref().map(close).unwrap_or_default()
    }
}

impl Files<'_> {
    /// What can be moved of the file `main`. Where that ends at a header which depends on a config,
    /// the start of that header follows, and so on.
    pub fn prefix(&self, main: usize) -> Vec<Piece> {
        let (mut pieces, mut next) = (Vec::<Piece>::new(), Some(main));
        while let Some(file) = next.take() {
            let directives = Tokens::new(&self.texts[file], true).directives;
            let mut rest = without_guard(&directives);
            // A header with no guard may be meant to be read twice.
            if file != main && rest.len() == directives.len() {
                break;
            }
            let guard = match &directives[..directives.len() - rest.len()] {
                [_, define] if !self.is_fixed(file, define) => break,
                [test, define] => {
                    Some((define.operand().into(), test.range.start..define.range.end))
                }
                _ => None,
            };
            let mut ranges = Vec::new();
            while let Some(block) = first_block(rest) {
                if block.iter().all(|it| self.is_fixed(file, it)) {
                    ranges.extend(block.iter().map(|it| it.range.clone()));
                } else if !self.is_default(block) {
                    if let Some(&Header::Package(header)) = self.header(file, &block[0]) {
                        next = Some(header);
                    }
                    break;
                }
                rest = &rest[block.len()..];
            }
            pieces.push(Piece {
                file,
                ranges,
                guard,
            });
            next.take_if(|next| pieces.iter().any(|piece| piece.file == *next));
        }
        pieces
    }

    fn header(&self, file: usize, directive: &Directive) -> Option<&Header> {
        let mut lines = self.lines[file].iter();
        let line = lines.find(|line| directive.range.contains(&line.operand.start))?;
        Some(&line.header)
    }

    fn is_macro(&self, word: &str) -> bool {
        self.macros.iter().any(|name| name == word)
    }

    fn is_fixed(&self, file: usize, directive: &Directive) -> bool {
        match directive.name {
            "include" => self
                .header(file, directive)
                .is_some_and(|it| !(self.depends)(it)),
            "pragma" => ["GCC", "clang", "warning"].contains(&directive.operand()),
            "line" | "include_next" => false,
            _ => !directive.tokens.iter().any(|it| self.is_macro(it.text)),
        }
    }

    /// Whether `block` only gives one of a config's macros a default, and so does nothing.
    fn is_default(&self, block: &[Directive]) -> bool {
        tested_absent(&block[0]).is_some_and(|name| self.is_macro(name))
            && !block.iter().any(|it| it.name.starts_with("el"))
    }
}

/// The macro of an `#ifndef` or an `#if !defined`.
fn tested_absent<'a>(directive: &Directive<'a>) -> Option<&'a str> {
    let words = Vec::from_iter(directive.tokens.iter().map(|token| token.text));
    match (directive.name, &words[..]) {
        ("ifndef", [name]) | ("if", ["!", "defined", name] | ["!", "defined", "(", name, ")"]) => {
            Some(name)
        }
        _ => None,
    }
}

/// A file's first `directives`, without those that keep it from being read twice.
fn without_guard<'d, 'a>(directives: &'d [Directive<'a>]) -> &'d [Directive<'a>] {
    match directives {
        [once, rest @ ..] if once.name == "pragma" && once.operand() == "once" => rest,
        // A guard's `#endif` comes after the code.
        [test, define, rest @ ..]
            if define.name == "define"
                && tested_absent(test) == Some(define.operand())
                && first_block(directives).is_none() =>
        {
            rest
        }
        all => all,
    }
}

/// The first of `directives`, and if that is an `#if`, all up to its `#endif`.
fn first_block<'d, 'a>(directives: &'d [Directive<'a>]) -> Option<&'d [Directive<'a>]> {
    let mut depth = 0;
    for (at, directive) in directives.iter().enumerate() {
        match directive.name {
            "if" | "ifdef" | "ifndef" => depth += 1,
            "endif" | "else" | "elif" if depth == 0 => return None,
            "endif" => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return Some(&directives[..=at]);
        }
    }
    None
}

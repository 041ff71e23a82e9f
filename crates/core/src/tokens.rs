//! Splits C++ text into tokens and directives, with no preprocessor.

use std::ops::Range;

/// A word, a number, a literal, `<<<`, or one other character.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    /// Its characters.
    pub text: &'a str,
    /// Its offset in the file.
    pub at: usize,
}

impl Token<'_> {
    /// Where it stands in the file.
    pub fn range(&self) -> Range<usize> {
        self.at..self.at + self.text.len()
    }

    /// Whether it is a name, a keyword or a number.
    pub fn is_word(&self) -> bool {
        is_word_byte(self.text.as_bytes()[0])
    }
}

/// One directive, with the lines that continue it.
pub struct Directive<'a> {
    /// From its `#` to the end of its last token.
    pub range: Range<usize>,
    /// Such as `define`.
    pub name: &'a str,
    /// What follows its name.
    pub tokens: Vec<Token<'a>>,
}

/// A file without its comments.
#[derive(Default)]
pub struct Tokens<'a> {
    /// All that is not part of a directive.
    pub code: Vec<Token<'a>>,
    /// The directives, in order.
    pub directives: Vec<Directive<'a>>,
}

fn is_word_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | 128..)
}

impl<'a> Tokens<'a> {
    /// The tokens of `text`; with `only_leading`, just the directives before its first code.
    pub fn new(text: &'a str, only_leading: bool) -> Self {
        let (bytes, mut at) = (text.as_bytes(), 0);
        let mut this = Self::default();
        let mut is_in_directive = false;
        let end_of = |mark: &str, from: usize| {
            let found = text[from..].find(mark);
            found.map_or(text.len(), |found| from + found + mark.len())
        };
        while at < bytes.len() {
            let start = at;
            at += 1;
            let next = if at < bytes.len() { bytes[at] } else { 0 };
            match (bytes[start], next) {
                (b'\n', _) => is_in_directive = false,
                (b' ' | b'\t' | b'\r' | b'\x0c', _) => {}
                (b'\\', b'\n') => at += 1,
                (b'/', b'*') => at = end_of("*/", at + 1),
                (b'/', b'/') => {
                    while at < bytes.len() && (bytes[at] != b'\n' || bytes[at - 1] == b'\\') {
                        at += 1;
                    }
                }
                (b'#', _) if !is_in_directive => {
                    is_in_directive = true;
                    this.directives.push(Directive {
                        range: start..at,
                        name: "",
                        tokens: Vec::new(),
                    });
                }
                pair => {
                    at = match pair {
                        (b'R', b'"') => {
                            let delimiter = text[at + 1..].split('(').next().unwrap_or_default();
                            end_of(&format!("){delimiter}\""), at)
                        }
                        (b'<', b'<') if bytes.get(at + 1) == Some(&b'<') => at + 2,
                        _ => token_end(bytes, start),
                    };
                    let token = Token {
                        text: &text[start..at],
                        at: start,
                    };
                    match this.directives.last_mut().filter(|_| is_in_directive) {
                        Some(directive) => directive.push(token),
                        None => this.code.push(token),
                    }
                    if only_leading && !is_in_directive {
                        break;
                    }
                }
            }
        }
        this
    }
}

impl<'a> Directive<'a> {
    fn push(&mut self, token: Token<'a>) {
        self.range.end = token.range().end;
        match self.name {
            "" => self.name = token.text,
            _ => self.tokens.push(token),
        }
    }

    /// Its first operand, such as the name that it defines.
    pub fn operand(&self) -> &'a str {
        self.tokens.first().map_or("", |token| token.text)
    }

    /// For a `#define`, the text that the macro stands for.
    pub fn body(&self) -> &[Token<'a>] {
        match &self.tokens[..] {
            [name, open, rest @ ..] if open.text == "(" && open.at == name.range().end => {
                let close = rest.iter().position(|token| token.text == ")");
                &rest[close.map_or(rest.len(), |close| close + 1)..]
            }
            [_, rest @ ..] | rest => rest,
        }
    }
}

/// Where the word, number, literal or character at `start` ends.
fn token_end(bytes: &[u8], start: usize) -> usize {
    let (first, mut at) = (bytes[start], start + 1);
    if first == b'"' || first == b'\'' {
        while at < bytes.len() && bytes[at] != first && bytes[at] != b'\n' {
            at += if bytes[at] == b'\\' { 2 } else { 1 };
        }
        // A quote that is never closed, as in an `#error`, is a character like any other.
        return match at < bytes.len() && bytes[at] == first {
            true => at + 1,
            false => start + 1,
        };
    }
    // An apostrophe in a number is a separator, as in 1'000.
    let is_number = first.is_ascii_digit();
    while is_word_byte(first)
        && at < bytes.len()
        && (is_word_byte(bytes[at]) || is_number && bytes[at] == b'\'')
    {
        at += 1;
    }
    at
}

/// `text` with spaces in place of `ranges`. Its lines, and what continues them, stay.
pub fn blank(text: &str, ranges: impl IntoIterator<Item = Range<usize>>) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for at in ranges.into_iter().flatten() {
        if bytes[at] != b'\n' && !bytes[at..].starts_with(b"\\\n") {
            bytes[at] = b' ';
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

//! The tokens of expanded source, and the brackets among them.

use tuner_core::source_text::is_word_char;
use tuner_core::tokens::Tokens;

/// Some tokens in a row.
pub type Text<'a> = &'a [&'a str];

/// The operators of two characters. `>>` is none, since it may close two templates.
const PAIRS: &str = ":: -> << <= >= == != && || ++ -- += -= *= /= %= &= |= ^=";

/// The code of `text`, with each operator and each number as one token.
pub fn tokenize(text: &str) -> Vec<&str> {
    let mut ranges = Vec::<std::ops::Range<usize>>::new();
    for token in Tokens::new(text, false).code {
        let last = ranges.last_mut().filter(|last| last.end == token.at);
        match last.filter(|last| continues(&text[last.start..last.end], token.text)) {
            Some(last) => last.end = token.range().end,
            None => ranges.push(token.range()),
        }
    }
    ranges.into_iter().map(|range| &text[range]).collect()
}

fn continues(start: &str, next: &str) -> bool {
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    if start == "." {
        return is_number(next);
    }
    if is_number(start.trim_start_matches('.')) {
        let has_exponent = start.ends_with(['e', 'E']) && !start.starts_with("0x");
        return next == "." || is_word(next) || has_exponent && ["+", "-"].contains(&next);
    }
    (PAIRS.split(' ')).any(|pair| pair.strip_prefix(start) == Some(next))
}

pub fn is_word(token: &str) -> bool {
    token.chars().all(is_word_char)
}

/// The index of the bracket that closes the one at `open`, or of the end.
pub fn closing(tokens: Text, open: usize) -> usize {
    let Some(&opener) = tokens.get(open) else {
        return tokens.len();
    };
    let closer = match opener {
        "(" => ")",
        "<" => ">",
        "[" => "]",
        _ => "}",
    };
    let mut depth = 0;
    let is_last = |token: &&str| {
        depth += i32::from(*token == opener) - i32::from(*token == closer);
        depth == 0
    };
    let len = tokens[open..].iter().position(is_last);
    len.map_or(tokens.len(), |len| open + len)
}

/// What the bracket at `open` encloses.
pub fn enclosed<'a>(tokens: Text<'a>, open: usize) -> Text<'a> {
    let inside = open + 1..closing(tokens, open);
    tokens.get(inside).unwrap_or_default()
}

/// What follows the bracket that closes the one at `open`.
pub fn after<'a>(tokens: Text<'a>, open: usize) -> Text<'a> {
    tokens.get(closing(tokens, open) + 1..).unwrap_or_default()
}

/// Whether the token at `at` is a `<` that starts a template's arguments, and compares nothing.
pub fn opens_template(tokens: Text, at: usize) -> bool {
    const LONGEST: usize = 256;
    let near = &tokens[..tokens.len().min(at + LONGEST)];
    let is_of_condition = |token: &&str| ["?", "&&", "||", ";"].contains(token);
    near.get(at) == Some(&"<")
        && closing(near, at) < near.len()
        && !enclosed(near, at).iter().any(is_of_condition)
}

/// The place of the first of `wanted` that no bracket encloses.
pub fn find(tokens: Text, wanted: &[&str]) -> Option<usize> {
    let mut at = 0;
    while !wanted.contains(tokens.get(at)?) {
        if ["(", "[", "{"].contains(&tokens[at]) || opens_template(tokens, at) {
            at = closing(tokens, at);
        }
        at += 1;
    }
    Some(at)
}

/// The items between the commas that no bracket encloses.
pub fn items<'a>(mut tokens: Text<'a>) -> Vec<Text<'a>> {
    let mut items = Vec::new();
    while !matches!(tokens, [] | ["void"]) {
        let end = find(tokens, &[","]).unwrap_or(tokens.len());
        items.push(&tokens[..end]);
        tokens = tokens.get(end + 1..).unwrap_or_default();
    }
    items
}

//! Splits tokens into declarations, by their brackets alone.

use tuner_core::tokens::{Token, Tokens};

/// Words that start a statement, which a macro's text may be.
const STATEMENTS: [&str; 8] = [
    "do", "if", "else", "for", "while", "switch", "case", "return",
];

/// One declaration of a namespace or a class.
pub struct Item<'a> {
    pub tokens: &'a [Token<'a>],
    /// Its tokens before its body; all of them if it has none.
    pub head: &'a [Token<'a>],
    pub kind: Kind<'a>,
}

pub enum Kind<'a> {
    /// A function with its body.
    Function,
    /// A class, with its members.
    Class(Vec<Item<'a>>),
    /// The use of a macro that stands for whole declarations.
    Macro,
    /// Anything else, up to its semicolon.
    Other,
}

/// The declarations of `tokens`, with those inside namespaces. `None` if the brackets do not match,
/// as when two branches of an `#if` each open one. `declares` tells whether a word, with its arguments
/// if it has any, is the use of a macro that stands for whole declarations.
pub fn split<'a>(
    tokens: &'a [Token<'a>],
    declares: &dyn Fn(&[Token]) -> bool,
) -> Option<Vec<Item<'a>>> {
    let (mut items, mut start, mut at) = (Vec::new(), 0, 0);
    let mut body = None;
    while at < tokens.len() {
        let (text, head) = (tokens[at].text, &tokens[start..body.unwrap_or(at)]);
        let end = match text {
            "(" | "[" | "{" => closing(tokens, at)?,
            ")" | "]" | "}" => return None,
            _ => at,
        };
        let next = tokens.get(end + 1).map_or("", |token| token.text);
        let kind = match text {
            "{" if opens_namespace(head) => {
                items.extend(split(&tokens[at + 1..end], declares)?);
                (start, at) = (end + 1, end + 1);
                continue;
            }
            // Braces before a comma or a body initialise a constructor's member.
            "{" if body.is_none() && is_function(head) => {
                (next != "," && next != "{").then_some(Kind::Function)
            }
            "{" => {
                body.get_or_insert(at);
                None
            }
            "(" if head.len() == 1 && declares(&tokens[start..=end]) => Some(Kind::Macro),
            _ if at == start && next != "(" && declares(&tokens[at..=at]) => Some(Kind::Macro),
            ";" => Some(match body.filter(|_| class_name(head).is_some()) {
                Some(open) => {
                    Kind::Class(split(&tokens[open + 1..closing(tokens, open)?], declares)?)
                }
                None => Kind::Other,
            }),
            ":" if matches!(head, [word] if ["public", "protected", "private"].contains(&word.text)) =>
            {
                start = at + 1;
                None
            }
            _ => None,
        };
        at = end + 1;
        if let Some(kind) = kind {
            let tokens = &tokens[start..at];
            let head = match kind {
                Kind::Macro => tokens,
                _ => head,
            };
            items.push(Item { tokens, head, kind });
            (start, body) = (at, None);
        }
    }
    // A macro's text often leaves its last semicolon to the caller.
    if start < tokens.len() {
        items.push(Item {
            tokens: &tokens[start..],
            head: &tokens[start..body.unwrap_or(at)],
            kind: Kind::Other,
        });
    }
    Some(items)
}

/// Makes the brackets of `file` match where each branch of an `#if` opens or closes the same block: only
/// those of the first branch still count. Returns the offset of each such `#if`.
pub fn even_out(file: &mut Tokens) -> Vec<usize> {
    let (code, mut found) = (&mut file.code, Vec::new());
    if unmatched(code).is_empty() {
        return found;
    }
    // For each open `#if`, its offset, and the first token of its branch unless that is its first.
    let mut open = Vec::<(usize, Option<usize>)>::new();
    for directive in &file.directives {
        let here = code.partition_point(|token| token.at < directive.range.start);
        if directive.name.starts_with("if") {
            open.push((directive.range.start, None));
        } else if (directive.name.starts_with("el") || directive.name == "endif")
            && let Some((offset, start)) = open.pop()
        {
            let branch = &mut code[start.unwrap_or(here)..here];
            for at in unmatched(branch) {
                branch[at].text = "?";
                found.push(offset);
            }
            open.extend((directive.name != "endif").then_some((offset, Some(here))));
        }
    }
    found
}

/// The places of the brackets that have no partner among `tokens`.
fn unmatched(tokens: &[Token]) -> Vec<usize> {
    let (mut closing, mut opening) = (Vec::new(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        match token.text.as_bytes()[0] {
            b'(' | b'[' | b'{' => opening.push(at),
            b')' | b']' | b'}' if opening.pop().is_none() => closing.push(at),
            _ => {}
        }
    }
    [closing, opening].concat()
}

/// The place of the bracket that closes the one at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let (mut depth, mut at) = (0, open);
    while at < tokens.len() {
        match tokens[at].text.as_bytes()[0] {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 1 => return Some(at),
            b')' | b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    None
}

fn opens_namespace(head: &[Token]) -> bool {
    matches!(head, [.., word, language] if word.text == "extern" && language.text.starts_with('"'))
        || head.iter().any(|token| token.text == "namespace")
}

/// The tokens of `head` outside all brackets and template arguments, with each opening bracket.
fn outline<'a>(head: &[Token<'a>]) -> Vec<&'a str> {
    let (mut outline, mut angles, mut at) = (Vec::new(), 0, 0);
    while at < head.len() {
        let text = head[at].text;
        if angles == 0 {
            outline.push(text);
        }
        match text {
            "operator" => {
                outline.push("(");
                break;
            }
            "(" | "[" | "{" => at = closing(head, at).unwrap_or(head.len()),
            "<" => angles += 1,
            ">" if angles > 0 => angles -= 1,
            _ => {}
        }
        at += 1;
    }
    outline
}

/// Whether `word` may be what a declaration declares, and is no attribute or keyword.
fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !word.starts_with("__")
        && !["template", "alignas", "decltype", "noexcept", "final"].contains(&word)
}

fn looks_like_macro(word: &str) -> bool {
    word.len() > 1 && is_name(word) && !word.contains(char::is_lowercase)
}

fn is_function(head: &[Token]) -> bool {
    let outline = outline(head);
    outline.contains(&"(") && !outline.contains(&"=") && class_name(head).is_none()
}

/// The name of the class that `head` starts to define.
fn class_name<'a>(head: &[Token<'a>]) -> Option<&'a str> {
    let outline = outline(head);
    let is_key = |word: &&str| ["struct", "class", "union"].contains(word);
    let rest = &outline[outline.iter().position(is_key)? + 1..];
    let rest = rest.split(|word| *word == ":").next()?;
    match rest.iter().rposition(|word| is_name(word)) {
        // A function that returns a `struct`.
        Some(at) if rest.get(at + 1) == Some(&"(") => None,
        found => Some(found.map_or("", |at| rest[at])),
    }
}

impl<'a> Item<'a> {
    /// The name of the function, class or macro; empty if it cannot be told.
    pub fn name(&self) -> &'a str {
        if let Kind::Class(_) = self.kind {
            return class_name(self.head).unwrap_or_default();
        }
        let outline = outline(self.head);
        let is_called = |at: &usize| {
            is_name(outline[*at]) && matches!(outline[at + 1..], ["(", ..] | ["<", "(", ..])
        };
        let before_initialisers = outline.windows(2).position(|pair| pair == ["(", ":"]);
        let called = (0..before_initialisers.unwrap_or(outline.len())).rfind(is_called);
        // A name that is pasted together is not the word that stands there.
        let called = called.filter(|&at| at == 0 || outline[at - 1] != "#");
        called.map_or("", |at| outline[at])
    }

    /// The name that a `using` or a `typedef` gives to a type.
    pub fn alias(&self) -> Option<&'a str> {
        match outline(self.head)[..] {
            ["typedef", .., name]
            | ["using", name, "=", ..]
            | ["template", "<", "using", name, "=", ..] => Some(name).filter(|name| is_name(name)),
            _ => None,
        }
    }

    /// Whether its head has `word`.
    pub fn has(&self, word: &str) -> bool {
        self.head.iter().any(|token| token.text == word)
    }

    /// Its tokens after its head.
    pub fn body(&self) -> &'a [Token<'a>] {
        &self.tokens[self.head.len()..]
    }

    /// Whether the offset `at` lies in its body.
    pub fn encloses(&self, at: usize) -> bool {
        matches!(self.body(), [first, .., last] if (first.at..last.at).contains(&at))
    }

    /// Whether it is like `template void f<int>(int);`, with or without `extern`.
    pub fn is_instantiation(&self) -> bool {
        let mut words = self.head.iter().map(|token| token.text);
        let first = words.find(|word| *word != "extern");
        first == Some("template") && words.next().is_some_and(|next| next != "<")
    }

    /// Whether it may specialise a class or a variable. Without it, a compile would go on with other code.
    pub fn may_specialise(&self) -> bool {
        let is_explicit = matches!(self.head, [_, _, close, ..] if close.text == ">");
        self.has("template")
            && !self.is_instantiation()
            && (class_name(self.head).is_some() || is_explicit && self.name().is_empty())
    }

    /// The words before a function's name that are spelt as macros are.
    pub fn leading_macros(&self) -> impl Iterator<Item = &'a str> {
        let name = self.name();
        let words = outline(self.head).into_iter();
        (words.take_while(move |word| *word != name)).filter(|word| looks_like_macro(word))
    }

    /// The `NAME` of a `NAME(...)` at its start, which may be a macro that stands for whole declarations.
    pub fn leading_call(&self) -> Option<&'a str> {
        let [name, open, ..] = self.head else {
            return None;
        };
        let is_call = open.text == "(" && (looks_like_macro(name.text) || name.text == "_Pragma");
        // Such as `TEST(a, b) { ... }`.
        let starts_function = matches!(self.kind, Kind::Function)
            && closing(self.head, 1) == Some(self.head.len() - 1);
        (is_call && !starts_function).then_some(name.text)
    }

    /// In a macro's text, whether it is surely a whole declaration, and no statement.
    pub fn is_declaration(&self) -> bool {
        match (&self.kind, self.head) {
            (Kind::Function, [first, second, ..]) => {
                !STATEMENTS.iter().any(|word| self.has(word))
                    && (second.text != "(" || self.has("void"))
                    && first.is_word()
            }
            (Kind::Macro, _) => true,
            _ => self.is_instantiation(),
        }
    }
}

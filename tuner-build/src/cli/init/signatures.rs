//! The kernels, structs and type aliases of expanded source, read from its tokens.

use std::collections::{BTreeMap, BTreeSet};

use tuner_core::source_text::is_word_char;

/// A parameter of a function or template, or a field.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub name: String,
    /// The tokens before the name.
    pub ty: Vec<String>,
    /// What follows `=`.
    pub default: Option<String>,
    /// What stands in `[]`.
    pub count: Option<String>,
}

#[derive(Debug)]
pub struct Kernel {
    pub name: String,
    /// The name with its namespaces.
    pub path: String,
    pub template: Vec<Declaration>,
    pub args: Vec<Declaration>,
    /// The first argument of `__launch_bounds__`.
    pub bound: Option<String>,
    pub has_dynamic_shared: bool,
    /// The template arguments of its first use in the file.
    pub used_with: Vec<String>,
    /// Every word of its heading and body.
    pub words: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Found {
    pub kernels: Vec<Kernel>,
    pub structs: BTreeMap<String, Vec<Declaration>>,
    pub aliases: BTreeMap<String, Vec<String>>,
    /// The first value of each enum, with its namespaces.
    pub enums: BTreeMap<String, String>,
    /// Every word outside the kernels.
    pub other_words: BTreeSet<String>,
}

impl Found {
    pub fn kernel_names(&self) -> Vec<String> {
        self.kernels.iter().map(|it| it.name.clone()).collect()
    }
}

fn tokenize(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    for mut rest in lines.map(str::trim) {
        while let Some(first) = rest.chars().next() {
            let mut escaped = false;
            let closes = |c| {
                let is_escaped = escaped;
                escaped = !is_escaped && c == '\\';
                !is_escaped && c == first
            };
            let len = match first {
                '"' | '\'' => rest[1..].find(closes).map_or(1, |end| end + 2),
                ':' if rest.starts_with("::") => 2,
                _ if is_word_char(first) => rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            tokens.push(&rest[..len]);
            rest = rest[len..].trim_start();
        }
    }
    tokens
}

fn is_word(token: &str) -> bool {
    token.chars().all(is_word_char)
}

/// The index of the bracket that closes the one at `open`, or of the end.
fn closing(tokens: &[&str], open: usize) -> usize {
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
fn enclosed<'a>(tokens: &'a [&'a str], open: usize) -> &'a [&'a str] {
    let inside = open + 1..closing(tokens, open);
    tokens.get(inside).unwrap_or_default()
}

/// The items between commas that no bracket encloses.
fn items<'a>(tokens: &'a [&'a str]) -> Vec<&'a [&'a str]> {
    let mut depth = 0;
    let is_separator = |token: &&str| {
        depth += i32::from("(<[{".contains(token)) - i32::from(")>]}".contains(token));
        depth == 0 && *token == ","
    };
    tokens
        .split(is_separator)
        .filter(|item| !matches!(item, [] | ["void"]))
        .collect()
}

fn owned(tokens: &[&str]) -> Vec<String> {
    tokens.iter().map(|&token| token.to_owned()).collect()
}

fn declaration(tokens: &[&str]) -> Declaration {
    let find = |wanted| tokens.iter().position(|&token| token == wanted);
    let (equals, bracket) = (find("="), find("["));
    let end = equals.into_iter().chain(bracket).min();
    let head = &tokens[..end.unwrap_or(tokens.len())];
    let (name, ty) = match head.split_last() {
        Some((name, ty)) if is_word(name) && !matches!(ty, [] | ["const"]) => (*name, ty),
        _ => ("", head),
    };
    Declaration {
        name: name.to_owned(),
        ty: owned(ty),
        default: equals.map(|at| tokens[at + 1..].concat()),
        count: bracket.map(|at| enclosed(tokens, at).concat()),
    }
}

/// The fields of a struct's body, in which `float a, b;` is two.
fn fields(body: &[&str]) -> Vec<Declaration> {
    let mut fields = Vec::new();
    for statement in body.split(|&token| token == ";") {
        let mut declared = items(statement).into_iter().map(declaration);
        let Some(first) = declared.next() else {
            continue;
        };
        fields.push(first.clone());
        let rest = declared.map(|next| Declaration {
            name: next.ty.concat(),
            ty: first.ty.clone(),
            ..next
        });
        fields.extend(rest);
    }
    fields
}

fn qualified(namespaces: &[String], names: &[&str]) -> String {
    let mut parts = [namespaces, &owned(names)].concat();
    parts.retain(|part| !part.is_empty());
    parts.join("::")
}

/// The kernel that `heading` and `body` define.
fn kernel(heading: &[&str], body: &[&str], namespaces: &[String], all: &[&str]) -> Option<Kernel> {
    let (mut template, mut bound, mut at) = (Vec::new(), None, 0);
    let (name, args) = loop {
        match heading.get(at..at + 2)? {
            // A specialisation is covered by its template.
            ["template", "<"] if enclosed(heading, at + 1).is_empty() => return None,
            ["template", "<"] => template = items(enclosed(heading, at + 1)),
            ["__launch_bounds__", "("] => {
                bound = items(enclosed(heading, at + 1))
                    .first()
                    .map(|item| item.concat())
            }
            [attribute, "("] if attribute.starts_with("__") && attribute.ends_with("__") => {}
            [name, "("] if is_word(name) => break (*name, items(enclosed(heading, at + 1))),
            _ => {
                at += 1;
                continue;
            }
        }
        at = closing(heading, at + 1) + 1;
    };
    let first_use = all.windows(2).position(|pair| pair == [name, "<"]);
    let used_with = first_use.map_or(Vec::new(), |at| items(enclosed(all, at + 1)));
    Some(Kernel {
        name: name.to_owned(),
        path: qualified(namespaces, &[name]),
        template: template.into_iter().map(declaration).collect(),
        args: args.into_iter().map(declaration).collect(),
        bound,
        has_dynamic_shared: body.windows(2).any(|pair| pair == ["extern", "__shared__"]),
        used_with: used_with.into_iter().map(|item| item.concat()).collect(),
        words: BTreeSet::from_iter(owned(&[heading, body].concat())),
    })
}

/// Reads the declarations at the level of namespaces, and skips all bodies.
pub fn find(text: &str) -> Found {
    let tokens = tokenize(text);
    let (mut found, mut namespaces) = (Found::default(), Vec::new());
    let mut start = 0;
    let is_end = |token: &&str| ["{", "}", ";"].contains(token);
    let next_end = |start: usize| tokens.get(start..)?.iter().position(is_end);
    while let Some(len) = next_end(start) {
        let (heading, at) = (&tokens[start..start + len], start + len);
        start = at + 1;
        match (heading, tokens[at]) {
            (_, "}") => _ = namespaces.pop(),
            (["typedef", ty @ .., name] | ["using", name, "=", ty @ ..], ";") => {
                found.aliases.insert((*name).to_owned(), owned(ty));
            }
            (_, ";") => found.other_words.extend(owned(heading)),
            (["namespace", name @ ..] | ["inline", "namespace", name @ ..], _) => {
                namespaces.push(name.concat())
            }
            (["extern", _], _) => namespaces.push(String::new()),
            _ => {
                let body = enclosed(&tokens, at);
                start = closing(&tokens, at) + 1;
                if heading.contains(&"__global__") {
                    let kernel = kernel(heading, body, &namespaces, &tokens);
                    found.kernels.extend(kernel);
                    continue;
                }
                found.other_words.extend(owned(body));
                if let ["enum", "class" | "struct", name, base @ ..] | ["enum", name, base @ ..] =
                    heading
                {
                    let base = base.get(1..).unwrap_or(&["int"]);
                    found.aliases.insert((*name).to_owned(), owned(base));
                    let first = qualified(&namespaces, &[name, body.first().unwrap_or(&"")]);
                    found.enums.insert((*name).to_owned(), first);
                }
                let name = match heading {
                    ["struct", name] => Some(name),
                    ["typedef", "struct", ..] => tokens.get(start),
                    _ => None,
                };
                found
                    .structs
                    .extend(name.map(|&name| (name.to_owned(), fields(body))));
            }
        }
    }
    found
}

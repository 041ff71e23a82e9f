//! The functions, structs, constants and type aliases of expanded source.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::{Text, closing, enclosed, find, is_word, items};

/// A variable, a field, or a parameter of a function or template.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declaration<'a> {
    pub name: &'a str,
    /// The tokens before the name.
    pub ty: Text<'a>,
    /// The stars before a name that shares its type with an earlier one, as in `float *a, *b`.
    pub stars: Option<usize>,
    /// What follows `=`, or the brackets that follow the name.
    pub initial: Text<'a>,
    /// What stands in the first `[]`.
    pub count: Option<Text<'a>>,
    /// What follows that.
    pub more_counts: Text<'a>,
}

#[derive(Debug)]
pub struct Function<'a> {
    pub name: &'a str,
    /// The name with its namespaces.
    pub path: String,
    pub template: Vec<Declaration<'a>>,
    pub args: Vec<Declaration<'a>>,
    /// The first argument of `__launch_bounds__`.
    pub bound: Option<Text<'a>>,
    pub heading: Text<'a>,
    pub body: Text<'a>,
}

#[derive(Debug, Default)]
pub struct Found<'a> {
    pub kernels: Vec<Function<'a>>,
    /// The functions that are no kernels.
    pub functions: Vec<Function<'a>>,
    pub structs: BTreeMap<&'a str, Vec<Declaration<'a>>>,
    /// The structs that have a base, whose fields come first in theirs.
    pub derived: BTreeSet<&'a str>,
    pub aliases: BTreeMap<&'a str, Text<'a>>,
    /// The first value of each enum, with its namespaces.
    pub enums: BTreeMap<&'a str, String>,
    /// The variables and constants outside all functions, each with its namespaces.
    pub variables: BTreeMap<&'a str, (Declaration<'a>, String)>,
    /// The code of each name: the bodies of functions and classes, and the declarations of variables.
    definitions: BTreeMap<&'a str, Vec<Text<'a>>>,
    tokens: Text<'a>,
}

impl<'a> Found<'a> {
    /// Reads the declarations at the level of namespaces.
    pub fn read(tokens: Text<'a>) -> Self {
        let (mut found, mut namespaces) = (Self::default(), Vec::new());
        found.tokens = tokens;
        let mut start = 0;
        let is_end = |token: &&str| ["{", "}", ";"].contains(token);
        let next_end = |start: usize| tokens.get(start..)?.iter().position(is_end);
        while let Some(len) = next_end(start) {
            let (heading, at) = (&tokens[start..start + len], start + len);
            start = at + 1;
            match (heading, tokens[at]) {
                (_, "}") => _ = namespaces.pop(),
                (["typedef", ty @ .., name] | ["using", name, "=", ty @ ..], ";") => {
                    found.aliases.insert(name, ty);
                }
                (["namespace", name @ ..] | ["inline", "namespace", name @ ..], "{") => {
                    namespaces.push(name.concat())
                }
                (["extern", _], "{") => namespaces.push(String::new()),
                (_, ";") => found.add_variables(heading, &namespaces),
                _ => {
                    start = closing(tokens, at) + 1;
                    let body = enclosed(tokens, at);
                    found.add_definition(heading, body, tokens.get(start), &namespaces);
                }
            }
        }
        found
    }

    fn add_variables(&mut self, statement: Text<'a>, namespaces: &[String]) {
        for variable in declarations(statement) {
            self.define(variable.name, statement);
            let path = qualified(namespaces, &[variable.name]);
            self.variables.insert(variable.name, (variable, path));
        }
    }

    fn define(&mut self, name: &'a str, code: Text<'a>) {
        self.definitions.entry(name).or_default().push(code);
    }

    /// Adds what has a `body` in braces, after which comes the token `next`.
    fn add_definition(
        &mut self,
        heading: Text<'a>,
        body: Text<'a>,
        next: Option<&&'a str>,
        namespaces: &[String],
    ) {
        if let ["enum", "class" | "struct", name, base @ ..] | ["enum", name, base @ ..] = heading {
            self.aliases.insert(name, base.get(1..).unwrap_or(&["int"]));
            let first = qualified(namespaces, &[name, body.first().unwrap_or(&"")]);
            self.enums.insert(name, first);
        } else if let Some(function) = function(heading, body, namespaces) {
            if heading.contains(&"__global__") {
                self.kernels.push(function);
            } else {
                self.define(function.name, body);
                self.functions.push(function);
            }
        } else if let Some(key) = find(heading, &["struct", "class"]) {
            let name = match heading {
                ["typedef", ..] => next,
                _ => heading.get(key + 1),
            };
            let name = name.copied().unwrap_or_default();
            self.define(name, body);
            // A template or an aligned struct has a layout that its fields do not tell.
            let inherited = match heading {
                ["struct", _] | ["typedef", "struct"] | ["typedef", "struct", _] => {
                    Some(Vec::new())
                }
                ["struct", _, ":", base] | ["struct", _, ":", "public", base] => {
                    self.derived.insert(name);
                    self.structs.get(base).cloned()
                }
                _ => None,
            };
            let is_plain = !body.contains(&"virtual") && !next.is_some_and(|it| is_attribute(it));
            if let Some((inherited, own)) = inherited.zip(fields(body)).filter(|_| is_plain) {
                self.structs.insert(name, [inherited, own].concat());
            }
        }
    }

    /// The template arguments with which the file first uses `name`.
    pub fn first_use(&self, name: &str) -> Vec<Text<'a>> {
        let at = self.tokens.windows(2).position(|pair| pair == [name, "<"]);
        at.map_or(Vec::new(), |at| items(enclosed(self.tokens, at + 1)))
    }

    /// The code of `kernel`, and that of all which it names, directly or not.
    pub fn code_of(&self, kernel: &Function<'a>) -> Code<'a> {
        let (mut parts, mut words) = (vec![kernel.heading, kernel.body], BTreeSet::new());
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            for word in part.iter().filter(|word| words.insert(**word)) {
                parts.extend(self.definitions.get(word).into_iter().flatten());
            }
            next += 1;
        }
        Code { parts, words }
    }
}

/// All the code that a kernel may run.
pub struct Code<'a> {
    parts: Vec<Text<'a>>,
    pub words: BTreeSet<&'a str>,
}

impl Code<'_> {
    pub fn has(&self, tokens: &[&str]) -> bool {
        let mut parts = self.parts.iter();
        parts.any(|part| part.windows(tokens.len()).any(|it| it == tokens))
    }

    pub fn has_dynamic_shared(&self) -> bool {
        let parts = self.parts.iter();
        let mut statements = parts.flat_map(|part| part.split(|token| *token == ";"));
        statements.any(|it| it.contains(&"extern") && it.contains(&"__shared__"))
    }
}

fn is_attribute(word: &str) -> bool {
    word.starts_with("__") && word.ends_with("__") || ["alignas", "decltype"].contains(&word)
}

fn declaration<'a>(tokens: Text<'a>) -> Declaration<'a> {
    let mut end = 0;
    loop {
        end += find(&tokens[end..], &["=", "[", "(", "{"]).unwrap_or(tokens.len() - end);
        if tokens.get(end) != Some(&"(") || end == 0 || !is_attribute(tokens[end - 1]) {
            break;
        }
        end = tokens.len().min(closing(tokens, end) + 1);
    }
    let (head, rest) = tokens.split_at(end);
    let (name, ty) = match head.split_last() {
        Some((name, ty)) if is_word(name) && !matches!(ty, [] | ["const"]) => (*name, ty),
        _ => ("", head),
    };
    let is_array = rest.first() == Some(&"[");
    let (counts, initial) = match find(rest, &["="]) {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None if is_array => (rest, &[][..]),
        None => (&[][..], rest),
    };
    Declaration {
        name,
        ty,
        stars: None,
        initial,
        count: is_array.then(|| enclosed(rest, 0)),
        more_counts: counts.get(closing(counts, 0) + 1..).unwrap_or_default(),
    }
}

/// What a statement declares: two for `float a, *b`, and none if it is no declaration.
pub fn declarations<'a>(statement: Text<'a>) -> Vec<Declaration<'a>> {
    let mut declared = items(statement).into_iter().map(declaration);
    let is_type = |ty: Text| {
        ty.first().is_some_and(|it| is_word(it) || *it == "::")
            && !["return", "else", "delete", "using", "goto"].contains(&ty[0])
            && !matches!(ty, [.., "::"])
            // The last part of a `for`, with the statement that follows it.
            && (ty.contains(&"(") || !ty.contains(&")"))
            && find(ty, &[".", "->", "<<", "+=", "-=", "*=", "/=", "|="]).is_none()
    };
    let first = declared.next();
    let Some(first) = first.filter(|it| !it.name.is_empty() && is_type(it.ty)) else {
        return Vec::new();
    };
    let rest = declared.map(|next| Declaration {
        name: match next.name {
            "" => next.ty.last().copied().unwrap_or_default(),
            name => name,
        },
        ty: first.ty,
        stars: Some(next.ty.iter().filter(|it| **it == "*").count()),
        ..next
    });
    std::iter::once(first).chain(rest).collect()
}

/// The data in the body of a struct, without its functions, types and static members. `None` if a list
/// of fields cannot tell its layout, as with a union, a bit-field or an alignment.
fn fields<'a>(mut body: Text<'a>) -> Option<Vec<Declaration<'a>>> {
    let mut fields = Vec::new();
    while let Some(end) = find(body, &[";", "{"]) {
        let statement = match &body[..end] {
            ["public" | "private" | "protected", ":", rest @ ..] | rest => rest,
        };
        let last = if body[end] == "{" {
            closing(body, end)
        } else {
            end
        };
        let (has_body, rest) = (last > end, body.get(last + 1..).unwrap_or_default());
        let sign = find(statement, &["(", "=", ":"]).map(|at| statement.split_at(at));
        match (statement, sign) {
            (
                [
                    "static" | "typedef" | "using" | "friend" | "template" | ",",
                    ..,
                ],
                _,
            ) => {}
            // With a name after its body, or with none at all, it is a field as well as a type.
            (["struct" | "class" | "union" | "enum", name @ ..], _) if has_body => {
                if rest.first() != Some(&";") || name.is_empty() && statement[0] != "enum" {
                    return None;
                }
            }
            _ if statement.contains(&"operator") => {}
            (_, Some((_, [":", ..] | ["(", "*", ..]))) => return None,
            (_, Some(([.., "alignas" | "__align__" | "__attribute__"], _))) => return None,
            (_, Some((_, ["(", ..]))) => {}
            _ => fields.extend(declarations(statement)),
        }
        body = rest;
    }
    Some(fields)
}

fn qualified(namespaces: &[String], names: &[&str]) -> String {
    let parts = namespaces.iter().map(String::as_str);
    let parts = parts.chain(names.iter().copied());
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("::")
}

/// The function that `heading` and `body` define, if they do.
fn function<'a>(heading: Text<'a>, body: Text<'a>, namespaces: &[String]) -> Option<Function<'a>> {
    let (mut template, mut bound, mut at) = (Vec::new(), None, 0);
    let (name, args) = loop {
        let inside = || items(enclosed(heading, at + 1));
        match heading.get(at..at + 2)? {
            // A specialisation is covered by its template.
            ["template", "<"] if inside().is_empty() => return None,
            ["template", "<"] => template = inside(),
            ["__launch_bounds__", "("] => bound = inside().first().copied(),
            [attribute, "("] if is_attribute(attribute) => {}
            [name, "("] if is_word(name) => break (*name, inside()),
            _ => {
                at += 1;
                continue;
            }
        }
        at = closing(heading, at + 1) + 1;
    };
    Some(Function {
        name,
        path: qualified(namespaces, &[name]),
        template: template.into_iter().map(declaration).collect(),
        args: args.into_iter().map(declaration).collect(),
        bound,
        heading,
        body,
    })
}

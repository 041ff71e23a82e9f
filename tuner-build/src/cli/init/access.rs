//! Guesses from a kernel's text whether it reads or writes what a pointer points to.

use super::signatures::{Declaration, declarations};
use super::tokens::{Text, after};

/// How many pointers that are made from each other are followed.
const MOST_ALIASES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// The pointer goes where it cannot be followed.
    Unknown,
}

/// What `body` does with the pointer `name`, in the order of its text.
pub fn accesses(body: Text, name: &str) -> Vec<Access> {
    follow(body, name, MOST_ALIASES)
}

fn follow(body: Text, name: &str, aliases: usize) -> Vec<Access> {
    let mut all = Vec::new();
    for statement in body.split(|token| [";", "{", "}"].contains(token)) {
        let declared = declarations(statement);
        let is_alias = |it: &&Declaration| {
            it.ty.contains(&"*") && it.initial.contains(&name) && !it.initial.contains(&"[")
        };
        match declared.iter().find(is_alias) {
            Some(alias) if alias.name != name && aliases > 0 => {
                all.extend(follow(body, alias.name, aliases - 1));
                continue;
            }
            _ if declared.iter().any(|it| it.name == name) => continue,
            _ => {}
        }
        // The right of an assignment comes first.
        for at in (0..statement.len()).rev() {
            if statement[at] == name {
                all.extend(of_use(&statement[..at], &statement[at + 1..]));
            }
        }
    }
    all
}

/// The accesses of one use of a pointer, from the tokens `before` it and those that are `next`.
fn of_use(before: Text, mut next: Text) -> &'static [Access] {
    let is_atomic = |word: &&str| word.starts_with("atomic");
    if before.iter().rev().take(5).any(is_atomic) && !before.ends_with(&[","]) {
        return &[Access::Read, Access::Write];
    }
    match (before, next) {
        ([.., "&"], _) => return &[Access::Unknown],
        (_, ["[", ..]) => next = after(next, 0),
        ([.., "*"], _) | (_, ["->", ..]) => {}
        (_, ["+=" | "==" | "!=" | "?" | "&&", ..]) => return &[],
        _ => return &[Access::Unknown],
    }
    while let ["." | "->", _, rest @ ..] = next {
        next = rest;
    }
    match next {
        ["=", ..] => &[Access::Write],
        [
            "+=" | "-=" | "*=" | "/=" | "|=" | "&=" | "^=" | "++" | "--",
            ..,
        ] => &[Access::Read, Access::Write],
        ["[", ..] => &[Access::Unknown],
        _ => &[Access::Read],
    }
}

//! `extends`: another kernel's keys as a kernel's defaults.

use super::node::{Node, Value};
use super::problem::{Limit, Parsed, Problem};
use super::steps::{ACTIONS, LAUNCH_KEYS, own_keys};

const MAX_DEPTH: Limit = Limit(16, "kernels that extend each other");

/// `table`, with the keys of the kernel among `all` that it extends.
pub(super) fn resolve(table: &Node, all: &[Node]) -> Parsed<Node> {
    let mut chain = vec![table];
    while let Some(node) = chain[chain.len() - 1].get("extends") {
        let name = node.text()?;
        if chain.iter().any(|it| it.key == name) {
            let names = Vec::from_iter(chain.iter().map(|it| &*it.key)).join(" -> ");
            let help = format!("break the cycle {names} -> {name}");
            return Err(node.problem(format!("`{name}` extends itself"), help));
        }
        MAX_DEPTH.check(&node.span, chain.len())?;
        chain.push(all.iter().find(|it| it.key == name).ok_or_else(|| {
            let others = all.iter().map(|it| &*it.key).filter(|it| *it != table.key);
            Problem::unknown(&node.span, "kernel", name, &Vec::from_iter(others))
        })?);
    }
    let extend = |base: Node, own: Node| merge(without(base, &replaced_by(&own)), &own);
    let merged = chain.into_iter().rev().cloned().reduce(extend);
    Ok(without(merged.expect("it has `table`"), &["extends"]))
}

/// The keys that a kernel does not inherit, since `own` says in another way what runs.
fn replaced_by(own: &Node) -> Vec<&'static str> {
    match ["steps", "call", "zero", "entry"]
        .iter()
        .find(|key| own.get(key).is_some())
    {
        Some(&"steps") => own_keys(),
        Some(&"entry") => vec!["steps", "call", "zero"],
        Some(_) => [&ACTIONS[..], &LAUNCH_KEYS, &["steps"]].concat(),
        None => Vec::new(),
    }
}

fn without(mut table: Node, keys: &[&str]) -> Node {
    if let Value::Table(entries) = &mut table.value {
        entries.retain(|entry| !keys.contains(&&*entry.key));
    }
    table
}

/// Tables merge by key. Anything else of `own` replaces what `base` has.
fn merge(base: Node, own: &Node) -> Node {
    let (Value::Table(mut entries), Value::Table(added)) = (base.value, &own.value) else {
        return own.clone();
    };
    for entry in added {
        match entries.iter_mut().find(|it| it.key == entry.key) {
            Some(known) => *known = merge(known.clone(), entry),
            None => entries.push(entry.clone()),
        }
    }
    Node {
        value: Value::Table(entries),
        ..own.clone()
    }
}

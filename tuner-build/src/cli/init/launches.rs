//! Follows a host function's statements, to find what it launches, and with which values.

use super::expressions::Scope;
use super::signatures::{Function, declarations};
use super::tokens::{Text, after, closing, enclosed, find, is_word, items};
use super::types::Type;
use super::value::Value;

/// How deep statements are followed.
const DEEPEST: usize = 48;

const ASSIGNMENTS: [&str; 9] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^="];

/// The name that a [`Site`] has if it clears a buffer. No function can have it.
pub const CLEAR: &str = "(clear)";

/// A launch of a kernel, a clearing, or a call of another function.
#[derive(Clone, Default)]
pub struct Site<'a> {
    pub name: &'a str,
    /// The template arguments, as written and as values.
    pub template: Vec<(Text<'a>, Value<'a>)>,
    /// What stands in `<<<>>>`; nothing for a call.
    pub sizes: Vec<Value<'a>>,
    pub args: Vec<Value<'a>>,
    /// What must hold for it to run.
    pub conditions: Vec<Value<'a>>,
    pub is_in_loop: bool,
}

/// A host function with its sites, in order.
pub struct Launcher<'a> {
    pub function: &'a Function<'a>,
    pub sites: Vec<Site<'a>>,
}

impl<'a> Launcher<'a> {
    pub fn read(function: &'a Function<'a>, scope: &Scope<'a>) -> Self {
        let mut walk = Walk {
            scope: scope.clone(),
            sites: Vec::new(),
            conditions: Vec::new(),
            loops: 0,
            depth: 0,
        };
        for declared in function.template.iter().chain(&function.args) {
            let ty = Type::of(declared, scope.found);
            let value = match ty.is_integer() || ty.pointers == 0 && ty.elements().is_none() {
                true => Value::Given(declared.name),
                false => Value::Named(declared.name),
            };
            walk.scope.variables.push((declared.name, value));
        }
        walk.block(function.body);
        let sites = walk.sites;
        Self { function, sites }
    }
}

struct Walk<'a> {
    scope: Scope<'a>,
    sites: Vec<Site<'a>>,
    conditions: Vec<Value<'a>>,
    loops: usize,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// Follows statements, and returns whether they end in a `return`.
    fn block(&mut self, mut rest: Text<'a>) -> bool {
        let (outer, mut returns) = (self.scope.variables.len(), false);
        while !rest.is_empty() {
            returns = self.statement(&mut rest);
        }
        self.scope.variables.truncate(outer);
        returns
    }

    /// Takes one statement from `rest`, and returns whether it returns.
    fn statement(&mut self, rest: &mut Text<'a>) -> bool {
        if self.depth == DEEPEST {
            *rest = &[];
        }
        self.depth += 1;
        let tokens = *rest;
        let mut returns = false;
        match tokens {
            ["{", ..] => {
                *rest = after(tokens, 0);
                returns = self.block(enclosed(tokens, 0));
            }
            ["do", "{", ..] if after(tokens, 1).starts_with(&["while", "(", "0", ")"]) => {
                *rest = &after(tokens, 1)[4..];
                self.block(enclosed(tokens, 1));
            }
            ["if", "constexpr", tail @ ..] | ["if", tail @ ..] => {
                *rest = after(tail, 0);
                let test = self.scope.evaluate(enclosed(tail, 0));
                self.forget_assigned(enclosed(tail, 0));
                self.calls(enclosed(tail, 0));
                returns = self.branches(test, rest);
            }
            ["for" | "while" | "switch", "(", ..] => {
                *rest = after(tokens, 1);
                self.uncertain(tokens, rest, tokens[0] != "switch");
            }
            ["do", tail @ ..] => {
                *rest = tail;
                self.uncertain(tokens, rest, true);
            }
            ["case" | "default", ..] => {
                *rest = find(tokens, &[":"]).map_or(&[], |colon| &tokens[colon + 1..]);
            }
            _ => {
                let end = find(tokens, &[";"]).unwrap_or(tokens.len());
                *rest = tokens.get(end + 1..).unwrap_or_default();
                self.simple(&tokens[..end]);
                returns = tokens.first() == Some(&"return");
            }
        }
        self.depth -= 1;
        returns
    }

    /// Takes from `rest` the branches of an `if` on `test`, and returns whether both return.
    fn branches(&mut self, test: Value<'a>, rest: &mut Text<'a>) -> bool {
        let (before, outer) = (self.scope.variables.clone(), self.conditions.len());
        let opposite = Value::operation("!", [test.clone()]);
        self.conditions.push(test.clone());
        let yes_returns = self.statement(rest);
        // A `return` deeper in a branch leaves a condition for all that follows.
        let after_yes = self.conditions.split_off(outer);
        let yes = std::mem::replace(&mut self.scope.variables, before);
        self.conditions.push(opposite.clone());
        let no_returns = rest.first() == Some(&"else") && {
            *rest = &rest[1..];
            self.statement(rest)
        };
        let after_no = self.conditions.split_off(outer);
        match (yes_returns, no_returns) {
            (true, _) => self.conditions.extend(after_no),
            (false, true) => {
                self.conditions.extend(after_yes);
                self.scope.variables = yes;
            }
            (false, false) => {
                for (other, after) in [(&opposite, after_yes), (&test, after_no)] {
                    let or_other = |it| Value::operation("||", [other.clone(), it]);
                    (self.conditions).extend(after.into_iter().skip(1).map(or_other));
                }
                for ((_, no), (_, yes)) in self.scope.variables.iter_mut().zip(yes) {
                    *no = Value::operation("?", [test.clone(), yes, no.clone()]);
                }
            }
        }
        yes_returns && no_returns
    }

    /// Takes from `rest` the body of the loop or `switch` that starts `whole`. What is assigned in it
    /// is not known, there or afterwards.
    fn uncertain(&mut self, whole: Text<'a>, rest: &mut Text<'a>, is_loop: bool) {
        let body = match rest.first() {
            Some(&"{") => closing(rest, 0),
            _ => find(rest, &[";"]).unwrap_or(rest.len()),
        };
        let whole = &whole[..whole.len() - rest.len() + body];
        let outer = self.conditions.len();
        self.forget_assigned(whole);
        self.conditions.push(Value::Unknown);
        self.loops += usize::from(is_loop);
        self.statement(rest);
        self.loops -= usize::from(is_loop);
        self.conditions.truncate(outer);
        self.forget_assigned(whole);
        if whole.contains(&"return") {
            (self.conditions).push(Value::operation("!", [Value::Unknown]));
        }
    }

    fn forget_assigned(&mut self, tokens: Text<'a>) {
        let changes = |token: &&str| ASSIGNMENTS.contains(token) || ["++", "--"].contains(token);
        for (at, name) in tokens.iter().enumerate() {
            let is_changed = match &tokens[at + 1..] {
                _ if matches!(tokens[..at], [.., "." | "->"]) => false,
                ["(", ..] => {
                    self.forget_referenced(name, enclosed(tokens, at + 1));
                    false
                }
                [".", _, next, ..] | [next, ..] if changes(next) => true,
                // `>>=` and `<<=` are two tokens each.
                [">", ">=", ..] | ["<<", "=", ..] => true,
                _ => matches!(
                    tokens[..at],
                    [.., "++" | "--"] | [.., "(" | ",", "&"] | [.., "*", ")", "&"]
                ),
            };
            if is_changed {
                self.forget(name);
            }
        }
    }

    /// Forgets the variables among `args` that the function `name` takes by reference.
    fn forget_referenced(&mut self, name: &str, args: Text<'a>) {
        let function = self.scope.found.functions.iter().find(|it| it.name == name);
        for (at, arg) in items(args).into_iter().enumerate() {
            let ty = function.and_then(|it| it.args.get(at)).map(|it| it.ty);
            let is_mutable = ty.is_some_and(|it| it.contains(&"&") && !it.contains(&"const"));
            if let [variable] | [variable, ".", _] = arg
                && (is_mutable || name == "swap")
            {
                self.forget(variable);
            }
        }
    }

    fn forget(&mut self, name: &'a str) {
        if let Some(value) = self.scope.variable(name) {
            *value = Value::Named(name);
        }
    }

    /// A statement that has no other within it, except in a lambda.
    fn simple(&mut self, tokens: Text<'a>) {
        if let Some(at) = tokens.iter().position(|token| *token == "<<<") {
            let mut braces = (0..at).filter(|&open| tokens[open] == "{");
            if let Some(open) = braces.find(|&open| closing(tokens, open) > at) {
                self.block(enclosed(tokens, open));
            } else {
                self.launch(&tokens[..at], &tokens[at + 1..]);
            }
            return;
        }
        let declared = declarations(tokens);
        let assignment = find(tokens, &ASSIGNMENTS).filter(|_| declared.is_empty());
        match assignment.map(|at| (&tokens[..at], tokens[at], &tokens[at + 1..])) {
            Some((target @ ([_] | [_, ".", ..]), operator, right)) => {
                let mut value = self.scope.evaluate(right);
                self.forget_assigned(right);
                if operator != "=" {
                    value = Value::operation(&operator[..1], [self.scope.evaluate(target), value]);
                }
                let path = Vec::from_iter(target.iter().copied().step_by(2));
                self.assign(&path, value);
            }
            _ if declared.is_empty() => self.forget_assigned(tokens),
            _ => {}
        }
        for declared in declared {
            let value = self.scope.initial(&declared);
            self.forget_assigned(declared.initial);
            self.scope.variables.push((declared.name, Value::Unknown));
            self.assign(&[declared.name], value);
        }
        self.calls(tokens);
    }

    fn calls(&mut self, tokens: Text<'a>) {
        for at in 0..tokens.len() {
            self.call(&tokens[at..]);
        }
    }

    fn assign(&mut self, path: &[&'a str], value: Value<'a>) {
        let name = path[path.len() - 1];
        let value = match value {
            Value::Constant(..) => value,
            Value::Given("") => Value::Given(name),
            Value::Unknown => Value::Named(name),
            _ if path.len() == 1 && value.integer().is_some() => {
                Value::Constant(name, value.into())
            }
            _ => value,
        };
        if let Some(variable) = self.scope.variable(path[0]) {
            variable.set(&path[1..], value);
        }
    }

    /// Notes the call with which `tokens` start, if they do.
    fn call(&mut self, tokens: Text<'a>) {
        let (name, template, list) = match tokens {
            [name, "(", ..] => (*name, &[][..], &tokens[1..]),
            [name, "<", ..] => (*name, enclosed(tokens, 1), after(tokens, 1)),
            _ => return,
        };
        if list.first() != Some(&"(") {
            return;
        }
        let args = enclosed(list, 0);
        match (name, &items(args)[..]) {
            ("cudaMalloc" | "cudaMallocAsync", [[.., "&", pointer], bytes, ..]) => {
                let bytes = self.scope.evaluate(bytes).into();
                self.assign(&[pointer], Value::Allocation(pointer, bytes));
            }
            ("cudaDeviceGetAttribute", [["&", count], ["cudaDevAttrMultiProcessorCount"], _]) => {
                self.assign(&[count], Value::Operation("sm_count", Vec::new()));
            }
            ("cudaMemset" | "cudaMemsetAsync", [_, ["0"], ..]) => self.add(CLEAR, &[], &[], args),
            _ if is_word(name) => self.add(name, template, &[], args),
            _ => {}
        }
    }

    /// Notes a launch, from what stands `before` and `after` its `<<<`.
    fn launch(&mut self, before: Text<'a>, after: Text<'a>) {
        let is_template =
            |&at: &usize| before[at] == "<" && closing(before, at) == before.len() - 1;
        let open = (0..before.len()).find(is_template);
        let template = open.map_or(&[][..], |open| enclosed(before, open));
        let end = after.windows(4).position(|it| it == [">", ">", ">", "("]);
        if let (Some(name), Some(end)) = (before[..open.unwrap_or(before.len())].last(), end) {
            self.add(name, template, &after[..end], enclosed(after, end + 3));
        }
    }

    fn add(&mut self, name: &'a str, template: Text<'a>, sizes: Text<'a>, args: Text<'a>) {
        let template = items(template).into_iter();
        self.sites.push(Site {
            name,
            template: template.map(|it| (it, self.scope.evaluate(it))).collect(),
            sizes: self.scope.evaluate_all(sizes),
            args: self.scope.evaluate_all(args),
            conditions: self.conditions.clone(),
            is_in_loop: self.loops > 0,
        });
    }
}

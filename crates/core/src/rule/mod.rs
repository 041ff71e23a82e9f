//! The rule that picks a config anywhere in a kernel's ranges: a small decision tree.
//!
//! [`StoredRule`] is its form in journals and bundles. [`StoredRule::resolve`] gives the [`Rule`] that
//! is applied, shown and turned into code.

mod coverage;
mod formula;
mod stored;

pub use self::stored::{Quantity, SizeLimit, StoredRule, Test};
use serde::{Deserialize, Serialize};

use crate::expr::{Expr, Scope};
use crate::plan::{Instance, Shape};

/// A decision tree with tests of type `T`. A leaf names the measured shape whose winner runs there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree<T, S> {
    /// The default config runs.
    Default,
    /// The config that won at this shape runs.
    Winner(S),
    /// A test, the tree for where it holds, and the tree for elsewhere.
    If(T, Box<Self>, Box<Self>),
}

impl<T, S> Tree<T, S> {
    /// The leaf that `holds` leads to; `None` for the default.
    pub fn walk(&self, mut holds: impl FnMut(&T) -> bool) -> Option<&S> {
        let mut node = self;
        loop {
            match node {
                Self::Default => return None,
                Self::Winner(shape) => return Some(shape),
                Self::If(test, then, otherwise) => {
                    node = if holds(test) { then } else { otherwise };
                }
            }
        }
    }

    /// The same tree with other tests and leaves, unless one of them has no counterpart.
    pub fn try_map<U, R>(
        &self,
        test: &mut impl FnMut(&T) -> Option<U>,
        leaf: &mut impl FnMut(&S) -> Option<R>,
    ) -> Option<Tree<U, R>> {
        Some(match self {
            Self::Default => Tree::Default,
            Self::Winner(shape) => Tree::Winner(leaf(shape)?),
            Self::If(own, then, otherwise) => Tree::If(
                test(own)?,
                then.try_map(test, leaf)?.into(),
                otherwise.try_map(test, leaf)?.into(),
            ),
        })
    }

    /// Its leaves from first to last; `None` for the default.
    pub fn leaves(&self) -> Vec<Option<&S>> {
        match self {
            Self::Default => vec![None],
            Self::Winner(shape) => vec![Some(shape)],
            Self::If(_, then, otherwise) => [then.leaves(), otherwise.leaves()].concat(),
        }
    }
}

/// A rule for one plan and device. Its expressions name only the shape's fields, and one that has no
/// value, because it overflows or divides by zero, does not hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Whether a shape is in the part of the ranges that was tuned.
    pub inside: Expr,
    /// Under `same_across`, whether a shape differs from one in the ranges only in those fields. The
    /// tree then picks for it too, and its pick counts as borrowed unless the shape is `inside`.
    pub same_as_inside: Option<Expr>,
    /// What runs. Where a leaf's config is not valid, the default does.
    pub tree: Tree<Expr, Shape>,
}

/// What a [`Rule`] says of a shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick<'a> {
    /// The measured shape whose winner runs; `None` for the default.
    pub winner: Option<&'a Shape>,
    /// See [`Rule::inside`].
    pub is_inside: bool,
}

impl Rule {
    /// Its pick at the shape of `instance`, or `None` if it does not serve that shape.
    pub fn pick(&self, instance: Instance) -> Option<Pick<'_>> {
        // With no `let`s to work out, it does not allocate.
        let scope = Scope {
            lets: &[],
            ..instance.scope(&[])
        };
        let holds = |test: &Expr| test.eval(&scope).is_ok_and(|value| value != 0);
        let is_inside = holds(&self.inside);
        (is_inside || self.same_as_inside.as_ref().is_some_and(holds)).then(|| Pick {
            winner: self.tree.walk(holds),
            is_inside,
        })
    }

    /// The tree as lines to read, such as `if m <= 256: BM = 64`. `describe` gives a leaf's text.
    pub fn lines(&self, describe: &dyn Fn(Option<&Shape>) -> String) -> Vec<String> {
        lines(&self.tree, describe)
    }
}

fn lines(mut node: &Tree<Expr, Shape>, describe: &dyn Fn(Option<&Shape>) -> String) -> Vec<String> {
    let branch = |head: String, node: &Tree<Expr, Shape>| match &lines(node, describe)[..] {
        [leaf] => vec![format!("{head}: {leaf}")],
        inner => {
            let inner = inner.iter().map(|line| format!("    {line}"));
            [format!("{head}:")].into_iter().chain(inner).collect()
        }
    };
    let mut all = Vec::new();
    while let Tree::If(test, then, otherwise) = node {
        let word = if all.is_empty() { "if" } else { "else if" };
        all.extend(branch(format!("{word} {}", test.text), then));
        node = otherwise;
    }
    match all.is_empty() {
        true => vec![describe(node.walk(|_| true))],
        false => [all, branch("else".into(), node)].concat(),
    }
}

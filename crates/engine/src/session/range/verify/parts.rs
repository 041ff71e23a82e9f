//! Divides a fit's table among the leaves of a rule.

use std::collections::{BTreeMap, HashMap};

use tuner_core::plan::Shape;
use tuner_core::rule::Tree;
use tuner_search::fit::{Fit, Fitted, Kernel, Question};

use super::Leaf;
use crate::session::range::columns::Columns;
use crate::session::range::cost::volume;

/// A leaf with its number, and the shapes of the fit's table that it serves, the smallest first.
pub struct Part {
    pub number: usize,
    pub column: usize,
    pub shapes: Vec<Shape>,
}

pub type Numbered = Tree<Question, (usize, usize)>;

/// `tree`, with a number for each leaf beside its column.
pub fn number(tree: &Fitted) -> Numbered {
    let mut numbers = 0..;
    let numbered = tree.try_map(&mut |it| Some(it.clone()), &mut |&column| {
        Some((numbers.next()?, column))
    });
    numbered.expect("everything has a counterpart")
}

/// `tree` with the leaves that are in `homes`, and the default in place of the others.
pub fn keep(tree: &Numbered, homes: &HashMap<usize, Leaf>) -> Tree<Question, Leaf> {
    match tree {
        Tree::Default => Tree::Default,
        Tree::Winner((number, _)) => homes
            .get(number)
            .cloned()
            .map_or(Tree::Default, Tree::Winner),
        Tree::If(question, then, otherwise) => match (keep(then, homes), keep(otherwise, homes)) {
            (Tree::Default, Tree::Default) => Tree::Default,
            (then, otherwise) => Tree::If(question.clone(), then.into(), otherwise.into()),
        },
    }
}

/// The number and the column of the leaf that serves `shape`, unless the default runs there.
pub fn leaf_at(tree: &Numbered, columns: &Columns, shape: &[i64]) -> Option<(usize, usize)> {
    let &(number, column) =
        tree.walk(|it| it.holds(shape, |column| columns.launch(shape, column)))?;
    columns
        .launch(shape, column)
        .is_valid
        .then_some((number, column))
}

/// The leaves that serve some shape of the table, those with the most first.
pub fn parts(tree: &Numbered, columns: &Columns, fit: &Fit) -> Vec<Part> {
    let mut shapes = BTreeMap::<_, Vec<Shape>>::new();
    for shape in fit.shapes() {
        if let Some(leaf) = leaf_at(tree, columns, shape) {
            shapes.entry(leaf).or_default().push(shape.clone());
        }
    }
    let part = |((number, column), mut shapes): (_, Vec<Shape>)| {
        shapes.sort_by(|a, b| volume(a).total_cmp(&volume(b)));
        Part {
            number,
            column,
            shapes,
        }
    };
    let mut parts: Vec<_> = shapes.into_iter().map(part).collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.shapes.len()));
    parts
}

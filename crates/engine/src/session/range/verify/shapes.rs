//! The shapes at which a config must run before it may serve a part of the range.

use std::collections::BTreeMap;

use tuner_core::plan::Shape;
use tuner_search::fit::shapes;

use super::Verifier;
use super::parts::{Numbered, Part, leaf_at};
use crate::session::conditions::Conditions;
use crate::session::range::cost::volume;

/// At how many shapes of its part a config runs at least, besides the ends of each leaf.
const SPREAD: usize = 12;

/// A field with at most so many values may choose among paths, so each of them is checked.
const FEW_VALUES: usize = 4;

/// The last of `shapes` with each value of `field`, or with its two ends if it has many.
fn last_with_each_value<'s>(shapes: &[&'s Shape], field: usize) -> Vec<&'s Shape> {
    let by_value = BTreeMap::from_iter(shapes.iter().map(|&it| (it[field], it)));
    let mut last = Vec::from_iter(by_value.into_values());
    if last.len() > FEW_VALUES {
        last.drain(1..last.len() - 1);
    }
    last
}

impl Verifier<'_, '_> {
    /// The smallest and the largest shape of a leaf, which lie beyond those of the table.
    pub(super) fn ends(&self, tree: &Numbered, part: &Part) -> Vec<Shape> {
        let is_inside = |shape: &[i64]| {
            leaf_at(tree, self.columns, shape).is_some_and(|it| it.0 == part.number)
                && self.trials.is_affordable(shape)
        };
        let affordable = || {
            part.shapes
                .iter()
                .filter(|it| self.trials.is_affordable(it))
        };
        let starts = [(affordable().next(), -1), (affordable().next_back(), 1)];
        let end = |(start, sign): (Option<&Shape>, i64)| {
            Some(self.columns.domain.end(start?, sign, &is_inside))
        };
        starts.into_iter().filter_map(end).collect()
    }

    /// A shape of a leaf for each set of steps that its config has not run there, and will not at `due`.
    pub(super) fn with_other_steps(
        &self,
        tree: &Numbered,
        part: &Part,
        due: &[Shape],
    ) -> Vec<Shape> {
        let (config, own) = (self.columns.config(part.column), &part.shapes);
        let Some(conditions) = Conditions::of(self.trials.instance(&own[0]), config) else {
            return Vec::new();
        };
        let starts = [0, own.len() / 2, own.len() - 1].map(|at| &own[at]);
        let shapes = [&conditions.shapes_around(&starts)[..], own].concat();
        let has_run = own
            .iter()
            .filter(|it| self.trials.result(it, config).is_some());
        let is_inside = |shape: &Shape| {
            self.columns.domain.contains(shape)
                && leaf_at(tree, self.columns, shape).is_some_and(|it| it.0 == part.number)
                && self.trials.is_affordable(shape)
        };
        let sets = conditions.unchecked(&shapes, has_run.chain(due));
        let first = |shapes: Vec<Shape>| shapes.into_iter().find(is_inside);
        sets.into_iter().filter_map(first).collect()
    }

    /// Some more of `shapes` to run `config` at: the ends of each field, where the others are small and
    /// where they are large; the most ragged; and those that are farthest from where it has run.
    pub(super) fn spread(&self, shapes: &[&Shape], config: &[i64]) -> Vec<Shape> {
        let has_run = |shape: &&&Shape| self.trials.result(shape, config).is_some();
        let mut taken: Vec<Shape> = shapes
            .iter()
            .filter(has_run)
            .map(|&it| it.clone())
            .collect();
        let known = taken.len();
        let mut shapes = shapes.to_vec();
        shapes.retain(|it| self.trials.is_affordable(it));
        shapes.sort_by(|a, b| volume(a).total_cmp(&volume(b)));
        for field in 0..self.trials.session.plan.space.shape_fields.len() {
            let keys: [&dyn Fn(&Shape) -> i64; 4] = [
                &|it| it[field],
                &|it| -it[field],
                &|it| it[field].trailing_zeros().into(),
                &|it| -i64::from(it[field].trailing_zeros().min(8)),
            ];
            for key in keys {
                let best = shapes.iter().min_by_key(|it| key(it));
                let is_new = |best: &&&Shape| taken.iter().all(|it| key(it) > key(best));
                taken.extend(best.filter(is_new).map(|&it| it.clone()));
            }
            for largest in last_with_each_value(&shapes, field) {
                if !taken.contains(largest) {
                    taken.push(largest.clone());
                }
            }
        }
        shapes.retain(|it| self.trials.costs.relative(it) < 4.0);
        while let Some(far) =
            shapes::farthest(shapes.iter().copied(), &taken).filter(|_| taken.len() < SPREAD)
        {
            taken.push(far.clone());
        }
        taken.split_off(known)
    }
}

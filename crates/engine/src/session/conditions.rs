//! Finds shapes at which a config runs other steps than where it was checked, because a `when` depends
//! on the shape.

use std::collections::{BTreeMap, BTreeSet};

use tuner_core::expr::{Expr, Op, Var};
use tuner_core::plan::{Instance, Shape, Stage};

/// A size is also tried as the next multiple of these, for a kernel that needs it aligned.
const ALIGNMENTS: [i64; 3] = [8, 64, 256];

/// The most shapes around one in which several fields have numbers of the conditions.
const MOST_COMBINED: usize = 1024;

/// The conditions on the shape that decide which steps one config runs.
pub struct Conditions<'a> {
    instance: Instance<'a>,
    config: &'a [i64],
    /// Each with the index of its step.
    conditions: Vec<(usize, &'a Expr)>,
}

impl<'a> Conditions<'a> {
    /// `None` if `config` runs the same steps at every shape.
    pub fn of(instance: Instance<'a>, config: &'a [i64]) -> Option<Self> {
        let lets = &instance.plan.space.lets;
        let on_shape = |when: &Expr| {
            let has_field = when.vars(lets).iter().any(|it| matches!(it, Var::Shape(_)));
            has_field && when.value_under(lets, config).is_none()
        };
        let steps = instance.plan.kernel().steps_of(Stage::Launch);
        let all = steps.filter_map(|(index, step)| Some((index, step.when.as_ref()?)));
        let conditions = Vec::from_iter(all.filter(|(_, when)| on_shape(when)));
        (!conditions.is_empty()).then_some(Self {
            instance,
            config,
            conditions,
        })
    }

    fn at<'s>(&self, shape: &'s [i64]) -> Instance<'s>
    where
        'a: 's,
    {
        self.instance.plan.at(self.instance.device, shape)
    }

    /// The steps whose conditions hold at `shape`.
    fn holding(&self, shape: &[i64]) -> Vec<usize> {
        let scope = self.at(shape).scope(self.config);
        let holds = |when: &Expr| when.eval(&scope).is_ok_and(|value| value != 0);
        let conditions = self.conditions.iter().filter(|(_, when)| holds(when));
        conditions.map(|&(index, _)| index).collect()
    }

    /// The numbers in the conditions and in the config, where they could be sizes.
    fn marks(&self) -> BTreeSet<i64> {
        let lets = self.instance.plan.space.lets.iter().map(|it| &it.expr);
        let exprs = self.conditions.iter().map(|it| it.1).chain(lets);
        let written = exprs.flat_map(|it| &it.ops).filter_map(|op| match op {
            Op::Const(value) => Some(*value),
            _ => None,
        });
        let marks = written.chain(self.config.iter().copied());
        marks
            .filter(|it| (1..=i32::MAX.into()).contains(it))
            .collect()
    }

    /// Sizes at and beside those where a condition is likely to change.
    fn sizes(&self) -> BTreeSet<i64> {
        let powers = (0..31).map(|bits| 1 << bits);
        let mut sizes = BTreeSet::new();
        for mark in self.marks().into_iter().chain(powers) {
            sizes.extend([mark - 1, mark, mark + 1]);
            sizes.extend(ALIGNMENTS.map(|align| (mark / align + 1) * align));
        }
        sizes.split_off(&1)
    }

    /// `start` with the fields of the conditions at each combination of their numbers, for a condition
    /// such as `m == 1 && n > 4096`. The sizes beside those numbers count too, if that gives few enough.
    fn combined(&self, start: &Shape) -> Vec<Shape> {
        let lets = &self.instance.plan.space.lets;
        let vars = Vec::from_iter(self.conditions.iter().flat_map(|it| it.1.vars(lets)));
        let fields = Vec::from_iter((0..start.len()).filter(|&it| vars.contains(&Var::Shape(it))));
        let mut sizes = self.marks();
        let beside = sizes.iter().flat_map(|it| [(it - 1).max(1), *it, it + 1]);
        let beside = BTreeSet::from_iter(beside);
        if beside.len().saturating_pow(fields.len() as u32) <= MOST_COMBINED {
            sizes = beside;
        }
        let mut shapes = vec![start.clone()];
        for field in fields {
            let with =
                |shape: &Shape, size| [&shape[..field], &[size], &shape[field + 1..]].concat();
            let all = shapes
                .iter()
                .flat_map(|it| sizes.iter().map(move |&size| with(it, size)));
            shapes = all.take(MOST_COMBINED).collect();
        }
        shapes
    }

    /// `starts`, each of those with one field or all fields at each of the sizes, and the
    /// [combined](Self::combined) ones.
    pub fn shapes_around(&self, starts: &[&Shape]) -> Vec<Shape> {
        let (sizes, mut shapes) = (self.sizes(), BTreeSet::new());
        for &start in starts {
            shapes.insert(start.clone());
            shapes.extend(self.combined(start));
            for &size in &sizes {
                shapes.insert(vec![size; start.len()]);
                let with = |field| [&start[..field], &[size], &start[field + 1..]].concat();
                shapes.extend((0..start.len()).map(with));
            }
        }
        shapes.into_iter().collect()
    }

    /// For each set of steps that runs at none of `checked`, the `shapes` at which it does, the smallest
    /// first.
    pub fn unchecked<'s>(
        &self,
        shapes: &[Shape],
        checked: impl IntoIterator<Item = &'s Shape>,
    ) -> Vec<Vec<Shape>> {
        let known = BTreeSet::from_iter(checked.into_iter().map(|it| self.holding(it)));
        let mut sets = BTreeMap::<_, Vec<Shape>>::new();
        for shape in shapes {
            let steps = self.holding(shape);
            if !known.contains(&steps) {
                sets.entry(steps).or_default().push(shape.clone());
            }
        }
        let by_size = |mut shapes: Vec<Shape>| {
            shapes.sort_by_cached_key(|it| self.at(it).longest_buffer().unwrap_or(u64::MAX));
            shapes
        };
        sets.into_values().map(by_size).collect()
    }

    /// A step that runs at none of `shapes`.
    pub fn never_holding(&self, shapes: &[Shape]) -> Option<usize> {
        let holding = BTreeSet::from_iter(shapes.iter().flat_map(|it| self.holding(it)));
        let mut steps = self.conditions.iter().map(|&(index, _)| index);
        steps.find(|index| !holding.contains(index))
    }
}

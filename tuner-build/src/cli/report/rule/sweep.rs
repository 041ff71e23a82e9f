//! Asks a rule what runs at many shapes: along one field, or over two.
//!
//! A rule that turns on divisibility changes its choice from one size to the next. So a field's sizes
//! are sorted into classes by the divisors that the rule tests, and each class is swept by itself.

use std::collections::BTreeSet;

use tuner_core::expr::{Binary, Expr, Op, Var};
use tuner_core::plan::{Instance, NamedShape, Region, Shape, Sizes};
use tuner_core::rule::{Rule, Test, Tree};

use super::Choice;

/// How many sizes are tried along a band, and along each side of a map.
const BAND_SIZES: usize = 400;
const MAP_SIZES: [usize; 2] = [96, 64];

/// How many steps from a size the next one of its class is looked for.
const MOST_STEPS: usize = 2048;

/// A range is cut into slices if its other fields have at most this many combinations.
const MOST_SLICES: usize = 6;

/// How many combinations of the other fields get maps.
const MOST_LAYERS: usize = 4;

/// The choices along one field, where all others are fixed.
pub struct Slice {
    pub field: String,
    pub ends: (i64, i64),
    pub fixed: NamedShape,
    pub bands: Vec<Band>,
    /// The sizes after which the choice changes.
    pub switches: BTreeSet<i64>,
}

/// The choices at one class of a field's sizes.
pub struct Band {
    /// Its condition, such as `n % 8 == 0`; empty if there is no other class.
    pub class: String,
    /// The first size, the last, and what runs from one to the other.
    pub runs: Vec<(i64, i64, Choice)>,
}

/// The choices over two fields, where all others are fixed.
pub struct Map {
    pub axes: [MapAxis; 2],
    pub fixed: NamedShape,
    /// A row for each size of the second axis. `None` where the rule does not serve the shape.
    pub rows: Vec<Vec<Option<Choice>>>,
}

/// One side of a map.
pub struct MapAxis {
    pub field: String,
    /// All sizes of the field.
    pub sizes: Sizes,
    pub class: Class,
    /// Those that were tried, in rising order.
    pub tried: Vec<i64>,
}

/// Those of a field's sizes that the rule's tests of divisibility treat alike.
#[derive(Clone, Default)]
pub struct Class {
    multiple_of: Vec<i64>,
    not_multiple_of: Vec<i64>,
    /// The condition that tells it from the other classes.
    pub text: String,
}

impl Class {
    pub fn holds(&self, size: i64) -> bool {
        self.multiple_of.iter().all(|divisor| size % divisor == 0)
            && (self.not_multiple_of.iter()).all(|divisor| size % divisor != 0)
    }

    /// Up to `count` of `sizes` that are in it, in rising order and spread evenly over their logs.
    fn spread(&self, sizes: &Sizes, count: usize) -> Vec<i64> {
        let (from, to, step) = match *sizes {
            Sizes::Range { from, to, step } => (from, to, step),
            Sizes::List(ref all) => {
                let count = count.min(all.len());
                let nth = |at: usize| all[at * (all.len() - 1) / (count - 1).max(1)];
                return (0..count).map(nth).collect();
            }
        };
        let (least, most) = (from.max(1) as f64, to.max(1) as f64);
        let nth = |at: usize| {
            let wanted = least * (most / least).powf(at as f64 / (count - 1) as f64);
            let start = ((wanted.round() as i64).clamp(from, to) - from) / step;
            let near = (0..MOST_STEPS as i64).flat_map(|it| [start.saturating_add(it), start - it]);
            let near = near.filter(|steps| (0..=(to - from) / step).contains(steps));
            let mut near = near.map(|steps| from + steps * step);
            near.find(|&size| (size > 0 || to == 0) && self.holds(size))
        };
        Vec::from_iter(BTreeSet::from_iter((0..count).filter_map(nth)))
    }
}

/// One rule on one device.
pub struct Sweep<'a> {
    /// The kernel and the device, at any shape.
    instance: Instance<'a>,
    tree: &'a Tree<Expr, Shape>,
    choose: &'a dyn Fn(&[i64]) -> Option<Choice>,
    /// The fields and divisors that the rule tests, and those that the default's constraints do.
    tested: BTreeSet<(usize, i64)>,
    required: BTreeSet<(usize, i64)>,
}

impl<'a> Sweep<'a> {
    pub fn new(
        instance: Instance<'a>,
        rule: &'a Rule,
        choose: &'a dyn Fn(&[i64]) -> Option<Choice>,
    ) -> Self {
        let mut tested = BTreeSet::new();
        let mut note = |test: &Expr| {
            tested.extend(divisions(test));
            Some(())
        };
        rule.tree.try_map(&mut note, &mut |_| Some(()));
        let default = instance.default_values().unwrap_or_default();
        let allows = Test::Allows(instance.plan.name_config(&default));
        let allows = allows.resolve(instance.plan, instance.device);
        Self {
            instance,
            tree: &rule.tree,
            choose,
            tested,
            required: allows.iter().flat_map(divisions).collect(),
        }
    }

    fn name(&self, field: usize) -> String {
        self.instance.plan.space.shape_fields[field].clone()
    }

    /// The classes of a field's `sizes`, from the most aligned to the least.
    fn classes(&self, field: usize, sizes: &Sizes) -> Vec<Class> {
        let of_field = |all: &BTreeSet<(usize, i64)>| {
            let own = all.iter().rev().filter(|&&(own, _)| own == field);
            Vec::from_iter(own.map(|&(_, divisor)| divisor))
        };
        let (name, tested) = (self.name(field), of_field(&self.tested));
        let class = |at: usize| {
            let (earlier, own) = (&tested[..at], tested.get(at));
            let is_implied = |&&it: &&i64| earlier.iter().any(|&by| by < it && it % by == 0);
            let is_not = earlier.iter().filter(|it| !is_implied(it));
            let is_not = is_not.map(|divisor| format!("{name} % {divisor} != 0"));
            let is = own.map(|divisor| format!("{name} % {divisor} == 0"));
            Class {
                multiple_of: [of_field(&self.required), Vec::from_iter(own.copied())].concat(),
                not_multiple_of: earlier.to_vec(),
                text: Vec::from_iter(is.into_iter().chain(is_not)).join(" && "),
            }
        };
        let mut classes = Vec::from_iter((0..=tested.len()).map(class));
        classes.retain(|class| !class.spread(sizes, 2).is_empty());
        match (sizes, &mut classes[..]) {
            (Sizes::List(_), _) | (_, []) => return vec![Class::default()],
            (_, [only]) => only.text.clear(),
            _ => {}
        }
        classes
    }

    /// Shapes of `region` with up to `count` sizes of each field but the `swept` ones.
    fn layers(&self, region: &Region, swept: &[usize], count: usize) -> Vec<Shape> {
        let mut shapes = vec![Shape::new()];
        for (field, sizes) in region.sizes.iter().enumerate() {
            let own = match swept.contains(&field) {
                true => vec![0],
                false => self.classes(field, sizes)[0].spread(sizes, count),
            };
            let with = |shape: Shape| own.iter().map(move |&it| [&shape[..], &[it]].concat());
            let longer = shapes.into_iter().flat_map(with);
            shapes = longer.take(MOST_SLICES).collect();
        }
        shapes
    }

    fn fixed(&self, shape: &[i64], swept: &[usize]) -> NamedShape {
        let mut named = self.instance.plan.name_shape(shape);
        swept
            .iter()
            .for_each(|&it| _ = named.remove(&self.name(it)));
        named
    }

    /// The slices along the longest field of `region`; none if there would be too many.
    pub fn slices<'s>(&'s self, region: &'s Region) -> impl Iterator<Item = Slice> + 's {
        let field = varying(region).first().copied();
        let field = field.filter(|_| can_be_sliced(region));
        field.into_iter().flat_map(move |field| {
            let layers = self.layers(region, &[field], MOST_SLICES).into_iter();
            layers.filter_map(move |shape| self.slice(&shape, field, &region.sizes[field]))
        })
    }

    fn slice(&self, shape: &[i64], field: usize, sizes: &Sizes) -> Option<Slice> {
        let at = |size: i64| [&shape[..field], &[size], &shape[field + 1..]].concat();
        let mut switches = BTreeSet::new();
        let band = |class: Class| {
            let (mut runs, mut before) = (Vec::<(i64, i64, Choice)>::new(), None);
            for size in class.spread(sizes, BAND_SIZES) {
                let choice = (self.choose)(&at(size));
                match (runs.last_mut().filter(|_| before.is_some()), choice) {
                    (_, None) => {}
                    (Some(run), Some(_)) if choice == before => run.1 = size,
                    (Some(run), Some(choice)) => {
                        let last = self.last_before_switch(&at, run.1, size);
                        switches.insert(last);
                        run.1 = last;
                        runs.push((last + 1, size, choice));
                    }
                    (None, Some(choice)) => runs.push((size, size, choice)),
                }
                before = choice;
            }
            let class = class.text;
            (!runs.is_empty()).then_some(Band { class, runs })
        };
        let classes = self.classes(field, sizes).into_iter();
        let bands: Vec<_> = classes.filter_map(band).collect();
        (!bands.is_empty()).then(|| Slice {
            field: self.name(field),
            ends: sizes.ends(),
            fixed: self.fixed(shape, &[field]),
            bands,
            switches,
        })
    }

    /// The size up to which the test that tells `low` from `high` answers as it does at `low`.
    fn last_before_switch(&self, at: &dyn Fn(i64) -> Shape, mut low: i64, mut high: i64) -> i64 {
        let holds = |test: &Expr, size: i64| {
            let shape = at(size);
            let instance = self.instance.plan.at(self.instance.device, &shape);
            test.eval(&instance.scope(&[])).is_ok_and(|it| it != 0)
        };
        let mut node = self.tree;
        while let Tree::If(test, then, otherwise) = node {
            let answer = holds(test, low);
            if answer == holds(test, high) {
                node = if answer { then } else { otherwise };
                continue;
            }
            while high - low > 1 {
                let middle = low + (high - low) / 2;
                *(if holds(test, middle) == answer {
                    &mut low
                } else {
                    &mut high
                }) = middle;
            }
            break;
        }
        low
    }

    /// The maps over the two longest fields of `region`: of their most aligned sizes, and their least.
    pub fn maps<'s>(&'s self, region: &'s Region) -> impl Iterator<Item = Map> + 's {
        let mut views = Vec::new();
        if let [x, y, ..] = varying(region)[..] {
            let [across, up] = [x, y].map(|it| self.classes(it, &region.sizes[it]));
            let mut pairs = vec![(0, 0), (across.len() - 1, up.len() - 1)];
            pairs.dedup();
            for shape in self.layers(region, &[x, y], 3).iter().take(MOST_LAYERS) {
                let view = |&(a, b): &(usize, usize)| {
                    (shape.clone(), [(x, across[a].clone()), (y, up[b].clone())])
                };
                views.extend(pairs.iter().map(view));
            }
        }
        (views.into_iter()).filter_map(|(shape, sides)| self.map(region, shape, sides))
    }

    fn map(&self, region: &Region, mut shape: Shape, sides: [(usize, Class); 2]) -> Option<Map> {
        let (x, y) = (sides[0].0, sides[1].0);
        let axes = [0, 1].map(|side| {
            let (field, class) = sides[side].clone();
            MapAxis {
                field: self.name(field),
                sizes: region.sizes[field].clone(),
                tried: class.spread(&region.sizes[field], MAP_SIZES[side]),
                class,
            }
        });
        let row = |&up: &i64| {
            let cell = |&across: &i64| {
                (shape[x], shape[y]) = (across, up);
                (self.choose)(&shape)
            };
            Vec::from_iter(axes[0].tried.iter().map(cell))
        };
        let rows: Vec<_> = axes[1].tried.iter().map(row).collect();
        let fixed = self.fixed(&shape, &[x, y]);
        let is_served = rows.iter().flatten().any(Option::is_some);
        is_served.then_some(Map { axes, fixed, rows })
    }
}

/// The field and the divisor of each `field % divisor` in `expr`.
fn divisions(expr: &Expr) -> impl Iterator<Item = (usize, i64)> {
    expr.ops.windows(3).filter_map(|ops| match *ops {
        [
            Op::Var(Var::Shape(field)),
            Op::Const(divisor @ 2..),
            Op::Binary(Binary::Rem),
        ] => Some((field, divisor)),
        _ => None,
    })
}

fn count(sizes: &Sizes) -> usize {
    match *sizes {
        Sizes::List(ref all) => all.len(),
        Sizes::Range { from, to, step } => ((to - from) / step) as usize + 1,
    }
}

/// The fields of `region` that have several sizes, those with the most first.
fn varying(region: &Region) -> Vec<usize> {
    let mut fields = Vec::from_iter(0..region.sizes.len());
    fields.retain(|&field| count(&region.sizes[field]) > 1);
    fields.sort_by_key(|&field| std::cmp::Reverse(count(&region.sizes[field])));
    fields
}

/// Whether a few slices hold all of `region`.
pub fn can_be_sliced(region: &Region) -> bool {
    let others = varying(region).into_iter().skip(1);
    let counts = others.map(|field| count(&region.sizes[field]));
    counts.fold(1, usize::saturating_mul) <= MOST_SLICES
}

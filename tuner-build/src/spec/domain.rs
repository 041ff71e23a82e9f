//! Finds shapes of a range that meet the constraints on the shape alone.

use tuner_core::device::Device;
use tuner_core::expr::{Expr, Op, Scope, Var};
use tuner_core::plan::{Region, Shape, Sizes, Space};

/// How many sizes one search for an end may try.
const MAX_TRIES: usize = 50_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Small,
    Large,
}

/// A constraint that names fields and no parameter.
pub(super) struct Condition<'a> {
    /// Its index among all constraints.
    pub index: usize,
    pub expr: &'a Expr,
    /// One bit for each field that it names.
    fields: u32,
}

/// The shapes that a kernel can run at all.
pub(super) struct Domain<'a> {
    space: &'a Space,
    /// A condition must hold on each.
    devices: &'a [Device],
    pub conditions: Vec<Condition<'a>>,
    /// The numbers in the constraints and `let`s, which are likely bounds and alignments.
    numbers: Vec<i64>,
}

impl<'a> Domain<'a> {
    pub fn new(space: &'a Space, devices: &'a [Device]) -> Self {
        let mut conditions = Vec::new();
        for (index, expr) in space.constraints.iter().enumerate() {
            let vars = expr.vars(&space.lets);
            let fields = vars.iter().fold(0, |bits, var| match var {
                Var::Shape(field) => bits | 1 << field,
                _ => bits,
            });
            if fields != 0 && !vars.iter().any(|var| matches!(var, Var::Param(_))) {
                conditions.push(Condition {
                    index,
                    expr,
                    fields,
                });
            }
        }
        let exprs = (space.constraints.iter()).chain(space.lets.iter().map(|it| &it.expr));
        let ops = exprs.flat_map(|expr| &expr.ops);
        let mut numbers: Vec<i64> = ops
            .filter_map(|op| match *op {
                Op::Const(number) if (2..1 << 48).contains(&number) => Some(number),
                _ => None,
            })
            .collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers.truncate(16);
        Self {
            space,
            devices,
            conditions,
            numbers,
        }
    }

    fn holds(&self, condition: &Condition, shape: &[i64]) -> bool {
        self.devices.iter().all(|device| {
            let scope = Scope {
                lets: &self.space.lets,
                config: &[],
                shape,
                device,
                index: 0,
            };
            condition.expr.eval(&scope).is_ok_and(|value| value != 0)
        })
    }

    /// The first condition that `shape` breaks.
    pub fn broken(&self, shape: &[i64]) -> Option<&Condition<'a>> {
        self.conditions.iter().find(|it| !self.holds(it, shape))
    }

    /// The shape of `region` in the domain that is nearest to `end`, as far as a short search finds.
    pub fn end(&self, region: &Region, end: End) -> Option<Shape> {
        let mut shape = corner(region, end);
        if self.broken(&shape).is_none() {
            return Some(shape);
        }
        let mut tries = 0;
        self.assign(region, end, &mut shape, 0, &mut tries).ok()?;
        for (field, sizes) in region.sizes.iter().enumerate() {
            self.approach(sizes, end, &mut shape, field);
        }
        Some(shape)
    }

    /// Gives sizes to `field` and those after it, or returns the fields that are in the way.
    fn assign(
        &self,
        region: &Region,
        end: End,
        shape: &mut Shape,
        field: usize,
        tries: &mut usize,
    ) -> Result<(), u32> {
        let Some(sizes) = region.sizes.get(field) else {
            return Ok(());
        };
        let mut in_the_way = 0;
        for size in self.likely(sizes, end, &shape[..field]) {
            *tries += 1;
            if *tries > MAX_TRIES {
                return Err(0);
            }
            shape[field] = size;
            let mut complete = (self.conditions.iter()).filter(|it| it.fields >> field == 1);
            let result = match complete.find(|it| !self.holds(it, shape)) {
                Some(broken) => Err(broken.fields),
                None => self.assign(region, end, shape, field + 1, tries),
            };
            match result {
                Err(fields) if fields & 1 << field != 0 => in_the_way |= fields,
                other => return other,
            }
        }
        Err(in_the_way)
    }

    /// The sizes that are most likely to be in the domain, from `end` inwards.
    fn likely(&self, sizes: &Sizes, end: End, others: &[i64]) -> Vec<i64> {
        let mut found = match *sizes {
            Sizes::List(ref values) => values.clone(),
            Sizes::Range { from, to, step } => {
                let (start, sign) = if end == End::Small {
                    (from, 1)
                } else {
                    (to, -1)
                };
                let mut found: Vec<i64> = (0..32).map(|it| start + sign * it * step).collect();
                let hints = self.numbers.iter().chain(others).copied();
                for hint in hints.filter(|hint| (1..=to).contains(hint)) {
                    let multiple = start / hint * hint;
                    found.extend((0..32).map(|it| multiple + sign * it * hint));
                    found.extend([hint - 1, hint, hint + 1]);
                }
                for power in (0..49).map(|bit| 1 << bit).filter(|&it| it <= to) {
                    found.extend([power, start / power * power, (start / power + 1) * power]);
                    found.push(start + sign * (power / step * step));
                }
                found
            }
        };
        found.retain(|&size| sizes.contains(size));
        found.sort_unstable();
        found.dedup();
        if end == End::Large {
            found.reverse();
        }
        found
    }

    /// Moves `field` towards `end`, in ever smaller jumps, while `shape` stays in the domain.
    fn approach(&self, sizes: &Sizes, end: End, shape: &mut Shape, field: usize) {
        let Sizes::Range { from, to, step } = *sizes else {
            return;
        };
        let sign = if end == End::Small { -1 } else { 1 };
        for &unit in self.numbers.iter().chain([&step]) {
            for bit in (0..49).rev().filter(|bit| unit <= (to - from) >> bit) {
                let before = shape[field];
                shape[field] += sign * (unit << bit);
                if !sizes.contains(shape[field]) || self.broken(shape).is_some() {
                    shape[field] = before;
                }
            }
        }
    }

    /// A few dozen shapes of `region` in the domain, ragged and aligned, around two of its shapes.
    pub fn samples(&self, region: &Region, small: &Shape, large: &Shape) -> Vec<Shape> {
        let mut samples = Vec::new();
        for (field, sizes) in region.sizes.iter().enumerate() {
            let (low, high) = (small[field], large[field]);
            let mut values = match *sizes {
                Sizes::List(ref values) => {
                    let every = values.len().div_ceil(16);
                    values.iter().copied().step_by(every).collect()
                }
                Sizes::Range { step, .. } => {
                    let mut values = vec![low + step, low + 2 * step, high - step];
                    for &number in &self.numbers {
                        let above = low + ((number - low) / step + 1) * step;
                        values.extend([number, above, low + number]);
                    }
                    for power in (2..49).step_by(2).map(|bit| 1 << bit) {
                        values.push(low + (power - low) / step * step);
                    }
                    values
                }
            };
            values.retain(|&size| sizes.contains(size));
            values.extend([low, high]);
            for anchor in [small, large] {
                samples.extend(values.iter().map(|&size| {
                    let mut shape = anchor.clone();
                    shape[field] = size;
                    shape
                }));
            }
        }
        samples.sort_unstable();
        samples.dedup();
        samples.retain(|shape| self.broken(shape).is_none());
        samples
    }
}

/// The shape of `region` with every field at `end`.
pub(super) fn corner(region: &Region, end: End) -> Shape {
    let pick = |(low, high)| if end == End::Small { low } else { high };
    region.sizes.iter().map(|it| pick(it.ends())).collect()
}

//! Finds a shape, or those near it, among many. The lookups avoid iterators, which are slow in a
//! program's debug build.

/// Numbered shapes, hashed by some of their fields.
pub(super) struct ShapeMap {
    fields: Vec<usize>,
    /// For each hash, where its first record starts in `records`, or [`END`].
    buckets: Vec<usize>,
    /// For each shape: where the next record with its hash starts, its number, and its `fields`.
    records: Vec<usize>,
}

const END: usize = usize::MAX;

impl ShapeMap {
    pub fn new(shapes: &[(usize, &[usize])], fields: &[usize]) -> Self {
        let mut map = Self {
            fields: fields.to_vec(),
            buckets: vec![END; (4 * shapes.len()).next_power_of_two()],
            records: Vec::new(),
        };
        for &(number, shape) in shapes.iter().rev() {
            let (bucket, start) = (map.bucket(shape), map.records.len());
            map.records.extend([map.buckets[bucket], number]);
            map.records.extend(fields.iter().map(|&it| shape[it]));
            map.buckets[bucket] = start;
        }
        map
    }

    #[inline]
    fn bucket(&self, shape: &[usize]) -> usize {
        let (mut hash, mut fields) = (0u64, &*self.fields);
        while let [field, rest @ ..] = fields {
            hash = (hash ^ shape[*field] as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (hash, fields) = (hash ^ hash >> 32, rest);
        }
        (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & (self.buckets.len() - 1)
    }

    /// The first number that is `wanted`, of the shapes that equal `shape` in the map's fields.
    #[inline]
    pub fn find(&self, shape: &[usize], wanted: &mut impl FnMut(usize) -> bool) -> Option<usize> {
        let (fields, records) = (&*self.fields, &*self.records);
        let mut start = self.buckets[self.bucket(shape)];
        while start != END {
            let mut equal = 0;
            while equal < fields.len() && records[start + 2 + equal] == shape[fields[equal]] {
                equal += 1;
            }
            if equal == fields.len() && wanted(records[start + 1]) {
                return Some(records[start + 1]);
            }
            start = records[start];
        }
        None
    }
}

/// What looks for shapes near some shape in a [`ShapeTree`].
pub trait Visitor {
    /// The distance past which it now wants no shape.
    fn radius(&self) -> f64;

    /// Whether it wants shapes with this size in `field`. If not, it wants none farther out.
    #[inline]
    fn allows(&self, _field: usize, _size: f64) -> bool {
        true
    }

    /// Takes the shape with this number.
    fn visit(&mut self, number: usize);
}

/// Numbered shapes, sorted by one field, then by the next, and so on.
pub struct ShapeTree {
    /// The fields with the fewest sizes come first, since a search then backtracks least.
    levels: Vec<Level>,
    numbers: Vec<usize>,
}

struct Level {
    field: usize,
    /// For each node of the level above, the sizes of its children, in rising order.
    sizes: Vec<f64>,
    /// Where each node's children start in the next level or in the numbers, and where the last end.
    starts: Vec<usize>,
    least: f64,
    most: f64,
}

/// More than the error that comes of multiplying ratios in another order.
const ROUNDING: f64 = 1.0 + 1e-9;

impl ShapeTree {
    /// A tree in which only `fields` count towards a distance.
    pub fn new<'a>(shapes: impl Iterator<Item = (usize, &'a [usize])>, fields: &[usize]) -> Self {
        let mut shapes: Vec<_> = shapes.collect();
        let level = |&field: &usize| {
            let mut sizes: Vec<_> = shapes.iter().map(|(_, shape)| shape[field]).collect();
            sizes.sort_unstable();
            sizes.dedup();
            let level = Level {
                field,
                sizes: Vec::new(),
                starts: Vec::new(),
                least: size(sizes.first().copied().unwrap_or(1)),
                most: size(sizes.last().copied().unwrap_or(1)),
            };
            (sizes.len(), level)
        };
        let mut levels: Vec<_> = fields.iter().map(level).collect();
        levels.sort_by_key(|&(count, _)| count);
        let mut levels: Vec<_> = levels.into_iter().map(|(_, level)| level).collect();
        shapes.sort_by_cached_key(|(_, shape)| {
            Vec::from_iter(levels.iter().map(|level| shape[level.field]))
        });
        let start = |levels: &[Level], depth: usize, number: usize| {
            levels.get(depth + 1).map_or(number, |it| it.sizes.len())
        };
        for (number, (_, shape)) in shapes.iter().enumerate() {
            let before = number.checked_sub(1).map(|before| shapes[before].1);
            let is_shared = |it: &&Level| before.is_some_and(|b| b[it.field] == shape[it.field]);
            for depth in levels.iter().take_while(is_shared).count()..levels.len() {
                let start = start(&levels, depth, number);
                let level = &mut levels[depth];
                level.sizes.push(size(shape[level.field]));
                level.starts.push(start);
            }
        }
        for depth in 0..levels.len() {
            let end = start(&levels, depth, shapes.len());
            levels[depth].starts.push(end);
        }
        let numbers = shapes.into_iter().map(|(number, _)| number).collect();
        Self { levels, numbers }
    }

    /// Shows `visitor` every shape that it wants, and a few others. Near ones tend to come first.
    #[inline]
    pub fn search(&self, shape: &[usize], visitor: &mut impl Visitor) {
        match &*self.levels {
            [] => self.numbers.iter().for_each(|&it| visitor.visit(it)),
            levels => self.descend(levels, (0, levels[0].sizes.len()), 1.0, shape, visitor),
        }
    }

    /// Searches the nodes `from..to` of the first of `levels`. The fields above it are `so_far` away.
    fn descend(
        &self,
        levels: &[Level],
        (from, to): (usize, usize),
        so_far: f64,
        shape: &[usize],
        visitor: &mut impl Visitor,
    ) {
        let [level, deeper @ ..] = levels else { return };
        let (wanted, sizes) = (size(shape[level.field]), &level.sizes[from..to]);
        let at_least = so_far * least_distance(deeper, shape);
        // The nodes from `below` up to `above` have been searched.
        let mut above = sizes.partition_point(|&size| size < wanted);
        let mut below = above;
        loop {
            let down = match below > 0 && visitor.allows(level.field, sizes[below - 1]) {
                true => wanted / sizes[below - 1],
                false => f64::INFINITY,
            };
            let up = match above < sizes.len() && visitor.allows(level.field, sizes[above]) {
                true => sizes[above] / wanted,
                false => f64::INFINITY,
            };
            let goes_down = down < up;
            let ratio = if goes_down { down } else { up };
            if ratio == f64::INFINITY || at_least * ratio > visitor.radius() * ROUNDING {
                return;
            }
            below -= goes_down as usize;
            let node = from + if goes_down { below } else { above };
            above += !goes_down as usize;
            let (mut start, mut end) = (level.starts[node], level.starts[node + 1]);
            let (mut deeper, mut so_far) = (deeper, so_far * ratio);
            // Among scattered shapes, most nodes have one child, which needs no search.
            while let [level, rest @ ..] = deeper
                && start + 1 == end
            {
                so_far *= self::ratio(level.sizes[start], size(shape[level.field]));
                (start, end, deeper) = (level.starts[start], level.starts[end], rest);
            }
            if so_far > visitor.radius() * ROUNDING {
                continue;
            }
            if let [_, ..] = deeper {
                self.descend(deeper, (start, end), so_far, shape, visitor);
                continue;
            }
            while start < end {
                visitor.visit(self.numbers[start]);
                start += 1;
            }
        }
    }
}

/// How far `shape` is outside the sizes that `levels` hold.
#[inline]
fn least_distance(mut levels: &[Level], shape: &[usize]) -> f64 {
    let mut product = 1.0;
    while let [level, rest @ ..] = levels {
        let wanted = size(shape[level.field]);
        if wanted < level.least {
            product *= level.least / wanted;
        } else if wanted > level.most {
            product *= wanted / level.most;
        }
        levels = rest;
    }
    product
}

/// A field's value, as distances take it.
#[inline(always)]
pub(super) fn size(value: usize) -> f64 {
    if value == 0 { 1.0 } else { value as f64 }
}

/// How many times larger one size is than the other.
#[inline(always)]
pub(super) fn ratio(a: f64, b: f64) -> f64 {
    (if a > b { a } else { b }) / (if a < b { a } else { b })
}

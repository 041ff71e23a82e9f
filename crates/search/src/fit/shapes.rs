//! Draws shapes from a kernel's ranges: small and large, aligned and ragged.

use std::collections::BTreeMap;

use tuner_core::plan::{Ranges, Region, Shape, Sizes};

use super::table::{distance, log_size};
use crate::random::Random;

/// About how many shapes stand for all ranges, and for all shape files.
const SAMPLE: usize = 512;

/// The share of the weight that goes to the shapes between a file's own.
const BETWEEN_FILE_SHAPES: f64 = 0.1;

/// The shapes of a kernel's ranges that can be measured.
pub struct Domain<'a> {
    /// The ranges.
    pub ranges: &'a Ranges,
    /// See [`Problem::divisors`](super::Problem::divisors).
    pub divisors: &'a [i64],
    /// Whether the kernel can run at a shape.
    pub is_valid: &'a dyn Fn(&[i64]) -> bool,
}

/// The powers of two up to 256, and a few of the parameters' `values` that are none.
pub fn divisors(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let others = values.filter(|&it| (3..=1024).contains(&it) && it.count_ones() > 1);
    let others = std::collections::BTreeSet::from_iter(others)
        .into_iter()
        .rev()
        .take(4);
    (1..=8).map(|bits| 1 << bits).chain(others).collect()
}

/// The size nearest to `wanted`, and a multiple of `unit` if that is easy to find.
fn nearest(sizes: &Sizes, wanted: f64, unit: i64) -> i64 {
    match *sizes {
        Sizes::List(ref values) => {
            let apart = |size: i64| (log_size(size) - wanted.max(0.5).ln()).abs();
            *values
                .iter()
                .min_by(|&&a, &&b| apart(a).total_cmp(&apart(b)))
                .expect("a list has a size")
        }
        Sizes::Range { from, to, step } => {
            let on_step = |size: i64| from + (size.clamp(from, to) - from) / step * step;
            let multiple = (((wanted / unit as f64).round() as i64).max(1)).saturating_mul(unit);
            let near = [multiple, multiple.saturating_add(unit), multiple - unit];
            let aligned = near.into_iter().find(|&it| unit > 1 && sizes.contains(it));
            aligned.unwrap_or(on_step((wanted + 0.5 * step as f64) as i64))
        }
    }
}

impl Domain<'_> {
    /// Shapes that stand for all of the ranges, each with its weight. They include the listed shapes,
    /// the heaviest of the files', and the corners of each range.
    pub fn sample(&self, seed: u64) -> Vec<(Shape, f64)> {
        let Ranges {
            regions,
            listed,
            launches,
            ..
        } = self.ranges;
        let mut random = Random::new(seed);
        let mut weights = BTreeMap::<Shape, f64>::new();
        let mut add = |mut shapes: Vec<(Shape, f64)>, share: f64| {
            shapes.retain(|(shape, _)| (self.is_valid)(shape));
            let total: f64 = shapes.iter().map(|(_, weight)| weight).sum();
            for (shape, weight) in shapes {
                *weights.entry(shape).or_default() += share * weight / total;
            }
        };
        for region in regions {
            let (count, share) = match region.is_from_file {
                true => (SAMPLE / 4, BETWEEN_FILE_SHAPES),
                false => (SAMPLE, 1.0),
            };
            let count = (count / regions.len()).max(8);
            // A file's bounds have corners that are far from anything that the program launches.
            let corners = corners(region).into_iter().filter(|_| !region.is_from_file);
            let corners = corners.filter_map(|it| self.valid_near(region, &it));
            let drawn = (0..20 * count)
                .filter_map(|_| self.draw(region, &mut random))
                .take(count);
            add(
                corners.chain(drawn).map(|shape| (shape, 1.0)).collect(),
                share,
            );
        }
        // Each of the lighter shapes that is kept stands for its neighbours in weight.
        let (heavy, light) = launches.split_at(launches.len().min(SAMPLE / 2));
        let groups = heavy
            .chunks(1)
            .chain(light.chunks(light.len().div_ceil(SAMPLE / 4).max(1)));
        let weigh = |group: &[(Shape, u64)]| {
            (
                group[0].0.clone(),
                group.iter().map(|it| (it.1 as f64).max(0.01)).sum(),
            )
        };
        add(groups.map(weigh).collect(), 1.0);
        let unweighed = listed
            .iter()
            .filter(|&shape| launches.iter().all(|it| it.0 != *shape));
        let unweighed: Vec<_> = unweighed.map(|shape| (shape.clone(), 1.0)).collect();
        let share = (0.1 * unweighed.len() as f64).min(1.0);
        add(unweighed, share);
        weights.into_iter().collect()
    }

    /// A shape of `region`. Most are spread evenly over the logs of the sizes, and half are aligned.
    fn draw(&self, region: &Region, random: &mut Random) -> Option<Shape> {
        let size = |sizes: &Sizes| match *sizes {
            Sizes::List(ref values) => values[random.below(values.len())],
            Sizes::Range { from, to, .. } => {
                let wanted = match random.below(8) {
                    0 => from as f64 + random.unit() * (to - from) as f64,
                    _ => (log_size(from) + random.unit() * (log_size(to) - log_size(from))).exp(),
                };
                let divisor = self.divisors[random.below(self.divisors.len())];
                let unit = match random.below(8) {
                    0..4 => 1,
                    4..7 if divisor as f64 <= wanted => divisor,
                    _ => {
                        1 << (wanted as i64)
                            .max(1)
                            .ilog2()
                            .saturating_sub(random.below(2) as u32)
                    }
                };
                nearest(sizes, wanted, unit)
            }
        };
        let shape: Shape = region.sizes.iter().map(size).collect();
        self.valid_near(region, &shape)
    }

    /// `shape`, or else the nearest that is aligned well enough for the constraints.
    fn valid_near(&self, region: &Region, shape: &[i64]) -> Option<Shape> {
        let aligned = |shape: &[i64], fields: &[usize], unit: i64| {
            let mut shape = shape.to_vec();
            for &field in fields {
                shape[field] = nearest(&region.sizes[field], shape[field] as f64, unit);
            }
            shape
        };
        if (self.is_valid)(shape) {
            return Some(shape.to_vec());
        }
        let all: Vec<usize> = (0..shape.len()).collect();
        let choices = all.chunks(1).chain([&all[..]]);
        let mut others = choices.flat_map(|it| {
            self.divisors
                .iter()
                .map(move |&unit| aligned(shape, it, unit))
        });
        // A constraint may also demand equal sizes, as of a square matrix.
        let equal = || {
            region
                .sizes
                .iter()
                .map(|it| nearest(it, shape[0] as f64, 1))
                .collect::<Shape>()
        };
        let pairs = all
            .iter()
            .flat_map(|&a| all[a + 1..].iter().map(move |&b| (a, b)));
        let mut paired = pairs.map(|(a, b)| {
            let mut shape = shape.to_vec();
            shape[b] = nearest(&region.sizes[b], shape[a] as f64, 1);
            shape
        });
        let found = [
            others.find(|it| (self.is_valid)(it)),
            paired.find(|it| (self.is_valid)(it)),
        ];
        let found = found.into_iter().flatten();
        found
            .min_by(|a, b| distance(a, shape).total_cmp(&distance(b, shape)))
            .or_else(|| Some(equal()).filter(|it| (self.is_valid)(it)))
    }

    /// Whether `shape` is in a range, and the kernel can run there.
    pub fn contains(&self, shape: &[i64]) -> bool {
        self.ranges.regions.iter().any(|it| it.contains(shape)) && (self.is_valid)(shape)
    }

    /// `start`, with each field moved as far up (for a `sign` of 1) or down (for -1) as it goes while
    /// the shape stays in its range and `is_inside`.
    pub fn end(&self, start: &[i64], sign: i64, is_inside: &dyn Fn(&[i64]) -> bool) -> Shape {
        let mut shape = start.to_vec();
        let Some(region) = self.ranges.regions.iter().find(|it| it.contains(start)) else {
            return shape;
        };
        for (field, sizes) in region.sizes.iter().enumerate() {
            let go_to = |shape: &mut Shape, size: i64| {
                let before = std::mem::replace(&mut shape[field], size);
                if (size - before) * sign <= 0
                    || !sizes.contains(size)
                    || !(self.is_valid)(shape)
                    || !is_inside(shape)
                {
                    shape[field] = before;
                }
            };
            match *sizes {
                Sizes::List(ref values) => values.iter().for_each(|&size| go_to(&mut shape, size)),
                // Long moves come first. They keep a size aligned, if the shape must stay so.
                Sizes::Range { from, to, step } => {
                    for bits in (0..=((to - from) / step).max(1).ilog2()).rev() {
                        let size = shape[field] + sign * (step << bits);
                        go_to(&mut shape, size);
                    }
                }
            }
        }
        shape
    }

    /// Some shapes about halfway between `a` and `b`, first as well aligned as those two are.
    pub fn between(&self, a: &[i64], b: &[i64]) -> Vec<Shape> {
        let mut found = Vec::new();
        for region in self
            .ranges
            .regions
            .iter()
            .filter(|it| it.contains(a) || it.contains(b))
        {
            for most in [256, 16, 1] {
                let size = |((&a, &b), sizes): ((&i64, &i64), &Sizes)| {
                    let shared = |&&unit: &&i64| unit <= most && a % unit == 0 && b % unit == 0;
                    let unit = self
                        .divisors
                        .iter()
                        .filter(shared)
                        .max()
                        .map_or(1, |&unit| unit);
                    let middle = nearest(sizes, ((log_size(a) + log_size(b)) / 2.0).exp(), unit);
                    if (a.min(b)..=a.max(b)).contains(&middle) {
                        middle
                    } else {
                        a
                    }
                };
                let shape: Shape = a.iter().zip(b).zip(&region.sizes).map(size).collect();
                let shape = self
                    .valid_near(region, &shape)
                    .filter(|it| region.contains(it));
                let is_between = |it: &Shape| distance(it, a).max(distance(it, b)) < distance(a, b);
                found.extend(shape.filter(is_between));
            }
        }
        found
    }
}

/// The shapes of `region` whose sizes are all at an end, or the first 16 and the last of them.
fn corners(region: &Region) -> Vec<Shape> {
    let mut corners = vec![Shape::new()];
    for sizes in &region.sizes {
        let (least, most) = sizes.ends();
        let extend = |shape: &Shape| [least, most].map(|size| [shape, &[size][..]].concat());
        corners = corners.iter().flat_map(extend).take(16).collect();
        corners.dedup();
    }
    corners.push(region.sizes.iter().map(|sizes| sizes.ends().1).collect());
    corners
}

/// The one of `shapes` that is farthest from all of `taken`, unless all are taken.
pub fn farthest<'s>(shapes: impl Iterator<Item = &'s Shape>, taken: &[Shape]) -> Option<&'s Shape> {
    let gap = |shape: &Shape| {
        taken
            .iter()
            .map(|it| distance(it, shape))
            .fold(f64::INFINITY, f64::min)
    };
    let gaps = shapes
        .map(|shape| (gap(shape), shape))
        .filter(|&(gap, _)| gap > 0.0);
    gaps.max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, shape)| shape)
}

/// At how many of `shapes` to try every config, and about how many to measure in all.
pub fn counts<'s>(shapes: impl Iterator<Item = &'s Shape> + Clone) -> (usize, usize) {
    let fields = shapes.clone().next().map_or(0, Vec::len);
    // A field with two sizes counts for a third of a dimension, and one with eight or more for a whole.
    let dimension = |field: usize| {
        let sizes = std::collections::BTreeSet::from_iter(shapes.clone().map(|shape| shape[field]));
        ((sizes.len() as f64).log2() / 3.0).min(1.0)
    };
    let dimensions = (0..fields).map(dimension).sum::<f64>().min(2.5);
    (
        (6.0 + 3.0 * dimensions) as usize,
        (32.0 + 54.0 * dimensions) as usize,
    )
}

//! Whether a winner may be reused for shapes that it was not tuned for.
//!
//! A winner may need a size to be a multiple of its tile, without a constraint that says so. To find
//! that out, it is probed at shapes whose sizes are as unaligned as the default can handle. The
//! smallest alignment is tried first, and then larger ones until the default passes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tuner_core::plan::{Instance, Shape};

use crate::error::Result;
use crate::measure::Measurer;

/// The rough sizes of a field in the probes: below most tiles, a few tiles, and beyond most tiles.
const SIZES: [i64; 3] = [3, 190, 4200];

/// The most shapes of one size on which the default may fail.
const ATTEMPTS: usize = 12;

/// The most time to lose on shapes at which the default crashes or hangs.
const LOST_TIME_LIMIT: Duration = Duration::from_secs(8);

/// Whether `winner` passes every probe that the default passes, and there is at least one.
pub fn is_reusable(
    measurer: &mut dyn Measurer,
    instance: Instance,
    winner: &[i64],
) -> Result<bool> {
    let default = instance.default_config()?;
    let mut params = instance.plan.space.params.iter();
    if winner == default && params.all(|param| param.default.as_constant().is_some()) {
        return Ok(true);
    }
    let alignments = alignments(default.iter().chain(winner).copied());
    let mut tried = BTreeSet::from([instance.shape.to_vec()]);
    let mut passed = false;
    let mut smallest = 0;
    let mut lost = Duration::ZERO;
    for size in SIZES {
        let shape_at = |at: usize| unaligned_shape(instance, winner, size, &alignments[at..]);
        let shapes = (smallest..alignments.len()).filter_map(|at| Some((at, shape_at(at)?)));
        let mut failures = 0;
        for (at, shape) in shapes {
            // Different sizes and alignments can give the same shape, which needs only one probe.
            if !tried.insert(shape.clone()) {
                continue;
            }
            let start = Instant::now();
            match measurer.probe(&shape, winner)? {
                Some(false) => return Ok(false),
                Some(true) => {
                    passed = true;
                    // The next size skips the alignments at which the default failed. A tiny shape
                    // may fail just for being tiny, so the first size rules out none.
                    smallest = if size == SIZES[0] { 0 } else { at };
                    break;
                }
                None => {
                    failures += 1;
                    lost += start.elapsed();
                }
            }
            if lost > LOST_TIME_LIMIT {
                return Ok(false);
            }
            if failures == if size == SIZES[0] { 1 } else { ATTEMPTS } {
                break;
            }
        }
    }
    Ok(passed)
}

/// What a field may have to be a multiple of, smallest first: the powers of two, and each of the
/// parameter `values` times a power of two, since any of them may be a tile size.
fn alignments(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let tiles = values
        .filter(|value| (2..1 << 16).contains(value))
        .chain([1]);
    let alignments: BTreeSet<i64> = tiles
        .flat_map(|tile| (0..16).map(move |shift| tile << shift))
        .filter(|&align| align <= 1 << 20)
        .collect();
    alignments.into_iter().collect()
}

/// A shape whose fields are odd multiples, near `size`, of the smallest alignments that the
/// constraints allow. A field keeps its tuned value if no alignment is allowed.
fn unaligned_shape(
    instance: Instance,
    winner: &[i64],
    size: i64,
    alignments: &[i64],
) -> Option<Shape> {
    let is_valid = |shape: &[i64]| {
        let instance = Instance { shape, ..instance };
        let launches =
            |config: &[i64]| instance.dims(config).is_ok() && instance.scalars(config).is_ok();
        instance.allows(winner)
            && launches(winner)
            && instance
                .default_config()
                .is_ok_and(|default| launches(&default))
    };
    // No more than the tuned value, so that a probe never needs much more memory or time.
    let multiple = |field: usize, align: i64, spread: i64| {
        let most = instance.shape[field] / align;
        let odd = ((size / align).max(1) | 1) + 2 * spread;
        (most >= 1).then(|| align * odd.min((most - 1) | 1))
    };
    let fields = 0..instance.shape.len();
    let mut shape = instance.shape.to_vec();
    for field in fields.clone() {
        let spread = if size > SIZES[0] { field as i64 % 3 } else { 0 };
        let with = |&align: &i64| Some(with_field(&shape, field, multiple(field, align, spread)?));
        shape = alignments
            .iter()
            .filter_map(with)
            .find(|shape| is_valid(shape))
            .unwrap_or(shape);
    }
    if shape != instance.shape {
        return Some(shape);
    }
    // Constraints may tie the fields together, so change all at once. They may also allow nothing
    // smaller, so as a last resort make one field three times as large.
    let together = |&align: &i64| -> Option<Shape> {
        fields.clone().map(|at| multiple(at, align, 0)).collect()
    };
    let triple = |field: usize| with_field(&shape, field, shape[field].saturating_mul(3));
    let tripled = fields.clone().map(triple);
    alignments
        .iter()
        .filter_map(together)
        .chain(tripled)
        .find(|other| *other != shape && is_valid(other))
}

/// `shape`, with another `value` in one field.
fn with_field(shape: &[i64], field: usize, value: i64) -> Shape {
    [&shape[..field], &[value], &shape[field + 1..]].concat()
}

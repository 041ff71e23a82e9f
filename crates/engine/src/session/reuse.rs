//! Whether a winner may serve shapes that it was not tuned for.
//!
//! A forgotten divisibility constraint shows at shapes that are as ragged as the default can bear,
//! so shapes are tried from the finest grain up, until the default passes.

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
const PATIENCE: Duration = Duration::from_secs(8);

/// Whether `winner` passes at small, ragged shapes wherever the default does, and there is one.
pub fn is_reusable(
    measurer: &mut dyn Measurer,
    instance: Instance,
    winner: &[i64],
) -> Result<bool> {
    let default = instance.default_config()?;
    let is_always_default = instance
        .plan
        .space
        .params
        .iter()
        .all(|param| param.default.as_constant().is_some())
        && winner == default;
    if is_always_default {
        return Ok(true);
    }
    let grains = grains(default.iter().chain(winner).copied());
    let mut tried = BTreeSet::from([instance.shape.to_vec()]);
    let mut passed = false;
    let mut finest = 0;
    let mut lost = Duration::ZERO;
    for size in SIZES {
        let shapes = (finest..grains.len())
            .filter_map(|at| Some((at, ragged(instance, winner, size, &grains[at..])?)));
        let mut failures = 0;
        for (at, shape) in shapes {
            // What is known of this shape holds: the default's failures are at finer grains.
            if !tried.insert(shape.clone()) {
                continue;
            }
            let start = Instant::now();
            match measurer.probe(&shape, winner)? {
                Some(false) => return Ok(false),
                Some(true) => {
                    passed = true;
                    // A tiny shape can fail for being tiny, so it rules out no grain.
                    finest = if size == SIZES[0] { 0 } else { at };
                    break;
                }
                None => {
                    failures += 1;
                    lost += start.elapsed();
                }
            }
            if lost > PATIENCE {
                return Ok(false);
            }
            if failures == if size == SIZES[0] { 1 } else { ATTEMPTS } {
                break;
            }
        }
    }
    Ok(passed)
}

/// What a field may have to be a multiple of, finest first: powers of two, and these tile sizes.
fn grains(values: impl Iterator<Item = i64>) -> Vec<i64> {
    let tiles = values
        .filter(|value| (2..1 << 16).contains(value))
        .chain([1]);
    let grains: BTreeSet<i64> = tiles
        .flat_map(|tile| (0..16).map(move |shift| tile << shift))
        .filter(|&grain| grain <= 1 << 20)
        .collect();
    grains.into_iter().collect()
}

/// A shape whose fields are odd multiples, near `size`, of the finest grains that the constraints
/// allow. A field that none suits keeps its tuned value.
fn ragged(instance: Instance, winner: &[i64], size: i64, grains: &[i64]) -> Option<Shape> {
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
    let multiple = |field: usize, grain: i64, spread: i64| {
        let most = instance.shape[field] / grain;
        let odd = ((size / grain).max(1) | 1) + 2 * spread;
        (most >= 1).then(|| grain * odd.min((most - 1) | 1))
    };
    let fields = 0..instance.shape.len();
    let mut shape = instance.shape.to_vec();
    for field in fields.clone() {
        let spread = if size > SIZES[0] { field as i64 % 3 } else { 0 };
        let with = |grain: &i64| {
            Some(
                [
                    &shape[..field],
                    &[multiple(field, *grain, spread)?],
                    &shape[field + 1..],
                ]
                .concat(),
            )
        };
        shape = grains
            .iter()
            .filter_map(with)
            .find(|shape| is_valid(shape))
            .unwrap_or(shape);
    }
    if shape != instance.shape {
        return Some(shape);
    }
    // Constraints may tie the fields together, or allow nothing smaller.
    let together = |&grain: &i64| {
        fields
            .clone()
            .map(|field| multiple(field, grain, 0))
            .collect::<Option<Shape>>()
    };
    let tripled = fields.clone().map(|field| {
        [
            &shape[..field],
            &[shape[field].saturating_mul(3)],
            &shape[field + 1..],
        ]
        .concat()
    });
    grains
        .iter()
        .filter_map(together)
        .chain(tripled)
        .find(|other| *other != shape && is_valid(other))
}

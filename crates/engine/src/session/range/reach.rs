//! Finds how far a range can be tuned, by trying the default at ever larger shapes.

use std::time::{Duration, Instant};

use tuner_core::plan::Shape;
use tuner_core::record::Stop;
use tuner_core::rule::SizeLimit;
use tuner_search::fit::shapes::Domain;

use super::cost::Size;
use super::trials::{Trials, Visited};
use crate::clock;
use crate::error::Result;
use crate::measure::{Check, CheckResult};

/// The share of the allowance by which the climb must be done.
const END: f64 = 0.4;

/// A step up that gains less volume than this factor is not worth its time.
const LEAST_STEP: f64 = 1.3;

/// The sizes have a gap if the nearest step up may cost this many times more.
const GAP: f64 = 5.0;

/// Tries the default from the smallest of `sample` up to the largest that fits in memory and in the
/// budget. Returns the limit, if that is short of the largest.
pub fn climb(
    trials: &mut Trials,
    domain: &Domain,
    sample: &[(Shape, f64)],
) -> Result<Option<SizeLimit>> {
    let mut sizes: Vec<_> = sample
        .iter()
        .map(|(shape, _)| Size::of(trials.instance(shape)))
        .collect();
    sizes.sort_by(|a, b| b.volume.total_cmp(&a.volume));
    let smallest = &sizes[sizes.len() - 1].shape;
    try_default(trials, smallest, None)?;
    trials.enter(smallest)?;
    if let CheckResult::Room(bytes) = trials.measurer.check(&Check::Room)? {
        trials.room = bytes;
    }

    // The time for the climb starts after the default's compile, however long that took.
    let deadline = clock::now().checked_add(trials.time_until(1.0).mul_f64(END));
    while let Some(shape) = next_step(trials, domain, &sizes) {
        let visited = match trials.is_affordable(&shape) {
            true => try_default(trials, &shape, deadline)?,
            false => leap(trials, &shape, deadline)?,
        };
        if visited == Visited::OutOfTime {
            if clock::is_past(deadline) {
                trials.end_with(Stop::Budget);
            }
            break;
        }
    }

    trials.reach = trials.costs.most_bytes();
    let beyond =
        |size: &&Size| !trials.is_within_reach(&size.shape) || !trials.is_affordable(&size.shape);
    let beyond = sizes
        .iter()
        .filter(beyond)
        .filter(|it| !trials.session.lists(&it.shape));
    let largest = trials.costs.largest().map_or(0.0, |it| it.volume);
    let beyond =
        beyond.filter(|it| it.volume > largest || it.bytes.is_none_or(|it| it > trials.reach));
    let (slow, large): (Vec<_>, Vec<_>) = beyond.partition(|size| trials.fits(size));
    let lacks_memory = large
        .iter()
        .any(|it| it.bytes.is_none() || it.working_bytes > trials.room);
    if !slow.is_empty() {
        trials.end_at_slow_shapes();
    }
    let reason = match (slow.is_empty(), large.is_empty(), lacks_memory) {
        (true, true, _) => {
            trials.reach = u64::MAX;
            return Ok(None);
        }
        (true, false, true) => "larger shapes do not fit in memory",
        (true, false, false) => "the default config cannot be launched at larger shapes",
        (false, ..) if trials.stop() == Stop::Interrupted => {
            "time ran out before larger shapes were measured"
        }
        (false, _, true) => {
            "larger shapes take too long to measure within `budget`, and the largest do not fit in memory"
        }
        (false, _, false) => "larger shapes take too long to measure within `budget`",
    };
    Ok(Some(SizeLimit {
        bytes: trials.reach as i64,
        reason: reason.into(),
    }))
}

fn try_default(trials: &mut Trials, shape: &Shape, deadline: Option<Instant>) -> Result<Visited> {
    let default = trials.instance(shape).default_config()?;
    trials.try_all(shape, &[default], deadline)
}

/// Tries the default at a `shape` whose cost cannot be foreseen, and stops it if it takes too long.
fn leap(trials: &mut Trials, shape: &Shape, deadline: Option<Instant>) -> Result<Visited> {
    let time = Duration::try_from_secs_f64(trials.most_shape_seconds()).unwrap_or(Duration::MAX);
    let own = clock::now().checked_add(time);
    let deadline = deadline.into_iter().chain(own).min();
    let default = trials.instance(shape).default_config()?;
    match trials.enter_until(shape, deadline)? {
        Visited::Done | Visited::EmptyCheck => trials.try_all(shape, &[default], deadline),
        other => Ok(other),
    }
}

/// The next shape of the climb. `sizes` has the largest first.
fn next_step(trials: &Trials, domain: &Domain, sizes: &[Size]) -> Option<Shape> {
    let fitting = || sizes.iter().filter(|size| trials.fits(size));
    // The shape with the most bytes need not be the one with the greatest volume.
    let tops = [fitting().next()?, fitting().max_by_key(|size| size.bytes)?];
    let top = tops
        .into_iter()
        .find(|it| trials.default_result(&it.shape).is_none())?;
    if trials.is_affordable(&top.shape) {
        return Some(top.shape.clone());
    }
    let from = trials.costs.largest()?;
    // It may be hardly larger, and seem costly only because other fields are the large ones.
    if top.volume < LEAST_STEP * from.volume {
        return Some(top.shape.clone());
    }
    let halve = |far: &Shape| domain.between(&from.shape, far).into_iter().next();
    let on_the_way = std::iter::successors(halve(&top.shape), halve).take(16);
    let on_the_way = on_the_way.map(|it| Size::of(trials.instance(&it)));
    let mut steps = Vec::from_iter(fitting().cloned().chain(on_the_way));
    steps.retain(|it| it.volume >= LEAST_STEP * from.volume && trials.fits(it));
    steps.sort_by(|a, b| b.volume.total_cmp(&a.volume));
    if let Some(step) = steps.iter().find(|it| trials.is_affordable(&it.shape)) {
        return Some(step.shape.clone());
    }

    // A gap in the sizes, as from 1 to 2 or between listed values, says nothing of what lies beyond it.
    let cost = |size: &Size| trials.costs.most_per_shape(size);
    let nearest = steps.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
    let is_gap = cost(nearest) >= GAP * cost(from) && cost(from) <= trials.most_shape_seconds();
    is_gap.then(|| nearest.shape.clone())
}

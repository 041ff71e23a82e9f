//! Searches for good configs at a few shapes that are cheap and far apart: the anchors.

use std::time::Duration;

use tuner_core::plan::{Config, Shape};
use tuner_core::record::Stop;
use tuner_search::fit::shapes::farthest;
use tuner_search::propose::{Search, SearchSpace};
use tuner_search::random::Random;

use super::columns::{ranked, shape_constraints};
use super::cost::volume;
use super::trials::{Trials, Visited};
use crate::error::Result;

/// The shares of the allowance by which the searches must be done, and the anchors all measured.
const SEARCH_END: f64 = 0.75;
pub const END: f64 = 0.87;

/// A shape whose trials take this long is cheap, however much cheaper others are.
const CHEAP_TRIAL: Duration = Duration::from_millis(5);

/// One of so many anchors has a search of its own. The others only time what those found.
const ANCHORS_PER_SEARCH: usize = 3;

/// How many of the best configs so far a search tries first.
const TRIED_FIRST: usize = 24;

/// How many configs are drawn to find those that no searched anchor allows, and the most anchors
/// that are added for them.
const DRAWN: usize = 256;
const MOST_ADDED: usize = 6;

/// Starts to compile some configs for the first search, so that the climb does not hold them up, and
/// returns them. For a host kernel there are none, since compilers would disturb its times.
pub fn compile_ahead(trials: &mut Trials, sample: &[(Shape, f64)]) -> Result<Vec<Config>> {
    let plan = trials.session.plan;
    if !plan.kernel().is_cuda || !trials.shapes().is_empty() || plan.effort.trials.is_some() {
        return Ok(Vec::new());
    }
    let shapes = sample.iter().map(|(shape, _)| shape);
    let shape = shapes
        .max_by_key(|it| roundness(it))
        .expect("there is a shape");
    let mut search = Search::new(SearchSpace::of(trials.instance(shape)), plan.effort.seed);
    let configs = Vec::from_iter((0..trials.measurer.width()).filter_map(|_| search.propose()));
    trials.measurer.enter(shape)?;
    for config in &configs {
        trials.measurer.submit(config.clone());
    }
    Ok(configs)
}

/// Chooses about `count` anchors from `sample`, searches at some, and returns all. The first
/// search begins with the configs that are `compiling`.
pub fn search(
    trials: &mut Trials,
    sample: &[(Shape, f64)],
    count: usize,
    mut compiling: Vec<Config>,
) -> Result<Vec<Shape>> {
    let cheap = cheap_shapes(trials, sample);
    let mut anchors = spread(&cheap, count);
    let per_search = if trials.session.plan.effort.exhaustive {
        1
    } else {
        ANCHORS_PER_SEARCH
    };
    let mut searched =
        anchors[..anchors.len().div_ceil(per_search).max(3).min(anchors.len())].to_vec();
    let affordable = sample
        .iter()
        .map(|it| &it.0)
        .filter(|it| trials.is_affordable(it) || trials.session.lists(it));
    cover_constraints(
        trials,
        cheap.iter().copied().chain(affordable),
        &mut searched,
    );
    anchors.retain(|it| !searched.contains(it));
    anchors.splice(..0, searched.clone());

    // Compiles outlive a search, so one that runs out of time loses nothing, and gets a second turn.
    for is_last_turn in [false, true] {
        let due = std::mem::take(&mut searched);
        for (done, shape) in due.iter().enumerate() {
            let waiting = (due.len() - done).min(if done == 0 { 2 } else { usize::MAX });
            let allowance = trials.time_until(SEARCH_END) / waiting as u32;
            if allowance.is_zero() {
                trials.end_with(Stop::Budget);
                trials.has_untried_configs = true;
                break;
            }
            let first: Vec<_> = ranked(trials)
                .into_iter()
                .take(TRIED_FIRST)
                .map(|it| it.0)
                .chain(std::mem::take(&mut compiling))
                .collect();
            match trials.search(shape, &first, allowance)? {
                Stop::Budget if !is_last_turn => searched.push(shape.clone()),
                stop => {
                    trials.end_with(stop);
                    trials.has_untried_configs |= stop == Stop::Budget;
                }
            }
            if !is_last_turn
                && trials.results(shape).len() == 1
                && trials.enter(shape)? == Visited::TooLarge
            {
                break;
            }
        }
    }
    trials.measurer.abandon();
    Ok(anchors)
}

/// The shapes of `sample` at which every config can be tried, the smallest first.
fn cheap_shapes<'s>(trials: &Trials, sample: &'s [(Shape, f64)]) -> Vec<&'s Shape> {
    let mut shapes: Vec<_> = sample.iter().map(|(shape, _)| shape).collect();
    shapes.sort_by(|a, b| volume(a).total_cmp(&volume(b)));
    let (smallest, quartile) = (shapes[0], shapes[shapes.len() / 4]);
    let most = trials.costs.trial(quartile).max(CHEAP_TRIAL);
    shapes
        .retain(|&it| it == smallest || trials.costs.trial(it) <= most && trials.is_affordable(it));
    shapes
}

/// How many times 2 divides a shape's sizes, each up to 8 times.
fn roundness(shape: &[i64]) -> u32 {
    shape.iter().map(|size| size.trailing_zeros().min(8)).sum()
}

/// `count` of `shapes` that are far apart, round and ragged by turns. The first is round and of
/// middle size, since that is where most configs are allowed and differ most.
fn spread(shapes: &[&Shape], count: usize) -> Vec<Shape> {
    let middle = &shapes[shapes.len() / 2..shapes.len() - shapes.len() / 8];
    let first = middle
        .iter()
        .rev()
        .max_by_key(|it| roundness(it))
        .expect("there is a shape");
    let mut taken = vec![(*first).clone()];
    while let Some(far) = farthest(shapes.iter().copied(), &taken).filter(|_| taken.len() < count) {
        let mut near: Vec<_> = shapes
            .iter()
            .copied()
            .filter(|it| !taken.contains(it))
            .collect();
        let apart = |shape: &Shape| tuner_search::fit::distance(shape, far);
        near.sort_by(|a, b| apart(a).total_cmp(&apart(b)));
        let near = near.into_iter().take(1 + shapes.len() / 48);
        let sign = if taken.len() % 2 == 0 { -1 } else { 1 };
        taken.extend(
            near.min_by_key(|it| sign * i64::from(roundness(it)))
                .cloned(),
        );
    }
    taken
}

/// Adds some of `shapes` to `searched`, so that configs which the constraints allow only in a part
/// of the range are tried too.
fn cover_constraints<'s>(
    trials: &Trials,
    shapes: impl Iterator<Item = &'s Shape>,
    searched: &mut Vec<Shape>,
) {
    let plan = trials.session.plan;
    let (by_shape, others) = shape_constraints(plan);
    if by_shape.is_empty() {
        return;
    }
    let meets = |constraints: &[&tuner_core::expr::Expr], shape: &[i64], config: &[i64]| {
        let scope = trials.instance(shape).scope(config);
        constraints
            .iter()
            .all(|it| it.eval(&scope).is_ok_and(|value| value != 0))
    };
    let mut random = Random::new(plan.effort.seed);
    let axes: Vec<_> = plan
        .space
        .params
        .iter()
        .map(|param| param.codes())
        .collect();
    let draw = |_| {
        axes.iter()
            .map(|codes| codes[random.below(codes.len())])
            .collect()
    };
    let mut missed: std::collections::BTreeSet<Config> = (0..DRAWN).map(draw).collect();
    missed.retain(|it| {
        meets(&others, &searched[0], it)
            && !searched.iter().any(|shape| meets(&by_shape, shape, it))
    });
    if missed.is_empty() {
        return;
    }
    let shapes: Vec<_> = shapes.collect();
    for _ in 0..MOST_ADDED {
        let allowed = |shape: &Shape| {
            missed
                .iter()
                .take(16)
                .filter(|it| meets(&by_shape, shape, it))
                .count()
        };
        let best = shapes
            .iter()
            .rev()
            .map(|&shape| (allowed(shape), shape))
            .max_by_key(|it| it.0);
        let Some((1.., shape)) = best else {
            return;
        };
        missed.retain(|it| !meets(&by_shape, shape, it));
        searched.push(shape.clone());
    }
}

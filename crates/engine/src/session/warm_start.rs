//! Earlier searches that can guide a new one. None of their times counts as a measurement.

use tuner_core::history::{History, ShapeHistory};
use tuner_core::plan::{Config, Param, Plan};
use tuner_core::record::{NamedConfig, NamedShape};
use tuner_search::propose::PriorTrials;

use crate::store::journal::Journal;

/// The most searches that guide one.
const MOST: usize = 3;

/// How many shapes are looked at on each side of one, in the journal's order. A limit keeps the cost
/// of many shapes linear.
const NEIGHBOURS: usize = 32;

/// The searches in `histories` that are near `shape`, nearest first. The first history is the kernel's
/// own, whose search at `shape` itself is left out.
fn nearest<'a>(
    histories: impl Iterator<Item = &'a History>,
    shape: &NamedShape,
) -> Vec<&'a ShapeHistory> {
    let mut searches = Vec::new();
    for (index, History { shapes, .. }) in histories.enumerate() {
        let below = shapes
            .range::<NamedShape, _>(..shape)
            .rev()
            .take(NEIGHBOURS);
        let above = shapes.range::<NamedShape, _>(shape..).take(NEIGHBOURS);
        let near = below.chain(above).filter(|it| index > 0 || it.0 != shape);
        searches.extend(near.map(|(at, known)| (distance(shape, at), known)));
    }
    searches.sort_by(|a, b| a.0.total_cmp(&b.0));
    searches.into_iter().map(|(_, known)| known).collect()
}

/// The winners at the shapes of `journal` that are most like `shape`.
pub fn nearest_winners(plan: &Plan, journal: &Journal, shape: &NamedShape) -> Vec<Config> {
    let searches = nearest([journal.history()].into_iter(), shape).into_iter();
    let winners = searches.filter_map(|it| plan.config_from(&it.verdict.as_ref()?.winner.config));
    winners.take(MOST).collect()
}

/// The searches in `journal` and its relatives that were at the shapes most like `shape`.
pub fn gather(
    plan: &Plan,
    journal: &Journal,
    shape: &NamedShape,
    default: &[i64],
) -> Vec<PriorTrials> {
    let histories = [journal.history()].into_iter().chain(journal.relatives());
    let searches = nearest(histories, shape);
    let priors = searches.iter().map(|known| adopt(plan, known, default));
    let useful = priors.filter(|trials| trials.len() > 1);
    useful.take(MOST).collect()
}

/// By how many factors of e the fields of `other` differ from those of `shape`.
fn distance(shape: &NamedShape, other: &NamedShape) -> f64 {
    let size = |field: i64| (field as f64).ln_1p();
    let apart = |(name, &field)| (size(field) - other.get(name).map_or(0.0, |&it| size(it))).abs();
    shape.iter().map(apart).sum()
}

/// The trials of `known`, by the parameters' names. A parameter that they lack gets its default.
fn adopt(plan: &Plan, known: &ShapeHistory, default: &[i64]) -> PriorTrials {
    let params = || plan.space.params.iter();
    let config = |named: &NamedConfig| {
        let code = |(param, &default): (&Param, &i64)| match named.get(&param.name) {
            Some(value) => param.code(value),
            None => Some(default),
        };
        params().zip(default).map(code).collect::<Option<_>>()
    };
    let shares_a_name = |named: &NamedConfig| params().any(|it| named.contains_key(&it.name));
    let trials = known
        .trials()
        .iter()
        .filter(|trial| shares_a_name(&trial.config));
    trials
        .filter_map(|trial| Some((config(&trial.config)?, trial.result.value)))
        .collect()
}

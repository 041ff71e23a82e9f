//! Earlier searches that can guide a new one. None of their times counts as a measurement.

use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Param, Plan};
use tuner_core::record::{NamedConfig, NamedShape};
use tuner_search::propose::PriorTrials;

use crate::store::journal::Journal;

/// The most searches that guide one.
const MOST: usize = 3;

/// The searches in `journal` and its relatives that were at the shapes most like `shape`.
pub fn gather(
    plan: &Plan,
    journal: &Journal,
    shape: &NamedShape,
    default: &[i64],
) -> Vec<PriorTrials> {
    let own = journal.history().shapes.iter();
    let others = journal.relatives().iter().flat_map(|other| &other.shapes);
    let mut searches: Vec<_> = own.filter(|(at, _)| *at != shape).chain(others).collect();
    searches.sort_by(|a, b| distance(shape, a.0).total_cmp(&distance(shape, b.0)));
    let priors = searches
        .iter()
        .map(|(_, known)| adopt(plan, known, default));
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

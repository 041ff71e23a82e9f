//! Turns a verified rule into its record.

use std::collections::HashSet;

use tuner_core::plan::Shape;
use tuner_core::record::{Cut, RuleRecord, SpaceSummary, Stop, Verdict, WinnerRecord};
use tuner_core::rule::{SizeLimit, StoredRule};
use tuner_search::fit::Kernel;
use tuner_search::statistics::estimate;

use super::columns::Columns;
use super::trials::Trials;
use super::verify::Verified;
use crate::session::confirm::Doubt;

/// The unchecked record of `config` as the winner at `shape`, if it and the default passed there.
pub fn winner_at(trials: &Trials, shape: &[i64], config: &[i64]) -> Option<WinnerRecord> {
    let (own, default) = (trials.result(shape, config)?, trials.default_result(shape)?);
    let scores = [own.value?, default.value?].map(|it| estimate(&[it], false));
    let config = trials.session.plan.name_config(config);
    Some(WinnerRecord::unchecked(config, own.built.clone()?, scores))
}

/// The record of `verified`, with a verdict for each shape at which its pick and the default were timed.
pub fn make(
    trials: &Trials,
    columns: &Columns,
    verified: &Verified,
    limit: Option<SizeLimit>,
) -> RuleRecord {
    let plan = trials.session.plan;
    let (space, spent_ms, stop) = (SpaceSummary::of(plan), trials.spent_ms(), trials.stop());
    let mut shapes = trials.shapes();
    shapes.sort();
    let (mut tried, mut has_run_challenger) = (HashSet::new(), false);
    for shape in &shapes {
        let default = trials.instance(shape).default_config().ok();
        for (config, result) in trials.results(shape) {
            has_run_challenger |= result.outcome.has_run() && default.as_ref() != Some(&config);
            tried.insert(config);
        }
    }
    let configs_tried = tried.len();
    let cut = (stop == Stop::Budget || trials.has_untried_configs || verified.is_undecided)
        .then_some(Cut {
            configs_tried,
            only_default: trials.has_untried_configs && !has_run_challenger,
            undecided: verified.is_undecided,
        });
    let verdict = |shape: &Shape| {
        let leaf = verified
            .tree
            .walk(|it| it.holds(shape, |column| columns.launch(shape, column)));
        let config = match leaf.filter(|it| columns.is_valid(shape, it.column)) {
            Some(leaf) => columns.config(leaf.column).clone(),
            None => trials.instance(shape).default_config().ok()?,
        };
        let (timed, checked) = (
            winner_at(trials, shape, &config)?,
            verified.winners.get(&config)?,
        );
        let mut verdict = Verdict {
            winner: WinnerRecord {
                score: timed.score,
                default_score: timed.default_score,
                ..checked.clone()
            },
            stop,
            budget_ms: plan.effort.budget.as_millis() as u64,
            trials: plan.effort.trials,
            space: space.clone(),
            spent_ms,
            cut,
        };
        if let Some(why) = trials.empty_checks.get(shape) {
            verdict.winner.confirmed = None;
            Doubt::EmptyCheck(why.clone()).note(trials.instance(shape), &mut verdict.winner);
        }
        Some((plan.name_shape(shape), verdict))
    };
    shapes.retain(|it| trials.is_within_reach(it));

    let tree = verified
        .tree
        .try_map(&mut |it| Some(columns.test(it)), &mut |it| {
            Some(plan.name_shape(&it.home))
        });
    RuleRecord {
        rule: StoredRule {
            regions: plan.name_regions(),
            limit,
            same_across: plan.name_same_across(),
            tree: tree.expect("everything has a counterpart"),
        },
        verdicts: shapes.iter().filter_map(verdict).collect(),
        configs_tried,
        ranges: RuleRecord::digest_ranges(plan),
    }
}

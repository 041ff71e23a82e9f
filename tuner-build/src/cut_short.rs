//! Says that time ended a search, and how far it got.

use std::collections::BTreeSet;

use serde::Serialize;
use tuner_core::history::History;
use tuner_core::plan::Plan;
use tuner_core::record::{NamedShape, Stop};
use tuner_engine::artifacts::Provenance;
use tuner_engine::winners::{KnownWinner, Study};

/// A search that time ended. These are its fields in JSON.
#[derive(Clone, Serialize)]
pub(crate) struct CutShort {
    /// Whether the kernel's `budget` is spent. If not, the next build goes on.
    budget_spent: bool,
    /// It is not known of a winner that an earlier release shipped.
    configs_tried: Option<usize>,
    /// The combinations of the parameters' values, valid or not.
    combinations: u64,
    /// Whether no config but the default had run. Searches of earlier releases do not say so.
    pub only_default: bool,
    /// All of this as a sentence.
    pub message: String,
}

impl CutShort {
    /// How time ended the search that gave `winner`, if it did.
    pub fn of(plan: &Plan, winner: &KnownWinner) -> Option<Self> {
        let (verdict, trials) = (winner.verdict, winner.known.trials().len());
        let budget_spent = verdict.stop == Stop::Budget;
        let is_interrupted = verdict.stop == Stop::Interrupted && !winner.known.disturbed;
        if !(budget_spent || is_interrupted || verdict.cut.is_some()) {
            return None;
        }
        let (tried, only_default) = match (&winner.rule, verdict.cut) {
            (_, Some(cut)) => (Some(cut.configs_tried), cut.only_default),
            (Some(rule), None) => (Some(rule.record.configs_tried), false),
            (None, None) => ((trials > 0).then_some(trials), false),
        };
        let mut cut_short = Self::new(plan, budget_spent, tried);
        cut_short.only_default = only_default;
        cut_short.message += &shapes_measured(winner);
        if verdict.cut.is_some_and(|cut| cut.undecided) {
            cut_short.message += ", with no time left to confirm the fastest";
        }
        Some(cut_short)
    }

    /// How far the search got at a `shape` that has no verdict in `history`, if one was due there.
    pub fn without_winner(plan: &Plan, history: &History, shape: &NamedShape) -> Option<Self> {
        let tried = match history.shapes.get(shape) {
            Some(known) => known.verdict.is_none().then(|| known.trials().len()),
            None => history.unreached.contains(shape).then_some(0),
        };
        tried.map(|tried| Self::new(plan, false, Some(tried)))
    }

    fn new(plan: &Plan, budget_spent: bool, configs_tried: Option<usize>) -> Self {
        let cause = if budget_spent { " by its `budget`" } else { "" };
        let progress = match configs_tried {
            Some(0) => " before it reached this shape".into(),
            Some(tried) => format!(" after {tried} of {}", all_configs(plan)),
            None => String::new(),
        };
        Self {
            budget_spent,
            configs_tried,
            combinations: combinations(plan),
            only_default: false,
            message: format!("its search was cut short{cause}{progress}"),
        }
    }
}

/// How far the search of a range got, in words that follow those about its configs.
fn shapes_measured(winner: &KnownWinner) -> String {
    let count = winner.rule.as_ref().map(|it| it.record.verdicts.len());
    count.map_or(String::new(), |it| format!(" and {it} of its shapes"))
}

fn combinations(plan: &Plan) -> u64 {
    let counts = plan.space.params.iter().map(|it| it.codes().len() as u64);
    counts.fold(1, u64::saturating_mul)
}

fn all_configs(plan: &Plan) -> String {
    match (combinations(plan), plan.space.constraints.is_empty()) {
        (u64::MAX, _) => "a great many configs".into(),
        (count, true) => format!("{count} configs"),
        (count, false) => format!("at most {count} configs"),
    }
}

/// One warning for all of a kernel's searches in the cache that time ended.
pub(crate) fn warning(plan: &Plan, studies: &[Study], winners: &[KnownWinner]) -> Option<String> {
    let is_tuned = |study: &Study| study.provenance == Provenance::Tuned;
    // What an earlier release left stays as quiet as it was.
    let recent = winners
        .iter()
        .filter(|it| it.rule.is_some() || it.verdict.cut.is_some());
    let tuned = recent.filter(|it| is_tuned(it.study));
    let mut cuts =
        Vec::from_iter(tuned.filter_map(|it| Some((&it.shape, CutShort::of(plan, it)?))));
    let has_rule = plan.space.ranges.is_some();
    let won = BTreeSet::from_iter(winners.iter().map(|it| (it.device(), &it.shape)));
    for study in studies.iter().filter(|it| is_tuned(it) && !has_rule) {
        let device = &study.header.environment.device;
        for shape in (plan.space.shapes.iter()).filter(|&it| !won.contains(&(device, it))) {
            let named = plan.name_shape(shape);
            if study.history.unreached.contains(&named) {
                let cut = CutShort::without_winner(plan, &study.history, &named);
                cuts.extend(cut.map(|cut| (shape, cut)));
            }
        }
    }

    let tried = || cuts.iter().filter_map(|(_, cut)| cut.configs_tried);
    let tried = match (tried().min()?, tried().max()?) {
        (fewest, most) if fewest == most => most.to_string(),
        (fewest, most) => format!("{fewest} to {most}"),
    };
    let shapes = BTreeSet::from_iter(cuts.iter().map(|it| it.0)).len();
    let place = match plan.space.shapes.len() {
        all @ 2.. if !has_rule => format!(" at {shapes} of {all} shapes,"),
        _ => String::new(),
    };
    let note = match cuts.iter().all(|(_, cut)| cut.only_default) {
        true => ", before any but the default had run",
        false => "",
    };
    let remedy = match cuts.iter().all(|(_, cut)| cut.budget_spent) {
        true => "Its `budget` is spent: raise it, or run `cargo tuner retune` to go on",
        false => {
            "The next build goes on, as does `cargo tuner retune`; a larger `build_budget` and `budget` get further at once"
        }
    };
    Some(format!(
        "the search of `{}` was cut short{place} after {tried} of {}{}{note}. {remedy}",
        plan.id(),
        all_configs(plan),
        String::from_iter(
            winners
                .iter()
                .find(|it| is_tuned(it.study))
                .map(shapes_measured)
        )
    ))
}

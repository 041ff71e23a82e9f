//! The rule of one kernel on one device.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;
use tuner_core::plan::{Plan, Shape, Sizes};
use tuner_core::record::RuleRecord;
use tuner_core::rule::SizeLimit;
use tuner_engine::winners::{KnownRule, KnownWinner};

use super::origin;
use super::row::{Row, failures};
use crate::cli::output::assignments;
use crate::cut_short::CutShort;
use crate::warnings::describe_limit;

/// The most sizes of one list that the table spells out.
const LISTED_SIZES: usize = 4;

#[derive(Serialize)]
pub struct RuleRow {
    package: String,
    kernel: String,
    device: Option<String>,
    origin: &'static str,
    /// The regions that it was fitted to, such as `m=1..=8192 n=1024,4096`.
    ranges: Vec<String>,
    /// The decision tree.
    lines: Vec<String>,
    shapes_measured: usize,
    configs_tried: usize,
    /// The geometric mean over the measured shapes.
    speed_up: f64,
    size_limit: Option<SizeLimit>,
    stale: Vec<String>,
    cut_short: Option<CutShort>,
    /// The indices of its shapes' rows.
    #[serde(skip)]
    pub rows: Range<usize>,
}

/// Why a rule with these `winners` should be tuned again, beside the reasons of any winner.
pub fn why_stale(plan: &Plan, known: &KnownRule, winners: &[&KnownWinner]) -> Vec<String> {
    let changed = (known.record.ranges != RuleRecord::digest_ranges(plan))
        .then_some("its ranges, shapes or `max_binaries` changed since it was tuned");
    let lost = (winners.len() < known.record.verdicts.len())
        .then_some("a config of its rule may no longer run");
    changed.into_iter().chain(lost).map(String::from).collect()
}

impl RuleRow {
    /// The rule that has these `winners`, whose rows are those of `rows` from `first` on.
    pub fn new(known: &KnownRule, winners: &[&KnownWinner], rows: &[Row], first: usize) -> Self {
        let own = &rows[first..];
        let leaf = |shape: Option<&Shape>| match shape {
            None => "the default".into(),
            Some(shape) => match winners.iter().find(|it| it.shape == *shape) {
                Some(winner) => assignments(&winner.verdict.winner.config),
                None => "the default, in place of a config that may no longer run".into(),
            },
        };
        let ranges = known.record.rule.regions.iter().map(|region| {
            let fields = region
                .iter()
                .map(|(name, sizes)| (name.clone(), describe(sizes)));
            assignments(&fields.collect())
        });
        let gains = winners.iter().map(|it| {
            let winner = &it.verdict.winner;
            (winner.default_score.value / winner.score.value).ln()
        });
        let gains = Vec::from_iter(gains.filter(|gain| gain.is_finite()));
        let stale = BTreeSet::from_iter(own.iter().flat_map(|row| &row.stale));
        Self {
            package: own[0].package.clone(),
            kernel: own[0].kernel.clone(),
            device: own[0].device.clone(),
            origin: origin(winners[0]),
            ranges: ranges.collect(),
            lines: known.rule.lines(&leaf),
            shapes_measured: known.record.verdicts.len(),
            configs_tried: known.record.configs_tried,
            speed_up: (gains.iter().sum::<f64>() / gains.len().max(1) as f64).exp(),
            size_limit: known.record.rule.limit.clone(),
            stale: stale.into_iter().cloned().collect(),
            cut_short: own.iter().find_map(|row| row.cut_short.clone()),
            rows: first..rows.len(),
        }
    }

    /// Its cells in the table and the notes beneath them, in place of those of its `rows`.
    pub fn line(&self, rows: &[Row], with_package: bool) -> ([String; 8], Vec<String>) {
        let [kernel, device, ..] = rows[0].cells(with_package);
        let shapes = match &self.ranges[..] {
            [] => format!("{} shapes", self.shapes_measured),
            [one] => one.clone(),
            several => format!("{} ranges", several.len()),
        };
        let cells = [
            kernel,
            device,
            shapes,
            self.origin.into(),
            "-".into(),
            "-".into(),
            format!("{:.2}×", self.speed_up),
            "by this rule:".into(),
        ];

        let mut notes = Vec::from_iter(self.lines.iter().map(|line| format!("  {line}")));
        notes.push(format!(
            "{} configs tried and {} shapes measured; the speed-up is the geometric mean at those shapes",
            self.configs_tried, self.shapes_measured
        ));
        if self.ranges.len() > 1 {
            notes.extend(self.ranges.iter().map(|it| format!("range: {it}")));
        }
        notes.extend(self.size_limit.iter().map(describe_limit));
        let reasons = BTreeSet::from_iter(rows.iter().flat_map(|row| &row.reason));
        notes.extend(
            reasons
                .into_iter()
                .filter(|why| !self.stale.contains(why))
                .cloned(),
        );
        notes.extend(self.stale.iter().map(|why| format!("stale: {why}")));
        notes.extend(self.cut_short.iter().map(|it| it.message.clone()));
        notes.extend(failures(rows));
        (cells, notes)
    }
}

fn describe(sizes: &Sizes) -> String {
    match sizes {
        Sizes::List(sizes) if sizes.len() > LISTED_SIZES => {
            format!("{},...,{}", sizes[0], sizes[sizes.len() - 1])
        }
        Sizes::List(sizes) => Vec::from_iter(sizes.iter().map(i64::to_string)).join(","),
        Sizes::Range { from, to, step: 1 } => format!("{from}..={to}"),
        Sizes::Range { from, to, step } => format!("{from}..={to} (step {step})"),
    }
}

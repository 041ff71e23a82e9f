//! What runs for one kernel, device and shape.

use std::collections::BTreeMap;

use serde::Serialize;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Instance, Plan};
use tuner_core::record::{NamedConfig, NamedShape, SpaceSummary, Stop};
use tuner_core::retuned::Entry;
use tuner_core::score::Score;
use tuner_core::trial::Outcome;
use tuner_engine::artifacts::Provenance;
use tuner_engine::engine::ResolvedPlan;
use tuner_engine::suspects;
use tuner_engine::winners::{KnownWinner, select};

use super::{KernelError, origin};
use crate::cli::checks::WinnerChecks;
use crate::cli::output::assignments;
use crate::cut_short::CutShort;

#[derive(Default, Serialize)]
pub struct Row {
    pub package: String,
    pub kernel: String,
    pub device: Option<String>,
    pub shape: NamedShape,
    pub origin: &'static str,
    /// Why the origin is `borrowed` or `default`.
    pub reason: Option<String>,
    /// Why it should be tuned or exported again.
    pub stale: Vec<String>,
    pub cut_short: Option<CutShort>,
    pub config: NamedConfig,
    pub time_us: Option<f64>,
    pub default_time_us: Option<f64>,
    /// Whether the scores are a metric with no unit, rather than times.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unitless: bool,
    #[serde(flatten)]
    pub checks: WinnerChecks,
    pub trials: Vec<TrialRow>,
    /// How many more starts go without its own winner, if that is paused.
    #[serde(skip)]
    pub paused_for: Option<u32>,
}

#[derive(Serialize)]
pub struct TrialRow {
    pub config: NamedConfig,
    pub outcome: Outcome,
    pub time_us: Option<f64>,
    pub detail: String,
}

fn trials(known: Option<&ShapeHistory>) -> Vec<TrialRow> {
    let trials = known.into_iter().flat_map(ShapeHistory::trials);
    let rows = trials.map(|trial| TrialRow {
        config: trial.config.clone(),
        outcome: trial.result.outcome,
        time_us: trial.result.value,
        detail: trial.result.detail.clone(),
    });
    rows.collect()
}

impl Row {
    pub fn won(plan: &Plan, found: &KnownWinner) -> Self {
        let reason = match &found.study.provenance {
            Provenance::Stale(why) => Some(why.clone()),
            _ => None,
        };
        let cut_short = CutShort::of(plan, found);
        let unfinished = if found.known.disturbed {
            Some("something else used the device while it was timed")
        } else if SpaceSummary::of(plan).exceeds(&found.verdict.space) {
            Some("the space has grown since it was tuned")
        } else if found.verdict.stop == Stop::Interrupted {
            Some("its search was interrupted")
        } else if cut_short.as_ref().is_some_and(|it| it.only_default) {
            Some("time ran out before any config but the default had run")
        } else {
            None
        };
        let winner = &found.verdict.winner;
        Self {
            origin: origin(found),
            stale: (reason.iter().cloned())
                .chain(unfinished.map(String::from))
                .collect(),
            reason,
            cut_short,
            config: winner.config.clone(),
            time_us: Some(winner.score.value),
            default_time_us: Some(winner.default_score.value),
            unitless: winner.score.unitless,
            checks: WinnerChecks::of(plan, found),
            trials: trials(Some(found.known)),
            ..Self::default()
        }
    }

    pub fn untuned(
        resolved: &ResolvedPlan,
        instance: Instance,
        winners: &[KnownWinner],
        error: Option<&KernelError>,
    ) -> Self {
        let plan = instance.plan;
        let journal = resolved.journal.iter();
        let mut journal = journal.filter(|own| own.header().environment.device == *instance.device);
        let (history, shape) = (
            journal.next().map(|own| own.history()),
            plan.name_shape(instance.shape),
        );
        let known = history.and_then(|it| it.shapes.get(&shape));
        let cut_short = history.and_then(|it| CutShort::without_winner(plan, it, &shape));
        let (origin, config, reason) = match select(instance, winners) {
            Some(found) => {
                let (shape, device) = (plan.describe_shape(&found.shape), &found.device().name);
                let reason = format!("it was tuned for {shape} on {device}");
                ("borrowed", found.config.clone(), reason)
            }
            None => {
                let reason = match (resolved.measurable(), error) {
                    (Err(why), _) if resolved.check_default().is_ok() => {
                        format!("it is not tuned, and cannot be here: {why}")
                    }
                    (_, Some(error)) => error.title(),
                    _ if known.is_some() => "its search has not ended".into(),
                    _ => "it has not been tuned".into(),
                };
                let default = instance.default_values().unwrap_or_default();
                ("default", default, reason)
            }
        };
        Self {
            origin,
            reason: Some(reason),
            cut_short,
            config: plan.name_config(&config),
            trials: trials(known),
            ..Self::default()
        }
    }

    /// Shows what a program runs in place of `suspect`: its `substitute`, or else the default.
    pub fn replace_suspect(
        &mut self,
        at: Instance,
        suspect: &suspects::Suspect,
        substitute: Option<Entry>,
    ) {
        self.checks = WinnerChecks::default();
        self.time_us = substitute.as_ref().map(|it| it.time_us);
        self.default_time_us = substitute.as_ref().map(|it| it.default_time_us);
        (self.origin, self.config, self.reason) = match substitute {
            Some(entry) => ("tuned", entry.config, None),
            None => {
                let default = at
                    .plan
                    .name_config(&at.default_values().unwrap_or_default());
                let winner = assignments(&at.plan.name_config(&suspect.config));
                let reason = format!("its winner, {winner}, is a suspect in a crash");
                ("default", default, Some(reason))
            }
        };
    }

    pub fn cells(&self, with_package: bool) -> [String; 8] {
        let or_dash = |cell: Option<String>| cell.unwrap_or("-".into());
        let unitless = self.unitless;
        let show = |value| Score { value, unitless }.to_string();
        let times = self.default_time_us.zip(self.time_us);
        [
            match with_package {
                true => format!("{}/{}", self.package, self.kernel),
                false => self.kernel.clone(),
            },
            or_dash(self.device.clone()),
            assignments(&self.shape),
            self.origin.into(),
            or_dash(self.default_time_us.map(show)),
            or_dash(self.time_us.map(show)),
            or_dash(times.map(|(default, tuned)| format!("{:.2}×", default / tuned))),
            assignments(&self.config),
        ]
    }

    pub fn notes(&self) -> Vec<String> {
        let reason = self.reason.iter().filter(|why| !self.stale.contains(why));
        let stale = self.stale.iter().map(|why| format!("stale: {why}"));
        let cut_short = self.cut_short.iter().map(|it| it.message.clone());
        let notes = reason.cloned().chain(stale).chain(cut_short);
        let notes = notes.chain(self.checks.notes());
        notes.chain(failures(std::slice::from_ref(self))).collect()
    }
}

/// A line for each way in which some of the trials of `rows` failed.
pub fn failures(rows: &[Row]) -> Vec<String> {
    let trials = || rows.iter().flat_map(|row| &row.trials);
    let mut counts = BTreeMap::<_, usize>::new();
    for trial in trials().filter(|it| it.outcome != Outcome::Ok) {
        *counts.entry(trial.outcome).or_default() += 1;
    }
    let line = |(kind, count)| format!("{count} of {} trials: {kind}", trials().count());
    counts.into_iter().map(line).collect()
}

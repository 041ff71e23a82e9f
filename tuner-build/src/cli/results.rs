//! The results that `retune` and `status` print.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tuner_core::device::Device;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Instance, Plan};
use tuner_core::record::{NamedConfig, NamedShape, SpaceSummary, Stop};
use tuner_core::retuned::Entry;
use tuner_core::score::Score;
use tuner_core::trial::Outcome;
use tuner_engine::artifacts::Provenance;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::winners::{KnownWinner, Study, known_winners, select};
use tuner_engine::{backends, suspects};

use super::checks::WinnerChecks;
use super::output::{self, assignments};
use crate::error::Error;
use crate::known_results::{self, is_at, local_device};
use crate::package::{self, Package};

/// One row for each kernel, device and shape.
#[derive(Default)]
pub struct Results {
    /// The candidates that this call tried.
    pub measured: usize,
    rows: Vec<Row>,
    suspects: Vec<SuspectRow>,
    /// The kernels that failed in this call. Add a kernel's error before the kernel.
    pub errors: Vec<KernelError>,
}

/// Why one kernel failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelError {
    package: String,
    kernel: String,
    /// The whole diagnostic.
    pub message: String,
}

impl KernelError {
    /// For an `error` in a kernel's `action`, such as `tune`.
    pub fn new(package: &Package, plan: &Plan, action: &str, error: EngineError) -> Self {
        let message = match error {
            EngineError::Spec(mistake) => package.spec.diagnostic(plan, &mistake).to_string(),
            other => {
                let why = package::with_advice(&other.to_string());
                format!("error: cannot {action} `{}`: {why}", plan.id())
            }
        };
        Self {
            package: package.name.clone(),
            kernel: plan.id(),
            message,
        }
    }

    /// For a mistake that showed on reading the kernel's `table`.
    pub fn in_table(package: &Package, table: &str, error: &Error) -> Self {
        Self {
            package: package.name.clone(),
            kernel: table.into(),
            message: error.to_string(),
        }
    }

    /// Its first line, without the level.
    fn title(&self) -> String {
        let line = self.message.lines().next().unwrap_or_default();
        line.trim_start_matches("error: ").into()
    }
}

#[derive(Default, Serialize)]
struct Row {
    package: String,
    kernel: String,
    device: Option<String>,
    shape: NamedShape,
    origin: &'static str,
    /// Why the origin is `borrowed` or `default`.
    reason: Option<String>,
    /// Why it should be tuned or exported again.
    stale: Vec<String>,
    config: NamedConfig,
    time_us: Option<f64>,
    default_time_us: Option<f64>,
    /// Whether the scores are a metric with no unit, rather than times.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unitless: bool,
    #[serde(flatten)]
    checks: WinnerChecks,
    trials: Vec<TrialRow>,
    /// How many more starts go without its own winner, if that is paused.
    #[serde(skip)]
    paused_for: Option<u32>,
}

#[derive(Serialize)]
struct TrialRow {
    config: NamedConfig,
    outcome: Outcome,
    time_us: Option<f64>,
    detail: String,
}

#[derive(Serialize)]
struct SuspectRow {
    kernel: String,
    device: String,
    shape: Option<NamedShape>,
    config: NamedConfig,
    reason: String,
    /// How many more starts of the program go without it; null if it is confirmed.
    starts_left: Option<u32>,
    #[serde(skip)]
    way_back: String,
}

impl Results {
    /// Adds one kernel, on this machine's device and on each that has a winner.
    pub fn add(
        &mut self,
        package: &Package,
        engine: &Engine,
        resolved: &ResolvedPlan,
    ) -> Result<(), Error> {
        let plan = &*resolved.plan;
        let results = package.known_results(engine, resolved)?;
        let winners = results.winners();
        let mut devices: BTreeSet<_> = winners.iter().map(KnownWinner::device).collect();
        devices.extend(local_device(resolved));
        let typical = backends::of(plan.kind()).typical_device(plan);
        let is_deviceless = devices.is_empty();
        if is_deviceless {
            devices.insert(&typical);
        }
        let before = known_results::last_tuned(engine, plan);
        let mut errors = self.errors.iter();
        let error = errors.find(|it| it.package == package.name && it.kernel == plan.id());
        let mut changes = before.map_or(Vec::new(), |before| before.changes(&resolved.key));
        if (resolved.journal.as_ref()).is_none_or(|own| own.history().header.is_none()) {
            changes.extend(engine.changed_headers(resolved));
        }

        let suspects = suspects::list(resolved);
        let built = LazyCell::new(|| known_winners(plan, &results.studies, &[]));
        let artifacts = LazyCell::new(|| results.collect_artifacts(engine, resolved, &winners));

        for device in devices {
            for shape in &plan.space.shapes {
                let mut row = match winners.iter().find(|it| is_at(it, device, shape)) {
                    Some(found) => Row::won(plan, found),
                    None => Row {
                        stale: changes.clone(),
                        ..Row::untuned(resolved, plan.at(device, shape), &winners, error)
                    },
                };
                let instance = plan.at(device, shape);
                // Unless a search has replaced it, a program still picks a suspect, and refuses it.
                let own = winners.iter().find(|it| is_at(it, device, shape));
                if !suspects.is_empty()
                    && let Some(picked) = own.or_else(|| select(instance, &*built))
                    && let Some(suspect) =
                        (suspects.iter()).find(|it| it.rules_out(instance, &picked.config))
                {
                    let substitute = artifacts.as_ref().ok().and_then(|built| {
                        suspects::substitute(engine.store(), resolved, instance, &suspects, built)
                    });
                    row.paused_for = own.and(suspect.starts_left);
                    row.replace_suspect(instance, suspect, substitute);
                }
                row.stale.extend(results.outdated());
                self.rows.push(Row {
                    package: package.name.clone(),
                    kernel: plan.id(),
                    device: (!is_deviceless).then(|| device.name.to_string()),
                    shape: plan.name_shape(shape),
                    ..row
                });
            }
        }
        self.suspects
            .extend(suspects.into_iter().map(|suspect| SuspectRow {
                starts_left: suspect.starts_left,
                way_back: suspect.way_back(),
                kernel: plan.id(),
                device: suspect.device,
                shape: suspect.shape.map(|shape| plan.name_shape(&shape)),
                config: plan.name_config(&suspect.config),
                reason: suspect.reason,
            }));
        Ok(())
    }

    /// Prints a kernel's error, and keeps it for the JSON and the exit status.
    pub fn fail(&mut self, error: KernelError) {
        eprintln!("{}", error.message);
        self.errors.push(error);
    }

    /// How many rows are untuned or stale.
    pub fn untuned_or_stale(&self) -> usize {
        let needs_tuning = |row: &&Row| row.reason.is_some() || !row.stale.is_empty();
        self.rows.iter().filter(needs_tuning).count()
    }

    /// What to do about the rows that are untuned or stale, with a line for each remedy.
    pub fn help(&self) -> String {
        let untuned = || self.rows.iter().filter(|row| row.reason.is_some());
        let needs_retune = untuned().any(|row| row.paused_for.is_none())
            || self.rows.iter().any(|row| !row.stale.is_empty());
        let retune = needs_retune.then(|| {
            "help: run `cargo tuner retune` on each device, then `cargo tuner export` if the package ships a bundle".into()
        });
        let wait = untuned().filter_map(|row| row.paused_for).max().map(|starts| {
            format!(
                "help: a winner is paused after a crash; wait for {starts} more start{} of the program, or run `cargo tuner retune --fresh`",
                if starts == 1 { "" } else { "s" }
            )
        });
        Vec::from_iter(retune.into_iter().chain(wait)).join("\n")
    }

    /// Prints them, as JSON or as a table.
    pub fn print(&self, as_json: bool) {
        if as_json {
            return output::print_json(json!({
                "measured": self.measured, "results": self.rows, "suspects": self.suspects,
                "errors": self.errors,
            }));
        }
        let rows = self.rows.iter();
        let mixes_packages = rows.clone().any(|row| row.package != self.rows[0].package);
        output::table(
            [
                "kernel", "device", "shape", "origin", "default", "tuned", "speed-up", "config",
            ],
            rows.map(|row| (row.cells(mixes_packages), row.notes()))
                .collect(),
        );
        for suspect in &self.suspects {
            output::line(format_args!(
                "suspect: `{}` with {} on {}: {}; {}",
                suspect.kernel,
                assignments(&suspect.config),
                suspect.device,
                suspect.reason,
                suspect.way_back
            ));
        }
    }
}

/// A warning for each of one kernel's `winners` that programs go without for now.
pub fn paused_winners<'w, 'a: 'w>(
    resolved: &ResolvedPlan,
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> Vec<String> {
    let (plan, suspects) = (&*resolved.plan, suspects::list(resolved));
    let warning = |winner: &KnownWinner| {
        let instance = plan.at(winner.device(), &winner.shape);
        let suspect = (suspects.iter()).find(|it| it.rules_out(instance, &winner.config))?;
        Some(format!(
            "the winner of `{}` at {} on {}, {}, is paused on this machine as a suspect in a crash; {}",
            plan.id(),
            plan.describe_shape(&winner.shape),
            winner.device().name,
            plan.describe_config(&winner.config),
            suspect.way_back()
        ))
    };
    winners.into_iter().filter_map(warning).collect()
}

/// Where a winner comes from, as the JSON names it.
pub fn origin(winner: &KnownWinner) -> &'static str {
    match winner.study.provenance {
        Provenance::Tuned => "tuned",
        Provenance::Shipped => "shipped",
        Provenance::Stale(_) => "borrowed",
    }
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
    fn won(plan: &Plan, found: &KnownWinner) -> Self {
        let reason = match &found.study.provenance {
            Provenance::Stale(why) => Some(why.clone()),
            _ => None,
        };
        let unfinished = if found.known.disturbed {
            Some("something else used the device while it was timed")
        } else if SpaceSummary::of(plan).exceeds(&found.verdict.space) {
            Some("the space has grown since it was tuned")
        } else if found.verdict.stop == Stop::Interrupted {
            Some("its search was interrupted")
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
            config: winner.config.clone(),
            time_us: Some(winner.score.value),
            default_time_us: Some(winner.default_score.value),
            unitless: winner.score.unitless,
            checks: WinnerChecks::of(plan, found),
            trials: trials(Some(found.known)),
            ..Self::default()
        }
    }

    fn untuned(
        resolved: &ResolvedPlan,
        instance: Instance,
        winners: &[KnownWinner],
        error: Option<&KernelError>,
    ) -> Self {
        let plan = instance.plan;
        let journal = resolved.journal.iter();
        let mut journal = journal.filter(|own| own.header().environment.device == *instance.device);
        let known = journal
            .next()
            .and_then(|own| own.history().shapes.get(&plan.name_shape(instance.shape)));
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
            config: plan.name_config(&config),
            trials: trials(known),
            ..Self::default()
        }
    }

    /// Shows what a program runs in place of `suspect`: its `substitute`, or else the default.
    fn replace_suspect(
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

    fn cells(&self, with_package: bool) -> [String; 8] {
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

    fn notes(&self) -> Vec<String> {
        let reason = self.reason.iter().filter(|why| !self.stale.contains(why));
        let stale = self.stale.iter().map(|why| format!("stale: {why}"));
        let failed = self.trials.iter().map(|trial| trial.outcome);
        let failed: Vec<_> = failed.filter(|&outcome| outcome != Outcome::Ok).collect();
        let failures = BTreeSet::from_iter(&failed).into_iter().map(|kind| {
            let count = failed.iter().filter(|&outcome| outcome == kind).count();
            format!("{count} of {} trials: {kind}", self.trials.len())
        });
        let notes = reason.cloned().chain(stale).chain(self.checks.notes());
        notes.chain(failures).collect()
    }
}

/// The device that `study` was measured on.
pub fn device_of(study: &Study) -> &Device {
    &study.header.environment.device
}

//! The results that `retune` and `status` print.

mod row;
mod rule;

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tuner_core::device::Device;
use tuner_core::plan::Plan;
use tuner_core::record::{NamedConfig, NamedShape};
use tuner_engine::artifacts::Provenance;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::error::Error as EngineError;
use tuner_engine::winners::{KnownWinner, Study, known_winners, select};
use tuner_engine::{backends, suspects};

use self::row::Row;
use self::rule::RuleRow;
use super::output::{self, assignments};
use crate::error::Error;
use crate::known_results::{self, local_device};
use crate::package::{self, Package};

/// One row for each kernel, device and shape.
#[derive(Default)]
pub struct Results {
    /// The candidates that this call tried.
    pub measured: usize,
    rows: Vec<Row>,
    rules: Vec<RuleRow>,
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

        let outdated = results.outdated();

        for device in devices {
            let here = Vec::from_iter(winners.iter().filter(|it| it.device() == device));
            let by_shape: HashMap<_, _> = here.iter().map(|&it| (&it.shape, it)).collect();
            let rule = here.first().and_then(|it| it.rule.as_deref());
            let shapes = match rule {
                Some(_) => Vec::from_iter(here.iter().map(|it| &it.shape)),
                None => Vec::from_iter(&plan.space.shapes),
            };
            let stale_rule = rule.map(|it| rule::why_stale(plan, it, &here));
            let first = self.rows.len();
            for shape in shapes {
                let own = by_shape.get(shape).copied();
                let mut row = match own {
                    Some(found) => Row::won(plan, found),
                    None => Row {
                        stale: changes.clone(),
                        ..Row::untuned(resolved, plan.at(device, shape), &winners, error)
                    },
                };
                let instance = plan.at(device, shape);
                // Unless a search has replaced it, a program still picks a suspect, and refuses it.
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
                row.stale
                    .extend(stale_rule.iter().flatten().chain(&outdated).cloned());
                self.rows.push(Row {
                    package: package.name.clone(),
                    kernel: plan.id(),
                    device: (!is_deviceless).then(|| device.name.to_string()),
                    shape: plan.name_shape(shape),
                    ..row
                });
            }
            let rule = rule.map(|it| RuleRow::new(it, &here, &self.rows, first));
            self.rules.extend(rule);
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
        output::say(&error.message);
        self.errors.push(error);
    }

    /// How many rows are untuned or stale.
    pub fn untuned_or_stale(&self) -> usize {
        let needs_tuning = |row: &&Row| row.reason.is_some() || !row.stale.is_empty();
        let count = |rows: &[Row]| rows.iter().filter(needs_tuning).count();
        // A rule counts once, however many shapes it measured.
        let of_rules = self
            .rules
            .iter()
            .map(|it| count(&self.rows[it.rows.clone()]));
        count(&self.rows) - of_rules.map(|it| it.saturating_sub(1)).sum::<usize>()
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
                "errors": self.errors, "rules": self.rules,
            }));
        }
        let rows = self.rows.iter();
        let mixes_packages = rows.clone().any(|row| row.package != self.rows[0].package);
        // A rule stands in for the rows of its shapes.
        let (mut lines, mut next) = (Vec::new(), 0);
        let line = |row: &Row| (row.cells(mixes_packages), row.notes());
        for rule in &self.rules {
            lines.extend(self.rows[next..rule.rows.start].iter().map(line));
            lines.push(rule.line(&self.rows[rule.rows.clone()], mixes_packages));
            next = rule.rows.end;
        }
        lines.extend(self.rows[next..].iter().map(line));
        output::table(
            [
                "kernel", "device", "shape", "origin", "default", "tuned", "speed-up", "config",
            ],
            lines,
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

/// The device that `study` was measured on.
pub fn device_of(study: &Study) -> &Device {
    &study.header.environment.device
}

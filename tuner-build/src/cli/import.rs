//! `import`

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tuner_core::history::{History, ShapeHistory};
use tuner_core::key::PortableKey;
use tuner_core::plan::Plan;
use tuner_core::record::{
    self, NamedShape, Record, RuleRecord, SpaceSummary, Stop, Trial, Verdict,
};
use tuner_core::trial::{Measurement, Stages};
use tuner_engine::artifacts::Provenance;
use tuner_engine::engine::Engine;
use tuner_engine::store::journal::Journal;
use tuner_engine::winners::{Study, winners_of_rule};
use tuner_sys::fs::{Readers, write_atomically};
use tuner_sys::lock::Lock;

use super::output;
use super::scope::{self, Scope};
use crate::bundle::{Bundle, Entry};
use crate::error::{Error, error};
use crate::known_results::{self, IMPORTED_EXTENSION, Imported};
use crate::package::Package;

/// The longest wait for a build that is tuning the same kernel.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// Merge a bundle into the cache; the next build picks it up
///
/// Where the cache has a winner or a rule too, the faster one stays.
#[derive(clap::Args)]
pub struct Import {
    /// A folder that `export` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Import {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let packages = scope.packages()?;
        // All is verified before the cache is touched.
        let bundles = packages.iter().map(|package| self.bundle_for(package));
        let bundles = bundles.collect::<Result<Vec<_>, _>>()?;

        let mut rows = Vec::new();
        for (package, bundle) in packages.iter().zip(&bundles) {
            let engine = scope::engine(package)?;
            for (plan, entry) in matching_entries(package, bundle) {
                let records = merge(&engine, plan, entry)?;
                let (kernel, device) = (plan.id(), &entry.index.device.name);
                if !scope.json {
                    output::line(match records {
                        0 => format!("the cache already has `{kernel}` on {device}"),
                        _ => format!("imported `{kernel}` on {device}"),
                    });
                }
                rows.push(json!({ "kernel": kernel, "device": device, "changed": records > 0 }));
            }
        }
        if rows.is_empty() {
            return Err(error!(
                "{} has nothing for these kernels as they are now\n\
                 help: name a folder that `cargo tuner export` wrote from the same sources",
                self.folder.display()
            ));
        }
        if scope.json {
            output::print_json(json!({ "entries": rows }));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// An export of several packages has a bundle for each.
    fn bundle_for(&self, package: &Package) -> Result<Bundle, Error> {
        let listing = self.folder.read_dir();
        listing.map_err(|error| Error::io(&self.folder, error))?;
        let own = Bundle::read(&self.folder.join(&package.name))?;
        match own.entries.is_empty() {
            true => Bundle::read(&self.folder),
            false => Ok(own),
        }
    }
}

/// The entries that are for the package's kernels as they are. It warns of those for other sources.
fn matching_entries<'a>(package: &'a Package, bundle: &'a Bundle) -> Vec<(&'a Plan, &'a Entry)> {
    let mut matches = Vec::new();
    for plan in &package.spec.plans {
        let (id, key) = (plan.id(), PortableKey::new(plan));
        for entry in bundle.entries.iter().filter(|e| e.index.kernel == id) {
            if entry.index.sources == key {
                matches.push((plan, entry));
            } else {
                output::warn(format_args!(
                    "skipping {}, which is for other sources: {}",
                    entry.folder.display(),
                    entry.index.sources.changes(&key).join("; ")
                ));
            }
        }
    }
    matches
}

/// Merges one entry, and returns how many records were new.
fn merge(engine: &Engine, plan: &Plan, entry: &Entry) -> Result<usize, Error> {
    let (store, index) = (engine.store(), &entry.index);
    let mut added = 0;
    for (header, history) in entry.journals() {
        let header = tuner_engine::store::journal::place(store, plan, header);
        let path = store.journal_path(plan, &index.sources, &header.environment);
        let lock_path = store.lock_path(&path);
        let unusable = |error| Error::io(&lock_path, error);
        let lock = Lock::private(&lock_path).map_err(unusable)?;
        let announce = || {
            output::say(format_args!(
                "waiting for a process that tunes `{}`",
                index.kernel
            ))
        };
        if !lock.take(LOCK_TIMEOUT, announce).map_err(unusable)? {
            return Err(unusable(std::io::ErrorKind::TimedOut.into()));
        }
        let mut seen = HashSet::new();
        for binary in index.binaries.iter().filter(|it| seen.insert(&it.file)) {
            store.keep_binary(&binary.built.digest, &entry.files[&binary.file]);
        }
        let list = path.with_extension(IMPORTED_EXTENSION);
        let mut journal = Journal::open(store.clone(), path, header);
        let before = added;
        let mut add = |journal: &mut Journal, records: Vec<Record>| {
            added += records.len();
            records.into_iter().for_each(|it| journal.append(it));
            added > before
        };
        let brings_times = history.rule.is_some() || !history.shapes.is_empty();
        if brings_times && plan.space.ranges.is_some() {
            let records = without_disturbed_times(journal.history());
            add(&mut journal, records);
        }
        let mut has_grown = false;
        for (shape, theirs) in &history.shapes {
            let records = new_records(shape, journal.history().shapes.get(shape), theirs);
            has_grown = add(&mut journal, records);
        }
        if let Some(theirs) = &history.rule {
            let better = better_rule(plan, &journal, theirs);
            // The rule comes after the trials, as at the end of a search.
            let is_due = has_grown || journal.history().rule.as_ref() != Some(better);
            let record = is_due.then(|| Record::Rule(Some(better.clone().into())));
            add(&mut journal, Vec::from_iter(record));
        }
        // A build with no compiler needs the default's binaries too, which no verdict names.
        let binaries = index.binaries.iter();
        let binaries: Imported = binaries
            .map(|b| (b.config.clone(), b.built.clone()))
            .collect();
        if !binaries.is_empty() {
            let written = write_atomically(&list, &record::encode(&binaries), Readers::Owner);
            written.map_err(|error| Error::io(&list, error))?;
        }
    }
    store.touch_stamp(&index.sources);
    Ok(added)
}

/// The records that void a search of ranges whose times were taken on a busy device.
fn without_disturbed_times(ours: &History) -> Vec<Record> {
    let disturbed = ours.shapes.iter().filter(|(_, known)| known.disturbed);
    let retimes = disturbed.map(|(shape, _)| Record::Retime(shape.clone()));
    let rule = known_results::is_rule_disturbed(ours).then_some(Record::Rule(None));
    rule.into_iter().chain(retimes).collect()
}

/// The rule that `journal` should have, now that it holds the trials of both sides. A rule that may
/// run comes first, then one that covers the ranges and the space, and then the faster one.
fn better_rule<'a>(plan: &Plan, journal: &'a Journal, theirs: &'a RuleRecord) -> &'a RuleRecord {
    let Some(ours) = &journal.history().rule else {
        return theirs;
    };
    let mut study = Study {
        header: journal.header().clone(),
        history: journal.history().clone(),
        provenance: Provenance::Tuned,
    };
    let mut rank = |record: &RuleRecord| {
        study.history.rule = Some(record.clone());
        let (winners, ending) = (winners_of_rule(plan, &study, &[], &[])?, record.ending()?);
        Some([
            record.rule.covers(plan),
            known_results::has_every_leaf(&winners),
            ending.stop != Stop::Interrupted,
            record.ranges == RuleRecord::digest_ranges(plan),
            !SpaceSummary::of(plan).exceeds(&ending.space),
        ])
    };
    let order = rank(theirs).cmp(&rank(ours));
    let spent = |record: &RuleRecord| record.ending().map(|it| it.spent_ms);
    let order = order.then_with(
        || match ours.rule == theirs.rule && runs_alike(ours, theirs) {
            true => spent(theirs).cmp(&spent(ours)),
            false => log_speedup(ours, theirs).total_cmp(&0.0),
        },
    );
    if order.is_gt() { theirs } else { ours }
}

/// The verdicts of two rules at each shape that both measured.
fn in_common<'a>(
    ours: &'a RuleRecord,
    theirs: &'a RuleRecord,
) -> impl Iterator<Item = (&'a Verdict, &'a Verdict)> {
    let ours: HashMap<_, _> = ours.verdicts.iter().map(|(at, it)| (at, it)).collect();
    (theirs.verdicts.iter()).filter_map(move |(shape, it)| Some((*ours.get(shape)?, it)))
}

fn runs_alike(ours: &RuleRecord, theirs: &RuleRecord) -> bool {
    in_common(ours, theirs).all(|(a, b)| a.winner.config == b.winner.config)
}

/// Above zero if `theirs` is faster, in the geometric mean over the shapes that both measured.
fn log_speedup(ours: &RuleRecord, theirs: &RuleRecord) -> f64 {
    let logs =
        in_common(ours, theirs).map(|(a, b)| (a.winner.score.value / b.winner.score.value).ln());
    logs.filter(|log| log.is_finite()).sum()
}

/// The records that add `theirs` to `ours`. A config that failed on either side stays failed.
fn new_records(
    shape: &NamedShape,
    ours: Option<&ShapeHistory>,
    theirs: &ShapeHistory,
) -> Vec<Record> {
    let nothing = ShapeHistory::default();
    let ours = ours.unwrap_or(&nothing);
    let timed = if ours.disturbed { &nothing } else { ours };

    let mut trials = theirs.trials().to_vec();
    // A resumed search ranks only trials, so the winner needs a trial too.
    let untried = |verdict: &&Verdict| trials.iter().all(|t| t.config != verdict.winner.config);
    trials.extend(theirs.verdict.as_ref().filter(untried).map(winning_trial));
    let tried: HashSet<_> = timed.trials().iter().map(|t| &t.config).collect();
    trials.retain(|trial| {
        !ours.has_failed(&trial.config)
            && (theirs.has_failed(&trial.config) || !tried.contains(&trial.config))
    });

    let is_sound = |verdict: &&Verdict| {
        let config = &verdict.winner.config;
        !ours.has_failed(config) && !theirs.has_failed(config)
    };
    let own = timed.verdict.as_ref().filter(is_sound);
    let is_better = |new: &&Verdict| match own {
        None => true,
        Some(own) if own.winner.config == new.winner.config => new.spent_ms > own.spent_ms,
        Some(own) => new.winner.score.value < own.winner.score.value,
    };
    let new = theirs.verdict.as_ref().filter(is_sound).filter(is_better);
    // New trials would reopen a search whose winner they did not beat.
    let reaffirmed =
        own.filter(|_| theirs.verdict.is_some() && !trials.is_empty() && !timed.moved_on);
    let verdict = new.or(reaffirmed).cloned();

    let retime = ours.disturbed.then(|| Record::Retime(shape.clone()));
    let trials = trials.into_iter();
    let trials = trials.map(|trial| Record::Trial(shape.clone(), trial));
    let verdict = verdict.map(|verdict| Record::Verdict(shape.clone(), verdict));
    retime.into_iter().chain(trials).chain(verdict).collect()
}

fn winning_trial(verdict: &Verdict) -> Trial {
    let winner = verdict.winner.clone();
    let score = Ok(winner.score.score());
    Trial {
        config: winner.config,
        result: Measurement::new(score, Some(winner.built), Stages::default()),
        spent_ms: verdict.spent_ms,
        timeout_ms: None,
    }
}

//! The winners of re-tunes, kept so that later starts need neither a worker nor a journal.

mod load;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::plan::Plan;
use tuner_core::record::{SpaceSummary, decode, encode};
use tuner_core::retuned::{Entry, RuleEntry};
use tuner_core::trial::Binary;
use tuner_engine::artifacts;
use tuner_engine::entries::{self, Build};
use tuner_engine::retune::Retuned;
use tuner_engine::store::Store;
use tuner_recovery::history::CrashHistory;
use tuner_sys::cache;

use self::load::Loader;
pub(crate) use self::load::load_library;
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{Executor, crash_history};
use crate::launch::table::Candidate;

/// The error for a kernel that cannot be re-tuned.
pub(crate) fn cannot<K: Spec>(reason: impl ToString) -> Error {
    Error::Retune {
        kernel: K::NAME,
        reason: reason.to_string(),
    }
}

/// The plan that the program carries.
pub(crate) fn plan<K: Spec>() -> Result<Plan, Error> {
    let mut plan = Plan::from_json(K::PLAN.map_err(cannot::<K>)?);
    let file = |&(path, text): &(&str, &str)| (path.into(), text.into());
    plan.kernel_mut().code.files = K::FILES.iter().map(file).collect();
    Ok(plan)
}

/// What the build embedded for `device`.
fn build<'a, K: Spec>(plan: &'a Plan, device: &'a Device) -> Build<'a> {
    let own = K::WINNERS.iter().filter(|it| it.__record.device == device);
    let winners = own.map(|winner| {
        let fields = K::fields(winner.shape);
        let sizes = fields.as_ref().iter().map(|&size| size as i64);
        (sizes.collect(), winner.config.to_string())
    });
    let rule = K::RULES.iter().find(|rule| rule.device == device);
    Build {
        plan,
        device,
        headers: K::HEADERS,
        winners: winners.collect(),
        rule: rule.map(|rule| rule.digest.into()),
    }
}

/// What one re-tune found: a rule, or winners for single shapes.
pub(crate) struct Found {
    rule: Option<RuleEntry>,
    entries: Vec<Entry>,
    /// By their digests.
    binaries: HashMap<String, Arc<[u8]>>,
}

impl Found {
    /// Loads it all.
    pub fn load<K: Spec, B: Executor>(&self, plan: &Plan, backend: &mut B) -> Vec<Candidate<K, B>> {
        let binary = |digest: &str| self.binaries.get(digest).cloned();
        let mut loader = Loader::new(plan, backend, &binary);
        let mut all = Vec::from_iter(self.entries.iter().filter_map(|it| loader.winner(it)));
        all.extend((self.rule.iter().filter_map(|it| loader.rule(it))).flatten());
        all
    }
}

/// The result of a re-tune on `device`. It is saved too, if the cache can be written.
pub(crate) fn keep<K: Spec>(plan: &Plan, device: &Device, retuned: &Retuned) -> Found {
    let Retuned {
        artifacts,
        barred,
        paused,
        ..
    } = retuned;
    let (build, crashes) = (build::<K>(plan, device), crash_history::<K>(device, 0));
    // A pause may have ended during the re-tune, and must still end these entries.
    let suspects = Vec::from_iter(barred.iter().filter_map(|config| {
        let text = plan.describe_config(config);
        (paused.contains(config) || crashes.suspects(&text)).then_some(text)
    }));
    let constraints = SpaceSummary::of(plan).constraints;
    let (rule, mut binaries) = (artifacts.rules.first(), HashMap::new());
    let entry = |winner: &artifacts::Winner| {
        let image = &artifacts.programs[winner.program?].images[winner.image?];
        let Binary { built, bytes } = &image.binary;
        binaries.insert(built.digest.clone(), bytes.clone());
        Some(Entry {
            device: winner.device.clone(),
            shape: plan.name_shape(&winner.shape),
            config: plan.name_config(&winner.config),
            time_us: winner.score.value,
            default_time_us: winner.default_score.value,
            reusable: winner.reusable,
            bounds: plan.name_bounds(&winner.bounds),
            constraints: constraints.iter().cloned().collect(),
            same_across: plan.name_same_across(),
            digest: built.digest.clone(),
            symbol: built.symbol.clone(),
            replaces: build.at(&winner.shape),
            headers: Some(K::HEADERS.into()),
            suspects: suspects.clone(),
        })
    };
    // Under `same_across`, a winner for one shape runs at others too, and must be right there.
    let is_safe = |winner: &&artifacts::Winner| {
        rule.is_some()
            || K::SAME_ACROSS.is_empty()
            || (winner.reusable && !plan.ties_params_to_same_across())
    };
    let mut entries = Vec::from_iter(artifacts.winners.iter().filter(is_safe).filter_map(entry));
    let rule = rule.map(|rule| RuleEntry {
        rule: rule.stored.clone(),
        winners: std::mem::take(&mut entries),
        replaces: build.rule.clone(),
    });
    if let Some(store) = store() {
        let (folder, is_substitute) = (store.retuned_folder(K::KEY), !paused.is_empty());
        for (digest, bytes) in &binaries {
            store.keep_binary(digest, bytes);
        }
        for entry in &entries {
            let name = build.file_name(plan.shape_from(&entry.shape).as_deref(), is_substitute);
            store.write(&folder.join(name), &encode(entry));
        }
        if let Some(rule) = &rule {
            let name = build.file_name(None, is_substitute);
            store.write(&folder.join(name), &encode(rule));
        }
    }
    Found {
        rule,
        entries,
        binaries,
    }
}

fn store() -> Option<Store> {
    Some(Store::new(cache::folder()?, Arc::new(|_| {})))
}

/// Loads what earlier re-tunes found for `device`, skipping entries that are damaged or stale.
pub(crate) fn recall<K: Spec, B: Executor>(
    backend: &mut B,
    device: &Device,
    crashes: &CrashHistory,
) -> Vec<Candidate<K, B>> {
    let files = store().and_then(|store| store.retuned_folder(K::KEY).read_dir().ok());
    let Some((files, plan)) = files.and_then(|files| Some((files, plan::<K>().ok()?))) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = files.flatten().map(|file| file.path()).collect();
    let is_substitute =
        |path: &PathBuf| path.extension() == Some(entries::SUBSTITUTE_EXTENSION.as_ref());
    paths.retain(|path| path.extension().is_none() || is_substitute(path));
    // Of two winners for one shape, or of two rules, the first runs.
    paths.sort_by_key(|path| (!is_substitute(path), path.clone()));
    let build = build::<K>(&plan, device);
    let is_suspect = |config: &str| crashes.suspects(config);
    let binary = |digest: &str| store()?.binary(digest);
    let mut loader = Loader::new(&plan, backend, &binary);
    // What is refused here must not push the build's winners out.
    let (mut winners, mut rule) = (Vec::new(), None);
    for bytes in paths.iter().filter_map(|path| std::fs::read(path).ok()) {
        if let Some(entry) = decode(&bytes).filter(|it| build.keeps(it, &is_suspect)) {
            winners.extend(loader.winner(&entry).filter(|it| !it.is_refused()));
        } else if rule.is_none() {
            let entry = decode(&bytes).filter(|it| build.keeps_rule(it, &is_suspect));
            let loaded = entry.and_then(|entry| loader.rule(&entry));
            rule = loaded.filter(|all| !all.iter().any(Candidate::is_refused));
        }
    }
    winners.extend(rule.unwrap_or_default());
    winners
}

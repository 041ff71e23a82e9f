//! Whether a journal's trials were compiled from the outside headers that a compile reads now.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::history::History;
use tuner_core::key::Environment;
use tuner_core::record::{FORMAT, Header};

use super::{Engine, ResolvedPlan};
use crate::store::journal::Journal;

/// How the headers that a compile reads now differ from those of some results.
#[derive(Default)]
pub struct HeaderChanges {
    /// The names of the changed headers that are not the system's. Such results are of no use,
    /// like those of another source.
    pub files: BTreeSet<String>,
    /// Whether the system's headers changed. Such results are stale, like those of another compiler.
    pub system: bool,
    /// What the compiles that differ read now.
    now: Vec<HeadersRead>,
}

impl Engine {
    /// Repeats the compiles that `then` lists, unless the cache knows what they would read.
    pub fn header_changes(&self, resolved: &ResolvedPlan, then: &Environment) -> HeaderChanges {
        let mut changes = HeaderChanges::default();
        let Some(source) = resolved.source() else {
            return changes;
        };
        let is_same_compiler = then.compiler == source.toolchain.identity;
        let listed = then.headers.iter();
        for then in listed.filter(|then| is_same_compiler || !then.files.is_empty()) {
            let Some(now) = self.compiler.headers(source, &then.unit, &then.target) else {
                continue;
            };
            let mut files = then.changed_files(&now);
            // Another compiler may read other headers, or fail before it reads any.
            let is_in_both = |name| then.files.contains_key(name) && now.files.contains_key(name);
            files.retain(|&name| is_same_compiler || is_in_both(name));
            let system = is_same_compiler && then.system.is_some() && then.system != now.system;
            if system || !files.is_empty() {
                changes.files.extend(files.into_iter().cloned());
                changes.system |= system;
                changes.now.push(now);
            }
        }
        changes
    }

    /// The digests of the outside headers that the default reads, but for the system's.
    pub(super) fn default_headers(&self, resolved: &ResolvedPlan) -> BTreeMap<String, String> {
        let Ok(Some(it)) = &resolved.compiler else {
            return BTreeMap::new();
        };
        let read = |(_, unit)| (self.compiler).headers(&it.source, unit, &it.portable_target);
        let reads = it.default.parts().into_iter().filter_map(read);
        reads.flat_map(|read| read.files).collect()
    }

    /// [`Self::header_changes`] for a journal in the cache.
    pub(super) fn journal_changes(&self, resolved: &ResolvedPlan, it: &History) -> HeaderChanges {
        match &it.header {
            Some(header) if header.environment.headers.is_empty() => {
                self.unlisted_changes(resolved, &header.environment, it)
            }
            Some(header) => self.header_changes(resolved, &header.environment),
            None => HeaderChanges::default(),
        }
    }

    /// The first release listed no headers. There, only a winner's binary can show that one changed.
    fn unlisted_changes(
        &self,
        resolved: &ResolvedPlan,
        then: &Environment,
        history: &History,
    ) -> HeaderChanges {
        let mut changes = HeaderChanges::default();
        let is_comparable = resolved.environment(&then.device);
        let is_comparable = is_comparable.is_some_and(|now| then.changes(&now).is_empty());
        let Some(source) = resolved.source().filter(|_| is_comparable) else {
            return changes;
        };
        if !source.searches_outside() && self.default_headers(resolved).is_empty() {
            return changes;
        }
        let plan = &*resolved.plan;
        let path = self.store.journal_path(plan, &resolved.key, then);
        let Ok(written) = path.metadata().and_then(|file| file.modified()) else {
            return changes;
        };
        let listed = history.shapes.iter();
        let listed = listed.filter_map(|(shape, known)| Some((shape, known.verdict.as_ref()?)));
        let of_rule = history.rule.iter().flat_map(|rule| &rule.verdicts);
        let verdicts = listed.chain(of_rule.map(|(shape, verdict)| (shape, verdict)));
        let mut seen = HashSet::new();
        let changed = verdicts.filter_map(|(shape, verdict)| {
            let winner = &verdict.winner;
            let (shape, config) = (plan.shape_from(shape)?, plan.config_from(&winner.config)?);
            let unit = plan.at(&then.device, &shape).unit(&config).ok()?;
            seen.insert((unit.clone(), &winner.built.digest))
                .then_some(())?;
            let now = self.compiler.headers(source, &unit, &winner.built.target)?;
            let has_changed = !now.files.is_empty()
                && (self.compiler).has_changed(source, &unit, &winner.built, written);
            has_changed.then_some(now)
        });
        for now in changed {
            changes.files.extend(now.files.keys().cloned());
            changes.now.push(now);
        }
        changes
    }

    /// Opens the journal of the plan's compiler, device and headers, if it lacks none of them.
    pub(super) fn open_journal(&self, resolved: &mut ResolvedPlan) {
        let local = resolved.device.as_ref().ok();
        let Some(environment) = local.and_then(|local| resolved.environment(&local.model)) else {
            resolved.journal = None;
            return;
        };
        let open = |revision| {
            let environment = Environment {
                revision,
                ..environment.clone()
            };
            let path = (self.store).journal_path(&resolved.plan, &resolved.key, &environment);
            let header = Header {
                format: FORMAT,
                kernel: resolved.plan.id(),
                portable: resolved.key.clone(),
                environment,
            };
            let journal = Journal::open(self.store.clone(), path, header);
            let differing = self.journal_changes(resolved, journal.history()).now;
            (journal, differing)
        };
        let (mut journal, mut differing) = open(String::new());
        if !differing.is_empty() || journal.history().header.is_none() {
            let mut others = self.other_journals(resolved, Some(journal.path()));
            let fitting = others.find(
                |(
                    Header {
                        environment: it, ..
                    },
                    history,
                )| {
                    it.device == environment.device
                        && it.changes(&environment).is_empty()
                        && self.journal_changes(resolved, history).now.is_empty()
                },
            );
            if let Some((header, _)) = fitting {
                (journal, differing) = open(header.environment.revision);
            }
        }
        // Processes that read the same headers arrive at the same name, and so share the work.
        while !differing.is_empty() {
            let revision = digest_of(&(&journal.header().environment.revision, differing));
            (journal, differing) = open(revision);
        }
        if let Some(source) = resolved.source() {
            journal.list_headers_of(source.headers.clone());
        }
        resolved.journal = Some(journal);
    }

    /// Reads the plan's journal again, and returns whether it still applies. While it was empty, a
    /// process with other headers may have begun it.
    pub(super) fn catch_up(&self, resolved: &mut ResolvedPlan) -> bool {
        resolved.journal.iter_mut().for_each(Journal::catch_up);
        let applies = |it: &Journal| self.journal_changes(resolved, it.history()).now.is_empty();
        resolved.journal.as_ref().is_none_or(applies)
    }

    /// The journals of the plan's portable key, but for the one at `own`, by name.
    pub(super) fn other_journals<'a>(
        &self,
        resolved: &'a ResolvedPlan,
        own: Option<&std::path::Path>,
    ) -> impl Iterator<Item = (Header, History)> + use<'a> {
        let folder = self.store.kernel_folder(&resolved.plan, &resolved.key);
        let files = folder.read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = files.map(|file| file.path()).collect();
        paths.retain(|path| Some(&**path) != own);
        paths.sort();
        paths.into_iter().filter_map(|path| {
            let history = History::parse(&std::fs::read(path).ok()?);
            let header = history.header.clone()?;
            let applies = header.format <= FORMAT && header.portable == resolved.key;
            applies.then_some((header, history))
        })
    }

    /// The fewest changes of outside headers that keep some journal of the plan from being used,
    /// one sentence each.
    pub fn changed_headers(&self, resolved: &ResolvedPlan) -> Vec<String> {
        let journals = self.other_journals(resolved, resolved.journal.as_ref().map(Journal::path));
        let changes = journals.map(|(_, history)| self.journal_changes(resolved, &history).files);
        let fewest = changes
            .filter(|it| !it.is_empty())
            .min_by_key(BTreeSet::len);
        let names = fewest.into_iter().flatten();
        names.map(|name| format!("{name} changed")).collect()
    }
}

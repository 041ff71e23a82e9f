//! What is known of one kernel, from the cache and from bundles. Builds and commands all ask here,
//! so they agree.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::key::PortableKey;
use tuner_core::plan::{Config, Plan, Shape, Unit};
use tuner_core::record::{self, NamedConfig, RuleRecord};
use tuner_core::trial::{Binary, BinaryInfo};
use tuner_engine::artifacts::{Artifacts, Provenance};
use tuner_engine::engine::artifacts::BinarySource;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::session::TuneRequest;
use tuner_engine::winners::{KnownWinner, Study, known_winners, listed_winners, winners_of_rule};
use tuner_engine::{backends, suspects};

use crate::bundle::Bundle;

/// The extension of the list, beside a journal, of the binaries that `import` brought with it.
pub(crate) const IMPORTED_EXTENSION: &str = "imported";

/// The content of that list.
pub(crate) type Imported = Vec<(NamedConfig, BinaryInfo)>;

/// One kernel's results, on all devices.
pub(crate) struct KnownResults {
    plan: Arc<Plan>,
    /// The cache's journals, then the bundles'.
    pub studies: Vec<Study>,
    /// The configs that are suspected of a crash, and so are excluded from winning.
    pub barred: Vec<Config>,
    /// The bundle's folder that a study came from, by the study's index.
    shipped: BTreeMap<usize, PathBuf>,
    /// The binaries that came from other machines, each with its device.
    pub prebuilt: Vec<(Device, Config, Binary)>,
    /// The devices that a bundle has for other sources, by what has changed since.
    outdated: BTreeMap<String, Vec<String>>,
}

impl KnownResults {
    /// No results, as if no machine had ever tuned the kernel.
    pub fn none(resolved: &ResolvedPlan) -> Self {
        Self {
            plan: resolved.plan.clone(),
            studies: Vec::new(),
            barred: Vec::new(),
            shipped: BTreeMap::new(),
            prebuilt: Vec::new(),
            outdated: BTreeMap::new(),
        }
    }

    /// What the cache and `bundle` hold.
    pub fn gather(engine: &Engine, resolved: &ResolvedPlan, bundle: &Bundle) -> Self {
        let mut results = Self::none(resolved);
        results.studies = engine.studies(resolved);
        results.barred = suspects::barred(resolved);
        results.add_imported(engine, resolved);
        results.add_bundle(resolved, bundle);
        results
    }

    fn add_imported(&mut self, engine: &Engine, resolved: &ResolvedPlan) {
        let store = engine.store();
        for Study { header, .. } in &self.studies {
            let journal = store.journal_path(&self.plan, &resolved.key, &header.environment);
            let list = std::fs::read(journal.with_extension(IMPORTED_EXTENSION));
            let list: Option<Imported> = list.ok().and_then(|line| record::decode(&line));
            let prebuilt = list.into_iter().flatten().filter_map(|(config, built)| {
                let bytes = store.binary(&built.digest)?;
                let device = header.environment.device.clone();
                let config = self.plan.config_from(&config)?;
                Some((device, config, Binary { built, bytes }))
            });
            self.prebuilt.extend(prebuilt);
        }
    }

    /// Adds the entries of `bundle` that are about this kernel.
    pub fn add_bundle(&mut self, resolved: &ResolvedPlan, bundle: &Bundle) {
        let id = self.plan.id();
        for entry in bundle.entries.iter().filter(|e| e.index.kernel == id) {
            let index = &entry.index;
            if index.sources != resolved.key {
                let changes = index.sources.changes(&resolved.key).join("; ");
                let devices = self.outdated.entry(changes).or_default();
                devices.push(index.device.name.to_string());
                continue;
            }
            for (header, history) in entry.journals() {
                let study = Study {
                    provenance: resolved.provenance(&header, Provenance::Shipped),
                    header,
                    history,
                };
                if let Some(why) = why_unsuited(&self.plan, &study) {
                    let devices = self.outdated.entry(why.into()).or_default();
                    devices.push(index.device.name.to_string());
                    devices.dedup();
                }
                self.shipped
                    .insert(self.studies.len(), entry.folder.clone());
                self.studies.push(study);
            }
            let prebuilt = index.binaries.iter().filter_map(|listed| {
                let binary = Binary {
                    built: listed.built.clone(),
                    bytes: entry.files[&listed.file].clone(),
                };
                let config = self.plan.config_from(&listed.config)?;
                Some((index.device.clone(), config, binary))
            });
            self.prebuilt.extend(prebuilt);
        }
    }

    /// The most reliable winner for each device and shape.
    pub fn winners(&self) -> Vec<KnownWinner<'_>> {
        known_winners(&self.plan, &self.studies, &self.barred)
    }

    /// The bundle's folder that `study` came from; `None` if it is the cache's.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn shipped_in(&self, study: &Study) -> Option<&Path> {
        let mut shipped = self.shipped.iter();
        let (_, folder) = shipped.find(|&(&at, _)| std::ptr::eq(&self.studies[at], study))?;
        Some(folder)
    }

    /// One sentence for each part of a bundle that is for other sources.
    pub fn outdated(&self) -> Vec<String> {
        let sentence = |(changes, devices): (_, &Vec<String>)| {
            format!(
                "the bundle for `{}` on {} is stale, and not used: {changes}",
                self.plan.id(),
                devices.join(", ")
            )
        };
        self.outdated.iter().map(sentence).collect()
    }

    /// The shipped winners for this machine's device that no search of its own has taken over from.
    fn shipped_here(&self, resolved: &ResolvedPlan) -> Vec<KnownWinner<'_>> {
        let Some(here) = local_device(resolved) else {
            return Vec::new();
        };
        let studies = self.shipped.keys().map(|&at| &self.studies[at]);
        let studies: Vec<_> = studies
            .filter(|it| it.header.environment.device == *here)
            .collect();
        if studies.is_empty() {
            return Vec::new();
        }
        let mut best = self.winners();
        best.retain(|it| it.device() == here);
        if self.plan.space.ranges.is_some() {
            best.retain(|it| it.study.provenance != Provenance::Tuned);
            let is_shipped =
                |it: &KnownWinner| studies.iter().any(|&own| std::ptr::eq(own, it.study));
            return match best.first() {
                Some(first) if !is_shipped(first) => (studies.iter())
                    .find_map(|it| winners_of_rule(&self.plan, it, &self.studies, &self.barred))
                    .unwrap_or_default(),
                _ => best,
            };
        }
        best.retain(|it| it.study.provenance == Provenance::Tuned);
        let tuned: HashSet<_> = best.iter().map(|it| &it.shape).collect();
        let mut shipped = BTreeMap::new();
        for study in studies {
            for (index, winner) in listed_winners(&self.plan, study, &self.studies, &self.barred) {
                shipped.entry(index).or_insert(winner);
            }
        }
        let shipped = shipped.into_values();
        shipped.filter(|it| !tuned.contains(&it.shape)).collect()
    }

    /// What a build confirms first: those of them that no machine has confirmed.
    pub fn confirmation_request(&self, resolved: &ResolvedPlan) -> TuneRequest {
        let mut winners = self.shipped_here(resolved);
        winners.retain(|it| {
            let default = self.plan.at(it.device(), &it.shape).default_config();
            let is_challenger = self.plan.as_kernel().is_some()
                && default.is_ok_and(|default| default != it.config);
            // No release has written a rule without confirming its winners.
            is_challenger && it.confirmation().is_none() && it.rule.is_none()
        });
        let with_shape = |it: KnownWinner| (it.shape.clone(), it.verdict.winner.clone());
        TuneRequest {
            shipped: winners.into_iter().map(with_shape).collect(),
            ..TuneRequest::default()
        }
    }

    /// What a build tunes: every shape but those with a shipped winner for this machine's device,
    /// whatever the compiler. A search that this machine has taken over goes on. Ranges are tuned
    /// as a whole, unless the shipped rule settles them.
    pub fn build_request(&self, resolved: &ResolvedPlan) -> TuneRequest {
        let shipped = self.shipped_here(resolved);
        let mut shapes = self.plan.space.shapes.clone();
        if self.plan.space.ranges.is_none() {
            let settled: HashSet<_> = shipped.iter().map(|it| &it.shape).collect();
            shapes.retain(|shape| !settled.contains(shape));
        } else if settle_ranges(&self.plan, &Vec::from_iter(&shipped)) {
            shapes.clear();
        }
        TuneRequest {
            shapes,
            barred: self.barred.clone(),
            ..TuneRequest::default()
        }
    }

    /// All that a program embeds to run `winners`, and the default.
    pub fn collect_artifacts(
        &self,
        engine: &Engine,
        resolved: &ResolvedPlan,
        winners: &[KnownWinner],
    ) -> tuner_engine::error::Result<Artifacts> {
        let plan = &*self.plan;
        let backend = backends::of(plan.kind());
        let usable = self.prebuilt.iter().filter(|_| plan.as_kernel().is_some());
        let usable = usable.filter(|(device, ..)| backend.can_embed(device, engine.site()));
        let mut binaries = EmbeddableBinaries::default();
        for (device, config, binary) in usable {
            if let Ok(unit) = plan.at(device, &plan.space.shapes[0]).unit(config) {
                binaries.by_unit.entry(unit).or_default().push(binary);
                binaries.by_digest.insert(&binary.built.digest, binary);
            }
        }
        engine.collect_artifacts(resolved, winners, Some(&binaries))
    }
}

/// The prebuilt binaries that this build can embed.
#[derive(Default)]
struct EmbeddableBinaries<'a> {
    by_unit: HashMap<Unit, Vec<&'a Binary>>,
    by_digest: HashMap<&'a str, &'a Binary>,
}

impl BinarySource for EmbeddableBinaries<'_> {
    fn binary(&self, digest: &str) -> Option<Arc<[u8]>> {
        Some(self.by_digest.get(digest)?.bytes.clone())
    }

    fn defaults(&self, unit: &Unit) -> Vec<Binary> {
        let fitting = self.by_unit.get(unit).into_iter().flatten();
        fitting.map(|&binary| binary.clone()).collect()
    }
}

/// Why a bundle's `study`, which is for these sources, gives the plan no winner as `shapes` now is.
fn why_unsuited(plan: &Plan, study: &Study) -> Option<&'static str> {
    let has_verdicts = || study.history.shapes.values().any(|it| it.verdict.is_some());
    match (&plan.space.ranges, &study.history.rule) {
        (None, None) => None,
        (None, Some(_)) => Some("it has a rule, and the kernel now only lists shapes"),
        (Some(_), None) => has_verdicts().then_some("it has no rule, and the kernel now needs one"),
        (Some(_), Some(record)) if record.rule.same_across != plan.name_same_across() => {
            Some("`same_across` changed")
        }
        (Some(_), Some(_)) => winners_of_rule(plan, study, &[], &[])
            .is_none()
            .then_some("its rule does not suit the kernel's fields, parameters or `max_binaries`"),
    }
}

/// Whether `winners`, which are those of one rule, include each that the rule picks.
pub(crate) fn has_every_leaf<'w, 'a: 'w>(
    winners: impl IntoIterator<Item = &'w KnownWinner<'a>>,
) -> bool {
    let mut winners = winners.into_iter().peekable();
    let Some(known) = winners.peek().copied().and_then(|it| it.rule.as_ref()) else {
        return false;
    };
    let shapes: HashSet<_> = winners.map(|it| &it.shape).collect();
    let mut leaves = known.rule.tree.leaves().into_iter().flatten();
    leaves.all(|leaf| shapes.contains(leaf))
}

/// Whether the `winners` of one rule serve all of the plan's ranges and listed shapes.
pub(crate) fn serve_ranges(plan: &Plan, winners: &[&KnownWinner]) -> bool {
    let Some(known) = winners.first().and_then(|it| it.rule.as_ref()) else {
        return false;
    };
    let is_inside = |shape: &Shape| {
        let pick = known.rule.pick(plan.at(winners[0].device(), shape));
        pick.is_some_and(|it| it.is_inside)
    };
    known.record.rule.covers(plan)
        && has_every_leaf(winners.iter().copied())
        && unmeasured(plan, winners).all(is_inside)
}

/// The listed shapes of a kernel with ranges that have none of `winners`.
fn unmeasured<'a>(plan: &'a Plan, winners: &[&'a KnownWinner]) -> impl Iterator<Item = &'a Shape> {
    let measured: HashSet<_> = winners.iter().map(|it| &it.shape).collect();
    let listed = plan.space.ranges.iter().flat_map(|it| &it.listed);
    listed.filter(move |shape| !measured.contains(shape))
}

/// Whether the `winners` of one rule leave a build nothing to tune. As with listed shapes, only more
/// shapes or a lost winner do: a larger space or budget does not.
fn settle_ranges(plan: &Plan, winners: &[&KnownWinner]) -> bool {
    let rule = winners.first().and_then(|it| it.rule.as_ref());
    let is_unchanged = rule.is_some_and(|it| it.record.ranges == RuleRecord::digest_ranges(plan));
    serve_ranges(plan, winners) && (is_unchanged || unmeasured(plan, winners).next().is_none())
}

/// Whether something else used the device while the shapes of the rule in `history` were timed.
#[cfg(feature = "cli")]
pub(crate) fn is_rule_disturbed(history: &tuner_core::history::History) -> bool {
    let mut measured = history.rule.iter().flat_map(|rule| &rule.verdicts);
    measured.any(|(shape, _)| history.shapes.get(shape).is_some_and(|it| it.disturbed))
}

/// This machine's device for the kernel, if it has one.
pub(crate) fn local_device(resolved: &ResolvedPlan) -> Option<&Device> {
    resolved.device.as_ref().ok().map(|local| &local.model)
}

/// The cache's name for the record of which sources a kernel was last tuned from. Journals cannot
/// tell that, because all checkouts and packages share them.
fn note_name(engine: &Engine, plan: &Plan) -> String {
    let root = engine.site().root.to_string_lossy();
    digest_of(&("last tuned", root, plan.id()))
}

/// The sources that this checkout's kernel was last tuned from.
pub(crate) fn last_tuned(engine: &Engine, plan: &Plan) -> Option<PortableKey> {
    engine.store().recall(&note_name(engine, plan))
}

/// Notes that the kernel is tuned as it is now, so that `status` can later name what changed.
pub(crate) fn note_tuned(engine: &Engine, resolved: &ResolvedPlan) {
    if last_tuned(engine, &resolved.plan).as_ref() != Some(&resolved.key) {
        let name = note_name(engine, &resolved.plan);
        engine.store().remember(&name, &resolved.key);
    }
}

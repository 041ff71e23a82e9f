//! What is known of one kernel, from the cache and from bundles. Builds and commands all ask here,
//! so they agree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tuner_runtime::__private::Device;
use tuner_runtime::__private::assemble::Shelf;
use tuner_runtime::__private::assembly::{Assembly, Provenance};
use tuner_runtime::__private::fault::Fault;
use tuner_runtime::__private::findings::{Finding, Study, findings};
use tuner_runtime::__private::key::{Portable, digest_of};
use tuner_runtime::__private::plan::{Config, Plan, Shape, Unit};
use tuner_runtime::__private::session::Order;
use tuner_runtime::__private::store::record::{self, NamedConfig};
use tuner_runtime::__private::suspects;
use tuner_runtime::__private::trial::{Binary, Built};
use tuner_runtime::__private::workshop::{Survey, Workshop};

use crate::bundle::Bundle;

/// The extension of the list, beside a journal, of the binaries that `import` brought with it.
pub(crate) const IMPORTED_EXTENSION: &str = "imported";

/// The content of that list.
pub(crate) type Imported = Vec<(NamedConfig, Built)>;

/// One kernel's results, on all devices.
pub(crate) struct Knowledge {
    plan: Arc<Plan>,
    /// The cache's journals, then the bundles'.
    pub studies: Vec<Study>,
    /// The suspects of crashes, which may not win.
    pub barred: Vec<Config>,
    /// The bundle's folder that a study came from, by the study's index.
    shipped: BTreeMap<usize, PathBuf>,
    /// The binaries that came from other machines, each with its device.
    pub carried: Vec<(Device, Config, Binary)>,
    /// The devices that a bundle has for other sources, by what has changed since.
    outdated: BTreeMap<String, Vec<String>>,
}

impl Knowledge {
    /// Nothing, as if no machine had ever tuned the kernel.
    pub fn none(survey: &Survey) -> Self {
        Self {
            plan: survey.plan.clone(),
            studies: Vec::new(),
            barred: Vec::new(),
            shipped: BTreeMap::new(),
            carried: Vec::new(),
            outdated: BTreeMap::new(),
        }
    }

    /// What the cache and `bundle` hold.
    pub fn gather(workshop: &Workshop, survey: &Survey, bundle: &Bundle) -> Self {
        let mut knowledge = Self::none(survey);
        knowledge.studies = workshop.studies(survey);
        knowledge.barred = suspects::barred(survey);
        knowledge.add_imported(workshop, survey);
        knowledge.add_bundle(survey, bundle);
        knowledge
    }

    fn add_imported(&mut self, workshop: &Workshop, survey: &Survey) {
        let store = workshop.store();
        for Study { header, .. } in &self.studies {
            let journal = store.journal_path(&self.plan, &survey.key, &header.environment);
            let list = std::fs::read(journal.with_extension(IMPORTED_EXTENSION));
            let list: Option<Imported> = list.ok().and_then(|line| record::decode(&line));
            let carried = list.into_iter().flatten().filter_map(|(config, built)| {
                let bytes = store.binary(&built.digest)?;
                let device = header.environment.device.clone();
                let config = self.plan.config_from(&config)?;
                Some((device, config, Binary { built, bytes }))
            });
            self.carried.extend(carried);
        }
    }

    /// Adds the entries of `bundle` that are about this kernel.
    pub fn add_bundle(&mut self, survey: &Survey, bundle: &Bundle) {
        let id = self.plan.id();
        for entry in bundle.entries.iter().filter(|e| e.index.kernel == id) {
            let index = &entry.index;
            if index.sources != survey.key {
                let changes = index.sources.changes(&survey.key).join("; ");
                let devices = self.outdated.entry(changes).or_default();
                devices.push(index.device.name.to_string());
                continue;
            }
            for (header, history) in entry.journals() {
                self.shipped
                    .insert(self.studies.len(), entry.folder.clone());
                self.studies.push(Study {
                    provenance: survey.provenance(&header, Provenance::Shipped),
                    header,
                    history,
                });
            }
            let carried = index.binaries.iter().filter_map(|listed| {
                let binary = Binary {
                    built: listed.built.clone(),
                    bytes: entry.files[&listed.file].clone(),
                };
                let config = self.plan.config_from(&listed.config)?;
                Some((index.device.clone(), config, binary))
            });
            self.carried.extend(carried);
        }
    }

    /// The best-founded winner for each device and shape.
    pub fn findings(&self) -> Vec<Finding<'_>> {
        findings(&self.plan, &self.studies, &self.barred)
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

    /// What a build tunes: every shape but those with a shipped winner for this machine's device,
    /// whatever the compiler. A search that this machine has taken over goes on.
    pub fn build_order(&self, survey: &Survey) -> Order {
        let here = survey.card.as_ref().ok().map(|card| &card.device);
        let shipped = self.shipped.keys().map(|&at| self.studies[at].clone());
        let shipped: Vec<_> = shipped.collect();
        let shipped = findings(&self.plan, &shipped, &self.barred);
        let best = self.findings();
        let is_settled = |shape: &Shape| {
            let is_here = |found: &&Finding| {
                found.shape == shape && Some(&found.study.header.environment.device) == here
            };
            let mut best = best.iter().filter(is_here);
            shipped.iter().any(|found| is_here(&found))
                && !best.any(|found| found.study.provenance == Provenance::Tuned)
        };
        let shapes = self.plan.shapes.iter();
        Order {
            shapes: shapes.filter(|shape| !is_settled(shape)).cloned().collect(),
            barred: self.barred.clone(),
            ..Order::default()
        }
    }

    /// All that a program embeds to run `findings`, and the default.
    pub fn assemble(
        &self,
        workshop: &Workshop,
        survey: &Survey,
        findings: &[Finding],
    ) -> Result<Assembly, Fault> {
        let backend = self.plan.kind.backend();
        let usable = self.carried.iter();
        let usable = usable.filter(|(device, ..)| backend.can_embed(device, workshop.site()));
        let stock = usable.filter_map(|(device, config, binary)| {
            let unit = self.plan.at(device, &self.plan.shapes[0]).unit(config);
            Some((unit.ok()?, binary))
        });
        workshop.assemble(survey, findings, Some(&Stock(stock.collect())))
    }
}

/// The carried binaries that this build can embed.
struct Stock<'a>(Vec<(Unit, &'a Binary)>);

impl Shelf for Stock<'_> {
    fn binary(&self, digest: &str) -> Option<Arc<[u8]>> {
        let mut binaries = self.0.iter().map(|(_, binary)| binary);
        let binary = binaries.find(|binary| binary.built.digest == digest)?;
        Some(binary.bytes.clone())
    }

    fn defaults(&self, unit: &Unit) -> Vec<Binary> {
        let fitting = self.0.iter().filter(|(own, _)| own == unit);
        fitting.map(|&(_, binary)| binary.clone()).collect()
    }
}

/// Names the note of what a kernel was last tuned from. Journals are shared by all checkouts and
/// packages, so they cannot tell whose past they are.
fn note_name(workshop: &Workshop, plan: &Plan) -> String {
    let root = workshop.site().root.to_string_lossy();
    digest_of(&("last tuned", root, plan.id()))
}

/// The sources that this checkout's kernel was last tuned from.
pub(crate) fn last_tuned(workshop: &Workshop, plan: &Plan) -> Option<Portable> {
    workshop.store().recall(&note_name(workshop, plan))
}

/// Notes that the kernel is tuned as it is now, so that `status` can later name what changed.
pub(crate) fn note_tuned(workshop: &Workshop, survey: &Survey) {
    if last_tuned(workshop, &survey.plan).as_ref() != Some(&survey.key) {
        let name = note_name(workshop, &survey.plan);
        workshop.store().remember(&name, &survey.key);
    }
}

//! `export`

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;
use tuner_core::device::Device;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::Plan;
use tuner_core::record::{NamedShape, Stop, Verdict};
use tuner_core::select::Bound;
use tuner_core::trial::Binary;
use tuner_engine::backends;
use tuner_engine::engine::{Engine, ResolvedPlan};
use tuner_engine::winners::{KnownWinner, Study, bounds};

use super::output;
use super::results::{device_of, paused_winners};
use super::scope::{self, Scope};
use crate::bundle::{Bundle, Draft, Entry, Finished, leftovers};
use crate::error::{Error, error};
use crate::known_results::{self, KnownResults};
use crate::package::{self, Package};

/// Write the winners and their binaries as a bundle, for builds with no GPU and no toolkit
///
/// What the bundle has for other devices stays, unless it is for other sources.
#[derive(clap::Args)]
pub struct Export {
    /// Where to write; with several packages, each gets a folder in it [default: tuned/ beside
    /// tuner.toml, which builds read]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Leave the binaries out, so that a build compiles them
    #[arg(long)]
    no_binaries: bool,
    /// Add every trial, so that tuning can go on elsewhere after `import`
    #[arg(long)]
    trials: bool,
}

/// The change to one bundle. All are worked out before any is made.
struct Update {
    root: PathBuf,
    written: Vec<Finished>,
    kept: Vec<Entry>,
    /// What was there and does not stay.
    superseded: Vec<Entry>,
}

/// One kernel, and all that is known of it.
struct Subject<'a> {
    package: &'a Package,
    engine: &'a Engine,
    resolved: &'a ResolvedPlan,
    results: &'a KnownResults,
}

impl Export {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let packages = scope.packages()?;
        let mut updates = Vec::new();
        for package in &packages {
            let root = match &self.folder {
                Some(folder) if packages.len() > 1 => folder.join(&package.name),
                Some(folder) => folder.clone(),
                None if package::is_fetched(&package.spec.root) => {
                    return Err(error!(
                        "`{}` is a dependency that Cargo fetched, so its folder must not change\n\
                         help: name another folder, and `import` that where the package is built",
                        package.name
                    ));
                }
                None => package.bundle_folder(),
            };
            updates.push(self.prepare(package, root)?);
        }
        let is_empty = |update: &Update| update.written.is_empty() && update.kept.is_empty();
        if updates.iter().all(is_empty) {
            return Err(Error::new(
                "there is nothing to export\nhelp: run `cargo tuner retune` first, on an idle device",
            ));
        }
        updates.iter().try_for_each(Update::apply)?;
        print(&updates, scope.json);
        Ok(ExitCode::SUCCESS)
    }

    fn prepare(&self, package: &Package, root: PathBuf) -> Result<Update, Error> {
        let mut present = Bundle::read(&root)?;
        let mut engine = scope::engine(package)?;
        let mut update = Update {
            root,
            written: Vec::new(),
            kept: Vec::new(),
            superseded: Vec::new(),
        };
        for resolved in &package.resolve(&mut engine, Some("an export measures nothing"))? {
            let id = resolved.plan.id();
            let earlier = present.for_kernel(&engine, resolved);
            let mut results = KnownResults::gather(&engine, resolved, &earlier);
            results.add_bundle(resolved, &package.bundle()?.for_kernel(&engine, resolved));
            drop_disturbed(resolved, &mut results.studies);
            let subject = Subject {
                package,
                engine: &engine,
                resolved,
                results: &results,
            };
            let winners = results.winners();
            paused_winners(resolved, &winners)
                .iter()
                .for_each(output::warn);
            let devices = results.studies.iter().map(device_of);
            let (mut kept, written_before) = (Vec::new(), update.written.len());
            for device in devices.collect::<BTreeSet<_>>() {
                let own = winners.iter().filter(|f| f.device() == device);
                let own: Vec<_> = own.cloned().collect();
                let unfinished = self.trials.then(|| subject.unfinished(device, &own));
                let unfinished = unfinished.unwrap_or_default();
                let sources = own.iter().map(|found| found.study);
                let sources = sources.chain(unfinished.iter().map(|&(study, _)| study));
                let folders: BTreeSet<_> = sources.map(|study| results.shipped_in(study)).collect();
                let is_present = |folder| present.entries.iter().any(|it| it.folder == folder);
                match Vec::from_iter(folders)[..] {
                    [] => {}
                    // Another machine's entry stays byte for byte, so that its owner's next change merges.
                    [Some(folder)] if is_present(folder) => kept.push(folder),
                    _ => {
                        let draft = self.draft(&subject, device, &own, &unfinished)?;
                        update.written.push(draft.finish(&update.root)?);
                    }
                }
            }
            if kept.is_empty() && update.written.len() == written_before {
                output::warn(format_args!("`{id}` has no winner to export"));
                continue;
            }
            for entry in (present.entries).extract_if(.., |entry| entry.index.kernel == id) {
                match kept.contains(&entry.folder.as_path()) {
                    true => update.kept.push(entry),
                    false => update.superseded.push(entry),
                }
            }
        }
        Ok(update)
    }

    fn draft<'a>(
        &self,
        subject: &Subject,
        device: &Device,
        winners: &[KnownWinner<'a>],
        unfinished: &[(&'a Study, &NamedShape)],
    ) -> Result<Draft<'a>, Error> {
        let plan = &*subject.resolved.plan;
        let mut draft = Draft::new(plan.id(), subject.resolved.key.clone(), device.clone());
        let rule = winners.first().and_then(|found| found.rule.as_ref());
        if let Some(rule) = rule {
            draft.add_rule(rule.record);
            if winners[0].verdict.stop == Stop::Interrupted {
                output::warn(format_args!(
                    "the search of the ranges of `{}` on {} was interrupted, so its rule is only the best so far",
                    plan.id(),
                    device.name
                ));
            }
        }
        let bounds = bounds(plan, winners);
        let states_bounds = !self.trials && bounds != bounds_without_trials(plan, winners);
        for (found, bounds) in winners.iter().zip(bounds) {
            let mut verdict: Verdict = found.verdict.clone();
            // These depend on trials at other shapes, which the bundle may leave out.
            verdict.winner.reusable = found.is_reusable();
            if states_bounds {
                verdict.winner.bounds = Some(plan.name_bounds(&bounds));
            }
            if verdict.stop == Stop::Interrupted && rule.is_none() {
                output::warn(format_args!(
                    "the search of `{}` at {} was interrupted, so its winner is only the best so far",
                    plan.id(),
                    plan.describe_shape(&found.shape)
                ));
            }
            let (shape, trials) = (plan.name_shape(&found.shape), found.known.trials());
            let trials = if self.trials { trials } else { &[] };
            draft.add_shape(
                shape,
                &found.study.header.environment,
                Some(verdict),
                trials,
            );
        }
        for &(study, shape) in unfinished {
            let trials = study.history.shapes[shape].trials();
            draft.add_shape(shape.clone(), &study.header.environment, None, trials);
        }
        if !self.no_binaries && plan.as_kernel().is_some() {
            subject.add_binaries(&mut draft, device, winners)?;
        }
        Ok(draft)
    }
}

/// The bounds that a build works out from the verdicts of `winners` alone.
fn bounds_without_trials(plan: &Plan, winners: &[KnownWinner]) -> Vec<Vec<Bound>> {
    let no_trials = ShapeHistory::default();
    let mut bare: Vec<KnownWinner> = winners.to_vec();
    bare.iter_mut().for_each(|it| it.known = &no_trials);
    bounds(plan, &bare)
}

/// Times that were taken on a busy device would look final in a bundle.
fn drop_disturbed(resolved: &ResolvedPlan, studies: &mut [Study]) {
    let plan = &*resolved.plan;
    for Study {
        header, history, ..
    } in studies
    {
        let warn = |place: String| {
            output::warn(format_args!(
                "leaving out `{}`{place} on {}: something else used the device while it was timed. Run `retune` again",
                plan.id(),
                header.environment.device.name
            ));
        };
        if plan.space.ranges.is_some() && known_results::is_rule_disturbed(history) {
            warn(String::new());
            *history = Default::default();
        }
        history.shapes.retain(|shape, known| {
            if known.disturbed && plan.space.ranges.is_none() {
                warn(format!(" at {}", output::assignments(shape)));
            }
            !known.disturbed
        });
    }
}

impl<'a> Subject<'a> {
    /// The shapes that have trials on `device` but no winner, each with the study that has them.
    fn unfinished(
        &self,
        device: &Device,
        winners: &[KnownWinner<'a>],
    ) -> Vec<(&'a Study, &'a NamedShape)> {
        let plan = &*self.resolved.plan;
        let studies = self.results.studies.iter();
        let studies: Vec<_> = studies.filter(|it| device_of(it) == device).collect();
        let mut open = Vec::new();
        if plan.space.ranges.is_some() {
            // All that one search of the ranges has tried belongs together.
            let begun = studies.into_iter().find(|it| !it.history.shapes.is_empty());
            if let Some(study) = winners.first().map(|it| it.study).or(begun) {
                let tried = study.history.shapes.iter();
                let tried = tried.filter(|(_, known)| !known.trials().is_empty());
                open.extend(tried.map(|(shape, _)| (study, shape)));
            }
        } else {
            open.extend(plan.space.shapes.iter().filter_map(|shape| {
                let named = plan.name_shape(shape);
                let with_key =
                    |&it: &&'a Study| Some((it, it.history.shapes.get_key_value(&named)?.0));
                studies.iter().find_map(with_key)
            }));
        }
        let won: HashSet<_> = winners
            .iter()
            .map(|it| plan.name_shape(&it.shape))
            .collect();
        open.retain(|(_, shape)| !won.contains(*shape));
        open
    }

    /// Adds the winners' binaries as they were measured, and the default's.
    fn add_binaries(
        &self,
        draft: &mut Draft,
        device: &Device,
        winners: &[KnownWinner],
    ) -> Result<(), Error> {
        let plan = &*self.resolved.plan;
        let artifacts = (self.results)
            .collect_artifacts(self.engine, self.resolved, winners)
            .map_err(|error| self.package.explain(plan, error))?;
        let mut digests = BTreeSet::new();
        let mut add = |config: &[i64], binary: Binary| {
            digests.insert(binary.built.digest.clone());
            if draft.add_binary(plan.name_config(config), binary) {
                output::warn(format_args!(
                    "the binary of `{}` with {} is too large for a bundle, so a build will compile it",
                    plan.id(),
                    plan.describe_config(config)
                ));
            }
        };
        for program in artifacts.programs {
            for image in program.images {
                add(&program.config, image.binary);
            }
        }
        // This machine cannot assemble for a CPU of another kind, but can pass on what it was given.
        if !backends::of(plan.kind()).can_embed(device, self.engine.site()) {
            let prebuilt = self.results.prebuilt.iter();
            for (_, config, binary) in prebuilt.filter(|(own, ..)| own == device) {
                add(config, binary.clone());
            }
        }
        for found in winners {
            // One warning is enough for a binary that won at several shapes.
            if digests.insert(found.verdict.winner.built.digest.clone()) {
                output::warn(format_args!(
                    "the binary that won for `{}` at {} on {} is lost, so a build will compile it; `retune --fresh` there makes it again",
                    plan.id(),
                    plan.describe_shape(&found.shape),
                    device.name
                ));
            }
        }
        Ok(())
    }
}

impl Update {
    fn successor(&self, folder: &Path) -> Option<&Entry> {
        let mut entries = self.written.iter().map(|it| &it.entry);
        entries.find(|entry| entry.folder == folder)
    }

    fn apply(&self) -> Result<(), Error> {
        for entry in &self.written {
            entry.write(&self.root)?;
        }
        let mut superseded = self.superseded.iter();
        superseded.try_for_each(|entry| entry.remove(self.successor(&entry.folder)))?;
        leftovers::remove(&self.root)
    }
}

fn print(updates: &[Update], as_json: bool) {
    let mut entries = Vec::new();
    for update in updates {
        let removed = update.superseded.iter();
        let removed = removed.filter(|entry| update.successor(&entry.folder).is_none());
        entries.extend(update.written.iter().map(|it| ("wrote", &it.entry)));
        entries.extend(update.kept.iter().map(|entry| ("kept", entry)));
        entries.extend(removed.map(|entry| ("removed", entry)));
    }
    let mut rows = Vec::new();
    for (action, Entry { folder, index, .. }) in entries {
        let winners = index.shapes().flat_map(|shape| &shape.verdict).count();
        let (folder, binaries) = (folder.to_string_lossy(), index.binaries.len());
        if !as_json {
            output::line(match action {
                "removed" => format!("removed {folder}, which no longer matches"),
                _ => format!("{action} {folder} (winners: {winners}, binaries: {binaries})"),
            });
        }
        rows.push(json!({
            "action": action, "folder": folder, "kernel": index.kernel,
            "device": index.device.name, "winners": winners, "binaries": binaries,
        }));
    }
    if as_json {
        output::print_json(json!({ "entries": rows }));
    }
}

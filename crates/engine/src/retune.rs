//! One re-tune: the engine, driven with no Cargo and no source tree.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use tuner_core::device::Device;
use tuner_core::digest::digest_of;
use tuner_core::plan::{Config, Plan};
use tuner_core::trial::Outcome;
use tuner_recovery::history::CrashHistory;
use tuner_recovery::marks;
use tuner_sys::scratch::ScratchFolder;
use tuner_sys::sync::lock;

use crate::artifacts::Artifacts;
use crate::collective::Collective;
use crate::engine::{Engine, EngineOptions, ResolvedPlan};
use crate::error::{Error, OrUnavailable, Result};
use crate::session::TuneRequest;
use crate::store::Store;
use crate::store::journal::Journal;
use crate::suspects::{self, Suspect};
use crate::winners::{Study, bounds, known_winners};

/// What to tune. The plan holds the shapes and the budget.
pub struct Job {
    /// The kernel.
    pub plan: Plan,
    /// The content of each of the plan's data files.
    pub data: &'static [&'static [u8]],
    /// The model of device to tune on.
    pub device: Device,
}

/// The result of a job.
pub struct Retuned {
    /// The winners on the job's device.
    pub artifacts: Artifacts,
    /// The configs that were kept from winning.
    pub barred: Vec<Config>,
    /// Those of them that are only paused. If there are any, the winners are their substitutes.
    pub paused: Vec<Config>,
    /// What kept it from tuning every shape.
    pub error: Option<Error>,
}

impl Job {
    /// Tries the suspects in `crashes`, and then tunes without them.
    pub fn run(mut self, crashes: &CrashHistory) -> Result<Retuned> {
        let start = crate::clock::now();
        let (_folder, mut engine) = self.open()?;
        let deadline = start.checked_add(self.plan.effort.budget);
        let shapes = self.plan.space.shapes.clone();
        let device = marks::device_field(&self.device);
        engine.only_device = Some(self.device);
        let mut resolved = resolve(&mut engine, self.plan)?;
        resolved.measurable()?;
        try_suspects(&mut engine, &resolved, crashes, deadline);

        let barred = suspects::barred(&resolved);
        let here = suspects::list(&resolved).into_iter();
        let here = here.filter(|it| it.device == device).map(|it| it.config);
        let paused: Vec<_> = here.filter(|config| !barred.contains(config)).collect();
        if !paused.is_empty() {
            switch_to_copy(engine.store(), &mut resolved, &paused);
        }
        let request = TuneRequest {
            shapes,
            barred: [barred, paused.clone()].concat(),
            ..TuneRequest::default()
        };
        let measured = engine.measured;
        let error = engine.tune(&mut resolved, &request).err();
        let has_changed = engine.measured > measured && paused.is_empty();
        let retuned = Retuned::collect(engine, &resolved, request, error, has_changed)?;
        Ok(Retuned { paused, ..retuned })
    }

    /// The same on every rank of a group, where this one's device has the id `local`.
    pub fn run_in_group(mut self, collective: &Collective, local: &str) -> Result<Retuned> {
        let opened = self.open().and_then(|(folder, mut engine)| {
            let mut local_devices = engine.local_devices(self.plan.kind())?.into_iter();
            let local = local_devices
                .find(|other| other.id == local)
                .ok_or(Error::unavailable("its workers do not see its device"))?;
            let resolved = resolve(&mut engine, self.plan)?;
            Ok((folder, engine, resolved, local))
        });
        let (_folder, mut engine, mut resolved, local) = collective.agree(opened)?;
        engine.join(collective, &mut resolved, &local)?;
        let barred = collective.gather(&suspects::barred(&resolved))?;
        let request = TuneRequest {
            shapes: resolved.plan.space.shapes.clone(),
            barred: barred.concat(),
            ..TuneRequest::default()
        };
        let written = |resolved: &ResolvedPlan| {
            Some(resolved.journal.as_ref()?.path().metadata().ok()?.len())
        };
        let before = written(&resolved);
        let error = engine
            .tune_in_group(collective, &mut resolved, Ok(local), &request)
            .err();
        let has_changed = written(&resolved) != before;
        Retuned::collect(engine, &resolved, request, error, has_changed)
    }

    fn open(&mut self) -> Result<(ScratchFolder, Engine)> {
        let folder = scratch_folder().and_then(|folder| {
            self.lay_out_data(folder.path())?;
            Ok(folder)
        });
        let folder = folder.or_unavailable("cannot write temporary files")?;
        let engine = Engine::new(EngineOptions {
            root: folder.path().into(),
            scratch_in: folder.path().into(),
            cross_target: None,
            archs: Vec::new(),
            jobs: None,
            under_cargo: false,
            observer: Arc::new(|_| {}),
        })?;
        Ok((folder, engine))
    }

    /// Writes the embedded data files to `folder`, and points the plan at them.
    fn lay_out_data(&mut self, folder: &Path) -> std::io::Result<()> {
        let files = self.plan.kernel_mut().data_files_mut();
        for (index, (file, content)) in files.zip(self.data).enumerate() {
            file.path = folder.join(format!("data-{index}"));
            std::fs::write(&file.path, content)?;
        }
        Ok(())
    }
}

impl Retuned {
    /// What the plan's journal holds now. If it `has_changed`, the next build runs its script again.
    fn collect(
        mut engine: Engine,
        resolved: &ResolvedPlan,
        request: TuneRequest,
        error: Option<Error>,
        has_changed: bool,
    ) -> Result<Self> {
        engine.release_devices();
        if has_changed {
            engine.store().touch_stamp(&resolved.key);
        }
        // The plan's own journal comes first.
        let mut studies = engine.studies(resolved);
        studies.truncate(resolved.journal.iter().len());
        let found = known_winners(&resolved.plan, &studies, &request.barred);
        let mut artifacts = engine.collect_artifacts(resolved, &found, None)?;
        if resolved.plan.space.ranges.is_none() {
            set_bounds(&mut artifacts, &resolved.plan, &studies);
        }
        Ok(Self {
            artifacts,
            barred: request.barred,
            paused: Vec::new(),
            error,
        })
    }
}

/// Bounds each winner by its trials at every shape in `studies`, and not only at those of the job.
fn set_bounds(artifacts: &mut Artifacts, plan: &Plan, studies: &[Study]) {
    let named = studies.iter().flat_map(|study| study.history.shapes.keys());
    let mut wider = plan.clone();
    wider.space.shapes = named.filter_map(|shape| plan.shape_from(shape)).collect();
    let found = known_winners(&wider, studies, &[]);
    let shapes = found.iter().map(|winner| &winner.shape);
    let mut by_shape: HashMap<_, _> = shapes.zip(bounds(&wider, &found)).collect();
    for winner in &mut artifacts.winners {
        winner.bounds = by_shape.remove(&winner.shape).unwrap_or_default();
    }
}

/// Has the search go on in a copy of the journal, so that the `paused` configs stay the winners in
/// the journal itself. A later start finds the copy again, unless the journal has changed.
fn switch_to_copy(store: &Arc<Store>, resolved: &mut ResolvedPlan, paused: &[Config]) {
    let Some(journal) = &mut resolved.journal else {
        return;
    };
    let bytes = std::fs::read(journal.path()).unwrap_or_default();
    let name = digest_of(&(journal.header(), bytes.len(), paused));
    let folder = store.retuned_folder(&digest_of(&resolved.key));
    let copy = folder.join("search").with_extension(name);
    if !copy.exists() {
        store.write(&copy, &bytes);
    }
    *journal = Journal::open(store.clone(), copy, journal.header().clone());
}

/// Runs each suspect once at the shape that it died on. One that faults again is the cause, which
/// clears those that were only in flight beside it.
fn try_suspects(
    engine: &mut Engine,
    resolved: &ResolvedPlan,
    crashes: &CrashHistory,
    deadline: Option<Instant>,
) {
    for mark in crashes.marks().filter(|mark| !mark.tried) {
        if let Some(Suspect {
            config,
            shape: Some(shape),
            ..
        }) = Suspect::of(&resolved.plan, mark)
        {
            // If it cannot be tried, or the mark not changed, it stays a suspect.
            _ = match engine.try_once(resolved, &shape, config, deadline) {
                Ok(Some(Outcome::Crashed | Outcome::OutOfBounds)) => mark.amend("cause"),
                Ok(Some(_)) | Err(Error::Spec(_)) => mark.amend("tried"),
                Ok(None) | Err(_) => Ok(()),
            };
        }
    }
}

/// A temporary folder that also goes if the program exits in the middle of the job.
fn scratch_folder() -> std::io::Result<ScratchFolder> {
    // Jobs take turns, so there is one at most.
    static LATEST: Mutex<Option<(u32, PathBuf)>> = Mutex::new(None);
    static HOOK: Once = Once::new();
    extern "C" fn remove() {
        if let Ok(Some((owner, folder))) = LATEST.try_lock().as_deref()
            && *owner == std::process::id()
        {
            _ = std::fs::remove_dir_all(folder);
        }
    }
    HOOK.call_once(|| tuner_sys::process::at_exit(remove));
    let folder = ScratchFolder::new(&std::env::temp_dir())?;
    *lock(&LATEST) = Some((std::process::id(), folder.path().into()));
    Ok(folder)
}

fn resolve(engine: &mut Engine, mut plan: Plan) -> Result<ResolvedPlan> {
    // A running program names its own shapes.
    plan.space.awaits_shapes = false;
    let resolved = engine.resolve(vec![plan], None).remove(0);
    resolved.check_default().map(|()| resolved)
}

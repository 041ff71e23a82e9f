//! One re-tune: the engine, driven with no Cargo and no source tree.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use crate::device::Device;
use crate::engine::assembly::Assembly;
use crate::engine::findings::findings;
use crate::engine::group::Circle;
use crate::engine::lab::Halt;
use crate::engine::plan::{Config, Plan};
use crate::engine::session::Order;
use crate::engine::trial::Outcome;
use crate::engine::workshop::{Settings, Survey, Workshop};
use crate::recovery::lock;
use crate::recovery::suspects::{self, Suspect};
use crate::recovery::witness::Docket;

/// What to tune. The plan holds the shapes and the budget.
pub(super) struct Job {
    pub plan: Plan,
    /// The content of each of the plan's data files.
    pub data: &'static [&'static [u8]],
    pub device: Device,
}

/// What a job came to.
pub(super) struct Harvest {
    /// The winners on the job's device.
    pub assembly: Assembly,
    /// The configs that were kept from winning.
    pub barred: Vec<Config>,
    /// What kept it from tuning every shape.
    pub halt: Option<String>,
}

impl Job {
    pub fn run(mut self, docket: &Docket) -> Result<Harvest, String> {
        let start = Instant::now();
        let (_folder, mut workshop) = self.open()?;
        let deadline = start.checked_add(self.plan.effort.budget);
        let shapes = self.plan.shapes.clone();
        let mut survey = workshop.survey_on(self.plan, &self.device)?;
        try_suspects(&mut workshop, &survey, docket, deadline);

        let order = Order {
            shapes,
            barred: suspects::barred(&survey),
            ..Order::default()
        };
        let measured = workshop.measured;
        let halt = workshop.tune(&mut survey, &order).err();
        let is_news = workshop.measured > measured;
        Harvest::reap(workshop, &survey, order, halt, is_news)
    }

    /// The same on every rank of a group, where this one's device is `card`.
    pub fn run_in_group(mut self, circle: &Circle, card: &str) -> Result<Harvest, String> {
        let opened = self.open().and_then(|(folder, mut workshop)| {
            let mut cards = workshop.cards(self.plan.kind)?.into_iter();
            let card = cards
                .find(|other| other.id == card)
                .ok_or("its workers do not see its device")?;
            let surveys = workshop.survey(vec![self.plan], None);
            let survey = surveys.map_err(|(_, fault)| fault.to_string())?.remove(0);
            Ok((folder, workshop, survey, card))
        });
        let (_folder, mut workshop, mut survey, card) = circle.agree(opened).map_err(describe)?;
        workshop
            .join(circle, &mut survey, &card)
            .map_err(describe)?;
        let barred = circle
            .gather(&suspects::barred(&survey))
            .map_err(describe)?;
        let order = Order {
            shapes: survey.plan.shapes.clone(),
            barred: barred.concat(),
            ..Order::default()
        };
        let written =
            |survey: &Survey| Some(survey.journal.as_ref()?.path().metadata().ok()?.len());
        let before = written(&survey);
        let halt = workshop
            .tune_in_group(circle, &mut survey, Ok(card), &order)
            .err();
        Harvest::reap(workshop, &survey, order, halt, written(&survey) != before)
    }

    fn open(&mut self) -> Result<(tempfile::TempDir, Workshop), String> {
        let folder = scratch_folder().and_then(|folder| {
            self.lay_out_data(folder.path())?;
            Ok(folder)
        });
        let folder = folder.map_err(|error| format!("cannot write temporary files: {error}"))?;
        let workshop = Workshop::new(Settings {
            root: folder.path().into(),
            scratch_in: folder.path().into(),
            cross_target: None,
            archs: Vec::new(),
            jobs: None,
            under_cargo: false,
            observer: Arc::new(|_| {}),
        })?;
        Ok((folder, workshop))
    }

    /// Writes the embedded data files to `folder`, and points the plan at them.
    fn lay_out_data(&mut self, folder: &Path) -> std::io::Result<()> {
        for (index, (file, content)) in self.plan.data_files_mut().zip(self.data).enumerate() {
            file.path = folder.join(format!("data-{index}"));
            std::fs::write(&file.path, content)?;
        }
        Ok(())
    }
}

impl Harvest {
    /// What the survey's journal holds now. If that `is_news`, the next build takes it up.
    fn reap(
        mut workshop: Workshop,
        survey: &Survey,
        order: Order,
        halt: Option<Halt>,
        is_news: bool,
    ) -> Result<Self, String> {
        workshop.release_devices();
        if is_news {
            workshop.store().touch_stamp(&survey.key);
        }
        let mut studies = workshop.studies(survey);
        let own = survey.journal.as_ref().map(|journal| journal.header());
        studies.retain(|study| Some(&study.header) == own);
        let found = findings(&survey.plan, &studies, &order.barred);
        let assembly = workshop.assemble(survey, &found, None);
        Ok(Self {
            assembly: assembly.map_err(|fault| fault.to_string())?,
            barred: order.barred,
            halt: halt.map(describe),
        })
    }
}

fn describe(halt: Halt) -> String {
    match halt {
        Halt::Fault(fault) => fault.to_string(),
        Halt::Unavailable(why) => why,
    }
}

/// Runs each suspect once at the shape that it died on. One that faults again is the cause, which
/// clears those that were only in flight beside it.
fn try_suspects(
    workshop: &mut Workshop,
    survey: &Survey,
    docket: &Docket,
    deadline: Option<Instant>,
) {
    for mark in docket.marks().filter(|mark| !mark.tried) {
        if let Some(Suspect {
            config,
            shape: Some(shape),
            ..
        }) = Suspect::of(&survey.plan, mark)
        {
            // If it cannot be tried, or the mark not changed, it stays a suspect.
            _ = match workshop.try_once(survey, &shape, config, deadline) {
                Ok(Some(Outcome::Crashed | Outcome::OutOfBounds)) => mark.amend("cause"),
                Ok(Some(_)) | Err(Halt::Fault(_)) => mark.amend("tried"),
                Ok(None) | Err(Halt::Unavailable(_)) => Ok(()),
            };
        }
    }
}

/// A temporary folder that also goes if the program exits in the middle of the job.
fn scratch_folder() -> std::io::Result<tempfile::TempDir> {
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
    // SAFETY: it only keeps the function's address.
    HOOK.call_once(|| _ = unsafe { libc::atexit(remove) });
    let folder = tempfile::Builder::new().prefix("tuner-").tempdir()?;
    *lock(&LATEST) = Some((std::process::id(), folder.path().into()));
    Ok(folder)
}

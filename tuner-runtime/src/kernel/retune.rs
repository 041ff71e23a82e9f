//! Tunes a loaded kernel again, from the plan that the program carries, and switches it over.

mod group;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tuner_core::plan::{Plan, Shape};
use tuner_core::retuned::Entry;
use tuner_engine::retune::Job;
use tuner_engine::worker;
use tuner_sys::env::Variable;
use tuner_sys::sync::lock;

use super::{Core, LoadedKernel};
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{Executor, crash_history};
use crate::launch::table::Table;
use crate::retuned::{self, cannot, plan};

/// The first line of `main` in a program that re-tunes at run time.
///
/// Workers are this executable started again. In one of those, this call does not return. After
/// it, a kernel that finds a suspect when it is loaded re-tunes in the background.
pub fn init() {
    worker::serve_if_worker();
}

/// A re-tune in the background. It goes on if this is dropped.
#[derive(Debug)]
pub struct Retuning(JoinHandle<Result<(), Error>>);

impl Retuning {
    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Waits until the kernel has switched to the new winners.
    ///
    /// # Errors
    /// [`Error::Retune`], which says what kept it from tuning. The kernel runs as it did before.
    pub fn wait(self) -> Result<(), Error> {
        let outcome = self.0.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<K: Spec, B: Executor> LoadedKernel<K, B> {
    /// Starts to tune for `shapes`, or for the spec's if there are none.
    pub fn retune(&self, shapes: &[K::Shape], budget: Duration) -> Result<Retuning, Error> {
        let job = self.job(shapes, Some(budget))?;
        let core = Arc::clone(&self.0);
        spawn::<K>(move || core.run_job(job))
    }

    /// Starts to tune if no new winner has replaced a suspect yet, and the program allows it.
    pub(crate) fn replace_suspects(&self) {
        let shapes = self.table().shapes_to_retune();
        if !shapes.is_empty()
            && self.table().device.ranks.is_one()
            && let Ok(job) = self.job(&shapes, None)
        {
            let core = Arc::clone(&self.0);
            // No caller waits for the result, so a failure is printed.
            let warn = |error: &Error| eprintln!("warning: {error}");
            _ = spawn::<K>(move || core.run_job(job).inspect_err(warn)).inspect_err(warn);
        }
    }

    fn job(&self, shapes: &[K::Shape], budget: Option<Duration>) -> Result<Job, Error> {
        if !worker::is_initialised() {
            return Err(cannot::<K>(
                "`tuner_runtime::init()` must be the first line of `main`",
            ));
        }
        if let Some(mode @ ("off" | "cached")) = Variable::Mode.text().as_deref() {
            return Err(cannot::<K>(format!("`TUNER_MODE` is `{mode}`")));
        }
        if !self.0.runs_winners {
            return Err(cannot::<K>("only the default was loaded"));
        }
        let mut plan = plan::<K>()?;
        plan.effort.budget = budget.unwrap_or(plan.effort.budget);
        if !shapes.is_empty() {
            plan.space.shapes.clear();
        }
        for &shape in shapes {
            let fields = K::fields(shape);
            let sizes = fields.as_ref().iter().map(|&size| i64::try_from(size));
            let shape: Result<Shape, _> = sizes.collect();
            let shape =
                shape.map_err(|_| cannot::<K>("a field of the shape does not fit in `i64`"))?;
            if !plan.space.shapes.contains(&shape) {
                plan.space.shapes.push(shape);
            }
        }
        Ok(Job {
            plan,
            data: K::DATA,
            device: self.table().device.clone(),
        })
    }
}

fn spawn<K: Spec>(
    work: impl FnOnce() -> Result<(), Error> + Send + 'static,
) -> Result<Retuning, Error> {
    let thread = thread::Builder::new().name("tuner-retune".into());
    thread.spawn(work).map(Retuning).map_err(cannot::<K>)
}

impl<K: Spec, B: Executor> Core<K, B> {
    fn run_job(&self, job: Job) -> Result<(), Error> {
        // Two at once would only wait for each other's device, with twice the workers.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        let (plan, device) = (job.plan.clone(), job.device.clone());
        let retuned = job.run(&crash_history::<K>(&device, 0));
        let retuned = retuned.map_err(cannot::<K>)?;
        let entries = retuned::keep::<K>(&plan, &retuned);
        if let Some(backend) = &mut *self.backend() {
            self.selector
                .replace(self.revised(backend, &plan, &entries));
        }
        let error = retuned.error;
        error.map_or(Ok(()), |reason| Err(cannot::<K>(reason)))
    }

    /// The present table, with `entries` loaded into it.
    fn revised(&self, backend: &mut B, plan: &Plan, entries: &[(Entry, Arc<[u8]>)]) -> Table<K, B> {
        let load =
            |(entry, binary): &(Entry, Arc<[u8]>)| retuned::load(entry, plan, backend, binary);
        let retuned = entries.iter().filter_map(load).collect();
        let table = self.selector.table();
        table.revised(retuned, &crash_history::<K>(&table.device, backend.scope()))
    }
}

//! Tunes a loaded kernel again, from the plan that the program carries, and switches it over.

mod group;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tuner_core::plan::{Plan, Shape};
use tuner_engine::retune::Job;
use tuner_engine::worker;
use tuner_sys::env::Variable;
use tuner_sys::sync::lock;

use super::{Core, LoadedKernel};
use crate::error::Error;
use crate::launch::embedded::Spec;
use crate::launch::load::{Executor, crash_history};
use crate::launch::table::Table;
use crate::retuned::{self, Found, cannot, plan};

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
        let jobs = self.jobs(shapes, shapes.is_empty(), Some(budget))?;
        let core = Arc::clone(&self.0);
        spawn::<K>(move || core.run_jobs(jobs))
    }

    /// Starts to tune if no new winner has replaced a suspect yet, and the program allows it.
    pub(crate) fn replace_suspects(&self) {
        let (shapes, has_rule) = self.table().suspects_to_replace();
        if (has_rule || !shapes.is_empty())
            && self.table().device.ranks.is_one()
            && let Ok(jobs) = self.jobs(&shapes, has_rule, None)
        {
            let core = Arc::clone(&self.0);
            // No caller waits for the result, so a failure is printed.
            let warn = |error: &Error| crate::error::warn(error);
            _ = spawn::<K>(move || core.run_jobs(jobs).inspect_err(warn)).inspect_err(warn);
        }
    }

    /// The jobs that tune `shapes` and, if `with_spec`, what tuner.toml has. They share the budget.
    fn jobs(
        &self,
        shapes: &[K::Shape],
        with_spec: bool,
        budget: Option<Duration>,
    ) -> Result<Vec<Job>, Error> {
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
        let plan = plan::<K>()?;
        let sizes = |&shape: &K::Shape| {
            let fields = K::fields(shape);
            let sizes = fields.as_ref().iter().map(|&size| i64::try_from(size));
            sizes.collect::<Result<Shape, _>>()
        };
        let shapes: Result<_, _> = shapes.iter().map(sizes).collect();
        let shapes =
            shapes.map_err(|_| cannot::<K>("a field of the shape does not fit in `i64`"))?;
        let plans = plans_to_tune(&plan, shapes, with_spec);
        let budget = budget.unwrap_or(plan.effort.budget) / plans.len().max(1) as u32;
        let job = |mut plan: Plan| {
            plan.effort.budget = budget;
            Job {
                plan,
                data: K::DATA,
                device: self.table().device.clone(),
            }
        };
        Ok(plans.into_iter().map(job).collect())
    }
}

/// `plan` itself if `with_spec`, and a plan that lists `shapes`.
///
/// Under `same_across`, a shape that the spec's shapes share a config with cannot be tuned alone, so
/// it asks for `plan`. Of other shapes that share a config, the first is tuned.
fn plans_to_tune(plan: &Plan, mut shapes: Vec<Shape>, mut with_spec: bool) -> Vec<Plan> {
    let mut seen = HashSet::new();
    shapes.retain(|shape| seen.insert(plan.name_deciding_fields(shape)));
    if let Some(ranges) = &plan.space.ranges
        && !ranges.same_across.is_empty()
    {
        shapes.retain(|shape| !ranges.hold_like(shape));
        with_spec |= shapes.len() < seen.len();
    }
    let listed = (!shapes.is_empty()).then(|| {
        let mut listed = plan.clone();
        (listed.space.shapes, listed.space.ranges) = (shapes, None);
        listed
    });
    with_spec
        .then(|| plan.clone())
        .into_iter()
        .chain(listed)
        .collect()
}

fn spawn<K: Spec>(
    work: impl FnOnce() -> Result<(), Error> + Send + 'static,
) -> Result<Retuning, Error> {
    let thread = thread::Builder::new().name("tuner-retune".into());
    thread.spawn(work).map(Retuning).map_err(cannot::<K>)
}

impl<K: Spec, B: Executor> Core<K, B> {
    /// Runs all of `jobs`, and returns the first error.
    fn run_jobs(&self, jobs: Vec<Job>) -> Result<(), Error> {
        // Two at once would only wait for each other's device, with twice the workers.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        let results = Vec::from_iter(jobs.into_iter().map(|job| self.run_job(job)));
        results.into_iter().collect()
    }

    fn run_job(&self, job: Job) -> Result<(), Error> {
        let (plan, device) = (plan::<K>()?, job.device.clone());
        let retuned = job.run(&crash_history::<K>(&device, 0));
        let retuned = retuned.map_err(cannot::<K>)?;
        let found = retuned::keep::<K>(&plan, &device, &retuned);
        if let Some(backend) = &mut *self.backend() {
            self.selector.replace(self.revised(backend, &plan, &found));
        }
        let error = retuned.error;
        error.map_or(Ok(()), |reason| Err(cannot::<K>(reason)))
    }

    /// The present table, with what was `found` loaded into it.
    fn revised(&self, backend: &mut B, plan: &Plan, found: &Found) -> Table<K, B> {
        let retuned = found.load(plan, backend);
        let table = self.selector.table();
        table.revised(retuned, &crash_history::<K>(&table.device, backend.scope()))
    }
}

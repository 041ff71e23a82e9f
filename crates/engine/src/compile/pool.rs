//! Runs the queue's tasks in worker processes, and keeps what comes of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant, SystemTime};

use tuner_core::digest::digest_of;
use tuner_core::trial::{Binary, BinaryInfo, Failure, Outcome};
use tuner_sys::fork::ForkServer;
use tuner_sys::sync::lock;

use super::Compiled;
use super::inputs::{InputCache, Inputs};
use super::packed::PackedBinaries;
use super::queue::{Job, Queue, Task};
use crate::backend::Site;
use crate::clock;
use crate::dependencies;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::worker::{CompileOrder, Reply, Request, Worker};

/// A compile that has ended.
#[derive(Clone)]
pub struct Done {
    pub result: Result<Compiled>,
    pub inputs: Option<Arc<Inputs>>,
    /// The time that it took, until a receiver has been told.
    pub took: Duration,
}

#[derive(Default)]
pub struct State {
    pub queue: Queue,
    pub done: HashMap<String, Done>,
    pub idle: Vec<Worker>,
    /// Tasks under way. The first runs on the slot that this process owns, the rest on `tokens`.
    pub running: usize,
    /// While this is set no task starts, so that jobs which are submitted together can share one.
    pub is_held: bool,
    tokens: Vec<jobserver::Acquired>,
    tokens_requested: usize,
    pub jobserver: Option<jobserver::HelperThread>,
}

pub struct Pool {
    pub site: Site,
    pub store: Arc<Store>,
    pub inputs: InputCache,
    pub packed: PackedBinaries,
    pub jobs: usize,
    pub state: Mutex<State>,
    /// Forks the workers whose compiler is a library, so that they can share precompiled headers.
    pub server: Mutex<Option<Arc<ForkServer>>>,
}

impl Pool {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The compile `key`, if the cache has it and what it read is still the same.
    pub fn recall(&self, key: &str) -> Option<Done> {
        let (built, mismatch, inputs): (BinaryInfo, _, String) = self.store.recall(key)?;
        let inputs = Some(self.inputs.recall(&inputs)?);
        let bytes = self.store.binary(&built.digest)?;
        let binary = Binary { built, bytes };
        Some(Done {
            result: Ok(Compiled { binary, mismatch }),
            inputs,
            took: Duration::ZERO,
        })
    }

    /// Puts into the cache what came of `jobs`, whose compile read `files` at `start` or later.
    fn keep(
        &self,
        jobs: &[Arc<Job>],
        results: &[Option<Result<Compiled>>],
        files: &[PathBuf],
        start: SystemTime,
    ) -> Arc<Inputs> {
        let missing = match &results[0] {
            Some(Err(Error::Candidate(failure))) => dependencies::missing(&failure.detail),
            _ => None,
        };
        let inputs = self.inputs.record(&jobs[0].source, files, missing, start);
        let mut kept = None;
        for (job, result) in jobs.iter().zip(results) {
            match result {
                Some(Ok(Compiled { binary, mismatch })) => {
                    let digest = &binary.built.digest;
                    if kept.replace(digest) != Some(digest) {
                        self.store.keep_binary(digest, &binary.bytes);
                    }
                    let record = (&binary.built, mismatch, &inputs.id);
                    self.store.remember(&job.key, &record);
                }
                Some(Err(Error::Candidate(_))) => {
                    self.store.remember(&failure_key(&job.key), &inputs.id);
                }
                _ => {}
            }
        }
        inputs
    }

    pub fn receive_token(pool: &Weak<Self>, token: std::io::Result<jobserver::Acquired>) {
        if let (Some(pool), Ok(token)) = (pool.upgrade(), token) {
            let mut state = pool.lock();
            state.tokens_requested -= 1;
            state.tokens.push(token);
            pool.dispatch(&mut state);
        }
    }

    /// Starts what there are slots for, asks for the tokens that are lacking and returns the rest.
    pub fn dispatch(self: &Arc<Self>, state: &mut State) {
        if state.is_held {
            return;
        }
        let slots = if state.jobserver.is_some() {
            self.jobs.min(state.tokens.len() + 1)
        } else {
            self.jobs
        };
        while state.running < slots
            && let Some(task) = state.queue.take(self.jobs)
        {
            state.running += 1;
            let is_forked = match &task {
                Task::Precompile(job) => job.is_for_library(),
                Task::Compile(jobs) => jobs[0].is_for_library(),
            };
            let idle = state
                .idle
                .iter()
                .rposition(|it| it.is_forked() == is_forked);
            let (pool, worker) = (self.clone(), idle.map(|at| state.idle.remove(at)));
            std::thread::spawn(move || match task {
                Task::Precompile(job) => pool.precompile(job, worker),
                Task::Compile(jobs) => pool.compile(&jobs, worker),
            });
        }
        state.tokens.truncate(state.running.saturating_sub(1));
        if let Some(jobserver) = &state.jobserver {
            let wanted = self.jobs.min(state.running + state.queue.ready());
            while state.tokens.len() + state.tokens_requested + 1 < wanted {
                jobserver.request_token();
                state.tokens_requested += 1;
            }
        }
    }

    /// Gives back a task's slot and its worker.
    fn release(self: &Arc<Self>, mut state: MutexGuard<State>, worker: Option<Worker>) {
        state.idle.extend(worker);
        state.running -= 1;
        self.dispatch(&mut state);
    }

    fn precompile(self: &Arc<Self>, job: Arc<Job>, mut worker: Option<Worker>) {
        let is_unwanted = || job.is_abandoned() && !self.lock().queue.has_family_of(&job);
        let request = Request::Precompile(order(std::slice::from_ref(&job)));
        // Whatever fails here shows again in the compiles.
        let reply = self.ask(&job, &request, &mut worker, &is_unwanted);
        let mut state = self.lock();
        match reply {
            Ok((Reply::Precompiled(has_batches), _)) => state.queue.precompiled(&job, has_batches),
            Err(Error::Abandoned) => state.queue.forget_family(&job),
            _ => state.queue.precompiled(&job, false),
        }
        self.release(state, worker);
    }

    fn compile(self: &Arc<Self>, jobs: &[Arc<Job>], mut worker: Option<Worker>) {
        let start = Instant::now();
        let first_read = self
            .lock()
            .queue
            .precompiled_at()
            .filter(|_| jobs[0].family.is_some());
        let first_read = first_read.unwrap_or_else(SystemTime::now);
        // A compiler that dies once may have been killed from outside.
        let results = match self.attempt(jobs, &mut worker) {
            Err(Error::WorkerLost(it)) if it.outcome == Outcome::Crashed && jobs.len() == 1 => {
                self.attempt(jobs, &mut worker)
            }
            other => other,
        };
        let results: Vec<_> = match results {
            Ok(results) => results.into_iter().map(|it| it.map(Ok)).collect(),
            // It gave way, was split, or is no longer in the queue.
            Err(Error::Abandoned) => vec![None; jobs.len()],
            Err(error) if jobs.len() == 1 => vec![Some(Err(explain(error)))],
            // Only a compile of its own tells whether a unit is at fault.
            Err(_) => vec![None; jobs.len()],
        };
        let took = start.elapsed();
        let files = (worker.as_ref()).and_then(|it| dependencies::take_report(&self.site, it.id()));
        let inputs = files.map(|files| self.keep(jobs, &results, &files, first_read));

        let mut state = self.lock();
        let made = results.iter().flatten().flatten().count();
        state.queue.learn(&jobs[0], jobs.len(), made, took);
        let mut deliveries = Vec::new();
        for (job, result) in jobs.iter().zip(results) {
            let Some(result) = result else {
                state.queue.retry_alone(job);
                continue;
            };
            let Some(entry) = state.queue.finish(job) else {
                continue;
            };
            // Only the first receiver is charged the time.
            let mut took = took / jobs.len() as u32;
            for (source, deliver) in entry.receivers {
                let delivery = (result.clone(), std::mem::take(&mut took));
                deliveries.push((job, source, deliver, delivery));
            }
            if !matches!(result, Err(Error::Unavailable(_))) {
                let inputs = inputs.clone();
                let done = Done {
                    result,
                    inputs,
                    took,
                };
                state.done.insert(job.key.clone(), done);
            }
        }
        self.release(state, worker);
        for (job, source, deliver, delivery) in deliveries {
            source.note(job.unit.as_ref(), &job.target, inputs.as_ref());
            deliver(delivery);
        }
    }

    /// The binary of each job, or `None` for one of several that got none.
    fn attempt(
        &self,
        jobs: &[Arc<Job>],
        slot: &mut Option<Worker>,
    ) -> Result<Vec<Option<Compiled>>> {
        let start = clock::now();
        let is_unwanted = || {
            let queue = &mut self.lock().queue;
            jobs.iter().all(|job| job.is_abandoned())
                || queue.must_give_way(&jobs[0])
                || queue.must_split(jobs, clock::since(start))
        };
        match self.ask(&jobs[0], &Request::Compile(order(jobs)), slot, &is_unwanted)? {
            (Reply::Compiled(products), bytes) => {
                let compiled = |(built, mismatch, range)| Compiled {
                    binary: Binary {
                        built,
                        bytes: <[u8]>::to_vec(&bytes[range]).into(),
                    },
                    mismatch,
                };
                Ok(products.into_iter().map(|it| it.map(compiled)).collect())
            }
            (other, _) => Err(Error::Unavailable(format!(
                "a compile worker answered {other:?}"
            ))),
        }
    }

    /// Has the worker in `slot`, or else a new one, answer a request about `job`. It is left there
    /// only if it can be used again.
    fn ask(
        &self,
        job: &Job,
        request: &Request,
        slot: &mut Option<Worker>,
        abandon: &dyn Fn() -> bool,
    ) -> Result<(Reply, Vec<u8>)> {
        let forked = || job.is_for_library().then(|| self.fork())?;
        let worker = slot.take().or_else(forked);
        let mut worker = worker.map_or_else(|| Worker::spawn(&self.site), Ok)?;
        worker.use_plan(&job.source.plan, &self.site);
        worker.post(request, &[]);
        let reply = worker.wait(Duration::MAX, abandon);
        if !matches!(reply, Err(Error::WorkerLost(_) | Error::Abandoned)) {
            *slot = Some(worker);
        }
        reply
    }

    /// A worker from the server. If that has died, the next call starts another.
    fn fork(&self) -> Option<Worker> {
        let mut server = lock(&self.server);
        let running = server.take();
        let running = running.or_else(|| Worker::start_server(&self.site).ok().map(Arc::new))?;
        let worker = Worker::fork(&running, &self.site).ok()?;
        *server = Some(running);
        Some(worker)
    }
}

impl Job {
    /// Whether its compiler is a library that the worker loads.
    fn is_for_library(&self) -> bool {
        self.source.toolchain.command.is_empty()
    }
}

fn order(jobs: &[Arc<Job>]) -> CompileOrder {
    let Job { source, target, .. } = &*jobs[0];
    CompileOrder {
        toolchain: (*source.toolchain).clone(),
        units: jobs.iter().filter_map(|job| job.unit.clone()).collect(),
        target: target.clone(),
        neighbours: source.neighbours.to_vec(),
    }
}

/// Whether the loss of a worker, or a compiler's log, is the fault of the unit or of the machine.
fn explain(error: Error) -> Error {
    match error {
        Error::WorkerLost(Failure {
            outcome: Outcome::TimedOut,
            ..
        }) => Error::compile("the compiler did not finish"),
        Error::WorkerLost(Failure { detail, .. }) if blames_the_machine(&detail) => {
            Error::Unavailable(format!("the compiler was stopped: {detail}"))
        }
        Error::WorkerLost(Failure { detail, .. }) => {
            Error::compile(format!("the compiler crashed: {detail}"))
        }
        Error::Candidate(Failure { detail, .. }) if blames_the_machine(&detail) => {
            Error::Unavailable(detail)
        }
        other => other,
    }
}

/// The cache's name for the inputs of the compile `key` when it last failed.
pub fn failure_key(key: &str) -> String {
    digest_of(&("failed", key))
}

/// Whether a compiler's log shows that the machine ran out of a resource. That is not cached.
fn blames_the_machine(log: &str) -> bool {
    [
        "No space left on device",
        "Disk quota exceeded",
        "Cannot allocate memory",
        "Resource temporarily unavailable",
        "Too many open files",
        "Killed signal",
        "(SIGKILL)",
    ]
    .iter()
    .any(|sign| log.contains(sign))
}

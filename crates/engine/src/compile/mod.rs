//! The compile pool: worker processes, as many at once as Cargo's jobserver allows.
//!
//! They are processes so that a compiler that crashes takes nothing with it, and one that is no
//! longer needed can be killed.

pub mod choose;
mod has_include;
mod inputs;
mod packed;
mod search;
mod source;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak, mpsc};
use std::time::{Duration, Instant, SystemTime};

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::plan::Unit;
use tuner_core::trial::{Binary, BinaryInfo, Failure, Outcome};

use self::inputs::{InputCache, Inputs};
pub use self::source::Source;
use crate::backend::{Site, Toolchain};
use crate::dependencies;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::worker::{Reply, Request, Worker};

/// With these, two compiles in a row may agree, and still differ from an earlier one.
const TIME_MACROS: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];

/// With these, the first release's CUDA binaries held the path of a temporary folder.
const LINE_OPTIONS: [&str; 4] = ["-lineinfo", "--generate-line-info", "-G", "--device-debug"];

/// A finished compile.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The binary.
    pub binary: Binary,
    /// How the declared arguments differ from the function's, if they do.
    pub mismatch: Option<String>,
}

impl Compiled {
    /// The binary, unless its arguments differ from the declared ones.
    pub fn matching(self) -> Result<Binary> {
        self.mismatch
            .map_or(Ok(self.binary), |how| Err(Error::compile(how)))
    }
}

/// A compile's result, and the time that it took; zero if it was known.
pub type Delivery = (Result<Compiled>, Duration);

/// Whether anything waits for a compile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It goes first, and is never abandoned.
    Needed,
    /// [`Compiler::abandon`] drops it.
    Speculative,
}

struct Job {
    key: String,
    source: Source,
    unit: Option<Unit>,
    target: String,
    abandoned: Arc<AtomicBool>,
}

type Receiver = Box<dyn FnOnce(Delivery) + Send>;

struct Pending {
    urgency: Urgency,
    abandoned: Arc<AtomicBool>,
    receivers: Vec<(Source, Receiver)>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    pending: HashMap<String, Pending>,
    done: HashMap<String, (Result<Compiled>, Option<Arc<Inputs>>)>,
    idle: Vec<Worker>,
    /// Compiles under way. The first runs on the slot that this process owns, the rest on `tokens`.
    running: usize,
    tokens: Vec<jobserver::Acquired>,
    tokens_requested: usize,
    jobserver: Option<jobserver::HelperThread>,
}

struct Pool {
    site: Site,
    store: Arc<Store>,
    inputs: InputCache,
    packed: packed::PackedBinaries,
    jobs: usize,
    state: Mutex<State>,
}

/// Compiles in parallel, and each thing once.
pub struct Compiler(Arc<Pool>);

impl Compiler {
    /// A pool of at most `jobs` compilers, and no more than `jobserver` grants.
    pub fn new(
        site: Site,
        store: Arc<Store>,
        jobs: usize,
        jobserver: Option<jobserver::Client>,
    ) -> Self {
        let pool = Arc::new(Pool {
            site,
            inputs: InputCache::new(store.clone()),
            packed: Default::default(),
            store,
            jobs: jobs.max(1),
            state: Mutex::default(),
        });
        let weak = Arc::downgrade(&pool);
        pool.lock().jobserver = jobserver.and_then(|client| {
            client
                .into_helper_thread(move |token| Pool::receive_token(&weak, token))
                .ok()
        });
        Self(pool)
    }

    /// The most compiles at once.
    pub fn jobs(&self) -> usize {
        self.0.jobs
    }

    /// Where it runs.
    pub fn site(&self) -> &Site {
        &self.0.site
    }

    /// Starts a compile, unless it is known or under way. `deliver` is called on any thread.
    pub fn submit(
        &self,
        source: &Source,
        unit: Option<&Unit>,
        target: &str,
        urgency: Urgency,
        deliver: impl FnOnce(Delivery) + Send + 'static,
    ) {
        if let Some(packed) = unit.and_then(|unit| unit.packed.as_ref()) {
            return self.submit_packed(source, packed, target, urgency, Box::new(deliver));
        }
        let key = source.key(unit, target);
        let is_new = {
            let state = self.0.lock();
            !state.done.contains_key(&key) && !state.pending.contains_key(&key)
        };
        let stored = is_new.then(|| self.0.recall(&key)).flatten();
        let mut state = self.0.lock();
        if let Some((compiled, inputs)) = stored {
            state.done.insert(key.clone(), (Ok(compiled), Some(inputs)));
        }
        if let Some((result, inputs)) = state.done.get(&key).cloned() {
            drop(state);
            source.note(unit, target, inputs.as_ref());
            return deliver((result, Duration::ZERO));
        }
        let State { pending, queue, .. } = &mut *state;
        let entry = pending.entry(key.clone()).or_insert_with(|| {
            let abandoned = Arc::<AtomicBool>::default();
            let job = Job {
                key: key.clone(),
                source: source.clone(),
                unit: unit.cloned(),
                target: target.into(),
                abandoned: abandoned.clone(),
            };
            queue.push_back(job);
            Pending {
                urgency,
                abandoned,
                receivers: Vec::new(),
            }
        });
        entry.receivers.push((source.clone(), Box::new(deliver)));
        if urgency == Urgency::Needed {
            entry.urgency = urgency;
            if let Some(at) = queue.iter().position(|job| job.key == key) {
                queue.make_contiguous()[..=at].rotate_right(1);
            }
        }
        self.0.dispatch(&mut state);
    }

    /// Starts a compile that [`Self::compile`] will ask for.
    pub fn prefetch(&self, source: &Source, unit: Option<&Unit>, target: &str) {
        self.submit(source, unit, target, Urgency::Needed, drop);
    }

    /// Compiles, and waits.
    pub fn compile(&self, source: &Source, unit: Option<&Unit>, target: &str) -> Result<Compiled> {
        let (sender, receiver) = mpsc::channel();
        self.submit(source, unit, target, Urgency::Needed, move |(result, _)| {
            _ = sender.send(result)
        });
        receiver
            .recv()
            .unwrap_or_else(|_| Err(Error::Unavailable("the compile was abandoned".into())))
    }

    /// What a compile reads from outside the plan, whether or not it succeeds. It compiles only if
    /// the cache cannot tell. `None` if the compiler does not get that far.
    pub fn headers(&self, source: &Source, unit: &Unit, target: &str) -> Option<HeadersRead> {
        let key = source.key(Some(unit), target);
        let done = || self.0.lock().done.get(&key)?.1.clone();
        let failed = || {
            let id: String = self.0.store.recall(&failure_key(&key))?;
            self.0.inputs.recall(&id)
        };
        let inputs = done().or_else(failed).or_else(|| {
            _ = self.compile(source, Some(unit), target);
            done()
        })?;
        source.note(Some(unit), target, Some(&inputs));
        Some(inputs.of(unit, target))
    }

    /// Whether an outside header has changed since `unit` compiled to `built`, before the time
    /// `then`. Another binary alone does not show that, because many compiles never give the same twice.
    pub fn has_changed(
        &self,
        source: &Source,
        unit: &Unit,
        built: &BinaryInfo,
        then: SystemTime,
    ) -> bool {
        let compile = |source: &Source| {
            let compiled = self.compile(source, Some(unit), &built.target);
            compiled.map(|it| it.binary.built.digest)
        };
        let now = match compile(source) {
            Ok(digest) if digest != built.digest => digest,
            other => return matches!(other, Err(Error::Candidate(_))),
        };
        let key = source.key(Some(unit), &built.target);
        let inputs = self.0.lock().done.get(&key).and_then(|it| it.1.clone());
        let paths: Vec<_> = inputs.iter().flat_map(|it| it.paths()).cloned().collect();
        let has_time = |text: &String| TIME_MACROS.iter().any(|it| text.contains(it));
        let is_dated = |option: &String| has_time(option) || LINE_OPTIONS.contains(&&**option);
        let cache = &self.0.inputs;
        paths.iter().any(|path| cache.is_newer(path, then))
            && !source.search.options.iter().any(is_dated)
            && !cache.texts(source, &paths).iter().any(|it| has_time(&it.0))
            && compile(&source.repeated()).is_ok_and(|again| again == now)
    }

    /// Stops all speculative compiles.
    pub fn abandon(&self) {
        let mut state = self.0.lock();
        for (_, entry) in state
            .pending
            .extract_if(|_, entry| entry.urgency == Urgency::Speculative)
        {
            entry.abandoned.store(true, Ordering::Relaxed);
        }
        state
            .queue
            .retain(|job| !job.abandoned.load(Ordering::Relaxed));
    }
}

impl Drop for Compiler {
    /// Returns every token to Cargo and leaves no process behind.
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.queue.clear();
        state
            .pending
            .drain()
            .for_each(|(_, entry)| entry.abandoned.store(true, Ordering::Relaxed));
        state.idle.iter_mut().for_each(Worker::kill);
        while state.running > 0 {
            drop(state);
            std::thread::sleep(Duration::from_millis(2));
            state = self.0.lock();
        }
        let leftovers = (std::mem::take(&mut state.idle), state.jobserver.take());
        // The jobserver's thread may be waiting for the state.
        drop(state);
        drop(leftovers);
    }
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        tuner_sys::sync::lock(&self.state)
    }

    fn recall(&self, key: &str) -> Option<(Compiled, Arc<Inputs>)> {
        let (built, mismatch, inputs): (BinaryInfo, _, String) = self.store.recall(key)?;
        let inputs = self.inputs.recall(&inputs)?;
        let bytes = self.store.binary(&built.digest)?;
        let binary = Binary { built, bytes };
        Some((Compiled { binary, mismatch }, inputs))
    }

    /// Puts into the cache what came of a compile that began at `start` and read `files`.
    fn keep(
        &self,
        job: &Job,
        result: &Result<Compiled>,
        files: &[PathBuf],
        start: SystemTime,
    ) -> Arc<Inputs> {
        let missing = match result {
            Err(Error::Candidate(failure)) => dependencies::missing(&failure.detail),
            _ => None,
        };
        let inputs = self.inputs.record(&job.source, files, missing, start);
        match result {
            Ok(Compiled { binary, mismatch }) => {
                self.store.keep_binary(&binary.built.digest, &binary.bytes);
                let record = (&binary.built, mismatch, &inputs.id);
                self.store.remember(&job.key, &record);
            }
            Err(Error::Candidate(_)) => self.store.remember(&failure_key(&job.key), &inputs.id),
            Err(_) => {}
        }
        inputs
    }

    fn receive_token(pool: &Weak<Self>, token: std::io::Result<jobserver::Acquired>) {
        if let (Some(pool), Ok(token)) = (pool.upgrade(), token) {
            let mut state = pool.lock();
            state.tokens_requested -= 1;
            state.tokens.push(token);
            pool.dispatch(&mut state);
        }
    }

    /// Starts what there are slots for, asks for the tokens that are lacking and returns the rest.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        let slots = if state.jobserver.is_some() {
            self.jobs.min(state.tokens.len() + 1)
        } else {
            self.jobs
        };
        while state.running < slots
            && let Some(job) = state.queue.pop_front()
        {
            state.running += 1;
            let (pool, worker) = (self.clone(), state.idle.pop());
            std::thread::spawn(move || pool.work(&job, worker));
        }
        state.tokens.truncate(state.running.saturating_sub(1));
        if let Some(jobserver) = &state.jobserver {
            let wanted = self
                .jobs
                .min(state.running + state.queue.len())
                .saturating_sub(1);
            while state.tokens.len() + state.tokens_requested < wanted {
                jobserver.request_token();
                state.tokens_requested += 1;
            }
        }
    }

    fn work(self: &Arc<Self>, job: &Job, mut worker: Option<Worker>) {
        let (start, start_time) = (Instant::now(), SystemTime::now());
        // A compiler that dies once may have been killed from outside.
        let result = match self.attempt(job, &mut worker) {
            Err(Error::WorkerLost(failure)) if failure.outcome == Outcome::Crashed => {
                self.attempt(job, &mut worker)
            }
            other => other,
        };
        let result = result.map_err(|error| match error {
            Error::WorkerLost(Failure {
                outcome: Outcome::TimedOut,
                ..
            })
            | Error::Abandoned => Error::compile("the compiler did not finish"),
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
        });
        let mut took = start.elapsed();
        let files = (worker.as_ref()).and_then(|it| dependencies::take_report(&self.site, it.id()));
        let inputs = files.map(|files| self.keep(job, &result, &files, start_time));
        let mut state = self.lock();
        let entry = (!job.abandoned.load(Ordering::Relaxed))
            .then(|| state.pending.remove(&job.key))
            .flatten();
        if entry.is_some() && !matches!(result, Err(Error::Unavailable(_))) {
            state
                .done
                .insert(job.key.clone(), (result.clone(), inputs.clone()));
        }
        state.idle.extend(worker);
        state.running -= 1;
        self.dispatch(&mut state);
        drop(state);
        // Only the first receiver is charged the time.
        for (source, deliver) in entry.into_iter().flat_map(|entry| entry.receivers) {
            source.note(job.unit.as_ref(), &job.target, inputs.as_ref());
            deliver((result.clone(), std::mem::take(&mut took)));
        }
    }

    /// Leaves the worker in `slot` only if it can be used again.
    fn attempt(&self, job: &Job, slot: &mut Option<Worker>) -> Result<Compiled> {
        let mut worker = slot.take().map_or_else(|| Worker::spawn(&self.site), Ok)?;
        worker.use_plan(&job.source.plan, &self.site);
        let toolchain = Toolchain::clone(&job.source.toolchain);
        let request = Request::Compile(toolchain, job.unit.clone(), job.target.clone());
        worker.post(&request, &[]);
        let reply = worker.wait(Duration::MAX, &|| job.abandoned.load(Ordering::Relaxed));
        if !matches!(reply, Err(Error::WorkerLost(_) | Error::Abandoned)) {
            *slot = Some(worker);
        }
        match reply? {
            (Reply::Compiled(built, mismatch), bytes) => Ok(Compiled {
                binary: Binary {
                    built,
                    bytes: bytes.into(),
                },
                mismatch,
            }),
            (other, _) => Err(Error::Unavailable(format!(
                "a compile worker answered {other:?}"
            ))),
        }
    }
}

/// The cache's name for the inputs of the compile `key` when it last failed.
fn failure_key(key: &str) -> String {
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

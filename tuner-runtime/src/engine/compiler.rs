//! The compile pool: worker processes, as many at once as Cargo's jobserver allows.
//!
//! They are processes so that a compiler that crashes takes nothing with it, and one that is no
//! longer needed can be killed.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::{Duration, Instant};

use super::backend::{Site, Toolchain};
use super::key::{METHOD_VERSION, Portable, digest_of};
use super::plan::{Plan, Unit};
use super::store::Store;
use super::trial::{Binary, Built};
use super::worker::{Lost, Reply, Request, Worker};

/// A kernel's source with one compiler.
#[derive(Clone)]
pub struct Source {
    /// The kernel.
    pub plan: Arc<Plan>,
    /// The compiler.
    pub toolchain: Arc<Toolchain>,
    /// Stands for all of both that a compile depends on.
    digest: String,
    /// The same of the compiler alone.
    compiler_digest: String,
}

impl Source {
    /// `plan`, whose key is `key`, with `toolchain`.
    pub fn new(plan: Arc<Plan>, key: &Portable, toolchain: Toolchain) -> Self {
        let shapes_binary = |name: &str| {
            name.starts_with("file ") || ["source", "include", "flags", "args"].contains(&name)
        };
        let parts: Vec<_> = key
            .0
            .iter()
            .filter(|(name, _)| shapes_binary(name))
            .collect();
        // With `-march=native`, machines that share a cache must not share binaries.
        let is_native = |flag: &String| flag.contains("=native");
        let machine = (plan.code.flags.iter().any(is_native) || is_native(&toolchain.identity))
            .then(|| plan.kind.backend().typical_device(&plan));
        let compiler_digest = digest_of(&(&toolchain.identity, &toolchain.system_headers, machine));
        let digest = digest_of(&(parts, &plan.code.external_headers, &compiler_digest));
        Self {
            plan,
            toolchain: Arc::new(toolchain),
            digest,
            compiler_digest,
        }
    }

    /// Names the compile of `unit`, or of the support routines, for `target`.
    pub fn key(&self, unit: Option<&Unit>, target: &str) -> String {
        let version = (env!("CARGO_PKG_VERSION"), METHOD_VERSION);
        match unit {
            Some(unit) => digest_of(&(version, &self.digest, unit, target)),
            None => digest_of(&(
                version,
                self.plan.kind.backend().support_source(),
                &self.compiler_digest,
                target,
            )),
        }
    }
}

/// A finished compile.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The binary.
    pub binary: Binary,
    /// How the declared arguments differ from the function's, if they do.
    pub mismatch: Option<String>,
}

/// Why there is no binary.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The compiler's words.
    Rejected(String),
    /// The machine's fault, not the source's.
    Unavailable(String),
}

/// A compile's result, and the time that it took; zero if it was known.
pub type Delivery = (Result<Compiled, Refusal>, Duration);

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

struct Pending {
    urgency: Urgency,
    abandoned: Arc<AtomicBool>,
    receivers: Vec<Box<dyn FnOnce(Delivery) + Send>>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    pending: HashMap<String, Pending>,
    done: HashMap<String, Result<Compiled, Refusal>>,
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

    /// Starts a compile, unless it is known or under way. `deliver` is called on any thread.
    pub fn submit(
        &self,
        source: &Source,
        unit: Option<&Unit>,
        target: &str,
        urgency: Urgency,
        deliver: impl FnOnce(Delivery) + Send + 'static,
    ) {
        let key = source.key(unit, target);
        let is_new = {
            let state = self.0.lock();
            !state.done.contains_key(&key) && !state.pending.contains_key(&key)
        };
        let stored = is_new.then(|| self.0.recall(&key)).flatten();
        let mut state = self.0.lock();
        if let Some(compiled) = stored {
            state.done.insert(key.clone(), Ok(compiled));
        }
        if let Some(result) = state.done.get(&key).cloned() {
            drop(state);
            return deliver((result, Duration::ZERO));
        }
        let State { pending, queue, .. } = &mut *state;
        let entry = pending.entry(key.clone()).or_insert_with(|| {
            let abandoned = Arc::<AtomicBool>::default();
            let job = Job {
                key,
                source: source.clone(),
                unit: unit.cloned(),
                target: target.into(),
                abandoned: abandoned.clone(),
            };
            if urgency == Urgency::Needed {
                queue.push_front(job)
            } else {
                queue.push_back(job)
            }
            Pending {
                urgency,
                abandoned,
                receivers: Vec::new(),
            }
        });
        entry.receivers.push(Box::new(deliver));
        if urgency == Urgency::Needed {
            entry.urgency = urgency;
        }
        self.0.dispatch(&mut state);
    }

    /// Starts a compile that [`Self::compile`] will ask for.
    pub fn prefetch(&self, source: &Source, unit: Option<&Unit>, target: &str) {
        self.submit(source, unit, target, Urgency::Needed, drop);
    }

    /// Compiles, and waits.
    pub fn compile(
        &self,
        source: &Source,
        unit: Option<&Unit>,
        target: &str,
    ) -> Result<Compiled, Refusal> {
        let (sender, receiver) = mpsc::channel();
        self.submit(source, unit, target, Urgency::Needed, move |(result, _)| {
            _ = sender.send(result)
        });
        receiver
            .recv()
            .unwrap_or_else(|_| Err(Refusal::Unavailable("the compile was abandoned".into())))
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
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn recall(&self, key: &str) -> Option<Compiled> {
        let (built, mismatch): (Built, _) = self.store.recall(key)?;
        let bytes = self.store.binary(&built.digest)?;
        Some(Compiled {
            binary: Binary { built, bytes },
            mismatch,
        })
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
        let start = Instant::now();
        // A compiler that dies once may have been killed from outside.
        let result = match self.attempt(job, &mut worker) {
            Err(Lost::Died(_)) => self.attempt(job, &mut worker),
            other => other,
        };
        let result = result.unwrap_or_else(|lost| match lost {
            Lost::Died(how) if blames_the_machine(&how) => Err(Refusal::Unavailable(format!(
                "the compiler was stopped: {how}"
            ))),
            Lost::Died(how) => Err(Refusal::Rejected(format!("the compiler crashed: {how}"))),
            Lost::TimedOut | Lost::Abandoned => {
                Err(Refusal::Rejected("the compiler did not finish".into()))
            }
        });
        let took = start.elapsed();
        if let Ok(Compiled { binary, mismatch }) = &result {
            self.store.keep_binary(&binary.built.digest, &binary.bytes);
            self.store.remember(&job.key, &(&binary.built, mismatch));
        }
        let mut state = self.lock();
        let entry = (!job.abandoned.load(Ordering::Relaxed))
            .then(|| state.pending.remove(&job.key))
            .flatten();
        if entry.is_some() && !matches!(result, Err(Refusal::Unavailable(_))) {
            state.done.insert(job.key.clone(), result.clone());
        }
        state.idle.extend(worker);
        state.running -= 1;
        self.dispatch(&mut state);
        drop(state);
        for (index, deliver) in entry
            .into_iter()
            .flat_map(|entry| entry.receivers)
            .enumerate()
        {
            deliver((
                result.clone(),
                if index == 0 { took } else { Duration::ZERO },
            ));
        }
    }

    /// Leaves the worker in `slot` only if it can be used again.
    fn attempt(
        &self,
        job: &Job,
        slot: &mut Option<Worker>,
    ) -> Result<Result<Compiled, Refusal>, Lost> {
        let mut worker = match slot.take().map_or_else(|| Worker::spawn(&self.site), Ok) {
            Ok(worker) => worker,
            Err(why) => return Ok(Err(Refusal::Unavailable(why))),
        };
        worker.use_plan(&job.source.plan, &self.site);
        worker.post(
            &Request::Compile(
                Toolchain::clone(&job.source.toolchain),
                job.unit.clone(),
                job.target.clone(),
            ),
            &[],
        );
        let (reply, bytes) =
            worker.wait(Duration::MAX, &|| job.abandoned.load(Ordering::Relaxed))?;
        *slot = Some(worker);
        Ok(match reply {
            Reply::Compiled(Ok((built, mismatch))) => Ok(Compiled {
                binary: Binary {
                    built,
                    bytes: bytes.into(),
                },
                mismatch,
            }),
            Reply::Compiled(Err(words)) if !blames_the_machine(&words) => {
                Err(Refusal::Rejected(words))
            }
            Reply::Compiled(Err(words)) => Err(Refusal::Unavailable(words)),
            other => Err(Refusal::Unavailable(format!(
                "a compile worker answered {other:?}"
            ))),
        })
    }
}

/// Whether a compiler's words tell of a machine that ran short, which must not be remembered.
fn blames_the_machine(words: &str) -> bool {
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
    .any(|sign| words.contains(sign))
}

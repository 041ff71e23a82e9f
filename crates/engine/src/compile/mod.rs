//! The compile pool: worker processes, as many at once as Cargo's jobserver allows.
//!
//! They are processes so that a compiler that crashes takes nothing with it, and one that is no
//! longer needed can be killed.

pub mod choose;
mod has_include;
mod inputs;
mod packed;
mod pool;
mod queue;
mod search;
mod source;

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use tuner_core::headers::HeadersRead;
use tuner_core::plan::Unit;
use tuner_core::trial::{Binary, BinaryInfo};

use self::inputs::InputCache;
use self::pool::{Done, Pool, failure_key};
use self::queue::Job;
pub use self::queue::Urgency;
pub use self::source::Source;
use crate::backend::Site;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::worker::Worker;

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
            server: Mutex::default(),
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

    /// Starts a compile, unless it is known or under way. `deliver` is called on any thread, but not
    /// for one that is only [`Urgency::Ahead`].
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
            !state.done.contains_key(&key) && !state.queue.contains(&key)
        };
        let stored = is_new.then(|| self.0.recall(&key)).flatten();
        let mut state = self.0.lock();
        state.done.extend(stored.map(|done| (key.clone(), done)));
        if let Some(done) = state.done.get_mut(&key) {
            if urgency != Urgency::Ahead {
                let Done { result, inputs, .. } = done.clone();
                let took = std::mem::take(&mut done.took);
                drop(state);
                source.note(unit, target, inputs.as_ref());
                deliver((result, took));
            }
            return;
        }
        let job = Job {
            key,
            source: source.clone(),
            unit: unit.cloned(),
            target: target.into(),
            family: unit.and_then(|unit| source.family(unit, target)),
            abandoned: false.into(),
        };
        let entry = state.queue.add(job, urgency);
        if urgency != Urgency::Ahead {
            entry.receivers.push((source.clone(), Box::new(deliver)));
        }
        self.0.dispatch(&mut state);
    }

    /// Starts no compile until `submit` has returned, so that those which it submits can share work.
    /// It must not wait for one.
    pub fn together<T>(&self, submit: impl FnOnce() -> T) -> T {
        self.0.lock().is_held = true;
        let result = submit();
        let mut state = self.0.lock();
        state.is_held = false;
        self.0.dispatch(&mut state);
        result
    }

    /// Whether this process has the binary of `unit` at hand.
    pub fn has(&self, source: &Source, unit: &Unit, target: &str) -> bool {
        unit.parts().into_iter().all(|(_, part)| {
            let key = source.key(Some(part), target);
            (self.0.lock().done.get(&key)).is_some_and(|done| done.result.is_ok())
        })
    }

    /// How many units of `source` one compile may take at present.
    pub fn batch_size(&self, source: &Source) -> usize {
        self.0.lock().queue.batch_size(source)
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
        let done = || self.0.lock().done.get(&key)?.inputs.clone();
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
        let inputs = self
            .0
            .lock()
            .done
            .get(&key)
            .and_then(|it| it.inputs.clone());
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
        self.0.lock().queue.abandon_speculative();
    }

    /// Stops what is only compiled ahead for `source`, or for any.
    pub fn forget(&self, source: Option<&Source>) {
        self.0.lock().queue.abandon(|it| {
            it.urgency == Urgency::Ahead
                && source.is_none_or(|source| it.job.source.is_same(source))
        });
    }
}

impl Drop for Compiler {
    /// Returns every token to Cargo and leaves no process behind.
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.queue.abandon(|_| true);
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

//! The engine's entry point: the cache, the compile pool and the devices, shared by all plans.

mod ahead;
pub mod artifacts;
mod devices;
mod distribute;
pub mod group;
mod headers;
mod locks;
mod resolved;
pub mod sanitize;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tuner_core::history::History;
use tuner_core::key::PortableKey;
use tuner_core::plan::{Config, Kind, Plan};
use tuner_core::record::Header;
use tuner_core::trial::Outcome;
use tuner_sys::scratch::ScratchFolder;
use tuner_sys::{CANNOT_TUNE, cache, lock};

use self::devices::Devices;
pub use self::headers::HeaderChanges;
pub use self::resolved::ResolvedPlan;
use crate::artifacts::Provenance;
use crate::backend::{FOR_ANOTHER_TARGET, Site};
use crate::clock::Ticker;
use crate::collective::Collective;
use crate::compile::Compiler;
use crate::error::{Error, OrUnavailable, Result};
use crate::measure::{Cutoff, DeviceMeasurer, Measurer, Runner, WorkerPool};
use crate::observer::{Event, Observer};
use crate::session::{Session, TuneRequest};
use crate::store::Store;
use crate::winners::Study;

/// Why a kernel with an empty shape file is not tuned.
const AWAITS_SHAPES: &str = "its shape file has no shapes yet: run `cargo tuner record -- PROGRAM`";

/// Runs a search in a measurer.
type Searcher<'a> = dyn FnMut(&mut dyn Measurer) -> Result<()> + 'a;

/// How to set the engine up.
pub struct EngineOptions {
    /// The package's folder.
    pub root: PathBuf,
    /// Where to make a folder for temporary files.
    pub scratch_in: PathBuf,
    /// The target triple, if it is not this machine's.
    pub cross_target: Option<String>,
    /// Architectures to compile for besides the winners'.
    pub archs: Vec<String>,
    /// The most compilers at once, if not one for each core.
    pub jobs: Option<usize>,
    /// Whether this is a build script, which takes its compile slots from Cargo.
    pub under_cargo: bool,
    /// Who hears of progress.
    pub observer: Observer,
}

/// Tunes and compiles the kernels of one package.
pub struct Engine {
    devices: HashMap<Kind, Devices>,
    pools: HashMap<Kind, WorkerPool>,
    compiler: Arc<Compiler>,
    store: Arc<Store>,
    site: Site,
    observer: Observer,
    /// The model to tune on, if not the first that is found.
    pub(crate) only_device: Option<tuner_core::device::Device>,
    /// This process's number among its job's on this machine, by which it picks its device.
    pub local_rank: usize,
    /// Whether the plans that are resolved will be tuned. Their compiles then start early.
    pub will_tune: bool,
    /// The kernels, by their IDs, whose `compile` must not run because a bundle has their binaries.
    pub shipped: HashSet<String>,
    /// Candidates tried so far.
    pub measured: usize,
    /// Time spent waiting for other processes so far.
    pub waited: Duration,
    /// The locks that timed out. Their holder may be suspended, so no later kernel waits for them.
    given_up_on: HashSet<String>,
    _ticker: Ticker,
    /// Last, so that it outlives the workers.
    _scratch: ScratchFolder,
}

impl Engine {
    /// Sets the engine up. It starts no process yet.
    pub fn new(options: EngineOptions) -> Result<Self> {
        let (scratch_in, observer) = (options.scratch_in, options.observer);
        // SAFETY: Cargo keeps the descriptors that it names open for the whole of a build script.
        let jobserver = options
            .under_cargo
            .then(|| unsafe { jobserver::Client::from_env() })
            .flatten();
        let scratch = ScratchFolder::new(&scratch_in);
        let scratch =
            scratch.or_unavailable(&format!("cannot make a folder in {}", scratch_in.display()))?;
        let site = Site {
            root: options.root,
            scratch: scratch.path().into(),
            cross_target: options.cross_target,
            archs: options.archs,
        };
        let folder = cache::folder().unwrap_or_else(|| site.scratch.join("cache"));
        let store = Arc::new(Store::new(folder, observer.clone()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = options.jobs.unwrap_or(cores).min(cores);
        let compiler = Compiler::new(site.clone(), store.clone(), jobs, jobserver);
        Ok(Self {
            devices: HashMap::new(),
            pools: HashMap::new(),
            compiler: compiler.into(),
            store,
            site,
            observer,
            only_device: None,
            local_rank: 0,
            will_tune: false,
            shipped: HashSet::new(),
            measured: 0,
            waited: Duration::ZERO,
            given_up_on: HashSet::new(),
            _ticker: Ticker::start(),
            _scratch: scratch,
        })
    }

    /// The cache.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Where it runs.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// Finds a compiler for each plan and, unless `no_device` gives a reason not to, a device.
    /// A default that does not compile shows in [`ResolvedPlan::check_default`].
    pub fn resolve(&mut self, plans: Vec<Plan>, no_device: Option<&str>) -> Vec<ResolvedPlan> {
        let mut all = Vec::new();
        self.resolve_each(plans, no_device, &mut |_, resolved, _| all.push(resolved));
        all
    }

    /// The same, but `each` gets the plans in order, a CUDA kernel as soon as it is ready. It is told
    /// whether a later one's default is still being compiled.
    pub fn resolve_each(
        &mut self,
        plans: Vec<Plan>,
        no_device: Option<&str>,
        each: &mut dyn FnMut(&mut Self, ResolvedPlan, bool),
    ) {
        let is_cross = self.site.cross_target.is_some();
        let no_device = no_device.or(is_cross.then_some(FOR_ANOTHER_TARGET));
        let no_device = CANNOT_TUNE.or(no_device);
        if no_device.is_none() {
            // The driver starts while the first compiles run.
            let alone = plans.iter().filter(|plan| !plan.is_group());
            alone.for_each(|plan| self.seek_devices(plan.kind()));
        }
        let keyed: Vec<_> = plans
            .into_iter()
            .map(|plan| (PortableKey::new(&plan), Arc::new(plan)))
            .collect();
        let mut resolve =
            |this: &mut Self, (key, plan): (PortableKey, Arc<Plan>), compiler, is_early| {
                let no_device = no_device.or(plan.space.awaits_shapes.then_some(AWAITS_SHAPES));
                let no_device = no_device.or(plan.is_group().then_some(group::NEEDS_A_GROUP));
                let device = no_device.map_or_else(
                    || this.device_for(&plan),
                    |why| Err(Error::unavailable(why)),
                );
                let mut resolved = ResolvedPlan {
                    plan,
                    key,
                    compiler,
                    device,
                    journal: None,
                };
                this.open_journal(&mut resolved);
                each(this, resolved, is_early);
            };
        let Some(why) = CANNOT_TUNE else {
            return self.choose_compilers(keyed, no_device.is_none(), &mut resolve);
        };
        // Compiles run in workers too.
        for keyed in keyed {
            let compiler = (keyed.1.as_kernel()).map_or(Ok(None), |_| Err(Error::unavailable(why)));
            resolve(self, keyed, compiler, false);
        }
    }

    /// Carries out `request`, as far as the journal does not already.
    pub fn tune(&mut self, resolved: &mut ResolvedPlan, request: &TuneRequest) -> Result<()> {
        let (subject, _) = resolved.measurable()?;
        self.tune_through(resolved, request, |workers, compiler, search| {
            let alone = Collective::default();
            let runner = Runner::new(subject, compiler, workers, &alone)?;
            search(&mut DeviceMeasurer::new(runner, None))
        })
    }

    /// The same, but `run` gets this device's workers, the compile pool and the search, and must give
    /// the search a measurer. It is called only if there is work, with the locks held.
    fn tune_through(
        &mut self,
        resolved: &mut ResolvedPlan,
        request: &TuneRequest,
        run: impl FnOnce(&mut WorkerPool, &Compiler, &mut Searcher) -> Result<()>,
    ) -> Result<()> {
        // Compilers would disturb anything but a CUDA kernel.
        if !resolved.plan.as_kernel().is_some_and(|it| it.is_cuda) && resolved.has_work(request) {
            self.compiler.forget(None);
        }
        let result = self.tune_locked(resolved, request, run);
        if let Some(source) = resolved.source() {
            self.compiler.forget(Some(source));
        }
        result
    }

    fn tune_locked(
        &mut self,
        resolved: &mut ResolvedPlan,
        request: &TuneRequest,
        run: impl FnOnce(&mut WorkerPool, &Compiler, &mut Searcher) -> Result<()>,
    ) -> Result<()> {
        let (_, local) = resolved.measurable()?;
        let plan = &resolved.plan.clone();
        let _key_lock = loop {
            let Some(journal) = (resolved.journal.as_ref()).filter(|_| resolved.has_work(request))
            else {
                return Ok(());
            };
            let key_lock = self.lock_journal(journal.path(), &plan.id())?;
            let key_lock = self.store.tolerate(key_lock);
            if self.catch_up(resolved) {
                break key_lock;
            }
            self.open_journal(resolved);
        };
        let journal = resolved.journal.as_mut().expect("it had work");
        let session = Session {
            plan,
            device: &local.model,
            request,
        };
        if !session.has_work(journal) {
            return Ok(());
        }
        let _device_lock = self.lock_device(&local)?.inspect_err(|error| {
            let text = format!("cannot lock {} in {}: {error}; other builds may disturb its times. Set TUNER_LOCK_DIR to a folder that all can write", local.model.name, lock::machine_wide_folder().display());
            (self.observer)(Event::Warning(&text));
        });
        self.open_device(plan.kind(), &local);
        let workers = self
            .pools
            .get_mut(&plan.kind())
            .expect("it was just opened");
        let result = run(workers, &self.compiler, &mut |measurer| {
            session.run(journal, measurer, &self.observer, &mut self.measured)
        });
        workers.vacate();
        result
    }

    /// Tries one config at one shape, whatever the journal holds, and records nothing. `None` if
    /// the deadline came first, which all waiting for other processes puts off.
    pub fn try_once(
        &mut self,
        resolved: &ResolvedPlan,
        shape: &[i64],
        config: Config,
        deadline: Option<Instant>,
    ) -> Result<Option<Outcome>> {
        let (subject, local) = resolved.measurable()?;
        let _device_lock = self.lock_device(&local)?;
        let deadline = deadline.and_then(|deadline| deadline.checked_add(self.waited));
        let mut workers = WorkerPool::new(resolved.plan.kind(), local, self.site.clone(), None);
        let alone = Collective::default();
        let runner = Runner::new(subject, &self.compiler, &mut workers, &alone)?;
        let mut measurer = DeviceMeasurer::new(runner, None);
        measurer.enter(shape)?;
        measurer.submit(config);
        // Its score is of no interest, and a clear loser gets the fewest runs.
        let best = Some(0.0);
        let result = measurer.next(Cutoff { deadline, best }, &mut |_| {})?;
        Ok(result.map(|(_, measurement)| measurement.outcome))
    }

    /// Every journal in the cache for this kernel as it is now, on any device.
    pub fn studies(&self, resolved: &ResolvedPlan) -> Vec<Study> {
        let own = resolved.journal.as_ref();
        let others = self.other_journals(resolved, own.map(|own| own.path()));
        let study = |(header, history): (Header, History)| {
            let changes = self.journal_changes(resolved, &history);
            let current = match changes.system {
                true => Provenance::Stale("the system's headers changed".into()),
                false => Provenance::Tuned,
            };
            changes.files.is_empty().then(|| Study {
                provenance: resolved.provenance(&header, current),
                header,
                history,
            })
        };
        own.map(|own| (own.header().clone(), own.history().clone()))
            .into_iter()
            .chain(others)
            .filter_map(study)
            .collect()
    }
}

//! The engine's entry point: the cache, the compile pool and the devices, shared by all plans.

pub mod artifacts;
mod distribute;
pub mod group;
mod resolved;
pub mod sanitize;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tuner_core::error::SpecError;
use tuner_core::history::History;
use tuner_core::key::PortableKey;
use tuner_core::plan::{Config, Kind, Plan};
use tuner_core::record::{FORMAT, Header};
use tuner_core::trial::Outcome;
use tuner_sys::cache;
use tuner_sys::lock::Lock;

pub use self::resolved::ResolvedPlan;
use crate::artifacts::Provenance;
use crate::backend::{LocalDevice, Site};
use crate::collective::Collective;
use crate::compile::{Compiler, choose};
use crate::error::{Error, Result};
use crate::measure::{Cutoff, DeviceMeasurer, Measurer, Runner, WorkerPool};
use crate::observer::{Event, Observer};
use crate::session::{Session, TuneRequest};
use crate::store::Store;
use crate::winners::Study;
use crate::worker::{Reply, Request, Worker};

/// The longest wait for a key or a device that another process holds.
const LOCK_PATIENCE: Duration = Duration::from_secs(600);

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

/// The devices of one backend.
enum Devices {
    /// A worker is looking for them.
    Sought(Worker),
    /// That worker has started the driver, so it is kept to measure in.
    Found(Result<Vec<LocalDevice>>, Option<Worker>),
}

/// Tunes and compiles the kernels of one package.
pub struct Engine {
    devices: HashMap<Kind, Devices>,
    pools: HashMap<Kind, WorkerPool>,
    compiler: Compiler,
    store: Arc<Store>,
    site: Site,
    observer: Observer,
    /// The model to tune on, if not the first that is found.
    pub(crate) only_device: Option<tuner_core::device::Device>,
    /// This process's number among its job's on this machine, by which it picks its device.
    pub local_rank: usize,
    /// Candidates tried so far.
    pub measured: usize,
    /// Time spent waiting for other processes so far.
    pub waited: Duration,
    /// What was waited for in vain. Its holder may be suspended, so no later kernel waits again.
    given_up_on: HashSet<String>,
    /// Last, so that it outlives the workers.
    _scratch: tempfile::TempDir,
}

impl Engine {
    /// Sets the engine up. It starts no process yet.
    pub fn new(settings: EngineOptions) -> Result<Self> {
        let EngineOptions {
            root,
            scratch_in,
            cross_target,
            archs,
            jobs,
            under_cargo,
            observer,
        } = settings;
        // SAFETY: Cargo keeps the descriptors that it names open for the whole of a build script.
        let jobserver = under_cargo
            .then(|| unsafe { jobserver::Client::from_env() })
            .flatten();
        let scratch = tempfile::Builder::new()
            .prefix("tuner-")
            .tempdir_in(&scratch_in);
        let scratch = scratch.map_err(|error| {
            Error::Unavailable(format!(
                "cannot make a folder in {}: {error}",
                scratch_in.display()
            ))
        })?;
        let site = Site {
            root,
            scratch: scratch.path().into(),
            cross_target,
            archs,
        };
        let store = Arc::new(Store::new(
            cache::folder().unwrap_or_else(|| scratch_in.join("tuner-cache")),
            observer.clone(),
        ));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let compiler = Compiler::new(
            site.clone(),
            store.clone(),
            jobs.unwrap_or(cores).min(cores),
            jobserver,
        );
        Ok(Self {
            devices: HashMap::new(),
            pools: HashMap::new(),
            compiler,
            store,
            site,
            observer,
            only_device: None,
            local_rank: 0,
            measured: 0,
            waited: Duration::ZERO,
            given_up_on: HashSet::new(),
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
    /// A fault comes with the index of its plan.
    pub fn resolve(
        &mut self,
        plans: Vec<Plan>,
        no_device: Option<&str>,
    ) -> std::result::Result<Vec<ResolvedPlan>, (usize, SpecError)> {
        let no_device = no_device.or(self
            .site
            .cross_target
            .as_ref()
            .map(|_| "this build is for another target"));
        if no_device.is_none() {
            // The driver starts while the first compiles run.
            let alone = plans.iter().filter(|plan| !plan.is_group());
            alone.for_each(|plan| self.seek_devices(plan.kind()));
        }
        let keyed: Vec<_> = plans
            .into_iter()
            .map(|plan| (PortableKey::new(&plan), Arc::new(plan)))
            .collect();
        let compilers = choose::choose_all(&self.compiler, &keyed);
        let resolve = |(index, ((key, plan), compiler)): (usize, ((PortableKey, Arc<Plan>), _))| {
            if let Err(Error::Spec(mistake)) = compiler {
                return Err((index, mistake));
            }
            let no_device = no_device.or(plan.is_group().then_some(group::NEEDS_A_GROUP));
            let device = no_device.map_or_else(
                || self.device_for(&plan),
                |why| Err(Error::unavailable(why)),
            );
            let mut resolved = ResolvedPlan {
                plan,
                key,
                compiler,
                device,
                journal: None,
            };
            resolved.open_journal(&self.store);
            Ok(resolved)
        };
        keyed
            .into_iter()
            .zip(compilers)
            .enumerate()
            .map(resolve)
            .collect()
    }

    fn seek_devices(&mut self, kind: Kind) {
        self.devices
            .entry(kind)
            .or_insert_with(|| match Worker::spawn(&self.site) {
                Ok(mut worker) => {
                    worker.post(&Request::Devices(kind), &[]);
                    Devices::Sought(worker)
                }
                Err(why) => Devices::Found(Err(why), None),
            });
    }

    /// This machine's devices of one kind, or why there are none.
    pub fn local_devices(&mut self, kind: Kind) -> Result<Vec<LocalDevice>> {
        self.seek_devices(kind);
        let (local_devices, worker) =
            match self.devices.remove(&kind).expect("it was just put there") {
                Devices::Found(local_devices, worker) => (local_devices, worker),
                Devices::Sought(mut worker) => match worker.wait(Duration::MAX, &|| false) {
                    Ok((Reply::Devices(local_devices), _)) => (Ok(local_devices), Some(worker)),
                    Err(why @ Error::Unavailable(_)) => (Err(why), None),
                    other => (
                        Err(Error::Unavailable(format!(
                            "the search for a device ended in {other:?}"
                        ))),
                        None,
                    ),
                },
            };
        self.devices
            .insert(kind, Devices::Found(local_devices.clone(), worker));
        local_devices
    }

    /// The device on which this process tunes `plan`.
    pub fn device_for(&mut self, plan: &Plan) -> Result<LocalDevice> {
        let local = self
            .local_devices(plan.kind())?
            .into_iter()
            .filter(|local| {
                self.only_device
                    .as_ref()
                    .is_none_or(|only| *only == local.model)
            })
            .cycle()
            .nth(self.local_rank)
            .ok_or(Error::unavailable("no device was found"))?;
        let min_sm = plan.as_kernel().map_or(0, |kernel| kernel.code.min_sm);
        if local.model.sm < min_sm {
            return Err(Error::Unavailable(format!(
                "{} is older than `min_sm = {min_sm}`",
                local.model.name
            )));
        }
        Ok(local)
    }

    /// Waits for `lock`, which guards `what`. Where locks do not work, work goes on without.
    fn hold(&mut self, lock: std::io::Result<Lock>, what: &str) -> Result<std::io::Result<Lock>> {
        let start = Instant::now();
        let patience = if self.given_up_on.contains(what) {
            Duration::ZERO
        } else {
            LOCK_PATIENCE
        };
        let taken = lock.and_then(|lock| {
            Ok(lock
                .take(patience, || (self.observer)(Event::Waiting(what)))?
                .then_some(lock))
        });
        self.waited += start.elapsed();
        taken.transpose().ok_or_else(|| {
            self.given_up_on.insert(what.into());
            Error::Unavailable(format!("another process held {what} for {LOCK_PATIENCE:?}"))
        })
    }

    /// Carries out `order`, as far as the journal does not already.
    pub fn tune(&mut self, resolved: &mut ResolvedPlan, order: &TuneRequest) -> Result<()> {
        let (subject, _) = resolved.measurable()?;
        self.tune_through(resolved, order, |workers, compiler, search| {
            let alone = Collective::default();
            search(&mut DeviceMeasurer::new(
                Runner::new(subject, compiler, workers, &alone)?,
                None,
            ))
        })
    }

    /// The same, but `run` gets this device's workers, the compile pool and the search, and must give
    /// the search a measurer. It is called only if there is work, with the locks held.
    fn tune_through(
        &mut self,
        resolved: &mut ResolvedPlan,
        order: &TuneRequest,
        run: impl FnOnce(&mut WorkerPool, &Compiler, &mut Searcher) -> Result<()>,
    ) -> Result<()> {
        let (_, local) = resolved.measurable()?;
        let journal = resolved
            .journal
            .as_mut()
            .expect("a compiler and a device make a journal");
        let plan = &resolved.plan;
        let session = Session {
            plan,
            device: &local.model,
            order,
        };
        if !session.has_work(journal) {
            return Ok(());
        }
        let key_lock = Lock::private(&self.store.lock_path(journal.path()));
        let key_lock = self.hold(key_lock, &format!("the results of `{}`", plan.id()))?;
        let _key_lock = self.store.tolerate(key_lock);
        journal.catch_up();
        if !session.has_work(journal) {
            return Ok(());
        }
        let _device_lock = self.hold(Lock::machine_wide(&local.id), &local.model.name)?.inspect_err(|error| {
            let text = format!("cannot lock {}: {error}; other builds may disturb its times. Set TUNER_LOCK_DIR to a folder that all can write", local.model.name);
            (self.observer)(Event::Warning(&text));
        });
        let workers = self.pools.entry(plan.kind()).or_insert_with(|| {
            let started = match self.devices.get_mut(&plan.kind()) {
                Some(Devices::Found(_, worker)) => worker.take(),
                _ => None,
            };
            WorkerPool::new(plan.kind(), local.clone(), self.site.clone(), started)
        });
        run(workers, &self.compiler, &mut |measurer| {
            session.run(journal, measurer, &self.observer, &mut self.measured)
        })
    }

    /// Tries one config at one shape, whatever the journal holds, and records nothing. `None` if
    /// the deadline came first.
    pub fn try_once(
        &mut self,
        resolved: &ResolvedPlan,
        shape: &[i64],
        config: Config,
        deadline: Option<Instant>,
    ) -> Result<Option<Outcome>> {
        let (subject, local) = resolved.measurable()?;
        let _device_lock = self.hold(Lock::machine_wide(&local.id), &local.model.name)?;
        let mut workers = WorkerPool::new(resolved.plan.kind(), local, self.site.clone(), None);
        let alone = Collective::default();
        let mut measurer = DeviceMeasurer::new(
            Runner::new(subject, &self.compiler, &mut workers, &alone)?,
            None,
        );
        measurer.enter(shape)?;
        measurer.submit(config);
        // Its score is of no interest, and a clear loser gets the fewest runs.
        let result = measurer.next(
            Cutoff {
                deadline,
                best: Some(0.0),
            },
            &mut |_| {},
        )?;
        Ok(result.map(|(_, measurement)| measurement.outcome))
    }

    /// Ends the workers that hold devices. They take a while to go, which other work can hide.
    pub fn release_devices(&mut self) {
        self.pools.values_mut().for_each(WorkerPool::stop);
        for devices in self.devices.values_mut() {
            if let Devices::Found(_, Some(worker)) = devices {
                worker.kill();
            }
        }
    }

    /// Every journal in the cache for this kernel as it is now, on any device.
    pub fn studies(&self, resolved: &ResolvedPlan) -> Vec<Study> {
        let own = resolved.journal.as_ref();
        let files = self
            .store
            .kernel_folder(&resolved.plan, &resolved.key)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<_> = files
            .map(|file| file.path())
            .filter(|path| own.is_none_or(|own| own.path() != path))
            .collect();
        paths.sort();
        let others = paths.into_iter().filter_map(|path| {
            let history = History::parse(&std::fs::read(path).ok()?);
            Some((
                history
                    .header
                    .clone()
                    .filter(|header| header.format <= FORMAT && header.portable == resolved.key)?,
                history,
            ))
        });
        let study = |(header, history): (Header, History)| Study {
            provenance: resolved.provenance(&header, Provenance::Tuned),
            header,
            history,
        };
        own.map(|own| (own.header().clone(), own.history().clone()))
            .into_iter()
            .chain(others)
            .map(study)
            .collect()
    }
}

//! The engine's front door: the cache, the compile pool and the devices, shared by all kernels.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assembly::Provenance;
use super::backend::{Card, Site};
use super::bench::Setback;
use super::compiler::{Compiler, Source};
use super::expr::Seat;
use super::fault::Fault;
use super::findings::Study;
use super::key::{Environment, Portable};
use super::lab::{Halt, Lab, LocalLab, Supervisor};
use super::observer::{Event, Observer};
use super::plan::Plan;
use super::session::{Order, Session};
use super::store::Store;
use super::store::history::History;
use super::store::journal::Journal;
use super::store::record::{FORMAT, Header};
use super::toolchain::{self, Pick};
use super::worker::{Reply, Request, Worker};
use crate::backends::Kind;
use crate::cache::{self, lock::Lock};

/// The longest wait for a key or a device that another process holds.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(600);

/// Runs a search in a lab.
type Searcher<'a> = dyn FnMut(&mut dyn Lab) -> Result<(), Halt> + 'a;

/// How to set the engine up.
pub struct Settings {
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

/// A kernel, and what this machine has for it.
pub struct Survey {
    /// The kernel.
    pub plan: Arc<Plan>,
    /// Its portable key.
    pub key: Portable,
    /// Its compiler, or what to install.
    pub pick: Result<Pick, String>,
    /// The device to tune on, or why there is none.
    pub card: Result<Card, String>,
    /// The journal of that compiler and device, if there are both.
    pub journal: Option<Journal>,
}

impl Survey {
    /// The compiler and the device, or why nothing can be measured here.
    pub fn means(&self) -> Result<(&Source, &Card), String> {
        match (&self.pick, &self.card) {
            (Ok(pick), Ok(card)) => Ok((&pick.source, card)),
            (Err(why), Ok(_)) | (Ok(_), Err(why)) => Err(why.clone()),
            (Err(no_compiler), Err(no_device)) => Err(format!("{no_device}, and {no_compiler}")),
        }
    }

    /// Whether `order` needs anything measured that can be measured here.
    pub fn has_work(&self, order: &Order) -> bool {
        let (Some(journal), Ok(card)) = (&self.journal, &self.card) else {
            return false;
        };
        Session {
            plan: &self.plan,
            device: &card.device,
            seat: Seat::ALONE,
            order,
        }
        .has_work(journal)
    }
}

/// The devices of one backend.
enum Devices {
    /// A worker is looking for them.
    Sought(Worker),
    /// That worker has started the driver, so it is kept to measure in.
    Found(Result<Vec<Card>, String>, Option<Worker>),
}

/// Tunes and compiles the kernels of one package.
pub struct Workshop {
    devices: HashMap<Kind, Devices>,
    supervisors: HashMap<Kind, Supervisor>,
    pub(super) compiler: Compiler,
    pub(super) store: Arc<Store>,
    pub(super) site: Site,
    pub(super) observer: Observer,
    /// The model to tune on, if not the first that is found.
    pub(super) only_device: Option<crate::device::Device>,
    /// This process's number among its job's on this machine, by which it picks its device.
    pub local_rank: usize,
    /// Candidates tried so far.
    pub measured: usize,
    /// Time spent waiting for other processes so far.
    pub waited: Duration,
    /// What was waited for in vain. Its holder may be suspended, so no later kernel waits again.
    forsaken: HashSet<String>,
    /// Last, so that it outlives the workers.
    _scratch: tempfile::TempDir,
}

impl Workshop {
    /// Sets the engine up. It starts no process yet.
    pub fn new(settings: Settings) -> Result<Self, String> {
        let Settings {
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
            format!("cannot make a folder in {}: {error}", scratch_in.display())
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
            supervisors: HashMap::new(),
            compiler,
            store,
            site,
            observer,
            only_device: None,
            local_rank: 0,
            measured: 0,
            waited: Duration::ZERO,
            forsaken: HashSet::new(),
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
    pub fn survey(
        &mut self,
        plans: Vec<Plan>,
        no_device: Option<&str>,
    ) -> Result<Vec<Survey>, (usize, Fault)> {
        let no_device = no_device.or(self
            .site
            .cross_target
            .as_ref()
            .map(|_| "this build is for another target"));
        if no_device.is_none() {
            // The driver starts while the first compiles run.
            let alone = plans.iter().filter(|plan| !plan.group);
            alone.for_each(|plan| self.seek_devices(plan.kind));
        }
        let keyed: Vec<_> = plans
            .into_iter()
            .map(|plan| (Portable::new(&plan), Arc::new(plan)))
            .collect();
        let picks = toolchain::pick_all(self, &keyed)?;
        let survey = |((key, plan), pick): ((Portable, Arc<Plan>), Result<Pick, String>)| {
            let no_device = no_device.or(plan.group.then_some(super::group::NEEDS_A_GROUP));
            let card = no_device.map_or_else(|| self.card_for(&plan), |why| Err(why.to_owned()));
            let journal = pick
                .as_ref()
                .ok()
                .zip(card.as_ref().ok())
                .map(|(pick, card)| {
                    let environment = Environment::new(&plan, &pick.source.toolchain, &card.device);
                    let path = self.store.journal_path(&plan, &key, &environment);
                    Journal::open(
                        self.store.clone(),
                        path,
                        Header {
                            format: FORMAT,
                            kernel: plan.id(),
                            portable: key.clone(),
                            environment,
                        },
                    )
                });
            Survey {
                plan,
                key,
                pick,
                card,
                journal,
            }
        };
        Ok(keyed.into_iter().zip(picks).map(survey).collect())
    }

    fn seek_devices(&mut self, kind: Kind) {
        self.devices
            .entry(kind)
            .or_insert_with(|| match Worker::spawn(&self.site) {
                Ok(mut worker) => {
                    worker.post(&Request::Cards(kind), &[]);
                    Devices::Sought(worker)
                }
                Err(why) => Devices::Found(Err(why), None),
            });
    }

    /// This machine's devices of one kind, or why there are none.
    pub fn cards(&mut self, kind: Kind) -> Result<Vec<Card>, String> {
        self.seek_devices(kind);
        let (cards, worker) = match self.devices.remove(&kind).expect("it was just put there") {
            Devices::Found(cards, worker) => (cards, worker),
            Devices::Sought(mut worker) => match worker.wait(Duration::MAX, &|| false) {
                Ok((Reply::Cards(cards), _)) => (Ok(cards), Some(worker)),
                Ok((Reply::Failed(Setback::Unavailable(why)), _)) => (Err(why), None),
                other => (
                    Err(format!("the search for a device ended in {other:?}")),
                    None,
                ),
            },
        };
        self.devices
            .insert(kind, Devices::Found(cards.clone(), worker));
        cards
    }

    /// The device on which this process tunes `plan`.
    pub fn card_for(&mut self, plan: &Plan) -> Result<Card, String> {
        let card = self
            .cards(plan.kind)?
            .into_iter()
            .filter(|card| {
                self.only_device
                    .as_ref()
                    .is_none_or(|only| *only == card.device)
            })
            .cycle()
            .nth(self.local_rank)
            .ok_or("no device was found")?;
        if card.device.sm < plan.code.min_sm {
            return Err(format!(
                "{} is older than `min_sm = {}`",
                card.device.name, plan.code.min_sm
            ));
        }
        Ok(card)
    }

    /// Waits for `lock`, which guards `what`. Where locks do not work, work goes on without.
    pub(super) fn hold(
        &mut self,
        lock: std::io::Result<Lock>,
        what: &str,
    ) -> Result<std::io::Result<Lock>, Halt> {
        let start = Instant::now();
        let patience = if self.forsaken.contains(what) {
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
            self.forsaken.insert(what.into());
            Halt::Unavailable(format!("another process held {what} for {LOCK_PATIENCE:?}"))
        })
    }

    /// Carries out `order`, as far as the journal does not already.
    pub fn tune(&mut self, survey: &mut Survey, order: &Order) -> Result<(), Halt> {
        self.tune_through(survey, order, |mut lab, _, search| search(&mut lab))
    }

    /// The same, but `run` gets this device's lab, the compilers and the search, which it may give
    /// another lab. It is called only if there is work, with the locks held.
    pub(super) fn tune_through(
        &mut self,
        survey: &mut Survey,
        order: &Order,
        run: impl FnOnce(LocalLab, &Compiler, &mut Searcher) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let (source, card) = survey
            .means()
            .map(|(source, card)| (source.clone(), card.clone()))
            .map_err(Halt::Unavailable)?;
        let journal = survey
            .journal
            .as_mut()
            .expect("a compiler and a device make a journal");
        let plan = &survey.plan;
        let session = Session {
            plan,
            device: &card.device,
            seat: Seat::ALONE,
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
        let _device_lock = self.hold(Lock::machine_wide(&card.id), &card.device.name)?.inspect_err(|error| {
            let text = format!("cannot lock {}: {error}; other builds may disturb its times. Set TUNER_LOCK_DIR to a folder that all can write", card.device.name);
            (self.observer)(Event::Warning(&text));
        });
        let supervisor = self.supervisors.entry(plan.kind).or_insert_with(|| {
            let started = match self.devices.get_mut(&plan.kind) {
                Some(Devices::Found(_, worker)) => worker.take(),
                _ => None,
            };
            Supervisor::new(plan.kind, card.clone(), self.site.clone(), started)
        });
        let lab = LocalLab::new(&self.compiler, supervisor, source, Seat::ALONE);
        run(lab, &self.compiler, &mut |lab| {
            session.run(journal, lab, &self.observer, &mut self.measured)
        })
    }

    /// Ends the workers that hold devices. They take a while to go, which other work can hide.
    pub fn release_devices(&mut self) {
        self.supervisors.values_mut().for_each(Supervisor::stop);
        for devices in self.devices.values_mut() {
            if let Devices::Found(_, Some(worker)) = devices {
                worker.kill();
            }
        }
    }

    /// Every journal in the cache for this kernel as it is now, on any device.
    pub fn studies(&self, survey: &Survey) -> Vec<Study> {
        let own = survey.journal.as_ref();
        let files = self
            .store
            .kernel_folder(&survey.plan, &survey.key)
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
                    .filter(|header| header.format <= FORMAT && header.portable == survey.key)?,
                history,
            ))
        });
        let study = |(header, history): (Header, History)| Study {
            provenance: survey.provenance(&header, Provenance::Tuned),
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

impl Survey {
    /// `current`, unless this machine's compiler differs from the one in `header`.
    pub fn provenance(&self, header: &Header, current: Provenance) -> Provenance {
        let then = &header.environment;
        let now = self
            .pick
            .as_ref()
            .map(|pick| Environment::new(&self.plan, &pick.source.toolchain, &then.device));
        match now.map(|now| then.changes(&now)) {
            Ok(changes) if !changes.is_empty() => Provenance::Stale(changes.join("; ")),
            _ => current,
        }
    }
}

//! Keeps a worker ready on one device, and replaces it when a candidate takes it down.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::backends::Kind;
use crate::engine::backend::{Card, Site};
use crate::engine::bench::{Setback, Setup};
use crate::engine::fault::Fault;
use crate::engine::plan::Plan;
use crate::engine::trial::{Binary, Failure, Outcome};
use crate::engine::worker::{Lost, Reply, Request, Worker};

/// Pauses before trying again on a device that is busy or out of memory.
const BACKOFF: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(200),
    Duration::from_secs(1),
];

/// All that a fresh worker needs to take over.
#[derive(Clone)]
pub struct Stage {
    pub plan: Arc<Plan>,
    pub setup: Setup,
    pub support: Binary,
    pub reference: Binary,
    /// For one run of the reference.
    pub timeout: Duration,
}

/// Why a request gave no result.
pub enum Trouble {
    /// The candidate failed.
    Candidate(Failure),
    /// The reference failed.
    Reference(Failure),
    Spec(Fault),
    Unavailable(String),
    /// The caller stopped waiting.
    Abandoned,
}

struct Active {
    worker: Worker,
    support: Option<String>,
    /// The shape that it is prepared for, and the reference's rough time there.
    prepared: Option<(Setup, f64)>,
}

/// The workers of one device. It outlives kernels, since a context takes a fifth of a second to make.
pub struct Supervisor {
    kind: Kind,
    card: Card,
    site: Site,
    active: Option<Active>,
    /// Workers that are opening the device, or have.
    spares: VecDeque<Worker>,
    /// Of no more use, and not waited for, since a context takes as long again to go.
    dying: Vec<Worker>,
    deaths: usize,
}

impl Supervisor {
    /// Starts to open `card`, in `first` if a worker has already started the driver.
    pub fn new(kind: Kind, card: Card, site: Site, first: Option<Worker>) -> Self {
        let mut supervisor = Self {
            kind,
            card,
            site,
            active: None,
            spares: VecDeque::new(),
            dying: Vec::new(),
            deaths: 0,
        };
        // A failure shows again when the worker is needed.
        _ = supervisor.add_spare(first);
        supervisor
    }

    /// Its device.
    pub fn card(&self) -> &Card {
        &self.card
    }

    fn add_spare(&mut self, worker: Option<Worker>) -> Result<(), String> {
        let mut worker = worker.map_or_else(|| Worker::spawn(&self.site), Ok)?;
        worker.post(&Request::Open(self.kind, self.card.clone()), &[]);
        self.spares.push_back(worker);
        Ok(())
    }

    /// Ends the workers that crashed, and starts spares. Either holds the driver up for a while, so
    /// this waits until a candidate has run to its end.
    fn restock(&mut self) {
        // A crashing candidate costs two workers, but most spaces have none.
        while self.spares.len() < 1 + self.deaths.min(1) && self.add_spare(None).is_ok() {}
        self.dying.retain_mut(|worker| {
            worker.kill();
            !worker.is_gone()
        });
    }

    /// Prepares a worker. Returns the reference's rough time in microseconds.
    pub(super) fn prepare(&mut self, stage: &Stage) -> Result<f64, Trouble> {
        let prepared = self.persevere(|supervisor| {
            supervisor.prepare_once(stage).inspect_err(|attempt| {
                // What killed this worker may have killed the spares, so only a new one can convict.
                if matches!(attempt, Attempt::WorkerLost(_)) {
                    supervisor.stop();
                }
            })
        });
        prepared.map_err(|trouble| match trouble {
            Trouble::Candidate(failure) => Trouble::Reference(failure),
            other => other,
        })
    }

    /// Has a prepared worker answer `request`, in which each run may take `timeout`.
    pub(super) fn ask(
        &mut self,
        stage: &Stage,
        request: &Request,
        image: &[u8],
        timeout: Duration,
        abandon: &dyn Fn() -> bool,
    ) -> Result<Vec<f64>, Trouble> {
        self.persevere(|supervisor| {
            supervisor.prepare(stage).map_err(Attempt::Final)?;
            let times = supervisor.exchange(request, image, timeout, abandon)?;
            supervisor.restock();
            Ok(times)
        })
    }

    /// Repeats `attempt` past one lost worker, which may be a neighbour's doing or an outside
    /// kill, and past a device that is briefly unavailable.
    fn persevere<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Attempt>,
    ) -> Result<T, Trouble> {
        let mut forgiven = false;
        let mut pauses = BACKOFF.into_iter();
        loop {
            match attempt(self) {
                Ok(value) => return Ok(value),
                Err(Attempt::Final(trouble)) => return Err(trouble),
                Err(Attempt::WorkerLost(failure)) if forgiven => {
                    return Err(Trouble::Candidate(failure));
                }
                Err(Attempt::WorkerLost(_)) => forgiven = true,
                Err(Attempt::Unavailable(why)) => {
                    let pause = pauses.next().ok_or(Trouble::Unavailable(why))?;
                    // Our own workers may hold the memory that is lacking.
                    self.stop();
                    self.dying.clear();
                    std::thread::sleep(pause);
                }
            }
        }
    }

    fn prepare_once(&mut self, stage: &Stage) -> Result<f64, Attempt> {
        if self.active.is_none() && self.spares.is_empty() {
            self.add_spare(None).map_err(Attempt::Unavailable)?;
            self.restock();
        }
        let fresh = || {
            self.spares.pop_front().map(|worker| Active {
                worker,
                support: None,
                prepared: None,
            })
        };
        let mut active = self
            .active
            .take()
            .or_else(fresh)
            .expect("a spare was just added");
        if active.worker.use_plan(&stage.plan, &self.site) {
            active.prepared = None;
        }
        let prepared = active
            .prepared
            .take()
            .filter(|(setup, _)| *setup == stage.setup);
        let support = &stage.support;
        if active
            .support
            .replace(support.built.digest.clone())
            .as_ref()
            != Some(&support.built.digest)
        {
            active.worker.post(&Request::Support, &support.bytes);
        }
        self.active = Some(active);
        let rough_us = match prepared {
            Some((_, rough_us)) => rough_us,
            None => self.exchange(
                &Request::Prepare(stage.setup.clone()),
                &stage.reference.bytes,
                stage.timeout,
                &|| false,
            )?[0],
        };
        if let Some(active) = &mut self.active {
            active.prepared = Some((stage.setup.clone(), rough_us));
        }
        Ok(rough_us)
    }

    fn exchange(
        &mut self,
        request: &Request,
        image: &[u8],
        timeout: Duration,
        abandon: &dyn Fn() -> bool,
    ) -> Result<Vec<f64>, Attempt> {
        let active = self.active.as_mut().expect("a worker is prepared first");
        active.worker.post(request, image);
        let lost = match active.worker.wait(timeout, abandon).map(|(reply, _)| reply) {
            Ok(Reply::Times(times)) if !times.is_empty() => return Ok(times),
            Ok(Reply::Failed(Setback::Rejected(failure))) => {
                return Err(Attempt::Final(Trouble::Candidate(failure)));
            }
            Ok(Reply::Failed(Setback::Spoilt(failure))) => {
                active.prepared = None;
                return Err(Attempt::Final(Trouble::Candidate(failure)));
            }
            Ok(Reply::Failed(Setback::Spec(fault))) => {
                return Err(Attempt::Final(Trouble::Spec(fault)));
            }
            Ok(Reply::Failed(Setback::Unavailable(why))) => return Err(Attempt::Unavailable(why)),
            Ok(Reply::Failed(Setback::Broken(how))) => Lost::Died(how),
            Ok(other) => Lost::Died(format!("the worker answered {other:?}")),
            Err(lost) => lost,
        };
        let Active { worker, .. } = self.active.take().expect("it was just used");
        // Unless it died, its kernel is still running: dropping it waits until that is gone.
        Err(match lost {
            Lost::Died(how) => {
                self.deaths += 1;
                self.dying.push(worker);
                Attempt::WorkerLost(Failure::new(Outcome::Crashed, how))
            }
            Lost::TimedOut => Attempt::WorkerLost(Failure::new(
                Outcome::TimedOut,
                format!("it ran for more than {timeout:.1?}"),
            )),
            Lost::Abandoned => Attempt::Final(Trouble::Abandoned),
        })
    }

    /// Kills all workers, without waiting for them to go.
    pub fn stop(&mut self) {
        self.dying.extend(
            self.active
                .take()
                .map(|active| active.worker)
                .into_iter()
                .chain(self.spares.drain(..)),
        );
        self.dying.iter_mut().for_each(Worker::kill);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop();
    }
}

/// How one attempt failed.
enum Attempt {
    Final(Trouble),
    WorkerLost(Failure),
    Unavailable(String),
}

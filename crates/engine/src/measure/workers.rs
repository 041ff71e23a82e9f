//! Keeps a worker ready on one device, and replaces it when a candidate takes it down.
//!
//! In a group each rank has a pool, and every call ends alike on all of them. So no branch here may
//! depend on something that the ranks have not agreed on.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Kind, Plan};
use tuner_core::score::Score;
use tuner_core::trial::{Binary, Outcome};

use crate::backend::{LocalDevice, Site};
use crate::bench::Setup;
use crate::collective::Collective;
use crate::error::{Error, Result};
use crate::worker::{Reply, Request, Worker};

/// The pauses, in milliseconds, before trying again on a device that is busy or out of memory.
const BACKOFF_MS: [u64; 3] = [0, 200, 1000];

/// All that a worker needs to check candidates at one shape.
#[derive(Clone)]
pub(super) struct Baseline {
    pub plan: Arc<Plan>,
    pub setup: Setup,
    /// The routines that fill and compare a kernel's buffers.
    pub support: Binary,
    pub reference: Binary,
    /// For one run of the reference.
    pub timeout: Duration,
}

/// One request to a prepared worker.
pub(super) struct Call<'a> {
    pub request: Request,
    /// The candidate's binary.
    pub image: &'a [u8],
    /// For each run of the candidate.
    pub timeout: Duration,
    /// Whether to stop waiting.
    pub abandon: &'a dyn Fn() -> bool,
}

struct Active {
    worker: Worker,
    /// The digest of the support routines that it has loaded.
    support: Option<String>,
    /// The shape that it is prepared for, and how long the reference took there.
    prepared: Option<(Setup, Duration)>,
}

/// What one rank's worker is doing.
#[derive(Clone, Serialize, Deserialize)]
enum Status {
    Busy,
    /// It waits for the other ranks' workers, with a message for them.
    Meeting(Vec<u8>),
    Done(Vec<Score>),
    Failed(Error),
}

/// How often one request has been tried again.
#[derive(Default)]
struct Retries {
    after_loss: bool,
    pauses: usize,
}

/// The workers of one device. It outlives kernels, since a context takes a fifth of a second to make.
pub struct WorkerPool {
    kind: Kind,
    local: LocalDevice,
    site: Site,
    active: Option<Active>,
    /// Workers that are opening the device, or have.
    spares: VecDeque<Worker>,
    /// Workers that are no longer needed. Nothing waits for them: destroying a context is slow.
    dying: Vec<Worker>,
    has_seen_crash: bool,
}

impl WorkerPool {
    /// Starts to open the device, in `first` if a worker has already started the driver.
    pub fn new(kind: Kind, local: LocalDevice, site: Site, first: Option<Worker>) -> Self {
        let mut pool = Self {
            kind,
            local,
            site,
            active: None,
            spares: VecDeque::new(),
            dying: Vec::new(),
            has_seen_crash: false,
        };
        // A failure shows again when the worker is needed.
        _ = pool.add_spare(first);
        pool
    }

    /// Identifies its device among those of all machines.
    pub(super) fn place(&self) -> String {
        tuner_sys::group::machine() + &self.local.id
    }

    fn add_spare(&mut self, worker: Option<Worker>) -> Result {
        let mut worker = worker.map_or_else(|| Worker::spawn(&self.site), Ok)?;
        worker.post(&Request::Open(self.kind, self.local.clone()), &[]);
        self.spares.push_back(worker);
        Ok(())
    }

    /// Ends the workers that crashed, and starts spares. Either holds the driver up for a while, so
    /// this is put off until a candidate has run to its end.
    fn replenish(&mut self) {
        // A crashing candidate costs two workers, but most spaces have none.
        let wanted = 1 + usize::from(self.has_seen_crash);
        while self.spares.len() < wanted && self.add_spare(None).is_ok() {}
        self.dying.retain_mut(|worker| {
            worker.kill();
            !worker.is_gone()
        });
    }

    /// Has a worker make its buffers and run the reference. Returns how long that run took.
    pub(super) fn prepare(&mut self, ranks: &Collective, baseline: &Baseline) -> Result<Duration> {
        let mut retries = Retries::default();
        loop {
            match self.prepare_once(ranks, baseline) {
                Ok(took) => return Ok(took),
                Err(error) => {
                    // What killed this worker may have killed the spares too.
                    if matches!(error, Error::WorkerLost(_)) {
                        self.stop();
                    }
                    self.recover(error, &mut retries)
                        .map_err(Error::of_reference)?;
                }
            }
        }
    }

    /// Has a prepared worker answer `call`. In a group, each score is the worst of the ranks'.
    pub(super) fn ask(
        &mut self,
        ranks: &Collective,
        baseline: &Baseline,
        call: &Call,
    ) -> Result<Vec<Score>> {
        let mut retries = Retries::default();
        loop {
            self.prepare(ranks, baseline)?;
            match self.exchange(ranks, call) {
                Ok(scores) => {
                    self.replenish();
                    return Ok(scores);
                }
                Err(error) => self.recover(error, &mut retries)?,
            }
        }
    }

    /// Succeeds if the request deserves another try. One lost worker may be due to another process
    /// or an outside kill, and a device may be unavailable only briefly.
    fn recover(&mut self, error: Error, retries: &mut Retries) -> Result {
        match error {
            Error::WorkerLost(_) if !retries.after_loss => retries.after_loss = true,
            Error::WorkerLost(failure) | Error::Corrupted(failure) => {
                return Err(Error::Candidate(failure));
            }
            Error::Unavailable(_) if retries.pauses < BACKOFF_MS.len() => {
                // Our own workers may hold the memory that is lacking.
                self.stop();
                self.dying.clear();
                std::thread::sleep(Duration::from_millis(BACKOFF_MS[retries.pauses]));
                retries.pauses += 1;
            }
            other => return Err(other),
        }
        Ok(())
    }

    /// A spare worker, or else a new one.
    fn take_spare(&mut self) -> Result<Active> {
        if self.spares.is_empty() {
            self.add_spare(None)?;
            self.replenish();
        }
        let worker = self.spares.pop_front().expect("one was just added");
        Ok(Active {
            worker,
            support: None,
            prepared: None,
        })
    }

    fn prepare_once(&mut self, ranks: &Collective, baseline: &Baseline) -> Result<Duration> {
        let Baseline {
            plan,
            setup,
            support,
            ..
        } = baseline;
        let active = match self.active.take() {
            Some(active) => active,
            None => ranks.agree(self.take_spare())?,
        };
        let active = self.active.insert(active);
        if active.worker.use_plan(plan, &self.site) {
            active.prepared = None;
        }
        if active.support.as_ref() != Some(&support.built.digest) {
            active.support = Some(support.built.digest.clone());
            active.worker.post(&Request::Support, &support.bytes);
        }
        active.prepared.take_if(|(known, _)| known != setup);
        if let Some((_, took)) = active.prepared {
            return Ok(took);
        }
        let call = Call {
            request: Request::Prepare(setup.clone()),
            image: &baseline.reference.bytes,
            timeout: baseline.timeout,
            abandon: &|| false,
        };
        let took = Duration::from_secs_f64(self.exchange(ranks, &call)?[0].value / 1e6);
        if let Some(active) = &mut self.active {
            active.prepared = Some((setup.clone(), took));
        }
        Ok(took)
    }

    /// Makes one call, and keeps the worker only if it can go on.
    fn exchange(&mut self, ranks: &Collective, call: &Call) -> Result<Vec<Score>> {
        let mut active = self.active.take().expect("a worker is prepared first");
        let result = converse(&mut active.worker, ranks, call);
        // A worker that is dropped is killed and waited for, which ends a kernel that still runs.
        match &result {
            // Other ranks' workers may hang in a barrier, or map a dead rank's memory.
            Err(_) if ranks.group().is_some() => {}
            Err(Error::WorkerLost(failure)) if failure.outcome == Outcome::Crashed => {
                self.has_seen_crash = true;
                self.dying.push(active.worker);
            }
            Err(Error::WorkerLost(_) | Error::Abandoned) => {}
            Err(Error::Corrupted(_)) => {
                self.active = Some(Active {
                    prepared: None,
                    ..active
                })
            }
            _ => self.active = Some(active),
        }
        result
    }

    /// Kills all workers, without waiting for them to go.
    pub fn stop(&mut self) {
        let active = self.active.take().map(|active| active.worker);
        self.dying
            .extend(active.into_iter().chain(self.spares.drain(..)));
        self.dying.iter_mut().for_each(Worker::kill);
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Sends `call` to every rank's worker, and passes their messages to each other until all are done.
fn converse(worker: &mut Worker, ranks: &Collective, call: &Call) -> Result<Vec<Score>> {
    worker.post(&call.request, call.image);
    loop {
        // Ranks keep talking while their workers run, so that one's failure stops all at once.
        let failure = Cell::new(None);
        let should_stop = || match share(ranks, &Status::Busy) {
            Ok(_) => (call.abandon)(),
            Err(error) => {
                failure.set(Some(error));
                true
            }
        };
        let own = match worker.wait(call.timeout, &should_stop) {
            Ok((Reply::Meeting(message), _)) => Status::Meeting(message),
            Ok((Reply::Scores(scores), _)) if !scores.is_empty() => Status::Done(scores),
            Ok((other, _)) => {
                Status::Failed(Error::crashed(format!("the worker answered {other:?}")))
            }
            Err(error) => Status::Failed(error),
        };
        failure.take().map_or(Ok(()), Err)?;
        let mut all = share(ranks, &own)?;
        while all.iter().any(|status| matches!(status, Status::Busy)) {
            all = share(ranks, &own)?;
        }
        let (mut messages, mut scores) = (Vec::new(), Vec::new());
        for status in all {
            match status {
                Status::Meeting(message) => messages.push(message),
                Status::Done(own) => scores.push(own),
                Status::Busy | Status::Failed(_) => {}
            }
        }
        let worst =
            |a: Vec<Score>, b: Vec<Score>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        match scores.into_iter().reduce(worst) {
            None => worker.post(&Request::Met(messages), &[]),
            Some(scores) if messages.is_empty() => return Ok(scores),
            Some(_) => return Err(Error::unavailable("the workers are out of step")),
        }
    }
}

/// Every rank's status, unless one has failed.
fn share(ranks: &Collective, own: &Status) -> Result<Vec<Status>> {
    let all = ranks.gather(own)?;
    let error = |status: &Status| match status {
        Status::Failed(error) => Some(error.clone()),
        _ => None,
    };
    ranks.likeliest_cause(all.iter().map(error).collect())?;
    Ok(all)
}

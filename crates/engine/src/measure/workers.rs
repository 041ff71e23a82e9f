//! Keeps a worker ready on one device, and replaces it when a candidate takes it down.
//!
//! In a group each rank has a pool, and every call ends alike on all of them. So no branch here may
//! depend on something that the ranks have not agreed on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tuner_core::plan::{Config, Kind, Plan};
use tuner_core::trial::{Binary, Outcome};

use super::exchange::{Call, converse};
use crate::backend::{LocalDevice, Site};
use crate::bench::{Findings, Setup};
use crate::clock;
use crate::collective::Collective;
use crate::error::{Error, Result};
use crate::worker::{Reply, Request, Worker};

/// The pauses, in milliseconds, before trying again on a device that is busy or out of memory.
const BACKOFF_MS: [u64; 3] = [0, 200, 1000];

/// How often a request is made again because the process was stopped in the middle of it.
const RETAKES: usize = 3;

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

struct Active {
    worker: Worker,
    /// The digest of the support routines that it has loaded.
    support: Option<String>,
    /// The shape that it is prepared for, and what the reference's runs there showed.
    prepared: Option<(Setup, Findings)>,
    /// The candidate that it ran last.
    last: Option<Config>,
    /// Whether it has run another candidate or kernel too, which may have left some state behind.
    has_run_others: bool,
    /// Whether the last candidate left threads or much memory behind.
    has_leaked: bool,
}

/// How often one request has been tried again.
#[derive(Default)]
struct Retries {
    after_loss: bool,
    pauses: usize,
    after_stops: usize,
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
    has_lost_worker: bool,
    /// How many workers have been put to work on CUDA kernels.
    taken: usize,
    /// How many fresh workers long runs will still need, if that is known.
    pub(super) long_runs_ahead: Option<usize>,
    /// When every call is abandoned. In a group only rank 0 has one, and tells the others.
    pub(super) deadline: Option<Instant>,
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
            has_lost_worker: false,
            taken: 0,
            long_runs_ahead: None,
            deadline: None,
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
        if self.local.is_exclusive {
            // This waits for them, and so for their contexts to go.
            self.dying.clear();
        }
        let mut worker = worker.map_or_else(|| Worker::spawn(&self.site), Ok)?;
        worker.post(&Request::Open(self.kind, self.local.clone()), &[]);
        self.spares.push_back(worker);
        Ok(())
    }

    /// Ends the workers that are not needed, and starts spares. Either holds the driver up for a
    /// while, so this is put off until a candidate has run to its end.
    pub(super) fn replenish(&mut self) {
        // A failing candidate costs up to two workers, but most spaces have none.
        let wanted = match self.has_lost_worker {
            _ if self.local.is_exclusive => 0,
            true => 2,
            // A context takes longer to make than a GPU takes for a shape.
            false => (self
                .long_runs_ahead
                .unwrap_or(1 + usize::from(self.taken > 1)))
            .min(2),
        };
        while self.spares.len() < wanted && self.add_spare(None).is_ok() {}
        self.dying.retain_mut(|worker| {
            worker.kill();
            !worker.is_gone()
        });
    }

    /// Has the next request go to a worker that has run nothing yet.
    pub(super) fn retire(&mut self) {
        if let Some(mut active) = self.active.take() {
            if active.has_leaked {
                active.worker.kill();
            }
            self.dying.push(active.worker);
        }
    }

    /// Has the next request begin with new buffers.
    pub(super) fn forget_buffers(&mut self) {
        if let Some(active) = &mut self.active {
            active.prepared = None;
        }
    }

    /// Has a worker make its buffers and run the reference. The score is that run's wall time.
    pub(super) fn prepare(&mut self, ranks: &Collective, baseline: &Baseline) -> Result<Findings> {
        let mut retries = Retries::default();
        loop {
            let is_fresh = self.active.as_ref().is_none_or(|it| it.last.is_none());
            match self.prepare_once(ranks, baseline) {
                Ok(findings) => return Ok(findings),
                Err(error) if !is_fresh && may_be_anothers(&error, baseline) => self.retire(),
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

    /// Has a prepared worker answer `call`. A candidate fails only if it does so in a worker that has
    /// run no other, and while no rank was stopped.
    pub(super) fn ask(
        &mut self,
        ranks: &Collective,
        baseline: &Baseline,
        call: &Call,
    ) -> Result<Findings> {
        let mut retries = Retries::default();
        loop {
            let is_fresh = self.make_ready(ranks, baseline, call)?;
            let paused = clock::paused();
            let result = self.exchange(ranks, call);
            let was_stopped = ranks.gather(&(clock::paused() > paused))?.contains(&true);
            match result {
                _ if was_stopped && retries.after_stops < RETAKES => retries.after_stops += 1,
                Ok(findings) => return Ok(findings),
                Err(error) if !is_fresh && may_be_anothers(&error, baseline) => {
                    self.has_lost_worker = true;
                    self.retire();
                }
                Err(error) => self.recover(error, &mut retries)?,
            }
        }
    }

    /// The same with no second try, for a call that depends on what the worker has done before.
    pub(super) fn ask_once(
        &mut self,
        ranks: &Collective,
        baseline: &Baseline,
        call: &Call,
    ) -> Result<Findings> {
        self.make_ready(ranks, baseline, call)?;
        self.exchange(ranks, call)
    }

    /// Sends all `calls` before it waits for the first answer, which a group cannot do. `None` if one
    /// fails or the process is stopped, and then no candidate is to blame.
    pub(super) fn ask_together(
        &mut self,
        ranks: &Collective,
        baseline: &Baseline,
        calls: &[Call],
    ) -> Result<Option<Vec<Findings>>> {
        for call in calls {
            self.make_ready(ranks, baseline, call)?;
        }
        let mut active = self.active.take().expect("it was just prepared");
        let (paused, mut all) = (clock::paused(), Vec::new());
        for call in calls {
            active.worker.post(&call.request, call.image);
        }
        for call in calls {
            match (active.worker).next_reply(call.timeout, &|| clock::is_past(self.deadline)) {
                Ok((Reply::Findings(found), _)) if !found.scores.is_empty() => all.push(found),
                Err(Error::Abandoned) => return Err(Error::Abandoned),
                _ => {
                    self.has_lost_worker = true;
                    return Ok(None);
                }
            }
        }
        self.active = Some(active);
        Ok((clock::paused() == paused).then_some(all))
    }

    /// Prepares a worker for `call`. Returns whether it has run no candidate but that of `call`.
    fn make_ready(&mut self, ranks: &Collective, baseline: &Baseline, call: &Call) -> Result<bool> {
        let config = match &call.request {
            Request::Check(it, _) | Request::Time(it, _) | Request::Repeat(it, _) => {
                Some(&it.config)
            }
            _ => None,
        };
        let is_another = |active: &Active| {
            config
                .zip(active.last.as_ref())
                .is_some_and(|(a, b)| a != b)
        };
        if self
            .active
            .as_ref()
            .is_some_and(|it| it.has_leaked && is_another(it))
        {
            self.retire();
        }
        self.prepare(ranks, baseline)?;
        let active = self.active.as_mut().expect("it was just prepared");
        active.has_run_others |= is_another(active);
        active.last = config.cloned().or(active.last.take());
        Ok(!active.has_run_others)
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
        self.taken += usize::from(self.kind == Kind::Cuda);
        if let Some(count) = &mut self.long_runs_ahead {
            *count = count.saturating_sub(1);
            self.replenish();
        }
        Ok(Active {
            worker,
            support: None,
            prepared: None,
            last: None,
            has_run_others: false,
            has_leaked: false,
        })
    }

    fn prepare_once(&mut self, ranks: &Collective, baseline: &Baseline) -> Result<Findings> {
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
            active.has_run_others |= active.support.is_some();
            active.prepared = None;
        }
        if active.support.as_ref() != Some(&support.built.digest) {
            active.support = Some(support.built.digest.clone());
            active.worker.post(&Request::Support, &support.bytes);
        }
        active.prepared.take_if(|(known, _)| known != setup);
        if let Some((_, findings)) = &active.prepared {
            return Ok(findings.clone());
        }
        let call = Call {
            request: Request::Prepare(setup.clone()),
            image: &baseline.reference.bytes,
            timeout: baseline.timeout,
            abandon: &|| false,
        };
        let findings = self.exchange(ranks, &call)?;
        if let Some(active) = &mut self.active {
            active.prepared = Some((setup.clone(), findings.clone()));
        }
        Ok(findings)
    }

    /// Makes one call, and keeps the worker only if it can go on.
    fn exchange(&mut self, ranks: &Collective, call: &Call) -> Result<Findings> {
        let mut active = self.active.take().expect("a worker is prepared first");
        let result = converse(&mut active.worker, ranks, call, self.deadline);
        active.has_leaked |= result.as_ref().is_ok_and(|it| it.has_leaked);
        // A worker that is dropped is killed and waited for, which ends a kernel that still runs.
        match &result {
            // Other ranks' workers may hang in a barrier, or map a dead rank's memory.
            Err(_) if ranks.group().is_some() => {}
            Err(Error::WorkerLost(failure)) if failure.outcome == Outcome::Crashed => {
                self.has_lost_worker = true;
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

    /// Leaves an exclusive device to whoever takes its lock next.
    pub fn vacate(&mut self) {
        if self.local.is_exclusive {
            self.stop();
            self.dying.clear();
        }
    }

    /// Kills all workers. Not even the end of this process waits for a GPU's to go, which is slow.
    pub fn leave(&mut self) {
        self.stop();
        if self.kind == Kind::Cuda && !self.local.is_exclusive {
            let dying = std::mem::take(&mut self.dying);
            std::thread::spawn(|| drop(dying));
        }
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

/// Whether `error` could come from what an earlier candidate left in the worker, such as a rounding
/// mode or a running thread. A lost worker is replaced anyway.
fn may_be_anothers(error: &Error, baseline: &Baseline) -> bool {
    baseline.plan.as_kernel().is_some()
        && match error {
            Error::Candidate(failure) => failure.outcome != Outcome::OverLimit,
            Error::Corrupted(_) | Error::Spec(_) | Error::Unavailable(_) => true,
            _ => false,
        }
}

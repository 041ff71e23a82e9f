//! One rank's worker, kept in step with the other ranks'. Every call ends alike on all of them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::circle::Circle;
use crate::engine::backend::{Card, Site};
use crate::engine::bench::{Setback, Setup};
use crate::engine::lab::Halt;
use crate::engine::plan::Plan;
use crate::engine::trial::{Binary, Failure, Outcome};
use crate::engine::worker::{Lost, Reply, Request, Worker};

/// Why a step gave no result.
#[derive(Clone, Serialize, Deserialize)]
pub enum Miss {
    Candidate(Failure),
    Reference(Failure),
    Halt(Halt),
    /// The leader's deadline has passed.
    Overdue,
}

impl From<Halt> for Miss {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl Miss {
    /// The same, where it was the reference that ran.
    pub fn of_reference(self) -> Self {
        match self {
            Self::Candidate(failure) => Self::Reference(failure),
            other => other,
        }
    }

    /// The likeliest cause among the ranks' misses. A rank that fails leaves the others waiting in
    /// the kernel's barrier, so a timeout is the last suspect.
    fn blame(misses: impl Iterator<Item = Option<Self>>) -> Result<(), Self> {
        let doubt = |(_, miss): &(usize, Self)| match miss {
            Self::Halt(_) => 0,
            Self::Candidate(failure) | Self::Reference(failure)
                if failure.outcome != Outcome::TimedOut =>
            {
                1
            }
            _ => 2,
        };
        let misses = misses
            .enumerate()
            .filter_map(|(rank, miss)| Some((rank, miss?)));
        let Some((rank, mut miss)) = misses.min_by_key(doubt) else {
            return Ok(());
        };
        match &mut miss {
            Self::Candidate(Failure {
                outcome: Outcome::TimedOut,
                ..
            })
            | Self::Overdue => {}
            Self::Candidate(Failure { detail: words, .. })
            | Self::Reference(Failure { detail: words, .. })
            | Self::Halt(Halt::Unavailable(words)) => {
                words.insert_str(0, &format!("on rank {rank}: "))
            }
            Self::Halt(Halt::Fault(fault)) => {
                fault.message.insert_str(0, &format!("on rank {rank}, "))
            }
        }
        Err(miss)
    }
}

/// This rank's value if every rank has one, or else the miss that is to blame.
pub fn together<T>(circle: &Circle, result: Result<T, Miss>) -> Result<T, Miss> {
    Miss::blame(circle.gather(&result.as_ref().err().cloned())?.into_iter())?;
    result
}

/// What a rank's worker is doing.
#[derive(Serialize, Deserialize)]
enum Status {
    Busy,
    /// It waits for the others, with something to tell them.
    Meeting(Vec<u8>),
    Done(Vec<f64>),
    Failed(Miss),
}

/// All that a fresh worker needs to take over.
#[derive(Clone)]
pub struct Scene {
    pub setup: Setup,
    pub support: Binary,
    pub reference: Binary,
    /// For one run of the reference.
    pub timeout: Duration,
}

/// One rank's workers.
pub struct Lockstep<'a> {
    circle: &'a Circle<'a>,
    plan: Arc<Plan>,
    card: Card,
    site: Site,
    active: Option<Worker>,
    spare: Option<Worker>,
    /// What the active worker is prepared for, and the reference's rough time there.
    prepared: Option<(Setup, f64)>,
}

impl<'a> Lockstep<'a> {
    pub fn new(circle: &'a Circle<'a>, plan: Arc<Plan>, card: Card, site: Site) -> Self {
        Self {
            circle,
            plan,
            card,
            site,
            active: None,
            spare: None,
            prepared: None,
        }
    }

    /// Prepares the workers. Returns the reference's rough time in microseconds.
    pub fn prepare(&mut self, scene: &Scene) -> Result<f64, Miss> {
        if let Some((_, rough_us)) = self
            .prepared
            .as_ref()
            .filter(|(setup, _)| *setup == scene.setup)
        {
            return Ok(*rough_us);
        }
        let request = Request::Prepare(scene.setup.clone());
        let times = self.twice(|this| {
            let worker = match this.active.take() {
                Some(worker) => Ok(worker),
                None => this
                    .enlist(scene)
                    .map_err(|why| Halt::Unavailable(why).into()),
            };
            this.active = Some(together(this.circle, worker)?);
            this.exchange(&request, &scene.reference.bytes, scene.timeout, None)
        });
        let rough_us = times.map_err(Miss::of_reference)?[0];
        self.prepared = Some((scene.setup.clone(), rough_us));
        Ok(rough_us)
    }

    /// Has all workers answer `request`. Each of the times is the slowest rank's.
    pub fn ask(
        &mut self,
        scene: &Scene,
        request: &Request,
        image: &[u8],
        timeout: Duration,
        deadline: Option<Instant>,
    ) -> Result<Vec<f64>, Miss> {
        self.twice(|this| {
            this.prepare(scene)?;
            this.exchange(request, image, timeout, deadline)
        })
    }

    /// Repeats `attempt` past one lost worker, which may be a neighbour's doing or an outside kill,
    /// and past a device that is briefly unavailable.
    fn twice<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Miss>,
    ) -> Result<T, Miss> {
        // After any miss, some workers may hang in a barrier or map a dead rank's memory.
        let mut attempt =
            || attempt(self).inspect_err(|_| (self.active, self.prepared) = (None, None));
        match attempt() {
            Err(
                Miss::Candidate(Failure {
                    outcome: Outcome::Crashed | Outcome::TimedOut,
                    ..
                })
                | Miss::Halt(Halt::Unavailable(_)),
            ) => attempt(),
            result => result,
        }
    }

    /// A fresh worker, while the next one opens the device.
    fn enlist(&mut self, scene: &Scene) -> Result<Worker, String> {
        let start = || {
            let mut worker = Worker::spawn(&self.site)?;
            worker.post(&Request::Open(self.plan.kind, self.card.clone()), &[]);
            Ok::<_, String>(worker)
        };
        let mut worker = self.spare.take().map_or_else(start, Ok)?;
        self.spare = start().ok();
        worker.use_plan(&self.plan, &self.site);
        worker.post(&Request::Support, &scene.support.bytes);
        Ok(worker)
    }

    fn exchange(
        &mut self,
        request: &Request,
        image: &[u8],
        timeout: Duration,
        deadline: Option<Instant>,
    ) -> Result<Vec<f64>, Miss> {
        let circle = self.circle;
        let worker = self.active.as_mut().expect("a worker is enlisted first");
        worker.post(request, image);
        loop {
            // Ranks keep talking while their workers run, so one's failure stops all at once.
            let news = Cell::new(None);
            let should_stop = || match hear(circle, &Status::Busy) {
                Ok(_) => deadline.is_some_and(|deadline| Instant::now() > deadline),
                Err(miss) => {
                    news.set(Some(miss));
                    true
                }
            };
            let reply = worker.wait(timeout, &should_stop).map(|(reply, _)| reply);
            news.take().map_or(Ok(()), Err)?;
            let own = Status::of(reply, timeout);
            let all = loop {
                let all = hear(circle, &own)?;
                if !all.iter().any(|status| matches!(status, Status::Busy)) {
                    break all;
                }
            };
            let (mut messages, mut times) = (Vec::new(), Vec::new());
            for status in all {
                match status {
                    Status::Meeting(message) => messages.push(message),
                    Status::Done(own) => times.push(own),
                    Status::Busy | Status::Failed(_) => {}
                }
            }
            let slowest =
                |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
            match times.into_iter().reduce(slowest) {
                None => worker.post(&Request::Met(messages), &[]),
                Some(times) if messages.is_empty() => return Ok(times),
                Some(_) => {
                    return Err(Halt::Unavailable("the workers are out of step".into()).into());
                }
            }
        }
    }
}

/// Every rank's status, unless one has failed.
fn hear(circle: &Circle, own: &Status) -> Result<Vec<Status>, Miss> {
    let all = circle.gather(own)?;
    Miss::blame(all.iter().map(|status| match status {
        Status::Failed(miss) => Some(miss.clone()),
        _ => None,
    }))?;
    Ok(all)
}

impl Status {
    fn of(reply: Result<Reply, Lost>, timeout: Duration) -> Self {
        let failed = |outcome, detail| Miss::Candidate(Failure::new(outcome, detail));
        Self::Failed(match reply {
            Ok(Reply::Meeting(message)) => return Self::Meeting(message),
            Ok(Reply::Times(times)) if !times.is_empty() => return Self::Done(times),
            Ok(Reply::Failed(Setback::Rejected(failure) | Setback::Spoilt(failure))) => {
                Miss::Candidate(failure)
            }
            Ok(Reply::Failed(Setback::Spec(fault))) => Halt::Fault(fault).into(),
            Ok(Reply::Failed(Setback::Unavailable(why))) => Halt::Unavailable(why).into(),
            Ok(Reply::Failed(Setback::Broken(how))) | Err(Lost::Died(how)) => {
                failed(Outcome::Crashed, how)
            }
            Ok(other) => failed(Outcome::Crashed, format!("the worker answered {other:?}")),
            Err(Lost::TimedOut) => failed(
                Outcome::TimedOut,
                format!("it ran for more than {timeout:.1?}"),
            ),
            Err(Lost::Abandoned) => Miss::Overdue,
        })
    }
}

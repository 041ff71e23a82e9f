//! Measures on one device, or on a group's: compiles run ahead while a worker measures.
//!
//! In a group, rank 0 runs the only search and broadcasts each step of it. The other ranks
//! [`follow`], so no rank's own budget, clock or cache can put it out of step.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tuner_core::plan::{Config, Shape};
use tuner_core::record::Record;
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Measurement};

use super::{Check, CheckResult, Cutoff, Measurer, Runner};
use crate::clock;
use crate::compile::Delivery;
use crate::error::{Error, Result};

/// The most candidates that are submitted for the sake of batches. The search proposes each without
/// knowing the results of the others.
const MOST_IN_BATCHES: usize = 64;

/// A call of the [`Runner`] that every rank makes.
#[derive(Clone, Serialize, Deserialize)]
enum Step {
    Enter(Shape),
    Prepare,
    /// With the best score so far.
    Attempt(Config, Option<f64>),
    Sample(Config),
    Check(Check),
    Contention,
    End(Result),
}

/// What rank 0 has done to its compiles since the last step.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Compiles {
    /// Whether it has stopped those that were under way.
    abandoned: bool,
    /// The candidates that it has started to compile since.
    started: Vec<Config>,
}

/// What rank 0 has written to its journal and done to its compiles since the last step, and the next.
type Broadcast = (Vec<Record>, Compiles, Step);

/// A finished compile, with its candidate's number.
type Numbered = (u64, Delivery);

/// The measurer of one device, or of a group's rank 0.
pub struct DeviceMeasurer<'a> {
    runner: Runner<'a>,
    /// In a group, a copy of all that the search writes to its journal.
    records: Option<Receiver<Record>>,
    /// What other ranks have not been told.
    unannounced: Compiles,
    /// Submitted candidates by their number, with their compiles as those end.
    submitted: BTreeMap<u64, (Config, Option<Delivery>)>,
    submissions: u64,
    deliveries: (Sender<Numbered>, Receiver<Numbered>),
}

impl<'a> DeviceMeasurer<'a> {
    /// A measurer through `runner`. In a group, it passes `records` on to the other ranks.
    pub fn new(runner: Runner<'a>, records: Option<Receiver<Record>>) -> Self {
        Self {
            runner,
            records,
            unannounced: Compiles::default(),
            submitted: BTreeMap::new(),
            submissions: 0,
            deliveries: mpsc::channel(),
        }
    }

    /// Tells any other ranks how the search ended.
    pub fn end(mut self, result: Result) -> Result {
        let told = self.step(Step::End(result.clone()), |_| Ok(()));
        result.and(told)
    }

    /// Has any other ranks take `step`, while this one takes it through `call`.
    fn step<T>(&mut self, step: Step, call: impl FnOnce(&mut Runner) -> Result<T>) -> Result<T> {
        let records = self.records.iter().flat_map(Receiver::try_iter).collect();
        let message: Broadcast = (records, std::mem::take(&mut self.unannounced), step);
        self.runner.ranks.broadcast(Some(message))?;
        call(&mut self.runner).map_err(|error| self.runner.explain(error))
    }

    /// The number of the earliest submitted candidate that is compiled by `deadline`.
    fn first_compiled(&mut self, deadline: Option<Instant>) -> Option<u64> {
        let mut wait = Duration::ZERO;
        loop {
            while let Ok((number, delivery)) =
                self.deliveries.1.recv_timeout(std::mem::take(&mut wait))
            {
                if let Some((_, compiled)) = self.submitted.get_mut(&number) {
                    *compiled = Some(delivery);
                }
            }
            self.submitted.first_key_value()?;
            if let Some((&number, _)) = self.submitted.iter().find(|(_, (_, it))| it.is_some()) {
                return Some(number);
            }
            wait = deadline.map_or(Some(Duration::MAX), |deadline| {
                deadline.checked_duration_since(clock::now())
            })?;
        }
    }

    /// Takes that candidate, unless the deadline has passed.
    fn next_compiled(&mut self, deadline: Option<Instant>) -> Option<(Config, Delivery)> {
        let number = self.first_compiled(deadline);
        let number = number.filter(|_| !clock::is_past(deadline))?;
        let (config, delivery) = self.submitted.remove(&number)?;
        Some((config, delivery?))
    }

    /// Fails once the deadline has passed. Other ranks then hear nothing of the step.
    fn require_time(&self) -> Result {
        match clock::is_past(self.runner.workers.deadline) {
            true => Err(Error::Abandoned),
            false => Ok(()),
        }
    }
}

impl Measurer for DeviceMeasurer<'_> {
    fn width(&self) -> usize {
        // Beyond one for each compiler, enough to keep them busy while this thread measures.
        let (compiler, source) = (self.runner.compiler, self.runner.subject.source.as_ref());
        let compiles = compiler.jobs() + compiler.jobs().div_ceil(2);
        let batch = source.map_or(1, |source| compiler.batch_size(source));
        (compiles * batch).min(MOST_IN_BATCHES).max(compiles)
    }

    fn enter(&mut self, shape: &[i64]) -> Result {
        self.submitted.clear();
        self.step(Step::Enter(shape.to_vec()), |runner| runner.enter(shape))
    }

    fn submit(&mut self, config: Config) {
        self.submissions += 1;
        let (number, sender) = (self.submissions, self.deliveries.0.clone());
        let deliver = move |delivery| _ = sender.send((number, delivery));
        self.runner.submit(&config, deliver);
        self.unannounced.started.push(config.clone());
        self.submitted.insert(number, (config, None));
    }

    fn is_compiled(&self, config: &[i64]) -> bool {
        let Runner { subject, shape, .. } = &self.runner;
        subject.is_compiled(self.runner.compiler, shape, config)
    }

    fn wait_for_compile(&mut self, deadline: Option<Instant>) -> bool {
        self.first_compiled(deadline).is_some()
    }

    fn next(
        &mut self,
        cutoff: Cutoff,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>> {
        // The reference runs while the first candidates compile.
        if !self.runner.is_prepared() {
            self.step(Step::Prepare, |runner| runner.prepare())?;
        }
        let Some((config, (compiled, took))) = self.next_compiled(cutoff.deadline) else {
            return Ok(None);
        };
        if let Err(error @ Error::Unavailable(_)) = compiled {
            return Err(error);
        }
        let step = Step::Attempt(config.clone(), cutoff.best);
        let mut measurement =
            match self.step(step, |runner| runner.attempt(&config, cutoff, started)) {
                Err(Error::Abandoned) => return Ok(None),
                other => other?,
            };
        // A binary that cannot be launched is still worth reporting, with its registers.
        if let Ok(binary) = compiled.and_then(|compiled| compiled.matching()) {
            measurement.stages_ms.compile = took.as_secs_f32() * 1e3;
            measurement.built = Some(binary.built);
        }
        Ok(Some((config, measurement)))
    }

    fn abandon(&mut self) {
        self.submitted.clear();
        self.unannounced = Compiles {
            abandoned: true,
            started: Vec::new(),
        };
        self.runner.compiler.abandon();
    }

    fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.runner.workers.deadline = deadline;
    }

    fn expect_long_runs(&mut self, count: usize) {
        self.runner.workers.long_runs_ahead = Some(count);
        self.runner.workers.replenish();
    }

    fn sample(&mut self, config: &[i64]) -> Result<(Score, BinaryInfo)> {
        self.require_time()?;
        self.step(Step::Sample(config.to_vec()), |runner| {
            runner.sample(config)
        })
    }

    fn sample_in_turn(&mut self, configs: &[&Config]) -> Result<Vec<(Score, BinaryInfo)>> {
        self.require_time()?;
        let samples = self.runner.sample_together(configs);
        match samples.map_err(|error| self.runner.explain(error))? {
            samples if samples.is_empty() => Ok(vec![self.sample(configs[0])?]),
            samples => Ok(samples),
        }
    }

    fn check(&mut self, check: &Check) -> Result<CheckResult> {
        self.require_time()?;
        self.step(Step::Check(check.clone()), |runner| runner.check(check))
    }

    fn is_contended(&mut self) -> Result<bool> {
        self.step(Step::Contention, |runner| runner.is_contended())
    }
}

/// Takes rank 0's steps until its search ends. `copy` gets each record that rank 0 writes, and the
/// candidates tried are added to `measured`.
pub fn follow(mut runner: Runner, mut copy: impl FnMut(Record), measured: &mut usize) -> Result {
    loop {
        let (records, compiles, step): Broadcast = runner.ranks.broadcast(None)?;
        records.into_iter().for_each(&mut copy);
        if compiles.abandoned {
            runner.compiler.abandon();
        }
        for config in compiles.started {
            runner.submit(&config, drop);
        }
        // Rank 0 gets the same results, and decides what comes of them.
        match step {
            Step::Enter(shape) => _ = runner.enter(&shape),
            Step::Prepare => _ = runner.prepare(),
            Step::Attempt(config, best) => {
                let cutoff = Cutoff {
                    deadline: None,
                    best,
                };
                *measured += usize::from(runner.attempt(&config, cutoff, &mut |_| {}).is_ok());
            }
            Step::Sample(config) => _ = runner.sample(&config),
            Step::Check(check) => _ = runner.check(&check),
            Step::Contention => _ = runner.is_contended(),
            Step::End(result) => return result,
        }
    }
}

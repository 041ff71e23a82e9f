//! Tunes one kernel on one device. Cold, warm and resumed runs all start from the journal.

mod confirm;
pub mod progress;
mod range;
mod reuse;
mod shape;
mod warm_start;

use std::cell::Cell;
use std::time::Duration;

use tuner_core::device::Device;
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::record::{Record, SpaceSummary, Stop, Trial, Verdict, WinnerRecord};
use tuner_core::trial::{Failure, Measurement, Stages};

use self::confirm::Doubt;
use self::progress::Progress;
use self::shape::ShapeSearch;
use crate::clock;
use crate::error::{Error, Result};
use crate::measure::Measurer;
use crate::observer::Observer;
use crate::store::journal::Journal;

/// What to tune, and how.
#[derive(Clone, Debug, Default)]
pub struct TuneRequest {
    /// The shapes.
    pub shapes: Vec<Shape>,
    /// Forget what is known of them first.
    pub fresh: bool,
    /// Give a search that spent its budget a new one.
    pub renew: bool,
    /// Interrupt the work after this time, to go on in a later run.
    pub time_limit: Option<Duration>,
    /// Configs that may not win, whatever they measure. The default is exempt.
    pub barred: Vec<Config>,
    /// Winners from a bundle to confirm on this device, each with its shape.
    pub shipped: Vec<(Shape, WinnerRecord)>,
}

/// One kernel on one device, and a request for it.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    /// The kernel.
    pub plan: &'a Plan,
    /// The device.
    pub device: &'a Device,
    /// What to do.
    pub request: &'a TuneRequest,
}

impl<'a> Session<'a> {
    fn instance(&self, shape: &'a [i64]) -> Instance<'a> {
        self.plan.at(self.device, shape)
    }

    fn progress(&self, journal: &Journal) -> Vec<(&'a Shape, Progress)> {
        let state = |shape: &'a Shape| {
            let known = journal.shape(&self.plan.name_shape(shape));
            let instance = self.instance(shape);
            (shape, Progress::of(instance, known, self.request))
        };
        self.request.shapes.iter().map(state).collect()
    }

    /// Whether there is anything to measure.
    pub fn has_work(&self, journal: &Journal) -> bool {
        if self.is_for_rule() {
            return self.rule_allowance(journal.history()).is_some();
        }
        self.progress(journal)
            .iter()
            .any(|(_, state)| state.is_open)
            || !self.request.shipped.is_empty()
            || !self.lacking_a_check(journal).is_empty()
    }

    /// The shapes whose winner lacks a check, each with its verdict and that winner.
    fn lacking_a_check(&self, journal: &Journal) -> Vec<(&'a Shape, Verdict, Config)> {
        let due = |shape: &'a Shape| {
            let known = journal.shape(&self.plan.name_shape(shape))?;
            let (verdict, winner) =
                progress::lacks_a_check(self.instance(shape), known, self.request)?;
            Some((shape, verdict.clone(), winner))
        };
        self.request.shapes.iter().filter_map(due).collect()
    }

    /// Makes the checks that recorded winners lack, with no search, until the time limit. A winner that
    /// fails is dropped, which opens its shape's search again.
    fn check_known_winners(&self, journal: &mut Journal, measurer: &mut dyn Measurer) -> Result {
        let start = clock::now();
        let has_time = || {
            self.request
                .time_limit
                .is_none_or(|limit| clock::since(start) < limit)
        };
        for (shape, mut verdict, config) in self
            .lacking_a_check(journal)
            .into_iter()
            .take_while(|_| has_time())
        {
            let named = self.plan.name_shape(shape);
            let record =
                match self.check_winner(journal, measurer, shape, &config, &mut verdict.winner)? {
                    Some(Doubt::Failed(failure)) => {
                        self.failed_trial(shape, &verdict.winner, failure)
                    }
                    Some(Doubt::EmptyCheck(_)) => Record::Forget(named),
                    None => {
                        verdict.space.constraints = SpaceSummary::of(self.plan).constraints;
                        Record::Verdict(named, verdict)
                    }
                };
            journal.append(record);
        }
        for (shape, mut winner) in self
            .request
            .shipped
            .iter()
            .cloned()
            .take_while(|_| has_time())
        {
            let Some(config) = self.plan.config_from(&winner.config) else {
                continue;
            };
            if let Some(Doubt::Failed(failure)) =
                self.check_winner(journal, measurer, &shape, &config, &mut winner)?
            {
                journal.append(self.failed_trial(&shape, &winner, failure));
            }
            journal.append(Record::Shipped(self.plan.name_shape(&shape), winner));
        }
        Ok(())
    }

    /// Confirms a recorded winner if need be, and probes it. Returns why it cannot stay, if so.
    fn check_winner(
        &self,
        journal: &Journal,
        measurer: &mut dyn Measurer,
        shape: &[i64],
        config: &[i64],
        winner: &mut WinnerRecord,
    ) -> Result<Option<Doubt>> {
        let instance = self.plan.at(self.device, shape);
        measurer.enter(shape)?;
        if winner.awaits_confirmation()
            && let Some(doubt) =
                confirm::confirm(measurer, instance, journal.history(), config, winner)?
        {
            if config != instance.default_config()? {
                return Ok(Some(doubt));
            }
            doubt.note(instance, winner);
        }
        confirm::probe(measurer, instance, config, winner).map(|()| None)
    }

    fn failed_trial(&self, shape: &[i64], winner: &WinnerRecord, failure: Failure) -> Record {
        let trial = Trial {
            config: winner.config.clone(),
            result: Measurement::new(Err(failure), Some(winner.built.clone()), Stages::default()),
            spent_ms: 0,
            timeout_ms: self.plan.effort.timeout.map(|it| it.as_millis() as u64),
        };
        Record::Trial(self.plan.name_shape(shape), trial)
    }

    /// Tunes each shape that needs it, and adds the candidates tried to `measured`.
    pub fn run(
        &self,
        journal: &mut Journal,
        measurer: &mut dyn Measurer,
        observer: &Observer,
        measured: &mut usize,
    ) -> Result<()> {
        if self.is_for_rule() {
            return self.tune_rule(journal, measurer, observer, measured);
        }
        self.check_known_winners(journal, measurer)?;
        let start = clock::now();
        let progress = self.progress(journal);
        let budget = self.plan.effort.budget;
        let share = budget / progress.len().max(1) as u32;
        let unspent = budget.saturating_sub(progress.iter().map(|(_, state)| state.spent).sum());
        let open: Vec<_> = progress
            .into_iter()
            .filter(|(_, state)| state.is_open)
            .collect();
        // Checking one shape's winner takes nothing from the budget of the others.
        let (is_spent, unspent) = (unspent < share, Cell::new(unspent));
        // Gives a shape its even part of what is left for `waiting` shapes, and at least `owed`.
        let mut search = |journal: &mut Journal, shape, waiting: usize, owed| {
            let even_part =
                |total: Duration| total.saturating_sub(clock::since(start)) / waiting as u32;
            let allowance = even_part(unspent.get()).max(owed);
            let limit = self.request.time_limit.map(even_part);
            let limit = limit.filter(|&limit| limit < allowance);
            let instance = self.instance(shape);
            let search = ShapeSearch::new(instance, self.request, journal, measurer, observer)?;
            let (stop, checking) =
                search.run(limit.unwrap_or(allowance), limit.is_some(), measured)?;
            unspent.set(unspent.get().saturating_add(checking));
            Ok::<_, Error>(stop)
        };
        let mut unfinished = Vec::new();
        for (done, &(shape, state)) in open.iter().enumerate() {
            let named = self.plan.name_shape(shape);
            match journal.shape(&named) {
                Some(_) if self.request.fresh => journal.append(Record::Forget(named)),
                Some(known) if known.disturbed => journal.append(Record::Retime(named)),
                _ => {}
            }
            // A shape that is new to a spent budget still gets its share.
            let owed = if is_spent {
                share.saturating_sub(state.spent)
            } else {
                Duration::ZERO
            };
            let stop = search(journal, shape, open.len() - done, owed)?;
            if matches!(stop, Stop::Budget | Stop::Interrupted) {
                unfinished.push(shape);
            }
        }
        // The first shapes pay for starting the worker and for compiles that all shapes share. So
        // time that the later shapes did not use goes to those that ran out.
        let total = unspent
            .get()
            .min(self.request.time_limit.unwrap_or(Duration::MAX));
        for (done, shape) in unfinished.iter().enumerate() {
            if total.saturating_sub(clock::since(start)) > total / 5 {
                search(journal, shape, unfinished.len() - done, Duration::ZERO)?;
            }
        }
        Ok(())
    }
}

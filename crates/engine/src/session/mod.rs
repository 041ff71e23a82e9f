//! Tunes one kernel on one device. Cold, warm and resumed runs all start from the journal.

mod conditions;
mod confirm;
mod odd_default;
pub mod progress;
mod range;
mod reuse;
mod schedule;
mod shape;
mod shared;
mod warm_start;

use std::time::Duration;

use tuner_core::device::Device;
use tuner_core::history::ShapeHistory;
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::record::{Record, SpaceSummary, Trial, Verdict, WinnerRecord};
use tuner_core::trial::{Failure, Measurement, Stages};

use self::confirm::Doubt;
use self::progress::Progress;
use self::schedule::Schedule;
use crate::clock;
use crate::error::{Result, in_time};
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
            return self.spent_on_rule(journal.history()).is_some();
        }
        self.progress(journal)
            .iter()
            .any(|(_, state)| state.is_open)
            || !self.request.shipped.is_empty()
            || !self.lacking_a_check(journal).is_empty()
    }

    /// Whether work is left that only needs more time. Times that were disturbed and candidates that
    /// timed out are work too, but another run may get no further with them.
    pub fn needs_more_time(&self, journal: &Journal) -> bool {
        let is_retaken = |known: &ShapeHistory| {
            let mut trials = known.trials().iter();
            known.disturbed || trials.any(|it| progress::deserves_retry(self.plan, it))
        };
        let at = |shape: &Shape| journal.shape(&self.plan.name_shape(shape));
        let has_retakes = match self.plan.space.ranges {
            Some(_) => journal.history().shapes.values().any(is_retaken),
            None => self.request.shapes.iter().filter_map(at).any(is_retaken),
        };
        !has_retakes && self.has_work(journal)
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

    /// Makes the checks that recorded winners lack, with no search. It turns to no further winner after
    /// `allowance`, and stops at `limit`. A winner that fails is dropped, which opens its shape's search
    /// again.
    fn check_known_winners(
        &self,
        journal: &mut Journal,
        measurer: &mut dyn Measurer,
        allowance: Duration,
        limit: Option<Duration>,
    ) -> Result {
        let lacking = self.lacking_a_check(journal);
        let start = clock::now();
        let deadline = limit.and_then(|limit| start.checked_add(limit));
        let has_time = || clock::since(start) < allowance && !clock::is_past(deadline);
        for (shape, mut verdict, config) in lacking.into_iter().take_while(|_| has_time()) {
            let (named, confirmed) = (self.plan.name_shape(shape), verdict.winner.confirmed);
            measurer.enter(shape)?;
            measurer.set_deadline(deadline);
            let result = self.check_winner(journal, measurer, shape, &config, &mut verdict.winner);
            let record = match in_time(result)? {
                Some(Some(Doubt::Failed(failure))) => {
                    self.failed_trial(shape, &verdict.winner, failure)
                }
                Some(Some(Doubt::EmptyCheck(_))) => Record::Forget(named),
                Some(None) => {
                    verdict.space.constraints = SpaceSummary::of(self.plan).constraints;
                    Record::Verdict(named, verdict)
                }
                // Only its probes are left.
                None if verdict.winner.confirmed != confirmed => Record::Verdict(named, verdict),
                None => break,
            };
            journal.append(record);
        }
        let shipped = self.request.shipped.iter().cloned();
        for (shape, mut winner) in shipped.take_while(|_| has_time()) {
            let Some(config) = self.plan.config_from(&winner.config) else {
                continue;
            };
            measurer.enter(&shape)?;
            measurer.set_deadline(deadline);
            match in_time(self.check_winner(journal, measurer, &shape, &config, &mut winner))? {
                Some(Some(Doubt::Failed(failure))) => {
                    journal.append(self.failed_trial(&shape, &winner, failure));
                }
                Some(_) => {}
                None => break,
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
        let result = Measurement::new(Err(failure), Some(winner.built.clone()), Stages::default());
        let trial = Trial::new(self.plan, winner.config.clone(), result, 0);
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
        let start = clock::now();
        let (budget, limit) = (self.plan.effort.budget, self.request.time_limit);
        // Checks that cannot be finished must not keep a search from its turn.
        let is_searching = self.progress(journal).iter().any(|(_, it)| it.is_open);
        let for_checks = limit.map(|limit| limit / (1 + u32::from(is_searching)));
        self.check_known_winners(journal, measurer, budget, for_checks)?;
        let limit = limit.map(|limit| limit.saturating_sub(clock::since(start)));
        Schedule::new(*self, journal, measurer, observer, limit).run(measured)
    }
}

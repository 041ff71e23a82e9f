//! Tunes one kernel on one device. Cold, warm and resumed runs all start from the journal.

pub mod progress;
mod reuse;
mod shape;
mod warm_start;

use std::time::{Duration, Instant};

use tuner_core::device::Device;
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::record::{Record, SpaceSummary, Stop, Verdict};

use self::progress::Progress;
use self::shape::ShapeSearch;
use crate::error::Result;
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
        self.progress(journal)
            .iter()
            .any(|(_, state)| state.is_open)
            || !self.due_for_probes(journal).is_empty()
    }

    /// The shapes whose winner may have become reusable, each with its verdict and that winner.
    fn due_for_probes(&self, journal: &Journal) -> Vec<(&'a Shape, Verdict, Config)> {
        let due = |shape: &'a Shape| {
            let known = journal.shape(&self.plan.name_shape(shape))?;
            let (verdict, winner) =
                progress::deserves_probes(self.instance(shape), known, self.request)?;
            Some((shape, verdict.clone(), winner))
        };
        self.request.shapes.iter().filter_map(due).collect()
    }

    fn probe_again(&self, journal: &mut Journal, measurer: &mut dyn Measurer) -> Result<()> {
        for (shape, mut verdict, winner) in self.due_for_probes(journal) {
            measurer.enter(shape)?;
            verdict.winner.reusable = reuse::is_reusable(measurer, self.instance(shape), &winner)?;
            verdict.space.constraints = SpaceSummary::of(self.plan).constraints;
            journal.append(Record::Verdict(self.plan.name_shape(shape), verdict));
        }
        Ok(())
    }

    /// Tunes each shape that needs it, and adds the candidates tried to `measured`.
    pub fn run(
        &self,
        journal: &mut Journal,
        measurer: &mut dyn Measurer,
        observer: &Observer,
        measured: &mut usize,
    ) -> Result<()> {
        self.probe_again(journal, measurer)?;
        let start = Instant::now();
        let progress = self.progress(journal);
        let budget = self.plan.effort.budget;
        let share = budget / progress.len().max(1) as u32;
        let unspent = budget.saturating_sub(progress.iter().map(|(_, state)| state.spent).sum());
        let open: Vec<_> = progress
            .into_iter()
            .filter(|(_, state)| state.is_open)
            .collect();
        // Gives a shape its even part of what is left for `waiting` shapes, and at least `owed`.
        let mut search = |journal: &mut Journal, shape, waiting: usize, owed| {
            let even_part =
                |total: Duration| total.saturating_sub(start.elapsed()) / waiting as u32;
            let allowance = even_part(unspent).max(owed);
            let limit = self.request.time_limit.map(even_part);
            let limit = limit.filter(|&limit| limit < allowance);
            let instance = self.instance(shape);
            let search = ShapeSearch::new(instance, self.request, journal, measurer, observer)?;
            search.run(limit.unwrap_or(allowance), limit.is_some(), measured)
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
            let owed = if unspent < share {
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
        let total = unspent.min(self.request.time_limit.unwrap_or(unspent));
        for (done, shape) in unfinished.iter().enumerate() {
            if total.saturating_sub(start.elapsed()) > total / 5 {
                search(journal, shape, unfinished.len() - done, Duration::ZERO)?;
            }
        }
        Ok(())
    }
}

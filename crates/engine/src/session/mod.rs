//! Tunes one kernel on one device. Cold, warm and resumed runs all start from the journal.

pub mod progress;
mod reuse;
mod shape;
mod warm_start;

use std::time::{Duration, Instant};

use tuner_core::device::Device;
use tuner_core::plan::{Config, Instance, Plan, Shape};
use tuner_core::record::{Record, SpaceSummary, Stop, Verdict};

use self::progress::Standing;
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

/// One kernel on one device, and an order for it.
#[derive(Clone, Copy)]
pub struct Session<'a> {
    /// The kernel.
    pub plan: &'a Plan,
    /// The device.
    pub device: &'a Device,

    /// What to do.
    pub order: &'a TuneRequest,
}

impl<'a> Session<'a> {
    fn instance(&self, shape: &'a [i64]) -> Instance<'a> {
        self.plan.at(self.device, shape)
    }

    fn standings(&self, journal: &Journal) -> Vec<(&'a Shape, Standing)> {
        let standing = |shape: &'a Shape| {
            let known = journal.history().shapes.get(&self.plan.name_shape(shape));
            (shape, Standing::of(self.instance(shape), known, self.order))
        };
        self.order.shapes.iter().map(standing).collect()
    }

    /// Whether there is anything to measure.
    pub fn has_work(&self, journal: &Journal) -> bool {
        self.standings(journal)
            .iter()
            .any(|(_, standing)| standing.is_open)
            || !self.unproved(journal).is_empty()
    }

    /// The shapes whose winner may have become reusable, each with its verdict and that winner.
    fn unproved(&self, journal: &Journal) -> Vec<(&'a Shape, Verdict, Config)> {
        let unproved = |shape: &'a Shape| {
            let known = journal.history().shapes.get(&self.plan.name_shape(shape))?;
            let (verdict, winner) =
                progress::deserves_probes(self.instance(shape), known, self.order)?;
            Some((shape, verdict.clone(), winner))
        };
        self.order.shapes.iter().filter_map(unproved).collect()
    }

    fn probe_again(&self, journal: &mut Journal, measurer: &mut dyn Measurer) -> Result<()> {
        for (shape, mut verdict, winner) in self.unproved(journal) {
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
        let standings = self.standings(journal);
        let budget = self.plan.effort.budget;
        let share = budget / standings.len().max(1) as u32;
        let unspent =
            budget.saturating_sub(standings.iter().map(|(_, standing)| standing.spent).sum());
        let open: Vec<_> = standings
            .into_iter()
            .filter(|(_, standing)| standing.is_open)
            .collect();
        // Gives a shape its even part of what is left for `waiting` shapes, and at least `owed`.
        let mut search = |journal: &mut Journal, shape, waiting: usize, owed| {
            let even_part =
                |total: Duration| total.saturating_sub(start.elapsed()) / waiting as u32;
            let allowance = even_part(unspent).max(owed);
            let limit = self
                .order
                .time_limit
                .map(even_part)
                .filter(|&limit| limit < allowance);
            let search = shape::ShapeSearch::new(
                self.instance(shape),
                self.order,
                journal,
                measurer,
                observer,
            )?;
            search.run(limit.unwrap_or(allowance), limit.is_some(), measured)
        };
        let mut hungry = Vec::new();
        for (done, &(shape, standing)) in open.iter().enumerate() {
            let named = self.plan.name_shape(shape);
            match journal.history().shapes.get(&named) {
                Some(_) if self.order.fresh => journal.append(Record::Forget(named)),
                Some(known) if known.disturbed => journal.append(Record::Retime(named)),
                _ => {}
            }
            // A shape that is new to a spent budget still gets its share.
            let owed = if unspent < share {
                share.saturating_sub(standing.spent)
            } else {
                Duration::ZERO
            };
            if matches!(
                search(journal, shape, open.len() - done, owed)?,
                Stop::Budget | Stop::Interrupted
            ) {
                hungry.push(shape);
            }
        }
        // The first shapes pay for the worker and for compiles that all share, so what the later
        // ones leave goes back to them.
        let total = unspent.min(self.order.time_limit.unwrap_or(unspent));
        for (done, shape) in hungry.iter().enumerate() {
            if total.saturating_sub(start.elapsed()) > total / 5 {
                search(journal, shape, hungry.len() - done, Duration::ZERO)?;
            }
        }
        Ok(())
    }
}

//! Tunes a kernel over its ranges, from what the journal holds to a rule. docs/ranges.md has the method.
//!
//! It climbs to the largest shape that can be measured, searches for good configs at a few shapes,
//! times those wherever the fit is in doubt, and checks each one across the part that it is to serve.

mod columns;
mod cost;
mod discover;
mod reach;
mod record;
mod trials;
mod verify;

use std::collections::HashSet;
use std::time::Duration;

use tuner_core::history::{History, ShapeHistory};
use tuner_core::plan::{Ranges, Shape, Values};
use tuner_core::record::{NamedShape, Record, RuleRecord, SpaceSummary, Stop, Verdict};
use tuner_search::fit::shapes::{self, Domain};
use tuner_search::fit::{Fit, Visit};

use self::columns::Columns;
use self::cost::{Size, volume};
use self::trials::{Trials, Visited};
use super::{Session, progress};
use crate::error::Result;
use crate::measure::Measurer;
use crate::observer::Observer;
use crate::store::journal::Journal;

/// How many of a shape file's heaviest shapes are measured, whatever the fit thinks of them.
const HEAVIEST: usize = 32;

/// Once a shape has had this many configs, it gets more only while they take no longer than this.
const FEW_CONFIGS: usize = 4;
const VISIT_TIME: Duration = Duration::from_millis(150);

impl Session<'_> {
    /// Whether the request is for the kernel's rule.
    pub(super) fn is_for_rule(&self) -> bool {
        self.plan.space.ranges.is_some() && !self.request.shapes.is_empty()
    }

    /// The kernel's ranges, in which any further shapes of the request count as listed.
    fn ranges(&self) -> Ranges {
        let mut ranges = self.plan.space.ranges.clone().unwrap_or_default();
        let known = HashSet::<_>::from_iter(&self.plan.space.shapes);
        let further = self.request.shapes.iter().filter(|it| !known.contains(it));
        ranges.listed.extend(further.cloned());
        ranges
    }

    /// Whether `shape` is listed, by the kernel or by the request.
    fn lists(&self, shape: &Shape) -> bool {
        let mut listed = self.plan.space.ranges.iter().flat_map(|it| &it.listed);
        listed.any(|it| it == shape)
            || self.request.shapes.contains(shape) && !self.plan.space.shapes.contains(shape)
    }

    /// What the search for the rule has spent of the present budget, or `None` if the journal's rule is
    /// enough.
    pub(super) fn spent_on_rule(&self, history: &History) -> Option<Duration> {
        let record = history.rule.as_ref().filter(|it| self.stands(it, history));
        let Some(ending) = record.and_then(RuleRecord::ending) else {
            return Some(Duration::ZERO);
        };
        let spent = if self.request.renew {
            0
        } else {
            ending.spent_ms
        };
        progress::goes_on(self.plan, ending, self.request).then_some(Duration::from_millis(spent))
    }

    /// Whether `record` is a rule for this request, all of whose configs may still run.
    fn stands(&self, record: &RuleRecord, history: &History) -> bool {
        let Self {
            plan,
            device,
            request,
        } = *self;
        let Some(rule) = record.rule.resolve(plan, device) else {
            return false;
        };
        let wrong = HashSet::<_>::from_iter(history.wrong_configs(plan, device));
        let may_run = |(shape, verdict): &(_, Verdict)| {
            let named = &verdict.winner.config;
            let (shape, config) = (plan.shape_from(shape)?, plan.config_from(named)?);
            let instance = plan.at(device, &shape);
            let is_default = instance.default_config().is_ok_and(|it| it == config);
            (is_default
                || !wrong.contains(named) && progress::may_run(instance, &config, &request.barred))
            .then_some(())
        };
        let is_served = |shape: &Shape| {
            let named = plan.name_shape(shape);
            plan.space.shapes.contains(shape)
                || rule
                    .pick(plan.at(device, shape))
                    .is_some_and(|it| it.is_inside)
                || record.verdicts.iter().any(|(it, _)| *it == named)
        };
        let mut trials = history.shapes.values().flat_map(|known| known.trials());
        // A new constraint may clear a config, by excluding the shapes at which it failed.
        let space = SpaceSummary::of(plan);
        let is_same =
            |then: &SpaceSummary| !space.exceeds(then) && space.constraints == then.constraints;
        !request.fresh
            && record.ranges == RuleRecord::digest_ranges(plan)
            && record.ending().is_some_and(|it| is_same(&it.space))
            && record.verdicts.iter().all(|it| may_run(it).is_some())
            && request.shapes.iter().all(is_served)
            && !trials.any(|it| progress::deserves_retry(plan, it))
    }

    /// Searches for the kernel's rule and records it, unless the journal's is enough.
    pub(super) fn tune_rule(
        &self,
        journal: &mut Journal,
        measurer: &mut dyn Measurer,
        observer: &Observer,
        measured: &mut usize,
    ) -> Result {
        let Some(spent) = self.spent_on_rule(journal.history()) else {
            return Ok(());
        };
        self.drop_void_records(journal);
        let mut trials = Trials::new(*self, journal, measurer, observer, measured, spent);

        let (plan, device, ranges) = (self.plan, self.device, self.ranges());
        let tiles = plan
            .space
            .params
            .iter()
            .filter(|it| matches!(it.values, Values::Ints(_)));
        let divisors = shapes::divisors(tiles.flat_map(|it| it.codes()));
        let domain = Domain {
            ranges: &ranges,
            divisors: &divisors,
            is_valid: &|shape| columns::is_in_domain(plan.at(device, shape)),
        };
        let mut sample = domain.sample(plan.effort.seed);
        // A win at an empty shape says nothing of the others.
        sample.retain(|(shape, _)| !trials.is_empty(shape) || ranges.listed.contains(shape));
        if sample.is_empty() {
            sample = self
                .request
                .shapes
                .iter()
                .map(|it| (it.clone(), 1.0))
                .collect();
        }

        let compiling = discover::compile_ahead(&mut trials, &sample)?;
        let limit = reach::climb(&mut trials, &domain, &sample)?;
        sample.retain(|(shape, _)| trials.is_within_reach(shape));
        let (anchors, wanted) = shapes::counts(sample.iter().map(|(shape, _)| shape));
        let anchors = discover::search(&mut trials, &sample, anchors, compiling)?;

        let columns = Columns::of(&trials, &domain, &sample);
        let mut fit = Fit::new(&columns, columns.problem(), &sample);
        // The limit is in bytes, so it misses shapes that are too slow to check but need no more memory.
        let largest = trials.costs.largest().map_or(0.0, |it| it.volume);
        for (shape, _) in sample.iter().filter(|_| limit.is_some()) {
            if volume(shape) > largest && !trials.is_affordable(shape) && !self.lists(shape) {
                fit.keep_default_near(shape);
            }
        }
        for shape in &anchors {
            let visit = Visit {
                shape: shape.clone(),
                columns: (0..columns.len()).collect(),
            };
            trials.visit(&columns, &visit, trials.deadline(discover::END))?;
            trials.time_again_if_disturbed(shape)?;
        }
        trials.teach_all(&columns, &mut fit);
        refine(&mut trials, &columns, &mut fit, &ranges, wanted)?;
        if plan.kernel().has_calls() {
            time_every_pick(&mut trials, &columns, &mut fit)?;
        }

        let verified = verify::rule(&mut trials, &columns, &mut fit)?;
        trials.note_contention()?;
        let record = record::make(&trials, &columns, &verified, limit);
        trials.journal.append(Record::Rule(Some(record.into())));
        Ok(())
    }

    /// Forgets everything for a fresh search, and otherwise the times that are not final.
    fn drop_void_records(&self, journal: &mut Journal) {
        let void = |(shape, known): (&NamedShape, &ShapeHistory)| match self.request.fresh {
            true => Some(Record::Forget(shape.clone())),
            false => known.disturbed.then(|| Record::Retime(shape.clone())),
        };
        let mut records: Vec<_> = journal.history().shapes.iter().filter_map(void).collect();
        records.extend(
            (self.request.fresh && journal.history().rule.is_some()).then_some(Record::Rule(None)),
        );
        records
            .into_iter()
            .for_each(|record| journal.append(record));
    }
}

/// Measures the listed shapes and the largest, and then whatever the fit asks for, up to about
/// `wanted` shapes.
fn refine(
    trials: &mut Trials,
    columns: &Columns,
    fit: &mut Fit,
    ranges: &Ranges,
    mut wanted: usize,
) -> Result {
    if columns.len() == 1 {
        wanted = 0;
    }
    let deadline = trials.deadline(1.0);
    let heaviest = ranges
        .launches
        .iter()
        .take(HEAVIEST)
        .map(|(shape, _)| shape);
    let mut required = ranges.listed.clone();
    required.extend(heaviest.filter(|it| trials.is_affordable(it)).cloned());
    let asked_for = required.len();
    required.extend(
        trials
            .costs
            .largest()
            .map(|Size { shape, .. }| shape.clone()),
    );
    wanted += asked_for;

    let mut required = required.iter().enumerate();
    let for_testing = trials.time_until(1.0) * 2 / 5;
    loop {
        if trials.time_until(1.0) < for_testing {
            fit.stop_exploring();
        }
        let cost = |shape: &Shape| {
            trials
                .is_affordable(shape)
                .then(|| trials.costs.relative(shape))
        };
        let (mut visit, is_asked_for) = match required.next() {
            Some((at, shape)) => (fit.visit_at(shape), at < asked_for),
            None => match fit.next(wanted, &cost) {
                Some(visit) => (visit, false),
                None => return Ok(()),
            },
        };
        if !is_asked_for {
            let affordable = VISIT_TIME.div_duration_f64(trials.costs.trial(&visit.shape));
            visit.columns.truncate(FEW_CONFIGS.max(affordable as usize));
        }
        let visited = trials.visit(columns, &visit, deadline)?;
        trials.teach(columns, fit, &visit.shape);
        if visited == Visited::OutOfTime {
            // The second half of the shapes gains too little to call a search cut short without it.
            let is_enough = !is_asked_for && 2 * fit.measured().count() >= wanted;
            trials.end_with(if is_enough {
                Stop::Converged
            } else {
                Stop::Budget
            });
            return Ok(());
        }
    }
}

/// Times the rule's pick beside the default wherever they differ, and fits again, until no such shape
/// is left or time is up. A library chooses its own kernels, so its time may jump between any two shapes.
fn time_every_pick(trials: &mut Trials, columns: &Columns, fit: &mut Fit) -> Result {
    let mut seen = HashSet::new();
    loop {
        let mut due = fit.untimed_picks();
        due.retain(|it| {
            trials.is_affordable(&it.shape) && seen.insert((it.shape.clone(), it.columns.clone()))
        });
        if due.is_empty() {
            return Ok(());
        }
        for visit in due {
            if trials.visit(columns, &visit, trials.deadline(1.0))? == Visited::OutOfTime {
                return Ok(());
            }
            trials.teach(columns, fit, &visit.shape);
        }
    }
}

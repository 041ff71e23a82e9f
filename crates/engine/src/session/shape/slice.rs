//! How one shape's time is divided among its trials, its final race and its winner's checks.

use std::time::{Duration, Instant};

use tuner_core::plan::Plan;
use tuner_core::trial::Measurement;

use super::ShapeSearch;
use crate::measure::{LONG_RUN, confirmation_runs};
use crate::session::confirm;

/// About how long a fresh worker takes to be ready for the long run.
const FRESH_WORKER: Duration = Duration::from_millis(250);

/// One turn of a shape. All times count from its start.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    /// How long it should take.
    pub length: Duration,
    /// Until when it may wait for compiles.
    pub for_compiles: Duration,
    /// The kernel's deadline. A slice that is too short for a few trials and a confirmation runs over,
    /// but not past this.
    pub limit: Duration,
}

/// About how long the steps after the trials take.
#[derive(Default)]
pub struct Costs {
    /// One run of the default.
    run: Duration,
    /// A few rounds of the final race.
    race: Duration,
    confirmation: Duration,
    probes: Duration,
}

/// When the trials end.
pub struct TrialTimes {
    /// After this no trial begins, once a few configs have been tried.
    pub last_start: Duration,
    /// After this nothing waits for a compile.
    pub last_wait: Duration,
    /// At this time a trial is stopped.
    pub limit: Duration,
}

impl Slice {
    /// All of `time`.
    pub fn whole(time: Duration) -> Self {
        Self::even_part(time, 1)
    }

    /// One of `parts` equal parts of `time`.
    pub fn even_part(time: Duration, parts: usize) -> Self {
        Self {
            length: time / parts as u32,
            for_compiles: time / parts as u32,
            limit: time,
        }
    }

    /// Whether it leaves no time to other shapes.
    pub fn is_last(&self) -> bool {
        self.length == self.limit
    }

    /// The times for trials, if the default had passed at `ready` and steps with these `costs` follow.
    pub(super) fn for_trials(&self, ready: Duration, costs: Option<&Costs>) -> TrialTimes {
        let needed = costs.map_or(Duration::ZERO, |it| {
            (it.race.min(self.length / 3) + it.confirmation + it.probes).max(self.length / 10)
        });
        let part = |end: Duration, parts| ready + end.saturating_sub(ready) / parts;
        // The costs may be overrated, so some trials are always made.
        let last_start = self.length.saturating_sub(needed).max(part(self.length, 4));
        let overrun = part(self.limit, 3).min(self.limit.saturating_sub(needed));
        TrialTimes {
            last_start,
            last_wait: last_start.min(self.for_compiles),
            limit: last_start.max(overrun),
        }
    }

    /// When the last sample of a final race that begins `now` may begin.
    pub(super) fn for_race(&self, costs: &Costs, now: Duration) -> Duration {
        let wanted = self
            .length
            .saturating_sub(costs.confirmation + costs.probes);
        let latest = self.limit.saturating_sub(costs.confirmation + costs.run);
        // Even where the checks seem to need all the time, a race gets a part of it.
        let least = now + costs.race.min(self.limit.saturating_sub(now) / 4);
        wanted.max(now + costs.race).min(latest).max(least)
    }

    /// When probes that begin `now` are stopped. They can be made later, so they begin only within the slice.
    pub(super) fn for_probes(&self, now: Duration) -> Duration {
        match now < self.length {
            true => self.length.max(self.limit / 3),
            false => self.length,
        }
    }
}

/// About how long one more checked run takes, of a candidate that passed with `result`.
pub fn checked_run(plan: &Plan, result: &Measurement) -> Duration {
    let first = f64::from(result.stages_ms.check) / 1e3;
    let seconds = match plan.as_command() {
        // Its score need not be a time.
        Some(_) => first,
        None => {
            // The first check includes loading the binary.
            let timed = result.value.unwrap_or_default() / 1e6;
            first.min(2.0 * timed + 1e-3).max(timed)
        }
    };
    Duration::try_from_secs_f64(seconds.min(1e9)).unwrap_or_default()
}

impl ShapeSearch<'_> {
    /// The moment `time` after the slice began. `None` is never.
    pub(super) fn at(&self, time: Duration) -> Option<Instant> {
        self.start.checked_add(time)
    }

    /// What the steps after the trials would take now. They are unknown until the default has passed.
    pub(super) fn costs(&self) -> Option<Costs> {
        let plan = self.instance.plan;
        let (default, best) = (self.passed_default()?.run, self.fastest()?.run);
        let mut costs = Costs {
            run: default,
            race: 4 * (default + 2 * best),
            ..Costs::default()
        };
        if let Some(kernel) = plan.as_kernel() {
            let (of_winner, of_reference) = confirmation_runs(kernel);
            costs.confirmation = of_winner * best + of_reference * default;
            if self.may_need_long_run() {
                costs.confirmation += FRESH_WORKER + LONG_RUN.1.min(LONG_RUN.0 as u32 * best);
            }
            if plan.borrows() && !plan.space.shape_fields.is_empty() {
                costs.probes = 10 * default + 5 * best;
            }
        }
        Some(costs)
    }

    /// Whether the winner may be a config that has made no long run.
    fn may_need_long_run(&self) -> bool {
        let leader = self.fastest().filter(|it| it.config != self.default);
        match leader {
            Some(leader) => {
                let (history, record) = (self.journal.history(), self.record_of_trial(leader));
                let checked = self.checked.get(&leader.config);
                checked.is_none_or(|it| it.confirmed.is_none())
                    && !confirm::has_made_long_run(self.instance, history, &record)
            }
            None => self.journal.history().long_runs.is_empty(),
        }
    }
}

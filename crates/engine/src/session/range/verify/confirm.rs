//! Confirms the configs of a rule and probes them for reuse, as is done for a listed shape's winner.

use tuner_core::plan::{Config, Shape};
use tuner_core::record::{Stop, WinnerRecord};
use tuner_core::trial::{Measurement, Outcome, Stages};

use super::{Flaw, Leaf, Verifier};
use crate::error::{Result, in_time};
use crate::session::confirm::{self, Doubt};
use crate::session::range::cost::volume;
use crate::session::range::record::winner_at;
use crate::session::range::trials::Visited;
use crate::session::{odd_default, reuse};

impl Verifier<'_, '_> {
    /// Whether `shape` has so few elements that a long run there says little of other shapes.
    pub(super) fn is_tiny(&self, shape: &[i64]) -> bool {
        let longest = self.trials.instance(shape).longest_buffer();
        longest.is_ok_and(|len| len < confirm::TINY as u64)
    }

    /// Confirms the config of `column` at `shape`.
    pub(super) fn confirm(
        &mut self,
        column: usize,
        shape: &Shape,
    ) -> Result<std::result::Result<(), Flaw>> {
        if self.confirmed.contains(&(column, shape.clone())) {
            return Ok(Ok(()));
        }
        if self.is_overdue() {
            return Ok(Err(Flaw::Unchecked));
        }
        let (config, instance) = (self.columns.config(column), self.trials.instance(shape));
        let Some(mut winner) = winner_at(self.trials, shape, config) else {
            return Ok(Err(Flaw::Unchecked));
        };
        let deadline = self.trials.last_deadline();
        match self.trials.enter_until(shape, deadline)? {
            Visited::Done => {}
            Visited::OutOfTime => {
                self.trials.end_with(Stop::Interrupted);
                return Ok(Err(Flaw::Unchecked));
            }
            Visited::EmptyCheck | Visited::TooLarge => return Ok(Err(Flaw::EmptyCheck)),
        }
        let long_run = self.needs_long_run(config, shape, &winner);
        self.trials.measurer.set_deadline(deadline);
        let measurer = &mut *self.trials.measurer;
        let doubt = confirm::check(measurer, instance, config, long_run, &mut winner);
        measurer.set_deadline(None);
        let Some(doubt) = in_time(doubt)? else {
            self.trials.end_with(Stop::Interrupted);
            return Ok(Err(Flaw::Unchecked));
        };
        match doubt {
            None => {}
            Some(Doubt::EmptyCheck(_)) => return Ok(Err(Flaw::Unfit)),
            Some(Doubt::Failed(failure)) => {
                // Where it is the default, it runs whatever the rule says.
                if instance.default_config()? != *config {
                    self.trials.record(
                        shape,
                        config,
                        Measurement::new(Err(failure), None, Stages::default()),
                    )?;
                }
                return Ok(Err(Flaw::Unfit));
            }
        }
        self.confirmed.insert((column, shape.clone()));
        if let Some(known) = self.winners.get_mut(config) {
            if let (Some(all), Some(own)) = (&mut known.confirmed, winner.confirmed) {
                (all.runs, all.deterministic) =
                    (all.runs + own.runs, all.deterministic && own.deterministic);
            }
            return Ok(Ok(()));
        }
        if let Some(earlier) = self.earlier(config, &winner).filter(|_| !long_run) {
            winner.confirmed = earlier.confirmed;
        }
        self.winners.insert(config.clone(), winner);
        Ok(Ok(()))
    }

    /// Probes the configs of `leaves` for reuse outside the range. Returns the columns that may not run
    /// at all, since a probe found a flaw that reaches into it.
    pub(super) fn probe(&mut self, leaves: &[&Leaf]) -> Result<Vec<usize>> {
        let (plan, columns) = (self.trials.session.plan, self.columns);
        // Under `same_across` a config also runs at other values of those fields than the range has.
        let runs_outside = !columns.domain.ranges.same_across.is_empty();
        let mut due = leaves.to_vec();
        due.retain(|it| (plan.borrows() || runs_outside) && self.probed.insert(it.column));
        let mut unfit = Vec::new();
        for (done, leaf) in due.iter().enumerate() {
            // Probes that start from one shape are mostly at the same shapes.
            let mut homes = due.iter().map(|it| &it.home);
            let start = homes.find(|it| columns.is_valid(it, leaf.column) && !self.is_tiny(it));
            let start = start.unwrap_or(&leaf.home);
            let next = Vec::from_iter(
                due[done + 1..]
                    .iter()
                    .map(|it| &**columns.config(it.column)),
            );
            let (config, instance) = (columns.config(leaf.column), self.trials.instance(start));
            self.trials.measurer.enter(start)?;
            self.trials
                .measurer
                .set_deadline(self.trials.last_deadline());
            let next = if done == 0 { &next[..] } else { &[] };
            let Some(failure) =
                in_time(reuse::probe(self.trials.measurer, instance, config, next))?
            else {
                self.trials.end_with(Stop::Interrupted);
                unfit.extend(runs_outside.then_some(leaf.column));
                continue;
            };
            let failed_at = failure.as_ref().and_then(|it| it.shape.as_ref());
            if let Some(shape) = failed_at.and_then(|it| plan.shape_from(it))
                && (runs_outside || self.fails_inside(&shape, config)?)
            {
                unfit.push(leaf.column);
            }
            if let Some(winner) = self.winners.get_mut(config).filter(|_| plan.borrows()) {
                (winner.reusable, winner.not_reusable) = (failure.is_none(), failure);
            }
        }
        Ok(unfit)
    }

    /// Whether `shape`, at which `config` failed a probe, is in the tuned part of the range, and no trial
    /// there clears it.
    fn fails_inside(&mut self, shape: &Shape, config: &Config) -> Result<bool> {
        let is_inside = self.columns.domain.contains(shape) && self.trials.is_within_reach(shape);
        if !is_inside || !self.trials.is_affordable(shape) {
            return Ok(is_inside);
        }
        let configs = std::slice::from_ref(config);
        let visited = self
            .trials
            .try_all(shape, configs, self.trials.last_deadline())?;
        let result = self.trials.result(shape, config);
        Ok(visited == Visited::OutOfTime || result.is_some_and(|it| it.value.is_none()))
    }

    /// What the journal's last rule has of `config`, if that made the long run.
    pub(super) fn long_runs_of(&self, config: &[i64]) -> impl Iterator<Item = &WinnerRecord> {
        let named = self.trials.session.plan.name_config(config);
        let rule = self.trials.journal.history().rule.iter();
        let winners = rule
            .flat_map(|it| &it.verdicts)
            .map(|(_, verdict)| &verdict.winner);
        winners.filter(move |it| it.config == named && it.confirmed.is_some_and(|it| it.long_run))
    }

    /// The same, for the binary of `winner`.
    fn earlier(&self, config: &[i64], winner: &WinnerRecord) -> Option<&WinnerRecord> {
        self.long_runs_of(config)
            .find(|it| it.built == winner.built)
    }

    /// A config makes the long run once, and again if that was at a tiny shape and this one is not.
    fn needs_long_run(&self, config: &Config, shape: &Shape, winner: &WinnerRecord) -> bool {
        let mut before = self
            .confirmed
            .iter()
            .filter(|it| self.columns.config(it.0) == config);
        self.earlier(config, winner).is_none()
            && !before.any(|(_, other)| !self.is_tiny(other) || self.is_tiny(shape))
    }

    /// Confirms and probes each config that is the default at some measured shape, at the cheapest of
    /// those that is not tiny. Returns whether one failed. It may still run, with a warning.
    pub(super) fn confirm_defaults(&mut self) -> Result<bool> {
        let mut has_failed = false;
        let mut shapes = self.trials.shapes();
        shapes.retain(|it| self.trials.default_result(it).is_some());
        let rank = |shape: &Shape| {
            let is_tiny = self.is_tiny(shape);
            let has_check = !self.trials.empty_checks.contains_key(shape);
            (
                !has_check,
                is_tiny,
                (volume(shape).ln() * if is_tiny { -1e6 } else { 1e6 }) as i64,
            )
        };
        shapes.sort_by_cached_key(rank);
        for shape in &shapes {
            let instance = self.trials.instance(shape);
            let config = instance.default_config()?;
            let Some(mut winner) = winner_at(self.trials, shape, &config)
                .filter(|_| !self.winners.contains_key(&config))
            else {
                continue;
            };
            if !self.is_overdue() {
                self.trials
                    .enter_until(shape, self.trials.last_deadline())?;
                let (deadline, history) =
                    (self.trials.last_deadline(), self.trials.journal.history());
                let measurer = &mut *self.trials.measurer;
                measurer.set_deadline(deadline);
                let mut check = || {
                    let doubt =
                        confirm::confirm(measurer, instance, history, &config, &mut winner)?;
                    if let Some(doubt) = doubt {
                        has_failed |= matches!(doubt, Doubt::Failed(_));
                        doubt.note(instance, &mut winner);
                    }
                    confirm::probe(measurer, instance, &config, &mut winner)
                };
                if in_time(check())?.is_none() {
                    self.trials.end_with(Stop::Interrupted);
                }
            }
            self.winners.insert(config, winner);
        }
        self.warn_of_odd_default(&shapes)?;
        self.trials.measurer.set_deadline(None);
        Ok(has_failed)
    }

    /// Asks whether the default is at fault, at the one of `shapes` where it alone passed and the most
    /// configs were wrong.
    fn warn_of_odd_default(&mut self, shapes: &[Shape]) -> Result {
        let failures = |shape: &Shape| {
            let results = self.trials.results(shape);
            let wrong = results.iter().filter(|it| it.1.outcome == Outcome::Wrong);
            let passed = results.iter().filter(|it| it.1.value.is_some());
            Some(wrong.count()).filter(|&count| count > 1 && passed.count() == 1)
        };
        let worst = shapes
            .iter()
            .filter_map(|it| Some((failures(it)?, it)))
            .max();
        let Some((_, shape)) = worst else {
            return Ok(());
        };
        let (instance, deadline) = (self.trials.instance(shape), self.trials.last_deadline());
        let (measurer, history) = (&mut *self.trials.measurer, self.trials.journal.history());
        measurer.enter(shape)?;
        measurer.set_deadline(deadline);
        let warning = in_time(odd_default::warning(measurer, instance, history))?.flatten();
        if let Some(default) = self.winners.get_mut(&instance.default_config()?) {
            default.warning = default.warning.take().or(warning);
        }
        Ok(())
    }
}

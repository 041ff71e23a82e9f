//! Runs trials at one shape after another, and writes them to the journal.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tuner_core::plan::{Config, Shape};
use tuner_core::record::{Record, Stop, Trial};
use tuner_core::score::Score;
use tuner_core::trial::{Failure, Measurement, Outcome};
use tuner_search::fit::{DEFAULT, Visit};

use super::Trials;
use crate::clock;
use crate::error::{Error, Result, in_time, split_failure};
use crate::measure::{Check, CheckResult, Cutoff};
use crate::observer::Event;
use crate::session::progress;
use crate::session::range::columns::Columns;
use crate::session::range::cost::Size;
use crate::session::shape::ShapeSearch;

/// A config that is at most so many times as slow as the best is worth a second time.
const NEAR: f64 = 2.0;

/// The share of the allowance after which no second time is taken.
const SECOND_TIMES_END: f64 = 1.2;

/// How a visit to a shape ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Visited {
    Done,
    OutOfTime,
    /// A wrong config would pass there, so only the default was tried.
    EmptyCheck,
    /// Its buffers do not fit in memory.
    TooLarge,
}

impl Trials<'_> {
    /// Searches at `shape` for at most `allowance`, beginning with `first`.
    pub fn search(&mut self, shape: &Shape, first: &[Config], allowance: Duration) -> Result<Stop> {
        let (instance, request) = (self.instance(shape), self.session.request);
        let search = ShapeSearch::new(
            instance,
            request,
            self.journal,
            self.measurer,
            self.observer,
        )?;
        let before = *self.measured;
        let stop = search.search_only(first, allowance, self.measured)?;
        if *self.measured > before {
            self.beside_compiles.insert(shape.clone());
        }
        self.learn_cost(shape);
        Ok(stop)
    }

    /// Tries the default and the configs of `visit`, as far as they have not been tried there.
    pub fn visit(
        &mut self,
        columns: &Columns,
        visit: &Visit,
        deadline: Option<Instant>,
    ) -> Result<Visited> {
        let shape = &visit.shape;
        let mut configs = vec![self.instance(shape).default_config()?];
        let others = visit
            .columns
            .iter()
            .filter(|&&it| it != DEFAULT && columns.is_valid(shape, it));
        configs.extend(others.map(|&it| columns.config(it).clone()));
        let wrong = HashSet::<_>::from_iter(self.wrong_configs());
        let default = configs[0].clone();
        configs.retain(|it| *it == default || !wrong.contains(it));
        self.try_all(shape, &configs, deadline)
    }

    /// Tries those of `configs` that have no result at `shape`.
    pub fn try_all(
        &mut self,
        shape: &Shape,
        configs: &[Config],
        deadline: Option<Instant>,
    ) -> Result<Visited> {
        let mut seen = HashSet::new();
        let due = configs
            .iter()
            .filter(|it| self.result(shape, it).is_none() && seen.insert(*it));
        let mut due: Vec<Config> = due.cloned().collect();
        let done = match self.empty_checks.contains_key(shape) {
            true => Visited::EmptyCheck,
            false => Visited::Done,
        };
        if due.is_empty() {
            return Ok(done);
        }
        if clock::is_past(deadline) {
            return Ok(Visited::OutOfTime);
        }
        let (plan, instance) = (self.session.plan, self.instance(shape));
        // A listed shape may be far slower than any that the tuner would choose.
        let usual = clock::now().checked_add(Duration::from_secs_f64(self.shape_seconds));
        let latest = deadline.map(|it| it.max(usual.unwrap_or(it)));
        let visited = self.enter_until(shape, latest)?;
        if matches!(visited, Visited::TooLarge | Visited::OutOfTime) {
            return Ok(visited);
        }
        if visited == Visited::EmptyCheck {
            let default = instance.default_config()?;
            due.retain(|it| *it == default);
        }
        (self.observer)(Event::Searching {
            plan,
            shape,
            allowance: self.time_until(1.0),
        });
        let in_time = self.try_here(shape, &due, deadline)?;
        // Other programs disturb a CPU in bursts, which rarely hit a config in both of two passes.
        if in_time && due.len() > 1 && !plan.kernel().is_cuda {
            self.time_again(shape)?;
        }
        (self.observer)(Event::Searched);
        self.learn_cost(shape);
        Ok(if in_time { visited } else { Visited::OutOfTime })
    }

    /// Turns the measurer to `shape`, and has it run the reference there.
    pub fn enter(&mut self, shape: &Shape) -> Result<Visited> {
        self.enter_until(shape, None)
    }

    /// The same, unless that takes past `deadline`.
    pub fn enter_until(&mut self, shape: &Shape, deadline: Option<Instant>) -> Result<Visited> {
        self.measurer.enter(shape)?;
        self.measurer.set_deadline(deadline);
        let strength = self.measurer.check(&Check::Strength);
        self.measurer.set_deadline(None);
        let size = Size::of(self.instance(shape));
        match strength {
            Err(Error::Abandoned) => Ok(Visited::OutOfTime),
            // Outputs of no elements have nothing that could be wrong.
            Ok(CheckResult::Inconclusive(why)) if !why.is_empty() && !self.is_empty(shape) => {
                self.empty_checks.insert(shape.clone(), why);
                Ok(Visited::EmptyCheck)
            }
            Err(Error::Unavailable(_))
                if self.costs.largest().is_some()
                    && size.bytes > Some(self.costs.most_bytes())
                    && !self.session.lists(shape) =>
            {
                self.room = size.working_bytes / 4 * 3;
                Ok(Visited::TooLarge)
            }
            other => other.map(|_| Visited::Done),
        }
    }

    /// Returns whether all of `configs` were tried before the deadline.
    fn try_here(
        &mut self,
        shape: &Shape,
        configs: &[Config],
        deadline: Option<Instant>,
    ) -> Result<bool> {
        let plan = self.session.plan;
        let named = plan.name_shape(shape);
        configs
            .iter()
            .for_each(|it| self.measurer.submit(it.clone()));
        // The fit averages over shapes, so each time may be rough.
        let cutoff = Cutoff {
            deadline,
            best: Cutoff::BRIEF,
        };
        for _ in configs {
            let journal = &mut *self.journal;
            let mut started =
                |it: &Config| journal.append(Record::Started(named.clone(), plan.name_config(it)));
            let Some((config, measurement)) = self.measurer.next(cutoff, &mut started)? else {
                return Ok(false);
            };
            *self.measured += 1;
            (self.observer)(Event::Tried {
                plan,
                config: &config,
                measurement: &measurement,
            });
            self.record(shape, &config, measurement)?;
        }
        Ok(true)
    }

    /// Takes the times at `shape` again if compilers ran beside them on the same CPU.
    pub fn time_again_if_disturbed(&mut self, shape: &Shape) -> Result {
        let is_due = self.beside_compiles.remove(shape) && !self.session.plan.kernel().is_cuda;
        if is_due && self.enter(shape)? == Visited::Done {
            self.time_again(shape)?;
            self.time_again(shape)?;
        }
        Ok(())
    }

    /// Times the configs that are near the best at the present `shape` once more, and keeps the lower time.
    fn time_again(&mut self, shape: &Shape) -> Result {
        let (default, wrong) = (self.instance(shape).default_config()?, self.wrong_configs());
        let passed = self
            .results(shape)
            .into_iter()
            .filter(|it| it.1.value.is_some());
        let passed: Vec<_> = passed
            .map(|(config, result)| (config, result.clone()))
            .collect();
        let best = passed
            .iter()
            .filter_map(|it| it.1.value)
            .fold(f64::INFINITY, f64::min);
        for (config, before) in passed {
            let time = before.value.unwrap_or(best);
            let may_win = time < NEAR * best
                && !wrong.contains(&config)
                && progress::may_run(self.instance(shape), &config, &self.session.request.barred);
            if !(may_win || config == default) || self.time_until(SECOND_TIMES_END).is_zero() {
                continue;
            }
            self.measurer.set_deadline(self.last_deadline());
            let again = in_time(split_failure(self.measurer.sample(&config)))?;
            self.measurer.set_deadline(None);
            let Some(again) = again.map(|it| it.map(|(score, _)| score)) else {
                break;
            };
            if !again.as_ref().is_ok_and(|it: &Score| it.value >= time) {
                self.record(
                    shape,
                    &config,
                    Measurement::new(again, before.built, before.stages_ms),
                )?;
            }
        }
        Ok(())
    }

    /// Writes a result to the journal. If the default failed, that is a spec error instead.
    pub fn record(&mut self, shape: &[i64], config: &[i64], result: Measurement) -> Result {
        let (plan, instance) = (self.session.plan, self.instance(shape));
        if result.outcome != Outcome::Ok && instance.default_config()? == config {
            return Err(instance
                .default_fails(&Failure::new(result.outcome, result.detail))
                .into());
        }
        let trial = Trial::new(plan, plan.name_config(config), result, 0);
        self.journal
            .append(Record::Trial(plan.name_shape(shape), trial));
        Ok(())
    }

    /// Has the search go on next time, with new times, if something else has used the device.
    pub fn note_contention(&mut self) -> Result {
        let history = self.journal.history();
        let was_noticed = history.shapes.values().any(|known| known.disturbed);
        if was_noticed || (!clock::is_past(self.last_deadline()) && self.measurer.is_contended()?) {
            for shape in self.shapes() {
                self.journal
                    .append(Record::Disturbed(self.session.plan.name_shape(&shape)));
            }
            self.end_with(Stop::Interrupted);
            if !was_noticed {
                (self.observer)(Event::Warning(&progress::contention_warning(
                    self.session.device,
                )));
            }
        }
        Ok(())
    }
}

//! The search at one shape, from what the journal holds to a verdict.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::{Order, agenda, experience, lending, race};
use crate::engine::fault::Fault;
use crate::engine::lab::{Halt, Lab, Pace};
use crate::engine::observer::{Event, Observer};
use crate::engine::plan::{Config, Setting};
use crate::engine::search::{Search, Space};
use crate::engine::store::journal::Journal;
use crate::engine::store::record::{Champion, Extent, NamedShape, Record, Stop, Trial, Verdict};
use crate::engine::trial::{Failure, Measurement, Stages};

/// How often a search that finds no valid config is asked again before the lab gets its turn.
const TRIES: usize = 8;

/// One shape's search.
pub struct ShapeSearch<'a> {
    setting: Setting<'a>,
    order: &'a Order,
    journal: &'a mut Journal,
    lab: &'a mut dyn Lab,
    observer: &'a Observer,
    shape: NamedShape,
    default: Config,
    search: Search<'a>,
    /// The candidates that passed and may win, with their times and functions.
    passed: Vec<(Config, f64, String)>,
    /// How many candidates of the present space have been tried.
    tried: usize,
    start: Instant,
    spent_before_ms: u64,
}

impl<'a> ShapeSearch<'a> {
    pub fn new(
        setting: Setting<'a>,
        order: &'a Order,
        journal: &'a mut Journal,
        lab: &'a mut dyn Lab,
        observer: &'a Observer,
    ) -> Result<Self, Halt> {
        let plan = setting.plan;
        let shape = plan.name_shape(setting.shape);
        let known = journal
            .history()
            .shapes
            .get(&shape)
            .cloned()
            .unwrap_or_default();
        let mut this = Self {
            setting,
            order,
            journal,
            lab,
            observer,
            shape,
            default: setting.default_config()?,
            search: Search::new(Space::of(setting), plan.effort.seed),
            passed: Vec::new(),
            tried: 0,
            start: Instant::now(),
            spent_before_ms: known.spent_ms,
        };
        if plan.effort.exhaustive && plan.effort.trials.is_none() {
            this.search.expect_exhaustion();
        }
        order
            .barred
            .iter()
            .for_each(|config| this.search.claim(config));
        let space = Space::of(setting);
        for trial in known
            .trials()
            .iter()
            .filter(|trial| !agenda::deserves_retry(plan, trial))
        {
            if let Some(config) = plan
                .config_from(&trial.config)
                .filter(|config| *config == this.default || space.contains(config))
            {
                this.learn(config, &trial.result);
            }
        }
        if known
            .verdict
            .is_some_and(|verdict| Extent::of(plan).exceeds(&verdict.space))
        {
            this.search.renew_patience();
        }
        if this.search.is_guided() {
            let earlier = experience::gather(plan, this.journal, &this.shape, &this.default);
            this.search.warm_start(&earlier);
        }
        Ok(this)
    }

    /// Searches for at most `allowance`, which is less than the budget's if `is_cut_short`.
    /// Returns why the search ended.
    pub fn run(
        mut self,
        allowance: Duration,
        is_cut_short: bool,
        measured: &mut usize,
    ) -> Result<Stop, Halt> {
        let Setting { plan, shape, .. } = self.setting;
        (self.observer)(Event::Searching {
            plan,
            shape,
            allowance,
        });
        self.lab.enter(shape)?;
        let stop = match self.explore(allowance, measured)? {
            Stop::Budget if is_cut_short => Stop::Interrupted,
            stop => stop,
        };
        self.lab.abandon();
        let known = self
            .journal
            .history()
            .shapes
            .get(&self.shape)
            .filter(|known| !known.moved_on);
        let unchallenged =
            known.and_then(|known| agenda::winner(self.setting, known, &self.order.barred));
        // A wider space can readmit a faster config that the journal already holds.
        let choice =
            match unchallenged.filter(|(verdict, _)| !Extent::of(plan).exceeds(&verdict.space)) {
                Some((verdict, _)) => verdict.winner.clone(),
                None => self.decide(allowance)?,
            };
        let is_disturbed = self
            .journal
            .history()
            .shapes
            .get(&self.shape)
            .is_some_and(|known| known.disturbed);
        let verdict = Verdict {
            stop: if is_disturbed {
                Stop::Interrupted
            } else {
                stop
            },
            budget_ms: plan.effort.budget.as_millis() as u64,
            trials: plan.effort.trials,
            space: Extent::of(plan),
            spent_ms: self.spent_ms(),
            winner: choice,
        };
        self.journal
            .append(Record::Verdict(self.shape.clone(), verdict));
        (self.observer)(Event::Searched);
        Ok(stop)
    }

    fn spent_ms(&self) -> u64 {
        self.spent_before_ms + self.start.elapsed().as_millis() as u64
    }

    fn default_us(&self) -> Option<f64> {
        self.passed
            .iter()
            .find(|(config, ..)| *config == self.default)
            .map(|&(_, time_us, _)| time_us)
    }

    fn learn(&mut self, config: Config, result: &Measurement) {
        self.tried += 1;
        self.search.observe(&config, result.time_us);
        if let (Some(time_us), Some(built)) = (result.time_us, &result.built)
            && (config == self.default || !self.order.barred.contains(&config))
        {
            self.passed.push((config, time_us, built.function()));
        }
    }

    /// Journals a result. The default's failure is not one to remember, but to mend.
    fn record(&mut self, config: &Config, result: &Measurement) -> Result<(), Halt> {
        let plan = self.setting.plan;
        if *config == self.default && result.time_us.is_none() {
            return Err(Fault::default_fails(
                self.setting,
                &Failure::new(result.outcome, &result.detail),
            )
            .into());
        }
        let timeout_ms = plan
            .effort
            .timeout
            .map(|timeout| timeout.as_millis() as u64);
        let trial = Trial {
            config: plan.name_config(config),
            result: result.clone(),
            spent_ms: self.spent_ms(),
            timeout_ms,
        };
        self.journal
            .append(Record::Trial(self.shape.clone(), trial));
        Ok(())
    }

    /// Keeps the lab busy with the search's proposals until there is a reason to stop.
    fn explore(&mut self, allowance: Duration, measured: &mut usize) -> Result<Stop, Halt> {
        let plan = self.setting.plan;
        let mut in_flight = 0;
        if self.default_us().is_none() {
            self.search.claim(&self.default);
            self.lab.submit(self.default.clone());
            in_flight += 1;
        }
        let mut has_looked_around = false;
        loop {
            let mut stop = None;
            while stop.is_none() && in_flight < self.lab.width() {
                if plan
                    .effort
                    .trials
                    .is_some_and(|trials| self.tried + in_flight >= trials)
                {
                    stop = Some(Stop::Trials);
                } else if !plan.effort.exhaustive && self.search.has_converged() {
                    stop = Some(Stop::Converged);
                } else if let Some(config) = (0..TRIES).find_map(|_| self.search.propose()) {
                    self.lab.submit(config);
                    in_flight += 1;
                } else if self.search.is_exhausted() {
                    stop = Some(Stop::Exhausted);
                } else {
                    break;
                }
            }
            if let Some(stop) = stop.filter(|_| in_flight == 0) {
                return Ok(stop);
            }
            if !std::mem::replace(&mut has_looked_around, true) {
                self.note_contention()?;
            }
            let best_us = self
                .passed
                .iter()
                .map(|&(_, time_us, _)| time_us)
                .fold(f64::INFINITY, f64::min);
            // No deadline spares the default: without its time there is no result.
            let reserve = self
                .default_us()
                .map(|default_us| race::reserve(allowance, default_us, best_us));
            let deadline = reserve.and_then(|reserve| self.start.checked_add(allowance - reserve));
            // Valid configs are so rare that the search is still looking for the next.
            if in_flight == 0 {
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Ok(Stop::Budget);
                }
                continue;
            }
            let Self {
                lab,
                journal,
                shape,
                ..
            } = self;
            let mut started = |config: &Config| {
                journal.append(Record::Started(shape.clone(), plan.name_config(config)))
            };
            let Some((config, result)) = lab.next(Pace { deadline, best_us }, &mut started)? else {
                return Ok(Stop::Budget);
            };
            in_flight -= 1;
            *measured += 1;
            self.record(&config, &result)?;
            (self.observer)(Event::Tried {
                plan,
                config: &config,
                measurement: &result,
            });
            self.learn(config, &result);
        }
    }

    fn note_contention(&mut self) -> Result<(), Halt> {
        let is_known = self
            .journal
            .history()
            .shapes
            .get(&self.shape)
            .is_some_and(|known| known.disturbed);
        if !is_known && self.lab.is_contended()? {
            self.journal.append(Record::Disturbed(self.shape.clone()));
            let text = format!(
                "something else keeps {} busy, so its times are not final and will be taken again",
                self.setting.device.name
            );
            (self.observer)(Event::Warning(&text));
        }
        Ok(())
    }

    /// The candidates that passed, fastest first, without those that launch just as another does.
    fn challengers(&self) -> Vec<(Config, f64)> {
        let mut ranked: Vec<_> = self.passed.iter().collect();
        ranked.sort_by(|a, b| {
            (a.0 != self.default)
                .cmp(&(b.0 != self.default))
                .then(a.1.total_cmp(&b.1))
        });
        let mut launches = HashSet::new();
        ranked.retain(|(config, _, function)| {
            launches.insert((
                function,
                self.setting.dims(config).ok(),
                self.setting.scalars(config).ok(),
            ))
        });
        ranked
            .into_iter()
            .skip(1)
            .map(|(config, time_us, _)| (config.clone(), *time_us))
            .collect()
    }

    /// Races the best against the default, and tries the winner at other shapes.
    fn decide(&mut self, allowance: Duration) -> Result<Champion, Halt> {
        let deadline = self.start.checked_add(allowance);
        let default = (
            self.default.clone(),
            self.default_us().expect("the default is tried first"),
        );
        let result = loop {
            let challengers = self.challengers();
            match race::run(self.lab, &default, &challengers, deadline)? {
                Ok(result) => break result,
                Err((config, failure)) => {
                    self.record(
                        &config,
                        &Measurement::new(Err(failure), None, Stages::default()),
                    )?;
                    self.passed.retain(|(passed, ..)| *passed != config);
                }
            }
        };
        self.note_contention()?;
        let plan = self.setting.plan;
        Ok(Champion {
            lendable: plan.borrow && lending::is_lendable(self.lab, self.setting, &result.config)?,
            config: plan.name_config(&result.config),
            built: result.built,
            time: result.time,
            default_time: result.default_time,
        })
    }
}

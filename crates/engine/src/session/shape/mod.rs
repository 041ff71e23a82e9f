//! The search at one shape, from what the journal holds to a verdict.

mod decide;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tuner_core::plan::{Config, Instance};
use tuner_core::record::{NamedShape, Record, SpaceSummary, Stop, Trial, Verdict};
use tuner_core::trial::{Failure, Measurement};
use tuner_search::propose::{Search, SearchSpace};
use tuner_search::race;

use super::{TuneRequest, progress, warm_start};
use crate::clock;
use crate::error::Result;
use crate::measure::{Check, CheckResult, Cutoff, Measurer};
use crate::observer::{Event, Observer};
use crate::store::journal::Journal;

/// How often a search that finds no valid config is asked again before the measurer gets its turn.
const TRIES: usize = 8;

/// A candidate that passed.
struct Passed {
    config: Config,
    score: f64,
    /// How long one run takes, in microseconds. For a command, that need not be its score.
    run_us: f64,
    /// Identifies its compiled function.
    function: String,
}

/// One shape's search.
pub struct ShapeSearch<'a> {
    instance: Instance<'a>,
    request: &'a TuneRequest,
    journal: &'a mut Journal,
    measurer: &'a mut dyn Measurer,
    observer: &'a Observer,
    shape: NamedShape,
    default: Config,
    search: Search<'a>,
    /// The candidates that passed and may win.
    passed: Vec<Passed>,
    /// The candidates of the present space that have been tried.
    tried: HashSet<Config>,
    /// Whether a wrong candidate could pass at this shape, so that only the default may win.
    is_check_empty: bool,
    start: Instant,
    spent_before_ms: u64,
    /// The time that confirming and probing have taken.
    checking: Duration,
}

impl<'a> ShapeSearch<'a> {
    pub fn new(
        instance: Instance<'a>,
        request: &'a TuneRequest,
        journal: &'a mut Journal,
        measurer: &'a mut dyn Measurer,
        observer: &'a Observer,
    ) -> Result<Self> {
        let plan = instance.plan;
        let shape = plan.name_shape(instance.shape);
        let known = journal.shape(&shape).cloned().unwrap_or_default();
        let mut this = Self {
            instance,
            request,
            journal,
            measurer,
            observer,
            shape,
            default: instance.default_config()?,
            search: Search::new(SearchSpace::of(instance), plan.effort.seed),
            passed: Vec::new(),
            tried: HashSet::new(),
            is_check_empty: false,
            start: clock::now(),
            spent_before_ms: known.spent_ms,
            checking: Duration::ZERO,
        };
        if plan.effort.exhaustive && plan.effort.trials.is_none() {
            this.search.expect_exhaustion();
        }
        request
            .barred
            .iter()
            .for_each(|config| this.search.claim(config));
        let space = SearchSpace::of(instance);
        for trial in known
            .trials()
            .iter()
            .filter(|trial| !progress::deserves_retry(plan, trial))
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
            .is_some_and(|verdict| SpaceSummary::of(plan).exceeds(&verdict.space))
        {
            this.search.reset_stall_count();
        }
        if this.search.is_guided() {
            let earlier = warm_start::gather(plan, this.journal, &this.shape, &this.default);
            this.search.warm_start(&earlier);
        }
        Ok(this)
    }

    /// Searches for at most `allowance`, which is less than the budget's if `is_cut_short`.
    /// Returns why the search ended, and the time that confirming and probing its winner took.
    pub fn run(
        mut self,
        allowance: Duration,
        is_cut_short: bool,
        measured: &mut usize,
    ) -> Result<(Stop, Duration)> {
        let Instance { plan, shape, .. } = self.instance;
        (self.observer)(Event::Searching {
            plan,
            shape,
            allowance,
        });
        self.measurer.enter(shape)?;
        let stop = match self.explore(&[], allowance, true, measured)? {
            Stop::Budget if is_cut_short => Stop::Interrupted,
            stop => stop,
        };
        self.measurer.abandon();
        let known = self
            .journal
            .shape(&self.shape)
            .filter(|known| !known.moved_on);
        let unchallenged =
            known.and_then(|known| progress::winner(self.instance, known, &self.request.barred));
        // A wider space can readmit a faster config that the journal already holds.
        let choice = match unchallenged
            .filter(|(verdict, _)| !SpaceSummary::of(plan).exceeds(&verdict.space))
        {
            Some((verdict, _)) => verdict.winner.clone(),
            None => self.decide(allowance)?,
        };

        let verdict = Verdict {
            stop: if self.is_disturbed() {
                Stop::Interrupted
            } else {
                stop
            },
            budget_ms: plan.effort.budget.as_millis() as u64,
            trials: plan.effort.trials,
            space: SpaceSummary::of(plan),
            spent_ms: self.spent_ms(),
            winner: choice,
        };
        self.journal
            .append(Record::Verdict(self.shape.clone(), verdict));
        (self.observer)(Event::Searched);
        Ok((stop, self.checking))
    }

    /// Tries the default, then those of `first` that are valid and untried here, then the search's own
    /// proposals, for at most `allowance`. It records trials but no verdict, and stops no compile.
    pub fn search_only(
        mut self,
        first: &[Config],
        allowance: Duration,
        measured: &mut usize,
    ) -> Result<Stop> {
        let Instance { plan, shape, .. } = self.instance;
        (self.observer)(Event::Searching {
            plan,
            shape,
            allowance,
        });
        self.measurer.enter(shape)?;
        let stop = self.explore(first, allowance, false, measured)?;
        (self.observer)(Event::Searched);
        Ok(stop)
    }

    /// Whether something else used the device while this shape was timed.
    fn is_disturbed(&self) -> bool {
        self.journal
            .shape(&self.shape)
            .is_some_and(|it| it.disturbed)
    }

    fn spent_ms(&self) -> u64 {
        self.spent_before_ms + clock::since(self.start).as_millis() as u64
    }

    fn passed_default(&self) -> Option<&Passed> {
        self.passed.iter().find(|it| it.config == self.default)
    }

    fn learn(&mut self, config: Config, result: &Measurement) {
        self.tried.insert(config.clone());
        self.search.observe(&config, result.value);
        if let (Some(score), Some(built)) = (result.value, &result.built)
            && (config == self.default || !self.request.barred.contains(&config))
        {
            let run_us = match self.instance.plan.as_command() {
                Some(_) => f64::from(result.stages_ms.check) * 1e3,
                None => score,
            };
            self.passed.push(Passed {
                config,
                score,
                run_us,
                function: built.function(),
            });
        }
    }

    /// Writes a result to the journal. If the default failed, that is a spec error instead.
    fn record(&mut self, config: &Config, result: &Measurement) -> Result<()> {
        let plan = self.instance.plan;
        if *config == self.default && result.value.is_none() {
            let failure = Failure::new(result.outcome, &result.detail);
            return Err(self.instance.default_fails(&failure).into());
        }
        let timeout_ms = plan.effort.timeout.map(|it| it.as_millis() as u64);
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

    /// Keeps the measurer busy with the search's proposals until there is a reason to stop.
    fn explore(
        &mut self,
        first: &[Config],
        allowance: Duration,
        will_race: bool,
        measured: &mut usize,
    ) -> Result<Stop> {
        let plan = self.instance.plan;
        let (space, barred) = (SearchSpace::of(self.instance), &self.request.barred);
        let mut taken = self.tried.clone();
        taken.insert(self.default.clone());
        let mut due = first
            .iter()
            .filter(|&it| space.contains(it) && !barred.contains(it) && taken.insert(it.clone()));
        let mut in_flight = 0;
        if self.passed_default().is_none() {
            self.search.claim(&self.default);
            self.measurer.submit(self.default.clone());
            in_flight += 1;
        }
        let mut checked_contention = false;
        loop {
            let mut stop = None;
            while stop.is_none() && in_flight < self.measurer.width() {
                let trials = plan.effort.trials;
                if self.is_check_empty {
                    stop = Some(Stop::Exhausted);
                } else if trials.is_some_and(|trials| self.tried.len() + in_flight >= trials) {
                    stop = Some(Stop::Trials);
                } else if let Some(config) = due.next() {
                    self.search.claim(config);
                    self.measurer.submit(config.clone());
                    in_flight += 1;
                } else if !plan.effort.exhaustive && self.search.has_converged() {
                    stop = Some(Stop::Converged);
                } else if let Some(config) = (0..TRIES).find_map(|_| self.search.propose()) {
                    self.measurer.submit(config);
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
            if !std::mem::replace(&mut checked_contention, true) {
                self.note_contention()?;
                if plan.as_kernel().is_some()
                    && !self.is_check_empty
                    && let CheckResult::Inconclusive(_) = self.measurer.check(&Check::Strength)?
                {
                    self.is_check_empty = true;
                    self.measurer.enter(self.instance.shape)?;
                    return self.explore(first, allowance, will_race, measured);
                }
            }
            let best = self
                .passed
                .iter()
                .min_by(|a, b| a.score.total_cmp(&b.score));
            // There is no deadline until the default has passed: a result needs its score.
            let reserve = self.passed_default().zip(best).map(|(default, best)| {
                race::reserve(allowance, default.run_us, best.run_us) * u32::from(will_race)
            });
            let best = best.map(|best| best.score);
            let deadline = reserve.and_then(|reserve| self.start.checked_add(allowance - reserve));
            // Valid configs are so rare that the search is still looking for the next.
            if in_flight == 0 {
                if deadline.is_some_and(|deadline| clock::now() >= deadline) {
                    return Ok(Stop::Budget);
                }
                continue;
            }
            let (measurer, journal, shape) = (&mut *self.measurer, &mut *self.journal, &self.shape);
            let mut started = |config: &Config| {
                journal.append(Record::Started(shape.clone(), plan.name_config(config)))
            };
            let Some((config, result)) = measurer.next(Cutoff { deadline, best }, &mut started)?
            else {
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

    fn note_contention(&mut self) -> Result<()> {
        if !self.is_disturbed() && self.measurer.is_contended()? {
            self.journal.append(Record::Disturbed(self.shape.clone()));
            let text = progress::contention_warning(self.instance.device);
            (self.observer)(Event::Warning(&text));
        }
        Ok(())
    }
}

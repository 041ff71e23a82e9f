//! The search at one shape, from what the journal holds to a verdict.

mod decide;
mod explore;
mod slice;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use tuner_core::plan::{Config, Instance};
use tuner_core::record::{
    Cut, NamedShape, Record, SpaceSummary, Stop, Trial, Verdict, WinnerRecord,
};
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Failure, Measurement};
use tuner_search::propose::{Search, SearchSpace};

use self::explore::Agenda;
pub use self::slice::Slice;
use super::shared::SharedConfigs;
use super::{TuneRequest, progress, warm_start};
use crate::clock;
use crate::error::Result;
use crate::measure::Measurer;
use crate::observer::{Event, Observer};
use crate::store::journal::Journal;

/// A candidate that passed.
struct Passed {
    config: Config,
    score: Score,
    /// About how long one checked run takes.
    run: Duration,
    built: BinaryInfo,
}

/// How a shape's slice of time ended.
pub struct Ending {
    /// Whether time ended the search.
    pub is_cut: bool,
    /// How long the final race and the checks took.
    pub deciding: Duration,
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
    /// The candidates that timed out, and now have more time.
    retries: Vec<Config>,
    /// The candidates that were submitted, and have no result yet.
    in_flight: Vec<Config>,
    /// The candidates that were tried only because they were compiled. They bring no early stop nearer.
    extras: HashSet<Config>,
    /// The other candidates that were submitted since the fastest so far was found, in order.
    after_leader: Vec<Config>,
    /// Whether a config other than the default has run.
    has_run_challenger: bool,
    /// The configs whose checks were begun before the final race, with what those showed.
    checked: HashMap<Config, WinnerRecord>,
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
            retries: Vec::new(),
            in_flight: Vec::new(),
            extras: HashSet::new(),
            after_leader: Vec::new(),
            has_run_challenger: false,
            checked: HashMap::new(),
        };
        request
            .barred
            .iter()
            .for_each(|config| this.search.claim(config));
        let space = SearchSpace::of(instance);
        for trial in known.trials() {
            let config = plan.config_from(&trial.config);
            match config.filter(|config| *config == this.default || space.contains(config)) {
                Some(config) if progress::deserves_retry(plan, trial) => this.retries.push(config),
                Some(config) => this.learn(config, &trial.result, true),
                None => {}
            }
        }
        if known
            .verdict
            .is_some_and(|verdict| SpaceSummary::of(plan).exceeds(&verdict.space))
        {
            this.search.reset_stall_count();
        }
        Ok(this)
    }

    /// Searches within `slice`, and records a verdict. If time ends the search, the verdict says that it
    /// was interrupted, and the compiles under way go on for the shapes that follow.
    pub fn run(
        mut self,
        slice: Slice,
        shared: &mut SharedConfigs,
        measured: &mut usize,
    ) -> Result<Ending> {
        let plan = self.instance.plan;
        self.enter(slice.length)?;
        let agenda = self.agenda(shared);
        let stop = self.explore(&agenda, slice, measured)?;
        shared.compiling = std::mem::take(&mut self.in_flight);
        match slice.is_last() {
            true => self.measurer.abandon(),
            // This forgets the candidates in flight, and lets their compiles go on.
            false => self.measurer.enter(self.instance.shape)?,
        }

        let explored = clock::now();
        let (winner, undecided) = match self.unchallenged() {
            Some(winner) => (winner, false),
            None => self.decide(slice)?,
        };
        let cut = (stop == Stop::Budget || undecided).then_some(Cut {
            configs_tried: self.tried.len(),
            only_default: !self.has_run_challenger,
            undecided,
        });
        let verdict = Verdict {
            stop: match cut.is_some() || self.is_disturbed() {
                true => Stop::Interrupted,
                false => stop,
            },
            budget_ms: plan.effort.budget.as_millis() as u64,
            trials: plan.effort.trials,
            space: SpaceSummary::of(plan),
            spent_ms: self.spent_ms(),
            cut,
            winner,
        };
        self.journal
            .append(Record::Verdict(self.shape.clone(), verdict));
        shared.learn(self.instance, self.journal);
        (self.observer)(Event::Searched);
        Ok(Ending {
            is_cut: cut.is_some(),
            deciding: clock::since(explored),
        })
    }

    /// Tries the default, then those of `first` that are valid and untried here, then the search's own
    /// proposals, for at most `allowance`. It records trials but no verdict, and stops no compile.
    pub fn search_only(
        mut self,
        first: &[Config],
        allowance: Duration,
        measured: &mut usize,
    ) -> Result<Stop> {
        self.enter(allowance)?;
        let effort = &self.instance.plan.effort;
        self.guide(effort.exhaustive && effort.trials.is_none());
        let agenda = Agenda {
            first: first.to_vec(),
            meanwhile: Vec::new(),
            will_decide: false,
        };
        let stop = self.explore(&agenda, Slice::whole(allowance), measured)?;
        (self.observer)(Event::Searched);
        Ok(stop)
    }

    fn enter(&mut self, allowance: Duration) -> Result {
        let Instance { plan, shape, .. } = self.instance;
        (self.observer)(Event::Searching {
            plan,
            shape,
            allowance,
        });
        self.measurer.enter(shape)
    }

    /// Whether every valid config is tried, if time allows.
    fn will_exhaust(&self) -> bool {
        let effort = &self.instance.plan.effort;
        effort.trials.is_none() && (effort.exhaustive || self.search.is_always_finished())
    }

    /// Has earlier searches guide this one, unless `any_order` will do and the space is small.
    fn guide(&mut self, any_order: bool) {
        if any_order {
            self.search.expect_exhaustion();
        }
        if self.search.is_guided() {
            let plan = self.instance.plan;
            let earlier = warm_start::gather(plan, self.journal, &self.shape, &self.default);
            self.search.warm_start(&earlier);
        }
    }

    /// What to try beside the search's own proposals, from what other shapes have shown.
    fn agenda(&mut self, shared: &SharedConfigs) -> Agenda {
        let plan = self.instance.plan;
        let mut meanwhile = shared.best();
        // A GPU checks the leader while it waits for compiles, so it pays to find that early.
        let is_cuda = plan.as_kernel().is_some_and(|it| it.is_cuda);
        let needs_no_model = !meanwhile.is_empty() || (plan.effort.exhaustive && !is_cuda);
        self.guide(self.will_exhaust() && needs_no_model);

        let mut first = std::mem::take(&mut self.retries);
        first.extend(warm_start::nearest_winners(plan, self.journal, &self.shape));
        if self.will_exhaust() {
            first.append(&mut meanwhile);
        } else if plan.effort.trials.is_some() {
            meanwhile.clear();
        }
        first.extend_from_slice(&shared.compiling);
        Agenda {
            first,
            meanwhile,
            will_decide: true,
        }
    }

    /// The last verdict at this shape and its config, if that may still run.
    fn last_winner(&self) -> Option<(&Verdict, Config)> {
        let known = self.journal.shape(&self.shape)?;
        progress::winner(self.instance, known, &self.request.barred)
    }

    /// The last winner, if nothing that has happened since could change it.
    fn unchallenged(&self) -> Option<WinnerRecord> {
        let (verdict, _) = self.last_winner()?;
        // A wider space can readmit a faster config that the journal already holds.
        let is_open = self.journal.shape(&self.shape)?.moved_on
            || verdict.cut.is_some_and(|cut| cut.undecided)
            || SpaceSummary::of(self.instance.plan).exceeds(&verdict.space);
        (!is_open).then(|| verdict.winner.clone())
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

    /// The fastest candidate so far; of equals, the first.
    fn fastest(&self) -> Option<&Passed> {
        let passed = self.passed.iter();
        passed.min_by(|a, b| a.score.value.total_cmp(&b.score.value))
    }

    /// Takes a result into account. One that `counts` brings the search nearer to its early stop.
    fn learn(&mut self, config: Config, result: &Measurement, counts: bool) {
        self.tried.insert(config.clone());
        match counts {
            true => self.search.observe(&config, result.value),
            false => self.search.observe_extra(&config, result.value),
        }
        self.has_run_challenger |= result.outcome.has_run() && config != self.default;
        if let (Some(score), Some(built)) = (result.score(), &result.built)
            && (config == self.default || !self.request.barred.contains(&config))
        {
            if self.fastest().is_none_or(|it| score.value < it.score.value) {
                self.after_leader.clear();
            }
            self.passed.push(Passed {
                config,
                score,
                run: slice::checked_run(self.instance.plan, result),
                built: built.clone(),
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
        let trial = Trial::new(
            plan,
            plan.name_config(config),
            result.clone(),
            self.spent_ms(),
        );
        self.journal
            .append(Record::Trial(self.shape.clone(), trial));
        Ok(())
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

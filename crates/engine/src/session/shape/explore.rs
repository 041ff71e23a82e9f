//! The trials at one shape: keeps the compilers and the measurer busy until there is a reason to stop.

use tuner_core::plan::Config;
use tuner_core::record::{Record, Stop};
use tuner_search::propose::{Cheap, Search, SearchSpace};

use super::{ShapeSearch, Slice};
use crate::clock;
use crate::error::Result;
use crate::measure::{Check, CheckResult, Cutoff};
use crate::observer::Event;

/// How often a search that finds no valid config is asked again before the measurer gets its turn.
const TRIES: usize = 8;

/// However short its slice, a shape tries this many configs if they are compiled.
const FEWEST_TRIALS: usize = 3;

/// What to try beside the search's own proposals.
pub struct Agenda {
    /// These go ahead of them.
    pub first: Vec<Config>,
    /// These are compiled, and are tried while the measurer would otherwise wait for a compile.
    pub meanwhile: Vec<Config>,
    /// Whether a final race and a winner's checks follow, so that time is kept for them.
    pub will_decide: bool,
}

/// What is left of one of an agenda's lists.
type Remaining<'a> = std::slice::Iter<'a, Config>;

impl ShapeSearch<'_> {
    /// Makes trials within `slice`. Returns why they ended, which is [`Stop::Budget`] if time did.
    pub(super) fn explore(
        &mut self,
        agenda: &Agenda,
        slice: Slice,
        measured: &mut usize,
    ) -> Result<Stop> {
        let plan = self.instance.plan;
        let space = SearchSpace::of(self.instance);
        let (mut first, mut meanwhile) = (agenda.first.iter(), agenda.meanwhile.iter());
        if self.passed_default().is_none() {
            self.submit(self.default.clone());
        }
        let (mut has_looked, mut ready, mut known_costs) = (false, None, None);
        loop {
            let stop = self.fill(self.measurer.width(), &space, &mut first);
            if let Some(stop) = stop.filter(|_| self.in_flight.is_empty()) {
                return Ok(stop);
            }
            if !std::mem::replace(&mut has_looked, true) {
                self.note_contention()?;
                if plan.as_kernel().is_some()
                    && !self.is_check_empty
                    && let CheckResult::Inconclusive(_) = self.measurer.check(&Check::Strength)?
                {
                    self.is_check_empty = true;
                    self.in_flight.clear();
                    self.measurer.enter(self.instance.shape)?;
                    return self.explore(agenda, slice, measured);
                }
            }

            // There is no deadline until the default has passed: a result needs its score.
            let mut deadline = None;
            // The costs change only with the leader, and with what has been checked ahead.
            let state = (self.fastest().map(|it| it.score.value), self.checked.len());
            known_costs.take_if(|(then, _)| *then != state);
            known_costs = known_costs.or_else(|| Some((state, self.costs()?)));
            if let Some((_, costs)) = &known_costs {
                let ready = *ready.get_or_insert_with(|| clock::since(self.start));
                let times = slice.for_trials(ready, agenda.will_decide.then_some(costs));
                let is_due_more = self.tried.len() < FEWEST_TRIALS && !self.in_flight.is_empty();
                let end = if is_due_more {
                    times.limit
                } else {
                    times.last_start
                };
                if clock::since(self.start) >= end {
                    return Ok(Stop::Budget);
                }
                // Valid configs are so rare that the search is still looking for the next.
                if self.in_flight.is_empty() {
                    continue;
                }
                if !self.measurer.wait_for_compile(Some(self.start)) {
                    if stop.is_none()
                        && let Some(config) = (self.next_untried(&space, &mut meanwhile))
                            .or_else(|| self.next_cheap(|search, it| search.propose_cheap(it)))
                    {
                        self.extras.insert(config.clone());
                        self.submit(config);
                    } else if agenda.will_decide
                        && (stop.is_some() || self.will_exhaust())
                        && let Some(leader) = self.leader_to_check()
                    {
                        // The compilers need enough to do until the checks are over.
                        self.fill(3 * self.measurer.width(), &space, &mut first);
                        self.check_ahead(leader, self.at(times.last_start))?;
                        continue;
                    } else if !self.measurer.wait_for_compile(self.at(times.last_wait)) {
                        return Ok(Stop::Budget);
                    }
                }
                deadline = self.at(times.limit);
            }

            // With no race to follow, a GPU's first samples rank the candidates well enough.
            let best = match !agenda.will_decide && plan.kernel().is_cuda {
                true => Cutoff::BRIEF,
                false => self.fastest().map(|best| best.score.value),
            };
            let (measurer, journal, shape) = (&mut *self.measurer, &mut *self.journal, &self.shape);
            let mut started = |config: &Config| {
                journal.append(Record::Started(shape.clone(), plan.name_config(config)))
            };
            let Some((config, result)) = measurer.next(Cutoff { deadline, best }, &mut started)?
            else {
                return Ok(Stop::Budget);
            };
            self.in_flight.retain(|it| *it != config);
            *measured += 1;
            self.record(&config, &result)?;
            (self.observer)(Event::Tried {
                plan,
                config: &config,
                measurement: &result,
            });
            let counts = !self.extras.contains(&config);
            self.learn(config, &result, counts);
        }
    }

    /// Submits candidates until `width` are in flight. Returns why there will be no more, if so.
    fn fill(&mut self, width: usize, space: &SearchSpace, first: &mut Remaining) -> Option<Stop> {
        let effort = &self.instance.plan.effort;
        while self.in_flight.len() < width {
            let count = self.tried.len() + self.in_flight.len();
            let config = if self.is_check_empty {
                return Some(Stop::Exhausted);
            } else if effort.trials.is_some_and(|trials| count >= trials) {
                return Some(Stop::Trials);
            } else if let Some(config) = self.next_untried(space, first) {
                config
            } else if !effort.exhaustive
                && let Some(config) = self.next_cheap(|search, it| search.propose_beside_leader(it))
            {
                self.extras.insert(config.clone());
                config
            } else if !effort.exhaustive && self.search.has_converged() {
                return Some(Stop::Converged);
            } else if let Some(config) = (0..TRIES).find_map(|_| self.search.propose()) {
                config
            } else {
                return self.search.is_exhausted().then_some(Stop::Exhausted);
            };
            self.submit(config);
        }
        None
    }

    /// The next of `configs` that may run here, and has been neither tried nor submitted.
    fn next_untried(&self, space: &SearchSpace, configs: &mut Remaining) -> Option<Config> {
        let is_due = |config: &&Config| {
            !self.tried.contains(*config)
                && !self.in_flight.contains(config)
                && !self.request.barred.contains(config)
                && space.contains(config)
        };
        configs.find(is_due).cloned()
    }

    /// What `propose` finds among the configs that need no new compile. Where `trials` are counted,
    /// those are worth no more than any other.
    fn next_cheap(&mut self, propose: fn(&mut Search, &Cheap) -> Option<Config>) -> Option<Config> {
        let plan = self.instance.plan;
        plan.as_kernel().filter(|_| plan.effort.trials.is_none())?;
        let compiled = plan.compiled_params();
        let cheap = Cheap {
            free: &Vec::from_iter((0..compiled.len()).filter(|&param| !compiled[param])),
            is_compiled: &|config| self.measurer.is_compiled(config),
        };
        propose(&mut self.search, &cheap)
    }

    fn submit(&mut self, config: Config) {
        self.search.claim(&config);
        self.in_flight.push(config.clone());
        if !self.extras.contains(&config) {
            self.after_leader.push(config.clone());
        }
        self.measurer.submit(config);
    }
}

//! Chooses a shape's winner from the candidates that passed: the final race, then the confirmation.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use tuner_core::plan::{Config, Instance, Launch, Stage};
use tuner_core::record::{SpaceSummary, WinnerRecord};
use tuner_core::score::Score;
use tuner_core::trial::{Failure, Measurement, Stages};
use tuner_search::race;
use tuner_search::statistics::estimate;

use super::{Passed, ShapeSearch, Slice};
use crate::clock;
use crate::error::{Error, Result, in_time};
use crate::measure::LONG_RUN;
use crate::session::confirm::{self, Doubt};
use crate::session::odd_default;

/// The trials that the leader must have outlasted to be checked ahead of the final race.
const STANDING: usize = 16;

/// On a GPU it must also have outlasted so many of the configs that the search proposed right after finding it.
const RIVALS: usize = 6;

impl Passed {
    /// Its function and its launch. Configs that are equal in both do the very same work.
    fn work(&self, instance: Instance) -> (String, Option<Launch>) {
        let launch = instance.launch(&self.config, &[]);
        (self.built.function(), launch.ok())
    }
}

impl ShapeSearch<'_> {
    /// The winner, and whether time ran out before a faster config could be raced and confirmed. The
    /// winner is then the last one, or else the default.
    pub(super) fn decide(&mut self, slice: Slice) -> Result<(WinnerRecord, bool)> {
        let instance = self.instance;
        // A command's last run in the race is worth more than its deadline: nothing else follows.
        let limit = self.at(slice.limit);
        self.measurer
            .set_deadline(instance.plan.as_kernel().and(limit));
        self.recall_checks();
        let chosen = in_time(self.choose(slice))?;
        let undecided = chosen.is_none() && !self.challengers().is_empty();
        let (config, mut winner) = chosen.unwrap_or_else(|| self.fallback());
        if !winner.reusable && winner.not_reusable.is_none() {
            self.measurer
                .set_deadline(self.at(slice.for_probes(clock::since(self.start))));
            in_time(confirm::probe(
                self.measurer,
                instance,
                &config,
                &mut winner,
            ))?;
            self.measurer.set_deadline(limit);
        }
        if winner.warning.is_none() && self.challengers().is_empty() {
            let warning = odd_default::warning(self.measurer, instance, self.journal.history());
            winner.warning = in_time(warning)?.flatten();
        }
        Ok((winner, undecided))
    }

    /// Confirms the winner of the final race, or else the next best.
    fn choose(&mut self, slice: Slice) -> Result<(Config, WinnerRecord)> {
        let instance = self.instance;
        // The record of a default that won and then failed, while a challenger is sought for its place.
        let mut failed_default: Option<WinnerRecord> = None;
        loop {
            if self.challengers().is_empty()
                && let Some(default) = failed_default
            {
                return Ok((self.default.clone(), default));
            }
            if clock::since(self.start) > slice.limit {
                return Err(Error::Abandoned);
            }
            let Some((config, mut winner)) = self.race(slice, failed_default.is_none())? else {
                continue;
            };
            if let Some(default) = &failed_default {
                winner.default_score = default.default_score;
            }
            let checked = self.checked.get(&config);
            if let Some(it) =
                checked.filter(|it| it.confirmed.is_some() && it.built == winner.built)
            {
                (winner.confirmed, winner.reusable) = (it.confirmed, it.reusable);
                winner.not_reusable = it.not_reusable.clone();
                return Ok((config, winner));
            }
            let history = self.journal.history();
            let doubt = confirm::confirm(self.measurer, instance, history, &config, &mut winner);
            match doubt {
                Ok(None) => return Ok((config, winner)),
                // The default runs anyway, so a later build can confirm it.
                Err(Error::Abandoned) if config == self.default => return Ok((config, winner)),
                Err(error) => return Err(error),
                Ok(Some(doubt)) if config == self.default => {
                    doubt.note(instance, &mut winner);
                    // Unless something else says what is right, no challenger can be more so.
                    let kernel = instance.plan.kernel();
                    if matches!(doubt, Doubt::EmptyCheck(_))
                        || !(kernel.has(Stage::Reference) || kernel.deterministic)
                    {
                        return Ok((config, winner));
                    }
                    failed_default = Some(winner);
                }
                Ok(Some(Doubt::EmptyCheck(_))) => self.is_check_empty = true,
                Ok(Some(Doubt::Failed(failure))) => self.reject(&config, failure)?,
            }
        }
    }

    /// What runs if there is no time to decide: the last winner, or else the default.
    fn fallback(&self) -> (Config, WinnerRecord) {
        if let Some((verdict, config)) = self.last_winner() {
            let mut winner = verdict.winner.clone();
            if !self.has_same_constraints(&verdict.space) {
                (winner.reusable, winner.not_reusable) = (false, None);
            }
            return (config, winner);
        }
        let default = self.passed_default().expect("the default is tried first");
        (default.config.clone(), self.record_of_trial(default))
    }

    fn has_same_constraints(&self, then: &SpaceSummary) -> bool {
        SpaceSummary::of(self.instance.plan).constraints == then.constraints
    }

    /// Spares the last winner the checks that it has passed, should it win again.
    fn recall_checks(&mut self) {
        if let Some((verdict, config)) = self.last_winner()
            && verdict.winner.confirmed.is_some_and(|it| it.runs > 0)
            && self.has_same_constraints(&verdict.space)
        {
            self.checked.insert(config, verdict.winner.clone());
        }
    }

    /// The leader, if it is likely to win and can be checked as well now as after the final race.
    pub(super) fn leader_to_check(&self) -> Option<Config> {
        let (leader, default) = (self.fastest()?, self.passed_default()?);
        let mut latest = self.passed.iter().rev().take(STANDING);
        let mut rivals = self.after_leader.iter().take(RIVALS);
        let is_due = match self.instance.plan.as_kernel()?.is_cuda {
            // Checks that turn out to be in vain keep a GPU from its trials for most of a second.
            true => rivals.all(|it| !self.in_flight.contains(it)),
            // Compilers slow a host kernel down, and its long run must still make all of its runs.
            false => leader.score.value * LONG_RUN.0 as f64 * 2.0 < LONG_RUN.1.as_micros() as f64,
        };
        (is_due
            && leader.score.value * 1.02 < default.score.value
            && latest.all(|it| it.config != leader.config)
            && !self.checked.contains_key(&leader.config)
            && self.last_winner().is_none_or(|it| it.1 != leader.config))
        .then(|| leader.config.clone())
    }

    /// Makes the checks of a winner with `config`, before the final race and until `deadline`.
    pub(super) fn check_ahead(&mut self, config: Config, deadline: Option<Instant>) -> Result {
        let instance = self.instance;
        let is_cuda = instance.plan.kernel().is_cuda;
        let passed = self.passed.iter().find(|it| it.config == config);
        let mut record = self.record_of_trial(passed.expect("a leader has passed"));
        self.measurer.set_deadline(deadline);
        let history = self.journal.history();
        let doubt = confirm::confirm(self.measurer, instance, history, &config, &mut record);
        match in_time(doubt)? {
            Some(Some(Doubt::Failed(failure))) => self.reject(&config, failure)?,
            // How far the probes go depends on their times, which compilers would add to on a CPU.
            Some(None) if is_cuda => {
                in_time(confirm::probe(
                    self.measurer,
                    instance,
                    &config,
                    &mut record,
                ))?;
            }
            _ => {}
        }
        self.measurer.set_deadline(None);
        (record.confirmed).take_if(|it| !is_cuda && it.long_run && it.runs < LONG_RUN.0);
        self.checked.insert(config, record);
        Ok(())
    }

    /// The record of a candidate that has not been in a final race.
    pub(super) fn record_of_trial(&self, passed: &Passed) -> WinnerRecord {
        let default = self.passed_default().expect("the default is tried first");
        let scores = [passed, default].map(|it| estimate(&[it.score.value], it.score.unitless));
        WinnerRecord::unchecked(
            self.instance.plan.name_config(&passed.config),
            passed.built.clone(),
            scores,
        )
    }

    /// Runs the final race, which the default joins if `default_may_win`. Returns `None` if an entrant
    /// failed, and has been rejected.
    fn race(
        &mut self,
        slice: Slice,
        default_may_win: bool,
    ) -> Result<Option<(Config, WinnerRecord)>> {
        let costs = self.costs().expect("the default is tried first");
        let deadline = self.at(slice.for_race(&costs, clock::since(self.start)));
        let overdue = || clock::is_past(deadline);
        let default = self.passed_default().expect("the default is tried first");
        let mut challengers = self.challengers();
        let holder = match default_may_win {
            true => (default.config.clone(), default.score.value),
            false => challengers.remove(0),
        };
        let nearest = challengers.iter().take(race::FINALISTS);
        let nearest = nearest.filter_map(|it| self.passed.iter().find(|own| own.config == it.0));
        let confirmed = nearest.filter(|it| self.has_made_long_run(it));
        let confirmed = HashSet::<_>::from_iter(confirmed.map(|it| it.config.clone()));
        let is_confirmed = |config: &Config| confirmed.contains(config);
        let mut sampled = HashMap::new();
        let sample = |configs: &[&Config]| {
            let samples = self.measurer.sample_in_turn(configs);
            let samples = samples.map_err(|error| (configs[0].clone(), error))?;
            let keep = |(&config, (score, built)): (&&Config, (Score, _))| {
                sampled.insert(config.clone(), (score.unitless, built));
                score.value
            };
            Ok(configs.iter().zip(samples).map(keep).collect())
        };
        let finish = match race::run(sample, &holder, &challengers, is_confirmed, overdue) {
            Ok(finish) => finish,
            Err((config, Error::Candidate(failure))) => {
                return self.reject(&config, failure).map(|()| None);
            }
            Err((_, error)) => return Err(error),
        };
        self.note_contention()?;
        let (unitless, built) = sampled.remove(&finish.config).expect("the winner has run");
        let scores = [&finish.samples, &finish.default_samples].map(|it| estimate(it, unitless));
        let winner = WinnerRecord::unchecked(
            self.instance.plan.name_config(&finish.config),
            built,
            scores,
        );
        Ok(Some((finish.config, winner)))
    }

    /// Whether `passed` would need no long run if it won.
    fn has_made_long_run(&self, passed: &Passed) -> bool {
        let (checked, history) = (self.checked.get(&passed.config), self.journal.history());
        checked.is_some_and(|it| it.confirmed.is_some() && it.built == passed.built)
            || confirm::has_made_long_run(self.instance, history, &self.record_of_trial(passed))
    }

    /// Records that `config` failed after all, with every config that launches just as it does.
    fn reject(&mut self, config: &Config, failure: Failure) -> Result {
        let instance = self.instance;
        let own = self.passed.iter().find(|it| it.config == *config);
        let own = own.map(|it| it.work(instance));
        let (same, others): (Vec<_>, _) = std::mem::take(&mut self.passed)
            .into_iter()
            .partition(|it| Some(it.work(instance)) == own);
        self.passed = others;
        let result = Measurement::new(Err(failure), None, Stages::default());
        same.iter()
            .try_for_each(|it| self.record(&it.config, &result))
    }

    /// The candidates that passed, best first, without those that launch just as another does.
    fn challengers(&self) -> Vec<(Config, f64)> {
        let mut ranked: Vec<_> = self
            .passed
            .iter()
            .filter(|_| !self.is_check_empty)
            .collect();
        let is_challenger = |passed: &Passed| passed.config != self.default;
        ranked.sort_by(|a, b| {
            is_challenger(a)
                .cmp(&is_challenger(b))
                .then(a.score.value.total_cmp(&b.score.value))
        });
        let mut launches = HashSet::new();
        ranked.retain(|passed| launches.insert(passed.work(self.instance)));
        let challengers = ranked.into_iter().skip(1);
        challengers
            .map(|it| (it.config.clone(), it.score.value))
            .collect()
    }
}

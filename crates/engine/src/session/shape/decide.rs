//! Chooses a shape's winner from the candidates that passed: the final race, then the confirmation.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tuner_core::dims::Resources;
use tuner_core::plan::{Config, Instance, Launch};
use tuner_core::record::{Trial, WinnerRecord};
use tuner_core::trial::{Failure, Measurement, Outcome, Stages};
use tuner_search::race;
use tuner_search::statistics::estimate;

use super::{Passed, ShapeSearch};
use crate::clock;
use crate::error::{Error, Result};
use crate::measure::{Check, CheckResult};
use crate::session::confirm::{self, Doubt};

/// How many wrong candidates are compared with each other, to see whether the default is at fault.
const COMPARED: usize = 6;

impl Passed {
    /// Its function and its launch. Configs that are equal in both do the very same work.
    fn work(&self, instance: Instance) -> (String, Option<Launch>) {
        let launch = instance.launch(&self.config, &Resources::default());
        (self.function.clone(), launch.ok())
    }
}

impl ShapeSearch<'_> {
    /// Confirms the winner of the final race, or else the next best, and probes it at other shapes.
    pub(super) fn decide(&mut self, allowance: Duration) -> Result<WinnerRecord> {
        let instance = self.instance;
        // The record of a default that won and then failed, while a challenger is sought for its place.
        let mut failed_default: Option<WinnerRecord> = None;
        let (config, mut winner) = loop {
            if self.challengers().is_empty()
                && let Some(default) = failed_default
            {
                break (self.default.clone(), default);
            }
            let Some((config, mut winner)) = self.race(allowance, failed_default.is_none())? else {
                continue;
            };
            if let Some(default) = &failed_default {
                winner.default_score = default.default_score;
            }
            let (history, start) = (self.journal.history(), clock::now());
            let doubt = confirm::confirm(self.measurer, instance, history, &config, &mut winner)?;
            self.checking += clock::since(start);
            match doubt {
                None => break (config, winner),
                Some(doubt) if config == self.default => {
                    doubt.note(instance, &mut winner);
                    // Unless something else says what is right, no challenger can be more so.
                    let kernel = instance.plan.kernel();
                    if matches!(doubt, Doubt::EmptyCheck(_))
                        || !(kernel.reference.is_some() || kernel.deterministic)
                    {
                        break (config, winner);
                    }
                    failed_default = Some(winner);
                }
                Some(Doubt::EmptyCheck(_)) => self.is_check_empty = true,
                Some(Doubt::Failed(failure)) => self.reject(&config, failure)?,
            }
        };
        let start = clock::now();
        confirm::probe(self.measurer, instance, &config, &mut winner)?;
        self.checking += clock::since(start);
        if winner.warning.is_none() && self.is_default_odd()? {
            winner.warning = Some(format!(
                "the default config of `{}`{} is the odd one out: other configs agree with each other, and count as wrong only because they differ from it. If the default has a bug, fix it, or name a `reference` that gives the right answer",
                instance.plan.id(),
                instance.context(&[])
            ));
        }
        Ok(winner)
    }

    /// Runs the final race, which the default joins if `default_may_win`. Returns `None` if an entrant
    /// failed, and has been rejected.
    fn race(
        &mut self,
        allowance: Duration,
        default_may_win: bool,
    ) -> Result<Option<(Config, WinnerRecord)>> {
        let deadline = self.start.checked_add(allowance);
        let overdue = || deadline.is_some_and(|deadline| clock::now() > deadline);
        let default = self.passed_default().expect("the default is tried first");
        let mut challengers = self.challengers();
        let holder = match default_may_win {
            true => (default.config.clone(), default.score),
            false => challengers.remove(0),
        };
        let mut sampled = HashMap::new();
        let sample = |config: &Config| {
            let sample = self.measurer.sample(config);
            let (score, built) = sample.map_err(|error| (config.clone(), error))?;
            sampled.insert(config.clone(), (score.unitless, built));
            Ok(score.value)
        };
        let finish = match race::run(sample, &holder, &challengers, overdue) {
            Ok(finish) => finish,
            Err((config, Error::Candidate(failure))) => {
                return self.reject(&config, failure).map(|()| None);
            }
            Err((_, error)) => return Err(error),
        };
        self.note_contention()?;
        let (unitless, built) = sampled.remove(&finish.config).expect("the winner has run");
        let winner = WinnerRecord {
            config: self.instance.plan.name_config(&finish.config),
            built,
            score: estimate(&finish.samples, unitless),
            default_score: estimate(&finish.default_samples, unitless),
            reusable: false,
            not_reusable: None,
            confirmed: None,
            warning: None,
            bounds: None,
        };
        Ok(Some((finish.config, winner)))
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
                .then(a.score.total_cmp(&b.score))
        });
        let mut launches = HashSet::new();
        ranked.retain(|passed| launches.insert(passed.work(self.instance)));
        let challengers = ranked.into_iter().skip(1);
        challengers
            .map(|it| (it.config.clone(), it.score))
            .collect()
    }

    /// Whether the default, as its own reference, alone differs from candidates that agree.
    fn is_default_odd(&mut self) -> Result<bool> {
        let plan = self.instance.plan;
        let is_own_reference = plan.as_kernel().is_some_and(|kernel| {
            let mut outputs = kernel.buffers().flat_map(|(_, buffer)| &buffer.output);
            kernel.reference.is_none() && outputs.all(|output| output.expected.is_none())
        });
        if !is_own_reference || !self.challengers().is_empty() {
            return Ok(false);
        }
        let mut launches = HashSet::new();
        // One that failed only later has no binary on record, and did agree with the default.
        let distinct = |trial: &Trial| {
            let (config, built) = (
                plan.config_from(&trial.config)?,
                trial.result.built.as_ref()?,
            );
            let launch = self.instance.launch(&config, &built.resources).ok();
            launches
                .insert((built.function(), launch))
                .then_some(config)
        };
        let trials = self.journal.shape(&self.shape).map(|known| known.trials());
        let trials = trials.unwrap_or_default().iter();
        let wrong = trials.filter(|trial| {
            trial.result.outcome == Outcome::Wrong
                && trial.result.detail != Failure::not_deterministic().detail
        });
        let mut wrong: Vec<_> = wrong.filter_map(distinct).take(COMPARED).collect();
        // The first may be broken in its own way, so the second gets a turn too.
        for _ in 0..wrong.len().saturating_sub(1).min(2) {
            if let CheckResult::Passed(_) = self.measurer.check(&Check::Agreement(wrong.clone()))? {
                return Ok(true);
            }
            wrong.rotate_left(1);
        }
        Ok(false)
    }
}

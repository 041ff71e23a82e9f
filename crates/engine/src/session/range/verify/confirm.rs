//! Confirms the configs of a rule and probes them for reuse, as is done for a listed shape's winner.

use tuner_core::plan::{Config, Shape};
use tuner_core::record::WinnerRecord;
use tuner_core::trial::{Measurement, Stages};

use super::{Flaw, Verifier};
use crate::error::Result;
use crate::session::confirm::{self, Doubt};
use crate::session::range::cost::volume;
use crate::session::range::record::winner_at;
use crate::session::range::trials::Visited;
use crate::session::reuse;

impl Verifier<'_, '_> {
    /// Whether `shape` has so few elements that a long run there says little of other shapes.
    pub(super) fn is_tiny(&self, shape: &[i64]) -> bool {
        let longest = self.trials.instance(shape).longest_buffer();
        longest.is_ok_and(|len| len < confirm::TINY as u64)
    }

    /// Confirms the config of `column` at `shape`. The first time, it also probes it for reuse.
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
        if self.trials.enter(shape)? != Visited::Done {
            return Ok(Err(Flaw::EmptyCheck));
        }
        let long_run = self.needs_long_run(config, shape, &winner);
        match confirm::check(
            self.trials.measurer,
            instance,
            config,
            long_run,
            &mut winner,
        )? {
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
        confirm::probe(self.trials.measurer, instance, config, &mut winner)?;
        // Under `same_across` it also runs at other values of those fields than the range has.
        if !self.columns.domain.ranges.same_across.is_empty() {
            let failure = match instance.plan.borrows() {
                true => winner.not_reusable.clone(),
                false => reuse::probe(self.trials.measurer, instance, config)?,
            };
            if failure.is_some_and(|it| it.shape.is_some()) {
                return Ok(Err(Flaw::Unfit));
            }
        }
        self.winners.insert(config.clone(), winner);
        Ok(Ok(()))
    }

    /// What the journal's last rule has of the same config and binary, if it made the long run.
    fn earlier(&self, config: &[i64], winner: &WinnerRecord) -> Option<&WinnerRecord> {
        let named = self.trials.session.plan.name_config(config);
        let verdicts = self
            .trials
            .journal
            .history()
            .rule
            .iter()
            .flat_map(|it| &it.verdicts);
        let mut winners = verdicts.map(|(_, verdict)| &verdict.winner);
        winners.find(|it| {
            it.config == named
                && it.built == winner.built
                && it.confirmed.is_some_and(|it| it.long_run)
        })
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
    /// those that is not tiny. It stays in use whatever comes of that, with a warning.
    pub(super) fn confirm_defaults(&mut self) -> Result {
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
                self.trials.enter(shape)?;
                let history = self.trials.journal.history();
                if let Some(doubt) = confirm::confirm(
                    self.trials.measurer,
                    instance,
                    history,
                    &config,
                    &mut winner,
                )? {
                    doubt.note(instance, &mut winner);
                }
                confirm::probe(self.trials.measurer, instance, &config, &mut winner)?;
            }
            self.winners.insert(config, winner);
        }
        Ok(())
    }
}

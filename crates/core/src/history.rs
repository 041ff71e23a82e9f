//! The state that results from reading a journal's records in order.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::device::Device;
use crate::plan::Plan;
use crate::record::{
    Header, NamedConfig, NamedShape, Record, RuleRecord, Trial, Verdict, WinnerRecord, decode,
};
use crate::trial::Outcome;

/// All that is known under one key.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The key, unless its record is lost.
    pub header: Option<Header>,
    /// What is known of each shape.
    pub shapes: BTreeMap<NamedShape, ShapeHistory>,
    /// The winners from bundles that were checked here, each with what came of that.
    pub shipped: BTreeMap<NamedShape, WinnerRecord>,
    /// The last rule for the kernel's ranges.
    pub rule: Option<RuleRecord>,
    /// The shapes that a search once had no time for. A later one may have reached them.
    pub unreached: BTreeSet<NamedShape>,
    /// The shapes at which a winner has made the long run. It may since have been replaced.
    pub long_runs: BTreeSet<NamedShape>,
}

/// All that is known of one shape.
#[derive(Clone, Debug, Default)]
pub struct ShapeHistory {
    trials: Vec<Trial>,
    positions: HashMap<NamedConfig, usize>,
    /// The last verdict.
    pub verdict: Option<Verdict>,
    /// Whether a trial has ended since that verdict.
    pub moved_on: bool,
    /// Whether something else used the device while these times were taken.
    pub disturbed: bool,
    /// All time spent.
    pub spent_ms: u64,
}

impl History {
    /// Reads a journal's bytes. Damage costs only the lines that it touches.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut history = Self::default();
        let mut rest = bytes;
        while !rest.is_empty() {
            // `BufRead` searches at full speed even in an unoptimised build.
            let line = rest;
            let len = std::io::BufRead::skip_until(&mut rest, b'\n').unwrap_or(line.len());
            let is_start = line
                .get(17..)
                .is_some_and(|json| json.starts_with(br#"{"started""#));
            if !is_start && let Some(record) = decode(&line[..len]) {
                history.apply(record);
            }
        }
        history
    }

    /// The configs that failed for another reason than a limit of the launch, at some shape where the
    /// constraints of `plan` still allow them. A config comes once for each such shape.
    pub fn wrong_configs(&self, plan: &Plan, device: &Device) -> Vec<&NamedConfig> {
        let is_ruled_out = |shape, config| {
            let both = plan.shape_from(shape).zip(plan.config_from(config));
            both.is_some_and(|(shape, config)| !plan.at(device, &shape).allows(&config))
        };
        let mut wrong = Vec::new();
        for (shape, known) in &self.shapes {
            for Trial { config, result, .. } in &known.trials {
                if !matches!(result.outcome, Outcome::Ok | Outcome::OverLimit)
                    && !is_ruled_out(shape, config)
                {
                    wrong.push(config);
                }
            }
        }
        wrong
    }

    /// Takes one more record into account.
    pub fn apply(&mut self, record: Record) {
        if let Record::Verdict(shape, Verdict { winner, .. }) | Record::Shipped(shape, winner) =
            &record
            && winner.confirmed.is_some_and(|it| it.long_run)
        {
            self.long_runs.insert(shape.clone());
        }
        match record {
            Record::Header(header) => self.header = Some(header),
            Record::Started(..) => {}
            Record::Trial(shape, trial) => self.shapes.entry(shape).or_default().add(trial),
            Record::Verdict(shape, verdict) => {
                let known = self.shapes.entry(shape).or_default();
                known.spent_ms = known.spent_ms.max(verdict.spent_ms);
                known.verdict = Some(verdict);
                known.moved_on = false;
            }
            Record::Disturbed(shape) => self.shapes.entry(shape).or_default().disturbed = true,
            Record::Retime(shape) => {
                let known = self.shapes.entry(shape).or_default();
                for mut trial in std::mem::take(known).trials {
                    if trial.result.outcome.is_final_failure() {
                        trial.spent_ms = 0;
                        known.add(trial);
                    }
                }
            }
            Record::Unreached(shapes) => self.unreached.extend(shapes),
            Record::Rule(rule) => self.rule = rule.map(|rule| *rule),
            Record::Forget(shape) => _ = self.shapes.remove(&shape),
            Record::Shipped(shape, winner) => _ = self.shipped.insert(shape, winner),
        }
    }
}

impl Outcome {
    /// Whether the failure stands even if a later trial passes. A timeout may be chance, so it does
    /// not.
    fn is_final_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::TimedOut)
    }

    /// Whether the candidate came to run.
    pub fn has_run(self) -> bool {
        !matches!(self, Self::CompileError | Self::OverLimit)
    }
}

impl ShapeHistory {
    /// One trial for each candidate, in the order first tried.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// Whether `config` was tried and failed.
    pub fn has_failed(&self, config: &NamedConfig) -> bool {
        self.failed_trial(config).is_some()
    }

    /// The trial of `config`, if it was tried.
    pub fn trial(&self, config: &NamedConfig) -> Option<&Trial> {
        Some(&self.trials[*self.positions.get(config)?])
    }

    /// The trial of `config`, if it failed.
    pub fn failed_trial(&self, config: &NamedConfig) -> Option<&Trial> {
        self.trial(config)
            .filter(|it| it.result.outcome != Outcome::Ok)
    }

    fn add(&mut self, trial: Trial) {
        self.spent_ms = self.spent_ms.max(trial.spent_ms);
        self.moved_on = true;
        match self.positions.get(&trial.config) {
            Some(&at) if self.trials[at].result.outcome.is_final_failure() => {}
            Some(&at) => self.trials[at] = trial,
            None => {
                self.positions
                    .insert(trial.config.clone(), self.trials.len());
                self.trials.push(trial);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Value;
    use crate::record::encode;
    use crate::trial::{Failure, Measurement, Stages};

    fn trial(number: i64, result: Result<f64, Failure>) -> Record {
        let config = [("P".into(), Value::Int(number))].into();
        let result = Measurement::new(
            result.map(crate::score::Score::microseconds),
            None,
            Stages::default(),
        );
        Record::Trial(
            NamedShape::new(),
            Trial {
                config,
                result,
                spent_ms: 1,
                timeout_ms: None,
            },
        )
    }

    fn outcomes(bytes: &[u8]) -> Vec<Outcome> {
        let history = History::parse(bytes);
        history
            .shapes
            .values()
            .flat_map(ShapeHistory::trials)
            .map(|trial| trial.result.outcome)
            .collect()
    }

    #[test]
    fn a_cut_or_a_changed_byte_anywhere_costs_only_the_lines_that_it_touches() {
        let lines: Vec<_> = (0..3)
            .map(|number| encode(&trial(number, Ok(1.5))))
            .collect();
        let (bytes, len) = (lines.concat(), lines[0].len());
        for at in 0..bytes.len() {
            assert_eq!(outcomes(&bytes[..at]).len(), (at + 1) / len, "cut at {at}");
            let mut changed = bytes.clone();
            changed[at] = 0xff;
            let joins_two_lines = bytes[at] == b'\n' && at + 1 < bytes.len();
            assert_eq!(
                outcomes(&changed).len(),
                if joins_two_lines { 1 } else { 2 },
                "change at {at}"
            );
        }
    }

    #[test]
    fn a_later_pass_overrides_a_timeout_but_not_a_wrong_answer() {
        let failed = |outcome| Err(Failure::new(outcome, ""));
        let records = [
            trial(0, failed(Outcome::Wrong)),
            trial(1, failed(Outcome::TimedOut)),
            trial(0, Ok(1.0)),
            trial(1, Ok(1.0)),
        ];
        assert_eq!(
            outcomes(&records.map(|record| encode(&record)).concat()),
            [Outcome::Wrong, Outcome::Ok]
        );
    }
}

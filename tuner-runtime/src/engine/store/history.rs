//! What a journal's records add up to.

use std::collections::{BTreeMap, HashMap};

use super::record::{Header, NamedConfig, NamedShape, Record, Trial, Verdict, decode};
use crate::engine::trial::Outcome;

/// All that is known under one key.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The key, unless its record is lost.
    pub header: Option<Header>,
    /// What is known of each shape.
    pub shapes: BTreeMap<NamedShape, ShapeHistory>,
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

    /// Takes one more record into account.
    pub fn apply(&mut self, record: Record) {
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
                let failures = std::mem::take(known)
                    .trials
                    .into_iter()
                    .filter(|trial| trial.result.outcome.is_final_failure());
                failures.for_each(|trial| {
                    known.add(Trial {
                        spent_ms: 0,
                        ..trial
                    })
                });
            }
            Record::Forget(shape) => _ = self.shapes.remove(&shape),
        }
    }
}

impl Outcome {
    /// Whether no later trial can redeem the candidate. A timeout depends on the clock, so one can.
    fn is_final_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::TimedOut)
    }
}

impl ShapeHistory {
    /// One trial for each candidate, in the order first tried.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// Whether `config` was tried and failed.
    pub fn has_failed(&self, config: &NamedConfig) -> bool {
        self.positions
            .get(config)
            .is_some_and(|&at| self.trials[at].result.outcome != Outcome::Ok)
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

//! Rank 0 runs the only search, and announces each step of it. The others follow, so no rank's
//! own budget, clock or cache can set it apart.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::circle::Circle;
use super::lockstep::Miss;
use super::member::Member;
use super::mirror::Mirror;
use crate::engine::lab::{Halt, Lab, Pace};
use crate::engine::plan::{Config, Shape};
use crate::engine::store::record::Record;
use crate::engine::trial::{Built, Failure, Measurement};

#[derive(Serialize, Deserialize)]
enum Step {
    Enter(Shape),
    Attempt {
        config: Config,
        best_us: Option<f64>,
        /// Candidates to compile meanwhile.
        upcoming: Vec<Config>,
    },
    Sample(Config),
    Probe(Shape, Config),
    End(Result<(), Halt>),
}

/// A step, after the records that the leader has written since the last.
type Announcement = (Vec<Record>, Step);

/// The lab of rank 0.
pub struct Leader<'a> {
    circle: &'a Circle<'a>,
    member: Member<'a>,
    records: Receiver<Record>,
    width: usize,
    submitted: VecDeque<Config>,
    unannounced: Vec<Config>,
}

impl<'a> Leader<'a> {
    /// `records` is a copy of all that the search writes to its journal.
    pub fn new(
        circle: &'a Circle<'a>,
        member: Member<'a>,
        records: Receiver<Record>,
        width: usize,
    ) -> Self {
        Self {
            circle,
            member,
            records,
            width,
            submitted: VecDeque::new(),
            unannounced: Vec::new(),
        }
    }

    fn announce(&self, step: Step) -> Result<(), Halt> {
        self.circle
            .announce::<Announcement>(Some((self.records.try_iter().collect(), step)))
            .map(drop)
    }

    /// Tells the others how the search ended.
    pub fn end(self, result: Result<(), Halt>) -> Result<(), Halt> {
        let told = self.announce(Step::End(result.clone()));
        result.and(told)
    }
}

impl Lab for Leader<'_> {
    fn width(&self) -> usize {
        self.width
    }

    fn enter(&mut self, shape: &[i64]) -> Result<(), Halt> {
        self.abandon();
        self.announce(Step::Enter(shape.to_vec()))?;
        self.member
            .enter(shape)
            .map_err(|miss| self.member.halt(miss))
    }

    fn submit(&mut self, config: Config) {
        self.member.foresee(&config);
        self.unannounced.push(config.clone());
        self.submitted.push_back(config);
    }

    fn next(
        &mut self,
        pace: Pace,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>, Halt> {
        let has_time = pace
            .deadline
            .is_none_or(|deadline| Instant::now() < deadline);
        let Some(config) = self.submitted.pop_front().filter(|_| has_time) else {
            return Ok(None);
        };
        started(&config);
        let step = Step::Attempt {
            config: config.clone(),
            best_us: Some(pace.best_us).filter(|time| time.is_finite()),
            upcoming: std::mem::take(&mut self.unannounced),
        };
        self.announce(step)?;
        match self.member.attempt(&config, pace.best_us, pace.deadline) {
            Ok(measurement) => Ok(Some((config, measurement))),
            Err(Miss::Overdue) => Ok(None),
            Err(miss) => Err(self.member.halt(miss)),
        }
    }

    fn abandon(&mut self) {
        self.submitted.clear();
        self.unannounced.clear();
    }

    fn sample(&mut self, config: &[i64]) -> Result<Result<(f64, Built), Failure>, Halt> {
        self.announce(Step::Sample(config.to_vec()))?;
        self.member
            .sample(config)
            .map_err(|miss| self.member.halt(miss))
    }

    fn probe(&mut self, shape: &[i64], config: &[i64]) -> Result<Option<bool>, Halt> {
        self.announce(Step::Probe(shape.to_vec(), config.to_vec()))?;
        self.member
            .probe(shape, config)
            .map_err(|miss| self.member.halt(miss))
    }

    /// Ranks may share a device, and their programs hold contexts on it.
    fn is_contended(&mut self) -> Result<bool, Halt> {
        Ok(false)
    }
}

/// Takes the leader's steps until its search ends, and adds the candidates tried to `measured`.
pub fn follow(
    circle: &Circle,
    mut member: Member,
    mirror: &mut Mirror,
    measured: &mut usize,
) -> Result<(), Halt> {
    loop {
        let (records, step): Announcement = circle.announce(None)?;
        records
            .into_iter()
            .for_each(|record| mirror.copy(record, &member));
        // The leader gets the same results, and decides what comes of them.
        match step {
            Step::Enter(shape) => _ = member.enter(&shape),
            Step::Attempt {
                config,
                best_us,
                upcoming,
            } => {
                upcoming.iter().for_each(|config| member.foresee(config));
                let result = member.attempt(&config, best_us.unwrap_or(f64::INFINITY), None);
                *measured += usize::from(result.is_ok());
            }
            Step::Sample(config) => _ = member.sample(&config),
            Step::Probe(shape, config) => _ = member.probe(&shape, &config),
            Step::End(result) => return result,
        }
    }
}

//! A measurer that hands candidates to other measurers as they come free.

use std::collections::VecDeque;
use std::time::Instant;

use tuner_core::plan::{Config, Shape};
use tuner_core::score::Score;
use tuner_core::trial::{BinaryInfo, Measurement};

use super::messages::{Command, Report, Transport};
use crate::clock;
use crate::error::{Error, Result};
use crate::measure::{Check, CheckResult, Cutoff, Measurer};
use crate::observer::{Event, Observer};

/// How many of the best candidates the first measurer compiles ahead of the final race.
const PREFETCHED: usize = 6;

/// Spreads a search over measurers of one device model. The first of them takes all times that decide:
/// the default's and the finalists'.
pub struct Scheduler<'a> {
    transport: &'a mut dyn Transport,
    measurers: Vec<Remote>,
    observer: &'a Observer,
    prefetch: &'a dyn Fn(&[i64], &[i64]),
    shape: Shape,
    cutoff: Cutoff,
    unassigned: VecDeque<Config>,
    /// Reports on candidates that the search has not heard yet.
    unread: VecDeque<Report>,
    /// The fastest candidates so far.
    best: Vec<(f64, Config)>,
    /// Why the first measurer gave up, which ends the search.
    error: Option<Error>,
}

struct Remote {
    name: String,
    /// How many candidates it wants to hold.
    width: usize,
    holds: Vec<Config>,
    has_halted: bool,
}

impl<'a> Scheduler<'a> {
    /// A scheduler of the measurers with these `names`. `prefetch(shape, config)` starts to compile
    /// a config for the first measurer.
    pub fn new(
        transport: &'a mut dyn Transport,
        names: Vec<String>,
        observer: &'a Observer,
        prefetch: &'a dyn Fn(&[i64], &[i64]),
    ) -> Self {
        let remote = |name| Remote {
            name,
            width: 1,
            holds: Vec::new(),
            has_halted: false,
        };
        Self {
            transport,
            measurers: names.into_iter().map(remote).collect(),
            observer,
            prefetch,
            shape: Shape::new(),
            cutoff: Cutoff::default(),
            unassigned: VecDeque::new(),
            unread: VecDeque::new(),
            best: Vec::new(),
            error: None,
        }
    }

    fn working(&self) -> impl Iterator<Item = (usize, &Remote)> {
        self.measurers
            .iter()
            .enumerate()
            .filter(|(_, measurer)| !measurer.has_halted)
    }

    fn require_first(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Gives each waiting candidate to the measurer that holds fewest; the first measurer among equals.
    fn assign(&mut self) {
        loop {
            let open = self
                .working()
                .filter(|(_, measurer)| measurer.holds.len() < measurer.width);
            let Some((index, _)) = open.min_by_key(|(_, measurer)| measurer.holds.len()) else {
                return;
            };
            let Some(config) = self.unassigned.pop_front() else {
                return;
            };
            self.measurers[index].holds.push(config.clone());
            let left = self
                .cutoff
                .deadline
                .map(|deadline| deadline.saturating_duration_since(clock::now()));
            let best = self.cutoff.best;
            self.transport
                .send(index, Command::Try { config, left, best });
        }
    }

    /// Takes note of a report, and returns it if it answers a command.
    fn note(&mut self, from: usize, report: Report) -> Option<Report> {
        let measurer = &mut self.measurers[from];
        match &report {
            Report::Started(_) | Report::OutOfTime => {}
            Report::Tried(config, measurement) => {
                measurer.holds.retain(|held| held != config);
                self.best
                    .extend(measurement.value.map(|time| (time, config.clone())));
                self.best.sort_by(|a, b| a.0.total_cmp(&b.0));
                self.best.truncate(PREFETCHED);
            }
            Report::Halted(error) => {
                measurer.has_halted = true;
                self.unassigned.extend(measurer.holds.drain(..));
                if from == 0 {
                    self.error = Some(error.clone());
                } else {
                    let why = match error {
                        Error::Spec(mistake) => mistake.message.clone(),
                        other => other.to_string(),
                    };
                    let text = format!("{} leaves the search: {why}", measurer.name);
                    (self.observer)(Event::Warning(&text));
                }
                return Some(report);
            }
            Report::Ready(width) => {
                measurer.width = *width;
                return Some(report);
            }
            _ => return Some(report),
        }
        self.unread.push_back(report);
        None
    }

    /// Tells all measurers something, and waits until each has answered.
    fn tell_all(&mut self, command: impl Fn() -> Command) {
        let mut awaited: Vec<usize> = self.working().map(|(index, _)| index).collect();
        awaited
            .iter()
            .for_each(|&index| self.transport.send(index, command()));
        while !awaited.is_empty()
            && let Some((from, report)) = self.transport.receive(None)
        {
            if self.note(from, report).is_some() {
                awaited.retain(|&index| index != from);
            }
        }
    }

    /// Has all measurers start no more candidates, and the first compile the best for a final race.
    fn rest(&mut self) {
        self.tell_all(|| Command::Rest);
        self.measurers
            .iter_mut()
            .for_each(|measurer| measurer.holds.clear());
        self.unassigned.clear();
        self.unread.clear();
        for (_, config) in self.best.drain(..) {
            (self.prefetch)(&self.shape, &config);
        }
    }

    /// Asks the first measurer, whose answer `read` must recognise.
    fn ask<T>(&mut self, command: Command, read: impl Fn(Report) -> Option<T>) -> Result<T> {
        self.require_first()?;
        self.transport.send(0, command);
        while let Some((from, report)) = self.transport.receive(None) {
            let answer = self.note(from, report).and_then(&read);
            self.require_first()?;
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(Error::Unavailable("the measurers have gone".into()))
    }
}

impl Measurer for Scheduler<'_> {
    fn width(&self) -> usize {
        self.working().map(|(_, measurer)| measurer.width).sum()
    }

    fn enter(&mut self, shape: &[i64]) -> Result<()> {
        self.rest();
        self.shape = shape.to_vec();
        self.cutoff = Cutoff::default();
        self.tell_all(|| Command::Enter(shape.to_vec()));
        self.require_first()
    }

    fn submit(&mut self, config: Config) {
        self.unassigned.push_back(config);
        self.assign();
    }

    fn next(
        &mut self,
        cutoff: Cutoff,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>> {
        self.cutoff = cutoff;
        loop {
            self.require_first()?;
            self.assign();
            match self.unread.pop_front() {
                Some(Report::Started(config)) => started(&config),
                Some(Report::Tried(config, measurement)) => return Ok(Some((config, measurement))),
                Some(_) => return Ok(None),
                None => match self.transport.receive(cutoff.deadline) {
                    Some((from, report)) => _ = self.note(from, report),
                    None => return Ok(None),
                },
            }
        }
    }

    fn abandon(&mut self) {
        // Measurers may share compilers, so none may drop a compile while another waits for it.
        self.rest();
        self.tell_all(|| Command::Abandon);
    }

    fn set_deadline(&mut self, deadline: Option<Instant>) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(clock::now()));
        if self.error.is_none() {
            self.transport.send(0, Command::Deadline(left));
        }
    }

    fn sample(&mut self, config: &[i64]) -> Result<(Score, BinaryInfo)> {
        self.ask(Command::Sample(config.to_vec()), |report| match report {
            Report::Sampled(result) => Some(result),
            _ => None,
        })?
    }

    fn check(&mut self, check: &Check) -> Result<CheckResult> {
        self.ask(Command::Check(check.clone()), |report| match report {
            Report::Checked(result) => Some(result),
            _ => None,
        })?
    }

    fn is_contended(&mut self) -> Result<bool> {
        self.ask(Command::Contention, |report| match report {
            Report::Contended(result) => Some(result),
            _ => None,
        })
    }
}

impl Drop for Scheduler<'_> {
    fn drop(&mut self) {
        self.tell_all(|| Command::Rest);
        (0..self.measurers.len()).for_each(|index| self.transport.send(index, Command::Stop));
    }
}

//! A lab that hands candidates to other labs as they come free.

use std::collections::VecDeque;
use std::time::Instant;

use super::messages::{Command, Links, Report};
use crate::engine::fault::Fault;
use crate::engine::lab::{Halt, Lab, Pace};
use crate::engine::observer::{Event, Observer};
use crate::engine::plan::{Config, Shape};
use crate::engine::trial::{Built, Failure, Measurement};

/// How many of the best candidates the first lab compiles ahead of the final race.
const FORESEEN: usize = 6;

/// Spreads a search over labs of one device model. The first of them takes all times that decide:
/// the default's and the finalists'.
pub struct Scheduler<'a> {
    links: &'a mut dyn Links,
    labs: Vec<Remote>,
    observer: &'a Observer,
    foresee: &'a dyn Fn(&[i64], &[i64]),
    shape: Shape,
    pace: Pace,
    unassigned: VecDeque<Config>,
    /// Reports on candidates that the search has not heard yet.
    news: VecDeque<Report>,
    /// The fastest candidates so far.
    best: Vec<(f64, Config)>,
    /// Why the first lab gave up, which ends the search.
    halt: Option<Halt>,
}

struct Remote {
    name: String,
    /// How many candidates it wants to hold.
    width: usize,
    holds: Vec<Config>,
    has_halted: bool,
}

const UNHURRIED: Pace = Pace {
    deadline: None,
    best_us: f64::INFINITY,
};

impl<'a> Scheduler<'a> {
    /// A scheduler of the labs with these `names`. `foresee` starts to compile a config, given
    /// after its shape, for the first lab.
    pub fn new(
        links: &'a mut dyn Links,
        names: Vec<String>,
        observer: &'a Observer,
        foresee: &'a dyn Fn(&[i64], &[i64]),
    ) -> Self {
        let remote = |name| Remote {
            name,
            width: 1,
            holds: Vec::new(),
            has_halted: false,
        };
        Self {
            links,
            labs: names.into_iter().map(remote).collect(),
            observer,
            foresee,
            shape: Shape::new(),
            pace: UNHURRIED,
            unassigned: VecDeque::new(),
            news: VecDeque::new(),
            best: Vec::new(),
            halt: None,
        }
    }

    fn working(&self) -> impl Iterator<Item = (usize, &Remote)> {
        self.labs
            .iter()
            .enumerate()
            .filter(|(_, lab)| !lab.has_halted)
    }

    fn check(&self) -> Result<(), Halt> {
        self.halt.clone().map_or(Ok(()), Err)
    }

    /// Gives each waiting candidate to the lab that holds fewest; the first lab among equals.
    fn assign(&mut self) {
        loop {
            let open = self
                .working()
                .filter(|(_, lab)| lab.holds.len() < lab.width);
            let Some((index, _)) = open.min_by_key(|(_, lab)| lab.holds.len()) else {
                return;
            };
            let Some(config) = self.unassigned.pop_front() else {
                return;
            };
            self.labs[index].holds.push(config.clone());
            let left = self
                .pace
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let best_us = Some(self.pace.best_us).filter(|time| time.is_finite());
            self.links.send(
                index,
                Command::Try {
                    config,
                    left,
                    best_us,
                },
            );
        }
    }

    /// Takes note of a report, and returns it if it answers a command.
    fn note(&mut self, from: usize, report: Report) -> Option<Report> {
        let lab = &mut self.labs[from];
        match &report {
            Report::Started(_) | Report::OutOfTime => {}
            Report::Tried(config, measurement) => {
                lab.holds.retain(|held| held != config);
                self.best
                    .extend(measurement.time_us.map(|time| (time, config.clone())));
                self.best.sort_by(|a, b| a.0.total_cmp(&b.0));
                self.best.truncate(FORESEEN);
            }
            Report::Halted(halt) => {
                lab.has_halted = true;
                self.unassigned.extend(lab.holds.drain(..));
                if from == 0 {
                    self.halt = Some(halt.clone());
                } else {
                    let (Halt::Unavailable(why) | Halt::Fault(Fault { message: why, .. })) = halt;
                    (self.observer)(Event::Warning(&format!(
                        "{} leaves the search: {why}",
                        lab.name
                    )));
                }
                return Some(report);
            }
            Report::Ready(width) => {
                lab.width = *width;
                return Some(report);
            }
            _ => return Some(report),
        }
        self.news.push_back(report);
        None
    }

    /// Tells all labs something, and waits until each has answered.
    fn tell_all(&mut self, command: impl Fn() -> Command) {
        let mut awaited: Vec<usize> = self.working().map(|(index, _)| index).collect();
        awaited
            .iter()
            .for_each(|&index| self.links.send(index, command()));
        while !awaited.is_empty()
            && let Some((from, report)) = self.links.receive(None)
        {
            if self.note(from, report).is_some() {
                awaited.retain(|&index| index != from);
            }
        }
    }

    /// Asks the first lab, whose answer `read` must recognise.
    fn ask<T>(&mut self, command: Command, read: impl Fn(Report) -> Option<T>) -> Result<T, Halt> {
        self.check()?;
        self.links.send(0, command);
        while let Some((from, report)) = self.links.receive(None) {
            let answer = self.note(from, report).and_then(&read);
            self.check()?;
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        Err(Halt::Unavailable("the labs have gone".into()))
    }
}

impl Lab for Scheduler<'_> {
    fn width(&self) -> usize {
        self.working().map(|(_, lab)| lab.width).sum()
    }

    fn enter(&mut self, shape: &[i64]) -> Result<(), Halt> {
        self.abandon();
        self.shape = shape.to_vec();
        self.pace = UNHURRIED;
        self.tell_all(|| Command::Enter(shape.to_vec()));
        self.check()
    }

    fn submit(&mut self, config: Config) {
        self.unassigned.push_back(config);
        self.assign();
    }

    fn next(
        &mut self,
        pace: Pace,
        started: &mut dyn FnMut(&Config),
    ) -> Result<Option<(Config, Measurement)>, Halt> {
        self.pace = pace;
        loop {
            self.check()?;
            self.assign();
            match self.news.pop_front() {
                Some(Report::Started(config)) => started(&config),
                Some(Report::Tried(config, measurement)) => return Ok(Some((config, measurement))),
                Some(_) => return Ok(None),
                None => match self.links.receive(pace.deadline) {
                    Some((from, report)) => _ = self.note(from, report),
                    None => return Ok(None),
                },
            }
        }
    }

    fn abandon(&mut self) {
        // Labs may share compilers, so none may drop a compile while another waits for it.
        self.tell_all(|| Command::Rest);
        self.tell_all(|| Command::Abandon);
        self.labs.iter_mut().for_each(|lab| lab.holds.clear());
        self.unassigned.clear();
        self.news.clear();
        for (_, config) in self.best.drain(..) {
            (self.foresee)(&self.shape, &config);
        }
    }

    fn sample(&mut self, config: &[i64]) -> Result<Result<(f64, Built), Failure>, Halt> {
        self.ask(Command::Sample(config.to_vec()), |report| match report {
            Report::Sampled(result) => Some(result),
            _ => None,
        })
    }

    fn probe(&mut self, shape: &[i64], config: &[i64]) -> Result<Option<bool>, Halt> {
        self.ask(
            Command::Probe(shape.to_vec(), config.to_vec()),
            |report| match report {
                Report::Probed(result) => Some(result),
                _ => None,
            },
        )
    }

    fn is_contended(&mut self) -> Result<bool, Halt> {
        self.ask(Command::Contention, |report| match report {
            Report::Contended(result) => Some(result),
            _ => None,
        })
    }
}

impl Drop for Scheduler<'_> {
    fn drop(&mut self) {
        self.tell_all(|| Command::Rest);
        (0..self.labs.len()).for_each(|index| self.links.send(index, Command::Stop));
    }
}

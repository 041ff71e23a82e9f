//! A lab's end of a shared search.

use std::time::Instant;

use super::messages::{Command, Report};
use crate::engine::lab::{Halt, Lab, Pace};

/// A lab's connection to the scheduler.
pub trait Port {
    /// Tells the scheduler something.
    fn send(&self, report: Report);

    /// The next command, if one has come.
    fn poll(&self) -> Option<Command>;

    /// Waits for the next command.
    fn wait(&self) -> Command;
}

/// A lab's part in a search.
#[derive(Clone, Copy)]
pub struct Station {
    /// How many labs draw on its compilers.
    pub sharers: usize,
    /// Whether the search can do without it. It then leaves if something else uses its device.
    pub is_spare: bool,
}

impl Station {
    /// Does as the scheduler says, until the search is over.
    pub fn serve(self, lab: &mut dyn Lab, port: &dyn Port) {
        if let Err(halt) = self.work(lab, port) {
            decline(halt, port);
        }
    }

    fn work(self, lab: &mut dyn Lab, port: &dyn Port) -> Result<(), Halt> {
        // One more than is running, so that it never waits for the scheduler.
        let width = lab.width().div_ceil(self.sharers).max(2);
        let mut pace = Pace {
            deadline: None,
            best_us: f64::INFINITY,
        };
        let mut held = 0;
        let mut has_looked_around = !self.is_spare;
        loop {
            let command = if held > 0 {
                port.poll()
            } else {
                Some(port.wait())
            };
            let report = match command {
                None => {
                    if !std::mem::replace(&mut has_looked_around, true) && lab.is_contended()? {
                        return Err(Halt::Unavailable(
                            "something else keeps its device busy".into(),
                        ));
                    }
                    let result = lab.next(pace, &mut |config| {
                        port.send(Report::Started(config.clone()))
                    })?;
                    held = if result.is_some() { held - 1 } else { 0 };
                    result.map_or(Report::OutOfTime, |(config, measurement)| {
                        Report::Tried(config, measurement)
                    })
                }
                Some(Command::Try {
                    config,
                    left,
                    best_us,
                }) => {
                    pace.deadline = left.and_then(|left| Instant::now().checked_add(left));
                    pace.best_us = best_us.unwrap_or(f64::INFINITY);
                    held += 1;
                    lab.submit(config);
                    continue;
                }
                Some(Command::Enter(shape)) => lab.enter(&shape).map(|()| Report::Ready(width))?,
                Some(Command::Rest) => {
                    held = 0;
                    Report::Ready(width)
                }
                Some(Command::Abandon) => {
                    lab.abandon();
                    Report::Ready(width)
                }
                Some(Command::Sample(config)) => Report::Sampled(lab.sample(&config)?),
                Some(Command::Probe(shape, config)) => Report::Probed(lab.probe(&shape, &config)?),
                Some(Command::Contention) => Report::Contended(lab.is_contended()?),
                Some(Command::Stop) => return Ok(()),
            };
            port.send(report);
        }
    }
}

/// Leaves the search, and waits for its end.
pub fn decline(halt: Halt, port: &dyn Port) {
    port.send(Report::Halted(halt));
    while !matches!(port.wait(), Command::Stop) {}
}

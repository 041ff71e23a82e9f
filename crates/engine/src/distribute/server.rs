//! A measurer's end of a shared search.

use super::messages::{Command, Report};
use crate::clock;
use crate::error::{Error, Result};
use crate::measure::{Cutoff, Measurer};

/// A measurer's connection to the scheduler.
pub trait Endpoint {
    /// Tells the scheduler something.
    fn send(&self, report: Report);

    /// The next command, if one has come.
    fn poll(&self) -> Option<Command>;

    /// Waits for the next command.
    fn wait(&self) -> Command;
}

/// A measurer's part in a search.
#[derive(Clone, Copy)]
pub struct Server {
    /// How many measurers draw on its compilers.
    pub sharers: usize,
    /// Whether the search can do without it. It then leaves if something else uses its device.
    pub is_spare: bool,
}

impl Server {
    /// Does as the scheduler says, until the search is over.
    pub fn serve(self, measurer: &mut dyn Measurer, endpoint: &dyn Endpoint) {
        if let Err(error) = self.work(measurer, endpoint) {
            decline(error, endpoint);
        }
    }

    fn work(self, measurer: &mut dyn Measurer, endpoint: &dyn Endpoint) -> Result<()> {
        // One more than is running, so that it never waits for the scheduler.
        let width = measurer.width().div_ceil(self.sharers).max(2);
        let mut cutoff = Cutoff::default();
        let mut held = 0;
        let mut must_check_contention = self.is_spare;
        loop {
            let command = if held > 0 {
                endpoint.poll()
            } else {
                Some(endpoint.wait())
            };
            let report = match command {
                None => {
                    if std::mem::take(&mut must_check_contention) && measurer.is_contended()? {
                        return Err(Error::Unavailable(
                            "something else keeps its device busy".into(),
                        ));
                    }
                    let result = measurer.next(cutoff, &mut |config| {
                        endpoint.send(Report::Started(config.clone()))
                    })?;
                    held = if result.is_some() { held - 1 } else { 0 };
                    result.map_or(Report::OutOfTime, |(config, measurement)| {
                        Report::Tried(config, measurement)
                    })
                }
                Some(Command::Try { config, left, best }) => {
                    cutoff.deadline = left.and_then(|left| clock::now().checked_add(left));
                    cutoff.best = best;
                    held += 1;
                    measurer.submit(config);
                    continue;
                }
                Some(Command::Enter(shape)) => {
                    measurer.enter(&shape).map(|()| Report::Ready(width))?
                }
                Some(Command::Rest) => {
                    held = 0;
                    Report::Ready(width)
                }
                Some(Command::Abandon) => {
                    measurer.abandon();
                    Report::Ready(width)
                }
                Some(Command::Deadline(left)) => {
                    measurer.set_deadline(left.and_then(|left| clock::now().checked_add(left)));
                    continue;
                }
                Some(Command::Sample(config)) => Report::Sampled(answer(measurer.sample(&config))?),
                Some(Command::Check(check)) => Report::Checked(answer(measurer.check(&check))?),
                Some(Command::Contention) => Report::Contended(measurer.is_contended()?),
                Some(Command::Stop) => return Ok(()),
            };
            endpoint.send(report);
        }
    }
}

/// Separates what the scheduler gets as an answer from the errors that halt this measurer.
fn answer<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Ok(_) | Err(Error::Candidate(_) | Error::Abandoned) => Ok(result),
        Err(error) => Err(error),
    }
}

/// Leaves the search, and waits for its end.
pub fn decline(error: Error, endpoint: &dyn Endpoint) {
    endpoint.send(Report::Halted(error));
    while !matches!(endpoint.wait(), Command::Stop) {}
}

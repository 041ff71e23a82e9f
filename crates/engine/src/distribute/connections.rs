//! Connections to measurers on this process's threads, and on other ranks.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tuner_sys::group::PointToPoint;

use super::messages::{Command, Report, Transport};
use super::server::{Endpoint, Server};
use crate::clock;
use crate::error::Error;

/// How often a wait looks for a message from another rank.
const POLL: Duration = Duration::from_micros(500);

pub fn send(post: &dyn PointToPoint, rank: usize, message: &impl Serialize) {
    post.send(
        rank,
        &serde_json::to_vec(message).expect("messages hold only text and numbers"),
    );
}

fn poll<T: DeserializeOwned>(post: &dyn PointToPoint) -> Option<(usize, T)> {
    let (rank, bytes) = post.poll()?;
    Some((
        rank,
        serde_json::from_slice(&bytes).expect("the ranks have compared their versions"),
    ))
}

/// The scheduler's end. The measurers on threads come first, then those on ranks.
pub struct Connections<'a> {
    threads: Vec<Sender<Command>>,
    reports: Receiver<(usize, Report)>,
    ranks: Option<(&'a dyn PointToPoint, &'a [usize])>,
}

impl<'a> Connections<'a> {
    /// Starts each of `threads`, which must make a measurer and serve with it. They share compilers.
    pub fn new<'scope, F: FnOnce(Server, &dyn Endpoint) + Send + 'scope>(
        scope: &'scope Scope<'scope, '_>,
        threads: Vec<F>,
        ranks: Option<(&'a dyn PointToPoint, &'a [usize])>,
    ) -> Self {
        let (sender, reports) = mpsc::channel();
        let sharers = threads.len();
        let start = |(index, serve): (usize, F)| {
            let (thread, commands) = mpsc::channel();
            let endpoint = ThreadEndpoint {
                index,
                reports: sender.clone(),
                commands,
            };
            let is_spare = index > 0;
            scope.spawn(move || serve(Server { sharers, is_spare }, &endpoint));
            thread
        };
        Self {
            threads: threads.into_iter().enumerate().map(start).collect(),
            reports,
            ranks,
        }
    }
}

impl Transport for Connections<'_> {
    fn send(&mut self, measurer: usize, command: Command) {
        match (measurer.checked_sub(self.threads.len()), self.ranks) {
            (Some(index), Some((post, ranks))) => send(post, ranks[index], &command),
            _ => _ = self.threads[measurer].send(command),
        }
    }

    fn receive(&mut self, deadline: Option<Instant>) -> Option<(usize, Report)> {
        loop {
            let left = deadline.map_or(Some(Duration::MAX), |deadline| {
                deadline.checked_duration_since(clock::now())
            })?;
            let Some((post, ranks)) = self.ranks else {
                return self.reports.recv_timeout(left).ok();
            };
            if let Ok(report) = self.reports.try_recv() {
                return Some(report);
            }
            if let Some((rank, report)) = poll(post) {
                let index = ranks
                    .iter()
                    .position(|&known| known == rank)
                    .expect("only a search's own ranks report to it");
                return Some((self.threads.len() + index, report));
            }
            std::thread::sleep(POLL);
        }
    }
}

struct ThreadEndpoint {
    index: usize,
    reports: Sender<(usize, Report)>,
    commands: Receiver<Command>,
}

impl Endpoint for ThreadEndpoint {
    fn send(&self, report: Report) {
        _ = self.reports.send((self.index, report));
    }

    fn poll(&self) -> Option<Command> {
        self.commands.try_recv().ok()
    }

    fn wait(&self) -> Command {
        self.commands.recv().unwrap_or(Command::Stop)
    }
}

impl Drop for ThreadEndpoint {
    /// Keeps the scheduler from waiting for a thread that has panicked.
    fn drop(&mut self) {
        self.send(Report::Halted(Error::Unavailable(
            "its thread has ended".into(),
        )));
    }
}

/// The end of a measurer whose scheduler is on the rank `leader`.
pub struct RankEndpoint<'a> {
    pub post: &'a dyn PointToPoint,
    pub leader: usize,
}

impl Endpoint for RankEndpoint<'_> {
    fn send(&self, report: Report) {
        send(self.post, self.leader, &report);
    }

    fn poll(&self) -> Option<Command> {
        poll(self.post).map(|(_, command)| command)
    }

    fn wait(&self) -> Command {
        loop {
            match self.poll() {
                Some(command) => return command,
                None => std::thread::sleep(POLL),
            }
        }
    }
}

//! Connections to labs on this process's threads, and on other ranks.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::messages::{Command, Links, Report};
use super::station::{Port, Station};
use crate::engine::lab::{Halt, Lab};

/// How often a wait looks for a message from another rank.
const POLL: Duration = Duration::from_micros(500);

/// Messages between the ranks of a job. Those from one rank to another keep their order.
pub trait Post {
    /// Sends `bytes` to `rank`.
    fn send(&self, rank: usize, bytes: &[u8]);

    /// A message that has come, after its sender's rank.
    fn poll(&self) -> Option<(usize, Vec<u8>)>;
}

pub fn send(post: &dyn Post, rank: usize, message: &impl Serialize) {
    post.send(
        rank,
        &serde_json::to_vec(message).expect("messages hold only text and numbers"),
    );
}

fn poll<T: DeserializeOwned>(post: &dyn Post) -> Option<(usize, T)> {
    let (rank, bytes) = post.poll()?;
    Some((
        rank,
        serde_json::from_slice(&bytes).expect("the ranks have compared their versions"),
    ))
}

/// The scheduler's end. The labs on threads come first, then those on ranks.
pub struct Wires<'a> {
    threads: Vec<Sender<Command>>,
    reports: Receiver<(usize, Report)>,
    ranks: Option<(&'a dyn Post, &'a [usize])>,
}

impl<'a> Wires<'a> {
    /// Starts a thread for each of `labs`, which share their compilers.
    pub fn new<'scope>(
        scope: &'scope Scope<'scope, '_>,
        labs: Vec<impl Lab + Send + 'scope>,
        ranks: Option<(&'a dyn Post, &'a [usize])>,
    ) -> Self {
        let (sender, reports) = mpsc::channel();
        let sharers = labs.len();
        let start = |(index, mut lab)| {
            let (thread, commands) = mpsc::channel();
            let port = ThreadPort {
                index,
                reports: sender.clone(),
                commands,
            };
            scope.spawn(move || {
                Station {
                    sharers,
                    is_spare: index > 0,
                }
                .serve(&mut lab, &port)
            });
            thread
        };
        Self {
            threads: labs.into_iter().enumerate().map(start).collect(),
            reports,
            ranks,
        }
    }
}

impl Links for Wires<'_> {
    fn send(&mut self, lab: usize, command: Command) {
        match (lab.checked_sub(self.threads.len()), self.ranks) {
            (Some(index), Some((post, ranks))) => send(post, ranks[index], &command),
            _ => _ = self.threads[lab].send(command),
        }
    }

    fn receive(&mut self, deadline: Option<Instant>) -> Option<(usize, Report)> {
        loop {
            let left = deadline.map_or(Some(Duration::MAX), |deadline| {
                deadline.checked_duration_since(Instant::now())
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

struct ThreadPort {
    index: usize,
    reports: Sender<(usize, Report)>,
    commands: Receiver<Command>,
}

impl Port for ThreadPort {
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

impl Drop for ThreadPort {
    /// Keeps the scheduler from waiting for a thread that has panicked.
    fn drop(&mut self) {
        self.send(Report::Halted(Halt::Unavailable(
            "its thread has ended".into(),
        )));
    }
}

/// The end of a lab whose scheduler is on the rank `leader`.
pub struct RankPort<'a> {
    pub post: &'a dyn Post,
    pub leader: usize,
}

impl Port for RankPort<'_> {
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

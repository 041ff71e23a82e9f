//! The parent's handle to a worker process. It sends requests and enforces timeouts.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tuner_core::plan::Plan;
use tuner_core::trial::{Failure, Outcome};
use tuner_sys::child::{self, Socket};
use tuner_sys::fork::ForkServer;
use tuner_sys::fs;

use super::{Reply, Request};
use crate::backend::Site;
use crate::error::{Error, OrUnavailable, Result};
use crate::{channel, clock, logs, variables};

/// For anything but a candidate's own run: compiling, allocating, filling.
const SETUP_TIMEOUT: Duration = Duration::from_secs(300);

/// How often a wait looks whether it is still wanted.
const POLL: Duration = Duration::from_millis(25);

/// The role of the process that [`Worker::start_server`] starts.
pub const SERVER: &str = "server";

enum Process {
    Spawned(Child),
    /// With its ID, and its status once it is reaped.
    Forked(Arc<ForkServer>, u32, Option<ExitStatus>),
}

impl Process {
    fn wait(&mut self) -> io::Result<ExitStatus> {
        match self {
            Self::Spawned(child) => child.wait(),
            Self::Forked(_, _, Some(status)) => Ok(*status),
            Self::Forked(server, id, status) => Ok(*status.insert(server.reap(*id)?)),
        }
    }

    /// Whether it is known to have ended.
    fn has_ended(&mut self) -> bool {
        match self {
            Self::Spawned(child) => !matches!(child.try_wait(), Ok(None)),
            Self::Forked(.., status) => status.is_some(),
        }
    }
}

/// A worker process, which is killed with all its children when this is dropped.
pub struct Worker {
    child: Process,
    stream: Socket,
    stderr: File,
    /// Requests whose closing reply has not been read.
    unanswered: usize,
    plan: Option<Arc<Plan>>,
    killed: bool,
}

impl Worker {
    /// Starts a worker.
    pub fn spawn(site: &Site) -> Result<Self> {
        Self::spawn_under(&[], site)
    }

    /// Starts a worker as the last argument of `wrapper`, a program with its own arguments.
    pub fn spawn_under(wrapper: &[String], site: &Site) -> Result<Self> {
        if !super::is_initialised() {
            return Err(Error::unavailable(
                "workers cannot start: `init()` must be the first line of `main`",
            ));
        }
        let spawn = || -> io::Result<_> {
            let stderr = tempfile::tempfile_in(&site.scratch)?;
            let mut command = own_program(wrapper, site)?;
            command.stderr(stderr.try_clone()?);
            let (child, stream) = child::spawn_connected(command, "worker")?;
            Self::new(Process::Spawned(child), stream, stderr)
        };
        spawn().or_unavailable("cannot start a worker process")
    }

    /// Starts a process that loads the compilers that are libraries, and then forks workers.
    pub fn start_server(site: &Site) -> io::Result<ForkServer> {
        if !super::is_initialised() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut command = own_program(&[], site)?;
        command.stderr(Stdio::null());
        ForkServer::spawn(command, SERVER)
    }

    /// A worker that `server` forks.
    pub fn fork(server: &Arc<ForkServer>, site: &Site) -> io::Result<Self> {
        let stderr = tempfile::tempfile_in(&site.scratch)?;
        let (id, stream) = server.fork(&stderr)?;
        Self::new(Process::Forked(server.clone(), id, None), stream, stderr)
    }

    fn new(child: Process, stream: Socket, stderr: File) -> io::Result<Self> {
        let worker = Self {
            child,
            stream,
            stderr,
            unanswered: 0,
            plan: None,
            killed: false,
        };
        worker.stream.set_write_timeout(Some(SETUP_TIMEOUT))?;
        Ok(worker)
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        match &self.child {
            Process::Spawned(child) => child.id(),
            Process::Forked(_, id, _) => *id,
        }
    }

    /// Whether it comes from [`Self::fork`].
    pub fn is_forked(&self) -> bool {
        matches!(self.child, Process::Forked(..))
    }

    /// Sends a request and does not wait. If it fails, so does the next [`Self::wait`].
    pub fn post(&mut self, request: &Request, bytes: &[u8]) {
        self.unanswered += 1;
        _ = channel::send(&self.stream, request, bytes);
    }

    /// Makes `plan` the subject of later requests. Returns whether that is a change.
    pub fn use_plan(&mut self, plan: &Arc<Plan>, site: &Site) -> bool {
        let changed = !self
            .plan
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, plan));
        if changed {
            self.post(
                &Request::Plan(Box::new(Plan::clone(plan)), site.clone()),
                &[],
            );
            self.plan = Some(plan.clone());
        }
        changed
    }

    /// Waits for the reply to the last request, and fails if it or an earlier one did.
    ///
    /// Each run of a candidate may take `timeout`. The wait ends early once `abandon` is true.
    pub fn wait(
        &mut self,
        timeout: Duration,
        abandon: &dyn Fn() -> bool,
    ) -> Result<(Reply, Vec<u8>)> {
        let mut failure = None;
        loop {
            let reply = self.next_reply(timeout, abandon)?;
            if let Reply::Failed(error) = &reply.0 {
                failure.get_or_insert(error.clone());
            }
            if self.unanswered == 0 {
                return failure.map_or(Ok(reply), Err);
            }
        }
    }

    /// The same for the earliest request that has no reply yet, which may be [`Reply::Failed`].
    pub fn next_reply(
        &mut self,
        timeout: Duration,
        abandon: &dyn Fn() -> bool,
    ) -> Result<(Reply, Vec<u8>)> {
        let timed_out = || {
            let detail = format!("it ran for more than {timeout:.1?}");
            Error::WorkerLost(Failure::new(Outcome::TimedOut, detail))
        };
        let mut allowed = SETUP_TIMEOUT;
        loop {
            match self.receive(allowed, abandon)?.ok_or_else(timed_out)? {
                (Reply::Running(0), _) => allowed = SETUP_TIMEOUT,
                (Reply::Running(runs), _) => allowed = timeout.saturating_mul(runs as u32),
                reply => {
                    self.unanswered -= 1;
                    return Ok(reply);
                }
            }
        }
    }

    /// The next message, or `None` once the time `allowed` is over.
    fn receive(
        &mut self,
        allowed: Duration,
        abandon: &dyn Fn() -> bool,
    ) -> Result<Option<(Reply, Vec<u8>)>> {
        let start = clock::now();
        let mut first = [0];
        loop {
            logs::trim(&self.stderr);
            _ = self.stream.set_read_timeout(Some(POLL));
            match self.stream.read(&mut first) {
                Ok(1) => break,
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                _ => return Err(self.cause_of_death()),
            }
            if abandon() {
                return Err(Error::Abandoned);
            }
            if clock::since(start) > allowed {
                return Ok(None);
            }
        }
        _ = self.stream.set_read_timeout(Some(SETUP_TIMEOUT));
        channel::receive(first.chain(&self.stream))
            .map(Some)
            .map_err(|_| self.cause_of_death())
    }

    fn cause_of_death(&mut self) -> Error {
        const LAST_BYTES: u64 = 1000;
        self.kill();
        let status = self
            .child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        let stderr = fs::tail(&self.stderr, LAST_BYTES).unwrap_or_default();
        let stderr = String::from_utf8_lossy(&stderr);
        Error::crashed(format!("the worker ended with {status}\n{stderr}").trim())
    }

    /// Kills it and its children, without waiting for them to go.
    pub fn kill(&mut self) {
        if !std::mem::replace(&mut self.killed, true) {
            // The child is not reaped yet, so the number is still its process group's.
            child::kill_group(self.id());
        }
    }

    /// Lets it end by itself, so that a wrapper can finish its report.
    pub fn finish(mut self) {
        _ = self.stream.shutdown(std::net::Shutdown::Write);
        let start = Instant::now();
        while !self.killed && start.elapsed() < SETUP_TIMEOUT {
            std::thread::sleep(POLL);
            // Once it is reaped, its number may be another's.
            self.killed = self.child.has_ended();
        }
    }

    /// Whether a killed worker has gone.
    pub fn is_gone(&mut self) -> bool {
        self.killed && self.child.has_ended()
    }
}

/// This executable as a worker. It holds none of Cargo's pipes, and its own process group will keep
/// Ctrl-C from looking like a candidate's crash.
fn own_program(wrapper: &[String], site: &Site) -> io::Result<Command> {
    let mut command = child::own_program(wrapper)?;
    variables::clear_for_worker(&mut command);
    variables::move_temporary_files(&mut command, &site.scratch);
    command.current_dir(&site.root).stdout(Stdio::null());
    Ok(command)
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        _ = self.child.wait();
    }
}

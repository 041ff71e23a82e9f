//! Runs a user's program so that none of its processes outlives the run, or the tuner.
//!
//! A worker ends by SIGKILL, and cannot clean up. So it leaves the program to a keeper: this
//! executable once more, in a process group of its own. The keeper adopts all orphans of the program,
//! those in new sessions too, and kills them once the program ends or the worker goes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{WORKER_VARIABLE, channel};
use crate::cache::lock::Lock;

/// The value of [`WORKER_VARIABLE`] in a keeper.
pub(super) const ROLE: &str = "keeper";

/// The longest wait for the processes of the run before to go, and free what they hold.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Task {
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

/// The program's wall time, or how it failed.
type Ending = Result<Duration, String>;

/// A keeper that is ready to run one program.
pub struct Keeper {
    child: Child,
    stream: UnixStream,
}

impl Keeper {
    /// Starts one whose program writes to `log`, and waits until the keeper before it is done.
    pub fn start(log: &File) -> io::Result<Self> {
        let (stream, theirs) = UnixStream::pair()?;
        // By this path it is still there after a rebuild.
        let child = Command::new("/proc/self/exe")
            .env(WORKER_VARIABLE, ROLE)
            .stdin(OwnedFd::from(theirs))
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        let keeper = Self { child, stream };
        channel::receive::<()>(&keeper.stream)?;
        Ok(keeper)
    }

    /// Runs the program of `command`, with its arguments and the variables that it sets.
    pub fn run(&self, command: &Command) -> Ending {
        let variables = command.get_envs();
        let task = Task {
            program: command.get_program().into(),
            arguments: command.get_args().map(Into::into).collect(),
            variables: variables
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
        };
        channel::send(&self.stream, &task, &[])
            .and_then(|()| channel::receive::<Ending>(&self.stream))
            .map_or_else(|_| Err("ended its parent".into()), |(ending, _)| ending)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.stream.shutdown(std::net::Shutdown::Both);
        _ = self.child.wait();
    }
}

/// The keeper's own end.
pub(super) fn keep() -> io::Result<()> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // SAFETY: it takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
    // Workers of one tuner have a temporary folder to themselves.
    let turn = Lock::private(&std::env::temp_dir().join("keeper.lock"));
    _ = turn.as_ref().map(|turn| turn.take(PATIENCE, || {}));
    channel::send(&stream, &(), &[])?;
    let (task, _) = channel::receive::<Task>(&stream)?;

    let (sender, events) = mpsc::channel::<Option<Ending>>();
    let (mut incoming, on_hang_up) = (stream.try_clone()?, sender.clone());
    std::thread::spawn(move || {
        _ = incoming.read(&mut [0]);
        _ = on_hang_up.send(None);
    });
    let start = Instant::now();
    let child = Command::new(task.program)
        .args(task.arguments)
        .envs(task.variables)
        .env_remove(WORKER_VARIABLE)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn();
    std::thread::spawn(move || {
        _ = sender.send(Some(match child.and_then(|mut child| child.wait()) {
            Ok(status) if status.success() => Ok(start.elapsed()),
            Ok(status) => Err(format!("ended with {status}")),
            Err(error) => Err(format!("did not start: {error}")),
        }));
    });
    let ending = events.recv().ok().flatten();
    kill_descendants();
    ending.map_or(Ok(()), |ending| channel::send(&stream, &ending, &[]))
}

/// Kills its children, whose own children thereby become its, until none is left that it may kill.
fn kill_descendants() {
    // SAFETY: these calls take only numbers, and a child's number is its own until it is reaped.
    unsafe {
        while libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) >= 0 {
            let mut killed = children();
            killed.retain(|&child| libc::kill(child, libc::SIGKILL) == 0);
            if killed.is_empty() {
                return;
            }
            for child in killed {
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
        }
    }
}

fn children() -> Vec<libc::pid_t> {
    let own = std::process::id().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The state and then the parent follow the name, which may hold any byte.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        (parent == own).then_some(pid)
    };
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(child).collect()
}

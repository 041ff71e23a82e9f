//! Runs a user's program so that none of its processes outlives the run, or the tuner.
//!
//! A worker ends by SIGKILL, and cannot clean up. So it leaves the program to a reaper: this
//! executable once more, in a process group of its own. The reaper adopts all orphans of the program,
//! those in new sessions too, and kills them once the program ends or the worker goes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tuner_sys::child::{self, Socket};
use tuner_sys::env;
use tuner_sys::lock::Lock;

use crate::error::{Error, Result};
use crate::{channel, variables};

/// The [`child::role`] of a reaper.
pub(crate) const ROLE: &str = "reaper";

/// The longest wait for the previous run's processes to end and free their resources.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Task {
    program: OsString,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

/// The program's wall time, or how it failed.
type Ending = Result<Duration>;

/// A reaper that is ready to run one program.
pub struct Reaper {
    child: Child,
    stream: Socket,
}

impl Reaper {
    /// Starts one whose program writes to `log`, and waits until the reaper before it is done.
    pub fn start(log: &File) -> io::Result<Self> {
        let mut command = child::own_program(&[])?;
        variables::restore_for_program(&mut command);
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
        let (child, stream) = child::spawn_connected(command, ROLE)?;
        let reaper = Self { child, stream };
        channel::receive::<()>(&reaper.stream)?;
        Ok(reaper)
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
            .map_or_else(
                |_| Err(Error::crashed("ended its parent")),
                |(ending, _)| ending,
            )
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        _ = self.stream.shutdown(std::net::Shutdown::Both);
        _ = self.child.wait();
    }
}

/// The main function of a reaper process.
pub(crate) fn serve() -> io::Result<()> {
    let stream = child::take_socket()?;
    child::adopt_orphans();
    // Workers of one tuner have a temporary folder to themselves.
    let turn = Lock::private(&std::env::temp_dir().join("reaper.lock"));
    _ = turn.as_ref().map(|turn| turn.take(LOCK_TIMEOUT, || {}));
    channel::send(&stream, &(), &[])?;
    let (task, _) = channel::receive::<Task>(&stream)?;

    let (sender, events) = mpsc::channel::<Option<Ending>>();
    let (mut incoming, on_hang_up) = (stream.try_clone()?, sender.clone());
    std::thread::spawn(move || {
        _ = incoming.read(&mut [0]);
        _ = on_hang_up.send(None);
    });
    let start = Instant::now();
    let child = child::spawn_apart(
        Command::new(task.program)
            .args(task.arguments)
            .envs(task.variables)
            .env_remove(env::WORKER)
            .stdin(Stdio::null()),
    );
    std::thread::spawn(move || {
        _ = sender.send(Some(match child.and_then(|mut child| child.wait()) {
            Ok(status) if status.success() => Ok(start.elapsed()),
            Ok(status) => Err(Error::crashed(format!("ended with {status}"))),
            Err(error) => Err(Error::crashed(format!("did not start: {error}"))),
        }));
    });
    let ending = events.recv().ok().flatten();
    child::kill_descendants();
    ending.map_or(Ok(()), |ending| channel::send(&stream, &ending, &[]))
}

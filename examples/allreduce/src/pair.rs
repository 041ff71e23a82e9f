//! A group of two: this process and a child. A real program wraps the transport that it has, or
//! passes an MPI communicator.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use tuner_runtime::Group;

/// The argument that marks the child, whose standard input is the socket.
const SECOND: &str = "--second-rank";

pub struct Pair {
    socket: UnixStream,
    /// Rank 1's process, if this is rank 0.
    child: Option<Child>,
}

impl Pair {
    /// Starts the other rank, or joins the one that started this.
    pub fn start() -> io::Result<Self> {
        if std::env::args_os().any(|argument| argument == SECOND) {
            let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
            return Ok(Self {
                socket,
                child: None,
            });
        }
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        let child = command.arg(SECOND).stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(Self {
            socket,
            child: Some(child),
        })
    }

    /// Waits for the child, if there is one, and returns whether it succeeded.
    pub fn finish(self) -> io::Result<bool> {
        drop(self.socket);
        self.child
            .map_or(Ok(true), |mut child| Ok(child.wait()?.success()))
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.socket).write_all(&[&bytes.len().to_ne_bytes(), bytes].concat())
    }

    fn receive(&self) -> io::Result<Vec<u8>> {
        let mut len = [0; size_of::<usize>()];
        (&self.socket).read_exact(&mut len)?;
        let mut bytes = vec![0; usize::from_ne_bytes(len)];
        (&self.socket).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Group for Pair {
    fn rank(&self) -> usize {
        self.child.is_none().into()
    }

    fn size(&self) -> usize {
        2
    }

    fn all_gather(&self, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        // The ranks take turns to send, or two long messages would block each other.
        if self.rank() == 0 {
            self.send(bytes)?;
            Ok(vec![bytes.to_vec(), self.receive()?])
        } else {
            let first = self.receive()?;
            self.send(bytes)?;
            Ok(vec![first, bytes.to_vec()])
        }
    }
}

//! A child process that forks others on request. They all have the memory that it had, at the same
//! addresses, which a program that is started anew never has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;

use super::child::{self, Socket};
use crate::sync::lock;

/// In place of a process ID, asks for a new process. It comes with two descriptors.
const FORK: i32 = 0;

/// The parent's handle to a server, which ends when this is dropped.
pub struct ForkServer {
    process: Child,
    socket: Mutex<Socket>,
}

impl ForkServer {
    /// Starts `command`, which must call [`serve`] when it finds that its role is `role`.
    pub fn spawn(command: Command, role: &str) -> io::Result<Self> {
        let (process, socket) = child::spawn_connected(command, role)?;
        let socket = Mutex::new(socket);
        Ok(Self { process, socket })
    }

    /// Forks a process that is like one from [`child::spawn_connected`], and writes its errors to
    /// `stderr`. Returns its ID, which stays its own until [`Self::reap`].
    pub fn fork(&self, stderr: &File) -> io::Result<(u32, Socket)> {
        let (ours, theirs) = Socket::pair()?;
        let socket = lock(&self.socket);
        let descriptors = [theirs.as_raw_fd(), stderr.as_raw_fd()];
        with_message(FORK, descriptors, |message| {
            // SAFETY: the message points only to memory that outlives the call.
            unsafe { libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL) }
        })?;
        match read_number(&socket)? {
            id @ 1.. => Ok((id as u32, ours)),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }

    /// Waits for the end of a process from [`Self::fork`]. It may be called once for each.
    pub fn reap(&self, id: u32) -> io::Result<ExitStatus> {
        let mut socket = lock(&self.socket);
        socket.write_all(&id.to_ne_bytes())?;
        read_number(&socket).map(ExitStatus::from_raw)
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Answers a [`ForkServer`]'s requests until its parent is gone, and then exits. It returns only in
/// each new process.
///
/// # Safety
/// The process must have no other thread.
pub unsafe fn serve() -> io::Result<()> {
    let mut socket = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let received = with_message(-1, [-1; 2], |message| {
            // SAFETY: the message points only to memory that outlives the call.
            unsafe { libc::recvmsg(socket.as_raw_fd(), message, libc::MSG_WAITALL) }
        });
        // SAFETY: the descriptors have just arrived, so nothing else owns them. With one thread, the
        // new process finds no lock held. The other calls take only numbers.
        let answer = unsafe {
            match received {
                Ok((FORK, descriptors)) if !descriptors.contains(&-1) => {
                    let [input, errors] = descriptors.map(|it| OwnedFd::from_raw_fd(it));
                    let id = libc::fork();
                    if id < 0 {
                        -io::Error::last_os_error().raw_os_error().unwrap_or(0)
                    } else if id > 0 {
                        // Both do it, so that the group exists whichever runs first.
                        libc::setpgid(id, id);
                        id
                    } else {
                        libc::setpgid(0, 0);
                        libc::dup2(input.as_raw_fd(), libc::STDIN_FILENO);
                        libc::dup2(errors.as_raw_fd(), libc::STDERR_FILENO);
                        return Ok(());
                    }
                }
                Ok((id @ 1.., _)) => {
                    let mut status = 0;
                    libc::waitpid(id, &mut status, 0);
                    status
                }
                _ => libc::_exit(0),
            }
        };
        socket.write_all(&answer.to_ne_bytes())?;
    }
}

fn read_number(mut socket: &Socket) -> io::Result<i32> {
    let mut bytes = [0; 4];
    socket.read_exact(&mut bytes)?;
    Ok(i32::from_ne_bytes(bytes))
}

/// Has `transfer` send or fill a message of a number and two descriptors, and returns what it holds then.
fn with_message(
    mut number: i32,
    descriptors: [RawFd; 2],
    transfer: impl Fn(&mut libc::msghdr) -> isize,
) -> io::Result<(i32, [RawFd; 2])> {
    #[repr(C)]
    struct Control(libc::cmsghdr, [RawFd; 2]);
    // SAFETY: these are plain C structs, for which all zeros is valid.
    let (mut header, mut message): (libc::cmsghdr, libc::msghdr) = unsafe { std::mem::zeroed() };
    (header.cmsg_level, header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    header.cmsg_len = size_of::<Control>() as _;
    let mut control = Control(header, descriptors);
    let mut data = libc::iovec {
        iov_base: (&raw mut number).cast(),
        iov_len: size_of::<i32>(),
    };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;
    loop {
        match transfer(&mut message) {
            4 => return Ok((number, control.1)),
            0.. => return Err(io::ErrorKind::UnexpectedEof.into()),
            _ if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => return Err(io::Error::last_os_error()),
        }
    }
}

//! Child processes that talk to their parent over a socket, and leave nothing behind.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicI32, Ordering};

pub use std::os::unix::net::UnixStream as Socket;

use super::OWN_EXECUTABLE;
use crate::env::WORKER;

/// A command that starts this process's executable, even if its file was replaced or removed since.
/// It is the last argument of `wrapper`, a program with its own arguments, if that is not empty.
pub fn own_program(wrapper: &[String]) -> io::Result<Command> {
    let Some((program, arguments)) = wrapper.split_first() else {
        let mut command = Command::new(OWN_EXECUTABLE);
        command.arg0(std::env::args_os().next().unwrap_or_default());
        return Ok(command);
    };
    // To the wrapper, `self` would mean the wrapper.
    let executable = std::fs::canonicalize("/proc/self")?.join("exe");
    let mut command = Command::new(program);
    command.args(arguments).arg(executable);
    Ok(command)
}

/// In a child of [`own_program`], shows its parent's name in lists of processes, in place of `exe`.
pub fn restore_name() {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if let Some(name) = program.file_name() {
        _ = std::fs::write("/proc/self/comm", name.as_encoded_bytes());
    }
}

/// Starts `command` as the leader of a new process group, which Ctrl-C does not reach.
pub fn spawn_apart(command: &mut Command) -> io::Result<Child> {
    command.process_group(0).spawn()
}

/// As [`spawn_apart`], with a socket to the child as its standard input, and a word for [`role`].
pub fn spawn_connected(mut command: Command, role: &str) -> io::Result<(Child, Socket)> {
    let (ours, theirs) = Socket::pair()?;
    let (parent, socket) = (std::process::id(), identity(theirs.as_fd())?);
    command.env(WORKER, format!("{role} {parent} {socket}"));
    Ok((spawn_apart(command.stdin(OwnedFd::from(theirs)))?, ours))
}

/// The role that [`spawn_connected`] gave this process, if it was started that way.
///
/// The programs that it starts inherit the variable, which cannot be removed while another thread
/// may read the environment. But they have neither its parent nor its socket, and so have no role.
pub fn role() -> Option<String> {
    let value = std::env::var(WORKER).ok()?;
    let [role, parent, socket] = value.split(' ').collect::<Vec<_>>().try_into().ok()?;
    // Under a wrapper, or once the parent has died, only the socket tells.
    let is_meant = parent == parent_id().to_string()
        || identity(io::stdin().as_fd()).is_ok_and(|input| input == socket);
    is_meant.then(|| role.to_owned())
}

/// What names an open file or socket in every process.
fn identity(descriptor: BorrowedFd) -> io::Result<String> {
    let metadata = File::from(descriptor.try_clone_to_owned()?).metadata()?;
    Ok(format!("{}:{}", metadata.dev(), metadata.ino()))
}

/// In a child of [`spawn_connected`], the socket to its parent. Standard input is empty afterwards,
/// and no program that the child starts or forks gets the socket.
pub fn take_socket() -> io::Result<Socket> {
    static SOCKET: AtomicI32 = AtomicI32::new(-1);
    // Without this, a fork could answer in its parent's place, or keep the socket open after its death.
    extern "C" fn in_fork() {
        let socket = SOCKET.load(Ordering::Relaxed);
        // SAFETY: it takes only numbers, and may be called after a fork.
        unsafe { libc::dup3(libc::STDIN_FILENO, socket, libc::O_CLOEXEC) };
    }
    let socket = Socket::from(io::stdin().as_fd().try_clone_to_owned()?);
    let null = File::open("/dev/null")?;
    SOCKET.store(socket.as_raw_fd(), Ordering::Relaxed);
    // SAFETY: the descriptors are open, and the handler makes one system call.
    unsafe {
        libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO);
        libc::pthread_atfork(None, None, Some(in_fork));
    }
    Ok(socket)
}

/// Whether the other end of `socket` is closed, and not just done with sending.
pub fn is_closed(socket: &Socket) -> bool {
    let mut watched = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: 0,
        revents: 0,
    };
    // SAFETY: it gets one entry, whose descriptor is open.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

/// In a child of [`spawn_connected`], kills its process group: itself, its children, and its wrapper.
pub fn kill_own_group() {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(0, libc::SIGKILL) };
}

/// Kills the process group that `leader` leads, a child that is not reaped yet.
pub fn kill_group(leader: u32) {
    // SAFETY: it takes only numbers.
    unsafe { libc::kill(-(leader as libc::pid_t), libc::SIGKILL) };
}

/// Keeps this process from writing a core dump.
pub fn disable_core_dumps() {
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: it only reads the limit.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &none) };
}

/// Makes this process the parent of every descendant that loses its own.
pub fn adopt_orphans() {
    // SAFETY: it takes only numbers.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) };
}

/// After [`adopt_orphans`], kills every descendant that this process may kill, a generation at a time.
pub fn kill_descendants() {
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

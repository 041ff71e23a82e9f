//! This process: how it started, and how it ends.

use std::ffi::{OsStr, OsString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

// They are declared here so that a build with no outside crate has them.
unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
    fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
}

/// A path of this process's executable that still works after the file was replaced.
pub(crate) const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The environment that this process started with, whatever it has set since.
pub fn variables_at_start() -> io::Result<Vec<(OsString, OsString)>> {
    let block = std::fs::read("/proc/self/environ")?;
    let variable = |entry: &[u8]| {
        let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        Some((parts.next()?.into(), parts.next()?.into()))
    };
    Ok(block
        .split(|&byte| byte == 0)
        .filter_map(variable)
        .collect())
}

/// A command that starts this program again, with the same arguments.
pub fn own_command() -> io::Result<Command> {
    let mut arguments = std::env::args_os();
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    // A process is named after the path that started it, so the file's own is used while it lasts.
    let mut path = std::env::current_exe()?;
    if identity(&path) != identity(OWN_EXECUTABLE.as_ref()) {
        path = OWN_EXECUTABLE.into();
    }
    let mut command = Command::new(path);
    command
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments);
    Ok(command)
}

/// Replaces this process by `command`. It returns only if that fails.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// The number that a shell would report for `status`.
pub fn exit_code(status: ExitStatus) -> u8 {
    let signal = status.signal().map(|signal| 128 + signal);
    status.code().or(signal).unwrap_or(1) as u8
}

/// Has `handler` run when the process exits. Handlers run in reverse order of registration.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: it only keeps the function's address.
    unsafe { atexit(handler) };
}

/// Runs `work`, and returns what was written to standard error meanwhile, by any thread. That must
/// be a file that can be read, as it is in a worker.
#[cfg(feature = "tune")]
pub fn watch_stderr<T>(work: impl FnOnce() -> T) -> io::Result<(T, String)> {
    use std::io::Seek;
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    let mut file = std::fs::File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let start = file.stream_position()?;
    let result = work();
    let mut written = vec![0; file.stream_position()?.saturating_sub(start) as usize];
    file.read_exact_at(&mut written, start)?;
    // The text must not be taken for the last words of a worker that dies later.
    file.set_len(start)?;
    file.seek(io::SeekFrom::Start(start))?;
    Ok((result, String::from_utf8_lossy(&written).into_owned()))
}

/// Has `handler` run in each child of `fork`. It may do only what a signal handler may.
pub fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: it only keeps the function's address.
    unsafe { pthread_atfork(None, None, Some(handler)) };
}

//! What only Linux has: workers, guarded memory, crash marks, and a process's view of itself.

#[cfg(feature = "tune")]
pub mod child;
#[cfg(feature = "tune")]
pub mod fork;
#[cfg(feature = "tune")]
pub mod memory;
#[cfg(feature = "recovery")]
pub mod own_file;
#[cfg(feature = "recovery")]
pub mod signal;

use std::ffi::{OsStr, OsString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Why this executable can measure nothing, if that is so. It then starts no worker.
pub const CANNOT_TUNE: Option<&str> = match cfg!(target_feature = "crt-static") {
    true => Some(
        "the tuner is linked statically, so it cannot load a driver or a candidate: build with `-C target-feature=-crt-static`",
    ),
    false => None,
};

// It is declared here so that a build with no outside crate has it.
unsafe extern "C" {
    fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
}

/// A path of this process's executable that still works after the file was replaced.
const OWN_EXECUTABLE: &str = "/proc/self/exe";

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

/// Frees the space of the first `bytes` of `file`, which then read as zeros. Its length stays.
#[cfg(feature = "tune")]
pub fn discard_start(file: &std::fs::File, bytes: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    let bytes = bytes.try_into().map_err(io::Error::other)?;
    // SAFETY: it takes only numbers, and the descriptor is open.
    match unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, bytes) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Has `handler` run in each child of `fork`. It may do only what a signal handler may.
pub fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: it only keeps the function's address.
    unsafe { pthread_atfork(None, None, Some(handler)) };
}

/// How many cores the machine has, including those that this process may not use.
#[cfg(feature = "tune")]
pub fn online_cores() -> usize {
    // SAFETY: it takes only a number.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

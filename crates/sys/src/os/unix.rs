//! Libraries, processes and files on Linux, macOS and their like.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, ExitStatus};

#[cfg(feature = "recovery")]
#[path = "unix_files.rs"]
pub mod files;

// They are declared here so that a build with no outside crate has them.
unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    fn dlerror() -> *const c_char;
    fn flock(descriptor: c_int, operation: c_int) -> c_int;
    fn fork() -> c_int;
    fn alarm(seconds: u32) -> u32;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    fn _exit(code: c_int) -> !;
}

const RTLD_LAZY: c_int = 1;
const LOCK_EX: c_int = 2;
const LOCK_UN: c_int = 8;

/// `address`, or the loader's message if it is null.
fn found(address: *mut c_void) -> io::Result<*mut c_void> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: the result is null, or a C string that lasts until this thread calls the loader again.
    let message = unsafe { dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
    Err(io::Error::other(
        message.unwrap_or_default().to_string_lossy(),
    ))
}

/// Loads a library.
///
/// # Safety
/// It runs the library's initialisers.
pub unsafe fn open_library(name: &OsStr) -> io::Result<*mut c_void> {
    let name = CString::new(name.as_bytes())?;
    // SAFETY: a C string, and the caller's promise.
    found(unsafe { dlopen(name.as_ptr(), RTLD_LAZY) })
}

/// The address of a symbol.
///
/// # Safety
/// `library` must be loaded.
pub unsafe fn find_symbol(library: *mut c_void, name: &CStr) -> io::Result<*mut c_void> {
    // SAFETY: a C string, and the caller's promise.
    found(unsafe { dlsym(library, name.as_ptr()) })
}

/// Unloads a library.
///
/// # Safety
/// `library` must be loaded, and nothing of it may be used again.
pub unsafe fn close_library(library: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { dlclose(library) };
}

/// Replaces this process by `command`. It returns only if that fails.
pub fn replace_with(command: &mut Command) -> io::Error {
    command.exec()
}

/// Runs `question` in a forked copy of this process, so that what it starts stays out of this one.
///
/// The copy has no other thread, so a lock that one of them held stays held. It gives up after 30 s.
pub fn ask_a_copy(question: impl FnOnce() -> Option<String>) -> Option<String> {
    let (reader, mut writer) = io::pipe().ok()?;
    // SAFETY: the calls take only numbers, and the copy never returns to the program's code.
    unsafe {
        let copy = fork();
        if copy == 0 {
            alarm(30);
            if let Ok(Some(answer)) = catch_unwind(AssertUnwindSafe(question)) {
                _ = writer.write_all(answer.as_bytes());
            }
            _exit(0);
        }
        drop(writer);
        let answer = io::read_to_string(reader).ok();
        if copy > 0 {
            waitpid(copy, std::ptr::null_mut(), 0);
        }
        answer.filter(|answer| !answer.is_empty())
    }
}

/// The number that a shell would report for `status`.
pub fn exit_code(status: ExitStatus) -> u8 {
    let signal = status.signal().map(|signal| 128 + signal);
    status.code().or(signal).unwrap_or(1) as u8
}

/// Keeps other updates away from a file until it is dropped.
pub struct UpdateLock(File);

impl UpdateLock {
    /// Waits for the lock, and creates the file if need be.
    pub fn take(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        loop {
            let file = Self(options.open(path)?);
            // SAFETY: it takes only numbers.
            if unsafe { flock(file.0.as_raw_fd(), LOCK_EX) } != 0 {
                match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => continue,
                    error => return Err(error),
                }
            }
            // The lock's last holder may have replaced the file.
            let current = File::open(path)?.metadata()?.ino();
            if file.0.metadata().is_ok_and(|own| own.ino() == current) {
                return Ok(file);
            }
        }
    }
}

impl Drop for UpdateLock {
    fn drop(&mut self) {
        // Closing would not free the lock while a forked child has the descriptor.
        // SAFETY: it takes only numbers.
        unsafe { flock(self.0.as_raw_fd(), LOCK_UN) };
    }
}

//! Libraries, processes and files on Windows.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

#[cfg(feature = "recovery")]
#[path = "windows_files.rs"]
pub mod files;

// They are declared here so that a build with no outside crate has them.
#[link(name = "kernel32")]
unsafe extern "system" {
    fn LoadLibraryExW(name: *const u16, reserved: *mut c_void, flags: u32) -> *mut c_void;
    fn GetProcAddress(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn FreeLibrary(library: *mut c_void) -> c_int;
}

const LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR: u32 = 0x100;
const LOAD_LIBRARY_SEARCH_DEFAULT_DIRS: u32 = 0x1000;
const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;

/// `address`, or the system's error if it is null.
fn found(address: *mut c_void) -> io::Result<*mut c_void> {
    match address.is_null() {
        true => Err(io::Error::last_os_error()),
        false => Ok(address),
    }
}

/// Loads a library. A bare name is looked for beside the program and among the system's libraries,
/// and never in the working folder.
///
/// # Safety
/// It runs the library's initialisers.
pub unsafe fn open_library(name: &OsStr) -> io::Result<*mut c_void> {
    let flags = match Path::new(name).is_absolute() {
        true => LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR,
        false => LOAD_LIBRARY_SEARCH_DEFAULT_DIRS,
    };
    let name: Vec<u16> = name.encode_wide().chain([0]).collect();
    // SAFETY: the name ends in a zero, and the caller's promise.
    found(unsafe { LoadLibraryExW(name.as_ptr(), std::ptr::null_mut(), flags) })
}

/// The address of a symbol.
///
/// # Safety
/// `library` must be loaded.
pub unsafe fn find_symbol(library: *mut c_void, name: &CStr) -> io::Result<*mut c_void> {
    // SAFETY: a C string, and the caller's promise.
    found(unsafe { GetProcAddress(library, name.as_ptr()) })
}

/// Unloads a library.
///
/// # Safety
/// `library` must be loaded, and nothing of it may be used again.
pub unsafe fn close_library(library: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { FreeLibrary(library) };
}

/// Runs `command` and exits with its code, since Windows cannot replace a process. It returns only
/// if `command` does not start.
pub fn replace_with(command: &mut Command) -> io::Error {
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// Gives no answer, since a process cannot be copied here.
pub fn ask_a_copy(_question: impl FnOnce() -> Option<String>) -> Option<String> {
    None
}

/// The code of `status`, or 1 if it needs more than a byte.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().and_then(|code| code.try_into().ok());
    code.unwrap_or(1)
}

/// Keeps other updates away from a file until it is dropped. An open file cannot be replaced here,
/// so the lock is a file beside it, which only one process can open.
pub struct UpdateLock {
    _file: File,
}

impl UpdateLock {
    /// Waits for the lock, and creates the file if need be.
    pub fn take(path: &Path) -> io::Result<Self> {
        let name = path.file_name().unwrap_or_default().display();
        let lock = path.with_file_name(format!(".{name}.lock"));
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        let mut alone = options.clone();
        alone.share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        let mut last_held = Instant::now();
        loop {
            let error = match alone.open(&lock) {
                Ok(_file) => return options.open(path).map(|_| Self { _file }),
                Err(error) => error,
            };
            match error.raw_os_error() {
                Some(ERROR_SHARING_VIOLATION) => last_held = Instant::now(),
                // A file that is being deleted gives this for a moment.
                Some(ERROR_ACCESS_DENIED) if last_held.elapsed() < Duration::from_secs(1) => {}
                _ => return Err(error),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

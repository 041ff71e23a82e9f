//! A file that one process appends to, and keeps locked for as long as it lives.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Cursor, IoSlice, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// What stands in place of the descriptor while a thread makes the file, and after it has failed to.
const PENDING: i32 = -1;
const FAILED: i32 = -2;

/// The file `PID-NANOSECONDS.EXTENSION`. A child of `fork` gets its own when it first writes, with
/// its ID added to the name.
///
/// A signal handler may call [`Self::append`], [`Self::remove`] and [`Self::close_inherited`].
pub struct OwnFile {
    folder: CString,
    extension: &'static str,
    header: &'static str,
    first_process: u32,
    /// The ID of the process that has the file in the upper half, and the descriptor in the lower.
    state: AtomicU64,
    created_ns: AtomicU64,
}

fn state(descriptor: i32) -> u64 {
    u64::from(std::process::id()) << 32 | u64::from(descriptor as u32)
}

fn is_own(state: u64) -> bool {
    state >> 32 == u64::from(std::process::id())
}

fn checked(result: i32) -> io::Result<i32> {
    match result {
        0.. => Ok(result),
        _ => Err(io::Error::last_os_error()),
    }
}

impl OwnFile {
    /// Makes the file in `folder`, with `header` as its first line. `None` if it cannot be written
    /// or locked.
    pub fn create(folder: &Path, extension: &'static str, header: &'static str) -> Option<Self> {
        crate::fs::create_private(folder).ok()?;
        // The program may change its working folder before it forks or exits.
        let folder = std::path::absolute(folder).ok()?;
        let file = Self {
            folder: CString::new(folder.as_os_str().as_bytes()).ok()?,
            extension,
            header,
            first_process: std::process::id(),
            state: AtomicU64::new(0),
            created_ns: AtomicU64::new(0),
        };
        file.descriptor().map(|_| file)
    }

    /// The file's name, if this process has one.
    pub fn name(&self) -> Option<String> {
        let name = self.c_name(self.extension);
        let name = name.iter().take_while(|&&byte| byte != 0);
        is_own(self.state.load(SeqCst)).then(|| name.map(|&byte| char::from(byte)).collect())
    }

    /// Adds `parts` in one write, so that threads do not mix theirs. A full disk loses them.
    pub fn append<const N: usize>(&self, parts: [&[u8]; N]) {
        if let Some(descriptor) = self.descriptor() {
            // SAFETY: it is open, and stays so.
            let mut file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
            _ = file.write_vectored(&parts.map(IoSlice::new));
        }
    }

    /// Deletes the file, if this process has one.
    pub fn remove(&self) {
        if is_own(self.state.load(SeqCst))
            && let Ok(folder) = self.open_folder()
        {
            let name = self.c_name(self.extension);
            // SAFETY: an open folder and a C string.
            unsafe { libc::unlinkat(folder.as_raw_fd(), name.as_ptr().cast(), 0) };
        }
    }

    /// In a child of `fork`, closes the parent's file, which would else stay locked after its death.
    pub fn close_inherited(&self) {
        let old = self.state.swap(0, SeqCst);
        if old != 0 && old as i32 >= 0 {
            // SAFETY: nothing else holds the descriptor.
            unsafe { libc::close(old as i32) };
        }
    }

    /// The descriptor of this process's file, which is made if need be.
    fn descriptor(&self) -> Option<i32> {
        // The wait is bounded, since a signal may have interrupted the thread that makes the file.
        for _ in 0..1000 {
            let seen = self.state.load(SeqCst);
            if seen == state(PENDING) {
                std::thread::sleep(Duration::from_millis(1));
            } else if is_own(seen) {
                return Some(seen as i32).filter(|&descriptor| descriptor != FAILED);
            } else if (self.state)
                .compare_exchange(seen, state(PENDING), SeqCst, SeqCst)
                .is_ok()
            {
                let descriptor = self.make().map_or(FAILED, File::into_raw_fd);
                self.state.store(state(descriptor), SeqCst);
            }
        }
        None
    }

    fn make(&self) -> io::Result<File> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        (self.created_ns).store(now.unwrap_or_default().as_nanos() as u64, SeqCst);
        // Readers would take it for a dead process's until it is locked, so it is named last.
        let (draft, name) = (self.c_name("new"), self.c_name(self.extension));
        let (draft, name) = (draft.as_ptr().cast(), name.as_ptr().cast());
        let folder = self.open_folder()?;
        let at = folder.as_raw_fd();
        let flags = libc::O_RDWR | libc::O_APPEND | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC;
        // SAFETY: an open folder, C strings, and a descriptor that nothing else holds.
        unsafe {
            let mut file = File::from_raw_fd(checked(libc::openat(at, draft, flags, 0o600))?);
            crate::lock::hold_exclusive(&file)
                .and_then(|()| writeln!(file, "{}", self.header))
                .and_then(|()| checked(libc::renameat(at, draft, at, name)))
                .inspect_err(|_| _ = libc::unlinkat(at, draft, 0))?;
            Ok(file)
        }
    }

    fn open_folder(&self) -> io::Result<File> {
        let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC;
        // SAFETY: a C string, and a descriptor that nothing else holds.
        unsafe { checked(libc::open(self.folder.as_ptr(), flags)).map(|it| File::from_raw_fd(it)) }
    }

    /// The file's name with `extension`, followed by at least one zero.
    fn c_name(&self, extension: &str) -> [u8; 80] {
        let mut name = [0; 80];
        let mut text = Cursor::new(&mut name[..79]);
        let (first, own) = (self.first_process, std::process::id());
        _ = write!(text, "{first}-{}", self.created_ns.load(SeqCst));
        if own != first {
            _ = write!(text, "-{own}");
        }
        _ = write!(text, ".{extension}");
        name
    }
}

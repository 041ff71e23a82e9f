//! Files: private ones, atomic writes, links and times.

use std::ffi::CString;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

pub use std::os::unix::fs::symlink;

/// Creates a folder and its parents for this user alone, since the cache holds executable code.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Options under which a new file is for this user alone.
pub fn private_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// Who may read a file that [`write_atomically`] makes.
#[cfg(feature = "tune")]
#[derive(Clone, Copy)]
pub enum Readers {
    /// This user alone. Missing folders are created, and are private too.
    Owner,
    /// Whoever the umask allows. The folder must exist.
    Anyone,
}

/// Writes a file so that a reader, or a kill, finds either all of the old content or all of the new.
#[cfg(feature = "tune")]
pub fn write_atomically(path: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mode = match readers {
        Readers::Owner => create_private(folder).map(|()| 0o600)?,
        Readers::Anyone => 0o666,
    };
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(folder)?;
    io::Write::write_all(&mut file, bytes)?;
    file.persist(path)?;
    Ok(())
}

/// The last `bytes` of `file`, or all of a shorter one.
pub fn tail(mut file: &File, bytes: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(bytes),
    ))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(end)
}

/// What tells, without reading a file, that it is as it was: its inode, its size, and the seconds
/// and nanoseconds of its last change. Unlike the time of modification, no program can set those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(pub [i64; 4]);

impl Stamp {
    /// The stamp of the file that `path` leads to.
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = path.metadata()?;
        let (inode, size) = (file.ino() as i64, file.size() as i64);
        Ok(Self([inode, size, file.ctime(), file.ctime_nsec()]))
    }

    /// Whether the file changed between `start` and now. A later time is from another clock.
    pub fn changed_since(self, start: SystemTime) -> bool {
        let [.., seconds, nanoseconds] = self.0;
        let changed = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        (start..=SystemTime::now()).contains(&(SystemTime::UNIX_EPOCH + changed))
    }
}

/// The terminal of this process, for writing, even where its output is piped.
pub fn terminal() -> io::Result<File> {
    File::options().write(true).open("/dev/tty")
}

/// A path in the form that the system takes, so that using it allocates nothing.
pub struct SystemPath(CString);

impl SystemPath {
    /// Converts `path`, which must hold no zero byte.
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self(CString::new(path.as_os_str().as_bytes())?))
    }

    /// Creates the file if need be, and sets its time to now. A signal handler may call it.
    pub fn touch(&self) {
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_CLOEXEC;
        // SAFETY: a C string, and a descriptor that is this function's own.
        unsafe {
            let file = libc::open(self.0.as_ptr(), flags, 0o600);
            if file >= 0 {
                libc::futimens(file, std::ptr::null());
                libc::close(file);
            }
        }
    }

    /// Sets the time of the path itself, even if it is a link, to 1970.
    pub fn backdate(&self) -> io::Result<()> {
        let long_ago = [libc::timeval {
            tv_sec: 1,
            tv_usec: 0,
        }; 2];
        // SAFETY: a C string, and the two times that `lutimes` reads.
        match unsafe { libc::lutimes(self.0.as_ptr(), long_ago.as_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

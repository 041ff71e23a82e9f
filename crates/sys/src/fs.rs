//! Files: private ones, atomic writes, links and times.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::os::files;
pub use crate::os::files::{SystemPath, create_private, link_or_copy, private_options, symlink};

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
    let mut builder = tempfile::Builder::new();
    if let Some(permissions) = files::permissions(mode) {
        builder.permissions(permissions);
    }
    let mut file = builder.tempfile_in(folder)?;
    // It tells `remove_half_written` that the writer lives.
    _ = crate::lock::hold_exclusive(file.as_file());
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
        Ok(Self(files::stamp(&path.metadata()?)))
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
    File::options().write(true).open(files::TERMINAL)
}

/// `path` with `/` between its parts, so that it reads the same on every system.
pub fn portable_name(path: &Path) -> String {
    (path.to_string_lossy()).replace(std::path::MAIN_SEPARATOR, "/")
}

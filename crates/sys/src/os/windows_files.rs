//! Permissions, links and the times of files on Windows.
//!
//! A new file takes the permissions of its folder, and a user's cache and temporary folder are
//! private to begin with.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const FILE_WRITE_ATTRIBUTES: u32 = 0x100;
const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;
/// Without it, a folder cannot be opened.
const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;

/// The path of a process's own terminal.
pub const TERMINAL: &str = "CONOUT$";

/// Always fails with [`io::ErrorKind::Unsupported`], since most users may not make links.
pub fn symlink(_target: impl AsRef<Path>, _link: impl AsRef<Path>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Makes the file `target` readable at `link` too.
pub fn link_or_copy(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    std::fs::copy(target, link).map(drop)
}

/// Creates a folder and its parents.
pub fn create_private(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)
}

/// Options for a new file in a private folder.
pub fn private_options() -> OpenOptions {
    File::options()
}

/// Unix's permission bits stand for nothing here.
pub fn permissions(_mode: u32) -> Option<Permissions> {
    None
}

/// Has `options` open a link itself, and not what it leads to.
pub fn refuse_links(options: &mut OpenOptions) {
    options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
}

/// The temporary folder. Windows has none that all users share.
pub fn shared_temporary_folder() -> PathBuf {
    std::env::temp_dir()
}

/// The same for every user, since each has a temporary folder to themselves.
pub fn user() -> u32 {
    0
}

/// Whether `folder`, which is in the temporary folder, is a real folder.
pub fn is_own_folder(folder: &Metadata) -> bool {
    folder.is_dir()
}

/// The numbers of a `Stamp`, from the size and the time of modification.
pub fn stamp(file: &Metadata) -> [i64; 4] {
    let modified = file.modified().unwrap_or(SystemTime::UNIX_EPOCH);
    let time = (modified.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or_default();
    let (seconds, nanoseconds) = (time.as_secs() as i64, time.subsec_nanos().into());
    [0, file.len() as i64, seconds, nanoseconds]
}

/// A path whose time can be set.
pub struct SystemPath(PathBuf);

impl SystemPath {
    /// Keeps `path`.
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self(path.into()))
    }

    /// Creates the file if need be, and sets its time to now.
    pub fn touch(&self) {
        _ = File::create(&self.0).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Sets the time of the path itself to 1980, the earliest that every file system can hold.
    pub fn backdate(&self) -> io::Result<()> {
        let file = File::options()
            .access_mode(FILE_WRITE_ATTRIBUTES)
            .custom_flags(FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT)
            .open(&self.0)?;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(320_000_000))
    }
}

//! Temporary folders and files, and the removal of those that a killed process left.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use crate::lock::Lock;
use crate::os::files;

const PREFIX: &str = "tuner-";

/// The file that a folder's process keeps locked.
const IN_USE: &str = ".in-use";

/// A private folder, which is removed when this is dropped.
pub struct ScratchFolder {
    /// First, since NFS and Windows cannot remove a folder that holds an open file.
    _lock: Option<Lock>,
    folder: tempfile::TempDir,
}

impl ScratchFolder {
    /// Makes one in `parent`, and removes those that this user's dead processes left there. If there
    /// were any, it also removes what those processes were writing to the cache.
    pub fn new(parent: &Path) -> io::Result<Self> {
        let mut follows_a_kill = false;
        let entries = parent.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            if entry.metadata().is_ok_and(|it| files::is_own_folder(&it))
                && is_abandoned(&entry.path().join(IN_USE))
            {
                _ = std::fs::remove_dir_all(entry.path());
                follows_a_kill = true;
            }
        }
        if follows_a_kill && let Some(cache) = crate::cache::folder() {
            let folders = cache.read_dir().into_iter().flatten().flatten();
            folders.for_each(|folder| remove_half_written(&folder.path()));
        }
        let mut builder = tempfile::Builder::new();
        if let Some(private) = files::permissions(0o700) {
            builder.permissions(private);
        }
        let folder = builder.prefix(PREFIX).tempdir_in(parent)?;
        // Others would take the folder for abandoned until the file is locked, so it is named last.
        let draft = folder.path().join(".new");
        let _lock = Lock::private(&draft).ok().filter(|lock| {
            lock.try_take().unwrap_or(false)
                && std::fs::rename(&draft, folder.path().join(IN_USE)).is_ok()
        });
        Ok(Self { _lock, folder })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the files in `folder` that `fs::write_atomically` was writing when its process died.
pub fn remove_half_written(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.len() != ".tmpXXXXXX".len() || !name.as_encoded_bytes().starts_with(b".tmp") {
            continue;
        }
        // A writer locks its file before the first byte, so an empty one may be about to be locked.
        let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age.as_secs() > 10);
        let was_locked = |file: Metadata| file.len() > 0 || file.modified().is_ok_and(is_old);
        if entry.metadata().is_ok_and(was_locked) && is_abandoned(&entry.path()) {
            _ = std::fs::remove_file(entry.path());
        }
    }
}

/// Whether the file exists, and no process holds its lock.
fn is_abandoned(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| crate::lock::hold_shared(&file).is_ok())
}

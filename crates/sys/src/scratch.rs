//! Temporary folders that outlast a killed process only until the next one is made.

use std::io;
use std::path::Path;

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
    /// Makes one in `parent`, and removes those that this user's dead processes left there.
    pub fn new(parent: &Path) -> io::Result<Self> {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            if entry.metadata().is_ok_and(|it| files::is_own_folder(&it))
                && is_abandoned(&entry.path())
            {
                _ = std::fs::remove_dir_all(entry.path());
            }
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

fn is_abandoned(folder: &Path) -> bool {
    let file = std::fs::File::open(folder.join(IN_USE));
    file.is_ok_and(|file| crate::lock::hold_shared(&file).is_ok())
}

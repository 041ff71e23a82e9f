//! File locks. The system frees one when its holder dies; lock files are never renamed or deleted.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::env::Variable;
use crate::os::files;

/// A file that can be locked, until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

/// Read and write, which locks on NFS need.
fn options() -> OpenOptions {
    let mut options = files::private_options();
    files::refuse_links(options.read(true).write(true));
    options
}

/// The folder of the devices' locks.
pub fn machine_wide_folder() -> PathBuf {
    let default = || files::shared_temporary_folder().join("tuner-locks");
    Variable::LockDir.path().unwrap_or_else(default)
}

impl Lock {
    /// Opens a lock in the user's own cache.
    pub fn private(path: &Path) -> io::Result<Self> {
        files::create_private(path.parent().unwrap_or(path))?;
        options().create(true).open(path).map(Self)
    }

    /// Opens the lock of a device, which every user of the machine can take.
    pub fn machine_wide(name: &str) -> io::Result<Self> {
        let folder = machine_wide_folder();
        if !folder.is_dir() {
            std::fs::create_dir_all(&folder)?;
            // Only the folder's owner may do this, and another user may just have created it.
            _ = files::permissions(0o1777).map(|all| std::fs::set_permissions(&folder, all));
        }
        let path = folder.join(format!("{name}.lock"));
        // In a sticky folder, Linux refuses `O_CREAT` on another user's file unless it is exclusive.
        match options().create_new(true).open(&path) {
            Ok(file) => files::permissions(0o666)
                .map_or(Ok(()), |all| file.set_permissions(all))
                .map(|()| Self(file)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                options().open(&path).map(Self)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes the lock, unless another holds it.
    pub fn try_take(&self) -> io::Result<bool> {
        match hold_exclusive(&self.0) {
            Ok(()) => Ok(true),
            Err(error) if error.raw_os_error() == fs2::lock_contended_error().raw_os_error() => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Takes the lock within `timeout`, calling `announce` if that means waiting.
    pub fn take(&self, timeout: Duration, announce: impl FnOnce()) -> io::Result<bool> {
        let start = Instant::now();
        let mut announce = Some(announce);
        while !self.try_take()? {
            if start.elapsed() >= timeout {
                return Ok(false);
            }
            if let Some(announce) = announce.take() {
                announce();
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(true)
    }
}

/// Locks an open file until it is closed. It fails at once if another process holds any lock on it.
pub fn hold_exclusive(file: &File) -> io::Result<()> {
    fs2::FileExt::try_lock_exclusive(file)
}

/// As [`hold_exclusive`], but other readers may hold it too.
pub fn hold_shared(file: &File) -> io::Result<()> {
    fs2::FileExt::try_lock_shared(file)
}

//! File locks. The system frees one when its holder dies; lock files are never renamed or deleted.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::env::Variable;

/// A file that can be locked, until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

/// Read and write, which locks on NFS need.
fn options() -> OpenOptions {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW);
    options
}

impl Lock {
    /// Opens a lock in the user's own cache.
    pub fn private(path: &Path) -> io::Result<Self> {
        crate::fs::create_private(path.parent().unwrap_or(path))?;
        options().create(true).mode(0o600).open(path).map(Self)
    }

    /// Opens the lock of a device, which every user of the machine can take.
    pub fn machine_wide(name: &str) -> io::Result<Self> {
        let folder = Variable::LockDir
            .path()
            .unwrap_or_else(|| "/tmp/tuner-locks".into());
        if !folder.is_dir() {
            std::fs::create_dir_all(&folder)?;
            // Only the folder's owner may do this, and another user may just have created it.
            _ = std::fs::set_permissions(&folder, Permissions::from_mode(0o1777));
        }
        let path = folder.join(format!("{name}.lock"));
        // In a sticky folder, Linux refuses `O_CREAT` on another user's file unless it is exclusive.
        match options().create_new(true).open(&path) {
            Ok(file) => file
                .set_permissions(Permissions::from_mode(0o666))
                .map(|()| Self(file)),
            Err(_) => options().open(&path).map(Self),
        }
    }

    /// Takes the lock, unless another holds it.
    pub fn try_take(&self) -> io::Result<bool> {
        match hold_exclusive(&self.0) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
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

//! Permissions, links and the times of files on Unix.

use std::ffi::CString;
use std::fs::{DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use std::os::unix::fs::{symlink, symlink as link_or_copy};

/// The path of a process's own terminal.
pub const TERMINAL: &str = "/dev/tty";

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

/// The permissions that these Unix bits stand for.
pub fn permissions(mode: u32) -> Option<Permissions> {
    Some(Permissions::from_mode(mode))
}

/// Has `options` refuse a link.
pub fn refuse_links(options: &mut OpenOptions) {
    options.custom_flags(libc::O_NOFOLLOW);
}

/// A temporary folder that is the same for all users, whatever their variables say.
pub fn shared_temporary_folder() -> PathBuf {
    "/tmp".into()
}

/// What tells this user from the machine's others.
pub fn user() -> u32 {
    // SAFETY: it takes nothing.
    unsafe { libc::geteuid() }
}

/// Whether `folder` is a real folder of this user's, which no other can change.
pub fn is_own_folder(folder: &Metadata) -> bool {
    folder.is_dir() && folder.uid() == user() && folder.mode() & 0o022 == 0
}

/// The numbers of a `Stamp`.
pub fn stamp(file: &Metadata) -> [i64; 4] {
    let (inode, size) = (file.ino() as i64, file.size() as i64);
    [inode, size, file.ctime(), file.ctime_nsec()]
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

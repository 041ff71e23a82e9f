//! Changes a file that other processes may be changing too. It needs no outside crate, so that any
//! build has it.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

unsafe extern "C" {
    fn flock(descriptor: c_int, operation: c_int) -> c_int;
}

const LOCK_EX: c_int = 2;
const LOCK_UN: c_int = 8;

/// Replaces the content of `path` by what `change` makes of it, and returns the other result of
/// `change`. A missing file is empty, and one of more than `most` bytes is an error. A reader, or a
/// kill, finds all of the old content or all of the new.
pub fn update<T>(
    path: &Path,
    most: u64,
    change: impl FnOnce(&[u8]) -> io::Result<(Vec<u8>, T)>,
) -> io::Result<T> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut locked = Locked::open(path)?;
    let metadata = locked.0.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > most {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut old = Vec::new();
    locked.0.read_to_end(&mut old)?;
    let (new, result) = change(&old)?;

    // A link stays a link.
    let path = path.canonicalize()?;
    // The lock keeps this name to one writer, and what a kill leaves is gone after the next write.
    let name = path.file_name().unwrap_or_default().display();
    let temporary = path.with_file_name(format!(".{name}.new"));
    _ = fs::remove_file(&temporary);
    let written = File::create_new(&temporary).and_then(|mut file| {
        file.write_all(&new)?;
        file.set_permissions(metadata.permissions())?;
        // On NFS, it is closing that sends the bytes.
        drop(file);
        fs::rename(&temporary, &path)
    });
    written.inspect_err(|_| _ = fs::remove_file(&temporary))?;
    Ok(result)
}

/// A file that is locked until this is dropped.
struct Locked(File);

impl Locked {
    fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        loop {
            let file = Self(options.open(path)?);
            // SAFETY: it takes only numbers.
            if unsafe { flock(file.0.as_raw_fd(), LOCK_EX) } != 0 {
                match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => continue,
                    error => return Err(error),
                }
            }
            // The lock's last holder may have replaced the file.
            let current = File::open(path)?.metadata()?.ino();
            if file.0.metadata().is_ok_and(|own| own.ino() == current) {
                return Ok(file);
            }
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing would not free the lock while a forked child has the descriptor.
        // SAFETY: it takes only numbers.
        unsafe { flock(self.0.as_raw_fd(), LOCK_UN) };
    }
}

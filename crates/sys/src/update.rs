//! Changes a file that other processes may be changing too. It needs no outside crate, so that any
//! build has it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::os::UpdateLock;

/// Replaces the content of `path` by what `change` makes of it, and returns the other result of
/// `change`. A missing file is empty, and one of more than `most` bytes is an error. A reader, or a
/// kill, finds all of the old content or all of the new.
pub fn update<T>(
    path: &Path,
    most: u64,
    change: impl FnOnce(&[u8]) -> io::Result<(Vec<u8>, T)>,
) -> io::Result<T> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let _lock = UpdateLock::take(path)?;
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > most {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let (new, result) = change(&fs::read(path)?)?;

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

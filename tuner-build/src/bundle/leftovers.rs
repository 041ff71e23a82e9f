//! The files that an export leaves in a bundle if it is killed.

use std::collections::HashSet;
use std::path::Path;

use tuner_sys::scratch::remove_half_written;

use super::{Bundle, subfolders};
use crate::error::Error;

/// Removes half-written files under `root`, and those of an entry's that no index lists.
pub(crate) fn remove(root: &Path) -> Result<(), Error> {
    let entries = Bundle::read(root)?.entries;
    let listed = entries
        .iter()
        .flat_map(|it| it.files.keys().map(|name| it.folder.join(name)));
    let listed: HashSet<_> = listed.collect();
    remove_half_written(root);
    for kernel in subfolders(root)? {
        for folder in subfolders(&kernel)? {
            remove_half_written(&folder);
            let files = folder.read_dir().into_iter().flatten().flatten();
            for path in files.map(|file| file.path()) {
                if is_named_by_content(&path) && !listed.contains(&path) {
                    _ = std::fs::remove_file(path);
                }
            }
            // It stays if anything is left in it.
            _ = std::fs::remove_dir(folder);
        }
    }
    Ok(())
}

/// Whether it has the name of a binary or a file of trials, which end in a part of their digest.
fn is_named_by_content(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_digest = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    path.extension()
        .is_some_and(|it| it == "bin" || it == "journal")
        && stem.rsplit_once('-').is_some_and(|(_, end)| is_digest(end))
}

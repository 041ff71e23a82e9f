//! A kernel's other journals: those of other devices and compilers, and of its source before edits.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tuner_core::history::History;

/// Reading is slow in a build script, so only the ends of the newest few are read.
const MOST_JOURNALS: usize = 3;
const MOST_BYTES: u64 = 256 << 10;

/// What the newest relatives of `journal` hold, newest first.
pub fn read(journal: &Path) -> Vec<History> {
    let Some((own, all)) = journal.parent().zip(journal.ancestors().nth(2)) else {
        return Vec::new();
    };
    let folders = children(all).filter(|folder| kernel_of(folder) == kernel_of(own));
    let mut dated: Vec<_> = folders
        .flat_map(|folder| children(&folder))
        .filter(|path| path != journal && path.extension() == journal.extension())
        .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
        .collect();
    dated.sort();
    let newest = dated.iter().rev().take(MOST_JOURNALS);
    newest.filter_map(|(_, path)| read_end(path).ok()).collect()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The first part of a folder's name, `<kernel>-<key>`.
fn kernel_of(folder: &Path) -> Option<&str> {
    Some(folder.file_name()?.to_str()?.rsplit_once('-')?.0)
}

fn read_end(path: &Path) -> io::Result<History> {
    Ok(History::parse(&tuner_sys::fs::tail(
        &File::open(path)?,
        MOST_BYTES,
    )?))
}

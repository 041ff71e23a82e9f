//! Bundles: winners and binaries that are shipped with the sources. docs/shipping.md has the format.
//!
//! Each kernel and device has a folder of its own, which shares nothing with the others. So two
//! people who add two devices touch no file in common.

mod formats;
mod index;
#[cfg(feature = "cli")]
pub(crate) mod leftovers;
mod rule;
#[cfg(feature = "cli")]
mod text;
#[cfg(feature = "cli")]
mod write;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tuner_core::digest::digest;
use tuner_core::history::History;
use tuner_core::record::{self, Header, Record, RuleRecord};
use tuner_engine::engine::{Engine, ResolvedPlan};

use self::formats::MAX_FILE_MIB;
pub(crate) use self::index::Index;
#[cfg(feature = "cli")]
pub(crate) use self::write::{Draft, Finished};
use crate::error::{Error, error, invalid};

const INDEX_FILE: &str = "index.json";

/// A bundle, all of which has been read and verified.
#[derive(Default)]
pub(crate) struct Bundle {
    pub entries: Vec<Entry>,
}

/// One kernel on one device.
#[derive(Clone)]
pub(crate) struct Entry {
    pub folder: PathBuf,
    pub index: Index,
    /// The files that the index lists, by name.
    pub files: BTreeMap<String, Arc<[u8]>>,
}

impl Bundle {
    /// Reads the bundle in `root`. A missing one is empty.
    pub fn read(root: &Path) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for kernel in subfolders(root)? {
            for folder in subfolders(&kernel)? {
                if folder.join(INDEX_FILE).symlink_metadata().is_ok() {
                    entries.push(Entry::read(root, folder)?);
                }
            }
        }
        Ok(Self { entries })
    }

    /// Its entries for one kernel. An outside header that differs on this machine is added to an
    /// entry's `sources`, which makes it an entry for other sources.
    pub fn for_kernel(&self, engine: &Engine, resolved: &ResolvedPlan) -> Self {
        let id = resolved.plan.id();
        let own = self.entries.iter().filter(|it| it.index.kernel == id);
        let mut entries: Vec<_> = own.cloned().collect();
        for Entry { index, .. } in &mut entries {
            let searches = index.searches.iter();
            let changed: Vec<_> = (searches.filter(|_| index.sources == resolved.key))
                .map(|search| index.header(&search.tools).environment)
                .flat_map(|then| engine.header_changes(resolved, &then).files)
                .map(|name| (format!("file {name}"), "outside".to_owned()))
                .collect();
            index.sources.0.extend(changed);
        }
        Self { entries }
    }
}

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listing = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        listing => listing.map_err(|error| Error::io(folder, error))?,
    };
    let paths = listing.flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    folders.sort();
    Ok(folders)
}

impl Entry {
    fn read(root: &Path, folder: PathBuf) -> Result<Self, Error> {
        let refuse = |name: &str, cause: Error| {
            error!(
                "refusing the bundle: {}: {cause}\n\
                 help: restore the file from version control, or delete its folder and run `cargo tuner export` again",
                folder.join(name).display()
            )
        };
        let index = read_within(root, &folder.join(INDEX_FILE))
            .and_then(|bytes| formats::parse(&bytes))
            .map_err(|cause| refuse(INDEX_FILE, cause))?;
        let (mut files, mut seen) = (BTreeMap::new(), HashSet::new());
        for (name, expected) in index.files().filter(|&listed| seen.insert(listed)) {
            let bytes = read_within(root, &folder.join(name))
                .and_then(|bytes| verify(bytes, expected))
                .map_err(|cause| refuse(name, cause))?;
            files.insert(name.to_owned(), bytes.into());
        }
        Ok(Self {
            folder,
            index,
            files,
        })
    }

    /// Its content as journals: one for each compiler that some shape was tuned with.
    pub fn journals(&self) -> Vec<(Header, History)> {
        let searches = &self.index.searches;
        let mut histories = vec![History::default(); searches.len()];
        let mut search_of = HashMap::new();
        for (at, search) in searches.iter().enumerate() {
            search_of.extend(search.shapes.iter().map(|result| (&result.shape, at)));
        }
        let listed = self.index.trials.iter();
        let lines = listed.flat_map(|trials| self.files[&trials.file].split(|&byte| byte == b'\n'));
        for record in lines.filter_map(record::decode) {
            if let Record::Trial(shape, _) = &record
                && let Some(&at) = search_of.get(shape)
            {
                histories[at].apply(record);
            }
        }
        for (search, history) in searches.iter().zip(&mut histories) {
            let results = search.shapes.iter().cloned();
            let verdicts = results.filter_map(|result| Some((result.shape, result.verdict?)));
            match &self.index.rule {
                Some(record) => {
                    let mut verdicts: Vec<_> = verdicts.collect();
                    verdicts.sort_by(|a, b| a.0.cmp(&b.0));
                    let record = RuleRecord {
                        verdicts,
                        ..record.clone()
                    };
                    history.apply(Record::Rule(Some(record.into())));
                }
                None => verdicts.for_each(|(shape, it)| history.apply(Record::Verdict(shape, it))),
            }
        }
        let headers = searches.iter().map(|it| self.index.header(&it.tools));
        headers.zip(histories).collect()
    }
}

/// Reads a plain file that lies inside `root`, wherever links lead.
fn read_within(root: &Path, file: &Path) -> Result<Vec<u8>, Error> {
    let unreadable = |error: io::Error| invalid!("it cannot be read: {error}");
    let real = file.canonicalize().map_err(unreadable)?;
    if !real.starts_with(root.canonicalize().map_err(unreadable)?) {
        return Err(invalid!("it is a link to a path outside the bundle"));
    }
    let metadata = real.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(invalid!("it is not a plain file"));
    }
    formats::check_size(
        metadata.len().try_into().unwrap_or(usize::MAX),
        MAX_FILE_MIB,
    )?;
    std::fs::read(real).map_err(unreadable)
}

/// The bytes that have the `expected` digest. PTX and trials are text, so a checkout may have
/// changed their line ends.
fn verify(bytes: Vec<u8>, expected: &str) -> Result<Vec<u8>, Error> {
    if digest(&bytes) == expected {
        return Ok(bytes);
    }
    let text = String::from_utf8(bytes).unwrap_or_default();
    let restored = text.replace("\r\n", "\n");
    if digest(&restored) == expected {
        return Ok(restored.into_bytes());
    }
    formats::refuse_merge_markers(&text)?;
    if text.starts_with("version https://git-lfs") {
        return Err(invalid!("it is a Git LFS pointer; run `git lfs pull`"));
    }
    Err(invalid!(
        "it does not match its checksum, so it was cut short or altered"
    ))
}

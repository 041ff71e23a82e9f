//! The cache's files that `gc` may remove. Locks and crash marks are never among them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tuner_core::history::History;
use tuner_core::record;
use tuner_engine::store::Store;
use tuner_sys::lock::Lock;

use crate::error::Error;
use crate::known_results::{IMPORTED_EXTENSION, Imported};

/// The age up to which a file may belong to work that is still under way.
const RECENT: Duration = Duration::from_secs(3600);

/// One file, as it was when it was listed.
pub struct File {
    path: PathBuf,
    bytes: u64,
    /// The time since it was last written.
    pub age: Duration,
}

/// A file of measurements, which only tuning again can replace.
struct ResultFile {
    file: File,
    kernel: Option<String>,
    is_journal: bool,
    is_in_use: bool,
    /// The digests of the binaries that must stay as long as it does.
    needs: BTreeSet<String>,
    /// Those of its other candidates.
    tried: BTreeSet<String>,
}

/// The cache's content.
pub struct Inventory<'a> {
    store: &'a Store,
    /// Oldest first, as is `unneeded`.
    results: Vec<ResultFile>,
    /// The binaries and compile records that no result needs. They can be compiled again.
    unneeded: Vec<File>,
    /// The other binaries by digest, each with the number of results that need it.
    needed: HashMap<String, (File, usize)>,
    /// The size of all that is left.
    pub bytes: u64,
    /// How many files have been removed.
    pub removed: usize,
}

impl File {
    fn at(path: PathBuf) -> Option<Self> {
        let metadata = path.symlink_metadata().ok().filter(|it| it.is_file())?;
        Some(Self {
            bytes: metadata.len(),
            age: metadata.modified().ok()?.elapsed().unwrap_or_default(),
            path,
        })
    }

    fn name(&self) -> &str {
        let name = self.path.file_name();
        name.and_then(|name| name.to_str()).unwrap_or_default()
    }
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The files in `folder`, but for those that are still being written under a hidden name.
fn files_in(folder: &Path) -> impl Iterator<Item = File> + use<> {
    let files = paths_in(folder).filter_map(File::at);
    files.filter(|file| !file.name().starts_with('.') || file.age > RECENT)
}

/// The lock of `journal`, unless another process holds it.
fn try_lock(store: &Store, journal: &Path) -> Result<Option<Lock>, Error> {
    let path = store.lock_path(journal);
    let taken = Lock::private(&path).and_then(|lock| Ok(lock.try_take()?.then_some(lock)));
    taken.map_err(|error| Error::io(&path, error))
}

impl ResultFile {
    fn plain(file: File) -> Self {
        Self {
            file,
            kernel: None,
            is_journal: false,
            is_in_use: false,
            needs: BTreeSet::new(),
            tried: BTreeSet::new(),
        }
    }

    fn journal(store: &Store, file: File) -> Result<Self, Error> {
        let lock = try_lock(store, &file.path)?;
        let read = |path: &Path| std::fs::read(path).unwrap_or_default();
        let history = History::parse(&read(&file.path));
        let imported = read(&file.path.with_extension(IMPORTED_EXTENSION));
        let imported: Imported = record::decode(&imported).unwrap_or_default();

        let shapes = history.shapes.values();
        let verdicts = shapes.clone().flat_map(|known| &known.verdict);
        let of_rule = history.rule.iter().flat_map(|rule| &rule.verdicts);
        let verdicts = verdicts.chain(of_rule.map(|(_, verdict)| verdict));
        let winners = verdicts.map(|verdict| &verdict.winner.built);
        let needs = winners.chain(imported.iter().map(|(_, built)| built));
        let trials = shapes.flat_map(|known| known.trials());
        let tried = trials.flat_map(|trial| &trial.result.built);
        let mut journal = Self {
            needs: needs.map(|built| built.digest.clone()).collect(),
            tried: tried.map(|built| built.digest.clone()).collect(),
            kernel: history.header.map(|header| header.kernel),
            is_journal: true,
            is_in_use: lock.is_none(),
            file,
        };
        if journal.is_in_use {
            // Any candidate of a running search may still win.
            journal.needs.append(&mut journal.tried);
        }
        Ok(journal)
    }
}

impl<'a> Inventory<'a> {
    pub fn take(store: &'a Store) -> Result<Self, Error> {
        let folder = |name| store.root().join(name);
        // Listed before the journals are read, so that a new winner's binary is never among them.
        let binaries: Vec<_> = files_in(&folder("binaries")).collect();
        let mut unneeded: Vec<_> = files_in(&folder("compiles")).collect();

        let mut results: Vec<_> = files_in(&folder("retuned"))
            .map(ResultFile::plain)
            .collect();
        for file in paths_in(&folder("journals")).flat_map(|kernel| files_in(&kernel)) {
            if file.name().ends_with(".journal") {
                results.push(ResultFile::journal(store, file)?);
            }
        }
        let mut needed = HashMap::new();
        for file in binaries {
            let users = results.iter().filter(|it| it.needs.contains(file.name()));
            match users.count() {
                0 => unneeded.push(file),
                users => _ = needed.insert(file.name().to_owned(), (file, users)),
            }
        }
        results.sort_by_key(|result| Reverse(result.file.age));
        unneeded.sort_by_key(|file| Reverse(file.age));
        let mut inventory = Self {
            store,
            results,
            unneeded,
            needed,
            bytes: 0,
            removed: 0,
        };
        inventory.count_bytes();
        Ok(inventory)
    }

    fn count_bytes(&mut self) {
        let results = self.results.iter().map(|result| &result.file);
        let needed = self.needed.values().map(|(file, _)| file);
        let files = results.chain(needed).chain(&self.unneeded);
        self.bytes = files.map(|file| file.bytes).sum();
    }

    /// Leaves out all but the journals of `kernels`, and their binaries.
    pub fn narrow_to(&mut self, kernels: &[String]) {
        self.results
            .retain(|result| kernels.iter().any(|id| result.kernel.as_ref() == Some(id)));
        let results = || self.results.iter();
        self.unneeded
            .retain(|file| results().any(|result| result.tried.contains(file.name())));
        self.needed
            .retain(|digest, _| results().any(|result| result.needs.contains(digest)));
        self.count_bytes();
    }

    /// How many journals another process is writing.
    pub fn in_use(&self) -> usize {
        self.results.iter().filter(|it| it.is_in_use).count()
    }

    /// Removes each unneeded file that is `unwanted`, given the bytes left at its turn.
    pub fn remove_unneeded(&mut self, unwanted: impl Fn(&File, u64) -> bool) -> Result<(), Error> {
        // A search has compiled candidates that its journal does not name yet.
        let spares_recent = self.in_use() > 0;
        for file in std::mem::take(&mut self.unneeded) {
            if unwanted(&file, self.bytes) && !(spares_recent && file.age < RECENT) {
                self.remove(&file)?;
            }
        }
        Ok(())
    }

    /// The same for results, each with the binaries that only it needs.
    pub fn remove_results(&mut self, unwanted: impl Fn(&File, u64) -> bool) -> Result<(), Error> {
        for mut result in std::mem::take(&mut self.results) {
            let is_due = !result.is_in_use && unwanted(&result.file, self.bytes);
            if is_due && self.remove_if_idle(&result)? {
                continue;
            }
            result.is_in_use |= is_due;
            self.results.push(result);
        }
        Ok(())
    }

    fn remove_if_idle(&mut self, result: &ResultFile) -> Result<bool, Error> {
        let path = &result.file.path;
        let mut lock = None;
        if result.is_journal {
            lock = try_lock(self.store, path)?;
            let has_grown =
                File::at(path.clone()).is_some_and(|now| now.bytes != result.file.bytes);
            if lock.is_none() || has_grown {
                return Ok(false);
            }
            delete(&path.with_extension(IMPORTED_EXTENSION))?;
        }
        self.remove(&result.file)?;
        for digest in &result.needs {
            match self.needed.remove(digest) {
                Some((file, 1)) => self.remove(&file)?,
                Some((file, users)) => _ = self.needed.insert(digest.clone(), (file, users - 1)),
                None => {}
            }
        }
        drop(lock);
        Ok(true)
    }

    fn remove(&mut self, file: &File) -> Result<(), Error> {
        delete(&file.path)?;
        self.bytes -= file.bytes;
        self.removed += 1;
        Ok(())
    }
}

/// Deletes a file, unless another `gc` already has.
fn delete(path: &Path) -> Result<(), Error> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io(path, error)),
        _ => Ok(()),
    }
}

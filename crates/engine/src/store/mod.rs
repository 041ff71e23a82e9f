//! The cache on disk. All reads are verified, and no failure to write stops a build.

pub mod journal;
mod relatives;

use std::fs;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tuner_core::digest::{digest, digest_of};
use tuner_core::history::History;
use tuner_core::key::{Environment, PortableKey};
use tuner_core::plan::Plan;
use tuner_core::record;
use tuner_sys::fs::{Readers, write_atomically};

use crate::observer::{Event, Observer};

/// The cache's files.
pub struct Store {
    root: PathBuf,
    observer: Observer,
    warned: AtomicBool,
}

impl Store {
    /// The cache in `root`, which need not exist or be writable.
    pub fn new(root: PathBuf, observer: Observer) -> Self {
        Self {
            root,
            observer,
            warned: AtomicBool::new(false),
        }
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Passes a result on, and warns once if the cache could not be written or locked.
    pub fn tolerate<T>(&self, result: io::Result<T>) -> Option<T> {
        let warn = |error: &io::Error| {
            if !self.warned.swap(true, Ordering::Relaxed) {
                let text = format!(
                    "cannot write to or lock the cache in {}: {error}; results may not be kept. Set TUNER_CACHE_DIR to a writable folder",
                    self.root.display()
                );
                (self.observer)(Event::Warning(&text));
            }
        };
        result.inspect_err(warn).ok()
    }

    /// The folder of all journals of one portable key.
    pub fn kernel_folder(&self, plan: &Plan, key: &PortableKey) -> PathBuf {
        self.root.join("journals").join(format!(
            "{}-{}",
            plan.id().replace("::", "."),
            digest_of(key)
        ))
    }

    /// The journal of one key.
    pub fn journal_path(
        &self,
        plan: &Plan,
        key: &PortableKey,
        environment: &Environment,
    ) -> PathBuf {
        let named = Environment {
            headers: Vec::new(),
            ..environment.clone()
        };
        self.kernel_folder(plan, key)
            .join(format!("{}.journal", digest_of(&named)))
    }

    /// The compilers that the journals of `plan` were written with.
    pub fn compilers_used(&self, plan: &Plan, key: &PortableKey) -> Vec<String> {
        let compiler = |file: fs::DirEntry| {
            let line = io::BufReader::new(fs::File::open(file.path()).ok()?)
                .lines()
                .next()?;
            Some(
                History::parse(line.ok()?.as_bytes())
                    .header?
                    .environment
                    .compiler,
            )
        };
        let files = self.kernel_folder(plan, key).read_dir();
        files
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(compiler)
            .collect()
    }

    /// The lock that guards a journal. It lies apart, so that clearing journals never deletes it.
    pub fn lock_path(&self, journal: &Path) -> PathBuf {
        let name = journal.strip_prefix(&self.root).unwrap_or(journal);
        self.root
            .join("locks")
            .join(format!("{}.lock", digest_of(&name.to_string_lossy())))
    }

    /// The file whose change tells Cargo that a kernel has new results. Builds only watch it.
    pub fn stamp_path(&self, key: &PortableKey) -> PathBuf {
        self.root.join("stamps").join(digest_of(key))
    }

    /// Makes the next build of this kernel run its script again.
    pub fn touch_stamp(&self, key: &PortableKey) {
        self.write(&self.stamp_path(key), &[]);
    }

    /// The binary with this digest, if it is here and whole.
    pub fn binary(&self, name: &str) -> Option<Arc<[u8]>> {
        let is_digest = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bytes = fs::read(self.root.join("binaries").join(is_digest.then_some(name)?)).ok()?;
        (digest(&bytes) == name).then(|| bytes.into())
    }

    /// Keeps a binary under its digest.
    pub fn keep_binary(&self, digest: &str, bytes: &[u8]) {
        self.write(&self.root.join("binaries").join(digest), bytes);
    }

    /// The remembered result of a compile.
    pub fn recall<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let (stored_key, value): (String, T) =
            record::decode(&fs::read(self.root.join("compiles").join(key)).ok()?)?;
        (stored_key == key).then_some(value)
    }

    /// Remembers the result of a compile.
    pub fn remember(&self, key: &str, value: &impl Serialize) {
        self.write(
            &self.root.join("compiles").join(key),
            &record::encode(&(key, value)),
        );
    }

    /// The folder of the winners that programs found for themselves, for the key with this digest.
    pub fn retuned_folder(&self, key: &str) -> PathBuf {
        self.root.join("retuned").join(key)
    }

    /// Writes one of the cache's files whole.
    pub fn write(&self, path: &Path, bytes: &[u8]) {
        self.tolerate(write_atomically(path, bytes, Readers::Owner));
    }
}

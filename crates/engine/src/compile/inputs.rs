//! The files that a compile read from outside its plan, and whether they are still the same.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tuner_core::digest::{digest_of, short_digest};
use tuner_core::headers::HeadersRead;
use tuner_core::plan::Unit;
use tuner_sys::fs::Stamp;
use tuner_sys::sync::lock;

use super::has_include::{self, Text};
use super::source::Source;
use crate::store::Store;

/// In place of the digest of a header that the compiler could not find.
const MISSING: &str = "missing";

/// In place of the digest of a header that `__has_include` finds.
const FOUND: &str = "found";

/// In place of the digest of a file whose content at the time of the compile is not known.
const UNKNOWN: &str = "unknown";

/// What one compile depends on besides its plan and its compiler. Most compiles share theirs.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inputs {
    /// A digest of the rest but for the stamps, which names it in the cache.
    pub id: String,
    /// Each file that was read or found, with its digest, and the stamp that saves reading it again.
    files: Vec<(PathBuf, String, Option<[i64; 4]>)>,
    /// Paths at which there was no file, and where the compiler would find one.
    pub absent: BTreeSet<PathBuf>,
    /// See [`HeadersRead::system`].
    system: String,
    /// See [`HeadersRead::files`].
    named: BTreeMap<String, String>,
}

impl Inputs {
    /// The files that were read, or found by `__has_include`.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|(path, ..)| path)
    }

    /// As a journal holds them, for a compile of `unit` for `target`.
    pub fn of(&self, unit: &Unit, target: &str) -> HeadersRead {
        HeadersRead {
            unit: unit.clone(),
            target: target.into(),
            system: Some(self.system.clone()),
            files: self.named.clone(),
        }
    }
}

/// Whether `path` is a header of the system, a compiler or the CUDA toolkit. These are many, so
/// they share one digest.
fn is_system(path: &Path) -> bool {
    static TOOLKIT: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let folders = tuner_cuda::toolkit::include_folders();
        folders.iter().flat_map(|it| it.canonicalize()).collect()
    });
    let parts = [
        "/usr/include/",
        "/lib/gcc/",
        "/lib/gcc-cross/",
        "/lib/clang/",
        "/include/c++/",
    ];
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    let text = real.to_string_lossy();
    parts.iter().any(|part| text.contains(part)) || TOOLKIT.iter().any(|it| real.starts_with(it))
}

/// Makes and checks [`Inputs`]. It hashes a file only if its stamp is new.
pub struct InputCache {
    store: Arc<Store>,
    /// By path: the stamp, the digest at that stamp, and whether it is the system's.
    digests: Mutex<HashMap<PathBuf, (Stamp, String, bool)>>,
    /// By ID; `None` for those that no longer hold.
    checked: Mutex<HashMap<String, Option<Arc<Inputs>>>>,
}

impl InputCache {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            digests: Mutex::default(),
            checked: Mutex::default(),
        }
    }

    /// The inputs of a compile of `source` that began at `start`, read `headers` and could not find
    /// `missing`.
    pub fn record(
        &self,
        source: &Source,
        headers: &[PathBuf],
        missing: Option<&str>,
        start: SystemTime,
    ) -> Arc<Inputs> {
        let search = &*source.search;
        let mut absent = search.absent(&source.plan, headers, missing);
        let mut files = Vec::new();
        let mut add_file = |path: &PathBuf| {
            let hashed = self.hash(path);
            let is_system = hashed.as_ref().is_some_and(|it| it.2);
            let (digest, stamp) = match hashed {
                Some((stamp, digest, _)) if !stamp.changed_since(start) => (digest, Some(stamp.0)),
                _ => (UNKNOWN.into(), None),
            };
            files.push((path.clone(), digest.clone(), stamp));
            (digest, is_system)
        };
        // Headers of one name stay in the order of reading, so that they cannot trade contents.
        let [mut system, mut named] = [const { BTreeMap::<String, Vec<String>>::new() }; 2];
        let mut seen = HashSet::new();
        let paths = headers.iter().chain(&search.response_files);
        for path in paths.filter(|&path| seen.insert(path)) {
            let (digest, is_system) = add_file(path);
            let list = if is_system { &mut system } else { &mut named };
            list.entry(search.name(path)).or_default().push(digest);
        }
        if let Some(name) = missing {
            named.entry(name.into()).or_default().push(MISSING.into());
        }
        for (name, places) in has_include::asked_for(&self.texts(source, headers), search) {
            let name = format!("__has_include({name})");
            named.insert(name.clone(), vec![MISSING.into()]);
            for path in places {
                if !path.is_file() {
                    absent.extend((!path.exists()).then_some(path));
                    continue;
                }
                let (digest, is_system) = add_file(&path);
                let list = if is_system { &mut system } else { &mut named };
                let answer = if digest == UNKNOWN { UNKNOWN } else { FOUND };
                list.insert(name.clone(), vec![answer.into()]);
            }
        }
        let joined = |(name, digests): (_, Vec<_>)| (name, digests.join(" "));
        let named: BTreeMap<_, _> = named.into_iter().map(joined).collect();
        let system = digest_of(&system);
        let paths: Vec<_> = files.iter().map(|(path, ..)| path).collect();
        let id = digest_of(&("inputs", paths, &absent, &system, &named));
        let mut checked = lock(&self.checked);
        if let Some(Some(known)) = checked.get(&id) {
            return known.clone();
        }
        let inputs = Arc::new(Inputs {
            id: id.clone(),
            files,
            absent,
            system,
            named,
        });
        self.store.remember(&id, &*inputs);
        checked.insert(id, Some(inputs.clone()));
        inputs
    }

    /// The text of the plan's files, and of those of `headers` that are not the system's.
    pub fn texts<'a>(&self, source: &Source, headers: &'a [PathBuf]) -> Vec<Text<'a>> {
        let read = |path: &'a PathBuf| {
            self.hash(path).filter(|(.., is_system)| !is_system)?;
            let bytes = std::fs::read(path).ok()?;
            Some((String::from_utf8_lossy(&bytes).into(), path.parent()))
        };
        let own = source.plan.kernel().code.files.values();
        let own = own.map(|text| (text.clone(), None));
        own.chain(headers.iter().filter_map(read)).collect()
    }

    /// Whether `path` is not the system's, and was written or replaced after `time`.
    pub fn is_newer(&self, path: &Path, time: SystemTime) -> bool {
        self.hash(path)
            .is_some_and(|(stamp, _, is_system)| !is_system && stamp.changed_since(time))
    }

    /// The inputs with this ID, if a compile would read the same now.
    pub fn recall(&self, id: &str) -> Option<Arc<Inputs>> {
        let mut checked = lock(&self.checked);
        let entry = checked.entry(id.into());
        entry.or_insert_with(|| self.check(id)).clone()
    }

    fn check(&self, id: &str) -> Option<Arc<Inputs>> {
        let mut inputs: Inputs = self.store.recall(id)?;
        if inputs.absent.iter().any(|path| path.is_file()) {
            return None;
        }
        let mut has_new_stamps = false;
        for (path, digest, stamp) in &mut inputs.files {
            if Some(Stamp::of(path).ok()?.0) != *stamp {
                let (now, ..) = self.hash(path).filter(|(_, now, _)| now == digest)?;
                (*stamp, has_new_stamps) = (Some(now.0), true);
            }
        }
        if has_new_stamps {
            self.store.remember(id, &inputs);
        }
        Some(Arc::new(inputs))
    }

    fn hash(&self, path: &Path) -> Option<(Stamp, String, bool)> {
        let stamp = Stamp::of(path).ok()?;
        // Held throughout, so that compiles that end together hash their headers once.
        let mut digests = lock(&self.digests);
        if let Some(known) = digests.get(path).filter(|known| known.0 == stamp) {
            return Some(known.clone());
        }
        let bytes = std::fs::read(path).ok()?;
        let digest = match bytes.contains(&b'\r').then(|| str::from_utf8(&bytes)) {
            Some(Ok(text)) => short_digest(text.replace("\r\n", "\n")),
            _ => short_digest(&bytes),
        };
        let hashed = (Stamp::of(path).ok()?, digest, is_system(path));
        digests.insert(path.into(), hashed.clone());
        Some(hashed)
    }
}

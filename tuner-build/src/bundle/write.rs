//! Writing a bundle's entries. Equal content gives equal bytes.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tuner_core::device::Device;
use tuner_core::digest::{digest, digest_of};
use tuner_core::headers::HeadersRead;
use tuner_core::key::{Environment, PortableKey};
use tuner_core::record::{self, NamedConfig, NamedShape, Record, RuleRecord, Trial, Verdict};
use tuner_core::trial::{Binary, BinaryInfo};
use tuner_sys::fs::{Readers, write_atomically};

use super::formats::{self, MAX_FILE_MIB};
use super::index::{BinaryFile, Index, ShapeResult, Tools, TrialsFile};
use super::{Entry, INDEX_FILE, text};
use crate::error::{Error, error};

/// Keeps a repository's own rules for text from touching the binaries.
const ATTRIBUTES: &str = "*.bin binary\n";

/// An entry that is being put together.
pub(crate) struct Draft<'a> {
    index: Index,
    /// The environments that have come, each with the position of its search.
    environments: Vec<(&'a Environment, usize)>,
    files: BTreeMap<String, Arc<[u8]>>,
    /// By config and file.
    binaries: BTreeMap<(NamedConfig, String), Vec<BinaryInfo>>,
    trials: BTreeMap<NamedShape, &'a [Trial]>,
    max_file_bytes: usize,
}

/// An entry that is ready to be written, and that readers accept.
pub(crate) struct Finished {
    pub entry: Entry,
    text: String,
}

impl<'a> Draft<'a> {
    pub fn new(kernel: String, sources: PortableKey, device: Device) -> Self {
        Self {
            index: Index {
                kernel,
                device,
                sources,
                searches: Vec::new(),
                rule: None,
                binaries: Vec::new(),
                trials: Vec::new(),
            },
            environments: Vec::new(),
            files: BTreeMap::new(),
            binaries: BTreeMap::new(),
            trials: BTreeMap::new(),
            max_file_bytes: MAX_FILE_MIB << 20,
        }
    }

    pub fn add_shape(
        &mut self,
        shape: NamedShape,
        environment: &'a Environment,
        verdict: Option<Verdict>,
        trials: &'a [Trial],
    ) {
        self.trials.insert(shape.clone(), trials);
        let mut known = self.environments.iter();
        let known = known.find(|(it, _)| std::ptr::eq(*it, environment));
        let at = known.map(|&(_, at)| at).unwrap_or_else(|| {
            let at = self.index.search_with(Tools {
                compiler: environment.compiler.clone(),
                system_headers: environment.system_headers.clone(),
                method: environment.method,
                headers: HeadersRead::portable(&environment.headers),
            });
            self.environments.push((environment, at));
            at
        });
        (self.index.searches[at].shapes).push(ShapeResult { shape, verdict });
    }

    /// Adds a rule. Its verdicts are those that come through [`Self::add_shape`].
    pub fn add_rule(&mut self, record: &RuleRecord) {
        self.index.rule = Some(RuleRecord {
            verdicts: Vec::new(),
            ..record.clone()
        });
    }

    /// Adds a binary, unless it is too large for a bundle. Returns whether it was.
    pub fn add_binary(&mut self, config: NamedConfig, Binary { built, bytes }: Binary) -> bool {
        let is_too_large = bytes.len() > self.max_file_bytes;
        if !bytes.is_empty() && !is_too_large {
            let file = format!("{}-{:.16}.bin", slug(&built.target), built.digest);
            self.files.insert(file.clone(), bytes);
            let listed = self.binaries.entry((config, file)).or_default();
            if !listed.contains(&built) {
                listed.push(built);
            }
        }
        is_too_large
    }

    /// The lines of all trials, in as few files as hold them.
    fn trial_files(&self) -> Vec<Vec<u8>> {
        let mut files = Vec::<Vec<u8>>::new();
        for (shape, trials) in &self.trials {
            for trial in *trials {
                let line = record::encode(&Record::Trial(shape.clone(), trial.clone()));
                match files.last_mut() {
                    Some(file) if file.len() + line.len() <= self.max_file_bytes => {
                        file.extend_from_slice(&line);
                    }
                    _ => files.push(line),
                }
            }
        }
        files
    }

    /// The entry, at its place in the bundle in `root`.
    pub fn finish(self, root: &Path) -> Result<Finished, Error> {
        let trial_files = self.trial_files();
        let (mut index, mut files) = (self.index, self.files);
        for search in &mut index.searches {
            search.shapes.sort_by(|a, b| a.shape.cmp(&b.shape));
        }
        (index.searches).sort_by(|a, b| a.shapes[0].shape.cmp(&b.shapes[0].shape));
        for ((config, file), all) in self.binaries {
            index
                .binaries
                .extend(all.into_iter().map(|built| BinaryFile {
                    file: file.clone(),
                    config: config.clone(),
                    built,
                }));
        }
        for trials in trial_files {
            let digest = digest(&trials);
            let file = format!("trials-{digest:.16}.journal");
            files.insert(file.clone(), trials.into());
            index.trials.push(TrialsFile { file, digest });
        }
        // A name alone does not tell a GPU from its MIG instances, or a CPU from a virtual one.
        let device = &index.device;
        let identity = digest_of(device);
        let folder = root
            .join(index.kernel.replace("::", "."))
            .join(format!("{:.60}-{identity:.8}", slug(&device.name)));
        let text = text::of(&index);
        formats::parse(text.as_bytes()).map_err(|cause| {
            error!(
                "cannot export `{}` on {}, because a build would refuse its index: {cause}\n\
                 help: name the other kernels with `--kernel`",
                index.kernel, device.name
            )
        })?;
        let entry = Entry {
            folder,
            index,
            files,
        };
        Ok(Finished { entry, text })
    }
}

impl Finished {
    /// Writes it in the bundle in `root`. Files are named by their content and the index comes
    /// last, so a reader, or an interruption, finds the old entry or the new one.
    pub fn write(&self, root: &Path) -> Result<(), Error> {
        let Entry { folder, files, .. } = &self.entry;
        std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, error))?;
        let attributes = root.join(".gitattributes");
        if !attributes.exists() {
            replace(&attributes, ATTRIBUTES.as_bytes())?;
        }
        for (name, bytes) in files {
            replace(&folder.join(name), bytes)?;
        }
        replace(&folder.join(INDEX_FILE), self.text.as_bytes())
    }
}

impl Entry {
    /// Deletes its files, except those that `successor`, the new entry in its folder, also has.
    pub fn remove(&self, successor: Option<&Self>) -> Result<(), Error> {
        let kept: HashSet<_> = successor.into_iter().flat_map(Self::paths).collect();
        for path in self.paths().filter(|path| !kept.contains(path)) {
            std::fs::remove_file(&path).map_err(|error| Error::io(&path, error))?;
        }
        // It stays if anything is left in it.
        _ = std::fs::remove_dir(&self.folder);
        Ok(())
    }

    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.files.keys().map(String::as_str);
        let names = std::iter::once(INDEX_FILE).chain(names);
        names.map(|name| self.folder.join(name))
    }
}

/// Writes a file whole. One that is already right is left, so that Cargo sees no change.
fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    if std::fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    write_atomically(path, bytes, Readers::Anyone).map_err(|error| Error::io(path, error))
}

fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-").to_lowercase()
}

#[cfg(test)]
mod tests;

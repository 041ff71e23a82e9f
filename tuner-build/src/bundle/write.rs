//! Writing a bundle's entries. Equal content gives equal bytes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tuner_core::device::Device;
use tuner_core::digest::{digest, digest_of};
use tuner_core::headers::HeadersRead;
use tuner_core::key::{Environment, PortableKey};
use tuner_core::record::{self, NamedConfig, NamedShape, Record, Trial, Verdict};
use tuner_core::trial::Binary;
use tuner_sys::fs::{Readers, write_atomically};

use super::index::{self, BinaryFile, FORMAT, Index, ShapeResult, TrialsFile};
use super::{Entry, INDEX_FILE};
use crate::error::Error;

/// Keeps a repository's own rules for text from touching the binaries.
const ATTRIBUTES: &str = "*.bin binary\n";

/// The longest list or table that stays on one line of an index.
const LINE_WIDTH: usize = 100;

/// An entry that is being put together.
pub(crate) struct Draft {
    index: Index,
    files: BTreeMap<String, Arc<[u8]>>,
    trials: BTreeMap<NamedShape, Vec<u8>>,
}

impl Draft {
    pub fn new(kernel: String, sources: PortableKey, device: Device) -> Self {
        Self {
            index: Index {
                kernel,
                device,
                sources,
                shapes: Vec::new(),
                binaries: Vec::new(),
                trials: None,
            },
            files: BTreeMap::new(),
            trials: BTreeMap::new(),
        }
    }

    pub fn add_shape(
        &mut self,
        shape: NamedShape,
        environment: &Environment,
        verdict: Option<Verdict>,
        trials: &[Trial],
    ) {
        let line = |trial: &Trial| record::encode(&Record::Trial(shape.clone(), trial.clone()));
        self.trials
            .insert(shape.clone(), trials.iter().flat_map(line).collect());
        self.index.shapes.push(ShapeResult {
            shape,
            compiler: environment.compiler.clone(),
            system_headers: environment.system_headers.clone(),
            method: environment.method,
            headers: HeadersRead::portable(&environment.headers),
            verdict,
        });
    }

    pub fn add_binary(&mut self, config: NamedConfig, Binary { built, bytes }: Binary) {
        let is_listed = |other: &BinaryFile| other.config == config && other.built == built;
        if bytes.is_empty() || self.index.binaries.iter().any(is_listed) {
            return;
        }
        let file = format!("{}-{:.16}.bin", slug(&built.target), built.digest);
        self.files.insert(file.clone(), bytes);
        self.index.binaries.push(BinaryFile {
            file,
            config,
            built,
        });
    }

    /// The entry, at its place in the bundle in `root`.
    pub fn finish(self, root: &Path) -> Entry {
        let (mut index, mut files) = (self.index, self.files);
        index.shapes.sort_by(|a, b| a.shape.cmp(&b.shape));
        index
            .binaries
            .sort_by(|a, b| (&a.config, &a.file).cmp(&(&b.config, &b.file)));
        let trials: Vec<u8> = self.trials.into_values().flatten().collect();
        if !trials.is_empty() {
            let digest = digest(&trials);
            let file = format!("trials-{digest:.16}.journal");
            files.insert(file.clone(), trials.into());
            index.trials = Some(TrialsFile { file, digest });
        }
        // A name alone does not tell a GPU from its MIG instances, or a CPU from a virtual one.
        let device = &index.device;
        let identity = digest_of(device);
        let folder = root
            .join(index.kernel.replace("::", "."))
            .join(format!("{:.60}-{identity:.8}", slug(&device.name)));
        Entry {
            folder,
            index,
            files,
        }
    }
}

impl Entry {
    /// Writes it in the bundle in `root`. Files are named by their content and the index comes
    /// last, so a reader, or an interruption, finds the old entry or the new one.
    pub fn write(&self, root: &Path) -> Result<(), Error> {
        std::fs::create_dir_all(&self.folder).map_err(|error| Error::io(&self.folder, error))?;
        let attributes = root.join(".gitattributes");
        if !attributes.exists() {
            replace(&attributes, ATTRIBUTES.as_bytes())?;
        }
        for (name, bytes) in &self.files {
            replace(&self.folder.join(name), bytes)?;
        }
        replace(&self.folder.join(INDEX_FILE), text(&self.index).as_bytes())
    }

    /// Deletes its files, except those that `successor`, the new entry in its folder, also has.
    pub fn remove(&self, successor: Option<&Self>) -> Result<(), Error> {
        let kept: Vec<_> = successor.into_iter().flat_map(Self::paths).collect();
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

fn text(index: &Index) -> String {
    let mut value = serde_json::to_value(index).expect("an index holds only text and numbers");
    value.sort_all_objects();
    let body = lay_out(&value, Some(0));
    let fields = body.strip_prefix('{').expect("an index is an object");
    let with = |checksum: &str| {
        format!("{{\n  \"format\": {FORMAT},\n  \"checksum\": \"{checksum}\",{fields}\n")
    };
    with(&index::checksum(&with("")))
}

/// JSON at `depth`, or on one line. Short lists and tables stay whole, so that a config is one
/// line of a diff.
fn lay_out(value: &Value, depth: Option<usize>) -> String {
    let (open, close, items): (_, _, Vec<_>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|item| (None, item)).collect()),
        Value::Object(fields) => ('{', '}', fields.iter().map(|(k, v)| (Some(k), v)).collect()),
        scalar => return scalar.to_string(),
    };
    let parts = |depth| {
        let part = |&(key, item): &(Option<&String>, &Value)| match key {
            Some(key) => format!("{}: {}", Value::from(key.as_str()), lay_out(item, depth)),
            None => lay_out(item, depth),
        };
        items.iter().map(part).collect::<Vec<_>>()
    };
    let line = format!("{open}{}{close}", parts(None).join(", "));
    let Some(depth) = depth.filter(|_| line.len() > LINE_WIDTH) else {
        return line;
    };
    let margin = "  ".repeat(depth);
    let lines = parts(Some(depth + 1)).join(&format!(",\n{margin}  "));
    format!("{open}\n{margin}  {lines}\n{margin}{close}")
}

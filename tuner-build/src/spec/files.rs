//! The files that a spec names, each read once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use tuner_core::digest::digest;
use tuner_core::plan::{DataFile, Element, ValueType};
use tuner_core::source_text::{SourceText, clean};

use super::node::Node;
use super::problem::{Parsed, Problem, nearest};
use super::{npy, variables};

const MAX_SOURCE_FILE_BYTES: u64 = 16 << 20;
const MAX_DATA_BYTES: u64 = 1 << 30;

pub(super) struct Files {
    /// The folder of the spec.
    pub root: PathBuf,
    /// Every file that was read.
    pub watched: BTreeSet<PathBuf>,
    /// The shape files that are not recorded yet.
    pub awaited: BTreeSet<PathBuf>,
    sources: BTreeMap<PathBuf, Rc<SourceText>>,
    arrays: BTreeMap<(PathBuf, &'static str, bool), DataFile>,
    /// The folders that Cargo's variables name. Each one's path differs from build to build, so plans
    /// know it by a made-up path in the package: that path, and the real one.
    aliases: BTreeMap<PathBuf, PathBuf>,
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            watched: BTreeSet::new(),
            awaited: BTreeSet::new(),
            sources: BTreeMap::new(),
            arrays: BTreeMap::new(),
            aliases: BTreeMap::new(),
        }
    }

    /// The path that `text` in `node` names, from the package's folder unless it is absolute. If it starts
    /// with a variable, it is a made-up path.
    pub fn path(&mut self, node: &Node, text: &str) -> Parsed<String> {
        let expanded = variables::expand(node, text)?;
        let Some((name, folder)) = variables::leading(node, text, &self.root)? else {
            return Ok(expanded);
        };
        let real = join(&self.root, expanded);
        // The variable may name a file, and `..` may lead out of its folder.
        let holds = |(_, it): &(usize, &Path)| real.starts_with(it) && !it.is_file();
        let (levels, base) = (folder.ancestors().enumerate().find(holds)).unwrap_or((0, &folder));
        let alias = format!("{name}{}", "_PARENT".repeat(levels));
        self.aliases.insert(self.root.join(&alias), base.into());
        let below = real.strip_prefix(base).unwrap_or(&real).iter();
        Ok(below.fold(alias, |path, part| format!("{path}/{}", part.display())))
    }

    /// Where the file or folder at `path` really is.
    pub fn real(&self, path: &Path) -> PathBuf {
        let real = |(alias, real): (_, &PathBuf)| Some(real.join(path.strip_prefix(alias).ok()?));
        self.aliases.iter().find_map(real).unwrap_or(path.into())
    }

    pub fn source(&mut self, path: &Path) -> io::Result<Rc<SourceText>> {
        if let Some(source) = self.sources.get(path) {
            return Ok(source.clone());
        }
        let real = self.real(path);
        let bytes = read_limited(&real, MAX_SOURCE_FILE_BYTES)?;
        if is_utf16(&bytes) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it is UTF-16"));
        }
        let source = Rc::new(SourceText::new(clean(&String::from_utf8_lossy(&bytes))));
        self.sources.insert(path.to_owned(), source.clone());
        // What the build script itself writes would look changed after every run.
        if std::env::var_os(variables::OUT_DIR)
            .is_none_or(|it| it.is_empty() || !real.starts_with(it))
        {
            self.watched.insert(real);
        }
        Ok(source)
    }

    /// The `.npy` file that `node` names, which must hold `element`s. They make up `item`s.
    pub fn array(&mut self, node: &Node, element: Element, item: &ValueType) -> Parsed<DataFile> {
        let name = node.text()?;
        let path = self.root.join(name);
        let in_pairs = item.size() == 2 * element.size();
        let key = (path.clone(), element.name(), in_pairs);
        if let Some(file) = self.arrays.get(&key) {
            return Ok(file.clone());
        }
        let bytes = read_limited(&path, MAX_DATA_BYTES)
            .map_err(|error| self.unreadable(node, &path, &error))?;
        let offset = npy::data_offset(node, &bytes, element, in_pairs)?;
        let file = DataFile {
            path: self.relative(&path).components().collect(),
            offset: offset as u64,
            bytes: (bytes.len() - offset) as u64,
            digest: digest(&bytes[offset..]),
        };
        self.arrays.insert(key, file.clone());
        self.watched.insert(path);
        Ok(file)
    }

    /// `path` as the user knows it.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// `path`, which `node` led to, cannot be read.
    pub fn unreadable(&self, node: &Node, path: &Path, error: &io::Error) -> Problem {
        let path = &self.real(path);
        let shown = self.relative(path);
        let help = match error.kind() {
            io::ErrorKind::NotFound => match similar_name(path) {
                Some(name) => format!("did you mean `{}`?", shown.with_file_name(name).display()),
                None => "check the path, which starts from the folder of tuner.toml".to_owned(),
            },
            io::ErrorKind::InvalidData => "save it as UTF-8".to_owned(),
            io::ErrorKind::FileTooLarge => "use a smaller file".to_owned(),
            _ => "name a file that this user can read".to_owned(),
        };
        node.problem(format!("cannot read `{}`: {error}", shown.display()), help)
    }
}

/// The name of a file beside `path` that differs from it by a typo.
fn similar_name(path: &Path) -> Option<String> {
    let entries = fs::read_dir(path.parent()?).ok()?.flatten();
    let mut names: Vec<_> = entries
        .flat_map(|entry| entry.file_name().into_string())
        .collect();
    names.sort();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    nearest(path.file_name()?.to_str()?, &names).map(str::to_owned)
}

/// Reads a regular file of at most `most` bytes.
pub(super) fn read_limited(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > most {
        let message = format!("it is larger than the limit of {} MiB", most >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    fs::read(path)
}

/// Whether `bytes` start with UTF-16's byte-order mark, or with an ASCII letter in UTF-16.
pub(super) fn is_utf16(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]
    )
}

/// `folder` and `name` joined, with each `..` resolved by name alone.
pub(super) fn join(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    let mut path = PathBuf::new();
    for part in folder.join(name).components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
    }
    path
}

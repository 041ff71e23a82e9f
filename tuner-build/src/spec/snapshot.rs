//! A kernel's source and every header that it may include.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tuner_core::digest::digest;
use tuner_core::plan::Code;
use tuner_core::source_text::{Include, SourceText};
use tuner_sys::fs::portable_name;

use super::files::{Files, join};
use super::node::Node;
use super::problem::{Limit, Parsed};

const MAX_FILES: Limit = Limit(16384, "included files");
const MAX_MEBIBYTES: Limit = Limit(64, "MiB of source");

const FOLDER_FLAGS: [&str; 3] = ["-I", "--include-path", "-isystem"];
const HEADER_FLAGS: [&str; 2] = ["-include", "--pre-include"];
const HEADER_EXTENSIONS: [&str; 11] = [
    "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "tcc", "def",
];

pub(super) struct Snapshot {
    /// Its `files`, `main`, `include`, `external_headers` and `flags`.
    pub code: Code,
    /// Every file that was found, by the name that the user knows; the source is first.
    pub texts: Vec<(String, Rc<SourceText>)>,
}

/// A file or folder. An external one was reached by an absolute path, and stays where it is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    path: PathBuf,
    external: bool,
}

#[derive(Default)]
struct Search {
    folders: Vec<Location>,
    /// Files in the order of their discovery.
    found: Vec<Location>,
    seen: BTreeSet<Location>,
    /// Folders that an `#include` starts from or climbs to, which the snapshot must hold.
    passed: BTreeSet<PathBuf>,
    /// The names that an include folder was found to hold. Libraries repeat theirs very often.
    in_folders: BTreeSet<String>,
    took_all_headers: bool,
}

impl Snapshot {
    /// Reads `source`, and the `include` and `flags` of `kernel`.
    pub fn take(kernel: &Node, source: &Node, files: &mut Files) -> Parsed<Self> {
        let mut search = Search::default();
        search.add(Location {
            path: join(&files.root, source.text()?),
            external: false,
        });
        for node in kernel.items_of("include") {
            search.add_folder(node, node.text()?, &files.root)?;
        }
        let flags = search.read_flags(kernel.items_of("flags"), &files.root)?;

        let (mut texts, mut bytes) = (Vec::new(), 0);
        while let Some(file) = search.found.get(texts.len()).cloned() {
            MAX_FILES.check(&source.span, search.found.len())?;
            let text = (files.source(&file.path))
                .map_err(|error| files.unreadable(source, &file.path, &error))?;
            bytes += text.text.len();
            MAX_MEBIBYTES.check(&source.span, bytes.div_ceil(1 << 20))?;
            for include in &text.includes {
                search.follow(&file, include);
            }
            texts.push((files.relative(&file.path).display().to_string(), text));
        }
        let code = Code {
            flags,
            ..search.into_code(&texts, &files.root)
        };
        Ok(Self { code, texts })
    }
}

impl Search {
    fn add(&mut self, file: Location) {
        if self.seen.insert(file.clone()) {
            self.found.push(file);
        }
    }

    fn add_folder(&mut self, node: &Node, name: &str, root: &Path) -> Parsed<()> {
        let path = join(root, name);
        // An absolute folder may be a toolkit's, and a build must succeed without one.
        let external = Path::new(name).has_root() && !path.starts_with(root);
        if !external && !path.is_dir() {
            let help = "check the path, which starts from the folder of tuner.toml";
            return Err(node.problem(format!("there is no folder `{name}`"), help));
        }
        let folder = Location { path, external };
        if !self.folders.contains(&folder) {
            self.folders.push(folder);
        }
        Ok(())
    }

    /// Takes in the folders and headers that `nodes` name, and returns all flags but the folders.
    fn read_flags(&mut self, nodes: &[Node], root: &Path) -> Parsed<Vec<String>> {
        let (mut flags, mut headers) = (Vec::new(), Vec::new());
        let mut nodes = nodes.iter();
        while let Some(node) = nodes.next() {
            let flag = node.text()?;
            if flag.trim().is_empty() || flag.contains(char::is_control) {
                let message = "a flag is empty or holds a control character";
                return Err(node.problem(message, "give each flag as one plain string"));
            }
            let mut known = FOLDER_FLAGS.iter().chain(&HEADER_FLAGS);
            let Some(name) = known.find(|name| flag.starts_with(**name)) else {
                flags.push(flag.to_owned());
                continue;
            };
            let attached = flag[name.len()..].trim_start_matches(['=', ' ']);
            let value = match attached {
                "" => nodes.next().map(Node::text).ok_or_else(|| {
                    node.problem(format!("`{name}` has no path"), "add one after it")
                })??,
                attached => attached,
            };
            if FOLDER_FLAGS.contains(name) {
                self.add_folder(node, value, root)?;
                continue;
            }
            flags.push(flag.to_owned());
            flags.extend(attached.is_empty().then(|| value.to_owned()));
            headers.push((node, value));
        }
        for (node, name) in headers {
            // Compilers look in the working folder, which is not the package's.
            if !self.find_in_folders(name) && root.join(name).is_file() {
                self.add_folder(node, ".", root)?;
                self.find_in_folders(name);
            }
        }
        Ok(flags)
    }

    fn follow(&mut self, from: &Location, include: &Include) {
        let mut here = from.clone();
        here.path.pop();
        match include {
            Include::Quoted(name) if self.find(&here, name) => {}
            Include::Quoted(name) => drop(self.find_in_folders(name)),
            Include::Angled(name) => {
                self.find(&here, name);
                self.find_in_folders(name);
            }
            Include::Computed if from.external || self.took_all_headers => {}
            Include::Computed => {
                self.took_all_headers = true;
                let mut beside_source = self.found[0].clone();
                beside_source.path.pop();
                let folders = [&[beside_source], &self.folders[..]].concat();
                for folder in folders.into_iter().filter(|folder| !folder.external) {
                    self.add_headers(&folder.path);
                    let holds = |file: &Location| file.path.starts_with(&folder.path);
                    if self.found.iter().any(holds) {
                        self.passed.insert(folder.path);
                    }
                }
            }
        }
    }

    fn find_in_folders(&mut self, name: &str) -> bool {
        if self.in_folders.contains(name) {
            return true;
        }
        let found = (self.folders.clone().iter()).any(|folder| self.find(folder, name));
        self.in_folders.extend(found.then(|| name.to_owned()));
        found
    }

    fn find(&mut self, folder: &Location, name: &str) -> bool {
        if !folder.path.join(name).is_file() {
            return false;
        }
        let path = join(&folder.path, name);
        let external = folder.external || Path::new(name).has_root();
        if !external {
            let parts = Path::new(name).iter();
            let climb = PathBuf::from_iter(parts.take_while(|part| *part == "." || *part == ".."));
            self.passed.insert(join(&folder.path, climb));
            self.passed.insert(folder.path.clone());
        }
        self.add(Location { path, external });
        true
    }

    /// Adds the headers under `folder`, but for hidden ones and those in Cargo's output.
    fn add_headers(&mut self, folder: &Path) {
        let entries = fs::read_dir(folder).into_iter().flatten();
        let mut entries: Vec<_> = entries.flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if self.found.len() > MAX_FILES.0
                || entry.file_name().to_string_lossy().starts_with('.')
            {
                continue;
            }
            let extension = path.extension().unwrap_or_default();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if entry.file_name() != "target" && !path.join("CACHEDIR.TAG").exists() {
                    self.add_headers(&path);
                }
            } else if HEADER_EXTENSIONS.iter().any(|known| extension == *known) && path.is_file() {
                let external = false;
                self.add(Location { path, external });
            }
        }
    }

    fn into_code(self, texts: &[(String, Rc<SourceText>)], root: &Path) -> Code {
        let internal = self.found.iter().filter(|file| !file.external);
        let mut held: Vec<&Path> = internal.filter_map(|file| file.path.parent()).collect();
        held.extend(self.passed.iter().map(PathBuf::as_path));
        let holds_all = |base: &&Path| held.iter().all(|folder| folder.starts_with(base));
        let mut bases = std::iter::once(root).chain(held[0].ancestors());
        let base = bases.find(holds_all).unwrap_or(root);
        let name = |path: &Path| match portable_name(path.strip_prefix(base).unwrap_or(path)) {
            name if name.is_empty() => ".".to_owned(),
            name => name,
        };

        let (mut files, mut external) = (BTreeMap::new(), String::new());
        for (file, (_, source)) in self.found.iter().zip(texts) {
            if file.external {
                external += &source.text;
                external.push('\0');
            } else {
                files.insert(name(&file.path), source.text.clone());
            }
        }
        let include = |folder: &Location| match folder.external {
            true => Some(folder.path.to_string_lossy().into_owned()),
            false => self
                .passed
                .contains(&folder.path)
                .then(|| name(&folder.path)),
        };
        Code {
            files,
            main: name(&self.found[0].path),
            include: self.folders.iter().filter_map(include).collect(),
            external_headers: if external.is_empty() {
                external
            } else {
                digest(external)
            },
            ..Code::default()
        }
    }
}

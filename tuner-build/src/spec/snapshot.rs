//! A kernel's sources and every header that they may include.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tuner_core::digest::digest;
use tuner_core::plan::Code;
use tuner_core::rust_text;
use tuner_core::source_text::{Include, SourceText};
use tuner_sys::fs::portable_name;

use super::declarations::Declarations;
use super::files::{Files, join};
use super::node::Node;
use super::problem::{Limit, Parsed};
use super::variables;

const MAX_FILES: Limit = Limit(16384, "included files");
const MAX_MEBIBYTES: Limit = Limit(64, "MiB of source");

pub(super) const FOLDER_FLAGS: [&str; 3] = ["-I", "--include-path", "-isystem"];
pub(super) const HEADER_FLAGS: [&str; 2] = ["-include", "--pre-include"];
const HEADER_EXTENSIONS: [&str; 11] = [
    "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tpp", "tcc", "def",
];

pub(super) struct Snapshot {
    /// Its `files`, `main`, `include`, `external_headers`, `flags` and `written_flags`.
    pub code: Code,
    /// Every file that was found, by the name that the user knows; the sources are first.
    pub texts: Vec<(String, Rc<SourceText>)>,
    /// Each source as the spec writes it, with its name in `code` and its place in `texts`.
    sources: Vec<(String, String, usize)>,
}

/// A file or folder. An external one was reached by an absolute path, and stays where it is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    path: PathBuf,
    external: bool,
}

/// [`Code::flags`] and [`Code::written_flags`].
type Flags = (Vec<String>, Vec<(usize, String)>);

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
    /// Reads `sources`, the first of which is the main one, and the `include` and `flags` of `kernel`.
    pub fn take(kernel: &Node, sources: &[&Node], files: &mut Files) -> Parsed<Self> {
        let (mut search, mut places) = (Search::default(), Vec::new());
        for source in sources {
            let path = join(&files.root.clone(), files.path(source, source.text()?)?);
            (files.source(&path)).map_err(|error| files.unreadable(source, &path, &error))?;
            let external = false;
            let location = Location { path, external };
            search.add(location.clone());
            places.extend(search.found.iter().position(|it| *it == location));
        }
        for node in kernel.items_of("include") {
            search.add_folder(node, node.text()?, files)?;
        }
        let (flags, written_flags) = search.read_flags(kernel.items_of("flags"), files)?;

        let source = sources[0];
        let (mut texts, mut bytes) = (Vec::new(), 0);
        while let Some(file) = search.found.get(texts.len()).cloned() {
            MAX_FILES.check(&source.span, search.found.len())?;
            let text = (files.source(&file.path))
                .map_err(|error| files.unreadable(source, &file.path, &error))?;
            bytes += text.text.len();
            MAX_MEBIBYTES.check(&source.span, bytes.div_ceil(1 << 20))?;
            match Path::new(source.text()?)
                .extension()
                .and_then(|it| it.to_str())
            {
                Some("rs") if kernel.get("compile").is_none() => {
                    refuse_unhashed(source, &text.text)?;
                    search.follow_rust(files, &file, &text.text);
                }
                Some("rs") => search.follow_rust(files, &file, &text.text),
                Some("cu" | "cuh" | "c" | "cpp" | "cc" | "cxx") => {
                    (text.includes.iter()).for_each(|it| search.follow(files, &file, it));
                }
                // What any other language reads is listed in `inputs`.
                _ => {}
            }
            texts.push((files.relative(&file.path).display().to_string(), text));
        }
        let (mut code, names) = search.into_code(&texts, &files.root);
        (code.flags, code.written_flags) = (flags, written_flags);
        let written = sources.iter().flat_map(|source| source.text());
        let source = |(written, at): (&str, usize)| (written.into(), names[at].clone(), at);
        Ok(Self {
            code,
            texts,
            sources: written.zip(places).map(source).collect(),
        })
    }

    /// Whether it was taken of these `sources`.
    pub fn is_of(&self, sources: &[&Node]) -> bool {
        let written = sources.iter().flat_map(|source| source.text());
        written.eq(self.sources.iter().map(|it| &it.0))
    }

    /// Gives `code` its files and its flags.
    pub fn copy_to(&self, code: &mut Code) {
        *code = Code {
            language: std::mem::take(&mut code.language),
            compiler: code.compiler.take(),
            defines: std::mem::take(&mut code.defines),
            min_sm: code.min_sm,
            embed_source: code.embed_source,
            ..self.code.clone()
        };
    }

    /// Each source's name in the code, and the name that the user knows.
    pub fn source_names(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.sources.iter()).map(|(_, name, at)| (&**name, &*self.texts[*at].0))
    }

    /// The name of the source that `node` names, unless that is the main one.
    pub fn other_source(&self, node: &Node) -> Option<String> {
        let (_, name, _) =
            (self.sources.iter()).find(|it| node.text().is_ok_and(|text| text == it.0))?;
        (*name != self.code.main).then(|| name.clone())
    }

    /// The source of this name, or else the main one, and the files that it may include.
    pub fn included_by(&self, source: Option<&str>) -> Vec<&SourceText> {
        let texts = || self.texts.iter().map(|(_, text)| &**text);
        if self.sources.iter().all(|it| it.2 == 0) {
            return texts().collect();
        }
        let own = self.sources.iter().find(|it| Some(&*it.1) == source);
        let mut found = vec![own.map_or(0, |it| it.2)];
        let file_name = |path| Path::new(path).file_name();
        let mut by_name = BTreeMap::<_, Vec<usize>>::new();
        for (at, (name, _)) in self.texts.iter().enumerate() {
            by_name.entry(file_name(name)).or_default().push(at);
        }
        let mut done = 0;
        while let Some(&at) = found.get(done) {
            for include in &self.texts[at].1.includes {
                let (Include::Quoted(name) | Include::Angled(name)) = include else {
                    return texts().collect();
                };
                found.extend(by_name.remove(&file_name(name)).unwrap_or_default());
            }
            done += 1;
        }
        found.into_iter().map(|at| &*self.texts[at].1).collect()
    }

    /// Whether the source of this name, or else the main one, seems to have the variable `name`.
    pub fn declares(&self, source: Option<&str>, name: &str) -> bool {
        let last = name.rsplit(':').next().unwrap_or(name);
        let mentioning = |source| {
            let texts = self.included_by(source).into_iter();
            texts.filter(|text| text.mentions(last))
        };
        let may_declare = |source| {
            let mut declarations = Declarations::default();
            mentioning(source).for_each(|text| declarations.add(text.code()));
            declarations.may_be_global(last)
        };
        // Beside a source that has the variable, another may have a local one of that name.
        let is_elsewhere = || self.sources.iter().any(|it| may_declare(Some(&it.1)));
        mentioning(source).next().is_some()
            && (self.sources.len() == 1 || may_declare(source) || !is_elsewhere())
    }
}

/// Refuses Rust's macros that bring in what no snapshot holds, and so no key covers.
fn refuse_unhashed(source: &Node, text: &str) -> Parsed<()> {
    for name in ["env", "option_env"] {
        if rust_text::calls_macro(text, name) {
            let help = "use a generic argument or a `--cfg` in `flags`. What build.rs writes can be the `source`, as in \"${OUT_DIR}/kernel.rs\"";
            return Err(source.problem(format!("a kernel cannot use `{name}!`"), help));
        }
    }
    // A snapshot holds text, with one kind of line end, so other bytes would not survive it.
    if rust_text::mentions(text, "include_bytes") {
        let help = "use `include_str!`, or pass the data in a buffer whose `fill` is a file";
        return Err(source.problem("a kernel cannot use `include_bytes!`", help));
    }
    Ok(())
}

impl Search {
    fn add(&mut self, file: Location) {
        if self.seen.insert(file.clone()) {
            self.found.push(file);
        }
    }

    fn add_folder(&mut self, node: &Node, written: &str, files: &mut Files) -> Parsed<()> {
        let (name, root) = (files.path(node, written)?, &files.root);
        let path = join(root, &name);
        // An absolute folder may be a toolkit's, and a build must succeed without one.
        let external = Path::new(&name).has_root() && !path.starts_with(root);
        if !external && !files.real(&path).is_dir() {
            let help = "check the path, which starts from the folder of tuner.toml";
            let name = variables::expand(node, written)?;
            return Err(node.problem(format!("there is no folder `{name}`"), help));
        }
        let folder = Location { path, external };
        if !self.folders.contains(&folder) {
            self.folders.push(folder);
        }
        Ok(())
    }

    /// Takes in the folders and headers that `nodes` name, and returns all flags but the folders.
    fn read_flags(&mut self, nodes: &[Node], files: &mut Files) -> Parsed<Flags> {
        let (mut flags, mut written, mut headers) = (Vec::<String>::new(), Vec::new(), Vec::new());
        let mut nodes = nodes.iter();
        while let Some(node) = nodes.next() {
            let flag = node.text()?;
            if flag.trim().is_empty() || flag.contains(char::is_control) {
                let message = "a flag is empty or holds a control character";
                return Err(node.problem(message, "give each flag as one plain string"));
            }
            let mut known = FOLDER_FLAGS.iter().chain(&HEADER_FLAGS);
            let Some(name) = known.find(|name| flag.starts_with(**name)) else {
                let expanded = variables::expand(node, flag)?;
                if expanded != flag
                    && (flag.starts_with("-L") || flags.last().is_some_and(|it| it == "-L"))
                {
                    written.push((flags.len(), flag.to_owned()));
                }
                flags.push(expanded);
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
                self.add_folder(node, value, files)?;
                continue;
            }
            let path = files.path(node, value)?;
            flags.push(flag.replace(value, &path));
            flags.extend(attached.is_empty().then(|| path.clone()));
            headers.push((node, path));
        }
        for (node, name) in headers {
            // Compilers look in the working folder, which is not the package's.
            if !self.find_in_folders(files, &name) && files.real(&files.root.join(&name)).is_file()
            {
                self.add_folder(node, ".", files)?;
                self.find_in_folders(files, &name);
            }
        }
        Ok((flags, written))
    }

    fn follow(&mut self, files: &Files, from: &Location, include: &Include) {
        let mut here = from.clone();
        here.path.pop();
        match include {
            Include::Quoted(name) if self.find(files, &here, name) => {}
            Include::Quoted(name) => drop(self.find_in_folders(files, name)),
            Include::Angled(name) => {
                self.find(files, &here, name);
                self.find_in_folders(files, name);
            }
            Include::Computed if from.external || self.took_all_headers => {}
            Include::Computed => {
                self.took_all_headers = true;
                let mut beside_source = self.found[0].clone();
                beside_source.path.pop();
                let folders = [&[beside_source], &self.folders[..]].concat();
                for folder in folders.into_iter().filter(|folder| !folder.external) {
                    self.add_headers(files, &folder.path);
                    let holds = |file: &Location| file.path.starts_with(&folder.path);
                    if self.found.iter().any(holds) {
                        self.passed.insert(folder.path);
                    }
                }
            }
        }
    }

    /// Adds the modules of the Rust file `from`, and the text that it includes.
    fn follow_rust(&mut self, files: &Files, from: &Location, text: &str) {
        let stem = from.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut here = from.clone();
        here.path.pop();
        for name in rust_text::named_files(text, &stem) {
            self.find(files, &here, &name);
        }
    }

    fn find_in_folders(&mut self, files: &Files, name: &str) -> bool {
        if self.in_folders.contains(name) {
            return true;
        }
        let found = (self.folders.clone().iter()).any(|folder| self.find(files, folder, name));
        self.in_folders.extend(found.then(|| name.to_owned()));
        found
    }

    fn find(&mut self, files: &Files, folder: &Location, name: &str) -> bool {
        if !files.real(&folder.path.join(name)).is_file() {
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
    fn add_headers(&mut self, files: &Files, folder: &Path) {
        let entries = fs::read_dir(files.real(folder)).into_iter().flatten();
        let mut entries: Vec<_> = entries.flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (path, real) = (folder.join(entry.file_name()), entry.path());
            if self.found.len() > MAX_FILES.0
                || entry.file_name().to_string_lossy().starts_with('.')
            {
                continue;
            }
            let extension = path.extension().unwrap_or_default();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if entry.file_name() != "target" && !real.join("CACHEDIR.TAG").exists() {
                    self.add_headers(files, &path);
                }
            } else if HEADER_EXTENSIONS.iter().any(|known| extension == *known) && real.is_file() {
                let external = false;
                self.add(Location { path, external });
            }
        }
    }

    /// The code with no flags, and the name in it of each file that was found.
    fn into_code(self, texts: &[(String, Rc<SourceText>)], root: &Path) -> (Code, Vec<String>) {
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
        let code = Code {
            files,
            main: name(&self.found[0].path),
            include: self.folders.iter().filter_map(include).collect(),
            external_headers: if external.is_empty() {
                external
            } else {
                digest(external)
            },
            ..Code::default()
        };
        (
            code,
            self.found.iter().map(|file| name(&file.path)).collect(),
        )
    }
}

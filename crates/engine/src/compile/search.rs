//! Where a compiler looks for files outside the plan, as far as its options and variables tell.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tuner_core::plan::Plan;
use tuner_core::source_text::{Include, SourceText};
use tuner_sys::env::Variable;

use crate::backend::Toolchain;

/// The options whose value is a folder to search for headers.
const FOLDER_OPTIONS: [&str; 6] = [
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "--include-path",
    "--system-include",
];

/// nvcc's options whose value is a list of response files.
const RESPONSE_OPTIONS: [&str; 2] = ["-optf", "--options-file"];

/// Where a package manager puts a header that was missing.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/include"];

/// What the spec and the environment tell one compiler to read.
pub struct Search {
    /// The compiler's options, with those in response files.
    pub options: Vec<String>,
    /// The files that hold options. No compiler lists these among what it read.
    pub response_files: Vec<PathBuf>,
    /// The folders outside the plan that are added to the search for headers.
    pub folders: Vec<PathBuf>,
    /// All known folders, also by their real paths, by which GCC may report their headers.
    roots: Vec<PathBuf>,
}

impl Search {
    /// Relative paths are left out, because they start from the copy of the plan's files.
    pub fn new(plan: &Plan, toolchain: &Toolchain) -> Self {
        let code = &plan.kernel().code;
        let mut folders: Vec<PathBuf> = code.include.iter().map(Into::into).collect();
        let mut options: Vec<_> = (toolchain.command.iter().chain(&code.flags).cloned()).collect();
        // NVRTC, which has no command, reads no variable.
        if !toolchain.command.is_empty() {
            for list in Variable::INCLUDE_PATHS.iter().filter_map(|it| it.get()) {
                folders.extend(std::env::split_paths(&list));
            }
            let added = [Variable::NvccPrepend, Variable::NvccAppend].into_iter();
            for flags in added.filter_map(|it| it.text().filter(|_| plan.kernel().is_cuda)) {
                options.extend(flags.split_whitespace().map(String::from));
            }
        }
        let response_files = expand_response_files(&mut options);
        folders.extend(values(&options, &FOLDER_OPTIONS).map(Into::into));
        folders.retain(|folder| folder.is_absolute() && folder.to_str().is_some());
        let mut roots = [&folders[..], &SYSTEM_FOLDERS.map(Into::into)].concat();
        roots.extend(folders.iter().flat_map(|folder| folder.canonicalize()));
        Self {
            options,
            response_files,
            folders,
            roots,
        }
    }

    /// What `path` is called on any machine: the part below its include folder, or its file name.
    pub fn name(&self, path: &Path) -> String {
        let below = self.roots.iter().flat_map(|root| path.strip_prefix(root));
        let shortest = below.min_by_key(|name| name.as_os_str().len());
        let name = shortest.map(Path::as_os_str).or(path.file_name());
        name.unwrap_or_default().to_string_lossy().into()
    }

    /// The paths at which the header `name` would be found.
    pub fn places(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let folders = self.folders.iter().map(PathBuf::as_path);
        (folders.chain(SYSTEM_FOLDERS.map(Path::new))).map(move |folder| folder.join(name))
    }

    /// The paths at which a new file could change a compile of `plan` that read `files` and could not
    /// find `missing`. No compiler lists these, so they are each known name in each added folder.
    pub fn absent(
        &self,
        plan: &Plan,
        files: &[PathBuf],
        missing: Option<&str>,
    ) -> BTreeSet<PathBuf> {
        let mut paths: BTreeSet<_> = missing.iter().flat_map(|it| self.places(it)).collect();
        let mut names = BTreeSet::<PathBuf>::new();
        if !self.folders.is_empty() {
            for text in plan.kernel().code.files.values() {
                for include in SourceText::new(text.clone()).includes {
                    if let Include::Quoted(name) | Include::Angled(name) = include {
                        names.insert(name.into());
                    }
                }
            }
        }
        for folder in &self.folders {
            let inside = files.iter().flat_map(|file| file.strip_prefix(folder));
            names.extend(inside.map(Into::into));
        }
        for folder in &self.folders {
            paths.extend(names.iter().map(|name| folder.join(name)));
        }
        paths.retain(|path| !path.exists());
        paths
    }
}

/// The values that `options` give to any of `names`, with lists split at their commas.
fn values<'a>(options: &'a [String], names: &'a [&str]) -> impl Iterator<Item = &'a str> {
    options.iter().enumerate().flat_map(|(at, option)| {
        let value = match names.iter().find_map(|it| option.strip_prefix(it)) {
            Some("") => options.get(at + 1).map_or("", String::as_str),
            joined => joined.unwrap_or_default().trim_start_matches(['=', ' ']),
        };
        value.split(',')
    })
}

/// Adds the options in response files, which may name further ones, and returns those files.
fn expand_response_files(options: &mut Vec<String>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    loop {
        // As in `@FILE`, `-Wp,@FILE` and `-Xcompiler=@FILE`.
        let parts = options.iter().flat_map(|it| it.split(','));
        let marked = parts.filter_map(|it| it.strip_prefix('@').or(it.split("=@").nth(1)));
        let next = (marked.chain(values(options, &RESPONSE_OPTIONS)))
            .map(PathBuf::from)
            .find(|path| path.is_absolute() && !files.contains(path));
        let Some(path) = next else {
            return files;
        };
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        let mut is_quoted = false;
        let words = text.split(|c: char| {
            is_quoted ^= matches!(c, '"' | '\'');
            c.is_whitespace() && !is_quoted
        });
        options.extend(
            words
                .filter(|it| !it.is_empty())
                .map(|it| it.replace(['"', '\''], "")),
        );
        files.push(path);
    }
}

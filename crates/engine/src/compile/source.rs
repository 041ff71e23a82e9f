//! A kernel's source with one compiler: what names its compiles, and what they have read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::key::{METHOD_VERSION, PortableKey};
use tuner_core::plan::{Plan, Unit};
use tuner_core::source_text::{Include, SourceText};
use tuner_sys::env::Variable;
use tuner_sys::sync::lock;

use super::inputs::Inputs;
use crate::backend::Toolchain;
use crate::backends;

/// The options whose value is a folder to search for headers.
const FOLDER_OPTIONS: [&str; 6] = [
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "--include-path",
    "--system-include",
];

/// Where a package manager puts a header that was missing.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/include"];

/// A kernel's source with one compiler.
#[derive(Clone)]
pub struct Source {
    /// The kernel.
    pub plan: Arc<Plan>,
    /// The compiler.
    pub toolchain: Arc<Toolchain>,
    /// Enough of this process's compiles to cover all the headers that they have read.
    pub headers: Arc<Mutex<Vec<HeadersRead>>>,
    /// The inputs of those compiles, each once.
    inputs: Arc<Mutex<Vec<Arc<Inputs>>>>,
    /// The folders outside the plan that the spec and the environment add to the search for headers.
    folders: Arc<[PathBuf]>,
    /// A digest of everything in the plan and the toolchain that affects a binary.
    digest: String,
    /// The same digest for the compiler alone.
    compiler_digest: String,
}

impl Source {
    /// `plan`, whose key is `key`, with `toolchain`.
    pub fn new(plan: Arc<Plan>, key: &PortableKey, toolchain: Toolchain) -> Self {
        let affects_binary = |name: &str| {
            name.starts_with("file ") || ["source", "include", "flags", "args"].contains(&name)
        };
        let parts = key.0.iter().filter(|(name, _)| affects_binary(name));
        let parts: Vec<_> = parts.collect();
        // With `-march=native`, machines that share a cache must not share binaries.
        let is_native = |flag: &String| flag.contains("=native");
        let machine = (plan.kernel().code.flags.iter().any(is_native)
            || is_native(&toolchain.identity))
        .then(|| backends::for_kernel(&plan).typical_device(&plan));
        let compiler_digest = digest_of(&(&toolchain.identity, &toolchain.system_headers, machine));
        let code = &plan.kernel().code;
        // These decide which file a name leads to. They are paths of this machine, so they are in no
        // journal's key.
        let variables = Variable::INCLUDE_PATHS.map(Variable::text);
        let toolkit = (plan.kernel().is_cuda)
            .then(|| Some(tuner_cuda::toolkit::include_folder()?.display().to_string()));
        let search = (variables, toolkit, &toolchain.command);
        Self {
            digest: digest_of(&(parts, &code.external_headers, &compiler_digest, search)),
            folders: added_folders(&plan, &toolchain).into(),
            plan,
            toolchain: Arc::new(toolchain),
            headers: Arc::default(),
            inputs: Arc::default(),
            compiler_digest,
        }
    }

    /// Names the compile of `unit`, or of the support routines, for `target`.
    pub fn key(&self, unit: Option<&Unit>, target: &str) -> String {
        let version = (env!("CARGO_PKG_VERSION"), METHOD_VERSION);
        match unit {
            Some(unit) => digest_of(&(version, &self.digest, unit, target)),
            None => digest_of(&(
                version,
                backends::for_kernel(&self.plan).support_source(),
                &self.compiler_digest,
                target,
            )),
        }
    }

    /// Whether the spec or the environment has the compiler search a folder outside the plan.
    pub fn searches_outside(&self) -> bool {
        !self.folders.is_empty()
    }

    /// The files that its compiles have read, and the paths at which they would have found others.
    pub fn watched(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let inputs = lock(&self.inputs);
        let files = inputs.iter().flat_map(|it| it.paths()).cloned();
        let absent = inputs.iter().flat_map(|it| &it.absent).cloned();
        (files.collect(), absent.collect())
    }

    /// Notes that the compile of `unit` for `target` has these `inputs`.
    pub(super) fn note(&self, unit: Option<&Unit>, target: &str, inputs: Option<&Arc<Inputs>>) {
        let mut known = lock(&self.inputs);
        if let Some((unit, inputs)) = unit.zip(inputs)
            && known.iter().all(|it| it.id != inputs.id)
        {
            known.push(inputs.clone());
            inputs.of(unit, target).add_to(&mut lock(&self.headers));
        }
    }

    /// The paths at which a new file could change a compile that read `files` and could not find
    /// `missing`. No compiler lists these, so they are each known name in each added folder.
    pub(super) fn absent(&self, files: &[PathBuf], missing: Option<&str>) -> BTreeSet<PathBuf> {
        let mut names: BTreeSet<PathBuf> = missing.map(Into::into).into_iter().collect();
        let system = SYSTEM_FOLDERS.iter().zip(missing.iter().cycle());
        let mut paths: BTreeSet<_> = system.map(|(it, name)| Path::new(it).join(name)).collect();
        if self.searches_outside() {
            for text in self.plan.kernel().code.files.values() {
                for include in SourceText::new(text.clone()).includes {
                    if let Include::Quoted(name) | Include::Angled(name) = include {
                        names.insert(name.into());
                    }
                }
            }
        }
        for folder in &*self.folders {
            let inside = files.iter().flat_map(|file| file.strip_prefix(folder));
            names.extend(inside.map(Into::into));
        }
        for folder in &*self.folders {
            paths.extend(names.iter().map(|name| folder.join(name)));
        }
        paths.retain(|path| !path.exists());
        paths
    }
}

/// See [`Source::folders`]. A relative folder starts from the copy of the plan's files.
fn added_folders(plan: &Plan, toolchain: &Toolchain) -> Vec<PathBuf> {
    let code = &plan.kernel().code;
    let mut folders: Vec<PathBuf> = code.include.iter().map(Into::into).collect();
    let mut words: Vec<_> = (toolchain.command.iter().chain(&code.flags).cloned()).collect();
    // NVRTC, which has no command, reads no variable.
    if !toolchain.command.is_empty() {
        for list in Variable::INCLUDE_PATHS.iter().filter_map(|it| it.get()) {
            folders.extend(std::env::split_paths(&list));
        }
        let added = [Variable::NvccPrepend, Variable::NvccAppend].into_iter();
        for flags in added.filter_map(|it| it.text().filter(|_| plan.kernel().is_cuda)) {
            words.extend(flags.split_whitespace().map(String::from));
        }
    }
    for (at, word) in words.iter().enumerate() {
        let value = match FOLDER_OPTIONS.iter().find_map(|it| word.strip_prefix(it)) {
            Some("") => words.get(at + 1).map_or("", String::as_str),
            joined => joined.unwrap_or_default().trim_start_matches(['=', ' ']),
        };
        folders.extend(value.split(',').map(Into::into));
    }
    folders.retain(|folder| folder.is_absolute() && folder.to_str().is_some());
    folders
}

//! A user's package, with a cache, a lock folder and a target folder of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use super::environment::{repository, scrub, shared_folder, toolkit};
use super::prebuilt::{EMPTY_PACKAGE, seed_from_workspace, seed_with_dependencies};
use super::{Report, Run};

/// A package that starts as fixtures/base. It sees no toolkit and no GPU unless it asks for them.
pub struct Project {
    name: String,
    scratch: PathBuf,
    root: PathBuf,
    target: PathBuf,
    /// The Cargo commands and manifests that `target` has been seeded for.
    seeded: Mutex<BTreeSet<(&'static str, String)>>,
    /// `None` removes a variable.
    variables: BTreeMap<String, Option<OsString>>,
}

/// Setting up.
impl Project {
    /// A new package. Its folders are named after it, so no two tests may use the same `name`.
    pub fn new(name: &str) -> Self {
        Self::at(name, shared_folder("projects").join(name).join("package"))
    }

    /// A new package in `root`. Its parent folder is emptied, and holds the cache and the locks.
    pub fn at(name: &str, root: PathBuf) -> Self {
        static NAMES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let is_new = NAMES.lock().unwrap().insert(name.to_owned());
        assert!(is_new, "two projects are named `{name}`");

        let scratch = root.parent().unwrap().to_owned();
        let target = shared_folder("targets").join(name);
        for folder in [&scratch, &target] {
            if folder.exists() {
                fs::remove_dir_all(folder).unwrap();
            }
        }
        let project = Self {
            name: name.to_owned(),
            scratch,
            root,
            target,
            seeded: Mutex::default(),
            variables: BTreeMap::new(),
        };
        // The workspace's locked versions are already downloaded, so this works offline.
        project.write("Cargo.lock", project.read(repository().join("Cargo.lock")));
        let (cache, locks) = (project.cache(), project.scratch("locks"));
        project
            .fixture("base")
            .runtime_features(&["recovery"])
            .env("TUNER_CACHE_DIR", cache)
            .env("TUNER_LOCK_DIR", locks)
            .env("CUDA_HOME", shared_folder("no-toolkit"))
            .env("CUDA_VISIBLE_DEVICES", "")
    }

    /// Copies fixtures/`name` over the package.
    pub fn fixture(self, name: &str) -> Self {
        copy_folder(&repository().join("tests/fixtures").join(name), &self.root);
        self
    }

    /// Copies examples/`name` over the package, except for its manifest.
    pub fn example(self, name: &str) -> Self {
        copy_folder(&repository().join("examples").join(name), &self.root);
        self.with_cudarc()
    }

    /// Writes Cargo.toml anew, with these features of tuner-runtime and no others.
    pub fn runtime_features(self, features: &[&str]) -> Self {
        let (name, crates) = (&self.name, repository().display());
        let manifest = format!(
            r#"[package]
name = "{name}"
version = "0.0.0"
edition = "2024"

[workspace]

[build-dependencies]
tuner-build = {{ path = '{crates}/tuner-build' }}

[dependencies]
tuner-runtime = {{ path = '{crates}/tuner-runtime', default-features = false, features = {features:?} }}
"#
        );
        self.write("Cargo.toml", manifest);
        self.with_workspace_serde()
    }

    /// Adds dependencies to Cargo.toml that give serde the features it has in the workspace. Call
    /// this on a manifest of your own, or Cargo compiles serde and the whole tuner again.
    pub fn with_workspace_serde(self) -> Self {
        // In the workspace, csv turns on a feature of serde_core, and clap_derive some of syn.
        let add = |table: &str, lines: &str| {
            self.edit("Cargo.toml", table, &format!("{table}\n{lines}"));
        };
        add(
            "[build-dependencies]",
            "clap_derive = '4'\nserde_core = '1'",
        );
        if self.read("Cargo.toml").contains("\"tune\"") {
            add("[dependencies]", "serde_core = '1'");
        }
        self
    }

    /// Turns on tuner-runtime's default features, for a program that launches CUDA kernels.
    pub fn with_cudarc(self) -> Self {
        self.runtime_features(&["default"])
    }

    /// Lets it use the CUDA toolkit.
    pub fn with_toolkit(self) -> Self {
        self.env("CUDA_HOME", toolkit())
    }

    /// Lets it use the GPU and the toolkit. Such projects share their locks, to take turns on the GPU.
    pub fn with_gpu(mut self) -> Self {
        self.variables.remove("CUDA_VISIBLE_DEVICES");
        self.with_toolkit()
            .env("TUNER_LOCK_DIR", shared_folder("gpu-locks"))
    }

    /// Builds it in the target folder of `other`, to reuse what that has compiled.
    pub fn with_target_of(mut self, other: &Self) -> Self {
        self.target = other.target.clone();
        self
    }

    /// Sets a variable for all of its processes.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref().to_owned();
        self.variables.insert(name.to_owned(), Some(value));
        self
    }

    /// Removes a variable from all of its processes.
    pub fn env_remove(mut self, name: &str) -> Self {
        self.variables.insert(name.to_owned(), None);
        self
    }
}

/// Files. Paths are relative to the package's folder.
impl Project {
    /// The package's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A path beside the package's folder.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    /// Its `TUNER_CACHE_DIR`.
    pub fn cache(&self) -> PathBuf {
        self.scratch("cache")
    }

    /// Its `CARGO_TARGET_DIR`.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// The `OUT_DIR` of [`Self::build_script`].
    pub fn out_dir(&self) -> PathBuf {
        self.scratch("out")
    }

    /// The Rust that [`Self::build_script`] generated.
    pub fn generated(&self) -> String {
        let mut files = files_in(&self.out_dir());
        files.retain(|path, _| path.extension() == Some("rs".as_ref()));
        assert!(!files.is_empty(), "no Rust was generated");
        String::from_utf8(files.into_values().flatten().collect()).unwrap()
    }

    /// A file's text.
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        write(&self.root.join(path), contents.as_ref());
    }

    /// Writes a shell script into a folder beside the package, and returns its path.
    pub fn script(&self, name: &str, text: &str) -> PathBuf {
        let path = self.scratch("bin").join(name);
        self.write(&path, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Replaces `old`, which must be there, throughout a file.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let text = self.read(path);
        assert!(text.contains(old), "{path} does not hold {old:?}");
        self.write(path, text.replace(old, new));
    }
}

/// Processes. A [`Command`] is not yet started: add to it, then spawn it or use [`Run`].
impl Project {
    /// Any program, in the package's folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        scrub(command.current_dir(&self.root));
        command.env("CARGO_TARGET_DIR", &self.target);
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// One of the tuner's commands, on this package.
    pub fn cli(&self, name: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_test-cli"));
        command.args([name, "--manifest-path"]);
        command.arg(self.root.join("Cargo.toml"));
        command
    }

    /// Runs `retune --json`, which must succeed.
    #[track_caller]
    pub fn retune(&self) -> Report {
        self.cli("retune").arg("--json").succeeds().report()
    }

    /// Runs `status --json`, which must succeed.
    #[track_caller]
    pub fn status(&self) -> Report {
        self.cli("status").arg("--json").succeeds().report()
    }

    /// `tuner_build::build()`, as Cargo would start it.
    pub fn build_script(&self) -> Command {
        static HOST: LazyLock<String> = LazyLock::new(|| {
            let mut rustc = Command::new("rustc");
            let outcome = rustc.args(["--print", "host-tuple"]).succeeds();
            outcome.stdout.trim().to_owned()
        });
        fs::create_dir_all(self.out_dir()).unwrap();
        let mut command = self.command(env!("CARGO_BIN_EXE_test-build-script"));
        command
            .env("CARGO_MANIFEST_DIR", &self.root)
            .env("CARGO_PKG_NAME", &self.name)
            .env("OUT_DIR", self.out_dir())
            .envs([("TARGET", &*HOST), ("HOST", &*HOST)])
            .envs([("NUM_JOBS", "2"), ("OPT_LEVEL", "0"), ("DEBUG", "false")]);
        command
    }

    /// One of Cargo's commands, such as `build` or `run`.
    pub fn cargo(&self, name: &str) -> Command {
        match name {
            "build" | "install" | "run" | "rustc" | "test" => self.seed_target("build"),
            "check" | "clippy" | "doc" => self.seed_target("check"),
            _ => {}
        }
        let mut command = self.command(env!("CARGO"));
        command.arg(name);
        command
    }

    /// Gives the target folder the dependencies that `cargo build` or `cargo check` would compile.
    /// [`Self::cargo`] calls this.
    pub fn seed_target(&self, command: &'static str) {
        let manifest = self.read("Cargo.toml");
        let mut seeded = self.seeded.lock().unwrap();
        if !seeded.insert((command, manifest.clone())) {
            return;
        }
        if manifest.contains(repository().join("tuner-build").to_str().unwrap()) {
            let [old, new] = [&self.name, EMPTY_PACKAGE].map(|name| format!("name = {name:?}"));
            let mut cargo = self.command(env!("CARGO"));
            cargo.arg(command);
            seed_with_dependencies(&self.target, &manifest.replacen(&old, &new, 1), cargo);
        } else {
            // No other project takes the tuner's crates from where this one does.
            seed_from_workspace(&self.target);
        }
    }

    /// The program that Cargo built last.
    pub fn program(&self) -> Command {
        self.command(self.target.join("debug").join(&self.name))
    }
}

/// Every file under `folder`, by its path from there. Links count only if they lead to a file.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut pending = vec![folder.to_owned()];
    while let Some(path) = pending.pop() {
        if path.is_symlink() && !path.is_file() {
            continue;
        }
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let name = path.strip_prefix(folder).unwrap().to_owned();
            files.insert(name, fs::read(&path).unwrap());
        }
    }
    files
}

/// Copies every file under `from` to the same place under `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    for (name, contents) in files_in(from) {
        write(&to.join(name), &contents);
    }
}

fn write(path: &Path, contents: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

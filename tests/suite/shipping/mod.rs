//! Tuning on one machine and building on another: bundles, the commands and cleaning the cache.

mod check;
mod checks_shown;
mod commands;
mod damage;
mod gc;
mod gpus;
mod installed;
mod round_trip;
mod sharing;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::{Outcome, Project, Run, files_in};

/// The `scale` fixture with a bundle, and an empty cache.
fn shipping(name: &str) -> Project {
    let project = Project::new(name).fixture("scale");
    project.retune();
    project.cli("export").succeeds();
    empty_cache(&project);
    project
}

fn empty_cache(project: &Project) {
    fs::remove_dir_all(project.cache()).unwrap();
}

/// The files under `folder` that have this extension.
fn files_of_kind(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let names = folder.exists().then(|| files_in(folder).into_keys());
    let names = names.into_iter().flatten();
    let names = names.filter(|name| name.extension() == Some(extension.as_ref()));
    names.map(|name| folder.join(name)).collect()
}

/// The index of a bundle that has one kernel and one device.
fn only_index(bundle: &Path) -> PathBuf {
    let [index] = files_of_kind(bundle, "json").try_into().unwrap();
    index
}

fn json(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|error| panic!("{error}\n{outcome}"))
}

fn sha256(project: &Project, text: &str) -> String {
    let file = project.scratch("hashed");
    project.write(&file, text);
    Command::new("sha256sum").arg(file).succeeds().stdout[..64].to_owned()
}

/// Changes an index and gives it a new checksum, by the rule in docs/shipping.md.
fn rewrite_index(project: &Project, index: &Path, change: impl FnOnce(&mut Value)) {
    let mut value: Value = serde_json::from_str(&project.read(index)).unwrap();
    change(&mut value);
    value["checksum"] = "".into();
    let squeezed: String = value.to_string().split_ascii_whitespace().collect();
    value["checksum"] = sha256(project, &squeezed).into();
    project.write(index, format!("{value:#}"));
}

/// Writes a wrapper around the system's C compiler that reports `version`.
fn install_compiler(project: &Project, version: &str) -> PathBuf {
    let path = project.scratch("compiler");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *--version*) echo '{version}';; *) exec cc \"$@\";; esac\n"
    );
    project.write(&path, script);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// Runs git in `folder`, with no settings of the user's and at a fixed time.
fn git(folder: &Path, args: &[&str]) -> Outcome {
    let mut git = Command::new("git");
    git.current_dir(folder).args(args);
    for role in ["AUTHOR", "COMMITTER"] {
        git.env(format!("GIT_{role}_NAME"), "test");
        git.env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
        git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
    }
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").succeeds()
}

fn commit_all(folder: &Path) {
    git(folder, &["add", "--all"]);
    git(folder, &["commit", "--message", "Change"]);
}

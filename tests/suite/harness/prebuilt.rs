//! Compiling dependencies once for all projects.
//!
//! Each project has a target folder of its own, so that builds do not wait for Cargo's lock. Before
//! a build, the folder is seeded with dependencies that are already compiled:
//!
//! ```text
//! the workspace's target folder -> target/tmp/dependencies -> target/tmp/targets/PROJECT
//! (crates from the registry)       (and the tuner's crates)
//! ```
//!
//! Cargo still checks every fingerprint, so a seed that does not fit costs only time.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, Once, PoisonError};

use super::Run;
use super::environment::{repository, shared_folder};

/// The package name that the manifest given to [`seed_with_dependencies`] must have.
pub(super) const EMPTY_PACKAGE: &str = "only-dependencies";

/// Seeds `target` with what Cargo compiled for the tests themselves.
pub(super) fn seed_from_workspace(target: &Path) {
    let compiled = Path::new(env!("CARGO_BIN_EXE_test-cli")).parent().unwrap();
    // Another build may be removing files there. Cargo compiles whatever is missing.
    _ = seed(compiled, &target.join("debug"), |_| true);
}

/// Seeds `target` with the dependencies of `manifest`, which `cargo` compiles if no test has yet.
/// That is a `cargo build` or a `cargo check`, in the project's environment.
pub(super) fn seed_with_dependencies(target: &Path, manifest: &str, mut cargo: Command) {
    static IN_USE: Mutex<()> = Mutex::new(());
    static SEEDED: Once = Once::new();
    let _in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);

    let package = shared_folder("dependencies");
    let shared = package.join("target");
    SEEDED.call_once(|| {
        seed_from_workspace(&shared);
        fs::create_dir_all(package.join("src")).unwrap();
        fs::write(package.join("src/lib.rs"), "").unwrap();
        fs::write(package.join("build.rs"), "fn main() {}").unwrap();
    });
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(repository().join("Cargo.lock"), package.join("Cargo.lock")).unwrap();

    cargo.current_dir(&package).env("CARGO_TARGET_DIR", &shared);
    // If this fails, the project's own build compiles the rest or reports the error.
    let built = cargo.arg("--message-format=json").outcome();
    let is_needed = |hash: &str| !built.status.success() || built.stdout.contains(hash);
    seed(&shared.join("debug"), &target.join("debug"), is_needed).unwrap();
}

/// Adds the units of compilation that `to` lacks. Cargo names each one's files `NAME-HASH`.
fn seed(from: &Path, to: &Path, is_needed: impl Fn(&str) -> bool) -> io::Result<()> {
    for folder in [".fingerprint", "build", "deps"] {
        let Ok(entries) = from.join(folder).read_dir() else {
            continue;
        };
        fs::create_dir_all(to.join(folder))?;
        for entry in entries {
            let path = entry?.path();
            let stem = path.file_stem().unwrap().to_string_lossy();
            let copy = to.join(folder).join(path.file_name().unwrap());
            if is_needed(stem.rsplit('-').next().unwrap()) && !copy.exists() {
                link_or_copy(&path, &copy)?;
            }
        }
    }
    Ok(())
}

/// Links libraries and programs, which a rebuild replaces. Copies all other files, which a rebuild
/// overwrites in place, and keeps their modification times, which Cargo compares.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        for entry in from.read_dir()? {
            let name = entry?.file_name();
            link_or_copy(&from.join(&name), &to.join(&name))?;
        }
    } else if metadata.is_file() {
        let is_library = (from.extension()).is_some_and(|kind| kind == "rlib" || kind == "rmeta");
        let is_program = metadata.permissions().mode() & 0o100 != 0;
        if !(is_library || is_program) || fs::hard_link(from, to).is_err() {
            fs::copy(from, to)?;
            File::open(to)?.set_modified(metadata.modified()?)?;
        }
    }
    Ok(())
}

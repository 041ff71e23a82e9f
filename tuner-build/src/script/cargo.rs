//! What Cargo tells a build script, and what the script tells Cargo.

use std::io;
use std::path::{Path, PathBuf};

use tuner_sys::env::Variable;

use crate::error::{Error, error};

/// What `cc` reads to find a host compiler.
const COMPILER_VARIABLES: [&str; 6] = ["CC", "CXX", "CFLAGS", "CXXFLAGS", "CXXSTDLIB", "AR"];

/// The build that runs this script.
pub struct Cargo {
    pub manifest_dir: PathBuf,
    pub out_dir: PathBuf,
    /// The target triple, if it is not the host's.
    pub cross_target: Option<String>,
    /// Whether the program is linked statically, so that it can load no library.
    pub is_static: bool,
    pub jobs: Option<usize>,
}

impl Cargo {
    pub fn from_env() -> Result<Self, Error> {
        let path = |name| {
            let missing = || error!("{name} is not set: this must be called from a build script");
            let value = std::env::var_os(name);
            value.map(PathBuf::from).ok_or_else(missing)
        };
        let text = |name| std::env::var(name).ok();
        Ok(Self {
            manifest_dir: path("CARGO_MANIFEST_DIR")?,
            out_dir: path("OUT_DIR")?,
            cross_target: text("TARGET").filter(|target| Some(target) != text("HOST").as_ref()),
            // On Windows, this feature only concerns the C library.
            is_static: text("CARGO_CFG_UNIX").is_some()
                && text("CARGO_CFG_TARGET_FEATURE").is_some_and(|it| it.contains("crt-static")),
            jobs: text("NUM_JOBS").and_then(|jobs| jobs.parse().ok()),
        })
    }

    /// Has the script run again when one of `files` changes, or one of `maybe` appears or changes.
    pub fn watch(
        &self,
        files: &[PathBuf],
        maybe: impl Iterator<Item = PathBuf>,
    ) -> Result<(), Error> {
        let links = self.out_dir.join("watched");
        let unlinked = link_all(&links, maybe).map_err(|error| Error::io(&links, error))?;
        for path in files.iter().chain(&unlinked).chain([&links]) {
            direct(&format!("rerun-if-changed={}", path.display()));
        }
        let own = Variable::NAMES.map(String::from);
        for name in own.into_iter().chain(self.compiler_variables()) {
            direct(&format!("rerun-if-env-changed={name}"));
        }
        Ok(())
    }

    /// Has the next build run the script again, since Cargo treats a missing path as stale.
    pub fn run_again(&self) {
        let missing = self.out_dir.join("search-was-cut-short");
        direct(&format!("rerun-if-changed={}", missing.display()));
    }

    /// Each of [`COMPILER_VARIABLES`], in all the spellings that `cc` looks for.
    fn compiler_variables(&self) -> impl Iterator<Item = String> {
        let side = self.cross_target.as_ref().map_or("HOST", |_| "TARGET");
        let target = std::env::var("TARGET").unwrap_or_default();
        COMPILER_VARIABLES.into_iter().flat_map(move |name| {
            [
                name.to_owned(),
                format!("{side}_{name}"),
                format!("{name}_{target}"),
                format!("{name}_{}", target.replace(['-', '.'], "_")),
            ]
        })
    }
}

/// Fills `folder` with links to `targets`. Cargo treats a missing path as always stale, but in a
/// watched folder it skips a link that leads nowhere, and follows it once it does.
///
/// Where links cannot be made, as on Windows, it returns the targets that exist, to watch directly.
fn link_all(folder: &Path, targets: impl Iterator<Item = PathBuf>) -> io::Result<Vec<PathBuf>> {
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    std::fs::create_dir(folder)?;
    let mut unlinked = Vec::new();
    for (number, target) in targets.enumerate() {
        let link = folder.join(number.to_string());
        match tuner_sys::fs::symlink(&target, &link) {
            Ok(()) => backdate(&link)?,
            Err(_) => unlinked.extend(target.exists().then_some(target)),
        }
    }
    backdate(folder).map(|()| unlinked)
}

/// Makes `path` itself older than the script's start, which Cargo compares it with.
fn backdate(path: &Path) -> io::Result<()> {
    tuner_sys::fs::SystemPath::new(path)?.backdate()
}

/// Gives Cargo a directive. A line break in it would start another.
///
/// Cargo refuses the newer `cargo::` in a package whose `rust-version` is below 1.77.
pub fn direct(directive: &str) {
    println!("cargo:{}", directive.replace(['\n', '\r'], " "));
}

/// Shows a warning once the script has ended.
pub fn warn(text: &str) {
    direct(&format!("warning={text}"));
}

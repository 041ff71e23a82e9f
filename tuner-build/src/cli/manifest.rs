//! What the commands need to know of Cargo's packages. Only a workspace's members and a
//! package's dependencies take Cargo itself to find.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use toml::de::DeTable;

use crate::error::{Error, error};

/// A package's name, and where it is.
#[derive(Deserialize)]
pub struct Located {
    pub name: String,
    #[serde(default)]
    pub version: String,
    pub manifest_path: PathBuf,
}

impl Located {
    /// Whether `-p wanted` means it: by `name` or `name@version`.
    pub fn is_named(&self, wanted: &str) -> bool {
        wanted == self.name || wanted.split_once('@') == Some((&self.name, &self.version))
    }
}

/// One Cargo.toml.
pub struct Manifest {
    pub path: PathBuf,
    /// The name of its package, unless it is only a workspace's.
    pub package: Option<String>,
    pub is_workspace: bool,
}

impl Manifest {
    pub fn read(path: PathBuf) -> Result<Self, Error> {
        let text = std::fs::read_to_string(&path).map_err(|error| Error::io(&path, error))?;
        let table = DeTable::parse(&text)
            .map_err(|error| Error::io(&path, error))?
            .into_inner();
        let name = || table.get("package")?.get_ref().get("name");
        let package = name().and_then(|name| name.get_ref().as_str());
        Ok(Self {
            package: package.map(String::from),
            is_workspace: table.contains_key("workspace"),
            path,
        })
    }

    /// The members of its workspace.
    pub fn members(&self) -> Result<Vec<Located>, Error> {
        self.ask_cargo(&["--no-deps"])
    }

    /// The members, and all that they depend on.
    pub fn all_packages(&self) -> Result<Vec<Located>, Error> {
        self.ask_cargo(&[])
    }

    fn ask_cargo(&self, options: &[&str]) -> Result<Vec<Located>, Error> {
        #[derive(Deserialize)]
        struct Metadata {
            packages: Vec<Located>,
        }
        let output = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["metadata", "--format-version=1", "--manifest-path"])
            .arg(&self.path)
            .args(options)
            .output()
            .map_err(|error| {
                error!(
                    "cannot run Cargo to list the packages of {}: {error}\n\
                     help: with `--manifest-path` and one package's own Cargo.toml, Cargo is not needed",
                    self.path.display()
                )
            })?;
        let metadata: Metadata = serde_json::from_slice(&output.stdout)
            .map_err(|_| Error::rendered(String::from_utf8_lossy(&output.stderr)))?;
        Ok(metadata.packages)
    }

    /// A warning, if its Cargo.lock has a tuner-build that would not read what this one writes.
    pub fn version_clash(&self) -> Option<String> {
        let lock = nearest(self.path.parent()?, "Cargo.lock")?;
        let text = std::fs::read_to_string(&lock).ok()?;
        let table = DeTable::parse(&text).ok()?.into_inner();
        let packages = table.get("package")?.get_ref().as_array()?.iter();
        let locked: Vec<_> = packages
            .filter_map(|package| {
                let field = |name| package.get_ref().get(name)?.get_ref().as_str();
                field("version").filter(|_| field("name") == Some(env!("CARGO_PKG_NAME")))
            })
            .collect();
        let own = env!("CARGO_PKG_VERSION");
        let other = locked.first()?;
        let clashes = locked.iter().all(|other| series(other) != series(own));
        clashes.then(|| {
            format!(
                "{} locks tuner-build {other}, which may not read what this command, of version {own}, writes. \
                 Run `cargo install tuner-build --features cli --version {other}`, or update the package",
                lock.display()
            )
        })
    }
}

/// The file called `name` in `folder`, or in the nearest folder above it that has one.
pub fn nearest(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut files = folder.ancestors().map(|folder| folder.join(name));
    files.find(|file| file.is_file())
}

/// The part of a version that semver-compatible releases share. They write the same formats.
fn series(version: &str) -> Vec<&str> {
    let zeros = version.split('.').take_while(|&part| part == "0").count();
    version.split('.').take(zeros + 1).collect()
}

//! Which packages and kernels a command is about.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tuner_runtime::__private::observer::Event;
use tuner_runtime::__private::workshop::{Settings, Workshop};

use crate::error::Error;
use crate::package::{self, Package, SPEC_FILE};

/// The options that every command takes.
#[derive(clap::Args)]
pub struct Scope {
    /// The Cargo.toml of a package or workspace [default: the nearest one]
    #[arg(long, global = true, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Only this package, which may be a dependency
    #[arg(short, long, global = true, value_name = "NAME")]
    package: Vec<String>,
    /// Only this kernel, or kernel::variant
    #[arg(long, global = true, value_name = "NAME")]
    kernel: Vec<String>,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

impl Scope {
    /// The chosen packages, each with the chosen kernels.
    pub fn packages(&self) -> Result<Vec<Package>, Error> {
        let manifest = self.manifest()?;
        let beside = manifest.with_file_name(SPEC_FILE);
        let specs = if self.package.is_empty() && beside.is_file() {
            vec![beside]
        } else {
            self.ask_cargo(&manifest)?
        };
        let mut packages = specs
            .iter()
            .map(|spec| Package::load(spec))
            .collect::<Result<Vec<_>, _>>()?;
        Package::check_names(&packages, &self.kernel)?;
        packages
            .iter_mut()
            .for_each(|package| package.keep(&self.kernel));
        packages.retain(|package| !package.spec.plans.is_empty());
        Ok(packages)
    }

    fn manifest(&self) -> Result<PathBuf, Error> {
        if let Some(path) = &self.manifest_path {
            return path.canonicalize().map_err(|error| Error::io(path, error));
        }
        let here = std::env::current_dir().map_err(Error::new)?;
        let nearest = here
            .ancestors()
            .map(|folder| folder.join("Cargo.toml"))
            .find(|path| path.is_file());
        nearest.ok_or_else(|| {
            Error::new(format_args!(
                "there is no Cargo.toml in {} or above; pass --manifest-path",
                here.display()
            ))
        })
    }

    /// The specs of the workspace's members, or of the packages that are named.
    fn ask_cargo(&self, manifest: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo
            .args([
                "metadata",
                "--format-version=1",
                "--no-deps",
                "--manifest-path",
            ])
            .arg(manifest);
        let output = cargo
            .output()
            .map_err(|error| Error::new(format_args!("cannot run cargo: {error}")))?;
        let metadata: Value = serde_json::from_slice(&output.stdout)
            .map_err(|_| Error::rendered(String::from_utf8_lossy(&output.stderr).into()))?;
        let packages = metadata["packages"].as_array().into_iter().flatten();
        let chosen = packages.filter(|package| {
            self.package.is_empty() || self.package.iter().any(|name| package["name"] == **name)
        });
        let specs = chosen.filter_map(|package| {
            Some(Path::new(package["manifest_path"].as_str()?).with_file_name(SPEC_FILE))
        });
        let specs: Vec<_> = specs.filter(|spec| spec.is_file()).collect();
        if specs.is_empty() {
            return Err(Error::new(format_args!(
                "no such package of {} has a {SPEC_FILE}",
                manifest.display()
            )));
        }
        Ok(specs)
    }
}

/// The engine, for a command on `package`.
pub fn workshop(package: &Package) -> Result<Workshop, Error> {
    Workshop::new(Settings {
        root: package.spec.root.clone(),
        scratch_in: std::env::temp_dir(),
        cross_target: None,
        archs: package::requested_archs()?,
        jobs: None,
        under_cargo: false,
        observer: Arc::new(|event| match event {
            Event::Warning(text) => eprintln!("warning: {text}"),
            Event::Waiting(what) => eprintln!("waiting for {what}, which another process holds"),
            _ => {}
        }),
    })
    .map_err(Error::new)
}

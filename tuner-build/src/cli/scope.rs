//! Which packages and kernels a command is about.

use std::path::{Path, PathBuf};

use tuner_engine::engine::{Engine, EngineOptions};

use super::manifest::{self, Located, Manifest};
use super::{output, progress};
use crate::error::{Error, error, invalid};
use crate::package::{self, Package, SPEC_FILE};
use crate::spec::Spec;

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Scope {
    /// The Cargo.toml of a package or workspace [default: the nearest one]
    #[arg(long, global = true, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
    /// Only this package, which may be a dependency
    #[arg(short, long, global = true, value_name = "NAME")]
    package: Vec<String>,
    /// Every member of the workspace that has a tuner.toml
    #[arg(long, global = true)]
    workspace: bool,
    /// Only this kernel, or kernel::variant
    #[arg(long, global = true, value_name = "NAME")]
    pub kernel: Vec<String>,
    /// Print JSON, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

impl Scope {
    /// The chosen packages, each with the chosen kernels.
    pub fn packages(&self) -> Result<Vec<Package>, Error> {
        self.packages_read_by(Spec::load)
    }

    /// The same, where `read` reads each spec.
    pub fn packages_read_by(
        &self,
        read: fn(&Path) -> Result<Spec, Error>,
    ) -> Result<Vec<Package>, Error> {
        let manifest = Manifest::read(self.manifest_path()?)?;
        manifest.version_clash().into_iter().for_each(output::warn);
        let load = |located: Located| {
            let mut package = Package::of(read(&spec_of(&located))?)?;
            package.name = located.name;
            Ok(package)
        };
        let located = self.locate(&manifest)?.into_iter();
        let mut packages = located.map(load).collect::<Result<Vec<_>, Error>>()?;
        Package::check_names(&packages, &self.kernel)?;
        for package in &mut packages {
            package.keep(&self.kernel);
        }
        packages
            .retain(|package| !(package.spec.plans.is_empty() && package.spec.mistakes.is_empty()));
        Ok(packages)
    }

    /// As [`Self::packages`], but none where none was asked for and none is found.
    pub fn packages_if_any(&self) -> Result<Vec<Package>, Error> {
        let find = || self.locate(&Manifest::read(self.manifest_path()?)?);
        if !self.is_narrowed() && self.manifest_path.is_none() && find().is_err() {
            return Ok(Vec::new());
        }
        self.packages()
    }

    /// Whether packages or kernels were asked for, rather than just found.
    pub fn is_narrowed(&self) -> bool {
        self.workspace || !self.package.is_empty() || !self.kernel.is_empty()
    }

    /// The folder of the one chosen package, which need not have a spec yet.
    pub fn package_folder(&self) -> Result<PathBuf, Error> {
        let manifest = Manifest::read(self.manifest_path()?)?;
        let path = match &self.package[..] {
            [] => manifest.package.is_some().then_some(manifest.path),
            [name] => {
                let mut members = manifest.members()?.into_iter();
                let member = members.find(|member| member.is_named(name));
                member.map(|member| member.manifest_path)
            }
            _ => None,
        };
        let path = path.ok_or_else(|| Error::new("name one member of the workspace with `-p`"))?;
        Ok(path.with_file_name(""))
    }

    fn manifest_path(&self) -> Result<PathBuf, Error> {
        if let Some(path) = &self.manifest_path {
            let path = std::path::absolute(path).map_err(|error| Error::io(path, error))?;
            return Ok(match path.is_dir() {
                true => path.join("Cargo.toml"),
                false => path,
            });
        }
        let here = std::env::current_dir().map_err(Error::new)?;
        manifest::nearest(&here, "Cargo.toml").ok_or_else(|| {
            error!(
                "there is no Cargo.toml in {} or above; pass --manifest-path",
                here.display()
            )
        })
    }

    fn locate(&self, manifest: &Manifest) -> Result<Vec<Located>, Error> {
        let own = Located {
            name: manifest.package.clone().unwrap_or_default(),
            version: String::new(),
            manifest_path: manifest.path.clone(),
        };
        let means_own = !self.workspace && self.package.iter().all(|name| own.is_named(name));
        if means_own && spec_of(&own).is_file() {
            return Ok(vec![own]);
        }
        if !self.package.is_empty() {
            return self.locate_named(manifest);
        }
        let mut members = match self.workspace || manifest.is_workspace {
            true => manifest.members()?,
            false => Vec::new(),
        };
        members.retain(|member| spec_of(member).is_file());
        if members.is_empty() {
            return Err(error!(
                "no package of {} has a {SPEC_FILE}\n\
                 help: write one beside Cargo.toml, or name a dependency that has one with `-p`",
                manifest.path.display()
            ));
        }
        Ok(members)
    }

    fn locate_named(&self, manifest: &Manifest) -> Result<Vec<Located>, Error> {
        let missing = |packages: &[Located]| {
            let mut names = self.package.iter();
            names.find(|name| !packages.iter().any(|package| package.is_named(name)))
        };
        // Members are found with no network and no lock file, so they are tried first.
        let mut packages = manifest.members()?;
        if missing(&packages).is_some() {
            packages = manifest.all_packages()?;
        }
        packages.retain(|package| spec_of(package).is_file());
        if let Some(name) = missing(&packages) {
            return Err(error!(
                "no member or dependency of {} is called `{name}` and has a {SPEC_FILE}",
                manifest.path.display()
            ));
        }
        packages.retain(|package| self.package.iter().any(|name| package.is_named(name)));
        Ok(packages)
    }
}

fn spec_of(package: &Located) -> PathBuf {
    package.manifest_path.with_file_name(SPEC_FILE)
}

/// One field of a `--shape`, with its size.
pub fn parse_size(text: &str) -> Result<(String, i64), Error> {
    let field = text.split_once('=').and_then(|(name, size)| {
        let size = size.trim().parse().ok().filter(|&size: &i64| size >= 0)?;
        Some((name.trim().to_owned(), size))
    });
    field.ok_or_else(|| invalid!("write a field's name and its size, from 0 up, as in n=512"))
}

/// How a command sets the engine up for `package`.
pub fn settings(package: &Package) -> Result<EngineOptions, Error> {
    Ok(EngineOptions {
        root: package.spec.root.clone(),
        scratch_in: std::env::temp_dir(),
        cross_target: None,
        archs: package::requested_archs()?,
        jobs: None,
        under_cargo: false,
        observer: progress::observer(),
    })
}

/// The engine, for a command on `package`.
pub fn engine(package: &Package) -> Result<Engine, Error> {
    Engine::new(settings(package)?).map_err(Error::new)
}

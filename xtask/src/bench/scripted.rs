//! A package whose build script a benchmark runs and times, with a cache of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use tuner_core::history::{History, ShapeHistory};

use crate::{Result, process};

/// The argument that makes this program act as a build script. It is unoptimised, as a real one is.
pub const AS_BUILD_SCRIPT: &str = "as-build-script";

pub struct Scripted {
    root: PathBuf,
    scratch: tempfile::TempDir,
    /// The xtask that acts as its build script, and runs its commands.
    program: PathBuf,
}

impl Scripted {
    /// The package in `root`, relative to the repository.
    pub fn example(root: &str) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root);
        Ok(Self {
            root,
            scratch: tempfile::tempdir()?,
            program: std::env::current_exe()?,
        })
    }

    /// A package of these files.
    pub fn new(files: &[(&str, &str)]) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        for (name, text) in files {
            std::fs::write(scratch.path().join(name), text)?;
        }
        Ok(Self {
            root: scratch.path().into(),
            scratch,
            program: std::env::current_exe()?,
        })
    }

    /// A copy of the package in `root`, which may be relative to the repository.
    pub fn copy_of(root: &Path) -> Result<Self> {
        let package = Self::new(&[])?;
        let mut copy = process::command("cp");
        process::run(copy.arg("-R").arg(root.join(".")).arg(&package.root))?;
        // Its own may inherit from a workspace.
        std::fs::write(
            package.root.join("Cargo.toml"),
            "[package]\nname = \"copy\"\n",
        )?;
        Ok(package)
    }

    /// The same package, with another release's xtask.
    pub fn run_by(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn cache(&self) -> PathBuf {
        self.scratch.path().join("cache")
    }

    pub fn empty_cache(&self) -> Result {
        std::fs::create_dir_all(self.cache())?;
        Ok(std::fs::remove_dir_all(self.cache())?)
    }

    /// Its xtask with `argument`, the package's cache and none of the driver's.
    fn program(&self, argument: &str) -> Result<Command> {
        let mut program = process::command(&self.program);
        program
            .arg(argument)
            .env("TUNER_CACHE_DIR", self.cache())
            .env("CUDA_CACHE_DISABLE", "1");
        Ok(program)
    }

    /// The tuner's command `name`, for this package.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = self.program(name)?;
        command.arg("--manifest-path").arg(&self.root);
        Ok(command)
    }

    /// The build script, with a new `OUT_DIR`.
    pub fn script(&self) -> Result<Command> {
        let mut script = self.program(AS_BUILD_SCRIPT)?;
        script
            .env("CARGO_MANIFEST_DIR", &self.root)
            .env("OUT_DIR", tempfile::tempdir_in(self.scratch.path())?.keep())
            .env("TUNER_MODE", "require");
        Ok(script)
    }

    /// Runs the script, which must tune or find every kernel. Returns its wall time in seconds.
    pub fn build(&self) -> Result<f64> {
        let mut script = self.script()?;
        let start = Instant::now();
        process::read(&mut script)?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// The journal of its only kernel.
    pub fn journal(&self) -> Result<PathBuf> {
        let only = |folder: PathBuf| {
            Result::Ok(
                folder
                    .read_dir()?
                    .next()
                    .ok_or("nothing was tuned")??
                    .path(),
            )
        };
        only(only(self.cache().join("v1/journals"))?)
    }

    /// The device's name, and what is known of its only kernel's only shape.
    pub fn results(&self) -> Result<(String, ShapeHistory)> {
        let history = History::parse(&std::fs::read(self.journal()?)?);
        let device = history
            .header
            .ok_or("the journal has no header")?
            .environment
            .device;
        Ok((
            device.name.into(),
            history
                .shapes
                .into_values()
                .next()
                .ok_or("the journal is empty")?,
        ))
    }
}

/// The tuner.toml table of a kernel of about 2 µs, called `name`, with a cold or warm `l2`.
pub fn axpy_table(name: &str, l2: &str) -> String {
    include_str!("../../kernels/axpy.toml")
        .replace("NAME", name)
        .replace("L2", l2)
}

/// The source of the kernel in [`axpy_table`].
pub const AXPY_SOURCE: &str = include_str!("../../kernels/axpy.cu");

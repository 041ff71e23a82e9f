//! What the engine asks of a backend.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::limits;
use tuner_core::plan::{Code, Plan, Unit};
use tuner_core::source_text::{Include, SourceText};
use tuner_core::trial::{Binary, Failure};

use crate::artifacts::Part;
use crate::bench::Bench;
use crate::error::{Error, OrUnavailable, Result};
use crate::variables;

/// Why a cross build measures nothing.
pub const FOR_ANOTHER_TARGET: &str = "this build is for another target";

/// The devices of one kind of workload. Its functions that may crash, hang or start a driver are
/// called in a worker process.
pub trait Backend: Sync {
    /// The devices of this machine, or why there are none. Called in a worker.
    fn local_devices(&self) -> Result<Vec<LocalDevice>>;

    /// Makes a device ready to measure on. Called in a worker.
    fn open(&self, local: &LocalDevice) -> Result<Box<dyn Bench>>;

    /// A device to evaluate the default with, where none is at hand.
    fn typical_device(&self, plan: &Plan) -> Device {
        let min_sm = plan.as_kernel().map_or(0, |kernel| kernel.code.min_sm);
        limits::typical_device(min_sm.max(90))
    }

    /// Whether a program built at `site` can carry the winners of `device`.
    fn can_embed(&self, _device: &Device, _site: &Site) -> bool {
        true
    }

    /// How several processes may share one search.
    fn sharing(&self) -> Sharing;
}

/// How one kind of kernel is compiled, and put into a program.
pub trait KernelBackend: Backend {
    /// The compilers to try for `plan`, best first; or what to install.
    fn toolchains(&self, plan: &Plan, site: &Site) -> Result<Vec<Toolchain>>;

    /// The source of the routines that its bench needs for `plan`, which are compiled like a kernel.
    fn support_source(&self, plan: &Plan) -> String;

    /// Compiles one unit. Called in a worker, which must report what the compiler read, even if it
    /// fails: see `dependencies::report`.
    fn compile(&self, job: &Compilation) -> Result<Product>;

    /// Whether the compile of `unit` may share work with others, through the next two functions.
    fn shares_work(&self, _plan: &Plan, _unit: &Unit) -> bool {
        false
    }

    /// Does the work that the compiles like `job` have in common, and returns whether it then still
    /// pays to make several together. Called in a worker.
    fn precompile(&self, _job: &Compilation) -> bool {
        false
    }

    /// As [`Self::compile`], for `units` that differ from the job's only in their entries. A unit
    /// that gets `None` is then compiled by itself.
    fn compile_together(&self, _job: &Compilation, units: &[Unit]) -> Result<Vec<Option<Product>>> {
        Ok(units.iter().map(|_| None).collect())
    }

    /// Compiles one of the default's units in this process, where [`Self::compile`] cannot be used.
    /// `None` if it has no such way.
    fn compile_default(&self, _plan: &Plan, _unit: &Unit, _site: &Site) -> Option<Result<Binary>> {
        None
    }

    /// What to compile for, to run on `device`.
    fn target(&self, plan: &Plan, device: &Device) -> String;

    /// Targets for the default that serve many devices, widest first. The first that compiles is embedded.
    fn portable_targets(&self, plan: &Plan, site: &Site) -> Vec<String>;

    /// The places among the portable `targets` of those that can do the most. An error that the first
    /// target and all of these have is no fault of a target's.
    fn capable_targets(&self, _plan: &Plan, _targets: &[String]) -> Vec<usize> {
        Vec::new()
    }

    /// Whether `why`, the text of an [`Error::Unavailable`], tells of a compiler that compiles nothing.
    fn is_broken(&self, _why: &str) -> bool {
        false
    }

    /// The devices that the site's list of architectures stands for, each with its target.
    fn requested_targets(&self, _plan: &Plan, _site: &Site) -> Vec<(Device, String)> {
        Vec::new()
    }

    /// Whether a program that has the source but no binary can compile it as it loads.
    fn compiles_at_load(&self) -> bool {
        false
    }

    /// The tools that can watch a candidate run, each writing to `log`; or what to install.
    fn sanitizers(&self, _log: &Path) -> Result<Vec<Sanitizer>> {
        Err(Error::unavailable("it is of a kind that has no sanitizer"))
    }

    /// The libraries that a program must link along with `part`.
    fn libraries(&self, _plan: &Plan, _part: &Part, _site: &Site) -> Vec<String> {
        Vec::new()
    }

    /// Puts a step's binary where the program's build finds it, and returns the directives for Cargo.
    fn install(&self, plan: &Plan, part: &Part, site: &Site, out_dir: &Path)
    -> Result<Vec<String>>;
}

/// A program that a worker is started under.
pub struct Sanitizer {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The finding in its log, if any; or why the log proves nothing.
    pub read_log: fn(&str) -> Result<Option<Failure>>,
}

/// How several measurers may share one search without spoiling each other's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// They cannot, since a candidate uses more of the machine than one device.
    Never,
    /// Each has a device to itself.
    OnePerDevice,
    /// Several may work on one device, as on the cores of a CPU.
    SideBySide,
}

/// Where the engine runs, and for what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The package's folder: where workers run and data files lie.
    pub root: PathBuf,
    /// A folder for temporary files.
    pub scratch: PathBuf,
    /// The target triple, if it is not this machine's. Then no device here is measured.
    pub cross_target: Option<String>,
    /// Architectures to compile for besides the winners', such as `80` or `90a`.
    pub archs: Vec<String>,
}

/// One physical device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalDevice {
    /// Its model.
    pub model: Device,
    /// Its number in this process's environment.
    pub ordinal: u32,
    /// What names it in every process of the machine, for its lock.
    pub id: String,
    /// Whether only one worker may have it open at a time.
    pub is_exclusive: bool,
}

/// One compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toolchain {
    /// Its name and version, and the flags that the environment adds. Part of a key.
    pub identity: String,
    /// The version of the system's headers. Part of a key.
    pub system_headers: String,
    /// Its program and first arguments; empty for a library.
    pub command: Vec<String>,
    /// Whether a program can use it at run time.
    pub at_run_time: bool,
}

/// One unit to compile.
pub struct Compilation<'a> {
    /// The kernel.
    pub plan: &'a Plan,
    /// The compiler.
    pub toolchain: &'a Toolchain,
    /// What to compile; `None` for the routines that fill and compare buffers.
    pub unit: Option<&'a Unit>,
    /// The architecture to compile for.
    pub target: &'a str,
    /// The entries that the package's kernels take from the same file, which one compile may serve.
    pub neighbours: &'a [String],
    /// The folders to work in.
    pub site: &'a Site,
}

/// A compiler's output.
pub struct Product {
    /// The binary.
    pub bytes: Vec<u8>,
    /// The function's symbol.
    pub symbol: String,
    /// See [`BinaryInfo::machine_code`](tuner_core::trial::BinaryInfo::machine_code).
    pub machine_code: String,
    /// The architecture that it is for, if that may differ from the one that was asked for.
    pub target: Option<String>,
    /// What the function uses.
    pub resources: Resources,
    /// How the declared arguments differ from the function's, if they do.
    pub mismatch: Option<String>,
}

impl Site {
    /// The same site, building for this machine.
    pub fn native(&self) -> Self {
        Self {
            cross_target: None,
            ..self.clone()
        }
    }

    /// A temporary folder that holds `code`'s files, for a compiler that reads from disk.
    pub fn lay_out(&self, code: &Code) -> Result<tempfile::TempDir> {
        let lay_out = || -> std::io::Result<_> {
            let folder = tempfile::tempdir_in(&self.scratch)?;
            for (name, text) in &code.files {
                let path = folder.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))?;
                std::fs::write(path, text)?;
            }
            // An include folder must exist even if it is empty, for `#include <../x.h>` to resolve.
            let include = code.include.iter().map(Path::new);
            let include: Vec<_> = include.filter(|path| !path.has_root()).collect();
            for path in include
                .iter()
                .map(Into::into)
                .chain(detours(code, &include))
            {
                std::fs::create_dir_all(folder.path().join(path))?;
            }
            Ok(folder)
        };
        lay_out().or_unavailable(&format!("cannot write to {}", self.scratch.display()))
    }
}

/// The folders that an `#include` enters only to leave again, such as `sub` in `"sub/../a.h"`. They
/// must exist, though they may hold none of `code`'s files.
fn detours(code: &Code, include: &[&Path]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for (file, text) in code.files.iter().filter(|(_, text)| text.contains("/../")) {
        for directive in SourceText::new(text.clone()).includes {
            let (Include::Quoted(name) | Include::Angled(name)) = directive else {
                continue;
            };
            for start in Path::new(file).parent().iter().chain(include) {
                let (mut path, mut left) = (PathBuf::new(), Vec::new());
                let stays_inside = start.join(&name).components().all(|part| match part {
                    Component::Normal(part) => {
                        path.push(part);
                        true
                    }
                    Component::ParentDir => {
                        left.push(path.clone());
                        path.pop()
                    }
                    other => other == Component::CurDir,
                });
                if stays_inside && code.files.keys().any(|it| Path::new(it) == path) {
                    folders.extend(left);
                }
            }
        }
    }
    folders
}

/// Runs a compiler or linker. Returns all that it printed, as the error if it failed.
pub fn run_tool(command: &mut std::process::Command) -> Result<String> {
    run_tool_apart(command, crate::logs::output_of).map(|(output, errors)| output + &errors)
}

/// As [`run_tool`], but through `run`, and it returns the standard output and the standard error apart.
pub fn run_tool_apart(
    command: &mut std::process::Command,
    run: impl FnOnce(&mut std::process::Command) -> std::io::Result<std::process::Output>,
) -> Result<(String, String)> {
    let program = command.get_program().display().to_string();
    let cannot_run = |error| Error::compile(format!("cannot run {program}: {error}"));
    variables::restore_for_server(command);
    let output = run(command).map_err(cannot_run)?;
    let [printed, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    if output.status.success() {
        Ok((printed.into(), errors.into()))
    } else {
        Err(Error::compile(format!(
            "{printed}{errors}({})",
            output.status
        )))
    }
}

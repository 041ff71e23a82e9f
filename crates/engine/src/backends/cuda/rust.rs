//! Rust kernels on a GPU: rustc makes PTX, and the toolkit's assembler a cubin where there is one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use tuner_core::digest::short_digest;
use tuner_core::plan::{Code, Unit};
use tuner_core::{rust_text, target};
use tuner_cuda::toolkit;
use tuner_sys::cache;
use tuner_sys::env::Variable;
use tuner_sys::lock::Lock;

use super::{cubin, ptx};
use crate::backend::{Compilation, Product, Site, Toolchain, run_tool};
use crate::backends::rust::{self, Crate, shim};
use crate::error::{Error, OrUnavailable, Result};

const TARGET: &str = "--target=nvptx64-nvidia-cuda";

/// Where a sysroot keeps the target's libraries.
const LIBRARIES: &str = "lib/rustlib/nvptx64-nvidia-cuda/lib";

/// The unstable features that every kernel gets.
const FEATURES: [&str; 3] = ["abi_ptx", "asm_experimental_arch", "stdarch_nvptx"];

/// The calling conventions of kernels. No function can call one that has either.
const KERNEL_ABIS: [&str; 2] = ["extern \"ptx-kernel\"", "extern \"gpu-kernel\""];

const INSTALL_ADVICE: &str = "run `rustup toolchain install nightly --target nvptx64-nvidia-cuda`, and set TUNER_GPU_RUSTC=\"rustc +nightly\"";

/// The longest wait for another worker that builds `core`.
const LOCK_TIMEOUT: Duration = Duration::from_secs(240);

/// A rustc that can compile for GPUs.
struct Rustc {
    toolchain: Toolchain,
    /// The root of `core`'s source, if the target's libraries are not installed.
    core_source: Option<PathBuf>,
    /// The compute capabilities that it knows.
    architectures: Vec<u32>,
    assembler: Option<PathBuf>,
}

/// The rustc that the user chose, or else the build's; or what to install.
pub fn find(site: &Site) -> Result<Toolchain> {
    Ok(Rustc::get(site)?.toolchain.clone())
}

impl Rustc {
    fn get(site: &Site) -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Rustc>> = OnceLock::new();
        let found = FOUND.get_or_init(|| Self::identify(site));
        found.as_ref().map_err(Error::clone)
    }

    fn identify(site: &Site) -> Result<Self> {
        let command = match Variable::GpuRustc.text().filter(|it| !it.is_empty()) {
            Some(path) if Path::new(&path).is_file() => vec![path],
            Some(words) => words.split_whitespace().map(String::from).collect(),
            None => rust::of_build(),
        };
        let lacks = |what: String| Error::Unavailable(format!("{what}: {INSTALL_ADVICE}"));
        let version = rust::version(&command, site).map_err(|why| {
            let (name, why) = (command.join(" "), why.to_string());
            lacks(format!("`{name}` does not work ({})", why.trim()))
        })?;
        let ask = |options: &[&str]| run_tool(rust::start(&command, &site.scratch).args(options));
        let requests = ["--print=sysroot", "--print=target-cpus"];
        let answer =
            ask(&[&["-Zunstable-options", TARGET], &requests[..]].concat()).map_err(|_| {
                lacks(format!(
                    "Rust on a GPU needs unstable features, which {version} refuses"
                ))
            })?;
        let sysroot = Path::new(answer.lines().next().unwrap_or_default());
        let source = std::iter::once(sysroot.join("lib/rustlib/src/rust/library"))
            .chain(Variable::RustSource.path())
            .map(|library| library.join("core/src/lib.rs"))
            .find(|root| root.is_file());
        let core_source = match toolkit::library_in(&sysroot.join(LIBRARIES), "libcore") {
            Some(_) => None,
            None => Some(source.ok_or_else(|| {
                lacks(format!(
                    "{version} has neither the target nvptx64-nvidia-cuda nor rust-src"
                ))
            })?),
        };
        let names = answer
            .lines()
            .map(str::trim)
            .filter(|it| it.starts_with("sm_"));
        let names = names.filter_map(|line| line.split(' ').next());
        let assembler = toolkit::program("ptxas");
        let release = assembler.as_ref().and_then(|program| {
            let log = run_tool(Command::new(program).arg("--version")).ok()?;
            Some(format!(
                ", ptxas {}",
                log.split_once(", V")?.1.lines().next()?
            ))
        });
        Ok(Self {
            core_source,
            architectures: names.filter_map(target::capability).collect(),
            assembler: assembler.filter(|_| release.is_some()),
            toolchain: Toolchain {
                identity: version + &release.unwrap_or_default(),
                system_headers: String::new(),
                command,
                at_run_time: false,
            },
        })
    }

    /// A sysroot with `core`, built from `source`. It is kept in the cache, since that takes a while.
    fn build_sysroot(&self, source: &Path, site: &Site) -> Result<PathBuf> {
        let version = self.toolchain.identity.split(", ptxas").next();
        let name = format!("nvptx/{}", short_digest(version.unwrap_or_default()));
        let lock_in = |folder: PathBuf| {
            let sysroot = folder.join(&name);
            let lock = Lock::private(&sysroot.with_extension("lock"));
            lock.map(|lock| (sysroot, lock))
        };
        let cached = cache::folder().and_then(|folder| lock_in(folder).ok());
        let (sysroot, lock) = cached.map_or_else(|| lock_in(site.scratch.clone()), Ok)?;
        _ = lock.take(LOCK_TIMEOUT, || ());
        let libraries = sysroot.join(LIBRARIES);
        // It is built last, and rustc gives a library its name only once it is whole.
        if libraries.join("libcompiler_builtins.rlib").exists() {
            return Ok(sysroot);
        }
        std::fs::create_dir_all(&libraries)?;
        // Every crate needs one of this name. A GPU has instructions for nearly all that it holds.
        let builtins = sysroot.join("compiler_builtins.rs");
        let text = "#![feature(compiler_builtins)]\n#![compiler_builtins]\n#![no_std]\n";
        std::fs::write(&builtins, text)?;
        for (name, root) in [("core", source), ("compiler_builtins", &builtins)] {
            let mut rustc = rust::start(&self.toolchain.command, &site.scratch);
            let mut remap = root.parent().unwrap_or(root).as_os_str().to_owned();
            remap.push(format!("={name}"));
            rustc
                .args([TARGET, "--edition=2024", "--crate-type=rlib"])
                .args(["-Copt-level=3", "--cap-lints=allow", "--crate-name", name])
                .args(["--remap-path-prefix".as_ref(), &*remap])
                .args(["--sysroot".as_ref(), &*sysroot])
                .args(["--out-dir".as_ref(), &*libraries, root]);
            run_tool(&mut rustc).map_err(|log| {
                let log = log.to_string();
                let first = log.lines().next().unwrap_or_default();
                Error::Unavailable(format!(
                    "{} is not the source of this rustc's `core` ({first}): {INSTALL_ADVICE}",
                    source.display()
                ))
            })?;
        }
        Ok(sysroot)
    }
}

/// Compiles one unit.
pub fn compile(job: &Compilation, unit: &Unit) -> Result<Product> {
    let rustc = Rustc::get(job.site)?;
    let unknown = || Error::unavailable(format!("rustc cannot compile for {}", job.target));
    let wanted = target::capability(job.target).ok_or_else(unknown)?;
    // PTX for an older GPU assembles for a newer one.
    let older = rustc.architectures.iter().filter(|&&sm| sm <= wanted);
    let sm = older.max().ok_or_else(unknown)?;

    let code = callable(&job.plan.kernel().code);
    let mut options =
        Vec::from([TARGET, "-Clto=fat", "--emit=link,asm=unit.ptx"].map(String::from));
    options.push(format!("-Ctarget-cpu=sm_{sm}"));
    let lacks = |word: &&str| !rust_text::mentions(&code.files[&code.main], word);
    let features = FEATURES.into_iter().filter(lacks);
    options.extend(features.map(|name| format!("-Zcrate-attr=feature({name})")));
    options.extend(lacks(&"no_std").then(|| "-Zcrate-attr=no_std".into()));
    if let Some(source) = &rustc.core_source {
        let sysroot = rustc.build_sysroot(source, job.site)?;
        options.push(format!("--sysroot={}", sysroot.display()));
    }
    let symbol = format!("tuner_{}", rust_text::function_name(&unit.entry));
    let copy = Crate::new(job.site, &code, &shim::for_gpu(job.plan, unit, &symbol))?;
    copy.compile_and_report(job.site, &job.toolchain.command, &options)?;
    let text = String::from_utf8(copy.read("unit.ptx")?).or_unavailable("rustc wrote no PTX")?;

    let (mut bytes, mut target, mut log) =
        (text.clone().into(), format!("compute_{sm}"), String::new());
    // PTX is assembled too, or the first to find fault with it would be a user's driver.
    if let Some(assembler) = &rustc.assembler {
        let arch = format!("-arch={}", job.target.replace("compute_", "sm_"));
        let mut command = Command::new(assembler);
        command.current_dir(copy.folder());
        let report = run_tool(command.args([&arch, "-v", "unit.ptx", "-o", "unit.cubin"]))?;
        if job.target.starts_with("sm_") {
            (bytes, target, log) = (copy.read("unit.cubin")?, job.target.into(), report);
        }
    }
    Ok(Product {
        resources: ptx::resources(&text, &log, &symbol),
        mismatch: ptx::mismatch(&text, &symbol, &job.plan.kernel().args),
        machine_code: cubin::instructions(&bytes, &symbol).map_or_else(String::new, short_digest),
        target: Some(target),
        bytes,
        symbol,
    })
}

/// `code`, in which functions that are declared as kernels are plain ones. Each keeps its column.
fn callable(code: &Code) -> Code {
    let mut code = code.clone();
    for text in code.files.values_mut() {
        for abi in KERNEL_ABIS {
            *text = text.replace(abi, &" ".repeat(abi.len()));
        }
    }
    code
}

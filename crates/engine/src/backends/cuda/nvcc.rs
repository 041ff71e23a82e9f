//! nvcc, for files that NVRTC cannot compile: source to PTX, then one entry of that to a cubin.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use tuner_core::digest::digest_of;
use tuner_core::plan::{Code, Unit};
use tuner_cuda::nvrtc::Compiled;
use tuner_cuda::{flags, toolkit};
use tuner_sys::env::Variable;
use tuner_sys::fs::{self, Readers};
use tuner_sys::lock::Lock;

use super::module;
use crate::backend::{Compilation, Site, Toolchain, run_tool};
use crate::backends::host::toolchain::cc_build;
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// The longest wait for another worker that compiles the same file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(240);

/// nvcc with its host compiler, or what to install.
pub fn find(site: &Site) -> Result<Toolchain> {
    static FOUND: OnceLock<Result<Toolchain>> = OnceLock::new();
    FOUND.get_or_init(|| identify(site)).clone()
}

fn identify(site: &Site) -> Result<Toolchain> {
    // Device code is the same for every host, so a cross build needs no cross compiler.
    let tool = cc_build(&site.native())
        .cuda(true)
        .try_get_compiler()
        .or_unavailable("nvcc needs a C++ compiler")?;
    let nvcc = match tool.path().to_str() {
        Some("nvcc" | "") => toolkit::nvcc().ok_or(Error::unavailable(
            "nvcc was not found: install the CUDA toolkit, or set CUDA_HOME or NVCC",
        ))?,
        _ => tool.path().to_owned(),
    };
    let version = run_tool(Command::new(&nvcc).arg("--version")).map_err(|why| {
        Error::Unavailable(format!(
            "nvcc does not work ({}): check NVCC",
            why.to_string().trim()
        ))
    })?;
    let version = version
        .split_once(", V")
        .and_then(|(_, rest)| rest.lines().next())
        .unwrap_or(version.trim());

    let from_cc = || {
        let mut args = tool.args().iter();
        args.find_map(|arg| Some(arg.to_str()?.strip_prefix("-ccbin=")?.to_owned()))
    };
    let host = Variable::NvccHost.text().or_else(from_cc);
    let host = host.unwrap_or_else(|| "c++".into());
    // nvcc also takes the folder that holds the host compiler.
    let program = match Path::new(&host) {
        folder if folder.is_dir() => folder.join("gcc"),
        program => program.to_owned(),
    };
    let host_version = run_tool(Command::new(program).arg("--version")).map_err(|why| {
        let why = why.to_string();
        Error::Unavailable(format!(
            "nvcc needs a C++ compiler ({}): install one, or set CXX",
            why.trim()
        ))
    })?;

    let added = [Variable::NvccPrepend, Variable::NvccAppend].map(Variable::text);
    let identity = [Some(format!("nvcc {version}"))].into_iter().chain(added);
    Ok(Toolchain {
        identity: identity.flatten().collect::<Vec<_>>().join(" "),
        system_headers: host_version.lines().next().unwrap_or_default().to_owned(),
        command: vec![nvcc.display().to_string(), format!("-ccbin={host}")],
        at_run_time: false,
    })
}

/// Compiles `unit` of `code`. Unless the job is the support routines, other entries are left out.
pub fn compile(job: &Compilation, code: &Code, unit: &Unit) -> Result<Compiled> {
    let folder = job.site.lay_out(code)?;
    let nvcc = Nvcc {
        job,
        code,
        folder: folder.path().canonicalize()?,
    };
    let (whole, symbol) = nvcc.find_entry(unit)?;
    let ptx = match job.unit {
        Some(_) => module::keep_only(&whole, &symbol),
        None => whole,
    };
    let (image, log) = if job.target.starts_with("sm_") {
        nvcc.assemble(&ptx)?
    } else {
        (ptx.clone().into_bytes(), String::new())
    };
    Ok(Compiled {
        image,
        symbol,
        ptx,
        log,
    })
}

/// One compile's folder. Names in it are fixed and relative, which keeps paths out of binaries.
struct Nvcc<'a> {
    job: &'a Compilation<'a>,
    code: &'a Code,
    folder: PathBuf,
}

impl Nvcc<'_> {
    fn architecture(&self) -> String {
        self.job.target.replace("sm_", "compute_")
    }

    fn command(&self, options: &[&str], input: &str, output: &str) -> Command {
        let (words, include) = (&self.job.toolchain.command, self.code.include.iter());
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .args(include.map(|path| format!("-I{}", if path.is_empty() { "." } else { path })))
            .args(flags::for_nvcc(&self.code.flags))
            .args(options)
            .args(["-Wno-deprecated-gpu-targets", input, "-o", output]);
        command
    }

    /// Writes `input`, runs nvcc on it, and returns `output` and the compiler's log.
    fn run(
        &self,
        options: &[&str],
        (input, text): (&str, &str),
        output: &str,
    ) -> Result<(Vec<u8>, String)> {
        std::fs::write(self.folder.join(input), text)
            .or_unavailable(&format!("cannot write {input}"))?;
        let log = run_tool(&mut self.command(options, input, output))?;
        let bytes = std::fs::read(self.folder.join(output))
            .or_unavailable(&format!("cannot read {output}"))?;
        Ok((bytes, log))
    }

    /// The PTX of the whole file, in which [`module::POINTER`] has the value `pointer`; and the
    /// files that were read for it, which are reported.
    fn translate(&self, macros: &str, pointer: &str) -> Result<(String, Vec<PathBuf>)> {
        // The macros follow nvcc's own headers, whose names they would otherwise replace.
        let (main, name) = (&self.code.main, module::POINTER);
        let text = format!(
            "{macros}#include \"{main}\"\n__device__ const void* {name} = (const void*){pointer};\n"
        );
        let (input, arch) = ("tuner_unit.cu", format!("-arch={}", self.architecture()));
        // nvcc's own `-MD` would preprocess the file a second time, for the host.
        let list = format!("-Xcompiler=-MD,-MF,{}", dependencies::LIST);
        let compiled = self.run(&["-ptx", &arch, &list], (input, &text), "tuner_unit.ptx");
        let trace = || self.command(&["-E", &arch, "-Xcompiler=-H"], input, "tuner_unit.ii");
        let files = dependencies::listed(&self.folder, input, trace);
        dependencies::report(self.job.site, &files)?;
        let (ptx, _) = compiled?;
        // In line information, the assembler adds its own folder to a relative path, and the time
        // of change to one that exists.
        let folder = format!("{}/", self.folder.display());
        let ptx = String::from_utf8_lossy(&ptx).replace(&folder, "/source/");
        Ok((module::without_path_hash(&ptx), files))
    }

    /// [`Self::translate`], done once for all the entries that a file spells out.
    fn translate_once(&self, macros: &str) -> Result<String> {
        let code = self.code;
        let inputs = (&code.files, &code.main, &code.include, &code.flags);
        let key = digest_of(&(inputs, macros, self.architecture()));
        let path = self.job.site.scratch.join(format!("{key}.ptx"));
        let lock = Lock::private(&path.with_extension("lock"));
        _ = lock.as_ref().map(|lock| lock.take(LOCK_TIMEOUT, || ()));
        // A line with the files, and then the PTX.
        let shared = std::fs::read_to_string(&path).unwrap_or_default();
        if let Some((files, ptx)) = shared.split_once('\n')
            && let Ok(files) = serde_json::from_str::<Vec<PathBuf>>(files)
        {
            dependencies::report(self.job.site, &files)?;
            return Ok(ptx.into());
        }
        let (ptx, files) = self.translate(macros, "0")?;
        let shared = format!("{}\n{ptx}", serde_json::json!(files));
        _ = fs::write_atomically(&path, shared.as_bytes(), Readers::Owner);
        Ok(ptx)
    }

    /// PTX that holds the unit's entry, and its symbol there.
    fn find_entry(&self, unit: &Unit) -> Result<(String, String)> {
        let may_be_shared = unit.macros.is_empty() || self.job.plan.variant.is_some();
        if may_be_shared && module::is_identifier(&unit.entry) {
            let ptx = self.translate_once(&unit.macros)?;
            if let Some(symbol) = module::symbol_named(&ptx, &unit.entry) {
                return Ok((ptx, symbol));
            }
        }
        // Taking its address instantiates a template, and has the compiler spell the symbol.
        let (ptx, _) = self.translate(&unit.macros, &format!("({})", unit.entry))?;
        let symbol = module::pointed_at(&ptx).ok_or_else(|| {
            Error::compile(format!("`{}` is not a `__global__` function", unit.entry))
        })?;
        Ok((ptx, symbol))
    }

    fn assemble(&self, ptx: &str) -> Result<(Vec<u8>, String)> {
        let (architecture, target) = (self.architecture(), self.job.target);
        let code = format!("-gencode=arch={architecture},code={target}");
        let options = ["-cubin", &code, "-Xptxas=-v"];
        self.run(&options, ("tuner_entry.ptx", ptx), "tuner_entry.cubin")
    }
}

//! The CUDA backend: its devices, compilers and targets.

mod call;
mod clock;
mod machine;
mod module;
mod nvcc;
mod ptx;
mod sanitizer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tuner_core::device::Device;
use tuner_core::plan::{Code, Plan, Unit};
use tuner_core::{limits, target};
use tuner_cuda::driver::{Driver, output};
use tuner_cuda::nvrtc::{Compiled, Nvrtc, Program};
use tuner_cuda::toolkit;

use self::machine::{DEVICE_SOURCE, Gpu};
use crate::artifacts::Part;
use crate::backend::{
    Backend, Compilation, KernelBackend, LocalDevice, Product, Sanitizer, Sharing, Site, Toolchain,
};
use crate::bench::machine::SUPPORT_SOURCE;
use crate::bench::{Bench, KernelBench};
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

const NVRTC_ADVICE: &str = "NVRTC was not found: install it, set CUDA_HOME to a toolkit that has it, or remove `compiler = \"nvrtc\"`";

/// `.cu` kernels.
pub struct Cuda;

impl Backend for Cuda {
    fn local_devices(&self) -> Result<Vec<LocalDevice>> {
        let driver = Driver::get()?;
        let describe = |ordinal| {
            // SAFETY: the call only writes its result.
            let device = output(|device| unsafe { driver.cuDeviceGet(device, ordinal) })?;
            Ok(LocalDevice {
                model: driver.identify(device)?,
                ordinal: ordinal as u32,
                id: driver.device_id(device)?,
                is_exclusive: driver.is_exclusive(device),
            })
        };
        // SAFETY: the call only writes its result.
        let count = output(|count| unsafe { driver.cuDeviceGetCount(count) })?;
        (0..count).map(describe).collect()
    }

    fn open(&self, local: &LocalDevice) -> Result<Box<dyn Bench>> {
        Ok(Box::new(KernelBench::new(Gpu::open(local)?)))
    }

    fn sharing(&self) -> Sharing {
        Sharing::OnePerDevice
    }
}

impl KernelBackend for Cuda {
    fn toolchains(&self, plan: &Plan, site: &Site) -> Result<Vec<Toolchain>> {
        let found = match plan.kernel().code.compiler.as_deref() {
            Some("nvcc") => vec![nvcc::find(site)?],
            Some(_) => vec![find_nvrtc().ok_or(Error::unavailable(NVRTC_ADVICE))?],
            None => match (find_nvrtc(), nvcc::find(site)) {
                (None, Err(why)) if toolkit::nvcc().is_some() => return Err(why),
                (None, Err(_)) => return Err(Error::unavailable(toolkit::INSTALL_ADVICE)),
                (nvrtc, nvcc) => nvrtc.into_iter().chain(nvcc).collect(),
            },
        };
        Ok(found)
    }

    fn support_source(&self) -> String {
        format!("{SUPPORT_SOURCE}{DEVICE_SOURCE}")
    }

    fn compile(&self, job: &Compilation) -> Result<Product> {
        if let Some(unit) = job.unit.filter(|unit| unit.is_call()) {
            return call::compile(job, unit);
        }
        let support = support_code();
        let (code, unit) = job.unit.map_or((&support.0, &support.1), |unit| {
            (&job.plan.kernel().code, unit)
        });
        // The support routines suit either compiler, and NVRTC is the quicker.
        let compiled = if job.toolchain.at_run_time || job.unit.is_none() && Nvrtc::get().is_ok() {
            let watched = tuner_sys::process::watch_stderr(|| compile_with_nvrtc(job, code, unit));
            let (compiled, trace) = watched.or_unavailable("cannot read NVRTC's output")?;
            dependencies::report(job.site, &traced_files(&trace, code, job.site))?;
            compiled.map_err(|error| Error::compile(with_advice(error.to_string(), job)))?
        } else {
            nvcc::compile(job, code, unit)?
        };
        // Such PTX would load on every later GPU too, and do nothing there.
        if job.target.starts_with("compute_")
            && module::ignores_arguments(&compiled.ptx, &compiled.symbol)
            && mentions(code, "__CUDA_ARCH__")
        {
            return Err(Error::compile(format!(
                "`{}` does nothing on {}",
                unit.entry, job.target
            )));
        }
        Ok(Product {
            resources: ptx::resources(&compiled.ptx, &compiled.log, &compiled.symbol),
            mismatch: job.unit.and_then(|_| {
                ptx::mismatch(&compiled.ptx, &compiled.symbol, &job.plan.kernel().args)
            }),
            bytes: compiled.image,
            symbol: compiled.symbol,
        })
    }

    fn target(&self, plan: &Plan, device: &Device) -> String {
        let files = plan.kernel().code.files.values();
        target::for_source(device.sm, files.map(String::as_str))
    }

    fn portable_targets(&self, plan: &Plan, _: &Site) -> Vec<String> {
        // 7.5 is the oldest that CUDA 13 compiles for.
        let least = plan.kernel().code.min_sm.max(75);
        let is_before_blackwell = headers_version().parse().is_ok_and(|v: u32| v < 12080);
        let newest = if is_before_blackwell { 90 } else { 120 };
        let newer = [80, 89, 90, 100, 120].into_iter();
        let newer = newer.filter(|&sm| sm > least && sm <= newest);
        let target = |sm| {
            self.target(plan, &limits::typical_device(sm))
                .replace("sm_", "compute_")
        };
        std::iter::once(least).chain(newer).map(target).collect()
    }

    fn requested_targets(&self, plan: &Plan, site: &Site) -> Vec<(Device, String)> {
        let target = |arch: &String| {
            let number = arch.trim_end_matches(char::is_alphabetic);
            let min_sm = plan.kernel().code.min_sm;
            let device = limits::typical_device(number.parse().ok().filter(|&sm| sm >= min_sm)?);
            let target = if number == arch {
                self.target(plan, &device)
            } else {
                format!("sm_{arch}")
            };
            Some((device, target))
        };
        site.archs.iter().filter_map(target).collect()
    }

    fn compiles_at_load(&self) -> bool {
        true
    }

    fn sanitizers(&self, log: &Path) -> Result<Vec<Sanitizer>> {
        sanitizer::tools(log)
    }

    fn libraries(&self, plan: &Plan, part: &Part, _: &Site) -> Vec<String> {
        let names = call::libraries(plan).into_iter().filter(|_| part.is_call);
        names.map(String::from).collect()
    }

    fn install(
        &self,
        plan: &Plan,
        part: &Part,
        site: &Site,
        out_dir: &Path,
    ) -> Result<Vec<String>> {
        if part.is_call {
            return call::install(plan, part, site, out_dir);
        }
        let folder = out_dir.join("binaries");
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(&part.digest), &part.bytes))
            .or_unavailable(&format!("cannot write to {}", folder.display()))?;
        Ok(Vec::new())
    }
}

fn mentions(code: &Code, mark: &str) -> bool {
    code.files.values().any(|text| text.contains(mark))
}

fn find_nvrtc() -> Option<Toolchain> {
    let library = toolkit::nvrtc_library()?;
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let version = name.trim_start_matches("libnvrtc.so.");
    // A Python wheel names only the major version; then the size tells releases apart.
    let size = library
        .metadata()
        .ok()
        .filter(|_| !version.contains('.'))
        .map(|file| format!(" ({} bytes)", file.len()));
    let identity = format!("NVRTC {version}{}", size.unwrap_or_default());
    Some(Toolchain {
        identity,
        system_headers: headers_version(),
        command: Vec::new(),
        at_run_time: true,
    })
}

fn compile_with_nvrtc(job: &Compilation, code: &Code, unit: &Unit) -> tuner_cuda::Result<Compiled> {
    let files = code.files.iter();
    let files: Vec<_> = files.map(|(name, text)| (&**name, &**text)).collect();
    let include: Vec<_> = code.include.iter().map(String::as_str).collect();
    let compile = |extra: Option<&str>| {
        let flags = code.flags.iter().map(String::as_str).chain(extra);
        Nvrtc::get()?.compile_traced(&Program {
            files: &files,
            main: &code.main,
            include: &include,
            flags: &flags.collect::<Vec<_>>(),
            macros: &unit.macros,
            entry: &unit.entry,
            target: job.target,
        })
    };
    if job.unit.is_none() {
        return compile(None);
    }
    if job.target.starts_with("compute_") {
        let whole = compile(None)?;
        return Ok(Compiled {
            image: module::keep_only(&whole.ptx, &whole.symbol).into_bytes(),
            ..whole
        });
    }
    // The assembler can skip the other entries only if the symbol is known beforehand.
    if module::is_identifier(&unit.entry) && mentions(code, "extern \"C\"") {
        match compile(Some(&format!("-Xptxas=--entry={}", unit.entry))) {
            Ok(compiled) if compiled.symbol == unit.entry => return Ok(compiled),
            Err(error) if !error.to_string().contains("ptxas") => return Err(error),
            _ => {}
        }
    }
    compile(None)
}

/// The files in the trace of [`Nvrtc::compile_traced`] that were read from disk.
fn traced_files(trace: &str, code: &Code, site: &Site) -> Vec<PathBuf> {
    // The plan's files are in memory, and answer to the ends of their paths too.
    let is_in_memory = |name: &str| code.files.keys().any(|it| Path::new(it).ends_with(name));
    let names: BTreeSet<_> = trace.lines().map(str::trim_start).collect();
    let on_disk = names.into_iter().filter(|name| !is_in_memory(name));
    let paths = on_disk.map(|name| site.root.join(name));
    paths.filter(|path| path.is_file()).collect()
}

/// NVRTC's log, with advice to use nvcc if it mentions something that only nvcc compiles.
fn with_advice(log: String, job: &Compilation) -> String {
    let signs = ["open source file", "JIT mode", "unrecognized option"];
    if !signs.iter().any(|sign| log.contains(sign)) {
        return log;
    }
    let advice = match job.plan.kernel().code.compiler {
        Some(_) => Some("remove `compiler = \"nvrtc\"`".to_owned()),
        None => nvcc::find(job.site).err().map(|error| error.to_string()),
    };
    match advice {
        Some(advice) => format!("host code and system headers need nvcc; {advice}\n{log}"),
        None => log,
    }
}

fn headers_version() -> String {
    let header = toolkit::include_folder()
        .and_then(|folder| std::fs::read_to_string(folder.join("cuda_runtime_api.h")).ok());
    let version = header.as_ref().and_then(|text| {
        let (_, rest) = text.split_once("#define CUDART_VERSION")?;
        rest.split_whitespace().next()
    });
    version.unwrap_or_default().to_owned()
}

fn support_code() -> (Code, Unit) {
    let main = "support.cu".to_owned();
    let files = [(main.clone(), Cuda.support_source())].into();
    let code = Code {
        files,
        main,
        ..Code::default()
    };
    let unit = Unit {
        entry: "tuner_fill".into(),
        ..Unit::default()
    };
    (code, unit)
}

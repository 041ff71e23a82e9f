//! The CUDA backend: its devices, compilers and targets.

mod assembler;
mod call;
mod clock;
mod compile;
mod cubin;
mod external;
mod machine;
mod module;
mod nvcc;
mod nvrtc;
mod ptx;
mod rust;
mod sanitizer;

use std::path::Path;

use tuner_core::device::Device;
use tuner_core::plan::{Code, Fill, Language, Plan, Unit};
use tuner_core::{limits, target};
use tuner_cuda::driver::{Driver, output};
use tuner_cuda::toolkit;

use self::machine::{DEVICE_SOURCE, Gpu};
pub use self::nvrtc::load as load_nvrtc;
use crate::artifacts::Part;
use crate::backend::{
    Backend, Compilation, KernelBackend, LocalDevice, Product, Sanitizer, Sharing, Site, Toolchain,
};
use crate::bench::machine::SUPPORT_SOURCE;
use crate::bench::{Bench, KernelBench};
use crate::error::{Error, OrUnavailable, Result};

const NVRTC_ADVICE: &str = "NVRTC was not found: install it, set CUDA_HOME to a toolkit that has it, or remove `compiler = \"nvrtc\"`";

/// Kernels that run on a GPU.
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
        let code = &plan.kernel().code;
        match &code.language {
            Language::C => cuda_compilers(code.compiler.as_deref(), site),
            Language::Rust => Ok(vec![rust::find(site)?]),
            Language::Other(command) => Ok(vec![external::find(command, site)?]),
        }
    }

    fn support_source(&self, plan: &Plan) -> String {
        // A first tune waits for this compile, and the evaluator takes a fifth of it.
        let mut fills = plan.kernel().buffers().flat_map(|(_, it)| it.fills());
        let switch = match fills.any(|fill| matches!(fill, Some(Fill::Expr(_) | Fill::List(_)))) {
            true => "",
            false => "#define WITHOUT_EVALUATOR\n",
        };
        format!("{switch}{SUPPORT_SOURCE}{DEVICE_SOURCE}")
    }

    fn compile(&self, job: &Compilation) -> Result<Product> {
        match (&job.plan.kernel().code.language, job.unit) {
            (Language::C, Some(unit)) if unit.is_call() => call::compile(job, unit),
            (Language::C, _) => compile_cuda(job),
            (Language::Rust, Some(unit)) => rust::compile(job, unit),
            (Language::Other(command), Some(unit)) => external::compile(job, command, unit),
            // The support routines are CUDA C++, whatever the kernel is.
            (_, None) => {
                let toolchain = &match nvrtc::find() {
                    Some(quickest) => quickest,
                    None => cuda_compilers(None, job.site)?.remove(0),
                };
                compile_cuda(&Compilation { toolchain, ..*job })
            }
        }
    }

    fn shares_work(&self, plan: &Plan, unit: &Unit) -> bool {
        plan.kernel().code.is_c() && !unit.is_call()
    }

    fn precompile(&self, job: &Compilation) -> bool {
        let (code, units) = (&job.plan.kernel().code, job.unit.map(std::slice::from_ref));
        // nvcc precompiles nothing, and takes most of a second over an empty file.
        !job.toolchain.at_run_time
            || units.is_some_and(|units| {
                compile::with_attempt(job, code, units, nvrtc::precompile).unwrap_or(false)
            })
    }

    fn compile_together(&self, job: &Compilation, units: &[Unit]) -> Result<Vec<Option<Product>>> {
        compile::compile(job, &job.plan.kernel().code, units)
    }

    fn target(&self, plan: &Plan, device: &Device) -> String {
        target::for_device(device.sm, plan.kernel().code.outside.asks_for_specific)
    }

    fn portable_targets(&self, plan: &Plan, _: &Site) -> Vec<String> {
        if plan.kernel().code.command().is_some() {
            return external::portable_targets(&plan.kernel().code);
        }
        // 7.5 is the oldest that CUDA 13 compiles for.
        let least = plan.kernel().code.min_sm.max(75);
        let is_before_blackwell = headers_version().parse().is_ok_and(|v: u32| v < 12080);
        let newest = if is_before_blackwell { 90 } else { 120 };
        let newer = [80, 89, 90, 100, 120].into_iter();
        let newer = newer.filter(|&sm| sm > least && sm <= newest);
        // A library's headers ask too, but their plain code serves more GPUs.
        let mut own = plan.kernel().code.files.values();
        let is_specific = own.any(|text| target::asks_for_specific(text));
        let target = |sm| target::for_device(sm, is_specific).replace("sm_", "compute_");
        std::iter::once(least).chain(newer).map(target).collect()
    }

    fn capable_targets(&self, plan: &Plan, targets: &[String]) -> Vec<usize> {
        // Another compiler may not know the most capable ones.
        if plan.kernel().code.command().is_some() {
            return Vec::new();
        }
        // Hopper has all that earlier GPUs have. Later ones count only if the source tests for one.
        let files = plan.kernel().code.files.values();
        let tests = files.flat_map(|text| text.split("__CUDA_ARCH").skip(1));
        let mut numbers = tests.flat_map(|rest| {
            rest.lines()
                .next()
                .unwrap_or_default()
                .split(|c: char| !c.is_ascii_digit())
        });
        let tests_later = numbers.any(|it| it.starts_with('1') && it.len() >= 3);
        let from_hopper =
            (0..targets.len()).filter(|&at| target::capability(&targets[at]) >= Some(90));
        from_hopper
            .take(if tests_later { usize::MAX } else { 1 })
            .collect()
    }

    fn is_broken(&self, why: &str) -> bool {
        why.starts_with(nvcc::BROKEN)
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

/// NVRTC and nvcc, or the one that is `wanted`.
fn cuda_compilers(wanted: Option<&str>, site: &Site) -> Result<Vec<Toolchain>> {
    Ok(match wanted {
        Some("nvcc") => vec![nvcc::find(site)?],
        Some(_) => vec![nvrtc::find().ok_or(Error::unavailable(NVRTC_ADVICE))?],
        None => match (nvrtc::find(), nvcc::find(site)) {
            (None, Err(why)) if toolkit::nvcc().is_some() => return Err(why),
            (None, Err(_)) => return Err(Error::unavailable(toolkit::INSTALL_ADVICE)),
            (nvrtc, nvcc) => nvrtc.into_iter().chain(nvcc).collect(),
        },
    })
}

/// Compiles a unit in CUDA C++, or the support routines.
fn compile_cuda(job: &Compilation) -> Result<Product> {
    let support = support_code(job.plan);
    let (code, unit) = job.unit.map_or((&support.0, &support.1), |unit| {
        (&job.plan.kernel().code, unit)
    });
    let product = compile::compile(job, code, std::slice::from_ref(unit))?.pop();
    Ok(product
        .flatten()
        .expect("one unit gets a binary or an error"))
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

fn support_code(plan: &Plan) -> (Code, Unit) {
    let main = "support.cu".to_owned();
    let files = [(main.clone(), Cuda.support_source(plan))].into();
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

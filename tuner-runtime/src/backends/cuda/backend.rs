//! The CUDA backend: its devices, compilers and targets.

use std::path::Path;

use super::driver::{Driver, DriverError, output};
use super::machine::{DEVICE_SOURCE, Gpu, Tuning};
use super::nvrtc::{Nvrtc, Program};
use super::{limits, ptx, toolkit};
use crate::device::Device;
use crate::dims::{LaunchDims, Resources};
use crate::engine::assembly::Image;
use crate::engine::backend::{Backend, Card, Compilation, Product, Site, Toolchain};
use crate::engine::bench::machine::SUPPORT_SOURCE;
use crate::engine::bench::{Bench, KernelBench};
use crate::engine::plan::{Code, Plan, Unit};

/// `.cu` kernels.
pub struct Cuda;

impl Backend for Cuda {
    fn cards(&self) -> Result<Vec<Card>, String> {
        let (driver, tuning) = (Driver::get()?, Tuning::load()?);
        // SAFETY: each call gets a place for its result.
        let card = |ordinal| unsafe {
            let device = output(|device| driver.cuDeviceGet(device, ordinal))?;
            let uuid = u128::from_be_bytes(output(|uuid| tuning.cuDeviceGetUuid_v2(uuid, device))?);
            Ok(Card {
                device: driver.identify(device)?,
                ordinal: ordinal as u32,
                id: format!("gpu-{uuid:032x}"),
            })
        };
        // SAFETY: it gets a place for its result.
        let cards = output(|count| unsafe { driver.cuDeviceGetCount(count) })
            .and_then(|count| (0..count).map(card).collect());
        cards.map_err(|error: DriverError| error.to_string())
    }

    fn open(&self, card: &Card) -> Result<Box<dyn Bench>, String> {
        Ok(Box::new(KernelBench::new(Gpu::open(card)?)))
    }

    fn toolchains(&self, _: &Plan, _: &Site) -> Result<Vec<Toolchain>, String> {
        let library = toolkit::nvrtc_library().ok_or(toolkit::INSTALL_ADVICE)?;
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        let version = name.trim_start_matches("libnvrtc.so.");
        // A Python wheel names only the major version; then the size tells releases apart.
        let size = library
            .metadata()
            .ok()
            .filter(|_| !version.contains('.'))
            .map(|file| format!(" ({} bytes)", file.len()));
        let identity = format!("NVRTC {version}{}", size.unwrap_or_default());
        Ok(vec![Toolchain {
            identity,
            system_headers: headers_version(),
            command: Vec::new(),
            at_run_time: true,
        }])
    }

    fn support_source(&self) -> String {
        format!("{SUPPORT_SOURCE}{DEVICE_SOURCE}")
    }

    fn compile(&self, job: &Compilation) -> Result<Product, String> {
        let support = support_code();
        let (code, unit) = job
            .unit
            .map_or((&support.0, &support.1), |unit| (&job.plan.code, unit));
        fn borrowed(list: &[String]) -> Vec<&str> {
            list.iter().map(String::as_str).collect()
        }
        let compiled = Nvrtc::get()?.compile(&Program {
            files: &code
                .files
                .iter()
                .map(|(name, text)| (name.as_str(), text.as_str()))
                .collect::<Vec<_>>(),
            main: &code.main,
            include: &borrowed(&code.include),
            flags: &borrowed(&code.flags),
            macros: &unit.macros,
            entry: &unit.entry,
            target: job.target,
        })?;
        Ok(Product {
            resources: ptx::resources(&compiled.ptx, &compiled.log, &compiled.symbol),
            mismatch: job
                .unit
                .and_then(|_| ptx::mismatch(&compiled.ptx, &compiled.symbol, &job.plan.args)),
            bytes: compiled.image,
            symbol: compiled.symbol,
        })
    }

    fn typical_device(&self, plan: &Plan) -> Device {
        limits::typical_device(plan.code.min_sm.max(90))
    }

    fn target(&self, plan: &Plan, device: &Device) -> String {
        format!(
            "sm_{}{}",
            device.sm,
            if device.sm >= 90 && is_architecture_specific(plan) {
                "a"
            } else {
                ""
            }
        )
    }

    fn portable_targets(&self, plan: &Plan, _: &Site) -> Vec<String> {
        // 7.5 is the oldest that CUDA 13 compiles for.
        let least = plan.code.min_sm.max(75);
        let newer = [80, 89, 90, 100, 120].into_iter().filter(|&sm| sm > least);
        let target = |sm| {
            self.target(plan, &limits::typical_device(sm))
                .replace("sm_", "compute_")
        };
        std::iter::once(least).chain(newer).map(target).collect()
    }

    fn requested_targets(&self, plan: &Plan, site: &Site) -> Vec<(Device, String)> {
        let target = |arch: &String| {
            let number = arch.trim_end_matches(char::is_alphabetic);
            let device =
                limits::typical_device(number.parse().ok().filter(|&sm| sm >= plan.code.min_sm)?);
            let target = if number == arch {
                self.target(plan, &device)
            } else {
                format!("sm_{arch}")
            };
            Some((device, target))
        };
        site.archs.iter().filter_map(target).collect()
    }

    fn excess(&self, device: &Device, resources: &Resources, dims: &LaunchDims) -> Option<String> {
        limits::check(device, resources, dims)
            .err()
            .map(|excess| excess.to_string())
    }

    fn install(
        &self,
        _: &Plan,
        image: &Image,
        _: &Site,
        out_dir: &Path,
    ) -> Result<Vec<String>, String> {
        let folder = out_dir.join("binaries");
        let written = std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(&image.digest), &image.bytes));
        written
            .map(|()| Vec::new())
            .map_err(|error| format!("cannot write to {}: {error}", folder.display()))
    }
}

/// Whether the source names instructions that only the `a` targets have.
fn is_architecture_specific(plan: &Plan) -> bool {
    let marks = ["wgmma.", "setmaxnreg", "tcgen05."];
    plan.code
        .files
        .values()
        .any(|text| marks.iter().any(|mark| text.contains(mark)))
}

fn headers_version() -> String {
    let header = toolkit::include_folder()
        .and_then(|folder| std::fs::read_to_string(folder.join("cuda_runtime_api.h")).ok());
    let version = header.as_ref().and_then(|text| {
        text.split_once("#define CUDART_VERSION")?
            .1
            .split_whitespace()
            .next()
    });
    version.unwrap_or_default().to_owned()
}

fn support_code() -> (Code, Unit) {
    let main = "support.cu".to_owned();
    let files = [(main.clone(), Cuda.support_source())].into();
    (
        Code {
            files,
            main,
            ..Code::default()
        },
        Unit {
            macros: String::new(),
            entry: "tuner_fill".into(),
        },
    )
}

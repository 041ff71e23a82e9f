//! Kernels that run on the CPU. Those in C and C++ are compiled and linked through `cc`.

pub mod image;
pub(super) mod libraries;
pub(super) mod machine;
pub mod object;
mod portable;
mod rust;
pub(super) mod shim;
mod symbols;
pub mod target;
pub(super) mod toolchain;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use tuner_core::device::Device;
use tuner_core::dims::Resources;
use tuner_core::plan::{Code, Plan, Unit};
use tuner_core::trial::Binary;
use tuner_sys::sync::lock;

use self::machine::Cpu;
use crate::artifacts::{Part, pack};
use crate::backend::{
    Backend, Compilation, FOR_ANOTHER_TARGET, KernelBackend, LocalDevice, Product, Sharing, Site,
    Toolchain, run_tool,
};
use crate::bench::machine::SUPPORT_SOURCE;
use crate::bench::{Bench, KernelBench};
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// C, C++ and Rust kernels.
pub struct Host;

/// The CPU that this process runs on.
pub fn cpu() -> &'static Device {
    static CPU: LazyLock<Device> = LazyLock::new(|| Device::cpu(tuner_sys::cpu::model()));
    &CPU
}

fn is_cpp(plan: &Plan) -> bool {
    let code = &plan.kernel().code;
    code.is_c() && !code.main.ends_with(".c")
}

impl Backend for Host {
    fn local_devices(&self) -> Result<Vec<LocalDevice>> {
        Ok(vec![LocalDevice {
            model: cpu().clone(),
            ordinal: 0,
            id: Device::CPU_ID.into(),
            is_exclusive: false,
        }])
    }

    fn open(&self, _: &LocalDevice) -> Result<Box<dyn Bench>> {
        Ok(Box::new(KernelBench::new(Cpu::default())))
    }

    fn sharing(&self) -> Sharing {
        Sharing::SideBySide
    }

    fn typical_device(&self, _: &Plan) -> Device {
        cpu().clone()
    }

    fn can_embed(&self, device: &Device, site: &Site) -> bool {
        device.family == target::family(site)
    }
}

impl KernelBackend for Host {
    fn toolchains(&self, plan: &Plan, site: &Site) -> Result<Vec<Toolchain>> {
        if !target::is_linux(site) {
            return Err(Error::unavailable(FOR_ANOTHER_TARGET));
        }
        let found = match plan.kernel().code.is_rust() {
            true => rust::find(site),
            false => toolchain::find(is_cpp(plan), site),
        };
        found.map(|found| vec![found])
    }

    fn support_source(&self, _: &Plan) -> String {
        SUPPORT_SOURCE.into()
    }

    fn compile(&self, job: &Compilation) -> Result<Product> {
        if job.plan.kernel().code.is_rust() {
            return rust::compile(job);
        }
        let no_code = Code::default();
        let cpp = is_cpp(job.plan);
        let (code, text) = match job.unit {
            Some(unit) => (&job.plan.kernel().code, shim::source(job.plan, unit, cpp)),
            None if cpp => (&no_code, format!("extern \"C\" {{\n{SUPPORT_SOURCE}}}\n")),
            None => (&no_code, SUPPORT_SOURCE.to_owned()),
        };
        let built = build(job, code, &text);
        if let Err(Error::Candidate(_)) = built {
            check_toolchain(job)?;
        }
        built
    }

    fn compile_default(&self, plan: &Plan, unit: &Unit, site: &Site) -> Option<Result<Binary>> {
        let compile = |unit: &Unit| portable::compile(&plan.narrowed_to(unit), unit, site);
        let Some(packed) = &unit.packed else {
            return Some(compile(unit));
        };
        let parts: Result<Vec<_>> = packed.parts.iter().map(|(_, unit)| compile(unit)).collect();
        Some(parts.map(|parts| pack(plan, packed, &target::family(site), &parts)))
    }

    fn target(&self, _: &Plan, device: &Device) -> String {
        device.family.to_string()
    }

    fn portable_targets(&self, _: &Plan, site: &Site) -> Vec<String> {
        vec![target::family(site)]
    }

    fn libraries(&self, plan: &Plan, part: &Part, site: &Site) -> Vec<String> {
        libraries::needed(plan, &part.bytes, &target::triple(site))
    }

    fn install(
        &self,
        plan: &Plan,
        part: &Part,
        site: &Site,
        out_dir: &Path,
    ) -> Result<Vec<String>> {
        let needs_libomp = part.libraries.iter().any(|name| name == "omp");
        let openmp = needs_libomp.then(|| toolchain::libomp_folder(is_cpp(plan), site));
        let folders = libraries::folders(&plan.kernel().code.flags, &site.root);
        object::install(
            part,
            site,
            out_dir,
            folders.chain(openmp.flatten()).collect(),
        )
    }
}

/// A source that only a broken toolchain fails on.
const PROBE: &str = "#ifdef __cplusplus\nextern \"C\"\n#endif\nvoid tuner_entry(void **arguments);\nvoid tuner_entry(void **arguments) { (void)arguments; }\n";

/// Fails with [`Error::Unavailable`] if the tools cannot build an empty kernel either.
fn check_toolchain(job: &Compilation) -> Result {
    let flags = job.plan.kernel().code.flags.iter();
    let code = Code {
        flags: flags
            .filter(|it| toolchain::is_openmp(it))
            .cloned()
            .collect(),
        ..Code::default()
    };
    static WORKS: Mutex<BTreeSet<Vec<String>>> = Mutex::new(BTreeSet::new());
    let tools = [&job.toolchain.command[..], &code.flags].concat();
    if !lock(&WORKS).contains(&tools) {
        build(job, &code, PROBE).map_err(|error| match error {
            Error::Candidate(why) => toolchain::cannot_tune(is_cpp(job.plan), &why.detail),
            other => other,
        })?;
        lock(&WORKS).insert(tools);
    }
    Ok(())
}

/// Compiles `text` among the files of `code`, and makes the object and the library.
fn build(job: &Compilation, code: &Code, text: &str) -> Result<Product> {
    let (cpp, is_probe) = (is_cpp(job.plan), text == PROBE);
    // Fixed, relative names keep the machine's paths out of binaries and messages.
    let folder = job.site.lay_out(code)?;
    let linking = object::Linking {
        toolchain: job.toolchain,
        folder: folder.path(),
        is_cpp: cpp,
        is_cross: job.site.cross_target.is_some(),
    };
    let unit_file = if cpp {
        "tuner_unit.cpp"
    } else {
        "tuner_unit.c"
    };
    std::fs::write(folder.path().join(unit_file), text)
        .or_unavailable(&format!("cannot write {unit_file}"))?;
    let compile = |options: &[&str]| {
        let include = (code.include.iter())
            .map(|folder| format!("-I{}", if folder.is_empty() { "." } else { folder }));
        let mut compile = linking.compiler();
        compile
            .args(object::flags(job.toolchain, cpp))
            .args(include)
            .args(object::without_mmd(&code.flags));
        compile.args(["-fno-lto", unit_file]).args(options);
        compile
    };
    let options = ["-c", "-o", object::UNIT, "-MD", "-MF", dependencies::LIST];
    let compiled = run_tool(&mut compile(&options));
    let trace = || compile(&["-E", "-H", "-o", "unit.i"]);
    let files = dependencies::listed(folder.path(), unit_file, trace);
    if !is_probe {
        dependencies::report(job.site, &files)?;
    }
    compiled?;

    let folders = libraries::folders(&code.flags, &job.site.root);
    let folders = folders.map(|folder| format!("-L{}", folder.display()));
    let link = Vec::from_iter(folders.chain(code.flags.iter().cloned()));
    let (bytes, symbol) = linking.finish(job.unit, &link)?;
    Ok(Product {
        machine_code: String::new(),
        target: None,
        bytes,
        symbol,
        resources: Resources::default(),
        mismatch: None,
    })
}

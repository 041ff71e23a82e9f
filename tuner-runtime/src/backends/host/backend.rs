//! The host backend: compiling and linking through `cc`.

use std::path::Path;
use std::process::Command;

use super::machine::Cpu;
use super::{cpu, image, libraries, shim, toolchain};
use crate::device::Device;
use crate::dims::Resources;
use crate::engine::assembly::Image;
use crate::engine::backend::{
    Backend, Card, Compilation, Product, Sharing, Site, Toolchain, run_tool,
};
use crate::engine::bench::machine::SUPPORT_SOURCE;
use crate::engine::bench::{Bench, KernelBench};
use crate::engine::digest::short_digest;
use crate::engine::plan::{Code, Plan};

/// C and C++ kernels.
pub struct Host;

fn is_cpp(plan: &Plan) -> bool {
    !plan.code.main.ends_with(".c")
}

/// The family of the machines that the program is built for.
fn family(site: &Site) -> String {
    let Some(triple) = &site.cross_target else {
        return cpu::device().family.to_string();
    };
    let system = if triple.contains("-linux") {
        "linux"
    } else {
        triple.rsplit('-').next().unwrap_or_default()
    };
    format!("{}-{system}", triple.split('-').next().unwrap_or_default())
}

impl Backend for Host {
    fn cards(&self) -> Result<Vec<Card>, String> {
        Ok(vec![Card {
            device: cpu::device().clone(),
            ordinal: 0,
            id: super::launcher::CARD.into(),
        }])
    }

    fn open(&self, _: &Card) -> Result<Box<dyn Bench>, String> {
        Ok(Box::new(KernelBench::new(Cpu::default())))
    }

    fn toolchains(&self, plan: &Plan, site: &Site) -> Result<Vec<Toolchain>, String> {
        toolchain::find(is_cpp(plan), site).map(|found| vec![found])
    }

    fn sharing(&self) -> Sharing {
        Sharing::SideBySide
    }

    fn support_source(&self) -> String {
        SUPPORT_SOURCE.into()
    }

    fn compile(&self, job: &Compilation) -> Result<Product, String> {
        let no_code = Code::default();
        let cpp = is_cpp(job.plan);
        let (code, text) = match job.unit {
            Some(unit) => (&job.plan.code, shim::source(job.plan, unit, cpp)),
            None if cpp => (&no_code, format!("extern \"C\" {{\n{SUPPORT_SOURCE}}}\n")),
            None => (&no_code, SUPPORT_SOURCE.to_owned()),
        };
        // Fixed, relative names keep the machine's paths out of binaries and messages.
        let folder = job.site.lay_out(code)?;
        let file = |name: &str| folder.path().join(name);
        let read = |name| {
            std::fs::read(file(name)).map_err(|error| format!("cannot read {name}: {error}"))
        };
        let compiler = || {
            let mut command = Command::new(&job.toolchain.command[0]);
            command
                .args(&job.toolchain.command[1..])
                .current_dir(folder.path());
            command
        };
        let unit_file = if cpp {
            "tuner_unit.cpp"
        } else {
            "tuner_unit.c"
        };
        std::fs::write(file(unit_file), text)
            .map_err(|error| format!("cannot write {unit_file}: {error}"))?;
        let include = code
            .include
            .iter()
            .map(|folder| format!("-I{}", if folder.is_empty() { "." } else { folder }));
        let mut compile = compiler();
        compile
            .args(["-fvisibility=hidden", "-fno-common"])
            .args(include)
            .args(&code.flags);
        if cpp && !job.toolchain.identity.contains("clang") {
            // GCC's "unique" symbols cannot be made local.
            compile.arg("-fno-gnu-unique");
        }
        run_tool(compile.args(["-fno-lto", "-c", unit_file, "-o", "unit.o"]))?;

        let symbol = format!("tuner_{}", short_digest(read("unit.o")?));
        let mut object = "unit.o";
        if job.unit.is_some() {
            if cpp {
                // Dissolves the groups by which a linker would merge inline functions across configs.
                run_tool(compiler().args([
                    "-r",
                    "-nostdlib",
                    "-Wl,--force-group-allocation",
                    object,
                    "-o",
                    "whole.o",
                ]))?;
                object = "whole.o";
            }
            let objcopy = match &job.site.cross_target {
                Some(_) => run_tool(compiler().arg("-print-prog-name=objcopy"))?
                    .trim()
                    .to_owned(),
                None => "objcopy".to_owned(),
            };
            let rename = format!("--redefine-sym={}={symbol}", shim::ENTRY);
            run_tool(
                Command::new(objcopy)
                    .args([&rename, "--keep-global-symbol", &symbol])
                    .arg(file(object)),
            )?;
        }
        let folders = libraries::folders(&code.flags, &job.site.root);
        run_tool(
            compiler()
                .args([
                    "-shared",
                    "-s",
                    "-Wl,--no-undefined",
                    object,
                    "-o",
                    "unit.so",
                ])
                .args(folders.flat_map(|folder| ["-L".into(), folder]))
                .args(&code.flags)
                .arg("-lm"),
        )?;
        let bytes = image::pack(&read(object)?, &read("unit.so")?);
        Ok(Product {
            bytes,
            symbol,
            resources: Resources::default(),
            mismatch: None,
        })
    }

    fn typical_device(&self, _: &Plan) -> Device {
        cpu::device().clone()
    }

    fn target(&self, _: &Plan, device: &Device) -> String {
        device.family.to_string()
    }

    fn portable_targets(&self, _: &Plan, site: &Site) -> Vec<String> {
        vec![family(site)]
    }

    fn can_embed(&self, device: &Device, site: &Site) -> bool {
        device.family == family(site)
    }

    fn libraries<'a>(&self, plan: &'a Plan) -> Vec<&'a str> {
        libraries::names(&plan.code.flags)
            .chain(is_cpp(plan).then_some("stdc++"))
            .chain(["m"])
            .collect()
    }

    fn install(
        &self,
        plan: &Plan,
        image: &Image,
        site: &Site,
        out_dir: &Path,
    ) -> Result<Vec<String>, String> {
        let object = site.scratch.join(format!("{}.o", image.symbol));
        std::fs::write(&object, image::unpack(&image.bytes)?.0)
            .map_err(|error| error.to_string())?;
        let mut archiver = toolchain::cc_build(site)
            .try_get_archiver()
            .map_err(|error| error.to_string())?;
        run_tool(
            archiver
                .arg("crsD")
                .arg(out_dir.join(format!("lib{}.a", image.symbol)))
                .arg(object),
        )?;

        let folders = libraries::folders(&plan.code.flags, &site.root).chain([out_dir.to_owned()]);
        let names = self.libraries(plan).into_iter();
        Ok(folders
            .map(|folder| format!("rustc-link-search=native={}", folder.display()))
            .chain(names.map(|name| format!("rustc-link-lib={name}")))
            .collect())
    }
}

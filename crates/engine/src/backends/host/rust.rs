//! Rust kernels on the CPU. Each config is one object file that holds all it uses of `std`, so the
//! program links just what was measured, whatever its own profile and its own rustc.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use tuner_core::digest::short_digest;
use tuner_core::dims::Resources;
use tuner_core::plan::{Code, Plan, Unit};

use super::{image, libraries, symbols, target};
use crate::backend::{Compilation, FOR_ANOTHER_TARGET, Product, Site, Toolchain, run_tool};
use crate::backends::rust::{self, Crate, shim};
use crate::bench::machine::SUPPORT_SOURCE;
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// Leaves out the bitcode that `std` carries for link-time optimisation, which is most of its size.
const LINKER_SCRIPT: &str = "SECTIONS { /DISCARD/ : { *(.llvmbc) *(.llvmcmd) } }\n";

/// The build's rustc.
pub fn find(site: &Site) -> Result<Toolchain> {
    static FOUND: OnceLock<Result<Toolchain>> = OnceLock::new();
    if site.cross_target.is_some() {
        return Err(Error::unavailable(FOR_ANOTHER_TARGET));
    }
    let identify = || {
        let command = rust::of_build();
        Ok(Toolchain {
            identity: rust::version(&command, site).map_err(|why| rust::broken(&why))?,
            system_headers: String::new(),
            command,
            at_run_time: true,
        })
    };
    FOUND.get_or_init(identify).clone()
}

/// Compiles one unit, or the support routines.
pub fn compile(job: &Compilation) -> Result<Product> {
    let (bytes, symbol) = match job.unit {
        Some(unit) => compile_unit(job, unit)?,
        None => (compile_support(job.site)?, "tuner_fill".into()),
    };
    Ok(Product {
        bytes,
        symbol,
        machine_code: String::new(),
        target: None,
        resources: Resources::default(),
        mismatch: None,
    })
}

fn compile_unit(job: &Compilation, unit: &Unit) -> Result<(Vec<u8>, String)> {
    let (code, symbol) = (
        &job.plan.kernel().code,
        symbol(job.plan, unit, &job.toolchain.identity),
    );
    let copy = Crate::new(job.site, code, &shim::for_cpu(job.plan, unit, &symbol))?;
    copy.compile_and_report(job.site, &job.toolchain.command, &["--emit=link".into()])?;

    // Link-time optimisation would give such an object too, but takes seconds for each config.
    let write = |name: &str, bytes: &[u8]| {
        std::fs::write(copy.folder().join(name), bytes).or_unavailable("cannot write an object")
    };
    write("unit.ld", LINKER_SCRIPT.as_bytes())?;
    let keep = format!("-Wl,--gc-sections,-S,-T,unit.ld,-u,{symbol}");
    let options = ["-r", "-nostdlib", &keep, "libkernel.a", "-o", "unit.o"];
    run_tool(linker(copy.folder()).args(options)).map_err(cannot_link)?;
    let object = symbols::isolate(&copy.read("unit.o")?, &symbol);
    write("unit.o", &object)?;

    let folders = libraries::folders(&code.flags, &job.site.root);
    let names = libraries::values(&code.flags, "-l");
    let mut link = linker(copy.folder());
    // Safe code may leave a thread running, so the library is never unloaded.
    link.args(["-shared", "-s", "-Wl,-Bsymbolic,--no-undefined,-z,nodelete"])
        .args(["unit.o", "-o", "unit.so"])
        .args(folders.map(|folder| format!("-L{}", folder.display())))
        .args(names.map(|name| format!("-l{name}")))
        .args(["-pthread", "-ldl", "-lm"]);
    run_tool(&mut link)?;
    Ok((image::pack(&object, &copy.read("unit.so")?), symbol))
}

/// The routines include no header, so the driver that links Rust programs can compile them.
fn compile_support(site: &Site) -> Result<Vec<u8>> {
    let folder = site.lay_out(&Code::default())?;
    std::fs::write(folder.path().join("support.c"), SUPPORT_SOURCE)?;
    let options = ["-O3", "-fPIC", "-shared", "support.c", "-o", "support.so"];
    run_tool(linker(folder.path()).args(options)).map_err(cannot_link)?;
    dependencies::report(site, &[])?;
    let library = std::fs::read(folder.path().join("support.so"))?;
    Ok(image::pack(&[], &library))
}

/// An object and its function's symbol, from rustc alone: for a default that no worker will load.
pub fn compile_portable(plan: &Plan, unit: &Unit, site: &Site) -> Result<(Vec<u8>, String)> {
    let (rustc, triple) = (rust::of_build(), target::triple(site));
    let version = rust::version(&rustc, site).map_err(|why| rust::broken(&why))?;
    let symbol = symbol(plan, unit, &format!("{version} {triple}"));
    let copy = Crate::new(
        site,
        &plan.kernel().code,
        &shim::for_cpu(plan, unit, &symbol),
    )?;
    // rustc merges `std` into the object only if it also makes the library.
    let mut options = vec!["-Clto=fat".into(), "--emit=link,obj=unit.o".into()];
    options.extend(site.cross_target.iter().map(|it| format!("--target={it}")));
    copy.compile(&rustc, &options)?;
    Ok((copy.read("unit.o")?, symbol))
}

/// A name that no object with other code has.
fn symbol(plan: &Plan, unit: &Unit, compiler: &str) -> String {
    let (code, shim) = (&plan.kernel().code, shim::for_cpu(plan, unit, ""));
    let sources = (&code.files, &code.main, &code.external_headers);
    let inputs = format!("{:?}", (sources, &code.flags, shim, compiler));
    format!("tuner_{}", short_digest(inputs))
}

/// The driver that rustc links with, to run in `folder`. `CC` and `CFLAGS` play no part.
fn linker(folder: &Path) -> Command {
    static PROGRAM: OnceLock<String> = OnceLock::new();
    let choose = || {
        // One that Cargo is configured with may be no driver, so it comes second.
        let configured = std::env::var("RUSTC_LINKER").ok();
        let lacks_usual = |_: &String| run_tool(Command::new("cc").arg("--version")).is_err();
        configured
            .filter(lacks_usual)
            .unwrap_or_else(|| "cc".into())
    };
    let mut command = Command::new(PROGRAM.get_or_init(choose));
    command.current_dir(folder);
    command
}

fn cannot_link(why: Error) -> Error {
    let why = why.to_string();
    Error::Unavailable(format!(
        "the linker cannot make a Rust kernel ready to tune ({}): install GCC or Clang as `cc`",
        why.trim()
    ))
}

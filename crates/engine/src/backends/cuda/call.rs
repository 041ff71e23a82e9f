//! A step's `call`: a host function of a CUDA source, which nvcc compiles and a program links.

use std::path::{Path, PathBuf};
use std::process::Command;

use tuner_core::dims::Resources;
use tuner_core::plan::{Plan, Unit, only_looks_like_library};
use tuner_cuda::source::{ADDED_FOLDER, Reader};
use tuner_cuda::{flags, toolkit};
use tuner_sys::env::Variable;
use tuner_sys::library::Library;

use super::compile::{Attempt, for_some_target, with_attempt};
use super::nvcc;
use crate::artifacts::Part;
use crate::backend::{Compilation, Product, Site, run_tool};
use crate::backends::host::{self, libraries, object, shim};
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// The CUDA runtime as a shared library, and as the static one that nvcc links by default.
const RUNTIME: [&str; 2] = ["cudart", "cudart_static"];

/// What the static runtime and C++ need of the system.
const SYSTEM_LIBRARIES: [&str; 5] = ["stdc++", "m", "dl", "rt", "pthread"];

/// Where the libraries of `plan` may be, besides the system's own folders.
fn folders(plan: &Plan, root: &Path) -> Vec<PathBuf> {
    let named = libraries::folders(&plan.kernel().code.flags, root);
    named.chain(toolkit::library_folders()).collect()
}

/// The libraries that the flags of `plan` name, but for the CUDA runtime.
fn named_libraries(plan: &Plan) -> impl Iterator<Item = &str> {
    let names = libraries::values(&plan.kernel().code.flags, "-l");
    names.filter(|name| !RUNTIME.contains(name) && !only_looks_like_library(&format!("-l{name}")))
}

/// Compiles `unit` into an object with its own symbols, and a library of it for a worker to load.
pub fn compile(job: &Compilation, unit: &Unit) -> Result<Product> {
    let code = &job.plan.kernel().code;
    with_attempt(job, code, std::slice::from_ref(unit), |first| {
        let may_trim = false;
        let work = |attempt: Attempt| compile_for(attempt, unit);
        let ((bytes, symbol), target) = for_some_target(Attempt { may_trim, ..first }, work)?;
        Ok(Product {
            bytes,
            symbol,
            resources: Resources::default(),
            machine_code: String::new(),
            target: Some(target),
            mismatch: None,
        })
    })
}

/// The bytes and the symbol that `attempt` makes of `unit`.
fn compile_for(attempt: Attempt, unit: &Unit) -> Result<(Vec<u8>, String)> {
    let Attempt {
        job, code, program, ..
    } = attempt;
    let adapted = attempt.adapt(program.entries, Reader::Nvcc);
    let folder = attempt.lay_out(&adapted)?;
    let (folder, input) = (folder.path(), "tuner_unit.cu");
    let with_hidden_macros = Unit {
        macros: adapted.macros(program),
        ..unit.clone()
    };
    std::fs::write(
        folder.join(input),
        shim::cuda_call(job.plan, &with_hidden_macros),
    )
    .or_unavailable(&format!("cannot write {input}"))?;
    let (target, architecture) = (program.target, program.target.replace("sm_", "compute_"));
    // PTX is assembled too, which the nvcc of CUDA 12.4 does only if it is asked for a cubin.
    let targets = match target.strip_prefix("compute_") {
        Some(version) => format!("[{target},sm_{version}]"),
        None => target.into(),
    };
    let nvcc = |options: &[&str]| {
        let mut command = nvcc::start(&job.toolchain.command);
        command
            .current_dir(folder)
            .args(code.include.iter().map(|path| format!("-I{path}")))
            .arg(format!("-I{ADDED_FOLDER}"))
            .args(flags::for_nvcc(&code.flags))
            .arg(format!("-gencode=arch={architecture},code={targets}"))
            .args(["-O3", "-Wno-deprecated-gpu-targets", input])
            .args(options);
        command
    };
    let linker = host::toolchain::find(true, &job.site.native())?;
    let for_host = format!(
        "-Xcompiler=-fPIC,{}",
        object::flags(&linker, true).join(",")
    );
    let options = [
        &for_host,
        "-c",
        "-o",
        object::UNIT,
        "-MD",
        "-MF",
        dependencies::LIST,
    ];
    let compiled = run_tool(&mut nvcc(&options));
    let trace = || nvcc(&["-E", "-Xcompiler=-H", "-o", "tuner_unit.ii"]);
    dependencies::report(job.site, &dependencies::listed(folder, input, trace))?;
    compiled?;

    let search = folders(job.plan, &job.site.root).into_iter();
    let stubs = toolkit::library_folders()
        .into_iter()
        .map(|it| it.join("stubs"));
    let mut link = Vec::from_iter(search.chain(stubs).map(|it| format!("-L{}", it.display())));
    link.extend((named_libraries(job.plan).chain([RUNTIME[0]])).map(|it| format!("-l{it}")));
    let linking = object::Linking {
        toolchain: &linker,
        folder,
        is_cpp: true,
        is_cross: false,
    };
    linking.finish(Some(unit), &link)
}

/// Loads the libraries that the calls of `plan` need, where the system's loader may not look. A
/// worker runs in the package's folder.
///
/// # Safety
/// It runs their initialisers.
pub unsafe fn load_libraries(plan: &Plan) -> Vec<Library> {
    let folders = folders(plan, Path::new("."));
    let load = |name| {
        let mut paths = folders.iter().map(|it| it.join(format!("lib{name}.so")));
        // SAFETY: the caller's promise.
        paths.find_map(|path| unsafe { Library::open(path) }.ok())
    };
    let names = named_libraries(plan).chain([RUNTIME[0]]);
    names.filter_map(load).collect()
}

/// The libraries that a program links along with the calls of `plan`.
pub fn libraries(plan: &Plan) -> Vec<&str> {
    let mut named = libraries::values(&plan.kernel().code.flags, "-l");
    let runtime = RUNTIME[usize::from(!named.any(|name| name == RUNTIME[0]))];
    (named_libraries(plan)
        .chain([runtime])
        .chain(SYSTEM_LIBRARIES))
    .collect()
}

/// Puts the object of `part` where the program's build finds it, and returns the directives for Cargo.
pub fn install(plan: &Plan, part: &Part, site: &Site, out_dir: &Path) -> Result<Vec<String>> {
    let (names, known) = (libraries(plan), folders(plan, &site.root));
    let stubs = toolkit::library_folders()
        .into_iter()
        .map(|it| it.join("stubs"));
    let (mut search, mut directives) = (Vec::new(), Vec::new());
    for name in names.iter().filter(|it| !SYSTEM_LIBRARIES.contains(it)) {
        let files = [format!("lib{name}.so"), format!("lib{name}.a")];
        let has = |folder: &PathBuf| files.iter().any(|file| folder.join(file).is_file());
        if let Some(folder) = known.iter().find(|it| has(it)) {
            if folder.join(&files[0]).is_file() {
                directives.push(format!("rustc-link-arg=-Wl,-rpath,{}", folder.display()));
            }
            search.push(folder.clone());
        } else if let Some(stubs) = stubs.clone().find(has) {
            search.push(stubs);
        } else if Variable::DocsRs.get().is_none() && !is_known_to_linker(&files, site) {
            return Err(Error::Unavailable(format!(
                "kernel `{}` has a `call`, so the program must link the library `{name}`, which was not found\n  \
                 = help: install it (CUDA's libraries come with the toolkit), and set CUDA_HOME or add its folder to `flags` with `-L`. \
                 A kernel with a `call` is the only kind that needs this where it is built from a bundle",
                plan.id()
            )));
        }
    }
    directives.extend(object::install(part, site, out_dir, search)?);
    Ok(directives)
}

/// Whether the C compiler finds one of `files` by itself.
fn is_known_to_linker(files: &[String], site: &Site) -> bool {
    let Ok(compiler) = host::toolchain::find(false, site) else {
        return false;
    };
    files.iter().any(|file| {
        let mut command = Command::new(&compiler.command[0]);
        command.args(&compiler.command[1..]);
        let path = run_tool(command.arg(format!("-print-file-name={file}")));
        path.is_ok_and(|path| Path::new(path.trim()).is_absolute())
    })
}

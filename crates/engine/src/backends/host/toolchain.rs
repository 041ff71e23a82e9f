//! The C and C++ compilers, as `cc` finds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tuner_core::digest::short_digest;

use super::target;
use crate::backend::{Site, Toolchain, run_tool};
use crate::error::{Error, Result};

/// Settings that are the same in a build script, a command and a program, so that keys are too.
pub fn cc_build(site: &Site) -> cc::Build {
    let mut build = cc::Build::new();
    build
        .target(&target::triple(site))
        .host(&target::own_triple())
        .out_dir(&site.scratch);
    build
        .opt_level(3)
        .debug(false)
        .force_frame_pointer(false)
        .inherit_rustflags(false);
    build
        .warnings(false)
        .cargo_metadata(false)
        .cargo_warnings(false);
    if target::is_linux(site) {
        build.pic(true);
    }
    build
}

/// The compiler for C or C++, or what to install.
pub fn find(cpp: bool, site: &Site) -> Result<Toolchain> {
    type Found = BTreeMap<(bool, Option<String>), Result<Toolchain>>;
    static FOUND: Mutex<Found> = Mutex::new(BTreeMap::new());
    let mut found = tuner_sys::sync::lock(&FOUND);
    found
        .entry((cpp, site.cross_target.clone()))
        .or_insert_with(|| identify(cpp, site))
        .clone()
}

/// The language's name, and the variable that names its compiler.
fn names(cpp: bool) -> (&'static str, &'static str) {
    if cpp { ("C++", "CXX") } else { ("C", "CC") }
}

/// The error for a compiler that compiles nothing.
pub fn broken(cpp: bool, why: &str) -> Error {
    let ((language, compiler), why) = (names(cpp), why.trim());
    let flags = if cpp { "CXXFLAGS" } else { "CFLAGS" };
    Error::Unavailable(format!(
        "no {language} compiler works ({why}): install one, or set {compiler} and check {flags}"
    ))
}

/// The error for tools that cannot make a candidate from an empty function.
pub fn cannot_tune(cpp: bool, why: &str) -> Error {
    let ((language, compiler), why) = (names(cpp), why.trim());
    Error::Unavailable(format!(
        "the {language} toolchain cannot build even an empty kernel ({why}): install what it lacks, or set {compiler} to another"
    ))
}

/// Whether `flag` turns on OpenMP's threads.
pub fn is_openmp(flag: &str) -> bool {
    flag == "-fopenmp" || flag.starts_with("-fopenmp=")
}

/// Whether `tool` has OpenMP and its library. It works in `folder`.
pub fn links_openmp(tool: &cc::Tool, folder: &Path) -> bool {
    let file = "tuner_openmp.c";
    let mut link = tool.to_command();
    link.current_dir(folder).args(["-fopenmp", file]);
    !tool.is_like_msvc()
        && std::fs::write(folder.join(file), "int main(void) { return 0; }\n").is_ok()
        && run_tool(&mut link).is_ok()
}

/// The folder in which Clang keeps libomp, where Rust's linker would not look.
pub fn libomp_folder(cpp: bool, site: &Site) -> Option<PathBuf> {
    let tool = cc_build(site).cpp(cpp).try_get_compiler().ok()?;
    // It prints the linker's command, and runs nothing.
    let steps = run_tool(tool.to_command().args(["-###", "-fopenmp", "-lm"])).ok()?;
    let folders = steps.split('"').filter_map(|word| word.strip_prefix("-L"));
    let holds_it = |folder: &PathBuf| {
        let mut files = ["libomp.so", "libomp.dylib", "libomp.a"].into_iter();
        files.any(|file| folder.join(file).exists())
    };
    folders.map(PathBuf::from).find(holds_it)
}

/// Whether `flag` turns on a sanitizer that works only in a program which was linked with it.
fn needs_own_program(flag: &str) -> bool {
    let mut named = flag
        .strip_prefix("-fsanitize=")
        .unwrap_or_default()
        .split(',');
    named.any(|name| ["address", "hwaddress", "leak", "memory", "thread"].contains(&name))
}

fn identify(cpp: bool, site: &Site) -> Result<Toolchain> {
    let tool = cc_build(site)
        .cpp(cpp)
        .try_get_compiler()
        .map_err(|error| broken(cpp, &error.to_string()))?;
    let command = tool.to_command();
    let text = |part: &std::ffi::OsStr| part.to_string_lossy().into_owned();
    // The words of `CC` come first, such as a wrapper's compiler or `-m32`.
    let given = command.get_args().len() - tool.args().len();
    let given: Vec<_> = command.get_args().take(given).map(text).collect();
    let mut version = std::process::Command::new(command.get_program());
    let version = run_tool(version.args(&given).arg("--version"))
        .map_err(|error| broken(cpp, &error.to_string()))?;
    // `cc` adds `-static` for a static program, and the library that a worker loads cannot have it.
    let added = tool.args().iter().map(|flag| text(flag));
    let added: Vec<_> = added.filter(|flag| flag != "-static").collect();
    let flags = given.iter().filter(|word| word.starts_with('-'));
    let flags: Vec<_> = flags.chain(&added).cloned().collect();
    if let Some(flag) = flags.iter().find(|flag| needs_own_program(flag)) {
        let (language, _) = names(cpp);
        return Err(Error::Unavailable(format!(
            "the {language} compiler is given `{flag}`, and a worker cannot load such code: build without it to tune"
        )));
    }
    Ok(Toolchain {
        identity: format!(
            "{} {}",
            version.lines().next().unwrap_or_default(),
            flags.join(" ")
        ),
        // It states the C library's version; the compiler's own headers go with the compiler.
        system_headers: std::fs::read("/usr/include/features.h")
            .map(short_digest)
            .unwrap_or_default(),
        command: [vec![text(command.get_program())], given, added].concat(),
        at_run_time: true,
    })
}

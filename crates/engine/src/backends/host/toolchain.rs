//! The C and C++ compilers, as `cc` finds them.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::process::Command;
use std::sync::Mutex;

use tuner_core::digest::short_digest;

use crate::backend::{Site, Toolchain, run_tool};
use crate::error::{Error, Result};

/// Settings that are the same in a build script, a command and a program, so that keys are too.
pub fn cc_build(site: &Site) -> cc::Build {
    let host = format!(
        "{ARCH}-unknown-linux-{}",
        if cfg!(target_env = "musl") {
            "musl"
        } else {
            "gnu"
        }
    );
    let mut build = cc::Build::new();
    build
        .target(site.cross_target.as_ref().unwrap_or(&host))
        .host(&host)
        .out_dir(&site.scratch);
    build
        .opt_level(3)
        .debug(false)
        .pic(true)
        .force_frame_pointer(false)
        .inherit_rustflags(false);
    build
        .warnings(false)
        .cargo_metadata(false)
        .cargo_warnings(false);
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

fn identify(cpp: bool, site: &Site) -> Result<Toolchain> {
    let (language, variable) = if cpp { ("C++", "CXX") } else { ("C", "CC") };
    let missing = |why: String| {
        Error::Unavailable(format!(
            "no {language} compiler works ({}): install one, or set {variable}",
            why.trim()
        ))
    };
    let tool = cc_build(site)
        .cpp(cpp)
        .try_get_compiler()
        .map_err(|error| missing(error.to_string()))?;
    let command = tool.to_command();
    let text = |part: &std::ffi::OsStr| part.to_string_lossy().into_owned();
    let version = run_tool(Command::new(tool.path()).arg("--version"))
        .map_err(|error| missing(error.to_string()))?;
    let flags: Vec<_> = tool.args().iter().map(|flag| text(flag)).collect();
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
        command: std::iter::once(command.get_program())
            .chain(command.get_args())
            .map(text)
            .collect(),
        at_run_time: true,
    })
}

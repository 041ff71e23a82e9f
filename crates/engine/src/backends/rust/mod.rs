//! rustc, as the host backend and the CUDA backend both run it.

pub mod shim;

use std::path::Path;
use std::process::Command;

use tuner_core::plan::{Code, RUST_CALLER};

use crate::backend::{Site, run_tool};
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// What every kernel is compiled with, whatever the build's profile. The kernel's `flags` follow.
const OPTIONS: [&str; 7] = [
    "--crate-name=kernel",
    "--crate-type=staticlib",
    "--cap-lints=allow",
    "--color=never",
    "-Copt-level=3",
    "-Ccodegen-units=1",
    "-Cpanic=abort",
];

/// The rustc that builds the program. Cargo names it to a build script.
pub fn of_build() -> Vec<String> {
    let named = std::env::var("RUSTC").ok().filter(|it| !it.is_empty());
    vec![named.unwrap_or_else(|| "rustc".into())]
}

/// The rustc that `words` name, to run in `folder`.
pub fn start(words: &[String], folder: &Path) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(folder);
    // Its slot is the pool's already, and the jobserver's descriptors may not be open here.
    for name in ["CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS"] {
        command.env_remove(name);
    }
    command
}

/// Its name and version, as in `rustc 1.95.0 (59807616e 2026-04-14)`.
pub fn version(words: &[String], site: &Site) -> Result<String> {
    let log = run_tool(start(words, &site.scratch).arg("--version"))?;
    Ok(log.lines().next().unwrap_or_default().to_owned())
}

/// A copy of a kernel's files, whose source is the root of a crate.
pub struct Crate<'a> {
    code: &'a Code,
    folder: tempfile::TempDir,
}

impl<'a> Crate<'a> {
    /// Lays `code` out, with `shim` as one more module of its root.
    pub fn new(site: &Site, code: &'a Code, shim: &str) -> Result<Self> {
        let folder = site.lay_out(code)?;
        let main = folder.path().join(&code.main);
        let root = &code.files[&code.main];
        let root = format!("{root}\n#[path = \"{RUST_CALLER}\"]\nmod tuner_shim;\n");
        std::fs::write(&main, root)
            .and_then(|()| std::fs::write(main.with_file_name(RUST_CALLER), shim))
            .or_unavailable("cannot write a source")?;
        Ok(Self { code, folder })
    }

    /// Its folder, in which rustc writes `kernel.o`, `libkernel.a` and the like.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The bytes of a file in that folder.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.folder().join(name)).or_unavailable(&format!("cannot read {name}"))
    }

    /// Runs `rustc` with further `options`.
    pub fn compile(&self, rustc: &[String], options: &[String]) -> Result {
        run_tool(&mut self.command(rustc, options)).map(drop)
    }

    /// The same in a worker, which reports the files that rustc read from elsewhere.
    pub fn compile_and_report(&self, site: &Site, rustc: &[String], options: &[String]) -> Result {
        let list = format!("--emit=dep-info={}", dependencies::LIST);
        let compiled = self.compile(rustc, &[options, &[list]].concat());
        // rustc has no other way to list them, so a second run must find none.
        let nothing = || self.command(rustc, &["--version".into()]);
        let files = dependencies::listed(self.folder(), &self.code.main, nothing);
        dependencies::report(site, &files)?;
        compiled
    }

    fn command(&self, rustc: &[String], options: &[String]) -> Command {
        let flags = &self.code.flags;
        let has_edition = flags.iter().any(|it| it.starts_with("--edition"));
        let mut command = start(rustc, self.folder());
        (command.args(OPTIONS).args(options).args(flags))
            .args((!has_edition).then_some("--edition=2024"))
            .arg("--")
            .arg(&self.code.main);
        command
    }
}

/// The error for a rustc that does not start.
pub fn broken(why: &Error) -> Error {
    let why = why.to_string();
    Error::Unavailable(format!(
        "rustc does not work ({}): install Rust, or set RUSTC",
        why.trim()
    ))
}

//! Makes a compiled object fit to be linked beside those of other configs, and has it linked.

use std::path::{Path, PathBuf};
use std::process::Command;

use tuner_core::digest::short_digest;
use tuner_core::plan::Unit;

use super::{image, portable, shim, toolchain};
use crate::artifacts::Part;
use crate::backend::{Site, Toolchain, run_tool};
use crate::error::{Error, OrUnavailable, Result};

/// The name that the compiler must give the object.
pub const UNIT: &str = "unit.o";

/// The compiler's options that let an object's symbols be made local.
pub fn flags(toolchain: &Toolchain, is_cpp: bool) -> Vec<&'static str> {
    // GCC's "unique" symbols cannot be made local.
    let is_gcc = is_cpp && !toolchain.identity.contains("clang");
    let always = ["-fvisibility=hidden", "-fno-common"].into_iter();
    always.chain(is_gcc.then_some("-fno-gnu-unique")).collect()
}

/// The symbol of the function that finds the globals of the one called `symbol`.
pub fn globals_symbol(symbol: &str) -> String {
    format!("{symbol}_globals")
}

/// A folder in which [`UNIT`] was compiled.
pub struct Linking<'a> {
    /// The host's compiler.
    pub toolchain: &'a Toolchain,
    /// The folder.
    pub folder: &'a Path,
    /// Whether the object is of C++.
    pub is_cpp: bool,
    /// Whether it is for another kind of machine.
    pub is_cross: bool,
}

impl Linking<'_> {
    /// The compiler, to run in the folder.
    pub fn compiler(&self) -> Command {
        let words = &self.toolchain.command;
        let mut command = Command::new(&words[0]);
        (command.args(without_mmd(&words[1..]))).current_dir(self.folder);
        command
    }

    /// The binary and its function's symbol. Unless it is the support routines, which have no `unit`,
    /// all other symbols are made local. `link` are the options that name its libraries.
    pub fn finish(&self, unit: Option<&Unit>, link: &[String]) -> Result<(Vec<u8>, String)> {
        let file = |name: &str| self.folder.join(name);
        let read = |name| std::fs::read(file(name)).or_unavailable(&format!("cannot read {name}"));
        let symbol = format!("tuner_{}", short_digest(read(UNIT)?));
        let mut object = UNIT;
        if unit.is_some() {
            if self.is_cpp {
                // Dissolves the groups by which a linker would merge inline functions across configs.
                let options = ["-r", "-nostdlib", "-Wl,--force-group-allocation"];
                run_tool(self.compiler().args(options).args([UNIT, "-o", "whole.o"]))?;
                object = "whole.o";
            }
            let objcopy = match self.is_cross {
                true => run_tool(self.compiler().arg("-print-prog-name=objcopy"))?,
                false => "objcopy".to_owned(),
            };
            let mut objcopy = Command::new(objcopy.trim());
            for name in [String::from, globals_symbol] {
                let (from, to) = (name(shim::ENTRY), name(&symbol));
                objcopy.args([
                    &format!("--redefine-sym={from}={to}"),
                    "--keep-global-symbol",
                    &to,
                ]);
            }
            run_tool(objcopy.arg(file(object)))?;
        }
        let options = [
            "-shared",
            "-s",
            "-Wl,--no-undefined",
            object,
            "-o",
            "unit.so",
        ];
        run_tool(self.compiler().args(options).args(link).arg("-lm"))?;
        Ok((image::pack(&read(object)?, &read("unit.so")?), symbol))
    }
}

/// `flags` but for `-MMD`, which would keep the system's headers out of the compiler's list.
pub fn without_mmd(flags: &[String]) -> impl Iterator<Item = &String> {
    flags.iter().filter(|flag| *flag != "-MMD")
}

/// Puts the object of `part` in an archive in `out_dir`. Returns the directives with which Cargo
/// finds that, and links its libraries, which may be in `folders`.
pub fn install(
    part: &Part,
    site: &Site,
    out_dir: &Path,
    folders: Vec<PathBuf>,
) -> Result<Vec<String>> {
    let (bytes, library) = image::unpack(&part.bytes)?;
    let object = site.scratch.join(format!("{}.o", part.symbol));
    std::fs::write(&object, bytes).map_err(Error::unavailable)?;
    if library.is_empty() {
        portable::archive(&object, &part.symbol, site, out_dir)?;
    } else {
        let mut archiver = toolchain::cc_build(site)
            .try_get_archiver()
            .map_err(Error::unavailable)?;
        let archive = out_dir.join(format!("lib{}.a", part.symbol));
        run_tool(archiver.arg("crsD").arg(archive).arg(object))?;
    }

    let libraries = &part.libraries;
    let folders = folders.into_iter().chain([out_dir.to_owned()]);
    Ok(folders
        .map(|folder| format!("rustc-link-search=native={}", folder.display()))
        .chain(
            libraries
                .iter()
                .map(|name| format!("rustc-link-lib={name}")),
        )
        .collect())
}

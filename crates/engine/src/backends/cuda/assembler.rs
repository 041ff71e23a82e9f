//! The ptxas of NVRTC's toolkit, for PTX that was changed after NVRTC wrote it.

use std::path::PathBuf;
use std::process::Command;

use tuner_cuda::nvrtc::Compiled;
use tuner_cuda::source::Program;
use tuner_cuda::{flags, toolkit};

use crate::backend::{Site, run_tool};
use crate::error::Result;

/// ptxas, with its options for one program.
pub struct Assembler {
    path: PathBuf,
    options: Vec<String>,
}

impl Assembler {
    /// `None` unless `program` is to be a cubin, and ptxas is known to make the same of it as NVRTC.
    pub fn for_program(program: &Program) -> Option<Self> {
        let (path, library) = (toolkit::program("ptxas")?, toolkit::nvrtc_library()?);
        let root = path.ancestors().nth(2)?.canonicalize().ok()?;
        let is_of_one_toolkit = library.canonicalize().ok()?.starts_with(root);
        let mut options = flags::for_assembler(program.flags)?;
        options.push(format!("-arch={}", program.target));
        (is_of_one_toolkit && program.target.starts_with("sm_")).then_some(Self { path, options })
    }

    /// The cubin of the entries of `compiled`, and the assembler's report.
    pub fn assemble(&self, compiled: &Compiled, site: &Site) -> Result<(Vec<u8>, String)> {
        let folder = tempfile::tempdir_in(&site.scratch)?;
        std::fs::write(folder.path().join("unit.ptx"), &compiled.ptx)?;
        let mut command = Command::new(&self.path);
        command.current_dir(&folder).args(&self.options);
        command.arg(format!("--entry={}", compiled.symbols.join(",")));
        let log = run_tool(command.args(["-v", "unit.ptx", "-o", "unit.cubin"]))?;
        Ok((std::fs::read(folder.path().join("unit.cubin"))?, log))
    }
}

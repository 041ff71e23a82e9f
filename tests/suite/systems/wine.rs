//! Builds programs for Windows, and runs them under Wine.
//!
//! The target is the MSVC one, which most users have. Microsoft's tools cannot be had here, so Clang
//! compiles and LLD links, against MinGW's libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::harness::{Project, Run, repository, shared_folder};

pub const TARGET: &str = "x86_64-pc-windows-msvc";
pub const GCC: &str = "x86_64-w64-mingw32-gcc";

/// One test's turn with Wine's folder, and with the target folder that these tests share.
pub struct Wine {
    _turn: MutexGuard<'static, ()>,
    folder: PathBuf,
}

fn fixture(name: &str) -> PathBuf {
    repository().join(format!("tests/fixtures/windows/{name}.c"))
}

impl Wine {
    pub fn lock() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self {
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
            folder: shared_folder("windows"),
        }
    }

    /// `path` as a Windows program spells it.
    pub fn path(path: &Path) -> String {
        format!("Z:{}", path.display()).replace('/', "\\")
    }

    /// A command that compiles fixtures/windows/`name`.c to a DLL in `folder`.
    pub fn library(&self, project: &Project, name: &str, folder: &Path) -> Command {
        let mut gcc = project.command(GCC);
        gcc.arg("-shared").arg(fixture(name)).arg("-o");
        gcc.arg(folder.join(name).with_extension("dll"));
        gcc
    }

    /// Builds the project's program, and returns a copy in a folder of its own.
    pub fn build(&self, project: &Project) -> PathBuf {
        let rust = std::env::var_os("CROSS_RUST").map(PathBuf::from);
        let rust = rust.expect("set CROSS_RUST to a Rust with libraries for Windows: see .ci/run");
        let mut cargo = project.command(rust.join("bin/cargo"));
        cargo.args(["build", "--target", TARGET]);
        cargo.env("RUSTC", rust.join("bin/rustc"));
        cargo.env("CARGO_TARGET_DIR", self.folder.join("target"));
        let target = "CARGO_TARGET_X86_64_PC_WINDOWS_MSVC";
        cargo.env(format!("{target}_LINKER"), "lld-link");
        cargo.env(format!("{target}_RUSTFLAGS"), self.link_options(project));
        // Under this name, Clang takes the options of Microsoft's compiler.
        let clang_cl = self.folder.join("clang-cl");
        _ = std::os::unix::fs::symlink("/usr/bin/clang", &clang_cl);
        cargo.envs([("TARGET_CC", &clang_cl), ("TARGET_CXX", &clang_cl)]);
        cargo.env("TARGET_AR", "llvm-lib").succeeds();

        let name = project.target().with_extension("exe");
        let built = self.folder.join("target").join(TARGET).join("debug");
        let folder = project.scratch("program");
        std::fs::create_dir(&folder).unwrap();
        let program = folder.join("program.exe");
        std::fs::copy(built.join(name.file_name().unwrap()), &program).unwrap();
        self.library(project, "bcryptprimitives", &folder)
            .succeeds();
        program
    }

    fn link_options(&self, project: &Project) -> String {
        let find = |file: &str| {
            let mut gcc = project.command(GCC);
            let found = gcc.arg(format!("-print-file-name={file}")).succeeds();
            found.stdout.trim().to_owned()
        };
        let system = "advapi32 bcrypt cfgmgr32 dbghelp kernel32 msvcrt ntdll ole32 oleaut32 shell32 \
                      user32 userenv ws2_32";
        for name in system.split(' ') {
            let link = self.folder.join(format!("{name}.lib"));
            _ = std::os::unix::fs::symlink(find(&format!("lib{name}.a")), link);
        }
        let mut gcc = project.command(GCC);
        gcc.current_dir(&self.folder).arg("-c");
        gcc.arg(fixture("runtime")).succeeds();
        let folder = self.folder.display();
        let files = ["crt2.o", "libmingw32.a", "libmingwex.a", "libgcc.a"].map(find);
        let options = format!(
            "-lldmingw -libpath:{folder} {folder}/runtime.o {} -nodefaultlib:oldnames \
             -alternatename:__chkstk=___chkstk_ms -alternatename:__image_base__=__ImageBase",
            files.join(" ")
        );
        let options = options.split(' ').map(|it| format!("-Clink-arg={it} "));
        options.collect()
    }

    /// A command that runs `program`.
    pub fn run(&self, project: &Project, program: &Path) -> Command {
        let mut wine = project.command("wine");
        wine.env("WINEPREFIX", self.folder.join("prefix"));
        wine.env("WINEDEBUG", "-all").env_remove("DISPLAY");
        wine.env("TUNER_CACHE_DIR", Self::path(&project.cache()));
        wine.arg(program);
        wine
    }
}

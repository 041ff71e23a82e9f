//! NVRTC, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use tuner_core::source_text::{Include, directives};
use tuner_sys::library::Library;

use crate::driver::{Error, Result};
use crate::{flags, toolkit};

type Handle = *mut c_void;
type Strings = *const *const c_char;
type SizeOf = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type BytesOf = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

/// A source, with all that is needed to compile it from memory.
#[derive(Clone, Copy, Debug)]
pub struct Program<'a> {
    /// The source and its headers, by path.
    pub files: &'a [(&'a str, &'a str)],
    /// Which of `files` is the source.
    pub main: &'a str,
    /// Include folders: among `files` if relative.
    pub include: &'a [&'a str],
    /// The user's flags.
    pub flags: &'a [&'a str],
    /// `#define` lines.
    pub macros: &'a str,
    /// The kernel's name or template expression.
    pub entry: &'a str,
    /// `sm_90` for a cubin, or `compute_90` for PTX.
    pub target: &'a str,
}

/// What a compile gives.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The cubin, or the PTX for a `compute_` target.
    pub image: Vec<u8>,
    /// The kernel's symbol.
    pub symbol: String,
    /// The PTX.
    pub ptx: String,
    /// The compiler's log, with ptxas's report of registers and shared memory.
    pub log: String,
}

/// The run-time compiler.
pub struct Nvrtc {
    version: (c_int, c_int),
    create: unsafe extern "C" fn(
        *mut Handle,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    add_name: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
    lowered_name: unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> c_int,
    log: (SizeOf, BytesOf),
    ptx: (SizeOf, BytesOf),
    cubin: (SizeOf, BytesOf),
    _libraries: (Library, Option<Library>),
}

impl Nvrtc {
    /// NVRTC, or what to install.
    pub fn get() -> Result<&'static Self> {
        static NVRTC: LazyLock<Result<Nvrtc>> = LazyLock::new(|| {
            let path =
                toolkit::nvrtc_library().ok_or(Error::Unavailable(toolkit::INSTALL_ADVICE))?;
            Nvrtc::load(&path).map_err(|error| {
                Error::Unavailable(format!("cannot load {}: {error}", path.display()).leak())
            })
        });
        NVRTC.as_ref().map_err(Clone::clone)
    }

    fn load(path: &std::path::Path) -> std::io::Result<Self> {
        // SAFETY: these libraries' initialisers have no preconditions; the signatures are nvrtc.h's.
        unsafe {
            // NVRTC opens this by name. Outside the search path, that works only if it is loaded.
            let builtins = ["libnvrtc-builtins.so.", "nvrtc-builtins64_"]
                .iter()
                .find_map(|prefix| toolkit::library_in(path.parent()?, prefix));
            let builtins = builtins.map(|path| Library::open(path)).transpose()?;
            let library = Library::open(path)?;
            let mut version = (0, 0);
            library.function::<unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int>(
                "nvrtcVersion",
            )?(&mut version.0, &mut version.1);
            let output = |name| -> std::io::Result<(SizeOf, BytesOf)> {
                let size_of = library.function(&format!("{name}Size"))?;
                Ok((size_of, library.function(name)?))
            };
            Ok(Self {
                version,
                create: library.function("nvrtcCreateProgram")?,
                destroy: library.function("nvrtcDestroyProgram")?,
                add_name: library.function("nvrtcAddNameExpression")?,
                lowered_name: library.function("nvrtcGetLoweredName")?,
                compile: library.function("nvrtcCompileProgram")?,
                log: output("nvrtcGetProgramLog")?,
                ptx: output("nvrtcGetPTX")?,
                cubin: output("nvrtcGetCUBIN")?,
                _libraries: (library, builtins),
            })
        }
    }

    fn options(&self, program: &Program) -> Vec<String> {
        let mut options = vec![format!("-arch={}", program.target), "-Xptxas=-v".into()];
        // Otherwise a lambda, or a helper with no `__device__`, is an error.
        options.push("-default-device".into());
        if self.version >= (12, 9) {
            // Its own cache would start the driver, and repeat the work of ours.
            options.push("--no-cache".into());
        }
        let external = program
            .include
            .iter()
            .filter(|folder| folder.starts_with('/'));
        options.extend(external.map(|folder| format!("-I{folder}")));
        if let Some(folder) = toolkit::include_folder() {
            options.extend(
                [folder.join("cccl"), folder].map(|folder| format!("-I{}", folder.display())),
            );
        }
        options.extend(flags::for_nvrtc(program.flags));
        options
    }

    /// As [`Self::compile`], and writes to standard error a line for each header that it opens: some
    /// spaces, and the name of one in memory or the path of one on disk.
    ///
    /// NVRTC has no dependency output, so this is an option of its front end, which NVIDIA does not
    /// document. A release that refuses the option writes nothing.
    pub fn compile_traced(&self, program: &Program) -> Result<Compiled> {
        let flags = &[program.flags, &["-Xcudafe=--trace_includes"]].concat();
        let is_refusal = |log: &str| log.contains("-Xcudafe") || log.contains("trace_includes");
        match self.compile(&Program { flags, ..*program }) {
            Err(Error::Compile(log)) if is_refusal(&log) => self.compile(program),
            result => result,
        }
    }

    /// Compiles `program`, or returns the compiler's log.
    pub fn compile(&self, program: &Program) -> Result<Compiled> {
        let (names, texts): (Vec<_>, Vec<_>) = headers(program).into_iter().unzip();
        let unit = format!("{}#include \"{}\"\n", program.macros, program.main);
        let fixed = CStrings::new([unit, program.entry.to_owned()])?;
        let (names, texts) = (CStrings::new(names)?, CStrings::new(texts)?);
        let options = CStrings::new(self.options(program))?;
        let [unit, entry] = [fixed.pointers[0], fixed.pointers[1]];
        let mut handle = null_mut();
        // SAFETY: every string outlives the program, which is destroyed once, after its last use.
        unsafe {
            let name = c"tuner_unit.cu".as_ptr();
            if (self.create)(
                &mut handle,
                unit,
                name,
                names.count(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            ) != 0
            {
                return Err(Error::Compile("NVRTC could not create a program".into()));
            }
            (self.add_name)(handle, entry);
            let status = (self.compile)(handle, options.count(), options.pointers.as_ptr());
            let bytes = |(size_of, bytes_of): (SizeOf, BytesOf)| {
                let mut size = 0;
                size_of(handle, &mut size);
                let mut bytes = vec![0; size];
                bytes_of(handle, bytes.as_mut_ptr());
                bytes
            };
            let text = |output| {
                String::from_utf8_lossy(&bytes(output))
                    .trim_end_matches('\0')
                    .to_owned()
            };
            let mut symbol = null();
            let result = if status == 0 && (self.lowered_name)(handle, entry, &mut symbol) == 0 {
                let ptx = text(self.ptx);
                let image = if program.target.starts_with("sm_") {
                    bytes(self.cubin)
                } else {
                    ptx.clone().into()
                };
                let symbol = CStr::from_ptr(symbol).to_string_lossy().into_owned();
                Ok(Compiled {
                    image,
                    symbol,
                    ptx,
                    log: text(self.log),
                })
            } else {
                Err(Error::Compile(text(self.log)))
            };
            (self.destroy)(&mut handle);
            result
        }
    }
}

/// C strings, and an array of pointers to them.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new(strings: impl IntoIterator<Item = String>) -> Result<Self> {
        let refusal = |_| {
            Error::Compile("the source or a flag holds a zero byte; is the file UTF-16?".into())
        };
        let owned = strings
            .into_iter()
            .map(|text| CString::new(text).map_err(refusal));
        let owned = owned.collect::<Result<Vec<_>>>()?;
        Ok(Self {
            pointers: owned.iter().map(|text| text.as_ptr()).collect(),
            _owned: owned,
        })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }
}

/// The files as NVRTC's in-memory headers. It matches those by spelling alone, so each `#include`
/// is rewritten to the path that a compiler would have found on disk.
fn headers(program: &Program) -> Vec<(String, String)> {
    let folder_of = |path: &'_ str| {
        path.rsplit_once('/')
            .map_or("", |(folder, _)| folder)
            .to_owned()
    };
    let known = |path: &String| program.files.iter().any(|(name, _)| name == path);
    let mut headers = Vec::new();
    for &(path, text) in program.files {
        let own_folder = folder_of(path);
        let rewrite = |line: &str| {
            let (at, _, rest) = directives(line).find(|(_, word, _)| *word == "include")?;
            let (name, beside) = match Include::parse(rest) {
                Include::Quoted(name) => (name, Some(own_folder.as_str())),
                Include::Angled(name) => (name, None),
                Include::Computed => return None,
            };
            let (head, tail) = (line[..at].trim_start(), &rest[name.len() + 2..]);
            let folders = beside.into_iter().chain(
                program
                    .include
                    .iter()
                    .copied()
                    .filter(|f| !f.starts_with('/')),
            );
            let found = folders
                .filter_map(|folder| join(folder, &name))
                .find(known)?;
            Some(format!("{head}#include \"{found}\"{tail}\n"))
        };
        let lines = text
            .split_inclusive('\n')
            .map(|line| rewrite(line).unwrap_or_else(|| line.to_owned()));
        headers.push((path.to_owned(), lines.collect()));
    }
    // An `#include MACRO` cannot be rewritten, so each file also answers to its shorter names.
    let main_folder = folder_of(program.main);
    for folder in std::iter::once(main_folder.as_str()).chain(program.include.iter().copied()) {
        for &(path, _) in program.files {
            if let Some(alias) = path.strip_prefix(&format!("{folder}/"))
                && headers.iter().all(|(name, _)| name != alias)
            {
                headers.push((alias.to_owned(), format!("#include \"{path}\"\n")));
            }
        }
    }
    headers
}

/// `folder/name` without `.` and `..`, unless it leaves the root.
fn join(folder: &str, name: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(name.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            part => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_are_resolved_as_on_disk() {
        let source = "#include \"b.h\"\n # include <b.h> // other\n#include \"../c.h\"\n#include <cuda_fp16.h>\n";
        let files = [
            ("k/a.cu", source),
            ("k/b.h", ""),
            ("inc/b.h", ""),
            ("c.h", ""),
        ];
        let program = Program {
            files: &files,
            main: "k/a.cu",
            include: &["inc"],
            flags: &[],
            macros: "",
            entry: "",
            target: "",
        };
        let want = "#include \"k/b.h\"\n#include \"inc/b.h\" // other\n#include \"c.h\"\n#include <cuda_fp16.h>\n";
        assert_eq!(headers(&program)[0].1, want);
    }
}

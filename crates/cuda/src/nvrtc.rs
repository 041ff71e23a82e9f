//! NVRTC, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use tuner_core::target;
use tuner_sys::library::Library;

use crate::driver::{Error, Result};
use crate::source::{Adapted, Names, Program, Reader};
use crate::{flags, toolkit};

type Handle = *mut c_void;
type Strings = *const *const c_char;
type SizeOf = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type BytesOf = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

/// The address space for precompiled headers. CUTLASS needs a third of it, and only what is used
/// takes memory.
const HEAP_BYTES: usize = 1 << 30;

/// The name of the text that NVRTC is given, which includes the source.
const UNIT: &CStr = c"tuner_unit.cu";

/// What comes before this can be precompiled.
const END_OF_PREFIX: &str = "#pragma nv_hdrstop\n";

/// What a compile gives.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The cubin, or the PTX for a `compute_` target.
    pub image: Vec<u8>,
    /// The symbol of each entry.
    pub symbols: Vec<String>,
    /// The PTX.
    pub ptx: String,
    /// The compiler's log, with ptxas's report of registers and shared memory.
    pub log: String,
}

/// How to compile, where that changes no machine code.
#[derive(Clone, Copy, Default)]
pub struct Shortcuts<'a> {
    /// The file that [`Nvrtc::precompile`] wrote for the same prefix, flags and target.
    pub precompiled: Option<&'a Path>,
    /// The symbol of the only entry to assemble.
    pub only: Option<&'a str>,
    /// Whether to write to standard error a line for each header that is opened: some spaces, and the
    /// name of one in memory or the path of one on disk.
    ///
    /// NVRTC has no dependency output, so this is an option of its front end, which NVIDIA does not
    /// document. A release that refuses the option writes nothing.
    pub trace: bool,
    /// Whether to leave the assembling to the caller, who then gets no image.
    pub stops_at_ptx: bool,
}

/// The run-time compiler.
pub struct Nvrtc {
    version: (c_int, c_int),
    /// The compute capabilities that it compiles for.
    pub architectures: Vec<u32>,
    set_heap_size: Option<unsafe extern "C" fn(usize) -> c_int>,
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

    fn load(path: &Path) -> std::io::Result<Self> {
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
            type Fill = unsafe extern "C" fn(*mut u32) -> c_int;
            let mut count = 0;
            library.function::<Fill>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count as usize];
            library.function::<Fill>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Ok(Self {
                version,
                architectures,
                set_heap_size: library.function("nvrtcSetPCHHeapSize").ok(),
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

    fn options(&self, program: &Program, adapted: &Adapted, how: Shortcuts) -> Vec<String> {
        // PTX is assembled too, or the first to find fault with it would be a user's driver.
        let target = match how.stops_at_ptx {
            true => program.target.replace("sm_", "compute_"),
            false => program.target.replace("compute_", "sm_"),
        };
        let mut options = vec![format!("-arch={target}"), "-Xptxas=-v".into()];
        // Otherwise a lambda, or a helper with no `__device__`, is an error.
        options.push("-default-device".into());
        if self.version >= (12, 4) && adapted.is_minimal {
            options.push("--minimal".into());
        }
        if self.version >= (12, 9) {
            // Its own cache would start the driver, and repeat the work of ours.
            options.push("--no-cache".into());
        }
        if self.version >= (13, 0) {
            // Otherwise private symbols get other names in each compile.
            options.push("--frandom-seed=1".into());
        }
        let outside = program.include.iter().map(Path::new);
        let toolkit = toolkit::include_folders();
        let folders = (outside.filter(|it| it.has_root())).chain(toolkit.iter().map(Path::new));
        options.extend(folders.map(|folder| format!("-I{}", folder.display())));
        options.extend(flags::for_nvrtc(program.flags));
        options
    }

    /// Compiles `program` to run on a device of compute capability `sm`, whatever its own target, or
    /// returns the compiler's log.
    pub fn compile_for_device(&self, program: &Program, sm: u32) -> Result<Compiled> {
        let target = target::nearest(&target::for_device(sm, true), &self.architectures);
        let target = &target.map_err(Error::Compile)?;
        let program = &Program { target, ..*program };
        let names = Names::of(program);
        let adapt = |may_trim| Adapted::new(program, &names, Reader::Nvrtc, may_trim);
        let trimmed = adapt(true);
        match self.compile(program, &trimmed, Shortcuts::default()) {
            Err(Error::Compile(log)) if trimmed.may_have_caused(&log) => self
                .compile(program, &adapt(false), Shortcuts::default())
                .or(Err(Error::Compile(log))),
            result => result,
        }
    }

    /// Compiles `program`, whose files are `adapted`, or returns the compiler's log.
    pub fn compile(
        &self,
        program: &Program,
        adapted: &Adapted,
        how: Shortcuts,
    ) -> Result<Compiled> {
        let mut options = Vec::from_iter(how.only.map(|it| format!("-Xptxas=--entry={it}")));
        let mut prefix = adapted.prefix().to_owned();
        if let Some(path) = how.precompiled {
            options.extend(precompiling("use", path));
            prefix += END_OF_PREFIX;
        }
        let unit = prefix + &adapted.rest(program);
        self.run_traced(program, adapted, unit, options, how)
    }

    /// Whether it can precompile headers, as NVRTC can from 12.8 on.
    pub fn can_precompile(&self) -> bool {
        self.set_heap_size.is_some()
    }

    /// Gives precompiled headers their place in memory. A file of them is of use only to the process
    /// that wrote it, and to others that were forked after this call. `path` is for a scratch file.
    pub fn reserve_memory(&self, path: &Path) {
        let Some(set_heap_size) = self.set_heap_size else {
            return;
        };
        // SAFETY: it takes only a number.
        unsafe { set_heap_size(HEAP_BYTES) };
        // The memory is mapped when it is first used.
        let program = &Program {
            files: &[("a.cu", "#include \"a.h\"\n"), ("a.h", "")],
            main: "a.cu",
            target: &format!("sm_{}", self.architectures.last().unwrap_or(&90)),
            ..Program::default()
        };
        let adapted = Adapted::new(program, &Names::of(program), Reader::Nvrtc, false);
        self.precompile(program, &adapted, path, false);
        _ = std::fs::remove_file(path);
    }

    /// Parses the headers in the prefix of `adapted`, and returns whether it has written them to
    /// `path`. For `trace`, see [`Shortcuts::trace`]; it must be the same in the compiles that follow.
    pub fn precompile(
        &self,
        program: &Program,
        adapted: &Adapted,
        path: &Path,
        trace: bool,
    ) -> bool {
        const DONE: &str = "the prefix is over";
        // The file is written when the prefix ends. The error saves the rest of the compile.
        let unit = format!("{}{END_OF_PREFIX}#error {DONE}\n", adapted.prefix());
        let program = &Program {
            entries: &[],
            ..*program
        };
        let options = precompiling("create", path).into();
        let how = Shortcuts {
            trace,
            ..Shortcuts::default()
        };
        let log = self.run_traced(program, adapted, unit, options, how).err();
        let log = log.map(|it| it.to_string()).unwrap_or_default();
        let mut errors = log.lines().filter(|line| line.contains("error: "));
        errors.next().is_some_and(|first| first.contains(DONE)) && path.exists()
    }

    fn run_traced(
        &self,
        program: &Program,
        adapted: &Adapted,
        unit: String,
        more: Vec<String>,
        how: Shortcuts,
    ) -> Result<Compiled> {
        let options = [self.options(program, adapted, how), more].concat();
        let is_refusal = |log: &str| log.contains("-Xcudafe") || log.contains("trace_includes");
        if how.trace {
            let options = [&options[..], &["-Xcudafe=--trace_includes".into()]].concat();
            match self.run(program, adapted, &unit, options) {
                Err(Error::Compile(log)) if is_refusal(&log) => {}
                result => return result,
            }
        }
        self.run(program, adapted, &unit, options)
    }

    fn run(
        &self,
        program: &Program,
        adapted: &Adapted,
        unit: &str,
        options: Vec<String>,
    ) -> Result<Compiled> {
        let files = adapted.files(program, Reader::Nvrtc);
        let (names, texts): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let (names, texts) = (CStrings::new(names)?, CStrings::new(texts)?);
        let entries = CStrings::new(program.entries.iter().map(|&entry| entry.into()))?;
        let (unit, options) = (CStrings::new([unit.into()])?, CStrings::new(options)?);
        let mut handle = null_mut();
        // SAFETY: every string outlives the program, which is destroyed once, after its last use.
        unsafe {
            if (self.create)(
                &mut handle,
                unit.pointers[0],
                UNIT.as_ptr(),
                names.count(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            ) != 0
            {
                return Err(Error::Compile("NVRTC could not create a program".into()));
            }
            for &entry in &entries.pointers {
                (self.add_name)(handle, entry);
            }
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
            let symbol = |&entry| {
                let mut symbol = null();
                ((self.lowered_name)(handle, entry, &mut symbol) == 0)
                    .then(|| CStr::from_ptr(symbol).to_string_lossy().into_owned())
            };
            let result = if status == 0
                && let Some(symbols) = entries.pointers.iter().map(symbol).collect()
            {
                let ptx = text(self.ptx);
                let image = if program.target.starts_with("sm_") {
                    bytes(self.cubin)
                } else {
                    ptx.clone().into()
                };
                Ok(Compiled {
                    image,
                    symbols,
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

/// The options to `create` or to `use` the precompiled headers at `path`.
fn precompiling(action: &str, path: &Path) -> [String; 3] {
    [
        format!("--{action}-pch={}", path.display()),
        "--pch-messages=false".into(),
        // That would take longer than it saves.
        "--instantiate-templates-in-pch=false".into(),
    ]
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

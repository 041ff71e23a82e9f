//! nvcc, for files that NVRTC cannot compile: source to PTX, then one entry of that to a cubin.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tuner_core::digest::digest_of;
use tuner_core::plan::Code;
use tuner_core::source_text::has_word;
use tuner_core::target;
use tuner_cuda::source::{ADDED_FOLDER, Reader};
use tuner_cuda::{flags, toolkit};
use tuner_sys::env::Variable;
use tuner_sys::fs::{self, Readers};
use tuner_sys::lock::Lock;

use super::compile::{Attempt, Made};
use super::module;
use crate::backend::{Site, Toolchain, run_tool};
use crate::backends::host::toolchain::cc_build;
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// The longest wait for another worker that compiles the same file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(240);

/// The file that nvcc is given, which includes the source.
const UNIT: &str = "tuner_unit.cu";

/// Programs that may stand before nvcc in `NVCC`, and only keep its results. They could find none of
/// ours again, since each compile has a folder of its own.
const CACHES: [&str; 4] = ["sccache", "ccache", "cachepot", "buildcache"];

/// The options that name the host compiler.
const HOST_OPTIONS: [&str; 2] = ["-ccbin=", "--compiler-bindir="];

/// nvcc with its host compiler, or what to install.
pub fn find(site: &Site) -> Result<Toolchain> {
    static FOUND: OnceLock<Result<Toolchain>> = OnceLock::new();
    FOUND.get_or_init(|| identify(site)).clone()
}

fn identify(site: &Site) -> Result<Toolchain> {
    // Device code is the same for every host, so a cross build needs no cross compiler.
    let tool = cc_build(&site.native())
        .cuda(true)
        .try_get_compiler()
        .or_unavailable("nvcc needs a C++ compiler")?;
    let named = Variable::Nvcc.text();
    let mut command = words_of(&named.unwrap_or_else(|| tool.path().display().to_string()))?;
    let version = run_tool(start(&command).arg("--version")).map_err(|why| {
        Error::Unavailable(format!(
            "nvcc does not work ({}): check NVCC",
            why.to_string().trim()
        ))
    })?;
    let version = version
        .split_once(", V")
        .and_then(|(_, rest)| rest.lines().next())
        .unwrap_or(version.trim());

    let from_cc = || {
        let mut args = tool.args().iter();
        args.find_map(|arg| Some(arg.to_str()?.strip_prefix("-ccbin=")?.to_owned()))
    };
    let added = [Variable::NvccPrepend, Variable::NvccAppend].map(Variable::text);
    let given = command[1..].iter().chain(added.iter().flatten());
    let given = flags::for_nvcc(&Vec::from_iter(given.flat_map(|it| it.split_whitespace())));
    let named_host = given.iter().rev().find_map(|flag| {
        let host = HOST_OPTIONS.iter().find_map(|it| flag.strip_prefix(it))?;
        Some(host.trim_matches(['"', '\'']).to_owned())
    });
    let host = (named_host.clone().or(Variable::NvccHost.text())).or_else(from_cc);
    let host = host.unwrap_or_else(|| "c++".into());
    // nvcc also takes the folder that holds the host compiler.
    let program = match Path::new(&host) {
        folder if folder.is_dir() => folder.join("gcc"),
        program => program.to_owned(),
    };
    let host_version = run_tool(Command::new(program).arg("--version")).map_err(|why| {
        let why = why.to_string();
        Error::Unavailable(format!(
            "nvcc needs a C++ compiler ({}): install one, or set CXX",
            why.trim()
        ))
    })?;

    let options = command[1..].iter().filter(|word| word.starts_with('-'));
    let identity = [Some(format!("nvcc {version}"))].into_iter().chain(added);
    let identity = Vec::from_iter(identity.flatten().chain(options.cloned())).join(" ");
    // Ours would override theirs.
    command.extend(named_host.is_none().then(|| format!("-ccbin={host}")));
    Ok(Toolchain {
        identity,
        system_headers: host_version.lines().next().unwrap_or_default().to_owned(),
        command,
        at_run_time: false,
    })
}

/// The command that `text` names: a path, or else words, as in `sccache nvcc`.
fn words_of(text: &str) -> Result<Vec<String>> {
    if Path::new(text).components().count() > 1 && Path::new(text).is_file() {
        return Ok(vec![text.into()]);
    }
    let is_cache = |word: &&str| CACHES.iter().any(|name| Path::new(word).ends_with(name));
    let words = text.split_whitespace().skip_while(is_cache);
    let mut words = Vec::from_iter(words.map(String::from));
    words.extend(words.is_empty().then(|| "nvcc".into()));
    for word in words.iter_mut().filter(|word| *word == "nvcc") {
        let missing = "nvcc was not found: install the CUDA toolkit, or set CUDA_HOME or NVCC";
        let path = toolkit::nvcc().ok_or(Error::unavailable(missing))?;
        *word = path.display().to_string();
    }
    Ok(words)
}

/// The command that `words` name. It gets no target from them or from the variables that add flags.
pub fn start(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(flags::without_targets(
        words[1..].iter().map(String::as_str),
    ));
    for variable in [Variable::NvccPrepend, Variable::NvccAppend] {
        let text = variable.text().unwrap_or_default();
        let kept = flags::without_targets(text.split_whitespace());
        if kept.len() < text.split_whitespace().count() {
            command.env(variable.name(), kept.join(" "));
        }
    }
    command
}

/// The start of the error for an nvcc that compiles nothing.
pub const BROKEN: &str = "nvcc cannot compile even an empty file";

/// `result`, unless it is a compile's failure and nvcc fails on an empty file too.
pub fn unless_broken<T>(attempt: Attempt, result: Result<T>) -> Result<T> {
    static WORKS: AtomicBool = AtomicBool::new(false);
    match &result {
        Err(Error::Candidate(_)) if !WORKS.load(Relaxed) => compile_nothing(attempt)?,
        Err(_) => return result,
        Ok(_) => {}
    }
    WORKS.store(true, Relaxed);
    result
}

fn compile_nothing(Attempt { job, program, .. }: Attempt) -> Result {
    let folder = job.site.lay_out(&Code::default())?;
    std::fs::write(folder.path().join("empty.cu"), "")?;
    let with = |flags: Vec<String>| {
        let mut command = start(&job.toolchain.command);
        command.current_dir(&folder).args(flags);
        run_tool(command.args(["-cubin", "-Wno-deprecated-gpu-targets", "empty.cu"]))
    };
    // The kernel's own flags may be what makes it work, as `-allow-unsupported-compiler` can.
    match with(Vec::new()) {
        Err(why) if with(flags::for_nvcc(program.flags)).is_err() => {
            let why = why.to_string();
            let cause = why
                .lines()
                .find(|line| line.contains("error") || line.contains("fatal"));
            Err(Error::Unavailable(format!(
                "{BROKEN} ({}): set NVCC_CCBIN or CXX to a C++ compiler that the toolkit supports, and check NVCC and the variables that add flags",
                cause.unwrap_or(&why).trim()
            )))
        }
        _ => Ok(()),
    }
}

/// The compute capabilities that it compiles for; none if it does not say.
pub fn architectures(toolchain: &Toolchain) -> &'static [u32] {
    static KNOWN: OnceLock<Vec<u32>> = OnceLock::new();
    KNOWN.get_or_init(|| {
        let list = run_tool(start(&toolchain.command).arg("--list-gpu-code")).unwrap_or_default();
        list.lines().filter_map(target::capability).collect()
    })
}

/// Compiles the entries of `attempt`, each into a binary that has no other. The support routines stay
/// together.
pub fn compile(attempt: Attempt) -> Result<Vec<Option<Made>>> {
    let folder = attempt.job.site.lay_out(&Code::default())?;
    let assembler = Nvcc {
        attempt,
        folder: folder.path().canonicalize()?,
    };
    let (whole, symbols) = find_entries(attempt)?;
    let make = |symbol: String| -> Result<Made> {
        let ptx: Arc<str> = match attempt.job.unit {
            Some(_) => module::keep_only(&whole, &symbol).into(),
            None => whole.as_str().into(),
        };
        // PTX is assembled too, or the first to find fault with it would be a user's driver.
        let (cubin, log) = assembler.assemble(&ptx)?;
        let is_cubin = attempt.program.target.starts_with("sm_");
        Ok(Made {
            image: if is_cubin {
                cubin
            } else {
                ptx.as_bytes().into()
            },
            symbol,
            ptx,
            log,
        })
    };
    if let [symbol] = &symbols[..] {
        let entry = attempt.program.entries[0];
        let missing = || Error::compile(format!("`{entry}` is not a `__global__` function"));
        return Ok(vec![Some(make(symbol.clone().ok_or_else(missing)?)?)]);
    }
    Ok(symbols.into_iter().map(|it| make(it?).ok()).collect())
}

/// PTX that holds the entries, and the symbol of each that it has.
fn find_entries(attempt: Attempt) -> Result<(String, Vec<Option<String>>)> {
    let Attempt { job, program, .. } = attempt;
    if let [entry] = program.entries
        && (program.macros.is_empty() || job.plan.variant.is_some())
        && module::is_identifier(entry)
    {
        let ptx = translate_once(attempt)?;
        if let Some(symbol) = module::symbol_named(&ptx, entry) {
            return Ok((ptx, vec![Some(symbol)]));
        }
    }
    // Taking its address instantiates a template, and has the compiler spell the symbol.
    let mut pointers = Vec::from_iter(program.entries.iter().map(|it| format!("({it})")));
    let mut translated = translate(attempt, program.entries, &pointers);
    if let Err(Error::Candidate(failure)) = &translated {
        // The rest of a batch goes on without the entries that the errors lead back to.
        let blamed = Vec::from_iter(
            (0..pointers.len())
                .filter(|at| has_word(&failure.detail, &format!("{}{at}", module::POINTER))),
        );
        if (1..pointers.len()).contains(&blamed.len()) {
            blamed.iter().for_each(|&at| pointers[at] = "0".into());
            translated = translate(attempt, program.entries, &pointers);
        }
    }
    let (ptx, _) = translated?;
    let symbols = Vec::from_iter((0..pointers.len()).map(|at| module::pointed_at(&ptx, at)));
    Ok((ptx, symbols))
}

/// The PTX of the file with the kernels `entries`, in which each [`module::POINTER`] has its value
/// from `pointers`; and the files that were read for it, which are reported.
fn translate(
    attempt: Attempt,
    entries: &[&str],
    pointers: &[String],
) -> Result<(String, Vec<PathBuf>)> {
    let Attempt { job, program, .. } = attempt;
    let adapted = attempt.adapt(entries, Reader::Nvcc);
    let folder = attempt.lay_out(&adapted)?;
    let nvcc = Nvcc {
        attempt,
        folder: folder.path().canonicalize()?,
    };
    // The macros follow nvcc's own headers, whose names they would otherwise replace.
    let mut text = adapted.rest(program);
    // Each pointer stands in a file of its own name, so that an error says which one led to it.
    for (at, pointer) in pointers.iter().enumerate() {
        let name = format!("{}{at}", module::POINTER);
        text += &format!(
            "#line 1 \"{name}\"\n__device__ const void* {name} = (const void*){pointer};\n"
        );
    }
    let arch = format!("-arch={}", nvcc.architecture());
    // nvcc's own `-MD` would preprocess the file a second time, for the host.
    let list = format!("-Xcompiler=-MD,-MF,{}", dependencies::LIST);
    let compiled = nvcc.run(&["-ptx", &arch, &list], (UNIT, &text), "tuner_unit.ptx");
    let trace = || nvcc.command(&["-E", &arch, "-Xcompiler=-H"], UNIT, "tuner_unit.ii");
    let files = dependencies::listed(&nvcc.folder, UNIT, trace);
    dependencies::report(job.site, &files)?;
    let (ptx, _) = compiled?;
    // In line information, the assembler adds its own folder to a relative path, and the time
    // of change to one that exists.
    let folder = format!("{}/", nvcc.folder.display());
    let ptx = String::from_utf8_lossy(&ptx).replace(&folder, "/source/");
    Ok((module::without_path_hash(&ptx), files))
}

/// [`translate`], done once for all the kernels that the spec takes from a file which spells them out.
fn translate_once(attempt: Attempt) -> Result<String> {
    let Attempt {
        job, code, program, ..
    } = attempt;
    let mut entries = Vec::from_iter(job.neighbours.iter().map(String::as_str));
    entries.extend(
        program
            .entries
            .iter()
            .filter(|it| !job.neighbours.contains(&it.to_string())),
    );
    let inputs = (
        &code.files,
        &code.main,
        &code.include,
        &code.flags,
        &code.outside,
    );
    let architecture = program.target.replace("sm_", "compute_");
    let key = digest_of(&(
        inputs,
        program.macros,
        &entries,
        attempt.may_trim,
        architecture,
    ));
    let path = job.site.scratch.join(format!("{key}.ptx"));
    let lock = Lock::private(&path.with_extension("lock"));
    _ = lock.as_ref().map(|lock| lock.take(LOCK_TIMEOUT, || ()));
    // A line with the files, and then the PTX.
    let shared = std::fs::read_to_string(&path).unwrap_or_default();
    if let Some((files, ptx)) = shared.split_once('\n')
        && let Ok(files) = serde_json::from_str::<Vec<PathBuf>>(files)
    {
        dependencies::report(job.site, &files)?;
        return Ok(ptx.into());
    }
    let (ptx, files) = translate(attempt, &entries, &[])?;
    let shared = format!("{}\n{ptx}", serde_json::json!(files));
    _ = fs::write_atomically(&path, shared.as_bytes(), Readers::Owner);
    Ok(ptx)
}

/// One run's folder. Names in it are fixed and relative, which keeps paths out of binaries.
struct Nvcc<'a> {
    attempt: Attempt<'a>,
    folder: PathBuf,
}

impl Nvcc<'_> {
    fn architecture(&self) -> String {
        self.attempt.program.target.replace("sm_", "compute_")
    }

    fn command(&self, options: &[&str], input: &str, output: &str) -> Command {
        let Attempt { job, program, .. } = self.attempt;
        let include = program.include.iter().chain([&ADDED_FOLDER]);
        let mut command = start(&job.toolchain.command);
        command
            .current_dir(&self.folder)
            .args(include.map(|path| format!("-I{}", if path.is_empty() { "." } else { path })))
            .args(flags::for_nvcc(program.flags))
            .args(options)
            .args(["-Wno-deprecated-gpu-targets", input, "-o", output]);
        command
    }

    /// Writes `input`, runs nvcc on it, and returns `output` and the compiler's log.
    fn run(
        &self,
        options: &[&str],
        (input, text): (&str, &str),
        output: &str,
    ) -> Result<(Vec<u8>, String)> {
        std::fs::write(self.folder.join(input), text)
            .or_unavailable(&format!("cannot write {input}"))?;
        let log = run_tool(&mut self.command(options, input, output))?;
        let bytes = std::fs::read(self.folder.join(output))
            .or_unavailable(&format!("cannot read {output}"))?;
        Ok((bytes, log))
    }

    fn assemble(&self, ptx: &str) -> Result<(Vec<u8>, String)> {
        let architecture = self.architecture();
        let target = architecture.replace("compute_", "sm_");
        let code = format!("-gencode=arch={architecture},code={target}");
        let options = ["-cubin", &code, "-Xptxas=-v"];
        self.run(&options, ("tuner_entry.ptx", ptx), "tuner_entry.cubin")
    }
}

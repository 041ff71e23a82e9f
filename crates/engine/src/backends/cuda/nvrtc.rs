//! NVRTC in a worker: with precompiled headers that all workers share, and a list of what it read.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tuner_core::digest::digest_of;
use tuner_core::plan::{NEEDS_NVCC, is_toolkit_header};
use tuner_cuda::nvrtc::{Compiled, Nvrtc, Shortcuts};
use tuner_cuda::source::{Adapted, Reader};
use tuner_cuda::{flags, toolkit};
use tuner_sys::fs::{self, Readers};
use tuner_sys::lock::Lock;

use super::assembler::Assembler;
use super::compile::{Attempt, Made};
use super::{headers_version, module, nvcc};
use crate::backend::{Compilation, Toolchain};
use crate::dependencies;
use crate::error::{Error, OrUnavailable, Result};

/// The longest wait for another worker that precompiles the same headers.
const LOCK_TIMEOUT: Duration = Duration::from_secs(240);

/// Precompiled headers of this size still take longer to load than a kernel takes to compile.
const LARGE: u64 = 40 << 20;

/// No more headers are precompiled once the scratch folder holds so many bytes of them.
const MOST_BYTES: u64 = 2 << 30;

/// NVRTC, if this machine has it.
pub fn find() -> Option<Toolchain> {
    let library = toolkit::nvrtc_library()?;
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let version = name.trim_start_matches("libnvrtc.so.");
    // A Python wheel names only the major version; then the size tells releases apart.
    let size = library
        .metadata()
        .ok()
        .filter(|_| !version.contains('.'))
        .map(|file| format!(" ({} bytes)", file.len()));
    let identity = format!("NVRTC {version}{}", size.unwrap_or_default());
    Some(Toolchain {
        identity,
        system_headers: headers_version(),
        command: Vec::new(),
        at_run_time: true,
    })
}

/// Loads NVRTC, if there is one, so that the workers forked afterwards can share precompiled headers.
pub fn load() {
    let path = std::env::temp_dir().join(format!("first-of-{}", std::process::id()));
    _ = Nvrtc::get().map(|nvrtc| nvrtc.reserve_memory(&path));
}

/// The file of precompiled headers that suits an attempt, and that of the trace of their compile.
/// The second is written last.
fn precompiled_paths(attempt: Attempt, adapted: &Adapted) -> Option<[PathBuf; 2]> {
    let target = attempt.program.target.replace("compute_", "sm_");
    let flags = flags::for_parsing(attempt.program.flags);
    let name = digest_of(&(adapted.prefix_hash()?, flags, target));
    let path = attempt.job.site.scratch.join(name);
    Some(["pch", "trace"].map(|extension| path.with_extension(extension)))
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

/// Runs `work`, and returns the trace that NVRTC wrote meanwhile.
fn traced<T>(work: impl FnOnce() -> T) -> Result<(T, String)> {
    tuner_sys::process::watch_stderr(work).or_unavailable("cannot read NVRTC's output")
}

/// Precompiles the headers of `attempt`, unless a worker has. Returns whether they still take most of
/// a compile's time.
pub fn precompile(attempt: Attempt) -> Result<bool> {
    let (nvrtc, program) = (Nvrtc::get()?, attempt.program);
    let adapted = attempt.adapt(program.entries, Reader::Nvrtc);
    let Some([path, trace_path]) = precompiled_paths(attempt, &adapted) else {
        return Ok(false);
    };
    let lock = Lock::private(&path.with_extension("lock"));
    _ = lock.as_ref().map(|lock| lock.take(LOCK_TIMEOUT, || ()));
    let files = attempt.job.site.scratch.read_dir()?.flatten();
    let others = files.map(|file| file.path());
    let others = others.filter(|other| other.extension() == path.extension());
    if !trace_path.exists() {
        if !nvrtc.can_precompile() || others.map(|it| size(&it)).sum::<u64>() > MOST_BYTES {
            return Ok(true);
        }
        let (is_written, trace) = traced(|| nvrtc.precompile(program, &adapted, &path, true))?;
        if !is_written {
            _ = std::fs::remove_file(&path);
            return Ok(false);
        }
        fs::write_atomically(&trace_path, trace.as_bytes(), Readers::Owner)?;
    }
    Ok(size(&path) > LARGE)
}

/// Compiles the entries of `attempt`. For an `sm_` target they share one cubin.
pub fn compile(attempt: Attempt) -> Result<Vec<Option<Made>>> {
    let Attempt { job, program, .. } = attempt;
    let adapted = attempt.adapt(program.entries, Reader::Nvrtc);
    let precompiled = precompiled_paths(attempt, &adapted)
        .and_then(|[path, trace]| Some((path, std::fs::read_to_string(trace).ok()?)));
    let assembler = LazyCell::new(|| Assembler::for_program(program));
    // Such headers have many variables, which would be assembled only to be dropped.
    let is_large = (precompiled.as_ref()).is_some_and(|(path, _)| size(path) > LARGE);
    let how = Shortcuts {
        precompiled: precompiled.as_ref().map(|(path, _)| &**path),
        only: None,
        trace: true,
        stops_at_ptx: is_large && assembler.is_some(),
    };
    let (compiled, mut trace) = traced(|| {
        let mut compiled = run(attempt, &adapted, how)?;
        let is_smaller = module::drop_unused_variables(&mut compiled.ptx);
        let is_due = is_smaller || how.stops_at_ptx;
        let assembler = is_due.then(|| assembler.as_ref()).flatten();
        match assembler.map(|it| it.assemble(&compiled, job.site)) {
            Some(Ok((image, log))) => Ok(Compiled {
                image,
                log,
                ..compiled
            }),
            Some(Err(_)) if how.stops_at_ptx => run(
                attempt,
                &adapted,
                Shortcuts {
                    stops_at_ptx: false,
                    ..how
                },
            ),
            _ => Ok(compiled),
        }
    })?;
    trace.extend(precompiled.map(|(_, trace)| trace));
    dependencies::report(job.site, &traced_files(&trace, attempt, &adapted))?;
    let compiled = compiled.map_err(|error| Error::compile(with_advice(error.to_string(), job)))?;

    let ptx = Arc::<str>::from(compiled.ptx);
    let made = |symbol: String| Made {
        image: match job.unit.is_some() && program.target.starts_with("compute_") {
            true => module::keep_only(&ptx, &symbol).into_bytes(),
            false => compiled.image.clone(),
        },
        symbol,
        ptx: ptx.clone(),
        log: compiled.log.clone(),
    };
    Ok(compiled.symbols.into_iter().map(made).map(Some).collect())
}

fn run(attempt: Attempt, adapted: &Adapted, how: Shortcuts) -> tuner_cuda::Result<Compiled> {
    let (nvrtc, program) = (Nvrtc::get()?, attempt.program);
    // The assembler can skip the other entries only if the symbol is known beforehand.
    if let ([entry], Some(_)) = (program.entries, attempt.job.unit)
        && module::is_identifier(entry)
        && adapted.mentions("extern \"C\"")
    {
        let only = Some(*entry);
        match nvrtc.compile(program, adapted, Shortcuts { only, ..how }) {
            Ok(compiled) if compiled.symbols == [*entry] => return Ok(compiled),
            Err(error) if !error.to_string().contains("Unknown function") => return Err(error),
            _ => {}
        }
    }
    nvrtc.compile(program, adapted, how)
}

/// The files in a trace that were read from disk.
fn traced_files(trace: &str, attempt: Attempt, adapted: &Adapted) -> Vec<PathBuf> {
    let names: BTreeSet<_> = trace.lines().map(str::trim_start).collect();
    let on_disk = names.into_iter().filter(|name| !adapted.has(name));
    let paths = on_disk.map(|name| attempt.job.site.root.join(name));
    paths.filter(|path| path.is_file()).collect()
}

/// NVRTC's log, with advice to use nvcc if it mentions something that only nvcc compiles.
fn with_advice(log: String, job: &Compilation) -> String {
    let signs = ["open source file", "JIT mode", "unrecognized option"];
    // Without the toolkit's headers, nvcc would do no better.
    let lacks_headers = dependencies::missing(&log).is_some_and(is_toolkit_header);
    if lacks_headers || !signs.iter().any(|sign| log.contains(sign)) {
        return log;
    }
    let advice = match job.plan.kernel().code.compiler {
        Some(_) => Some("remove `compiler = \"nvrtc\"`".to_owned()),
        None => nvcc::find(job.site).err().map(|error| error.to_string()),
    };
    match advice {
        Some(advice) => format!("{NEEDS_NVCC}{advice}\n{log}"),
        None => log,
    }
}

//! Compiles kernels with either compiler: for a target that it has, and from files that suit it.

use std::sync::{Arc, Mutex};

use tuner_core::digest::short_digest;
use tuner_core::limits::SHARED_WITHOUT_OPT_IN;
use tuner_core::plan::{Code, Unit};
use tuner_core::target;
use tuner_cuda::nvrtc::Nvrtc;
use tuner_cuda::source::{Adapted, Names, Program, Reader};
use tuner_sys::sync::lock;

use super::{cubin, module, nvcc, nvrtc, ptx};
use crate::backend::{Compilation, Product};
use crate::error::{Error, Result};

/// What a compiler made of one entry.
pub struct Made {
    /// The cubin, or the PTX for a `compute_` target.
    pub image: Vec<u8>,
    pub symbol: String,
    /// PTX that holds the entry.
    pub ptx: Arc<str>,
    /// The assembler's report.
    pub log: String,
}

/// One run of a compiler.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub job: &'a Compilation<'a>,
    pub code: &'a Code,
    pub program: &'a Program<'a>,
    /// Whether what the entries do not need may be left out of the files.
    pub may_trim: bool,
}

/// The files that this worker adapted last. Most of its compiles want the same.
struct Recent {
    code: Code,
    key: (Names, Reader, bool),
    adapted: Arc<Adapted>,
}

impl Attempt<'_> {
    /// The files for `reader`, with the kernels `entries`.
    pub fn adapt(&self, entries: &[&str], reader: Reader) -> Arc<Adapted> {
        static RECENT: Mutex<Vec<Recent>> = Mutex::new(Vec::new());
        let program = &Program {
            entries,
            ..*self.program
        };
        let key = (Names::of(program), reader, self.may_trim);
        let mut recent = lock(&RECENT);
        if let Some(known) = (recent.iter()).find(|it| it.key == key && it.code == *self.code) {
            return known.adapted.clone();
        }
        let adapted = Arc::new(Adapted::new(program, &key.0, reader, self.may_trim));
        recent.truncate(3);
        let code = self.code.clone();
        recent.insert(0, Recent { code, key, adapted });
        recent[0].adapted.clone()
    }

    /// A temporary folder that holds the `adapted` files, for nvcc.
    pub fn lay_out(&self, adapted: &Adapted) -> Result<tempfile::TempDir> {
        let files = adapted.files(self.program, Reader::Nvcc);
        self.job.site.lay_out(&Code {
            files: files.into_iter().collect(),
            include: self.code.include.clone(),
            ..Code::default()
        })
    }
}

/// Calls `work` with the first attempt to compile `units` of `code`.
pub fn with_attempt<T>(
    job: &Compilation,
    code: &Code,
    units: &[Unit],
    work: impl FnOnce(Attempt) -> Result<T>,
) -> Result<T> {
    let known = match uses_nvrtc(job) {
        true => &Nvrtc::get()?.architectures[..],
        false => nvcc::architectures(job.toolchain),
    };
    let target = target::nearest(job.target, known).map_err(Error::Unavailable)?;
    if target != job.target && target::capability(&target) < Some(code.min_sm) {
        return Err(too_old(
            job,
            &format!("`min_sm = {}` rules out {target}", code.min_sm),
        ));
    }
    fn texts(strings: &[String]) -> Vec<&str> {
        strings.iter().map(String::as_str).collect()
    }
    let files = code.files.iter().map(|(name, text)| (&**name, &**text));
    let program = &Program {
        files: &Vec::from_iter(files),
        main: &code.main,
        include: &texts(&code.include),
        flags: &texts(&code.flags),
        toolkit_macros: &texts(&code.outside.toolkit_macros),
        outside_macros: &texts(&code.outside.macros),
        macros: &units[0].macros,
        entries: &Vec::from_iter(units.iter().map(|unit| unit.entry.as_str())),
        target: &target,
    };
    work(Attempt {
        job,
        code,
        program,
        may_trim: job.unit.is_some(),
    })
}

/// The support routines suit either compiler, and NVRTC is the quicker.
fn uses_nvrtc(job: &Compilation) -> bool {
    job.toolchain.at_run_time || job.unit.is_none() && Nvrtc::get().is_ok()
}

fn too_old(job: &Compilation, why: &str) -> Error {
    let (compiler, target) = (&job.toolchain.identity, job.target);
    Error::Unavailable(format!(
        "{compiler} does not know {target}, and {why}: install a newer CUDA toolkit"
    ))
}

/// What `work` makes of the `first` attempt, or else of one for the `a` target if the assembler asks for
/// that; and the target that it is for.
pub fn for_some_target<T>(
    first: Attempt,
    work: impl Fn(Attempt) -> Result<T>,
) -> Result<(T, String)> {
    let mut target = first.program.target.to_owned();
    let mut made = work(first);
    if let Err(Error::Candidate(failure)) = &made
        && let Some(refusal) = failure.detail.lines().find(|it| refuses_target(it))
    {
        if target != first.job.target {
            let why = format!("{target} is not enough ({refusal})");
            return Err(too_old(first.job, &why));
        }
        if target::capability(&target) >= Some(90) && target.ends_with(char::is_numeric) {
            target.push('a');
            let program = &Program {
                target: &target,
                ..*first.program
            };
            made = work(Attempt { program, ..first });
        }
    }
    if !uses_nvrtc(first.job) {
        made = nvcc::unless_broken(first, made);
    }
    Ok((made?, target))
}

/// Compiles `units` of `code`, which differ only in their entries. One of several may get `None`.
pub fn compile(job: &Compilation, code: &Code, units: &[Unit]) -> Result<Vec<Option<Product>>> {
    with_attempt(job, code, units, |first| {
        let (made, target) = for_some_target(first, run)?;
        let product = |(made, unit): (Option<Made>, &Unit)| {
            made.map(|made| product(job, code, unit, made, &target))
        };
        let products = made.into_iter().zip(units).map(product);
        match units.len() {
            1 => products.map(Option::transpose).collect(),
            _ => Ok(products.map(|it| it?.ok()).collect()),
        }
    })
}

/// Whether `line` is the assembler's refusal of an instruction that some other target has.
fn refuses_target(line: &str) -> bool {
    line.contains("not supported on .target") || line.contains("requires .target")
}

/// Makes `attempt`, and again with whole files if trimming them may have made it fail.
fn run(attempt: Attempt) -> Result<Vec<Option<Made>>> {
    let (reader, compile): (_, fn(Attempt) -> _) = match uses_nvrtc(attempt.job) {
        true => (Reader::Nvrtc, nvrtc::compile),
        false => (Reader::Nvcc, nvcc::compile),
    };
    let trimmed = || attempt.adapt(attempt.program.entries, reader);
    match compile(attempt) {
        Err(Error::Candidate(failure)) if trimmed().may_have_caused(&failure.detail) => {
            let whole = compile(Attempt {
                may_trim: false,
                ..attempt
            });
            // What NVRTC says of a whole file is mostly about its host code.
            match reader {
                Reader::Nvrtc => whole.or(Err(Error::Candidate(failure))),
                Reader::Nvcc => whole,
            }
        }
        result => result,
    }
}

fn product(
    job: &Compilation,
    code: &Code,
    unit: &Unit,
    made: Made,
    target: &str,
) -> Result<Product> {
    let Made { ptx, symbol, .. } = &made;
    let is_ptx = target.starts_with("compute_");
    // Such PTX would load on every later GPU too, and do nothing there.
    if is_ptx
        && module::ignores_arguments(ptx, symbol)
        && code.files.values().any(|it| it.contains("__CUDA_ARCH__"))
    {
        let entry = &unit.entry;
        return Err(Error::compile(format!(
            "`{entry}` does nothing on {target}"
        )));
    }
    // NVRTC 12.4 does not refuse this. Only a target such as `sm_90a` can have more.
    let shared = ptx::resources(ptx, &made.log, symbol).static_shared;
    if shared > SHARED_WITHOUT_OPT_IN && target.ends_with(char::is_numeric) {
        let entry = &unit.entry;
        return Err(Error::compile(format!(
            "`{entry}` uses too much shared data ({shared} bytes, {SHARED_WITHOUT_OPT_IN} at most)"
        )));
    }
    // The driver assembles PTX again, and may use other registers.
    let log = if is_ptx { "" } else { &made.log };
    let args = &job.plan.kernel().args;
    Ok(Product {
        resources: ptx::resources(ptx, log, symbol),
        mismatch: job.unit.and_then(|_| ptx::mismatch(ptx, symbol, args)),
        machine_code: cubin::instructions(&made.image, symbol)
            .map_or_else(String::new, short_digest),
        target: Some(target.into()),
        bytes: made.image,
        symbol: made.symbol,
    })
}

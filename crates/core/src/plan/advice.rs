//! What to do about a failure of the default config or the reference, by its cause.
//!
//! Failures cross processes and the cache as text, so the cause is read from the words of the
//! compiler, the driver or the check.

use super::{ArgKind, Instance, Language, Stage};
use crate::error::Place;
use crate::trial::{Failure, Outcome};

/// The words that show a cause, the part of the spec to point at, and what to do.
struct Cause(&'static [&'static str], Place, &'static str);

const COMPILING: &[Cause] = &[
    Cause(
        &[
            "Unsupported gpu architecture",
            "invalid value for --gpu-architecture",
            "is not defined for option 'gpu-",
        ],
        Place::Kernel,
        "this CUDA toolkit does not know the architecture: set CUDA_HOME to one that does, or change `min_sm`, TUNER_ARCHS or `--arch`",
    ),
    Cause(
        &["no longer compiles for sm_"],
        Place::Kernel,
        "set CUDA_HOME to that toolkit, or leave the architecture out of TUNER_ARCHS and `--arch`",
    ),
    Cause(
        &[
            "requires .target",
            "not supported on .target",
            "` does nothing on compute_",
        ],
        Place::Source,
        "guard what this architecture lacks with `__CUDA_ARCH__`, or set `min_sm`",
    ),
    Cause(
        &[
            "unrecognized command-line option",
            "unrecognized command line option",
            "unrecognized option",
            "unrecognized argument",
            "unknown argument",
            "Unknown option",
            "unsupported option",
            "unsupported argument",
            "is not defined for option",
            "invalid value for -",
            "error: invalid value '",
            "error: bad value ",
            "unknown target CPU",
        ],
        Place::Flags,
        "the compiler does not know this option: correct or remove it in `flags`, or in the variable that adds it, such as CFLAGS, CXXFLAGS or NVCC_APPEND_FLAGS",
    ),
    Cause(
        &[
            "unsupported GNU version",
            "unsupported clang version",
            "host compiler properties",
            "Host compiler targets unsupported",
        ],
        Place::Kernel,
        "nvcc cannot use this host compiler: install a C++ compiler that the toolkit supports, and set NVCC_CCBIN or CXX to it",
    ),
    Cause(
        &[
            "cannot run ",
            "cannot execute ",
            "unable to execute command: Executable",
            "cannot find 'ld'",
            "cannot find crt",
            "cicc: not found",
            "ptxas: not found",
            "failed to open libnvrtc-builtins",
        ],
        Place::Kernel,
        "a part of the toolchain is missing: install what the message names, or set CC, CXX or CUDA_HOME to a complete one",
    ),
    Cause(
        &["target specific option mismatch", "requires target feature"],
        Place::Flags,
        "turn the instruction set on in `flags`, as with `-mavx2`",
    ),
    Cause(
        &["cannot find -l", "unable to find library"],
        Place::Flags,
        "install the library, or add its folder to `flags` with `-L`",
    ),
    Cause(
        &["reference to `omp_", "symbol: omp_"],
        Place::Flags,
        "add `-fopenmp` to `flags`",
    ),
    Cause(
        &["undefined reference to", "undefined symbol"],
        Place::Source,
        "define the symbol in the source, or add its library to `flags` with `-l`; if it is the kernel's own name, check `entry`",
    ),
    Cause(
        &["is not a `__global__` function"],
        Place::Entry,
        "give `entry` the name of a `__global__` function",
    ),
    Cause(
        &["uses too much shared data"],
        Place::Source,
        "static shared memory is limited to 48 KiB: choose a default that needs less, or declare it `extern __shared__` and give its size in `shared`",
    ),
    Cause(
        &[
            "with max regcount of",
            "Insufficient registers",
            "Register allocation failed",
        ],
        Place::Source,
        "the kernel needs more registers than it may use: raise `--maxrregcount` in `flags`, or relax its `__launch_bounds__`",
    ),
    Cause(
        &["too much parameter space", "parameter space overflowed"],
        Place::Args,
        "the arguments are too large to pass by value: pass the largest in a buffer",
    ),
    Cause(
        &["too much global constant data"],
        Place::Source,
        "`__constant__` memory is limited to 64 KiB: pass the data in a buffer",
    ),
    Cause(
        &["out of memory", "memory exhausted"],
        Place::Kernel,
        "the compiler ran out of memory: free some, run fewer jobs, or choose a default that unrolls less",
    ),
    Cause(
        &[
            "the compiler crashed",
            "the compiler did not finish",
            "internal compiler error",
        ],
        Place::Kernel,
        "the compiler itself failed: try another version of it, or choose a default that unrolls less",
    ),
];

const LAUNCHING: &[Cause] = &[
    Cause(
        &["registers ×", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"],
        Place::Block(0),
        "choose a default with a smaller block, or limit the registers with `__launch_bounds__` or `--maxrregcount` in `flags`",
    ),
    Cause(
        &["the kernel's own bound"],
        Place::Block(0),
        "raise the kernel's `__launch_bounds__`, or choose a default with a smaller block",
    ),
    Cause(
        &["threads per block", "threads along"],
        Place::Block(0),
        "choose a default with a smaller block",
    ),
    Cause(
        &["along the grid's x"],
        Place::Grid(0),
        "give each block more work, as with a grid-stride loop",
    ),
    Cause(&["along the grid's y"], Place::Grid(1), LONG_AXIS),
    Cause(&["along the grid's z"], Place::Grid(2), LONG_AXIS),
    Cause(
        &["per cluster exceeds the limit of 1"],
        Place::Cluster(0),
        "clusters need compute capability 9.0: set `min_sm = 90`, or make the default's cluster 1 where `sm < 90`",
    ),
    Cause(
        &["blocks per cluster"],
        Place::Cluster(0),
        "choose a default with a smaller cluster",
    ),
    Cause(
        &["not a multiple of the cluster"],
        Place::Cluster(0),
        "round each axis of `grid` up to a multiple of `cluster`",
    ),
    Cause(
        &["in a cooperative launch", "COOPERATIVE_LAUNCH_TOO_LARGE"],
        Place::Grid(0),
        "all blocks of a cooperative launch run at once: choose a default with fewer, such as `sm_count`, and have each loop over its share",
    ),
    Cause(
        &["returned the status", "failed to launch"],
        Place::Source,
        "the `call` must succeed under the default config: check its `args`, and what it does at this shape",
    ),
    Cause(
        &["bytes of shared memory"],
        Place::Shared,
        "choose a default with less shared memory (it may depend on `sm` and `max_shared`), or set `min_sm`",
    ),
    Cause(
        &["breaks a constraint"],
        Place::Kernel,
        "the default must be valid on every device and rank: change it, or the constraint",
    ),
    Cause(
        &[
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "CUDA_ERROR_INVALID_IMAGE",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        ],
        Place::Kernel,
        "the driver cannot load what this toolkit compiles: update the driver, or set CUDA_HOME to a toolkit that it supports",
    ),
];

const LONG_AXIS: &str = "put the longest axis first in `grid`, where the limit is 2³¹ - 1, or give each block more work";

const RUNNING: &[Cause] = &[
    Cause(
        &[
            "SIGKILL",
            "bad_alloc",
            "out of memory",
            "memory allocation of",
        ],
        Place::Kernel,
        "memory has probably run out: free some, or list smaller `shapes`",
    ),
    Cause(
        &["overflowed its stack"],
        Place::Source,
        "the stack is too small for the kernel's local arrays or recursion: pass large arrays as buffers",
    ),
    Cause(
        &["panicked at"],
        Place::Source,
        "fix the panic, or give the kernel the inputs that it expects, with `len`, `fill`, `value` and `sample`",
    ),
    Cause(
        &["SIGILL"],
        Place::Flags,
        "check that this CPU has the instructions that `flags` allow, such as `-march`; otherwise the kernel reached a trap",
    ),
    Cause(
        &["SIGFPE"],
        Place::Args,
        "it divided an integer by zero: check each `fill`, `value` and `sample`",
    ),
    Cause(
        &["Assertion", "CUDA_ERROR_ASSERT"],
        Place::Args,
        "an assertion failed: give the kernel the inputs that it expects, with `fill`, `value`, `sample` and `shapes`",
    ),
    Cause(
        &["CUDA_ERROR_MISALIGNED_ADDRESS"],
        Place::Source,
        "a vector load or store is not aligned: check that the shape's sizes are multiples of the default's vector width",
    ),
    Cause(
        &["CUDA_ERROR_LAUNCH_TIMEOUT"],
        Place::Kernel,
        "the driver limits a launch's time on a GPU that drives a display: list smaller `shapes`, or use another GPU",
    ),
];

/// The name under which rustc reports the code that calls a kernel.
pub const RUST_CALLER: &str = "the arguments in tuner.toml";

/// rustc's errors in that code.
const CALLING_RUST: &[Cause] = &[
    Cause(
        &["cannot find type", "cannot find struct"],
        Place::Args,
        "define the struct in the source's root, or `use` it there",
    ),
    Cause(
        &["[E0423]", "[E0425]", "[E0432]", "[E0433]", "[E0603]"],
        Place::Entry,
        "give `entry` the path of a function, from the root of the source",
    ),
    Cause(
        &["[E0107]", "[E0282]", "[E0283]", "[E0284]", "[E0747]"],
        Place::Entry,
        "give `entry` each of the function's generic arguments, as in \"blur::<TILE>\"",
    ),
    Cause(
        &["[E0133]"],
        Place::Entry,
        "a safe `fn` of the source has this function's name, so it was taken to be safe: rename one of them",
    ),
    Cause(
        &["error"],
        Place::Args,
        "the function must take `args` in order, with the types that they spell, and return nothing. On a GPU, a buffer is `*const T` or `*mut T`",
    ),
];

const COMMAND_FAILS: &str = "fix the source or the command. If this machine only lacks the compiler, give `compiler_version` a program that fails without it, and the build goes on";

/// How compilers say that a header is missing.
const NO_HEADER: [&str; 3] = [
    ": No such file or directory",
    "' file not found",
    "open source file",
];

/// The start of a log in which the CUDA backend has put its own advice first.
pub const NEEDS_NVCC: &str = "host code and system headers need nvcc; ";

/// Values that differ by less than this share may differ by rounding alone.
const ROUNDING: f64 = 0.05;

impl Instance<'_> {
    /// Where in the spec the cause of the default's `failure` lies, and what to do. `None` if its
    /// text shows no cause more exact than its outcome.
    pub fn advice(&self, failure: &Failure) -> Option<(Place, String)> {
        let detail = &*failure.detail;
        match failure.outcome {
            _ if self.plan.as_kernel().is_none() => None,
            Outcome::CompileError => match self.plan.kernel().code.language {
                Language::C => compiling(detail),
                Language::Rust => Some(compiling_rust(detail)),
                Language::Other(_) => Some((Place::Compile, COMMAND_FAILS.into())),
            },
            Outcome::OverLimit => self.expression().or_else(|| find(LAUNCHING, detail)),
            Outcome::Crashed => find(RUNNING, detail),
            Outcome::Wrong => self.wrong_output(detail),
            Outcome::OutOfBounds | Outcome::TimedOut | Outcome::Ok => None,
        }
    }

    /// For a size or a scalar of the default that has no valid value.
    fn expression(&self) -> Option<(Place, String)> {
        let default = self.default_values().ok()?;
        let mistake = self.dims(&default).and(self.scalars(&default)).err()?;
        Some((mistake.place, mistake.help))
    }

    fn wrong_output(&self, detail: &str) -> Option<(Place, String)> {
        let kernel = self.plan.kernel();
        let name = detail.split('`').nth(1)?.split(['[', '.']).next()?;
        let index = kernel.args.iter().position(|arg| arg.name == name)?;
        let ArgKind::Buffer(buffer) = &kernel.args[index].kind else {
            return None;
        };
        let value_after = |words| detail.split_once(words)?.1.split([' ', ';', ',']).next();
        let number_after = |words| value_after(words)?.parse::<f64>().ok();
        let values = number_after("` is ").zip(number_after(" should be "));
        let is_float = buffer.element.is_float();
        let is_close = |(got, want): (f64, f64)| (got - want).abs() <= ROUNDING * want.abs();
        let fix = match kernel.has(Stage::Reference) {
            true => "fix the kernel or its `reference`, whichever is wrong",
            false => {
                "the default gives another answer when run again: fix its race, or its use of memory that it has not written"
            }
        };
        let help = if detail.contains("changed the input") {
            format!("if the kernel is meant to write `{name}`, declare it `&mut`, with a `fill`")
        } else if value_after("` is ") == Some("unwritten") {
            format!(
                "the kernel does not write all of `{name}`: check its bounds, `len` and the launch's size"
            )
        } else if is_float && values.is_some_and(is_close) {
            format!(
                "the values are close, so the tolerance may be too tight: if rounding explains the difference, raise `rtol` or `atol` of `{name}`"
            )
        } else if is_float && values.is_some_and(|(got, _)| got.is_finite()) {
            format!(
                "{fix}; if these values are tiny beside the rest of `{name}`, raise its `atol` instead"
            )
        } else {
            fix.into()
        };
        Some((Place::Arg(index), help))
    }
}

fn find(causes: &[Cause], text: &str) -> Option<(Place, String)> {
    let is_shown = |Cause(signs, ..): &&Cause| signs.iter().any(|sign| text.contains(sign));
    let Cause(_, place, help) = causes.iter().find(is_shown)?;
    Some((*place, (*help).into()))
}

fn compiling(log: &str) -> Option<(Place, String)> {
    // Indented lines and these messages quote the source, which may hold any words.
    let quoting = ["warning", "#error", "static assertion"];
    let is_message =
        |line: &&str| !line.starts_with(' ') && !quoting.iter().any(|it| line.contains(it));
    let mut lines = log.lines().filter(is_message);
    let cause = lines.find_map(|line| find(COMPILING, line).or_else(|| missing_header(line)));
    let first = log.lines().next()?;
    let Some((_, advice)) = first.split_once(NEEDS_NVCC) else {
        return cause;
    };
    let otherwise = cause.map_or(String::new(), |(_, help)| format!(". Otherwise, {help}"));
    let help =
        format!("if it has host code, system headers or options for nvcc: {advice}{otherwise}");
    Some((Place::Source, help))
}

fn compiling_rust(log: &str) -> (Place, String) {
    let mut lines = log.lines().skip_while(|line| !line.starts_with("error"));
    let (error, place) = (
        lines.next().unwrap_or(log),
        lines.next().unwrap_or_default(),
    );
    let own = Some(error).filter(|_| place.contains(RUST_CALLER));
    let flags = [
        "Unrecognized option",
        "unknown codegen option",
        "multiple input",
    ];
    match own.and_then(|error| find(CALLING_RUST, error)) {
        Some(advice) => advice,
        None if flags.iter().any(|sign| error.contains(sign)) => {
            let help = "`flags` go to rustc, one to a string: correct or remove this one";
            (Place::Flags, help.into())
        }
        None if error.contains("[E0583]") || error.contains("couldn't read") => {
            let help =
                "if that file exists, name it with a plain `mod` or string, and through no macro";
            (Place::Source, help.into())
        }
        None => {
            let help = "fix the source. It is a crate of its own, with no dependencies";
            (Place::Source, help.into())
        }
    }
}

/// Whether the header `name` is likely to be one of the CUDA toolkit's.
pub fn is_toolkit_header(name: &str) -> bool {
    let starts = "cuda crt/ cub/ thrust/ nv/ cooperative_groups mma.h";
    starts.split(' ').any(|start| name.starts_with(start))
}

fn missing_header(line: &str) -> Option<(Place, String)> {
    let (_, message) = line.split_once("error")?;
    let (before, after) = NO_HEADER.iter().find_map(|it| message.split_once(it))?;
    let quoted = after.split('"').nth(1);
    let name = quoted.or(before.rsplit([' ', '\'']).next())?;
    let starts_with_any = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it));
    let system = [
        "bits/",
        "sys/",
        "gnu/",
        "asm/",
        "stdio.h",
        "stdlib.h",
        "stdint.h",
        "stddef.h",
        "stdc-predef.h",
        "cstd",
        "math.h",
        "cmath",
        "string.h",
        "features.h",
    ];
    let help = if is_toolkit_header(name) {
        format!(
            "if `{name}` is the CUDA toolkit's, install the toolkit's headers (with pip: nvidia-cuda-runtime and nvidia-cuda-cccl), or set CUDA_HOME to a toolkit that has them; otherwise add its folder to `include`"
        )
    } else if starts_with_any(&system) {
        format!("install the headers of the C and C++ libraries, which have `{name}`")
    } else {
        format!(
            "add the folder that holds `{name}` to `include`, or install the package that has it"
        )
    };
    Some((Place::Source, help))
}

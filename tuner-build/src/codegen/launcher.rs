//! A kernel's `Kernel` and `Selector`.

use tuner_core::plan::{Arg, ArgKind, Buffer, Kind};

use super::layout::{Code, Writer};
use super::names::Names;
use super::text::{self, quoted};
use super::types::Structs;
use super::{Kernel, group};

const HOST_KERNEL: &str = "\
/// The kernel, in every variant that this CPU may run.
#[derive(Debug)]
pub struct Kernel(rt::HostLauncher<Spec>);";

const HOST_LOAD: &str = "\
/// Finds the variants that this CPU may run.
///
/// # Errors
/// If the build had no compiler for the kernel.
pub fn load() -> rt::Result<Self> {
    rt::HostLauncher::load(rt::Variants::All).map(Self)
}

/// As [`Self::load`], but it always runs the default: the baseline for a comparison.
///
/// # Errors
/// As for [`Self::load`].
pub fn load_default() -> rt::Result<Self> {
    rt::HostLauncher::load(rt::Variants::Defaults).map(Self)
}";

const CUDA_KERNEL: &str = "\
/// The kernel, loaded into one context. It must outlive any graph that captured it.
#[derive(Debug)]
pub struct Kernel(rt::CudaLauncher<Spec>);";

const TYPED_LOAD: &str = "\
/// Loads every variant that the context's GPU may run.
///
/// # Errors
/// If the default cannot be loaded. The error says what to install.
pub fn load(context: &rt::Arc<rt::CudaContext>) -> rt::Result<Self> {
    rt::CudaLauncher::load(context, rt::Variants::All).map(Self)
}

/// As [`Self::load`], but it always runs the default: the baseline for a comparison.
///
/// # Errors
/// As for [`Self::load`].
pub fn load_default(context: &rt::Arc<rt::CudaContext>) -> rt::Result<Self> {
    rt::CudaLauncher::load(context, rt::Variants::Defaults).map(Self)
}";

const RAW_LOAD: &str = "\
/// Loads every variant that the context's GPU may run.
///
/// # Errors
/// If the default cannot be loaded. The error says what to install.
///
/// # Safety
/// `context` must be a `CUcontext` that outlives the kernel.
pub unsafe fn load_raw(context: *mut rt::c_void) -> rt::Result<Self> {
    // SAFETY: the caller's promise.
    unsafe { rt::CudaLauncher::load_raw(context, rt::Variants::All) }.map(Self)
}";

const CHOICE: &str = "\
/// The config that a launch at `shape` runs, and where it came from.
///
/// # Errors
/// If no config is valid at `shape`.
#[inline]
pub fn choice(&self, shape: Shape) -> rt::Result<rt::Choice<Config>> {
    self.0.choice(shape)
}";

const SELECTOR: &str = "\
/// Tells code that does its own launching what to launch. It needs no driver.
#[derive(Debug)]
pub struct Selector(rt::GpuSelector<Spec>);

impl Selector {
    /// Finds the variants that `gpu` may run.
    ///
    /// # Errors
    /// If the default cannot run on it.
    pub fn new(gpu: &rt::Gpu) -> rt::Result<Self> {
        rt::GpuSelector::new(gpu).map(Self)
    }

    /// The config, the size of the launch and the binary for `shape`.
    ///
    /// # Errors
    /// If no config is valid at `shape`.
    #[inline]
    pub fn select(&self, shape: Shape) -> rt::Result<rt::Selection<Config>> {
        self.0.select(shape)
    }
}";

/// The ways in which a caller passes buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Slices,
    Cudarc,
    Raw,
}

pub(super) fn write(out: &mut Writer, kernel: &Kernel, structs: &Structs) {
    let in_group = kernel.plan.is_group();
    let methods = |out: &mut Writer, style| {
        let load = match (style, in_group) {
            (Style::Slices, false) => HOST_LOAD,
            (Style::Cudarc, false) => TYPED_LOAD,
            (Style::Raw, false) => RAW_LOAD,
            (Style::Slices, true) => group::HOST_LOAD,
            (Style::Cudarc, true) => group::TYPED_LOAD,
            (Style::Raw, true) => group::RAW_LOAD,
        };
        out.gap();
        out.block("impl Kernel", |out| {
            out.line(load);
            if style != Style::Cudarc {
                out.gap();
                out.line(CHOICE);
            }
            out.gap();
            launch(out, kernel, structs, style);
            if style != Style::Cudarc {
                super::recovery::methods(out, in_group);
            }
        });
    };
    out.gap();
    match kernel.plan.kind() {
        Kind::Cuda => {
            out.block("rt::if_cuda!", |out| {
                out.line(CUDA_KERNEL);
                methods(out, Style::Raw);
            });
            out.gap();
            out.block("rt::if_cudarc!", |out| methods(out, Style::Cudarc));
            // It would choose for one rank alone.
            if !in_group {
                out.gap();
                out.line(SELECTOR);
            }
        }
        _ => {
            out.line(HOST_KERNEL);
            methods(out, Style::Slices);
        }
    }
}

fn launch(out: &mut Writer, kernel: &Kernel, structs: &Structs, style: Style) {
    let mut names = Names::besides(&["stream", "shape", "arguments"]);
    let args: Vec<(&Arg, String)> = kernel
        .plan
        .kernel()
        .args
        .iter()
        .map(|arg| (arg, names.lower(&arg.name)))
        .collect();
    let (method, stream) = match style {
        Style::Slices => ("launch", None),
        Style::Cudarc => ("launch", Some("stream: &rt::CudaStream")),
        Style::Raw => ("launch_raw", Some("stream: *mut rt::c_void")),
    };
    let passed = args.iter().filter_map(|(arg, name)| match &arg.kind {
        ArgKind::Buffer(buffer) => Some(format!("{name}: {}", buffer_type(buffer, style))),
        ArgKind::Given { ty, .. } => Some(format!("{name}: {}", structs.spell(ty))),
        ArgKind::Computed { .. } | ArgKind::Constant { .. } => None,
    });
    let leading = ["&self"]
        .into_iter()
        .chain(stream)
        .chain(["shape: Shape"])
        .map(String::from);
    launch_docs(out, &args, style);
    out.line("#[inline]");
    out.block(
        Code::signature(
            &format!("pub unsafe fn {method}"),
            leading.chain(passed),
            "rt::Result<()>",
        ),
        |out| {
            if style == Style::Cudarc {
                out.line("self.0.check_stream(stream)?;");
                args.iter().for_each(|(arg, name)| track(out, arg, name));
            }
            let arguments = args.iter().map(|(arg, name)| argument(arg, name, style));
            out.code(Code::array(arguments).between("let arguments = ", ";"));
            let stream = if stream.is_some() { "stream, " } else { "" };
            out.line(
                "// SAFETY: these are the arguments in tuner.toml, which the caller vouches for.",
            );
            out.line(format!(
                "unsafe {{ self.0.{method}({stream}shape, &arguments) }}"
            ));
        },
    );
}

fn launch_docs(out: &mut Writer, args: &[(&Arg, String)], style: Style) {
    out.line(match style {
        Style::Slices => "/// Runs the best config for `shape`, on this thread.",
        Style::Cudarc => "/// Queues the best config for `shape` on `stream`.",
        Style::Raw => "/// Queues the best config for `shape` on `stream`, given device addresses.",
    });
    let mut lengths = args
        .iter()
        .filter_map(|(arg, name)| match &arg.kind {
            ArgKind::Buffer(Buffer {
                len: Some(len),
                peers: true,
                ..
            }) => Some(format!(
                "/// - `{name}` holds every rank's pointer, in order, to at least {} elements.",
                quoted(&len.text)
            )),
            ArgKind::Buffer(Buffer { len: Some(len), .. }) => Some(format!(
                "/// - `{name}` holds at least {} elements.",
                quoted(&len.text)
            )),
            _ => None,
        })
        .peekable();
    if lengths.peek().is_some() {
        out.line("///");
    }
    lengths.for_each(|line| out.line(line));
    out.line("///\n/// # Errors");
    out.line(match style {
        Style::Slices => {
            "/// If no config is valid at `shape`, or a buffer is too short or misaligned."
        }
        Style::Cudarc => {
            "/// If no config is valid at `shape`, a buffer is too short or misaligned, `stream`\n\
             /// is of another context, or the driver refuses the default too."
        }
        Style::Raw => {
            "/// If no config is valid at `shape`, a buffer is misaligned, or the driver refuses\n\
             /// the default too."
        }
    });
    out.line(
        "///\n/// # Safety\n\
         /// The kernel must take the arguments that tuner.toml declares, and stay within\n\
         /// its buffers for this shape and data.",
    );
    if style == Style::Raw {
        out.line(
            "///\n/// `stream` must be null or a `CUstream` of the kernel's context. Each buffer must\n\
             /// be long enough, and live until the kernel ends. An optional one may be 0.",
        );
    }
}

fn buffer_type(buffer: &Buffer, style: Style) -> String {
    let element = text::element(buffer.element);
    // With `impl`, a plain `None` would need a type annotation.
    let generic = if buffer.optional { "dyn" } else { "impl" };
    let reference = match (style, buffer.output.is_some()) {
        (Style::Raw, _) => return "u64".into(),
        (Style::Slices, false) if buffer.peers => format!("&[*const {element}]"),
        (Style::Slices, true) if buffer.peers => format!("&[*mut {element}]"),
        (Style::Cudarc, _) if buffer.peers => "&impl rt::DevicePtr<u64>".into(),
        (Style::Slices, false) => format!("&[{element}]"),
        (Style::Slices, true) => format!("&mut [{element}]"),
        (Style::Cudarc, false) => format!("&{generic} rt::DevicePtr<{element}>"),
        (Style::Cudarc, true) => format!("&mut {generic} rt::DevicePtrMut<{element}>"),
    };
    if buffer.optional {
        format!("Option<{reference}>")
    } else {
        reference
    }
}

/// Tells cudarc of a buffer's use, until the end of the function.
fn track(out: &mut Writer, arg: &Arg, name: &str) {
    let ArgKind::Buffer(buffer) = &arg.kind else {
        return;
    };
    let access = if buffer.output.is_some() && !buffer.peers {
        "write"
    } else {
        "read"
    };
    let tracked = format!("rt::Tracked::{access}({name}, stream)");
    if buffer.optional {
        out.line(format!("let {name} = {name}.map(|{name}| {tracked});"));
    } else {
        out.line(format!("let {name} = {tracked};"));
    }
}

fn argument(arg: &Arg, name: &str, style: Style) -> String {
    let buffer = match &arg.kind {
        ArgKind::Computed { .. } => return "rt::Argument::Computed".into(),
        ArgKind::Constant { element, bytes } => {
            return format!("rt::Argument::value(&{})", text::constant(*element, bytes));
        }
        ArgKind::Given { .. } => return format!("rt::Argument::value(&{name})"),
        ArgKind::Buffer(buffer) => buffer,
    };
    let slice = if buffer.output.is_some() && !buffer.peers {
        "slice_mut"
    } else {
        "slice"
    };
    match (style, buffer.optional) {
        (Style::Raw, _) => format!("rt::Argument::address({name})"),
        (Style::Slices, false) => format!("rt::Argument::{slice}({name})"),
        (Style::Slices, true) => {
            format!("{name}.map_or(rt::Argument::NULL, rt::Argument::{slice})")
        }
        (Style::Cudarc, false) => format!("{name}.argument()"),
        (Style::Cudarc, true) => format!("rt::Tracked::or_null({name}.as_ref())"),
    }
}

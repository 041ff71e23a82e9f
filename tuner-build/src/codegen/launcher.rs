//! A kernel's `Kernel` and `Selector`.

use tuner_core::plan::{Arg, ArgKind, Buffer, Kind, ValueType};

use super::layout::{Code, Writer};
use super::names::Names;
use super::text::{self, quoted};
use super::types::Structs;
use super::{Kernel, operation, recovery};

const HOST_KERNEL: &str = "\
/// The kernel, in every variant that this CPU may run.
#[derive(Debug)]
pub struct Kernel(pub(super) rt::HostLauncher<Spec>);";

const CUDA_KERNEL: &str = "\
/// The kernel, loaded into one context. It must outlive any graph that captured it.
#[derive(Debug)]
pub struct Kernel(pub(super) rt::CudaLauncher<Spec>);";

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
pub struct Selector(rt::GpuSelector<Spec>);";

const SELECTOR_METHODS: &str = "\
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
}";

/// The ways in which a caller passes buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Slices,
    Cudarc,
    Raw,
}

pub(super) fn write(out: &mut Writer, kernel: &Kernel, structs: &Structs) {
    let in_group = kernel.plan.is_group();
    let methods = |out: &mut Writer, style| {
        out.gap();
        out.block("impl Kernel", |out| {
            load(out, style, in_group);
            if style != Style::Cudarc {
                out.paragraph(CHOICE);
                operation::workspace(out, kernel, structs);
            }
            operation::setters(out, kernel, structs, style);
            out.gap();
            launch(out, kernel, structs, style);
            if kernel.plan.is_safe() {
                out.gap();
                run(out, kernel, structs);
            }
            if style != Style::Cudarc {
                recovery::methods(out, in_group);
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
            // A `Selector` sees one device, so it cannot choose for a group.
            if !in_group {
                out.paragraph(SELECTOR);
                out.gap();
                out.block("impl Selector", |out| {
                    out.line(SELECTOR_METHODS);
                    operation::steps(out, kernel);
                    operation::workspace(out, kernel, structs);
                });
            }
        }
        _ => {
            out.line(HOST_KERNEL);
            methods(out, Style::Slices);
        }
    }
}

/// `load` and `load_default`, or `load_raw`.
fn load(out: &mut Writer, style: Style, in_group: bool) {
    let (summary, errors) = match (style, in_group) {
        (Style::Slices, false) => (
            "Finds the variants that this CPU may run.",
            "If the build had no compiler for the kernel.",
        ),
        (_, false) => (
            "Loads every variant that the context's GPU may run.",
            "If the default cannot be loaded. The error says what to install.",
        ),
        (_, true) => (
            "Loads the variants that every rank of `group` may run. All ranks must call it together.",
            "On all ranks, if one cannot load the default or has another spec.",
        ),
    };
    let (launcher, method, context) = match style {
        Style::Slices => ("Host", "load", None),
        Style::Cudarc => ("Cuda", "load", Some("context: &rt::Arc<rt::CudaContext>")),
        Style::Raw => ("Cuda", "load_raw", Some("context: *mut rt::c_void")),
    };
    let group = in_group.then_some("group: &impl rt::Group");
    let parameters = || context.into_iter().chain(group);
    let signature = |head| Code::signature(head, parameters(), "rt::Result<Self>");
    let call = |variants| {
        let suffix = if in_group { "_in_group" } else { "" };
        let names = parameters().filter_map(|it| it.split(':').next());
        let arguments = Vec::from_iter(names.chain([variants])).join(", ");
        format!("rt::{launcher}Launcher::{method}{suffix}({arguments})")
    };
    let all = call("rt::Variants::All");
    out.line(format!("/// {summary}\n///\n/// # Errors\n/// {errors}"));
    if style == Style::Raw {
        out.line(
            "///\n/// # Safety\n/// `context` must be a `CUcontext` that outlives the kernel.",
        );
        return out.block(signature("pub unsafe fn load_raw"), |out| {
            out.line("// SAFETY: the caller guarantees that the context is valid.");
            out.line(format!("unsafe {{ {all} }}.map(Self)"));
        });
    }
    out.block(signature("pub fn load"), |out| out.line(all + ".map(Self)"));
    out.paragraph(
        "/// As [`Self::load`], but it always runs the default: the baseline for a comparison.\n\
         ///\n/// # Errors\n/// As for [`Self::load`].",
    );
    let body = call("rt::Variants::Defaults") + ".map(Self)";
    out.block(signature("pub fn load_default"), |out| out.line(body));
}

impl Style {
    /// The name of the method that launches, and its parameter for the stream.
    pub fn launch_method(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Slices => ("launch", None),
            Self::Cudarc => ("launch", Some("stream: &rt::CudaStream")),
            Self::Raw => ("launch_raw", Some("stream: *mut rt::c_void")),
        }
    }
}

/// A kernel's arguments, each with its name in a method that launches it.
pub(super) fn named_args<'a>(kernel: &Kernel<'a>, taken: &[&str]) -> Vec<(&'a Arg, String)> {
    let mut names = Names::besides(&[&["stream", "shape", "arguments"], taken].concat());
    Vec::from_iter(kernel.args().map(|arg| (arg, names.lower(&arg.name))))
}

/// The type of the elements or the value that the caller passes for `arg`, if it passes any.
pub(super) fn passed_type(arg: &Arg) -> Option<ValueType> {
    match &arg.kind {
        ArgKind::Buffer(buffer) if buffer.global.is_none() => Some(match &buffer.structs {
            Some(structs) => structs.ty.clone(),
            None => ValueType::Scalar(buffer.element),
        }),
        ArgKind::Given { ty, .. } => Some(ty.clone()),
        _ => None,
    }
}

/// The parameter `name` for `arg`, whose [`passed_type`] is spelled `ty`.
pub(super) fn parameter(arg: &Arg, name: &str, ty: &str, style: Style) -> String {
    match arg.buffer() {
        Some(buffer) => format!("{name}: {}", buffer_type(buffer, ty, style)),
        None => format!("{name}: {ty}"),
    }
}

/// The signature of a method that launches.
fn signature(head: &str, args: &[(&Arg, String)], structs: &Structs, style: Style) -> Code {
    let (_, stream) = style.launch_method();
    let passed = args.iter().filter_map(|(arg, name)| {
        let ty = structs.spell(&passed_type(arg)?);
        Some(parameter(arg, name, &ty, style))
    });
    let leading = ["&self"].into_iter().chain(stream).chain(["shape: Shape"]);
    let parameters = leading.map(String::from).chain(passed);
    Code::signature(head, parameters, "rt::Result<()>")
}

fn launch(out: &mut Writer, kernel: &Kernel, structs: &Structs, style: Style) {
    let (args, (method, _)) = (named_args(kernel, &[]), style.launch_method());
    let head = format!("pub unsafe fn {method}");
    launch_docs(out, &args, style);
    out.line("#[inline]");
    out.block(signature(&head, &args, structs, style), |out| {
        launch_body(out, kernel, &args, style, "self");
    });
}

/// The safe form of `launch`.
fn run(out: &mut Writer, kernel: &Kernel, structs: &Structs) {
    let args = named_args(kernel, &[]);
    out.line(
        "/// As [`Self::launch`], but safe, since the kernel is a safe Rust function.\n\
         ///\n/// # Errors\n/// As for [`Self::launch`].\n#[inline]",
    );
    let passed = args.iter().filter(|(arg, _)| passed_type(arg).is_some());
    let passed = ["shape"].into_iter().chain(passed.map(|(_, it)| &**it));
    let call = Code::call("self.launch", passed.map(String::from));
    out.block(
        signature("pub fn run", &args, structs, Style::Slices),
        |out| {
            out.line(
                "// SAFETY: rustc has checked that the function is safe, and takes these types.",
            );
            out.code(call.between("unsafe { ", " }"));
        },
    );
}

/// The statements that launch `kernel`, which the variable `loaded` holds.
pub(super) fn launch_body(
    out: &mut Writer,
    kernel: &Kernel,
    args: &[(&Arg, String)],
    style: Style,
    loaded: &str,
) {
    if style == Style::Cudarc {
        out.line(format!("{loaded}.0.check_stream(stream)?;"));
        args.iter().for_each(|(arg, name)| track(out, arg, name));
    }
    for (arg, name) in args {
        if let ArgKind::Built { ty, .. } = &arg.kind {
            out.line(format!("let {name} = rt::Room::<{}>::zeroed();", ty.size()));
        }
        if let Some(slice) = given_slice(kernel, arg).map(|at| &args[at].1) {
            out.line(format!(
                "let {name} = {slice}.as_ref().map_or(0, |it| it.len());"
            ));
        }
    }
    let arguments = args
        .iter()
        .map(|(arg, name)| argument(kernel, arg, name, style));
    out.assign("let arguments", Code::array(arguments));
    let (method, stream) = style.launch_method();
    let stream = stream.map_or("", |_| "stream, ");
    out.line("// SAFETY: the caller guarantees that the kernel takes these arguments.");
    out.line(format!(
        "unsafe {{ {loaded}.0.{method}({stream}shape, &arguments) }}"
    ));
}

/// If `arg` is the length of a slice that has no `len`, and so is passed whole, the index of that.
fn given_slice(kernel: &Kernel, arg: &Arg) -> Option<usize> {
    let is_constant = matches!(arg.kind, ArgKind::Constant { .. });
    let args = &kernel.plan.kernel().args;
    (arg.part_of).filter(|&whole| is_constant && args[whole].buffer().is_some())
}

fn launch_docs(out: &mut Writer, args: &[(&Arg, String)], style: Style) {
    out.line(match style {
        Style::Slices => "/// Runs the best config for `shape`, on this thread.",
        Style::Cudarc => "/// Queues the best config for `shape` on `stream`.",
        Style::Raw => "/// Queues the best config for `shape` on `stream`, given device addresses.",
    });
    let mut separator = "///\n";
    for (arg, name) in args {
        if let ArgKind::Buffer(buffer) = &arg.kind
            && let Some(len) = buffer.len.as_ref().filter(|_| buffer.global.is_none())
        {
            let pointers = buffer
                .peers
                .then_some("every rank's pointer, in order, to ");
            let pointers = pointers.unwrap_or_default();
            let len = match buffer.workspace {
                true => format!("`self.workspace(shape)?.{name}`"),
                false => quoted(&len.text),
            };
            out.line(format!(
                "{separator}/// - `{name}` holds {pointers}at least {len} elements."
            ));
            separator = "";
        }
    }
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
    if style == Style::Slices && args.iter().any(|(arg, _)| arg.is_global()) {
        out.line("/// No other thread may set one of its globals meanwhile.");
    }
    if style == Style::Raw {
        out.line(
            "///\n/// `stream` must be null or a `CUstream` of the kernel's context. Each buffer must\n\
             /// be long enough, and live until the kernel ends. An optional one may be 0.",
        );
    }
}

fn buffer_type(buffer: &Buffer, element: &str, style: Style) -> String {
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

/// Whether the kernel writes what the caller passes. A table of peers' pointers is only read.
fn is_written(buffer: &Buffer) -> bool {
    buffer.output.is_some() && !buffer.peers
}

/// Tells cudarc that the buffer is in use until the end of the generated function.
fn track(out: &mut Writer, arg: &Arg, name: &str) {
    let Some(buffer) = arg.buffer().filter(|_| !arg.is_global()) else {
        return;
    };
    let access = if is_written(buffer) { "write" } else { "read" };
    let tracked = format!("rt::Tracked::{access}({name}, stream)");
    if buffer.optional {
        out.line(format!("let {name} = {name}.map(|{name}| {tracked});"));
    } else {
        out.line(format!("let {name} = {tracked};"));
    }
}

fn argument(kernel: &Kernel, arg: &Arg, name: &str, style: Style) -> Code {
    let buffer = match &arg.kind {
        _ if given_slice(kernel, arg).is_some() => {
            return format!("rt::Argument::value(&{name})").into();
        }
        ArgKind::Computed { .. } => return "rt::Argument::Computed".into(),
        ArgKind::Constant { element, bytes } => {
            return format!("rt::Argument::value(&{})", text::constant(*element, bytes)).into();
        }
        ArgKind::Given { .. } => return format!("rt::Argument::value(&{name})").into(),
        ArgKind::Built { fields, .. } => {
            let field = |&(offset, from): &(usize, usize)| {
                let bytes = kernel.plan.kernel().args[from].value_type().size();
                format!("rt::Field {{ offset: {offset}, bytes: {bytes}, from: {from} }}")
            };
            let fields = Code::slice(fields.iter().map(field));
            return Code::call("rt::Argument::built", [format!("&{name}").into(), fields]);
        }
        ArgKind::Buffer(_) if arg.is_global() => return "rt::Argument::NULL".into(),
        ArgKind::Buffer(buffer) => buffer,
    };
    let suffix = if is_written(buffer) { "_mut" } else { "" };
    Code::from(match (style, buffer.optional) {
        (Style::Raw, _) => format!("rt::Argument::address({name})"),
        (Style::Slices, false) => format!("rt::Argument::slice{suffix}({name})"),
        (Style::Slices, true) => {
            format!("{name}.map_or(rt::Argument::NULL, rt::Argument::slice{suffix})")
        }
        (Style::Cudarc, false) => format!("{name}.argument()"),
        (Style::Cudarc, true) => format!("rt::Tracked::or_null({name}.as_ref())"),
    })
}

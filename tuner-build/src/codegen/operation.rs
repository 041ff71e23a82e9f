//! The methods that only some kernels have: `workspace`, a `set_NAME` for each global, and `steps`.

use super::Kernel;
use super::launcher::Style;
use super::layout::{Code, Writer};
use super::names::{self, Names};
use super::text::quoted;
use super::types::Structs;

const STEPS: &str = "\
/// The steps that run at `shape`, in order, each with its size and its binary.
///
/// # Errors
/// If no config is valid at `shape`.
pub fn steps(&self, shape: Shape) -> rt::Result<rt::Vec<rt::SelectedStep>> {
    self.0.steps(shape)
}";

/// The names of the workspaces as fields.
fn workspace_fields(kernel: &Kernel) -> Vec<String> {
    let own = kernel.plan.kernel();
    names::fields(own.workspaces().map(|(index, _)| &own.args[index].name))
}

/// The struct that `workspace` returns, if the kernel has a workspace.
pub(super) fn workspace_type(out: &mut Writer, kernel: &Kernel, structs: &Structs) {
    let fields = workspace_fields(kernel);
    if fields.is_empty() {
        return;
    }
    out.paragraph(
        "/// How many elements each workspace needs.\n#[derive(Clone, Copy, Debug, PartialEq, Eq)]",
    );
    out.block(format!("pub struct {}", structs.workspace), |out| {
        for field in fields {
            out.line(format!(
                "/// The least length of `{field}`.\npub {field}: usize,"
            ));
        }
    });
}

/// The method `workspace` of a `Kernel` or a `Selector`, if the kernel has a workspace.
pub(super) fn workspace(out: &mut Writer, kernel: &Kernel, structs: &Structs) {
    let (fields, ty) = (workspace_fields(kernel), &structs.workspace);
    if fields.is_empty() {
        return;
    }
    out.paragraph(
        "/// Lengths that are enough for every config that may run at `shape`, also after a\n\
         /// fallback or a re-tune.\n///\n/// # Errors\n/// If no config is valid at `shape`.\n#[inline]",
    );
    out.block(
        format!("pub fn workspace(&self, shape: Shape) -> rt::Result<{ty}>"),
        |out| {
            let lens = (0..).map(|index| format!("self.0.workspace(shape, {index})?"));
            out.code(Code::record(ty, fields.iter().zip(lens)).between("Ok(", ")"));
        },
    );
}

/// The method `steps` of a `Selector`, unless the kernel is one function.
pub(super) fn steps(out: &mut Writer, kernel: &Kernel) {
    if kernel.plan.kernel().is_packed {
        out.paragraph(STEPS);
    }
}

/// The methods of a `Kernel` that set its globals.
pub(super) fn setters(out: &mut Writer, kernel: &Kernel, structs: &Structs, style: Style) {
    let (own, mut taken) = (kernel.plan.kernel(), Names::default());
    for (position, (index, global)) in own.globals().enumerate() {
        let arg = &own.args[index];
        let [typed, raw] = ["", "_raw"].map(|end| taken.lower(&format!("set_{}{end}", arg.name)));
        let item = structs.item(arg.buffer().expect("a global is a buffer"));
        let (head, stream, method) = match style {
            Style::Slices => (format!("pub fn {typed}"), None, "set_global("),
            Style::Cudarc => (
                format!("pub fn {typed}"),
                Some("stream: &rt::CudaStream"),
                "set_global(stream, ",
            ),
            Style::Raw => (
                format!("pub unsafe fn {raw}"),
                Some("stream: *mut rt::c_void"),
                "set_global_raw(stream, ",
            ),
        };
        let when = stream.map_or("", |_| " for what follows on `stream`");
        out.paragraph(format!(
            "/// Copies `values` to the start of {} in every variant{when}.\n///\n\
             /// # Errors\n/// If the variable is shorter than `values`{}.",
            quoted(global),
            stream.map_or("", |_| ", or the copy cannot be queued"),
        ));
        if style == Style::Raw {
            out.line("///\n/// # Safety\n/// `stream` must be null or a `CUstream` of the kernel's context.");
        }
        let values = format!("values: &[{item}]");
        let parameters = ["&self"].into_iter().chain(stream).chain([&*values]);
        out.block(
            Code::signature(&head, parameters, "rt::Result<()>"),
            |out| {
                out.line("// SAFETY: that is the type of its elements in tuner.toml.");
                out.line(format!("unsafe {{ self.0.{method}{position}, values) }}"));
            },
        );
    }
}

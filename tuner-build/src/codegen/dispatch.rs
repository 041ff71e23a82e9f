//! `AnyKernel`: all variants of a kernel behind one `launch`, which chooses among them at run time.

use tuner_core::plan::{Arg, ArgKind, Kind, ValueType};

use super::launcher::{Style, launch_body, named_args, parameter, passed_type};
use super::layout::{Code, Writer};
use super::names::Names;
use super::shared::Shared;
use super::text::{self, quoted, string};
use super::{Kernel, SHARED_MODULE};

/// The names that `launch` needs for itself.
const TAKEN: [&str; 2] = ["variant", "kernel"];

/// One variant.
struct Member<'v, 'a> {
    kernel: &'v Kernel<'a>,
    /// The name of its module, and of its field.
    module: &'v str,
    /// Its name in the enum `Variant`.
    case: String,
    /// For each argument that the caller passes, the Rust type of its elements or its value.
    types: Vec<String>,
}

struct Dispatch<'v, 'a> {
    members: Vec<Member<'v, 'a>>,
    /// The arguments that the caller passes, with their names in Rust.
    passed: Vec<(&'a Arg, String)>,
}

fn passed<'a>(kernel: &Kernel<'a>) -> Vec<(&'a Arg, String)> {
    let mut args = named_args(kernel, &TAKEN);
    args.retain(|(arg, _)| passed_type(arg).is_some());
    args
}

/// Writes it beside the modules of `variants`, which have taken `names`. There is none unless the
/// caller passes the same to each variant, apart from the types.
pub(super) fn write<'a>(
    out: &mut Writer,
    variants: &[(Kernel<'a>, String)],
    names: &mut Names,
    shared: &mut Shared<'a>,
) {
    let form = |kernel: &Kernel<'a>| {
        let spell = |(arg, name): (&Arg, String)| parameter(arg, &name, "T", Style::Slices);
        Vec::from_iter(passed(kernel).into_iter().map(spell))
    };
    let [(first, _), _, ..] = variants else {
        return;
    };
    if first.plan.is_group() || variants.iter().any(|it| form(&it.0) != form(first)) {
        return;
    }
    let (mut cases, mut members) = (Names::besides(&["ALL"]), Vec::new());
    for (kernel, module) in variants {
        let words = kernel.plan.variant.iter().flat_map(|it| it.split('_'));
        let capital = |word: &str| match word.split_at_checked(1) {
            Some((first, rest)) => first.to_ascii_uppercase() + rest,
            None => String::new(),
        };
        let types = passed(kernel).into_iter().map(|it| spell(it.0, shared));
        members.push(Member {
            kernel,
            module,
            case: cases.claim(&String::from_iter(words.map(capital))),
            types: types.collect(),
        });
    }

    let (module, is_cuda) = (names.claim("__any"), first.plan.kind() == Kind::Cuda);
    let mut export = |name: &str| match names.claim(name) {
        own if own == name => format!("pub use self::{module}::{name};"),
        other => format!("pub use self::{module}::{name} as {other};"),
    };
    out.paragraph(export("AnyShape"));
    out.line(export("Variant"));
    match is_cuda {
        true => out.block("::tuner_runtime::__private::if_cuda!", |out| {
            out.line(export("AnyKernel"))
        }),
        false => out.line(export("AnyKernel")),
    }
    let passed = passed(first);
    let dispatch = Dispatch { members, passed };
    out.gap();
    out.block(format!("mod {module}"), |out| dispatch.write(out, is_cuda));
}

/// The Rust type of what the caller passes for `arg`.
fn spell<'a>(arg: &'a Arg, shared: &mut Shared<'a>) -> String {
    let ty = match &arg.kind {
        ArgKind::Buffer(buffer) => match &buffer.structs {
            Some(structs) => &structs.ty,
            None => return text::element(buffer.element),
        },
        ArgKind::Given { ty, .. } => ty,
        _ => unreachable!("the caller passes no other"),
    };
    match ty {
        ValueType::Struct(..) => format!("shared::{}", shared.value_type(ty)),
        _ => shared.value_type(ty),
    }
}

impl Dispatch<'_, '_> {
    fn write(&self, out: &mut Writer, is_cuda: bool) {
        out.line(format!("use super::super::{SHARED_MODULE} as shared;"));
        out.line("use ::tuner_runtime::__private as rt;");
        out.paragraph("/// The size of a problem, for any variant.");
        let first = self.members[0].module;
        out.line(format!("pub type AnyShape = super::{first}::Shape;"));
        self.variant(out);
        let methods = |out: &mut Writer, style| {
            out.gap();
            out.block("impl AnyKernel", |out| {
                self.load(out, style);
                self.launch(out, style);
            });
        };
        out.gap();
        if !is_cuda {
            self.kernel(out);
            return methods(out, Style::Slices);
        }
        out.block("rt::if_cuda!", |out| {
            self.kernel(out);
            methods(out, Style::Raw);
        });
        out.gap();
        out.block("rt::if_cudarc!", |out| methods(out, Style::Cudarc));
    }

    fn variant(&self, out: &mut Writer) {
        out.paragraph(
            "/// One of the variants.\n#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]",
        );
        let name = |member: &Member| member.kernel.plan.variant.clone().unwrap_or_default();
        out.line("#[allow(clippy::enum_variant_names)]");
        out.block("pub enum Variant", |out| {
            for member in &self.members {
                out.line(format!("/// {}\n{},", quoted(&name(member)), member.case));
            }
        });
        out.gap();
        out.block("impl Variant", |out| {
            out.line("/// Each variant, with its name in tuner.toml.");
            let pair = |it: &Member| format!("(Self::{}, {})", it.case, string(&name(it)));
            let all = Code::slice(self.members.iter().map(pair));
            out.assign("pub const ALL: &[(Self, &str)]", all);
        });
    }

    fn kernel(&self, out: &mut Writer) {
        out.line("/// All variants, behind one `launch`.\n#[derive(Debug)]");
        out.block("pub struct AnyKernel", |out| {
            for Member { module, .. } in &self.members {
                out.line("/// This variant, or why it could not be loaded.");
                out.line(format!(
                    "pub {module}: rt::Result<super::{module}::Kernel>,"
                ));
            }
        });
    }

    fn load(&self, out: &mut Writer, style: Style) {
        let (head, context, call) = match style {
            Style::Slices => ("pub fn load", None, "load()"),
            Style::Cudarc => (
                "pub fn load",
                Some("context: &rt::Arc<rt::CudaContext>"),
                "load(context)",
            ),
            Style::Raw => (
                "pub unsafe fn load_raw",
                Some("context: *mut rt::c_void"),
                "load_raw(context)",
            ),
        };
        out.line("/// Loads every variant. One that cannot be loaded gives its error when it is launched.");
        if style == Style::Raw {
            out.line(
                "///\n/// # Safety\n/// `context` must be a `CUcontext` that outlives the kernel.",
            );
        }
        let load = |it: &Member| {
            (
                it.module.to_owned(),
                format!("super::{}::Kernel::{call}", it.module),
            )
        };
        let all = Code::record("Self", self.members.iter().map(load));
        out.block(Code::signature(head, context, "Self"), |out| {
            if style == Style::Raw {
                out.line("// SAFETY: the caller guarantees that the context is valid.");
                return out.block("unsafe", |out| out.code(all));
            }
            out.code(all);
        });
    }

    /// The type of the argument at `position` among those passed, in each variant.
    fn types_at(&self, position: usize) -> Vec<&str> {
        Vec::from_iter(self.members.iter().map(|it| &*it.types[position]))
    }

    fn launch(&self, out: &mut Writer, style: Style) {
        // Arguments whose types vary alike share a type parameter.
        let (mut generics, mut parameters) = (Vec::<(String, Vec<&str>)>::new(), Vec::new());
        for (position, (arg, name)) in self.passed.iter().enumerate() {
            let types = self.types_at(position);
            let is_address = style == Style::Raw && arg.buffer().is_some();
            let mut ty = types[0].to_owned();
            if !is_address && types.iter().any(|it| *it != ty) {
                if generics.iter().all(|it| it.1 != types) {
                    let name = ["T", "U", "V"].get(generics.len()).map(|it| it.to_string());
                    generics.push((
                        name.unwrap_or(format!("T{}", generics.len())),
                        types.clone(),
                    ));
                }
                ty = generics
                    .iter()
                    .find(|it| it.1 == types)
                    .expect("it was added")
                    .0
                    .clone();
            }
            parameters.push(parameter(arg, name, &ty, style));
        }
        let key = |member: usize| Vec::from_iter(generics.iter().map(|it| it.1[member]));
        let count = self.members.len();
        let by_type = style != Style::Raw && (0..count).all(|a| (0..a).all(|b| key(a) != key(b)));

        let (method, stream) = style.launch_method();
        out.paragraph(format!(
            "/// The `{method}` of {}.\n///\n/// # Errors\n\
             /// As for that, and if it could not be loaded{}.\n///\n/// # Safety\n/// As for that.\n#[inline]",
            if by_type { "the variant that takes these types" } else { "`variant`" },
            if generics.is_empty() { "" } else { " or takes other types" },
        ));
        let names = Vec::from_iter(generics.iter().map(|it| &*it.0));
        let bounds = Vec::from_iter(
            names
                .iter()
                .map(|name| format!("{name}: rt::Copy + 'static")),
        );
        let head = match names.is_empty() {
            true => format!("pub unsafe fn {method}"),
            false => format!("pub unsafe fn {method}<{}>", bounds.join(", ")),
        };
        let variant = (!by_type).then_some("variant: Variant");
        let leading = ["&self"].into_iter().chain(variant).chain(stream);
        let shape = match self.members[0].kernel.shape_fields.is_empty() {
            true => "_: AnyShape",
            false => "shape: AnyShape",
        };
        let leading = leading.chain([shape]).map(String::from);
        let signature = Code::signature(&head, leading.chain(parameters), "rt::Result<()>");
        let tuple = |types: &[&str]| match types {
            [only] => only.to_string(),
            _ => format!("({})", types.join(", ")),
        };
        let (given, chosen) = (tuple(&names), if by_type { "()" } else { "variant" });
        out.block(signature, |out| {
            out.block(format!("match {chosen}"), |out| {
                for (index, member) in self.members.iter().enumerate() {
                    let mut arm = match by_type {
                        true => "()".into(),
                        false => format!("Variant::{}", member.case),
                    };
                    if !names.is_empty() {
                        arm += &format!(" if rt::is::<{given}, {}>()", tuple(&key(index)));
                    }
                    out.block(arm + " =>", |out| member.launch(out, style));
                }
                if !names.is_empty() {
                    let name = string(&self.members[0].kernel.plan.name);
                    out.line(format!("_ => Err(rt::no_variant::<{given}>({name})),"));
                }
            });
        });
    }
}

impl Member<'_, '_> {
    fn launch(&self, out: &mut Writer, style: Style) {
        let module = self.module;
        out.line(format!("let kernel = rt::loaded(&self.{module})?;"));
        let fields = self.kernel.shape_fields.iter();
        let shape = fields.map(|field| (field, format!("shape.{field}")));
        out.assign(
            "let shape",
            Code::record(&format!("super::{module}::Shape"), shape),
        );
        launch_body(
            out,
            self.kernel,
            &named_args(self.kernel, &TAKEN),
            style,
            "kernel",
        );
    }
}

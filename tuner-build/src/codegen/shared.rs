//! What several kernels or winners may use: devices, binaries, sources and structs.

use std::collections::BTreeMap;
use std::path::Path;

use tuner_core::device::Device;
use tuner_core::plan::{self, Kind, ValueType};
use tuner_engine::artifacts::Part;
use tuner_engine::backends::host::object;

use super::layout::{Code, Writer};
use super::names::Names;
use super::text::{self, number, quoted, string};

/// The names that a kernel's module needs for itself, which a user's struct therefore cannot have.
const RESERVED_TYPES: &str = "Config Int Kernel Option Selector Shape Spec rt shared \
    bool f32 f64 i8 i16 i32 i64 isize str u8 u16 u32 u64 usize";

/// A scope for the names of users' structs.
pub(super) fn type_names() -> Names {
    Names::besides(&RESERVED_TYPES.split(' ').collect::<Vec<_>>())
}

/// The items of the shared module. Each method returns an item's name, and adds the item if it is new.
pub(super) struct Shared<'a> {
    names: Names,
    items: Writer,
    known: BTreeMap<Key<'a>, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Device(&'a Device),
    Binary(&'a str),
    Function(&'a str),
    File(&'a str),
    Source(&'a BTreeMap<String, String>, &'a str, [&'a [String]; 4]),
    /// With its fields' names and Rust types.
    Struct(&'a str, Vec<(&'a str, String)>),
    /// The traits that let cudarc's buffers hold the struct of this name.
    OnDevice(String),
}

impl Default for Shared<'_> {
    fn default() -> Self {
        let mut items = Writer::indented(2);
        items.line("use ::tuner_runtime::__private as rt;");
        Self {
            names: type_names(),
            items,
            known: BTreeMap::new(),
        }
    }
}

impl<'a> Shared<'a> {
    fn item(
        &mut self,
        key: Key<'a>,
        name: impl FnOnce(&mut Names) -> String,
        write: impl FnOnce(&mut Writer, &str),
    ) -> String {
        let add = || {
            let name = name(&mut self.names);
            self.items.gap();
            write(&mut self.items, &name);
            name
        };
        self.known.entry(key).or_insert_with(add).clone()
    }

    pub fn device(&mut self, device: &'a Device) -> String {
        let write = |out: &mut Writer, name: &str| {
            let text = |text: &str| Code::call("rt::Cow::Borrowed", [string(text)]);
            let fields = [
                ("name", text(&device.name)),
                ("family", text(&device.family)),
                ("features", text(&device.features)),
                ("sm", number(device.sm.into()).into()),
                ("sm_count", number(device.sm_count.into()).into()),
                ("max_shared", number(device.max_shared.into()).into()),
                (
                    "ranks",
                    format!("rt::Ranks::of({})", device.ranks.world).into(),
                ),
            ];
            let device = Code::record("rt::Device", fields);
            out.assign(format!("pub static {name}: rt::Device"), device);
        };
        self.item(
            Key::Device(device),
            |names| names.constant(&device.name),
            write,
        )
    }

    /// An expression for the code of `part`, which is for `target`, in a kernel's module.
    pub fn code(&mut self, plan: &plan::Plan, target: &str, part: &'a Part) -> Code {
        let short: String = part.digest.chars().take(8).collect();
        if plan.kind() == Kind::Cuda && !part.is_call {
            let write = |out: &mut Writer, name: &str| {
                let len = number(part.bytes.len() as i64);
                let head = format!("pub static {name}: rt::Aligned<[u8; {len}]> = rt::Aligned(*");
                let path = string(&format!("binaries/{}", part.digest));
                out.code(Code::call("include_bytes!", [path]).between(&head, ");"));
            };
            let name = |names: &mut Names| names.constant(&format!("{target} {short}"));
            let name = self.item(Key::Binary(&part.digest), name, write);
            return format!("rt::CudaCode::Module(&shared::{name}.0)").into();
        }
        let has_globals = !plan.kernel().steps[part.step].globals.is_empty();
        let write = |out: &mut Writer, name: &str| {
            let symbol = string(&part.symbol);
            out.line(format!("#[link(name = {symbol}, kind = \"static\")]"));
            // Cargo gives a build script's libraries to the package's library alone.
            let libraries = &part.libraries;
            for (index, library) in libraries.iter().enumerate() {
                // Clippy rejects a repeated attribute, and the linker needs only the last.
                if !libraries[index + 1..].contains(library) {
                    out.line(format!("#[link(name = {})]", string(library)));
                }
            }
            out.block("unsafe extern \"C\"", |out| {
                let results = if part.is_call {
                    ", results: *mut i64"
                } else {
                    ""
                };
                out.line(format!("#[link_name = {symbol}]"));
                out.line(format!(
                    "pub fn {name}(arguments: *mut *mut rt::c_void{results});"
                ));
                if has_globals {
                    let symbol = string(&object::globals_symbol(&part.symbol));
                    out.line(format!("#[link_name = {symbol}]"));
                    out.line(format!(
                        "pub fn {name}_globals(table: *mut *mut rt::c_void);"
                    ));
                }
            });
        };
        let name = |names: &mut Names| names.lower(&format!("variant_{short}"));
        let name = self.item(Key::Function(&part.symbol), name, write);
        let globals = match has_globals {
            true => format!("Some(shared::{name}_globals)"),
            false => "None".into(),
        };
        let ty = if part.is_call {
            "rt::CudaCode::Call"
        } else {
            "rt::HostCode"
        };
        Code::call(ty, [format!("shared::{name}"), globals])
    }

    /// Lets cudarc's buffers hold the struct `ty`.
    pub fn on_device(&mut self, ty: &'a ValueType) {
        let name = self.value_type(ty);
        let write = |out: &mut Writer, name: &str| {
            out.block("rt::if_cudarc!", |out| {
                for marker in ["DeviceRepr", "ValidAsZeroBits"] {
                    out.line("// SAFETY: it is laid out as in C, and holds only numbers.");
                    out.line(format!("unsafe impl rt::{marker} for {name} {{}}"));
                }
            });
        };
        self.item(Key::OnDevice(name.clone()), |_| name, write);
    }

    fn file(&mut self, path: &str, content: &'a str) -> String {
        let file_name = Path::new(path)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        self.item(
            Key::File(content),
            |names| names.constant(&file_name),
            |out, name| {
                out.verbatim(&format!("static {name}: &str = {};", text::lines(content)));
            },
        )
    }

    pub fn source(&mut self, kernel: &str, code: &'a plan::Code) -> String {
        let file = |(path, content): (&String, &'a String)| {
            Code::call("", [string(path), self.file(path, content)])
        };
        let strings = |list: &[String]| Code::slice(list.iter().map(|text| string(text)));
        let fields = [
            ("files", Code::slice(code.files.iter().map(file))),
            ("main", string(&code.main).into()),
            ("include", strings(&code.include)),
            ("flags", strings(&code.flags)),
            ("toolkit_macros", strings(&code.outside.toolkit_macros)),
            ("outside_macros", strings(&code.outside.macros)),
        ];
        let key = Key::Source(
            &code.files,
            &code.main,
            [
                &code.include,
                &code.flags,
                &code.outside.toolkit_macros,
                &code.outside.macros,
            ],
        );
        self.item(
            key,
            |names| names.constant(&format!("{kernel} source")),
            |out, name| {
                let source = Code::record("rt::Source", fields);
                out.assign(format!("pub static {name}: rt::Source"), source);
            },
        )
    }

    /// The Rust type of `ty`, within the shared module.
    pub fn value_type(&mut self, ty: &'a ValueType) -> String {
        let (struct_name, fields) = match ty {
            ValueType::Scalar(element) => return text::element(*element),
            ValueType::Pointer => unreachable!("the launcher builds a struct that has one"),
            ValueType::Array(item, count) => {
                return format!("[{}; {count}]", self.value_type(item));
            }
            ValueType::Struct(name, fields) => (name, fields),
        };
        let fields: Vec<_> = fields
            .iter()
            .map(|(name, ty)| (name.as_str(), self.value_type(ty)))
            .collect();
        self.item(
            Key::Struct(struct_name, fields.clone()),
            |names| names.claim(struct_name),
            |out, name| {
                out.line(format!(
                    "/// The struct {}, laid out as in C.",
                    quoted(struct_name)
                ));
                out.line("#[derive(Clone, Copy, Debug, PartialEq)]\n#[repr(C)]");
                out.block(format!("pub struct {name}"), |out| {
                    let mut names = Names::default();
                    for (field, ty) in fields {
                        let (doc, field) = (quoted(field), names.claim(field));
                        out.line(format!("/// {doc}\npub {field}: {ty},"));
                    }
                });
            },
        )
    }

    pub fn write(self, out: &mut Writer) {
        out.append(self.items);
    }
}

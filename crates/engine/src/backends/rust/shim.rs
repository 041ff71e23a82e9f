//! The module that is added to a Rust kernel's crate. It exports one function, which calls the kernel
//! with the types that `args` spells, so rustc checks the signature.

use std::collections::BTreeMap;

use tuner_core::plan::{Arg, Buffer, Element, Plan, Unit, ValueType};
use tuner_core::rust_text;

/// The module for the CPU. Its function `symbol` takes a pointer to each argument's value.
pub fn for_cpu(plan: &Plan, unit: &Unit, symbol: &str) -> String {
    let (args, entry) = (&plan.kernel().args, &unit.entry);
    // The lengths of the slices follow the arguments that the spec lists.
    let listed = listed(plan).count();
    let mut lengths = listed..;
    let (mut parameters, mut passed, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (at, arg) in args[..listed].iter().enumerate() {
        let name = local(at, arg);
        let Some(buffer) = arg.buffer() else {
            parameters.push(format!("{name}: {}", spell(&arg.value_type())));
            values.push(format!("value(arguments, {at})"));
            passed.push(name);
            continue;
        };
        let (access, pointer) = match is_mutable(buffer, unit) && !buffer.peers {
            true => ("mut ", "&mut *"),
            false => ("", "&*"),
        };
        let ty = format!("&{access}[{}]", item(buffer, unit));
        let length = lengths.next().unwrap_or_default();
        let slice = format!("{pointer}slice(arguments, {at}, {length})");
        if buffer.optional {
            parameters.push(format!("{name}: ::core::option::Option<{ty}>"));
            values.push(format!(
                "(value::<usize>(arguments, {at}) != 0).then(|| {slice})"
            ));
            // Written out, so that a mutable slice can become a shared one.
            passed.push(format!(
                "match {name} {{ Some(slice) => Some(slice), None => None }}"
            ));
        } else {
            parameters.push(format!("{name}: {ty}"));
            values.push(slice);
            passed.push(name);
        }
    }
    let [parameters, passed, values] = [parameters, passed, values].map(|it| it.join(", "));
    let files = plan.kernel().code.files.values();
    let mut call = format!("{entry}({passed})");
    // With no `unsafe` block, this compile is the proof that the safe launcher rests on.
    if !rust_text::is_safe(files, rust_text::function_name(entry)) {
        call = format!("unsafe {{ {call} }}");
    }
    format!(
        "extern crate std;
mod caller {{
    use ::core::option::Option::{{None, Some}};
    use crate::*;
    #[inline(always)]
    pub(super) fn tuner_call({parameters}) {{
        {call}
    }}
}}
unsafe fn value<T>(arguments: *const *const u8, at: usize) -> T {{
    unsafe {{ arguments.add(at).read().cast::<T>().read_unaligned() }}
}}
unsafe fn slice<T>(arguments: *const *const u8, at: usize, len_at: usize) -> *mut [T] {{
    let (start, len): (*mut T, usize) = unsafe {{ (value(arguments, at), value(arguments, len_at)) }};
    ::core::ptr::slice_from_raw_parts_mut(if len == 0 {{ ::core::ptr::dangling_mut() }} else {{ start }}, len)
}}
#[unsafe(no_mangle)]
unsafe extern \"C\" fn {symbol}(arguments: *const *const u8) {{
    unsafe {{ caller::tuner_call({values}) }}
}}
{}",
        layout_checks(args)
    )
}

/// The module for a GPU. Its kernel `symbol` takes the arguments, with pointers for the buffers.
pub fn for_gpu(plan: &Plan, unit: &Unit, symbol: &str) -> String {
    let (kernel, entry) = (plan.kernel(), &unit.entry);
    let parameter = |(at, arg): (usize, &Arg)| {
        let ty = match arg.buffer() {
            Some(it) if is_mutable(it, unit) && !it.peers => format!("*mut {}", item(it, unit)),
            Some(it) => format!("*const {}", item(it, unit)),
            None => spell(&arg.value_type()),
        };
        format!("{}: {ty}", local(at, arg))
    };
    let args = || kernel.args.iter().enumerate();
    let parameters = Vec::from_iter(args().map(parameter)).join(", ");
    let passed = Vec::from_iter(args().map(|(at, arg)| local(at, arg))).join(", ");
    let mut files = kernel.code.files.values();
    let handler = match files.any(|text| rust_text::mentions(text, "panic_handler")) {
        true => "",
        false => TRAP_ON_PANIC,
    };
    format!(
        "mod caller {{
    use crate::*;
    #[unsafe(no_mangle)]
    unsafe extern \"ptx-kernel\" fn {symbol}({parameters}) {{
        unsafe {{ {entry}({passed}) }}
    }}
}}
{handler}{}",
        layout_checks(&kernel.args)
    )
}

const TRAP_ON_PANIC: &str = "#[panic_handler]
fn trap(_: &::core::panic::PanicInfo) -> ! {
    unsafe { ::core::arch::nvptx::trap() }
}
";

fn listed(plan: &Plan) -> impl Iterator<Item = &Arg> {
    (plan.kernel().args.iter()).take_while(|arg| arg.part_of.is_none())
}

/// The name of the argument at this position. A step may pass one input twice.
fn local(at: usize, arg: &Arg) -> String {
    format!("{}_arg{at}", arg.name)
}

fn is_mutable(buffer: &Buffer, unit: &Unit) -> bool {
    buffer.output.is_some() || unit.part.as_ref().is_some_and(|it| it.writes_inputs)
}

/// The type of what the function finds in `buffer`.
fn item(buffer: &Buffer, unit: &Unit) -> String {
    let own = match &buffer.structs {
        Some(structs) => spell(&structs.ty),
        None => spell(&ValueType::Scalar(buffer.element)),
    };
    match (buffer.peers, is_mutable(buffer, unit)) {
        (false, _) => own,
        (true, false) => format!("*const {own}"),
        (true, true) => format!("*mut {own}"),
    }
}

fn spell(ty: &ValueType) -> String {
    // A source may give a primitive's name to a type of its own.
    let primitive = |name: &str| format!("::core::primitive::{name}");
    match ty {
        // Rust has no such types of its own, so the kernel gets their bits.
        ValueType::Scalar(Element::F16 | Element::Bf16) => primitive("u16"),
        ValueType::Scalar(Element::F8E4M3 | Element::F8E5M2) => primitive("u8"),
        ValueType::Scalar(element) => primitive(element.name()),
        ValueType::Pointer => "*mut _".into(),
        ValueType::Array(item, count) => format!("[{}; {count}]", spell(item)),
        ValueType::Struct(name, _) => format!("crate::r#{name}"),
    }
}

/// Items that compile only if the source's structs have the spec's fields, types and layout.
fn layout_checks(args: &[Arg]) -> String {
    let mut checks = BTreeMap::new();
    for arg in args {
        let structs = arg.buffer().and_then(|it| it.structs.as_ref());
        check_layout(
            &structs.map_or(arg.value_type(), |it| it.ty.clone()),
            &mut checks,
        );
    }
    checks.into_values().collect()
}

fn check_layout(ty: &ValueType, checks: &mut BTreeMap<String, String>) {
    let name = match ty {
        ValueType::Array(item, _) => return check_layout(item, checks),
        ValueType::Struct(name, _) if !checks.contains_key(name) => name,
        _ => return,
    };
    let (own, size, align) = (spell(ty), ty.size(), ty.align());
    let (mut offsets, mut names, mut types) = (String::new(), String::new(), String::new());
    for (offset, field, ty) in ty.fields() {
        check_layout(ty, checks);
        offsets += &format!(" && ::core::mem::offset_of!({own}, r#{field}) == {offset}");
        names += &format!("r#{field}: _, ");
        // A plan does not know what a pointer leads to, so only its place is checked.
        if !ty.has_pointers() {
            types += &format!("let _: *const {} = &raw const it.r#{field}; ", spell(ty));
        }
    }
    let check = format!(
        "const _: fn(&{own}) = |it| {{ let {own} {{ {names}}} = it; {types}}};
const _: () = if !(::core::mem::size_of::<{own}>() == {size} && ::core::mem::align_of::<{own}>() == {align}{offsets}) {{
    ::core::panic!(\"`{name}` is not laid out as in tuner.toml: give it `#[repr(C)]`, and the same fields in order\")
}};
"
    );
    checks.insert(name.clone(), check);
}

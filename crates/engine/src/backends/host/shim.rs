//! The translation unit around a host kernel: its macros, its source, and one function of a fixed
//! signature that calls it. It includes no header, since a parameter may have any name.

use tuner_core::plan::{Arg, Element, Plan, Unit, ValueType};

use super::object::globals_symbol;

/// The fixed function's name, until the object gives it one of its own.
pub const ENTRY: &str = "tuner_entry";

/// The unit's text.
pub fn source(plan: &Plan, unit: &Unit, cpp: bool) -> String {
    let (args, entry) = (&plan.kernel().args, &unit.entry);
    let call = match cpp {
        true => format!(
            "{}extern \"C\" {EXPORTED} void {ENTRY}(void **tuner_arguments) noexcept {{ tuner_call({entry}, tuner_arguments); }}\n",
            cpp_call(args)
        ),
        false => c_call(args, entry),
    };
    let find = |name: &str, at: usize| {
        // In C++, the assignment itself refuses a constant.
        let is_variable = format!(
            "#ifdef __GNUC__\n_Static_assert(!__builtin_types_compatible_p(__typeof__({name}) *, const __typeof__({name}) *), \"the global `{name}` is const, so nothing can set it\");\n#endif\n"
        );
        let check = if cpp { "" } else { &is_variable };
        format!(
            "{check} tuner_table[{at}] = &{name}; tuner_table[{at} + 1] = (void *)sizeof({name});"
        )
    };
    around_source(plan, unit, &(call + &globals(unit, cpp, find)))
}

/// The text for a host function of a CUDA source. Its signature is `CallFunction`.
pub fn cuda_call(plan: &Plan, unit: &Unit) -> String {
    let (args, entry) = (&plan.kernel().args, &unit.entry);
    let names = Vec::from_iter(args.iter().map(|arg| arg.name.as_str())).join(", ");
    let call = format!(
        "{}template <class tuner_result, class... tuner_types>
static void tuner_call(tuner_result (*)(tuner_types...), void **) {{
static_assert(sizeof...(tuner_types) == {}, \"the function takes another number of arguments than its step passes, which are ({names}): list them in the step's `args`, with `stream` for the stream\");
}}
struct tuner_status {{ long long tuner_value; }};
template <class tuner_type> static tuner_status operator,(tuner_type tuner_value, tuner_status) {{ return {{(long long)tuner_value}}; }}
extern \"C\" {EXPORTED} void {ENTRY}(void **tuner_arguments, long long *tuner_results) noexcept {{
cudaGetLastError();
tuner_results[0] = (tuner_call({entry}, tuner_arguments), tuner_status{{0}}).tuner_value;
tuner_results[1] = cudaGetLastError();
}}
",
        cpp_call(args),
        args.len()
    );
    let find = |name: &str, at: usize| {
        format!(
            "cudaGetSymbolAddress(tuner_table + {at}, {name}); tuner_table[{at} + 1] = (void *)sizeof({name});"
        )
    };
    around_source(plan, unit, &(call + &globals(unit, true, find)))
}

fn around_source(plan: &Plan, unit: &Unit, after: &str) -> String {
    let (macros, main) = (&unit.macros, &plan.kernel().code.main);
    format!("{macros}#include \"{main}\"\n#line 1 \"the arguments in tuner.toml\"\n{after}")
}

/// If the unit has globals, a function that writes each one's address and bytes into a table. `find`
/// gives the statements for a name and its place in that table.
fn globals(unit: &Unit, cpp: bool, find: impl Fn(&str, usize) -> String) -> String {
    if unit.globals().is_empty() {
        return String::new();
    }
    let names = unit.globals().iter().enumerate();
    let body = String::from_iter(names.map(|(index, name)| find(name, 2 * index) + "\n"));
    let (linkage, name) = (
        if cpp { "extern \"C\" " } else { "" },
        globals_symbol(ENTRY),
    );
    format!("{linkage}{EXPORTED} void {name}(void **tuner_table) {{\n{body}}}\n")
}

/// What keeps the fixed function visible in a shared library.
pub const EXPORTED: &str = "__attribute__((visibility(\"default\")))";

/// C converts each scalar to the parameter's type, and refuses a wrong count or kind.
fn c_call(args: &[Arg], entry: &str) -> String {
    let types = Vec::from_iter(args.iter().map(Arg::value_type));
    let mut text = String::new();
    for (index, ty) in types.iter().enumerate() {
        text += &format!("typedef {};\n", declare(ty, &format!("tuner_type_{index}")));
    }
    let list =
        |item: fn(usize) -> String| (0..types.len()).map(item).collect::<Vec<_>>().join(", ");
    let values = list(|index| format!("*(tuner_type_{index} *)tuner_arguments[{index}]"));
    // C cannot name a parameter's type, so a struct goes as one of the same layout.
    let body = if types.iter().any(|ty| matches!(ty, ValueType::Struct(..))) {
        let parameters = list(|index| format!("tuner_type_{index}"));
        format!(
            "void (*volatile tuner_kernel)({parameters}) = (void (*)({parameters})){entry}; tuner_kernel({values});"
        )
    } else {
        format!("({entry})({values});")
    };
    text + &format!(
        "#pragma GCC diagnostic error \"-Wint-conversion\"\n{EXPORTED} void {ENTRY}(void **tuner_arguments) {{ {body} }}\n"
    )
}

fn declare(ty: &ValueType, name: &str) -> String {
    match ty {
        ValueType::Scalar(element) => format!("{} {name}", c_type(*element)),
        ValueType::Pointer => format!("void *{name}"),
        ValueType::Array(item, count) => declare(item, &format!("{name}[{count}]")),
        ValueType::Struct(_, fields) => {
            let field = |(index, ty)| format!("{}; ", declare(ty, &format!("tuner_field_{index}")));
            let types = fields.iter().map(|(_, ty)| ty);
            let fields: String = types.enumerate().map(field).collect();
            format!("struct {{ {fields}}} {name}")
        }
    }
}

fn c_type(element: Element) -> String {
    match element {
        Element::Bool => "_Bool".into(),
        Element::F32 => "float".into(),
        Element::F64 => "double".into(),
        _ => format!(
            "__{}INT{}_TYPE__",
            if element.is_signed() { "" } else { "U" },
            8 * element.size()
        ),
    }
}

/// The template `tuner_call`. C++ deduces the parameters' types, so each is checked against its
/// declaration.
fn cpp_call(args: &[Arg]) -> String {
    let (mut parameters, mut values, mut checks) = (Vec::new(), Vec::new(), String::new());
    for (index, arg) in args.iter().enumerate() {
        let (parameter, ty) = (format!("tuner_type_{index}"), arg.value_type());
        let (size, class) = match ty {
            // Launchers that are called from Rust often take the stream as an integer.
            _ if *arg == Arg::stream() => ("sizeof(void *)".into(), "!= 2"),
            ValueType::Pointer => ("sizeof(void *)".into(), "== 1"),
            ValueType::Scalar(Element::F32 | Element::F64) => (ty.size().to_string(), "== 2"),
            _ => (ty.size().to_string(), "== 0"),
        };
        checks += &format!(
            "static_assert(sizeof({parameter}) == {size} && tuner_class<{parameter}>::tuner_value {class}, \
             \"argument `{}` has another type in the kernel than in tuner.toml\");\n",
            arg.name
        );
        values.push(format!(
            "*static_cast<typename tuner_held<{parameter}>::tuner_type *>(tuner_arguments[{index}])"
        ));
        parameters.push(parameter);
    }
    let classes: String = parameters
        .iter()
        .map(|parameter| format!(", class {parameter}"))
        .collect();
    let (parameters, values) = (parameters.join(", "), values.join(", "));
    format!(
        "template <class> struct tuner_class {{ enum {{ tuner_value = 0 }}; }};
template <class tuner_type> struct tuner_class<tuner_type *> {{ enum {{ tuner_value = 1 }}; }};
template <> struct tuner_class<float> {{ enum {{ tuner_value = 2 }}; }};
template <> struct tuner_class<double> {{ enum {{ tuner_value = 2 }}; }};
template <class tuner_value> struct tuner_held {{ typedef tuner_value tuner_type; }};
template <class tuner_value> struct tuner_held<tuner_value &> {{ typedef tuner_value tuner_type; }};
template <class tuner_result{classes}>
static tuner_result tuner_call(tuner_result (*tuner_kernel)({parameters}), void **tuner_arguments) {{
{checks}return tuner_kernel({values});
}}
"
    )
}

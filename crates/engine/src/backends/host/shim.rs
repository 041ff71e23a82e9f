//! The translation unit around a host kernel: its macros, its source, and one function of a fixed
//! signature that calls it. It includes no header, since a parameter may have any name.

use tuner_core::plan::{ArgKind, Element, Plan, Unit, ValueType};

/// The fixed function's name, until the object gives it one of its own.
pub const ENTRY: &str = "tuner_entry";

/// The unit's text.
pub fn source(plan: &Plan, unit: &Unit, cpp: bool) -> String {
    let args = plan.kernel().args.iter();
    let types: Vec<_> = args.map(|arg| value_type(&arg.kind)).collect();
    let call = if cpp {
        cpp_call(plan, &types, &unit.entry)
    } else {
        c_call(&types, &unit.entry)
    };
    format!(
        "{}#include \"{}\"\n#line 1 \"the arguments in tuner.toml\"\n{call}",
        unit.macros,
        plan.kernel().code.main
    )
}

/// `None` for a pointer.
fn value_type(kind: &ArgKind) -> Option<ValueType> {
    match kind {
        ArgKind::Buffer(_) => None,
        ArgKind::Computed { element, .. } | ArgKind::Constant { element, .. } => {
            Some(ValueType::Scalar(*element))
        }
        ArgKind::Given { ty, .. } => Some(ty.clone()),
    }
}

/// What keeps the fixed function visible in a shared library.
pub const EXPORTED: &str = "__attribute__((visibility(\"default\")))";

/// C converts each scalar to the parameter's type, and refuses a wrong count or kind.
fn c_call(types: &[Option<ValueType>], entry: &str) -> String {
    let mut text = String::new();
    for (index, ty) in types.iter().enumerate() {
        let name = format!("tuner_type_{index}");
        text += &format!(
            "typedef {};\n",
            ty.as_ref()
                .map_or(format!("void *{name}"), |ty| declare(ty, &name))
        );
    }
    let list =
        |item: fn(usize) -> String| (0..types.len()).map(item).collect::<Vec<_>>().join(", ");
    let values = list(|index| format!("*(tuner_type_{index} *)tuner_arguments[{index}]"));
    // C cannot name a parameter's type, so a struct goes as one of the same layout.
    let body = if types
        .iter()
        .any(|ty| matches!(ty, Some(ValueType::Struct(..))))
    {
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

/// C++ deduces the parameters' types, so each is checked against its declaration.
fn cpp_call(plan: &Plan, types: &[Option<ValueType>], entry: &str) -> String {
    let (mut parameters, mut values, mut checks) = (Vec::new(), Vec::new(), String::new());
    for (index, (arg, ty)) in plan.kernel().args.iter().zip(types).enumerate() {
        let parameter = format!("tuner_type_{index}");
        let (size, class) = match ty {
            None => ("sizeof(void *)".into(), 1),
            Some(ValueType::Scalar(Element::F32 | Element::F64)) => {
                (ty.as_ref().map_or(0, ValueType::size).to_string(), 2)
            }
            Some(ty) => (ty.size().to_string(), 0),
        };
        checks += &format!(
            "static_assert(sizeof({parameter}) == {size} && tuner_class<{parameter}>::tuner_value == {class}, \
             \"argument `{}` has another type in the kernel than in tuner.toml\");\n",
            arg.name
        );
        values.push(format!(
            "*static_cast<{parameter} *>(tuner_arguments[{index}])"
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
template <class tuner_result{classes}>
static void tuner_call(tuner_result (*tuner_kernel)({parameters}), void **tuner_arguments) {{
{checks}tuner_kernel({values});
}}
extern \"C\" {EXPORTED} void {ENTRY}(void **tuner_arguments) noexcept {{ tuner_call({entry}, tuner_arguments); }}
"
    )
}

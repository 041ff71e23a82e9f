//! Writes `tuned.h`: the winners and defaults, for launch code in C or C++. docs/adopting.md
//! describes it.

mod expression;

use std::collections::BTreeSet;

use tuner_core::plan::{Kind, Plan, Value, Values};
use tuner_engine::artifacts::{Artifacts, Winner};

use self::expression::{integer, string, value};

/// Words of C and C++, and lower-case macros of their compilers and headers, that cannot be fields.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char \
    char8_t char16_t char32_t class co_await co_return co_yield compl complex concept const const_cast \
    consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum \
    errno explicit export extern false float for friend goto if inline int int64_t linux long mutable \
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast \
    struct switch template this thread_local throw true try typedef typeid typename typeof union unix \
    unsigned using virtual void volatile wchar_t while xor xor_eq";

/// One kernel or variant, with its names in C.
struct Kernel<'a> {
    plan: &'a Plan,
    artifacts: &'a Artifacts,
    prefix: String,
    shape_fields: Vec<String>,
    config_fields: Vec<String>,
}

/// All of `tuned.h`.
pub(crate) fn generate(kernels: &[(&Plan, &Artifacts)]) -> String {
    let mut header = include_str!("prelude.h").to_owned();
    let mut prefixes = BTreeSet::new();
    for &(plan, artifacts) in kernels {
        if matches!(plan.kind(), Kind::Cuda | Kind::Host) && !plan.is_group() {
            let name = format!("tuned_{}", plan.id().replace("::", "_"));
            let kernel = Kernel {
                plan,
                artifacts,
                prefix: claim(&mut prefixes, &name),
                shape_fields: fields(plan.space.shape_fields.iter()),
                config_fields: fields(plan.space.params.iter().map(|param| &param.name)),
            };
            header += &format!("\n/* The kernel {}. */\n", plan.id());
            let parts = [
                Kernel::types,
                Kernel::variants,
                Kernel::winners,
                Kernel::default,
                Kernel::allows,
                Kernel::select,
            ];
            header.extend(parts.map(|part| part(&kernel)));
        }
    }
    header
}

/// `name` in lower case, with a closing `_` if it is reserved or taken.
fn claim(taken: &mut BTreeSet<String>, name: &str) -> String {
    let mut name = name.to_ascii_lowercase();
    while RESERVED.split(' ').any(|word| word == name) || !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

fn fields<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut taken = BTreeSet::new();
    names.map(|name| claim(&mut taken, name)).collect()
}

/// An initialiser. C has no empty struct, so one with no fields has a spare.
fn braces(items: impl Iterator<Item = String>) -> String {
    let list = items.collect::<Vec<_>>().join(", ");
    format!("{{{}}}", if list.is_empty() { "0" } else { &list })
}

fn structure(name: &str, fields: impl Iterator<Item = String>) -> String {
    let fields: String = fields.map(|field| format!(" {field};")).collect();
    let fields = if fields.is_empty() {
        " int unused;"
    } else {
        &fields
    };
    format!("typedef struct {{{fields} }} {name};\n")
}

impl Kernel<'_> {
    fn types(&self) -> String {
        let p = &self.prefix;
        let shape = self
            .shape_fields
            .iter()
            .map(|name| format!("int64_t {name}"));
        let params = self.plan.space.params.iter().zip(&self.config_fields);
        let config = params.map(|(param, name)| match param.values {
            Values::Ints(_) => format!("int64_t {name}"),
            Values::Bools(_) => format!("bool {name}"),
            Values::Strings(_) => format!("const char *{name}"),
        });
        let winner = [
            "tuned_device device".into(),
            format!("{p}_shape shape"),
            format!("{p}_config config"),
            "bool lendable".into(),
        ];
        let mut text = structure(&format!("{p}_shape"), shape)
            + &structure(&format!("{p}_config"), config)
            + &structure(&format!("{p}_winner"), winner.into_iter());
        for (index, param) in self.plan.space.params.iter().enumerate() {
            if let Values::Strings(values) = &param.values {
                let list = braces(
                    values
                        .iter()
                        .map(|text| string(text))
                        .chain(["NULL".into()]),
                );
                let name = self.values_of(index);
                text += &format!(
                    "static const char *const {name}[] __attribute__((unused)) = {list};\n"
                );
            }
        }
        text
    }

    /// A macro that calls its argument with each set of compile-time parameters that can be selected.
    fn variants(&self) -> String {
        let compiled = self.plan.compiled_params();
        let indices = || (0..compiled.len()).filter(|&index| compiled[index]);
        if indices().next().is_none() {
            return String::new();
        }
        let is_name = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_: ".contains(c))
        };
        let call = |config: &[i64]| {
            let arguments =
                indices().map(
                    |index| match self.plan.space.params[index].value(config[index]) {
                        // It may be a type, for a template.
                        Value::Text(text) if is_name(&text) => text,
                        other => value(&other),
                    },
                );
            format!(" \\\n    X({})", arguments.collect::<Vec<_>>().join(", "))
        };
        let programs = self
            .artifacts
            .programs
            .iter()
            .map(|program| &program.config);
        let winners = self.artifacts.winners.iter().map(|winner| &winner.config);
        let calls: BTreeSet<_> = programs.chain(winners).map(|config| call(config)).collect();
        let names: Vec<_> = indices()
            .map(|index| &*self.plan.space.params[index].name)
            .collect();
        format!(
            "/* X({}) */\n#define {}_EACH(X){}\n",
            names.join(", "),
            self.prefix.to_ascii_uppercase(),
            calls.into_iter().collect::<String>()
        )
    }

    fn winners(&self) -> String {
        let row = |winner: &Winner| {
            let device = &winner.device;
            let name = string(&device.name);
            let shape = braces(winner.shape.iter().map(|&size| integer(size)));
            let params = self.plan.space.params.iter().zip(&winner.config);
            let config = braces(params.map(|(param, &code)| value(&param.value(code))));
            format!(
                "    {{{{{name}, {}, {}, {}}}, {shape}, {config}, {}}}, /* {:.2}x the default */\n",
                device.sm,
                device.sm_count,
                device.max_shared,
                winner.reusable,
                winner.default_score.value / winner.score.value
            )
        };
        let rows: String = self.artifacts.winners.iter().map(row).collect();
        let shape = braces(self.shape_fields.iter().map(|_| "0".into()));
        let config = braces(self.config_fields.iter().map(|_| "0".into()));
        let p = &self.prefix;
        format!(
            "static const {p}_winner {p}_winners[] = {{\n{rows}    \
             {{{{NULL, 0, 0, 0}}, {shape}, {config}, false}}, /* The end. */\n}};\n"
        )
    }

    fn default(&self) -> String {
        let params = &self.plan.space.params;
        let lets = self.lets(params.iter().map(|param| &param.default));
        let config = braces(
            params
                .iter()
                .map(|param| match param.default.as_constant() {
                    Some(code) => value(&param.value(code)),
                    None => self.expression(&param.default, "ok"),
                }),
        );
        let p = &self.prefix;
        format!(
            "static inline {p}_config {p}_default(tuned_device device, {p}_shape shape) {{
    bool ok = true;
{lets}    const {p}_config config = {config};
    (void)&ok, (void)device, (void)shape;
    return config;
}}
"
        )
    }

    fn allows(&self) -> String {
        let constraints = &self.plan.space.constraints;
        let lets = self.lets(constraints.iter());
        let test = |expr| {
            format!(
                "    if ({} == 0) return false;\n",
                self.expression(expr, "ok")
            )
        };
        let tests: String = constraints.iter().map(test).collect();
        let p = &self.prefix;
        format!(
            "static inline bool {p}_allows(tuned_device device, {p}_shape shape, {p}_config config) {{
    bool ok = true;
{lets}{tests}    (void)device, (void)shape, (void)config;
    return ok;
}}
"
        )
    }

    fn select(&self) -> String {
        let ratio = |field| format!(" * tuned__ratio(shape.{field}, winner->shape.{field})");
        let same = |field| format!(" && shape.{field} == winner->shape.{field}");
        let ratios: String = self.shape_fields.iter().map(ratio).collect();
        let same: String = self.shape_fields.iter().map(same).collect();
        let fits = match self.plan.borrows() {
            true => "same_shape || winner->lendable",
            false => "same_shape && kinship == 0",
        };
        let p = &self.prefix;
        format!(
            "static inline {p}_config {p}_select(tuned_device device, {p}_shape shape) {{
    {p}_config config = {p}_default(device, shape);
    int best_kinship = 2;
    double least = 0;
    for (const {p}_winner *winner = {p}_winners; winner->device.name; winner++) {{
        const int kinship = tuned__kinship(device, winner->device);
        const bool same_shape = true{same};
        const double distance = 1.0{ratios};
        const bool closer = kinship < best_kinship || (kinship == best_kinship && distance < least);
        if (closer && ({fits}) && {p}_allows(device, shape, winner->config))
            config = winner->config, best_kinship = kinship, least = distance;
    }}
    return config;
}}
"
        )
    }
}

//! Writes `tuned.h`: the winners and defaults, for launch code in C or C++. docs/adopting.md
//! describes it.
//!
//! The header is `prelude.h`, then `cpu.h` if there is a host kernel, then `kernel.h` filled in for
//! each kernel. They repeat `tuner_core::select`, `tuner_core::limits` and `tuner_sys::cpu` in C,
//! and tests/suite/c_header.rs checks that both give the same answers.

mod expression;
mod rule;

use std::collections::BTreeSet;

use tuner_core::expr::Expr;
use tuner_core::plan::{self, Action, ArgKind, Element, Kind, Param, Plan, Value, Values};
use tuner_core::select::Bound;
use tuner_core::target;
use tuner_engine::artifacts::{Artifacts, Image, Winner};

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
    if kernels.iter().any(|(plan, _)| plan.kind() == Kind::Host) {
        header += include_str!("cpu.h");
    }
    let mut prefixes = BTreeSet::new();
    for &(plan, artifacts) in kernels {
        if plan.as_kernel().is_some_and(is_one_launch) && !plan.is_group() {
            let name = format!("tuned_{}", plan.id().replace("::", "_"));
            let kernel = Kernel {
                plan,
                artifacts,
                prefix: claim(&mut prefixes, &name),
                shape_fields: fields(plan.space.shape_fields.iter()),
                config_fields: fields(plan.space.params.iter().map(|param| &param.name)),
            };
            let mut pieces = include_str!("kernel.h").split('@');
            while let Some(text) = pieces.next() {
                header += text;
                header.extend(pieces.next().map(|name| kernel.fill(name)));
            }
        }
    }
    header
}

/// Whether the header can describe all that `kernel` runs.
fn is_one_launch(kernel: &plan::Kernel) -> bool {
    matches!(kernel.launched(), [it] if it.action == Action::Entry && it.when.is_none() && !it.cooperative)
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

/// `items` between `separator`s, or `if_empty`. C has no empty struct or initialiser.
fn join(items: impl Iterator<Item = String>, separator: &str, if_empty: &str) -> String {
    let joined = items.reduce(|list, item| list + separator + &item);
    joined.unwrap_or(if_empty.into())
}

fn braces(items: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", join(items, ", ", "0"))
}

/// The least and the greatest value that a computed argument of this type can have.
fn range(element: Element) -> (i64, i64) {
    let spare_bits = 64 - 8 * element.size();
    match element {
        Element::Bool => (0, 1),
        _ if element.is_float() => (i64::MIN, i64::MAX),
        _ if element.is_signed() => (i64::MIN >> spare_bits, i64::MAX >> spare_bits),
        _ => (0, (u64::MAX >> spare_bits.max(1)) as i64),
    }
}

/// A winner's `tuned__bound`s with their end, if it has any.
fn bounds(winner: &Winner) -> String {
    let row = |bound: &Bound| {
        let [least, most] = [bound.least, bound.most].map(|it| it.min(i64::MAX as u64));
        format!(
            "{{{}, {least}, {most}}}, ",
            bound.field.map_or(0, |it| it + 1)
        )
    };
    match String::from_iter(winner.bounds.iter().map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("    {rows}{{-1, 0, 0}},\n"),
    }
}

impl Kernel<'_> {
    /// The text for `@name@` in `kernel.h`.
    fn fill(&self, name: &str) -> String {
        let (p, plan) = (&self.prefix, self.plan);
        let shape = |each: fn(&String) -> String| self.shape_fields.iter().map(each);
        let winners = self.artifacts.winners.iter();
        match name {
            "p" => p.clone(),
            "id" => plan.id(),
            "borrow" => plan.borrows().to_string(),
            "shape_fields" => join(shape(|it| format!(" int64_t {it};")), "", " int unused;"),
            "config_fields" => {
                let params = plan.space.params.iter().zip(&self.config_fields);
                let fields = params.map(|(param, name)| match param.values {
                    Values::Ints(_) => format!(" int64_t {name};"),
                    Values::Bools(_) => format!(" bool {name};"),
                    Values::Strings(_) => format!(" const char *{name};"),
                });
                join(fields, "", " int unused;")
            }
            "zero_shape" => braces(shape(|_| "0".into())),
            "zero_config" => braces(self.config_fields.iter().map(|_| "0".into())),
            "string_values" => self.string_values(),
            "each_macro" => self.each_macro(),
            "winners" => winners.map(|winner| self.winner(winner)).collect(),
            "candidates" => {
                let mut next = 1;
                let rows = |(index, winner): (usize, &Winner)| {
                    let start = if winner.bounds.is_empty() { 0 } else { next };
                    next += winner.bounds.len() + usize::from(start > 0);
                    self.candidates(index, start)
                };
                winners.enumerate().map(rows).collect()
            }
            "bounds" => winners.map(bounds).collect(),
            "rules" => self.rules(),
            "sources" => self.artifacts.rules.len().max(1).to_string(),
            "has_same_across" => (!plan.same_across().is_empty()).to_string(),
            "like" if plan.same_across().is_empty() => "shape".into(),
            "like" => braces((self.shape_fields.iter().enumerate()).map(|(index, it)| {
                match plan.same_across().contains(&index) {
                    true => format!("winner->shape.{it}"),
                    false => format!("shape.{it}"),
                }
            })),
            "fields" => shape(|it| format!(", like.{it}")).collect(),
            "default" => self.default(),
            "constraints" => {
                let constraints = plan.space.constraints.iter();
                let test =
                    |expr| format!("    if ({} == 0) return false;\n", self.expression(expr));
                self.lets(constraints.clone()) + &constraints.map(test).collect::<String>()
            }
            "launch" => self.launch(),
            "model" if plan.kind() == Kind::Cuda => "tuned__gpu_model(device.name)".into(),
            "model" => format!("tuned__cpu_model(device.name, {p}__candidates)"),
            "same_shape" => {
                let tests = shape(|it| format!("like.{it} == winner->shape.{it}"));
                join(tests, " && ", "true")
            }
            "distance" => {
                let ratios = shape(|it| format!("tuned__ratio(like.{it}, winner->shape.{it})"));
                join(ratios, " * ", "1.0")
            }
            _ => unreachable!("kernel.h has the unknown placeholder `{name}`"),
        }
    }

    /// An array of the values of each string parameter.
    fn string_values(&self) -> String {
        let mut text = String::new();
        for (index, param) in self.plan.space.params.iter().enumerate() {
            if let Values::Strings(values) = &param.values {
                let list = braces(values.iter().map(|it| string(it)).chain(["NULL".into()]));
                let name = self.values_of(index);
                text += &format!(
                    "static const char *const {name}[] __attribute__((unused)) = {list};\n"
                );
            }
        }
        text
    }

    /// A macro that calls its argument with each set of compile-time parameters that can be selected.
    fn each_macro(&self) -> String {
        let (params, compiled) = (&self.plan.space.params, self.plan.compiled_params());
        let indices = || (0..compiled.len()).filter(|&index| compiled[index]);
        if indices().next().is_none() {
            return String::new();
        }
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_: ".contains(c);
        let call = |config: &Vec<i64>| {
            let arguments = indices().map(|index| match params[index].value(config[index]) {
                // It may be a type, for a template.
                Value::Text(text) if text.chars().all(is_in_name) => text,
                other => value(&other),
            });
            format!(" \\\n    X({})", join(arguments, ", ", ""))
        };
        let programs = self.artifacts.programs.iter().map(|it| &it.config);
        let winners = self.artifacts.winners.iter().map(|it| &it.config);
        let calls: BTreeSet<_> = programs.chain(winners).map(call).collect();
        format!(
            "/* X({}) */\n#define {}_EACH(X){}\n",
            join(indices().map(|index| params[index].name.clone()), ", ", ""),
            self.prefix.to_ascii_uppercase(),
            calls.into_iter().collect::<String>()
        )
    }

    fn winner(&self, winner: &Winner) -> String {
        let device = &winner.device;
        let name = string(&device.name);
        let shape = braces(winner.shape.iter().map(|&size| integer(size)));
        let params = self.plan.space.params.iter().zip(&winner.config);
        let config = braces(params.map(|(param, &code)| value(&param.value(code))));
        let speed_up = winner.default_score.value / winner.score.value;
        format!(
            "    {{{{{name}, {}, {}, {}}}, {shape}, {config}, {}}}, /* {speed_up:.2}x the default */\n",
            device.sm, device.sm_count, device.max_shared, winner.reusable,
        )
    }

    /// A winner's `tuned__candidate`s: one for each range of compute capabilities that share a binary.
    fn candidates(&self, index: usize, bounds: usize) -> String {
        let winner = &self.artifacts.winners[index];
        let Some(images) = winner.program.map(|at| &self.artifacts.programs[at].images) else {
            return String::new();
        };
        let (tuned_on, is_cuda) = (&winner.device, self.plan.kernel().is_cuda);
        // As the launcher does, take the binary that was measured, or else the one that suits best.
        let resources_on = |sm| {
            let mut device = tuned_on.clone();
            device.sm = sm;
            let fit = |image: &Image| target::distance(&device, image.target());
            let suitable = images
                .iter()
                .filter_map(|it| Some((fit(it)?, it.binary.built.resources)));
            let (_, resources) = match winner.image {
                Some(image) => (fit(&images[image])?, images[image].binary.built.resources),
                None => suitable.min_by_key(|&(fit, _)| fit).unwrap_or_default(),
            };
            Some((sm, resources))
        };
        // A GPU is compatible if it has the same major version and no earlier minor one.
        let last = if is_cuda {
            tuned_on.sm / 10 * 10 + 9
        } else {
            0
        };
        let usable: Vec<_> = (tuned_on.sm..=last).filter_map(resources_on).collect();
        let family = if is_cuda { "" } else { &tuned_on.family };
        let model = [&tuned_on.name, family, &tuned_on.features].map(string);
        let mut rules = self.artifacts.rules.iter();
        let rule = rules.position(|it| it.device == *tuned_on).unwrap_or(0);
        let rows = usable.chunk_by(|a, b| a.1 == b.1).map(|run| {
            let ((least, uses), (most, _)) = (run[0], run[run.len() - 1]);
            let numbers = [
                least,
                most,
                uses.registers,
                uses.static_shared,
                uses.max_threads,
            ];
            let numbers = numbers.map(|number| number.to_string()).join(", ");
            let shared = uses.dynamic_shared.map_or(-1, i64::from);
            format!(
                "    {{{index}, {rule}, {bounds}, {{{}}}, {numbers}, {shared}}},\n",
                model.join(", ")
            )
        });
        rows.collect()
    }

    /// Statements that declare the default `config`.
    fn default(&self) -> String {
        let params = self.plan.space.params.iter();
        let lets = self.lets(params.clone().map(|param| &param.default));
        let default =
            |(index, param): (usize, &Param)| match (param.default.as_constant(), &param.values) {
                (Some(code), _) => value(&param.value(code)),
                (None, Values::Ints(_)) => self.expression(&param.default),
                (None, Values::Bools(_)) => format!("{} != 0", self.expression(&param.default)),
                (None, Values::Strings(_)) => format!(
                    "{}[{}]",
                    self.values_of(index),
                    self.expression(&param.default)
                ),
            };
        let config = braces(params.enumerate().map(default));
        format!(
            "{lets}    const {}_config config = {config};\n",
            self.prefix
        )
    }

    /// Statements that check the computed arguments and declare `launch`.
    fn launch(&self) -> String {
        let step = &self.plan.kernel().steps[0];
        let (mut exprs, mut tests) = (Vec::from_iter(step.sizes()), String::new());
        for arg in &self.plan.kernel().args {
            if let ArgKind::Computed { element, value } = &arg.kind {
                exprs.push(value);
                let (least, most) = range(*element);
                let (value, least) = (self.expression(value), integer(least));
                tests += &format!("    if (!tuned__within({value}, {least}, {most})) return 0;\n");
            }
        }
        let size = |expr: Option<&Expr>, absent: &str| {
            expr.map_or(absent.into(), |it| self.expression(it))
        };
        let axes = |exprs: &Vec<Expr>| braces((0..3).map(|axis| size(exprs.get(axis), "1")));
        let axes = [&step.grid, &step.block, &step.cluster]
            .map(axes)
            .join(", ");
        let (lets, shared) = (
            self.lets(exprs.into_iter()),
            size(step.shared.as_ref(), "0"),
        );
        format!("{lets}{tests}    const tuned__launch launch = {{{axes}, {shared}}};\n")
    }
}

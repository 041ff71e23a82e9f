//! The text of a first tuner.toml. All in it that the source does not tell is marked.

mod arguments;
mod names;
mod steps;
mod structs;

use std::collections::BTreeMap;

use self::arguments::Argument;
use self::names::Names;
use super::expressions::Scope;
use super::operations::Operation;
use super::signatures::Code;

/// Stands for a value that the source does not give. The spec parser rejects it, and shows its line.
pub const PLACEHOLDER: &str = "\"TODO\"";

/// Starts the comment on a line whose value may be wrong.
pub const GUESS: &str = "# guess: ";

const HEADING: &str = "\
# Check each line that is marked as a guess. The rest is what the source says.
# Each TODO is a hole to fill, and the build points at the first that is left.
";

const ABOUT_PARAMETERS: &str = "\
# Each default must be right at every shape: it is the baseline and the fallback.
# Give one value to a parameter that describes the data, such as the size of a head.";

/// The most constants that a comment lists.
const MOST_LISTED: usize = 8;

/// The tables for `operations`, whose file is at `path`.
pub fn write<'a>(
    path: &str,
    include: &[String],
    scope: &Scope<'a>,
    operations: &[&Operation<'a>],
) -> String {
    let (mut text, mut structs) = (HEADING.to_owned(), BTreeMap::new());
    let mut taken = Vec::new();
    for operation in operations {
        // Overloads and namespaces repeat names.
        let name = unique(operation.name, taken.iter());
        text += &format!("\n[kernel.{name}]\nsource = {}\n", quoted(path));
        if !include.is_empty() {
            text += &format!("include = {}\n", serde_json::Value::from(include));
        }
        let kernels = operation.steps.iter().filter_map(|step| step.kernel);
        let mut draft = Draft {
            scope,
            operation,
            code: kernels.map(|it| scope.found.code_of(it)).collect(),
            names: Names::default(),
            args: Vec::new(),
            structs: &mut structs,
        };
        text.extend(draft.lines(&name).into_iter().map(|line| line + "\n"));
        taken.push(name);
    }
    text.extend(structs.into_values());
    text
}

/// A TOML string, whose escapes include all of JSON's.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// `name`, with a number if it differs from one that is `taken` only by its case.
fn unique<'t>(name: &str, taken: impl Iterator<Item = &'t String> + Clone) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    let mut all = std::iter::once(name.to_owned()).chain(numbered);
    let free = all.find(|name| !taken.clone().any(|it| it.eq_ignore_ascii_case(name)));
    free.expect("there are ever more numbers")
}

/// `line` with a comment that has `guesses`, if there are any.
fn marked(line: String, guesses: &[impl AsRef<str>]) -> String {
    let mut all = Vec::new();
    for guess in guesses.iter().map(AsRef::as_ref) {
        all.extend((!all.contains(&guess)).then_some(guess));
    }
    match all.is_empty() {
        true => line,
        false => format!("{line}  {GUESS}{}", all.join("; ")),
    }
}

/// One table, as it is worked out.
struct Draft<'d, 'a> {
    scope: &'d Scope<'a>,
    operation: &'d Operation<'a>,
    /// That of each of its kernels.
    code: Vec<Code<'a>>,
    names: Names<'a>,
    args: Vec<Argument<'a>>,
    /// The `[struct.NAME]` tables of all kernels.
    structs: &'d mut BTreeMap<String, String>,
}

impl Draft<'_, '_> {
    /// All that follows the table's `source` and `include`.
    fn lines(&mut self, name: &str) -> Vec<String> {
        self.add_macros();
        let mut steps = self.read_steps();
        for step in &mut steps {
            self.add_arguments(step);
        }
        self.add_globals();
        let args = self.argument_lines();

        let mut lines = Vec::from_iter(self.origin());
        lines.extend(self.names.variants());
        lines.extend(self.shapes());
        lines.push("# What a config needs in order to be right, such as \"n % TILE == 0\".".into());
        lines.push("constraints = []".into());
        lines.extend(self.step_lines(&steps, name));
        lines.push("# `&mut` marks an output. One that is updated in place needs a `fill`.".into());
        lines.extend([vec!["args = [".into()], args, vec!["]".into()]].concat());
        lines.push(format!("\n{ABOUT_PARAMETERS}\n[kernel.{name}.params]"));
        lines.extend(self.names.params.iter().map(names::Parameter::line));
        lines.extend(self.fixed_constants());
        lines
    }

    /// A comment on where the launch was read.
    fn origin(&self) -> Option<String> {
        let launcher = self.operation.launcher?;
        let mut text = format!("# It is launched as in `{}`", launcher.name);
        if self.operation.has_other_launches {
            text += ". The file has other launches too, which may differ";
        }
        text += ".";
        if launcher.heading.contains(&"\"C\"") {
            text += " A `call` would tune that function as it stands.";
        }
        Some(text)
    }

    fn uses(&self, word: &str) -> bool {
        self.code.iter().any(|code| code.words.contains(word))
    }

    /// A comment on the constants that the kernels use, and that are no parameters.
    fn fixed_constants(&self) -> Option<String> {
        let macros = self.scope.source.macros.iter().map(|it| it.name.as_str());
        let is_integer = |name: &&&str| {
            let (declared, _) = &self.scope.found.variables[**name];
            declared.ty.contains(&"constexpr") && self.scope.initial(declared).integer().is_some()
        };
        let constants = self.scope.found.variables.keys().filter(is_integer);
        let is_fixed = |name: &&str| self.uses(name) && !self.names.has_parameter(name);
        let fixed = macros.chain(constants.copied()).filter(is_fixed);
        let fixed = Vec::from_iter(fixed.take(MOST_LISTED)).join(", ");
        (!fixed.is_empty())
            .then(|| format!("# To tune one of these, add it with `override = true`: {fixed}"))
    }
}

//! The entry and the launch of each step of a draft.

use super::names::{Generic, Parameter};
use super::{Draft, PLACEHOLDER, marked, quoted, unique};
use crate::cli::init::launches::Site;
use crate::cli::init::operations::Step;
use crate::cli::init::signatures::{Code, Declaration, Function};
use crate::cli::init::tokens::Text;
use crate::cli::init::types::{Type, scalar};
use crate::cli::init::value::Value;

/// The threads in a block where the source does not tell, and the most that a GPU allows.
const USUAL_THREADS: i64 = 256;
const MOST_THREADS: i64 = 1024;

const FOLLOWS: &str = "that its numbers stay as they are when a parameter changes";

/// A key of a step, with its value and what is guessed about that.
struct Key(&'static str, String, Option<&'static str>);

/// A step, as it is worked out.
pub struct Drafted<'a> {
    pub step: Step<'a>,
    keys: Vec<Key>,
    /// The variant's key for each of the kernel's type parameters.
    pub generics: Vec<(&'a str, String)>,
    /// The parameter for each of the others that has one.
    constants: Vec<(&'a str, String)>,
    /// Whether one of those replaces a plain number, which the launch may repeat.
    replaces_number: bool,
    /// The names of its arguments.
    pub args: Vec<String>,
}

/// Whether `name` is a usual one for the number of threads in a block.
fn counts_threads(name: &str) -> bool {
    let name = name.to_ascii_uppercase().replace('_', "");
    let usual = "THREADS NUMTHREADS NTHREADS BLOCKTHREADS THREADSPERBLOCK TPB BLOCKDIM";
    usual.split(' ').any(|word| word == name)
}

/// Whether `name` is usual for that, but for the size of a tile too.
fn may_count_threads(name: &str) -> bool {
    let plain = name.to_ascii_uppercase().replace('_', "");
    counts_threads(name) || ["BLOCK", "BLOCKSIZE"].contains(&&*plain)
}

impl<'a> Draft<'_, 'a> {
    /// The steps with all but their arguments.
    pub fn read_steps(&mut self) -> Vec<Drafted<'a>> {
        let start = |step: &Step<'a>| Drafted {
            step: step.clone(),
            keys: Vec::new(),
            generics: Vec::new(),
            constants: Vec::new(),
            replaces_number: false,
            args: Vec::new(),
        };
        let mut steps = Vec::from_iter(self.operation.steps.iter().map(start));
        // All parameters come first, since any step's sizes may use them.
        for step in &mut steps {
            if let Some(kernel) = step.step.kernel {
                self.add_entry(step, kernel);
                self.tune_block(step, kernel);
            }
        }
        steps.iter().for_each(|it| self.add_sizes(&it.step));
        for step in &mut steps {
            let all = step.step.site.conditions.iter().cloned();
            if let Some(test) = all.reduce(|a, b| Value::operation("&&", [a, b])) {
                step.keys.insert(0, Key("when", self.toml(&test), None));
            }
            if let Some(kernel) = step.step.kernel {
                self.add_launch(step, kernel);
            }
        }
        steps
    }

    fn add_entry(&mut self, step: &mut Drafted<'a>, kernel: &Function<'a>) {
        let first_use = self.scope.found.first_use(kernel.name);
        let mut arguments = Vec::new();
        for (at, declared) in kernel.template.iter().enumerate() {
            let passed = step.step.site.template.get(at).cloned();
            let hint = first_use
                .get(at)
                .filter(|_| step.step.site.sizes.is_empty());
            let written = passed.as_ref().map(|it| it.0).or(hint.copied());
            let written = written.unwrap_or(declared.initial);
            if let [.., "typename" | "class"] = declared.ty {
                let key = self.generic_for(declared, written, kernel, &step.step.site);
                arguments.push(format!("{{C_{key}}}"));
                step.generics.push((declared.name, key));
                continue;
            }
            let value = passed.map_or_else(|| self.scope.evaluate(written), |it| it.1);
            step.replaces_number |= matches!(value, Value::Integer(2..));
            let name = self.template_argument(declared, at, &value, written);
            step.constants.push((declared.name, name.clone()));
            arguments.push(name);
        }
        let entry = match arguments.is_empty() {
            true => kernel.path.clone(),
            false => format!("{}<{}>", kernel.path, arguments.join(", ")),
        };
        step.keys.push(Key("entry", quoted(&entry), None));
    }

    /// The variant's key for the type parameter `declared`, which is `written` so at `site`.
    fn generic_for(
        &mut self,
        declared: &Declaration,
        written: Text,
        kernel: &Function,
        site: &Site,
    ) -> String {
        let (found, launcher) = (self.scope.found, self.operation.launcher);
        let deduced = || {
            let mut args = kernel.args.iter().zip(&site.args);
            let (_, value) = args.find(|it| Type::of(it.0, found).name == declared.name)?;
            launcher?
                .args
                .iter()
                .find(|it| Some(it.name) == value.name())
        };
        let mut c_type = match written {
            [] => deduced().map_or(String::new(), |it| Type::of(it, found).name),
            written => Type::named(written, found).name,
        };
        let template = launcher.map_or(&[][..], |it| &it.template);
        let mut key = declared.name.to_owned();
        if let Some(at) = template.iter().position(|it| it.name == c_type) {
            let uses = found.first_use(launcher.map_or("", |it| it.name));
            let used = Type::named(uses.get(at).unwrap_or(&template[at].initial), found);
            key = std::mem::replace(&mut c_type, used.name);
        }
        let is_guess = scalar(&c_type).is_none();
        let c_type = if is_guess { "float".into() } else { c_type };
        let generics = &mut self.names.generics;
        if !generics
            .iter()
            .any(|it| it.key == key && it.c_type == c_type)
        {
            key = unique(
                if key.is_empty() { "T" } else { &key },
                generics.iter().map(|it| &it.key),
            );
            generics.push(Generic {
                key: key.clone(),
                c_type,
                is_guess,
                is_measured: false,
            });
        }
        key
    }

    /// What the entry has for the template parameter `declared`, which gets `value`.
    fn template_argument(
        &mut self,
        declared: &Declaration<'a>,
        at: usize,
        value: &Value<'a>,
        written: Text,
    ) -> String {
        let is_name = matches!(value, Value::Given(_) | Value::Constant(..));
        let known = self.names.of(value).cloned();
        let known = match value {
            Value::Constant(name, _) if self.is_global(name) => Some(self.tune_global(name, value)),
            Value::Operation(..) => self.spell(value).map(|it| format!("({it})")),
            _ => known.filter(|name| self.names.has_parameter(name)),
        };
        if let Some(name) = known {
            // A parameter in an entry is no macro otherwise.
            let is_macro = self.uses(&name) && self.scope.source.integer_macro(&name).is_some();
            let mut params = self.names.params.iter_mut().filter(|_| is_macro);
            if let Some(it) = params.find(|it| it.name == name && it.is_plain()) {
                it.table += ", define = true";
            }
            return name;
        }
        let name = match declared.name {
            "" => format!("ARG{at}"),
            name => name.into(),
        };
        let number = self.as_given(value).integer();
        // Steps that give the same number for the same name share the parameter.
        let literal = Value::Constant(declared.name, value.clone().into());
        let value = match value {
            Value::Integer(_) if !declared.name.is_empty() => &literal,
            _ => value,
        };
        if let Some(known) = self.names.of(&literal) {
            return known.clone();
        }
        let ty = declared.ty.last().copied().unwrap_or_default();
        let parameter = if let Some(first) = self.scope.found.enums.get(ty) {
            let (owner, first) = first.rsplit_once("::").unwrap_or_default();
            let own = written
                .last()
                .copied()
                .filter(|_| written.len() > 1 || !is_name);
            let value = quoted(&format!("{owner}::{}", own.unwrap_or(first)));
            let table = format!("values = [{value}], default = {value}");
            Parameter::new(&name, table, "that only this value is wanted")
        } else if ty == "bool" {
            let default = number.is_some_and(|it| it != 0);
            let table = format!("values = [false, true], default = {default}");
            let guess = match number {
                Some(_) => "that both give the same result",
                None => "the default, and that both give the same result",
            };
            Parameter::new(&name, table, guess)
        } else if number.is_none() && may_count_threads(&name) {
            let guess = "the values and the default";
            Parameter {
                guess,
                ..Parameter::integer(&name, Some(USUAL_THREADS))
            }
        } else {
            Parameter::integer(&name, number)
        };
        self.names.add_parameter(parameter, value)
    }

    fn most_threads(&self, kernel: &Function<'a>) -> i64 {
        let bound = kernel.bound.map(|it| self.scope.evaluate(it));
        bound.and_then(|it| it.integer()).unwrap_or(MOST_THREADS)
    }

    /// Makes parameters of what the launch gives as the block, where the kernel may allow others.
    fn tune_block(&mut self, step: &mut Drafted<'a>, kernel: &Function<'a>) {
        let site = &mut step.step.site;
        let extents = site.sizes.get(1).map_or(Vec::new(), Value::dimensions);
        let adapts = self.scope.found.code_of(kernel).words.contains("blockDim");
        for extent in &extents {
            let number = self.as_given(extent).integer();
            let default = number.unwrap_or(USUAL_THREADS);
            let threads = Parameter::threads("THREADS", default, self.most_threads(kernel));
            let is_free = extents.len() == 1 && adapts && !site.args.contains(extent);
            let repeats = |(at, (own, _)): &(usize, &(&str, String))| {
                let passed = site.template.get(step.generics.len() + at);
                (kernel.bound == Some(&[*own]) || may_count_threads(own))
                    && passed.is_some_and(|it| it.1 == *extent)
            };
            let repeated = step.constants.iter().enumerate().find(repeats);
            let name = match (extent, repeated) {
                _ if self.names.of(extent).is_some() => continue,
                (Value::Constant(name, _), _) if self.is_global(name) => {
                    if (adapts || self.uses(name)) && !name.to_uppercase().contains("WARP") {
                        self.tune_global(name, extent);
                    }
                    continue;
                }
                (Value::Integer(2..), Some((_, (_, name)))) => name.clone(),
                (Value::Integer(2..) | Value::Constant(..), _) if is_free => {
                    self.names.add_parameter(threads, extent)
                }
                (Value::Given(name), _) if is_free && may_count_threads(name) => {
                    self.names.add_parameter(threads, extent)
                }
                _ => continue,
            };
            // A plain number is replaced in the block, and where the grid is divided by it.
            if let (Value::Integer(_), 1) = (extent, extents.len()) {
                let own = Value::Parameter(name);
                replace_divisor(&mut site.sizes[0], extent, &own);
                (site.sizes[1], step.replaces_number) = (own, true);
            }
        }
    }

    fn add_launch(&mut self, step: &mut Drafted<'a>, kernel: &Function<'a>) {
        let code = self.scope.found.code_of(kernel);
        let sizes = step.step.site.sizes.clone();
        if sizes.is_empty() {
            self.guess_launch(step, kernel, &code);
        }
        let has_shared = sizes.get(2).is_some_and(|it| *it != Value::Integer(0));
        let keys = &["grid", "block", "shared"][..2 + usize::from(has_shared)];
        for (key, size) in keys.iter().zip(&sizes) {
            let extents = Vec::from_iter(size.dimensions().iter().map(|it| self.toml(it)));
            let text = match &extents[..] {
                [only] => only.clone(),
                all => format!("[{}]", all.join(", ")),
            };
            let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
            let has_number = words.any(|it| it.parse().is_ok_and(|number: i64| number > 1));
            let guess = (step.replaces_number && has_number).then_some(FOLLOWS);
            step.keys.push(Key(key, text, guess));
        }
        if code.words.contains("this_grid") {
            let guess = Some("it makes a group of the whole grid");
            step.keys.push(Key("cooperative", "true".into(), guess));
        }
    }

    /// Adds the keys for a kernel that the file does not launch.
    fn guess_launch(&mut self, step: &mut Drafted<'a>, kernel: &Function<'a>, code: &Code) {
        let axes = |variable| {
            let last = ["y", "z"]
                .iter()
                .rposition(|axis| code.has(&[variable, ".", axis]));
            last.map_or(1, |at| at + 2)
        };
        let holes = |count: usize| match count {
            1 => PLACEHOLDER.to_owned(),
            _ => format!("[{}]", vec![PLACEHOLDER; count].join(", ")),
        };
        let bound = match kernel.bound {
            Some([name] | ["(", name, "+", _, ")"]) => Some(*name),
            _ => None,
        };
        let own = step.constants.iter().map(|(own, name)| (*own, name));
        let all = own.chain(self.names.params.iter().map(|it| (&*it.name, &it.name)));
        let find = |picks: &dyn Fn(&str) -> bool| all.clone().find(|it| picks(it.0));
        // A kernel that does not read the size of its block may have it as a constant.
        let adapts = code.words.contains("blockDim");
        let named = find(&|name| Some(name) == bound)
            .or_else(|| find(&counts_threads))
            .or_else(|| find(&|name| !adapts && may_count_threads(name) && strides(code, name)));
        let named = named.map(|it| it.1.clone());
        let is_flat = axes("threadIdx") == 1;
        let block = match named {
            Some(name) if is_flat => Some(name),
            None if is_flat && (adapts || !code.words.contains("threadIdx")) => {
                let most = self.most_threads(kernel);
                let threads = Parameter::threads("THREADS", most.min(USUAL_THREADS), most);
                Some(self.names.add_parameter(threads, &Value::Unknown))
            }
            _ => None,
        };
        let count = self.names.count().filter(|_| axes("blockIdx") == 1);
        step.keys.push(match count.zip(block.as_ref()) {
            Some((count, block)) => {
                let grid = quoted(&format!("ceil_div({count}, {block})"));
                Key("grid", grid, Some("one thread for each element"))
            }
            None => Key("grid", holes(axes("blockIdx")), None),
        });
        step.keys.push(match block {
            Some(block) => Key(
                "block",
                quoted(&block),
                Some("the file has no launch of it"),
            ),
            None => Key("block", holes(axes("threadIdx")), None),
        });
        if code.has_dynamic_shared() {
            step.keys.push(Key("shared", PLACEHOLDER.into(), None));
        } else {
            let guess = Some("no `extern __shared__` was found in the package");
            step.keys.push(Key("shared", "0".into(), guess));
        }
    }

    /// The keys of the one step, or else the list of `steps`.
    pub fn step_lines(&self, steps: &[Drafted], table: &str) -> Vec<String> {
        if let [only] = steps {
            let keys = only
                .keys
                .iter()
                .filter(|it| it.1 != quoted(table) || it.0 != "entry");
            let line =
                |Key(key, value, guess): &Key| marked(format!("{key} = {value}"), guess.as_slice());
            return keys.map(line).collect();
        }
        let line = |step: &Drafted| {
            let mut pairs =
                Vec::from_iter(step.keys.iter().map(|it| format!("{} = {}", it.0, it.1)));
            let args = Vec::from_iter(step.args.iter().map(|it| quoted(it))).join(", ");
            let mut guesses = Vec::from_iter(step.keys.iter().filter_map(|it| it.2));
            if step.step.kernel.is_some() {
                pairs.push(format!("args = [{args}]"));
            } else {
                pairs.push(format!("zero = {args}"));
                guesses.push("that all of it is cleared");
            }
            marked(format!("  {{ {} }},", pairs.join(", ")), &guesses)
        };
        let lines = steps.iter().map(line);
        let left_out = self.operation.left_out.iter();
        let left_out = Vec::from_iter(left_out.map(|it| format!("that `{it}` can be left out")));
        [
            vec![marked("steps = [".into(), &left_out)],
            lines.collect(),
            vec!["]".into()],
        ]
        .concat()
    }
}

/// Whether `code` uses the constant `name` as one would the number of threads.
fn strides(code: &Code, name: &str) -> bool {
    let thread = ["+", "threadIdx", ".", "x"];
    let spellings = [vec![name], vec!["(", name]];
    spellings
        .iter()
        .any(|it| code.has(&[&["+="], &it[..]].concat()))
        || code.has(&[&["*", name], &thread[..]].concat())
}

/// Puts `new` in place of `old` wherever `value` is divided by that.
fn replace_divisor<'a>(value: &mut Value<'a>, old: &Value<'a>, new: &Value<'a>) {
    match value {
        Value::Operation("ceil_div" | "/", operands) if operands[1] == *old => {
            operands[1] = new.clone()
        }
        Value::Operation(_, operands) => {
            (operands.iter_mut()).for_each(|it| replace_divisor(it, old, new));
        }
        Value::Fields(fields) => {
            (fields.iter_mut()).for_each(|it| replace_divisor(&mut it.1, old, new));
        }
        _ => {}
    }
}

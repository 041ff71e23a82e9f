//! Reads tuner.toml into plans, and shows its mistakes. docs/spec.md is the reference.

mod apart;
mod args;
mod built;
mod command;
mod compile;
mod declarations;
mod domain;
mod effort;
mod entry;
mod expression;
mod fields;
mod files;
mod fill;
mod inherit;
mod kernel;
mod language;
mod literal;
mod macros;
mod names;
mod node;
mod npy;
mod outside;
mod overrides;
mod problem;
mod regions;
mod shape_files;
mod shapes;
mod snapshot;
mod space;
mod steps;
#[cfg(test)]
mod tests;
mod transfer;
mod types;
mod validate;
mod variables;
mod variants;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use tuner_core::error::{Place, SpecError};
use tuner_core::plan::Plan;
use tuner_core::source_text::clean;

pub(crate) use self::effort::parse_duration;
use self::files::Files;
use self::kernel::Context;
use self::names::RustNames;
use self::node::Node;
use self::problem::{Limit, Parsed, Problem, suggest};
#[cfg(feature = "cli")]
pub(crate) use self::shape_files::recorded_file;
use self::space::Places;
use self::types::Types;
use crate::error::{Error, error};

const MAX_SPEC_BYTES: u64 = 1 << 20;
const MAX_KERNELS: Limit = Limit(256, "kernels");

/// Whether a build may measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Use what is known, tune what is missing, else use defaults.
    Auto,
    /// Never measure.
    Cached,
    /// As `Auto`, but fail rather than use defaults.
    Require,
    /// Use defaults.
    Off,
}

impl Mode {
    const NAMES: [&str; 4] = ["auto", "cached", "require", "off"];
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let modes = [Self::Auto, Self::Cached, Self::Require, Self::Off];
        let index = Self::NAMES.iter().position(|&name| name == text.trim());
        index
            .map(|index| modes[index])
            .ok_or_else(|| format!("unknown mode `{text}`: {}", suggest(text, &Self::NAMES)))
    }
}

/// A checked tuner.toml.
#[derive(Debug)]
pub(crate) struct Spec {
    /// The absolute folder of the file.
    pub root: PathBuf,
    /// One for each kernel or variant, in the file's order.
    pub plans: Vec<Plan>,
    /// The default mode, if the file sets one.
    pub mode: Option<Mode>,
    /// The most that one build tunes for.
    pub build_budget: Duration,
    /// Every file that was read: the spec, sources, headers and data.
    pub watched: Vec<PathBuf>,
    /// The shape files that it names, and that are not recorded yet.
    pub awaited: Vec<PathBuf>,
    /// Likely mistakes, one line each.
    pub warnings: Vec<String>,
    /// The tables that have a mistake, by name. They have no plans.
    pub mistakes: Vec<(String, Error)>,
    file_name: String,
    text: String,
    places: BTreeMap<String, Places>,
}

impl Spec {
    /// Reads and checks `file`.
    pub fn load(file: &Path) -> Result<Self, Error> {
        let spec = Self::load_partly(file)?;
        let first = spec.mistakes.first().map(|(_, error)| error.clone());
        first.map_or(Ok(spec), Err)
    }

    /// The same, but a mistake within a kernel's or a command's table only goes to `mistakes`.
    pub fn load_partly(file: &Path) -> Result<Self, Error> {
        let unreadable = |error: std::io::Error| {
            let help = match error.kind() {
                std::io::ErrorKind::NotFound => {
                    "create it, with a `[kernel.NAME]` table for each kernel"
                }
                std::io::ErrorKind::FileTooLarge => "move long lists of data to .npy files",
                _ => "name a file that this user can read",
            };
            error!(
                "cannot read `{}`: {error}\n  = help: {help}",
                file.display()
            )
        };
        let bytes = files::read_limited(file, MAX_SPEC_BYTES).map_err(unreadable)?;
        let folder = Path::new(".").join(file).with_file_name("");
        let root = folder.canonicalize().map_err(unreadable)?;
        let file_name = file.file_name().unwrap_or_default();
        let mut spec = Self {
            watched: vec![root.join(file_name)],
            awaited: Vec::new(),
            root,
            plans: Vec::new(),
            mode: None,
            build_budget: Duration::from_secs(60),
            warnings: Vec::new(),
            mistakes: Vec::new(),
            file_name: file_name.to_string_lossy().into_owned(),
            text: clean(&String::from_utf8_lossy(&bytes)),
            places: BTreeMap::new(),
        };
        check_encoding(&bytes, &spec.text)
            .and_then(|()| spec.read())
            .map_err(|problem| spec.render(problem))?;
        for mut plan in std::mem::take(&mut spec.plans) {
            match validate::check(&plan).and_then(|()| regions::add_ends(&mut plan)) {
                Ok(()) => spec.plans.push(plan),
                Err(mistake) => spec
                    .mistakes
                    .push((plan.id(), spec.diagnostic(&plan, &mistake))),
            }
        }
        Ok(spec)
    }

    fn render(&self, problem: Problem) -> Error {
        Error::rendered(problem.render(&self.file_name, &self.text))
    }

    /// Adds what was read from `table`.
    fn add(&mut self, table: &Node, read: Parsed<(Vec<Plan>, Places)>) {
        match read {
            Ok((plans, places)) => {
                self.plans.extend(plans);
                self.places.insert(table.key.clone(), places);
            }
            Err(problem) => self
                .mistakes
                .push((table.key.clone(), self.render(problem))),
        }
    }

    /// Whether one of `warnings` is about this parameter of `plan`.
    pub fn warns_of(&self, plan: &Plan, param: &str) -> bool {
        let subject = macros::subject(param, plan);
        self.warnings.iter().any(|line| line.contains(&subject))
    }

    /// A diagnostic for `mistake`, at its place in the table of `plan`.
    pub fn diagnostic(&self, plan: &Plan, mistake: &SpecError) -> Error {
        let places = self.places.get(&plan.name).map_or(&[][..], Vec::as_slice);
        let find = |wanted| places.iter().find(|(place, _)| *place == wanted);
        let span = find(mistake.place)
            .or(find(Place::Kernel))
            .map_or(&(0..0), |(_, span)| span);
        let message = &*mistake.message;
        let (title, output) = message.split_once('\n').unwrap_or((message, ""));
        let noun = plan.as_command().map_or("kernel", |_| "command");
        let title = format!("{noun} `{}`: {}", plan.id(), title.trim_end_matches(':'));
        let diagnostic =
            Problem::new(span, title, &mistake.help).render(&self.file_name, &self.text);
        Error::rendered(format!("{diagnostic}\n\n{output}").trim_end())
    }

    fn read(&mut self) -> Parsed<()> {
        let document = Node::parse(&self.text)?;
        document.only(&["tuning", "kernel", "struct", "command", "transfer", "let"])?;
        let mut context = Context {
            effort: effort::DEFAULT,
            warm_cache: false,
            constants: space::constants(&document)?,
            types: Types::read(&document)?,
            files: Files::new(self.root.clone()),
            warnings: Vec::new(),
        };
        if let Some(tuning) = document.get("tuning") {
            tuning.only(&[&effort::KEYS[..], &["mode", "build_budget", "l2"]].concat())?;
            context.effort = effort::read(tuning, &context.effort)?;
            context.warm_cache = effort::warm_cache(tuning)?.unwrap_or(context.warm_cache);
            let mode = tuning.optional("mode", |node| node.choice(&Mode::NAMES))?;
            self.mode = mode.and_then(|mode| mode.parse().ok());
            let budget = tuning.optional("build_budget", effort::duration)?;
            self.build_budget = budget.unwrap_or(self.build_budget);
        }

        let kernels = document.entries_of("kernel")?;
        let commands = document.entries_of("command")?;
        let transfer = document.get("transfer");
        let tables: Vec<&Node> = kernels.iter().chain(commands).chain(transfer).collect();
        let Some(last) = tables.last() else {
            return Err(
                document.problem("there is no kernel to tune", "add a `[kernel.NAME]` table")
            );
        };
        MAX_KERNELS.check(&last.key_span, tables.len())?;
        RustNames::check(tables)?;
        for table in kernels {
            table.expect_table("a kernel's table: put its keys under `[kernel.NAME]`")?;
            let merged = inherit::resolve(table, kernels)
                .map_err(|it| kernel::locate(it, table, &table.key));
            self.add(table, merged.and_then(|it| kernel::read(&it, &mut context)));
        }
        for table in commands {
            table.expect_table("a command's table: put its keys under `[command.NAME]`")?;
            let read = command::read(table, document.get("tuning"), &mut context);
            self.add(table, read.map(|(plan, places)| (vec![plan], places)));
        }
        if let Some(table) = transfer {
            let read = transfer::read(table, &context.effort);
            self.add(table, read.map(|(plan, places)| (vec![plan], places)));
        }

        self.watched.extend(context.files.watched);
        self.awaited.extend(context.files.awaited);
        for problem in context.warnings {
            let (span, message, help) = (problem.span, problem.message, problem.help);
            let line = self.text[..span.start].matches('\n').count() + 1;
            let warning = format!("{}:{line}: {message}; {help}", self.file_name);
            // Variants share their parameters, and so their warnings.
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        Ok(())
    }
}

/// Refuses all but UTF-8. `text` is `bytes` decoded lossily.
fn check_encoding(bytes: &[u8], text: &str) -> Parsed<()> {
    let (at, message) = if files::is_utf16(bytes) {
        (0, "the file is UTF-16")
    } else if str::from_utf8(bytes).is_err() {
        let at = text.find('\u{fffd}').unwrap_or(0);
        (at, "the file is not valid UTF-8")
    } else {
        return Ok(());
    };
    Err(Problem::new(&(at..at + 1), message, "save it as UTF-8"))
}

//! `init`

mod access;
mod draft;
mod expressions;
mod launches;
mod operations;
mod preprocess;
mod signatures;
mod t1;
mod tokens;
mod types;
mod value;

use std::io::{ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use self::operations::{Operation, Operations};
use self::preprocess::Source;
use self::signatures::Found;
use super::output;
use super::scope::Scope;
use crate::error::{Error, error};
use crate::package::SPEC_FILE;

/// The most kernels written without `--kernel`. A file can have hundreds, each with TODOs to fill in.
const MAX_UNNAMED: usize = 8;

/// Write a commented tuner.toml for the kernels of a .cu file, or for a problem in T1
///
/// What the source does not tell is marked as a guess, or left as "TODO". It never overwrites a file.
#[derive(clap::Args)]
pub struct Init {
    /// The CUDA source
    #[arg(value_name = "FILE.cu", required_unless_present = "from")]
    file: Option<PathBuf>,
    /// A tuning problem in the T1 format, in place of a source
    #[arg(long, value_name = "FILE.json", conflicts_with = "file")]
    from: Option<PathBuf>,
    /// Print the tables, to add them to a tuner.toml that exists
    #[arg(long)]
    print: bool,
}

impl Init {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let folder = real(&scope.package_folder()?)?;
        let (text, kernels) = match (&self.file, &self.from) {
            (Some(file), _) => from_source(file, &folder, scope)?,
            (None, from) => t1::draft(from.as_ref().expect("clap demands one"), &folder)?,
        };
        let path = folder.join(SPEC_FILE);
        if !self.print {
            create(&path, &text)?;
        }
        let holes = text.matches(draft::PLACEHOLDER).count();
        if scope.json {
            let file = (!self.print).then(|| path.to_string_lossy());
            output::print_json(
                json!({ "file": file, "kernels": kernels, "holes": holes, "spec": text }),
            );
        } else if self.print {
            output::print(&text);
        } else {
            let (path, kernels) = (path.display(), kernels.join(", "));
            output::line(format_args!("wrote {path} for {kernels}"));
            let guesses = match self.from {
                Some(_) => "sizes".into(),
                None => format!("{} guesses", text.matches(draft::GUESS).count()),
            };
            output::line(format_args!(
                "next: check its {guesses}, fill in its {holes} TODOs, and run `cargo tuner retune`"
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The tables for the kernels of a source, and their names.
fn from_source(given: &Path, folder: &Path, scope: &Scope) -> Result<(String, Vec<String>), Error> {
    let shown = given.display();
    if !given
        .extension()
        .is_some_and(|it| it == "cu" || it == "cuh")
    {
        return Err(error!("{shown} is not a `.cu` file"));
    }
    let file = real(given)?;
    let source = Source::read(&file, folder)?;
    let tokens = tokens::tokenize(&source.text);
    let found = Found::read(&tokens);
    if found.kernels.is_empty() {
        return Err(error!("{shown} defines no `__global__` function"));
    }
    let names = expressions::Scope::new(&found, &source);
    let operations = Operations::find(&names);
    let names_of = |all: &[&Operation]| Vec::from_iter(all.iter().map(|it| it.name.to_owned()));

    let mut chosen = operations.without_repeats();
    if !scope.kernel.is_empty() {
        chosen = Vec::from_iter(operations.launchers.iter().chain(&operations.kernels));
        let all = names_of(&chosen);
        if let Some(name) = scope.kernel.iter().find(|name| !all.contains(name)) {
            let all = all.join(", ");
            return Err(error!("{shown} has no kernel `{name}`; it has: {all}"));
        }
        chosen.retain(|it| scope.kernel.iter().any(|name| name == it.name));
    } else if chosen.len() > MAX_UNNAMED {
        let rest = names_of(&chosen.split_off(MAX_UNNAMED)).join(", ");
        output::warn(format_args!(
            "these are left out; choose with `--kernel`: {rest}"
        ));
    }

    let local = |path: &PathBuf| relative(path, folder).to_string_lossy().into_owned();
    let include: Vec<_> = source.include.iter().map(local).collect();
    let text = draft::write(&local(&file), &include, &names, &chosen);
    Ok((text, names_of(&chosen)))
}

fn real(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().map_err(|error| Error::io(path, error))
}

fn create(path: &Path, text: &str) -> Result<(), Error> {
    let written =
        std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => error!(
            "{} exists, and is left as it is\nhelp: `--print` prints the tables to add to it",
            path.display()
        ),
        _ => Error::io(path, error),
    })
}

/// The relative path from `folder` to `file`, which are both canonical.
fn relative(file: &Path, folder: &Path) -> PathBuf {
    let shared = file.iter().zip(folder).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(shared).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(file.components().skip(shared)).collect();
    if file == folder { ".".into() } else { way }
}

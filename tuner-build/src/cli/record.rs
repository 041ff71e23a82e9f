//! `record`

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use serde::Serialize;
use serde_json::json;
use tuner_core::digest::digest_of;
use tuner_core::key::PortableKey;
use tuner_core::plan::Plan;
use tuner_core::shape_file::{self, BY_KEY, Counts, MAX_BYTES, Table, UNSAVED};
use tuner_sys::scratch::ScratchFolder;
use tuner_sys::{env, process, signal};

use super::output;
use super::scope::Scope;
use crate::error::{Error, error};
use crate::package::Package;
use crate::spec::{Spec, recorded_file};

/// Run a program, and add the shapes that it launches to shapes/KERNEL.csv
///
/// The counts are kept even if the program fails. The exit status is the program's.
#[derive(clap::Args)]
pub struct Record {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// The launches of one kernel, in all of its variants.
#[derive(Default)]
struct Launches {
    fields: Vec<String>,
    counts: Counts,
}

/// What was added to one file.
#[derive(Serialize)]
struct Saved {
    kernel: String,
    file: String,
    shapes: usize,
    launches: u64,
}

impl Record {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        // A program that is built already can be recorded while its table is being edited.
        let packages = scope.packages_read_by(Spec::load_partly)?;
        let spool = ScratchFolder::new(&std::env::temp_dir());
        let spool = spool.map_err(|error| Error::io(&std::env::temp_dir(), error))?;
        let marker = spool.path().join(BY_KEY);
        std::fs::write(&marker, "").map_err(|error| Error::io(&marker, error))?;

        let mut command = Command::new(&self.program[0]);
        command
            .args(&self.program[1..])
            .env(env::RECORD, spool.path());
        if scope.json {
            command.stdout(io::stderr());
        }
        let (status, ..) = signal::run_forwarding_stops(&mut command)
            .map_err(|error| error!("cannot run {}: {error}", self.program[0].display()))?;

        let (mut saved, mut is_whole) = (Vec::new(), true);
        let all = collect(spool.path(), &packages, scope)?;
        if all.is_empty() {
            output::warn(
                "no launch was recorded: the program launched no kernel of this tuner.toml that has a shape",
            );
        }
        for ((index, name), launches) in all {
            match save(&packages[index], name, &launches) {
                Ok(one) => saved.push(one),
                Err(error) => {
                    output::say(error);
                    is_whole = false;
                }
            }
        }
        if scope.json {
            output::print_json(json!({ "results": saved }));
        }
        Ok(match process::exit_code(status) {
            0 => output::exit(is_whole),
            code => code.into(),
        })
    }
}

/// Reads the files that the program wrote, by the index of the package and the kernel's name.
fn collect(
    spool: &Path,
    packages: &[Package],
    scope: &Scope,
) -> Result<BTreeMap<(usize, String), Launches>, Error> {
    let mut all = BTreeMap::<_, Launches>::new();
    let entries = spool.read_dir().map_err(|error| Error::io(spool, error))?;
    for path in entries.flatten().map(|entry| entry.path()) {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let [name, key, "csv"] = file.split('.').collect::<Vec<_>>()[..] else {
            continue;
        };
        let bytes = std::fs::read(&path).map_err(|error| Error::io(&path, error))?;
        let damaged = |mistake| Error::io(&path, mistake);
        let Some(table) = Table::open(bytes, &[]).map_err(damaged)? else {
            continue;
        };
        let fields = table.other_columns(&[]);
        let owners = owners(packages, name, key, &fields);
        if owners.is_empty() && !scope.is_narrowed() {
            output::warn(format_args!(
                "`{name}` was launched, but is no kernel of this tuner.toml with the fields [{}]; \
                 build the program again, or choose its package with `-p` or `--workspace`",
                fields.join(", ")
            ));
        }
        for index in owners {
            let launches = all.entry((index, name.to_owned())).or_default();
            if launches.fields.is_empty() {
                launches.fields = fields.iter().map(|&field| field.into()).collect();
            }
            for row in table.rows(&launches.names()).map_err(damaged)? {
                *launches.counts.entry(row.shape).or_default() += row.launches;
            }
        }
    }
    Ok(all)
}

/// The packages that have this very kernel. If none does, its source has changed since the build,
/// and they are those with a kernel of that name and those fields.
fn owners(packages: &[Package], name: &str, key: &str, fields: &[&str]) -> Vec<usize> {
    let is_alike = |plan: &Plan| {
        let own = &plan.space.shape_fields;
        let has_fields = own.len() == fields.len() && own.iter().all(|it| fields.contains(&&**it));
        plan.name == name && plan.as_kernel().is_some() && has_fields
    };
    let having = |wanted: &dyn Fn(&Spec) -> bool| -> Vec<usize> {
        let indices = 0..packages.len();
        indices.filter(|&it| wanted(&packages[it].spec)).collect()
    };
    let is_same = |plan: &Plan| is_alike(plan) && digest_of(&PortableKey::new(plan)) == key;
    let same = having(&|spec| spec.plans.iter().any(is_same));
    if !same.is_empty() {
        return same;
    }
    having(&|spec| spec.plans.iter().any(is_alike) || spec.mistakes.iter().any(|it| it.0 == name))
}

/// Adds `launches` to the kernel's file, or else to one beside it.
fn save(package: &Package, kernel: String, launches: &Launches) -> Result<Saved, Error> {
    let relative = recorded_file(&kernel);
    let path = package.spec.root.join(&relative);
    let file = shown(&path);
    let left_out = launches.add_to(&path).map_err(|error| {
        let other = path.with_extension(UNSAVED);
        let fate = match launches.add_to(&other) {
            Ok(_) => format!("it is unchanged, and the counts are in {}", shown(&other)),
            Err(_) => format!(
                "it is unchanged, and the counts are these:\n{}",
                launches.as_text()
            ),
        };
        error!("cannot add to {file}: {error}\nhelp: {fate}")
    })?;
    if left_out > 0 {
        output::warn(format_args!(
            "{file} is full: {left_out} new shapes were left out"
        ));
    }
    let (shapes, launches) = (launches.counts.len(), launches.counts.values().sum());
    let [es, s] =
        [(launches, "es"), (shapes as u64, "s")].map(|(n, end)| if n == 1 { "" } else { end });
    output::say(format_args!(
        "recorded {launches} launch{es} of `{kernel}` at {shapes} shape{s} in {file}"
    ));
    if !package.spec.watched.contains(&path) && !package.spec.awaited.contains(&path) {
        output::say(format_args!(
            "  to tune for them, add \"{relative}\" to its `shapes` in tuner.toml"
        ));
    }
    Ok(Saved {
        kernel,
        file: path.display().to_string(),
        shapes,
        launches,
    })
}

/// `path`, from the current folder if it is under that.
fn shown(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here)
        .unwrap_or(path)
        .display()
        .to_string()
}

impl Launches {
    fn names(&self) -> Vec<&str> {
        self.fields.iter().map(String::as_str).collect()
    }

    /// A shape file that holds them.
    fn as_text(&self) -> String {
        let (bytes, _) = shape_file::add(&[], &self.names(), &self.counts).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    }

    /// Returns how many shapes the file had no room for.
    fn add_to(&self, path: &Path) -> io::Result<usize> {
        let add = |old: &[u8]| shape_file::add(old, &self.names(), &self.counts);
        tuner_sys::update::update(path, MAX_BYTES, |old| add(old).map_err(io::Error::other))
    }
}

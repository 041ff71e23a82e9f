//! `report`

mod analysis;
mod axis;
mod charts;
mod csv;
mod markup;
mod page;
mod rule;
mod sizes;
mod subject;
mod t4;
mod tables;
#[cfg(test)]
mod tests;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use self::rule::RuleSummary;
use self::subject::{Search, Subject};
use super::output::{self, assignments};
use super::scope::{self, Scope};
use crate::error::{Error, error};

const DEFAULT_PAGE: &str = "tuner-report.html";
const STANDARD_OUTPUT: &str = "-";

/// Write what tuning found as one HTML page, or its trials as CSV or T4
///
/// It reads the cache and the bundle, and measures nothing.
#[derive(clap::Args)]
pub struct Report {
    /// [default: csv for a FILE that ends in .csv, t4 for .json, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Where to write, or - for standard output [default: tuner-report.html for html, else -]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only devices with this in their name
    #[arg(long, value_name = "TEXT")]
    device: Option<String>,
    /// Only shapes with these sizes, as in m=512,n=64
    #[arg(long, value_name = "FIELD=SIZE", value_delimiter = ',', value_parser = scope::parse_size)]
    shape: Vec<(String, i64)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// One self-contained page
    Html,
    /// A row for each trial
    Csv,
    /// The autotuning community's JSON for results
    T4,
}

impl Report {
    pub fn run(&self, scope: &Scope) -> Result<ExitCode, Error> {
        let (format, file) = (self.format(), self.file());
        if scope.json && file.is_none() && format != Format::T4 {
            return Err(Error::new(
                "`--json` needs standard output for itself\nhelp: name a file with `--output`",
            ));
        }
        let mut subjects = Vec::new();
        for package in scope.packages()? {
            let mut engine = scope::engine(&package)?;
            for resolved in package.resolve(&mut engine, None)? {
                subjects.extend(Subject::gather(&package, &engine, &resolved, &self.shape)?);
            }
        }
        self.narrow(&mut subjects)?;

        let trials = subject::all_trials(&subjects).count();
        if trials == 0 && format != Format::Html {
            output::warn(
                "there are no trials; `retune` makes them, and a bundle has them only from `export --trials`",
            );
        }
        if format != Format::Html && subject::has_metric(&subjects) {
            output::warn(
                "a command's metric has no unit, so its \"time\" is the metric over 1,000; `unitless_metric` has the number itself",
            );
        }
        let bytes = match format {
            Format::Html => page::render(&subjects).into_bytes(),
            Format::Csv => csv::render(&subjects).map_err(Error::new)?,
            Format::T4 => t4::render(&subjects).into_bytes(),
        };
        write(file, &bytes)?;
        match file.map(Path::to_string_lossy) {
            Some(path) if scope.json => {
                output::print_json(json!({ "format": format, "path": path, "trials": trials }));
            }
            Some(path) => output::line(format_args!("wrote {path}")),
            None => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    fn format(&self) -> Format {
        let extension = self.output.as_deref().and_then(Path::extension);
        let extension = extension.unwrap_or_default().to_ascii_lowercase();
        self.format.unwrap_or(match extension.to_str() {
            Some("csv") => Format::Csv,
            Some("json") => Format::T4,
            _ => Format::Html,
        })
    }

    /// `None` for standard output.
    fn file(&self) -> Option<&Path> {
        match self.output.as_deref() {
            Some(path) => (path != Path::new(STANDARD_OUTPUT)).then_some(path),
            None => (self.format() == Format::Html).then_some(DEFAULT_PAGE.as_ref()),
        }
    }

    /// Applies `--device` and `--shape`.
    fn narrow(&self, subjects: &mut Vec<Subject>) -> Result<(), Error> {
        if self.device.is_none() && self.shape.is_empty() {
            return Ok(());
        }
        let mut choices = String::new();
        let wanted = self.device.as_deref().unwrap_or_default().to_lowercase();
        let has_sizes = |search: &Search| {
            let mut sizes = self.shape.iter();
            sizes.all(|(field, size)| search.shape.get(field) == Some(size))
        };
        subjects.retain_mut(|subject| {
            let device = subject.device.as_deref().unwrap_or_default();
            for search in &subject.searches {
                let choice = [&subject.kernel, &assignments(&search.shape), device].join("  ");
                choices += &format!("\n  {}", output::plain(choice));
            }
            subject.searches.retain(has_sizes);
            // A rule also serves shapes that were not measured.
            let is_drawn = self.format() == Format::Html
                && subject.rule.as_ref().is_some_and(RuleSummary::has_pictures);
            device.to_lowercase().contains(&wanted) && (is_drawn || !subject.searches.is_empty())
        });
        match subjects.is_empty() {
            true => Err(error!(
                "no result has that device and shape; there are:{choices}"
            )),
            false => Ok(()),
        }
    }
}

fn write(file: Option<&Path>, bytes: &[u8]) -> Result<(), Error> {
    let Some(path) = file else {
        return match std::io::stdout().write_all(bytes) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Error::io("standard output".as_ref(), error))
            }
            _ => Ok(()),
        };
    };
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = folder.and_then(|()| std::fs::write(path, bytes));
    written.map_err(|error| Error::io(path, error))
}

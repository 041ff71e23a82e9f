//! Drafts a kernel's table from T1, the JSON in which other autotuners describe a tuning problem.
//!
//! Beyond the schema, it reads the members that Kernel Tuner and the published benchmarks add:
//! `Default`, `ProblemSize`, `GridDivX` and its like, `Output`, `MemType` and `BenchmarkConfig`.

mod arguments;
mod evaluate;
mod python;
mod space;
mod translate;

use std::path::Path;

use serde_json::Value as Json;
use tuner_core::source_text::is_word_char;

use self::evaluate::{Names, Value};
use self::space::Parameter;
use self::translate::Scope;
use super::draft::{PLACEHOLDER, quoted};
use super::{real, relative};
use crate::cli::output;
use crate::error::{Error, invalid};

/// The table for the problem in `file`, for a tuner.toml in `folder`; and its name.
pub fn draft(file: &Path, folder: &Path) -> Result<(String, Vec<String>), Error> {
    let text = std::fs::read_to_string(file).map_err(|error| Error::io(file, error))?;
    let beside = real(file)?.with_file_name("");
    let problem = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    let problem = problem.map_err(|error| invalid!("it is not JSON: {error}"));
    let table = problem.and_then(|problem| table(&problem, &beside, folder));
    table.map_err(|why| Error::io(file, why))
}

fn table(problem: &Json, beside: &Path, folder: &Path) -> Result<(String, Vec<String>), Error> {
    let (space, kernel) = (
        &problem["ConfigurationSpace"],
        &problem["KernelSpecification"],
    );
    let required = |key: &str| {
        let missing = || invalid!("it is not T1: it has no `KernelSpecification` with a `{key}`");
        kernel[key].as_str().ok_or_else(missing)
    };
    let (entry, file) = (required("KernelName")?, required("KernelFile")?);
    if let Some(language @ ("OpenCL" | "Vulkan")) = kernel["Language"].as_str() {
        return Err(invalid!(
            "its kernel is in {language}, and only CUDA can be tuned"
        ));
    }
    let settings = problem["BenchmarkConfig"].as_object().into_iter().flatten();
    let size = ("ProblemSize".to_owned(), sizes(kernel).into());
    let constants: Names = (settings.chain([(&size.0, &size.1)]))
        .filter_map(|(name, json)| Some((name.clone(), Value::from_json(json)?)))
        .collect();
    let parameters = items(&space["TuningParameters"]).iter();
    let parameters = parameters.map(|json| Parameter::read(json, &constants));
    let parameters = parameters.collect::<Result<Vec<_>, _>>()?;
    let lists = parameters
        .iter()
        .map(|it| (it.name.clone(), Value::List(it.values.clone())));
    let values: Names = lists.collect();
    let mut constants = constants;
    constants.retain(|name, _| !values.contains_key(name));
    let scope = Scope {
        constants: &constants,
        values: &values,
    };

    let name = identifier(entry);
    let source = beside.join(file.replace('\\', "/"));
    let source = real(&source).unwrap_or(source);
    let path = tuner_sys::fs::portable_name(&relative(&source, folder));
    let mut text =
        format!("# Drafted by `cargo tuner init` from a problem in T1.\n[kernel.{name}]\n");
    text += &match path.ends_with(".cu") {
        true => format!("source = {}\n", quoted(&path)),
        false => format!(
            "source = {}\n",
            hole(format_args!("a copy of {path} that ends in .cu"))
        ),
    };
    if name != entry {
        text += &format!("entry = {}\n", quoted(entry));
    }
    if let flags @ [_, ..] = items(&kernel["CompilerOptions"]) {
        text += &format!("flags = {}\n", Json::from(flags));
    }
    match std::fs::read(&source) {
        // Kernel Tuner defines it, and such sources set their own parameters without it.
        Ok(code) if String::from_utf8_lossy(&code).contains("kernel_tuner") => {
            text += "defines = { kernel_tuner = 1 }\n";
        }
        Ok(_) => {}
        Err(error) => output::warn(format_args!("cannot read its kernel, {path}: {error}")),
    }
    text += &effort(&problem["Budget"]);
    let (constraints, conditions) = constraints(&space["Conditions"], &scope);
    text += &constraints;
    text += &launch(kernel, &scope);
    text += &arguments::table(kernel, &scope);

    let default = space::default(&parameters, &conditions, &constants);
    text += &format!("\n[kernel.{name}.params]\n");
    for parameter in &parameters {
        let values = Vec::from_iter(parameter.values.iter().map(|it| parameter.spell(it)));
        let chosen = default.as_ref().map(|config| &config[&parameter.name]);
        let spelt = chosen.map_or(PLACEHOLDER.into(), |it| parameter.spell(it));
        let (key, values) = (&parameter.name, values.join(", "));
        text += &format!("{key} = {{ values = [{values}], default = {spelt} }}");
        if parameter.given.is_some() && parameter.given.as_ref() != chosen {
            text += " # The file's default is not valid.";
        }
        text.push('\n');
    }
    Ok((text, vec![name]))
}

fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// `ProblemSize`, which may be one size or a list.
fn sizes(kernel: &Json) -> Vec<Json> {
    let size = |json: &Json| number(json).map_or_else(|| json.clone(), Json::from);
    match &kernel["ProblemSize"] {
        Json::Null => Vec::new(),
        Json::Array(sizes) => sizes.iter().map(size).collect(),
        only => vec![size(only)],
    }
}

/// The text of an expression, which may also be given as a number.
fn python_of(json: &Json) -> String {
    json.as_str().map_or_else(|| json.to_string(), Into::into)
}

/// A number, which may also be given as text.
fn number(json: &Json) -> Option<f64> {
    python_of(json)
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite())
}

/// A name that tuner.toml takes.
fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii() || !is_word_char(c));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    let is_reserved = ["self", "crate", "super", "_"].contains(&&*name);
    match name.starts_with(|c: char| !c.is_ascii_digit()) && !is_reserved {
        true => name,
        false => format!("arg_{name}"),
    }
}

/// A value for the user to fill in, and a comment to the end of the line.
fn hole(comment: impl std::fmt::Display) -> String {
    format!("{PLACEHOLDER} # {}", output::plain(comment))
}

/// An integer expression in TOML.
fn integer(python: &str, scope: &Scope) -> Option<String> {
    let text = scope.integer(&python::parse(python)?)?;
    Some(
        text.parse()
            .map_or_else(|_| quoted(&text), |it: i64| it.to_string()),
    )
}

/// The key `key`, with one item to a line. An item that could not be translated shows its original.
fn list(key: &str, items: impl IntoIterator<Item = (Option<String>, String)>) -> String {
    let line = |(item, original): (Option<String>, String)| match item {
        Some(item) => format!("  {item},\n"),
        None => format!("  {PLACEHOLDER}, # {}\n", output::plain(original)),
    };
    format!(
        "{key} = [\n{}]\n",
        String::from_iter(items.into_iter().map(line))
    )
}

fn effort(budgets: &Json) -> String {
    let line = |key: &str, kind: &str| {
        let budget = items(budgets).iter().find(|it| it["Type"] == kind)?;
        Some(format!(
            "{key} = {}\n",
            number(&budget["BudgetValue"])?.ceil()
        ))
    };
    let lines = [
        line("budget", "TuningDuration"),
        line("trials", "ConfigurationCount"),
    ];
    lines.into_iter().flatten().collect()
}

/// The key `constraints`, and the conditions that it translates.
fn constraints(conditions: &Json, scope: &Scope) -> (String, Vec<python::Expr>) {
    let (mut lines, mut translated) = (Vec::new(), Vec::new());
    for original in items(conditions)
        .iter()
        .map(|it| python_of(&it["Expression"]))
    {
        let parsed = python::parse(&original);
        let text = parsed.as_ref().and_then(|it| scope.condition(it));
        translated.extend(parsed.filter(|_| text.is_some()));
        lines.push((text.map(|it| quoted(&it)), original));
    }
    match lines.is_empty() {
        true => (String::new(), translated),
        false => (list("constraints", lines), translated),
    }
}

/// The keys `grid`, `block` and `shared`.
fn launch(kernel: &Json, scope: &Scope) -> String {
    let axes = ["X", "Y", "Z"];
    let along = |key: &str, axis| kernel[key].get(axis).map_or("1".into(), python_of);
    let sizes = sizes(kernel);
    let blocks = |(index, axis): (usize, &'static str)| {
        let (threads, global) = (along("LocalSize", axis), along("GlobalSize", axis));
        // Kernel Tuner ignores `GlobalSize`, so files that were written for it have any number there.
        if !sizes.is_empty() {
            let divisors = items(&kernel[format!("GridDiv{axis}")]).iter();
            let divisors = Vec::from_iter(divisors.map(|it| format!("({})", python_of(it))));
            let divisor = if divisors.is_empty() {
                threads
            } else {
                divisors.join(" * ")
            };
            let size = sizes.get(index).map(python_of);
            size.map_or("1".into(), |size| format!("ceil(({size}) / ({divisor}))"))
        } else if kernel["GlobalSizeType"] == "OpenCL" {
            format!("ceil(({global}) / ({threads}))")
        } else {
            global
        }
    };
    let dimensions = |key, all: Vec<String>| {
        let mut all = Vec::from_iter(all.into_iter().map(|it| (integer(&it, scope), it)));
        while all.len() > 1 && all[all.len() - 1].0.as_deref() == Some("1") {
            all.pop();
        }
        match all
            .iter()
            .map(|it| it.0.clone())
            .collect::<Option<Vec<_>>>()
        {
            Some(all) => format!("{key} = [{}]\n", all.join(", ")),
            None => list(key, all),
        }
    };
    let mut text = dimensions("grid", axes.into_iter().enumerate().map(blocks).collect());
    text += &dimensions("block", axes.map(|axis| along("LocalSize", axis)).into());
    let bytes = kernel.get("SharedMemory").filter(|it| !it.is_null());
    let bytes = bytes.map_or("0".into(), python_of);
    match integer(&bytes, scope)
        .unwrap_or_else(|| hole(bytes))
        .as_str()
    {
        "0" => {}
        bytes => text += &format!("shared = {bytes}\n"),
    }
    text
}

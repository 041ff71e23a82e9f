//! The trials as CSV, in the layout that `replay` reads: the parameters, and then `time_ms`.

use tuner_core::plan::Value;

use super::subject::{Candidate, Search, Subject, all_trials, has_metric};
use crate::cli::output::assignments;

/// The columns after the parameters.
const COLUMNS: [&str; 15] = [
    "time_ms",
    "status",
    "compile_ms",
    "check_ms",
    "timing_ms",
    "spent_ms",
    "registers",
    "shared_bytes",
    "is_default",
    "is_winner",
    "package",
    "kernel",
    "device",
    "shape",
    "detail",
];

/// One more column, which is there only if some trial has a value for it.
const METRIC: &str = "unitless_metric";

pub fn render(subjects: &[Subject]) -> csv::Result<Vec<u8>> {
    let mut params = Vec::new();
    for name in all_trials(subjects).flat_map(|(subject, ..)| &subject.params) {
        if !params.contains(&name) {
            params.push(name);
        }
    }
    let has_metric = has_metric(subjects);
    let columns = Vec::from_iter(COLUMNS.into_iter().chain(has_metric.then_some(METRIC)));
    let heading = |name: &&String| match columns.contains(&name.to_lowercase().as_str()) {
        true => format!("param.{name}"),
        false => text(name),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let titles = columns.iter().map(|&title| title.into());
    writer.write_record(params.iter().map(heading).chain(titles))?;
    for (subject, search, candidate) in all_trials(subjects) {
        let value = |name: &&String| match candidate.trial.config.get(*name) {
            Some(Value::Text(value)) => text(value),
            value => optional(value),
        };
        let values = params.iter().map(value);
        let metric = has_metric.then(|| optional(candidate.unitless_metric()));
        writer.write_record(
            values
                .chain(cells(subject, search, candidate))
                .chain(metric),
        )?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

fn cells(subject: &Subject, search: &Search, candidate: &Candidate) -> [String; COLUMNS.len()] {
    let (trial, stages) = (&candidate.trial, candidate.trial.result.stages_ms);
    [
        optional(candidate.time_ms()),
        trial.result.outcome.to_string(),
        stages.compile.to_string(),
        stages.check.to_string(),
        stages.time.to_string(),
        trial.spent_ms.to_string(),
        optional(candidate.registers),
        optional(candidate.shared_bytes),
        (trial.config == search.default).to_string(),
        (search.winner() == Some(&trial.config)).to_string(),
        text(&subject.package),
        text(&subject.kernel),
        text(subject.device.as_deref().unwrap_or_default()),
        text(&assignments(&search.shape)),
        text(&trial.result.detail),
    ]
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `text`, with an apostrophe before it if a spreadsheet would take it for a formula.
fn text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    match is_formula || text.starts_with(['\t', '\r', '\'']) {
        true => format!("'{text}"),
        false => text.into(),
    }
}

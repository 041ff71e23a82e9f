//! The trials in T4, the Open Autotuning Results Schema.

use serde_json::{Value, json};
use tuner_core::trial::Outcome;

use super::subject::{Candidate, Search, Subject, all_trials};

pub fn render(subjects: &[Subject]) -> String {
    let results: Vec<_> = all_trials(subjects).map(result).collect();
    let document = json!({
        "schema_version": "1.0.0",
        // The spelling of the published data sets, which their readers look for.
        "metadata": { "timeunit": "miliseconds" },
        "results": results,
    });
    format!("{document:#}\n")
}

fn result((subject, search, candidate): (&Subject, &Search, &Candidate)) -> Value {
    let result = &candidate.trial.result;
    let invalidity = match result.outcome {
        Outcome::Ok => "correct",
        Outcome::CompileError => "compile",
        Outcome::OverLimit | Outcome::Crashed => "runtime",
        Outcome::Wrong | Outcome::OutOfBounds => "correctness",
        Outcome::TimedOut => "timeout",
    };
    // Readers expect the objective in every result, and a word where it has no number.
    let time = candidate
        .time_ms()
        .map_or(json!(result.outcome), Value::from);
    let shared = candidate.shared_bytes.map(Value::from);
    let measurements = [
        ("time", Some(time), "ms"),
        ("registers", candidate.registers.map(Value::from), ""),
        ("shared_memory", shared, "B"),
        (
            "unitless_metric",
            candidate.unitless_metric().map(Value::from),
            "",
        ),
    ];
    let measurements = measurements.into_iter().filter_map(|(name, value, unit)| {
        Some(json!({ "name": name, "value": value?, "unit": unit }))
    });
    json!({
        "configuration": candidate.trial.config,
        "invalidity": invalidity,
        "correctness": u8::from(result.outcome == Outcome::Ok),
        "objectives": ["time"],
        "measurements": Vec::from_iter(measurements),
        "times": {
            // The schema has the first name, and the published data sets the second.
            "compilation_time": result.stages_ms.compile,
            "compilation": result.stages_ms.compile,
            "validation": result.stages_ms.check,
            "runtimes": Vec::from_iter(candidate.time_ms()),
        },
        "package": subject.package,
        "kernel": subject.kernel,
        "device": subject.device,
        "shape": search.shape,
    })
}

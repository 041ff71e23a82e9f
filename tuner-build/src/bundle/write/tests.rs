//! Results that are too large for format 1. Real searches would take minutes to make them.

use serde_json::{Value, json};
use tuner_core::history::History;

use super::*;
use crate::bundle::Bundle;

fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn environment(headers: usize) -> Environment {
    let name = |at| (format!("{at:0200}.h"), "0123456789abcdef".to_owned());
    let read = HeadersRead {
        unit: from(json!({ "macros": "", "entry": "k" })),
        target: "sm_90".into(),
        system: None,
        files: (0..headers).map(name).collect(),
    };
    Environment {
        compiler: "cc".into(),
        system_headers: String::new(),
        device: Device::gpu("GPU".into(), 90, 1, 0),
        method: 1,
        revision: String::new(),
        headers: HeadersRead::portable(&[read]),
    }
}

fn verdict(values: usize) -> Verdict {
    let values = Vec::from_iter((0..values).map(|at| format!("{at:0200}")));
    let (time, built) = (json!({ "us": 1.5, "error_us": 0.1 }), Binary::none().built);
    from(json!({
        "winner": {
            "config": { "P": values[0] }, "built": built, "time": time, "default_time": time,
            "lendable": true,
        },
        "stop": "budget", "budget_ms": 1, "trials": null, "spent_ms": 1,
        "space": { "values": { "P": values }, "constraints": [] },
    }))
}

fn draft<'a>(environment: &Environment) -> Draft<'a> {
    let sources = PortableKey(BTreeMap::new());
    Draft::new("k".into(), sources, environment.device.clone())
}

fn shape(n: i64) -> NamedShape {
    [("n".into(), n)].into()
}

/// The text of the index, and what a reader makes of the entry.
fn written(draft: Draft) -> (String, Environment, History) {
    let root = tempfile::tempdir().unwrap();
    let finished = draft.finish(root.path()).unwrap();
    finished.write(root.path()).unwrap();
    let (header, history) = Bundle::read(root.path()).unwrap().entries[0]
        .journals()
        .remove(0);
    (finished.text, header.environment, history)
}

#[test]
fn a_large_space_and_many_headers_are_stated_once_for_all_shapes() {
    for (values, headers) in [(100, 0), (1, 100)] {
        let (environment, mut verdict) = (environment(headers), verdict(values));
        let mut draft = draft(&environment);
        for n in 0..1024 {
            verdict.winner.score.value = n as f64 / 7.0;
            draft.add_shape(shape(n), &environment, Some(verdict.clone()), &[]);
        }
        let (text, read, history) = written(draft);
        assert!(text.contains("\"format\": 2") && text.len() < 1 << 20);
        assert_eq!((read, history.shapes.len()), (environment, 1024));
        assert_eq!(history.shapes[&shape(1023)].verdict, Some(verdict));
    }
}

#[test]
fn no_file_is_larger_than_the_limit() {
    let trial = |at| {
        let stages = json!({ "compile": 0, "check": 0, "time": 0 });
        let result = json!({ "outcome": "ok", "time_us": 1, "stages_ms": stages });
        from(json!({ "config": { "P": at }, "spent_ms": at, "result": result }))
    };
    let (environment, trials): (_, Vec<Trial>) = (environment(0), (0..40).map(trial).collect());
    let mut draft = draft(&environment);
    draft.max_file_bytes = 1000;
    draft.add_shape(shape(1), &environment, None, &trials);
    let bytes = vec![0; 1001].into();
    assert!(draft.add_binary(
        NamedConfig::new(),
        Binary {
            bytes,
            ..Binary::none()
        }
    ));
    let files = draft.trial_files();
    assert!(files.len() > 1 && files.iter().all(|file| file.len() <= 1000));
    let (text, _, history) = written(draft);
    assert!(text.contains("\"format\": 2") && !text.contains(".bin"));
    assert_eq!(history.shapes[&shape(1)].trials(), trials);
}

#[test]
fn only_format_1_is_held_to_its_small_limit() {
    let environment = environment(0);
    let mut draft = draft(&environment);
    draft.add_shape(shape(1), &environment, Some(verdict(1)), &[]);
    let (text, ..) = written(draft);
    assert!(text.contains("\"format\": 1"));
    let refusal = |text: String| {
        let padded = text + "!" + &" ".repeat(16 << 20);
        formats::parse(padded.as_bytes()).err().unwrap().to_string()
    };
    assert!(refusal(text.replace("\"format\": 1", "\"format\": 2")).contains("not JSON"));
    assert!(refusal(text).contains("limit of 16 MiB"));
}

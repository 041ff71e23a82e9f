//! Results that no real search makes on demand.

use serde_json::json;

use super::subject::{Candidate, Search, Subject};
use super::{csv, page};

/// A search in which `text` stands wherever text can, with a trial for each of `times`.
fn subject(text: &str, times: &[Option<f64>]) -> Subject {
    let config = |at: usize| json!({ text: format!("{text}{}", at % 2), "status": -(at as i64) });
    let candidate = |(at, time_us): (usize, &Option<f64>)| Candidate {
        trial: serde_json::from_value(json!({
            "config": config(at),
            "spent_ms": at,
            "result": {
                "outcome": if time_us.is_some() { "ok" } else { "compile_error" },
                "time_us": time_us,
                "detail": text,
                "stages_ms": { "compile": 0, "check": 0, "time": 0 },
            },
        }))
        .unwrap(),
        registers: Some(48),
        shared_bytes: Some(4096),
        exclusion: None,
    };
    Subject {
        package: text.into(),
        kernel: text.into(),
        device: Some(text.into()),
        params: vec![text.into(), "status".into()],
        warnings: vec![text.into()],
        rule: None,
        searches: vec![Search {
            shape: [(text.into(), 1)].into(),
            default: serde_json::from_value(config(0)).unwrap(),
            compiler: text.into(),
            warnings: vec![text.into()],
            spent_ms: times.len().saturating_sub(1) as u64,
            candidates: times.iter().enumerate().map(candidate).collect(),
            ..Search::default()
        }],
    }
}

const MIXED: [Option<f64>; 5] = [Some(9.0), Some(2.0), Some(8.0), Some(3.0), None];

#[test]
fn text_changes_nothing_on_the_page_but_text() {
    let page = |text: &str| page::render(&[subject(text, &MIXED), subject("z", &MIXED)]);
    let escaped = "Q&#60;/td&#62;&#60;b x=&#34;&#39;&#62;&#38;lt;{title}";
    let marked_up = page("Q</td><b x=\"'>&lt;{title}");
    assert!(marked_up.contains(&format!("<b>{escaped}1</b> is best on average")));
    assert_eq!(marked_up.replace(escaped, "Qq"), page("Qq"));
}

#[test]
fn no_cell_is_a_formula_and_negative_numbers_stay_numbers() {
    for text in ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", " =1", "=1,\"\n=2"] {
        let bytes = csv::render(&[subject(text, &MIXED)]).unwrap();
        let mut reader = ::csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).from_reader(&*bytes);
        let rows: Vec<_> = reader.into_records().map(Result::unwrap).collect();
        let cells = rows.iter().flatten();
        let own: Vec<_> = cells.filter(|cell| cell.contains(text)).collect();
        assert_eq!(own.len(), 1 + 6 * MIXED.len());
        assert!(own.iter().all(|cell| cell.starts_with('\'')), "{own:?}");
        assert_eq!((&rows[0][1], &rows[2][1]), ("param.status", "-1"));
    }
}

#[test]
fn degenerate_times_make_a_page_of_finite_numbers() {
    let cases: [&[_]; 5] = [
        &[None, None],
        &[Some(5.0)],
        &[Some(5.0); 9],
        &[Some(0.0), Some(1.0)],
        &[Some(1e-3), Some(1e9)],
    ];
    for times in cases {
        let page = page::render(&[subject("k", times)]);
        let (_, main) = page.split_once("<main>").unwrap();
        let (main, _) = main.split_once("</main>").unwrap();
        let mut words = main.split(|c: char| !c.is_ascii_lowercase());
        assert!(!main.contains("NaN") && !words.any(|word| word == "inf"));
        assert!(main.contains("no winner yet"));
        assert_eq!(main.contains("Best so far"), times[0].is_some());
        assert_eq!(main.contains("Did not compile"), times[0].is_none());
    }
}

#[test]
fn thousands_of_trials_are_all_there_in_a_folded_table() {
    let times: Vec<_> = (0..5000).map(|at| Some(f64::from(10 + at % 97))).collect();
    let page = page::render(&[subject("k", &times)]);
    assert_eq!(page.matches("4096 B").count(), 5000);
    assert!(page.contains("<details class='trials' >"));
    assert!(page.len() < 2 << 20, "{} bytes", page.len());
}

//! What `retune --json` and `status --json` print. These types are separate from the product's own,
//! so that a change of format fails the tests.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Outcome;

/// The whole document.
#[derive(Debug, Deserialize)]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// The candidates that this call tried and the cache did not hold.
    pub measured: usize,
    /// One for each kernel, device and shape.
    pub results: Vec<Tuning>,
}

/// One kernel on one device at one shape.
#[derive(Debug, Deserialize)]
#[allow(missing_docs, reason = "named as in the JSON")]
pub struct Tuning {
    pub kernel: String,
    pub device: Option<String>,
    pub shape: BTreeMap<String, u64>,
    pub origin: String,
    pub config: BTreeMap<String, Value>,
    pub time_us: Option<f64>,
    pub default_time_us: Option<f64>,
    pub trials: Vec<Trial>,
    /// All other fields.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

/// One candidate.
#[derive(Debug, Deserialize)]
#[allow(missing_docs, reason = "named as in the JSON")]
pub struct Trial {
    pub config: BTreeMap<String, Value>,
    pub outcome: String,
    pub time_us: Option<f64>,
    /// Why it failed.
    pub detail: Option<String>,
    /// All other fields.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

impl Outcome {
    /// Its standard output, which must be a report and nothing else.
    #[track_caller]
    pub fn report(&self) -> Report {
        match serde_json::from_str(&self.stdout) {
            Ok(report) => report,
            Err(error) => panic!("not a report: {error}\n{self}"),
        }
    }
}

impl Report {
    /// The result for a kernel that has one shape.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> &Tuning {
        only(&self.results, |result| result.kernel == name)
    }

    /// The result for a kernel at the shape whose `field` is `size`.
    #[track_caller]
    pub fn kernel_at(&self, name: &str, field: &str, size: u64) -> &Tuning {
        only(&self.results, |result| {
            result.kernel == name && result.shape.get(field) == Some(&size)
        })
    }
}

impl Tuning {
    /// The chosen config's value for `param`, as text.
    #[track_caller]
    pub fn winner(&self, param: &str) -> String {
        text(&self.config[param])
    }

    /// The one trial in which `param` is `value`.
    #[track_caller]
    pub fn trial(&self, param: &str, value: &str) -> &Trial {
        only(&self.trials, |trial| text(&trial.config[param]) == value)
    }

    /// Asserts that the trials are exactly `expected`: each a value of `param` and its outcome.
    #[track_caller]
    pub fn assert_outcomes(&self, param: &str, expected: &[(&str, &str)]) {
        let label = |trial: &Trial| format!("{}: {}", text(&trial.config[param]), trial.outcome);
        let mut got: Vec<_> = self.trials.iter().map(label).collect();
        let mut want: Vec<_> = expected.iter().map(|(v, o)| format!("{v}: {o}")).collect();
        got.sort();
        want.sort();
        assert_eq!(got, want, "{self:#?}");
    }
}

impl Trial {
    /// Asserts that the reason for its failure holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) {
        let detail = self.detail.as_deref().unwrap_or_default();
        assert!(detail.contains(text), "expected {text:?} in {self:#?}");
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

#[track_caller]
fn only<T: std::fmt::Debug>(items: &[T], matches: impl Fn(&T) -> bool) -> &T {
    let found: Vec<_> = items.iter().filter(|item| matches(item)).collect();
    assert_eq!(found.len(), 1, "expected one match among {items:#?}");
    found[0]
}

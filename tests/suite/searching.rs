//! The search in real tunes: huge spaces, the early stop and the warm start.

use crate::harness::{Project, Run, Trial, Tuning};

/// It is slower the farther `a` and `b` are from 13 and 6. Neither needs a recompile.
const BOWL: &str = r#"
#include "spin.h"
void bowl(float *out, int n, int a, int b) {
    spin(2000 + 20000 * ((a - 13) * (a - 13) + (b - 6) * (b - 6)));
    for (int i = 0; i < n; i++) out[i] = 1;
}
"#;

/// A package whose kernel has these `keys`, and these parameters besides `a` and `b`.
fn bowl(name: &str, keys: &str, more_params: usize) -> Project {
    let values = |count: usize| format!("{:?}", (0..count).collect::<Vec<_>>());
    let param = |at| format!("P{at} = {{ values = {}, default = 0 }}\n", values(10));
    let spec = format!(
        r#"[kernel.bowl]
source = "bowl.c"
{keys}
args = [
  {{ name = "out", type = "&mut [f32]", len = "n" }},
  {{ name = "n", type = "i32" }},
  {{ name = "a", type = "i32" }},
  {{ name = "b", type = "i32" }},
]
[kernel.bowl.params]
a = {{ values = {0}, default = 10 }}
b = {{ values = {0}, default = 10 }}
{1}"#,
        values(16),
        (0..more_params).map(param).collect::<String>()
    );
    let project = Project::new(name);
    project.write("bowl.c", BOWL);
    project.write("tuner.toml", spec);
    project
}

fn value(trial: &Trial, param: &str) -> i64 {
    trial.config[param].as_i64().unwrap()
}

fn fastest(tuning: &Tuning) -> &Trial {
    let time = |trial: &Trial| trial.time_us.unwrap();
    let trials = tuning.trials.iter();
    trials.min_by(|a, b| time(a).total_cmp(&time(b))).unwrap()
}

#[test]
fn a_huge_space_with_few_valid_configs_is_searched() {
    let keys = r#"shapes = [{ n = 8 }]
trials = 12
constraints = ["(P0 + 10 * P4 + 100 * P9) % 1000 == (a - 10) * (a - 10)"]"#;
    let report = bowl("search-huge", keys, 10).retune();
    let trials = &report.kernel("bowl").trials;
    assert_eq!(trials.len(), 12);
    for trial in trials {
        let sum = value(trial, "P0") + 10 * value(trial, "P4") + 100 * value(trial, "P9");
        assert_eq!(sum, (value(trial, "a") - 10).pow(2));
    }
}

#[test]
fn the_budget_ends_a_hopeless_search_for_valid_configs() {
    let sum: String = (0..12).map(|at| format!(" + P{at}")).collect();
    let keys = format!(
        "shapes = [{{ n = 8 }}]\nbudget = \"2s\"\nconstraints = [\"(a != 10) + (b != 10){sum} == 0\"]"
    );
    let report = bowl("search-hopeless", &keys, 12).retune();
    assert_eq!(report.kernel("bowl").trials.len(), 1);
    assert_eq!(report.kernel("bowl").origin, "tuned");
}

#[test]
fn a_search_stops_early_until_the_space_grows_or_exhaustive_is_set() {
    let project = bowl("search-early", "shapes = [{ n = 8 }]\nbudget = \"600s\"", 0);
    project.edit(
        "tuner.toml",
        "a = { values = [0, 1, ",
        "a = { values = [1, ",
    );
    let tune = || {
        project.build_script().succeeds();
        project.status().kernel("bowl").trials.len()
    };
    let first = tune();
    assert!((65..200).contains(&first), "{first} trials");
    project.edit(
        "tuner.toml",
        "a = { values = [1, ",
        "a = { values = [0, 1, ",
    );
    assert!(tune() > first);
    project.edit("tuner.toml", "budget", "exhaustive = true\nbudget");
    assert_eq!(tune(), 256);
}

#[test]
fn another_shape_and_the_source_before_an_edit_guide_the_search() {
    let project = bowl("search-warm", "shapes = [{ n = 8 }]\ntrials = 40", 0);
    let report = project.retune();
    let best = &fastest(report.kernel("bowl")).config;
    project.edit("tuner.toml", "trials = 40", "trials = 2");
    let guided = || {
        let report = project.retune();
        // What the earlier search measured is only a hint: it is measured again.
        assert_eq!(report.measured, 2);
        let trials = &report.kernel("bowl").trials;
        assert!(
            trials.iter().any(|trial| trial.config == *best),
            "{trials:?}"
        );
    };
    project.edit("tuner.toml", "n = 8", "n = 16");
    guided();
    project.edit("bowl.c", "out[i] = 1", "out[i] = 2");
    guided();
}

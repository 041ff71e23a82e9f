//! Steps and defaults that depend on the shape.

use crate::harness::{Project, Run};

/// Under WAY = "quick", the second step is flawed, and it runs only where `when` holds.
fn project(name: &str, shapes: &str, when: &str) -> Project {
    let project = Project::new(name);
    project.write(
        "fill.c",
        r#"#include "spin.h"
void slow(int* y, int n) { spin(400000); for (int i = 0; i < n; i++) y[i] = i + 1; }
void quick(int* y, int n) { for (int i = 0; i < n; i++) y[i] = i + 1; }
void flawed(int* y, int n) { y[0] = 0; }
"#,
    );
    let spec = format!(
        r#"[kernel.fill]
source = "fill.c"
shapes = {shapes}
budget = "5m"
args = [{{ name = "y", type = "&mut [i32]", len = "n" }}, {{ name = "n", type = "i32" }}]
params.WAY = {{ values = ["slow", "quick"], default = "slow" }}
steps = [
  {{ when = "WAY == 'slow'", entry = "slow" }},
  {{ when = "WAY == 'quick'", entry = "quick" }},
  {{ when = "WAY == 'quick' && {when}", entry = "flawed" }},
]
"#
    );
    project.write("tuner.toml", spec);
    project
}

#[test]
fn a_winner_is_reused_only_if_each_step_that_it_may_run_has_passed() {
    for (name, when, reason) in [
        ("when-rare", "n % 1000 == 777", "at n=777, `y[0]` is 0"),
        (
            "when-huge",
            "n > 500_000_000",
            "it runs other steps at n = 500000001",
        ),
        (
            "when-hidden",
            "n * n == 1_522_756",
            "at which to check its step 3 (`flawed`)",
        ),
    ] {
        let outcome = project(name, "{ n = 100 }", when).cli("retune").succeeds();
        outcome
            .says("WAY=quick")
            .says("not used for other shapes")
            .says(reason);
    }
    let project = project("when-sound", "{ n = 100 }", "n % 1000 == 777");
    project.edit("fill.c", "y[0] = 0", "y[0] = 1");
    let outcome = project.cli("retune").succeeds();
    outcome
        .says("WAY=quick")
        .never_says("not used for other shapes");
}

#[test]
fn a_rule_picks_no_config_with_a_flawed_step_in_the_range() {
    let project = project(
        "when-in-range",
        "{ n = { from = 1, to = 5000 } }",
        "n == 3777",
    );
    project.edit("tuner.toml", "budget", "borrow = false\nbudget");
    let wins = |way| {
        project
            .retune()
            .results
            .iter()
            .any(|it| it.winner("WAY") == way)
    };
    assert!(!wins("quick"));
    project.edit("fill.c", "y[0] = 0", "y[0] = 1");
    assert!(wins("quick"));
}

#[test]
fn a_step_for_one_pair_of_sizes_is_checked_in_a_range() {
    let shapes = "{ m = { from = 1, to = 3000 }, n = { from = 1, to = 3000 } }";
    let project = project("when-pair", shapes, "m == 333 && n == 777");
    project.edit("tuner.toml", "budget", "borrow = false\nbudget");
    let results = project.retune().results;
    assert!(results.iter().all(|it| it.winner("WAY") == "slow"));
}

#[test]
fn a_string_or_boolean_default_may_depend_on_the_shape() {
    let project = project("default-by-shape", "{ n = [10, 1000] }", "EXTRA");
    let default = r#"default = "n < 100 ? 'quick' : 'slow'" }
params.EXTRA = { values = [false, true], default = "n > 100" }"#;
    project.edit("tuner.toml", r#"default = "slow" }"#, default);
    let status = project.status();
    let config = |n| ["WAY", "EXTRA"].map(|it| status.kernel_at("fill", "n", n).winner(it));
    assert_eq!(
        [config(10), config(1000)],
        [["quick", "false"], ["slow", "true"]]
    );
    let report = project.retune();
    assert_eq!(report.kernel_at("fill", "n", 1000).winner("WAY"), "quick");
}

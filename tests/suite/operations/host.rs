//! The operations of fixtures/operations, on the CPU.

use std::fs;

use super::{assert_right_ones_win, with_float8};
use crate::harness::{Project, Run};

/// The command that tunes one kernel, and prints JSON.
fn retune(project: &Project, kernel: &str) -> std::process::Command {
    let mut command = project.cli("retune");
    command.args(["--json", "--kernel", kernel]);
    command
}

#[test]
fn operations_are_tuned_launched_reported_and_shipped() {
    let project = with_float8(Project::new("operations").fixture("operations"));
    project
        .cargo("run")
        .succeeds()
        .never_says("warning")
        .says("total: SPLITS = 4 (borrowed")
        .says("parts: 64")
        .says("the global `filter` of kernel `convolve` holds 4 elements, and was given 5")
        .says("kernel `negate` has no such variant for `u8`");
    assert_right_ones_win(&project.status());
    let mut clippy = project.cargo("clippy");
    clippy.args(["--", "-D", "warnings"]).succeeds();

    project.cli("check").succeeds();
    let page = project.scratch("report.html");
    project.cli("report").arg("--output").arg(&page).succeeds();
    assert!(project.read(page).contains("SPLITS"));

    project.cli("export").succeeds();
    fs::remove_dir_all(project.cache()).unwrap();
    let mut run = project.cargo("run");
    run.env("CC", project.scratch("no-compiler"))
        .env("TUNER_MODE", "require");
    run.succeeds().says("total: SPLITS = 4 (borrowed");
    assert_eq!(project.status().kernel("total").origin, "shipped");
}

#[test]
fn without_prepare_or_normalize_the_outputs_cannot_be_compared() {
    let project = Project::new("operations-unprepared").fixture("operations");
    project.edit("tuner.toml", "\nnormalize =", "\n# ");
    project.edit("tuner.toml", "\nprepare =", "\n# ");
    for kernel in ["block_sums", "keep_odd"] {
        let report = retune(&project, kernel).succeeds().report();
        assert_eq!(report.kernel(kernel).trial("HOW", "1").outcome, "wrong");
    }
    retune(&project, "dequantize").fails().says("prepare");
}

#[test]
fn a_step_that_reads_a_workspace_before_it_is_written_is_wrong() {
    let project = Project::new("operations-dirty-workspace").fixture("operations");
    project.edit(
        "tuner.toml",
        r#"{ when = "SPLITS > 1", zero = "parts" },"#,
        "",
    );
    let outcome = retune(&project, "total").succeeds();
    assert_eq!(outcome.report().kernel("total").winner("SPLITS"), "1");
    outcome.says("step 2 (`partial`) of kernel `total` ran in no config that passed");
    outcome.never_says("step 3 (`combine`) of kernel");
}

#[test]
fn a_reference_may_be_a_list_of_steps() {
    let project = Project::new("operations-reference").fixture("operations");
    let reference = r#"reference = [{ entry = "one_pass", args = ["sum", "x", "n"] }]"#;
    project.edit(
        "tuner.toml",
        "\nsteps = [",
        &format!("\n{reference}\nsteps = ["),
    );
    project.edit("tuner.toml", "64], default = 1 }", "64], default = 16 }");
    let report = retune(&project, "total").succeeds().report();
    assert_eq!(report.kernel("total").winner("SPLITS"), "4");

    project.edit("kernels.h", "*sum += parts[i]", "*sum -= parts[i]");
    retune(&project, "total")
        .fails()
        .says("the default config is wrong");
}

#[test]
fn a_step_is_compiled_and_measured_only_for_the_parameters_that_it_uses() {
    let project = Project::new("operations-compiles");
    project.write(
        "steps.c",
        r#"#include "spin.h"
void first(int* y) { spin(A * 100000); *y = 1; }
void second(int* y) { spin(B * 100000); *y += 1; }
void both(int* y) { spin(900000); *y = 2; }
"#,
    );
    project.write(
        "tuner.toml",
        r#"[kernel.steps]
source = "steps.c"
exhaustive = true
args = [{ name = "y", type = "&mut [i32]", len = 1 }]
params.WAY = { values = ["one", "two"], default = "one" }
params.A = { values = [0, 1, 2], default = 2 }
params.B = { values = [0, 1, 2], default = 2 }
steps = [
  { when = "WAY == 'one'", entry = "both" },
  { when = "WAY == 'two'", entry = "first" },
  { when = "WAY == 'two'", entry = "second" },
]
"#,
    );
    let compiler = project.scratch("compiler");
    let script = r#"#!/bin/sh
case "$*" in *tuner_unit.c*) echo $(cat tuner_unit.c) >> "$0.log";; esac
exec cc "$@"
"#;
    project.write(&compiler, script);
    fs::set_permissions(
        &compiler,
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let report = project.env("CC", &compiler).retune();
    let steps = report.kernel("steps");
    assert_eq!([steps.winner("A"), steps.winner("B")], ["0", "0"]);
    let log = fs::read_to_string(compiler.with_extension("log")).unwrap();
    let units =
        std::collections::BTreeSet::from_iter(log.lines().filter(|it| it.contains("steps.c")));
    let count = |name| units.iter().filter(|unit| unit.contains(name)).count();
    let compiles = ["(both)", "(first)", "(second)"].map(count);
    assert_eq!(compiles, [1, 3, 3]);
    let mut alike = Vec::from_iter(steps.trials.iter().filter(|it| it.config["WAY"] == "one"));
    assert_eq!(alike.len(), 9);
    alike.dedup_by_key(|it| it.time_us);
    assert_eq!(alike.len(), 1, "{alike:#?}");
}

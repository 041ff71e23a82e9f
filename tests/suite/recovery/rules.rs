//! Crashes and re-tunes of a kernel with ranges. Path 3 is the best at large ragged sizes, and
//! faults on data that tuning never uses.

use std::sync::LazyLock;

use super::{Install, built};
use crate::harness::{Project, Run};

fn project(name: &str) -> Project {
    let project = (Project::new(name).fixture("switch_points")).fixture("retuned_rule");
    let flaw = "if (PATH == 3 && x[0] == 12345) *(volatile int *)16 = 1;";
    project.edit("copy.c", "// FLAW", flaw);
    project.edit("tuner.toml", "args", "budget = '10m'\nargs");
    let budget = "[tuning]\nbuild_budget = '10m'\n[kernel.copy]";
    project.edit("tuner.toml", "[kernel.copy]", budget);
    project
}

static RULED: LazyLock<Project> = LazyLock::new(|| built(project("recovery-rule")));

#[test]
fn a_crash_in_a_rules_config_leads_to_the_default_and_then_to_a_new_rule() {
    let install = Install::of(&RULED);
    install.dies("choice=90001 launch=90001").says("PATH = 3");
    let outcome = install
        .steps("no-init choice=10 choice=70001 launch=70001")
        .succeeds();
    outcome
        .says("10: PATH = 1 (tuned)")
        .says("70001: PATH = 0 (default: ")
        .says("suspect");

    let steps = "choice=10 choice=70001 launch=70001";
    for start in ["await=70001", "no-init"] {
        let outcome = install.steps(&format!("{start} {steps}")).succeeds();
        outcome
            .says("10: PATH = 1 (tuned)")
            .says("70001: PATH = 0 (tuned)");
    }
}

#[test]
fn a_shape_that_is_retuned_gets_a_winner_and_the_rule_serves_the_rest() {
    let install = Install::of(&RULED);
    let steps = "choice=200001 choice=3001 choice=11 choice=6400";
    let before = install.steps(steps).succeeds();
    before.says("200001: PATH = 3 (borrowed");
    for start in ["retune=200001 retune=3001", "no-init", "retune-all"] {
        let outcome = install.steps(&format!("{start} {steps}")).succeeds();
        outcome
            .says("200001: PATH = 3 (tuned)")
            .says("3001: PATH = 2 (tuned)")
            .says("11: PATH = 1 (tuned)")
            .says("6400: PATH = 4 (tuned)");
    }
}

#[test]
fn a_build_that_tuned_nothing_gets_its_rule_at_run_time() {
    let project = project("recovery-no-rule").env("TUNER_MODE", "cached");
    let project = built(project).env_remove("TUNER_MODE");
    let run = |start| project.program().args([start, "choice=11"]).succeeds();
    run("no-init").says("11: PATH = 0 (default");
    run("retune-all").says("11: PATH = 1 (tuned)");
    run("no-init").says("11: PATH = 1 (tuned)");
}

#[test]
fn a_build_after_a_crash_runs_the_default_where_the_rule_picks_the_suspect() {
    let project = built(project("recovery-rule-rebuilt"));
    project.program().arg("launch=90001").outcome();
    let project = built(project.env("TUNER_MODE", "cached"));
    let mut program = project.program();
    let outcome = program.args(["choice=10", "choice=70001"]).succeeds();
    outcome
        .says("10: PATH = 1 (tuned)")
        .says("70001: PATH = 0 (default: ");
    project.cli("status").succeeds().says("else: the default");
}

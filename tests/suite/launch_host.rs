//! What a built program launches, on host kernels. These tests share one build.

use std::sync::LazyLock;

use crate::harness::{Outcome, Project, Run};

static PROJECT: LazyLock<Project> = LazyLock::new(|| {
    let project = Project::new("launch-host").fixture("launch_host");
    project.cargo("build").succeeds().never_says("warning");
    project
});

/// The program checks every element of the output.
#[track_caller]
fn launch(kernel: &str, n: usize) -> Outcome {
    PROJECT.program().args([kernel, &n.to_string()]).succeeds()
}

#[test]
fn an_in_place_kernel_passes_tuning_and_a_launch_applies_it_once() {
    let all_pass = [("1000", "ok"), ("100000", "ok"), ("400000", "ok")];
    let status = PROJECT.status();
    status
        .kernel("increment")
        .assert_outcomes("SPIN", &all_pass);
    launch("increment", 1000).says("chose 1000, tuned");
}

#[test]
fn computed_arguments_and_binary_come_from_one_config() {
    launch("tiled", 1000).says("chose 64, tuned");
}

#[test]
fn an_untuned_shape_reuses_a_winner_that_is_valid_for_it() {
    launch("tiled", 3001).says("chose 64, borrowed");
    launch("vector", 2048).says("chose 4, borrowed");
}

#[test]
fn a_shape_that_the_winner_cannot_take_gets_the_default() {
    launch("vector", 1024).says("chose 4, tuned");
    launch("vector", 1023).says("chose 1, default");
}

#[test]
fn a_shape_that_no_config_can_take_is_a_typed_error() {
    let outcome = PROJECT.program().args(["even", "1023"]).fails();
    outcome.says("typed error").says("n % TILE == 0");
}

#[test]
fn a_short_buffer_is_a_typed_error() {
    let outcome = PROJECT.program().args(["tiled", "1000", "999"]).fails();
    outcome.says("typed error").says("`out`").says("999");
}

#[test]
fn a_winner_that_needs_a_forgotten_constraint_is_not_reused_for_other_shapes() {
    launch("forgetful", 512).says("chose 512, tuned");
    launch("forgetful", 192).says("chose 64, default");
}

#[test]
fn each_config_runs_its_own_inline_helper() {
    launch("helped", 256).says("chose 2, tuned");
    launch("helped", 512).says("chose 4, tuned");
}

#[test]
fn mode_off_gives_defaults_at_run_time() {
    let mut program = PROJECT.program();
    program.args(["tiled", "1000"]).env("TUNER_MODE", "off");
    program.succeeds().says("chose 4, default");
}

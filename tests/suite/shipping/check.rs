//! `check`, and the same checks in a build.

use super::{json, only_index, rewrite_index};
use crate::harness::{Project, Run};

#[test]
fn it_counts_the_space_and_reports_mistakes() {
    let project = Project::new("check-host").fixture("scale");
    project.edit(
        "tuner.toml",
        "exhaustive",
        "constraints = ['SPIN > n']\nexhaustive",
    );
    project.cli("check").succeeds().says("2 of 3 configs");
    project
        .cli("check")
        .args(["--arch", "ampere"])
        .fails()
        .says("80,90a");
    project.edit("scale.c", "2 * x[i]", "undeclared");
    project.cli("check").fails().says("undeclared");
    project.edit("tuner.toml", "SPIN > n", "SPUN > n");
    project.cli("check").fails().says("SPUN");
}

#[test]
fn with_no_toolkit_checking_an_architecture_fails() {
    let project = Project::new("check-no-toolkit").fixture("scale_cuda");
    project.cli("check").succeeds().says("was not compiled");
    project
        .cli("check")
        .args(["--arch", "80"])
        .fails()
        .says("was not compiled");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_default_past_a_limit_is_caught_with_no_gpu() {
    let project = Project::new("check-limits")
        .fixture("candidates")
        .with_toolkit();
    project.write("tuner.toml", project.read("heavy.toml"));
    project.edit("tuner.toml", "exhaustive", "shared = '200000'\nexhaustive");
    project.cli("check").args(["--arch", "90"]).succeeds();
    let both = project
        .cli("check")
        .args(["--arch", "80,90", "--json"])
        .fails();
    both.says("200000 bytes of shared memory exceeds the limit of 166912");
    let outcome = |row: usize| json(&both)["results"][row]["configs"][0]["outcome"].clone();
    assert_eq!([outcome(0), outcome(1)], ["over_limit", "ok"]);
    project
        .build_script()
        .env("TUNER_ARCHS", "80")
        .fails()
        .says("166912");

    project.edit("tuner.toml", "default = 8", "default = 1024");
    let outcome = project.cli("check").fails();
    outcome
        .says("registers × 1024 threads exceeds 65,536")
        .says("help:");
}

/// A winner that needs 160,000 bytes of shared memory, as if it had been tuned on an A100.
fn winner_with_large_shared_memory(name: &str) -> Project {
    let project = Project::new(name).fixture("bundle_v1");
    project.edit(
        "tuner.toml",
        "exhaustive",
        "shared = 'SPIN==1000?160000:0'\nexhaustive",
    );
    rewrite_index(
        &project,
        &only_index(&project.root().join("tuned")),
        |index| {
            index["sources"]["shared"] = "SPIN==1000?160000:0".into();
            index["device"]["family"] = "sm_8x".into();
            index["device"]["sm"] = 80.into();
            index["shapes"][0]["verdict"]["winner"]["built"]["target"] = "sm_80".into();
            index["binaries"][2]["built"]["target"] = "sm_80".into();
        },
    );
    project
}

#[test]
fn a_build_warns_of_a_winner_that_a_requested_architecture_cannot_launch() {
    let project = winner_with_large_shared_memory("check-embedded-winner");
    let fitting = project.build_script().env("TUNER_ARCHS", "80").succeeds();
    assert!(fitting.warnings().is_empty(), "{fitting}");
    let outcome = project.build_script().env("TUNER_ARCHS", "86").succeeds();
    outcome
        .says("cannot be launched on sm_86")
        .says("160000 bytes");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_winner_past_a_limit_is_caught_unless_a_constraint_rules_it_out() {
    let project = winner_with_large_shared_memory("check-winner").with_toolkit();
    project.cli("check").succeeds().says("winner SPIN=1000: ok");
    let outcome = project.cli("check").args(["--arch", "86"]).fails();
    outcome
        .says("winner SPIN=1000: over_limit")
        .says("160000 bytes");
    let constraint = "constraints = ['SPIN > 1000 || max_shared >= 160000']\nexhaustive";
    project.edit("tuner.toml", "exhaustive", constraint);
    project.cli("check").args(["--arch", "86"]).succeeds();
}

//! Group kernels without MPI: in a spec, in a build, and tuned from a program.

use crate::harness::{Outcome, Project, Run};

#[test]
fn a_program_tunes_with_its_own_group_and_no_rank_falls_back_alone() {
    let project = Project::new("group-program")
        .fixture("group")
        .fixture("group_program")
        .runtime_features(&["tune"]);
    let both = |outcome: Outcome, choice: &str| {
        outcome
            .says(&format!("rank 0: {choice}"))
            .says(&format!("rank 1: {choice}"));
        outcome
    };
    both(project.cargo("run").succeeds(), "MODE = 0 default").says("only its group can tune it");
    both(project.program().arg("tune").succeeds(), "MODE = 1 tuned");
    both(project.program().succeeds(), "MODE = 1 tuned");
    both(
        project.program().arg("apart").succeeds(),
        "MODE = 0 default",
    )
    .says("not every rank");

    // The next build embeds the winner, so that it needs no cache.
    project.cargo("build").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    both(project.program().succeeds(), "MODE = 1 tuned");
}

#[test]
fn one_process_does_not_tune_a_group_kernel() {
    let project = Project::new("group-alone").fixture("group");
    let outcome = project.cli("retune").arg("--json").succeeds();
    let report = outcome.says("only its group can tune it").report();
    assert_eq!(
        (report.measured, &*report.kernel("reduce").origin),
        (0, "default")
    );
}

#[test]
fn mistakes_in_a_group_kernel_name_their_cause() {
    let project = Project::new("group-mistakes").fixture("group");
    let spec = project.read("tuner.toml");
    for (old, new, words) in [
        ("world > 1", "rank < 4", "may use `world` but not `rank`"),
        (
            "default = 0",
            "default = \"rank\"",
            "may use `world` but not `rank`",
        ),
        (
            "group = true",
            "",
            "only a kernel with `group = true` has it",
        ),
        (
            "group = true\nshapes = [{ n = 100 }]\nconstraints = [\"world > 1\"]",
            "shapes = [{ n = 1 }]",
            "add `group = true`",
        ),
        (
            "scratch = true",
            "scratch = true, rtol = 1",
            "scratch and never compared",
        ),
        (
            "&mut [f32]\"",
            "&mut [f32]\", scratch = true",
            "there is no output to check",
        ),
        (
            "n = 100",
            "n = 100, world = 2",
            "clashes with the built-in name `world`",
        ),
    ] {
        project.write("tuner.toml", spec.replace(old, new));
        project.cli("status").fails().says(words);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_allreduce_is_tuned_by_two_ranks_and_gives_the_right_sums() {
    let project = Project::new("example-allreduce")
        .example("allreduce")
        .runtime_features(&["default", "tune"])
        .with_gpu();
    let outcome = project.cargo("run").succeeds();
    let ends: Vec<_> = outcome
        .stdout
        .lines()
        .filter_map(|line| Some(line.split_once("the sums are right")?.1))
        .collect();
    assert!(
        ends.len() == 2 && ends[0] == ends[1] && ends[0].ends_with("(tuned)"),
        "{outcome}"
    );
}

#[test]
fn a_group_kernel_is_checked_at_a_group_size_where_its_default_is_valid() {
    let project = Project::new("group-check").fixture("group");
    project.edit("tuner.toml", "world > 1", "world == 4");
    project.edit(
        "tuner.toml",
        "default = 0",
        "default = \"4 - world ? 99 : 0\"",
    );
    project
        .cli("check")
        .succeeds()
        .says("4 of 4 configs are valid");
}

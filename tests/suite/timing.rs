//! What a kernel's measured time excludes, and how the budget is kept.

use crate::harness::{Project, Run};

#[test]
fn a_slow_restore_does_not_change_the_ranking() {
    let project = Project::logged("slow-restore");
    // Restoring 32 MB takes many times as long as the slowest candidate.
    project.edit("tuner.toml", "len = \"1\"", "len = \"1 << 23\", fill = 0");
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9", "0, 1, 5");
    let report = project.retune();
    let result = report.kernel("logged");
    assert_eq!(result.winner("C"), "5");
    assert!(
        result.default_time_us.unwrap() > 2.0 * result.time_us.unwrap(),
        "{result:?}"
    );
}

#[test]
fn the_budget_is_a_deadline_and_only_a_larger_one_continues_the_search() {
    let project = Project::logged("deadline");
    project.edit(
        "tuner.toml",
        "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]",
        &format!("{:?}", (0..500).collect::<Vec<_>>()),
    );
    project.edit(
        "logged.c",
        "spin(candidate == 5 ? 1000 : 300000)",
        "usleep(candidate ? 20000 + 20 * candidate : 90000)",
    );
    let tried = |budget| {
        project
            .build_script()
            .env("TUNER_BUDGET", budget)
            .succeeds();
        project.journalled_trials().len()
    };
    // Each trial sleeps for at least 40 ms, so a search that kept to 5 s tried at most 125.
    let first = tried("5s");
    assert!((2..=125).contains(&first), "{first}");
    assert_ne!(project.status().kernel("logged").winner("C"), "0");
    assert_eq!(tried("5s"), first);
    assert!(tried("9s") > first);
}

#[test]
fn a_candidate_that_is_running_at_the_deadline_is_stopped_and_not_blamed() {
    let project = Project::logged("stopped-at-deadline");
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9", "0, 5");
    project.arm("STALL", 5);
    project.build_script().env("TUNER_BUDGET", "4s").succeeds();
    assert_eq!(project.journalled_trials(), [(0, "ok".into())]);
    assert_eq!(project.retune().kernel("logged").winner("C"), "5");
}

#[test]
fn candidates_with_one_binary_are_run_once_and_the_default_wins() {
    let project = Project::logged("twins");
    project.edit("tuner.toml", "value = \"C\"", "value = \"0\"");
    project.edit("logged.c", "note(candidate)", "note(candidate + 0 * C)");
    let report = project.retune();
    let result = report.kernel("logged");
    assert_eq!(
        (result.trials.len(), result.winner("C").as_str()),
        (10, "0")
    );
    assert!(
        result
            .trials
            .iter()
            .all(|trial| trial.time_us == result.trials[0].time_us)
    );
}

#[test]
fn budget_that_later_shapes_do_not_use_goes_to_the_first_shape() {
    let project = Project::logged("leftover-budget");
    project.edit(
        "tuner.toml",
        "exhaustive",
        "shapes = { n = [1, 2, 3, 4] }\nborrow = false\nexhaustive",
    );
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9", "0, 5");
    project.arm("STALL", 5);
    project.build_script().env("TUNER_BUDGET", "20s").succeeds();
    assert_eq!(
        project.status().kernel_at("logged", "n", 1).winner("C"),
        "5"
    );
}

//! The search of a range, on a host kernel whose best path at each size is known.

use std::collections::BTreeSet;

use serde_json::Value;

use super::choices;
use crate::harness::{Project, Run};

/// The times in copy.c.
fn duration_us(path: usize, n: i64) -> f64 {
    let (size, is_aligned) = (n as f64, n % 64 == 0);
    match path {
        0 => 300.0 + size / 100.0,
        1 => 60.0 + size / 10.0,
        2 => 140.0 + size / 50.0,
        3 => 260.0 + size / 300.0,
        _ if is_aligned => 100.0 + size / 500.0,
        _ => 400.0 + size / 50.0,
    }
}

fn switch_points(name: &str) -> Project {
    let project = Project::new(name).fixture("switch_points");
    project.edit("tuner.toml", "args", "budget = '10m'\nargs");
    project
}

/// The same, with `flaw` as a statement that runs after the copy.
fn flawed(name: &str, flaw: &str) -> Project {
    let project = switch_points(name);
    project.edit("copy.c", "// FLAW", flaw);
    project
}

/// The same, with one more field, which is an `int` of the kernel. `end` replaces the end of `shapes`.
fn flawed_with_field(name: &str, flaw: &str, field: &str, end: &str) -> Project {
    let project = flawed(name, flaw);
    let parameters = format!("x, long long n, int {field}");
    project.edit("copy.c", "x, long long n", &parameters);
    project.edit("tuner.toml", "100_000 }", end);
    let arg = format!("\"i64\" }}, {{ name = '{field}', type = 'i32' }},");
    project.edit("tuner.toml", "\"i64\" },", &arg);
    project
}

/// The only rule in what `retune` prints.
fn retune(project: &Project) -> Value {
    let outcome = project.cli("retune").arg("--json").succeeds();
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["rules"][0].take()
}

/// The paths that `rule` names, beside the default.
fn paths(rule: &Value) -> BTreeSet<usize> {
    let lines = rule["lines"].as_array().unwrap().iter();
    let path = |line: &Value| line.as_str()?.split_once("PATH=")?.1.parse().ok();
    lines.filter_map(path).collect()
}

#[test]
fn a_build_finds_the_switch_points_and_the_path_for_aligned_sizes() {
    let project = switch_points("switch-points");
    project.edit(
        "tuner.toml",
        "[kernel.copy]",
        "[tuning]\nbuild_budget = '10m'\n[kernel.copy]",
    );
    let ragged = (0..=115).map(|step| (step as f64 / 10.0).exp() as i64);
    let sizes =
        Vec::from_iter(ragged.flat_map(|n| [n, (n / 64).max(1) * 64, (n / 32).max(1) * 32]));
    let choices = choices(&project, &sizes);
    assert_eq!(choices.len(), sizes.len());
    for (&n, (path, origin)) in sizes.iter().zip(choices) {
        let best = (0..5).map(|it| duration_us(it, n)).fold(f64::MAX, f64::min);
        assert!(
            duration_us(path, n) <= 1.15 * best,
            "PATH {path} at {n}: {}",
            project.generated()
        );
        assert_eq!(origin, "tuned");
    }
    assert_eq!(super::choices(&project, &[100_001])[0].1, "borrowed");
    project
        .cli("status")
        .arg("--check")
        .succeeds()
        .says("n % 64 == 0");
    assert_eq!(project.retune().measured, 0);
}

#[test]
fn a_config_that_is_wrong_in_a_part_of_the_range_serves_none_of_it() {
    let flaws = [
        ("at-the-large-end", "PATH == 3 && n > 99990", 3),
        ("at-the-small-end", "PATH == 1 && n == 1", 1),
        ("at-odd-sizes", "PATH == 2 && n % 2", 2),
        ("on-large-inputs", "PATH == 4 && x[0] * x[0] > 4", 4),
    ];
    for (name, condition, path) in flaws {
        let project = flawed(
            &format!("wrong-{name}"),
            &format!("if ({condition}) out[n - 1] += 1e3;"),
        );
        let paths = paths(&retune(&project));
        assert!(
            !paths.contains(&path) && paths.len() >= 2,
            "{name}: {paths:?}"
        );
    }
}

#[test]
fn a_config_that_crashes_in_a_part_of_the_range_fails_no_build() {
    let project = flawed(
        "crash-in-range",
        "if (PATH == 3 && n > 65536) __builtin_trap();",
    );
    let paths = paths(&retune(&project));
    assert!(!paths.contains(&3) && paths.contains(&1), "{paths:?}");
}

#[test]
fn the_default_stays_where_a_wrong_config_would_pass() {
    let project = flawed(
        "empty-in-range",
        "if (n > 5000) memset(out, 0, n * sizeof *out);",
    );
    let outcome = project.build_script().succeeds();
    assert_eq!(outcome.says("`out` is all zeros").warnings().len(), 1);
    let choices = choices(&project, &[10, 5001, 6400, 99_999]);
    assert_eq!(Vec::from_iter(choices.iter().map(|it| it.0)), [1, 0, 0, 0]);
}

#[test]
fn a_rule_keeps_to_max_binaries_and_a_change_compiles_nothing() {
    let project = switch_points("max-binaries");
    project.edit("tuner.toml", "args", "max_binaries = 2\nargs");
    assert_eq!(paths(&retune(&project)).len(), 2);

    let binaries = || {
        project
            .cache()
            .join("v1/binaries")
            .read_dir()
            .unwrap()
            .count()
    };
    let before = binaries();
    project.edit("tuner.toml", "max_binaries = 2", "max_binaries = 4");
    project
        .cli("status")
        .arg("--check")
        .fails()
        .says("`max_binaries` changed");
    assert_eq!((paths(&retune(&project)).len(), binaries()), (4, before));
}

#[test]
fn a_range_that_does_not_fit_in_memory_is_tuned_as_far_as_it_fits() {
    let project = switch_points("range-too-large");
    // The kernel reads the start of `x`, whose length leaps beyond any memory.
    let len = "len = \"n > 20000 ? n * 10000000 : n\"";
    project.edit(
        "tuner.toml",
        "&[f32]\", len = \"n\"",
        &format!("&[f32]\", {len}"),
    );
    let build = project.build_script().succeeds();
    build
        .says("`copy` is tuned only where")
        .says("do not fit in memory");
    let choices = choices(&project, &[10, 15_001, 50_001]);
    assert_eq!(choices[..2], [(1, "tuned".into()), (3, "tuned".into())]);
    assert_ne!(choices[2].1, "tuned");
}

#[test]
fn shapes_that_differ_only_in_same_across_run_one_config() {
    let project = switch_points("same-across");
    project.edit("tuner.toml", "args", "same_across = ['n']\nargs");
    let choices = choices(&project, &[1, 64, 1000, 6400, 99_999, 300_000]);
    let paths = BTreeSet::from_iter(choices.iter().map(|it| it.0));
    assert_eq!(paths.len(), 1, "{choices:?}");
}

#[test]
fn a_search_that_was_cut_short_says_so_and_the_next_build_goes_on() {
    let project = switch_points("range-cut-short");
    let cut = "[tuning]\nbuild_budget = '1ms'\n[kernel.copy]";
    project.edit("tuner.toml", "[kernel.copy]", cut);
    project.build_script().succeeds().says("cut short");
    project.cli("status").arg("--check").fails();

    project.edit("tuner.toml", "1ms", "10m");
    project.build_script().succeeds().never_says("cut short");
    project
        .cli("status")
        .arg("--check")
        .succeeds()
        .says("PATH=4");
    let fresh = project.cli("retune").args(["--fresh", "--json"]).succeeds();
    assert!(fresh.report().measured > 50);
}

#[test]
fn a_default_that_alone_differs_is_named() {
    let project = flawed("odd-default-in-range", "if (PATH == 0) out[0] += 1;");
    project.cli("retune").succeeds().says("is the odd one out");
}

#[test]
fn a_shipped_rule_serves_a_machine_that_has_tuned_nothing() {
    let project = switch_points("shipped-rule");
    retune(&project);
    let tuned = choices(&project, &[10, 3001, 6400, 99_999]);
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let project = project.env("TUNER_MODE", "require");
    let shipped = choices(&project, &[10, 3001, 6400, 99_999]);
    for (tuned, shipped) in tuned.iter().zip(&shipped) {
        assert_eq!((shipped.0, &*shipped.1), (tuned.0, "shipped"));
    }
    assert!(project.journal().is_none());
}

#[test]
fn builds_that_are_each_too_short_for_a_range_come_to_an_end() {
    let project = switch_points("range-never-done");
    project.edit("copy.c", "+ duration_us(n)", "+ 30000 + duration_us(n)");
    project.edit("tuner.toml", "10m", "1s");
    let cut = "[tuning]\nbuild_budget = '300ms'\n[kernel.copy]";
    project.edit("tuner.toml", "[kernel.copy]", cut);
    let builds = (0..30).map(|_| project.build_script().succeeds());
    let mut last = builds.filter(|it| !it.stdout.contains("search-was-cut-short"));
    let last = last.next().expect("every build asks for another");
    last.never_says("The next build goes on");
}

#[test]
fn a_constraint_that_excludes_a_configs_failures_lets_it_serve_the_rest() {
    let flaw = "if (PATH == 4 && n % 64) out[0] += 1;";
    let project = flawed("constraint-added-to-range", flaw);
    assert!(!paths(&retune(&project)).contains(&4));
    let constraint = "constraints = ['PATH != 4 || n % 64 == 0']\nargs";
    project.edit("tuner.toml", "args", constraint);
    project.build_script().succeeds();
    let status = project.cli("status").arg("--check").succeeds();
    status.says("PATH=4");

    project.edit("tuner.toml", constraint, "args");
    let status = project.cli("status").succeeds();
    status.never_says(": PATH=4");
}

#[test]
fn a_gap_in_the_sizes_ends_the_climb_only_if_the_shape_beyond_it_is_slow() {
    let gaps = "[{ n = { from = 4096, to = 8192 } }, { n = [1] }]";
    let project = switch_points("gap-in-range");
    project.edit("tuner.toml", "{ n = { from = 1, to = 100_000 } }", gaps);
    let outcome = project.cli("retune").succeeds();
    outcome.says("PATH=4").never_says("tuned only where");

    project.edit("tuner.toml", "10m", "5s");
    project.edit("copy.c", "// FLAW", "while (n > 1) now_us();");
    let outcome = project.cli("retune").succeeds();
    outcome.says("larger shapes take too long to measure");
}

#[test]
fn a_listed_shape_that_never_ends_keeps_no_build_past_its_deadline() {
    let project = flawed("endless-listed-shape", "while (n > 50000) now_us();");
    let shapes = "[{ n = { from = 1, to = 6400 } }, { n = [50001] }]";
    project.edit("tuner.toml", "{ n = { from = 1, to = 100_000 } }", shapes);
    let cut = "[tuning]\nbuild_budget = '8s'\n[kernel.copy]";
    project.edit("tuner.toml", "[kernel.copy]", cut);
    project.build_script().succeeds().says("cut short");
}

#[test]
fn a_default_that_is_not_deterministic_gives_way_to_slower_configs() {
    let flaw = "static int runs; if (PATH == 0 && runs++ % 2) out[0] *= 1.0000002f;";
    let project = flawed("unsteady-default-in-range", flaw);
    project.edit("copy.c", "300 + n / 100.0", "10");
    project.edit("tuner.toml", "args", "deterministic = true\nargs");
    let outcome = project.cli("retune").succeeds();
    outcome.says("PATH=1").never_says("the default");
}

#[test]
fn a_range_fails_the_check_only_if_time_kept_other_configs_from_running() {
    let project = switch_points("only-defaults-in-range");
    project.edit("tuner.toml", "10m", "1ms");
    project.cli("retune").succeeds();
    let status = project.cli("status").arg("--check").fails();
    status.says("time ran out before any config but the default had run");

    let project = flawed("one-config-in-range", "while (n > 1) now_us();");
    project.edit("tuner.toml", "10m", "20s");
    project.edit("tuner.toml", "0, 1, 2, 3, 4", "0");
    project.edit("tuner.toml", "100_000", "5001, step = 5000");
    project.cli("retune").succeeds().says("tuned only where");
    project.cli("status").arg("--check").succeeds();
}

#[test]
fn a_field_that_is_0_and_no_size_is_measured_and_checked() {
    let flaw = "if (PATH == 3 && !causal && n > 50000) out[0] += 1;";
    let end = "100_000 }, causal = [0, 1]";
    let project = flawed_with_field("switch-in-range", flaw, "causal", end);
    let paths = paths(&retune(&project));
    assert!(!paths.contains(&3) && paths.contains(&1), "{paths:?}");
}

#[test]
fn each_of_a_fields_few_values_is_checked_at_the_largest_size() {
    let flaw = "if (PATH == 3 && mode == 1 && n > 90000) out[0] += 1;";
    let end = "99_999 }, mode = [0, 1, 2]";
    let project = flawed_with_field("corner-of-range", flaw, "mode", end);
    let paths = paths(&retune(&project));
    assert!(!paths.contains(&3) && paths.contains(&1), "{paths:?}");
}

#[test]
fn the_default_runs_at_shapes_too_slow_to_check_though_their_buffers_are_small() {
    let flaw =
        "for (double until = now_us() + work * (PATH == 1 ? 20 : 100); now_us() < until;) {}";
    let project = flawed("slow-with-small-buffers", flaw);
    project.edit(
        "copy.c",
        "const float *x, long long n) {",
        "const float *x, long long work) {\n    const long long n = 8;",
    );
    project.edit("tuner.toml", "len = \"n\"", "len = 8");
    project.edit("tuner.toml", "'10m'", "'8s'");
    project.edit(
        "tuner.toml",
        "from = 1, to = 100_000",
        "from = 0, to = 1_000_000",
    );
    project.cli("retune").succeeds().says("take too long");
    assert_eq!(choices(&project, &[999_999])[0].0, 0);
}

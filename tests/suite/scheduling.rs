//! How shapes share compiles and kernels share a build's time, and what is said when time runs out.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Project, Run};

/// `MODE` 5 is the fastest by far.
const KERNEL: &str = r#"
#include "spin.h"
void NAME(float *y, const float *x, int n) {
    spin(MODE == 5 ? 0 : 100000 + MODE);
    for (int i = 0; i < n; i++) y[i] = 3 * x[i];
}
"#;

/// A compiler that logs each config of `slow.c` but the default, and then runs the script `delay`.
const COMPILER: &str = r#"#!/bin/sh
here=$(dirname "$0")
case " $* " in *" -c "*)
    if [ -e slow.c ] && grep 'define MODE.*[1-9]' tuner_unit.c >> "$here/compiled"; then
        . "$here/delay"
    fi
esac
exec cc "$@"
"#;

/// The table of a kernel in `name`.c, with these `keys`.
fn kernel(project: &Project, name: &str, keys: &str) -> String {
    project.write(format!("{name}.c"), KERNEL.replace("NAME", name));
    format!(
        r#"[kernel.{name}]
source = "{name}.c"
{keys}
args = [
  {{ name = "y", type = "&mut [f32]", len = "n" }},
  {{ name = "x", type = "&[f32]", len = "n" }},
  {{ name = "n", type = "i32" }},
]
params.MODE = {{ values = [0, 1, 2, 3, 4, 5], default = 0 }}
"#
    )
}

/// A package in which a challenger of the kernel `slow` takes `seconds` to compile.
fn slow_compiles(name: &str, seconds: u32) -> Project {
    let project = Project::new(name);
    let compiler = project.scratch("cc");
    project.write(&compiler, COMPILER);
    std::fs::set_permissions(&compiler, PermissionsExt::from_mode(0o755)).unwrap();
    delay(&project, seconds);
    project.env("CC", compiler)
}

fn delay(project: &Project, seconds: u32) {
    project.write(project.scratch("delay"), format!("sleep {seconds}\n"));
}

fn sizes(count: usize) -> String {
    let sizes = Vec::from_iter((0..count).map(|at| 1000 + 100 * at));
    format!("shapes = {{ n = {sizes:?} }}")
}

fn cut_short(project: &Project, kernel: &str) -> Value {
    project.status().kernel(kernel).rest["cut_short"].clone()
}

#[test]
fn a_compile_that_outlasts_a_shapes_part_of_the_budget_serves_all_shapes() {
    let project = slow_compiles("slow-compiles", 2);
    let keys = format!("budget = '90s'\nborrow = false\n{}", sizes(48));
    project.write("tuner.toml", kernel(&project, "slow", &keys));
    let outcome = project.cli("retune").arg("--json").succeeds();
    for result in &outcome.never_says("cut short").report().results {
        assert_eq!((result.trials.len(), &*result.winner("MODE")), (6, "5"));
        assert_eq!(result.rest["confirmed"], true);
    }
    assert_eq!(project.read(project.scratch("compiled")).lines().count(), 5);
    project.cli("status").arg("--check").succeeds();
}

#[test]
fn a_search_that_ran_only_the_default_says_so_and_fails_the_check() {
    let project = slow_compiles("only-the-default", 60);
    let keys = format!("budget = '2s'\n{}", sizes(1));
    project.write("tuner.toml", kernel(&project, "slow", &keys));
    let build = project.build_script().succeeds();
    build.says(
        "the search of `slow` was cut short after 1 of 6 configs, before any but the default",
    );
    build.never_says("changes nothing");
    let status = project.cli("status").arg("--check").fails();
    status.says("its search was cut short by its `budget` after 1 of 6 configs");
    let cut = cut_short(&project, "slow");
    assert_eq!(cut["configs_tried"], 1);
    assert!(cut["only_default"] == true && cut["budget_spent"] == true);

    delay(&project, 0);
    project.cli("retune").arg("--budget=10m").succeeds();
    assert!(cut_short(&project, "slow").is_null());
    project.cli("status").arg("--check").succeeds();
}

#[test]
fn one_kernel_leaves_the_next_its_time_and_the_next_cargo_build_goes_on() {
    let project = slow_compiles("build-budget", 600);
    let tables = ["slow", "then"].map(|name| kernel(&project, name, &sizes(1)));
    let tuning = "[tuning]\nbudget = '10m'\nbuild_budget = '16s'\n";
    project.write("tuner.toml", tuning.to_owned() + &tables.concat());
    let build = || project.cargo("build").arg("--verbose").succeeds();
    build().says("the search of `slow` was cut short");
    assert_eq!(project.status().kernel("then").winner("MODE"), "5");
    assert_eq!(cut_short(&project, "slow")["budget_spent"], false);

    delay(&project, 0);
    build().never_says("was cut short after");
    assert_eq!(project.status().kernel("slow").winner("MODE"), "5");
    build().says("Fresh build-budget");
}

#[test]
fn shapes_that_time_did_not_reach_are_named_and_tuned_later() {
    let project = Project::new("unreached-shapes");
    project.write("tuner.toml", kernel(&project, "k", &sizes(3)));
    let build = project.build_script().env("TUNER_BUDGET", "1ms").succeeds();
    build.says("cut short at 3 of 3 shapes, after 0 to 1 of 6 configs");
    let status = project.cli("status").arg("--check").fails();
    status.says("its search was cut short before it reached this shape");
    let results = project.status().results;
    assert_eq!(results.iter().flat_map(|it| &it.trials).count(), 1);

    let build = project.build_script().env("TUNER_BUDGET", "10m").succeeds();
    assert!(build.warnings().is_empty(), "{build}");
    let results = project.status().results;
    assert!(results.iter().all(|it| it.winner("MODE") == "5"));
}

#[test]
fn a_winner_that_there_was_no_time_to_confirm_is_not_used() {
    let project = Project::new("unconfirmed");
    let keys = format!("timeout = '10m'\n{}", sizes(1));
    project.write("tuner.toml", kernel(&project, "k", &keys));
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5", "0, 5");
    // Only the confirmation has such large inputs.
    let hold = project.scratch("hold");
    let stall = format!("while (MODE && x[i] > 8 && !access({hold:?}, F_OK)) usleep(1000);");
    project.edit(
        "k.c",
        "y[i] = 3 * x[i];",
        &format!("{{ {stall} y[i] = 3 * x[i]; }}"),
    );
    project.edit("k.c", "void", "#include <unistd.h>\nvoid");
    project.write(&hold, "");
    // The tuner's own routines compile here, where they take nothing from the short budget.
    project.cli("retune").arg("--trials=1").succeeds();
    project
        .cli("retune")
        .arg("--budget=8s")
        .succeeds()
        .says("no time left to confirm the fastest");
    assert_eq!(project.status().kernel("k").winner("MODE"), "0");

    std::fs::remove_file(hold).unwrap();
    let report = project.retune();
    assert_eq!(
        (report.measured, &*report.kernel("k").winner("MODE")),
        (0, "5")
    );
}

/// Only `way` 5 is fast. It logs each run on the large inputs of a confirmation.
const LEADER: &str = r#"
#include <stdio.h>
#include "spin.h"
void slow(float *y, const float *x, int n, int way) {
    spin(way == 5 ? 0 : 300000 + MODE);
    int is_large = 0;
    for (int i = 0; i < n; i++) y[i] = 3 * x[i], is_large |= x[i] > 8;
    if (way == 5 && is_large) {
        FILE *log = fopen(LOG, "a");
        fputc('.', log), fclose(log);
    }
}
"#;

#[test]
fn a_leader_is_confirmed_while_a_compile_runs() {
    let project = slow_compiles("checked-ahead", 0);
    let keys = "shapes = { n = [64] }\nborrow = false\nconstraints = ['MODE == 0 || way == 0']";
    let table = kernel(&project, "slow", keys).replace("0, 1, 2, 3, 4, 5", "0, 1");
    let table = table.replace("i32\" },", "i32\" }, { name = \"way\", type = \"i32\" },");
    let ways = |ways: Vec<i32>| format!("{table}params.way = {{ values = {ways:?}, default = 0 }}");
    let log = project.scratch("log");
    project.write("slow.c", LEADER.replace("LOG", &format!("{log:?}")));
    // This search finds the leader and confirms it. The next one starts with it, as its prior.
    project.write("tuner.toml", ways(vec![0, 5]));
    project.cli("retune").arg("--budget=10m").succeeds();
    std::fs::remove_file(&log).unwrap();

    // Now the compile of `MODE` 1 ends only once the leader is being confirmed.
    let wait = format!("until [ -e {log:?} ]; do sleep 0.1; done");
    project.write(project.scratch("delay"), wait);
    project.edit("slow.c", "300000", "300001");
    project.write("tuner.toml", ways((0..24).collect()));
    let outcome = project
        .cli("retune")
        .args(["--budget=2m", "--json"])
        .succeeds();
    let report = outcome.report();
    let result = report.kernel("slow");
    assert_eq!((result.trials.len(), &*result.winner("way")), (25, "5"));
    assert_eq!(result.rest["confirmed"], true);
}

#[test]
fn configs_that_need_no_compile_are_tried_while_the_compilers_are_busy() {
    let project = slow_compiles("cheap-first", 0);
    let table = kernel(&project, "slow", "shapes = { n = [64] }\nbudget = '2m'");
    let table = table.replace("i32\" },", "i32\" }, { name = \"way\", type = \"i32\" },");
    let ways = "params.way = { values = [0, 1, 2, 3], default = 0 }";
    project.write("tuner.toml", table + ways);
    project.edit("slow.c", "int n)", "int n, int way)");
    // No other `MODE` compiles until the default's has been tried in all four ways.
    let wait = r#"for tenth in $(seq 200); do
    [ "$(cat "$TUNER_CACHE_DIR"/v1/journals/*/* | grep -c '{"trial"')" -ge 4 ] && break
    sleep 0.1
done"#;
    project.write(project.scratch("delay"), wait);
    project.retune();
    let journal = project.read(project.journal().unwrap());
    let mut first = journal
        .lines()
        .filter(|it| it.contains(r#"{"trial""#))
        .take(4);
    assert!(first.all(|it| it.contains(r#""MODE":0"#)), "{journal}");
}

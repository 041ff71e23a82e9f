//! A failure is held only against the candidate that caused it.

use std::process::Command;
use std::time::Duration;

use super::{On, mocked, project, table};
use crate::harness::{Run, eventually};

#[test]
fn what_a_candidate_leaves_behind_harms_no_other() {
    let edits = [
        ("kernels.c'", "leaks.c'\nflags = ['-pthread', '-lm']"),
        ("'&mut [f32]',", "'&mut [f32]', rtol = 0, atol = 0,"),
        ("n = 1000", "n = [1000, 2000]"),
        ("[0, 2, 1]", "[0, 2, 1, 3]"),
    ];
    let tables = ["rounding_mode", "running_thread", "no_memory_left"].map(|it| table(it, &edits));
    for tuning in project("leaks", On::Host, &tables).retune().results {
        assert_eq!(tuning.winner("MODE"), "1", "{tuning:#?}");
        for mode in ["0", "1", "3"] {
            assert_eq!(tuning.trial("MODE", mode).outcome, "ok", "{tuning:#?}");
        }
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_failure_among_samples_that_were_queued_together_harms_no_other() {
    for flaw in ["wrong", "crashed"] {
        let project = mocked(&format!("race-{flaw}"), "[1, 2, 8]").env("LATE_FLAW", flaw);
        let report = project.retune();
        let scale = report.kernel("scale");
        scale.assert_outcomes("STAGES", &[("1", flaw), ("2", "ok"), ("8", "ok")]);
        assert_eq!(scale.time_us.map(f64::round), Some(208.0));
        assert_eq!(scale.default_time_us.map(f64::round), Some(808.0));
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_what_a_module_holds_from_another_shape_passes_no_check() {
    let project = mocked("stale-tail", "[1, 2, 8]").env("STALE_TAIL", "1");
    let variable = "__device__ float staged[1024];\nextern";
    project.edit("scale.kernel", "extern", variable);
    project.edit("scale.kernel", "out[i] =", "out[i] = staged[i % 1024] =");
    project.edit("tuner.toml", "{ n = 1000 }", "{ n = 1024 }, { n = 1000 }");
    project.edit("tuner.toml", "\"&[f32]\"", "'&[f32]', fill.expr = 'i + 1'");
    let report = project.retune();
    let [round, ragged] = [1024, 1000].map(|n| report.kernel_at("scale", "n", n));
    ragged.assert_outcomes("STAGES", &[("1", "wrong"), ("2", "ok"), ("8", "ok")]);
    assert_eq!(round.winner("STAGES"), "1");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_module_with_no_array_is_loaded_once_in_a_worker() {
    let project = mocked("loads", "[1, 8]").env("NOTE_LOADS", "1");
    project.edit("scale.kernel", "extern", "__device__ int one = 1;\nextern");
    project.edit("scale.kernel", "FACTOR *", "one * FACTOR *");
    assert_eq!(project.retune().kernel("scale").rest["reusable"], true);
    // Both configs are loaded for the search, and for the long run and the probes.
    assert_eq!(project.read("../loads").lines().count(), 4);
}

#[test]
fn runs_that_outlast_the_timeout_only_together_are_no_hang() {
    let effort = "budget = '60s'\ntimeout = '500ms'\nexhaustive";
    let tables = [table("slow_spell", &[("exhaustive", effort)])];
    let report = project("slow-spell", On::Host, &tables).retune();
    let tuning = report.kernel("slow_spell");
    assert_eq!(tuning.winner("MODE"), "2", "{tuning:#?}");
}

#[test]
fn a_default_that_alone_differs_is_named() {
    let tables = [
        table("wrong_default", &[("[0, 2, 1]", "[0, 2, 1, 3]")]),
        table("all_differ", &[]),
    ];
    let project = project("odd-default", On::Host, &tables);
    let build = project.build_script().succeeds();
    build
        .says("the default config of `wrong_default` with n = 1000 is the odd one out")
        .says("name a `reference`")
        .never_says("all_differ`");
    assert_eq!(project.status().kernel("wrong_default").winner("MODE"), "0");
}

#[test]
fn time_in_which_the_tuner_was_stopped_is_charged_to_no_one() {
    let edits = [
        ("kernels.c'", "stops.c'\ntimeout = '1s'"),
        ("n = 1000", "n = 10"),
    ];
    let project = project("stopped", On::Host, &[table("stops", &edits)]);
    // MODE 2 stops the tuner and itself the first time that it runs, as a frozen container would.
    project.write(
        "stops.c",
        r#"#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "spin.h"
void stops(float *y, const float *x, int n) {
    FILE *note = MODE == 2 ? fopen("stopped", "wx") : NULL;
    if (note) {
        fprintf(note, "%d %d\n", getpid(), getppid());
        fclose(note);
        kill(getppid(), SIGSTOP);
        raise(SIGSTOP);
    }
    spin(MODE == 2 ? 1000 : 400000);
    for (int i = 0; i < n; i++) y[i] = x[i];
}"#,
    );
    let note = project.root().join("stopped");
    let report = std::thread::scope(|scope| {
        let retune = scope.spawn(|| project.retune());
        let read = || std::fs::read_to_string(&note).unwrap_or_default();
        eventually("the stop", || read().ends_with('\n'));
        std::thread::sleep(Duration::from_millis(1500));
        let mut resume = Command::new("sh");
        resume.args(["-c", "kill -CONT $0", &read()]).succeeds();
        retune.join().unwrap()
    });
    let tuning = report.kernel("stops");
    assert_eq!(tuning.winner("MODE"), "2", "{tuning:#?}");
    assert!(tuning.trial("MODE", "2").time_us < Some(1e6), "{tuning:#?}");
}

#[test]
fn a_mistake_in_one_table_does_not_stop_retune_for_the_others() {
    let chained = ("exhaustive", "constraints = ['9 >= MODE >= 2']\nexhaustive");
    let tables = [
        table("tiny_shape", &[("kernels.c", "missing.c")]),
        table("all_differ", &[chained]),
        table("flawless", &[]),
    ];
    let project = project("broken-table", On::Host, &tables);
    let retune = project.cli("retune").arg("--json").fails();
    retune
        .says(r#""kernel": "tiny_shape""#)
        .says("missing.c")
        .says("&&");
    assert_eq!(retune.report().kernel("flawless").origin, "tuned");
    project
        .cli("retune")
        .args(["--kernel", "flawless"])
        .succeeds();
    project.build_script().fails().says("missing.c");
}

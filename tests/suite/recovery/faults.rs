//! Which ways of exiting make a host variant a suspect, which the next start does not run.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use super::{BEST, HOST, Install, NEXT_BEST, SUSPECTED, built, linger, stop};
use crate::harness::{Project, Run, files_in};

#[test]
fn a_fault_in_a_first_launch_makes_only_that_variant_a_suspect() {
    let install = Install::of(&HOST);
    assert_eq!(install.dies("b=0 a=1").status.signal(), Some(11));
    install.assert_choices(SUSPECTED, BEST);
    install
        .steps("no-init a=1 choice")
        .succeeds()
        .says("suspect");
}

#[test]
fn a_fault_after_successful_launches_is_caught_too() {
    let install = Install::of(&HOST);
    install.dies("a=0 a=0 b=0 a=1");
    install.assert_choices(SUSPECTED, BEST);
}

#[test]
fn a_fault_on_a_thread_that_a_kernel_started_is_blamed_on_the_kernel() {
    let install = Install::of(&HOST);
    install.dies("a=0 b=0 b=4");
    install.assert_choices(BEST, SUSPECTED);
}

#[test]
fn exits_that_no_kernel_caused_leave_no_suspect_and_no_crash_mark() {
    let install = Install::of(&HOST);
    install.steps("a=0 b=0").succeeds();
    for (end, signal) in [
        ("exit=3", None),
        ("panic", None),
        ("abort", Some(6)),
        ("segfault", Some(11)),
    ] {
        let outcome = install.dies(&format!("a=0 b=0 {end}"));
        assert_eq!(outcome.status.signal(), signal, "{outcome}");
        install.assert_choices(BEST, BEST);
    }
    assert_eq!(files_in(&install.cache().join("v1/marks")).len(), 0);
}

#[test]
fn stop_signals_in_a_first_launch_never_make_a_suspect() {
    let install = Install::of(&HOST);
    for (signal, number) in [("TERM", 15), ("INT", 2), ("ABRT", 6)] {
        for _ in 0..3 {
            // A shell starts its background jobs with Ctrl-C ignored.
            let mut command = install.here(HOST.command("env"));
            command
                .arg("--default-signal")
                .arg(HOST.program().get_program())
                .arg("a=2");
            assert_eq!(stop(linger(command), signal).signal(), Some(number));
        }
        install.assert_choices(BEST, BEST);
    }
}

#[test]
fn only_three_sigkills_in_a_row_make_a_suspect() {
    let install = Install::of(&HOST);
    let kill = |times| (0..times).for_each(|_| _ = stop(linger(install.steps("a=2")), "KILL"));
    kill(2);
    install.steps("a=0").succeeds();
    kill(2);
    install.assert_choices(BEST, BEST);
    kill(1);
    install.assert_choices(SUSPECTED, BEST);
}

#[test]
fn two_processes_at_once_do_not_take_each_other_for_a_crash() {
    let install = Install::of(&HOST);
    let launching: Vec<_> = (0..4).map(|_| linger(install.steps("a=2"))).collect();
    install.assert_choices(BEST, BEST);
    for mut child in launching {
        assert!(child.wait().unwrap().success());
    }
    install.assert_choices(BEST, BEST);
}

#[test]
fn a_reported_fault_counts_once_the_process_is_dead() {
    let install = Install::of(&HOST);
    install.steps("report").succeeds().says("reported: false");
    let mut child = linger(install.steps("b=0 a=0 report pause"));
    install.assert_choices(BEST, BEST);
    assert!(child.wait().unwrap().success());
    install.assert_choices(SUSPECTED, BEST);
}

#[test]
fn it_runs_with_no_usable_cache() {
    let install = Install::of(&HOST);
    let file = install.folder.path().join("a-file");
    std::fs::write(&file, "").unwrap();
    let mut steps = install.steps("a=0 choice n=64 retune choice");
    let outcome = steps.env("TUNER_CACHE_DIR", file).succeeds();
    assert_eq!(
        outcome.stdout.matches(&format!("a: {BEST}")).count(),
        2,
        "{outcome}"
    );
}

#[test]
fn a_suspect_is_listed_and_stays_out_of_builds_until_a_fresh_retune() {
    let project = built(Project::new("recovery-builds").fixture("recovery"));
    let suspects = || {
        let status = project.cli("status").arg("--json").succeeds();
        serde_json::from_str::<Value>(&status.stdout).unwrap()["suspects"].take()
    };
    assert_eq!(suspects(), json!([]));
    project.program().args(["n=640", "a=1"]).outcome();
    let [suspect]: [Value; 1] = serde_json::from_value(suspects()).unwrap();
    assert_eq!(
        ["kernel", "config", "shape"].map(|key| suspect[key].clone()),
        [json!("a"), json!({ "SPIN": 1000 }), json!({ "n": 640 })]
    );
    project.cli("status").succeeds().says("SIGSEGV");

    // With no cache at run time, only the build can have made the switch.
    let next_build_runs = |config: &str| {
        project.cargo("build").succeeds();
        let mut program = project.program();
        program
            .arg("choice")
            .env("TUNER_CACHE_DIR", project.scratch("empty"));
        program.succeeds().says(&format!("a: {config}"));
    };
    next_build_runs(NEXT_BEST);
    assert_eq!(project.retune().kernel("a").winner("SPIN"), "50000");
    project
        .cli("retune")
        .args(["--fresh", "--kernel", "a"])
        .succeeds();
    assert_eq!(suspects(), json!([]));
    next_build_runs(BEST);
}

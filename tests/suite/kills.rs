//! Tuners and workers that are killed.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Project, Run, eventually};

const SIGKILL: i32 = 9;

#[test]
fn random_kills_lose_nothing_repeat_nothing_and_blame_no_one() {
    const CANDIDATES: usize = 30;
    let wanted: usize = std::env::var("KILLS").map_or(20, |kills| kills.parse().unwrap());
    let project = Project::logged("random-kills");
    let values = format!("{:?}", (0..CANDIDATES).collect::<Vec<_>>());
    project.edit("tuner.toml", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]", &values);
    // Each candidate is compiled, so that some kills happen during a compile.
    project.edit(
        "tuner.toml",
        "default = 0 }",
        "default = 0, define = true }",
    );
    project.edit("logged.c", "note(candidate)", "note(C)");

    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut random = |bound: u64| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % bound
    };
    let (mut kills, mut tunes) = (0, 0);
    while kills < wanted || project.journal().is_some() {
        let before = project.journalled_trials();
        let mut tuner = project
            .build_script()
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        if kills < wanted {
            // Wait for some trials and then for a random time, so that the kills are spread over
            // the whole search on a machine of any speed.
            let progress = before.len() + random(5) as usize;
            eventually("progress", || {
                project.journalled_trials().len() >= progress || tuner.try_wait().unwrap().is_some()
            });
            std::thread::sleep(Duration::from_micros(random(60_000)));
            tuner.kill().unwrap();
        }
        let status = tuner.wait().unwrap();
        eventually("every worker ends", || project.processes().is_empty());

        let after = project.journalled_trials();
        assert!(
            after.starts_with(&before),
            "lost: {before:?} became {after:?}"
        );
        assert!(
            after.iter().all(|(_, outcome)| outcome == "ok"),
            "blamed: {after:?}"
        );
        let distinct: BTreeSet<_> = after.iter().map(|(candidate, _)| candidate).collect();
        assert_eq!(distinct.len(), after.len(), "repeated: {after:?}");
        // Each worker runs the default for the reference output. The leader may be confirmed while
        // compiles run, and the final race runs the best again.
        let was_finished = |candidate: i64| {
            ![0, 5].contains(&candidate) && before.iter().any(|(done, _)| *done == candidate)
        };
        let runs = project.take_runs();
        assert!(
            after.len() == CANDIDATES
                || !runs.iter().any(|&(_, candidate)| was_finished(candidate)),
            "{runs:?} after {before:?}"
        );

        if status.signal() == Some(SIGKILL) {
            kills += 1;
        } else {
            assert!(status.success());
            assert_eq!(after.len(), CANDIDATES);
            assert_eq!(project.status().kernel("logged").winner("C"), "5");
            std::fs::remove_dir_all(project.cache()).unwrap();
            tunes += 1;
        }
    }
    println!(
        "{kills} kills in {tunes} tunes: no trial lost, repeated or blamed, and no worker left"
    );
}

#[test]
fn a_kill_at_trial_seven_repeats_none_of_the_six_and_blames_nothing() {
    let dry_run = Project::logged("kill-at-seven-dry-run");
    dry_run.retune();
    let seventh = dry_run.journalled_trials()[6].0;

    let project = Project::logged("kill-at-seven");
    project.arm("KILL_TUNER", seventh);
    assert_eq!(
        project.cli("retune").outcome().status.signal(),
        Some(SIGKILL)
    );
    eventually("the hung worker ends", || project.processes().is_empty());
    assert_eq!(project.journalled_trials().len(), 6);

    let resumed = project.retune();
    assert_eq!(resumed.measured, 4);
    assert_eq!(
        resumed
            .kernel("logged")
            .trial("C", &seventh.to_string())
            .outcome,
        "ok"
    );
}

#[test]
fn a_worker_that_is_killed_once_does_not_fail_its_candidate() {
    let project = Project::logged("worker-killed-once");
    project.arm("KILL_WORKER", 5);
    let report = project.retune();
    assert!(!project.scratch("KILL_WORKER-5").exists());
    assert_eq!(report.kernel("logged").winner("C"), "5");
}

#[test]
fn a_candidate_that_crashes_twice_is_never_run_again() {
    let project = Project::logged("crashes-twice");
    project.edit(
        "logged.c",
        "spin(cand",
        "if (candidate == 3) abort();\n    spin(cand",
    );
    let runs_of_three = || {
        project
            .take_runs()
            .iter()
            .filter(|(_, candidate)| *candidate == 3)
            .count()
    };
    assert_eq!(
        project.retune().kernel("logged").trial("C", "3").outcome,
        "crashed"
    );
    assert_eq!(runs_of_three(), 2);

    project.edit("tuner.toml", "8, 9]", "8, 9, 10]");
    assert_eq!(project.retune().measured, 1);
    assert_eq!(runs_of_three(), 0);
}

#[test]
fn workers_that_are_killed_all_at_once_do_not_fail_the_default() {
    let dry_run = Project::logged("all-workers-killed-dry-run");
    dry_run.retune();
    let order = dry_run.journalled_trials();

    // Once a worker has died, the tuner keeps two spare workers.
    let project = Project::logged("all-workers-killed");
    project.arm("KILL_WORKER", order[1].0);
    project.arm("STALL", order[4].0);
    let mut tuner = project
        .build_script()
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let stall = project.scratch(&format!("STALL-{}", order[4].0));
    eventually("the stall", || !stall.exists());

    let processes = project.processes();
    let ids = processes.iter().map(|process| process.file_name().unwrap());
    let workers = ids.filter(|&id| *id != *tuner.id().to_string());
    project
        .command("sh")
        .args(["-c", "kill -9 \"$@\"", "sh"])
        .args(workers)
        .outcome();

    assert!(tuner.wait().unwrap().success());
    assert_eq!(project.status().kernel("logged").winner("C"), "5");
}

#[test]
fn a_compile_worker_that_is_killed_is_not_reported_as_a_compile_error() {
    let project = Project::new("compile-worker-killed").fixture("scale");
    let compiler = project.scratch("killing-cc");
    let script =
        "#!/bin/sh\ncase \"$*\" in *visibility*tuner_unit*) kill -9 $PPID;; esac\nexec cc \"$@\"\n";
    project.write(&compiler, script);
    project.command("chmod").arg("+x").arg(&compiler).succeeds();
    let outcome = project.build_script().env("CC", &compiler).succeeds();
    outcome.says("using the default config").says("SIGKILL");
}

//! Groups and shared searches under a real `mpirun`, on this machine's shared memory and loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use crate::harness::{Project, Report, Run, eventually};

/// `retune --mpi --json` with `options`. Each of `parts` is a number of ranks and their project.
fn mpirun(parts: &[(usize, &Project)], options: &[&str]) -> Command {
    let mut command = parts[0].1.command("mpirun");
    command.stdin(Stdio::null());
    command.args("--allow-run-as-root --oversubscribe --bind-to none --timeout 240".split(' '));
    for (name, value) in [
        ("pml", "ob1"),
        ("btl", "self,vader"),
        ("oob_tcp_if_include", "lo"),
        ("mpi_yield_when_idle", "1"),
    ] {
        command.args(["--mca", name, value]);
    }
    for (index, (ranks, project)) in parts.iter().enumerate() {
        let cli = project.cli("retune");
        command
            .args((index > 0).then_some(":"))
            .args(["-n", &ranks.to_string(), "env"]);
        let own = cli
            .get_envs()
            .filter_map(|(name, value)| Some(format!("{}={}", name.display(), value?.display())));
        // Ranks on one machine must share a lock folder.
        command.args(own.filter(|variable| !variable.starts_with("TUNER_LOCK_DIR=")));
        command
            .arg(cli.get_program())
            .args(cli.get_args())
            .args(["--mpi", "--json"])
            .args(options);
    }
    command
}

fn group_project(name: &str) -> Project {
    Project::new(name).fixture("group")
}

/// The winning `MODE` in a cache.
fn winner(report: &Report) -> String {
    let result = report.kernel("reduce");
    assert_eq!(result.origin, "tuned", "{result:#?}");
    result.winner("MODE")
}

#[test]
#[ignore = "needs MPI"]
fn mpi_each_of_two_groups_agrees_on_its_own_winner() {
    let ranks = [0, 1, 2, 3].map(|rank| group_project(&format!("mpi-groups-{rank}")));
    for project in &ranks[2..] {
        project.edit("tuner.toml", "n = 100", "n = 4000");
    }
    // Only the budget of a group's first rank counts.
    ranks[1].edit("tuner.toml", "\"5m\"", "\"1ms\"");
    let report = mpirun(
        &ranks.each_ref().map(|project| (1, project)),
        &["--group-size", "2"],
    )
    .succeeds()
    .report();

    assert_eq!(
        ranks.each_ref().map(|project| winner(&project.status())),
        ["1", "1", "2", "2"]
    );
    let result = report.kernel("reduce");
    assert!(
        result.device.as_ref().unwrap().starts_with("2 ranks on "),
        "{result:#?}"
    );
    // This candidate returns at once on rank 0, so its time must be the slowest rank's.
    assert!(
        result.trial("MODE", "3").time_us.unwrap() > 30_000.0,
        "{result:#?}"
    );
}

#[test]
#[ignore = "needs MPI"]
fn mpi_a_candidate_that_fails_on_one_rank_is_rejected_on_all() {
    let ranks = [0, 1].map(|rank| group_project(&format!("mpi-failures-{rank}")));
    for project in &ranks {
        project.edit("tuner.toml", "[0, 1, 2, 3]", "[0, 1, 4, 5, 6, 7, 8]");
    }
    mpirun(&[(1, &ranks[0]), (1, &ranks[1])], &[]).succeeds();
    for project in &ranks {
        let status = project.status();
        assert_eq!(winner(&status), "1");
        let result = status.kernel("reduce");
        let outcomes = [
            ("0", "ok"),
            ("1", "ok"),
            ("4", "crashed"),
            ("5", "timed_out"),
            ("6", "wrong"),
            ("7", "out_of_bounds"),
            ("8", "wrong"),
        ];
        result.assert_outcomes("MODE", &outcomes);
        result.trial("MODE", "4").says("on rank 1");
        // This one is the fastest, and fails only in its confirmation.
        result.trial("MODE", "8").says("1024");
        eventually("no worker is left", || project.processes().is_empty());
    }
}

#[test]
#[ignore = "needs MPI"]
fn mpi_eight_ranks_that_start_together_end_with_one_config() {
    let caches = [0, 1, 2].map(|number| group_project(&format!("mpi-eight-{number}")));
    // These are equally fast, so ranks that each chose for themselves would differ.
    for project in &caches {
        project.edit(
            "reduce.c",
            "MODE == (n < 1000 ? SMALL : LARGE)",
            "MODE != SLOW",
        );
        project.edit("tuner.toml", "[0, 1, 2, 3]", "[0, 1, 2]");
        project.edit("tuner.toml", "timeout = \"2s\"", "");
        project.edit("tuner.toml", "borrow = false", "");
    }
    let report = mpirun(&[(3, &caches[0]), (4, &caches[1]), (1, &caches[2])], &[])
        .succeeds()
        .report();
    assert_eq!(report.measured, 3);
    assert_ne!(winner(&report), "0");
    for project in &caches {
        assert_eq!(winner(&project.status()), winner(&report));
        let journal = project.read(project.journal().unwrap());
        assert_eq!(
            journal.matches(r#"{"trial""#).count(),
            3,
            "one rank writes each cache"
        );
    }
}

#[test]
#[ignore = "needs MPI"]
fn mpi_a_killed_job_resumes_from_the_fullest_cache() {
    let [first, second, newcomer] = [0, 1, 2].map(|rank| {
        let project = Project::logged(&format!("mpi-resume-{rank}"));
        project.edit("tuner.toml", "exhaustive", "group = true\nexhaustive");
        project
    });
    // In the middle of the search, a worker kills its rank.
    second.arm("KILL_TUNER", 5);
    assert!(
        !mpirun(&[(1, &first), (1, &second)], &[])
            .outcome()
            .status
            .success()
    );
    eventually("no worker is left", || {
        first.processes().is_empty() && second.processes().is_empty()
    });
    let finished = second.journalled_trials().len();
    assert!((1..10).contains(&finished), "{finished}");

    let report = mpirun(&[(1, &newcomer), (1, &second)], &[])
        .succeeds()
        .report();
    assert_eq!(report.measured, 10 - finished);
    for project in [&newcomer, &second] {
        assert_eq!(project.status().kernel("logged").winner("C"), "5");
    }
    // The group's size is part of the key.
    assert_eq!(mpirun(&[(2, &second)], &[]).succeeds().report().measured, 0);
    assert_eq!(
        mpirun(&[(3, &second)], &["--trials", "2"])
            .succeeds()
            .report()
            .measured,
        2
    );
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_that_differ_get_a_clear_error() {
    let [first, second] = [0, 1].map(|rank| group_project(&format!("mpi-differ-{rank}")));
    let job = |options| mpirun(&[(1, &first), (1, &second)], options).fails();
    job(&["--group-size", "3"]).says("divide their number, 2");
    second.edit("tuner.toml", "[0, 1, 2, 3]", "[0, 1]");
    second.edit("reduce.c", "40000", "50000");
    job(&[])
        .says("rank 1 has another spec than rank 0")
        .says("reduce.c changed")
        .says("MODE in [0, 1]");
    second.edit("tuner.toml", "world > 1", "wrld > 1");
    job(&[]).says("unknown name `wrld`");
}

#[test]
#[ignore = "needs MPI"]
fn mpi_a_kernel_that_fails_on_one_rank_stops_neither_the_others_nor_the_json() {
    let ranks = [0, 1].map(|rank| group_project(&format!("mpi-go-on-{rank}")));
    let ranks = ranks.map(|project| {
        let group = project.read("tuner.toml");
        let project = project.fixture("scale");
        project.write("tuner.toml", project.read("tuner.toml") + &group);
        project
    });
    ranks[1].edit("scale.c", "2 * x", "no_such_name * x");
    let outcome = mpirun(&[(1, &ranks[0]), (1, &ranks[1])], &[]).fails();
    assert_eq!(winner(&outcome.report()), "1");
    for text in [&outcome.stdout, &outcome.stderr] {
        assert!(text.contains("no_such_name"), "{outcome}");
    }
    assert_eq!(outcome.stderr.matches("on rank 1, the default").count(), 1);
}

#[test]
#[ignore = "needs MPI"]
fn mpi_four_ranks_share_a_search_and_measure_each_candidate_once() {
    let ranks = [0, 1, 2, 3].map(|rank| {
        let project = Project::logged(&format!("mpi-shared-{rank}"));
        // A worker that inherits its rank's identity crashes.
        project.edit(
            "logged.c",
            "    note(candidate);",
            "    if (getenv(\"PMIX_RANK\")) abort();\n    note(candidate);",
        );
        project.edit(
            "logged.c",
            "    out[0] = 1;",
            "    out[0] = 1;\n    usleep(candidate == 5 ? 0 : 20000);",
        );
        project
    });
    let report = mpirun(&ranks.each_ref().map(|project| (1, project)), &[])
        .succeeds()
        .report();
    assert_eq!(report.measured, 10);
    assert_eq!(report.kernel("logged").winner("C"), "5");
    let mut trials = ranks[0].journalled_trials();
    trials.sort();
    assert_eq!(
        trials,
        Vec::from_iter((0..10).map(|candidate| (candidate, "ok".to_owned())))
    );

    let mut ran_on = BTreeMap::<_, BTreeSet<_>>::new();
    for (rank, project) in ranks.iter().enumerate() {
        assert_eq!(project.journal().is_some(), rank == 0);
        for (_, candidate) in project.take_runs() {
            ran_on.entry(candidate).or_default().insert(rank);
        }
    }
    // Every rank needs the default for the reference output, and the finalist is timed again on rank 0.
    assert_eq!(ran_on.remove(&0).unwrap().len(), 4);
    assert!(ran_on.remove(&5).unwrap().contains(&0));
    assert!(ran_on.values().all(|ranks| ranks.len() == 1), "{ran_on:?}");
    assert!(
        BTreeSet::from_iter(ran_on.values()).len() >= 3,
        "{ran_on:?}"
    );
}

#[test]
#[ignore = "needs MPI"]
fn mpi_ranks_of_another_environment_search_separately_and_report_to_rank_0() {
    let first = Project::logged("mpi-apart-0");
    let others = Project::logged("mpi-apart-1").env("CFLAGS", "-DANOTHER_COMPILER");
    let report = mpirun(&[(1, &first), (2, &others)], &[])
        .succeeds()
        .report();
    assert_eq!(report.measured, 20);
    let journals = crate::harness::files_in(&first.cache().join("v1/journals"));
    let trials = |bytes: &Vec<u8>| {
        String::from_utf8_lossy(bytes)
            .matches(r#"{"trial""#)
            .count()
    };
    assert_eq!(journals.values().map(trials).collect::<Vec<_>>(), [10, 10]);
}

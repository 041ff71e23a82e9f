//! Programs that handle faults themselves, or fork.

use std::process::Stdio;

use super::{BEST, HOST, Install, SUSPECTED, linger, stop};
use crate::harness::{Run, files_in};

#[test]
fn a_fault_that_the_program_handles_makes_no_suspect() {
    let install = Install::of(&HOST);
    // The handler fails the program unless it runs with its own mask and flags.
    install.steps("handle guarded=2").succeeds();
    assert_eq!(files_in(&install.cache().join("v1/marks")).len(), 0);
    stop(linger(install.steps("handle guarded=1 pause")), "KILL");
    install.assert_choices(BEST, BEST);
}

#[test]
fn a_handler_that_jumps_out_of_a_kernel_makes_no_suspect() {
    let install = Install::of(&HOST);
    install.steps("handle jump jump").succeeds();
    install.steps("handle guarded=1100 jump").succeeds();
    stop(linger(install.steps("handle jump b=0 pause")), "KILL");
    install.assert_choices(BEST, BEST);
}

#[test]
fn a_jump_that_is_never_seen_to_end_only_pauses_the_variant() {
    let is_paused = |install: Install| {
        let [suspect] = install.suspects().try_into().unwrap();
        suspect["starts_left"] == 8
    };
    let install = Install::of(&HOST);
    stop(linger(install.steps("handle jump pause")), "TERM");
    assert!(is_paused(install));
    for steps in [
        "jump abort",
        "jump segfault",
        "jump-aside",
        "guarded=1100 jump abort",
    ] {
        let install = Install::of(&HOST);
        install.steps(&format!("handle {steps}")).outcome();
        assert!(is_paused(install), "{steps}");
    }
}

#[test]
fn a_signal_that_is_fatal_or_reported_confirms_the_variant() {
    for steps in ["a=1", "handle jump report abort"] {
        let install = Install::of(&HOST);
        install.dies(steps);
        let [suspect] = install.suspects().try_into().unwrap();
        assert!(suspect["starts_left"].is_null(), "{steps}");
    }
}

#[test]
fn a_handled_fault_beside_a_kernel_with_threads_makes_no_suspect() {
    let install = Install::of(&HOST);
    let mut child = linger(install.steps("handle fault-aside b=2"));
    let has_survived = || {
        let marks = files_in(&install.cache().join("v1/marks")).into_values();
        String::from_utf8_lossy(&Vec::from_iter(marks.flatten())).contains("survived")
    };
    while !has_survived() {
        assert_eq!(child.try_wait().unwrap(), None);
    }
    assert!(child.wait().unwrap().success());
    install.assert_choices(BEST, BEST);
}

#[test]
fn a_fault_that_the_programs_handler_gives_up_on_still_counts() {
    for steps in ["handle guarded=2 a=1", "handle guarded=1100 a=1"] {
        let install = Install::of(&HOST);
        assert_eq!(install.dies(steps).status.code(), Some(42));
        install.assert_choices(SUSPECTED, BEST);
    }
}

#[test]
fn handled_faults_do_not_grow_the_marks_without_end() {
    let install = Install::of(&HOST);
    let size_after = |faults: u32| {
        let mut child = linger(install.steps(&format!("handle guarded={faults} pause")));
        let marks = files_in(&install.cache().join("v1/marks")).into_values();
        assert!(child.wait().unwrap().success());
        marks.flatten().count()
    };
    assert_eq!(size_after(1100), size_after(2200));
}

#[test]
fn a_forked_workers_fault_counts_while_the_server_lives_and_after() {
    for steps in ["fork a=1", "a=0 b=0 fork a=1"] {
        let install = Install::of(&HOST);
        let mut server = linger(install.steps(steps));
        install.assert_choices(SUSPECTED, BEST);
        assert_eq!(server.wait().unwrap().code(), Some(1));
        install.assert_choices(SUSPECTED, BEST);
    }
}

#[test]
fn a_servers_fault_counts_while_its_worker_lives() {
    let install = Install::of(&HOST);
    let mut server = install.steps("fork-idler a=1");
    let mut server = server.stdin(Stdio::piped()).spawn().unwrap();
    let _keeps_the_worker_alive = server.stdin.take();
    assert!(!server.wait().unwrap().success());
    // The worker may not have run its first instruction yet.
    let is_avoided = |_| {
        let outcome = install.steps("no-init choice").succeeds();
        outcome.stdout.contains(&format!("a: {SUSPECTED}"))
    };
    assert!((0..100).any(is_avoided));
}

#[test]
fn workers_that_exit_cleanly_leave_no_marks() {
    let install = Install::of(&HOST);
    install
        .steps("a=0 fork b=0")
        .stdin(Stdio::null())
        .succeeds();
    assert_eq!(files_in(&install.cache().join("v1/marks")).len(), 0);
}

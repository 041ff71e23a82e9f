//! `exec --restart`

use std::process::Command;

use super::{HOST, Install, linger, stop};
use crate::harness::Run;

fn exec(install: &Install, restarts: &str, steps: &str) -> Command {
    let mut command = install.cli("exec");
    command.args(["--restart", restarts, "--"]);
    command.arg(HOST.program().get_program());
    command.args(["no-init", "choice"]).args(steps.split(' '));
    command
}

/// How often the program started, and the exit code.
fn starts(mut command: Command) -> (usize, Option<i32>) {
    let outcome = command.outcome();
    (outcome.stdout.matches("a: ").count(), outcome.status.code())
}

#[test]
fn a_kernels_fault_restarts_the_program_up_to_the_limit() {
    let install = Install::of(&HOST);
    assert_eq!(starts(exec(&install, "5", "a=1 b=1")), (3, Some(0)));
    assert_eq!(starts(exec(&install, "2", "a=3")), (3, Some(139)));
}

#[test]
fn other_failures_do_not_restart_it_even_after_an_earlier_fault() {
    let install = Install::of(&HOST);
    install.dies("b=1");
    for (end, code) in [("exit=7", 7), ("panic", 101), ("segfault", 139)] {
        let command = exec(&install, "2", &format!("a=0 {end}"));
        assert_eq!(starts(command), (1, Some(code)));
    }
    assert_eq!(starts(exec(&install, "0", "exit=7")), (1, Some(7)));
}

#[test]
fn a_stop_signal_reaches_the_program_and_ends_the_restarts() {
    let install = Install::of(&HOST);
    let child = linger(exec(&install, "2", "a=0 report pause"));
    assert_eq!(stop(child, "TERM").code(), Some(143));
}

#[test]
fn a_missing_program_is_named() {
    let mut command = HOST.cli("exec");
    command.args(["--restart", "1", "--", "no-such-program"]);
    command.fails().says("cannot run no-such-program");
}

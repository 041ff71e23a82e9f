//! Crashes at run time, and re-tuning. fixtures/recovery carries out the steps in its arguments;
//! `a=1` launches the kernel `a` in the mode 1 of risky.h.

mod cuda;
mod exec;
mod faults;
mod operations;
mod pauses;
mod programs;
mod redeployment;
mod retuning;
mod rules;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::harness::{Outcome, Project, Run, copy_folder};

const FEATURES: [&str; 2] = ["default", "tune"];

const BEST: &str = "SPIN = 1000 (tuned)";
const NEXT_BEST: &str = "SPIN = 50000 (tuned)";
const SUSPECTED: &str = "SPIN = 1000000 (default: the winner for n = 1000";

static HOST: LazyLock<Project> =
    LazyLock::new(|| built(Project::new("recovery-host").fixture("recovery")));

fn built(project: Project) -> Project {
    let project = project.runtime_features(&FEATURES);
    project.cargo("build").succeeds();
    project
}

/// A built program, with its own copy of the cache that its build left, and no source tree.
struct Install {
    project: &'static Project,
    folder: TempDir,
}

impl Install {
    fn of(project: &'static Project) -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&project.cache(), &folder.path().join("cache"));
        Self { project, folder }
    }

    fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    fn here(&self, mut command: Command) -> Command {
        command.env("TUNER_CACHE_DIR", self.cache());
        command.current_dir(&self.folder);
        command
    }

    fn steps(&self, steps: &str) -> Command {
        let mut command = self.here(self.project.program());
        command.args(steps.split(' '));
        command
    }

    fn cli(&self, name: &str) -> Command {
        self.here(self.project.cli(name))
    }

    /// Runs steps that must make the program fail.
    #[track_caller]
    fn dies(&self, steps: &str) -> Outcome {
        let outcome = self.steps(steps).outcome();
        assert!(!outcome.status.success(), "expected a failure\n{outcome}");
        outcome
    }

    /// Asserts what the next start would run.
    #[track_caller]
    fn assert_choices(&self, a: &str, b: &str) {
        let outcome = self.steps("no-init choice").succeeds();
        outcome.says(&format!("a: {a}")).says(&format!("b: {b}"));
    }
}

/// Starts `command`, and returns once it prints `lingering`. It then waits until its input is closed.
fn linger(mut command: Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "lingering"));
    child
}

/// Sends a signal to `child`, and waits with its input open, so that nothing else ends it.
fn stop(mut child: Child, signal: &str) -> std::process::ExitStatus {
    let _input = child.stdin.take();
    let kill = format!("kill -s {signal} {}", child.id());
    Command::new("sh").args(["-c", &kill]).succeeds();
    child.wait().unwrap()
}

/// The three runs of examples/recovery.
fn run_example(project: Project, argument: &str) {
    let project = built(project.example("recovery"));
    let run = || project.program().arg(argument).outcome();
    let first = run();
    assert!(!first.status.success(), "{first}");
    first.says("running METHOD = direct (tuned)");
    run()
        .says("running METHOD = scan (default: ")
        .says("suspect")
        .says("prices are right")
        .says("re-tuned to METHOD = bisect (tuned)");
    run()
        .says("running METHOD = bisect (tuned)")
        .says("prices are right");
}

#[test]
fn the_example_dies_then_runs_the_default_then_the_next_best() {
    run_example(Project::new("example-recovery"), "cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_example_dies_then_runs_the_default_then_the_next_best() {
    run_example(Project::new("example-recovery-gpu").with_gpu(), "gpu");
}

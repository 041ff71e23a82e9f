//! Builds that run at once, and the locks between them.

use std::collections::BTreeSet;
use std::process::{Child, Stdio};

use crate::harness::{Project, Run, eventually};

fn start_script(project: &Project, out: &str) -> Child {
    let out_dir = project.scratch(out);
    std::fs::create_dir_all(&out_dir).unwrap();
    project
        .build_script()
        .env("OUT_DIR", out_dir)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Starts a build of `project` that hangs in one trial while it holds its locks.
fn start_stalled(project: &Project) -> Child {
    project.arm("STALL", 3);
    let holder = start_script(project, "holder");
    eventually("the stall", || !project.scratch("STALL-3").exists());
    holder
}

fn waits(project: &Project, out: &str) -> bool {
    std::fs::read_to_string(project.scratch(out).join("tuner.log"))
        .is_ok_and(|log| log.contains("waiting for"))
}

#[test]
fn eight_builds_measure_each_candidate_once_and_generate_the_same_file() {
    let project = Project::logged("eight-builds");
    let outs: Vec<_> = (0..8).map(|number| format!("out-{number}")).collect();
    let builds: Vec<_> = outs.iter().map(|out| start_script(&project, out)).collect();
    for mut build in builds {
        assert!(build.wait().unwrap().success());
    }
    assert_eq!(project.journalled_trials().len(), 10);
    let workers: BTreeSet<_> = project
        .take_runs()
        .into_iter()
        .map(|(worker, _)| worker)
        .collect();
    // One worker searches, and a fresh one confirms the winner.
    assert_eq!(workers.len(), 2);
    let files: BTreeSet<_> = outs
        .iter()
        .map(|out| project.read(project.scratch(out).join("tuned.rs")))
        .collect();
    assert_eq!(files.len(), 1);
    assert!(files.first().unwrap().contains("c: 5"));
}

#[test]
fn the_next_build_continues_when_the_holder_of_a_lock_is_killed() {
    let project = Project::logged("holder-killed");
    let mut holder = start_stalled(&project);
    let mut next = start_script(&project, "next");
    eventually("the wait is announced", || waits(&project, "next"));
    holder.kill().unwrap();
    holder.wait().unwrap();
    eventually("the next build ends", || next.try_wait().unwrap().is_some());
    assert!(next.wait().unwrap().success());
    assert_eq!(project.journalled_trials().len(), 10);
}

#[test]
fn builds_with_different_caches_take_turns_on_the_device() {
    let first = Project::logged("device-first");
    let second = Project::logged("device-second").env("TUNER_LOCK_DIR", first.scratch("locks"));
    let mut holder = start_stalled(&first);
    let mut next = start_script(&second, "next");
    eventually("the wait is announced", || waits(&second, "next"));
    assert_eq!(second.take_runs(), []);
    holder.kill().unwrap();
    holder.wait().unwrap();
    assert!(next.wait().unwrap().success());
    assert_eq!(second.journalled_trials().len(), 10);
}

#[test]
fn one_job_means_one_compiler_at_a_time() {
    let project = Project::new("one-job").fixture("scale");
    let (wrapper, busy, log) = (
        project.scratch("cc"),
        project.scratch("busy"),
        project.scratch("compiles"),
    );
    let script = format!(
        "#!/bin/sh\nif mkdir {busy:?}; then echo alone; else echo beside; fi >> {log:?}\n\
         sleep 0.05; cc \"$@\"; status=$?\nrmdir {busy:?}\nexit $status\n"
    );
    project.write(&wrapper, script);
    project.command("chmod").arg("+x").arg(&wrapper).succeeds();
    // A jobserver with no token to give, as under `cargo build -j1`; NUM_JOBS alone would allow two.
    let tokens = project.scratch("tokens");
    project.command("mkfifo").arg(&tokens).succeeds();
    let jobserver = format!("-j --jobserver-auth=fifo:{}", tokens.display());
    project
        .build_script()
        .env("CC", &wrapper)
        .env("CARGO_MAKEFLAGS", jobserver)
        .succeeds();

    let log = project.read(log);
    assert!(log.lines().count() >= 8 && !log.contains("beside"), "{log}");
}

/// Runs `work` while a project called `name` keeps the GPU busy. That project holds the tests' common
/// lock, so `work` must use another lock folder.
fn beside_a_busy_neighbour<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let neighbour = Project::new(name).fixture("scale_cuda").with_gpu();
    neighbour.write("scale.cu", "#include \"spin.h\"\nextern \"C\" __global__ void scale(float* out) { spin(4000000000); *out = 1; }");
    let spec = "[kernel.scale]\nsource = 'scale.cu'\ngrid = [1]\nblock = [1]\nargs = [{ name = 'out', type = '&mut [f32]', len = 1 }]";
    neighbour.write("tuner.toml", spec);
    let mut hog = start_script(&neighbour, "hog");
    let has_started = || {
        std::fs::read_to_string(neighbour.scratch("hog").join("tuner.log"))
            .is_ok_and(|log| log.contains("tuning"))
    };
    // It may queue behind all other GPU tests, which takes longer than `eventually` allows.
    while !has_started() {
        assert!(hog.try_wait().unwrap().is_none(), "the neighbour has ended");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let result = work();
    hog.kill().unwrap();
    hog.wait().unwrap();
    eventually("the neighbour's workers end", || {
        neighbour.processes().is_empty()
    });
    result
}

fn with_own_locks(project: Project) -> Project {
    let locks = project.scratch("other-locks");
    project.with_gpu().env("TUNER_LOCK_DIR", locks)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kept_busy_by_another_process_gives_a_warning_and_no_final_result() {
    let project = with_own_locks(Project::new("gpu-busy").fixture("scale_cuda"));
    let retune = || project.cli("retune").arg("--json").succeeds();
    let disturbed = beside_a_busy_neighbour("gpu-neighbour", retune);
    disturbed.says("busy");
    assert_eq!(
        project.with_gpu().retune().measured,
        disturbed.report().measured
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kept_busy_is_noticed_by_a_group_too() {
    let project = Project::new("gpu-busy-group").example("allreduce");
    let project = with_own_locks(project.runtime_features(&["default", "tune"]));
    project.edit("tuner.toml", "[128, 256, 512, 1024]", "[256]");
    project.edit("tuner.toml", "[4, 16, 36, 64]", "[4, 16]");
    project.cargo("build").succeeds();
    beside_a_busy_neighbour("gpu-group-neighbour", || project.program().succeeds());
    let warning = "something else used the device";
    project.cli("status").succeeds().says(warning);

    // The ranks share the GPU, and do not take each other for something else.
    let project = project.with_gpu();
    project.program().succeeds();
    assert!(!project.cli("status").succeeds().stdout.contains(warning));
}

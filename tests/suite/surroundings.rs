//! Folders, pipes and leftovers as they are found.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::harness::{Project, Run, eventually, files_in};

fn names_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Gives `project` a temporary folder of its own.
fn with_temporary_folder(project: Project) -> (Project, PathBuf) {
    let folder = project.scratch("tmp");
    std::fs::create_dir(&folder).unwrap();
    (project.env("TMPDIR", &folder), folder)
}

#[test]
fn a_user_with_no_home_gets_a_cache_that_no_other_can_change() {
    let (project, temporary) = with_temporary_folder(Project::new("no-home").fixture("scale"));
    // As in a container that runs under a number that its /etc/passwd lacks.
    let unknown = "int getpwuid_r(int user, void *entry, char *text, long size, void **found) {
        return *found = 0, 0;
    }";
    project.write("unknown.c", unknown);
    let flags = ["-shared", "-fPIC", "-o", "unknown.so", "unknown.c"];
    project.command("cc").args(flags).succeeds();
    let library = project.root().join("unknown.so");
    let project = ["HOME", "XDG_CACHE_HOME", "TUNER_CACHE_DIR"]
        .into_iter()
        .fold(project.env("LD_PRELOAD", library), Project::env_remove);
    project.retune();
    let [cache] = &names_in(&temporary)[..] else {
        panic!("{:?}", names_in(&temporary));
    };
    assert_eq!(
        cache.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    assert_eq!(project.status().kernel("scale").origin, "tuned");

    std::fs::set_permissions(cache, PermissionsExt::from_mode(0o777)).unwrap();
    assert_eq!(project.status().kernel("scale").origin, "default");
}

#[test]
fn a_lock_folder_that_cannot_be_written_is_named() {
    let project = Project::new("no-lock-folder").fixture("scale");
    let project = project.env("TUNER_LOCK_DIR", "/dev/null/locks");
    let outcome = project.build_script().succeeds();
    outcome.says("in /dev/null/locks: Not a directory");
}

#[test]
fn the_next_run_removes_what_a_killed_one_left_and_nothing_of_a_live_ones() {
    let (project, temporary) = with_temporary_folder(Project::logged("leftovers"));
    project.arm("STALL", 3);
    let mut retune = project.cli("retune");
    retune.stdout(Stdio::null()).stderr(Stdio::null());
    let mut retune = retune.spawn().unwrap();
    eventually("a trial ends", || !project.journalled_trials().is_empty());
    let in_use = names_in(&temporary);
    assert_eq!(in_use.len(), 1);
    project.status();
    assert_eq!(names_in(&temporary), in_use);

    retune.kill().unwrap();
    retune.wait().unwrap();
    eventually("every worker ends", || project.processes().is_empty());
    assert_eq!(names_in(&temporary), in_use);
    let half_written = project.cache().join("v1/binaries/.tmpAb12Cd");
    project.write(&half_written, "half");
    project.status();
    assert!(names_in(&temporary).is_empty() && !half_written.exists());
}

#[test]
fn the_next_export_removes_what_a_killed_one_left() {
    let project = Project::new("export-leftovers").fixture("scale");
    project.retune();
    project.cli("export").succeeds();
    let bundle = project.root().join("tuned");
    let entry = names_in(&bundle.join("scale")).remove(0);
    project.write(entry.join("notes.bin"), "the user's own");
    let clean = files_in(&bundle);
    for path in [
        bundle.join(".tmpAb12Cd"),
        entry.join(".tmpEf34Gh"),
        entry.join("x86_64-linux-0123456789abcdef.bin"),
        bundle.join("scale/no-index-yet/trials-0123456789abcdef.journal"),
    ] {
        project.write(path, "half");
    }
    project.cli("export").succeeds();
    assert!(files_in(&bundle) == clean);
    assert_eq!(names_in(&bundle.join("scale")), [entry]);
}

#[test]
fn a_closed_pipe_ends_no_command_in_a_panic() {
    let project = Project::new("closed-pipe").fixture("scale");
    let project = project.env("TUNER_LOCK_DIR", "/dev/null/locks");
    let code_of = |command| {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = project.cli(command);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        command.status().unwrap().code()
    };
    for command in ["retune", "status", "check", "export"] {
        assert_eq!(code_of(command), Some(0), "{command}");
    }
    project.write("tuner.toml", "[kernel");
    assert_eq!(code_of("status"), Some(1));
}

#[test]
fn a_candidates_output_does_not_fill_the_disk() {
    // It writes 64 MiB, and waits until its log takes less than a quarter of that.
    let flood = "yes | head -c 64M >&2
        until [ $(stat -L -c %b /proc/$$/fd/2) -lt 32768 ]; do sleep 0.1; done";
    let project = Project::new("flooding").fixture("scale");
    project.write("flood.sh", flood);
    let call = "if (SPIN == 1000 && !system(\"sh flood.sh; echo last words >&2\")) abort();";
    project.edit("scale.c", "spin(SPIN);", &format!("{call} spin(SPIN);"));
    project.edit("scale.c", "void scale", "#include <stdlib.h>\nvoid scale");
    project.edit("tuner.toml", "exhaustive = true", "timeout = '1m'");
    let command = "[command.flood]\nrun = ['sh', 'flood.sh', '{N}']\ntimeout = '1m'
        params.N = { values = [1, 2], default = 1 }\ntrials = 1\n";
    project.write("tuner.toml", project.read("tuner.toml") + command);
    let report = project.retune();
    let flooder = report.kernel("scale").trial("SPIN", "1000");
    assert_eq!(flooder.outcome, "crashed");
    flooder.says("last words");
    assert_eq!(report.kernel("flood").trial("N", "1").outcome, "ok");
}

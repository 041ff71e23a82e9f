//! `gc`

use std::fs::File;
use std::time::{Duration, SystemTime};

use super::{files_of_kind, json};
use crate::harness::{Project, Run, files_in};

fn binaries(project: &Project) -> usize {
    files_in(&project.cache().join("v1/binaries")).len()
}

#[test]
fn it_removes_losing_binaries_first_then_the_oldest_results() {
    let project = Project::new("gc-order").fixture("scale");
    project.cli("gc").succeeds().says("removed 0 files");
    project.retune();
    let [old] = files_of_kind(&project.cache(), "journal")
        .try_into()
        .unwrap();
    project.edit("scale.c", "2 * x[i]", "3 * x[i]");
    project.retune();
    let mark = project.cache().join("v1/marks/of-a-crash");
    project.write(&mark, "");
    let locks = files_of_kind(&project.cache(), "lock");

    assert!(binaries(&project) > 2);
    let gc = |args: &[&str]| json(&project.cli("gc").arg("--json").args(args).succeeds());
    assert_eq!(gc(&["--older-than", "1d"])["removed_files"], 0);
    assert_eq!(gc(&["--max-size", "1G"])["removed_files"], 0);
    gc(&[]);
    assert_eq!(binaries(&project), 2, "one winner of each source");

    let long_ago = SystemTime::now() - Duration::from_secs(40 * 86_400);
    File::open(&old).unwrap().set_modified(long_ago).unwrap();
    gc(&["--older-than", "30d"]);
    assert!(!old.exists());
    assert_eq!(binaries(&project), 1);
    assert_eq!(project.retune().measured, 0);

    project.edit(
        "tuner.toml",
        "kernel.scale]",
        "kernel.other]\nentry = 'scale'",
    );
    project.edit("tuner.toml", "kernel.scale.", "kernel.other.");
    assert_eq!(
        gc(&["--max-size", "0", "--kernel", "other"])["removed_files"],
        0
    );
    assert_eq!(gc(&["--max-size", "0"])["remaining_bytes"], 0);
    assert_eq!(binaries(&project), 0);
    assert!(files_of_kind(&project.cache(), "journal").is_empty());
    assert!(mark.exists() && locks.iter().all(|lock| lock.exists()));
}

#[test]
fn it_leaves_a_journal_whose_lock_is_held() {
    let project = Project::new("gc-locked").fixture("scale");
    project.retune();
    let [lock] = files_of_kind(&project.cache(), "lock").try_into().unwrap();
    let gc = project.cli("gc");
    let mut holding = project.command("flock");
    holding.arg(lock).arg(gc.get_program()).args(gc.get_args());
    holding
        .args(["--max-size", "0"])
        .succeeds()
        .says("running builds");
    assert_eq!(project.retune().measured, 0);
}

#[test]
fn a_concurrent_build_is_not_harmed() {
    let project = Project::new("gc-beside").fixture("scale");
    std::thread::scope(|scope| {
        let build = scope.spawn(|| {
            project
                .build_script()
                .env("TUNER_MODE", "require")
                .succeeds()
        });
        while !build.is_finished() {
            project.cli("gc").args(["--max-size", "0"]).succeeds();
        }
        let build = build.join().unwrap();
        assert!(build.warnings().is_empty(), "{build}");
    });
    assert_eq!(files_of_kind(&project.out_dir(), "a").len(), 2);
}

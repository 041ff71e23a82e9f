//! What the cache keeps, and what it survives.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Project, Run, copy_folder, files_in};

#[test]
fn only_new_candidates_are_measured_after_an_edit_of_the_spec() {
    let project = Project::logged("spec-edits");
    assert_eq!(project.retune().measured, 10);
    project.edit("tuner.toml", "len = \"1\"", "len = \" 1 \"");
    project.edit(
        "tuner.toml",
        "source = \"logged.c\"",
        "# A comment.\nsource='logged.c'",
    );
    project.edit("tuner.toml", "\n", "\r\n");
    assert_eq!(project.retune().measured, 0);
    project.edit("tuner.toml", "[0, 1,", "[42, 1, 0,");
    assert_eq!(project.retune().measured, 1);

    project.edit("tuner.toml", " 5,", "");
    let shrunk = project.retune();
    assert_eq!(shrunk.measured, 0);
    assert_ne!(shrunk.kernel("logged").winner("C"), "5");
    project.edit("tuner.toml", " 6,", " 5, 6,");
    let restored = project.retune();
    assert_eq!(
        (
            restored.measured,
            restored.kernel("logged").winner("C").as_str()
        ),
        (0, "5")
    );
}

#[test]
fn more_trials_continue_a_search() {
    let project = Project::logged("more-trials");
    let measured = |trials| {
        project
            .cli("retune")
            .args(["--json", "--trials", trials])
            .succeeds()
            .report()
            .measured
    };
    assert_eq!(["4", "4", "7", "100"].map(measured), [4, 0, 3, 3]);
}

#[test]
fn damage_costs_only_the_damaged_records() {
    let project = Project::logged("damaged-journal");
    project.retune();
    let path = project.journal().unwrap();
    let whole = project.read(&path);

    // Flip one bit in one trial, and truncate the last trial.
    let trials: Vec<_> = whole
        .match_indices("\"outcome\"")
        .map(|(at, _)| at)
        .collect();
    let mut damaged = whole.as_bytes()[..trials[9]].to_vec();
    damaged[trials[4] + 1] ^= 1;
    project.write(&path, damaged);
    let repaired = project.retune();
    assert_eq!(
        (repaired.measured, repaired.kernel("logged").trials.len()),
        (2, 10)
    );
    assert_eq!(project.retune().measured, 0);
}

#[test]
fn altered_binaries_are_never_embedded() {
    let project = Project::new("altered-binaries").fixture("scale");
    project.build_script().succeeds();
    let built = files_in(&project.out_dir());
    for folder in ["binaries", "compiles"].map(|name| project.cache().join("v1").join(name)) {
        for (name, mut bytes) in files_in(&folder) {
            let middle = bytes.len() / 8;
            bytes[middle] ^= 1;
            project.write(folder.join(name), bytes);
        }
        std::fs::remove_dir_all(project.out_dir()).unwrap();
        project.build_script().succeeds();
        let mut rebuilt = files_in(&project.out_dir());
        rebuilt.retain(|name, _| {
            name.extension()
                .is_some_and(|kind| kind == "a" || kind == "rs")
        });
        assert!(
            rebuilt.len() == 3 && rebuilt.iter().all(|(name, bytes)| built[name] == *bytes),
            "{:?}",
            rebuilt.keys()
        );
    }
}

#[test]
fn the_cache_is_private_and_device_locks_are_shared_between_users() {
    let project = Project::logged("permissions");
    project.retune();
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o7777;
    assert_eq!(mode(project.cache()), 0o700);
    for name in files_in(&project.cache()).into_keys() {
        assert_eq!(mode(project.cache().join(&name)) & 0o077, 0, "{name:?}");
    }
    assert_eq!(mode(project.scratch("locks")), 0o1777);
    assert_eq!(mode(project.scratch("locks/cpu.lock")), 0o666);
}

#[test]
fn a_cache_or_lock_folder_that_cannot_be_written_gives_a_warning_and_a_tuned_build() {
    for variable in ["TUNER_CACHE_DIR", "TUNER_LOCK_DIR"] {
        let project = Project::logged(&format!("unwritable-{variable}"));
        // Not even root can create a folder under a file.
        let build = project
            .build_script()
            .env(variable, project.root().join("logged.c/folder"))
            .succeeds();
        assert_eq!(build.warnings().len(), 1, "{build}");
        build.says(variable);
        assert!(project.generated().contains("c: 5"));
    }
}

#[test]
fn a_full_disk_gives_a_warning_and_a_tuned_build() {
    let project = Project::logged("full-disk");
    project.retune();
    let journal = project.journal().unwrap();
    std::fs::remove_file(&journal).unwrap();
    std::os::unix::fs::symlink("/dev/full", journal).unwrap();
    project
        .build_script()
        .succeeds()
        .says("No space left on device");
    assert!(project.generated().contains("c: 5"));
}

#[test]
fn running_out_of_memory_is_not_cached() {
    let project = Project::logged("out-of-memory");
    project.edit(
        "tuner.toml",
        "len = \"1\"",
        "len = \"1 << 25\", partial = true",
    );
    project.edit("tuner.toml", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9", "0, 5");
    let script = project.build_script();
    let mut limited = project.command("sh");
    limited
        .args(["-c", "ulimit -d 130000; exec \"$0\""])
        .arg(script.get_program());
    limited.envs(
        script
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    limited
        .succeeds()
        .says("using the default config")
        .says("cannot allocate");
    assert_eq!(project.journalled_trials(), []);

    project
        .retune()
        .kernel("logged")
        .assert_outcomes("C", &[("0", "ok"), ("5", "ok")]);
}

#[test]
fn a_cache_of_the_first_format_is_read_completely() {
    let project = Project::new("cache-v1").fixture("cache_v1");
    copy_folder(&project.root().join("cache"), &project.cache());
    let status = project.status();
    let result = status.kernel("twice");
    assert_eq!(result.device.as_deref(), Some("NVIDIA H100 80GB HBM3"));
    assert_eq!(
        (result.origin.as_str(), result.winner("ROLE").as_str()),
        ("tuned", "FAST")
    );
    let count = |outcome| {
        result
            .trials
            .iter()
            .filter(|trial| trial.outcome == outcome)
            .count()
    };
    assert_eq!(["ok", "wrong", "over_limit"].map(count), [2, 1, 3]);

    // With no toolkit, the winner's binary can only come from the cache.
    project
        .build_script()
        .env("TUNER_MODE", "require")
        .succeeds();
    let stored = files_in(&project.cache().join("v1/binaries"));
    let embedded = files_in(&project.out_dir().join("binaries"));
    assert!(!embedded.is_empty() && embedded.iter().all(|(name, bytes)| stored[name] == *bytes));
}

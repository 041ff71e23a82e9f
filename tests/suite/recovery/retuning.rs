//! A program that tunes its host kernels again.

use super::{BEST, HOST, Install, NEXT_BEST, SUSPECTED, built};
use crate::harness::{Project, Run, files_in};

#[test]
fn after_a_crash_it_retunes_by_itself_from_the_journal() {
    let install = Install::of(&HOST);
    let started = || {
        let journals = files_in(&install.cache().join("v1/journals")).into_values();
        let text = String::from_utf8(journals.flatten().collect()).unwrap();
        text.matches("{\"started\"").count()
    };
    let before = started();
    assert_eq!(before, 6);
    install.dies("a=1");
    install.steps("await a=1 choice").succeeds().says(NEXT_BEST);
    assert_eq!(started(), before);
    install.assert_choices(NEXT_BEST, BEST);
}

#[test]
fn a_damaged_binary_is_never_loaded() {
    let install = Install::of(&HOST);
    install.dies("a=1");
    install.steps("retune").succeeds();
    let binaries = install.cache().join("v1/binaries");
    for (name, mut bytes) in files_in(&binaries) {
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(binaries.join(name), bytes).unwrap();
    }
    install.assert_choices(SUSPECTED, BEST);
    install.steps("await a=1 choice").succeeds().says(NEXT_BEST);
}

#[test]
fn a_suspect_that_faults_again_clears_the_others() {
    let install = Install::of(&HOST);
    // One crash makes both kernels suspects. At this shape, `a` faults on any data.
    install.dies("b=0 report n=778 a=0");
    install.assert_choices(SUSPECTED, SUSPECTED);
    install.steps("await").succeeds();
    let status = install.cli("status").arg("--json").succeeds();
    let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    assert_eq!(status["suspects"].as_array().unwrap().len(), 1);
    install.assert_choices(NEXT_BEST, BEST);
}

#[test]
fn an_unseen_shape_is_tuned_in_the_background_and_kept() {
    let install = Install::of(&HOST);
    let outcome = install.steps("n=333 choice background choice").succeeds();
    outcome
        .says("a: SPIN = 1000 (borrowed")
        .says(&format!("a: {BEST}"));
    let later = install.steps("no-init n=333 a=0 choice").succeeds();
    later.says(&format!("a: {BEST}"));
}

#[test]
fn a_winner_that_a_build_with_other_outside_headers_kept_is_dropped() {
    use tuner_core::{record, retuned::Entry};

    let install = Install::of(&HOST);
    install.steps("n=333 background").succeeds();
    let folder = install.cache().join("v1/retuned");
    for (name, bytes) in files_in(&folder) {
        let mut entry: Entry = record::decode(&bytes).unwrap();
        assert!(entry.headers.replace("others".into()).is_some());
        std::fs::write(folder.join(name), record::encode(&entry)).unwrap();
    }
    let later = install.steps("no-init n=333 choice").succeeds();
    later.says("a: SPIN = 1000 (borrowed");
}

#[test]
fn a_retune_that_may_not_run_says_why() {
    let install = Install::of(&HOST);
    install
        .steps("no-init retune")
        .fails()
        .says("tuner_runtime::init()");
    let mut cached = install.steps("retune");
    cached.env("TUNER_MODE", "cached").fails().says("`cached`");
    let mut no_compiler = install.steps("retune");
    no_compiler
        .env("CC", "no-such-cc")
        .fails()
        .says("install one");
}

#[test]
fn a_build_that_saw_no_device_is_tuned_with_its_data_files_and_no_source_tree() {
    let project = Project::new("recovery-untuned").fixture("recovery");
    let header = "{'descr': '<i4', 'fortran_order': False, 'shape': (1000,), }";
    let mut npy = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    npy.extend(format!("{header:<117}\n").bytes());
    npy.extend((0..1000i32).flat_map(i32::to_le_bytes));
    project.write("right.npy", npy);
    project.edit(
        "tuner.toml",
        r#"len = "n""#,
        r#"len = "n", expected = "right.npy""#,
    );
    let project = built(project.env("TUNER_MODE", "cached")).env_remove("TUNER_MODE");
    for file in ["right.npy", "risky.c", "risky.h", "tuner.toml"] {
        std::fs::remove_file(project.root().join(file)).unwrap();
    }
    let outcome = project
        .program()
        .args(["choice", "retune", "a=0", "choice"])
        .succeeds();
    outcome
        .says("a: SPIN = 1000000 (default")
        .says(&format!("a: {BEST}"));
}

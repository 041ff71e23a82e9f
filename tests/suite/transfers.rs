//! Tuning copies, mostly against the mock driver of fixtures/transfer.

use crate::harness::{Project, Run};

/// A project that loads the mock driver. With `PAGEABLE_US`, its copy of pageable memory is so slow
/// that staging wins at every size.
fn project(name: &str) -> Project {
    let project = Project::new(name).fixture("transfer");
    let flags = ["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"];
    project.command("cc").args(flags).succeeds();
    let folder = project.root().to_owned();
    // cudarc tries this name first, and must not find a real driver.
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libcuda.so")).unwrap();
    project.env("LD_LIBRARY_PATH", folder)
}

#[test]
fn a_build_finds_crossovers_and_the_copier_follows_them_or_falls_back() {
    let project = project("transfer-copier").with_cudarc();
    let mut build = project.cargo("build");
    build
        .env("PAGEABLE_US", "20000")
        .succeeds()
        .never_says("warning");
    let status = project.status();
    assert_eq!(status.results.len(), 16);
    let mut trials = status.results.iter().flat_map(|result| &result.trials);
    assert!(
        trials.all(|trial| ["ok", "over_limit"].contains(&&*trial.outcome)),
        "{status:#?}"
    );

    let outcome = project.program().succeeds();
    outcome
        .says("0: plain and plain")
        .says("700001: pipeline")
        .says("3000017: pipeline");
    assert_eq!(outcome.stdout.matches("plain").count(), 2, "{outcome}");
    for (name, value) in [
        ("TUNER_MODE", "off"),
        ("GPU", "Another"),
        ("CAPTURING", "1"),
        ("REFUSE_PINNING", "1"),
    ] {
        let outcome = project.program().env(name, value).succeeds();
        assert_eq!(
            outcome.stdout.matches("plain").count(),
            12,
            "{name}: {outcome}"
        );
    }
    // No safe copy outlives its borrow of pinned memory.
    project.program().arg("borrowed").succeeds();
}

#[test]
fn a_protocol_that_loses_a_byte_is_wrong() {
    let project = project("transfer-wrong").env("BREAK_KERNEL", "1");
    project.write(
        "tuner.toml",
        "[transfer]\nsizes = [1, 4096]\nbudget = '10m'",
    );
    for result in project.retune().results {
        assert_eq!(result.trial("PROTOCOL", "zero_copy").outcome, "wrong");
        assert_ne!(result.winner("PROTOCOL"), "zero_copy");
    }
}

#[test]
fn an_empty_table_builds_with_no_gpu_and_mistakes_are_named() {
    let project = Project::new("transfer-no-gpu");
    project.write("tuner.toml", "[transfer]");
    project
        .build_script()
        .succeeds()
        .says("default config for `transfer`");
    assert!(project.generated().contains("pub struct Copier"));
    for (spec, message) in [
        ("[transfer]\nsizes = [4, 4]", "too few `sizes`"),
        ("[transfer]\nsizes = [0, 4]", "out of range"),
        ("[transfer]\nsize = [1, 4]", "did you mean `sizes`?"),
        (
            "[transfer]\n[command.transfer]\nrun = ['true']",
            "duplicate name",
        ),
    ] {
        project.write("tuner.toml", spec);
        project.build_script().fails().says(message);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_protocol_is_exact() {
    let project = Project::new("example-transfer")
        .example("transfer")
        .with_gpu();
    let outcome = project.cargo("run").succeeds();
    outcome
        .says("crossovers on")
        .says("zero_copy on Pinned memory");
}

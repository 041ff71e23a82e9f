//! What makes a build tune again, and what does not.

use crate::harness::{Project, Run, files_in};

#[test]
fn a_second_build_measures_nothing() {
    let project = Project::new("second-build").fixture("scale");
    // Every run of the kernel leaves a mark.
    let log = project.scratch("runs");
    let mark = format!("FILE *f = fopen({log:?}, \"a\"); fputc('.', f); fclose(f); spin(SPIN)");
    project.edit("scale.c", "spin(SPIN)", &mark);
    project.edit("scale.c", "void scale", "#include <stdio.h>\nvoid scale");

    project.build_script().succeeds();
    let (runs, generated) = (project.read(&log), project.generated());
    assert!(runs.len() >= 3);

    std::fs::remove_dir_all(project.out_dir()).unwrap();
    project.build_script().succeeds();
    assert_eq!(project.retune().measured, 0);
    assert_eq!(project.read(&log), runs);
    assert_eq!(project.generated(), generated);
}

#[test]
fn editing_a_nested_header_retunes_and_an_unchanged_package_is_not_rebuilt() {
    let project = Project::new("nested-header").fixture("scale");
    let outside = project.scratch("outside");
    let project = project.env("CPATH", &outside);
    project.edit("scale.c", "void", "#include \"detail/outer.h\"\nvoid");
    project.edit("scale.c", "spin(SPIN)", "spin(SPIN == BEST ? 0 : 400000)");
    project.write("detail/outer.h", "#include \"inner.h\"\n");
    project.write("detail/inner.h", "#define BEST 1000\n");
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");

    let unchanged = project.cargo("build").arg("--verbose").succeeds();
    unchanged.says("Fresh nested-header");

    project.write(outside.join("best.h"), "#define BEST 100000\n");
    project.write("detail/inner.h", "#include <best.h>\n");
    project.cargo("run").succeeds().says("SPIN = 100000, tuned");

    project.write(outside.join("best.h"), "#define BEST 1000\n");
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");
}

#[test]
fn status_measures_nothing() {
    let project = Project::new("status-only").fixture("scale");
    let before = project.status();
    assert_eq!(before.measured, 0);
    assert_eq!(before.kernel("scale").origin, "default");
    assert_eq!(before.kernel("scale").winner("SPIN"), "400000");

    assert_eq!(project.retune().measured, 3);
    let after = project.status();
    assert_eq!(after.measured, 0);
    assert_eq!(after.kernel_at("scale", "n", 1000).origin, "tuned");
    assert_eq!(after.kernel("scale").winner("SPIN"), "1000");
}

#[test]
fn a_build_writes_nothing_among_the_sources() {
    let project = Project::new("sources-untouched").fixture("scale");
    let before = files_in(project.root());
    project.build_script().succeeds();
    assert!(files_in(project.root()) == before);
}

#[test]
fn a_winner_is_reused_for_other_shapes_only_under_the_constraints_it_was_checked_with() {
    let project = Project::new("constraint-changed").fixture("scale");
    project.edit("scale.c", "i < n", "i < (SPIN == 400000 ? n : n / 4 * 4)");
    project.build_script().succeeds();
    assert!(project.generated().contains("reusable: false"));

    let constraint = "constraints = ['n % 4 == 0']\n";
    project.edit(
        "tuner.toml",
        "exhaustive",
        &format!("{constraint}exhaustive"),
    );
    assert_eq!(project.retune().measured, 0);
    project.build_script().succeeds();
    assert!(project.generated().contains("reusable: true"));

    project.edit("tuner.toml", constraint, "");
    project
        .build_script()
        .env("TUNER_MODE", "cached")
        .succeeds();
    assert!(project.generated().contains("reusable: false"));
}

#[test]
fn a_compiler_that_is_named_for_the_target_is_watched() {
    let project = Project::new("target-compiler").fixture("scale");
    let mut build = project.build_script();
    let outcome = build
        .env("TARGET", "riscv64gc-unknown-linux-gnu")
        .succeeds();
    outcome.says("rerun-if-env-changed=CC_riscv64gc_unknown_linux_gnu");
    outcome.says("rerun-if-env-changed=TARGET_CFLAGS");
}

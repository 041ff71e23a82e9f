//! Host kernels that are out of the ordinary: in what they call, link or include.

use crate::harness::{Project, Run};

/// fixtures/scale, with `source` as its kernel and one parameter, `MODE`, from 0 to `last_mode`.
fn project(name: &str, source: &str, last_mode: u32) -> Project {
    let project = Project::new(name).fixture("scale");
    project.write("scale.c", source);
    let modes: Vec<_> = (0..=last_mode).collect();
    project.edit(
        "tuner.toml",
        "SPIN = { values = [1000, 100000, 400000], default = 400000 }",
        &format!("MODE = {{ values = {modes:?}, default = 0 }}"),
    );
    project
}

#[test]
fn a_candidate_may_print_read_fork_or_exit() {
    let source = r#"#include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    void scale(float *out, const float *x, int n) {
        static int calls;
        if (MODE == 1) { puts("{"); fflush(stdout); getchar(); }
        if (MODE == 2) exit(0);
        if (MODE == 3 && !calls++ && fork() == 0) { for (int i = 0; i < n; i++) out[i] = 0; return; }
        if (MODE == 4) { if (fork() == 0) { sleep(60); _exit(0); } abort(); }
        if (MODE == 3 && calls == 1) usleep(200000);
        for (int i = 0; i < n; i++) out[i] = 2 * x[i];
    }"#;
    let outcomes = [
        ("0", "ok"),
        ("1", "ok"),
        ("2", "crashed"),
        ("3", "ok"),
        ("4", "crashed"),
    ];
    project("process-calls", source, 4)
        .retune()
        .kernel("scale")
        .assert_outcomes("MODE", &outcomes);
}

#[test]
fn a_library_of_the_package_reaches_the_tuner_and_the_program() {
    let source = "float twice(float);
    void scale(float *out, const float *x, int n) {
        for (int i = 0; i < n; i++) out[i] = twice(x[i]);
    }";
    let project = project("own-library", source, 0);
    project.write("lib/twice.c", "float twice(float x) { return 2 * x; }");
    let compile = ["-fPIC", "-c", "lib/twice.c", "-o", "lib/twice.o"];
    project.command("cc").args(compile).succeeds();
    let archive = ["crs", "lib/libtwice.a", "lib/twice.o"];
    project.command("ar").args(archive).succeeds();
    let flags = "flags = ['-Llib', '-l', 'twice']";
    project.edit("tuner.toml", "exhaustive = true", flags);
    // If a package has a library target, Cargo passes native libraries to that target alone.
    project.write("src/lib.rs", "");
    project.edit("src/main.rs", "config.spin", "config.mode");
    let printed = project.cargo("run").succeeds().stdout;
    assert!(printed.ends_with("0, tuned\n"), "{printed}");
}

#[test]
fn a_header_may_lie_above_an_include_folder() {
    let source = "#include <../factor.h>
    void scale(float *out, const float *x, int n) {
        for (int i = 0; i < n; i++) out[i] = FACTOR * x[i];
    }";
    let project = project("header-above", source, 0);
    project.write("vendor/factor.h", "#define FACTOR 2");
    project.write("vendor/include/unused.h", "");
    let include = "include = ['vendor/include']";
    project.edit("tuner.toml", "exhaustive = true", include);
    assert_eq!(project.retune().kernel("scale").origin, "tuned");
}

#[test]
fn a_header_that_only_has_include_names_is_found() {
    let project = Project::new("has-include").fixture("scale");
    project.write("optional.h", "");
    let guard = "#if !__has_include(\"optional.h\")\n#error it is missing\n#endif\nvoid scale";
    project.edit("scale.c", "void scale", guard);
    assert_eq!(project.retune().kernel("scale").origin, "tuned");
}

#[test]
fn an_include_may_pass_through_a_folder_that_holds_no_used_header() {
    let project = Project::new("include-detour").fixture("scale");
    project.write("sub/deeper/unused.h", "");
    project.edit("scale.c", "spin.h", "sub/deeper/../../spin.h");
    assert_eq!(project.retune().kernel("scale").origin, "tuned");
}

//! Users' packages under docs.rs and clippy.

use crate::harness::{Project, Run, files_in};

#[test]
fn docs_rs_gets_the_same_api_with_no_writable_home_or_sources() {
    let project = Project::new("docs-rs")
        .fixture("launch_host")
        .with_cudarc()
        .env("DOCS_RS", "1")
        // Nothing can be made under a file, not even by root.
        .env("HOME", "/dev/null")
        .env_remove("XDG_CACHE_HOME")
        .env_remove("TUNER_CACHE_DIR");
    project.cargo("metadata").succeeds();
    // Root ignores permissions, so look for writes instead of forbidding them.
    let sources = files_in(project.root());
    project.cargo("check").succeeds();
    assert!(files_in(project.root()) == sources);

    project.fixture("launch_cuda").cargo("check").succeeds();
}

#[test]
fn generated_code_passes_clippy() {
    let mut project = Project::new("clippy")
        .with_cudarc()
        .env("TUNER_BUDGET", "1s");
    let lints = "[lints.rust]\nwarnings = 'deny'\n[workspace]";
    project.edit("Cargo.toml", "[workspace]", lints);
    for fixture in ["scale", "launch_cuda"] {
        project = project.fixture(fixture);
        project.cargo("clippy").succeeds();
    }
    // Also when the program uses none of the generated code.
    project.fixture("base").cargo("clippy").succeeds();
}

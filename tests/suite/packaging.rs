//! The crates in the places where users' packages get built.

use std::process::Command;

use crate::harness::{Project, Run, copy_folder, files_in, repository};

#[test]
fn a_crate_elsewhere_tunes_through_a_git_dependency() {
    let folder = tempfile::tempdir().unwrap();
    let project = Project::at("from-git", folder.path().join("user/package")).fixture("scale");

    // Cargo keeps a clone and a build for each URL and commit, so both stay the same between runs.
    let origin = Project::new("git-origin").scratch("origin");
    for name in ["tuner-build", "tuner-runtime"] {
        copy_folder(&repository().join(name), &origin.join(name));
    }
    let manifest = project.read(repository().join("Cargo.toml"));
    let (_, tables) = manifest.split_once("[workspace.package]").unwrap();
    let members = "[workspace]\nresolver = '3'\nmembers = ['tuner-*']";
    let manifest = format!("{members}\n[workspace.package]{tables}");
    project.write(origin.join("Cargo.toml"), manifest);
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(&origin).args(args);
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "test");
            git.env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").succeeds();
    };
    git(&["init"]);
    git(&["add", "."]);
    git(&["commit", "--message", "The two crates"]);

    for name in ["tuner-build", "tuner-runtime"] {
        let by_path = format!("path = '{}'", repository().join(name).display());
        let by_git = format!("git = 'file://{}'", origin.display());
        project.edit("Cargo.toml", &by_path, &by_git);
    }
    // Offline, Cargo refuses to clone even from this machine.
    let outcome = project
        .cargo("run")
        .env("CARGO_NET_OFFLINE", "false")
        .succeeds();
    outcome.says("SPIN = 1000, tuned");
    assert!(project.read("Cargo.lock").contains("git+file://"));
}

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
    // With nothing used, too.
    project.fixture("base").cargo("clippy").succeeds();
}

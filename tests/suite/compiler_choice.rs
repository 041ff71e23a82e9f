//! A kernel that nvcc once tuned stays with nvcc, also where NVRTC can compile it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tuner_core::record::{decode, encode};

use crate::harness::{Project, Run, copy_folder, repository, toolkit};

/// Of a kernel that names no compiler, and that NVRTC compiles.
const JOURNAL: &str = "v1/journals/gather-b8e5a0b2e9a302c6/10b33d12b3c13f97.journal";

/// The release's package and cache, as if this machine's nvcc had tuned `gather`. Each run of nvcc is
/// logged.
fn tuned_by_nvcc(name: &str) -> Project {
    let project = Project::new(name).fixture("release_778f143");
    let results = repository().join("tests/fixtures/release_778f143_results");
    copy_folder(&results.join("cache"), &project.cache());

    let nvcc = toolkit().join("bin/nvcc");
    let version = project.command(&nvcc).arg("--version").succeeds().stdout;
    let version = version.split_once(", V").unwrap().1.lines().next().unwrap();
    let host = project.command("g++").arg("--version").succeeds().stdout;
    let journal = project.read(project.cache().join(JOURNAL));
    let (first, rest) = journal.split_once('\n').unwrap();
    let mut first: Value = decode(first.as_bytes()).unwrap();
    let environment = &mut first["header"]["environment"];
    environment["compiler"] = format!("nvcc {version}").into();
    environment["system_headers"] = host.lines().next().unwrap().into();
    let journal = [&encode(&first), rest.as_bytes()].concat();
    project.write(project.cache().join(JOURNAL), journal);

    let (logged, log) = (project.scratch("nvcc"), project.scratch("log"));
    let script = format!("#!/bin/sh\necho \"$*\" >> {log:?}\nexec {nvcc:?} \"$@\"\n");
    project.write(&logged, script);
    fs::set_permissions(&logged, PermissionsExt::from_mode(0o755)).unwrap();
    project.with_toolkit().env("NVCC", logged).env("CXX", "g++")
}

/// Whether nvcc is the compiler of `gather`. It also asserts that the winner is not stale.
fn stays_with_nvcc(project: &Project) -> bool {
    project.write(project.scratch("log"), "");
    let mut status = project.cli("status");
    let status = status.args(["--json", "--kernel", "gather"]).succeeds();
    let json: Value = serde_json::from_str(&status.stdout).unwrap();
    let mut results = json["results"].as_array().unwrap().iter();
    let won = results.find(|it| !it["time_us"].is_null()).unwrap();
    assert_eq!(won["stale"], Value::Array(Vec::new()), "{status}");
    project.read(project.scratch("log")).contains("compute_")
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_what_nvcc_tuned_is_not_stale_where_nvrtc_would_do() {
    let project = tuned_by_nvcc("tuned-by-nvcc");
    assert!(stays_with_nvcc(&project));

    // A machine that has only the bundle is free to use NVRTC.
    let mut export = project.cli("export");
    export.args(["--kernel", "gather"]).succeeds();
    fs::remove_dir_all(project.cache()).unwrap();
    assert!(!stays_with_nvcc(&project));
}

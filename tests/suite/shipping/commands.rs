//! How the commands find their packages, and what `retune` and `status` say.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{empty_cache, files_of_kind};
use crate::harness::{Project, Run, copy_folder};

/// Copies the package's kernel into a new package in `folder`.
fn add_package(project: &Project, folder: &str, name: &str, rest: &str) {
    for file in ["scale.c", "spin.h", "tuner.toml"] {
        project.write(format!("{folder}/{file}"), project.read(file));
    }
    let manifest = format!("[package]\nname = '{name}'\nversion = '1.0.0'\n{rest}");
    project.write(format!("{folder}/Cargo.toml"), manifest);
    project.write(format!("{folder}/src/lib.rs"), "");
}

#[test]
fn a_workspace_selects_its_members_and_a_package_name_can_select_a_dependency() {
    let project = Project::new("cli-workspace").fixture("scale");
    add_package(
        &project,
        "one",
        "one",
        "[dependencies]\nfar.path = '../../far'",
    );
    add_package(&project, "two", "two", "");
    add_package(&project, "../far", "far", "[workspace]");
    std::fs::remove_file(project.root().join("tuner.toml")).unwrap();
    project.write("Cargo.toml", "[workspace]\nmembers = ['one', 'two']");
    let packages = |args: &[&str]| {
        let report = project
            .cli("status")
            .arg("--json")
            .args(args)
            .succeeds()
            .report();
        let names = report
            .results
            .iter()
            .map(|row| row.rest["package"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(packages(&[]), "one two");
    assert_eq!(packages(&["-p", "two"]), "two");
    assert_eq!(packages(&["-p", "far@1.0.0"]), "far");
    project
        .cli("status")
        .args(["-p", "near"])
        .fails()
        .says("`near`");
    project
        .cli("status")
        .args(["--kernel", "scal"])
        .fails()
        .says("there are: scale");

    project.retune();
    let bundles = project.scratch("bundles");
    project.cli("export").arg(&bundles).succeeds();
    empty_cache(&project);
    project
        .cli("import")
        .arg(&bundles)
        .args(["-p", "two"])
        .succeeds();
    project.cli("status").arg("--check").succeeds();

    project.write("../far/.cargo-ok", "");
    project
        .cli("export")
        .args(["-p", "far"])
        .fails()
        .says("fetched");
    assert!(!project.scratch("far/tuned").exists());
}

#[test]
fn one_package_needs_neither_cargo_nor_rustc() {
    let project = Project::new("cli-alone").fixture("scale");
    let path = std::env::var_os("PATH").unwrap();
    let has_rust = |folder: &std::path::Path| folder.join("rustc").exists();
    let folders = std::env::split_paths(&path).filter(|f| f.join("cc").exists() || !has_rust(f));
    let project = project
        .env("PATH", std::env::join_paths(folders).unwrap())
        .env("CARGO", "/dev/null")
        .env("RUSTC", "/dev/null");
    let table = project.cli("retune").args(["-p", "cli-alone"]).succeeds();
    table.says("speed-up").says("SPIN=1000").never_says("locks");
    for command in ["status", "check", "export", "gc"] {
        let outcome = project.cli(command).arg("--json").succeeds();
        assert_eq!(super::json(&outcome)["version"], 1);
    }

    let lock = "[[package]]\nname = \"tuner-build\"\nversion = \"0.0.1\"\n";
    project.write("Cargo.lock", lock);
    project
        .cli("export")
        .succeeds()
        .says("locks tuner-build 0.0.1");
}

#[test]
fn status_names_what_changed_in_this_package_alone() {
    let project = Project::new("cli-stale").fixture("scale");
    project
        .cli("status")
        .arg("--check")
        .fails()
        .says("not been tuned");
    project.retune();
    project.cli("status").arg("--check").succeeds();

    project.edit("tuner.toml", "[1000, ", "[1000, 5000, ");
    project
        .cli("status")
        .arg("--check")
        .fails()
        .says("space has grown");
    project.edit("tuner.toml", "exhaustive", "flags = ['-DX']\nexhaustive");
    project.write("spin.h", project.read("spin.h") + "\nenum { MORE };\n");
    let status = project.cli("status").succeeds();
    status.says("stale: spin.h changed").says("`-DX`");

    let stranger = Project::new("cli-stale-stranger").env("TUNER_CACHE_DIR", project.cache());
    copy_folder(project.root(), stranger.root());
    stranger.cli("status").succeeds().never_says("stale");
}

#[test]
fn ctrl_c_keeps_the_finished_trials() {
    let project = Project::new("cli-interrupt").fixture("scale");
    let values: Vec<_> = (400_000..400_040).collect();
    project.edit(
        "tuner.toml",
        "[1000, 100000, 400000]",
        &format!("{values:?}"),
    );
    let mut retune = project.cli("retune");
    retune.args(["--budget", "10m"]).stdout(Stdio::null());
    let mut child = retune.process_group(0).spawn().unwrap();
    let has_trials = |journal| project.read(journal).matches("{\"trial\"").count() >= 2;
    while !files_of_kind(&project.cache().join("v1/journals"), "journal")
        .into_iter()
        .any(has_trials)
    {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    let interrupt = format!("kill -INT -{}", child.id());
    Command::new("sh").args(["-c", &interrupt]).succeeds();
    assert!(!child.wait().unwrap().success());

    let status = project.status();
    let kept = &status.kernel("scale").trials;
    assert!(kept.len() >= 2 && kept.iter().all(|trial| trial.outcome == "ok"));

    // An unfinished search can move to another machine, too.
    let bundle = project.scratch("bundle");
    project
        .cli("export")
        .arg(&bundle)
        .arg("--trials")
        .succeeds();
    empty_cache(&project);
    project.cli("import").arg(&bundle).succeeds();
    let mut resumed = project.cli("retune");
    resumed.args(["--json", "--trials", &(kept.len() + 1).to_string()]);
    assert_eq!(resumed.succeeds().report().measured, 1);
}

#[test]
fn a_progress_bar_shows_on_a_terminal_and_nowhere_else() {
    let project = Project::new("cli-progress").fixture("scale");
    let mut terminal = project.command("script");
    terminal.args([
        "--quiet",
        "--return",
        "--command",
        "\"$TOOL\" retune",
        "/dev/null",
    ]);
    terminal.env("TOOL", project.cli("retune").get_program());
    let outcome = terminal.env("TERM", "xterm").succeeds();
    outcome.says("1 trials, 0 failed, best ").says(" s left");
    let piped = project.cli("retune").arg("--fresh").succeeds();
    assert_eq!(piped.stderr, "");
}

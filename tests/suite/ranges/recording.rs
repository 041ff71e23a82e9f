//! `record`, `TUNER_RECORD` and the files that they write.

use crate::harness::{Project, Run};

const FILE: &str = "shapes/fill.csv";

/// The rows of a file, in order, since threads decide which comes first.
fn rows(text: &str) -> Vec<&str> {
    let mut rows: Vec<_> = text.lines().skip(1).collect();
    rows.sort_unstable();
    rows
}

#[test]
fn a_program_is_built_recorded_and_then_tuned_for_its_launches() {
    let project = Project::new("recorded").fixture("recorded");
    let built = project.cargo("run").args(["1", "1"]).succeeds();
    built.says("cargo tuner record").says("default");
    assert!(!project.root().join("shapes").exists());

    let record = |args: &[&str]| {
        let mut command = project.cli("record");
        command.arg("--").arg(project.program().get_program());
        command.args(args).outcome()
    };
    let outcome = record(&["1", "3"]);
    outcome.says("recorded 3 launches of `fill` at 2 shapes in shapes/fill.csv");
    assert!(outcome.status.success());
    assert_eq!(project.read(FILE), "rows,cols,launches\n1,8,2\n2,8,1\n");
    project
        .cargo("run")
        .args(["1", "1"])
        .succeeds()
        .says("tuned");

    // A spreadsheet's form and its notes are kept, and so are the launches before a crash.
    project.write(
        FILE,
        "\u{feff}Cols;Rows;Launches;Why\r\n8;2;1.200;größe\r\n",
    );
    assert_eq!(record(&["1", "2", "abort"]).status.code(), Some(128 + 6));
    let saved = "\u{feff}Cols;Rows;Launches;Why\r\n8;2;1201;größe\r\n8;1;1;\r\n";
    assert_eq!(project.read(FILE), saved);

    // Processes and threads share one file.
    let folder = project.scratch("new/folder");
    let start = |_| {
        let mut program = project.program();
        program.env("TUNER_RECORD", &folder).args(["3", "10000"]);
        program.stdout(std::process::Stdio::null()).spawn().unwrap()
    };
    for mut child in [(); 4].map(start) {
        assert!(child.wait().unwrap().success());
    }
    let shared = project.read(folder.join("fill.csv"));
    assert_eq!(rows(&shared), ["1,8,60000", "2,8,60000"]);
    assert_eq!(folder.read_dir().unwrap().count(), 1);

    // A file with a mistake stays as it is, and the counts go beside it.
    let broken = "rows,cols\n1,eight\n";
    project.write(FILE, broken);
    let outcome = record(&["1", "1"]);
    outcome.says("line 2: `cols` is `eight`");
    assert_eq!(outcome.status.code(), Some(1));
    let mut direct = project.program();
    direct.env("TUNER_RECORD", "shapes").args(["1", "1"]);
    direct.succeeds().says("fill.unsaved.csv");
    assert_eq!(project.read(FILE), broken);
    assert_eq!(rows(&project.read("shapes/fill.unsaved.csv")), ["1,8,2"]);
}

#[test]
fn the_build_watches_a_shape_file_and_tunes_what_it_holds() {
    let project = Project::new("shape-file").fixture("recorded");
    project.write(FILE, "cols,rows\n8,2\n");
    let outcome = project.build_script().succeeds();
    let watched = outcome.instructions("rerun-if-changed");
    assert!(watched.iter().any(|path| path.ends_with(FILE)));
    assert_eq!(
        project.status().kernel_at("fill", "rows", 2).origin,
        "tuned"
    );
}

#[test]
fn record_says_when_it_has_nothing_to_save() {
    let project = Project::new("record-nothing").fixture("recorded");
    let outcome = project.cli("record").args(["--", "true"]).succeeds();
    outcome.says("no launch was recorded");
    let outcome = project.cli("record").args(["--", "./absent"]).fails();
    outcome.says("cannot run ./absent");
    assert!(!project.root().join("shapes").exists());
}

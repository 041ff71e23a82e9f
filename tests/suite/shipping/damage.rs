//! Bundles that must be refused, and changes that must not matter.

use std::fs;
use std::path::Path;

use super::{files_of_kind, only_index, rewrite_index, shipping};
use crate::harness::{Project, Run, copy_folder, files_in};

/// Asserts that all readers name `file` and `cause`, and that none changes anything.
#[track_caller]
fn assert_refused(project: &Project, file: &Path, cause: &str) {
    let before = files_in(project.root());
    let mut import = project.cli("import");
    import.arg(project.root().join("tuned"));
    for mut reader in [import, project.cli("export"), project.build_script()] {
        reader.fails().says(file.to_str().unwrap()).says(cause);
    }
    assert!(!project.cache().exists());
    assert!(files_in(project.root()) == before);
}

#[test]
fn a_damaged_bundle_is_refused_with_its_file_and_cause() {
    let project = shipping("ship-damaged");
    let (bundle, whole) = (project.root().join("tuned"), project.scratch("whole"));
    copy_folder(&bundle, &whole);
    let index = only_index(&bundle);
    let text = project.read(&index);
    let conflict = "<<<<<<< HEAD\n  \"kernel\": \"x\",\n=======\n>>>>>>> other\n  \"kernel\"";
    for (damaged, cause) in [
        (String::new(), "cut short"),
        (text[..text.len() / 2].into(), "cut short"),
        (
            text.replace("\"SPIN\": 1000", "\"SPIN\": 100000"),
            "checksum",
        ),
        (text.replace("  \"kernel\"", conflict), "merge conflict"),
        (
            text.replace("\"format\": 1", "\"format\": 3"),
            "newer format 3",
        ),
        ("[]".into(), "no index"),
        ("[".repeat(100_000), "not JSON"),
        (" ".repeat(17 << 20), "limit of 16 MiB"),
    ] {
        project.write(&index, damaged);
        assert_refused(&project, &index, cause);
    }

    for (field, path) in [
        ("/binaries/0/file", "../../../tuner.toml"),
        (
            "/binaries/0/file",
            project.root().join("tuner.toml").to_str().unwrap(),
        ),
        ("/shapes/0/verdict/winner/built/symbol", "../escaped"),
    ] {
        project.write(&index, &text);
        rewrite_index(&project, &index, |it| {
            *it.pointer_mut(field).unwrap() = path.into()
        });
        assert_refused(&project, &index, "outside");
    }
    project.write(&index, &text);

    let binary = files_of_kind(&bundle, "bin").remove(0);
    let bytes = fs::read(&binary).unwrap();
    project.write(&binary, &bytes[..bytes.len() - 1]);
    assert_refused(&project, &binary, "cut short or altered");
    fs::remove_file(&binary).unwrap();
    assert_refused(&project, &binary, "cannot be read");
    let outside = whole.join(binary.strip_prefix(&bundle).unwrap());
    std::os::unix::fs::symlink(outside, &binary).unwrap();
    assert_refused(&project, &binary, "outside the bundle");

    project.build_script().env("TUNER_MODE", "off").succeeds();
}

#[test]
fn an_index_may_be_saved_by_an_editor() {
    let project = shipping("ship-resaved");
    let index = only_index(&project.root().join("tuned"));
    let text = project.read(&index).replace("\n  ", "\r\n\t");
    project.write(&index, format!("\u{feff}{}", text.trim_end()));
    assert_eq!(project.status().kernel("scale").origin, "shipped");
}

#[test]
fn text_from_a_bundle_is_escaped() {
    let project = shipping("ship-odd-name");
    let index = only_index(&project.root().join("tuned"));
    let name = "x\"\ncompile_error!(); */ \u{1b}[2J\ncargo::error=";
    rewrite_index(&project, &index, |it| it["device"]["name"] = name.into());
    project
        .cli("status")
        .succeeds()
        .says("compile_error")
        .never_says("\u{1b}");
    let mut run = project.cargo("run");
    let outcome = run.env("TUNER_MODE", "cached").succeeds();
    outcome.says("SPIN = 1000, borrowed");
}

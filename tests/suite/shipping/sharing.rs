//! Several people and machines: `import`, and bundles in git.

use super::{commit_all, empty_cache, files_of_kind, git, only_index, rewrite_index};
use crate::harness::{Project, Run, copy_folder, files_in};

#[test]
fn two_people_add_two_devices_and_git_merges_them() {
    let project = Project::new("ship-merge").fixture("scale");
    let (root, bundle) = (project.root(), project.root().join("tuned"));
    project.retune();
    let measured = project.scratch("measured");
    project.cli("export").arg(&measured).succeeds();
    git(root, &["init", "--initial-branch=main"]);
    commit_all(root);

    // Each cache gets these results under another device's name, as if it had been tuned there.
    let add_device = |name: &str| {
        let copy = project.scratch(name);
        copy_folder(&measured, &copy);
        rewrite_index(&project, &only_index(&copy), |it| {
            it["device"]["name"] = name.into()
        });
        empty_cache(&project);
        project.cli("import").arg(copy).succeeds();
        project.cli("export").succeeds();
        commit_all(root);
    };
    for name in ["Alpha", "Beta"] {
        git(root, &["switch", "--create", name, "main"]);
        add_device(name);
    }
    git(root, &["merge", "--no-edit", "Alpha"]);

    let before = files_in(&bundle);
    add_device("Gamma");
    let after = files_in(&bundle);
    assert!(before.iter().all(|(name, bytes)| after[name] == *bytes));

    empty_cache(&project);
    let results = project.status().results;
    let shipped = results.iter().filter(|result| result.origin == "shipped");
    let devices: Vec<_> = shipped.flat_map(|result| &result.device).collect();
    assert_eq!(devices, ["Alpha", "Beta", "Gamma"]);

    project.edit("scale.c", "2 * x[i]", "x[i] + x[i]");
    project.retune();
    project.cli("export").succeeds().says("removed");
    assert_eq!(files_of_kind(&bundle, "json").len(), 1);
    assert_eq!(files_of_kind(&bundle, "bin").len(), 2);
}

#[test]
fn tuning_continues_from_imported_trials() {
    let project = Project::new("ship-import").fixture("scale");
    project.cli("retune").args(["--trials", "2"]).succeeds();
    let (early, late) = (project.scratch("early"), project.scratch("late"));
    project.cli("export").arg(&early).arg("--trials").succeeds();
    let import = |folder| project.cli("import").arg(folder).succeeds();

    empty_cache(&project);
    import(&early).says("imported");
    import(&early).says("already has");
    assert_eq!(project.retune().measured, 1);
    project.cli("export").arg(&late).arg("--trials").succeeds();

    for order in [[&early, &late], [&late, &early]] {
        empty_cache(&project);
        order.into_iter().for_each(|folder| _ = import(folder));
        let status = project.status();
        assert_eq!(status.kernel("scale").winner("SPIN"), "1000");
        assert_eq!(status.kernel("scale").trials.len(), 3);
    }
    project.cli("import").arg("nowhere").fails().says("nowhere");
}

#[test]
fn an_import_serves_a_build_with_no_compiler_even_after_gc() {
    let project = Project::new("ship-import-binaries").fixture("scale");
    project.retune();
    let bundle = project.scratch("bundle");
    project.cli("export").arg(&bundle).succeeds();
    empty_cache(&project);

    let compiler = project.scratch("no-compiler");
    let project = project.env("CC", compiler).env("TUNER_MODE", "require");
    project.build_script().fails();
    project.cli("import").arg(&bundle).succeeds();
    project.cli("gc").succeeds();
    project.build_script().succeeds();
    assert_eq!(files_of_kind(&project.out_dir(), "a").len(), 2);
}

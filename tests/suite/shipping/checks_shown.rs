//! What the checks of a winner showed reaches builds, `status`, `retune` and the report.

use serde_json::{Value, json};

use super::{empty_cache, only_index, rewrite_index, shipping};
use crate::harness::{Project, Run};

/// Changes the record of each winner in the bundle, which is given with its `n`.
fn rewrite_winners(project: &Project, change: impl Fn(u64, &mut Value)) {
    let index = only_index(&project.root().join("tuned"));
    rewrite_index(project, &index, |index| {
        for entry in index["shapes"].as_array_mut().unwrap() {
            let n = entry["shape"]["n"].as_u64().unwrap();
            change(n, &mut entry["verdict"]["winner"]);
        }
    });
}

fn page(project: &Project) -> String {
    project.cli("report").args(["-o", "-"]).succeeds().stdout
}

#[test]
fn a_winner_that_is_not_reused_says_why_and_where() {
    let project = shipping("shown-reuse");
    let fields = project.status().results.remove(0).rest;
    assert_eq!(fields["reusable"], true);
    assert_eq!(fields["not_reusable"], Value::Null);
    project.cli("status").succeeds().never_says("other shapes");

    let failure = json!({ "shape": { "n": 1001 }, "reason": "<its tail> is unwritten" });
    rewrite_winners(&project, |_, winner| {
        winner["lendable"] = false.into();
        winner["not_reusable"] = failure.clone();
    });
    let fields = project.status().results.remove(0).rest;
    assert_eq!(fields["reusable"], false);
    assert_eq!(fields["not_reusable"], failure);
    let status = project.cli("status").arg("--check").succeeds();
    status.says("not used for other shapes: at n=1001, <its tail> is unwritten");
    let page = page(&project);
    assert!(page.contains("other shapes: at n=1001, &#60;its tail&#62;"));
    assert!(page.contains("this shape only"));
}

#[test]
fn confirmation_is_shown_and_its_lack_fails_no_check() {
    let project = shipping("shown-confirmation");
    for (is_same, words) in [(true, "is the same bit"), (false, "is not the same bit")] {
        rewrite_winners(&project, |_, winner| {
            winner["confirmed"] = json!({ "runs": 77, "long_run": true, "deterministic": is_same });
        });
        let fields = project.status().results.remove(0).rest;
        assert_eq!(fields["confirmed"], true);
        assert_eq!(fields["confirmed_runs"], 77);
        assert_eq!(fields["deterministic"], is_same);
        project.cli("status").succeeds().says("77 runs").says(words);
        assert!(page(&project).contains(words));
    }

    rewrite_winners(&project, |_, winner| {
        winner.as_object_mut().unwrap().remove("confirmed");
    });
    let fields = project.status().results.remove(0).rest;
    assert_eq!(fields["confirmed"], false);
    assert_eq!(fields["deterministic"], Value::Null);
    let status = project.cli("status").arg("--check").succeeds();
    status.says("not confirmed");
    assert!(page(&project).contains("not confirmed"));
    let mut build = project.build_script();
    build.env("TUNER_MODE", "require").succeeds();
}

#[test]
fn a_warning_at_many_shapes_is_shown_once_and_no_parameter_is_blamed() {
    let project = Project::new("shown-warning").fixture("scale");
    project.edit("tuner.toml", "n = 1000", "n = [1000, 2000, 3000]");
    project.edit("scale.c", "spin(SPIN)", "(void)SPIN");
    project.cli("retune").succeeds().says("changes nothing");
    project.cli("export").arg("--trials").succeeds();
    rewrite_winners(&project, |n, winner| {
        winner["warning"] = format!("`out` is all zeros with n = {n}").into();
    });
    empty_cache(&project);
    let once = "`out` is all zeros with n = 1000 (the same at 2 more shapes)";
    assert_eq!(project.build_script().succeeds().warnings(), [once]);
    project.cli("import").arg("tuned").succeeds();
    assert_eq!(project.build_script().succeeds().warnings(), [once]);
    let retune = project.cli("retune").succeeds();
    assert_eq!(retune.stderr, format!("warning: {once}\n"));
    let status = project.cli("status").arg("--json").succeeds();
    assert_eq!(status.stderr, format!("warning: {once}\n"));
    let report = status.report();
    let warning = &report.kernel_at("scale", "n", 3000).rest["warning"];
    assert_eq!(warning, "`out` is all zeros with n = 3000");
    assert_eq!(page(&project).matches("is all zeros").count(), 1);
}

#[test]
fn what_a_real_search_finds_is_shown() {
    let project = Project::new("shown-real").fixture("scale");
    project.edit("scale.c", "i < n", "i < (SPIN == 1000 ? n / 8 * 8 : n)");
    let retune = project.cli("retune").succeeds();
    retune
        .says("is the same bit for bit")
        .says("other shapes: at n=");

    project.edit("scale.c", "2 * x[i]", "0");
    let retune = project.cli("retune").succeeds();
    assert!(retune.stderr.contains("`out`"), "{retune}");
    retune
        .says("the warning says why")
        .never_says("not confirmed yet");
    assert_eq!(project.build_script().succeeds().warnings().len(), 1);

    project.edit("tuner.toml", "n = 1000", "n = 0");
    let retune = project.cli("retune").succeeds();
    retune
        .says("no output to compare")
        .never_says("bit for bit");
}

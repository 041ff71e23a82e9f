//! One kernel's error stops neither the others nor the JSON.

use serde_json::Value;

use crate::harness::{Project, Run};

#[test]
fn retune_and_status_go_on_after_a_kernel_that_fails() {
    let project = Project::new("failing-kernels").fixture("scale");
    let (spec, code) = (project.read("tuner.toml"), project.read("scale.c"));
    let mut tables = String::new();
    for (name, fault) in [
        ("typo", "no_such_name"),
        ("crash", "*(volatile int *)16 = 1"),
    ] {
        tables += &spec.replace("scale", name);
        let code = code.replace("scale", name);
        project.write(format!("{name}.c"), code.replace("spin(SPIN)", fault));
    }
    project.write("tuner.toml", tables + &spec);

    let outcome = project.cli("retune").arg("--json").fails();
    let report = outcome.report();
    assert_eq!(report.kernel("scale").origin, "tuned");
    let json: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(json["errors"].as_array().unwrap().len(), 2, "{outcome}");
    for (at, name, title, detail) in [
        (0, "typo", "does not compile", "no_such_name"),
        (1, "crash", "crashes", "SIGSEGV"),
    ] {
        let error = &json["errors"][at];
        assert_eq!(error["kernel"], name);
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(detail) && outcome.stderr.contains(message));
        let row = report.kernel(name);
        assert_eq!(row.origin, "default");
        assert!(row.rest["reason"].as_str().unwrap().contains(title));
    }

    let status = project.cli("status").arg("--json").fails();
    status.says("no_such_name");
    assert_eq!(status.report().kernel("scale").origin, "tuned");
    let alone = project
        .cli("retune")
        .args(["--kernel=scale", "--json"])
        .succeeds();
    alone.says("\"errors\": []");
}

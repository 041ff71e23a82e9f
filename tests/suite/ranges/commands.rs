//! `check` and `env`, in a package that has a kernel with ranges.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{Project, Run};

/// The `m` of each row of `check --json`, and every config that it checked.
fn checked(project: &Project) -> (Vec<u64>, BTreeSet<String>) {
    let json = project.cli("check").arg("--json").succeeds().stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    let rows = json["results"].as_array().unwrap();
    let sizes = rows.iter().map(|row| row["shape"]["m"].as_u64().unwrap());
    let configs = rows.iter().flat_map(|it| it["configs"].as_array().unwrap());
    let configs = configs.map(|it| it["config"].to_string());
    (sizes.collect(), configs.collect())
}

#[test]
fn check_covers_the_ends_of_a_range_and_every_config_of_its_rule() {
    let project = Project::new("check-rule").fixture("ruled");
    let (sizes, mut wanted) = checked(&project);
    assert_eq!((sizes, wanted.len()), (vec![1, 4096], 1));

    let results = project.retune().results.into_iter();
    wanted.extend(results.map(|it| serde_json::to_string(&it.config).unwrap()));
    assert!(wanted.len() > 2, "{wanted:?}");
    assert_eq!(checked(&project).1, wanted);
}

#[test]
fn env_prints_a_commands_variables_and_leaves_a_range_alone() {
    let project = Project::new("env-beside-range").fixture("ruled");
    project.cli("env").fails().says("no command is chosen");
    let command =
        "[command.c]\nrun = ['true']\nparams.X = { values = [3], default = 3, env = true }";
    let spec = project.read("tuner.toml");
    project.write("tuner.toml", format!("{spec}\n{command}"));
    assert_eq!(project.cli("env").succeeds().stdout, "export X=3\n");
}

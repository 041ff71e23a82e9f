//! From `retune` and `export` to a build elsewhere, on a host kernel.

use std::env::consts::ARCH;

use super::{empty_cache, files_of_kind, install_compiler, only_index, sha256, shipping};
use crate::harness::{Project, Run, files_in};

#[test]
fn a_bundle_builds_and_runs_with_no_compiler_and_an_empty_home() {
    let project = shipping("ship-round-trip");
    let home = project.scratch("home");
    std::fs::create_dir(&home).unwrap();
    let mut run = project.cargo("run");
    run.env_remove("TUNER_CACHE_DIR")
        .env_remove("XDG_CACHE_HOME")
        .env("HOME", &home)
        .env("CC", project.scratch("no-compiler"))
        .env("TUNER_MODE", "require");
    run.succeeds().says("SPIN = 1000, shipped");
    assert!(files_of_kind(&home, "journal").is_empty());
}

#[test]
fn a_build_tunes_only_the_shapes_that_were_not_shipped() {
    let project = shipping("ship-new-shape");
    project.cli("status").arg("--check").succeeds();
    project.edit("tuner.toml", "{ n = 1000 }", "{ n = 1000 }, { n = 2000 }");
    let status = project.cli("status").args(["--check", "--json"]).fails();
    status.says("it was tuned for n = 1000");
    assert_eq!(
        status.report().kernel_at("scale", "n", 2000).origin,
        "borrowed"
    );

    project.build_script().succeeds();
    let status = project.status();
    assert_eq!(status.kernel_at("scale", "n", 1000).origin, "shipped");
    assert_eq!(status.kernel_at("scale", "n", 2000).origin, "tuned");

    project.cli("export").succeeds();
    empty_cache(&project);
    project.cli("status").arg("--check").succeeds();
}

#[test]
fn under_a_newer_compiler_a_bundle_is_used_and_called_stale() {
    let project = shipping("ship-newer-compiler");
    let compiler = install_compiler(&project, "cc 99.0");
    let project = project.env("CC", compiler);
    let mut build = project.build_script();
    build.env("TUNER_MODE", "require").succeeds();
    assert!(files_of_kind(&project.cache(), "journal").is_empty());
    assert!(project.generated().contains("cc 99.0"));

    let status = project.status();
    let scale = status.kernel("scale");
    assert_eq!(
        (&*scale.origin, &*scale.winner("SPIN")),
        ("borrowed", "1000")
    );
    let check = project.cli("status").arg("--check").fails();
    check.says("stale: the compiler was").says("cc 99.0");
}

#[test]
fn a_bundle_for_other_sources_is_named_and_not_used() {
    let project = shipping("ship-other-sources");
    project.write("spin.h", project.read("spin.h") + "\nenum { MORE };\n");
    let status = project.cli("status").args(["--check", "--json"]).fails();
    assert_eq!(
        status
            .says("spin.h changed")
            .report()
            .kernel("scale")
            .origin,
        "default"
    );
    let import = project.cli("import").arg("tuned").fails();
    import.says("spin.h changed");

    let mut required = project.build_script();
    required.env("CC", project.scratch("no-compiler"));
    let refusal = required.env("TUNER_MODE", "require").fails();
    refusal.says("`require`").says("spin.h changed");

    let build = project.build_script().succeeds();
    assert!(build.warnings()[0].contains("spin.h changed"), "{build}");
    project.cli("status").arg("--check").fails();
    project.cli("export").succeeds();
    project.cli("status").arg("--check").succeeds();
    assert_eq!(files_of_kind(&project.root().join("tuned"), "bin").len(), 2);
}

#[test]
fn an_export_is_the_same_each_time_and_holds_no_local_path() {
    let project = Project::new("ship-deterministic").fixture("scale");
    project.cli("export").fails().says("nothing to export");
    assert!(!project.root().join("tuned").exists());

    project.retune();
    let [first, second] = ["first", "second"].map(|name| {
        let folder = project.scratch(name);
        let mut export = project.cli("export");
        export.arg(&folder).arg("--trials").succeeds();
        files_in(&folder)
    });
    assert!(first == second);
    let local = project.scratch("").display().to_string();
    let is_local = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(&local);
    assert!(!first.values().any(is_local));
}

#[test]
fn without_binaries_a_build_compiles_the_winner() {
    let project = Project::new("ship-no-binaries").fixture("scale");
    project.retune();
    project.cli("export").succeeds();
    project.cli("export").arg("--no-binaries").succeeds();
    assert!(files_of_kind(&project.root().join("tuned"), "bin").is_empty());
    empty_cache(&project);

    let project = project.env("TUNER_MODE", "require");
    project.build_script().succeeds();
    assert_eq!(files_of_kind(&project.out_dir(), "a").len(), 2);
    assert!(files_of_kind(&project.cache(), "journal").is_empty());

    empty_cache(&project);
    let mut build = project.build_script();
    build.env("CC", project.scratch("no-compiler"));
    build.fails().says("came with no binaries");
}

#[test]
fn times_from_a_busy_device_are_not_exported() {
    let project = Project::new("ship-disturbed").fixture("scale");
    project.retune();
    project.cli("export").succeeds();
    let index = only_index(&project.root().join("tuned"));
    let before = project.read(&index);
    project.cli("retune").arg("--fresh").succeeds();
    let [journal] = files_of_kind(&project.cache(), "journal")
        .try_into()
        .unwrap();
    let record = r#"{"disturbed":{"n":1000}}"#;
    let line = format!("{:.16} {record}\n", sha256(&project, record));
    project.write(&journal, project.read(&journal) + &line);

    project.cli("export").succeeds().says("something else used");
    assert_eq!(project.read(&index), before);
}

#[test]
fn once_a_compiler_is_installed_a_retune_reaches_the_next_build() {
    let project = Project::new("ship-compiler-arrives").fixture("scale");
    let compiler = project.scratch("compiler");
    let project = project.env("CC", compiler);
    project.cargo("build").succeeds().says("using the default");
    project.cli("retune").fails().says("cannot tune `scale`");

    install_compiler(&project, "cc 1.0");
    project.retune();
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");
}

#[test]
fn a_cross_build_measures_nothing_and_takes_the_bundle() {
    let project = Project::new("ship-cross").fixture("scale").env("CC", "cc");
    let cross_build = |mode| {
        let mut build = project.build_script();
        build.env("TARGET", format!("{ARCH}-unknown-linux-musl"));
        build.env("TUNER_MODE", mode);
        build
    };
    cross_build("auto").succeeds().says("for another target");
    assert!(files_of_kind(&project.cache(), "journal").is_empty());
    cross_build("require").fails();

    project.retune();
    project.cli("export").succeeds();
    empty_cache(&project);
    cross_build("require").succeeds();
    assert!(files_of_kind(&project.cache(), "journal").is_empty());
}

#[test]
fn a_command_is_shipped_though_it_has_no_binary() {
    let project = Project::new("ship-command");
    let spec = "[command.count]\nrun = ['sleep', '{SECONDS}']\n\
                params.SECONDS = { values = ['0.3', '0'], default = '0.3' }";
    project.write("tuner.toml", spec);
    project.retune();
    project.cli("export").succeeds().never_says("warning");
    empty_cache(&project);
    project.cli("check").succeeds();
    project
        .build_script()
        .env("TUNER_MODE", "require")
        .succeeds();
    let status = project.status();
    let count = status.kernel("count");
    assert_eq!(
        (&*count.origin, &*count.winner("SECONDS")),
        ("shipped", "0")
    );
    project.cli("import").arg("tuned").succeeds();
    assert_eq!(project.retune().measured, 0);
}

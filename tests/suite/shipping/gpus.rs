//! Bundles that were made on real GPUs. fixtures/bundle_v1 is frozen: every later version must
//! open it as it is.

use std::fs;

use super::{commit_all, files_of_kind, git};
use crate::harness::{Project, Run, files_in};

#[test]
fn the_first_format_still_opens_with_its_trials() {
    let project = Project::new("ship-format-1").fixture("bundle_v1");
    let status = project.status();
    let scale = status.kernel("scale");
    assert_eq!(
        (&*scale.origin, &*scale.winner("SPIN")),
        ("shipped", "1000")
    );
    assert_eq!(scale.trials.len(), 3);
}

#[test]
fn other_gpus_reuse_the_winner_and_say_why() {
    let project = Project::new("ship-identities").fixture("bundle_v1");
    let mut run = project.cargo("run");
    let outcome = run.env("TUNER_MODE", "require").succeeds();
    let lines: Vec<_> = outcome.stdout.lines().collect();
    let [own, pcie, h200, slice, a100] = lines[..] else {
        panic!("{outcome}");
    };
    // A cubin, which unlike PTX loads under any driver of the toolkit's major version.
    assert_eq!(own, "sm_90: SPIN = 1000 (shipped)");
    for other in [pcie, h200, slice] {
        let expected =
            "sm_90: SPIN = 1000 (borrowed: it was tuned for n = 1000 on NVIDIA H100 80GB HBM3";
        assert!(other.starts_with(expected), "{other}");
    }
    assert!(
        a100.starts_with("compute_75: SPIN = 400000 (default: "),
        "{a100}"
    );
}

#[test]
fn a_checkout_elsewhere_with_crlf_line_ends_matches_its_bundle() {
    let origin = Project::new("ship-crlf-origin").fixture("bundle_v1");
    origin.build_script().succeeds();
    // Without this file, git treats PTX as text and converts its line ends.
    fs::remove_file(origin.root().join("tuned/.gitattributes")).unwrap();
    git(origin.root(), &["init"]);
    commit_all(origin.root());

    let clone = Project::new("ship-crlf-clone");
    fs::remove_dir_all(clone.root()).unwrap();
    let folder = clone.root().to_str().unwrap();
    git(
        origin.root(),
        &["clone", "--config", "core.autocrlf=true", ".", folder],
    );
    let is_converted = |file| fs::read(file).unwrap().ends_with(b"\r\n");
    for kind in ["cu", "toml", "json", "journal", "bin"] {
        assert!(
            files_of_kind(clone.root(), kind)
                .into_iter()
                .any(is_converted),
            "{kind}"
        );
    }
    clone.cli("status").arg("--check").succeeds();
    clone.build_script().env("TUNER_MODE", "require").succeeds();
    assert_eq!(clone.generated(), origin.generated());
    let binaries = |project: &Project| files_in(&project.out_dir().join("binaries"));
    assert!(binaries(&clone) == binaries(&origin));
}

/// examples/shipped, built with no GPU, no toolkit and an empty home.
fn built_example(name: &str) -> Project {
    let project = Project::new(name).example("shipped");
    let home = project.scratch("home");
    fs::create_dir(&home).unwrap();
    let project = project
        .env("HOME", home)
        .env_remove("XDG_CACHE_HOME")
        .env_remove("TUNER_CACHE_DIR")
        .env("TUNER_MODE", "require");
    project.cargo("build").succeeds();
    project
}

#[test]
fn the_shipped_example_matches_its_bundle() {
    let project = built_example("example-shipped");
    project.cli("status").arg("--check").succeeds();
    project.program().succeeds().says("NVIDIA H100");
}

#[test]
#[ignore = "needs an H100 or another GPU that examples/shipped is tuned for"]
fn gpu_the_shipped_example_runs_its_cubins_with_no_toolkit() {
    let project = built_example("example-shipped-gpu");
    let mut program = project.program();
    // The driver then refuses PTX, as one that is older than the toolkit does.
    program.env("CUDA_DISABLE_PTX_JIT", "1");
    let outcome = program.env_remove("CUDA_VISIBLE_DEVICES").succeeds();
    let runs = outcome.stdout.matches("(shipped): it matches the CPU");
    assert_eq!(runs.count(), 2, "{outcome}");
}

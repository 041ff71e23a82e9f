//! What a built program launches on a GPU. GPU time is scarce, so each test checks many things.

use crate::harness::{Project, Run, toolkit};

#[test]
#[ignore = "needs a GPU"]
fn gpu_launches_pick_a_valid_config_or_give_a_typed_error() {
    let project = Project::new("launch-gpu")
        .fixture("launch_cuda")
        .with_cudarc()
        .with_gpu();
    project
        .cargo("run")
        .succeeds()
        .says("tiled at 1000: chose 64, tuned")
        .says("tiled at 1001: typed error")
        .says("tiled at 3001: chose 64, borrowed")
        .says("vector at 1024: chose 4, tuned")
        .says("vector at 1023: chose 1, default")
        .says("forgetful at 512: chose 512, tuned")
        .says("forgetful at 192: chose 64, default")
        .says("layered at 65535: chose 1, borrowed")
        .says("layered at 65536: chose 4, default")
        .says("layered at 262144: typed error");

    let report = project.retune();
    assert_eq!(report.measured, 0, "the build measured everything");
    let all_pass = [("1000", "ok"), ("100000", "ok"), ("400000", "ok")];
    report
        .kernel("increment")
        .assert_outcomes("SPIN", &all_pass);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_build_with_no_toolkit_compiles_on_first_use() {
    let project = Project::new("first-use")
        .fixture("scale_cuda")
        .with_cudarc()
        .with_gpu();
    let nothing = project.scratch("no-toolkit");
    std::fs::create_dir(&nothing).unwrap();
    let project = project.env("CUDA_HOME", nothing);
    project.cargo("build").succeeds();

    project.program().fails().says("typed error").says("NVRTC");
    let outcome = project.program().env("CUDA_HOME", toolkit()).succeeds();
    outcome.says("SPIN = 400000, default");
}

#[test]
#[ignore = "needs a GPU newer than sm_8x"]
fn gpu_the_default_runs_from_ptx_on_another_architecture() {
    let project = Project::new("from-ptx")
        .fixture("scale_cuda")
        .with_cudarc()
        .with_gpu()
        .env("TUNER_ARCHS", "80")
        .env("TUNER_MODE", "cached");
    project.edit("tuner.toml", "exhaustive = true", "embed_source = false");
    let mut build = project.cargo("build");
    build.env("CUDA_VISIBLE_DEVICES", "").succeeds();
    project.program().succeeds().says("SPIN = 400000, default");
}

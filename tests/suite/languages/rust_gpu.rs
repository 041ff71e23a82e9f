//! Rust kernels on a GPU.

use std::path::PathBuf;

use super::{gpu_kernel, on_mock_gpu};
use crate::harness::{Project, Run};

fn rust_kernel(name: &str) -> Project {
    let project = gpu_kernel(name).env_remove("RUSTC_BOOTSTRAP");
    project.write("tuner.toml", project.read("rust.toml"));
    project
}

/// Chooses a toolchain as a user with no nightly might. It needs rust-src, or `RUST_SRC_PATH`.
fn with_gpu_rustc(project: Project) -> Project {
    let rustc = std::env::var_os("CROSS_RUST").map(|it| PathBuf::from(it).join("bin/rustc"));
    let rustc = rustc.unwrap_or_else(|| "rustc".into());
    let words = format!("env RUSTC_BOOTSTRAP=1 {}", rustc.display());
    project.env("TUNER_GPU_RUSTC", words)
}

#[test]
fn with_a_stable_rustc_the_build_says_what_to_install() {
    let project = rust_kernel("rust-gpu-stable");
    // Under this value, a nightly acts as a stable one.
    let rustc = project.script("stable", "RUSTC_BOOTSTRAP=-1 exec rustc \"$@\"");
    let outcome = project.build_script().env("RUSTC", rustc).succeeds();
    outcome
        .says("needs unstable features")
        .says("TUNER_GPU_RUSTC");
    outcome.says("rustup toolchain install nightly --target nvptx64-nvidia-cuda");
    assert!(project.generated().contains("pub unsafe fn launch_raw"));
}

#[test]
#[ignore = "needs the CUDA toolkit and rust-src"]
fn cuda_a_rust_kernel_is_tuned_and_then_ships_to_a_stable_rustc() {
    let project = with_gpu_rustc(on_mock_gpu(rust_kernel("rust-gpu-mock")));
    let report = project.retune();
    let scale = report.kernel("scale");
    scale.assert_outcomes(
        "BLOCK",
        &[("32", "ok"), ("96", "compile_error"), ("256", "ok")],
    );
    scale.trial("BLOCK", "96").says("a block is a power of two");
    project.cli("export").succeeds();

    project.edit("tuner.toml", "\"i32\"", "\"u32\"");
    project
        .build_script()
        .fails()
        .says("expected `i32`, found `u32`");
    project.edit("tuner.toml", "\"u32\"", "\"i32\"");

    // The example compiles too, and here with no assembler.
    let example = with_gpu_rustc(Project::new("rust-gpu-ptx").example("rust-gpu"));
    let mut check = example.cli("check");
    check.args(["--kernel", "in_rust", "--arch", "80"]);
    check.env("TUNER_CACHE_DIR", project.cache()).succeeds();

    std::fs::remove_dir_all(project.cache()).unwrap();
    let project = project.env_remove("TUNER_GPU_RUSTC");
    let mut run = project.cargo("run");
    let outcome = run.env("TUNER_MODE", "require").succeeds();
    outcome.says("selected sm_90 with 0 bytes: BLOCK = 256 (shipped)");
    outcome.says("the last is 3").never_says("warning");
}

#[test]
#[ignore = "needs a GPU and rust-src"]
fn gpu_the_rust_example_is_tuned_and_matches_the_cpu() {
    let project = Project::new("example-rust-gpu").example("rust-gpu");
    let project = with_gpu_rustc(project.with_gpu());
    let outcome = project.cargo("run").succeeds();
    assert_eq!(outcome.stdout.matches("(tuned)").count(), 2, "{outcome}");
    outcome.says("both match the CPU");
}

#[test]
#[ignore = "needs a GPU and rust-src"]
fn gpu_a_panic_in_a_rust_kernel_is_a_crash() {
    let project = with_gpu_rustc(rust_kernel("rust-gpu-panic").with_gpu());
    project.edit("scale.rs", "black_box(i)", "black_box(i + BLOCK / 256)");
    let report = project.retune();
    let outcomes = [("32", "ok"), ("96", "compile_error"), ("256", "crashed")];
    report.kernel("scale").assert_outcomes("BLOCK", &outcomes);
}

//! A CUDA kernel on a machine that lacks a GPU, a driver or the toolkit.

use std::os::unix::fs::symlink;

use crate::harness::{Project, Run, files_in, toolkit};

/// A program in which a panic cannot be caught.
fn build_aborting(project: &Project) {
    let mut rustc = project.cargo("rustc");
    rustc.args(["--", "-C", "panic=abort"]).succeeds();
}

#[test]
fn no_toolkit_gives_defaults_and_one_warning() {
    let project = Project::new("no-toolkit").fixture("launch_cuda");
    let outcome = project.build_script().succeeds();
    let warnings = outcome.warnings();
    assert_eq!(warnings.len(), 1, "one for all five kernels\n{outcome}");
    assert!(warnings[0].contains("default"), "{outcome}");

    let status = project.status();
    assert_eq!(status.results.len(), 5);
    assert!(status.results.iter().all(|r| r.origin == "default"));

    let mut required = project.build_script();
    required
        .env("TUNER_MODE", "require")
        .fails()
        .says("require");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_no_gpu_gives_compiled_defaults_and_one_warning() {
    let project = Project::new("no-gpu").fixture("launch_cuda").with_toolkit();
    let outcome = project.build_script().env("TUNER_ARCHS", "80").succeeds();
    let warnings = outcome.warnings();
    assert_eq!(warnings.len(), 1, "one for all five kernels\n{outcome}");
    let names_the_cause = warnings[0].contains("driver") || warnings[0].contains("GPU");
    assert!(names_the_cause, "{outcome}");

    let files = files_in(&project.out_dir());
    let is_ptx = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(".target sm_");
    assert!(files.values().any(|bytes| bytes.starts_with(b"\x7fELF")));
    assert!(files.values().any(is_ptx));
}

#[test]
fn no_driver_is_a_typed_error_even_when_panics_abort() {
    let project = Project::new("no-driver")
        .fixture("scale_cuda")
        .with_cudarc();
    build_aborting(&project);
    project.program().fails().says("typed error");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_stub_driver_is_a_typed_error_even_when_panics_abort() {
    let targets = format!("targets/{}-linux/lib", std::env::consts::ARCH);
    let stub = ["lib64", &targets]
        .map(|folder| toolkit().join(folder).join("stubs/libcuda.so"))
        .into_iter()
        .find(|path| path.exists())
        .expect("the toolkit has a stub libcuda");
    let project = Project::new("stub-driver")
        .fixture("scale_cuda")
        .with_cudarc();
    let libraries = project.scratch("libraries");
    std::fs::create_dir(&libraries).unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        symlink(&stub, libraries.join(name)).unwrap();
    }
    let project = project.env("LD_LIBRARY_PATH", libraries);

    build_aborting(&project);
    project.program().fails().says("typed error").says("stub");
    project
        .with_toolkit()
        .build_script()
        .succeeds()
        .says("stub");
}

#[test]
fn a_documentation_build_succeeds_even_where_winners_are_required() {
    let project = Project::new("docs-require").fixture("scale");
    let mut script = project.build_script();
    script.envs([("DOCS_RS", "1"), ("TUNER_MODE", "require")]);
    script.succeeds().says("documentation build");
    assert_eq!(project.status().kernel("scale").origin, "default");
}

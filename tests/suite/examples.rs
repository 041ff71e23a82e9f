//! The examples, each from a cold cache. They check their own results.

use std::time::Duration;

use tuner_core::device::Device;
use tuner_sys::lock::Lock;

use crate::harness::{Project, Run, files_in, shared_folder};

#[test]
fn quickstart_tunes_on_the_cpu_and_says_why_it_skips_cuda() {
    let project = Project::new("example-quickstart").example("quickstart");
    let outcome = project.cargo("run").succeeds();
    outcome.says("GPU: skipped");
    let tuned = outcome.stdout.matches("origin: tuned");
    assert_eq!(tuned.count(), 2, "{outcome}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_quickstart_tunes_on_both() {
    let project = Project::new("example-quickstart-gpu")
        .example("quickstart")
        .with_gpu();
    let outcome = project.cargo("run").succeeds();
    assert_eq!(
        outcome.stdout.matches("origin: tuned").count(),
        3,
        "{outcome}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sgemm_tries_every_config_and_matches_the_cpu() {
    let project = Project::new("example-sgemm").example("sgemm").with_gpu();
    let outcome = project.cargo("run").succeeds();
    outcome.says("origin: tuned").says("matches the CPU");

    let status = project.status();
    let trials = &status.kernel("sgemm").trials;
    assert_eq!(trials.len(), 128);
    assert!(
        trials.iter().all(|trial| trial.outcome == "ok"),
        "{trials:#?}"
    );
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_gallerys_defaults_fit_ampere_and_hopper() {
    let project = Project::new("example-gallery-compiles")
        .example("gallery")
        .with_toolkit();
    let outcome = project
        .build_script()
        .env("TUNER_ARCHS", "86,90")
        .succeeds();
    assert_eq!(
        outcome.warnings().len(),
        1,
        "expected only the warning that there is no GPU\n{outcome}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gallery_matches_the_cpu() {
    let project = Project::new("example-gallery")
        .example("gallery")
        .with_gpu();
    let more = "half = { version = '2', default-features = false }\n";
    project.write("Cargo.toml", project.read("Cargo.toml") + more);
    project.cargo("build").succeeds();
    // The program keeps the GPU busy for seconds, which would disturb the tunes of other tests.
    let folder = shared_folder("gpu-locks");
    let names = files_in(&folder).into_keys();
    let gpus = names.filter(|name| name.file_stem().unwrap() != Device::CPU_ID);
    let locks = Vec::from_iter(gpus.map(|name| Lock::private(&folder.join(name)).unwrap()));
    for lock in &locks {
        assert!(lock.take(Duration::from_secs(600), || ()).unwrap());
    }
    let outcome = project.program().succeeds();
    outcome.says("All 22 match the CPU");
    assert_eq!(outcome.stdout.matches("(tuned)").count(), 22, "{outcome}");
}

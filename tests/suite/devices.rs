//! GPUs as they are found: renumbered, or open to one process at a time. The driver is a mock.

use crate::harness::{Project, Run, repository};

/// Has `project` take fixtures/transfer/`source` for the driver and for NVML.
fn with_mock(project: Project, source: &str) -> Project {
    let source = repository().join("tests/fixtures/transfer").join(source);
    let mut cc = project.command("cc");
    cc.args(["-shared", "-fPIC", "-o", "libcuda.so.1"]);
    cc.arg(source).succeeds();
    let folder = project.root().to_owned();
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libnvidia-ml.so.1")).unwrap();
    let project = project.env_remove("CUDA_VISIBLE_DEVICES");
    project.env("LD_LIBRARY_PATH", folder)
}

#[test]
fn a_command_takes_the_winner_of_the_gpu_that_cuda_would_use_without_starting_cuda() {
    let project = with_mock(Project::new("two-gpus").fixture("command"), "two_gpus.c");
    project.edit("tuner.toml", "[2, 1]", "2");
    project.cli("retune").succeeds().says("Fast");
    project.cargo("build").succeeds();
    let whole_uuid = format!("GPU-{}", "f".repeat(36));
    for (variables, origin) in [
        (&[][..], "tuned"),
        (&[("CUDA_VISIBLE_DEVICES", "1")], "default"),
        (&[("CUDA_DEVICE_ORDER", "PCI_BUS_ID")], "default"),
        (&[("CUDA_VISIBLE_DEVICES", "GPU-ffff")], "tuned"),
        (&[("CUDA_VISIBLE_DEVICES", "GPU-5555")], "default"),
        (&[("CUDA_VISIBLE_DEVICES", &whole_uuid)], "tuned"),
    ] {
        let mut program = project.program();
        let outcome = program.arg("plain").envs(variables.to_vec()).succeeds();
        outcome.says(&format!(", {origin}: ["));
        outcome.never_says("CUDA was started");
    }
}

#[test]
fn in_exclusive_mode_and_under_mps_one_worker_has_the_gpu_at_a_time() {
    for mode in ["EXCLUSIVE", "MPS", "SHARED"] {
        let project = Project::new(&format!("gpu-mode-{mode}")).fixture("transfer");
        let contexts = project.scratch("contexts");
        let project = with_mock(project, "driver.c").env("CONTEXTS", &contexts);
        let project = project.env(mode, "1").env("CRASH_KERNEL", "1");
        project.edit("tuner.toml", "65536, 262144, 1048576", "4096");
        for result in project.retune().results {
            assert_eq!(result.trial("PROTOCOL", "zero_copy").outcome, "crashed");
            assert_eq!(result.trial("PROTOCOL", "plain").outcome, "ok");
        }
        let contexts = project.read(contexts);
        assert_eq!(contexts.contains("beside"), mode == "SHARED", "{contexts}");
        assert!(contexts.split_whitespace().count() > 2, "{contexts}");
    }
}

//! Kernels in Rust, and in whatever `compile` takes.

mod compile;
mod rust;
mod rust_gpu;

use crate::harness::{Project, Run, repository};

/// fixtures/any_compiler, with no GPU and no toolkit.
pub fn gpu_kernel(name: &str) -> Project {
    let project = Project::new(name).fixture("any_compiler");
    project.write("../version", "Stages 1.0\n");
    project.runtime_features(&["cuda"])
}

/// Gives `project` the toolkit, and its mock driver for a GPU.
pub fn on_mock_gpu(project: Project) -> Project {
    let folder = project.scratch("driver");
    std::fs::create_dir(&folder).unwrap();
    let mut cc = project.command("cc");
    cc.args(["-O2", "-shared", "-fPIC", "driver.c", "-I"]);
    cc.arg(repository().join("crates/engine/src/bench"));
    cc.arg("-o").arg(folder.join("libcuda.so.1")).succeeds();
    let project = project.with_toolkit().env_remove("CUDA_VISIBLE_DEVICES");
    project.env("LD_LIBRARY_PATH", folder)
}

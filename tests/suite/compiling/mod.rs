//! Compiling CUDA kernels, which needs a toolkit and no GPU.

mod real_files;
mod repeats;
mod shared_work;
mod targets;
mod toolkits;

use crate::harness::{Project, files_in, toolkit};

const PLAIN: &str = "__global__ void k(float* out) { *out = 1; }\n";

/// The table of a kernel in k.cu that takes one output. `more` adds to it.
fn table(name: &str, more: &str) -> String {
    let args = r#"args = [{ name = "out", type = "&mut [f32]", len = 1 }]"#;
    format!("[kernel.{name}]\nsource = 'k.cu'\ngrid = 1\nblock = 1\n{args}\n{more}\n")
}

/// A project with the kernel `k`, whose nvcc notes each of its runs.
fn one_kernel(name: &str, source: &str, more: &str) -> Project {
    let project = Project::new(name).with_toolkit();
    project.write("k.cu", source);
    project.write("tuner.toml", table("k", more));
    let (nvcc, log) = (toolkit().join("bin/nvcc"), project.scratch("nvcc.log"));
    project.write(&log, "");
    let text = format!("echo \"$*\" >> {log:?}\nexec {nvcc:?} \"$@\"");
    let logged = project.script("nvcc", &text);
    project.env("NVCC", logged)
}

/// The arguments of each run in which nvcc has parsed a source, since the last call.
fn take_parses(project: &Project) -> Vec<String> {
    let path = project.scratch("nvcc.log");
    let log = project.read(&path);
    project.write(path, "");
    let runs = log.lines().filter(|line| line.contains("tuner_unit.cu"));
    runs.map(String::from).collect()
}

/// The PTX modules that the build script has embedded.
fn modules(project: &Project) -> Vec<String> {
    let binaries = files_in(&project.out_dir().join("binaries")).into_values();
    binaries.flat_map(String::from_utf8).collect()
}

/// The one such module.
#[track_caller]
fn module(project: &Project) -> String {
    let [only] = modules(project).try_into().expect("one module is embedded");
    only
}

/// Whether the toolkit is CUDA 13 or later. NVRTC cannot compile the CUB of 12.4, which goes to nvcc.
fn has_cub_for_nvrtc() -> bool {
    let target = format!("targets/{}-linux", std::env::consts::ARCH);
    toolkit().join(target).join("include/cccl").is_dir()
}

/// Calls `test` with the name of each compiler, and the line of a table that chooses it.
fn with_each_compiler(test: impl Fn(&str, &str)) {
    for name in ["nvrtc", "nvcc"] {
        test(name, &format!("compiler = '{name}'\n"));
    }
}

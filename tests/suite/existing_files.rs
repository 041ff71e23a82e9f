//! Kernels in the forms that real projects keep them in, tuned unedited.

use std::os::unix::fs::symlink;
use std::path::Path;

use crate::harness::{Project, Run, files_in, toolkit};

fn npy(values: [f32; 4]) -> Vec<u8> {
    let header = format!(
        "{:117}\n",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (4,), }"
    );
    let data = values.map(f32::to_le_bytes).concat();
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &data].concat()
}

fn adopted(name: &str) -> Project {
    let project = Project::new(name).fixture("adopted").with_toolkit();
    project.write("table.npy", npy([1.0, 2.0, 3.0, 4.0]));
    project.write("gathered.npy", npy([4.0, 1.0, 1.0, 3.0]));
    project
}

/// A project with one kernel `k` that takes one output. `more` adds to its table.
fn one_kernel(name: &str, source: &str, more: &str) -> Project {
    let project = Project::new(name).with_toolkit();
    project.write("k.cu", source);
    let args = r#"args = [{ name = "out", type = "&mut [f32]", len = 1 }]"#;
    let spec = format!("[kernel.k]\nsource = 'k.cu'\ngrid = 1\nblock = 1\n{args}\n{more}\n");
    project.write("tuner.toml", spec);
    project
}

fn binaries(project: &Project) -> Vec<Vec<u8>> {
    files_in(&project.out_dir().join("binaries"))
        .into_values()
        .collect()
}

const PLAIN: &str = "__global__ void k(float* out) { *out = 1; }\n";

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_each_entry_is_found_and_embedded_alone() {
    let project = adopted("adopted-compiles");
    let outcome = project.build_script().succeeds();
    assert_eq!(
        outcome.warnings().len(),
        1,
        "expected only the warning that there is no GPU\n{outcome}"
    );

    let modules = binaries(&project).into_iter().map(String::from_utf8);
    let modules: Vec<_> = modules.map(Result::unwrap).collect();
    let target_of = |symbol: &str| {
        let mut found = modules.iter().filter(|ptx| ptx.contains(symbol));
        let ptx = found.next().expect(symbol);
        assert!(found.next().is_none(), "{symbol} is in two modules");
        &ptx.split_once(".target ").unwrap().1[..5]
    };
    assert_eq!(target_of("square_f16"), "sm_75");
    assert_eq!(target_of("square_bf16"), "sm_80");
    assert_eq!(target_of("guarded"), "sm_89");
    assert_eq!(target_of("row_maxI6__halfLi256ELb1E"), "sm_75");
    assert_eq!(target_of("_Z6gather"), "sm_75");
    assert_eq!(target_of("_Z5evens"), "sm_90");
    assert!(modules.iter().all(|ptx| !ptx.contains(".entry copy_")));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvcc_gives_the_same_optimised_bytes_in_any_folder() {
    // `size` is a name in nvcc's own headers, which the macro must not reach.
    let source = "#include <assert.h>\nnamespace { __device__ int calls;\n\
        template <int N> __global__ void k(float* out) { assert(out); *out = N * size + calls++; } }";
    let more = "entry = 'k<2>'\ncompiler = 'nvcc'\nflags = ['-G', '-lineinfo', '-arch=sm_80']\n\
        params.size = { values = [1, 2], default = 1 }";
    let [first, second] = ["nvcc-here", "nvcc-there"].map(|name| {
        let project = one_kernel(name, source, more).env("TUNER_ARCHS", "90a");
        project.build_script().succeeds();
        binaries(&project)
    });
    assert!(first == second, "the binaries differ");
    assert_eq!(first.len(), 2, "PTX and a cubin");
    for text in first.iter().map(|bytes| String::from_utf8_lossy(bytes)) {
        assert!(
            !text.contains("nvcc-here") && !text.contains(", debug"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_takes_nvcc_flags_and_assembles_one_entry() {
    let source = "extern \"C\" __global__ void k(float* out) { *out = VALUE; }\n\
        extern \"C\" __global__ void bystander(float* out) { *out = 2; }";
    let more = "compiler = 'nvrtc'\nflags = ['-std', 'c++17', '--expt-relaxed-constexpr', '-O3', \
        '-Xcompiler', '-fPIC', '-UNDEBUG', '-D', 'VALUE=1', '-gencode=arch=compute_80,code=sm_80']";
    let project = one_kernel("nvrtc-flags", source, more).env("TUNER_ARCHS", "90");
    project.build_script().succeeds();
    let binaries = binaries(&project);
    assert_eq!(binaries.len(), 2, "PTX and a cubin");
    for bytes in binaries {
        assert!(!String::from_utf8_lossy(&bytes).contains(".text.bystander"));
        assert!(!String::from_utf8_lossy(&bytes).contains(".entry bystander"));
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvcc_alone_is_enough() {
    let project = one_kernel("nvcc-alone", PLAIN, "");
    let nothing = project.scratch("nothing");
    let project = project
        .env("CUDA_HOME", nothing)
        .env("NVCC", toolkit().join("bin/nvcc"));
    project.build_script().succeeds();
    assert_eq!(binaries(&project).len(), 1);

    project.edit("tuner.toml", "grid", "compiler = 'nvrtc'\ngrid");
    project
        .build_script()
        .succeeds()
        .says("NVRTC was not found");
    project.edit("tuner.toml", "'nvrtc'", "'nvcc'");
    let mut script = project.build_script();
    script
        .env("CXX", "no-such-compiler")
        .succeeds()
        .says("set CXX");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvrtc_alone_says_when_nvcc_is_needed() {
    let project = one_kernel("nvrtc-alone", &format!("#include <fcntl.h>\n{PLAIN}"), "");
    let home = project.scratch("home");
    let targets = format!("targets/{}-linux/lib", std::env::consts::ARCH);
    let libraries = [Path::new("lib64"), Path::new(&targets)].map(|name| toolkit().join(name));
    std::fs::create_dir(&home).unwrap();
    symlink(
        libraries.iter().find(|path| path.exists()).unwrap(),
        home.join("lib"),
    )
    .unwrap();
    let project = project.env("CUDA_HOME", home).env_remove("NVCC");
    project
        .build_script()
        .fails()
        .says("need nvcc; nvcc was not found")
        .says("fcntl.h");

    project.edit("tuner.toml", "grid", "compiler = 'nvcc'\ngrid");
    project.build_script().succeeds().says("nvcc was not found");
}

#[test]
#[ignore = "needs a GPU with clusters"]
fn gpu_existing_files_tune_and_launch() {
    let project = adopted("adopted-runs").with_gpu().with_cudarc();
    let half = "half = { version = '2', default-features = false }\n";
    project.write("Cargo.toml", project.read("Cargo.toml") + half);
    let report = project.retune();
    assert_eq!(report.results.len(), 24);
    for result in &report.results {
        assert_eq!(result.origin, "tuned", "{result:#?}");
        match &*result.kernel {
            "count" => result.assert_outcomes("CLEAR", &[("true", "ok"), ("false", "wrong")]),
            "staged" => {
                let outcomes = [("16384", "ok"), ("24576", "ok"), ("1048576", "over_limit")];
                result.assert_outcomes("TILE", &outcomes);
            }
            _ => {
                let passed = result.trials.iter().filter(|trial| trial.outcome == "ok");
                assert!(passed.count() == result.trials.len().max(2), "{result:#?}");
            }
        }
    }
    project
        .cargo("run")
        .succeeds()
        .says("all launches are right");
}

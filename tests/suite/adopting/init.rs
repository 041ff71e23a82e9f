//! `init`, on the kinds of source file that real projects have.

use crate::harness::{Project, Run, repository};

const SIMPLE: &str = "// __global__ void in_a_comment(int n) {}
#ifndef UNROLL
#define UNROLL 4
#endif
#define WARP 32
typedef float real;
extern \"C\" __global__ void __launch_bounds__(512)
axpy(real* __restrict__ y, const real* x, const float a, unsigned long long n) {
    printf(\"}\\\"\");
    for (int i = 0; i < UNROLL; i++) y[i] = a * x[i];
}
";

#[test]
fn a_simple_kernel_gets_a_complete_spec_which_is_never_overwritten() {
    let project = Project::new("init-simple");
    project.write("my kernels/axpy.cu", SIMPLE);
    let init = || {
        let mut command = project.cli("init");
        command.arg("my kernels/axpy.cu");
        command
    };
    init().succeeds().says("0 TODOs");
    let status = project.status();
    let axpy = status.kernel("axpy");
    assert_eq!(status.results.len(), 1);
    assert_eq!(
        [axpy.winner("UNROLL"), axpy.winner("THREADS")],
        ["4", "256"]
    );
    let spec = project.read("tuner.toml");
    for part in [
        "[64, 128, 256, 512]",
        "sample = 0.5 },  # guess",
        "\"&mut [f32]\"",
        "\"u64\"",
    ] {
        assert!(spec.contains(part), "{part} in\n{spec}");
    }

    project.write("tuner.toml", "mine");
    init().fails().says("exists").says("--print");
    project.write(
        "my kernels/axpy.cu",
        format!("\u{feff}{}", SIMPLE.replace('\n', "\r\n")),
    );
    assert_eq!(init().arg("--print").succeeds().stdout, spec);
    assert_eq!(project.read("tuner.toml"), "mine");
}

#[test]
fn templates_structs_and_macros_are_read_and_each_todo_is_reported() {
    let project = Project::new("init-todos").fixture("adopted");
    std::fs::remove_file(project.root().join("tuner.toml")).unwrap();
    project.cli("init").arg("kernels/launchers.cu").succeeds();
    let spec = project.read("tuner.toml");
    let parts = [
        "engine::row_max<{C_T}, BLOCK, STRIDED>",
        "[false, true], default = true",
        "sample = { width = 1, negate = false, scale = 0.5 }",
        "shared = \"TODO\"",
    ];
    for part in parts {
        assert!(spec.contains(part), "{part} in\n{spec}");
    }
    for todos in (0..spec.matches("\"TODO\"").count()).rev() {
        project
            .cli("status")
            .fails()
            .says("TODO")
            .says("tuner.toml:");
        project.write(
            "tuner.toml",
            project.read("tuner.toml").replacen("\"TODO\"", "4", 1),
        );
        assert_eq!(
            project.read("tuner.toml").matches("\"TODO\"").count(),
            todos
        );
    }
    project.status().kernel("row_max::f32");

    let mut init = project.cli("init");
    init.args(["kernels/elementwise.cu", "--print"]);
    init.succeeds()
        .says("left out")
        .says("include = [\"include\"]");
    let outcome = init.args(["--kernel", "square_bf16"]).succeeds();
    outcome.says("\"&[bf16]\"").never_says("copy_");
    init.args(["--kernel", "absent"]).fails().says("square_f32");
}

#[test]
fn enums_and_macros_that_end_in_a_blank_line_are_read() {
    let project = Project::new("init-enums");
    let source = "namespace ops {\nenum class Order { Up, Down };\nenum Decay : uint8_t { None };\n\
        struct Options { Decay decay; float a, b[2]; };\n\
        #define SORT(NAME) template <Order O, int BLOCK_SIZE, int THREADS> \\\n\
        __global__ void NAME(float* x, Options options, int numel, int step) {} \\\n\n\
        SORT(sort)\n}\n";
    project.write("sort.cu", source);
    project
        .cli("init")
        .arg("sort.cu")
        .succeeds()
        .says("0 TODOs");
    assert_eq!(
        project.status().kernel("sort").winner("O"),
        "ops::Order::Up"
    );
    let spec = project.read("tuner.toml");
    for part in ["block = \"THREADS\"", "type = \"u8\"", "b = [0.5, 0.5]"] {
        assert!(spec.contains(part), "{part} in\n{spec}");
    }
}

#[test]
fn a_truncated_or_non_cuda_file_gives_no_panic() {
    let project = Project::new("init-broken");
    let init = |file: &str| project.cli("init").args([file, "--print"]).outcome();
    let whole =
        std::fs::read(repository().join("tests/fixtures/adopted/kernels/launchers.cu")).unwrap();
    for len in (0..whole.len()).step_by(97) {
        project.write("cut.cu", &whole[..len]);
        init("cut.cu").never_says("panicked");
    }
    project.write("wide.cu", b"\xff\xfe_\0_\0");
    init("wide.cu").says("UTF-8");
    init("absent.cu").says("absent.cu");
    init("build.rs").says("not a `.cu` file");
}

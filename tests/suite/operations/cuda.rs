//! The operations of fixtures/operations on a GPU, and those that only CUDA has.

use std::fs;

use super::{assert_right_ones_win, with_float8};
use crate::harness::{Project, Run};

fn project(name: &str) -> Project {
    let project = Project::new(name)
        .fixture("operations")
        .fixture("operations_cuda");
    let spec = (project
        .read("tuner.toml")
        .replace("kernels.c", "kernels.cu"))
    .replace(" entry =", " grid = 1, block = 1, entry =")
    .replace("\nentry =", "\ngrid = 1\nblock = 1\nentry =");
    project.write("tuner.toml", spec + &project.read("more.toml"));
    with_float8(project.with_cudarc())
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_operations_compile_and_their_calls_are_linked() {
    let project = project("operations-compiled").with_toolkit();
    let project = project.env("TUNER_ARCHS", "90");
    // It starts as a library does.
    let table = "[kernel.shift_twice]";
    project.edit(
        "tuner.toml",
        table,
        &format!("{table}\nflags = ['-lineinfo']"),
    );
    project.cargo("run").fails().says("CudaUnavailable");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_call_that_does_not_match_its_spec_or_lacks_a_library_says_so() {
    let project = Project::new("call-mistakes").fixture("operations_cuda");
    let project = project.with_toolkit().env("TUNER_ARCHS", "90");
    let all = project.read("more.toml");
    let spec = all.split("[kernel.waiting]").next().unwrap();
    for (old, new, words) in [
        (
            "  { name = \"n\", type = \"i32\" },\n",
            "",
            "another number of arguments",
        ),
        (
            "type = \"i32\"",
            "type = \"i64\"",
            "argument `n` has another type",
        ),
        (
            "borrow = false",
            "flags = [\"-lno_such_library\"]",
            "no_such_library",
        ),
    ] {
        project.write("tuner.toml", spec.replace(old, new));
        project.build_script().fails().says(words);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_operations_are_tuned_launched_captured_and_shipped() {
    let project = project("operations-gpu").with_gpu();
    let run = |origin: &str| {
        (project.cargo("run").succeeds())
            .says("total: SPLITS = 4 (borrowed")
            .says("reverse: BLOCKS = 64 (borrowed")
            .says(&format!("shift_twice: BLOCK = 128 ({origin})"))
            .says("kernel `shift_twice`: the `call` returned the status 7");
    };
    run("tuned");
    let status = project.status();
    assert_right_ones_win(&status);
    let call = status.kernel("shift_twice");
    call.trial("BLOCK", "64").says("the status 7");
    call.trial("BLOCK", "2048").says("failed to launch");
    assert_eq!(status.kernel("waiting").winner("BLOCK"), "128");
    status
        .kernel("reverse")
        .trial("BLOCKS", "100000")
        .says("cooperative");
    assert_eq!(status.kernel("hungry").winner("REGS"), "128");

    project.cli("export").succeeds();
    fs::remove_dir_all(project.cache()).unwrap();
    run("shipped");
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn gpu_a_library_is_a_candidate_and_the_reference() {
    let project = Project::new("operations-cublas").fixture("operations_cuda");
    let project = project.with_cudarc().with_gpu();
    let by_library = r#"call = "scale_by_cublas", args = ["x", "n", "stream"]"#;
    let spec = format!(
        r#"[kernel.scale]
source = "scale.cu"
flags = ["-lcublas"]
shapes = {{ n = 100000 }}
params.HOW = {{ values = [0, 1, 2], default = 0 }}
args = [
  {{ name = "x", type = "&mut [f32]", len = "n", fill = {{ uniform = [1, 2] }} }},
  {{ name = "n", type = "i32" }},
  {{ name = "how", type = "i32" }},
]
steps = [
  {{ when = "HOW != 1", entry = "scale", grid = "ceil_div(n, 256)", block = 256 }},
  {{ when = "HOW == 1", {by_library} }},
]
reference = [{{ {by_library} }}]
"#
    );
    project.write("tuner.toml", spec);
    project.write(
        "src/main.rs",
        r#"tuner_runtime::include_tuned!();
fn main() {
    let stream = tuner_runtime::cuda_context(0).unwrap().new_stream().unwrap();
    let (kernel, shape) = (scale::Kernel::load(stream.context()).unwrap(), scale::Shape { n: 100000 });
    let mut x = stream.clone_htod(&vec![3.0; shape.n]).unwrap();
    unsafe { kernel.launch(&stream, shape, &mut x) }.unwrap();
    println!("{} from {}", stream.clone_dtoh(&x).unwrap()[7], kernel.choice(shape).unwrap());
}"#,
    );
    project
        .cargo("run")
        .succeeds()
        .says("6 from HOW = 1 (tuned)");
    let outcomes = [("0", "ok"), ("1", "ok"), ("2", "wrong")];
    project
        .status()
        .kernel("scale")
        .assert_outcomes("HOW", &outcomes);
}

//! `init --from`, which drafts a table from a problem in T1.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Project, Run};

const PROBLEM: &str = "problem/blur.json";

fn init(project: &Project) -> Command {
    let mut init = project.cli("init");
    init.args(["--from", PROBLEM]);
    init
}

/// The draft for the fixture, with `old` replaced by `new`.
fn draft_with(project: &Project, old: &str, new: &str) -> String {
    let original = project.read(PROBLEM);
    project.edit(PROBLEM, old, new);
    let printed = init(project).arg("--print").succeeds().stdout;
    project.write(PROBLEM, original);
    printed
}

#[test]
fn a_problem_becomes_a_spec_that_a_build_accepts() {
    let project = Project::new("t1").fixture("t1");
    let saved = project.read(PROBLEM).replace('\n', "\r\n");
    project.write(PROBLEM, format!("\u{feff}{saved}"));
    let printed = init(&project).arg("--json").succeeds().stdout;
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["holes"], 0);
    let spec = project.read("tuner.toml");
    for line in [
        "source = \"problem/blur.cu\"\nentry = \"blur<float>\"",
        "defines = { kernel_tuner = 1 }\ntrials = 40",
        "\"32 <= block_size_x * block_size_y && block_size_x * block_size_y <= 1024\"",
        "\"tile * 4 % block_size_y == 0 || !padded\"",
        "\"OP == 'fabsf' || !(block_size_x == 8 || block_size_x == 48)\"",
        "\"(padded ? tile : 1 << tile) * 10 < 5 * block_size_x\"",
        "grid = [\"ceil_div(1152, block_size_x * tile)\", \"ceil_div(64, block_size_y)\"]",
        "block = [\"block_size_x\", \"block_size_y\"]",
        "type = \"&mut [f32]\", len = 73728, fill = 0.0, atol = 0.001 }",
        "type = \"&[f32]\", len = \"(1152 + 5 - 1) * 64\", fill = { uniform = [0, 2.5] } }",
        "{ name = \"n\", type = \"i32\", value = 1152 }",
        "block_size_x = { values = [8, 16, 32, 48, 64], default = 16 }\n",
        "block_size_y = { values = [1, 2, 4, 16, 32], default = 2 } # The file's default is not",
        "gain = { values = [\"1.0\", \"0.5\"], default = \"1.0\" }",
    ] {
        assert!(spec.contains(line), "{line} is not in\n{spec}");
    }
    let outcome = project.build_script().succeeds();
    assert_eq!(outcome.warnings().len(), 1, "only of CUDA\n{outcome}");
}

#[test]
fn without_a_problem_size_the_global_size_counts_blocks_or_threads() {
    let project = Project::new("t1-global-size").fixture("t1");
    project.edit(PROBLEM, "\"ProblemSize\"", "\"Unused\"");
    let blocks = draft_with(&project, "\"SharedMemory\": 0", "\"SharedMemory\": 512");
    assert!(blocks.contains("grid = [\"3072 / block_size_x / tile\", \"64 / block_size_y\"]"));
    assert!(blocks.contains("shared = 512"));
    let threads = draft_with(&project, "SizeType\": \"CUDA", "SizeType\": \"OpenCL");
    assert!(threads.contains("\"ceil_div(64 / block_size_y, block_size_y)\"]"));
}

#[test]
fn constant_memory_is_filled_as_a_global() {
    let project = Project::new("t1-globals").fixture("t1");
    let source = project.read("problem/blur.cu");
    project.write(
        "problem/blur.cu",
        format!("__constant__ int order[4];\n{source}"),
    );
    let vector = "\"int32\", \"MemoryType\": \"Vector\"";
    let symbol = draft_with(&project, vector, &vector.replace("Vector", "Symbol"));
    let keys = "type = \"&[i32]\", len = 4, fill = 0";
    assert!(symbol.contains(&format!("\"order\", {keys}, global = \"order\" }}")));

    project.edit(
        PROBLEM,
        vector,
        &format!("{vector}, \"MemType\": \"Constant\""),
    );
    init(&project).succeeds();
    let spec = project.read("tuner.toml");
    assert!(spec.contains(&format!("\"order\", {keys} }}")), "{spec}");
    project.build_script().succeeds();
    assert!(project.generated().contains("set_order_constant"));
}

#[test]
fn what_cannot_be_translated_is_left_to_fill_in_and_stays_text() {
    let project = Project::new("t1-holes").fixture("t1");
    let draft = draft_with(&project, "not padded", "lambda p: p\\n[tuning]");
    assert!(draft.contains("\"TODO\", # tile % (block_size_y / 4) == 0 or lambda p: p [tuning]\n"));
    let draft = draft_with(&project, "not padded", "gain < 1");
    assert!(draft.contains("\"TODO\", # tile"), "{draft}");
    let draft = draft_with(
        &project,
        "\"Random\"",
        "\"BinaryRaw\", \"DataSource\": \"x.bin\"",
    );
    assert!(draft.contains("fill = \"TODO\" }, # DataSource is \"x.bin\""));
    let draft = draft_with(&project, "<= 1024", "<= 31");
    assert!(draft.contains("tile = { values = [1, 2, 3], default = \"TODO\" }"));
    let deep = format!("{}1{}", "(".repeat(3000), ")".repeat(3000));
    assert!(draft_with(&project, "not padded", &deep).contains("\"TODO\", # tile"));
}

#[test]
fn a_file_that_is_no_cuda_problem_is_refused() {
    let project = Project::new("t1-refused").fixture("t1");
    let original = project.read(PROBLEM);
    for (old, new, why) in [
        (
            "\"Language\": \"CUDA",
            "\"Language\": \"OpenCL",
            "is in OpenCL",
        ),
        ("KernelSpecification", "results", "it is not T1"),
        ("[1, 2, 3]", "list(range(10**9))", "the `Values` of `tile`"),
        (
            "\"Name\": \"tile\"",
            "\"Name\": \"a]\\nb\"",
            "no plain `Name`",
        ),
        ("\"Budget\":", "Budget:", "it is not JSON"),
    ] {
        project.write(PROBLEM, original.replace(old, new));
        init(&project).fails().says("blur.json: ").says(why);
    }
    assert!(!project.root().join("tuner.toml").exists());
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_drafted_problem_compiles() {
    let project = Project::new("t1-compiled").fixture("t1").with_toolkit();
    init(&project).succeeds();
    project.build_script().succeeds();
    assert!(project.generated().contains("compute_75"));
}

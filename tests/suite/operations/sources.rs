//! Sources that are tuned unedited: `override`, tuned flags, and headers that a build makes.

use crate::harness::{Project, Run};

const SPEC: &str = r#"[kernel.one]
source = "one.cpp"
exhaustive = true
args = [{ name = "y", type = "&mut [i32]", len = 1 }]
"#;

fn project(name: &str, head: &str, keys: &str) -> Project {
    let project = Project::new(name);
    let body = "void one(int* y) { spin(STEPS); *y = VALUE; }\n";
    project.write("one.cpp", format!("#include \"spin.h\"\n{head}\n{body}"));
    project.write("tuner.toml", format!("{SPEC}{keys}\n"));
    project
}

#[test]
fn a_parameter_overrides_the_sources_own_macro_or_constant() {
    let keys = "params.STEPS = { values = [400000, 1000], default = 400000, override = true }
params.VALUE = { values = [1, 2], default = 1, override = true }";
    let project = project(
        "override",
        "#include \"steps.h\"\nconstexpr int VALUE = 9;",
        keys,
    );
    project.write("steps.h", "#define STEPS 400000\n");
    let report = project.retune();
    let one = report.kernel("one");
    assert_eq!([one.winner("STEPS"), one.winner("VALUE")], ["1000", "1"]);
    let wrong = one.trials.iter().filter(|it| it.outcome == "wrong");
    assert_eq!(wrong.count(), 2);
    assert_eq!(project.read("steps.h"), "#define STEPS 400000\n");
}

#[test]
fn a_flag_is_tuned() {
    let head = "#define VALUE 1\n#ifdef __FAST_MATH__\n#define STEPS 1000\n#else\n#define STEPS 400000\n#endif";
    let keys = r#"flags = ["${MATH}", "-DPATH=${ORIGIN}"]
params.MATH = { values = ["", "-ffast-math", "-fno-such-flag"], default = "" }"#;
    let report = project("tuned-flag", head, keys).retune();
    let one = report.kernel("one");
    assert_eq!(one.winner("MATH"), "-ffast-math");
    assert_eq!(one.trial("MATH", "-fno-such-flag").outcome, "compile_error");
}

#[test]
fn a_field_or_a_local_variable_may_have_the_name_of_a_parameter_or_a_global() {
    let project = Project::new("same-names");
    project.write("a.c", "int bias;\nvoid first(int* y) { *y = bias; }\n");
    let second = "struct Job { int* y; int steps; };
void second(struct Job job) { int bias = job.steps > 0; *job.y += bias; }
";
    project.write("b.c", second);
    let spec = r#"[struct.Job]
fields = [{ name = "y", type = "*mut i32" }, { name = "steps", type = "i32" }]

[kernel.both]
source = "a.c"
params.steps = { values = [1], default = 1 }
args = [
  { name = "y", type = "&mut [i32]", len = 1 },
  { name = "bias", type = "&[i32]", len = 1, fill = 7, global = "bias" },
  { name = "job", type = "Job", fields = { y = "y", steps = "steps" } },
]
steps = [{ entry = "first", args = ["y"] }, { source = "b.c", entry = "second" }]
"#;
    project.write("tuner.toml", spec);
    assert_eq!(project.retune().kernel("both").origin, "tuned");
}

#[test]
fn headers_from_out_dir_and_from_a_dependency_are_hashed_and_cause_no_endless_rebuild() {
    let keys = r#"include = ["${OUT_DIR}"]
flags = ["-I${DEP_NATIVE_INCLUDE}"]
params.STEPS = { values = [400000, 1000], default = 400000 }"#;
    let project = project(
        "out-dir",
        "#include \"made.h\"\n#include \"native.h\"",
        keys,
    );
    project.write(
        "build.rs",
        r##"fn main() {
    tuner_build::init();
    println!("cargo:rerun-if-env-changed=MADE");
    let text = format!("#define MADE {}\n", std::env::var("MADE").unwrap());
    std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.h", text).unwrap();
    tuner_build::build();
}"##,
    );
    project.write(
        "src/main.rs",
        r#"tuner_runtime::include_tuned!();
fn main() {
    let (kernel, mut y) = (one::Kernel::load().unwrap(), [0]);
    unsafe { kernel.launch(one::Shape {}, &mut y) }.unwrap();
    println!("{} from {}", y[0], kernel.choice(one::Shape {}).unwrap());
}"#,
    );
    let native = "[package]\nname = 'native'\nedition = '2024'\nlinks = 'native'\n";
    project.write("native/Cargo.toml", native);
    project.write("native/src/lib.rs", "");
    project.write("native/include/native.h", "#define VALUE (MADE + 100)\n");
    let script =
        r#"fn main() { println!("cargo:include={}/include", env!("CARGO_MANIFEST_DIR")); }"#;
    project.write("native/build.rs", script);
    project.seed_target("build");
    project.edit(
        "Cargo.toml",
        "[dependencies]",
        "[dependencies]\nnative.path = 'native'",
    );

    let run = |made| {
        let mut cargo = project.command(env!("CARGO"));
        cargo.arg("run").env("MADE", made).succeeds()
    };
    run("1").says("101 from STEPS = 1000 (tuned)");
    run("1").never_says("Compiling");
    run("2").says("102 from STEPS = 1000 (tuned)");

    let outcome = project.cli("status").fails();
    outcome
        .says("the variable `OUT_DIR` is not set")
        .says("OUT_DIR=target/");
    // The same headers in another folder give the same key.
    project.write("elsewhere/made.h", "#define MADE 2\n");
    let mut status = project.cli("status");
    status
        .arg("--json")
        .env("OUT_DIR", project.root().join("elsewhere"));
    status.fails().says("DEP_NATIVE_INCLUDE=VALUE cargo tuner");
    status.env("DEP_NATIVE_INCLUDE", project.root().join("native/include"));
    assert_eq!(status.succeeds().report().kernel("one").origin, "tuned");
}

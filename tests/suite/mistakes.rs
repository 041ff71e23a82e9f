//! Mistakes in a kernel or its spec fail the build, and say what and where.

use crate::harness::{Outcome, Project, Run};

/// Builds fixtures/scale after one edit, which must fail the build.
#[track_caller]
fn build_with(name: &str, file: &str, old: &str, new: &str) -> Outcome {
    let project = Project::new(name).fixture("scale");
    project.edit(file, old, new);
    project.build_script().fails()
}

#[test]
fn a_misspelt_name_is_shown_with_its_line_and_the_fix() {
    let constraint = "constraints = ['SPUN > 0']";
    build_with("misspelt", "tuner.toml", "exhaustive = true", constraint)
        .says("tuner.toml:4:")
        .says("`SPIN`");
}

#[test]
fn an_integer_input_needs_a_fill() {
    build_with("no-fill", "tuner.toml", "&[f32]", "&[i32]")
        .says("tuner.toml:7:")
        .says("`x`")
        .says("fill")
        .says("random");
}

#[test]
fn a_default_that_does_not_compile_fails_with_the_compilers_message() {
    build_with("default-broken", "scale.c", "2 * x", "no_such_name * x")
        .says("tuner.toml:")
        .says("scale.c:5")
        .says("no_such_name");
}

#[test]
fn a_default_that_crashes_fails_the_build() {
    let crash = "*(volatile int *)16 = 1";
    build_with("default-crashes", "scale.c", "spin(SPIN)", crash)
        .says("tuner.toml:")
        .says("default")
        .says("SIGSEGV");
}

#[test]
fn a_default_that_overruns_its_output_fails_the_build() {
    build_with("default-overruns", "scale.c", "i < n", "i <= n")
        .says("default")
        .says("`out`");
}

#[test]
fn a_missing_entry_is_named() {
    build_with("no-entry", "scale.c", "void scale", "void rescale")
        .says("tuner.toml:")
        .says("`scale`");
}

#[test]
fn a_host_argument_list_that_differs_from_the_kernels_fails_the_build() {
    build_with("extra-argument", "scale.c", "int n)", "int n, int more)").says("argument");
}

#[test]
fn unwritten_or_nonfinite_reference_output_needs_an_opt_in() {
    for (name, old, new, opt_in) in [
        ("poison", "i = 0", "i = 1", "partial"),
        (
            "nan",
            "2 * x[i]",
            "i ? x[i] : __builtin_nanf(\"\")",
            "nonfinite",
        ),
        (
            "inf",
            "2 * x[i]",
            "i ? x[i] : __builtin_inff()",
            "nonfinite",
        ),
    ] {
        let project = Project::new(&format!("reference-{name}")).fixture("scale");
        project.edit("scale.c", old, new);
        let outcome = project.build_script().fails();
        outcome.says("tuner.toml:6:").says("`out`").says(opt_in);

        let allowed = format!("name = \"out\", {opt_in} = true");
        project.edit("tuner.toml", "name = \"out\"", &allowed);
        assert_eq!(project.retune().kernel("scale").winner("SPIN"), "1000");
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_default_that_does_not_compile_fails_with_no_gpu_too() {
    let project = Project::new("cuda-default-broken")
        .fixture("scale_cuda")
        .with_toolkit();
    project.edit("scale.cu", "2 * x", "no_such_name * x");
    let outcome = project.build_script().fails();
    outcome
        .says("scale.cu(6)")
        .says("\"no_such_name\" is undefined");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_default_that_cannot_run_fails_the_build() {
    let wild_write = "((volatile float *)out)[1LL << 40] = 1";
    for (name, old, new, words) in [
        ("count", "int n)", "int n, int more)", "argument"),
        ("size", "int n)", "long long n)", "`n`"),
        ("crash", "spin(SPIN)", wild_write, "illegal"),
        ("poison", "i < n", "i < n - 1", "partial"),
        ("nan", "2 * x[i]", "sqrtf(x[i])", "nonfinite"),
        ("bound", "void", "void __launch_bounds__(64)", "threads"),
    ] {
        let project = Project::new(&format!("gpu-default-{name}"))
            .fixture("scale_cuda")
            .with_gpu();
        project.edit("scale.cu", old, new);
        let outcome = project.build_script().fails();
        outcome.says("tuner.toml:").says(words);
    }
}

//! When the default or the reference fails, the advice fits the cause.

use std::process::Command;

use crate::harness::{Project, Run};

/// Asserts that `command` fails, and that its one line of advice holds `words`.
#[track_caller]
fn advises(command: &mut Command, words: &str) {
    let outcome = command.fails();
    let lines = outcome.stdout.lines().chain(outcome.stderr.lines());
    let help: Vec<_> = lines.filter(|line| line.contains("help:")).collect();
    assert!(
        matches!(help[..], [line] if line.contains(words)),
        "expected advice with {words:?}\n{outcome}"
    );
}

/// Builds `project` once for each case: lines to start its `source` with, a statement in place of
/// its spin, keys for its table, and the advice.
#[track_caller]
fn try_each(project: &Project, source: &str, cases: &[[&str; 4]]) {
    let (code, spec) = (project.read(source), project.read("tuner.toml"));
    for [lines, statement, keys, advice] in cases {
        let code = code.replace("spin(SPIN)", &format!("spin(SPIN); {statement}"));
        project.write(source, format!("{lines}\n{code}"));
        let key = |line: &str| line.split(' ').next().unwrap().to_owned();
        let is_kept = |old: &&str| keys.lines().all(|new| key(new) != key(old));
        let spec = Vec::from_iter(spec.lines().filter(is_kept)).join("\n");
        project.write("tuner.toml", spec.replace("exhaustive = true", keys));
        advises(&mut project.build_script(), advice);
    }
}

#[test]
fn a_host_default_that_does_not_compile_gets_advice_for_the_cause() {
    let project = Project::new("advice-compile").fixture("scale");
    let cases = [
        ["", "", "flags = ['-fno-such']", "not know this option"],
        ["", "", "flags = ['-march=none']", "not know this option"],
        ["", "", "flags = ['-lnone']", "install the library"],
        ["#include <none.h>", "", "", "`none.h` to `include`"],
        ["#include <bits/none.h>", "", "", "C and C++ libraries"],
        ["void absent(void);", "absent()", "", "add its library"],
        ["", "", "reference = 'absent'", "`entry` or `reference`"],
        ["#error it cannot run here", "", "", "fix the source"],
        // The compiler quotes this line, whose words are no message of its own.
        ["", "typo(\"unknown argument\") = 1", "", "fix the source"],
    ];
    try_each(&project, "scale.c", &cases);
}

#[test]
fn a_missing_part_of_the_toolchain_is_not_blamed_on_the_source() {
    let project = Project::new("advice-toolchain").fixture("scale");
    let compiler = Command::new("sh").args(["-c", "command -v cc"]).succeeds();
    let mut build = project.build_script();
    build.env("CC", compiler.stdout.trim());
    build.env("PATH", project.scratch("empty"));
    let outcome = build.succeeds();
    outcome.says("the C toolchain cannot build even an empty kernel");
    outcome.says("`scale` cannot be launched: no C compiler works");
}

#[test]
fn a_host_default_that_does_not_run_gets_advice_for_the_cause() {
    let project = Project::new("advice-run").fixture("scale");
    let signals = "#include <signal.h>";
    let cases = [
        [signals, "raise(SIGKILL)", "", "memory"],
        [signals, "raise(SIGILL)", "", "`-march`"],
        [signals, "raise(SIGFPE)", "", "by zero"],
        ["#include <assert.h>", "assert(n < 5)", "", "an assertion"],
        ["", "*(float *)x = 7", "", "declare it `&mut`"],
    ];
    try_each(&project, "scale.c", &cases);
}

#[test]
fn a_default_near_its_reference_is_told_of_the_tolerance_and_one_far_off_is_not() {
    let project = Project::new("advice-tolerance").fixture("scale");
    let reference = |factor| {
        format!(
            "void exact(float *out, const float *x, int n) {{
                for (int i = 0; i < n; i++) out[i] = {factor} * x[i];
            }}"
        )
    };
    let key = "reference = 'exact'";
    let cases = [
        [&*reference(2.02), "", key, "`rtol` or `atol` of `out`"],
        [&*reference(5.0), "", key, "the kernel or its `reference`"],
    ];
    try_each(&project, "scale.c", &cases);
}

#[test]
fn buffers_that_do_not_fit_in_memory_get_advice_on_the_shapes() {
    let project = Project::new("advice-memory").fixture("scale");
    project.edit("tuner.toml", "n = 1000", "n = 2000000000");
    let retune = project.cli("retune");
    let mut limited = project.command("sh");
    limited.args(["-c", "ulimit -v 4000000 && exec \"$@\"", "sh"]);
    limited.arg(retune.get_program()).args(retune.get_args());
    limited.fails().says("list smaller `shapes`");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_default_past_a_limit_gets_advice_for_that_limit() {
    let project = Project::new("advice-limits")
        .fixture("scale_cuda")
        .with_toolkit()
        .env("TUNER_ARCHS", "80");
    let large = "__shared__ volatile float a[20000]; a[n] = 1; *out = a[n / 2]";
    let registers = "float r[120];
        _Pragma(\"unroll\") for (int k = 0; k < 120; k++) r[k] = ((volatile float *)out)[k];
        _Pragma(\"unroll\") for (int k = 0; k < 120; k++) ((volatile float *)out)[k] = r[119 - k]";
    let bound = "#define scale(...) __launch_bounds__(64) scale(__VA_ARGS__)";
    let cases = [
        ["", "", "shared = 200000", "less shared memory"],
        ["", large, "", "extern __shared__"],
        ["", registers, "block = 1024", "--maxrregcount"],
        [
            bound,
            "",
            "entry = 'scale'",
            "raise the kernel's `__launch_bounds__`",
        ],
        ["", "", "grid = [1, 'sm == 80 ? 70000 : 1']", "longest axis"],
        ["", "", "cluster = 2", "`min_sm = 90`"],
    ];
    try_each(&project, "scale.cu", &cases);
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_default_that_the_toolchain_refuses_gets_advice_for_the_cause() {
    for compiler in ["nvrtc", "nvcc"] {
        let project = Project::new(&format!("advice-{compiler}"))
            .fixture("scale_cuda")
            .with_toolkit();
        // With this `min_sm` there are few targets to try.
        let keys = format!("compiler = '{compiler}'\nmin_sm = 90\nexhaustive");
        project.edit("tuner.toml", "exhaustive", &keys);
        let mut check = project.cli("check");
        advises(check.args(["--arch", "990"]), "not know the architecture");
        let cases = [
            ["", "", "flags = ['--no-such']", "not know this option"],
            ["#include <none.h>", "", "", "`none.h` to `include`"],
            ["#include <cuda_none.h>", "", "", "the toolkit's headers"],
        ];
        try_each(&project, "scale.cu", &cases);
    }
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_host_code_with_no_host_compiler_gets_advice_to_install_one() {
    let project = Project::new("advice-no-host-compiler")
        .fixture("scale_cuda")
        .with_toolkit()
        .env("NVCC_CCBIN", "no-such-compiler");
    let case = ["#include <fcntl.h>", "", "", "nvcc needs a C++ compiler"];
    try_each(&project, "scale.cu", &[case]);
}

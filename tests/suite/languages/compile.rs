//! A kernel's `compile`.

use std::process::Command;

use super::{gpu_kernel, on_mock_gpu};
use crate::harness::{Project, Run};

/// PTX for the fixture's kernel, spaced as no compiler of NVIDIA's would.
const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64\n\
    .visible .entry scale ( // {\n.param .u64 out, .param .u64 x, .param .u32 n)\n{ ret; }\n";

/// The fixture, with these lines in place of its script. They need no toolkit.
fn scripted(name: &str, script: &str) -> Project {
    let project = gpu_kernel(name);
    project.write("../scale.ptx", PTX);
    project.write("to_cubin.sh", format!("echo >> ../compiles\n{script}"));
    project
}

fn compiles(project: &Project) -> usize {
    project.read("../compiles").lines().count()
}

#[test]
fn the_key_covers_the_words_their_files_the_inputs_and_the_version() {
    let project = scripted("compile-key", "cp ../scale.ptx \"$2\"\n");
    project.write("notes.txt", "one");
    project.build_script().succeeds();
    assert!(project.generated().contains("\"compute_80\""));
    project.edit("notes.txt", "one", "two");
    project.build_script().succeeds();
    assert_eq!(compiles(&project), 1);
    for (count, (file, old, new)) in (2..).zip([
        ("scale.kernel", "three", "3"),
        ("to_cubin.sh", "cp ", "cp -f "),
        ("factor.h", "2", "2.0f"),
        ("../version", "1.0", "1.0\nbuild 2"),
        ("../version", "build 2", "build 3"),
        ("tuner.toml", "\"sh\", ", "\"sh\", \"-e\", "),
    ]) {
        project.edit(file, old, new);
        project.build_script().succeeds();
        assert_eq!(compiles(&project), count, "after a change of {file}");
    }
}

#[test]
fn words_reach_the_program_as_they_are_with_no_shell() {
    let script = "printf '%s\\n' \"$@\" > ../words\ncp ../scale.ptx \"$2\"\n";
    let project = scripted("compile-words", script);
    let words = "\"{STAGES}\", \"a b; $HOME *\", \"{{STAGES}}={TWICE}\", \"{T}:{entry}\"]\n\
        let.TWICE = \"2 * STAGES\"\nvariants.single.T = \"f32\"";
    project.edit("tuner.toml", "\"{STAGES}\"]", words);
    project.build_script().succeeds();
    let words = project.read("../words");
    assert!(words.starts_with("scale.kernel\n/"), "{words}");
    assert!(
        words.ends_with("\n90a\n8\na b; $HOME *\n{STAGES}=16\nf32:scale\n"),
        "{words}"
    );
}

#[test]
fn a_default_that_gives_no_fitting_kernel_fails_the_build() {
    let project = scripted("compile-faults", "");
    let copy = "cp ../scale.ptx \"$2\"";
    for (script, line, words) in [
        ("echo no such tile >&2; exit 3", "compile", "no such tile"),
        ("true", "compile", "did not write `{output}`"),
        ("echo text > \"$2\"", "compile", "neither a cubin nor PTX"),
        (
            &format!("{copy}; echo '{{\"symbol\": \"other\"}}'"),
            "compile",
            "no kernel `other`",
        ),
        (
            &format!("{copy}; echo '{{\"symbol\": \"../a\"}}'"),
            "compile",
            "\"../a\" is none",
        ),
        (
            &format!("{copy}; echo '{{\"shared\": -1}}'"),
            "compile",
            "not JSON",
        ),
        (
            "sed 's/.u32/.u64/' ../scale.ptx > \"$2\"",
            "args",
            "`n` has 4 bytes in `args`, and 8",
        ),
    ] {
        project.write("to_cubin.sh", script);
        let outcome = project.build_script().fails();
        outcome.says(&format!("| {line} = [")).says(words);
    }
}

#[test]
fn a_child_that_the_program_leaves_behind_holds_nothing_up() {
    let script = "(sleep 100; touch ../waited) &\ncp ../scale.ptx \"$2\"\n";
    let project = scripted("compile-child", script);
    project.build_script().succeeds();
    assert!(project.generated().contains("\"compute_80\""));
    assert!(!project.scratch("waited").exists());
}

#[test]
fn a_machine_that_lacks_the_compiler_builds_with_a_warning() {
    let project = scripted("compile-missing", "exit 1");
    std::fs::remove_file(project.scratch("version")).unwrap();
    let outcome = project.build_script().succeeds();
    outcome.says("`cat`, which `compiler_version` runs, fails");
    project.edit("tuner.toml", "\"sh\"", "\"no-such-shell\"");
    let outcome = project.build_script().succeeds();
    outcome.says("`no-such-shell`, which `compile` runs, was not found");
    assert!(project.generated().contains("pub unsafe fn launch_raw"));
}

#[test]
fn a_file_that_changes_during_a_compile_leaves_no_result() {
    let script = "echo // more >> factor.h\ncp ../scale.ptx \"$2\"\n";
    let project = scripted("compile-edited", script);
    let outcome = project.build_script().succeeds();
    outcome.says("factor.h changed while `compile` ran");
    assert!(!project.generated().contains("compute_80"));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_nvccs_cubins_are_tuned_and_then_ship_with_no_compile() {
    let project = on_mock_gpu(gpu_kernel("compile-nvcc"));
    let report = project.retune();
    let scale = report.kernel("scale");
    let outcomes = [
        ("1", "ok"),
        ("3", "compile_error"),
        ("8", "ok"),
        ("1000", "over_limit"),
    ];
    scale.assert_outcomes("STAGES", &outcomes);
    scale.trial("STAGES", "3").says("three stages do not fit");
    scale
        .trial("STAGES", "1000")
        .says("100000 bytes of shared memory");
    // The mock's time shows the shared memory of the launch. The cubins are the same.
    assert_eq!(scale.time_us.map(f64::round), Some(108.0));
    assert!(
        project
            .read("../compiles")
            .lines()
            .all(|it| it.starts_with("90a "))
    );

    project.write("../version", "Stages 2.0");
    let status = project.cli("status").succeeds();
    status.says("the compiler was Stages 1.0 and is Stages 2.0");
    project.write("../version", "Stages 1.0");

    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let before = compiles(&project);
    let mut run = project.cargo("run");
    let outcome = run.env("SHOW_LAUNCHES", "1").succeeds();
    outcome.says("selected sm_90a with 100 bytes: STAGES = 1 (shipped)");
    outcome.says("launched scale_staged with 100 bytes\nthe last is 3");
    let mut default = project.program();
    default.envs([("SHOW_LAUNCHES", "1"), ("TUNER_MODE", "off")]);
    default
        .succeeds()
        .says("launched scale_staged with 800 bytes");
    assert_eq!(compiles(&project), before);
    outcome.never_says("warning");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_each_step_of_a_range_gets_its_compilers_shared_memory() {
    let project = on_mock_gpu(gpu_kernel("compile-steps"));
    let launch = "grid = \"ceil_div(n, 128)\"\nblock = 128\nshared = 4";
    let step = "{ entry = 'scale', grid = 'ceil_div(n, 128)', block = 128 }";
    project.edit("tuner.toml", launch, &format!("steps = [{step}, {step}]"));
    project.edit("tuner.toml", "n = 1000 }", "n = { from = 1, to = 2000 } }");
    let mut run = project.cargo("run");
    let outcome = run.env("SHOW_LAUNCHES", "1").succeeds();
    outcome.says("with 100 bytes: STAGES = 1 (tuned)");
    outcome.says(&"launched scale_staged with 100 bytes\n".repeat(2));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_compile_that_hangs_gives_way_and_is_killed_when_the_budget_ends() {
    // The first config after the default hangs, each time that it is compiled.
    let script = "[ $4 = 8 ] || [ -e ../first ] || echo $4 > ../first
        [ $4 != \"$(cat ../first)\" ] || { echo $$ > ../hung; sleep 200; touch ../waited; }
        cp ../scale.ptx \"$2\"; echo \"{\\\"shared\\\": $((100 * $4))}\"";
    let project = on_mock_gpu(scripted("compile-hangs", script));
    project.edit("tuner.toml", "[1, 3, 8, 1000]", "[1, 2, 3, 4, 8]");
    project.edit("tuner.toml", "n = 1000 }", "n = { from = 1, to = 2000 } }");
    // A jobserver with no tokens leaves one slot.
    let tokens = project.scratch("tokens");
    project.command("mkfifo").arg(&tokens).succeeds();
    let jobserver = format!("--jobserver-auth=fifo:{}", tokens.display());
    let mut build = project.build_script();
    build
        .env("CARGO_MAKEFLAGS", jobserver)
        .env("TUNER_BUDGET", "25s");
    build.succeeds().says("cut short after 4 of 5 configs");
    assert!(!project.scratch("waited").exists());
    let command = format!("/proc/{}/cmdline", project.read("../hung").trim());
    assert!(std::fs::read(command).unwrap_or_default().is_empty());
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_the_arguments_and_limits_of_a_cubin_or_of_ptx_are_checked() {
    let mut nvcc = std::process::Command::new(crate::harness::toolkit().join("bin/nvcc"));
    let known = nvcc.arg("--list-gpu-code").succeeds().stdout;
    let newer = if known.contains("sm_100") {
        "100"
    } else {
        "89"
    };
    for (format, arch) in [("-cubin", "80"), ("-cubin", newer), ("-ptx", "80")] {
        let project = gpu_kernel(&format!("compile-checks{format}-{arch}"));
        let project = project.with_toolkit().env("FORMAT", format);
        let check = || {
            let mut check = project.cli("check");
            check.args(["--json", "--arch", arch]);
            check
        };
        let passed = check().succeeds();
        let has_registers = !passed.stdout.replace(' ', "").contains("\"registers\":0");
        assert_eq!(has_registers, format == "-cubin", "{passed}");
        let kind = if format == "-ptx" { "compute" } else { "sm" };
        project.edit("to_cubin.sh", "sm_$3", &format!("sm_{arch}"));
        project.build_script().succeeds();
        let target = format!("target: \"{kind}_{arch}\"");
        assert!(project.generated().contains(&target), "no {target}");
        project.edit("tuner.toml", "block = 128", "block = 256");
        check().fails().says("the kernel's own bound");
        project.edit("tuner.toml", "\"i32\"", "\"i64\"");
        check().fails().says("`n` has 8 bytes in `args`, and 4");
    }
}

fn triton_example(name: &str) -> Project {
    let project = Project::new(name).example("triton");
    let more = "half = { version = '2', default-features = false }\n";
    project.write("Cargo.toml", project.read("Cargo.toml") + more);
    project
}

/// Runs `command`, which must succeed and start no Python, and returns its standard output.
fn with_no_python(project: &Project, mut command: Command) -> String {
    let python = project.script("python3", "touch \"$0.ran\"; exit 1");
    let (folder, path) = (python.parent().unwrap(), std::env::var("PATH").unwrap());
    command.env("PATH", format!("{}:{path}", folder.display()));
    let outcome = command.env("TUNER_MODE", "require").succeeds();
    assert!(!python.with_extension("ran").exists());
    outcome.stdout
}

#[test]
fn the_triton_example_matches_its_bundle_and_builds_with_no_python() {
    let project = triton_example("example-triton-shipped");
    project.cli("status").arg("--check").succeeds();
    with_no_python(&project, project.build_script());
    let generated = project.generated();
    for text in [
        "NVIDIA H200",
        "Provenance::Shipped",
        "\"sm_90a\"",
        "\"sm_80\"",
    ] {
        assert!(generated.contains(text), "no {text}");
    }
    let printed = with_no_python(&project, project.cargo("run"));
    assert!(printed.contains("GPU: skipped"), "{printed}");
}

#[test]
#[ignore = "needs a GPU and Triton"]
fn gpu_the_triton_example_is_tuned_and_then_runs_with_no_python() {
    let project = triton_example("example-triton").with_gpu();
    _ = std::fs::remove_dir_all(project.root().join("tuned"));
    project.cli("retune").succeeds();
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();

    let printed = with_no_python(&project, project.cargo("run"));
    let runs = printed.matches("(shipped): it matches the CPU");
    assert_eq!(runs.count(), 5, "{printed}");
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_a_kernel_is_tuned_while_a_later_default_compiles() {
    let project = on_mock_gpu(gpu_kernel("compile-late-default"));
    let later = "[kernel.later]\nextends = 'scale'\n\
        compile = ['sh', 'late.sh', 'to_cubin.sh', '{source}', '{output}', '{arch}', '{STAGES}']\n";
    project.write("tuner.toml", project.read("tuner.toml") + later);
    let script = r#"has_winner() { grep -rqs '"verdict"' "$TUNER_CACHE_DIR"; }
for second in $(seq 60); do has_winner || sleep 1; done
has_winner || echo waited in vain >> ../compiles
exec sh "$@"
"#;
    project.write("late.sh", script);
    project.build_script().succeeds().never_says("warning");
    let status = project.status();
    for name in ["scale", "later"] {
        assert_eq!(status.kernel(name).origin, "tuned");
    }
    // With one core there is one compiler, which the later default keeps.
    let has_two_cores = std::thread::available_parallelism().unwrap().get() > 1;
    let has_waited = project.read("../compiles").contains("in vain");
    assert!(!(has_two_cores && has_waited));
}

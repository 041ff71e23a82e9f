//! C toolchains as they are found: behind wrappers, with flags in variables, incomplete or static.

use crate::harness::{Project, Run, files_in};

const WITH_OPENMP: &str = "#include \"spin.h\"
void scale(float *out, const float *x, int n) {
    spin(100 * SPIN);
    #pragma omp parallel for num_threads(2)
    for (int i = 0; i < n; i++) out[i] = 2 * x[i];
}";

fn with_openmp(name: &str) -> Project {
    let project = Project::new(name).fixture("scale");
    project.write("scale.c", WITH_OPENMP);
    project.edit("tuner.toml", "exhaustive = true", "flags = ['-fopenmp']");
    project.edit("tuner.toml", "100000, ", "");
    project
}

#[test]
fn a_wrapper_runs_every_compile_and_the_flags_after_it_are_part_of_the_key() {
    let project = Project::new("cc-wrapper").fixture("scale");
    let log = project.scratch("calls");
    let text = format!("echo \"$@\" >> '{}'; exec \"$@\"", log.display());
    let wrapper = project.script("any-wrapper", &text);
    let project = project.env("CC", format!("{} cc", wrapper.display()));
    assert_eq!(project.retune().kernel("scale").winner("SPIN"), "1000");
    assert!(project.read(log).contains("tuner_unit.c -c"));

    let project = project.env("CC", format!("{} cc -fwrapv", wrapper.display()));
    project
        .cli("status")
        .succeeds()
        .says("the compiler was")
        .says("-fwrapv");
}

#[test]
fn flags_in_a_variable_that_break_the_compiler_are_blamed_and_the_build_goes_on() {
    let project = Project::new("bad-cflags").fixture("scale");
    let mut script = project.build_script();
    let outcome = script.env("CFLAGS", "-mno-such-option").succeeds();
    outcome.says("cannot build even an empty kernel");
    outcome.says("-mno-such-option").says("check CFLAGS");
}

#[test]
fn under_a_sanitizer_the_default_is_built_and_the_flag_is_blamed() {
    let project = Project::new("sanitizer-cflags").fixture("scale");
    let project = project.env("CFLAGS", "-g -fsanitize=undefined,address");
    let outcome = project.build_script().succeeds();
    outcome.says("is given `-fsanitize=undefined,address`");
    let mut built = files_in(&project.out_dir()).into_values();
    assert!(built.any(|file| String::from_utf8_lossy(&file).contains("__asan_init")));
}

#[test]
fn little_is_kept_of_a_compiler_that_floods_its_output() {
    let project = Project::new("flooding-compiler").fixture("scale");
    let text = "cc \"$@\" && exit; yes $(seq 300) | head -c 100M >&2; exit 1";
    let compiler = project.script("flooding-cc", text);
    project.edit(
        "scale.c",
        "void",
        "#if SPIN == 1000\n#error bad\n#endif\nvoid",
    );
    let project = project.env("CC", compiler).env("TUNER_BUDGET", "10m");
    let report = project.retune();
    let failed = report.kernel("scale").trial("SPIN", "1000");
    failed.says("#error bad");
    let stored = files_in(&project.cache()).into_values();
    assert!(stored.map(|file| file.len()).sum::<usize>() < 1 << 20);
}

#[test]
fn a_distributions_flags_are_tuned_with() {
    let flags = "-g -O2 -flto=auto -fstack-protector-strong -Wformat -Werror=format-security -Wall";
    let project = Project::new("distribution-flags").fixture("twins");
    let project = project.env("CFLAGS", flags).env("CXXFLAGS", flags);
    let outcome = project.cargo("run").succeeds();
    outcome.says("20 tuned; 30 tuned; 11 tuned; 15 tuned;");
}

#[test]
fn with_no_objcopy_the_defaults_run_and_the_toolchain_is_blamed() {
    let project = Project::new("no-objcopy").fixture("twins");
    project.script("objcopy", "echo objcopy: not found; exit 127");
    let path = std::env::var("PATH").unwrap();
    let path = format!("{}:{path}", project.scratch("bin").display());
    let outcome = project.cargo("run").env("PATH", path).succeeds();
    outcome.says("20 default; 30 default; 11 default; 15 default;");
    outcome.says("the C toolchain cannot build even an empty kernel (objcopy: not found");
}

#[test]
fn openmp_from_gcc_reaches_the_program() {
    let outcome = with_openmp("gcc-openmp").cargo("run").succeeds();
    outcome.says("SPIN = 1000, tuned");
}

#[test]
#[ignore = "needs Clang and libomp"]
fn cross_openmp_from_clang_reaches_the_program() {
    let project = with_openmp("clang-openmp").env("CC", "clang");
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");
    assert!(
        project
            .build_script()
            .succeeds()
            .instructions("rustc-link-lib")
            == ["m", "omp"]
    );
}

#[test]
fn with_no_library_for_openmp_the_default_runs_on_one_thread() {
    let project = with_openmp("no-libomp");
    let text = "case \"$*\" in *' -c '*) ;; *-fopenmp*) echo cannot find -lomp; exit 1;; esac
        exec cc \"$@\"";
    let compiler = project.script("cc-without-openmp", text);
    let project = project.env("CC", compiler);
    let outcome = project.cargo("run").succeeds();
    outcome.says("SPIN = 400000, default").says("-lomp");
}

#[test]
fn a_static_program_runs_host_winners_and_says_why_it_has_no_gpu() {
    let project = Project::new("static").fixture("twins");
    let project = project.runtime_features(&["cuda"]);
    let report = "print!(\"{}\", tuner_runtime::cuda_available().unwrap_err());\n    show!(double";
    project.edit("src/main.rs", "show!(double", report);
    project.write("copy.cu", "__global__ void copy(float *out) { *out = 1; }");
    let cuda = "[kernel.copy]\nsource = 'copy.cu'\ngrid = [1]\nblock = [1]
        args = [{ name = 'out', type = '&mut [f32]', len = 1 }]\n";
    project.write("tuner.toml", project.read("tuner.toml") + cuda);
    // With a target named, Cargo keeps the flag from build scripts.
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let mut cargo = project.cargo("run");
    cargo.env("RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let outcome = cargo.args(["--target", &target]).succeeds();
    outcome.says("20 tuned; 30 tuned; 11 tuned; 15 tuned;");
    assert!(outcome.stdout.contains("is linked statically"), "{outcome}");
    outcome.says("`copy` will not load: a program that is linked statically");
}

#[test]
fn a_package_for_an_old_rust_builds() {
    let project = Project::new("old-rust-version").fixture("scale");
    let old = "edition = '2021'\nrust-version = '1.70'";
    project.edit("Cargo.toml", "edition = \"2024\"", old);
    project.cargo("run").succeeds().says("SPIN = 1000, tuned");
}

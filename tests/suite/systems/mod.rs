//! Systems other than Linux. Their programs are linked here, and those for Windows run under Wine.

mod wine;

use std::path::PathBuf;

use self::wine::Wine;
use crate::harness::{Project, Run, files_in, repository};

/// The static libraries that a build script left.
fn archives(project: &Project) -> Vec<PathBuf> {
    let names = files_in(&project.out_dir()).into_keys();
    let names = names.filter(|name| name.extension() == Some("a".as_ref()));
    names.map(|name| project.out_dir().join(name)).collect()
}

/// `generated`, less the statement that says why a kernel is not tuned.
fn without_reason(generated: &str) -> String {
    let (before, rest) = generated.split_once("const UNTUNED_BECAUSE").unwrap();
    before.to_owned() + rest.split_once(");").unwrap().1
}

#[test]
fn a_target_with_no_compiler_gets_its_api_and_a_warning() {
    let project = Project::new("no-cross-compiler").fixture("scale");
    let mut script = project.build_script();
    script.env("TARGET", "x86_64-pc-windows-gnu");
    let outcome = script.env("TARGET_CC", "no-such-compiler").succeeds();
    outcome.says("`scale` cannot be launched: no C compiler works");
    assert!(project.generated().contains("pub unsafe fn launch"));
}

#[test]
#[ignore = "needs Wine and Rust's libraries for Windows"]
fn cross_on_windows_a_program_launches_shipped_winners_or_the_default() {
    let project = Project::new("windows-cuda").example("shipped");
    let project = project.fixture("windows");
    let wine = Wine::lock();
    let program = wine.build(&project);
    let without_driver = wine.run(&project, &program).fails();
    without_driver.says("CudaUnavailable").says("nvcuda.dll");

    let mock = repository().join("tuner-build/src/codegen/fixture");
    let mut gcc = wine.library(&project, "nvcuda", program.parent().unwrap());
    gcc.arg("-I").arg(mock).succeeds();
    let records = project.scratch("records");
    let mut run = wine.run(&project, &program);
    let shipped = run.env("TUNER_RECORD", Wine::path(&records)).succeeds();
    shipped.says("launched a cubin on 4096 columns");
    shipped.says("threads, shipped");
    run.succeeds();
    let recorded = Vec::from_iter(files_in(&records).into_values());
    assert_eq!(recorded.len(), 1);
    assert!(String::from_utf8_lossy(&recorded[0]).contains("2048,4096,2"));

    let default = run.env("TUNER_MODE", "off").succeeds();
    default.says("with 256 threads, 256 threads, default");
}

#[test]
#[ignore = "needs Wine and Rust's libraries for Windows"]
fn cross_on_windows_host_kernels_run_their_own_defaults() {
    let project = Project::new("windows-host").fixture("twins").with_cudarc();
    let wine = Wine::lock();
    let outcome = wine.run(&project, &wine.build(&project)).succeeds();
    outcome.says("20 default; 30 default; 11 default; 15 default;");
}

#[test]
#[ignore = "needs Wine and Rust's libraries for Windows"]
fn cross_on_windows_a_command_restarts_with_its_variables() {
    let project = Project::new("windows-command").fixture("command");
    let project = project.with_cudarc();
    project.edit("tuner.toml", "[2, 1]", "2");
    let wine = Wine::lock();
    let program = wine.build(&project);
    let mut plain = wine.run(&project, &program);
    plain.arg("plain").succeeds().says("LINKS Missing");
    let ensured = wine.run(&project, &program).arg("ensure").succeeds();
    ensured.says("start\nstart\nchunk 1, default: []");
}

#[test]
#[ignore = "needs Wine and Rust's libraries for Windows"]
fn cross_a_build_script_on_windows_takes_the_bundle_and_warns_once() {
    let script = Project::new("windows-script");
    script.write("src/main.rs", script.read("build.rs"));
    std::fs::remove_file(script.root().join("build.rs")).unwrap();
    script.edit("Cargo.toml", "[dependencies]", "[dev-dependencies]");
    script.edit("Cargo.toml", "[build-dependencies]", "[dependencies]");
    script.edit("Cargo.toml", "clap_derive = '4'\n", "");
    let wine = Wine::lock();
    let script = wine.build(&script);

    // As git checks it out there, with a kernel that was never tuned.
    let project = Project::new("built-on-windows").example("shipped");
    let spec = project.read("tuner.toml");
    let untuned = spec.replace("[kernel.softmax", "[kernel.other");
    let untuned = untuned.replace("exhaustive = true", "entry = 'softmax'");
    project.write("tuner.toml", spec + &untuned);
    for file in ["tuner.toml", "kernels/softmax.cu"] {
        project.write(file, project.read(file).replace('\n', "\r\n"));
    }
    let mut on_linux = project.build_script();
    on_linux.env("TARGET", wine::TARGET).succeeds();
    let expected = project.generated();
    std::fs::remove_dir_all(project.out_dir()).unwrap();
    std::fs::create_dir(project.out_dir()).unwrap();

    let mut on_windows = wine.run(&project, &script);
    on_windows.env("CARGO_MANIFEST_DIR", Wine::path(project.root()));
    on_windows.env("OUT_DIR", Wine::path(&project.out_dir()));
    on_windows.envs([("TARGET", wine::TARGET), ("HOST", wine::TARGET)]);
    let outcome = on_windows.succeeds();
    let warning = "using the default config for `other`: tuning needs Linux";
    assert_eq!(outcome.warnings(), [warning]);
    let watched = outcome.instructions("rerun-if-changed");
    assert!(
        watched.iter().any(|it| it.ends_with("\\tuned")),
        "{outcome}"
    );
    let generated = project.generated();
    assert!(generated.contains("NVIDIA H200"));
    assert!(without_reason(&generated) == without_reason(&expected));
    let left = Vec::from_iter(files_in(&project.out_dir()).into_keys());
    assert!(!format!("{left:?}").contains("tuner-"), "{left:?}");
}

#[test]
#[ignore = "needs Wine and MinGW"]
fn cross_objects_from_mingw_keep_their_own_functions() {
    let project = Project::new("mingw").fixture("twins");
    let mut script = project.build_script();
    let outcome = script.env("TARGET", "x86_64-pc-windows-gnu").succeeds();
    assert_eq!(outcome.instructions("rustc-link-lib"), ["m", "stdc++"]);

    let mut main = "#include <stdio.h>\nint main(void) {\n".to_owned();
    main += "float out, x = 10, *to = &out, *from = &x, sum = 0; int n = 1;\n";
    for archive in archives(&project) {
        let symbol = &archive.file_stem().unwrap().to_str().unwrap()["lib".len()..];
        main += &format!("void {symbol}(void **); {symbol}((void *[]){{&to, &from, &n}});");
        main += "sum += out;\n";
    }
    project.write("main.c", main + "printf(\"%g\", sum); }");
    let mut gcc = project.command(wine::GCC);
    gcc.arg("main.c").args(archives(&project)).succeeds();
    let program = project.root().join("a.exe");
    let outcome = Wine::lock().run(&project, &program).succeeds();
    assert_eq!(outcome.stdout, (20 + 30 + 11 + 15).to_string());
}

#[test]
#[ignore = "needs Clang and LLD"]
fn cross_objects_for_macos_link_together_and_keep_their_own_functions() {
    let project = Project::new("macos").fixture("twins");
    // Apple's Clang has no OpenMP.
    project.edit(
        "tuner.toml",
        "entry = \"add\"",
        "entry = 'add'\nflags = ['-fopenmp']",
    );
    let mut script = project.build_script();
    script.env("TARGET", "aarch64-apple-darwin");
    script.envs([("CC", "clang"), ("CXX", "clang++"), ("AR", "llvm-ar")]);
    script.envs([("SDKROOT", "/"), ("MACOSX_DEPLOYMENT_TARGET", "11.0")]);
    let outcome = script.succeeds();
    assert_eq!(outcome.warnings().len(), 1, "{outcome}");
    assert_eq!(outcome.instructions("rustc-link-lib"), ["c++", "m"]);
    assert!(project.generated().contains("\"aarch64-macos\""));

    let mut link = project.command("lld");
    let options = "-flavor darwin -arch arm64 -platform_version macos 11 11 -dylib -all_load";
    link.args(options.split(' ')).args(archives(&project));
    link.args(["-undefined", "dynamic_lookup"]).succeeds();
    let symbols = project.command("llvm-nm").arg("a.out").succeeds().stdout;
    assert_eq!(symbols.matches("__Z6factorv").count(), 2, "{symbols}");
    assert_eq!(symbols.matches(" T _tuner_").count(), 4, "{symbols}");
}

#[test]
#[ignore = "needs Wine and Rust's libraries for Windows"]
fn cross_on_windows_rust_kernels_run_their_own_defaults() {
    let project = Project::new("windows-rust").fixture("rust_kernels");
    let (project, wine) = (project.with_cudarc(), Wine::lock());
    let outcome = wine.run(&project, &wine.build(&project)).succeeds();
    outcome.says("sum 1554 from SPLITS = 1 (default");
    outcome.says("unsafe [6] [7.0]");
}

#[test]
#[ignore = "needs Clang"]
fn cross_a_32_bit_default_keeps_its_symbols_apart() {
    let project = Project::new("elf-32").fixture("scale");
    let mut script = project.build_script();
    script.env("TARGET", "i686-unknown-freebsd");
    script.env("TARGET_CC", "clang").succeeds();
    let mut nm = project.command("llvm-nm");
    let symbols = nm.args(archives(&project)).succeeds();
    symbols.says(" T scale.tuner_").says(" T tuner_");
}

//! What worked with commit 778f143, the first release, must go on working.
//!
//! fixtures/release_778f143 is a user's package that uses every public item. Beside it,
//! fixtures/release_778f143_results holds what that commit wrote for the package: its cache after
//! `gc`, its bundle, a crash record and each command's JSON. The GPU results are from a real H100.
//! Neither folder is ever edited: if a test here fails, fix the product.
//!
//! Results belong to a device and a compiler. So that every machine sees the same ones, most tests
//! hide the compilers, and use a stand-in driver that describes that H100.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::harness::{Outcome, Project, Run, copy_folder, files_in, repository, toolkit};

// Compiling it here saves building the commands a second time. The `mpi_` test runs it.
#[allow(dead_code)]
#[path = "../fixtures/release_778f143/src/bin/tuner.rs"]
mod command_binary;

const PACKAGE: &str = "release_778f143";
const RESULTS: &str = "release_778f143_results";
const H100: &str = "NVIDIA H100 80GB HBM3";

/// The commands and the transfer, which need no compiler to be tuned.
const UNCOMPILED: &str = "--kernel train --kernel score --kernel nap --kernel transfer";

/// The fields of the JSON whose words or numbers may change, though not their types.
const FREE_IN_JSON: &[&str] = &["reason", "help", "spec", "holes", "registers"];

/// The H100's attributes, on top of the stand-in driver of fixtures/transfer, and NVML.
const H100_DRIVER: &str = r#"
#define cuDeviceGetAttribute replaced_attribute
#include "driver.c"
#undef cuDeviceGetAttribute
int cuDeviceGetAttribute(int* value, int attribute) {
  enum { SM_COUNT = 16, MAJOR = 75, MAX_SHARED = 97 };
  *value = attribute == MAJOR ? 9 : attribute == SM_COUNT ? 132 : attribute == MAX_SHARED ? 232448 : 0;
  return 0;
}
SUCCEEDS(nvmlInit_v2) SUCCEEDS(nvmlShutdown) SUCCEEDS(nvmlDeviceGetHandleByIndex_v2)
int nvmlDeviceGetName(void* gpu, char* name) { return cuDeviceGetName(name); }
int nvmlDeviceGetCudaComputeCapability(void* gpu, int* major, int* minor) { return *major = 9, *minor = 0; }
"#;

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// A file or folder that the release wrote.
fn frozen(name: &str) -> PathBuf {
    fixture(RESULTS).join(name)
}

fn frozen_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(frozen(&format!("json/{name}.json"))).unwrap()).unwrap()
}

/// The frozen package, with nothing tuned, depending on the present crates.
fn package(name: &str) -> Project {
    let project = Project::new(name).fixture(PACKAGE);
    project.edit("Cargo.toml", "../../..", repository().to_str().unwrap());
    project.with_workspace_serde()
}

fn with_cache(project: Project) -> Project {
    copy_folder(&frozen("cache"), &project.cache());
    project
}

fn with_bundle(project: Project) -> Project {
    copy_folder(&frozen("tuned"), &project.root().join("tuned"));
    project
}

/// Shows the project the stand-in H100, and no compiler.
fn on_h100(project: Project) -> Project {
    let folder = project.scratch("driver");
    project.write(folder.join("h100.c"), H100_DRIVER);
    let mut cc = project.command("cc");
    cc.args(["-shared", "-fPIC", "-o", "libcuda.so.1", "h100.c", "-I"]);
    cc.arg(fixture("transfer")).current_dir(&folder).succeeds();
    std::os::unix::fs::symlink("libcuda.so.1", folder.join("libnvidia-ml.so.1")).unwrap();
    project
        .env("LD_LIBRARY_PATH", folder)
        .env("GPU", H100)
        .env("CUDA_VISIBLE_DEVICES", "0")
        .env("CC", "no-compiler")
        .env("CXX", "no-compiler")
}

/// One of the tuner's commands, with arguments that spaces separate.
fn cli(project: &Project, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = project.cli(words.next().unwrap());
    command.args(words);
    command
}

#[track_caller]
fn json(project: &Project, line: &str) -> Value {
    serde_json::from_str(&cli(project, line).succeeds().stdout).unwrap()
}

/// Where `now` first falls short of `then`. Objects may gain keys, and under the keys that `free`
/// lists only the types must stay.
fn shortfall(then: &Value, now: &Value, free: &[&str], is_free: bool) -> Option<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then.iter().find_map(|(key, then)| {
            let Some(now) = now.get(key) else {
                return Some(format!(".{key} is missing"));
            };
            let is_free = is_free || free.contains(&key.as_str());
            shortfall(then, now, free, is_free).map(|rest| format!(".{key}{rest}"))
        }),
        (Value::Array(then), Value::Array(now)) if then.len() != now.len() => {
            Some(format!(" had {} items and has {}", then.len(), now.len()))
        }
        (Value::Array(then), Value::Array(now)) => (0..then.len()).find_map(|at| {
            shortfall(&then[at], &now[at], free, is_free).map(|rest| format!("[{at}]{rest}"))
        }),
        (Value::String(_), Value::String(_)) if is_free => None,
        (Value::Number(a), Value::Number(b)) if is_free && a.is_f64() == b.is_f64() => None,
        _ => (then != now).then(|| format!(" was {then} and is {now}")),
    }
}

#[track_caller]
fn assert_superset(name: &str, then: &Value, now: &Value, free: &[&str]) {
    if let Some(shortfall) = shortfall(then, now, free, false) {
        panic!("{name}{shortfall}");
    }
}

/// Asserts that the command prints all that json/`name`.json holds.
#[track_caller]
fn assert_prints(project: &Project, line: &str, name: &str) {
    assert_superset(name, &frozen_json(name), &json(project, line), FREE_IN_JSON);
}

/// Asserts that `status` has every frozen winner, time and trial, with this origin.
#[track_caller]
fn assert_has_every_result(project: &Project, origin: &str) {
    let mut then = frozen_json("status");
    for result in then["results"].as_array_mut().unwrap() {
        result["origin"] = origin.into();
    }
    let mut now = json(project, "status --json");
    // On any CPU but the one that was tuned, each host kernel also has rows with no time.
    let results = now["results"].as_array_mut().unwrap();
    let all = results.len();
    results.retain(|result| {
        let is_host = result["kernel"] == "blend" || result["kernel"] == "ramp";
        !(is_host && result["time_us"].is_null())
    });
    let is_the_tuned_cpu = results.len() == all;
    assert_superset("status", &then, &now, FREE_IN_JSON);

    let others = "--kernel scale --kernel copy --kernel gather --kernel reduce";
    cli(project, &format!("status --check {others} {UNCOMPILED}")).succeeds();
    let whole = cli(project, "status --check").outcome();
    assert_eq!(whole.status.success(), is_the_tuned_cpu, "{whole}");
}

/// Builds in the mode `require`. A CPU that cannot run the frozen host winners tunes its own.
#[track_caller]
fn assert_require_passes(project: &Project) {
    let mut build = project.build_script();
    build.env_remove("CC").env_remove("CXX");
    build.env("TUNER_MODE", "require").succeeds();

    // With no toolkit, the CUDA winners' binaries can only be the stored ones.
    let embedded = files_in(&project.out_dir().join("binaries"));
    let cubins = files_in(&frozen("cache/v1/binaries"));
    let mut cubins: Vec<_> = cubins.iter().collect();
    cubins.retain(|(_, bytes)| bytes.windows(8).any(|part| part == b".nv.info"));
    assert_eq!(cubins.len(), 4);
    for (name, bytes) in cubins {
        assert!(
            embedded.get(name) == Some(bytes),
            "{name:?} is not embedded"
        );
    }
}

/// The lines of each journal in a cache.
fn journals(cache: &Path) -> BTreeMap<PathBuf, Vec<String>> {
    let mut files = files_in(&cache.join("v1/journals"));
    files.retain(|path, _| path.extension() == Some("journal".as_ref()));
    let lines = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .lines()
            .map(Into::into)
            .collect()
    };
    let files = files.into_iter();
    files.map(|(path, bytes)| (path, lines(&bytes))).collect()
}

/// Asserts that the project's cache has `count` journals, each with a frozen name and header.
#[track_caller]
fn assert_keys_are_frozen(project: &Project, count: usize) {
    let (then, now) = (journals(&frozen("cache")), journals(&project.cache()));
    assert_eq!(now.len(), count, "{:?}", now.keys());
    for (path, lines) in now {
        let header = then.get(&path).map(|lines| &lines[0]);
        assert_eq!(header, Some(&lines[0]), "{path:?}");
    }
}

/// Asserts that `export` wrote `count` files to the folder `out`, each as the release did.
#[track_caller]
fn assert_exported_as_frozen(project: &Project, count: usize) {
    let (then, now) = (
        files_in(&frozen("tuned")),
        files_in(&project.root().join("out")),
    );
    for (path, bytes) in &now {
        assert!(
            then.get(path) == Some(bytes),
            "out/{} differs",
            path.display()
        );
    }
    assert_eq!(now.len(), count, "{:?}", now.keys());
}

#[test]
fn the_frozen_folders_are_unchanged() {
    // FNV-1a, over the name, the length and the content of each file.
    let checksum = |folder| {
        let files = files_in(&fixture(folder)).into_iter();
        let bytes = files.flat_map(|(path, content)| {
            let head = format!("{} {} ", path.display(), content.len());
            head.into_bytes().into_iter().chain(content)
        });
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        format!("{hash:016x}")
    };
    assert_eq!(
        [PACKAGE, RESULTS].map(checksum),
        ["85910f7afae033f4", "db6fb90fb3c220b7"],
        "these folders stand for what users already have: undo the edit"
    );
}

#[test]
fn the_program_builds_and_runs() {
    let project = with_bundle(package("release-778f143"));
    project.cargo("build").succeeds();

    let run = |project: &Project, part: &str, mode: &str| {
        let mut program = project.program();
        let outcome = program.arg(part).env("TUNER_MODE", mode).succeeds();
        outcome.says(&format!("{part}: passed"));
        outcome
    };
    run(&project, "off", "off");
    run(&project, "kernels", "auto");
    let project = on_h100(project);
    run(&project, "commands", "auto").says("starting again");

    let program = project.program();
    let mut exec = cli(&project, "exec --restart 1 --kernel train --");
    let outcome = exec.arg(program.get_program()).arg("commands").succeeds();
    outcome
        .says("commands: passed")
        .never_says("starting again");
}

#[test]
#[ignore = "needs MPI"]
fn mpi_the_package_compiles_with_each_feature_alone_and_has_the_commands() {
    let project = with_bundle(package("release-features")).env("TUNER_MODE", "cached");
    for features in ["", "cuda", "cudarc-0-19", "recovery", "tune", "mpi"] {
        let mut check = project.cargo("check");
        check.args(["--no-default-features", "--features", features]);
        check.succeeds();
    }
    let mut run = project.cargo("run");
    run.args("--no-default-features --features cli,mpi --bin release-778f143-tuner".split(' '));
    let outcome = run.args(["--", "status", "--json"]).succeeds();
    assert_eq!(outcome.report().kernel("copy::f16").origin, "shipped");
}

#[test]
fn the_cache_opens_whole() {
    let project = on_h100(with_cache(package("release-cache")));
    assert_has_every_result(&project, "tuned");
    assert_prints(&project, &format!("retune --json {UNCOMPILED}"), "retune");
    assert!(journals(&project.cache()) == journals(&frozen("cache")));
    cli(&project, &format!("export out --trials {UNCOMPILED}")).succeeds();
    assert_exported_as_frozen(&project, 15);
    assert_require_passes(&project);
}

#[test]
fn the_bundle_opens_whole() {
    let project = on_h100(with_bundle(package("release-bundle")));
    assert_has_every_result(&project, "shipped");
    assert_require_passes(&project);
}

#[test]
fn the_bundle_imports_under_the_same_keys_and_exports_as_the_same_bytes() {
    let project = on_h100(package("release-import"));
    copy_folder(&frozen("tuned"), &project.root().join("received"));
    assert_prints(&project, "import received --json", "import");
    assert_keys_are_frozen(&project, 14);
    assert_has_every_result(&project, "tuned");
    cli(&project, "export out --trials").succeeds();
    assert_exported_as_frozen(&project, files_in(&frozen("tuned")).len());
}

#[test]
fn commands_and_transfers_that_are_tuned_today_write_the_same_journals() {
    let project = on_h100(package("release-journals"));
    cli(&project, "retune --kernel train --kernel score").succeeds();
    // These two metrics are the same on every machine, so the records are too, but for their order.
    let record = |line: &String| serde_json::from_str::<Value>(&line[17..]).unwrap();
    let free = ["spent_ms", "stages_ms", "detail"];
    let then = journals(&frozen("cache"));
    for (path, lines) in journals(&project.cache()) {
        let now: Vec<_> = lines.iter().map(record).collect();
        let then = then.get(&path).unwrap_or_else(|| panic!("{path:?} is new"));
        for then in then.iter().map(record) {
            let is_kept = |now| shortfall(&then, now, &free, false).is_none();
            assert!(now.iter().any(is_kept), "no {then} among {lines:#?}");
        }
    }
    cli(&project, "retune --trials 1 --kernel nap --kernel transfer").succeeds();
    assert_keys_are_frozen(&project, 4);
}

/// The reasons why the frozen winners of `kernel` are stale with the project's compilers.
fn staleness(project: &Project, kernel: &str) -> Vec<Value> {
    let status = json(project, &format!("status --json --kernel {kernel}"));
    let results = status["results"].as_array().unwrap().iter();
    let mut won = results.filter(|result| !result["time_us"].is_null());
    won.next().unwrap()["stale"].as_array().unwrap().clone()
}

#[test]
fn host_winners_are_stale_only_under_another_compiler() {
    let project = with_bundle(package("release-host-compiler"))
        .env("CC", "cc")
        .env_remove("CFLAGS");
    let version = project.command("cc").arg("--version").succeeds().stdout;
    let is_the_same =
        version.starts_with("cc (Debian 12.2.0-14+deb12u1) ") && cfg!(target_arch = "x86_64");
    let stale = staleness(&project, "blend");
    assert_eq!(stale.is_empty(), is_the_same, "{stale:?}");
    assert!(!staleness(&project.env("CFLAGS", "-DOTHER"), "blend").is_empty());
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_winners_compile_and_are_stale_only_under_another_toolkit() {
    let project = with_bundle(package("release-toolkit")).with_toolkit();
    assert_prints(
        &project,
        "check --json --arch 80,90a --kernel scale --kernel copy",
        "check_cuda",
    );
    let mut nvcc = project.command(toolkit().join("bin/nvcc"));
    let is_the_same = nvcc.arg("--version").succeeds().stdout.contains("V13.0.88");
    let stale = staleness(&project, "scale");
    assert_eq!(stale.is_empty(), is_the_same, "{stale:?}");
}

#[test]
fn the_other_commands_print_all_that_they_did() {
    let project = on_h100(with_cache(package("release-json")));
    let one_search = "--kernel train --device h100 --shape layers=2";
    for (name, line) in [
        ("gc", "gc --json"),
        (
            "check",
            "check --json --kernel scale --kernel train --kernel transfer",
        ),
        ("env", "env --json"),
        ("export", "export out --json"),
        ("report", "report --json -o page.html"),
        ("report_t4", &format!("report --format t4 {one_search}")),
        ("init", "init kernels/copy.cu --print --json"),
    ] {
        assert_prints(&project, line, name);
    }

    // A better search may try other rows and score otherwise.
    fs::copy(frozen("trials.csv"), project.root().join("trials.csv")).unwrap();
    let replay = json(&project, "replay trials.csv --json --trials 3 --seeds 2");
    let free = ["score", "scores", "runs", "early_stop"];
    assert_superset("replay", &frozen_json("replay"), &replay, &free);

    let csv = cli(&project, &format!("report --format csv {one_search}")).succeeds();
    let (then, now) = (table(&project.read("trials.csv")), table(&csv.stdout));
    assert_superset("trials.csv", &then, &now, &[]);

    copy_folder(&frozen("marks"), &project.cache().join("v1/marks"));
    let status = json(&project, "status --json --kernel blend");
    let then = &frozen_json("status_after_a_fault")["suspects"];
    assert_superset("suspects", then, &status["suspects"], FREE_IN_JSON);
}

/// The rows of a CSV file in which no cell has a comma, each as an object.
fn table(csv: &str) -> Value {
    let mut rows = csv.lines().map(|line| line.split(','));
    let names = rows.next().unwrap();
    rows.map(|cells| Value::from_iter(names.clone().zip(cells)))
        .collect()
}

#[test]
fn every_command_line_is_still_accepted() {
    // With no package, a command that understands its arguments fails with 1 before any work.
    let project = Project::new("release-command-lines");
    let nowhere = project.scratch("nowhere/Cargo.toml");
    let run = |line: &str| {
        let mut command = project.command(project.cli("status").get_program());
        let words: Vec<_> = line.split(' ').collect();
        let (own, program) = words.split_at(words.iter().take_while(|&&word| word != "--").count());
        command.args(own).arg("--manifest-path").arg(&nowhere);
        command.args(program).outcome()
    };
    for line in fs::read_to_string(frozen("command_lines.txt"))
        .unwrap()
        .lines()
        .skip(1)
    {
        let outcome = run(line);
        assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
    }
    for wrong in [
        "status --unheard-of",
        "unheard-of",
        "env --format unheard-of",
    ] {
        assert_eq!(run(wrong).status.code(), Some(2), "{wrong}");
    }
}

#[test]
fn every_variable_is_still_read() {
    let project = on_h100(with_bundle(package("release-variables")));
    let build = |variables: &[(&str, &str)]| -> Outcome {
        let mut build = project.build_script();
        build
            .env("TUNER_MODE", "cached")
            .envs(variables.iter().copied())
            .outcome()
    };
    let cached = build(&[]);
    assert!(cached.status.success(), "{cached}");
    let watched = cached.instructions("rerun-if-env-changed");
    let documented = "TUNER_MODE TUNER_BUDGET TUNER_ARCHS TUNER_CACHE_DIR TUNER_LOCK_DIR \
        CUDA_COMPUTE_CAP CUDA_HOME CUDA_PATH CONDA_PREFIX CUDA_VISIBLE_DEVICES DOCS_RS \
        CC CXX CFLAGS CXXFLAGS NVCC NVCC_CCBIN NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS";
    for name in documented.split(' ') {
        assert!(watched.contains(&name), "{name} is not among {watched:?}");
    }

    // The refusal of a bad value shows that the variable is read.
    for (name, good) in [
        ("TUNER_MODE", "off"),
        ("TUNER_BUDGET", "1m30s"),
        ("TUNER_ARCHS", "80,90a"),
        ("CUDA_COMPUTE_CAP", "90"),
    ] {
        let (accepted, refused) = (build(&[(name, good)]), build(&[(name, "nonsense")]));
        assert!(accepted.status.success(), "{accepted}");
        assert!(!refused.says(name).status.success(), "{refused}");
    }

    fs::remove_dir_all(project.root().join("tuned")).unwrap();
    let require = ("TUNER_MODE", "require");
    let no_gpu = ("CUDA_VISIBLE_DEVICES", "");
    let mut untuned = project.build_script();
    untuned
        .env_remove("LD_LIBRARY_PATH")
        .envs([require, no_gpu]);
    untuned.fails().says("`require`");
    untuned.env("DOCS_RS", "1").succeeds();

    let (home, locks) = (project.scratch("home"), project.scratch("other-locks"));
    let mut retune = cli(&project, "retune --kernel score");
    retune
        .env_remove("TUNER_CACHE_DIR")
        .env("XDG_CACHE_HOME", &home);
    retune.env("TUNER_LOCK_DIR", &locks).succeeds();
    assert_eq!(journals(&home.join("tuner")).len(), 1);
    assert!(!files_in(&locks).is_empty());
}

//! Rust kernels on the CPU.

use crate::harness::{Project, Run};

/// fixtures/rust_candidates, on a machine with no C compiler that `cc` would find.
fn candidates(name: &str) -> Project {
    let project = Project::new(name).fixture("rust_candidates");
    project.env("CC", "no-such-compiler")
}

/// The same with only the default and the winner.
fn two_candidates(name: &str) -> Project {
    let project = candidates(name);
    project.edit("tuner.toml", "[0, 1, 2, 3, 4, 5]", "[0, 1]");
    project
}

#[test]
fn each_failure_has_its_outcome_and_a_panic_has_its_message() {
    let project = candidates("rust-outcomes").env("RUST_BACKTRACE", "full");
    let report = project.retune();
    let scale = report.kernel("scale");
    let outcomes = ["ok", "ok", "wrong", "crashed", "crashed", "compile_error"];
    let modes = ["0", "1", "2", "3", "4", "5"].into_iter();
    scale.assert_outcomes("MODE", &Vec::from_iter(modes.zip(outcomes)));
    assert_eq!(scale.winner("MODE"), "1");
    scale.trial("MODE", "3").says("no tile fits 1000 floats");
    scale.trial("MODE", "3").says("panicked at scale.rs:12");
    scale.trial("MODE", "4").says("index out of bounds");
    scale.trial("MODE", "5").says("mode 5 is not written yet");
}

#[test]
fn the_winner_ships_to_a_build_with_another_rustc_as_stale() {
    let project = two_candidates("rust-shipped");
    let tuned = project.cargo("run").succeeds();
    tuned.says("[3.0, 0.0] from MODE = 1 (tuned)");
    tuned.says("`x`").never_says("warning");
    project.cli("export").succeeds();
    std::fs::remove_dir_all(project.cache()).unwrap();
    let mut shipped = project.cargo("run");
    let shipped = shipped.env("TUNER_MODE", "require").succeeds();
    shipped.says("[3.0, 0.0] from MODE = 1 (shipped)");

    let text = "[ \"$1\" = --version ] && exec echo rustc 1.999.0\nexec rustc \"$@\"";
    let rustc = project.script("other-rustc", text);
    let status = project.cli("status").env("RUSTC", rustc).succeeds();
    status.says("stale").says("and is rustc 1.999.0");
}

#[test]
fn a_module_is_part_of_the_key_and_is_watched() {
    let project = two_candidates("rust-modules");
    let outcome = project.build_script().succeeds();
    let watched = outcome.instructions("rerun-if-changed");
    assert!(
        watched.iter().any(|it| it.ends_with("spin.rs")),
        "{outcome}"
    );
    assert_eq!(project.status().kernel("scale").origin, "tuned");
    project.edit("spin.rs", "0..rounds", "1..rounds");
    project.cli("status").succeeds().says("spin.rs changed");
}

#[test]
fn steps_ranges_structs_and_options_reach_safe_and_unsafe_functions() {
    let project = Project::new("rust-kernels").fixture("rust_kernels");
    let outcome = project.cargo("run").succeeds();
    outcome.says("sum 1554 from SPLITS = 4 (tuned)");
    outcome.says("Pair { index: 6, value: 0.25 }\nPair { index: 6, value: 3.25 }");
    outcome.says("first [70000]\nunsafe [6] [7.0]");
    let mut clippy = project.cargo("clippy");
    clippy.args(["--", "-Dwarnings"]).succeeds();

    // Only `total`, `shift` and the two variants of `first` are safe functions.
    project.build_script().succeeds();
    assert_eq!(project.generated().matches("pub fn run(").count(), 4);
}

#[test]
fn a_default_that_does_not_fit_the_spec_gets_a_place_and_a_fix() {
    let project = Project::new("rust-mistakes").fixture("rust_kernels");
    let spec = project.read("tuner.toml");
    let (structs, rest) = spec.split_once("[kernel.total]").unwrap();
    let shift = rest
        .split("\n\n")
        .find(|it| it.starts_with("[kernel.shift]"));
    project.write("tuner.toml", structs.to_owned() + shift.unwrap());
    let (source, types) = ("kernels/lib.rs", "with the types that they spell");
    for (file, old, new, line, words) in [
        (
            "tuner.toml",
            "Option<&[f32]>",
            "Option<&[f64]>",
            "args = [",
            types,
        ),
        (
            source,
            "bias: Option<&[f32]>, ",
            "bias: Option<&'static [f32]>, ",
            "args = [",
            types,
        ),
        (
            source,
            "step: Step)",
            "step: Step, more: u8)",
            "args = [",
            types,
        ),
        (
            source,
            "index: i32,",
            "index: i32, more: (),",
            "args = [",
            "`more`",
        ),
        (
            source,
            "#[repr(C)]\nstruct Step",
            "#[repr(align(64))]\nstruct Step",
            "args = [",
            "`Step` is not laid out as in tuner.toml",
        ),
        (
            source,
            "fn shift(",
            "fn shifted(",
            "[kernel.shift]",
            "the path of a function",
        ),
        (
            source,
            "fn shift(",
            "fn shift<const N: usize>(",
            "[kernel.shift]",
            "each of the function's generic arguments",
        ),
        (
            source,
            ".iter().sum()",
            ".iter().total()",
            "source = ",
            "kernels/lib.rs:19",
        ),
        (
            source,
            "let bias: f32",
            "assert!(bias.is_some());\nlet bias: f32",
            "source = ",
            "fix the panic",
        ),
        (
            "tuner.toml",
            "args = [",
            "flags = ['-Cfast']\nargs = [",
            "flags = ",
            "`flags` go to rustc",
        ),
    ] {
        let before = project.read(file);
        project.edit(file, old, new);
        let outcome = project.build_script().outcome();
        assert!(!outcome.status.success(), "{new}\n{outcome}");
        outcome.says(&format!("| {line}")).says(words);
        project.write(file, before);
    }
}

#[test]
fn a_source_cannot_hide_what_it_calls_or_reads() {
    let project = two_candidates("rust-hidden");
    let head = "fn scale<const MODE: u32>(out: &mut [f32], x: &[f32], n: usize)";
    for (source, words) in [
        (
            format!("type f32 = f64; {head} {{}}"),
            "the types that they spell",
        ),
        (
            format!(
                "mod a {{ {head} {{}} }} use other as scale; unsafe {} {{}}",
                head.replace("scale", "other")
            ),
            "it was taken to be safe",
        ),
        (
            format!("include!(concat!(\"spin\", \".rs\")); {head} {{}}"),
            "through no macro",
        ),
    ] {
        project.write("scale.rs", source);
        project.build_script().fails().says(words);
    }
}

#[test]
fn with_no_linker_to_tune_with_the_default_is_still_built() {
    let project = two_candidates("rust-no-linker");
    let cc = project.script("cc", "echo broken >&2; exit 1");
    let path = format!(
        "{}:{}",
        cc.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let outcome = project.build_script().env("PATH", path).succeeds();
    outcome.says("using the default config for `scale`: the linker cannot");
    assert!(
        project
            .generated()
            .contains("rt::HostCode(shared::variant_")
    );
}

#[test]
fn a_panic_in_the_program_aborts_it_and_the_next_start_runs_the_default() {
    let project = two_candidates("rust-recovery");
    let panic = "assert!(MODE == 0 || std::env::var_os(\"BREAK\").is_none(), \"it broke\");";
    project.edit(
        "scale.rs",
        "match MODE {",
        &format!("{panic}\nmatch MODE {{"),
    );
    project.cargo("build").succeeds();
    let crashed = project.program().env("BREAK", "1").outcome();
    assert_eq!(crashed.status.code(), None, "{crashed}");
    crashed.says("it broke");
    let next = project.program().env("BREAK", "1").succeeds();
    next.says("[3.0, 0.0] from MODE = 0");
}

#[test]
fn a_program_retunes_with_the_rustc_that_it_finds() {
    let project = two_candidates("rust-retune").runtime_features(&["tune"]);
    let retune = "tuner_runtime::init();
        let (kernel, shape) = (scale::Kernel::load().unwrap(), scale::Shape { n: 1000 });
        let budget = std::time::Duration::from_secs(60);
        kernel.retune(&[shape], budget).unwrap();";
    let load = "let (kernel, shape) = (scale::Kernel::load().unwrap(), scale::Shape { n: 1000 });";
    project.edit("src/main.rs", load, retune);
    // A thread that the kernel has started may still run its code.
    let last = "drop(kernel);
        print!(\"{}\", std::fs::read_to_string(\"/proc/self/maps\").unwrap());\n}";
    let main = project.read("src/main.rs");
    project.write(
        "src/main.rs",
        main.trim_end().trim_end_matches('}').to_owned() + last,
    );
    let mut build = project.cargo("build");
    build.env("TUNER_MODE", "cached").succeeds();
    let outcome = project.program().succeeds();
    outcome.says("[3.0, 0.0] from MODE = 1");
    outcome.says(".so (deleted)");
}

//! Generated code, compiled and run in a user's crate.

mod rules;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tuner_core::device::Device;
use tuner_core::digest::digest;
use tuner_core::dims::Resources;
use tuner_core::limits::typical_device;
use tuner_core::plan::Plan;
use tuner_core::score::Score;
use tuner_core::trial::{Binary, BinaryInfo};
use tuner_engine::artifacts::{Artifacts, Image, Program, Provenance, Winner};
use tuner_engine::backends::host;

use super::{generate, recovery};
use crate::spec::Spec;

const HOSTILE: &str = "\"x\" */ \\ `{}`\r\n```\npanic!() \u{202e}";

fn fixture(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src/codegen/fixture")
        .join(file)
}

/// A program whose images hold the names of their targets in place of code.
fn program(plan: &Plan, config: &[i64], targets: &[&str]) -> Program {
    let image = |&target: &&str| {
        let built = BinaryInfo {
            machine_code: String::new(),
            target: target.into(),
            symbol: "probe".into(),
            digest: digest(target),
            resources: Resources::default(),
            steps: Vec::new(),
        };
        let bytes = target.as_bytes().into();
        Image::new(plan, Binary { built, bytes }, "").unwrap()
    };
    Program {
        config: config.into(),
        unit: plan.at(host::cpu(), &[]).unit(config).unwrap(),
        images: targets.iter().map(image).collect(),
    }
}

fn winner(device: Device, shape: &[i64], config: &[i64], program: usize) -> Winner {
    Winner {
        device,
        shape: shape.into(),
        config: config.into(),
        score: Score::microseconds(605.0),
        default_score: Score::microseconds(1169.0),
        rivals: Vec::new(),
        reusable: program == 1,
        bounds: Vec::new(),
        provenance: Provenance::Tuned,
        program: Some(program),
        image: Some(0),
    }
}

fn artifacts(plan: &Plan) -> Artifacts {
    let gpu = |name: &'static str, sm| Device {
        name: name.into(),
        ..typical_device(sm)
    };
    let (winners, programs) = match plan.name.as_str() {
        "ranged" | "batched" => return rules::artifacts(plan),
        "scale" => {
            let best = [128, 1, 1];
            let stale = Winner {
                provenance: Provenance::Stale(HOSTILE.into()),
                ..winner(gpu(HOSTILE, 120), &[512], &best, 1)
            };
            (
                vec![winner(gpu("H100", 90), &[512], &best, 1), stale],
                vec![
                    program(plan, &[64, 0, 0], &["compute_75"]),
                    program(plan, &best, &["sm_90a"]),
                ],
            )
        }
        "std" => (
            vec![winner(host::cpu().clone(), &[8, 3], &[4], 0)],
            vec![program(plan, &[1], &[&host::cpu().family])],
        ),
        _ => (Vec::new(), vec![program(plan, &[], &[])]),
    };
    let untuned_because = winners.is_empty().then(|| HOSTILE.into());
    Artifacts {
        rules: Vec::new(),
        outside_headers: None,
        winners,
        programs,
        embed_source: true,
        untuned_because,
    }
}

fn generated() -> (String, Vec<Plan>, Vec<Artifacts>) {
    let plans = Spec::load(&fixture("tuner.toml"))
        .unwrap_or_else(|error| panic!("{error}"))
        .plans;
    let all_artifacts: Vec<_> = plans.iter().map(artifacts).collect();
    (
        generate(&plans.iter().zip(&all_artifacts).collect::<Vec<_>>()),
        plans,
        all_artifacts,
    )
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A crate with the fixture's program, and all that a build would leave in `OUT_DIR`.
struct UserCrate(tempfile::TempDir);

impl UserCrate {
    fn new(name: &str, edition: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write =
            |path: &str, content: &[u8]| fs::write(folder.path().join(path), content).unwrap();
        let (rust, plans, all_artifacts) = generated();
        for plan in &plans {
            recovery::write_files(plan, &fixture(""), folder.path()).unwrap();
        }
        write("tuned.rs", rust.as_bytes());
        fs::create_dir(folder.path().join("binaries")).unwrap();
        for image in all_artifacts
            .iter()
            .flat_map(|artifacts| &artifacts.programs)
            .flat_map(|program| &program.images)
        {
            write(
                &format!("binaries/{}", image.binary.built.digest),
                &image.binary.bytes,
            );
        }
        run(Command::new("cc")
            .args(["-c", "-fPIC"])
            .arg(fixture("kernels.c"))
            .current_dir(&folder));
        run(Command::new("ar")
            .args(["rcs", "libprobe.a", "kernels.o"])
            .current_dir(&folder));
        let (runtime, program) = (workspace().join("tuner-runtime"), fixture("program.rs"));
        let manifest = format!(
            r#"
            package = {{ name = "{name}", edition = "{edition}" }}
            bin = [{{ name = "{name}", path = {program:?} }}]
            features.gpu = ["tuner-runtime/cudarc-0-19", "dep:half"]
            dependencies.tuner-runtime = {{ path = {runtime:?}, default-features = false }}
            dependencies.half = {{ version = "2", optional = true, default-features = false }}
            profile.dev = {{ debug = false, incremental = false }}
            [workspace]"#
        );
        write("Cargo.toml", manifest.as_bytes());
        write(
            "Cargo.lock",
            &fs::read(workspace().join("Cargo.lock")).unwrap(),
        );
        write(
            "build.rs",
            br#"fn main() {
            let folder = env!("CARGO_MANIFEST_DIR");
            println!("cargo::rustc-env=OUT_DIR={folder}\ncargo::rustc-link-search={folder}");
        }"#,
        );
        Self(folder)
    }

    /// Puts the stand-in for libcuda in the crate's folder, under both names that are looked for.
    fn add_driver(&self) {
        run(Command::new("cc")
            .args(["-shared", "-fPIC", "-o", "libcuda.so.1"])
            .arg(fixture("driver.c"))
            .current_dir(&self.0));
        std::os::unix::fs::symlink("libcuda.so.1", self.0.path().join("libcuda.so")).unwrap();
    }

    fn cargo(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO"));
        command
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .env_remove("TUNER_MODE");
        // This test is `TARGET/debug/deps/NAME`, and cudarc and half are already compiled there.
        let test = std::env::current_exe().unwrap();
        command.env("CARGO_TARGET_DIR", test.ancestors().nth(3).unwrap());
        command
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// What the host kernel reports, with the computed arguments as the tuner evaluates them.
fn host_line(shape: [i64; 2], origin: &str, extra: i64, step: i64) -> String {
    let (_, plans, _) = generated();
    let plan = plans.iter().find(|plan| plan.name == "std").unwrap();
    let scalars = plan.at(host::cpu(), &shape).scalars(&[step]).unwrap();
    let a = i64::from_le_bytes(scalars[3].clone().unwrap().try_into().unwrap());
    let b = scalars[4].as_ref().unwrap()[0] as i8;
    format!(
        "{}: {origin} [{extra}, 7, 9, {a}, {b}, {step}]",
        plan.describe_shape(&shape)
    )
}

#[test]
fn with_no_features_it_launches_on_the_host_and_selects_for_gpus() {
    let user = UserCrate::new("plain", 2021);
    let printed = run(&mut user.cargo("run"));
    let expected = [
        &host_line([8, 3], "tuned", -1, 4),
        &host_line([20, 0], "default", 1, 1),
        &host_line([120, 7], "default", -1, 3),
        "device = 200, shape = 1: kernel `std` cannot run at this shape: `!shape || device / shape > 2 && match != 4 ? min(device, 200) : max(-1, ceil_div(next_pow2(match), 3) >> 1)` is 200, which does not fit in `i8`",
        "device = 8, shape = 3: argument `extra` of kernel `std` has 7 elements, but this shape needs 8",
        "TILE = 128, WIDE = true, TYPE = fancy (tuned) (4, 64, 256) sm_90a",
        "TILE = 64, WIDE = false, TYPE = plain (default: the winner for n = 512 on H100 with 132 SMs breaks the constraint `n % TILE == 0` here) (3, 32, 0) compute_75",
        "TILE = 64, WIDE = false, TYPE = plain (default: it was not tuned for this device) (8, 32, 0) compute_75",
        "kernel `scale::bf16` has no binary for T4: it needs a GPU of sm_80 or later (`min_sm`)",
    ];
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);

    let off = run(user.cargo("run").env("TUNER_MODE", "off"));
    assert!(
        off.starts_with(&host_line([8, 3], "default", -1, 1)),
        "{off}"
    );
    assert!(
        off.contains("(default: `TUNER_MODE` is `off`) (8, 32, 0) compute_75"),
        "{off}"
    );
}

#[test]
fn it_launches_through_the_driver_and_falls_back_where_that_refuses() {
    let user = UserCrate::new("driver", 2021);
    user.add_driver();
    let gpu = |variables: &[(&str, &str)]| {
        let mut command = user.cargo("run --features gpu -- gpu");
        run(command
            .env("LD_LIBRARY_PATH", user.0.path())
            .envs(variables.iter().copied()))
    };
    let expected = [
        "sm_90a<<<4, 64, 256>>>(16, 32, 0, 7, 0.5, 1e-05, 512) in context 1",
        "sm_90a<<<4, 64, 256>>>(1040, 4098, 8192, 7, 0.5, 1e-05, 512) in context 1",
        "TILE = 128, WIDE = true, TYPE = fancy (tuned)",
        "argument `shape` of kernel `scale::bf16` has 511 elements, but this shape needs 512",
        "argument `stream` of kernel `scale::bf16` must be aligned to 16 bytes",
        "kernel `scale::bf16` was loaded into another context than this stream's: load it once for each context",
        "0 modules and 0 contexts are left",
    ];
    assert_eq!(gpu(&[]).lines().collect::<Vec<_>>(), expected);

    for variable in ["REFUSE_LOAD", "REFUSE_LAUNCH"] {
        let printed = gpu(&[(variable, "sm_90a")]);
        assert!(
            printed.starts_with("compute_75<<<8, 32, 0>>>(16, 32,"),
            "{printed}"
        );
        assert!(
            printed.contains(
                "(default: the winner for n = 512 on H100 with 132 SMs was refused: no (REFUSED))"
            ),
            "{printed}"
        );
    }

    // An empty library stands for one that lacks the driver's functions.
    run(Command::new("cc")
        .args(["-shared", "-xc", "/dev/null", "-o", "libcuda.so.1"])
        .current_dir(&user.0));
    assert!(gpu(&[]).starts_with("CUDA is unavailable: "));
}

#[test]
#[ignore = "needs the CUDA toolkit"]
fn cuda_source_is_compiled_at_load_where_no_binary_fits() {
    let user = UserCrate::new("compiling", 2021);
    user.add_driver();
    let mut command = user.cargo("run --features gpu -- bare");
    let printed = run(command.env("LD_LIBRARY_PATH", user.0.path()));
    assert_eq!(printed, "Ok(Default)\n0 modules and 0 contexts are left\n");
}

#[test]
fn it_passes_clippy_in_old_and_new_editions() {
    for edition in [2018, 2024] {
        let user = UserCrate::new("linted", edition);
        run(&mut user.cargo("clippy"));
        run(&mut user.cargo("clippy --features gpu"));
    }
}

#[test]
fn what_variants_and_kernels_share_is_embedded_once() {
    let (rust, ..) = generated();
    assert_eq!(rust.matches("include_bytes!").count(), 2);
    assert_eq!(rust.matches("Embedded once").count(), 1);
    assert_eq!(rust.matches("pub struct Copy").count(), 1);
    assert_eq!(rust.matches("clippy::pedantic").count(), 1);
    assert!(rust.contains(r#"include_str!("plans/scale/f32.json")"#));
}

#[test]
fn it_states_each_speed_up_and_no_path() {
    let (rust, ..) = generated();
    assert!(rust.contains("1.93× as fast as the default: 605.00 µs against 1169.00 µs."));
    assert!(rust.contains("pub const H100_N_512: Config"));
    assert!(!rust.contains(env!("CARGO_MANIFEST_DIR")));
}

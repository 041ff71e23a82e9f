//! What the first `choice` at a shape costs, with a rule and with many listed shapes.

use std::path::Path;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "choice",
    about: "the first `choice` at a shape in a release build, with a rule and with 1,024 listed shapes",
    run,
};

const PROGRAM: &str = include_str!("../../kernels/choice.rs");
const SOURCE: &str = include_str!("../../kernels/choice.c");

/// The table of a kernel in tuner.toml.
fn table(name: &str, shapes: &str) -> String {
    format!(
        "[kernel.{name}]\nsource = 'choice.c'\nentry = 'fill'\nshapes = {shapes}\nbudget = '10m'
        params.PATH = {{ values = [0, 1, 2], default = 0 }}
        args = [
          {{ name = 'out', type = '&mut [i32]', len = 1 }},
          {{ name = 'm', type = 'i32' }},
          {{ name = 'n', type = 'i32' }},
        ]\n"
    )
}

fn run() -> Result {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let manifest = format!(
        "[package]\nname = 'choice'\nedition = '2024'\n[workspace]
        [build-dependencies]\ntuner-build.path = {:?}
        [dependencies]\ntuner-runtime = {{ path = {:?}, default-features = false }}\n",
        repository.join("tuner-build"),
        repository.join("tuner-runtime"),
    );
    let sizes = Vec::from_iter((1..=32).map(|step| 128 * step));
    let spec = [
        "[tuning]\nbuild_budget = '20m'\n".into(),
        table(
            "ranged",
            "{ m = { from = 1, to = 4096 }, n = { from = 1, to = 4096 } }",
        ),
        table("listed", &format!("{{ m = {sizes:?}, n = {sizes:?} }}")),
    ];
    // It is kept, so that a second run compiles and tunes nothing again.
    let folder = repository.join("target/bench-choice");
    std::fs::create_dir_all(folder.join("src"))?;
    for (name, text) in [
        ("Cargo.toml", &*manifest),
        ("build.rs", "fn main() { tuner_build::build() }"),
        ("tuner.toml", &spec.concat()),
        ("choice.c", SOURCE),
        ("src/main.rs", PROGRAM),
    ] {
        if std::fs::read(folder.join(name)).ok().as_deref() != Some(text.as_bytes()) {
            std::fs::write(folder.join(name), text)?;
        }
    }
    std::fs::copy(repository.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let mut cargo = process::cargo();
    cargo
        .args(["run", "--quiet", "--release"])
        .current_dir(&folder)
        .env("CARGO_TARGET_DIR", folder.join("target"))
        .env("TUNER_CACHE_DIR", folder.join("cache"))
        .env("TUNER_MODE", "require");
    process::run(&mut cargo)
}

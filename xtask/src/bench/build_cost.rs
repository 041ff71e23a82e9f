//! What tuner-build costs to compile, beside the six packages that it could not do without.

use std::path::Path;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "build-cost",
    about: "the CPU time of a clean build of tuner-build, beside six packages alone",
    run,
};

/// The six packages, with their default features and those that they need to build and be usable.
const SIX_PACKAGES: &str = r#"cc = "1"
cudarc = { version = "0.19", features = ["cuda-version-from-build-system", "fallback-latest"] }
directories = "6"
fs2 = "0.4"
serde = { version = "1", features = ["derive"] }
sha2 = "0.11"
"#;

fn run() -> Result {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let ours = cpu_seconds(
        &repository,
        &format!(
            "tuner-build = {{ path = {:?} }}",
            repository.join("tuner-build")
        ),
    )?;
    let theirs = cpu_seconds(&repository, SIX_PACKAGES)?;
    println!(
        "tuner-build {ours:.1} s, the six packages {theirs:.1} s: {:.2}×",
        ours / theirs
    );
    Ok(())
}

/// A clean build of an empty package with these build dependencies.
fn cpu_seconds(repository: &Path, dependencies: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let file = |name| folder.path().join(name);
    let manifest = "[package]\nname = \"empty\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[build-dependencies]\n";
    std::fs::write(file("Cargo.toml"), format!("{manifest}{dependencies}"))?;
    std::fs::write(file("lib.rs"), "")?;
    std::fs::write(file("build.rs"), "fn main() {}")?;
    std::fs::copy(repository.join("Cargo.lock"), file("Cargo.lock"))?;
    let cargo = |action| {
        let mut cargo = process::cargo();
        // Cargo compiles a package from a registry, as users get it, without incremental state.
        cargo
            .args([action, "--quiet"])
            .current_dir(&folder)
            .env("CARGO_TARGET_DIR", file("target"))
            .env("CARGO_INCREMENTAL", "0");
        cargo
    };
    process::run(&mut cargo("fetch"))?;
    Ok(process::usage(&mut cargo("build"))?.cpu_seconds)
}

//! The first release, which some benchmarks run beside this one.

use std::path::{Path, PathBuf};

use crate::{Result, process};

/// The commit of the first release.
pub const COMMIT: &str = "778f143";

/// A checkout of [`COMMIT`] in which xtask is built.
pub struct Baseline(PathBuf);

impl Baseline {
    /// The one that `TUNER_BASELINE` names, or else one under target/, which is made if need be.
    pub fn get() -> Result<Self> {
        if let Some(folder) = std::env::var_os("TUNER_BASELINE") {
            return Ok(Self(std::path::absolute(folder)?));
        }
        let this = Self(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/baseline"));
        if !this.program().exists() {
            std::fs::create_dir_all(&this.0)?;
            let archive = this.0.join("checkout.tar");
            process::run(
                process::command("git")
                    .args(["archive", COMMIT, "-o"])
                    .arg(&archive),
            )?;
            process::run(
                process::command("tar")
                    .arg("-xf")
                    .arg(archive)
                    .current_dir(&this.0),
            )?;
            let build = ["build", "--package", "xtask", "--target-dir", "target"];
            process::run(process::cargo().args(build).current_dir(&this.0))?;
        }
        Ok(this)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Its xtask.
    pub fn program(&self) -> PathBuf {
        self.0.join("target/debug/xtask")
    }
}

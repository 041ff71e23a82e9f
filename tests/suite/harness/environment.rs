//! The folders that tests use, and the variables that their processes must not inherit.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The user's settings, and what Cargo told the test binary about its own package.
const SCRUBBED_PREFIXES: [&str; 9] = [
    "TUNER_",
    "CUDA_COMPUTE_CAP",
    "DOCS_RS",
    "OUT_DIR",
    "CARGO_PKG_",
    "CARGO_MANIFEST_",
    "CARGO_MAKEFLAGS",
    "MAKEFLAGS",
    "MFLAGS",
];

/// The repository's root.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The CUDA toolkit's folder. Panics if there is none.
pub fn toolkit() -> PathBuf {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(env::var_os);
    let folders = named.into_iter().flatten().map(PathBuf::from);
    folders
        .chain(["/usr/local/cuda".into()])
        .find(|folder| folder.join("bin/nvcc").exists())
        .expect("this test needs the CUDA toolkit: set CUDA_HOME")
}

/// A folder that all tests share, and that lasts between runs.
pub fn shared_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Removes the caller's settings from the environment of `command`.
pub(super) fn scrub(command: &mut Command) {
    // A shell's background job ignores Ctrl-C, and so would every child of it.
    // SAFETY: it takes only numbers, and no test has a handler of its own.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if SCRUBBED_PREFIXES.iter().any(|p| text.starts_with(p)) {
            command.env_remove(name);
        }
    }
    // Cargo must still find its crates when a test changes HOME.
    if let (None, Some(home)) = (env::var_os("CARGO_HOME"), env::home_dir()) {
        command.env("CARGO_HOME", home.join(".cargo"));
    }
    // As in the workspace's profile, so that its compiled dependencies fit. Variables also reach
    // `cargo install`, which reads no manifest of ours.
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    command.env("CARGO_PROFILE_DEV_INCREMENTAL", "false");
    command.env("CARGO_TERM_COLOR", "never");
    command.env("CARGO_TERM_QUIET", "false");
}

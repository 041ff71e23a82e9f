//! `cargo xtask test`.
//!
//! A test that needs more than Rust and a C compiler is `#[ignore]`d, and its name starts with what
//! it needs: `cuda_`, `mpi_`, `gpu_`, `browser_` or `cross_`.

use std::process::Command;

use crate::{Result, process};

#[derive(clap::Args)]
pub struct Options {
    /// Run the tests that need the CUDA toolkit, and rust-src or RUST_SRC_PATH
    #[arg(long)]
    cuda: bool,
    /// Run the tests that need MPI
    #[arg(long)]
    mpi: bool,
    /// Run the tests that need a GPU and the toolkit; some also need rust-src or Triton
    #[arg(long)]
    gpu: bool,
    /// Run the tests that need Chromium
    #[arg(long)]
    browser: bool,
    /// Run the tests that need Clang, MinGW, Wine and, in CROSS_RUST, a Rust for Windows
    #[arg(long)]
    cross: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result {
    let filter = options.filter.as_deref();
    let kinds = [
        ("cuda_", options.cuda),
        ("mpi_", options.mpi),
        ("gpu_", options.gpu),
        ("browser_", options.browser),
        ("cross_", options.cross),
    ];

    let cargo_test = || cargo_test(options);
    let ignored = list(cargo_test(), filter, &["--ignored"])?;
    let has_kind = |test: &str| kinds.iter().any(|(prefix, _)| is_of_kind(test, prefix));
    if let Some(test) = ignored.iter().find(|test| !has_kind(test)) {
        return Err(format!(
            "nothing runs the ignored test `{test}`: start its name with `cuda_`, `mpi_`, `gpu_`, `browser_` or `cross_`"
        )
        .into());
    }

    let mut chosen = Vec::new();
    for (prefix, _) in kinds.iter().filter(|(_, wanted)| *wanted) {
        let before = chosen.len();
        chosen.extend(ignored.iter().filter(|test| is_of_kind(test, prefix)));
        if chosen.len() == before {
            return Err(format!("no `{prefix}` test matches").into());
        }
    }
    if !chosen.is_empty() {
        let exactly = ["--tests", "--", "--ignored", "--exact"];
        return process::run(cargo_test().args(exactly).args(chosen));
    }

    if list(cargo_test(), filter, &[])?.len() == ignored.len() {
        return Err(
            "no plain test matches; the others need --cuda, --mpi, --gpu, --browser or --cross"
                .into(),
        );
    }
    process::run(cargo_test().args(filter))
}

fn cargo_test(options: &Options) -> Command {
    let mut command = process::cargo();
    command.args(["test", "--workspace", "--no-fail-fast"]);
    command.args(options.mpi.then_some("--features=tests/mpi"));
    command
}

/// The tests' full names. Doctests are left out, so this needs no rustdoc.
fn list(mut command: Command, filter: Option<&str>, flags: &[&str]) -> Result<Vec<String>> {
    command.args(["--quiet", "--tests", "--", "--list"]);
    let listing = process::read(command.args(flags).args(filter))?;
    let names = listing.lines().filter_map(|l| l.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}

fn is_of_kind(test: &str, prefix: &str) -> bool {
    let name = test.rsplit_once("::").map_or(test, |(_, name)| name);
    name.starts_with(prefix)
}

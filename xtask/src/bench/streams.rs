//! A cold tune of the environment of examples/streams, and then the program with and without it.

use std::process::Command;
use std::time::Instant;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "streams",
    about: "a program of 32 streams, started plainly and with its tuned environment (needs a GPU)",
    run,
};

/// Where the example's tuner.toml expects it.
const PROGRAM: &str = "target/debug/streams";

fn run() -> Result {
    let cache = tempfile::tempdir()?;
    let isolated = |mut command: Command| {
        command.env("TUNER_CACHE_DIR", cache.path());
        command.env_remove("CUDA_DEVICE_MAX_CONNECTIONS");
        command
    };
    let build = [
        "build",
        "--quiet",
        "--package=streams",
        "--target-dir=target",
    ];
    let xtask = std::env::current_exe()?;
    let tuner = |name| {
        let mut command = isolated(process::command(&xtask));
        command.args([name, "--manifest-path=examples/streams/Cargo.toml"]);
        command
    };
    let program = || isolated(process::command(format!("./{PROGRAM}")));

    process::run(isolated(process::cargo()).args(build))?;
    let start = Instant::now();
    process::run(&mut tuner("retune"))?;
    println!("cold tune: {:.1} s", start.elapsed().as_secs_f64());
    process::run(isolated(process::cargo()).args(build))?;

    let plain = step("plainly", &mut program())?;
    let tuned = step("under exec", tuner("exec").args(["--", PROGRAM]))?;
    step("with ensure_env", program().arg("--ensure"))?;
    step("with a late set_var", program().arg("--late"))?;
    println!("\nunder exec: {:.2}× as fast", plain / tuned);
    Ok(())
}

/// Shows one run, and returns its step's time.
fn step(title: &str, command: &mut Command) -> Result<f64> {
    let output = process::read(command)?;
    print!("\nstarted {title}\n{output}");
    let mut lines = output.lines();
    let time = lines.find_map(|line| line.strip_prefix("step: ")?.strip_suffix(" ms"));
    Ok(time.ok_or("the program printed no time")?.parse()?)
}

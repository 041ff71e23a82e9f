//! A cold tune of each kernel of examples/gallery, and then its program's table.

use std::time::Instant;

use serde_json::Value;

use super::Benchmark;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "gallery",
    about: "seven everyday operations against their defaults, a copy and cuBLAS (needs a GPU)",
    run,
};

const KERNELS: [&str; 7] = [
    "rmsnorm",
    "softmax",
    "transpose",
    "sum_squares",
    "adam",
    "attention",
    "gemm",
];

fn run() -> Result {
    let cache = tempfile::tempdir()?;
    println!("| Kernel | Tuning time, s | Candidates measured |\n|---|--:|--:|");
    for kernel in KERNELS {
        let mut retune = process::command(std::env::current_exe()?);
        retune
            .args(["retune", "--json", "--kernel", kernel])
            .args(["--manifest-path", "examples/gallery/Cargo.toml"])
            .env("TUNER_CACHE_DIR", cache.path())
            .env("CUDA_CACHE_DISABLE", "1");
        let start = Instant::now();
        let json = process::read(&mut retune)?;
        let seconds = start.elapsed().as_secs_f64();
        let report: Value = serde_json::from_str(&json)?;
        println!("| {kernel} | {seconds:.1} | {} |", report["measured"]);
    }
    println!();
    process::run(
        process::cargo()
            .args(["run", "--quiet", "--package", "gallery"])
            .env("TUNER_CACHE_DIR", cache.path())
            .env("TUNER_MODE", "cached"),
    )
}

//! Cold tunes of a CUB and a CUTLASS kernel, beside the first release and Kernel Tuner.

use tuner_search::statistics::median;

use super::Benchmark;
use super::baseline::{self, Baseline};
use super::pace::{self, Peer};
use super::scripted::Scripted;
use crate::Result;

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "pace-real",
    about: "cold tunes of 64 CUB and 64 CUTLASS configs (needs what `pace` does, and CUTLASS's headers in CUTLASS_INCLUDE)",
    run,
};

const RUNS: usize = 3;
const CONFIGS: usize = 64;

/// Kernel Tuner compiles on one core, and would take minutes. So it gets only so many configs, unless
/// `PEER_CONFIGS` says otherwise.
const PEER_CONFIGS: &str = "8";

/// Each kernel's name, spec and source.
const KERNELS: [[&str; 3]; 2] = [
    [
        "scan",
        include_str!("../../kernels/real/scan.toml"),
        include_str!("../../kernels/real/scan.cu"),
    ],
    [
        "gemm",
        include_str!("../../kernels/real/gemm.toml"),
        include_str!("../../kernels/real/gemm.cu"),
    ],
];

fn run() -> Result {
    let cutlass = std::env::var("CUTLASS_INCLUDE")
        .map_err(|_| "set CUTLASS_INCLUDE to the folder that holds cutlass/cutlass.h")?;
    let cutlass = std::path::absolute(cutlass)?.display().to_string();
    let peer_configs = std::env::var("PEER_CONFIGS").unwrap_or(PEER_CONFIGS.into());
    let baseline = Baseline::get()?;
    println!("{} cores", std::thread::available_parallelism()?);
    for [name, spec, source] in KERNELS {
        println!("-- {name}");
        let (file, spec) = (
            format!("{name}.cu"),
            spec.replace("CUTLASS_INCLUDE", &cutlass),
        );
        let package = || Scripted::new(&[("tuner.toml", &spec), (&file, source)]);
        let times = (0..RUNS).map(|_| pace::tune("tuner", &package()?));
        let ours = median(&times.collect::<Result<Vec<_>>>()?);
        let before = pace::tune(baseline::COMMIT, &package()?.run_by(baseline.program()))?;
        println!(
            "{:.1}× as fast as {}, by the median of {RUNS}",
            before / ours,
            baseline::COMMIT
        );

        let source = format!("xtask/kernels/real/{file}");
        let peer = Peer::run(&[
            "xtask/peers/kernel_tuner_real.py",
            &source,
            &cutlass,
            &peer_configs,
        ])?;
        let seconds = peer.seconds * CONFIGS as f64 / peer.trials;
        let how = match peer.trials < CONFIGS as f64 {
            true => format!(", extrapolated: {seconds:.0} s for all {CONFIGS} at that pace"),
            false => String::new(),
        };
        println!("{:.0}× as fast as Kernel Tuner{how}", seconds / ours);
    }
    Ok(())
}

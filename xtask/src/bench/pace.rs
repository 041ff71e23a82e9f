//! Cold tunes of examples/sgemm, beside Kernel Tuner.

use serde_json::Value;
use tuner_core::trial::Stages;
use tuner_search::statistics::median;

use super::Benchmark;
use super::scripted::Scripted;
use crate::{Result, process};

pub(super) const BENCHMARK: Benchmark = Benchmark {
    name: "pace",
    about: "cold tunes of the 128 sgemm configs (needs a GPU, and `pip install kernel_tuner cuda-bindings`)",
    run,
};

const RUNS: usize = 3;

fn run() -> Result {
    println!("{} cores", std::thread::available_parallelism()?);
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let package = Scripted::example("examples/sgemm")?;
        let seconds = package.build()?;
        times.push(seconds);
        let (device, known) = package.results()?;
        let (trials, verdict) = (
            known.trials(),
            known.verdict.as_ref().ok_or("there is no winner")?,
        );
        let mean = |stage: fn(&Stages) -> f32| {
            trials
                .iter()
                .map(|trial| stage(&trial.result.stages_ms))
                .sum::<f32>()
                / trials.len() as f32
        };
        let passed = trials
            .iter()
            .filter(|trial| trial.result.value.is_some())
            .count();
        let (winner, last_ms) = (
            &verdict.winner,
            trials.last().map_or(0, |trial| trial.spent_ms),
        );
        println!(
            "tuner         {seconds:5.2} s, {passed} of {} trials ok, best {:.1} µs (default {:.1} µs) on {device}",
            trials.len(),
            winner.score.value,
            winner.default_score.value
        );
        println!(
            "  a trial:    compile {:.0} ms, check {:.1} ms, time {:.1} ms",
            mean(|stages| stages.compile),
            mean(|stages| stages.check),
            mean(|stages| stages.time)
        );
        println!(
            "  the tune:   search {last_ms} ms, race, confirmation and probes {} ms, start and end {:.0} ms",
            verdict.spent_ms - last_ms,
            seconds * 1e3 - verdict.spent_ms as f64
        );
    }

    let mut peer = process::command("python3");
    peer.args([
        "xtask/peers/kernel_tuner_sgemm.py",
        "examples/sgemm/kernels/sgemm.cu",
    ])
    .env("CUDA_CACHE_DISABLE", "1");
    let peer: Value =
        serde_json::from_str(process::read(&mut peer)?.lines().last().unwrap_or_default())?;
    let figure = |name: &str| {
        peer[name]
            .as_f64()
            .ok_or(format!("Kernel Tuner gave no {name}"))
    };
    let seconds = figure("seconds")?;
    println!(
        "Kernel Tuner  {seconds:5.2} s, {} trials, best {:.1} µs, version {}",
        peer["trials"],
        figure("best_us")?,
        peer["version"]
    );
    println!(
        "{:.1}× as fast, by the median of {RUNS}",
        seconds / median(&times)
    );
    Ok(())
}

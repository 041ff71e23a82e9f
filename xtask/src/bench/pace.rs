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
    let times = (0..RUNS).map(|_| tune("tuner", &Scripted::example("examples/sgemm")?));
    let ours = median(&times.collect::<Result<Vec<_>>>()?);
    let peer = Peer::run(&[
        "xtask/peers/kernel_tuner_sgemm.py",
        "examples/sgemm/kernels/sgemm.cu",
    ])?;
    println!(
        "{:.1}× as fast, by the median of {RUNS}",
        peer.seconds / ours
    );
    Ok(())
}

/// Builds `package`, prints where the time went under `name`, and returns it in seconds.
pub(super) fn tune(name: &str, package: &Scripted) -> Result<f64> {
    let seconds = package.build()?;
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
        "{name:13} {seconds:5.2} s, {passed} of {} trials ok, best {:.1} µs (default {:.1} µs) on {device}",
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
    Ok(seconds)
}

/// A tune by Kernel Tuner.
pub(super) struct Peer {
    pub seconds: f64,
    pub trials: f64,
}

impl Peer {
    /// Runs a script of xtask/peers, which is the first of `arguments`, and prints its figures.
    pub fn run(arguments: &[&str]) -> Result<Self> {
        let mut peer = process::command("python3");
        peer.arg("-B")
            .args(arguments)
            .env("CUDA_CACHE_DISABLE", "1");
        let peer: Value =
            serde_json::from_str(process::read(&mut peer)?.lines().last().unwrap_or_default())?;
        let figure = |name: &str| {
            peer[name]
                .as_f64()
                .ok_or(format!("Kernel Tuner gave no {name}"))
        };
        let (seconds, trials) = (figure("seconds")?, figure("trials")?);
        println!(
            "Kernel Tuner  {seconds:5.2} s, {trials} trials, best {:.1} µs, version {}",
            figure("best_us")?,
            peer["version"]
        );
        Ok(Self { seconds, trials })
    }
}
